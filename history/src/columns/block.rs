//! Up to 65,536 attempts of one cluster, sorted by submission, with one value in the store for each column.
//!
//! Each block has its own dictionaries, so no table of all names is ever held in memory. A column that
//! did not exist when a block was written reads as all 0, which means unknown.

use super::{
    Batch, Buffers, CHUNK, COLUMNS, Col, Cursor, NAMES, Row, SUMMED, Summary, VECTOR,
    dictionary::Names,
    flag,
    packing::{self, Packer},
    parts::Part,
};
use crate::{
    Error, Period, Result,
    records::{self, ColumnRange},
    store::{Changes, Read, Value},
};

pub const BLOCK_ROWS: usize = 1 << 16;

/// Shorter dictionaries are not worth the time that a report would spend decompressing them.
const COMPRESS_NAMES_FROM: usize = 1 << 15;

/// What is known of a block without reading it. Only `dead` changes once it is written.
#[derive(Clone, Debug)]
pub struct Block {
    pub number: u64,
    pub cluster: String,
    pub rows: usize,
    pub last_time: i64,
    /// For each stretch of rows, how many seconds before `last_time` its last attempt ends.
    early_by: Vec<u32>,
    /// The least and greatest of all numbers by which its jobs are known.
    pub ids: (u64, u64),
    /// The least and greatest value of each column. A column in which they are equal is not stored.
    ranges: [(u32, u32); COLUMNS],
    /// Rows that have been replaced, in order.
    pub dead: Vec<u32>,
    /// The ids of the columns that it has summaries for.
    summed_columns: Vec<u8>,
    /// The ids of the totals in each summary, in their order there.
    summed_totals: Vec<u8>,
}

impl From<records::Block> for Block {
    fn from(record: records::Block) -> Self {
        let mut ranges = [(0, 0); COLUMNS];
        for range in ColumnRange::decode_all(&record.ranges) {
            if let Some(col) = Col::with_id(range.id) {
                ranges[col as usize] = (range.least, range.greatest);
            }
        }
        Self {
            number: record.number,
            cluster: record.cluster,
            rows: record.rows as usize,
            last_time: record.last_time,
            early_by: record.early_by,
            ids: (record.least_id, record.greatest_id),
            ranges,
            dead: record.dead,
            summed_columns: record.summed_columns,
            summed_totals: record.summed_totals,
        }
    }
}

impl From<Block> for records::Block {
    fn from(block: Block) -> Self {
        let ranges = Col::ALL.iter().zip(block.ranges);
        let ranges = ranges.map(|(col, (least, greatest))| ColumnRange {
            id: col.id(),
            least,
            greatest,
        });
        Self {
            number: block.number,
            cluster: block.cluster,
            rows: block.rows as u32,
            last_time: block.last_time,
            early_by: block.early_by,
            least_id: block.ids.0,
            greatest_id: block.ids.1,
            ranges: ColumnRange::encode_all(ranges),
            dead: block.dead,
            summed_columns: block.summed_columns,
            summed_totals: block.summed_totals,
        }
    }
}

