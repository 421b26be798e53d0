//! What holds up each partition, in one pass over the jobs and one over the nodes.
//!
//! Every scrape runs this, so requests are compared with kinds of node, and each kind of request only once.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use spulse_proto::{ingest::NodeGres, v1::IdleCpus};

use super::{
    fit::{Need, Resource, Room, is_usable},
    is_pending, is_permanent, turn,
};
use crate::{
    live::{Arrival, Cluster, arrival},
    model::{Cause, HostList, Job, Node, node_flag as flag},
};

/// A job that this many later ones have overtaken is being starved.
const OVERTAKERS: usize = 10;
/// Idle CPUs are judged by this many kinds of request in each partition, those of the oldest jobs.
const KINDS: usize = 256;
/// Jobs that wait for resources but cannot be the head, since they need nodes that are down, are tried this far.
const HEADS: usize = 8;

#[derive(Default)]
pub struct Diagnosis<'a> {
    pub partitions: BTreeMap<&'a str, PartitionQueue<'a>>,
    /// Of the whole cluster, where a node counts once.
    pub idle: IdleCpus,
}

#[derive(Default)]
pub struct PartitionQueue<'a> {
    pub pending: u64,
    pub ready: u64,
    /// Since when the ready job that has waited longest has been eligible.
    pub oldest_time: Option<i64>,
    /// Those that can never run, and those that are overtaken again and again, by id.
    pub never: Vec<&'a Arc<Job>>,
    pub overtaken: Vec<&'a Arc<Job>>,
    pub head: Option<Head<'a>>,
    pub idle: IdleCpus,
    /// Some ready job has been looked at by the scheduler and found no room.
    pub contended: bool,
    work: Work<'a>,
}

/// The first job in line for resources, if CPUs are held idle for it.
pub struct Head<'a> {
    pub job: &'a Arc<Job>,
    pub nodes: u32,
    pub cpus: u64,
}

#[derive(Default)]
struct Work<'a> {
    nodes: Vec<&'a Node>,
    /// One node of each kind, and how many there are.
    shapes: Vec<(&'a Node, u32)>,
    /// Each kind of request that was met, and whether it could ever fit.
    possible: HashMap<Need<'a>, bool>,
    /// The kinds that compete for free CPUs.
    wanted: Vec<Need<'a>>,
    seen: HashSet<Need<'a>>,
    heads: Vec<&'a Arc<Job>>,
    /// A job that came before this has been overtaken often.
    overtaken_before: Option<Arrival>,
}

/// Why a node's free CPUs are idle. Where partitions overlap, the first that applies holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Idle {
    Reserved,
    Held,
    NoGpus,
    NoMemory,
    Unwanted,
}

/// What jobs with the same request, partitions and reason have in common.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Never,
    KeptBack,
    Ready,
    /// Ready, and a candidate for the head.
    First,
}

