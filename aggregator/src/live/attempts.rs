//! Derives submissions, starts and ends from successive rows of a job.

use std::sync::Arc;

use spulse_proto::ingest::JobRow;

use super::{Change, Cluster, End};
use crate::model::{Job, Progress, Stage, job_state};

impl Cluster {
    pub(super) fn observe_job(&mut self, row: JobRow, from_hook: bool, changes: &mut Vec<Change>) {
        let mut job = self.jobs.make(row);
        let id = job.row.job_id;
        let mut before = self.jobs.get(id).cloned();
        let other_meters =
            |before: &&Job| !job.has_started() || !Arc::ptr_eq(&before.owner, &job.owner);
        before
            .as_deref()
            .filter(other_meters)
            .into_iter()
            .chain([&job])
            .for_each(|job| self.hold_readings(job));
        if let Some(old) = before.take_if(|before| !is_same_job(before, &job)) {
            self.forget_job(id, changes);
            self.forget_tasks_of_earlier_array(&old, &job, changes);
        }
        if let Some(before) = before
            .as_ref()
            .filter(|before| shows_earlier_run(before, &job))
        {
            let ended_at = if shows_end(before) {
                before.row.end_time
            } else {
                self.time()
            };
            (job.row.allocation, job.row.start_time, job.row.end_time) = (None, 0, ended_at);
        }
        if let Some(before) = before.as_ref().filter(|_| job.is_waiting()) {
            (job.estimate, job.factors) = (before.estimate.clone(), before.factors.clone());
        }
        let array = || {
            self.jobs
                .arrays
                .get(&job.row.array_job_id)?
                .template
                .clone()
        };
        let earlier = before.clone().or_else(array);
        job.inherit_waits(earlier.as_deref(), self.time());
        if job.is_pending_array() {
            job.progress.from_hook = from_hook;
            return self.observe_pending_array(job, changes);
        }

        // An array's last task takes over the record of the pending ones.
        let before = before.filter(|before| !before.is_pending_array());
        job.progress = match &before {
            Some(before) => self.carry_over(before, &job, changes),
            None => self.welcome(&job, changes),
        };
        job.progress.from_hook = from_hook;
        job.progress.shared_milli_gpus = job.shared_milli_gpus(|name| self.nodes.get(name));
        let resizing = from_hook && job.row.state & job_state::RESIZING != 0;
        let over = job_state::is_finished(job.row.state) || from_hook && !resizing;

        if job.progress.stage() == Stage::Waiting && job.has_started() {
            job.progress.set_stage(Stage::Started);
            if !resizing && job.row.resize_time > 0 {
                begin_after_resize(&mut job);
            }
            self.emit(Change::Started(Arc::new(job.clone())), changes);
        }
        if job.progress.stage() == Stage::Started && job.row.resize_time > job.progress.resized_at {
            // The hook has the size from before the resize. If its call was dropped, the last row has it.
            let old = before
                .clone()
                .filter(|_| !resizing)
                .unwrap_or_else(|| Arc::new(job.clone()));
            let end = End {
                job: old,
                time: job.row.resize_time,
                state: "RESIZING",
                inferred: false,
                repeat: false,
            };
            self.emit(Change::Ended(end), changes);
            begin_after_resize(&mut job);
        }
        if resizing {
            // The job goes on, and holds its nodes until the sweep tells its new size.
            job.row.state &= !job_state::RESIZING;
            job.row.allocation = before
                .as_ref()
                .and_then(|before| before.row.allocation.clone())
                .or(job.row.allocation);
            job.progress.from_hook = false;
        }

        let repeat = job.progress.stage() == Stage::Ended;
        if over {
            job.progress.set_stage(Stage::Ended);
        }
        let job = Arc::new(job);
        if over {
            if !repeat || before.as_ref().is_none_or(|before| !shows_end(before)) {
                self.emit(
                    Change::Ended(end_of(job.clone(), self.time(), repeat)),
                    changes,
                );
            }
        } else if let Some(before) = before {
            match (
                job_state::base(before.row.state),
                job_state::base(job.row.state),
            ) {
                (job_state::RUNNING, job_state::SUSPENDED) => {
                    changes.push(Change::Suspended(job.clone()))
                }
                (job_state::SUSPENDED, job_state::RUNNING) => {
                    changes.push(Change::Resumed(job.clone()))
                }
                _ => {}
            }
        }
        self.put_job(id, Some(job), changes);
    }

