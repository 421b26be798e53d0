//! How far each cluster and sender has come.

use anyhow::Result;
use prost::Message;
use rocksdb::{Direction, IteratorMode};
use spulse_proto::ingest::{Health, Sender, Totals};

use super::{Position, Store, Table, Transaction, key};

#[derive(Clone, PartialEq, Message)]
pub struct ClusterRecord {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Of the last entry in the log.
    #[prost(uint64, tag = "2")]
    pub position: Position,
    /// The sender whose snapshot the live state rests on.
    #[prost(fixed64, optional, tag = "3")]
    pub controller: Option<u64>,
    /// When the live state was last known to be current, on our clock.
    #[prost(int64, tag = "4")]
    pub current_at_ms: i64,
    /// Replays aside.
    #[prost(uint64, tag = "5")]
    pub events_received: u64,
    /// Over every sender that there has been.
    #[prost(message, required, tag = "6")]
    pub totals: Totals,
    /// The log and the feed are whole after this position; what came before has expired.
    #[prost(uint64, tag = "7")]
    pub expired_to: Position,
    /// The start of the first step that a node reported; 0 if none has.
    #[prost(int64, tag = "12")]
    pub steps_since_ms: i64,
    /// When rows began and ceased to come from Slurm's public API, in turn and in seconds. It outlasts the events.
    #[prost(int64, repeated, tag = "13")]
    pub polled: Vec<i64>,
}

impl ClusterRecord {
    /// Notes where rows come from as of `time`.
    pub fn note_polling(&mut self, polling: bool, time: i64) {
        if polling != (self.polled.len() % 2 == 1) {
            self.polled.push(time);
        }
    }

    /// Whether any second from `from` to `to`, both included, was polled.
    pub fn was_polled(&self, from: i64, to: i64) -> bool {
        self.polled
            .chunks(2)
            .any(|period| period[0] <= to && period.get(1).is_none_or(|&end| from <= end))
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct SenderRecord {
    #[prost(message, required, tag = "1")]
    pub sender: Sender,
    /// Of its last event in the store.
    #[prost(uint64, tag = "2")]
    pub number: u64,
    /// Its last heartbeat, and when that arrived on our clock.
    #[prost(message, optional, tag = "3")]
    pub health: Option<Health>,
    #[prost(int64, tag = "4")]
    pub heartbeat_ms: i64,
    /// When anything last arrived under its name.
    #[prost(int64, tag = "5")]
    pub heard_ms: i64,
}

impl SenderRecord {
    /// How far the sender's clock was ahead of ours at its last heartbeat; negative if it was behind.
    pub fn clock_ahead_ms(&self) -> Option<i64> {
        let health = self.health.as_ref()?;
        Some(health.time_ms.saturating_sub(self.heartbeat_ms))
    }

    /// How long ago the sender's last heartbeat came.
    ///
    /// After our clock is set back, a heartbeat can lie in the future. Its distance from now then counts as silence
    /// too, so that a dead sender does not look alive.
    pub fn silence_ms(&self, now_ms: i64) -> i64 {
        (now_ms - self.heartbeat_ms).abs()
    }
}

impl Store {
    pub fn clusters(&self) -> Result<Vec<ClusterRecord>> {
        let entries = self
            .db
            .iterator_cf(self.cf(Table::Clusters), IteratorMode::Start);
        entries
            .map(|entry| Ok(ClusterRecord::decode(&*entry?.1)?))
            .collect()
    }

    pub fn sender(&self, sender: &Sender) -> Result<Option<SenderRecord>> {
        self.get(Table::Senders, &key(&sender.cluster, &[sender.id]))
    }

    pub fn senders(&self, cluster: &str) -> impl Iterator<Item = Result<SenderRecord>> + use<'_> {
        self.scan(Table::Senders, cluster, &[], Direction::Forward)
            .map(|entry| Ok(entry?.1))
    }
}

impl Transaction<'_> {
    pub fn put_cluster(&mut self, record: &ClusterRecord) {
        self.put(
            Table::Clusters,
            &key(&record.name, &[]),
            &record.encode_to_vec(),
        );
    }

    pub fn put_sender(&mut self, record: &SenderRecord) {
        self.put(
            Table::Senders,
            &key(&record.sender.cluster, &[record.sender.id]),
            &record.encode_to_vec(),
        );
    }
}
