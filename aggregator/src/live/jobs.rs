//! The table of jobs.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use imbl::OrdMap;
use spulse_proto::ingest::{Estimates, JobRow, Priorities, Reasons, Request};

use super::{
    arrays::Array,
    users::{Cell, Users},
};
use crate::model::{Factors, Job, Name, Owner};

/// How long the real end of a lost job is still recognised as that job's.
const LOSS_MEMORY_SECONDS: i64 = 7 * 86_400;
/// How long a job that ended and was purged is.
const END_MEMORY_SECONDS: i64 = 1800;

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    by_id: OrdMap<u32, Arc<Job>>,
    pub(super) arrays: OrdMap<u32, Arc<Array>>,
    /// Jobs that have left the table counted as ended, by id and submit time, with the time that their memory runs from.
    pub(super) lost: OrdMap<(u32, i64), i64>,
    pub(super) owners: Interner<Owner>,
    pub(super) requests: Interner<Request>,
    users: Users,
}

impl Jobs {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get(&self, id: u32) -> Option<&Arc<Job>> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Job>> {
        warmed(self.by_id.values())
    }

    pub fn starting_at(&self, id: u32) -> impl Iterator<Item = &Arc<Job>> {
        warmed(self.by_id.range(id..).map(|(_, job)| job))
    }

    /// Those users' jobs from that id on.
    pub fn of_users(&self, uids: &[u32], id: u32) -> impl Iterator<Item = &Arc<Job>> + use<'_> {
        let mut ids = self.users.jobs_of(uids);
        ids.remove_range(..id);
        warmed(ids.into_iter().filter_map(|id| self.get(id)))
    }

    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.users.cells(self)
    }

    /// Makes a job that shares its owner and request with equal ones.
    pub(super) fn make(&self, mut row: JobRow) -> Job {
        let owner = self.owners.intern(*row.owner.take().unwrap_or_default());
        let request = self.requests.intern(*row.request.take().unwrap_or_default());
        Job::new(row, owner, request)
    }

    /// Puts a job in, or takes it out, and gives back what was there.
    pub(super) fn replace(&mut self, id: u32, job: Option<Arc<Job>>) -> Option<Arc<Job>> {
        let uid = job.as_ref().map(|job| job.owner.uid);
        let before = match job {
            Some(job) => self.by_id.insert(id, job),
            None => self.by_id.remove(&id),
        };
        self.users.note(id, before.as_ref().map(|job| job.owner.uid), uid);
        before
    }

    /// Slurm saves no state when it purges an ended job, so a crash can bring the job back for a while.
    pub(super) fn remember_briefly(&mut self, job: &Job, now: i64) {
        self.lost.insert((job.row.job_id, job.row.submit_time), now - LOSS_MEMORY_SECONDS + END_MEMORY_SECONDS);
    }

    pub(super) fn forget_old_losses(&mut self, now: i64) {
        let recent = self.lost.iter().filter(|(_, time)| now - **time < LOSS_MEMORY_SECONDS);
        self.lost = recent.map(|(key, time)| (*key, *time)).collect();
    }

    pub(super) fn set_reasons(&mut self, reasons: &Reasons, now: i64) {
        let (reason, mut users) = (Name::new(&reasons.reason), std::mem::take(&mut self.users));
        self.edit_waiting(&reasons.job_ids, |_, job| {
            job.reason = reason.clone();
            job.note_reason(now);
            users.note(job.row.job_id, Some(job.owner.uid), Some(job.owner.uid));
        });
        self.users = users;
    }

    pub(super) fn set_priorities(&mut self, lists: &Priorities) {
        fn at<T: Copy + Default>(list: &[T], index: usize) -> T {
            list.get(index).copied().unwrap_or_default()
        }
        self.edit_waiting(&lists.job_ids, |index, job| {
            let factors = Factors {
                age: at(&lists.age, index),
                association: at(&lists.association, index),
                fair_share: at(&lists.fair_share, index),
                job_size: at(&lists.job_size, index),
                partition: at(&lists.partition, index),
                qos: at(&lists.qos, index),
                tres: at(&lists.tres, index),
                site: at(&lists.site, index),
                nice: at(&lists.nice, index),
            };
            job.row.priority = at(&lists.priorities, index);
            job.factors = (factors != Factors::default()).then(|| Box::new(factors));
        });
    }

    pub(super) fn set_estimates(&mut self, mut lists: Estimates) {
        self.edit_waiting(&lists.job_ids, |index, job| {
            let nodes = lists.node_lists.get_mut(index).map(std::mem::take).unwrap_or_default();
            job.estimate = lists.start_times.get(index).filter(|time| **time > 0).map(|time| Box::new((*time, nodes)));
        });
    }

    fn edit_waiting(&mut self, ids: &[u32], mut edit: impl FnMut(usize, &mut Job)) {
        for (index, id) in ids.iter().enumerate() {
            if let Some(job) = self.by_id.get_mut(id).filter(|job| job.is_waiting()) {
                edit(index, Arc::make_mut(job));
            }
        }
    }
}

impl PartialEq for Jobs {
    fn eq(&self, other: &Self) -> bool {
        (&self.by_id, &self.arrays, &self.lost) == (&other.by_id, &other.arrays, &other.lost)
    }
}

/// Reads each few jobs ahead, all at once. They lie all over the heap, and a scan that waits for one after the other
/// spends most of its time on cache misses.
pub(super) fn warmed<'a>(mut jobs: impl Iterator<Item = &'a Arc<Job>>) -> impl Iterator<Item = &'a Arc<Job>> {
    let touch = |job: &&Arc<Job>| {
        let row = &job.row;
        (row.state ^ row.cpus ^ job.tasks) as usize
            ^ row.submit_time as usize
            ^ job.reason.len()
            ^ Arc::as_ptr(&job.owner).addr()
    };
    let chunks = std::iter::repeat_with(move || {
        let chunk: [_; 32] = std::array::from_fn(|_| jobs.next());
        std::hint::black_box(chunk.iter().flatten().map(touch).fold(0, usize::wrapping_add));
        chunk
    });
    chunks.flatten().map_while(|job| job)
}

/// Hands out one shared `T` for equal rows. Clones use the same set: it saves room and is no part of the state.
#[derive(Debug)]
pub(super) struct Interner<T>(Arc<Mutex<Known<T>>>);

/// Rows are compared in their encoded form. Most of their fields are empty strings, whose dangling pointers send
/// `memcmp` down a very slow path on some processors.
#[derive(Debug)]
struct Known<T> {
    by_encoding: foldhash::HashMap<Box<[u8]>, Weak<T>>,
    scratch: Vec<u8>,
}

impl<T> Interner<T> {
    pub fn intern(&self, row: impl prost::Message + Into<T>) -> Arc<T> {
        let Known { by_encoding: known, scratch } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        scratch.clear();
        row.encode_raw(scratch);
        if let Some(value) = known.get(&scratch[..]).and_then(Weak::upgrade) {
            return value;
        }
        // Pruning before each growth keeps the cost constant per row.
        if known.len() == known.capacity() {
            known.retain(|_, value| value.strong_count() > 0);
            let room = known.len();
            known.reserve(room);
        }
        let value = Arc::new(row.into());
        known.insert(scratch[..].into(), Arc::downgrade(&value));
        value
    }
}

impl<T> Clone for Interner<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Known { by_encoding: foldhash::HashMap::default(), scratch: Vec::new() })))
    }
}
