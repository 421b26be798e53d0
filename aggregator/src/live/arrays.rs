//! Follows an array's tasks from its pending record to their own, so that each is submitted and ended once.
//!
//! Slurm keeps one record for all of an array's pending tasks. Cancelling some of them calls no hook: they only leave
//! that record. But so does a task that starts, and its own record may be a sweep late. A task that has left is therefore
//! *missing*, and counts as cancelled once a whole further sweep has not found it.
//!
//! That conclusion holds only if a task that ran could not have been overlooked. So nothing is concluded during a gap in
//! the plugin's reports. The snapshot that ends the gap shows every task that ran, unless the gap outlasted `MinJobAge`
//! and Slurm has purged it. After such a long gap, the missing tasks are `LOST`.
//!
//! Tasks that were cancelled before any sweep saw the array were never listed. They are worked out from what Slurm
//! remembers of the submission, and judged in the same way.

use std::sync::Arc;

use roaring::RoaringBitmap;
use spulse_history::model::FIRST_UNNAMED_TASK;
use spulse_proto::ingest::{Gap, PendingArray, SubmittedTasks, TasksLeft, pending_array::Tasks};

use super::{Change, Cluster, End};
use crate::model::{
    Job, Progress, job_state,
    tasks::{self, TaskSet},
};

const CANCELLED: &str = "CANCELLED";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Array {
    /// Tasks that were counted as submitted.
    pub known: TaskSet,
    /// Tasks that have neither a record of their own nor an end.
    pub waiting: TaskSet,
    /// Those of them that the pending record no longer lists.
    pub missing: RoaringBitmap,
    /// Those that were missing at the end of the last sweep too.
    pub doubted: RoaringBitmap,
    /// Those missing tasks that may have run and been purged during a gap.
    pub maybe_purged: RoaringBitmap,
    pub unseen: Unseen,
    /// The latest pending record, without its tasks.
    pub template: Option<Arc<Job>>,
    /// How many records belong to the array.
    pub records: u32,
}

/// How far the search has come for tasks that were submitted with an array, but are in no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Unseen {
    /// No row has told what the array was submitted with.
    NotAsked = 0,
    Missing = 1,
    /// Some were missing at the end of the last sweep too.
    Doubted = 2,
    Settled = 3,
}

impl Array {
    /// Whether any task has yet to be found or given up on.
    fn is_unsettled(&self) -> bool {
        !self.missing.is_empty() || self.has_unseen_tasks()
    }

    fn has_unseen_tasks(&self) -> bool {
        matches!(self.unseen, Unseen::Missing | Unseen::Doubted)
    }

    fn unseen_tasks(&self) -> RoaringBitmap {
        let template = self.template.as_ref().filter(|_| self.has_unseen_tasks());
        match template.and_then(|job| job.row.submitted_tasks.as_deref()) {
            Some(submitted) => tasks::never_seen(submitted, &self.known),
            None => RoaringBitmap::new(),
        }
    }

    /// Starts the search for unseen tasks, the first time that a row tells what was submitted.
    fn expect_submitted_tasks(&mut self, job: &Job) {
        let Some(SubmittedTasks { count, .. }) = job.row.submitted_tasks.as_deref() else {
            return;
        };
        if self.unseen != Unseen::NotAsked {
            return;
        }
        // A requeue resets the submit time, which is what tells whether Slurm may have purged any of the tasks.
        let was_requeued = job.row.restart_count > 0;
        self.unseen = if self.known.len() < u64::from(*count) && !was_requeued {
            Unseen::Missing
        } else {
            Unseen::Settled
        };
    }

    /// Takes those of `tasks` that are waiting out of every set but `known`, and returns them.
    fn stop_waiting(&mut self, tasks: &RoaringBitmap) -> RoaringBitmap {
        let tasks = self.waiting.take(tasks);
        self.missing -= &tasks;
        self.doubted -= &tasks;
        self.maybe_purged -= &tasks;
        tasks
    }
}

impl Cluster {
    /// Takes in a row of the record that stands for an array's pending tasks.
    pub(super) fn observe_pending_array(&mut self, mut job: Job, changes: &mut Vec<Change>) {
        let before = self.jobs.get(job.row.job_id).cloned();
        let before = before.filter(|before| before.is_pending_array());
        let listed_before = before.as_ref().and_then(|job| job.listed_tasks.as_deref());
        let listed_before = listed_before.cloned().unwrap_or_default();
        let difference = job.row.array.as_mut().and_then(|array| array.tasks.take());
        let listed = job.listed_tasks.take();
        let is_finished = job_state::is_finished(job.row.state);
        self.array(job.row.array_job_id).template = Some(Arc::new(template_from(&job)));

        let tasks = match (listed, difference) {
            (Some(listed), _) if !(is_finished && listed.is_empty()) => {
                self.list_tasks(&job, &listed, changes);
                Arc::unwrap_or_clone(listed)
            }
            _ if is_finished => self.end_unlisted_tasks(&job, before.as_deref(), changes),
            (_, Some(Tasks::Left(left))) => self.unlist_tasks(&job, listed_before, &left),
            (_, Some(Tasks::All(_)) | None) => listed_before,
        };
        job.list_tasks(tasks);
        self.put_job(job.row.job_id, Some(Arc::new(job)), changes);
    }

