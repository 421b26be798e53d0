//! Lets reports and lists count the tasks of arrays without a row for each.
//!
//! The arrays go into blocks of their own, one row for each array. A scan treats such a row like any other, but
//! multiplies what it adds by the number of its tasks. That is all it takes, since a task that never started adds only
//! to counts. Lists and exports make an attempt for a task only when they hand it over.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;

use crate::{
    JobId, MemoryStore, Result, Store,
    arrays::Arrays,
    columns::{BLOCK_ROWS, Block, Cursor, MISSING, VECTOR},
};

#[derive(Default)]
pub struct ArrayBlocks {
    pub store: MemoryStore,
    /// Each block with the tasks of each of its rows.
    pub blocks: Vec<(Block, Vec<RoaringBitmap>)>,
}

impl ArrayBlocks {
    pub fn pack(Arrays { shared, mut tasks }: Arrays) -> Result<Self> {
        let mut by_cluster = BTreeMap::<&str, Vec<u32>>::new();
        for (attempt, row) in shared.attempts().zip(0..) {
            if !tasks[row as usize].is_empty() {
                by_cluster.entry(attempt.cluster).or_default().push(row);
            }
        }
        let mut packed = Self::default();
        let mut changes = Vec::new();
        for rows in by_cluster.values_mut() {
            rows.sort_by_key(|&row| shared.rows[row as usize].submission());
            for rows in rows.chunks(BLOCK_ROWS) {
                let number = packed.blocks.len() as u64;
                let block = Block::write(number, &shared, rows, false, &mut changes);
                let take_tasks = |&row: &u32| std::mem::take(&mut tasks[row as usize]);
                packed
                    .blocks
                    .push((block, rows.iter().map(take_tasks).collect()));
            }
        }
        packed.store.commit(changes)?;
        Ok(packed)
    }
}

/// The tasks that the rows of one block of arrays stand for in one query.
#[derive(Clone, Copy)]
pub struct RowTasks<'a> {
    sets: &'a [RoaringBitmap],
    /// The query is about this one task, as with `12_3`.
    only: Option<u32>,
}

impl<'a> RowTasks<'a> {
    pub fn new(sets: &'a [RoaringBitmap], job: Option<JobId>) -> Self {
        Self {
            sets,
            only: job.and_then(|job| job.array_index),
        }
    }

    pub fn count(&self, row: u32) -> u64 {
        let set = &self.sets[row as usize];
        match self.only {
            Some(index) => set.contains(index).into(),
            None => set.len(),
        }
    }

    /// In ascending order.
    pub fn indexes(&self, row: u32) -> roaring::bitmap::Iter<'a> {
        let set = &self.sets[row as usize];
        match self.only {
            Some(index) => set.range(index..=index),
            None => set.iter(),
        }
    }

    /// Turns what one task of each row adds into what all of them add.
    pub fn multiply(&self, cursor: &Cursor, values: &mut [f64; VECTOR]) {
        for (position, value) in values[..cursor.len].iter_mut().enumerate() {
            *value = match self.count(cursor.row(position) as u32) {
                0 => MISSING,
                count => *value * count as f64,
            };
        }
    }
}
