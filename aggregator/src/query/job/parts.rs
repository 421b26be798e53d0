//! A job's parts, which are its array tasks or heterogeneous components, and the one description that sums them up.
//!
//! An ordinary job has one part. Each part is described by its record while Slurm holds that, and later by its attempts.

use std::collections::BTreeMap;

use spulse_proto::v1::{Attempt, Job};

use super::find::FoundJob;
use crate::model::JobId;

/// One task or component, or all of an array's pending tasks.
pub struct Part<'a> {
    pub job: Job,
    /// Oldest first.
    pub attempts: Vec<&'a Attempt>,
}

impl FoundJob {
    /// In the order of their indexes, with an array's pending tasks last.
    pub fn parts(&self) -> Vec<Part<'_>> {
        let mut attempts_by_id = BTreeMap::<&str, Vec<&Attempt>>::new();
        for attempt in &self.attempts {
            attempts_by_id.entry(&attempt.id).or_default().push(attempt);
        }

        let mut parts = Vec::new();
        if let Some(sight) = &self.sight {
            for record in &self.records {
                let job = sight.job(record);
                let attempts = attempts_by_id.remove(&*job.id).unwrap_or_default();
                parts.push(Part { job, attempts });
            }
        }
        // Tasks that were cancelled together are in the history one by one, while Slurm still holds them as one record.
        let pending_record = self.records.iter().find(|record| record.is_pending_array());
        let pending_tasks = pending_record
            .map(|record| record.task_set())
            .unwrap_or_default();
        for (id, attempts) in attempts_by_id {
            if !parse(id)
                .array_index
                .is_some_and(|index| pending_tasks.contains(index))
            {
                let job = job_from_attempts(&attempts);
                parts.push(Part { job, attempts });
            }
        }
        parts.sort_by_cached_key(|part| {
            let id = parse(&part.job.id);
            id.array_index.or(id.het_offset).unwrap_or(u32::MAX)
        });
        parts
    }
}

/// Takes apart an id that Spulse wrote itself.
fn parse(id: &str) -> JobId {
    id.parse().unwrap_or_default()
}

/// The record that Slurm would show after these attempts: a requeue starts it afresh, and a resize does not.
fn job_from_attempts(attempts: &[&Attempt]) -> Job {
    let mut job = Job::default();
    for (index, &attempt) in attempts.iter().enumerate() {
        let before = std::mem::replace(&mut job, Job::from(attempt.clone()));
        if before.state == "RESIZING" {
            job.restarts = before.restarts;
            job.submit_time = before.submit_time;
            job.eligible_time = before.eligible_time;
            job.start_time = before.start_time;
            job.run_seconds += before.run_seconds;
        } else if index > 0 {
            job.restarts = before.restarts + 1;
        }
    }
    job
}

/// The job as a whole. An array has the resources of one task and the run time of its longest. A heterogeneous job has
/// the resources of all its components.
pub fn whole(parts: &[Part]) -> Job {
    let first = match parts {
        [] => return Job::default(),
        [only] => return only.job.clone(),
        [first, ..] => &first.job,
    };
    let jobs = || parts.iter().map(|part| &part.job);
    let earliest =
        |time: fn(&Job) -> i64| jobs().map(time).filter(|time| *time > 0).min().unwrap_or(0);
    let is_heterogeneous = parse(&first.id).het_offset.is_some();
    let resource = |amount: fn(&Job) -> u64| {
        if is_heterogeneous {
            jobs().map(amount).sum()
        } else {
            jobs().map(amount).max().unwrap_or(0)
        }
    };
    let have_all_ended = jobs().all(|job| job.end_time > 0);
    let last_end = jobs().map(|job| job.end_time).max().unwrap_or(0);
    let most_telling = jobs()
        .min_by_key(|job| state_rank(&job.state))
        .unwrap_or(first);
    let number = parse(&first.id).number;
    Job {
        cluster: first.cluster.clone(),
        id: number.to_string(),
        job_id: number.try_into().unwrap_or(0),
        tasks: if is_heterogeneous {
            1
        } else {
            jobs().map(|job| job.tasks).sum()
        },
        name: first.name.clone(),
        user: first.user.clone(),
        account: first.account.clone(),
        qos: first.qos.clone(),
        partition: first.partition.clone(),
        reservation: first.reservation.clone(),
        state: most_telling.state.clone(),
        cpus: resource(|job| job.cpus.into()) as u32,
        nodes: resource(|job| job.nodes.into()) as u32,
        gpus: resource(|job| job.gpus.into()) as u32,
        memory_mib: resource(|job| job.memory_mib),
        submit_time: earliest(|job| job.submit_time),
        eligible_time: earliest(|job| job.eligible_time),
        start_time: earliest(|job| job.start_time),
        end_time: if have_all_ended { last_end } else { 0 },
        run_seconds: jobs().map(|job| job.run_seconds).max().unwrap_or(0),
        time_limit_seconds: first.time_limit_seconds,
        restarts: jobs().map(|job| job.restarts).sum(),
        // A reason, a priority, nodes and an exit code belong to one part.
        ..Job::default()
    }
}

/// The lowest stands for the whole job: it runs while any part does, and has completed only if all have.
fn state_rank(state: &str) -> u8 {
    match state {
        "RUNNING" | "CONFIGURING" | "COMPLETING" | "SUSPENDED" => 0,
        "PENDING" => 1,
        "CANCELLED" => 3,
        "COMPLETED" => 4,
        _failure => 2,
    }
}

/// How the parts stand, as in "2 of 4 tasks failed, 1 running". Empty for a job of one part.
pub fn outcome(parts: &[Part]) -> String {
    let [first, _, ..] = parts else {
        return String::new();
    };
    let noun = if parse(&first.job.id).het_offset.is_some() {
        "components"
    } else {
        "tasks"
    };
    let mut counts = BTreeMap::<(bool, &str), u64>::new();
    for Part { job, .. } in parts {
        let is_unfinished = job.end_time == 0;
        *counts.entry((is_unfinished, &job.state)).or_default() += u64::from(job.tasks);
    }
    let total: u64 = counts.values().sum();
    counts.retain(|(_, state), _| *state != "COMPLETED");
    if counts.is_empty() {
        return format!("All {total} {noun} completed");
    }

    let mut phrases = Vec::new();
    for ((_, state), count) in counts {
        let words = match state {
            "TIMEOUT" => "timed out".into(),
            "OUT_OF_MEMORY" => "ran out of memory".into(),
            "NODE_FAIL" => "lost a node".into(),
            other => other.to_lowercase().replace('_', " "),
        };
        phrases.push(if phrases.is_empty() {
            format!("{count} of {total} {noun} {words}")
        } else {
            format!("{count} {words}")
        });
    }
    phrases.join(", ")
}
