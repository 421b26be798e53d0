//! Makes sure that a task counts once when it is in an array's set and has another record too.
//!
//! An import lists pending tasks one by one, and a task may end between the caller's look at the queue and ours at the
//! store. Where merging the two records would simply keep one, the other is dropped here, at no cost in memory. In the
//! rare other cases the task leaves the set for an attempt of its own, which is then merged like any other.

use std::{cmp::Reverse, collections::BTreeMap};

use roaring::RoaringBitmap;

use crate::{
    Batch, Ending, Read, Result,
    arrays::{Arrays, push_task},
    columns::{Block, Buffers, CHUNK, Col, Cursor, Reader, VECTOR, flag},
};

/// An array's submit time and id.
type ArrayKey = (u32, u64);

/// Takes the tasks that have another record out of the arrays' sets, or marks that record as dead in its block.
/// `single` holds the open and recent attempts, and gets those of the tasks that need merging.
pub fn remove_overlap(
    arrays: &mut Arrays,
    single: &mut Batch,
    store: &dyn Read,
    blocks: &mut Vec<Block>,
) -> Result<()> {
    if arrays.tasks.is_empty() {
        return Ok(());
    }
    let mut clusters = BTreeMap::<&str, ClusterSets>::new();
    let mut best_first: Vec<_> = arrays
        .shared
        .attempts()
        .zip(&mut arrays.tasks)
        .zip(0..)
        .collect();
    best_first.sort_by_key(|((shared, _), _)| Reverse((shared.ending, shared.end_time)));
    for ((shared, tasks), row) in best_first {
        let key = (shared.key().submit_time as u32, shared.job_id);
        let set = TaskSet {
            row,
            ending: shared.ending,
            tasks,
            to_merge: RoaringBitmap::new(),
        };
        clusters.entry(shared.cluster).or_default().add(key, set);
    }

    for attempt in single.attempts() {
        if let Some(sets) = clusters.get_mut(attempt.cluster) {
            let key = (attempt.key().submit_time as u32, attempt.job_id);
            match attempt.array_index {
                Some(index) => sets.merge_task(key, index),
                None if attempt.raw_id.is_some() => sets.note_unindexed(key.0),
                None => {}
            }
        }
    }
    let mut buffers = Buffers::default();
    for mut block in std::mem::take(blocks) {
        if let Some(sets) = clusters.get_mut(&*block.cluster) {
            let dead = sets.compare_with(store, &block, &mut buffers)?;
            block.dead.extend(dead);
            block.dead.sort_unstable();
        }
        if block.dead.len() < block.rows {
            blocks.push(block);
        }
    }

    for mut sets in clusters.into_values() {
        sets.offer_tasks_to_unindexed();
        for set in sets.by_array.into_values().flatten() {
            let shared = arrays.shared.attempt(set.row);
            for index in set.to_merge {
                push_task(single, &shared, index);
            }
        }
    }
    Ok(())
}

/// The sets of one cluster's arrays.
#[derive(Default)]
struct ClusterSets<'a> {
    /// An array may have one set of pending tasks, and several of ended ones. No task is in two.
    by_array: BTreeMap<ArrayKey, Vec<TaskSet<'a>>>,
    /// By submit time, how many records may be of a task but do not say so, as in a log that has only JobIDRaw.
    unindexed: BTreeMap<u32, usize>,
}

struct TaskSet<'a> {
    /// The array's row among the shared attempts.
    row: u32,
    ending: Ending,
    tasks: &'a mut RoaringBitmap,
    /// The tasks that have left `tasks` for an attempt of their own.
    to_merge: RoaringBitmap,
}

/// What decides between a sealed record of a task and the array's.
struct SealedTask {
    has_started: bool,
    flags: u32,
}

enum Outcome {
    ArrayWins,
    SealedWins,
    NeedsMerging,
}

impl<'a> ClusterSets<'a> {
    /// A task that is in two sets stays in the one that was added first.
    fn add(&mut self, key: ArrayKey, set: TaskSet<'a>) {
        let earlier = self.by_array.entry(key).or_default();
        for other in earlier.iter() {
            *set.tasks -= &*other.tasks;
        }
        earlier.push(set);
    }

