//! Finds the one job that an id means on each cluster, in the queue and in the history together.

use std::{collections::BTreeSet, sync::Arc};

use spulse_history::{Attempt, Batch};
use spulse_proto::v1::{self, Scope};
use tonic::{Code, Status};

use super::submissions::{self, Sighting, Submission};
use crate::{
    model::{Job, JobId},
    query::{Query, Result, Sight, Viewer, attempt::attempt_message},
};

/// One job on one cluster, as one viewer may see it at one moment.
pub struct FoundJob {
    pub cluster: String,
    /// Absent if the cluster is known only from imports, or if its state at that moment has expired.
    pub sight: Option<Sight>,
    /// What Slurm holds of the job: one record for each task or component, and none once it has forgotten them.
    pub records: Vec<Arc<Job>>,
    /// Oldest first. An attempt that still waits has only its record.
    pub attempts: Vec<v1::Attempt>,
    pub identity: Identity,
    /// When the other jobs that have had the id on this cluster were submitted.
    pub other_submit_times: Vec<i64>,
    /// Says so if `attempts` are only a part of the job's.
    pub note: Option<String>,
}

/// What tells a job's steps and events from those of other jobs with its id.
#[derive(Clone)]
pub struct Identity {
    pub user: String,
    pub uid: Option<u32>,
    pub first_submit_time: i64,
    /// Of its latest requeue or resize.
    pub last_submit_time: i64,
}

/// Which job is wanted.
pub struct Wanted<'a> {
    pub scope: &'a Scope,
    pub id: JobId,
    /// The job that was last submitted at or before this time. With 0, the latest.
    pub submit_time: i64,
}

impl Query {
    /// At most one job for each cluster. If there is none, and the viewer was refused a look, that is the error.
    pub(in crate::query) fn find_jobs(
        &self,
        viewer: &Viewer,
        wanted: &Wanted,
    ) -> Result<Vec<FoundJob>> {
        let mut sights = self.sights_still_kept(viewer, wanted.scope)?;
        let refusal = sights
            .iter()
            .find_map(|sight| sight.access.jobs.require_names().err());
        let (page, mut private_histories) =
            self.attempts_with_id(viewer, &wanted.scope.clusters, wanted.id)?;
        let history = page.attempts;
        let listed = history.attempts().len() as u64;

        let mut clusters: BTreeSet<String> =
            sights.iter().map(|sight| sight.name.to_string()).collect();
        clusters.extend(history.attempts().map(|attempt| attempt.cluster.to_owned()));
        let mut found = Vec::new();
        for cluster in clusters {
            let position = sights.iter().position(|sight| sight.name == cluster);
            let sight = position.map(|position| sights.swap_remove(position));
            if let Some(mut job) = find_in_cluster(cluster, sight, &history, wanted) {
                if job.has_private_past() {
                    job.note = Some("Its past is private.".into());
                } else if listed < page.total {
                    job.note = Some(format!(
                        "Only {listed} of the {} attempts with this id are counted.",
                        page.total
                    ));
                }
                found.push(job);
            }
        }
        match refusal.or(private_histories.pop_first().map(|(_, refusal)| refusal)) {
            Some(refusal) if found.is_empty() => Err(refusal),
            Some(_) | None => Ok(found),
        }
    }

    /// The clusters in scope, without those that only the history knows, or knows at that moment.
    fn sights_still_kept(&self, viewer: &Viewer, scope: &Scope) -> Result<Vec<Sight>> {
        let mut sights = Vec::new();
        for name in self.view().keys() {
            if !viewer.knows(name) || !crate::query::matches(&scope.clusters, name) {
                continue;
            }
            let of_one = Scope {
                clusters: vec![name.to_string()],
                at_time: scope.at_time,
            };
            match self.sights(viewer, Some(&of_one)) {
                Ok(mut sight) => sights.append(&mut sight),
                Err(status) if status.code() == Code::OutOfRange => {}
                Err(status) => return Err(status),
            }
        }
        Ok(sights)
    }
}

impl FoundJob {
    /// A site may keep its history more private than its queue, so the viewer may get the records and nothing else.
    fn has_private_past(&self) -> bool {
        self.sight.as_ref().is_some_and(|sight| {
            let mut owners = self.records.iter().map(|record| &record.owner);
            owners.any(|owner| !sight.access.job_history.shows(owner.uid, &owner.account))
        })
    }
}