    /// Takes in an end from a controller that has since been replaced, whose other rows are out of date.
    /// `known` tells whether the history has the attempt already, and thus whether it was counted.
    pub fn apply_late_end(&mut self, row: JobRow, known: bool, changes: &mut Vec<Change>) {
        let mut job = self.jobs.make(row);
        if job.is_pending_array() && job.first_task().is_none() {
            // The row does not say which tasks ended. The present controller's rows of the array will.
            return;
        }
        job.progress.shared_milli_gpus = job.shared_milli_gpus(|name| self.nodes.get(name));
        let resizing = job.row.state & job_state::RESIZING != 0;
        let live = self
            .jobs
            .get(job.row.job_id)
            .filter(|live| is_same_job(live, &job))
            .cloned();
        let lost = self
            .jobs
            .lost
            .remove(&(job.row.job_id, job.row.submit_time))
            .is_some();
        let same_attempt = live.as_ref().filter(|live| {
            live.row.restart_count == job.row.restart_count
                && live.row.start_time == job.row.start_time
        });
        job.inherit_waits(live.as_deref(), self.time());
        // A task was counted with its array, and taken for cancelled once it had left the array's record unseen.
        let waiting = self
            .is_task_waiting(&job)
            .filter(|_| live.is_none() && job.row.restart_count == 0);
        let repeat = known || lost || same_attempt.is_some() || waiting == Some(false);
        if waiting == Some(true) {
            self.claim_task(&job);
        }
        if !resizing && job.row.resize_time > 0 {
            begin_after_resize(&mut job);
        }
        let job = Arc::new(job);
        if !repeat && !resizing {
            if live.is_none() && job.row.restart_count == 0 && waiting.is_none() {
                self.emit(
                    Change::Submitted {
                        job: job.clone(),
                        count: job.tasks.into(),
                    },
                    changes,
                );
            }
            if job.has_started() {
                self.emit(Change::Started(job.clone()), changes);
            }
            if live.is_none() && job_state::is_finished(job.row.state) {
                // A snapshot that is under way may yet show it.
                self.jobs.remember_briefly(&job, self.time());
            }
        }
        let mut end = end_of(job, self.time(), repeat);
        if resizing {
            (end.time, end.state) = (end.job.row.resize_time, "RESIZING");
        }
        self.emit(Change::Ended(end), changes);
    }

    /// Removes a job that Slurm no longer has. If its end was not seen, it is lost.
    pub(super) fn forget_job(&mut self, id: u32, changes: &mut Vec<Change>) {
        let Some(job) = self.jobs.get(id).cloned() else {
            return;
        };
        self.hold_readings(&job);
        if job.is_pending_array() {
            self.forget_pending_array(&job, changes);
        } else if job.progress.stage() != Stage::Ended {
            self.jobs
                .lost
                .insert((id, job.row.submit_time), self.time());
            self.infer_end(job, job_state::LOST, changes);
        } else {
            self.jobs.remember_briefly(&job, self.time());
        }
        self.put_job(id, None, changes);
    }

    /// The progress of a job that is seen for the first time.
    fn welcome(&mut self, job: &Job, changes: &mut Vec<Change>) -> Progress {
        let mut progress = Progress::default();
        if self
            .jobs
            .lost
            .remove(&(job.row.job_id, job.row.submit_time))
            .is_some()
        {
            // It was counted as ended when it vanished. Its real end only corrects the history.
            progress.set_stage(if job.has_started() || shows_end(job) {
                Stage::Ended
            } else {
                Stage::Waiting
            });
        } else if self.claim_task(job) {
            self.emit(
                Change::Submitted {
                    job: Arc::new(job.clone()),
                    count: 1,
                },
                changes,
            );
        }
        progress
    }

