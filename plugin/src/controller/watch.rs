//! Asks slurmctld for its statistics and touches its locks, and so learns whether it is hung.
//!
//! The sweeper can't tell: on a large and quiet cluster it takes no lock for many seconds.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use spulse_proto::ingest::{Rpc, event::Kind};

use super::{Side, channel::Message};
use crate::{
    slurm::{Controller, Halt},
    status::{self, Topic},
};

/// With the aggregator's patience, this bounds the time until a controller that answers nobody counts as hung.
const STATISTICS_EVERY: Duration = Duration::from_secs(5);
const LOCKS_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// Longer than a large state takes to load. The sweep can't begin before the first answer.
const UNANSWERED_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Watch {
    /// The term in which slurmctld was last seen to answer.
    answering_term: AtomicU64,
    /// Since when slurmctld has kept us waiting. Setting the host's clock does not move this.
    waiting_since: Mutex<Option<Instant>>,
    /// How many requests it has served that may have changed a job.
    edits: AtomicU64,
}

impl Watch {
    /// An answer shows that slurmctld has finished starting.
    pub fn has_answered(&self, term: u64) -> bool {
        self.answering_term.load(Relaxed) == term
    }

    pub fn edits(&self) -> u64 {
        self.edits.load(Relaxed)
    }

    pub fn blocked_ms(&self) -> u64 {
        let since = *status::lock(&self.waiting_since);
        since.map_or(0, |since| since.elapsed().as_millis() as u64)
    }

    fn begin_waiting(&self) {
        status::lock(&self.waiting_since).get_or_insert_with(Instant::now);
    }

    fn end_waiting(&self) {
        *status::lock(&self.waiting_since) = None;
    }
}

pub fn run(side: &Side, controller: &'static Controller) {
    let watch = &side.watch;
    // A backup's RPC tables carry on from one term to the next, so this is not renewed.
    let controller_start_time = status::now_ms() / 1000;
    let mut names = controller;
    let mut next_statistics = Instant::now();
    let mut look = |term: u64| {
        if watch.has_answered(term) {
            drop(controller.lock_tables()?);
            if Instant::now() < next_statistics {
                return Ok(());
            }
        } else if !controller.listening() {
            return Err(Halt::Pause);
        }
        let answer = controller.statistics()?;
        // Time spent on looking up names is not slurmctld's.
        watch.end_waiting();
        let statistics = answer.row(controller_start_time, &mut names);
        controller
            .term()
            .filter(|&now| now == term)
            .ok_or(Halt::Pause)?;
        next_statistics = Instant::now() + STATISTICS_EVERY;
        watch.answering_term.store(term, Relaxed);
        watch.edits.store(edits(&statistics.rpcs_by_type), Relaxed);
        if side.channel.is_calm() {
            side.channel
                .push(Message::Events(vec![Kind::Statistics(statistics)]));
        }
        Ok(())
    };
    loop {
        watch.begin_waiting();
        let answered = controller.term().is_some_and(|term| look(term).is_ok());
        if answered || controller.term().is_none() {
            watch.end_waiting();
            status::clear(Topic::Unanswered);
        } else if Duration::from_millis(watch.blocked_ms()) > UNANSWERED_AFTER {
            let remedy = "Check that sdiag works on this host, as SlurmUser";
            status::raise(
                Topic::Unanswered,
                format!("slurmctld does not answer its own plugin. {remedy}"),
            );
        }
        thread::sleep(if answered { LOCKS_EVERY } else { RETRY_AFTER });
    }
}

fn edits(rpcs: &[Rpc]) -> u64 {
    let only_looks = |rpc: &&Rpc| {
        ["_INFO", "_PING", "_REGISTRATION"]
            .iter()
            .any(|word| rpc.name.contains(word))
    };
    rpcs.iter()
        .filter(|rpc| !only_looks(rpc))
        .map(|rpc| u64::from(rpc.count))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_or_a_cancellation_is_an_edit_and_squeue_is_not() {
        let count = |name: &str| {
            edits(&[Rpc {
                name: name.into(),
                count: 1,
                total_us: 0,
            }])
        };
        assert_eq!(
            [
                "REQUEST_UPDATE_JOB",
                "REQUEST_KILL_JOB",
                "REQUEST_SUBMIT_BATCH_JOB"
            ]
            .map(count),
            [1; 3]
        );
        assert_eq!(
            [
                "REQUEST_JOB_INFO",
                "REQUEST_STATS_INFO",
                "MESSAGE_NODE_REGISTRATION_STATUS"
            ]
            .map(count),
            [0; 3]
        );
    }
}
