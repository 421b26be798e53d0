//! Whether a request fits on nodes.
//!
//! A job needs a least amount of each resource on every node that it gets, and a total over all of them. So the nodes
//! with room for that least amount are picked first, and then their totals are added up. Where Slurm weighs what we do
//! not see, this errs towards "fits", so that what it calls short is short.

use std::cmp::Reverse;

use spulse_proto::ingest::{Gres, Request};

use super::features::has_features;
use crate::model::{Node, words};

/// The part of a request that decides where it fits, but for the nodes that it names or excludes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Need<'a> {
    min_nodes: u32,
    max_nodes: u32,
    cpus: u32,
    /// The job takes a node's CPUs in multiples of this.
    cpus_per_task: u32,
    /// The least CPUs and memory on each node.
    node_cpus: u32,
    node_memory_mib: u64,
    memory_per_cpu_mib: u64,
    takes_all_memory: bool,
    scratch_mib: u32,
    features: &'a str,
    gres: &'a [Gres],
    gres_per_node: &'a [Gres],
    gres_per_task: &'a [Gres],
    exclusive: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Room {
    Free,
    /// As if nothing ran.
    Installed,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resource<'a> {
    Features,
    Scratch,
    Cpus,
    Memory,
    /// All of a node's memory, which a job takes if it has `--mem=0`, or no amount at all and no GPUs.
    AllMemory,
    Gres(&'a Gres),
    Nodes,
}

/// Some nodes, each with the number of nodes that are like it.
pub(super) type Counted<'n> = [(&'n Node, u32)];

/// How a request fares on some nodes.
pub(super) struct Fit<'a> {
    /// The nodes that have room for the least that it needs on each. 0 if it lacks a named node.
    pub nodes: u32,
    /// A node that it names has no room for it, or may not be used.
    pub lacks_named_node: bool,
    /// Empty if it fits.
    pub short: Vec<Shortage<'a>>,
}

pub(super) struct Shortage<'a> {
    pub resource: Resource<'a>,
    /// A clause, as in "it needs 1 node with 8 CPUs, and the most on any is 4 CPUs".
    pub text: String,
}

impl<'a> Fit<'a> {
    pub fn lacking_named_node(short: Vec<Shortage<'a>>) -> Self {
        Fit {
            nodes: 0,
            lacks_named_node: true,
            short,
        }
    }

    pub fn fits(&self) -> bool {
        self.short.is_empty()
    }
}

impl<'a> Need<'a> {
    pub fn of(request: &'a Request) -> Self {
        let min_nodes = request.nodes.max(1);
        let max_nodes = most_nodes(request).max(min_nodes);
        // Slurm may have rounded the CPUs up to whole cores, and they then say nothing of the tasks.
        let divides_cpus =
            |cpus_per_task: &u32| request.cpus.checked_rem(*cpus_per_task) == Some(0);
        let cpus_per_task = Some(request.cpus_per_task)
            .filter(divides_cpus)
            .unwrap_or(1);
        let least_cpus = if max_nodes == 1 {
            request.cpus
        } else {
            cpus_per_task
        };
        let node_cpus = least_cpus.max(request.cpus_per_node);
        let memory_for_cpus = request.memory_per_cpu_mib.saturating_mul(node_cpus.into());
        let node_memory_mib = request.memory_per_node_mib.max(memory_for_cpus);
        // With --mem-per-gpu or DefMemPerGPU, Slurm leaves the other amounts at 0.
        let memory_may_follow_gpus =
            !request.memory_given && request.gres.iter().any(|gres| gres.name == "gpu");
        Need {
            min_nodes,
            max_nodes,
            cpus: request.cpus,
            cpus_per_task,
            node_cpus,
            node_memory_mib,
            takes_all_memory: node_memory_mib == 0 && !memory_may_follow_gpus,
            memory_per_cpu_mib: request.memory_per_cpu_mib,
            scratch_mib: request.scratch_per_node_mib,
            features: &request.features,
            gres: &request.gres,
            gres_per_node: &request.gres_per_node,
            gres_per_task: &request.gres_per_task,
            exclusive: request.exclusive,
        }
    }

    pub fn min_nodes(&self) -> u32 {
        self.min_nodes
    }

    pub fn may_use_more_than(&self, nodes: usize) -> bool {
        self.max_nodes as usize > nodes
    }