pub fn diagnose(cluster: &Cluster) -> Diagnosis<'_> {
    let places: HashMap<&str, usize> = cluster
        .partitions
        .keys()
        .map(|name| name.as_str())
        .zip(0..)
        .collect();
    let mut queues: Vec<_> = cluster
        .partitions
        .keys()
        .map(|name| PartitionQueue::new(cluster, name))
        .collect();
    let places_of = |names: &[String]| {
        names
            .iter()
            .filter_map(|name| places.get(&**name).copied())
            .collect::<Vec<_>>()
    };

    let mut shapes = HashMap::<_, (usize, Vec<(usize, usize)>)>::default();
    let mut idle_nodes = Vec::new();
    for node in cluster.nodes.iter() {
        let count = shapes.len();
        let (shape, slots) = shapes.entry(shape(node)).or_insert_with(|| {
            let slots = places_of(&node.row.partitions).into_iter().map(|place| {
                queues[place].work.shapes.push((node, 0));
                (place, queues[place].work.shapes.len() - 1)
            });
            (count, slots.collect())
        });
        for &(place, slot) in &*slots {
            queues[place].work.shapes[slot].1 += 1;
            queues[place].work.nodes.push(node);
        }
        if idle_cpus(node) > 0 {
            idle_nodes.push((node, *shape));
        }
    }

    let (mut standings, mut lists) = (HashMap::default(), HashMap::default());
    for job in cluster.jobs.iter().filter(|job| is_pending(job)) {
        let count = lists.len();
        let (list, places) = lists
            .entry(&job.owner.partition)
            .or_insert_with(|| (count, places_of(&job.owner.partitions)));
        let kind = (
            Arc::as_ptr(&job.request),
            *list,
            job.owner.reservation.is_empty(),
            &job.reason,
        );
        let standing = *standings
            .entry(kind)
            .or_insert_with(|| Standing::of(job, places, &mut queues));
        places
            .iter()
            .for_each(|place| queues[*place].add(job, standing));
    }

    let mut held = HashSet::default();
    queues
        .iter_mut()
        .for_each(|queue| queue.find_head(&mut held));
    let (mut total, mut known) = (IdleCpus::default(), HashMap::default());
    for (node, shape) in idle_nodes {
        let (places, why) = known
            .entry((shape, node.held.cpus, node.held.memory_mib, &node.row.gres))
            .or_insert_with(|| {
                let places = places_of(&node.row.partitions);
                let why = places
                    .iter()
                    .map(|place| queues[*place].work.judge(node))
                    .min();
                (places, why.unwrap_or(Idle::Unwanted))
            });
        let why = match *why {
            _ if is_reserved(node) => Idle::Reserved,
            _ if held.contains(&*node.row.name) => Idle::Held,
            // Later releases also plan a node that is partly in use, for the very job that lacks its memory or GPUs.
            stranded @ (Idle::NoGpus | Idle::NoMemory) if node.held.cpus > 0 => stranded,
            _ if node.has(flag::PLANNED) => Idle::Held,
            why => why,
        };
        *why.part(&mut total) += idle_cpus(node);
        places
            .iter()
            .for_each(|place| *why.part(&mut queues[*place].idle) += idle_cpus(node));
    }
    Diagnosis {
        partitions: cluster
            .partitions
            .keys()
            .map(|name| name.as_str())
            .zip(queues)
            .collect(),
        idle: total,
    }
}

/// Nodes that are equal in this fit the same requests when empty.
fn shape(node: &Node) -> impl std::hash::Hash + Eq + use<'_> {
    let row = &*node.row;
    let gres: Vec<_> = row
        .gres
        .iter()
        .map(
            |NodeGres {
                 name,
                 r#type,
                 total,
                 ..
             }| (name, r#type, *total),
        )
        .collect();
    (
        &node.partition,
        row.effective_cpus,
        row.memory_mib,
        row.scratch_mib,
        &row.available_features,
        gres,
    )
}

fn idle_cpus(node: &Node) -> u64 {
    let on =
        is_usable(node) && !node.has(flag::POWERED_DOWN | flag::POWERING_DOWN | flag::POWERING_UP);
    if on {
        u64::from(node.row.effective_cpus).saturating_sub(node.held.cpus)
    } else {
        0
    }
}

pub(super) fn is_reserved(node: &Node) -> bool {
    node.has(flag::RESERVED | flag::MAINTENANCE)
}

impl Standing {
    /// Also tells the job's partitions what it wants.
    fn of<'a>(job: &'a Job, places: &[usize], queues: &mut [PartitionQueue<'a>]) -> Self {
        let (need, reason, unreserved) = (
            Need::of(&job.request),
            &*job.reason,
            job.owner.reservation.is_empty(),
        );
        // Slurm gives the reason Resources only to a job that could run, and a reservation may bring other nodes.
        let doubted = reason != "Resources" && unreserved;
        if is_permanent(reason)
            || doubted
                && !places
                    .iter()
                    .any(|place| queues[*place].work.could_fit(need))
        {
            return Standing::Never;
        }
        if !Cause::of(reason).is_ready() {
            return Standing::KeptBack;
        }
        let competes = unreserved && matches!(reason, "Priority" | "Resources");
        for place in places {
            let PartitionQueue {
                contended, work, ..
            } = &mut queues[*place];
            *contended |= reason != "None";
            if competes && work.wanted.len() < KINDS && work.seen.insert(need) {
                work.wanted.push(need);
            }
        }
        if competes && reason == "Resources" {
            Standing::First
        } else {
            Standing::Ready
        }
    }
}

impl Idle {
    fn part(self, idle: &mut IdleCpus) -> &mut u64 {
        match self {
            Idle::Reserved => &mut idle.reserved,
            Idle::Held => &mut idle.held,
            Idle::NoGpus => &mut idle.stranded_by_gpus,
            Idle::NoMemory => &mut idle.stranded_by_memory,
            Idle::Unwanted => &mut idle.unwanted,
        }
    }
}

