//! A column as chunks, each holding its values less their minimum in as few bits as they need.
//!
//! The bytes are a header for each chunk (minimum, then offset and bit width), followed by the chunks.

use bitpacking::{BitPacker, BitPacker8x};

use super::simd::wide;

pub const CHUNK: usize = BitPacker8x::BLOCK_LEN;
const HEADER: usize = 8;

pub struct Packer {
    bytes: Vec<u8>,
    chunks: usize,
    pub min: u32,
    pub max: u32,
}

impl Packer {
    pub fn new(rows: usize) -> Self {
        Self {
            bytes: vec![0; rows.div_ceil(CHUNK) * HEADER],
            chunks: 0,
            min: u32::MAX,
            max: 0,
        }
    }

    pub fn push(&mut self, chunk: &mut [u32; CHUNK]) {
        let first = chunk[0];
        let (min, max) = if chunk
            .iter()
            .fold(0, |differs, value| differs | (value ^ first))
            == 0
        {
            (first, first)
        } else {
            chunk.iter().fold((u32::MAX, 0), |(min, max), &value| {
                (min.min(value), max.max(value))
            })
        };
        (self.min, self.max) = (self.min.min(min), self.max.max(max));
        let width = (u32::BITS - (max - min).leading_zeros()) as u8;
        let offset = self.bytes.len();
        let header = u64::from(min) | (offset as u64) << 32 | u64::from(width) << 56;
        self.bytes[self.chunks * HEADER..][..HEADER].copy_from_slice(&header.to_le_bytes());
        self.chunks += 1;
        if width > 0 {
            chunk.iter_mut().for_each(|value| *value -= min);
            self.bytes
                .resize(offset + BitPacker8x::compressed_block_size(width), 0);
            BitPacker8x::new().compress(chunk, &mut self.bytes[offset..], width);
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }
}

fn header(bytes: &[u8], chunk: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks::<HEADER>().0[chunk])
}

pub fn minimum(bytes: &[u8], chunk: usize) -> u32 {
    header(bytes, chunk) as u32
}

pub fn unpack(bytes: &[u8], chunk: usize, out: &mut [u32; CHUNK]) {
    let header = header(bytes, chunk);
    let (min, offset, width) = (
        header as u32,
        (header >> 32) as usize & 0xff_ffff,
        (header >> 56) as u8,
    );
    if width == 0 {
        return out.fill(min);
    }
    BitPacker8x::new().decompress(&bytes[offset..], out, width);
    if min > 0 {
        wide(
            #[inline(always)]
            || {
                out.iter_mut()
                    .for_each(|value| *value = value.wrapping_add(min))
            },
        );
    }
}
