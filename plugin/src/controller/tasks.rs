//! Remembers which of each pending array's tasks were last reported, so that its next row tells only which have left.
//!
//! Tasks only ever leave Slurm's bitmap, and they start in order. So if the count has fallen by three and the three lowest
//! tasks are gone, nothing else has changed, and the rest of the bitmap need not be read. Only when tasks leave in
//! another order, as when some are cancelled, is the bitmap copied again.

use std::collections::HashMap;

use crate::rows::{JobNumbers, RawTasks, TaskCopy};

/// For more tasks than this, copying the bitmap holds the lock for less time than looking at each.
const MOST_TASKS_TESTED: u32 = 4096;

#[derive(Default)]
pub struct ReportedTasks {
    arrays: HashMap<u32, Reported>,
    /// Copies that were made under the lock, and have yet to be compressed.
    fresh: Vec<TaskCopy>,
}

struct Reported {
    /// Tells the array from a later one that has its id.
    submit_time: i64,
    copy: TaskCopy,
    /// The tasks of `copy` below this index have left since it was made.
    below: u32,
    count: u32,
}

impl ReportedTasks {
    /// What the row of an array's own record is to tell of its tasks. `words` is Slurm's bitmap of them.
    pub fn next_row(&mut self, job: &JobNumbers, words: &[u64]) -> RawTasks {
        let reported = self.arrays.remove(&job.id);
        if !job.is_array {
            return RawTasks::Unlisted;
        }
        if !job.waiting() {
            // The row of an ended record is whole, since it may be the only one that the spool keeps.
            return RawTasks::All(TaskCopy::new(words));
        }
        let reported = reported.filter(|reported| {
            reported.submit_time == job.submit_time && reported.count >= job.array_tasks
        });
        let Some(mut reported) = reported else {
            return RawTasks::All(self.copy(job, words));
        };
        let Some(below) = reported.end_of_lowest_that_left(job.array_tasks, words) else {
            return RawTasks::Shrunk {
                before: reported.copy,
                now: self.copy(job, words),
            };
        };
        (reported.below, reported.count) = (below, job.array_tasks);
        self.arrays.insert(job.id, reported);
        RawTasks::LeftBelow(below)
    }

    fn copy(&mut self, job: &JobNumbers, words: &[u64]) -> TaskCopy {
        let copy = TaskCopy::new(words);
        self.fresh.push(copy.clone());
        let reported = Reported {
            submit_time: job.submit_time,
            copy: copy.clone(),
            below: 0,
            count: job.array_tasks,
        };
        self.arrays.insert(job.id, reported);
        copy
    }

    /// Call this after each release of the lock, so that no copy is compressed under the next.
    pub fn compress_copies(&mut self) {
        for copy in self.fresh.drain(..) {
            copy.tasks();
        }
    }

    pub fn forget(&mut self, id: u32) {
        self.arrays.remove(&id);
    }
}

impl Reported {
    /// If `count` tasks remain because only the lowest have left: the index below which all have left.
    fn end_of_lowest_that_left(&self, count: u32, words: &[u64]) -> Option<u32> {
        let left = self.count - count;
        if left > MOST_TASKS_TESTED {
            return None;
        }
        let mut below = self.below;
        for task in self.copy.tasks().range(self.below..).take(left as usize) {
            let word = words.get(task as usize / 64).copied().unwrap_or(0);
            if word >> (task % 64) & 1 == 1 {
                return None;
            }
            below = task + 1;
        }
        Some(below)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use roaring::RoaringBitmap;
    use spulse_proto::ingest::pending_array::Tasks;

    use super::*;

    /// One array, as Slurm has it and as the reader of its rows has it.
    #[derive(Default)]
    struct Array {
        slurm: RoaringBitmap,
        reader: RoaringBitmap,
        reported: ReportedTasks,
    }

    impl Array {
        /// Sends a row, and returns what it told.
        fn report(&mut self, submit_time: i64) -> RawTasks {
            let mut words = vec![0; self.slurm.max().unwrap_or(0) as usize / 64 + 1];
            for task in &self.slurm {
                words[task as usize / 64] |= 1 << (task % 64);
            }
            let job = JobNumbers {
                is_array: true,
                array_tasks: self.slurm.len() as u32,
                submit_time,
                ..JobNumbers::default()
            };
            let raw = self.reported.next_row(&job, &words);
            self.reported.compress_copies();
            let decode = |bytes: &[u8]| RoaringBitmap::deserialize_from(bytes).unwrap_or_default();
            match raw.encode().unwrap() {
                Tasks::All(bytes) => self.reader = decode(&bytes),
                Tasks::Left(left) => {
                    self.reader.remove_range(..left.below);
                    self.reader -= decode(&left.others);
                }
            }
            raw
        }
    }

    #[test]
    fn a_start_copies_nothing_however_irregular_the_array() {
        let mut array = Array {
            slurm: (0..300_000).filter(|n| n % 3 == 0 || n % 7 == 1).collect(),
            ..Array::default()
        };
        assert!(matches!(array.report(1), RawTasks::All(_)));
        array.slurm.remove_smallest(3);
        assert!(matches!(array.report(1), RawTasks::LeftBelow(4)));
        assert!(matches!(array.report(1), RawTasks::LeftBelow(4)));
        array.slurm.remove(299_997);
        assert!(array.report(1).encode().unwrap().encoded_len() < 40);
        // Another array has been given the id.
        assert!(matches!(array.report(2), RawTasks::All(_)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 40,
            rng_seed: RngSeed::Fixed(2027),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Each step starts some tasks and cancels a range, which is often empty.
        #[test]
        fn the_rows_add_up_to_the_bitmap(
            step in 1..40usize,
            steps in prop::collection::vec((0..300u64, 0..200_000u32, 0..9000u32), 1..12),
        ) {
            let mut array = Array { slurm: (5..80_000).step_by(step).collect(), ..Array::default() };
            for (started, first_cancelled, cancelled) in steps {
                array.report(1);
                prop_assert_eq!(&array.reader, &array.slurm);
                array.slurm.remove_smallest(started);
                array.slurm.remove_range(first_cancelled..first_cancelled + cancelled);
            }
        }
    }
}