impl<'a> PartitionQueue<'a> {
    fn new(cluster: &Cluster, name: &str) -> Self {
        let mut arrivals: Vec<_> = cluster
            .starts
            .in_partition(name)
            .map(|start| start.arrival())
            .collect();
        let overtaken_before = arrivals
            .len()
            .checked_sub(OVERTAKERS)
            .map(|index| *arrivals.select_nth_unstable(index).1);
        PartitionQueue {
            work: Work {
                overtaken_before,
                ..Work::default()
            },
            ..PartitionQueue::default()
        }
    }

    pub fn longest_wait(&self, now: i64) -> u64 {
        self.oldest_time
            .map_or(0, |time| (now - time).max(0) as u64)
    }

    /// How many jobs a list of records stands for.
    pub fn tasks(jobs: &[&Arc<Job>]) -> u64 {
        jobs.iter().map(|job| u64::from(job.tasks)).sum()
    }

    fn add(&mut self, job: &'a Arc<Job>, standing: Standing) {
        self.pending += u64::from(job.tasks);
        match standing {
            Standing::Never => return self.never.push(job),
            Standing::KeptBack => return,
            Standing::Ready | Standing::First => {}
        }
        self.ready += u64::from(job.tasks);
        self.oldest_time = Some(
            self.oldest_time
                .unwrap_or(i64::MAX)
                .min(job.eligible_since()),
        );
        let work = &mut self.work;
        if work
            .overtaken_before
            .is_some_and(|later| arrival(job) < later)
        {
            self.overtaken.push(job);
        }
        if standing == Standing::First {
            work.heads.insert(
                work.heads.partition_point(|ahead| turn(ahead) < turn(job)),
                job,
            );
            work.heads.truncate(HEADS);
        }
    }

    /// Adds the nodes whose free CPUs wait for the head to `held`.
    fn find_head(&mut self, held: &mut HashSet<&'a str>) {
        for job in &self.work.heads {
            let need = Need::of(&job.request);
            let excluded = HostList::lenient(&job.request.excluded_nodes);
            let usable = self.work.nodes.iter().filter(|node| {
                is_usable(node) && !is_reserved(node) && !excluded.contains(&node.row.name)
            });
            let mut nodes: Vec<_> = usable
                .filter(|node| need.has_room(node, Room::Installed))
                .map(|node| (*node, 1))
                .collect();
            if !need.fit(&nodes, Room::Installed).short.is_empty() {
                continue;
            }
            // Until backfill has chosen its nodes, any that suit it may be the ones.
            let required = Some(&*job.request.required_nodes).filter(|_| job.request.nodes <= 1);
            let chosen = HostList::lenient(
                job.estimate
                    .as_ref()
                    .map(|plan| &*plan.1)
                    .or(required)
                    .unwrap_or_default(),
            );
            nodes.retain(|(node, _)| {
                // CPUs that are enough for it, but useless without the node's memory or GPUs, are stranded instead.
                let gathering = |lack| matches!(lack, Resource::Cpus | Resource::Nodes);
                idle_cpus(node) > 0
                    && chosen.admits(&node.row.name)
                    && (need.has_room(node, Room::Free)
                        || need.lacks(node, Room::Free).any(gathering))
            });
            held.extend(nodes.iter().map(|(node, _)| &*node.row.name));
            let cpus = nodes.iter().map(|(node, _)| idle_cpus(node)).sum();
            self.head = (cpus > 0).then_some(Head {
                job,
                nodes: nodes.len() as u32,
                cpus,
            });
            return;
        }
    }
}

impl<'a> Work<'a> {
    /// A partition with no nodes may be waiting for dynamic ones.
    fn could_fit(&mut self, need: Need<'a>) -> bool {
        let shapes = &self.shapes;
        shapes.is_empty()
            || *self
                .possible
                .entry(need)
                .or_insert_with(|| need.fit(shapes, Room::Installed).short.is_empty())
    }

    fn judge(&self, node: &Node) -> Idle {
        let mut best = Idle::Unwanted;
        for need in &self.wanted {
            let why = need
                .lacks(node, Room::Free)
                .try_fold(Idle::Held, |why, lack| match lack {
                    Resource::Memory => Some(why.max(Idle::NoMemory)),
                    Resource::Gres(gres) if matches!(&*gres.name, "gpu" | "shard" | "mps") => {
                        Some(Idle::NoGpus)
                    }
                    _ => None,
                });
            if let Some(why) = why.filter(|why| *why < best && need.has_room(node, Room::Installed))
            {
                best = why;
            }
            if best == Idle::Held {
                break;
            }
        }
        best
    }
}