    /// The progress of a known job. If its row is of a new attempt, the old one is closed first.
    fn carry_over(&mut self, before: &Arc<Job>, job: &Job, changes: &mut Vec<Change>) -> Progress {
        let requeued = job.row.restart_count > before.row.restart_count;
        // Slurm counts the restart before some calls of the hook, and after others.
        let same_run = job.has_started() && job.row.start_time == before.row.start_time;
        // A start time moves while nodes boot, so only a start that is withdrawn ends an attempt.
        let goes_on = match before.progress.stage() {
            Stage::Waiting => true,
            Stage::Started => same_run || job.has_started() && !requeued,
            Stage::Ended => {
                same_run
                    || !job.has_started() && !before.has_started() && !requeued && shows_end(job)
            }
        };
        if goes_on {
            return before.progress;
        }
        match before.progress.stage() {
            Stage::Started => {
                self.infer_end(
                    before.clone(),
                    if requeued {
                        "REQUEUED"
                    } else {
                        job_state::LOST
                    },
                    changes,
                );
            }
            _ if shows_end(before) => {
                changes.push(Change::Continued(end_of(before.clone(), self.time(), true)))
            }
            _ => {}
        }
        Progress::default()
    }

    /// Ends an attempt at the last moment when it was known to be alive, but not past its time limit.
    pub(super) fn infer_end(
        &mut self,
        job: Arc<Job>,
        state: &'static str,
        changes: &mut Vec<Change>,
    ) {
        let limit =
            Some(job.row.end_time).filter(|end| job.has_started() && *end > job.row.start_time);
        let time = self
            .confirmed_time()
            .min(limit.unwrap_or(i64::MAX))
            .max(job.row.start_time)
            .max(job.row.submit_time);
        self.emit(
            Change::Ended(End {
                job,
                time,
                state,
                inferred: true,
                repeat: false,
            }),
            changes,
        );
    }

    fn hold_readings(&mut self, job: &Job) {
        if job.has_started() {
            let now = self.confirmed_time();
            Arc::make_mut(&mut self.counters).hold_readings(job, now);
        }
    }

    /// The one place where the table changes, so that all that is derived from it stays in step.
    pub(super) fn put_job(&mut self, id: u32, job: Option<Arc<Job>>, changes: &mut Vec<Change>) {
        let before = self.jobs.replace(id, job.clone());
        let (before, after) = (before.as_deref(), job.as_deref());
        self.link_array(before, after, changes);
        self.move_shares(before, after, changes);
        if before
            .into_iter()
            .chain(after)
            .any(|job| job.progress.stage() == Stage::Started)
        {
            let now = self.time();
            Arc::make_mut(&mut self.counters).meter_running(before, after, now);
        }
    }
}

/// Ids are used again: after they wrap, and when a crash rolls Slurm back. A requeue resets the submit time,
/// and rolling one back restores the earlier time.
fn is_same_job(before: &Job, job: &Job) -> bool {
    before.owner.uid == job.owner.uid
        && before.row.array_job_id == job.row.array_job_id
        && (before.is_pending_array() || before.row.array_task_id == job.row.array_task_id)
        && (job.row.submit_time <= before.row.submit_time
            || job.row.restart_count > 0
            || is_being_requeued(before))
}

/// Its submit time is about to be reset. Backfill does this to a heterogeneous job without counting a restart.
fn is_being_requeued(job: &Job) -> bool {
    job.is_waiting() && job.row.state & job_state::COMPLETING != 0
}

/// A job that is cancelled while it is being requeued shows the start and nodes of the run that has already ended.
fn shows_earlier_run(before: &Job, job: &Job) -> bool {
    let cancelled_so = job_state::is_finished(before.row.state)
        && !before.has_started()
        && before.row.restart_count > 0;
    (is_being_requeued(before) || cancelled_so)
        && job_state::is_finished(job.row.state)
        && job.has_started()
        && job.row.submit_time == before.row.submit_time
}

/// Whether the row itself tells how its attempt ended.
fn shows_end(job: &Job) -> bool {
    job_state::is_finished(job.row.state) || job.progress.from_hook
}

fn end_of(job: Arc<Job>, now: i64, repeat: bool) -> End {
    let time = if job.row.end_time > 0 {
        job.row.end_time
    } else {
        now
    };
    End {
        state: job_state::outcome(job.row.state),
        job,
        time,
        inferred: false,
        repeat,
    }
}

fn begin_after_resize(job: &mut Job) {
    job.progress.resized_at = job.row.resize_time;
    job.progress.ran_before = job.run_seconds(job.row.resize_time);
}
