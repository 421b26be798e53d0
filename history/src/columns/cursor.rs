//! A stretch of a block's rows, whose columns are unpacked as they are first needed.

use super::{COLUMNS, Col, Reader, packing::CHUNK, simd::wide};
use crate::Result;

/// Rows in a stretch: few enough that the columns in use stay in the CPU's cache.
pub const VECTOR: usize = 2048;

/// The padding keeps a row's values from all falling into one set of the cache.
pub struct Buffers(pub Vec<[u32; VECTOR + 16]>);

impl Default for Buffers {
    fn default() -> Self {
        Self(vec![[0; VECTOR + 16]; COLUMNS])
    }
}

pub struct Cursor<'a, 'b> {
    buffers: &'a mut Buffers,
    reader: Option<&'a mut Reader<'b>>,
    unpacked: [bool; COLUMNS],
    /// The rows that it has been narrowed to, and the columns that hold only those so far.
    kept: Option<(&'a [u16], [bool; COLUMNS])>,
    /// The block's row at which it starts.
    pub start: usize,
    pub len: usize,
}

impl<'a, 'b> Cursor<'a, 'b> {
    pub fn new(buffers: &'a mut Buffers, reader: &'a mut Reader<'b>, start: usize) -> Self {
        let len = VECTOR.min(reader.block.rows - start);
        Self {
            buffers,
            reader: Some(reader),
            unpacked: [false; COLUMNS],
            kept: None,
            start,
            len,
        }
    }

    /// Over what the buffers already hold.
    pub fn filled(buffers: &'a mut Buffers, start: usize, len: usize) -> Self {
        Self {
            buffers,
            reader: None,
            unpacked: [false; COLUMNS],
            kept: None,
            start,
            len,
        }
    }

    /// From now on it has only those rows, side by side, so that no later step pays for the others. Once only.
    pub fn narrow(&mut self, rows: &'a [u16]) {
        (self.kept, self.len) = (Some((rows, [false; COLUMNS])), rows.len());
    }

    /// The block's row at that position.
    pub fn row(&self, position: usize) -> usize {
        self.start
            + self
                .kept
                .as_ref()
                .map_or(position, |(rows, _)| rows[position].into())
    }

    /// Only the first `len` values of each mean anything.
    #[inline]
    pub fn columns<const N: usize>(&mut self, cols: [Col; N]) -> Result<[&[u32; VECTOR]; N]> {
        cols.into_iter()
            .try_for_each(|col| self.load(col as usize))?;
        Ok(cols.map(|col| {
            self.buffers.0[col as usize]
                .first_chunk()
                .expect("it is longer")
        }))
    }

    fn load(&mut self, col: usize) -> Result<()> {
        let values = &mut self.buffers.0[col];
        if let Some(reader) = self.reader.as_mut().filter(|_| !self.unpacked[col]) {
            reader.unpack(col, self.start / CHUNK, values.as_chunks_mut().0)?;
            self.unpacked[col] = true;
        }
        if let Some((rows, narrowed)) = self.kept.as_mut().filter(|(_, narrowed)| !narrowed[col]) {
            for (to, &from) in (0..VECTOR).zip(*rows) {
                values[to] = values[from as usize % VECTOR];
            }
            narrowed[col] = true;
        }
        Ok(())
    }

    /// Computes a value for each row, in a loop that the compiler can vectorize.
    #[inline]
    pub fn map<const N: usize, T: Copy>(
        &mut self,
        cols: [Col; N],
        out: &mut [T; VECTOR],
        value: impl Fn([u32; N]) -> T,
    ) -> Result<()> {
        self.update(cols, out, |_, row| value(row))
    }

    /// The same, given each row's value so far.
    #[inline]
    pub fn update<const N: usize, T: Copy>(
        &mut self,
        cols: [Col; N],
        out: &mut [T; VECTOR],
        value: impl Fn(T, [u32; N]) -> T,
    ) -> Result<()> {
        let len = self.len.min(VECTOR);
        let columns = self.columns(cols)?;
        wide(
            #[inline(always)]
            move || {
                for (row, out) in out[..len.min(VECTOR)].iter_mut().enumerate() {
                    *out = value(*out, std::array::from_fn(|col| columns[col][row]));
                }
            },
        );
        Ok(())
    }
}
