//! Sets of an array's tasks.
//!
//! An array can have four million tasks, in any pattern. Whole sets travel and are stored as Roaring bitmaps, which take
//! half a megabyte at the most. In the live state a set is a [`TaskSet`], where removing one task costs the same however
//! many there are, even while readers hold earlier versions.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use roaring::RoaringBitmap;
use spulse_history::model::FIRST_UNNAMED_TASK;
use spulse_proto::ingest::{PendingArray, SubmittedTasks, pending_array::Tasks};

/// Slurm's own bound on `MaxArraySize`.
const MAX_INDEX: u32 = 4_000_000;

/// A stepped array can have a million ranges, so only the first few are spelt out.
const RANGES_SPELT: usize = 12;

/// The tasks in one block of a [`TaskSet`] differ only in these bits. A block takes 8 kB at the most.
const WITHIN_BLOCK: u32 = 0xffff;

/// A set whose clones share every block of tasks that has not changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskSet {
    /// By the lowest index that the block can hold. None is empty.
    blocks: BTreeMap<u32, Arc<RoaringBitmap>>,
}

impl TaskSet {
    pub fn len(&self) -> u64 {
        self.blocks.values().map(|block| block.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.blocks.values().next()?.min()
    }

    pub fn contains(&self, task: u32) -> bool {
        let block = self.blocks.get(&(task & !WITHIN_BLOCK));
        block.is_some_and(|block| block.contains(task))
    }

    /// Returns whether the task is new to the set.
    pub fn insert(&mut self, task: u32) -> bool {
        if self.contains(task) {
            return false;
        }
        let block = self.blocks.entry(task & !WITHIN_BLOCK).or_default();
        Arc::make_mut(block).insert(task)
    }

    pub fn remove(&mut self, task: u32) {
        if !self.contains(task) {
            return;
        }
        let start = task & !WITHIN_BLOCK;
        let block = Arc::make_mut(self.blocks.entry(start).or_default());
        block.remove(task);
        if block.is_empty() {
            self.blocks.remove(&start);
        }
    }

    pub fn insert_all(&mut self, tasks: &RoaringBitmap) {
        for (start, part) in split_into_blocks(tasks) {
            let block = Arc::make_mut(self.blocks.entry(start).or_default());
            *block |= part;
            block.optimize();
        }
    }

    /// Removes those of `tasks` that are in the set, and returns them.
    pub fn take(&mut self, tasks: &RoaringBitmap) -> RoaringBitmap {
        let taken = self.intersection(tasks);
        for (start, part) in split_into_blocks(&taken) {
            let block = Arc::make_mut(self.blocks.entry(start).or_default());
            *block -= part;
            if block.is_empty() {
                self.blocks.remove(&start);
            }
        }
        taken
    }

    /// Those of `tasks` that are in the set.
    pub fn intersection(&self, tasks: &RoaringBitmap) -> RoaringBitmap {
        let mut common = RoaringBitmap::new();
        for (start, part) in split_into_blocks(tasks) {
            if let Some(block) = self.blocks.get(&start) {
                common |= part & &**block;
            }
        }
        common
    }

    /// The tasks whose index is lower than `end`.
    pub fn below(&self, end: u32) -> RoaringBitmap {
        let mut tasks = RoaringBitmap::new();
        for (_, block) in self.blocks.range(..end) {
            tasks |= &**block;
        }
        tasks.remove_range(end..);
        tasks
    }

    /// A copy of the whole set.
    pub fn to_bitmap(&self) -> RoaringBitmap {
        self.below(u32::MAX)
    }

    /// As in `1-3,7%2`. A `?` stands for all tasks whose index is not known.
    pub fn spell(&self, max_running: u32) -> String {
        let mut parts = Vec::new();
        for range in self.first_ranges(RANGES_SPELT + 1) {
            let (first, last) = range.into_inner();
            parts.push(if parts.len() == RANGES_SPELT {
                "...".to_owned()
            } else if first >= FIRST_UNNAMED_TASK {
                "?".to_owned()
            } else if first == last {
                first.to_string()
            } else {
                format!("{first}-{last}")
            });
        }
        let list = if parts.is_empty() {
            "?".to_owned()
        } else {
            parts.join(",")
        };
        if max_running > 0 {
            format!("{list}%{max_running}")
        } else {
            list
        }
    }

    /// Up to `count` runs of consecutive tasks, lowest first.
    fn first_ranges(&self, count: usize) -> Vec<RangeInclusive<u32>> {
        let mut ranges: Vec<RangeInclusive<u32>> = Vec::new();
        for block in self.blocks.values() {
            let mut tasks = block.iter();
            while let Some(range) = tasks.next_range() {
                let is_full = ranges.len() == count;
                match ranges.last_mut() {
                    Some(last) if last.end() + 1 == *range.start() => {
                        *last = *last.start()..=*range.end();
                    }
                    Some(_) | None if is_full => return ranges,
                    Some(_) | None => ranges.push(range),
                }
            }
        }
        ranges
    }
}

impl From<&RoaringBitmap> for TaskSet {
    fn from(tasks: &RoaringBitmap) -> Self {
        let mut set = TaskSet::default();
        set.insert_all(tasks);
        set
    }
}

/// The part of `tasks` in each block that has any, with the block's lowest index.
fn split_into_blocks(tasks: &RoaringBitmap) -> impl Iterator<Item = (u32, RoaringBitmap)> {
    let first_of_next_block = move |task: &u32| {
        let next_start = (task | WITHIN_BLOCK).checked_add(1)?;
        tasks.range(next_start..).next()
    };
    std::iter::successors(tasks.min(), first_of_next_block).map(move |task| {
        let start = task & !WITHIN_BLOCK;
        let mut block = RoaringBitmap::new();
        block.insert_range(start..=task | WITHIN_BLOCK);
        (start, block & tasks)
    })
}

/// The form in which a set is stored. An empty set takes no bytes.
pub fn encode(tasks: &RoaringBitmap) -> Vec<u8> {
    let mut bytes = Vec::new();
    if !tasks.is_empty() {
        let written = tasks.serialize_into(&mut bytes);
        written.expect("writing to memory can't fail");
    }
    bytes
}

/// Reads a stored set. Format 1 stored pairs of first and last index, so a message has either those or `bytes`.
/// `None` if the bytes are damaged.
pub fn decode(bytes: &[u8], ranges: &[u32]) -> Option<RoaringBitmap> {
    if !bytes.is_empty() {
        return RoaringBitmap::deserialize_from(bytes).ok();
    }
    let mut tasks = RoaringBitmap::new();
    for pair in ranges.chunks_exact(2) {
        tasks.insert_range(pair[0]..=pair[1].min(MAX_INDEX));
    }
    Some(tasks)
}

/// All of a pending array's tasks, if its row lists them.
pub fn listed_in(array: &PendingArray) -> Option<TaskSet> {
    let mut tasks = match &array.tasks {
        Some(Tasks::All(bytes)) => decode(bytes, &[])?,
        // A row with a count of 0 has no task, or is from a plugin that lists them as ranges.
        None if array.count == 0 => decode(&[], &array.task_ranges)?,
        None | Some(Tasks::Left(_)) => return None,
    };
    tasks.remove_range(MAX_INDEX + 1..);
    Some(TaskSet::from(&tasks))
}

/// The tasks that an array was submitted with, but for those that are `known`.
///
/// Slurm keeps only their count, the lowest and highest index, and the step. Where those don't tell the indexes, as for
/// `1,5,9,20`, the right number of tasks are given placeholders from [`FIRST_UNNAMED_TASK`] up.
pub fn never_seen(submitted: &SubmittedTasks, known: &TaskSet) -> RoaringBitmap {
    let count = u64::from(submitted.count.min(MAX_INDEX + 1));
    let wanted = count.saturating_sub(known.len());
    if wanted == 0 {
        return RoaringBitmap::new();
    }
    let known = known.to_bitmap();
    let (first, last) = (
        submitted.first.min(MAX_INDEX),
        submitted.last.min(MAX_INDEX),
    );
    for step in [1, submitted.step.max(1)] {
        let span = last.saturating_sub(first);
        if span % step != 0 || u64::from(span / step + 1) != count {
            continue;
        }
        let regular: RoaringBitmap = (first..=last).step_by(step as usize).collect();
        if known.is_subset(&regular) {
            return regular - known;
        }
    }
    let mut tasks = RoaringBitmap::from([first, last]) - known;
    let unnamed = wanted.saturating_sub(tasks.len()) as u32;
    tasks.insert_range(FIRST_UNNAMED_TASK..FIRST_UNNAMED_TASK + unnamed);
    tasks
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::live::tests::simulator::config;

    fn spelt(tasks: impl IntoIterator<Item = u32>) -> String {
        TaskSet::from(&RoaringBitmap::from_iter(tasks)).spell(0)
    }

    #[test]
    fn ranges_are_spelt_across_blocks_and_cut_short() {
        assert_eq!(spelt((5..200_000).chain([300_000])), "5-199999,300000");
        assert_eq!(
            spelt((0..200_000).step_by(2)),
            "0,2,4,6,8,10,12,14,16,18,20,22,..."
        );
    }

    #[test]
    fn tasks_that_were_never_seen_are_named_only_where_slurm_tells_their_indexes() {
        let unseen = |[count, first, last, step]: [u32; 4], known: &[u32]| {
            let submitted = SubmittedTasks {
                count,
                first,
                last,
                step,
            };
            let known = TaskSet::from(&RoaringBitmap::from_iter(known));
            let tasks = never_seen(&submitted, &known);
            (tasks.len(), spelt(tasks))
        };
        assert_eq!(unseen([10, 1, 10, 1], &[4, 5]), (8, "1-3,6-10".into()));
        assert_eq!(unseen([4, 0, 9, 3], &[3]), (3, "0,6,9".into()));
        // 1,5,9,20
        assert_eq!(unseen([4, 1, 20, 1], &[20]), (3, "1,?".into()));
        // 1-3:2,4,7 has the count, ends and step of 1-7:2.
        assert_eq!(unseen([4, 1, 7, 2], &[4]), (3, "1,7,?".into()));
    }

    #[test]
    fn removing_a_task_copies_only_its_block() {
        let published = TaskSet::from(&(0..MAX_INDEX).step_by(7).collect());
        let mut changed = published.clone();
        changed.take(&changed.below(1));
        let blocks = published.blocks.values().zip(changed.blocks.values());
        assert_eq!(blocks.filter(|(a, b)| !Arc::ptr_eq(a, b)).count(), 1);
    }

    fn bitmaps() -> impl Strategy<Value = RoaringBitmap> {
        let run = (0..200_000u32, 0..6000usize, 1..4usize);
        prop::collection::vec(run, 0..4).prop_map(|runs| {
            let tasks = |(first, count, step)| (first..).step_by(step).take(count);
            runs.into_iter().flat_map(tasks).collect()
        })
    }

    proptest! {
        #![proptest_config(config(40))]

        #[test]
        fn a_task_set_agrees_with_a_plain_bitmap(a in bitmaps(), b in bitmaps(), end in 0..220_000u32) {
            let mut set = TaskSet::from(&a);
            prop_assert_eq!(decode(&encode(&set.to_bitmap()), &[]), Some(a.clone()));
            prop_assert!(set.below(end).iter().eq(a.range(..end)));
            prop_assert_eq!(set.take(&b), &a & &b);
            prop_assert_eq!(&set, &TaskSet::from(&(&a - &b)));
            set.insert_all(&b);
            prop_assert_eq!((set.len(), set.first()), (a.union_len(&b), (a | b).min()));
        }
    }
}
