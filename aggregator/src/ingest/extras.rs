//! What the writer adds to a controller's events: samples for time series, prices, and what scripts report.

use std::sync::Arc;

use spulse_proto::ingest::{Batch, Event, Notice, Sender, event::Kind, notice::What, sender::Role};
use tonic::Status;

use super::Ingest;
use crate::{
    config::CloudConfig,
    live::{Cluster, GAP_SECONDS},
    series::{Own, SAMPLE_SECONDS, Sample},
    store::{EntryWriter, Transaction},
    view::ClusterView,
};

/// A spool that is being worked off is sampled at least this often.
const BACKLOG_SAMPLE_SECONDS: i64 = 900;
/// A sample reads every row. So as not to slow catching up, those beyond this many must be paid for with two events each.
const FREE_ROWS: usize = 2000;

impl Ingest {
    /// Logs notices among a cluster's events, and returns once they are on disk.
    pub async fn notify(&self, cluster: String, notices: Vec<What>) -> Result<(), Status> {
        let sender = Sender {
            cluster,
            role: Role::Aggregator.into(),
            ..Sender::default()
        };
        let events = Batch::pack(&Vec::from_iter(notices.into_iter().map(event)));
        let (connection, mut acks) = self.connect();
        connection
            .send(Batch {
                sender: Some(sender),
                first_number: 1,
                events,
                health: None,
            })
            .await?;
        acks.recv()
            .await
            .unwrap_or_else(|| Err(Status::unavailable("the daemon is stopping")))
            .map(drop)
    }
}

fn event(what: What) -> Event {
    Event {
        time_ms: 0,
        kind: Some(Kind::Notice(Notice { what: Some(what) })),
    }
}

/// The notice that brings the state's prices up to date with the configuration, if they are not.
pub(super) fn new_prices(cluster: &ClusterView, config: &CloudConfig) -> Option<Event> {
    let prices = config.prices_of(&cluster.record.name);
    (prices != *cluster.state.elastic.prices()).then(|| event(What::Prices(prices)))
}

/// Only the controller moves the cluster's clock, so a notice takes the time of the event before it.
pub(super) fn note(cluster: &mut ClusterView, events: Vec<Event>, transaction: &mut Transaction) {
    let (ClusterView { record, state, .. }, mut entry) = (cluster, EntryWriter::default());
    for event in events
        .into_iter()
        .filter(|event| matches!(event.kind, Some(Kind::Notice(_))))
    {
        let event = Event {
            time_ms: state.time_ms,
            ..event
        };
        entry.push(&event);
        state.apply(event, &mut Vec::new());
    }
    record.position = transaction.append(&record.name, record.position, state.time_ms, &entry);
}

/// Takes one cluster's samples during one batch.
pub(super) struct Sampler<'a> {
    pub last: &'a mut Arc<Sample>,
    pub unsampled: &'a mut usize,
    pub own: &'a Own,
    pub now: i64,
}

impl Sampler<'_> {
    /// Samples the state if an event at `time` is about to take it into another minute.
    pub fn before(
        &mut self,
        time: i64,
        name: &str,
        state: &Cluster,
        in_snapshot: bool,
        transaction: &mut Transaction,
    ) {
        *self.unsampled += 1;
        let first = self.last.time == 0;
        let due = if first {
            state.time() + 1
        } else {
            (state.time() / SAMPLE_SECONDS + 1) * SAMPLE_SECONDS
        };
        if time < due || due <= self.last.time {
            return;
        }
        // The first snapshot and statistics hold all that came before them, which must not count as one minute's.
        let heard = state.scheduling.latest.is_some()
            || state.elastic.totals.watched_seconds >= GAP_SECONDS as u64;
        let behind = self.now - time > 2 * SAMPLE_SECONDS && due % BACKLOG_SAMPLE_SECONDS != 0;
        let too_dear = behind && state.rows() > FREE_ROWS + *self.unsampled / 2;
        if first && (in_snapshot || !heard) || !first && too_dear {
            return;
        }
        let sample = self.last.next(state, self.own, due);
        transaction.put_sample(name, self.last, &sample);
        (*self.last, *self.unsampled) = (Arc::new(sample), 0);
    }
}
