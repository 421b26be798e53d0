//! The protobuf messages that the history stores, where the type in memory is not such a message itself.
//!
//! Never reuse or retype a field's number. A field that an older release did not write reads as 0 or empty.

use prost::Message;

use crate::{Condition, Error, Result, model};

/// What is known of a block without reading it. `columns::Block` explains the fields.
#[derive(Message)]
pub struct Block {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(string, tag = "2")]
    pub cluster: String,
    #[prost(uint32, tag = "3")]
    pub rows: u32,
    #[prost(int64, tag = "4")]
    pub last_time: i64,
    #[prost(uint32, repeated, tag = "5")]
    pub early_by: Vec<u32>,
    #[prost(uint64, tag = "6")]
    pub least_id: u64,
    #[prost(uint64, tag = "7")]
    pub greatest_id: u64,
    /// A [`ColumnRange`] for each column that is not all 0.
    #[prost(bytes = "vec", tag = "8")]
    pub ranges: Vec<u8>,
    #[prost(uint32, repeated, tag = "9")]
    pub dead: Vec<u32>,
    #[prost(bytes = "vec", tag = "10")]
    pub summed_columns: Vec<u8>,
    #[prost(bytes = "vec", tag = "11")]
    pub summed_totals: Vec<u8>,
}

/// The least and greatest value in one column of a block.
///
/// Every report reads these for every block, so they have a fixed size and need no parsing.
pub struct ColumnRange {
    pub id: u8,
    pub least: u32,
    pub greatest: u32,
}

impl ColumnRange {
    pub fn encode_all(ranges: impl Iterator<Item = Self>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for range in ranges.filter(|range| range.greatest > 0) {
            bytes.push(range.id);
            bytes.extend(range.least.to_le_bytes());
            bytes.extend(range.greatest.to_le_bytes());
        }
        bytes
    }

    pub fn decode_all(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let (ranges, _) = bytes.as_chunks();
        ranges.iter().map(|&[id, a, b, c, d, e, f, g, h]| Self {
            id,
            least: u32::from_le_bytes([a, b, c, d]),
            greatest: u32::from_le_bytes([e, f, g, h]),
        })
    }
}

/// An attempt that waits to be sealed, as those columns of its row that are not 0.
#[derive(Message)]
pub struct RecentRow {
    #[prost(bytes = "vec", tag = "1")]
    pub column_ids: Vec<u8>,
    /// One for each id. That of a text column is the length of its text in bytes.
    #[prost(uint32, repeated, tag = "2")]
    pub values: Vec<u32>,
    /// The texts, one after another.
    #[prost(string, tag = "3")]
    pub texts: String,
}

/// Tasks of one array that ended together without starting, and wait to be sealed.
#[derive(Message)]
pub struct EndedArray {
    /// The encoded [`RecentRow`] that each of them has, but for its index.
    #[prost(bytes = "vec", tag = "1")]
    pub attempt: Vec<u8>,
    /// Their indexes, in Roaring's portable format.
    #[prost(bytes = "vec", tag = "2")]
    pub tasks: Vec<u8>,
}

/// The records that several imports have, over one stretch of submit times.
#[derive(Message)]
pub struct Repeats {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<RepeatGroup>,
}

/// The names of the records that one set of imports has, sorted and as columns.
#[derive(Message)]
pub struct RepeatGroup {
    #[prost(uint32, repeated, tag = "1")]
    pub imports: Vec<u32>,
    /// Each is the difference from the one before.
    #[prost(uint32, repeated, tag = "2")]
    pub submit_steps: Vec<u32>,
    /// Likewise, wrapping.
    #[prost(sint64, repeated, tag = "3")]
    pub id_steps: Vec<i64>,
    #[prost(uint32, repeated, tag = "4")]
    pub array_indexes: Vec<u32>,
    /// Two bytes for each record.
    #[prost(bytes = "vec", tag = "5")]
    pub tags: Vec<u8>,
}

/// All imported intervals.
#[derive(Message)]
pub struct ImportedIntervals {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<IntervalGroup>,
}

/// The intervals that one set of imports has.
#[derive(Message)]
pub struct IntervalGroup {
    #[prost(uint32, repeated, tag = "1")]
    pub imports: Vec<u32>,
    #[prost(message, required, tag = "2")]
    pub intervals: Intervals,
}

/// A list of intervals, such as one day of a cluster's ledger.
#[derive(Message)]
pub struct Intervals {
    #[prost(message, repeated, tag = "1")]
    pub list: Vec<Interval>,
}

impl Intervals {
    pub fn new(intervals: &[model::Interval]) -> Self {
        Self {
            list: intervals.iter().map(Interval::new).collect(),
        }
    }

    pub fn into_model(self) -> Result<Vec<model::Interval>> {
        self.list.into_iter().map(Interval::into_model).collect()
    }
}

/// [`model::Interval`] explains the fields.
#[derive(Message)]
pub struct Interval {
    #[prost(string, tag = "1")]
    pub cluster: String,
    #[prost(string, tag = "2")]
    pub node: String,
    #[prost(string, repeated, tag = "3")]
    pub partitions: Vec<String>,
    #[prost(string, tag = "4")]
    pub gpu_type: String,
    /// The number that [`Condition`] gives it.
    #[prost(int32, tag = "5")]
    pub condition: i32,
    #[prost(int64, tag = "6")]
    pub start_time: i64,
    #[prost(int64, tag = "7")]
    pub end_time: i64,
    #[prost(bool, tag = "8")]
    pub open: bool,
    #[prost(double, tag = "9")]
    pub cpus: f64,
    #[prost(double, tag = "10")]
    pub gpus: f64,
}

impl Interval {
    pub fn new(interval: &model::Interval) -> Self {
        let model::Interval {
            cluster,
            node,
            partitions,
            gpu_type,
            condition,
            start_time,
            end_time,
            open,
            cpus,
            gpus,
        } = interval.clone();
        Self {
            cluster,
            node,
            partitions,
            gpu_type,
            condition: condition.into(),
            start_time,
            end_time,
            open,
            cpus,
            gpus,
        }
    }

    fn into_model(self) -> Result<model::Interval> {
        let condition = Condition::try_from(self.condition)
            .map_err(|error| Error::Damaged(error.to_string()))?;
        Ok(model::Interval {
            cluster: self.cluster,
            node: self.node,
            partitions: self.partitions,
            gpu_type: self.gpu_type,
            condition,
            start_time: self.start_time,
            end_time: self.end_time,
            open: self.open,
            cpus: self.cpus,
            gpus: self.gpus,
        })
    }
}
