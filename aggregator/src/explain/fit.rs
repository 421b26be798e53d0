//! Whether a request fits on nodes. It errs towards "fits", so that what it calls short is short.

use std::cmp::Reverse;

use spulse_proto::ingest::{Gres, Request};

use crate::model::{Node, node_flag as flag, words};

/// The part of a request that decides where it fits, but for nodes that it names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Need<'a> {
    nodes: u32,
    max_nodes: u32,
    cpus: u32,
    /// The least on each node.
    node_cpus: u32,
    node_memory_mib: u64,
    scratch_mib: u32,
    features: &'a str,
    gres: &'a [Gres],
    gres_per_node: &'a [Gres],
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
    Gres(&'a Gres),
    Nodes,
}

/// How a request fares on some nodes.
pub(super) struct Fit<'a> {
    /// The nodes that have room for its share.
    pub nodes: u32,
    /// Empty if it fits.
    pub short: Vec<Shortage<'a>>,
}

pub(super) struct Shortage<'a> {
    pub resource: Resource<'a>,
    /// A clause, as in "it needs 8 CPUs on a node, and the most that one has is 4".
    pub text: String,
}

/// Whether a node may be given to a job outside reservations. One that is switched off would be switched on.
pub(super) fn is_usable(node: &Node) -> bool {
    !node.is_unavailable() && !node.has(flag::FAIL | flag::INVALID_REGISTRATION) && !is_silent(node)
}

fn is_silent(node: &Node) -> bool {
    node.has(flag::NOT_RESPONDING) && !node.has(flag::POWERING_UP | flag::POWERED_DOWN)
}

impl<'a> Need<'a> {
    pub fn of(request: &'a Request) -> Self {
        let alone = request.max_nodes == 1;
        let node_cpus = request
            .cpus_per_node
            .max(if alone { request.cpus } else { 1 });
        Need {
            nodes: request.nodes.max(1),
            max_nodes: request.max_nodes,
            cpus: request.cpus,
            node_cpus,
            node_memory_mib: request
                .memory_per_node_mib
                .max(request.memory_per_cpu_mib.saturating_mul(node_cpus.into())),
            scratch_mib: request.scratch_per_node_mib,
            features: &request.features,
            gres: &request.gres,
            gres_per_node: &request.gres_per_node,
            exclusive: request.exclusive,
        }
    }