    /// What each node must have of a resource.
    fn of_each_node(&self, resource: Resource) -> u64 {
        match resource {
            Resource::Features => (!self.features.is_empty()).into(),
            Resource::Scratch => self.scratch_mib.into(),
            Resource::Cpus => self.node_cpus.into(),
            Resource::Memory => self.node_memory_mib,
            Resource::AllMemory => self.takes_all_memory.into(),
            Resource::Nodes => self.exclusive.into(),
            Resource::Gres(gres) if self.max_nodes == 1 => gres.count,
            Resource::Gres(gres) => {
                let given =
                    count_in(self.gres_per_node, gres).or(count_in(self.gres_per_task, gres));
                // A total of one kind needs one on each node. With several kinds, a node may lack some.
                given.unwrap_or((self.gres.len() == 1).into())
            }
        }
    }

    /// How much of a resource a node can give.
    fn offer(&self, node: &Node, resource: Resource, room: Room) -> u64 {
        match resource {
            Resource::Features => has_features(self.features, &node.row.available_features).into(),
            Resource::Scratch => node.row.scratch_mib.into(),
            Resource::Cpus => room.left(node.row.effective_cpus.into(), node.held.cpus),
            Resource::Memory => room.left(node.row.memory_mib, node.held.memory_mib),
            Resource::AllMemory => room.left(1, node.held.memory_mib),
            Resource::Nodes => room.left(1, node.held.cpus),
            Resource::Gres(wanted) => offer_of_gres(node, wanted, room),
        }
    }

    fn resources(&self) -> impl Iterator<Item = Resource<'a>> + use<'a> {
        let plain = [
            Resource::Cpus,
            Resource::Memory,
            Resource::AllMemory,
            Resource::Nodes,
            Resource::Scratch,
            Resource::Features,
        ];
        plain
            .into_iter()
            .chain(self.gres.iter().map(Resource::Gres))
    }

