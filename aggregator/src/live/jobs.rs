//! The table of jobs.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
};

use imbl::OrdMap;
use roaring::RoaringBitmap;
use spulse_proto::ingest::{self, Estimates, JobRow, Priorities, Reasons, Request};

use super::{
    arrays::Array,
    by_id::ById,
    interner::Interner,
    users::{Cell, Users},
};
use crate::model::{Factors, Job, Name, Owner, Stage};

/// How long the real end of a lost job is still recognised as that job's.
const LOSS_MEMORY_SECONDS: i64 = 7 * 86_400;
/// How long a job that ended and was purged is.
const END_MEMORY_SECONDS: i64 = 1800;

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    by_id: ById<Arc<Job>>,
    /// The ids of those whose attempt has started and not ended.
    started: Arc<RoaringBitmap>,
    pub(super) arrays: OrdMap<u32, Arc<Array>>,
    /// Jobs that have left the table counted as ended, by id and submit time, with the time that their memory runs from.
    pub(super) lost: OrdMap<(u32, i64), i64>,
    owners: Interner<Owner>,
    /// By user name. As with an interner, clones use the same, and it is no part of the state.
    uids: Arc<Mutex<foldhash::HashMap<String, BTreeSet<u32>>>>,
    pub(super) requests: Interner<Request>,
    users: Users,
}

impl Jobs {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, id: u32) -> Option<&Arc<Job>> {
        self.by_id.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.starting_at(0)
    }

    pub fn starting_at(&self, id: u32) -> impl Iterator<Item = &Arc<Job>> {
        warmed(self.by_id.starting_at(id))
    }

    /// Those whose attempt has started and not ended.
    pub fn started(&self) -> impl Iterator<Item = &Arc<Job>> {
        warmed(self.started.iter().filter_map(|id| self.get(id)))
    }

    /// The uids that have had one of these names.
    pub fn uids_named(&self, names: &[String]) -> Vec<u32> {
        let known = self.uids.lock().unwrap_or_else(PoisonError::into_inner);
        names
            .iter()
            .filter_map(|name| known.get(name))
            .flatten()
            .copied()
            .collect()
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
        let owner = self.share_owner(*row.owner.take().unwrap_or_default());
        let request = self
            .requests
            .intern(*row.request.take().unwrap_or_default());
        Job::new(row, owner, request)
    }

    pub(super) fn share_owner(&self, row: ingest::Owner) -> Arc<Owner> {
        let owner = self.owners.intern(row);
        if Arc::strong_count(&owner) == 1 {
            let mut known = self.uids.lock().unwrap_or_else(PoisonError::into_inner);
            known
                .entry(owner.user.clone())
                .or_default()
                .insert(owner.uid);
        }
        owner
    }

    /// Puts a job in, or takes it out, and gives back what was there.
    pub(super) fn replace(&mut self, id: u32, job: Option<Arc<Job>>) -> Option<Arc<Job>> {
        let is_started = |job: &Option<Arc<Job>>| {
            job.as_ref()
                .is_some_and(|job| job.progress.stage() == Stage::Started)
        };
        let (started, uid) = (is_started(&job), job.as_ref().map(|job| job.owner.uid));
        let before = self.by_id.replace(id, job);
        self.users
            .note(id, before.as_ref().map(|job| job.owner.uid), uid);
        match (is_started(&before), started) {
            (false, true) => _ = Arc::make_mut(&mut self.started).insert(id),
            (true, false) => _ = Arc::make_mut(&mut self.started).remove(id),
            _ => {}
        }
        before
    }

    /// Slurm saves no state when it purges an ended job, so a crash can bring the job back for a while.
    pub(super) fn remember_briefly(&mut self, job: &Job, now: i64) {
        self.lost.insert(
            (job.row.job_id, job.row.submit_time),
            now - LOSS_MEMORY_SECONDS + END_MEMORY_SECONDS,
        );
    }

    pub(super) fn forget_old_losses(&mut self, now: i64) {
        let recent = self
            .lost
            .iter()
            .filter(|(_, time)| now - **time < LOSS_MEMORY_SECONDS);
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
            let nodes = lists
                .node_lists
                .get_mut(index)
                .map(std::mem::take)
                .unwrap_or_default();
            job.estimate = lists
                .start_times
                .get(index)
                .filter(|time| **time > 0)
                .map(|time| Box::new((*time, nodes)));
        });
    }

    fn edit_waiting(&mut self, ids: &[u32], mut edit: impl FnMut(usize, &mut Job)) {
        for (index, id) in ids.iter().enumerate() {
            if let Some(job) = self.by_id.get_mut(*id).filter(|job| job.is_waiting()) {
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

pub(super) fn warmed<'a>(
    jobs: impl Iterator<Item = &'a Arc<Job>>,
) -> impl Iterator<Item = &'a Arc<Job>> {
    read_ahead(jobs, Job::touch)
}

/// Touches each few jobs ahead, all at once. They lie all over the heap, and a scan that waits for one after the other
/// spends most of its time on cache misses.
pub fn read_ahead<'a>(
    mut jobs: impl Iterator<Item = &'a Arc<Job>>,
    touch: impl Fn(&Job) -> usize,
) -> impl Iterator<Item = &'a Arc<Job>> {
    let chunks = std::iter::repeat_with(move || {
        let chunk: [_; 32] = std::array::from_fn(|_| jobs.next());
        std::hint::black_box(
            chunk
                .iter()
                .flatten()
                .map(|job| touch(job))
                .fold(0, usize::wrapping_add),
        );
        chunk
    });
    chunks.flatten().map_while(|job| job)
}
