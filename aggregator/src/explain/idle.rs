//! Why free CPUs are idle, and for which partition's jobs they are held.
//!
//! Each node with free CPUs is compared with what the waiting jobs ask for. Every scrape does this, so nodes that are
//! alike and equally full are judged once, and so are equal requests. Partitions can share a node. Its held CPUs then
//! count as held in one partition alone, and as held elsewhere in the others, so that no cost is counted twice.

use foldhash::{HashMap, HashSet};
use spulse_proto::{ingest::Request, v1::IdleCpus};

use super::{
    fit::{Need, Resource, Room},
    placement::Placement,
};
use crate::{
    live::Nodes,
    model::{Availability, Node, gpu},
};

/// Idle CPUs are judged by this many kinds of request in each partition, those of the oldest jobs.
const KINDS: usize = 256;

/// Why a node's free CPUs are idle. Where several apply, the first holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Idle {
    Reserved,
    Held,
    HeldElsewhere,
    NoGpus,
    NoMemory,
    Unwanted,
}

/// What the jobs that compete for a partition's free CPUs ask for.
#[derive(Default)]
pub(super) struct Demand<'a> {
    /// The kinds of request, grouped by the nodes that they exclude. Most exclude none.
    by_exclusion: Vec<Exclusion<'a>>,
    kinds: HashSet<(Need<'a>, NodeLists<'a>)>,
    /// By a node's name: what the jobs that want only their named nodes make of it.
    named_nodes: HashMap<&'a str, Idle>,
}

/// The host lists by which a job excludes nodes, as Slurm wrote them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NodeLists<'a> {
    choice: &'a str,
    excluded: &'a str,
}

struct Exclusion<'a> {
    lists: NodeLists<'a>,
    placement: Placement<'a>,
    needs: Vec<Need<'a>>,
}

/// What one partition's jobs make of a kind of node, whatever its name.
pub(super) struct Judgement<'d> {
    /// The most telling cause first. Each holds for the nodes that its jobs do not exclude.
    causes: Vec<(Idle, &'d Placement<'d>)>,
    named_nodes: &'d HashMap<&'d str, Idle>,
}

impl<'a> Demand<'a> {
    pub fn add(&mut self, request: &'a Request, nodes: &'a Nodes) {
        let need = Need::of(request);
        let mut lists = NodeLists {
            choice: "",
            excluded: &request.excluded_nodes,
        };
        if !request.required_nodes.is_empty() {
            let placement = Placement::of(request, nodes);
            if placement.is_choice() {
                lists.choice = &request.required_nodes;
            } else if placement.wants_only_named(&need) {
                for node in placement.named() {
                    let known = self
                        .named_nodes
                        .entry(&node.row.name)
                        .or_insert(Idle::Unwanted);
                    *known = cause(&need, node).min(*known);
                }
                return;
            }
        }
        if self.kinds.len() == KINDS || !self.kinds.insert((need, lists)) {
            return;
        }
        match self
            .by_exclusion
            .iter_mut()
            .find(|group| group.lists == lists)
        {
            Some(group) => group.needs.push(need),
            None => self.by_exclusion.push(Exclusion {
                lists,
                placement: Placement::of(request, nodes),
                needs: vec![need],
            }),
        }
    }

    /// The answer also holds for every node that has the same resources and as much of them free.
    pub fn judge(&self, node: &Node) -> Judgement<'_> {
        let mut causes = Vec::new();
        for group in &self.by_exclusion {
            let mut best = Idle::Unwanted;
            for need in &group.needs {
                best = best.min(cause(need, node));
                if best == Idle::Held {
                    break;
                }
            }
            if best != Idle::Unwanted {
                causes.push((best, &group.placement));
            }
        }
        causes.sort_by_key(|(cause, _)| *cause);
        Judgement {
            causes,
            named_nodes: &self.named_nodes,
        }
    }
}

impl Judgement<'_> {
    pub fn of(&self, node: &Node) -> Idle {
        let general = self
            .causes
            .iter()
            .find(|(_, placement)| !placement.excludes(node));
        let general = general.map_or(Idle::Unwanted, |(cause, _)| *cause);
        let named = self.named_nodes.get(&*node.row.name);
        named.map_or(general, |named| general.min(*named))
    }
}

/// Why a waiting job does not use a node's free CPUs.
fn cause(need: &Need, node: &Node) -> Idle {
    let mut cause = Idle::Held;
    for lack in need.lacks(node, Room::Free) {
        cause = match lack {
            Resource::Memory | Resource::AllMemory => Idle::NoMemory,
            Resource::Gres(gres) if gres.name == "gpu" || gpu::is_share(&gres.name) => Idle::NoGpus,
            Resource::Gres(_)
            | Resource::Cpus
            | Resource::Nodes
            | Resource::Scratch
            | Resource::Features => {
                return Idle::Unwanted;
            }
        };
    }
    if need.has_room(node, Room::Installed) {
        cause
    } else {
        Idle::Unwanted
    }
}

/// The free CPUs of a node that is on and takes jobs.
pub(super) fn idle_cpus(node: &Node) -> u64 {
    match node.availability() {
        Availability::Up => u64::from(node.row.effective_cpus).saturating_sub(node.held.cpus),
        Availability::Off | Availability::SwitchingOff | Availability::OutOfService => 0,
    }
}

impl Idle {
    /// The figure that counts CPUs with this cause.
    pub fn part(self, idle: &mut IdleCpus) -> &mut u64 {
        match self {
            Idle::Reserved => &mut idle.reserved,
            Idle::Held => &mut idle.held,
            Idle::HeldElsewhere => &mut idle.held_elsewhere,
            Idle::NoGpus => &mut idle.stranded_by_gpus,
            Idle::NoMemory => &mut idle.stranded_by_memory,
            Idle::Unwanted => &mut idle.unwanted,
        }
    }
}
