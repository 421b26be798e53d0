//! What jobs really use: one job's efficiency, and the load of all that are running.
//!
//! Nodes report steps by job id alone. This module reads the steps of a job that has been found, and leaves out those
//! of every other job that has had the id. [`figures`] then turns steps into efficiency.

mod figures;
mod load;

use std::collections::{BTreeMap, BTreeSet};

use figures::Measured;
pub use load::Load;
use spulse_history::{self as history, Source};
use spulse_proto::{
    ingest::StepUsage,
    v1::{Attempt, Efficiency, EfficiencyRequest, EfficiencyResponse, Scope},
};
use tonic::Status;

use super::{
    Query, Result, Viewer, history_status, internal,
    job::{FoundJob, Part, Wanted},
};
use crate::{
    limit::require_caller,
    model::{
        now_ms,
        usage::{self, Span},
    },
};

/// What each part of a job used.
pub struct JobUsage {
    /// In the order of the job's parts.
    parts: Vec<PartUsage>,
}

struct PartUsage {
    /// The attempts whose usage is known, oldest first.
    measured: Vec<Measured>,
    /// It has ended, and no attempt that ran is missing from `measured`.
    is_final: bool,
    /// An attempt ran, and nothing is known of what it used.
    has_gaps: bool,
}

impl Query {
    pub fn efficiency(
        &self,
        viewer: &Viewer,
        request: EfficiencyRequest,
    ) -> Result<EfficiencyResponse> {
        if request.id.is_empty() {
            return Err(Status::invalid_argument("give a job's id, as in id=12"));
        }
        let wanted = Wanted {
            scope: &Scope {
                clusters: request.clusters,
                at_time: 0,
            },
            id: request.id.parse().map_err(Status::invalid_argument)?,
            submit_time: request.submit_time,
        };
        let mut attempts = Vec::new();
        for found in self.find_jobs(viewer, &wanted)? {
            let usage = self.usage_of(&found, &found.parts(), 0)?;
            let measured = usage.parts.iter().flat_map(|part| &part.measured);
            attempts.extend(measured.map(Measured::alone));
        }
        attempts.sort_by_key(|attempt| attempt.start_time);
        Ok(EfficiencyResponse { attempts })
    }

    /// Only a step's latest report is kept, so at a past moment an attempt that had yet to end has no usage.
    pub(super) fn usage_of(
        &self,
        found: &FoundJob,
        parts: &[Part],
        at_time: i64,
    ) -> Result<JobUsage> {
        let mut steps = BTreeMap::new();
        for number in BTreeSet::from_iter(found.attempts.iter().filter_map(step_number)) {
            require_caller()?;
            let of_number = self.store.steps(&found.cluster, number).map_err(internal)?;
            if !of_number.is_empty() {
                steps.insert(number, of_number);
            }
        }
        // These are read whoever owns them, but serve only to keep their steps out of the answer.
        let namesakes = if steps.is_empty() {
            history::Batch::default()
        } else {
            let numbers = steps.keys().copied().collect();
            history::attempts_numbered(&self.store.history_snapshot(), &found.cluster, &numbers)
                .map_err(history_status)?
        };
        let mut namesakes_by_number = BTreeMap::<u64, Vec<history::Attempt>>::new();
        for attempt in namesakes.attempts() {
            let number = attempt.raw_id.map_or(attempt.job_id, u64::from);
            namesakes_by_number.entry(number).or_default().push(attempt);
        }

        let now_ms = now_ms();
        let usage_of_part = |part: &Part| {
            let ran: Vec<&Attempt> = part
                .attempts
                .iter()
                .copied()
                .filter(|attempt| attempt.start_time > 0)
                .collect();
            let number = ran.iter().copied().find_map(step_number);
            let steps: &[StepUsage] = number
                .and_then(|number| steps.get(&number))
                .map_or(&[], Vec::as_slice);

            let mut spans: Vec<Span> = ran
                .iter()
                .map(|attempt| own_span(found, attempt, now_ms / 1000))
                .collect();
            if let Some(number) = number {
                let namesakes = namesakes_by_number
                    .get(&number.into())
                    .map_or(&[][..], Vec::as_slice);
                add_rivals(&mut spans, found, number, namesakes, now_ms / 1000);
            }
            let (steps_by_span, _) = usage::assign(steps, &spans);

            let lists_steps = parts.len() == 1;
            let measured: Vec<_> = ran
                .iter()
                .zip(&steps_by_span)
                .filter(|(attempt, _)| at_time == 0 || attempt.end_time > 0)
                .filter_map(|(attempt, steps)| Measured::new(attempt, steps, lists_steps, now_ms))
                .collect();
            let has_gaps = measured.len() < ran.len();
            PartUsage {
                measured,
                is_final: part.job.end_time > 0 && !has_gaps,
                has_gaps,
            }
        };
        Ok(JobUsage {
            parts: parts.iter().map(usage_of_part).collect(),
        })
    }
}

impl JobUsage {
    /// Over all attempts of one part. `None` if nothing is known of any.
    pub fn of_part(&self, index: usize) -> Option<Efficiency> {
        combine(&self.parts[index..=index])
    }

    /// Over all parts, under the id of the whole job.
    pub fn of_whole(&self, id: &str) -> Option<Efficiency> {
        let mut efficiency = combine(&self.parts)?;
        efficiency.id = id.to_owned();
        Some(efficiency)
    }
}

fn combine(parts: &[PartUsage]) -> Option<Efficiency> {
    let measured: Vec<&[Measured]> = parts.iter().map(|part| &*part.measured).collect();
    let mut efficiency = figures::sum(&Vec::from_iter(measured.iter().copied().flatten()))?;
    efficiency.lower_bound |= parts.iter().any(|part| part.has_gaps);
    // Each component of a heterogeneous job has its own request, so no one piece of advice fits them all.
    let is_one_request = parts.len() == 1 || !efficiency.id.contains('+');
    if is_one_request && parts.iter().all(|part| part.is_final) {
        figures::advise(&mut efficiency, &measured);
    }
    Some(efficiency)
}

/// The job id under which nodes report an attempt's steps.
fn step_number(attempt: &Attempt) -> Option<u32> {
    attempt
        .raw_id
        .filter(|_| attempt.start_time > 0)?
        .try_into()
        .ok()
}

fn own_span<'a>(found: &'a FoundJob, attempt: &'a Attempt, now: i64) -> Span<'a> {
    Span {
        start: attempt.start_time,
        end: if attempt.end_time > 0 {
            attempt.end_time
        } else {
            now
        },
        user: &attempt.user,
        uid: found.identity.uid,
        was_resized: attempt.state == "RESIZING",
    }
}

/// Adds the spans of all other attempts that have had this number, so that each keeps its own steps.
fn add_rivals<'a>(
    spans: &mut Vec<Span<'a>>,
    found: &'a FoundJob,
    number: u32,
    namesakes: &[history::Attempt<'a>],
    now: i64,
) {
    let own = spans.clone();
    for attempt in namesakes {
        let span = Span::of_attempt(attempt, now);
        // Until the steps are joined to the real attempt, they make one of their own beside it.
        let is_own = |own: &Span| {
            own.start == span.start
                || attempt.source == Source::Node && own.start <= span.end && span.start <= own.end
        };
        if !own.iter().any(is_own) {
            spans.push(span);
        }
    }
    let in_queue = found
        .sight
        .as_ref()
        .and_then(|sight| sight.latest.state.jobs.get(number));
    let current = in_queue.and_then(|job| Span::of_unfinished(job, spans, now));
    spans.extend(current);
}