    /// Takes in a row that lists all of the record's tasks.
    fn list_tasks(&mut self, job: &Job, listed: &TaskSet, changes: &mut Vec<Change>) {
        let id = job.row.array_job_id;
        let listed = listed.to_bitmap();
        self.submit_tasks(id, &listed, changes);
        let is_finished = job_state::is_finished(job.row.state);
        let array = self.array(id);
        array.expect_submitted_tasks(job);
        if !is_finished {
            // A crash of slurmctld can bring back tasks that had left.
            array.waiting.insert_all(&listed);
        }
        array.missing = array.waiting.to_bitmap() - &listed;
        array.doubted &= &array.missing;
        array.maybe_purged &= &array.missing;
        if is_finished {
            self.end_tasks(id, &listed, job_state::outcome(job.row.state), changes);
        }
    }

    /// Takes in a row that tells which tasks have left the record, and returns those that remain.
    fn unlist_tasks(&mut self, job: &Job, mut listed: TaskSet, left: &TasksLeft) -> TaskSet {
        let others = tasks::decode(&left.others, &[]).unwrap_or_default();
        let left = listed.take(&(listed.below(left.below) | others));
        let array = self.array(job.row.array_job_id);
        array.missing |= array.waiting.intersection(&left);
        listed
    }

    /// Takes in the row of a record that has ended, but does not list its tasks. Slurm wipes the list when tasks are
    /// cancelled by their indexes, and the hook leaves out a long one. Returns the tasks to show for the record.
    fn end_unlisted_tasks(
        &mut self,
        job: &Job,
        before: Option<&Job>,
        changes: &mut Vec<Change>,
    ) -> TaskSet {
        let id = job.row.array_job_id;
        let count = job.row.array.as_ref().map_or(0, |array| array.count);
        let listed_before = before.map(Job::task_set).unwrap_or_default();
        if before.is_some_and(|before| job_state::is_finished(before.row.state)) {
            return TaskSet::from(&listed_before);
        }
        let array = self.array(id);
        array.expect_submitted_tasks(job);
        array.missing = array.waiting.to_bitmap();
        let candidates = &array.missing | array.unseen_tasks();

        // Tasks only ever leave the record. So if a set that it came from has as many as ended, it is that set.
        let all_are_named = candidates.max() < Some(FIRST_UNNAMED_TASK);
        let ended = if count > 0 && listed_before.len() == u64::from(count) {
            listed_before
        } else if all_are_named && candidates.len() == u64::from(count) {
            candidates
        } else {
            // The sweeps will tell which of them have records of their own.
            return TaskSet::from(&candidates);
        };
        self.submit_tasks(id, &ended, changes);
        self.end_tasks(id, &ended, job_state::outcome(job.row.state), changes);
        TaskSet::from(&ended)
    }

    /// Notes that a job has a record of its own. False if it was already counted as one of a pending array.
    pub(super) fn claim_task(&mut self, job: &Job) -> bool {
        let Some(task) = job.row.array_task_id else {
            return true;
        };
        let array = self.array(job.row.array_job_id);
        array.waiting.remove(task);
        array.missing.remove(task);
        array.doubted.remove(task);
        array.maybe_purged.remove(task);
        let is_new = array.known.insert(task);
        if job.row.job_id == job.row.array_job_id {
            // The last task has taken over the pending record.
            array.missing = array.waiting.to_bitmap();
            if array.template.is_none() {
                array.template = Some(Arc::new(template_from(job)));
                array.expect_submitted_tasks(job);
            }
        }
        is_new
    }

    /// Whether a task has yet to get a record or an end; `None` if it is of no array that is known to have it.
    pub(super) fn is_task_waiting(&self, job: &Job) -> Option<bool> {
        let array = self.jobs.arrays.get(&job.row.array_job_id)?;
        let task = job.row.array_task_id?;
        let is_known = array.known.contains(task);
        is_known.then(|| array.waiting.contains(task))
    }

