//! Attempts in memory.

use prost::Message;

use super::{COLUMNS, Col, Dictionary, NAMES, Row, dictionary::Names, source_code};
use crate::{Attempt, Error, Interval, Invalid, Result, Source, records::Intervals};

/// Attempts and intervals on their way into the history or out of it. It owns their text.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) rows: Vec<Row>,
    pub(crate) dictionaries: Box<[Dictionary; NAMES]>,
    pub(crate) intervals: Vec<Interval>,
}

impl Batch {
    /// The best size at which to add a batch: it fills whole blocks, and takes about 50 MB.
    pub const FULL: usize = 4 * super::BLOCK_ROWS;

    pub fn push(&mut self, attempt: &Attempt) -> Result<(), Invalid> {
        self.rows.push(Row::new(attempt, &mut self.dictionaries)?);
        Ok(())
    }

    pub fn push_interval(&mut self, interval: Interval) {
        self.intervals.push(interval);
    }

    pub fn append(&mut self, mut other: Self) {
        if self.is_empty() {
            *self = other;
            return;
        }
        let codes: [_; NAMES] =
            std::array::from_fn(|col| self.dictionaries[col].adopt(&other.dictionaries[col]));
        self.rows.extend(other.rows.into_iter().map(|mut row| {
            row.0
                .iter_mut()
                .zip(&codes)
                .for_each(|(code, codes)| *code = codes[*code as usize]);
            row
        }));
        self.intervals.append(&mut other.intervals);
    }

    /// Attempts and intervals together.
    pub fn len(&self) -> usize {
        self.rows.len() + self.intervals.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn attempts(&self) -> impl DoubleEndedIterator<Item = Attempt<'_>> + ExactSizeIterator {
        self.rows.iter().map(|row| row.attempt(&self.dictionaries))
    }

    pub fn intervals(&self) -> &[Interval] {
        &self.intervals
    }

    /// For sending to a daemon of the same release. Rows go as they lie in memory, after the ids of their columns.
    pub fn encode(&self) -> Vec<u8> {
        let names: Vec<&Names> = self
            .dictionaries
            .iter()
            .map(|dictionary| &**dictionary)
            .collect();
        let intervals = Intervals::new(&self.intervals).encode_to_vec();
        let mut bytes = postcard::to_stdvec(&(column_ids(), names, intervals))
            .expect("plain data always serializes");
        bytes.reserve(self.rows.len() * size_of::<Row>());
        self.rows
            .iter()
            .for_each(|row| bytes.extend_from_slice(row.0.map(u32::to_le_bytes).as_flattened()));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let bad =
            || Error::Invalid("the batch is damaged, or from another release of Spulse".into());
        let ((ids, names, intervals), bytes): ((Vec<u8>, Vec<Names>, &[u8]), _) =
            postcard::take_from_bytes(bytes).map_err(|_| bad())?;
        let (rows, rest) = bytes.as_chunks::<{ COLUMNS * 4 }>();
        if ids != column_ids() || names.len() != NAMES || !rest.is_empty() {
            return Err(bad());
        }
        let intervals = Intervals::decode(intervals).map_err(|_| bad())?;
        let mut batch = Self {
            intervals: intervals.into_model().map_err(|_| bad())?,
            rows: Vec::with_capacity(rows.len()),
            ..Self::default()
        };
        let codes: [_; NAMES] =
            std::array::from_fn(|col| batch.dictionaries[col].adopt(&names[col]));
        for bytes in rows {
            let mut row = Row(std::array::from_fn(|col| {
                u32::from_le_bytes(bytes.as_chunks().0[col])
            }));
            for (code, codes) in row.0.iter_mut().zip(&codes) {
                *code = *codes.get(*code as usize).ok_or_else(bad)?;
            }
            batch
                .rows
                .push(Some(row).filter(Row::is_storable).ok_or_else(bad)?);
        }
        Ok(batch)
    }

    pub(crate) fn attempt(&self, index: u32) -> Attempt<'_> {
        self.rows[index as usize].attempt(&self.dictionaries)
    }

    pub(crate) fn name(&self, col: Col, code: u32) -> &str {
        self.dictionaries[col as usize].get(code)
    }

    pub(crate) fn set_source(&mut self, source: Source) {
        for row in &mut self.rows {
            row[Col::Source] = source_code(source);
            row[Col::Flags] &= !super::flag::BLEND;
            row[Col::Measured] = 0;
            row.cap_runaway();
        }
    }
}

fn column_ids() -> Vec<u8> {
    Col::ALL.iter().map(|col| col.id()).collect()
}
