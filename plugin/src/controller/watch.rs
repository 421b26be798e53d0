//! Asks slurmctld for its statistics and touches its locks, and so learns whether it is hung.
//!
//! The sweeper can't tell: on a large and quiet cluster it takes no lock for many seconds.

use std::{
    sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use spulse_proto::ingest::{Rpc, event::Kind};

use super::{Side, channel::Message};
use crate::{
    slurm::{Controller, Halt, NameCache},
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
    /// Since when it has kept us waiting, in milliseconds since the epoch; 0 if it has not.
    waiting_since: AtomicI64,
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
        match self.waiting_since.load(Relaxed) {
            0 => 0,
            since => (status::now_ms() - since).max(0) as u64,
        }
    }
}

pub fn run(side: &Side, controller: &'static Controller) {
    let watch = &side.watch;
    // A backup's RPC tables carry on from one term to the next, so this is not renewed.
    let controller_start_time = status::now_ms() / 1000;
    let (mut names, mut next_statistics) = (NameCache::new(controller), Instant::now());
    let mut look = |term: u64| {
        if watch.has_answered(term) {
            drop(controller.lock_tables()?);
            if Instant::now() < next_statistics {
                return Ok(());
            }
        } else if !controller.listening() {
            return Err(Halt::Pause);
        }
        let mut statistics = controller.statistics(&mut names)?;
        controller
            .term()
            .filter(|&now| now == term)
            .ok_or(Halt::Pause)?;
        next_statistics = Instant::now() + STATISTICS_EVERY;
        watch.answering_term.store(term, Relaxed);
        watch.edits.store(edits(&statistics.rpcs_by_type), Relaxed);
        statistics.controller_start_time = controller_start_time;
        if side.channel.is_calm() {
            side.channel
                .push(Message::Events(vec![Kind::Statistics(statistics)]));
        }
        Ok(())
    };
    loop {
        let _ = watch
            .waiting_since
            .compare_exchange(0, status::now_ms(), Relaxed, Relaxed);
        let answered = controller.term().is_some_and(|term| look(term).is_ok());
        if answered || controller.term().is_none() {
            watch.waiting_since.store(0, Relaxed);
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
