//! One cluster's live state. Applying an event is a pure function of state and event, so that ingest, recovery
//! and questions about the past all give the same answer. A [`Cluster`] is cheap to clone. No I/O.

mod arrays;
mod attempts;
mod by_id;
mod checkpoint;
mod counters;
mod elastic;
mod interner;
mod jobs;
mod nodes;
mod reconcile;
mod starts;
mod statistics;
#[cfg(test)]
pub(crate) mod tests;
mod users;

use std::sync::Arc;

pub use checkpoint::{Chunk, Restorer};
pub use counters::{
    AccountCounters, Counters, HISTOGRAM_BOUNDS, Histogram, Meter, PartitionCounters,
};
pub use elastic::{Elastic, Life, Phase};
use imbl::OrdMap;
pub use jobs::{Jobs, read_ahead};
pub use nodes::Nodes;
pub use reconcile::Reconciler;
use spulse_proto::ingest::{
    AssociationRow, ClusterRow, Event, LicenseRow, PartitionRow, QosRow, ReservationRow, Slurmdbd,
    event::Kind, gone,
};
pub use starts::{Arrival, Size, Starts, arrival};
pub use statistics::{CycleCounters, RpcCounter, RpcTable, Scheduling, UNATTRIBUTED};
pub use users::Cell;

use crate::model::{Job, Name, Node};

/// Statistics arrive every few seconds, so a longer silence means that nobody was watching.
pub const GAP_SECONDS: i64 = 60;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    /// The time of the latest event. It goes back only with a `ClockSetBack` event.
    pub time_ms: i64,
    /// While the snapshot after a gap is not complete: when the gap began. Jobs that vanished were last seen then.
    unconfirmed_since: Option<i64>,
    /// From when reports have been dropped or lost, until a snapshot has made up for them.
    gap_since: Option<i64>,
    pub settings: Arc<ClusterRow>,
    pub jobs: Jobs,
    pub nodes: Nodes,
    pub partitions: Table<Name, PartitionRow>,
    pub reservations: Table<Name, ReservationRow>,
    pub licenses: Table<Name, LicenseRow>,
    pub associations: Table<u32, AssociationRow>,
    pub qos: Table<Name, QosRow>,
    pub scheduling: Arc<Scheduling>,
    pub counters: Arc<Counters>,
    pub starts: Starts,
    pub elastic: Elastic,
}

pub type Table<K, Row> = OrdMap<K, Arc<Row>>;

/// A transition that an event implies.
#[derive(Clone, Debug)]
pub enum Change {
    /// `count` jobs: more than one for an array.
    Submitted {
        job: Arc<Job>,
        count: u64,
    },
    Started(Arc<Job>),
    Suspended(Arc<Job>),
    Resumed(Arc<Job>),
    Ended(End),
    /// An attempt that had ended turned out not to be its job's last.
    Continued(End),
    /// A node's row or its use changed. It was added or removed if one side is missing.
    Node {
        before: Option<Node>,
        after: Option<Node>,
    },
    /// Nothing was heard between these two times.
    Gap {
        from: i64,
        to: i64,
    },
}

/// The end of an attempt.
#[derive(Clone, Debug)]
pub struct End {
    /// The job as it was in that attempt. A pending array stands for each of its tasks.
    pub job: Arc<Job>,
    pub time: i64,
    /// A final state, REQUEUED, RESIZING or LOST.
    pub state: &'static str,
    /// The end was not seen but concluded from what came after, so the real one may yet arrive.
    pub inferred: bool,
    /// This corrects or repeats an end that was already counted.
    pub repeat: bool,
}

impl Cluster {
    /// The time of the latest event, in seconds.
    pub fn time(&self) -> i64 {
        self.time_ms.div_euclid(1000)
    }

    /// The latest time at which the jobs in the table are known to have been as it shows them.
    pub fn confirmed_time(&self) -> i64 {
        self.unconfirmed_since.unwrap_or(self.time())
    }

    /// Whether there has been a gap since the last snapshot.
    pub fn needs_snapshot(&self) -> bool {
        self.unconfirmed_since.is_some() || self.gap_since.is_some()
    }

