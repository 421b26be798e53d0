//! A pending array's tasks, from Slurm's bitmap to the protocol.
//!
//! That bitmap can take half a megabyte. Under Slurm's lock it is only copied. It is compressed, compared and encoded
//! after the lock is released.

use std::sync::{Arc, LazyLock};

use roaring::RoaringBitmap;
use spulse_proto::ingest::{SubmittedTasks, TasksLeft, pending_array::Tasks};

/// The most that a list of tasks may add to a job's end, so that no array takes the room of other jobs' ends.
pub const TASK_BYTES_IN_AN_END: usize = 4096;

type Compress = Box<dyn FnOnce() -> RoaringBitmap + Send>;

/// A copy of Slurm's bitmap, which is compressed when it is first read. Clones share it.
#[derive(Clone)]
pub struct TaskCopy {
    tasks: Arc<LazyLock<RoaringBitmap, Compress>>,
    bytes: usize,
}

impl TaskCopy {
    pub fn new(words: &[u64]) -> Self {
        let words = words.to_vec();
        let bytes = size_of_val(&words[..]);
        let compress: Compress = Box::new(move || {
            let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
            let mut tasks = RoaringBitmap::from_lsb0_bytes(0, &bytes);
            tasks.optimize();
            tasks
        });
        Self {
            tasks: Arc::new(LazyLock::new(compress)),
            bytes,
        }
    }

    /// The first call compresses the copy, so it must not be made under one of Slurm's locks.
    pub fn tasks(&self) -> &RoaringBitmap {
        &self.tasks
    }
}

/// What a row tells of a pending array's tasks, besides their count.
#[derive(Clone, Default)]
pub enum RawTasks {
    #[default]
    Unlisted,
    All(TaskCopy),
    /// Since the last row, the tasks below this index have left, and no others.
    LeftBelow(u32),
    /// Since the last row, the tasks that are in `before` but not in `now` have left.
    Shrunk {
        before: TaskCopy,
        now: TaskCopy,
    },
}

impl RawTasks {
    /// For the end hook, which leaves a long list to the sweep. `count` is Slurm's count of the tasks.
    pub fn for_end(words: &[u64], count: u32) -> Self {
        if size_of_val(words) > TASK_BYTES_IN_AN_END {
            return Self::Unlisted;
        }
        // When tasks are cancelled by their indexes, Slurm clears the bitmap before it calls the hook.
        let listed: u32 = words.iter().map(|word| word.count_ones()).sum();
        if listed == count {
            Self::All(TaskCopy::new(words))
        } else {
            Self::Unlisted
        }
    }

    /// The memory that it takes, in bytes.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Unlisted | Self::LeftBelow(_) => 0,
            Self::All(copy) => copy.bytes,
            Self::Shrunk { before, now } => before.bytes + now.bytes,
        }
    }

    pub fn encode(&self) -> Option<Tasks> {
        let left = match self {
            Self::Unlisted => return None,
            Self::All(copy) => return Some(Tasks::All(serialize(copy.tasks()))),
            Self::LeftBelow(below) => TasksLeft {
                below: *below,
                others: Vec::new(),
            },
            Self::Shrunk { before, now } => {
                let below = now.tasks().min().unwrap_or(u32::MAX);
                let mut others = before.tasks() - now.tasks();
                others.remove_range(..below);
                others.optimize();
                TasksLeft {
                    below,
                    others: serialize(&others),
                }
            }
        };
        Some(Tasks::Left(left))
    }
}

fn serialize(tasks: &RoaringBitmap) -> Vec<u8> {
    let mut bytes = Vec::new();
    if !tasks.is_empty() {
        let written = tasks.serialize_into(&mut bytes);
        written.expect("writing to memory can't fail");
    }
    bytes
}

/// What an array was submitted with, from the `NAME=value` strings that Slurm adds to each task's environment.
pub fn submitted_tasks<'a>(variables: impl Iterator<Item = &'a [u8]>) -> Option<SubmittedTasks> {
    let (mut count, mut first, mut last, mut step) = (None, None, None, None);
    for variable in variables {
        let setting = variable.strip_prefix(b"SLURM_ARRAY_TASK_");
        let setting = setting.and_then(|setting| str::from_utf8(setting).ok());
        match setting.and_then(|setting| setting.split_once('=')) {
            Some(("COUNT", value)) => count = value.parse().ok(),
            Some(("MIN", value)) => first = value.parse().ok(),
            Some(("MAX", value)) => last = value.parse().ok(),
            Some(("STEP", value)) => step = value.parse().ok(),
            Some(_) | None => {}
        }
    }
    Some(SubmittedTasks {
        count: count?,
        first: first?,
        last: last?,
        step: step?,
    })
}
