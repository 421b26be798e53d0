//! Why one job waits or waited.

use std::sync::Arc;

use spulse_proto::v1::{
    self, Attempt, ExplainJobRequest, ExplainJobResponse, JobExplanation, PriorityFactors,
    WaitSplit,
};
use tonic::Status;

use crate::{
    explain::Inquiry,
    model::{Factors, Job, JobId, words::span},
    query::{
        Query, Result, Sight, Viewer, freshness,
        job::{FoundJob, Part, Wanted, not_found},
    },
};

impl Query {
    pub fn explain_job(
        &self,
        viewer: &Viewer,
        request: ExplainJobRequest,
    ) -> Result<ExplainJobResponse> {
        let id: JobId = request.id.parse().map_err(Status::invalid_argument)?;
        let scope = request.scope.unwrap_or_default();
        let sights = self.sights(viewer, Some(&scope))?;
        let mut jobs = Vec::new();
        // The job in the queue is the latest with its id, so the usual question needs no look at the history.
        let wants_latest = request.submit_time == 0;
        for sight in sights.iter().filter(|_| wants_latest) {
            sight.access.jobs.require_names()?;
            let records = sight.state.jobs.iter();
            let records: Vec<_> = records
                .filter(|job| id.matches(job) && sight.shows(job))
                .cloned()
                .collect();
            jobs.extend(sight.explain_records(&records));
        }
        if jobs.is_empty() {
            let wanted = Wanted {
                scope: &scope,
                id,
                submit_time: request.submit_time,
            };
            for found in self.find_jobs(viewer, &wanted)? {
                jobs.extend(found.explain(&found.parts()));
            }
        }
        if jobs.is_empty() {
            return Err(not_found(&request.id));
        }
        Ok(ExplainJobResponse {
            jobs,
            freshness: freshness(&sights),
        })
    }
}

impl FoundJob {
    /// From its records or, once Slurm has forgotten those, from its last attempt.
    pub(in crate::query) fn explain(&self, parts: &[Part]) -> Vec<JobExplanation> {
        if let Some(sight) = self.sight.as_ref().filter(|_| !self.records.is_empty()) {
            return sight.explain_records(&self.records);
        }
        // What follows a resize has not waited.
        let last_to_wait = |part: &Part| {
            let is_start = |attempt: &&&Attempt| attempt.start_time == part.job.start_time;
            part.attempts
                .iter()
                .rfind(is_start)
                .and_then(|attempt| recorded_wait(attempt))
        };
        let last_part = parts
            .iter()
            .max_by_key(|part| (part.job.submit_time, part.job.start_time));
        Vec::from_iter(last_part.map(|part| hindsight(part.job.clone(), last_to_wait(part))))
    }
}

/// `None` if the attempt's times do not tell how long it waited.
fn recorded_wait(attempt: &Attempt) -> Option<WaitSplit> {
    let until = if attempt.start_time > 0 {
        attempt.start_time
    } else {
        attempt.end_time
    };
    if attempt.submit_time == 0 || until == 0 {
        return None;
    }
    let total_seconds = (until - attempt.submit_time).max(0) as u64;
    let causes = &attempt.waited_seconds;
    let seconds = |cause: &str| causes.get(cause).map_or(0, |seconds| u64::from(*seconds));
    Some(WaitSplit {
        total_seconds,
        held_seconds: seconds("held"),
        dependency_seconds: seconds("dependency"),
        limit_seconds: seconds("limit"),
        priority_seconds: seconds("priority"),
        resources_seconds: seconds("resources"),
        unobserved_seconds: if causes.is_empty() { total_seconds } else { 0 },
    })
}

impl Sight {
    /// Explains each component of a heterogeneous job. An array is explained by its pending tasks, or else by the task
    /// that started last.
    fn explain_records(&self, records: &[Arc<Job>]) -> Vec<JobExplanation> {
        if records.iter().any(|job| job.row.het_job_id != 0) {
            return records.iter().map(|job| self.explain(job)).collect();
        }
        let telling = records
            .iter()
            .max_by_key(|job| (job.is_waiting(), job.tasks, job.row.start_time));
        Vec::from_iter(telling.map(|job| self.explain(job)))
    }

    fn explain(&self, job: &Job) -> JobExplanation {
        let wait = Some(job.wait_split(self.known_time()));
        if !job.is_waiting() || job.has_started() {
            return hindsight(self.job(job), wait);
        }
        self.inquire(job, |inquiry: &Inquiry| {
            let mut prospects = inquiry.prospects();
            let obstacles = inquiry.obstacles(&prospects);
            if !self.access.partitions.0 {
                prospects.clear();
            }
            let never = obstacles.iter().any(|obstacle| obstacle.permanent);
            let prospects = prospects.into_iter().map(|prospect| v1::Prospect {
                ahead: prospect
                    .ahead
                    .iter()
                    .map(|job| self.brief_job(job))
                    .collect(),
                ..prospect.figures
            });
            let opening = if never {
                "It cannot run as asked. "
            } else {
                ""
            };
            let first = obstacles
                .iter()
                .find(|obstacle| obstacle.permanent == never);
            JobExplanation {
                job: Some(self.job(job)),
                summary: format!("{opening}{}", first.map_or("", |obstacle| &obstacle.text)),
                wait,
                never,
                prospects: prospects.collect(),
                factors: job.factors.as_deref().map(factors),
                expected_nodes: job
                    .estimate
                    .as_ref()
                    .map(|plan| plan.1.clone())
                    .unwrap_or_default(),
                similar: inquiry.similar().filter(|_| !never),
                obstacles,
            }
        })
    }
}

fn factors(factors: &Factors) -> PriorityFactors {
    let Factors {
        age,
        association,
        fair_share,
        job_size,
        partition,
        qos,
        tres,
        site,
        nice,
    } = *factors;
    PriorityFactors {
        age,
        association,
        fair_share,
        job_size,
        partition,
        qos,
        tres,
        site,
        nice,
    }
}

/// For a job that no longer waits.
fn hindsight(job: v1::Job, wait: Option<WaitSplit>) -> JobExplanation {
    let summary = match wait {
        None => "Its wait was not recorded.".into(),
        Some(wait) => {
            let largest = wait.parts().into_iter().max_by_key(|(_, seconds)| *seconds);
            let mostly = largest.filter(|(_, seconds)| {
                2 * seconds > wait.total_seconds && wait.unobserved_seconds < *seconds
            });
            let mostly = mostly.map_or(String::new(), |(words, _)| format!(", mostly {words}"));
            let outcome = match job.start_time {
                0 => "never started",
                _ if job.backfilled => "was started by backfill",
                _ => "started",
            };
            format!(
                "It waited {}{mostly}, and {outcome}.",
                span(wait.total_seconds as i64)
            )
        }
    };
    JobExplanation {
        job: Some(job),
        summary,
        wait,
        ..JobExplanation::default()
    }
}
