//! The nodes that a job names with `--nodelist`, and those that it rules out with `--exclude`.
//!
//! A job gets every node that it names, and others only if those are not enough. So a job that waits for a named node
//! has no use for free CPUs elsewhere. From Slurm 23.02, a list with more nodes than the job needs is a choice instead:
//! it names no node, and rules out all that are not on it.

use std::collections::BTreeMap;

use spulse_proto::ingest::Request;

use super::fit::{Fit, Need, Resource, Room, Shortage};
use crate::{
    live::Nodes,
    model::{HostList, Node},
};

pub(super) struct Placement<'a> {
    /// The nodes that the job must have, sorted by name.
    named: Vec<&'a Node>,
    /// The nodes that it must choose among. Empty if it may have any.
    choice: HostList,
    excluded: HostList,
}

impl<'a> Placement<'a> {
    pub fn of(request: &Request, nodes: &'a Nodes) -> Self {
        let listed = HostList::lenient(&request.required_nodes);
        let needed = request.nodes.max(1) as usize;
        let mut found = BTreeMap::new();
        let names = listed.names().take(nodes.len());
        for node in names.filter_map(|name| nodes.get(&name)) {
            found.insert(&node.row.name, node);
            if found.len() > needed {
                break;
            }
        }
        let (named, choice) = if found.len() > needed {
            (Vec::new(), listed)
        } else {
            (found.into_values().collect(), HostList::default())
        };
        Placement {
            named,
            choice,
            excluded: HostList::lenient(&request.excluded_nodes),
        }
    }

    pub fn is_choice(&self) -> bool {
        !self.choice.is_empty()
    }

    pub fn named(&self) -> &[&'a Node] {
        &self.named
    }

    pub fn names(&self, node: &Node) -> bool {
        let found = self
            .named
            .binary_search_by_key(&&node.row.name, |named| &named.row.name);
        found.is_ok()
    }

    pub fn excludes(&self, node: &Node) -> bool {
        self.excluded.contains(&node.row.name) || !self.choice.admits(&node.row.name)
    }

    /// Whether the job has no use for other nodes now: those that it names are enough, or it waits for one of them.
    pub fn wants_only_named(&self, need: &Need<'a>) -> bool {
        if self.named.is_empty() {
            return false;
        }
        let waits_for_named = self
            .named
            .iter()
            .any(|node| !need.has_room(node, Room::Free));
        waits_for_named
            || !need.may_use_more_than(self.named.len())
            || self.fit(need, &self.named, Room::Free).fits()
    }

    /// How the job fares if it may choose among `nodes`, none of which it excludes.
    pub fn fit(&self, need: &Need<'a>, nodes: &[&Node], room: Room) -> Fit<'a> {
        let (named, others): (Vec<&Node>, Vec<&Node>) =
            nodes.iter().partition(|node| self.names(node));
        if named.len() < self.named.len() {
            let shortage = Shortage {
                resource: Resource::Nodes,
                text: "it names a node that it may not use".into(),
            };
            return Fit::lacking_named_node(vec![shortage]);
        }
        if let Some(node) = named.iter().find(|node| !need.has_room(node, room)) {
            return Fit::lacking_named_node(need.shortages_of_named(node, room));
        }
        let others: Vec<_> = others.into_iter().map(|node| (node, 1)).collect();
        need.fit(&named, &others, room)
    }
}
