//! The sweep of the jobs.
//!
//! It goes by id and not along Slurm's list, whose own lock squeue and state saves hold for long. Ids also stay true
//! when starting an array task moves them between records: a job is gone only if Slurm, under its lock, has no such id.
//! New jobs are found by trying the ids after the newest. If Slurm's count shows that some were missed, as after a jump
//! in the ids, a census walks the list.

use std::mem;

use spulse_proto::ingest::{Gap, Mark, event::Kind};

use super::{
    channel::{JobChanges, Message},
    sweeper::Sweep,
    tasks::ReportedTasks,
};
use crate::{
    rows::{Factors, RawJob, fingerprint},
    slurm::{
        Halt, Lock,
        api::Poll,
        job::{self, Census, Jobs},
    },
    status::{self, Topic},
};

/// As many as stay in a core's cache between the prefetch and the read.
const SLICE_JOBS: usize = 128;
/// Rejected submissions use up ids too, so this many in a row must be missing before the search ends.
const SEARCH_AHEAD: u32 = 64;

#[derive(Default)]
pub struct JobSweep {
    /// Sorted by id.
    known: Vec<Known>,
    next_id: u32,
    census: Census,
    census_done: bool,
    scratch: RawJob,
    tasks: ReportedTasks,
    /// When the last complete pass began, in milliseconds since the epoch.
    last_pass_ms: Option<i64>,
    /// How many more passes end with a mark, because a pending array has changed.
    marks_due: u8,
    /// Whether the last pass found nothing, and no job has ended since.
    pub calm: bool,
}

/// What was last sent about a job.
#[derive(Default)]
struct Known {
    trail: job::JobTrail,
    /// 0 if its row is to be sent whatever it holds.
    row: u64,
    id: u32,
    priority: u32,
    /// A fingerprint, or 0 for none.
    estimate: u32,
    reason: u16,
    /// Backfill wipes its estimates as each cycle begins, so one is withdrawn only when it is missing twice.
    estimate_missed: bool,
    gone: bool,
}

/// The parts of a job that are read only when something has changed.
trait Rest {
    fn row(&self, raw: &RawJob) -> Result<RawJob, Halt>;
    fn factors(&self) -> Result<Factors, Halt>;
}

/// A job in Slurm's memory, with the lock that keeps it still.
struct Locked<'a> {
    lock: &'a Lock<'a, Jobs>,
    job: job::Job<'a>,
}

impl Rest for Locked<'_> {
    fn row(&self, _: &RawJob) -> Result<RawJob, Halt> {
        let mut row = RawJob::default();
        self.job.read(&mut row, false);
        self.lock.read_shares(&self.job, &mut row)?;
        Ok(row)
    }

    fn factors(&self) -> Result<Factors, Halt> {
        self.job.factors()
    }
}

/// A job from the public API, which comes whole and without its priority's parts.
struct Polled;

impl Rest for Polled {
    fn row(&self, raw: &RawJob) -> Result<RawJob, Halt> {
        Ok(raw.clone())
    }

    fn factors(&self) -> Result<Factors, Halt> {
        Ok(Factors::default())
    }
}

impl Known {
    /// Adds what differs from last time to `changes`. `texts` is a fingerprint of the job's texts.
    #[inline]
    fn compare(
        &mut self,
        raw: &RawJob,
        texts: u64,
        estimate: (i64, &[u8]),
        rest: &impl Rest,
        changes: &mut JobChanges,
    ) -> Result<(), Halt> {
        let row = raw.fingerprint(texts);
        let new_row = mem::replace(&mut self.row, row) != row;
        let new_reason = mem::replace(&mut self.reason, raw.reason as u16) != raw.reason as u16;
        let new_priority = mem::replace(&mut self.priority, raw.priority) != raw.priority;
        self.gone = false;
        if new_row {
            changes.rows.push(rest.row(raw)?);
        }
        if !raw.numbers.waiting() {
            self.estimate = 0;
            return Ok(());
        }
        if new_reason && !new_row {
            changes.reasons.push((raw.reason, self.id));
        }
        if new_priority || new_row {
            let factors = rest.factors()?;
            if !new_row || factors != Factors::default() {
                changes.priorities.push((self.id, raw.priority, factors));
            }
        }
        let current = if estimate.0 == 0 {
            0
        } else {
            fingerprint(estimate) as u32
        };
        let missed_before = mem::replace(&mut self.estimate_missed, current == 0);
        let estimate_changed = if current == 0 {
            self.estimate != 0 && missed_before
        } else {
            current != self.estimate || new_row
        };
        if estimate_changed {
            self.estimate = current;
            changes
                .estimates
                .push((self.id, estimate.0, estimate.1.to_vec()));
        }
        Ok(())
    }
}

