//! The log of events and its checkpoints. A restart and a question about the past share one replay.

use anyhow::{Context, Result};
use prost::{
    Message,
    bytes::Bytes,
    encoding::{WireType, encode_key, encode_varint, message},
};
use rocksdb::Direction;
use spulse_proto::ingest::{Event, JobRow, event::Kind};

use super::{Store, Table, Transaction, key};
use crate::live::{Chunk, Cluster, Restorer};

/// An entry's place in its cluster's log: the cluster's time after it in microseconds, raised to stay unique.
/// So a time is found without an index.
pub type Position = u64;

/// The differences that one batch made. Late ends come first.
#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    /// Encoded [`Event`]s.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub events: Vec<Bytes>,
    #[prost(message, repeated, tag = "2")]
    pub late_ends: Vec<LateEnd>,
}

/// The arguments of [`Cluster::apply_late_end`].
#[derive(Clone, PartialEq, Message)]
pub struct LateEnd {
    #[prost(message, required, tag = "1")]
    row: JobRow,
    #[prost(bool, tag = "2")]
    known: bool,
}

/// Encodes an [`Entry`] event by event, so that each can then be given to the live state without a copy.
#[derive(Default)]
pub struct EntryWriter {
    bytes: Vec<u8>,
    /// What replaying it costs, in rows.
    pub weight: usize,
}

pub struct Replayed {
    pub cluster: Cluster,
    /// What the replay cost after its checkpoint, in rows.
    pub weight: usize,
}

impl EntryWriter {
    pub fn push(&mut self, event: &Event) {
        message::encode(1, event, &mut self.bytes);
        self.weight += weight(event);
    }

    /// The same, for an event whose encoding is at hand.
    pub fn push_encoded(&mut self, event: &Event, bytes: &[u8]) {
        encode_key(1, WireType::LengthDelimited, &mut self.bytes);
        encode_varint(bytes.len() as u64, &mut self.bytes);
        self.bytes.extend_from_slice(bytes);
        self.weight += weight(event);
    }

    pub fn push_late_end(&mut self, row: JobRow, known: bool) -> JobRow {
        let end = LateEnd { row, known };
        message::encode(2, &end, &mut self.bytes);
        self.weight += 1;
        end.row
    }
}

fn weight(event: &Event) -> usize {
    1 + match &event.kind {
        Some(Kind::Reasons(reasons)) => reasons.job_ids.len() / 4,
        Some(Kind::Priorities(priorities)) => priorities.job_ids.len() / 4,
        Some(Kind::Estimates(estimates)) => estimates.job_ids.len() / 4,
        Some(Kind::Job(row)) => row.allocation.as_ref().map_or(0, |held| held.shares.len()),
        _ => 0,
    }
}

/// The last position that holds only events of this millisecond or earlier ones.
pub(super) fn position_at(time_ms: i64) -> Position {
    (time_ms.max(0) as u64)
        .saturating_mul(1000)
        .saturating_add(999)
}

impl Transaction<'_> {
    /// Appends an entry that has brought the cluster to `time_ms`, and returns its position.
    pub fn append(
        &mut self,
        cluster: &str,
        last: Position,
        time_ms: i64,
        entry: &EntryWriter,
    ) -> Position {
        let position = (last + 1).max(position_at(time_ms) - 999);
        self.put(Table::Log, &key(cluster, &[position]), &entry.bytes);
        position
    }
}

impl Store {
    /// The cluster as it was at the end of this millisecond.
    pub fn replay(&self, name: &str, until_ms: i64) -> Result<Replayed> {
        self.replay_while(name, until_ms, &|| Ok(()))
    }

    /// The same, but it calls `go_on` before each chunk and entry that it reads, and gives up if that fails.
    pub fn replay_while(
        &self,
        name: &str,
        until_ms: i64,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Replayed> {
        let (position, mut cluster) = self.checkpoint_before(name, position_at(until_ms), go_on)?;
        let (mut total, mut changes) = (0, Vec::new());
        'log: for entry in self.scan::<Entry>(Table::Log, name, &[position + 1], Direction::Forward)
        {
            go_on()?;
            let (_, entry) = entry?;
            for end in entry.late_ends {
                total += 1;
                cluster.apply_late_end(end.row, end.known, &mut changes);
            }
            for bytes in &entry.events {
                let event = Event::decode(&bytes[..])?;
                if event.time_ms > until_ms {
                    break 'log;
                }
                total += weight(&event);
                cluster.apply(event, &mut changes);
                changes.clear();
            }
        }
        Ok(Replayed {
            cluster,
            weight: total,
        })
    }

    /// Saves the state after the entry at `position`. It only shortens replays, so it may fail or be cut short.
    pub fn write_checkpoint(
        &self,
        name: &str,
        position: Position,
        cluster: &Cluster,
    ) -> Result<()> {
        for (index, chunk) in cluster.checkpoint().enumerate() {
            let mut transaction = self.transaction();
            transaction.put(
                Table::Checkpoints,
                &key(name, &[position, index as u64]),
                &chunk,
            );
            transaction.commit(false)?;
        }
        Ok(())
    }

    /// The position of the latest whole checkpoint up to `position`.
    pub(super) fn find_checkpoint(
        &self,
        name: &str,
        position: Position,
    ) -> Result<Option<Position>> {
        for entry in self.scan::<Chunk>(
            Table::Checkpoints,
            name,
            &[position, u64::MAX],
            Direction::Reverse,
        ) {
            let (position, chunk) = entry?;
            if chunk.is_last() {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    fn checkpoint_before(
        &self,
        name: &str,
        position: Position,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<(Position, Cluster)> {
        let Some(position) = self.find_checkpoint(name, position)? else {
            return Ok((0, Cluster::default()));
        };
        let mut restorer = Restorer::default();
        for entry in self.scan::<Chunk>(Table::Checkpoints, name, &[position], Direction::Forward) {
            go_on()?;
            let (_, chunk) = entry?;
            let last = chunk.is_last();
            restorer.add(chunk).context("a checkpoint is damaged")?;
            if last {
                break;
            }
        }
        Ok((position, restorer.cluster))
    }
}
