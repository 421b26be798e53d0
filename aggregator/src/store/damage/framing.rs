//! Reads the records of a write-ahead log or a manifest, to tell a torn tail from damage.
//!
//! Both are made of blocks of 32 KiB. A record is cut into fragments that each fit a block, and each fragment has a
//! header: a checksum, a length and a kind. RocksDB's own reader stops quietly at the first fragment that it can't
//! use, and takes a wrong length near the end of the file for a write that a crash cut short.

const BLOCK: usize = 32 << 10;
const HEADER: usize = 7;
/// What a disk writes whole or not at all.
const SECTOR: usize = 512;

/// The kinds of fragment.
const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

/// A record's first bytes. In a log they are the number of its first write, and how many writes it has.
pub type Head = [u8; 12];

/// What could be read of a file.
pub struct Records {
    /// The start of each record that is whole.
    pub heads: Vec<Head>,
    /// Where the last of those records ends.
    pub end: usize,
    /// Where the file is damaged, unless it is sound or only its last write was cut short.
    pub damaged_at: Option<usize>,
}

struct Header {
    checksum: u32,
    length: usize,
    kind: u8,
}

pub fn read(file: &[u8]) -> Records {
    let mut heads = Vec::new();
    let mut head = Vec::new();
    let mut is_within_record = false;
    let (mut offset, mut last_end) = (0, 0);
    let damaged_at = loop {
        let room = BLOCK - offset % BLOCK;
        if room < HEADER {
            offset += room;
        }
        let Some(header) = Header::at(file, offset) else {
            break None;
        };
        let end = offset + HEADER + header.length;
        let payload = file.get(offset + HEADER..end);
        let Some(payload) = payload.filter(|payload| header.matches(payload)) else {
            break (!is_torn(file, offset, &header)).then_some(offset);
        };
        is_within_record = match (header.kind, is_within_record) {
            (FIRST, false) | (MIDDLE, true) => true,
            (WHOLE, false) | (LAST, true) => false,
            _ => break Some(offset),
        };
        head.extend(payload.iter().take(size_of::<Head>()));
        if !is_within_record {
            heads.push(std::array::from_fn(|index| {
                head.get(index).copied().unwrap_or(0)
            }));
            head.clear();
            last_end = end;
        }
        offset = end;
    };
    Records {
        heads,
        end: last_end,
        damaged_at,
    }
}

/// Whether a fragment that can't be read is a last write that a crash cut short.
fn is_torn(file: &[u8], offset: usize, header: &Header) -> bool {
    // After a power cut, a file may have grown by zeros that were never written.
    let written = file.iter().rposition(|&byte| byte != 0);
    let written = written.map_or(0, |last| last + 1);
    if written < offset + HEADER {
        return true;
    }
    let end = offset + HEADER + header.length;
    let is_cut_off = end > written.next_multiple_of(SECTOR).min(file.len());
    let fits_its_block = offset / BLOCK == (end - 1) / BLOCK;
    is_cut_off
        && fits_its_block
        && (WHOLE..=LAST).contains(&header.kind)
        && !header.matches_a_start_of(&file[offset + HEADER..end.min(file.len())])
}

impl Header {
    fn at(file: &[u8], offset: usize) -> Option<Self> {
        let &[a, b, c, d, low, high, kind] = file.get(offset..)?.first_chunk::<HEADER>()?;
        // RocksDB stores a checksum rotated, and with a constant added.
        let stored = u32::from_le_bytes([a, b, c, d]);
        Some(Header {
            checksum: stored.wrapping_sub(0xa282_ead8).rotate_left(15),
            length: u16::from_le_bytes([low, high]).into(),
            kind,
        })
    }

    fn matches(&self, payload: &[u8]) -> bool {
        crc32c::crc32c_append(crc32c::crc32c(&[self.kind]), payload) == self.checksum
    }

    /// If the checksum is right for some of the bytes, the fragment is all there and its length is what is wrong.
    fn matches_a_start_of(&self, bytes: &[u8]) -> bool {
        let mut checksum = crc32c::crc32c(&[self.kind]);
        bytes.iter().any(|&byte| {
            checksum = crc32c::crc32c_append(checksum, &[byte]);
            checksum == self.checksum
        })
    }
}
