//! Tells apart the jobs that have had one id on one cluster.
//!
//! Slurm gives an id out again when ids wrap, after `slurmctld -c`, and when a crash rolls it back. A job is therefore
//! a cluster, an id and a submission. The submit time alone does not name a submission, since a requeue or a resize
//! resets it. So each attempt and each record in the queue is a [`Sighting`], and sightings are chained in time order.

#[cfg(test)]
mod tests;

use foldhash::HashMap;
use spulse_history::{Attempt, JobId, Numbered, Source, model::LONGEST_PAUSE_SECONDS};

use crate::model::Job;

/// Slurm stamps a heterogeneous job's components one after the other.
const COMPONENT_SPREAD_SECONDS: i64 = 10;

/// What one attempt, or one record in the queue, says about which job it is of.
#[derive(Clone, Debug)]
pub struct Sighting<'a> {
    /// As squeue shows it. The record of an array's pending tasks has only the number.
    pub id: JobId,
    pub is_array: bool,
    pub user: &'a str,
    pub uid: Option<u32>,
    /// When it was submitted, requeued or resized. Where that is unknown, when it started.
    pub submit_time: i64,
    /// The last moment at which it is known to have existed.
    pub last_time: i64,
    /// It says itself that an attempt of the same job came before it.
    pub continues: bool,
    /// The next sighting of its id is of the same job, even if that one does not say so.
    pub expects_more: bool,
    /// Only the controller is sure to give all of an array's tasks one submit time.
    pub from_controller: bool,
}

/// The sightings of one job.
#[derive(Debug)]
pub struct Submission {
    /// Positions in the list that was split, oldest first.
    pub members: Vec<usize>,
    pub submit_time: i64,
    last_time: i64,
    /// The position of the latest sighting of each task or component.
    latest: HashMap<(Option<u32>, Option<u32>), usize>,
}

impl<'a> Sighting<'a> {
    pub fn of_attempt(attempt: &Attempt<'a>) -> Self {
        let from_controller = attempt.source == Source::Controller;
        // A job that was requeued and then wiped by `slurmctld -c` was never followed, so the controller's attempts
        // are linked from the later side. The exception is backfill's requeue of a heterogeneous job, which Slurm
        // does not count as a restart.
        let expects_more = if from_controller {
            attempt.het_offset.is_some() && attempt.state == "REQUEUED"
        } else {
            attempt.followed
        };
        let het_offset = attempt.het_offset.unwrap_or(0);
        Sighting {
            id: JobId {
                number: attempt.job_id.saturating_sub(het_offset.into()),
                array_index: attempt.array_index,
                het_offset: attempt.het_offset,
            },
            is_array: attempt.array_index.is_some(),
            user: attempt.user,
            uid: attempt.uid,
            submit_time: attempt.key().submit_time,
            last_time: attempt.end_time,
            continues: attempt.continues,
            expects_more,
            from_controller,
        }
    }

    pub fn of_record(job: &'a Job, now: i64) -> Self {
        let numbers = job.numbers();
        Sighting {
            id: JobId {
                number: numbers.leader,
                array_index: numbers.array_index,
                het_offset: numbers.het_offset,
            },
            is_array: job.row.array_job_id != 0,
            user: &job.owner.user,
            uid: Some(job.owner.uid),
            submit_time: job.row.submit_time,
            last_time: now,
            continues: job.row.restart_count > 0,
            expects_more: false,
            from_controller: true,
        }
    }

    fn part(&self) -> (Option<u32>, Option<u32>) {
        (self.id.array_index, self.id.het_offset)
    }

    fn has_same_id_and_owner(&self, other: &Self) -> bool {
        // An import may lack the uid, and the plugin may have lacked the name.
        let same_owner = self.user == other.user || self.uid.is_some() && self.uid == other.uid;
        same_owner
            && self.id.number == other.id.number
            && self.is_array == other.is_array
            && self.id.het_offset.is_some() == other.id.het_offset.is_some()
    }
}

/// Groups the sightings of one cluster into jobs, oldest first.
pub fn split(sightings: &[Sighting]) -> Vec<Submission> {
    let mut order: Vec<usize> = (0..sightings.len()).collect();
    order.sort_by_key(|&index| (sightings[index].submit_time, sightings[index].last_time));

    let mut submissions = Vec::<Submission>::new();
    for index in order {
        let sighting = &sightings[index];
        // One number can name an array's task and another job, whose sightings may then alternate.
        let has_number = |submission: &&mut Submission| {
            sightings[submission.members[0]].id.number == sighting.id.number
        };
        match submissions.iter_mut().rfind(has_number) {
            Some(submission) if submission.includes(sighting, sightings) => {
                submission.add(index, sighting);
            }
            Some(_) | None => submissions.push(Submission::starting_with(index, sighting)),
        }
    }
    submissions
}

impl Submission {
    fn starting_with(index: usize, sighting: &Sighting) -> Self {
        let mut submission = Submission {
            members: Vec::new(),
            submit_time: sighting.submit_time,
            last_time: sighting.last_time,
            latest: HashMap::default(),
        };
        submission.add(index, sighting);
        submission
    }

    fn add(&mut self, index: usize, sighting: &Sighting) {
        self.members.push(index);
        self.last_time = self.last_time.max(sighting.last_time);
        self.latest.insert(sighting.part(), index);
    }

    /// Whether `next`, which was submitted no earlier than any member, is of this job.
    fn includes(&self, next: &Sighting, sightings: &[Sighting]) -> bool {
        if !sightings[self.members[0]].has_same_id_and_owner(next) {
            return false;
        }
        let follows_soon = |time: i64| next.submit_time - time <= LONGEST_PAUSE_SECONDS;
        if let Some(&index) = self.latest.get(&next.part()) {
            let previous = &sightings[index];
            let is_linked = next.continues || previous.expects_more;
            return next.submit_time == previous.submit_time
                || is_linked && follows_soon(previous.last_time);
        }

        // It is the first sighting of another task or component.
        if next.continues || !next.from_controller {
            follows_soon(self.last_time)
        } else if next.is_array {
            next.submit_time == self.submit_time
        } else {
            next.submit_time - self.submit_time <= COMPONENT_SPREAD_SECONDS
        }
    }
}