impl Block {
    /// Packs those rows of the batch, in that order. Unless it is `summed`, it has no summaries.
    pub fn write(
        number: u64,
        batch: &Batch,
        order: &[u32],
        summed: bool,
        changes: &mut Changes,
    ) -> Self {
        let mut packers: [_; COLUMNS] = std::array::from_fn(|_| Packer::new(order.len()));
        let mut names: [Names; NAMES] = Default::default();
        let mut codes: [_; NAMES] =
            std::array::from_fn(|col| vec![0; batch.dictionaries[col].len()]);
        let (mut buffers, mut summary) = (Buffers::default(), Summary::default());
        let (mut ends, mut ids) = (Vec::new(), (u64::MAX, 0));
        for indexes in order.chunks(VECTOR) {
            let (padded, mut last_time) = (indexes.len().next_multiple_of(CHUNK), 0);
            for position in 0..padded {
                // The last row fills up the last chunk.
                let row = &batch.rows[indexes[position.min(indexes.len() - 1)] as usize];
                buffers
                    .0
                    .iter_mut()
                    .zip(row.0)
                    .for_each(|(column, value)| column[position] = value);
                last_time = last_time.max(row.end_time());
                let id = row.wide(Col::Id);
                let raw = if row.has(flag::RAW_ID) {
                    row[Col::Id].wrapping_add(row[Col::RawId]).into()
                } else {
                    id
                };
                let leader = id.saturating_sub(row[Col::HetOffset].saturating_sub(1).into());
                ids = (ids.0.min(leader).min(raw), ids.1.max(id).max(raw));
            }
            ends.push(last_time);
            for col in (0..NAMES).filter(|&col| batch.dictionaries[col].len() > 1) {
                for value in buffers.0[col][..padded]
                    .iter_mut()
                    .filter(|value| **value != 0)
                {
                    let code = &mut codes[col][*value as usize];
                    if *code == 0 {
                        *code = names[col].push(batch.dictionaries[col].get(*value));
                    }
                    *value = *code;
                }
            }
            if summed {
                let sizes = SUMMED.map(|col| names[col as usize].len());
                summary
                    .add(&mut Cursor::filled(&mut buffers, 0, indexes.len()), sizes)
                    .expect("nothing is read");
            }
            for (packer, column) in packers.iter_mut().zip(&mut buffers.0) {
                column[..padded]
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .for_each(|chunk| packer.push(chunk));
            }
        }

        let ranges = packers.each_ref().map(|packer| (packer.min, packer.max));
        let mut put = |part: Part, bytes| changes.push((part.key(number), Some(bytes)));
        for (&col, packer) in Col::ALL.iter().zip(packers) {
            if packer.min < packer.max {
                put(Part::Values(col), packer.finish());
            }
        }
        for (&col, names) in Col::ALL.iter().zip(&names) {
            if names.len() > 1 {
                put(Part::Dictionary(col), encode_names(names));
            }
        }
        let summed_columns: &[Col] = if summed { &SUMMED } else { &[] };
        for (&col, bytes) in summed_columns.iter().zip(summary.encode()) {
            put(Part::Summary(col), bytes);
        }
        let cluster = batch
            .name(Col::Cluster, batch.rows[order[0] as usize][Col::Cluster])
            .into();
        let last_time = ends.iter().copied().max().unwrap_or(0);
        let early_by = ends
            .into_iter()
            .map(|end| (last_time - end) as u32)
            .collect();
        Self {
            number,
            cluster,
            rows: order.len(),
            last_time,
            early_by,
            ids,
            ranges,
            dead: Vec::new(),
            summed_columns: summed_columns.iter().map(|col| col.id()).collect(),
            summed_totals: Summary::total_ids(),
        }
    }

    pub fn delete(&self, changes: &mut Changes) {
        let mut delete = |part: Part| changes.push((part.key(self.number), None));
        for &col in Col::ALL {
            let (least, greatest) = self.range(col);
            if least < greatest {
                delete(Part::Values(col));
            }
            if (col as usize) < NAMES && greatest > 0 {
                delete(Part::Dictionary(col));
            }
            if self.has_summary(col) {
                delete(Part::Summary(col));
            }
        }
    }

    pub fn has_summary(&self, col: Col) -> bool {
        self.summed_columns.contains(&col.id())
    }

    /// Where its summaries have the total with that id, if they do.
    pub fn total_position(&self, id: u8) -> Option<usize> {
        self.summed_totals.iter().position(|&total| total == id)
    }

    pub fn range(&self, col: Col) -> (u32, u32) {
        self.ranges[col as usize]
    }

    pub fn first_time(&self) -> i64 {
        self.range(Col::Submit).0.into()
    }

    /// From its first submission to its last end.
    pub fn life(&self) -> Period {
        Period {
            from: self.first_time(),
            to: self.last_time + 1,
        }
    }

    /// When the last attempt of the stretch that holds this row ends. A few very late ones set `last_time`.
    pub fn last_time_around(&self, row: usize) -> i64 {
        self.last_time - i64::from(self.early_by[row / VECTOR])
    }

    pub fn live_rows(&self) -> impl Iterator<Item = u32> {
        (0..self.rows as u32).filter(|&row| !self.is_dead(row))
    }

    pub fn is_dead(&self, row: u32) -> bool {
        self.dead.binary_search(&row).is_ok()
    }
}

/// The last byte says whether the others are compressed.
fn encode_names(names: &Names) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(names).expect("plain data always serializes");
    let compress = bytes.len() >= COMPRESS_NAMES_FROM;
    if compress {
        bytes = lz4_flex::block::compress_prepend_size(&bytes);
    }
    bytes.push(compress.into());
    bytes
}