    /// Applies an event that the [`Reconciler`] let through, and appends the transitions that it implies.
    pub fn apply(&mut self, event: Event, changes: &mut Vec<Change>) {
        self.advance(event.time_ms, changes);
        let first = changes.len();
        match event.kind {
            Some(Kind::Job(row)) => self.observe_job(row, false, changes),
            Some(Kind::JobEnd(row)) => self.observe_job(row, true, changes),
            Some(Kind::SweepEnd(_)) => self.settle_arrays(changes),
            Some(Kind::ClockSetBack(_)) => self.set_clock_back(event.time_ms),
            Some(Kind::Gap(gap)) => self.note_gap(gap),
            Some(Kind::SnapshotEnd(_)) => {
                self.close_gap();
                self.settle_arrays(changes);
                self.unconfirmed_since = None;
            }
            Some(Kind::Reasons(reasons)) => self.jobs.set_reasons(&reasons, self.time()),
            Some(Kind::Priorities(priorities)) => self.jobs.set_priorities(&priorities),
            Some(Kind::Estimates(estimates)) => self.jobs.set_estimates(estimates),
            Some(Kind::Node(row)) => self.set_node(row, changes),
            Some(Kind::Cluster(mut row)) => {
                row.slurmdbd = Slurmdbd::merge(self.settings.slurmdbd.as_ref(), row.slurmdbd);
                self.settings = Arc::new(row);
            }
            Some(Kind::Partition(row)) => {
                // Counters start at zero, so that a rate sees the first job.
                Arc::make_mut(&mut self.counters).partition(&row.name, event.time_ms / 1000);
                self.partitions.insert(Name::new(&row.name), Arc::new(row));
            }
            Some(Kind::Reservation(row)) => drop(
                self.reservations
                    .insert(Name::new(&row.name), Arc::new(row)),
            ),
            Some(Kind::License(row)) => {
                drop(self.licenses.insert(Name::new(&row.name), Arc::new(row)))
            }
            Some(Kind::Association(row)) => drop(self.associations.insert(row.id, Arc::new(row))),
            Some(Kind::Qos(row)) => drop(self.qos.insert(Name::new(&row.name), Arc::new(row))),
            Some(Kind::Statistics(statistics)) => {
                Arc::make_mut(&mut self.scheduling).update(statistics)
            }
            Some(Kind::Gone(gone)) => gone
                .row
                .into_iter()
                .for_each(|row| self.remove(row, changes)),
            Some(Kind::Notice(notice)) => self.elastic.note(notice, &self.nodes),
            Some(Kind::SnapshotBegin(_) | Kind::StepUsage(_)) | None => {}
        }
        for change in &changes[first..] {
            if let Change::Node { before, after } = change {
                self.elastic
                    .follow(before.as_ref(), after.as_ref(), self.time());
            }
        }
    }

    fn remove(&mut self, row: gone::Row, changes: &mut Vec<Change>) {
        match row {
            gone::Row::JobId(id) => self.forget_job(id, changes),
            gone::Row::Node(name) => self.remove_node(&name, changes),
            gone::Row::Partition(name) => drop(self.partitions.remove(&*name)),
            gone::Row::Reservation(name) => drop(self.reservations.remove(&*name)),
            gone::Row::License(name) => drop(self.licenses.remove(&*name)),
            gone::Row::AssociationId(id) => drop(self.associations.remove(&id)),
            gone::Row::Qos(name) => drop(self.qos.remove(&*name)),
        }
    }

    fn advance(&mut self, time_ms: i64, changes: &mut Vec<Change>) {
        let from = self.time();
        self.time_ms = self.time_ms.max(time_ms);
        let to = self.time();
        if from == 0 || to == from {
            return;
        }
        if to - from > GAP_SECONDS {
            self.unconfirmed_since.get_or_insert(from);
            changes.push(Change::Gap { from, to });
        } else {
            self.nodes.pass((to - from) as u64);
            self.elastic.pass((to - from) as u64);
        }
        if from / 3600 != to / 3600 {
            self.jobs.forget_old_losses(self.confirmed_time());
            self.starts.expire(to);
            Arc::make_mut(&mut self.counters)
                .expire(to, |partition| self.partitions.contains_key(partition));
        }
    }

    fn set_clock_back(&mut self, time_ms: i64) {
        // A usage counter is a function of the time while jobs run, and must not fall with it.
        let shown_time = self.confirmed_time();
        let counters = Arc::make_mut(&mut self.counters);
        for job in self.jobs.iter().filter(|job| job.has_started()) {
            counters.hold_readings(job, shown_time);
        }
        self.time_ms = time_ms;
        let time = self.time();
        self.unconfirmed_since = self.unconfirmed_since.map(|since| since.min(time));
    }

    /// Reports a transition, and counts it.
    fn emit(&mut self, change: Change, changes: &mut Vec<Change>) {
        let now = self.time();
        Arc::make_mut(&mut self.counters).count(&change, now);
        if let Change::Started(job) = &change {
            self.starts.add(job);
        }
        changes.push(change);
    }

    /// How much there is to write in a checkpoint.
    pub fn rows(&self) -> usize {
        self.jobs.len() + self.nodes.len() + self.associations.len()
    }
}