    /// What each node must have of a resource.
    fn of_each_node(&self, resource: Resource) -> u64 {
        match resource {
            Resource::Features => (!self.features.is_empty()).into(),
            Resource::Scratch => self.scratch_mib.into(),
            Resource::Cpus => self.node_cpus.into(),
            Resource::Memory => self.node_memory_mib,
            Resource::Nodes => self.exclusive.into(),
            Resource::Gres(gres) if self.max_nodes == 1 => gres.count,
            Resource::Gres(gres) => {
                let same = self
                    .gres_per_node
                    .iter()
                    .find(|each| (&each.name, &each.r#type) == (&gres.name, &gres.r#type));
                same.map_or((self.gres.len() == 1).into(), |each| each.count)
            }
        }
    }

    fn offer(&self, node: &Node, resource: Resource, room: Room) -> u64 {
        let left = |total: u64, used| {
            if room == Room::Free {
                total.saturating_sub(used)
            } else {
                total
            }
        };
        match resource {
            Resource::Features => has_features(self.features, &node.row.available_features).into(),
            Resource::Scratch => node.row.scratch_mib.into(),
            Resource::Cpus => left(node.row.effective_cpus.into(), node.held.cpus),
            Resource::Memory => left(node.row.memory_mib, node.held.memory_mib),
            Resource::Nodes => left(1, node.held.cpus),
            Resource::Gres(wanted) => (node.row.gres.iter())
                .filter(|own| {
                    own.name == wanted.name
                        && (wanted.r#type.is_empty() || own.r#type == wanted.r#type)
                })
                .map(|own| left(own.total, own.used))
                .sum(),
        }
    }

    fn resources(&self) -> impl Iterator<Item = Resource<'a>> + use<'a> {
        let plain = [
            Resource::Cpus,
            Resource::Memory,
            Resource::Nodes,
            Resource::Scratch,
            Resource::Features,
        ];
        plain
            .into_iter()
            .chain(self.gres.iter().map(Resource::Gres))
    }

    /// What keeps its share off a node.
    pub fn lacks(&self, node: &Node, room: Room) -> impl Iterator<Item = Resource<'a>> {
        self.resources().filter(move |resource| {
            let wanted = self.of_each_node(*resource);
            wanted > 0 && self.offer(node, *resource, room) < wanted
        })
    }

    pub fn has_room(&self, node: &Node, room: Room) -> bool {
        self.lacks(node, room).next().is_none()
    }

    /// Each node comes with the number of nodes that are like it.
    pub fn fit(&self, nodes: &[(&Node, u32)], room: Room) -> Fit<'a> {
        let fitting: Vec<_> = nodes
            .iter()
            .copied()
            .filter(|(node, _)| self.has_room(node, room))
            .collect();
        let count = fitting.iter().map(|(_, count)| count).sum();
        let short = if count < self.nodes {
            self.too_few(nodes, count, room)
        } else {
            self.too_small(&fitting, room)
        };
        Fit {
            nodes: count,
            short,
        }
    }

    /// Names the resources that are short by themselves or, if none is, those that are short together.
    fn too_few(&self, nodes: &[(&Node, u32)], fitting: u32, room: Room) -> Vec<Shortage<'a>> {
        let all: u32 = nodes.iter().map(|(_, count)| count).sum();
        let needed = words::count(self.nodes, "node");
        if all < self.nodes {
            return vec![Shortage {
                resource: Resource::Nodes,
                text: format!("it needs {needed}, and may use {all}"),
            }];
        }
        let wanted = self
            .resources()
            .filter(|resource| self.of_each_node(*resource) > 0);
        let having = wanted.map(|resource| {
            let offers = nodes
                .iter()
                .map(|(node, count)| (self.offer(node, resource, room), *count));
            let enough = offers
                .clone()
                .filter(|(offer, _)| *offer >= self.of_each_node(resource));
            (
                resource,
                enough.map(|(_, count)| count).sum::<u32>(),
                offers.map(|(offer, _)| offer).max().unwrap_or(0),
            )
        });
        let having: Vec<_> = having.filter(|(_, enough, _)| *enough < all).collect();
        let alone = having.iter().any(|(_, enough, _)| *enough < self.nodes);
        let short = having
            .into_iter()
            .filter(|(_, enough, _)| !alone || *enough < self.nodes);
        let short = short.map(|(resource, enough, most)| {
            let fixed = matches!(
                resource,
                Resource::Features | Resource::Scratch | Resource::Nodes
            );
            let free = if room == Room::Free && !fixed {
                " free"
            } else {
                ""
            };
            let found = match resource {
                _ if !alone => {
                    format!("{enough} would do, but only {fitting} with the rest of what it needs")
                }
                _ if enough > 0 => format!("only {enough} would do"),
                Resource::Features | Resource::Nodes => "there is none".into(),
                _ => format!("the most{free} on any is {}", self.amount(resource, most)),
            };
            let each = self.amount(resource, self.of_each_node(resource));
            Shortage {
                resource,
                text: format!("it needs {needed} with {each}{free}, and {found}"),
            }
        });
        short.collect()
    }