    /// The resources of which a node has less than the job needs on each.
    pub fn lacks(&self, node: &Node, room: Room) -> impl Iterator<Item = Resource<'a>> {
        self.resources().filter(move |resource| {
            let wanted = self.of_each_node(*resource);
            wanted > 0 && self.offer(node, *resource, room) < wanted
        })
    }

    pub fn has_room(&self, node: &Node, room: Room) -> bool {
        self.lacks(node, room).next().is_none()
    }

    /// The job must have the `named` nodes, which all have room for it, and may choose among the `others`.
    pub fn fit(&self, named: &[&Node], others: &Counted, room: Room) -> Fit<'a> {
        let mut fitting = others.to_vec();
        fitting.retain(|(node, _)| self.has_room(node, room));
        let nodes = named.len() as u32 + node_count(&fitting);
        let short = if nodes < self.min_nodes {
            let mut all = others.to_vec();
            all.extend(named.iter().map(|node| (*node, 1)));
            self.too_few_nodes(&all, nodes, room)
        } else {
            self.too_little_in_all(named, &fitting, room)
        };
        Fit {
            nodes,
            lacks_named_node: false,
            short,
        }
    }

    /// What a node that the job names is short of.
    pub fn shortages_of_named(&self, node: &Node, room: Room) -> Vec<Shortage<'a>> {
        let name = &node.row.name;
        let shortage = |resource| {
            let text = match resource {
                Resource::Nodes => format!("it needs {name} to itself, and other jobs run there"),
                _ => format!(
                    "it names {name}, which does not have {}",
                    self.on_each_node(resource, room)
                ),
            };
            Shortage { resource, text }
        };
        self.lacks(node, room).map(shortage).collect()
    }

    /// Names the resources that are short by themselves or, if none is, those that are short together.
    fn too_few_nodes(&self, nodes: &Counted, fitting: u32, room: Room) -> Vec<Shortage<'a>> {
        let all = node_count(nodes);
        let needed = words::count(self.min_nodes, "node");
        if all < self.min_nodes {
            return vec![Shortage {
                resource: Resource::Nodes,
                text: format!(
                    "it needs {needed}, and {} open to it",
                    only(all, "is", "are")
                ),
            }];
        }
        let nodes_with_enough = |resource| {
            let wanted = self.of_each_node(resource);
            let enough = nodes
                .iter()
                .filter(|(node, _)| self.offer(node, resource, room) >= wanted);
            enough.map(|(_, count)| count).sum::<u32>()
        };
        let mut scarce: Vec<_> = self
            .resources()
            .map(|resource| (resource, nodes_with_enough(resource)))
            .filter(|(_, enough)| *enough < all)
            .collect();
        let one_is_short = scarce.iter().any(|(_, enough)| *enough < self.min_nodes);
        if one_is_short {
            scarce.retain(|(_, enough)| *enough < self.min_nodes);
        }
        let shortage = |(resource, enough): (Resource<'a>, u32)| {
            let found = if !one_is_short {
                format!(
                    "{} that with all else that it needs",
                    only(fitting, "has", "have")
                )
            } else if enough == 0 && resource.is_an_amount() {
                let offers = nodes
                    .iter()
                    .map(|(node, _)| self.offer(node, resource, room));
                let most = self.amount(resource, offers.max().unwrap_or(0));
                format!("the most{} on any is {most}", room.word_for(resource))
            } else {
                format!("{} that", only(enough, "has", "have"))
            };
            let each = self.on_each_node(resource, room);
            let text = format!("it needs {needed} with {each}, and {found}");
            Shortage { resource, text }
        };
        scarce.into_iter().map(shortage).collect()
    }

    /// The resources of which the nodes with room have too little between them.
    fn too_little_in_all(
        &self,
        named: &[&Node],
        fitting: &Counted,
        room: Room,
    ) -> Vec<Shortage<'a>> {
        let total = |offer: &dyn Fn(&Node) -> u64| self.best_total(named, fitting, offer);
        let more_nodes_than_allowed = named.len() as u32 + node_count(fitting) > self.max_nodes;
        let (spread, suitable) = if more_nodes_than_allowed {
            (
                format!(" on at most {}", words::count(self.max_nodes, "node")),
                "the best such nodes",
            )
        } else {
            (String::new(), "the nodes that suit it")
        };

        let mut short = Vec::new();
        let gres = self
            .gres
            .iter()
            .map(|gres| (Resource::Gres(gres), gres.count));
        for (resource, wanted) in [(Resource::Cpus, self.cpus.into())].into_iter().chain(gres) {
            let found = total(&|node| self.offer(node, resource, room));
            if found < wanted {
                let wanted = self.amount(resource, wanted);
                let free = room.word_for(resource);
                let text = format!("it needs {wanted}{spread}, and {suitable} have {found}{free}");
                short.push(Shortage { resource, text });
            }
        }
        if !short.is_empty() {
            return short;
        }

        // There are enough CPUs, but some may be of no use to the job.
        let mut limits = vec![Resource::Cpus];
        if self.memory_per_cpu_mib > 0 {
            limits.push(Resource::Memory);
        }
        limits.extend(self.gres_per_task.iter().map(Resource::Gres));
        for (index, &resource) in limits.iter().enumerate() {
            if resource == Resource::Cpus && self.cpus_per_task == 1 {
                continue;
            }
            let usable = total(&|node| self.usable_cpus(node, &limits[..=index], room));
            if usable < self.cpus.into() {
                let cpus = words::count(self.cpus, "CPU");
                let condition = self.condition_on_cpus(resource);
                let text = format!(
                    "it needs {cpus}{spread}, {condition}, and {suitable} can give only {usable} that way"
                );
                return vec![Shortage { resource, text }];
            }
        }
        Vec::new()
    }

    /// The most that the job can get of something, from the named nodes and as many others as it may use.
    fn best_total(&self, named: &[&Node], others: &Counted, offer: &dyn Fn(&Node) -> u64) -> u64 {
        let mut total = named
            .iter()
            .map(|node| offer(node))
            .fold(0, u64::saturating_add);
        let mut nodes_left = self.max_nodes.saturating_sub(named.len() as u32);
        let mut offers: Vec<_> = others
            .iter()
            .map(|(node, count)| (offer(node), *count))
            .collect();
        offers.sort_by_key(|(offer, _)| Reverse(*offer));
        for (offer, count) in offers {
            let taken = count.min(nodes_left);
            nodes_left -= taken;
            total = total.saturating_add(offer.saturating_mul(taken.into()));
        }
        total
    }

    /// The CPUs of a node that make whole tasks, with what each task needs of these resources.
    fn usable_cpus(&self, node: &Node, limits: &[Resource], room: Room) -> u64 {
        let cpus_per_task = u64::from(self.cpus_per_task);
        let tasks_allowed_by = |&resource: &Resource| {
            let per_task = match resource {
                Resource::Cpus => cpus_per_task,
                Resource::Memory => self.memory_per_cpu_mib.saturating_mul(cpus_per_task),
                Resource::Gres(gres) => gres.count,
                Resource::Features | Resource::Scratch | Resource::AllMemory | Resource::Nodes => 0,
            };
            self.offer(node, resource, room).checked_div(per_task)
        };
        let tasks = limits
            .iter()
            .filter_map(tasks_allowed_by)
            .min()
            .unwrap_or(0);
        tasks * cpus_per_task
    }

    /// What ties the job's CPUs to a resource of the same node, as in "with 2 GPUs for each task".
    fn condition_on_cpus(&self, resource: Resource) -> String {
        match resource {
            Resource::Memory => format!(
                "with {} for each",
                self.amount(resource, self.memory_per_cpu_mib)
            ),
            Resource::Gres(gres) => {
                format!("with {} for each task", self.amount(resource, gres.count))
            }
            Resource::Cpus
            | Resource::Features
            | Resource::Scratch
            | Resource::AllMemory
            | Resource::Nodes => {
                format!("in tasks of {}", self.cpus_per_task)
            }
        }
    }

    /// What the job needs on each node, as in "8 CPUs free".
    fn on_each_node(&self, resource: Resource, room: Room) -> String {
        self.amount(resource, self.of_each_node(resource)) + room.word_for(resource)
    }

    fn amount(&self, resource: Resource, count: u64) -> String {
        match resource {
            Resource::Features => format!("the features {}", self.features),
            Resource::Scratch => format!("{} of scratch space", words::memory(count)),
            Resource::Cpus => words::count(count, "CPU"),
            Resource::Memory => format!("{} of memory", words::memory(count)),
            Resource::AllMemory => "all of its memory".into(),
            Resource::Nodes => "no other job".into(),
            Resource::Gres(gres) => {
                let counted = |noun| words::count(count, format!("{} {noun}", gres.r#type).trim());
                match &*gres.name {
                    "gpu" => counted("GPU"),
                    "shard" => counted("shard"),
                    name if gres.r#type.is_empty() => format!("{count} of {name}"),
                    name => format!("{count} of {name}:{}", gres.r#type),
                }
            }
        }
    }
}

impl Room {
    fn left(self, total: u64, used: u64) -> u64 {
        match self {
            Room::Free => total.saturating_sub(used),
            Room::Installed => total,
        }
    }

    /// " free" where only the free part of a resource counts, and otherwise nothing.
    fn word_for(self, resource: Resource) -> &'static str {
        let jobs_use_it_up = match resource {
            Resource::Cpus | Resource::Memory | Resource::AllMemory | Resource::Gres(_) => true,
            Resource::Features | Resource::Scratch | Resource::Nodes => false,
        };
        if self == Room::Free && jobs_use_it_up {
            " free"
        } else {
            ""
        }
    }
}

impl Resource<'_> {
    pub fn name(&self) -> &str {
        match self {
            Resource::Features => "features",
            Resource::Scratch => "scratch",
            Resource::Cpus => "cpus",
            Resource::Memory | Resource::AllMemory => "memory",
            Resource::Gres(gres) => &gres.name,
            Resource::Nodes => "nodes",
        }
    }

    /// False for what a node either has or lacks.
    fn is_an_amount(self) -> bool {
        match self {
            Resource::Scratch | Resource::Cpus | Resource::Memory | Resource::Gres(_) => true,
            Resource::Features | Resource::AllMemory | Resource::Nodes => false,
        }
    }
}

