//! What holds up each partition, in one pass over the jobs and one over the nodes.
//!
//! Every scrape runs this, so requests are compared with kinds of node, and each kind of request only once.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use spulse_proto::{ingest::NodeGres, v1::IdleCpus};

use super::{
    fit::{Need, Resource, Room},
    idle::{Demand, Idle, idle_cpus},
    is_pending, is_permanent,
    placement::Placement,
    turn,
};
use crate::{
    live::{Arrival, Cluster, Nodes, arrival},
    model::{Cause, HostList, Job, Node, node_flag},
};

/// A job that this many later ones have overtaken is being starved.
const OVERTAKERS: usize = 10;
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
}

#[derive(Default)]
struct Work<'a> {
    nodes: Vec<&'a Node>,
    /// One node of each kind, and how many there are.
    shapes: Vec<(&'a Node, u32)>,
    /// Each kind of request that was met, and whether it could ever fit.
    possible: HashMap<Need<'a>, bool>,
    demand: Demand<'a>,
    /// The first few jobs that wait for resources, in the order in which Slurm takes them.
    heads: Vec<&'a Arc<Job>>,
    /// A job that came before this has been overtaken often.
    overtaken_before: Option<Arrival>,
}

/// A partition's index among the cluster's partitions.
type Place = usize;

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
            .or_insert_with(|| Standing::of(job, places, &mut queues, &cluster.nodes));
        places
            .iter()
            .for_each(|place| queues[*place].add(job, standing));
    }

    let precedence = precedence(cluster, &queues);
    let mut held_for_heads = HashMap::default();
    for &place in &precedence {
        queues[place].find_head(place, &cluster.nodes, &mut held_for_heads);
    }

    let (total, by_partition) = count_idle_cpus(&idle_nodes, &queues, &held_for_heads, |node| {
        let mut places = places_of(&node.row.partitions);
        places.sort_by_key(|place| precedence.iter().position(|first| first == place));
        places
    });
    for (queue, idle) in queues.iter_mut().zip(by_partition) {
        queue.idle = idle;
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

/// The idle CPUs of the cluster, and of each partition. Each of `idle_nodes` comes with a number for its shape.
/// `places_of` gives a node's partitions in their order of precedence.
fn count_idle_cpus(
    idle_nodes: &[(&Node, usize)],
    queues: &[PartitionQueue],
    held_for_heads: &HashMap<&str, Place>,
    places_of: impl Fn(&Node) -> Vec<Place>,
) -> (IdleCpus, Vec<IdleCpus>) {
    let mut total = IdleCpus::default();
    let mut by_partition = vec![IdleCpus::default(); queues.len()];
    let mut judged = HashMap::default();
    for &(node, shape) in idle_nodes {
        let kind = (shape, node.held.cpus, node.held.memory_mib, &node.row.gres);
        let judgements = judged.entry(kind).or_insert_with(|| {
            let judge = |place: Place| (place, queues[place].work.demand.judge(node));
            places_of(node).into_iter().map(judge).collect::<Vec<_>>()
        });
        let name = &*node.row.name;
        // Among partitions with the same cause, this picks the one that has precedence.
        let wanted = judgements
            .iter()
            .map(|(place, judgement)| (judgement.of(node), Some(*place)))
            .min_by_key(|(cause, _)| *cause);
        let (cause, wanted_by) = wanted.unwrap_or((Idle::Unwanted, None));
        let head_of = held_for_heads.get(name).copied();
        let cause = final_cause(node, cause, head_of.is_some());
        let held_for = head_of.or(wanted_by);

        let cpus = idle_cpus(node);
        *cause.part(&mut total) += cpus;
        for (place, _) in judgements.iter() {
            let is_held_elsewhere = cause == Idle::Held && held_for != Some(*place);
            let cause = if is_held_elsewhere {
                Idle::HeldElsewhere
            } else {
                cause
            };
            *cause.part(&mut by_partition[*place]) += cpus;
        }
    }
    (total, by_partition)
}

/// The partitions in the order in which their jobs get a node that they share. Those with jobs that found no room
/// come first, then those of a higher tier, then that of the job that is first in line.
fn precedence(cluster: &Cluster, queues: &[PartitionQueue]) -> Vec<Place> {
    let tiers: Vec<_> = cluster
        .partitions
        .values()
        .map(|row| row.priority_tier)
        .collect();
    let mut places: Vec<Place> = (0..queues.len()).collect();
    places.sort_by_key(|&place| {
        let queue = &queues[place];
        let first_in_line = queue.work.heads.first().map(|job| turn(job));
        (
            !queue.contended,
            Reverse(tiers[place]),
            first_in_line.is_none(),
            first_in_line,
        )
    });
    places
}

/// Why a node's free CPUs are idle, given what the waiting jobs make of them.
fn final_cause(node: &Node, by_demand: Idle, is_held_for_head: bool) -> Idle {
    let is_stranded = matches!(by_demand, Idle::NoGpus | Idle::NoMemory) && node.held.cpus > 0;
    // Later releases also plan a node that is partly in use, for the very job that lacks its memory or GPUs.
    let is_planned = node.has(node_flag::PLANNED) && !is_stranded;
    if node.is_reserved() {
        Idle::Reserved
    } else if is_held_for_head || is_planned {
        Idle::Held
    } else {
        by_demand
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

impl Standing {
    /// Also tells the job's partitions what it wants.
    fn of<'a>(
        job: &'a Job,
        places: &[Place],
        queues: &mut [PartitionQueue<'a>],
        nodes: &'a Nodes,
    ) -> Self {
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
            if competes {
                work.demand.add(&job.request, nodes);
            }
        }
        if competes && reason == "Resources" {
            Standing::First
        } else {
            Standing::Ready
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

    /// Finds the job that is first in line, and enters the nodes whose free CPUs wait for it in `held`, under this
    /// partition's `place`. A node that is there already stays with the partition that has it.
    fn find_head(
        &mut self,
        place: Place,
        all_nodes: &'a Nodes,
        held: &mut HashMap<&'a str, Place>,
    ) {
        for job in &self.work.heads {
            let need = Need::of(&job.request);
            let placement = Placement::of(&job.request, all_nodes);
            let mut nodes = self.work.nodes.clone();
            nodes.retain(|node| {
                node.takes_jobs()
                    && !node.is_reserved()
                    && !placement.excludes(node)
                    && need.has_room(node, Room::Installed)
            });
            if !placement.fit(&need, &nodes, Room::Installed).fits() {
                continue;
            }
            // Until backfill has chosen its nodes, any that suit it may be the ones.
            let planned = job.estimate.as_ref().map_or("", |plan| &plan.1);
            if !planned.is_empty() {
                let planned = HostList::lenient(planned);
                nodes.retain(|node| planned.contains(&node.row.name));
            } else if placement.wants_only_named(&need) {
                nodes.retain(|node| placement.names(node));
            }
            nodes.retain(|node| {
                // CPUs that are enough for it, but useless without the node's memory or GPUs, are stranded instead.
                let gathering = |lack| matches!(lack, Resource::Cpus | Resource::Nodes);
                idle_cpus(node) > 0
                    && !held.contains_key(&*node.row.name)
                    && (need.has_room(node, Room::Free)
                        || need.lacks(node, Room::Free).any(gathering))
            });
            held.extend(nodes.iter().map(|node| (&*node.row.name, place)));
            self.head = (!nodes.is_empty()).then_some(Head {
                job,
                nodes: nodes.len() as u32,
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
                .or_insert_with(|| need.fit(&[], shapes, Room::Installed).fits())
    }
}
