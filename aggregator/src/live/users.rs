//! Each user's jobs and their totals, so that neither one user's listing nor the queue's totals read every job.

use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use imbl::{GenericHashMap, shared_ptr::DefaultSharedPtr};
use roaring::RoaringBitmap;
use spulse_proto::v1::QueueTotals;

use super::jobs::{Jobs, warmed};
use crate::model::{Job, Name, Owner, job_state};

/// By uid.
#[derive(Clone, Debug, Default)]
pub(super) struct Users(GenericHashMap<u32, Arc<User>, RandomState, DefaultSharedPtr>);

#[derive(Debug, Default)]
struct User {
    jobs: RoaringBitmap,
    /// Summed by the first reader after a change, so that ingest pays nothing for it.
    cells: OnceLock<Vec<Cell>>,
}

/// A copy is made only to be changed.
impl Clone for User {
    fn clone(&self) -> Self {
        User { jobs: self.jobs.clone(), cells: OnceLock::new() }
    }
}

/// All jobs of one owner, state and reason. Queue totals are sums of these, which are few.
#[derive(Debug)]
pub struct Cell {
    pub owner: Arc<Owner>,
    /// Slurm's `job_state`.
    pub state: u32,
    pub reason: Name,
    pub totals: QueueTotals,
}

impl Cell {
    /// The state that squeue shows.
    pub fn shown(&self) -> &'static str {
        job_state::shown(self.state)
    }

    pub fn is_pending(&self) -> bool {
        self.shown() == "PENDING"
    }

    /// Whether these jobs hold their CPUs, which they do while their nodes boot too.
    pub fn is_running(&self) -> bool {
        job_state::base(self.state) == job_state::RUNNING
    }
}

impl Users {
    /// To be told of each change to a job that its cell shows, with its uid before and after.
    pub fn note(&mut self, job: u32, before: Option<u32>, after: Option<u32>) {
        if let Some(uid) = before.filter(|_| before != after) {
            let jobs = self.change(uid);
            jobs.remove(job);
            if jobs.is_empty() {
                self.0.remove(&uid);
            }
        }
        if let Some(jobs) = after.map(|uid| self.change(uid)).filter(|_| before != after) {
            jobs.insert(job);
        }
    }

    pub fn jobs_of(&self, uids: &[u32]) -> RoaringBitmap {
        uids.iter().filter_map(|uid| self.0.get(uid)).fold(RoaringBitmap::new(), |all, user| all | &user.jobs)
    }

    pub fn cells<'a>(&'a self, jobs: &'a Jobs) -> impl Iterator<Item = &'a Cell> {
        self.0.values().flat_map(|user| user.cells.get_or_init(|| sum(user.jobs.iter().filter_map(|id| jobs.get(id)))))
    }

    fn change(&mut self, uid: u32) -> &mut RoaringBitmap {
        let user = Arc::make_mut(self.0.entry(uid).or_default());
        user.cells.take();
        &mut user.jobs
    }
}

fn sum<'a>(jobs: impl Iterator<Item = &'a Arc<Job>>) -> Vec<Cell> {
    let mut cells = foldhash::HashMap::default();
    for job in warmed(jobs) {
        let cell = cells.entry((Arc::as_ptr(&job.owner), job.row.state, &job.reason)).or_insert_with(|| Cell {
            owner: job.owner.clone(),
            state: job.row.state,
            reason: job.reason.clone(),
            totals: QueueTotals::default(),
        });
        cell.totals.add(&totals_of(job));
    }
    cells.into_values().collect()
}

fn totals_of(job: &Job) -> QueueTotals {
    let tasks = u64::from(job.tasks);
    QueueTotals {
        group: Vec::new(),
        jobs: tasks,
        cpus: tasks * u64::from(job.row.cpus),
        gpus: tasks * u64::from(job.gpus),
        nodes: tasks * u64::from(job.row.nodes),
        memory_mib: tasks.saturating_mul(job.memory_mib),
        oldest_submit_time: job.row.submit_time,
        largest_cpus: job.row.cpus,
        largest_gpus: job.gpus,
        largest_nodes: job.row.nodes,
    }
}