/// The most nodes that a job can be spread over. Each must get a task, and one of any GPUs that were asked for in all.
fn most_nodes(request: &Request) -> u32 {
    let gres_in_all = match &request.gres[..] {
        [only] if request.gres_per_node.is_empty() => only.count.try_into().unwrap_or(u32::MAX),
        _ => 0,
    };
    let limits = [request.max_nodes, request.tasks, gres_in_all];
    limits
        .into_iter()
        .filter(|limit| *limit > 0)
        .min()
        .unwrap_or(u32::MAX)
}

fn offer_of_gres(node: &Node, wanted: &Gres, room: Room) -> u64 {
    let suitable = node.row.gres.iter().filter(|own| {
        own.name == wanted.name && (wanted.r#type.is_empty() || own.r#type == wanted.r#type)
    });
    // A job's shards on a node all come from one GPU.
    let on_one_gpu = suitable
        .clone()
        .filter_map(|own| own.most_free_on_one_gpu)
        .max();
    match on_one_gpu {
        Some(free) if room == Room::Free => free,
        Some(_) | None => suitable
            .map(|own| room.left(own.total, own.used + own.blocked))
            .sum(),
    }
}

/// The count that a list has for the same name and type.
fn count_in(list: &[Gres], gres: &Gres) -> Option<u64> {
    let same = list
        .iter()
        .find(|own| own.name == gres.name && own.r#type == gres.r#type)?;
    Some(same.count)
}

fn node_count(nodes: &Counted) -> u32 {
    nodes.iter().map(|(_, count)| count).sum()
}

/// As in "none has", "only 1 has" and "only 2 have".
fn only(count: u32, singular: &str, plural: &str) -> String {
    match count {
        0 => format!("none {singular}"),
        1 => format!("only 1 {singular}"),
        _ => format!("only {count} {plural}"),
    }
}
