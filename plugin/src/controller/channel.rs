//! The one ordered way from the hook and the sweeper to the pump.
//!
//! Whoever reads a job pushes it before letting go of Slurm's lock, so the channel's order is the order of the facts.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};
use spulse_proto::ingest::event::Kind;

use crate::{
    rows::{Factors, RawJob, RawNode},
    status,
};

const CAPACITY: usize = 32 << 10;
const CAPACITY_BYTES: usize = 12 << 20;
/// Places that the hook leaves free, so that a slice that has been read can always be pushed.
const RESERVED: usize = 64;
/// Above this, the sweeper waits.
const CALM_BYTES: usize = 1 << 20;
/// A slice ends with the row that takes it past this, so that large rows can't outrun the sweeper's waiting.
const SLICE_BYTES: usize = 256 << 10;
const NO_DROP: i64 = i64::MAX;

pub enum Message {
    End(Box<RawJob>),
    Jobs(Box<JobChanges>),
    Nodes(Vec<RawNode>),
    Events(Vec<Kind>),
}

/// What one slice of a sweep found.
#[derive(Default)]
pub struct JobChanges {
    pub rows: Vec<RawJob>,
    pub gone: Vec<u32>,
    /// Reason and job.
    pub reasons: Vec<(u32, u32)>,
    /// Job, priority and its parts.
    pub priorities: Vec<(u32, u32, Factors)>,
    /// Job, start time and nodes.
    pub estimates: Vec<(u32, i64, Vec<u8>)>,
}

pub struct Channel {
    sender: Sender<(i64, Message)>,
    receiver: Receiver<(i64, Message)>,
    bytes: AtomicUsize,
    /// The time of the earliest drop that the pump has yet to hear of, or [`NO_DROP`].
    dropped_ms: AtomicI64,
}

impl Channel {
    pub fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(CAPACITY);
        Self {
            sender,
            receiver,
            bytes: 0.into(),
            dropped_ms: NO_DROP.into(),
        }
    }

    #[inline]
    pub fn has_room_for_hook(&self) -> bool {
        self.bytes.load(Relaxed) < CAPACITY_BYTES && self.sender.len() < CAPACITY - RESERVED
    }

    pub fn is_calm(&self) -> bool {
        self.bytes.load(Relaxed) < CALM_BYTES
    }

    pub fn push(&self, message: Message) {
        self.push_at(status::now_ms(), message);
    }

    /// Never waits, and takes no lock: nobody ever blocks on the other end.
    #[inline(always)]
    pub fn push_at(&self, time_ms: i64, message: Message) {
        let weight = message.weight();
        self.bytes.fetch_add(weight, Relaxed);
        if self.sender.try_send((time_ms, message)).is_err() {
            self.bytes.fetch_sub(weight, Relaxed);
            self.note_drop(time_ms);
        }
    }

    /// Counts a message that there was no room for.
    #[cold]
    pub fn note_drop(&self, time_ms: i64) {
        status::DROPPED.add(1);
        self.dropped_ms.fetch_min(time_ms, Relaxed);
    }

    /// The time of the earliest drop since the last call.
    pub fn take_drop(&self) -> Option<i64> {
        Some(self.dropped_ms.swap(NO_DROP, Relaxed)).filter(|time| *time != NO_DROP)
    }

    pub fn pop(&self) -> Option<(i64, Message)> {
        let (time_ms, message) = self.receiver.try_recv().ok()?;
        self.bytes.fetch_sub(message.weight(), Relaxed);
        Some((time_ms, message))
    }
}

impl Message {
    /// Roughly the memory that it takes, in bytes.
    #[inline]
    fn weight(&self) -> usize {
        match self {
            Self::End(job) => job.weight(),
            Self::Jobs(changes) => changes.weight(),
            Self::Nodes(nodes) => 256 + nodes.iter().map(RawNode::weight).sum::<usize>(),
            Self::Events(events) => 256 + 2 * size_of_val(&events[..]),
        }
    }
}

impl JobChanges {
    fn small(&self) -> usize {
        self.gone.len() + self.reasons.len() + self.priorities.len()
    }

    /// Roughly the memory that it takes, in bytes.
    fn weight(&self) -> usize {
        let rows: usize = self.rows.iter().map(RawJob::weight).sum();
        let estimates = self.estimates.iter();
        let estimates: usize = estimates.map(|(_, _, nodes)| 48 + nodes.len()).sum();
        256 + rows + 48 * self.small() + estimates
    }

    /// Whether the slice should end here.
    pub fn is_full(&self) -> bool {
        self.weight() >= SLICE_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() + self.estimates.len() + self.small() == 0
    }
}
