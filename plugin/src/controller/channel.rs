//! The one ordered way from the hook and the sweeper to the pump.
//!
//! Whoever reads a job pushes it before letting go of Slurm's lock, so the channel's order is the order of the facts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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
}

impl Channel {
    pub fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(CAPACITY);
        Self {
            sender,
            receiver,
            bytes: 0.into(),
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
            status::DROPPED.add(1);
        }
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
            Self::Jobs(changes) => {
                let estimates: usize = changes
                    .estimates
                    .iter()
                    .map(|(_, _, nodes)| 48 + nodes.len())
                    .sum();
                256 + changes.rows.iter().map(RawJob::weight).sum::<usize>()
                    + 48 * changes.small()
                    + estimates
            }
            Self::Nodes(nodes) => 256 + nodes.iter().map(RawNode::weight).sum::<usize>(),
            Self::Events(events) => 256 + 2 * size_of_val(&events[..]),
        }
    }
}

impl JobChanges {
    fn small(&self) -> usize {
        self.gone.len() + self.reasons.len() + self.priorities.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() + self.estimates.len() + self.small() == 0
    }
}
