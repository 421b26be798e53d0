//! Follows an array's tasks from its pending record to their own, so that each is submitted and ended once.
//!
//! Cancelling some pending tasks calls no hook: they only leave the pending record. But so does a task that starts,
//! and its own record may be a sweep late. A task is therefore cancelled once a whole sweep has not found it.

use std::sync::Arc;

use roaring::RoaringBitmap;
use spulse_proto::ingest::PendingArray;

use super::{Change, Cluster, End};
use crate::model::{self, Job, job_state};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Array {
    /// Tasks that were counted as submitted.
    pub known: RoaringBitmap,
    /// Tasks that have neither a record of their own nor an end.
    pub waiting: RoaringBitmap,
    /// Those of them that the pending record no longer lists.
    pub missing: RoaringBitmap,
    /// Those that were missing at the end of the last sweep too.
    pub doubted: RoaringBitmap,
    /// The latest pending record.
    pub template: Option<Arc<Job>>,
    /// How many records belong to the array.
    pub records: u32,
}

impl Cluster {
    pub(super) fn observe_pending_array(&mut self, job: Arc<Job>, changes: &mut Vec<Change>) {
        let listed = job.task_set();
        let array = self.array(job.row.array_job_id);
        let new = &listed - &array.known;
        array.known |= &new;
        array.waiting |= &new;
        array.template = Some(job.clone());
        let finished = job_state::is_finished(job.row.state);
        if !finished {
            array.waiting |= &listed;
        }
        array.missing = &array.waiting - &listed;
        if !new.is_empty() {
            self.emit(
                Change::Submitted {
                    job: job.clone(),
                    count: new.len(),
                },
                changes,
            );
        }
        if finished {
            self.end_tasks(
                job.row.array_job_id,
                &listed,
                job_state::outcome(job.row.state),
                changes,
            );
        }
        self.put_job(job.row.job_id, Some(job), changes);
    }

    /// Notes that a job has a record of its own. False if it was already counted as one of a pending array.
    pub(super) fn claim_task(&mut self, job: &Job) -> bool {
        let Some(task) = job.row.array_task_id else {
            return true;
        };
        let array = self.array(job.row.array_job_id);
        array.waiting.remove(task);
        array.missing.remove(task);
        if job.row.job_id == job.row.array_job_id {
            // The last task has taken over the pending record.
            array.missing = array.waiting.clone();
        }
        array.known.insert(task)
    }

    /// Whether a task has yet to get a record or an end; `None` if it is of no array that is known to have it.
    pub(super) fn is_task_waiting(&self, job: &Job) -> Option<bool> {
        let (array, task) = (
            self.jobs.arrays.get(&job.row.array_job_id)?,
            job.row.array_task_id?,
        );
        array
            .known
            .contains(task)
            .then(|| array.waiting.contains(task))
    }

    pub(super) fn forget_pending_array(&mut self, job: &Job, changes: &mut Vec<Change>) {
        self.end_tasks(
            job.row.array_job_id,
            &job.task_set(),
            job_state::LOST,
            changes,
        );
    }

    /// Whether the end of a sweep would change anything.
    pub(super) fn has_missing_tasks(&self) -> bool {
        self.jobs
            .arrays
            .values()
            .any(|array| !array.missing.is_empty())
    }

    pub(super) fn settle_arrays(&mut self, changes: &mut Vec<Change>) {
        let unsettled = self
            .jobs
            .arrays
            .iter()
            .filter(|(_, array)| !array.missing.is_empty());
        for id in unsettled.map(|(id, _)| *id).collect::<Vec<_>>() {
            let array = self.array(id);
            let cancelled = &array.missing & &array.doubted;
            array.doubted = &array.missing - &cancelled;
            self.end_tasks(id, &cancelled, "CANCELLED", changes);
        }
    }

    /// Keeps an array for as long as it has records.
    pub(super) fn link_array(
        &mut self,
        before: Option<&Job>,
        after: Option<&Job>,
        changes: &mut Vec<Change>,
    ) {
        let array_of =
            |job: Option<&Job>| job.map(|job| job.row.array_job_id).filter(|id| *id != 0);
        let (before, after) = (array_of(before), array_of(after));
        if before == after {
            return;
        }
        if let Some(id) = after {
            self.array(id).records += 1;
        }
        if let Some(id) = before {
            let array = self.array(id);
            array.records -= 1;
            if array.records == 0 {
                let left = array.waiting.clone();
                self.end_tasks(id, &left, "CANCELLED", changes);
                self.jobs.arrays.remove(&id);
            }
        }
    }

    /// Ends those of `tasks` that are still waiting.
    fn end_tasks(
        &mut self,
        id: u32,
        tasks: &RoaringBitmap,
        state: &'static str,
        changes: &mut Vec<Change>,
    ) {
        let now = self.time();
        let array = self.array(id);
        let tasks = tasks & &array.waiting;
        let Some(template) = array.template.clone().filter(|_| !tasks.is_empty()) else {
            return;
        };
        array.waiting -= &tasks;
        array.missing -= &tasks;

        let mut job = (*template).clone();
        job.tasks = tasks.len() as u32;
        job.row.array = Some(Box::new(PendingArray {
            task_ranges: model::tasks::to_ranges(&tasks),
            max_running: 0,
        }));
        let seen = job_state::is_finished(job.row.state) && job.row.end_time > 0;
        let time = if seen { job.row.end_time } else { now };
        let end = End {
            job: Arc::new(job),
            time,
            state,
            inferred: state == job_state::LOST,
            repeat: false,
        };
        self.emit(Change::Ended(end), changes);
    }

    fn array(&mut self, id: u32) -> &mut Array {
        Arc::make_mut(self.jobs.arrays.entry(id).or_default())
    }
}
