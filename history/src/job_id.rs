//! Job ids as people write them, and the one rule for which records an id names.
//!
//! The queue, the events and the history each keep a job's numbers in their own way. Each implements [`Numbered`], so
//! that an id names the same records in all three.

use std::{str::FromStr, sync::Arc};

/// A job as people name it: `12` with all of its tasks or components, `12_3` or `12+1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobId {
    /// Other schedulers' numbers can be larger than Slurm's.
    pub number: u64,
    pub array_index: Option<u32>,
    pub het_offset: Option<u32>,
}

/// The numbers under which one record can be found.
#[derive(Clone, Copy, Debug)]
pub struct JobNumbers {
    /// The record's own number, which sacct calls JobIDRaw.
    pub own: u64,
    /// The number of the array or heterogeneous job that the record is part of. For any other job, its own.
    pub leader: u64,
    pub array_index: Option<u32>,
    pub het_offset: Option<u32>,
}

/// A record that a [`JobId`] may name.
pub trait Numbered {
    fn numbers(&self) -> JobNumbers;

    /// Whether the record stands for an array's pending tasks, and this task is among them.
    fn has_pending_task(&self, index: u32) -> bool;
}

impl JobId {
    #[inline]
    pub fn matches(self, record: &impl Numbered) -> bool {
        let numbers = record.numbers();
        let same_leader = numbers.leader == self.number;
        match (self.array_index, self.het_offset) {
            (Some(index), _) => {
                same_leader
                    && (numbers.array_index == Some(index) || record.has_pending_task(index))
            }
            (None, Some(offset)) => same_leader && numbers.het_offset == Some(offset),
            (None, None) => same_leader || numbers.own == self.number,
        }
    }
}

impl FromStr for JobId {
    type Err = String;

    /// A pending array's id, as in `12_[1-5]`, names the whole array. So does `12_?`, a task of unknown index.
    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |_| format!("{text:?} is not a job id; write it as 12, 12_3 or 12+1");
        let (number, part) = text.split_at(text.find(['_', '+']).unwrap_or(text.len()));
        let mut id = JobId {
            number: number.parse().map_err(invalid)?,
            array_index: None,
            het_offset: None,
        };
        let names_whole_array = part == "_?" || part.starts_with("_[") && part.ends_with(']');
        if let Some(offset) = part.strip_prefix('+') {
            id.het_offset = Some(offset.parse().map_err(invalid)?);
        } else if let Some(index) = part.strip_prefix('_').filter(|_| !names_whole_array) {
            id.array_index = Some(index.parse().map_err(invalid)?);
        }
        Ok(id)
    }
}

impl Numbered for JobNumbers {
    #[inline]
    fn numbers(&self) -> JobNumbers {
        *self
    }

    #[inline]
    fn has_pending_task(&self, _: u32) -> bool {
        false
    }
}

impl<T: Numbered> Numbered for &T {
    fn numbers(&self) -> JobNumbers {
        T::numbers(self)
    }

    fn has_pending_task(&self, index: u32) -> bool {
        T::has_pending_task(self, index)
    }
}

impl<T: Numbered> Numbered for Arc<T> {
    fn numbers(&self) -> JobNumbers {
        T::numbers(self)
    }

    fn has_pending_task(&self, index: u32) -> bool {
        T::has_pending_task(self, index)
    }
}
