//! Events in, transitions and counters out.

mod array_simulator;
mod arrays;
mod attempts;
mod properties;
pub mod rows;
pub mod simulator;
mod statistics;

use spulse_proto::ingest::{Event, event::Kind};

use super::{Change, Cluster, PartitionCounters, Reconciler};

/// A cluster that is fed as ingest feeds it.
#[derive(Default)]
struct Fed {
    cluster: Cluster,
    reconciler: Reconciler,
    /// What got past the reconciler.
    log: Vec<Event>,
}

impl Fed {
    /// Returns the transitions of jobs, one line each.
    fn at(&mut self, time: i64, kind: Kind) -> Vec<String> {
        self.feed(Event {
            time_ms: time * 1000,
            kind: Some(kind),
        })
    }

    fn feed(&mut self, event: Event) -> Vec<String> {
        let (mut differences, mut changes) = (Vec::new(), Vec::new());
        self.reconciler
            .differences(&self.cluster, event, &mut differences);
        self.log.extend(differences.iter().cloned());
        differences
            .into_iter()
            .for_each(|event| self.cluster.apply(event, &mut changes));
        changes.iter().filter_map(describe).collect()
    }

    fn counters(&self) -> &PartitionCounters {
        &self.cluster.counters.partitions["main"]
    }

    /// Submitted, started and ended.
    fn counts(&self) -> (u64, u64, u64) {
        (
            self.counters().submitted,
            self.counters().started,
            self.counters().ended.values().sum(),
        )
    }

    fn cpu_seconds(&self) -> u64 {
        let accounts = self
            .cluster
            .counters
            .partitions
            .values()
            .flat_map(|partition| partition.accounts.values());
        accounts
            .map(|account| account.cpu_seconds.read(self.cluster.confirmed_time()))
            .sum()
    }
}

fn describe(change: &Change) -> Option<String> {
    Some(match change {
        Change::Submitted { job, count } => format!("{} submitted x{count}", job.id()),
        Change::Started(job) => format!("{} started", job.id()),
        Change::Suspended(job) => format!("{} suspended", job.id()),
        Change::Resumed(job) => format!("{} resumed", job.id()),
        Change::Ended(end) => {
            let again = if end.repeat { " again" } else { "" };
            format!(
                "{} {}{again} after {}",
                end.job.id(),
                end.state,
                end.job.attempt_seconds(end.time)
            )
        }
        Change::Continued(end) => format!("{} continued", end.job.id()),
        _ => return None,
    })
}
