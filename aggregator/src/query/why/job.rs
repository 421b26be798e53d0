//! Why one job waits or waited.

use spulse_proto::v1::{
    self, ExplainJobRequest, ExplainJobResponse, JobExplanation, ListAttemptsRequest,
    PriorityFactors, Selection, WaitSplit,
};
use tonic::Status;

use crate::{
    explain::Inquiry,
    model::{Factors, Job, JobId, words::span},
    query::{Query, Result, Sight, Viewer, freshness},
};

impl Query {
    pub fn explain_job(
        &self,
        viewer: &Viewer,
        request: ExplainJobRequest,
    ) -> Result<ExplainJobResponse> {
        let id: JobId = request.id.parse().map_err(Status::invalid_argument)?;
        let sights = self.sights(viewer, request.scope.as_ref())?;
        let mut jobs = Vec::new();
        for sight in &sights {
            sight.access.jobs.require_names()?;
            let mut found: Vec<_> = sight
                .state
                .jobs
                .iter()
                .filter(|job| id.matches(job) && sight.shows(job))
                .collect();
            if found.iter().all(|job| job.row.het_job_id == 0) {
                let telling = found
                    .iter()
                    .max_by_key(|job| (job.is_waiting(), job.tasks, job.row.start_time));
                found = telling.copied().into_iter().collect();
            }
            jobs.extend(found.into_iter().map(|job| sight.explain(job)));
        }
        if jobs.is_empty() {
            jobs.extend(self.explain_old_job(viewer, &request)?);
        }
        if jobs.is_empty() {
            return Err(Status::not_found(format!(
                "there is no job {} that you may see",
                request.id
            )));
        }
        Ok(ExplainJobResponse {
            jobs,
            freshness: freshness(&sights),
        })
    }

    /// The last attempt of a job that Slurm has forgotten.
    fn explain_old_job(
        &self,
        viewer: &Viewer,
        request: &ExplainJobRequest,
    ) -> Result<Option<JobExplanation>> {
        let scope = request.scope.clone().unwrap_or_default();
        let filter = (!scope.clusters.is_empty())
            .then(|| spulse_history::Filter::of("cluster", &scope.clusters).to_string());
        let selection = Some(Selection {
            r#where: filter.into_iter().collect(),
            ..Selection::default()
        });
        let list = ListAttemptsRequest {
            selection,
            job: request.id.clone(),
            page_size: 10_000,
            ..Default::default()
        };
        let mut attempts = self.attempts(viewer, list)?.attempts;
        attempts.retain(|attempt| {
            scope.at_time == 0 || (1..=scope.at_time).contains(&attempt.end_time)
        });
        let Some(a) = attempts
            .into_iter()
            .max_by_key(|attempt| (attempt.submit_time, attempt.start_time))
        else {
            return Ok(None);
        };
        let until = if a.start_time > 0 {
            a.start_time
        } else {
            a.end_time
        };
        let seconds = |cause: &str| {
            a.waited_seconds
                .get(cause)
                .map_or(0, |seconds| u64::from(*seconds))
        };
        let wait = (a.submit_time > 0 && until > 0).then(|| {
            let total_seconds = (until - a.submit_time).max(0) as u64;
            WaitSplit {
                total_seconds,
                held_seconds: seconds("held"),
                dependency_seconds: seconds("dependency"),
                limit_seconds: seconds("limit"),
                priority_seconds: seconds("priority"),
                resources_seconds: seconds("resources"),
                unobserved_seconds: if a.waited_seconds.is_empty() {
                    total_seconds
                } else {
                    0
                },
            }
        });
        let job = v1::Job {
            job_id: a.raw_id.unwrap_or(0) as u32,
            tasks: 1,
            gpus: a.gpus.unwrap_or(0.0) as u32,
            backfilled: a.backfilled.unwrap_or(false),
            cluster: a.cluster,
            id: a.id,
            name: a.name,
            user: a.user,
            account: a.account,
            qos: a.qos,
            partition: a.partition,
            state: a.state,
            cpus: a.cpus,
            nodes: a.nodes,
            node_list: a.node_list,
            submit_time: a.submit_time,
            eligible_time: a.eligible_time,
            start_time: a.start_time,
            end_time: a.end_time,
            run_seconds: a.run_seconds,
            ..v1::Job::default()
        };
        Ok(Some(hindsight(job, wait)))
    }
}

impl Sight {
    fn explain(&self, job: &Job) -> JobExplanation {
        let wait = Some(job.wait_split(self.known_time()));
        if !job.is_waiting() || job.has_started() {
            return hindsight(self.job(job), wait);
        }
        self.inquire(job, |inquiry: &Inquiry| {
            let prospects = if self.access.partitions.0 {
                inquiry.prospects()
            } else {
                Vec::new()
            };
            let obstacles = inquiry.obstacles(&prospects);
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