    fn set_with(&mut self, key: ArrayKey, index: u32) -> Option<&mut TaskSet<'a>> {
        let sets = self.by_array.get_mut(&key)?;
        sets.iter_mut().find(|set| set.tasks.contains(index))
    }

    fn merge_task(&mut self, key: ArrayKey, index: u32) {
        if let Some(set) = self.set_with(key, index) {
            set.split_off(index);
        }
    }

    fn note_unindexed(&mut self, submit: u32) {
        if self.has_array_in((submit, submit)) {
            *self.unindexed.entry(submit).or_default() += 1;
        }
    }

    fn has_array_in(&self, (first, last): (u32, u32)) -> bool {
        let mut arrays = self.by_array.range((first, 0)..=(last, u64::MAX));
        arrays.next().is_some()
    }

    /// Settles each task that the block has too. Returns the block's rows that no longer count.
    fn compare_with(
        &mut self,
        store: &dyn Read,
        block: &Block,
        buffers: &mut Buffers,
    ) -> Result<Vec<u32>> {
        let mut dead = Vec::new();
        if !self.has_array_in(block.range(Col::Submit)) {
            return Ok(dead);
        }
        let mut reader = Reader::new(store, block);
        for start in (0..block.rows).step_by(VECTOR) {
            let last_row = block.rows.min(start + VECTOR) - 1;
            let (earliest, _) = reader.submit_range(start / CHUNK)?;
            let (_, latest) = reader.submit_range(last_row / CHUNK)?;
            if !self.has_array_in((earliest, latest)) {
                continue;
            }
            let mut cursor = Cursor::new(buffers, &mut reader, start);
            let [submit, id, id_high, array_index, wait, flags] = cursor.columns([
                Col::Submit,
                Col::Id,
                Col::IdHigh,
                Col::ArrayIndex,
                Col::Wait,
                Col::Flags,
            ])?;
            for (at, row) in (start as u32..=last_row as u32).enumerate() {
                if block.is_dead(row) {
                    continue;
                }
                if flags[at] & flag::OWN_ID_ONLY != 0 {
                    self.note_unindexed(submit[at]);
                }
                let key = (submit[at], u64::from(id_high[at]) << 32 | u64::from(id[at]));
                let Some(index) = array_index[at].checked_sub(1) else {
                    continue;
                };
                let Some(set) = self.set_with(key, index) else {
                    continue;
                };
                let sealed = SealedTask {
                    has_started: wait[at] > 0,
                    flags: flags[at],
                };
                match sealed.against(set.ending) {
                    Outcome::ArrayWins => dead.push(row),
                    Outcome::SealedWins => _ = set.tasks.remove(index),
                    Outcome::NeedsMerging => set.split_off(index),
                }
            }
        }
        Ok(dead)
    }

    /// `write/tasks.rs` pairs a record that has no index with one of an array's first tasks, or with its last.
    /// Those tasks need attempts of their own for it to find them.
    fn offer_tasks_to_unindexed(&mut self) {
        for (&submit, &records) in &self.unindexed {
            let arrays = self.by_array.range_mut((submit, 0)..=(submit, u64::MAX));
            for set in arrays.flat_map(|(_, sets)| sets) {
                let first = set.tasks.iter().take(records);
                let offered: Vec<u32> = first.chain(set.tasks.max()).collect();
                for index in offered {
                    set.split_off(index);
                }
            }
        }
    }
}

impl TaskSet<'_> {
    fn split_off(&mut self, index: u32) {
        self.tasks.remove(index);
        self.to_merge.insert(index);
    }
}

impl SealedTask {
    /// What merging it with the controller's record of a task that never started would come to.
    fn against(&self, array_ending: Ending) -> Outcome {
        let is_linked = self.flags & (flag::CONTINUES | flag::FOLLOWED) != 0;
        let is_open = self.flags & flag::OPEN != 0;
        let is_lost = self.flags & flag::LOST != 0;
        let only_waited = !self.has_started && (is_open || is_lost);
        let array_knows_more = is_open || array_ending == Ending::Recorded;

        if only_waited && is_linked {
            Outcome::NeedsMerging
        } else if only_waited && array_knows_more {
            Outcome::ArrayWins
        } else if array_ending == Ending::Open {
            // The task has started or ended since the controller listed it as pending.
            Outcome::SealedWins
        } else {
            Outcome::NeedsMerging
        }
    }
}