    /// Slurm no longer has this pending record. Unless it had ended, its tasks are lost with it.
    pub(super) fn forget_pending_array(&mut self, job: &Job, changes: &mut Vec<Change>) {
        if !job_state::is_finished(job.row.state) {
            let id = job.row.array_job_id;
            self.end_tasks(id, &job.task_set(), job_state::LOST, changes);
        }
    }

    /// Whether the end of a sweep would change anything.
    pub(super) fn has_missing_tasks(&self) -> bool {
        self.jobs.arrays.values().any(|array| array.is_unsettled())
    }

    /// Takes in word that reports are missing.
    pub(super) fn note_gap(&mut self, gap: Gap) {
        let since = gap.since_ms.div_euclid(1000);
        if gap.only_ends {
            self.allow_for_purges(since);
        } else {
            self.gap_since = Some(self.gap_since.map_or(since, |earlier| earlier.min(since)));
        }
    }

    /// Ends the gap, if there is one, because a snapshot is complete.
    pub(super) fn close_gap(&mut self) {
        let Some(since) = self.gap_since.take() else {
            return;
        };
        self.allow_for_purges(since);
        // The snapshot is the first whole sweep since the gap began, so a task that it missed gets another.
        for id in self.unsettled_arrays() {
            let array = self.array(id);
            array.doubted.clear();
            if array.unseen == Unseen::Doubted {
                array.unseen = Unseen::Missing;
            }
        }
    }

    /// Marks the tasks that may have run unnoticed, given that ends from `since` until now were not reported.
    fn allow_for_purges(&mut self, since: i64) {
        let min_job_age = i64::from(self.settings.min_job_age_seconds);
        if min_job_age == 0 {
            // Slurm purges nothing.
            return;
        }
        let purged_until = self.time() - min_job_age;
        for id in self.unsettled_arrays() {
            let array = self.array(id);
            if since <= purged_until {
                array.maybe_purged = array.missing.clone();
            }
            // Like any job that came and went while nobody watched, the unseen tasks of an old array are left out.
            let template = array.template.as_ref();
            let is_old = template.is_none_or(|job| job.row.submit_time <= purged_until);
            if is_old && array.has_unseen_tasks() {
                array.unseen = Unseen::Settled;
            }
        }
    }

    /// Takes in the end of a sweep: ends the tasks that were missing at the end of the last one too.
    pub(super) fn settle_arrays(&mut self, changes: &mut Vec<Change>) {
        if self.gap_since.is_some() {
            return;
        }
        self.drop_arrays_without_records();
        for id in self.unsettled_arrays() {
            let array = self.array(id);
            let mut given_up = &array.missing & &array.doubted;
            array.doubted = &array.missing - &given_up;
            match array.unseen {
                Unseen::Missing => array.unseen = Unseen::Doubted,
                Unseen::Doubted => given_up |= self.submit_unseen_tasks(id, changes),
                Unseen::NotAsked | Unseen::Settled => {}
            }
            self.give_up_on_tasks(id, &given_up, changes);
            self.show_ended_tasks(id, &given_up, changes);
        }
    }