/// Reads a block's columns from the store as they are first needed.
pub struct Reader<'a> {
    store: &'a dyn Read,
    pub block: &'a Block,
    columns: [Option<Value<'a>>; COLUMNS],
}

impl<'a> Reader<'a> {
    pub fn new(store: &'a dyn Read, block: &'a Block) -> Self {
        Self {
            store,
            block,
            columns: std::array::from_fn(|_| None),
        }
    }

    /// Fills `out` with the chunks from `first` on, as far as the block has any.
    pub fn unpack(&mut self, col: usize, first: usize, out: &mut [[u32; CHUNK]]) -> Result<()> {
        let (chunks, (min, _)) = (
            first..self.block.rows.div_ceil(CHUNK),
            self.block.ranges[col],
        );
        match self.column(col)? {
            Some(bytes) => chunks
                .zip(out)
                .for_each(|(chunk, out)| packing::unpack(bytes, chunk, out)),
            None => out.as_flattened_mut().fill(min),
        }
        Ok(())
    }

    /// The least and, at most, the greatest submit time in a chunk.
    pub fn submit_range(&mut self, chunk: usize) -> Result<(u32, u32)> {
        let ((first, last), chunks) = (
            self.block.range(Col::Submit),
            self.block.rows.div_ceil(CHUNK),
        );
        Ok(self
            .column(Col::Submit as usize)?
            .map_or((first, last), |bytes| {
                let minimum = |chunk| {
                    if chunk < chunks {
                        packing::minimum(bytes, chunk)
                    } else {
                        last
                    }
                };
                (minimum(chunk), minimum(chunk + 1))
            }))
    }

    pub fn names(&self, col: usize) -> Result<Names> {
        if self.block.ranges[col].1 == 0 {
            return Ok(Names::default());
        }
        Ok(
            match (*self.part(Part::Dictionary(Col::ALL[col]))?).as_ref() {
                [bytes @ .., 0] => postcard::from_bytes(bytes)?,
                bytes => {
                    let bytes = lz4_flex::block::decompress_size_prepended(
                        &bytes[..bytes.len().saturating_sub(1)],
                    );
                    postcard::from_bytes(
                        &bytes.map_err(|error| Error::Damaged(error.to_string()))?,
                    )?
                }
            },
        )
    }

    pub fn summary(&self, col: Col) -> Result<Value<'a>> {
        self.part(Part::Summary(col))
    }

    /// Adds whole rows to a batch. They must be in order.
    pub fn copy_rows(&mut self, rows: &[u32], into: &mut Batch) -> Result<()> {
        let before = into.rows.len();
        let mut chunks = vec![[0; CHUNK]; COLUMNS];
        for rows in rows.chunk_by(|a, b| *a as usize / CHUNK == *b as usize / CHUNK) {
            for (col, chunk) in chunks.iter_mut().enumerate() {
                self.unpack(col, rows[0] as usize / CHUNK, std::slice::from_mut(chunk))?;
            }
            into.rows.extend(
                rows.iter()
                    .map(|&row| Row(std::array::from_fn(|col| chunks[col][row as usize % CHUNK]))),
            );
        }
        for col in (0..NAMES).filter(|&col| !rows.is_empty() && self.block.ranges[col].1 > 0) {
            let names = self.names(col)?;
            let mut codes = vec![0; names.len()];
            for row in &mut into.rows[before..] {
                let code = &mut codes[row.0[col] as usize];
                if *code == 0 {
                    *code = into.dictionaries[col].intern(names.get(row.0[col]));
                }
                row.0[col] = *code;
            }
        }
        Ok(())
    }

    fn column(&mut self, col: usize) -> Result<Option<&[u8]>> {
        let (min, max) = self.block.ranges[col];
        if min < max && self.columns[col].is_none() {
            self.columns[col] = Some(self.part(Part::Values(Col::ALL[col]))?);
        }
        Ok(self.columns[col].as_ref().map(|value| (**value).as_ref()))
    }

    fn part(&self, part: Part) -> Result<Value<'a>> {
        let number = self.block.number;
        self.store
            .get(&part.key(number))?
            .ok_or_else(|| Error::Damaged(format!("block {number} lacks {part:?}")))
    }
}