    /// The resources of which the nodes that fit have too little between them.
    fn too_small(&self, fitting: &[(&Node, u32)], room: Room) -> Vec<Shortage<'a>> {
        let totals = [(Resource::Cpus, self.cpus.into())].into_iter();
        let totals = totals.chain(
            self.gres
                .iter()
                .map(|gres| (Resource::Gres(gres), gres.count)),
        );
        let short = totals.filter_map(|(resource, wanted)| {
            let mut offers: Vec<_> = fitting
                .iter()
                .map(|(node, count)| (self.offer(node, resource, room), *count))
                .collect();
            offers.sort_by_key(|(offer, _)| Reverse(*offer));
            let mut left = if self.max_nodes == 0 {
                u32::MAX
            } else {
                self.max_nodes
            };
            let found = offers.into_iter().fold(0u64, |found, (offer, count)| {
                let taken = count.min(left);
                left -= taken;
                found.saturating_add(offer.saturating_mul(taken.into()))
            });
            (found < wanted).then(|| {
                let within = Some(self.max_nodes).filter(|most| *most > 0);
                let within = within.map_or(String::new(), |most| {
                    format!(" on {}", words::count(most, "node"))
                });
                let free = if room == Room::Free { " free" } else { "" };
                let wanted = self.amount(resource, wanted);
                Shortage {
                    resource,
                    text: format!(
                        "it needs {wanted}{within}, and the nodes that suit it have {found}{free}"
                    ),
                }
            })
        });
        short.collect()
    }

    fn amount(&self, resource: Resource, count: u64) -> String {
        match resource {
            Resource::Features => format!("the features {}", self.features),
            Resource::Scratch => format!("{} of scratch space", words::memory(count)),
            Resource::Cpus => words::count(count, "CPU"),
            Resource::Memory => format!("{} of memory", words::memory(count)),
            Resource::Nodes => "no other job".into(),
            Resource::Gres(gres) if gres.name == "gpu" => {
                words::count(count, format!("{} GPU", gres.r#type).trim())
            }
            Resource::Gres(gres) => {
                format!(
                    "{count} of {}",
                    format!("{}:{}", gres.name, gres.r#type).trim_end_matches(':')
                )
            }
        }
    }
}

impl Resource<'_> {
    pub fn name(&self) -> &str {
        match self {
            Resource::Features => "features",
            Resource::Scratch => "scratch",
            Resource::Cpus => "cpus",
            Resource::Memory => "memory",
            Resource::Gres(gres) => &gres.name,
            Resource::Nodes => "nodes",
        }
    }
}

/// Evaluates a constraint from left to right, as Slurm does. With counts (`a*2`), any node may be among the rest.
fn has_features(constraint: &str, features: &[String]) -> bool {
    if constraint.contains('*') {
        return true;
    }
    // What is known so far, and whether the next term is joined to it by "and".
    let (mut outer, mut known) = (Vec::new(), (true, true));
    let join =
        |(so_far, and): (bool, bool), term: bool| if and { so_far && term } else { so_far || term };
    const SIGNS: [char; 7] = ['&', ',', '|', '(', ')', '[', ']'];
    for piece in constraint.split_inclusive(SIGNS) {
        let name = piece.trim_end_matches(SIGNS).trim();
        if !name.is_empty() {
            let has = features
                .iter()
                .any(|own| own == name.trim_start_matches('!'));
            known.0 = join(known, has != name.starts_with('!'));
        }
        match piece.chars().last() {
            Some('(' | '[') => outer.push(std::mem::replace(&mut known, (true, true))),
            Some(')' | ']') => known.0 = join(outer.pop().unwrap_or((true, true)), known.0),
            sign => known.1 = sign != Some('|'),
        }
    }
    known.0
}

#[cfg(test)]
mod tests {
    #[test]
    fn constraints_read_from_left_to_right() {
        let has = |constraint| super::has_features(constraint, &["a".into(), "b".into()]);
        for constraint in [
            "a",
            "a&b",
            "a,b",
            "x|b",
            "x&y|a",
            "a&(x|b)",
            "(x&a)|(a&b)",
            "[x|a]",
            "[x*2&y*1]",
            "!x&a",
        ] {
            assert!(has(constraint), "{constraint}");
        }
        for constraint in [
            "x",
            "a&x",
            "x|y",
            "a|x&y",
            "x&(a|b)",
            "(a|b)&(x|y)",
            "[x|y]",
            "!a",
            "ab",
        ] {
            assert!(!has(constraint), "{constraint}");
        }
    }
}