impl JobSweep {
    /// A sweep that knows no job, and takes a census first.
    pub fn forget(self) -> Self {
        // A census that was cut short has its place in Slurm's list, which only running it to its end gives back.
        Self {
            census: self.census,
            last_pass_ms: self.last_pass_ms,
            ..Self::default()
        }
    }

    /// Makes the next pass send these jobs' rows, or say that they are gone, even if it has never seen them.
    pub fn look_again(&mut self, ids: Vec<u32>) {
        self.calm &= ids.is_empty();
        for &id in &ids {
            if let Ok(index) = self.position(id) {
                self.known[index].row = 0;
            }
        }
        self.learn(ids);
    }

    fn position(&self, id: u32) -> Result<usize, usize> {
        self.known.binary_search_by_key(&id, |known| known.id)
    }

    fn learn(&mut self, mut ids: Vec<u32>) {
        ids.retain(|&id| self.position(id).is_err());
        ids.sort_unstable();
        ids.dedup();
        let Some(&first) = ids.first() else { return };
        let in_order = self.known.partition_point(|known| known.id < first);
        if self.known.capacity() < self.known.len() + ids.len() {
            // Doubling would waste megabytes on a large queue.
            self.known.reserve_exact(ids.len() + self.known.len() / 8);
        }
        self.known.extend(ids.into_iter().map(|id| Known {
            id,
            ..Known::default()
        }));
        self.known[in_order..].sort_unstable_by_key(|known| known.id);
    }

    /// Whether the last pass found nothing, and no job has come, ended or gone since.
    pub fn is_calm(&self, sweep: Sweep) -> Result<bool, Halt> {
        Ok(self.calm && sweep.controller.job_count()? == self.known.len())
    }

    pub fn pass(&mut self, sweep: Sweep) -> Result<(), Halt> {
        let began_ms = status::now_ms();
        self.calm = true;
        if !self.census_done {
            self.take_census(sweep)?;
        }
        self.visit(sweep, |_| true)?;
        // Counted after the jobs that are gone and before the new ones, so that only a missed job makes it too high.
        let count = sweep.controller.job_count()?;
        self.search(sweep)?;
        if count > self.known.len() {
            self.take_census(sweep)?;
        }
        self.visit(sweep, |known| known.row == 0)?;
        // The part that panicked may be the hook.
        let has_hook = !status::is_raised(Topic::Panic);
        self.finish(sweep, began_ms, has_hook)
    }

    /// Ends a pass that began at `began_ms`. `has_hook` tells whether the end hook was reporting meanwhile.
    fn finish(&mut self, sweep: Sweep, began_ms: i64, has_hook: bool) -> Result<(), Halt> {
        status::SWEEPS.add(1);
        if self.known.capacity() > 2 * self.known.len() + 1024 {
            self.known.shrink_to_fit();
        }
        let last_pass_ms = self.last_pass_ms.replace(began_ms);
        if self.marks_due == 0 {
            return Ok(());
        }
        self.marks_due -= 1;
        // With no hook, a task can run and be purged between two passes.
        if let Some(since_ms) = last_pass_ms.filter(|_| !has_hook) {
            sweep.emit([Kind::Gap(Gap {
                since_ms,
                only_ends: true,
            })])?;
        }
        sweep.emit([Kind::SweepEnd(Mark {})])
    }

    /// Reads the known jobs from the first that is `wanted`, in slices.
    fn visit(&mut self, sweep: Sweep, wanted: impl Fn(&Known) -> bool) -> Result<(), Halt> {
        let mut next = 0;
        while let Some(skipped) = self.known[next..].iter().position(&wanted) {
            next += skipped;
            let end = self.known.len().min(next + SLICE_JOBS);
            sweep.pause()?;
            job::prefetch(self.known[next..end].iter().map(|known| &known.trail));
            let mut changes = Box::<JobChanges>::default();
            let lock = sweep.controller.lock_jobs()?;
            super::fault_for_tests("sweep");
            while next < end {
                let copied = changes.rows.len();
                if wanted(&self.known[next]) {
                    self.read(&lock, next, &mut changes)?;
                }
                next += 1;
                if let Some(row) = changes.rows.get(copied) {
                    // A new task has just left its array's pending record. Reading that too keeps it from counting twice.
                    if let (true, Ok(array)) = (
                        row.numbers.array_job_id != row.numbers.id,
                        self.position(row.numbers.array_job_id),
                    ) {
                        self.read(&lock, array, &mut changes)?;
                    }
                } else if next % 16 != 0 {
                    continue;
                }
                if lock.expired() || changes.is_full() {
                    break;
                }
            }
            // Still under the lock, or a hook could report something later ahead of it.
            self.push(sweep, changes);
            drop(lock);
            self.tasks.compress_copies();
        }
        self.known.retain(|known| !known.gone);
        Ok(())
    }

