//! Decides which attempt each step belongs to.
//!
//! A node knows a step's job only by its id and its owner's uid, and ids are used again. So a step goes to the attempt
//! of the same owner during which it began or, since a node's clock may be off, to the nearest one.

use std::collections::BTreeSet;

use spulse_history::{Attempt, Ending};
use spulse_proto::ingest::StepUsage;

use super::Part;
use crate::model::{Job, MAX_SKEW_MS, job_state};

/// The steps of an attempt that has ended may take a moment longer to end.
const WIND_DOWN_SECONDS: i64 = 2;

/// When an attempt ran, in seconds since the epoch, and whose it was.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span<'a> {
    pub start: i64,
    pub end: i64,
    /// Empty if unknown.
    pub user: &'a str,
    pub uid: Option<u32>,
    /// It ended in a resize, so its steps run on into the next attempt.
    pub was_resized: bool,
}

impl<'a> Span<'a> {
    pub fn of_attempt(attempt: &Attempt<'a>, now: i64) -> Self {
        Span {
            start: attempt.start_time.unwrap_or(0),
            end: if attempt.ending == Ending::Open {
                now
            } else {
                attempt.end_time
            },
            user: attempt.user,
            uid: attempt.uid,
            was_resized: attempt.state == "RESIZING",
        }
    }

    /// The span of a job in the queue, unless it has ended or is among `known` already.
    ///
    /// A job that seems to wait gets one too, since its nodes may report its start before the controller does.
    pub fn of_unfinished(job: &'a Job, known: &[Span], now: i64) -> Option<Self> {
        if job_state::is_finished(job.row.state) {
            return None;
        }
        let start = if job.has_started() {
            let start = job.row.start_time.max(job.progress.resized_at);
            known
                .iter()
                .all(|span| span.start != start)
                .then_some(start)?
        } else {
            let ends = known.iter().map(|span| span.end + WIND_DOWN_SECONDS);
            ends.fold(job.row.submit_time, i64::max)
        };
        Some(Span {
            start,
            end: start.max(now),
            user: &job.owner.user,
            uid: Some(job.owner.uid),
            was_resized: false,
        })
    }

    /// The span of the attempt that is to follow this one, of which nothing is known yet.
    pub fn next(self, now: i64) -> Self {
        let start = self.end + WIND_DOWN_SECONDS;
        Span {
            start,
            end: start.max(now),
            was_resized: false,
            ..self
        }
    }

    /// A log may have only the owner's name, only the uid, or the uid in place of the name.
    pub fn is_owned_by(&self, user: &str, uid: u32) -> bool {
        let is_unknown = self.user.is_empty() && self.uid.is_none();
        is_unknown
            || self.uid == Some(uid)
            || !user.is_empty() && self.user == user
            || self.user.parse() == Ok(uid)
    }

    /// Negative for a gap between the two. Slurm rounds times down.
    fn overlap_ms(&self, step: &StepUsage) -> i64 {
        step.time_ms.min(self.end * 1000 + 999) - step.start_ms.max(self.start * 1000)
    }
}

/// Gives each step of one job id to the attempts in which it ran. The second list has the steps that fit none.
pub fn assign<'a>(
    steps: &'a [StepUsage],
    spans: &[Span],
) -> (Vec<Vec<Part<'a>>>, Vec<&'a StepUsage>) {
    let mut by_start: Vec<usize> = (0..spans.len()).collect();
    by_start.sort_by_key(|&index| spans[index].start);
    let of_owner = |step: &'a StepUsage| {
        let indexes = by_start.iter().copied();
        indexes.filter(move |&index| spans[index].is_owned_by(&step.user, step.uid))
    };

    let mut parts = vec![Vec::new(); spans.len()];
    let mut taken = BTreeSet::new();
    let mut outside = Vec::new();
    for step in steps {
        let overlapping: Vec<usize> = of_owner(step)
            .filter(|&index| spans[index].overlap_ms(step) > 0)
            .collect();
        if overlapping.is_empty() {
            outside.push(step);
            continue;
        }
        let began_in = |&index: &usize| spans[index].start * 1000 <= step.start_ms;
        let from_first = &overlapping[overlapping.iter().rposition(began_in).unwrap_or(0)..];
        let resizes = from_first
            .iter()
            .take_while(|&&index| spans[index].was_resized)
            .count();
        let sharers = &from_first[..from_first.len().min(resizes + 1)];
        let whole_ms: i64 = sharers
            .iter()
            .map(|&index| spans[index].overlap_ms(step))
            .sum();
        for &index in sharers {
            parts[index].push((step, spans[index].overlap_ms(step) as f64 / whole_ms as f64));
            taken.insert((index, place(step)));
        }
    }

    let mut strays = Vec::new();
    for step in outside {
        let nearest = of_owner(step).max_by_key(|&index| spans[index].overlap_ms(step));
        // An attempt that has this step already is not the one, however near it is.
        let fits = |&index: &usize| {
            spans[index].overlap_ms(step) > -MAX_SKEW_MS && !taken.contains(&(index, place(step)))
        };
        match nearest.filter(fits) {
            Some(index) => parts[index].push((step, 1.0)),
            None => strays.push(step),
        }
    }
    (parts, strays)
}

/// What an attempt has only once: a step on a node, or a batch step anywhere.
pub(super) fn place(step: &StepUsage) -> (u32, &str) {
    if step.step_id == StepUsage::BATCH {
        (step.step_id, "")
    } else {
        (step.step_id, &step.node)
    }
}
