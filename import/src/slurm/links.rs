//! Ties together the attempts of a Slurm job. A requeue resets the submit time, so only the id and nearness do that.

use std::hash::BuildHasher;

use foldhash::{HashMap, fast::FixedState};
use spulse_history::{Attempt, Ending, model::LONGEST_PAUSE_SECONDS};

use super::{goes_on, start_at_resize};
use crate::output::{Output, last_time};

const RECENT_JOBS: usize = 1 << 18;
const MAX_INTERRUPTED_JOBS: usize = 1 << 19;

#[derive(Clone, Copy, Default)]
struct Seen {
    job: u64,
    submit: u32,
    /// 0 if it never started.
    start: u32,
    end: u32,
    continues: bool,
    followed: bool,
    resized: bool,
}

#[derive(Default)]
pub struct Links {
    /// The last attempt seen of recent jobs, by id: any of them may be requeued by hand or by its exit code.
    recent: Vec<Seen>,
    /// Attempts that are likely to be followed, however many jobs come between.
    interrupted: HashMap<u64, Seen>,
}

impl Links {
    /// Sends an attempt, and marks it and any other that was seen of its job.
    #[inline]
    pub fn send(&mut self, attempt: &mut Attempt, output: &mut Output) {
        if output.rejects_future(last_time(attempt)) {
            return;
        }
        if self.recent.is_empty() {
            self.recent = vec![Seen::default(); RECENT_JOBS];
        }
        let job = FixedState::default().hash_one((
            attempt.cluster,
            attempt.user,
            attempt.job_id,
            attempt.array_index,
        ));
        let slot = attempt.job_id.wrapping_add(
            attempt
                .array_index
                .map_or(0, |index| u64::from(index) * 40_503),
        );
        let slot = &mut self.recent[slot as usize % RECENT_JOBS];
        let other = self
            .interrupted
            .remove(&job)
            .or((slot.job == job).then_some(*slot));
        if other.is_some_and(|other| other.resized && attempt.submit_time >= Some(other.end.into()))
        {
            start_at_resize(attempt);
        }
        let mut latest = Seen {
            job,
            submit: attempt.key().submit_time as u32,
            start: attempt.start_time.unwrap_or(0) as u32,
            end: attempt.end_time as u32,
            continues: attempt.continues,
            followed: goes_on(attempt.state),
            resized: attempt.state == "RESIZING",
        };
        attempt.followed = latest.followed;
        if let Some(other) = other {
            if follows(&latest, &other) {
                (attempt.continues, latest.continues) = (true, true);
                if !other.followed {
                    mark(
                        &Seen {
                            followed: true,
                            ..other
                        },
                        attempt,
                        output,
                    );
                }
            } else if follows(&other, &latest) {
                (attempt.followed, latest.followed) = (true, true);
                if !other.continues {
                    mark(
                        &Seen {
                            continues: true,
                            ..other
                        },
                        attempt,
                        output,
                    );
                }
            }
        }
        *slot = latest;
        if latest.followed || attempt.was_interrupted() {
            if self.interrupted.len() == MAX_INTERRUPTED_JOBS {
                let mut ends: Vec<u32> = self.interrupted.values().map(|seen| seen.end).collect();
                let median = *ends.select_nth_unstable(MAX_INTERRUPTED_JOBS / 2).1;
                self.interrupted.retain(|_, seen| seen.end > median);
            }
            self.interrupted.insert(job, latest);
        }
        output.attempt(attempt);
    }
}

fn follows(later: &Seen, earlier: &Seen) -> bool {
    earlier.start != 0
        && later.submit > earlier.submit
        && i64::from(later.submit) <= i64::from(earlier.end) + LONGEST_PAUSE_SECONDS
}

/// Sends the least that names an attempt, with its marks. Merging keeps everything else from the full record.
fn mark(seen: &Seen, job: &Attempt, output: &mut Output) {
    output.send(&Attempt {
        cluster: job.cluster,
        job_id: job.job_id,
        array_index: job.array_index,
        raw_id: job.raw_id,
        submit_time: Some(seen.submit.into()),
        start_time: (seen.start != 0).then_some(seen.start.into()),
        end_time: i64::from(seen.submit) - 1,
        ending: Ending::Open,
        continues: seen.continues,
        followed: seen.followed,
        ..Attempt::default()
    });
}
