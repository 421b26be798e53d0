//! Each user's jobs and their totals, so that neither one user's listing nor the queue's totals read every job.

use std::sync::{Arc, OnceLock};

use roaring::RoaringBitmap;
use spulse_proto::v1::QueueTotals;

use super::jobs::{Jobs, warmed};
use crate::model::{Job, Name, Owner, job_state};

/// The writer takes in its notes when there are this many, if no reader has.
const MOST_NOTES: usize = if cfg!(test) { 8 } else { 1 << 14 };

/// A change is only noted, since finding its user costs ingest several cache misses. Notes are taken in together.
#[derive(Clone, Debug, Default)]
pub(super) struct Users(Arc<Noted>);

#[derive(Clone, Debug, Default)]
struct Noted {
    before: Arc<ByUid>,
    notes: Vec<Note>,
    /// With the notes taken in, by the first reader.
    after: OnceLock<Arc<ByUid>>,
}

type ByUid = foldhash::HashMap<u32, Arc<User>>;

#[derive(Clone, Copy, Debug)]
struct Note {
    uid: u32,
    job: u32,
    is_theirs: bool,
}

#[derive(Debug, Default)]
struct User {
    jobs: RoaringBitmap,
    /// Summed by the first reader after a change.
    cells: OnceLock<Vec<Cell>>,
}

/// All jobs of one owner, state and reason. Queue totals are sums of these, which are few.
#[derive(Debug)]
pub struct Cell {
    pub owner: Arc<Owner>,
    /// The owner's, which a sum over all cells then need not look up.
    pub partition: Name,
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
        if let Some(merged) = self
            .0
            .after
            .get()
            .or((self.0.notes.len() >= MOST_NOTES).then(|| self.by_uid()))
        {
            self.0 = Arc::new(Noted {
                before: merged.clone(),
                ..Noted::default()
            });
        }
        // A reader of an earlier view may have set `after` since that look.
        let Noted {
            notes,
            after: merged,
            ..
        } = Arc::make_mut(&mut self.0);
        merged.take();
        notes.extend(before.filter(|_| before != after).map(|uid| Note {
            uid,
            job,
            is_theirs: false,
        }));
        notes.extend(after.map(|uid| Note {
            uid,
            job,
            is_theirs: true,
        }));
    }

    pub fn jobs_of(&self, uids: &[u32]) -> RoaringBitmap {
        uids.iter()
            .filter_map(|uid| self.by_uid().get(uid))
            .fold(RoaringBitmap::new(), |all, user| all | &user.jobs)
    }

    pub fn cells<'a>(&'a self, jobs: &'a Jobs) -> impl Iterator<Item = &'a Cell> {
        let users = self.by_uid().values();
        users.flat_map(|user| {
            user.cells
                .get_or_init(|| sum(user.jobs.iter().filter_map(|id| jobs.get(id))))
        })
    }

    fn by_uid(&self) -> &Arc<ByUid> {
        self.0.after.get_or_init(|| {
            let (mut users, mut notes) = (ByUid::clone(&self.0.before), self.0.notes.clone());
            notes.sort_by_key(|note| note.uid);
            for notes in notes.chunk_by(|a, b| a.uid == b.uid) {
                let mut jobs = users
                    .remove(&notes[0].uid)
                    .map(|user| user.jobs.clone())
                    .unwrap_or_default();
                for note in notes {
                    _ = if note.is_theirs {
                        jobs.insert(note.job)
                    } else {
                        jobs.remove(note.job)
                    };
                }
                if !jobs.is_empty() {
                    users.insert(
                        notes[0].uid,
                        Arc::new(User {
                            jobs,
                            cells: OnceLock::new(),
                        }),
                    );
                }
            }
            Arc::new(users)
        })
    }
}

fn sum<'a>(jobs: impl Iterator<Item = &'a Arc<Job>>) -> Vec<Cell> {
    let mut cells = foldhash::HashMap::default();
    for job in warmed(jobs) {
        let cell = cells
            .entry((Arc::as_ptr(&job.owner), job.row.state, &job.reason))
            .or_insert_with(|| Cell {
                owner: job.owner.clone(),
                partition: job.owner.partition.clone(),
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
