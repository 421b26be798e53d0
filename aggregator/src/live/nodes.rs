//! The table of nodes, and what jobs hold of them.

use std::sync::Arc;

use foldhash::fast::RandomState;
use imbl::{GenericHashMap, OrdMap, shared_ptr::DefaultSharedPtr};
use spulse_proto::ingest::{NodeRow, NodeShare};

use super::{Change, Cluster};
use crate::model::{Held, Job, Name, Node, NodeState, job_state, node_flag};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nodes {
    by_name: OrdMap<Name, Node>,
    /// By name, because a job can be heard of before its nodes.
    held: GenericHashMap<Name, Holders, RandomState, DefaultSharedPtr>,
    in_state: [u64; NodeState::NAMES.len()],
    /// Node-seconds spent in each [`NodeState`] while the cluster was watched.
    pub seconds_in_state: [u64; NodeState::NAMES.len()],
}

/// The jobs' shares of one node.
#[derive(Clone, Debug, Default, PartialEq)]
struct Holders {
    sum: Held,
    /// The cores and CPU count of each running job, sorted.
    cores: Vec<(Arc<[u64]>, u32)>,
}

impl Holders {
    fn change(&mut self, share: &NodeShare, running: bool, sign: i64) {
        self.sum.memory_mib = self
            .sum
            .memory_mib
            .wrapping_add_signed(sign.wrapping_mul(share.memory_mib as i64));
        if running {
            self.sum.cpus = self
                .sum
                .cpus
                .wrapping_add_signed(sign * i64::from(share.cpus));
            let entry = (share.cores[..].into(), share.cpus);
            match self.cores.binary_search(&entry) {
                Ok(index) if sign < 0 => _ = self.cores.remove(index),
                Ok(index) | Err(index) => self.cores.insert(index, entry),
            }
        }
    }

    /// As in sinfo, a core counts once however many jobs share it.
    fn held(&self) -> Held {
        let (mut held, mut seen) = (self.sum, Vec::new());
        for (cores, cpus) in &self.cores {
            seen.resize(seen.len().max(cores.len()), 0u64);
            let (mut own, mut shared) = (0, 0);
            for (seen, word) in seen.iter_mut().zip(cores.iter()) {
                own += u64::from(word.count_ones());
                shared += u64::from((*seen & word).count_ones());
                *seen |= word;
            }
            held.cpus -= shared * u64::from(*cpus) / own.max(1);
        }
        held
    }
}

impl Nodes {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.by_name.values()
    }

    pub fn starting_at(&self, name: &str) -> impl Iterator<Item = &Node> + use<'_> {
        self.by_name.range(Name::new(name)..).map(|(_, node)| node)
    }

    pub(super) fn pass(&mut self, seconds: u64) {
        for (total, nodes) in self.seconds_in_state.iter_mut().zip(self.in_state) {
            *total += nodes * seconds;
        }
    }

    fn replace(&mut self, name: &str, after: Option<Node>) -> Change {
        let before = match after.clone() {
            Some(node) => self.by_name.insert(Name::new(name), node),
            None => self.by_name.remove(name),
        };
        before
            .iter()
            .for_each(|node| self.in_state[node.state as usize] -= 1);
        after
            .iter()
            .for_each(|node| self.in_state[node.state as usize] += 1);
        Change::Node { before, after }
    }
}

impl Cluster {
    pub(super) fn set_node(&mut self, row: NodeRow, changes: &mut Vec<Change>) {
        let name = Name::new(&row.name);
        let node = Node::new(
            row,
            self.nodes
                .held
                .get(&name)
                .map(Holders::held)
                .unwrap_or_default(),
        );
        if self
            .nodes
            .get(&name)
            .is_some_and(|before| !has_failed(before) && has_failed(&node))
        {
            Arc::make_mut(&mut self.counters).node_failures += 1;
        }
        changes.push(self.nodes.replace(&name, Some(node)));
    }

    pub(super) fn remove_node(&mut self, name: &str, changes: &mut Vec<Change>) {
        changes.push(self.nodes.replace(name, None));
    }

    /// Gives back what a job held before a change, and takes what it holds after.
    pub(super) fn move_shares(
        &mut self,
        before: Option<&Job>,
        after: Option<&Job>,
        changes: &mut Vec<Change>,
    ) {
        let (before, after) = (shares(before), shares(after));
        if before == after {
            return;
        }
        for ((shares, running), sign) in [(before, -1), (after, 1)] {
            for share in shares {
                let Nodes {
                    by_name,
                    held,
                    in_state,
                    ..
                } = &mut self.nodes;
                let holders = match held.get_mut(&*share.node) {
                    Some(holders) => holders,
                    None => held.entry(Name::new(&share.node)).or_default(),
                };
                holders.change(share, running, sign);
                let sum = holders.held();
                if *holders == Holders::default() {
                    held.remove(&*share.node);
                }
                if let Some(node) = by_name.get_mut(&*share.node) {
                    let before = std::mem::replace(node, node.clone().holding(sum));
                    in_state[before.state as usize] -= 1;
                    in_state[node.state as usize] += 1;
                    changes.push(Change::Node {
                        before: Some(before),
                        after: Some(node.clone()),
                    });
                }
            }
        }
    }
}

/// A job's parts of nodes, and whether it holds their CPUs: a suspended job keeps only its memory.
fn shares(job: Option<&Job>) -> (&[NodeShare], bool) {
    match job.and_then(|job| Some((job.row.allocation.as_ref()?, job_state::base(job.row.state)))) {
        Some((held, state @ (job_state::RUNNING | job_state::SUSPENDED))) => {
            (&held.shares, state == job_state::RUNNING)
        }
        _ => (&[], false),
    }
}

/// Down or failing, other than for a reboot or maintenance that was asked for. Power saving leaves a node idle.
fn has_failed(node: &Node) -> bool {
    (node.is_down() || node.has(node_flag::FAIL))
        && !node.has(node_flag::MAINTENANCE | node_flag::REBOOT_ISSUED)
}