    /// A record that ended without listing its tasks shows all that it may have had. Once the sweeps have told which
    /// of them did end with it, it shows only those.
    fn show_ended_tasks(&mut self, id: u32, given_up: &RoaringBitmap, changes: &mut Vec<Change>) {
        let Some(job) = self.jobs.get(id).cloned() else {
            return;
        };
        let has_ended = job.is_pending_array() && job_state::is_finished(job.row.state);
        if !has_ended || given_up.is_empty() {
            return;
        }
        let mut shown = job.task_set();
        let tasks_with_records = self
            .jobs
            .of_users(&[job.owner.uid], 0)
            .filter(|other| other.row.array_job_id == id)
            .filter_map(|other| other.row.array_task_id);
        shown -= RoaringBitmap::from_iter(tasks_with_records);
        if shown.contains(FIRST_UNNAMED_TASK) {
            // Each task that was found has taken the place of a placeholder.
            shown.remove_range(FIRST_UNNAMED_TASK..);
            shown.extend(given_up.range(FIRST_UNNAMED_TASK..));
        }
        let mut job = Arc::unwrap_or_clone(job);
        job.list_tasks(TaskSet::from(&shown));
        self.put_job(id, Some(Arc::new(job)), changes);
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
            // Slurm can purge a task before the sweep finds the array's own record, which it keeps longest.
            // The task must still be known when that record comes, or it would pass for one that was never seen.
            let has_seen_own_record = array.template.is_some();
            if array.records == 0 && has_seen_own_record {
                self.close_array(id, changes);
            }
        }
    }

    /// Forgets the arrays that were kept for an own record which a whole sweep has not found.
    fn drop_arrays_without_records(&mut self) {
        let arrays = self.jobs.arrays.iter();
        let empty = arrays.filter(|(_, array)| array.records == 0);
        let ids: Vec<u32> = empty.map(|(id, _)| *id).collect();
        for id in ids {
            self.jobs.arrays.remove(&id);
        }
    }

    /// If `new` has the id of an array that Slurm has forgotten, forgets the records of that array's tasks too.
    /// They would keep the old array alive, and the new one's tasks would be taken for its.
    pub(super) fn forget_tasks_of_earlier_array(
        &mut self,
        old: &Job,
        new: &Job,
        changes: &mut Vec<Change>,
    ) {
        let id = new.row.job_id;
        let are_arrays = old.row.array_job_id == id && new.row.array_job_id == id;
        // A requeue gives a later submit time to a record of the same array.
        if !are_arrays || new.row.restart_count > 0 {
            return;
        }
        let earlier_tasks: Vec<u32> = self
            .jobs
            .of_users(&[old.owner.uid], 0)
            .filter(|task| task.row.array_job_id == id)
            .filter(|task| task.row.submit_time < new.row.submit_time)
            .map(|task| task.row.job_id)
            .collect();
        for task in earlier_tasks {
            self.forget_job(task, changes);
        }
    }

    /// Ends what still waits of an array that Slurm no longer has, and forgets the array.
    fn close_array(&mut self, id: u32, changes: &mut Vec<Change>) {
        if self.gap_since.is_some() {
            let array = self.array(id);
            array.maybe_purged = array.waiting.to_bitmap();
        } else {
            self.submit_unseen_tasks(id, changes);
        }
        let left = self.array(id).waiting.to_bitmap();
        self.give_up_on_tasks(id, &left, changes);
        self.jobs.arrays.remove(&id);
    }

    /// Ends tasks that have left the pending record, and have no record of their own.
    fn give_up_on_tasks(&mut self, id: u32, tasks: &RoaringBitmap, changes: &mut Vec<Change>) {
        let lost = tasks & &self.array(id).maybe_purged;
        self.end_tasks(id, &lost, job_state::LOST, changes);
        self.end_tasks(id, &(tasks - lost), CANCELLED, changes);
    }

    /// Counts the tasks that no row has shown as submitted, and returns them.
    fn submit_unseen_tasks(&mut self, id: u32, changes: &mut Vec<Change>) -> RoaringBitmap {
        let array = self.array(id);
        let unseen = array.unseen_tasks();
        array.unseen = Unseen::Settled;
        self.submit_tasks(id, &unseen, changes);
        unseen
    }

    /// Counts those of `tasks` that are new as submitted and waiting.
    fn submit_tasks(&mut self, id: u32, tasks: &RoaringBitmap, changes: &mut Vec<Change>) {
        let array = self.array(id);
        let new = tasks - array.known.intersection(tasks);
        let Some(template) = array.template.as_deref().filter(|_| !new.is_empty()) else {
            return;
        };
        let mut job = template.clone();
        job.list_tasks(TaskSet::from(&new));
        array.known.insert_all(&new);
        array.waiting.insert_all(&new);
        let submitted = Change::Submitted {
            job: Arc::new(job),
            count: new.len(),
        };
        self.emit(submitted, changes);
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
        let tasks = array.stop_waiting(tasks);
        let Some(template) = array.template.as_deref().filter(|_| !tasks.is_empty()) else {
            return;
        };
        let mut job = template.clone();
        // The limit on running tasks is left out of the id, since none of these will run.
        job.row.array = None;
        job.list_tasks(TaskSet::from(&tasks));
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

    fn unsettled_arrays(&self) -> Vec<u32> {
        let arrays = self.jobs.arrays.iter();
        let unsettled = arrays.filter(|(_, array)| array.is_unsettled());
        unsettled.map(|(id, _)| *id).collect()
    }

    fn array(&mut self, id: u32) -> &mut Array {
        Arc::make_mut(self.jobs.arrays.entry(id).or_default())
    }
}

/// What an array's pending tasks have in common, from their record or from the last task, which takes that record over.
pub(super) fn template_from(job: &Job) -> Job {
    let mut template = job.clone();
    if !job.is_pending_array() {
        let row = &mut template.row;
        row.array_task_id = None;
        row.array = Some(Box::<PendingArray>::default());
        row.state = job_state::PENDING;
        row.allocation = None;
        (row.start_time, row.end_time, row.exit_status) = (0, 0, 0);
        template.progress = Progress::default();
        template.gpus = crate::model::gpus(&job.request.gres);
        template.memory_mib = job.request.memory_mib;
    }
    template.list_tasks(TaskSet::default());
    template
}
