//! The nodes that a job names with `--nodelist`, and those that it rules out with `--exclude`.
//!
//! A job gets every node that it names, and others only if those are not enough. So a job that waits for a named node
//! has no use for free CPUs elsewhere.

use spulse_proto::ingest::Request;

use super::fit::{Fit, Need, Resource, Room, Shortage};
use crate::{
    live::Nodes,
    model::{HostList, Node},
};

pub(super) struct Placement<'a> {
    /// The nodes that the job must have, sorted by name.
    named: Vec<&'a Node>,
    excluded: HostList,
}

impl<'a> Placement<'a> {
    pub fn of(request: &Request, nodes: &'a Nodes) -> Self {
        let required = HostList::lenient(&request.required_nodes);
        let names = required.names().take(nodes.len());
        let mut named: Vec<_> = names.filter_map(|name| nodes.get(&name)).collect();
        named.sort_by_key(|node| &node.row.name);
        named.dedup_by_key(|node| &node.row.name);
        Placement {
            named,
            excluded: HostList::lenient(&request.excluded_nodes),
        }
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
        self.excluded.contains(&node.row.name)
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