    #[inline]
    fn read(
        &mut self,
        lock: &Lock<Jobs>,
        index: usize,
        changes: &mut JobChanges,
    ) -> Result<(), Halt> {
        let known = &mut self.known[index];
        let Some(job) = lock.find(known.id) else {
            if !mem::replace(&mut known.gone, true) {
                changes.gone.push(known.id);
            }
            return Ok(());
        };
        let texts = job.skim(&mut self.scratch);
        known.trail = job.trail();
        let rest = Locked { lock, job };
        let copied = changes.rows.len();
        known.compare(&self.scratch, texts, job.estimate(), &rest, changes)?;
        if let Some(row) = changes.rows.get_mut(copied)
            && row.numbers.is_arrays_own_record()
        {
            row.submitted_tasks = job.submitted_tasks();
            row.tasks = self.tasks.next_row(&row.numbers, job.task_words());
        }
        Ok(())
    }

    fn push(&mut self, sweep: Sweep, changes: Box<JobChanges>) {
        for id in &changes.gone {
            self.tasks.forget(*id);
        }
        if changes
            .rows
            .iter()
            .any(|row| row.numbers.is_arrays_own_record())
        {
            self.marks_due = 2;
        }
        if !changes.is_empty() {
            self.calm = false;
            sweep.push(Message::Jobs(changes));
        }
    }

    /// Tries the ids after the newest job.
    fn search(&mut self, sweep: Sweep) -> Result<(), Halt> {
        let (mut found, mut id) = (Vec::new(), self.next_id);
        while id.wrapping_sub(self.next_id) < SEARCH_AHEAD {
            sweep.pause()?;
            let lock = sweep.controller.lock_jobs()?;
            while id.wrapping_sub(self.next_id) < SEARCH_AHEAD && (id % 32 != 0 || !lock.expired())
            {
                if lock.find(id).is_some() {
                    found.push(id);
                    self.next_id = id.wrapping_add(1);
                }
                id = id.wrapping_add(1);
            }
        }
        self.learn(found);
        Ok(())
    }

    /// Walks Slurm's list for ids. Records join it only at its end, so none that exists throughout is missed.
    fn take_census(&mut self, sweep: Sweep) -> Result<(), Halt> {
        let (mut ids, mut laps) = (Vec::new(), 1 + u8::from(self.census.begun()));
        while laps > 0 {
            sweep.pause()?;
            ids.reserve(4096);
            let lock = sweep.controller.lock_jobs()?;
            loop {
                let Some(id) = lock.next_id(&mut self.census) else {
                    break laps -= 1;
                };
                ids.push(id);
                if ids.len() % 16 == 0 && lock.expired() {
                    break;
                }
            }
        }
        ids.retain(|&id| self.position(id).is_err());
        // Not the highest of all: after the ids have wrapped around, that is an old job's.
        self.next_id = ids
            .iter()
            .rev()
            .take(64)
            .max()
            .map_or(self.next_id, |newest| newest.wrapping_add(1));
        self.census_done = true;
        self.learn(ids);
        Ok(())
    }

    /// A pass over what the public API returned.
    pub fn polled(&mut self, sweep: Sweep, poll: &Poll) -> Result<(), Halt> {
        let began_ms = poll.asked_ms;
        self.learn(poll.job_ids().collect());
        self.known.iter_mut().for_each(|known| known.gone = true);
        let mut jobs = poll.jobs().peekable();
        while jobs.peek().is_some() {
            sweep.pause()?;
            let mut changes = Box::<JobChanges>::default();
            for job in jobs.by_ref().take(SLICE_JOBS) {
                let Ok(index) = self.position(job.raw.numbers.id) else {
                    continue;
                };
                let (texts, copied) = (fingerprint(&job.raw.texts), changes.rows.len());
                self.known[index].compare(&job.raw, texts, job.estimate, &Polled, &mut changes)?;
                if let Some(row) = changes.rows.get_mut(copied)
                    && row.numbers.is_arrays_own_record()
                {
                    row.tasks = self.tasks.next_row(&row.numbers, job.task_words);
                }
                if changes.is_full() {
                    break;
                }
            }
            self.push(sweep, changes);
            self.tasks.compress_copies();
        }
        let gone: Vec<_> = self
            .known
            .extract_if(.., |known| known.gone)
            .map(|known| known.id)
            .collect();
        for gone in gone.chunks(16 * SLICE_JOBS) {
            sweep.pause()?;
            self.push(
                sweep,
                Box::new(JobChanges {
                    gone: gone.to_vec(),
                    ..JobChanges::default()
                }),
            );
        }
        self.finish(sweep, began_ms, false)
    }
}
