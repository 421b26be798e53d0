//! Where events wait until the aggregator has synced them.
//!
//! A process numbers its batches into a queue in memory. The [`Keeper`] copies them to disk and deletes what is
//! acknowledged, and a [`Cursor`] yields them for sending, after any that other processes left in the folder. Only those
//! two touch the disk, and never while holding the state's mutex, so a hung disk stops nothing else.

mod cursor;
mod keeper;
pub mod segment;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

pub use cursor::Cursor;
pub use keeper::Keeper;
use segment::Record;
use spulse_proto::ingest::{Batch, Event, Sender};

use crate::status::{self, Topic};

/// Small in tests, so that a few events reach every limit.
const MIB: u64 = if cfg!(test) { 1 << 10 } else { 1 << 20 };
/// Batches that are on disk stay in memory up to this many bytes, which spares a healthy uplink from reading them back.
const CACHE_BYTES: u64 = 2 * MIB;
/// Limits on what is in memory only, because the disk is slow, full or broken.
const CONGESTED_BYTES: u64 = 2 * MIB;
const ENDS_ONLY_BYTES: u64 = 4 * MIB;
const FULL_BYTES: u64 = 12 * MIB;
const HUNG_AFTER: Duration = Duration::from_secs(10);

pub struct Spool {
    folder: PathBuf,
    limit: u64,
    sender: Sender,
    started_ms: i64,
    state: Mutex<State>,
    changed: Condvar,
}

/// What the spool can still take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Room {
    Everything,
    JobEnds,
    Nothing,
}

#[derive(Default)]
struct State {
    /// The newest of our unacknowledged batches, without gaps.
    queue: VecDeque<Record>,
    queue_bytes: u64,
    /// The part of the queue that is not on disk.
    unwritten_bytes: u64,
    numbered: u64,
    written: u64,
    acknowledged: u64,
    own: VecDeque<Own>,
    left: BTreeMap<PathBuf, Left>,
    disk_bytes: u64,
    /// Whether the keeper has looked for other processes' segments yet.
    scanned: bool,
    /// When the keeper began the round of disk work that it is in.
    busy_since: Option<Instant>,
    /// Whether events of ours could not be read back.
    lost: bool,
    /// Whether the keeper's last write was refused because it would have passed the limit.
    at_limit: bool,
}

/// A segment of ours.
struct Own {
    path: PathBuf,
    size: u64,
    last: u64,
}

/// A segment that another process left.
struct Left {
    size: u64,
    /// Its sender and last number, once it has been read.
    end: Option<(u64, u64)>,
    delivered: bool,
}

impl Spool {
    /// Touches no disk. `limit` is the most that the folder may hold, in bytes.
    pub fn new(folder: PathBuf, limit: u64, sender: Sender) -> Self {
        Self {
            folder,
            limit,
            sender,
            started_ms: status::now_ms(),
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Numbers the events as one batch, and returns the last number. One thread calls this, having asked for [`Room`].
    pub fn append(&self, events: Vec<Event>) -> u64 {
        let numbered = self.state().numbered;
        if events.is_empty() {
            return numbered;
        }
        let events = Batch::pack(&events);
        let batch = Batch {
            sender: Some(self.sender.clone()),
            first_number: numbered + 1,
            events,
            health: None,
        };
        let record = Record::new(&batch);
        let mut state = self.state();
        state.numbered = record.last();
        state.queue_bytes += record.size();
        state.unwritten_bytes += record.size();
        state.queue.push_back(record);
        self.changed.notify_all();
        state.numbered
    }

    /// The size at which to end a batch, small enough that it can't jump from half the limit to past it.
    pub fn batch_bytes(&self) -> usize {
        (self.limit / 8).min(128 << 10) as usize
    }

    pub fn room(&self) -> Room {
        let state = self.state();
        if state.unwritten_bytes >= FULL_BYTES {
            Room::Nothing
        } else if state.unwritten_bytes >= ENDS_ONLY_BYTES || state.disk_bytes > self.limit / 2 {
            Room::JobEnds
        } else {
            Room::Everything
        }
    }

    /// What would give the spool more room. A higher limit helps only if the limit is what was reached.
    pub fn remedy(&self) -> &'static str {
        let state = self.state();
        if state.at_limit || state.disk_bytes > self.limit / 2 {
            "Bring the aggregator back, or raise spool_limit"
        } else {
            "Its disk takes events too slowly or not at all: mend it, or point spool= elsewhere"
        }
    }

    /// Whether a producer that is able to wait should.
    pub fn congested(&self) -> bool {
        self.state().unwritten_bytes >= CONGESTED_BYTES
    }

    /// Takes the aggregator's word that it has a sender's events up to `number`. False if it can't be true.
    pub fn acknowledge(&self, sender_id: u64, number: u64) -> bool {
        let mut state = self.state();
        if sender_id != self.sender.id {
            for left in state.left.values_mut() {
                left.delivered |= left
                    .end
                    .is_some_and(|(id, last)| id == sender_id && last <= number);
            }
        } else if number <= state.numbered {
            state.acknowledged = state.acknowledged.max(number);
            state.trim();
        } else {
            return false;
        }
        true
    }

    /// The last of our own numbers that the aggregator has.
    pub fn acknowledged(&self) -> u64 {
        self.state().acknowledged
    }

    /// The last of our own numbers that would outlive this process.
    pub fn kept(&self) -> u64 {
        let state = self.state();
        state.acknowledged.max(state.written)
    }

    /// The bytes that wait, on disk or in memory.
    pub fn depth(&self) -> u64 {
        let state = self.state();
        state.disk_bytes + state.unwritten_bytes
    }

    /// Whether events were lost since the last call.
    pub fn take_lost(&self) -> bool {
        std::mem::take(&mut self.state().lost)
    }

    /// Reports a hung disk, which the keeper can't do itself.
    pub fn watch_keeper(&self) {
        let hung = self
            .state()
            .busy_since
            .is_some_and(|since| since.elapsed() > HUNG_AFTER);
        if hung {
            self.disk_trouble("its disk does not answer");
        }
    }

    fn disk_trouble(&self, cause: impl std::fmt::Display) {
        let folder = self.folder.display();
        let remedy = if self.state().at_limit {
            "Events wait in memory meanwhile; bring the aggregator back, or raise spool_limit"
        } else {
            "Events wait in memory meanwhile; mend it, or point spool= elsewhere"
        };
        status::raise(
            Topic::Disk,
            format!("can't write to the spool {folder}: {cause}. {remedy}"),
        );
    }

    fn state(&self) -> MutexGuard<'_, State> {
        status::lock(&self.state)
    }

    /// The state once it is `ready`, or after `timeout`.
    fn wait(&self, timeout: Duration, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self
            .changed
            .wait_timeout_while(self.state(), timeout, |state| !ready(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl State {
    /// Frees the batches that are acknowledged, and the oldest of those that are on disk.
    fn trim(&mut self) {
        while let Some(front) = self.queue.front() {
            let on_disk = front.last() <= self.written;
            if front.last() > self.acknowledged && !(on_disk && self.queue_bytes > CACHE_BYTES) {
                break;
            }
            self.queue_bytes -= front.size();
            self.unwritten_bytes -= if on_disk { 0 } else { front.size() };
            self.queue.pop_front();
        }
    }

    /// The queued batches after `number`.
    fn after(&self, number: u64) -> impl Iterator<Item = &Record> {
        self.queue
            .range(self.queue.partition_point(|record| record.last() <= number)..)
    }
}