/// The error for an id that names no job, or only one that the viewer must not learn of.
pub fn not_found(id: &str) -> Status {
    Status::not_found(format!("there is no job {id} that you may see"))
}

fn find_in_cluster(
    cluster: String,
    sight: Option<Sight>,
    history: &Batch,
    wanted: &Wanted,
) -> Option<FoundJob> {
    let moment = Some(wanted.scope.at_time).filter(|time| *time > 0);
    let attempts: Vec<Attempt> = history
        .attempts()
        .filter(|attempt| attempt.cluster == cluster)
        .filter(|attempt| moment.is_none_or(|moment| attempt.key().submit_time <= moment))
        .collect();
    let records = sight
        .as_ref()
        .map_or_else(Vec::new, |sight| visible_records(sight, wanted.id));

    // Attempts come first in this list, and records after them.
    let now = sight.as_ref().map_or(0, |sight| sight.time);
    let of_attempts = attempts.iter().map(Sighting::of_attempt);
    let of_records = records.iter().map(|job| Sighting::of_record(job, now));
    let sightings: Vec<_> = of_attempts.chain(of_records).collect();
    let mut jobs = submissions::split(&sightings);

    let is_in_queue = |job: &Submission| job.members.iter().any(|&index| index >= attempts.len());
    let chosen = match wanted.submit_time {
        // After a crash has rolled Slurm back, the job in the queue need not be the last that was submitted.
        0 => jobs
            .iter()
            .rposition(is_in_queue)
            .or(jobs.len().checked_sub(1)),
        time => jobs.iter().rposition(|job| job.submit_time <= time),
    };
    let job = jobs.remove(chosen?);

    let members = || job.members.iter().copied();
    let last = &sightings[members().next_back()?];
    let identity = Identity {
        user: last.user.to_owned(),
        uid: members().rev().find_map(|index| sightings[index].uid),
        first_submit_time: job.submit_time,
        last_submit_time: last.submit_time,
    };
    let mut own_attempts: Vec<_> = members().filter_map(|index| attempts.get(index)).collect();
    own_attempts.sort_by_key(|attempt| (attempt.key().submit_time, attempt.start_time));
    let own_attempts = own_attempts.into_iter().map(|attempt| {
        let message = attempt_message(*attempt);
        match moment {
            Some(moment) => as_it_stood(message, moment),
            None => message,
        }
    });
    let mut own_records: Vec<_> = members()
        .filter_map(|index| records.get(index.checked_sub(attempts.len())?).cloned())
        .collect();
    own_records.sort_by_key(|record| record.row.job_id);

    Some(FoundJob {
        attempts: own_attempts.collect(),
        records: own_records,
        identity,
        other_submit_times: jobs.iter().map(|other| other.submit_time).collect(),
        note: None,
        cluster,
        sight,
    })
}

fn visible_records(sight: &Sight, id: JobId) -> Vec<Arc<Job>> {
    let is_visible = |job: &Job| sight.access.jobs.shows(job.owner.uid, &job.owner.account);
    let records = sight.state.jobs.iter();
    records
        .filter(|job| id.matches(job) && is_visible(job))
        .cloned()
        .collect()
}

/// An attempt without whatever happened to it after `moment`.
fn as_it_stood(mut attempt: v1::Attempt, moment: i64) -> v1::Attempt {
    if (1..=moment).contains(&attempt.end_time) {
        return attempt;
    }
    (attempt.end_time, attempt.exit_code, attempt.exit_signal) = (0, 0, 0);
    attempt.followed = false;
    // These may tell how it ended, as the failed node does.
    attempt.details.values_mut().for_each(String::clear);
    attempt.used_cpu_seconds = None;
    attempt.used_gpu_seconds = None;
    attempt.peak_memory_mib = None;
    if attempt.eligible_time > moment {
        attempt.eligible_time = 0;
    }
    if (1..=moment).contains(&attempt.start_time) {
        attempt.state = "RUNNING".into();
        attempt.run_seconds = attempt
            .run_seconds
            .min((moment - attempt.start_time) as u64);
    } else {
        attempt.state = "PENDING".into();
        (attempt.start_time, attempt.run_seconds) = (0, 0);
        attempt.backfilled = None;
        attempt.node_list.clear();
        attempt.waited_seconds.clear();
    }
    attempt
}
