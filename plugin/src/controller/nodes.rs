//! The sweep of the nodes, by their index in Slurm's table.

use std::{collections::HashSet, mem};

use spulse_proto::ingest::{Gone, event::Kind, gone::Row};

use super::{channel::Message, sweeper::Sweep};
use crate::{
    rows::{self, RawNode, fingerprint},
    slurm::{Halt, api::Poll, node},
};

const SLICE_NODES: usize = 128;

#[derive(Default)]
pub struct NodeSweep {
    known: Vec<Known>,
    /// Names that have left their index in this pass. They are gone unless they turn up at another.
    displaced: Vec<Box<[u8]>>,
    scratch: RawNode,
}

/// What was last sent about an index. A hole in the table has no name.
#[derive(Default)]
struct Known {
    trail: node::NodeTrail,
    row: u64,
    name: Box<[u8]>,
}

impl NodeSweep {
    pub fn pass(&mut self, sweep: Sweep) -> Result<(), Halt> {
        let (mut next, mut generation, mut more) = (0, None, true);
        let mut raw = mem::take(&mut self.scratch);
        while more {
            sweep.pause()?;
            node::prefetch(
                self.known
                    .iter()
                    .skip(next)
                    .take(SLICE_NODES)
                    .map(|known| &known.trail),
            );
            self.known.reserve(SLICE_NODES);
            let mut changed = Vec::new();
            let lock = sweep.controller.lock_nodes()?;
            // A reconfiguration sorts the table again, and a node could slip behind us.
            if generation
                .replace(lock.generation())
                .is_some_and(|before| before != lock.generation())
            {
                next = 0;
            }
            for count in 1..=SLICE_NODES {
                let Some((index, trail)) = lock.read(next, &mut raw)? else {
                    more = false;
                    break;
                };
                if self.changed(next, index, &raw) {
                    let mut row = raw.clone();
                    lock.read_gres(index, &mut row)?;
                    changed.push(row);
                }
                self.known[index].trail = trail;
                next = index + 1;
                if count % 8 == 0 && lock.expired() {
                    break;
                }
            }
            drop(lock);
            push(sweep, changed);
        }
        self.scratch = raw;
        self.finish(sweep, next)
    }

    /// A pass over what the public API returned.
    pub fn polled(&mut self, sweep: Sweep, poll: &Poll) -> Result<(), Halt> {
        let (mut next, mut nodes) = (0, poll.nodes().peekable());
        while nodes.peek().is_some() {
            sweep.pause()?;
            let mut changed = Vec::new();
            for (index, raw) in nodes.by_ref().take(SLICE_NODES) {
                if self.changed(next, index, &raw) {
                    changed.push(raw);
                }
                next = index + 1;
            }
            push(sweep, changed);
        }
        self.finish(sweep, next)
    }

    /// Takes in that the table has holes from `from`, and then this node at `index`.
    fn changed(&mut self, from: usize, index: usize, raw: &RawNode) -> bool {
        if self.known.len() <= index {
            self.known.resize_with(index + 1, Known::default);
        }
        self.vacate(from..index);
        let (known, row) = (&mut self.known[index], fingerprint(raw));
        let changed = mem::replace(&mut known.row, row) != row;
        if changed && *known.name != *raw.name() {
            let before = mem::replace(&mut known.name, raw.name().into());
            self.displaced
                .extend(Some(before).filter(|name| !name.is_empty()));
        }
        changed
    }

    fn vacate(&mut self, indexes: std::ops::Range<usize>) {
        let named = self.known[indexes]
            .iter_mut()
            .filter(|known| !known.name.is_empty());
        self.displaced
            .extend(named.map(|known| mem::take(known).name));
    }

    fn finish(&mut self, sweep: Sweep, end: usize) -> Result<(), Halt> {
        self.vacate(end..self.known.len());
        if self.displaced.is_empty() {
            return Ok(());
        }
        let mut settled: HashSet<_> = self.known.iter().map(|known| &known.name).collect();
        let displaced = mem::take(&mut self.displaced);
        let gone = displaced.iter().filter(|name| settled.insert(name));
        sweep.emit(gone.map(|name| {
            Kind::Gone(Gone {
                row: Some(Row::Node(rows::string(name))),
            })
        }))
    }
}

fn push(sweep: Sweep, changed: Vec<RawNode>) {
    if !changed.is_empty() {
        sweep.push(Message::Nodes(changed));
    }
}
