//! Array tasks that never started, kept as one attempt and a set of indexes.
//!
//! One `sbatch` can submit millions of tasks. Until they start they differ only in their index, so they stay together
//! while they are pending and, if they are cancelled, until they are sealed into blocks. Answers are the same as if each
//! task had an attempt of its own. `report/arrays.rs` says how.

use roaring::RoaringBitmap;

use crate::{Attempt, Batch, Invalid};

/// The attempts that have not ended, which the caller knows and the store does not.
#[derive(Clone, Debug, Default)]
pub struct OpenAttempts {
    pub(crate) single: Batch,
    pub(crate) arrays: Arrays,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Arrays {
    /// For each array, the attempt that all of its tasks have but for their index.
    pub shared: Batch,
    /// For each array, the indexes of those tasks.
    pub tasks: Vec<RoaringBitmap>,
}

impl OpenAttempts {
    pub fn push(&mut self, attempt: &Attempt) -> Result<(), Invalid> {
        self.single.push(attempt)
    }

    /// Adds that attempt, which has not started, for each of an array's tasks.
    pub fn push_array(&mut self, attempt: &Attempt, tasks: RoaringBitmap) -> Result<(), Invalid> {
        self.arrays.shared.push(&shared_by_tasks(attempt))?;
        self.arrays.tasks.push(tasks);
        Ok(())
    }
}

impl From<Batch> for OpenAttempts {
    fn from(single: Batch) -> Self {
        Self {
            single,
            arrays: Arrays::default(),
        }
    }
}

/// The attempt without what only a single task has.
pub(crate) fn shared_by_tasks<'a>(attempt: &Attempt<'a>) -> Attempt<'a> {
    Attempt {
        array_index: None,
        raw_id: None,
        start_time: None,
        ..*attempt
    }
}

/// Adds an attempt of its own for one task of an array. `shared` must have come from a batch.
pub(crate) fn push_task(batch: &mut Batch, shared: &Attempt, index: u32) {
    let task = Attempt {
        array_index: Some(index),
        ..*shared
    };
    batch.push(&task).expect("its times came from a row");
}
