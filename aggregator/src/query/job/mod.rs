//! Everything about one job: the one query behind `spulse job` and the job's page.
//!
//! [`find`] picks the job that an id means from the queue and the history, using [`submissions`] to tell apart the jobs
//! that have had the id. [`parts`] describes it, and [`timeline`] reads its events. Efficiency, `why` and the events
//! of a job all begin with the same search, so they all mean the same job.

mod find;
mod parts;
mod submissions;
#[cfg(test)]
mod tests;
mod timeline;

pub use find::{FoundJob, Identity, Wanted, not_found};
pub use parts::Part;
use spulse_proto::v1::{JobDetails, JobPart, JobRequest, JobResponse};
use tonic::Status;

use super::{Query, Result, Viewer};

impl Query {
    pub fn job(&self, viewer: &Viewer, request: JobRequest) -> Result<JobResponse> {
        let scope = request.scope.unwrap_or_default();
        let wanted = Wanted {
            scope: &scope,
            id: request.id.parse().map_err(Status::invalid_argument)?,
            submit_time: request.submit_time,
        };
        let found = self.find_jobs(viewer, &wanted)?;
        if found.is_empty() {
            return Err(not_found(&request.id));
        }
        // Someone who gives only an id most likely means the job that is in a queue now.
        let is_in_queue = |job: &FoundJob| !job.records.is_empty();
        let prefers_queue = wanted.submit_time == 0 && found.iter().any(is_in_queue);
        let mut response = JobResponse::default();
        for job in found {
            if prefers_queue && !is_in_queue(&job) {
                response.elsewhere.push(parts::whole(&job.parts()));
            } else {
                response
                    .jobs
                    .push(self.details(job, &wanted, request.explain)?);
            }
        }
        Ok(response)
    }

    fn details(&self, found: FoundJob, wanted: &Wanted, explain: bool) -> Result<JobDetails> {
        let at_time = wanted.scope.at_time;
        let parts = found.parts();
        let whole = parts::whole(&parts);
        let outcome = parts::outcome(&parts);
        let explanation = if explain {
            found.explain(&parts).into_iter().next()
        } else {
            None
        };
        let timeline = self.timeline(&found, wanted.id, &whole, at_time)?;
        let usage = self.usage_of(&found, &parts, at_time)?;

        let mut notes = Vec::from_iter(found.note.clone());
        if timeline.is_cut_short {
            notes.push(format!(
                "The timeline has only the last {} events.",
                timeline::MAX_EVENTS
            ));
        }
        let described = parts.into_iter().enumerate().map(|(index, part)| JobPart {
            job: Some(part.job),
            efficiency: usage.of_part(index),
        });
        let parts = described.collect();
        Ok(JobDetails {
            efficiency: usage.of_whole(&whole.id),
            job: Some(whole),
            outcome,
            parts,
            attempts: found.attempts,
            timeline: timeline.events.into(),
            explanation,
            in_queue: !found.records.is_empty(),
            other_submit_times: found.other_submit_times,
            notes,
            freshness: found.sight.map(|sight| sight.freshness),
        })
    }
}
