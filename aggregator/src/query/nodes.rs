//! The nodes: their totals and their list.

use std::{collections::BTreeMap, hash::Hash};

use spulse_proto::v1::{
    self, ListNodesRequest, ListNodesResponse, NodeFilter, NodeTotals, NodeTotalsRequest,
    NodeTotalsResponse,
};

use super::{
    Query, Result, Sight, Viewer, freshness,
    group::{Dimension, Groups, totals_by},
    jobs::check_length,
    matches, matches_any,
    page::page,
};
use crate::model::{HostList, Node, gpu, node_flag, without_suffix};

/// sinfo's short words for states, with their long ones. The other short words are the names of `NodeState`.
const SHORT_STATES: [(&str, &str); 12] = [
    ("boot", "reboot"),
    ("canc_r", "cancel_reboot"),
    ("drng", "draining"),
    ("failg", "failing"),
    ("futr", "future"),
    ("npc", "perfctrs"),
    ("plnd", "planned"),
    ("pow_dn", "power_down"),
    ("pow_up", "power_up"),
    ("powered_dn", "powered_down"),
    ("powring_dn", "powering_down"),
    ("unk", "unknown"),
];

/// States that `sinfo -t` takes by name, but shows at most as a suffix, as in `idle~`.
const FLAG_STATES: [(&str, u32); 6] = [
    ("cloud", node_flag::CLOUD),
    ("no_respond", node_flag::NOT_RESPONDING),
    ("power_down", node_flag::POWER_DOWN_REQUESTED),
    ("powered_down", node_flag::POWERED_DOWN),
    ("powering_down", node_flag::POWERING_DOWN),
    ("powering_up", node_flag::POWERING_UP),
];

const DIMENSIONS: &[(&str, Dimension<Node>)] = &[
    ("cluster", Dimension::Cluster),
    ("state", Dimension::One(|node| node.state.name())),
    ("status", Dimension::One(Node::status)),
    ("features", Dimension::One(|node| &node.features)),
    ("partition", Dimension::One(|node| &node.partition)),
    (
        "each_partition",
        Dimension::Each(|node| &node.row.partitions),
    ),
];

impl Query {
    pub fn node_totals(
        &self,
        viewer: &Viewer,
        request: NodeTotalsRequest,
    ) -> Result<NodeTotalsResponse> {
        let sights = self.sights(viewer, request.scope.as_ref())?;
        if request
            .filter
            .as_ref()
            .is_some_and(|filter| !filter.names.is_empty())
        {
            sights
                .iter()
                .try_for_each(|sight| sight.access.nodes.require())?;
        }
        let filters_by_partition = request
            .filter
            .as_ref()
            .is_some_and(|filter| !filter.partitions.is_empty());
        let groups_by_partition = request
            .group_by
            .iter()
            .any(|name| name == "partition" || name == "each_partition");
        if filters_by_partition || groups_by_partition {
            for sight in &sights {
                sight.access.partition_names.require()?;
            }
        }
        let passes = filter(request.filter)?;
        let mut groups = Groups::<_, NodeTotals>::new(&request.group_by, DIMENSIONS)?;
        for sight in &sights {
            for node in sight.nodes().filter(|node| passes(node)) {
                groups.add(&sight.name, node, |totals| totals.add(&totals_of(node)));
            }
        }
        let rows = groups
            .finish()
            .map(|(group, totals)| NodeTotals { group, ..totals })
            .collect();
        Ok(NodeTotalsResponse {
            rows,
            freshness: freshness(&sights),
        })
    }

    pub fn nodes(&self, viewer: &Viewer, request: ListNodesRequest) -> Result<ListNodesResponse> {
        let sights = self.sights(viewer, request.scope.as_ref())?;
        let passes = &filter(request.filter)?;
        let (nodes, next_page_token) = page(
            &sights,
            (request.page_size, &request.page_token),
            |sight, from| {
                sight.access.nodes.require()?;
                Ok(sight
                    .state
                    .nodes
                    .starting_at(from.unwrap_or_default())
                    .filter(|node| passes(node)))
            },
            |node| node.row.name.clone(),
            Sight::node,
        )?;
        Ok(ListNodesResponse {
            nodes,
            next_page_token,
            freshness: freshness(&sights),
        })
    }
}

impl Sight {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.state.nodes.iter()
    }

    /// Totals of the nodes, where a node counts under each key that `keys` gives it.
    pub fn nodes_by<'a, Keys>(
        &'a self,
        keys: impl Fn(&'a Node) -> Keys,
    ) -> BTreeMap<Keys::Item, NodeTotals>
    where
        Keys: IntoIterator<Item: Hash + Ord>,
    {
        totals_by(self.nodes(), keys, |totals: &mut NodeTotals, node| {
            totals.add(&totals_of(node))
        })
    }

    /// A node as the API shows it.
    pub fn node(&self, node: &Node) -> v1::Node {
        let row = &node.row;
        let gres = row.gres.iter().map(|gres| v1::NodeGres {
            name: gres.name.clone(),
            r#type: gres.r#type.clone(),
            total: gres.total,
            used: gpu::in_use(gres),
        });
        v1::Node {
            cluster: self.name.to_string(),
            name: row.name.clone(),
            state: node.state.name().into(),
            status: node.status().into(),
            flags: node.flags().map(str::to_owned).collect(),
            partitions: row.partitions.clone(),
            features: row.active_features.clone(),
            cpus: Some(node.cpus()),
            gpus: Some(node.gpus()),
            memory_mib: Some(node.memory_mib()),
            gres: gres.collect(),
            cpu_load: node.cpu_load(),
            free_memory_mib: row.free_memory_mib,
            scratch_mib: row.scratch_mib.into(),
            reason: String::from_utf8_lossy(&row.reason).into(),
            reason_user: row.reason_user.clone(),
            reason_time: row.reason_time,
            boot_time: row.boot_time,
        }
    }
}

fn totals_of(node: &Node) -> NodeTotals {
    let (cpus, gpus, memory_mib) = (
        Some(node.cpus()),
        Some(node.gpus()),
        Some(node.memory_mib()),
    );
    NodeTotals {
        group: Vec::new(),
        nodes: 1,
        cpus,
        gpus,
        memory_mib,
    }
}

fn filter(filter: Option<NodeFilter>) -> Result<impl Fn(&Node) -> bool> {
    let NodeFilter {
        names,
        partitions,
        states,
        features,
    } = filter.unwrap_or_default();
    check_length(&[&partitions, &states, &features])?;
    let names = HostList::of(&names).map_err(tonic::Status::invalid_argument)?;
    let states: Vec<_> = states.iter().map(|state| long_state(state)).collect();
    let wanted_flags = FLAG_STATES
        .iter()
        .filter(|(name, _)| states.iter().any(|state| state == name))
        .fold(0, |flags, (_, flag)| flags | flag);
    Ok(move |node: &Node| {
        let words = [
            node.state.name(),
            node.status(),
            without_suffix(node.status()),
        ];
        names.admits(&node.row.name)
            && matches_any(&partitions, &node.row.partitions)
            && matches_any(&features, &node.row.active_features)
            && (node.has(wanted_flags) || words.iter().any(|word| matches(&states, word)))
    })
}

/// A typed node state in lower case, and spelt out if it is one of [`SHORT_STATES`].
fn long_state(typed: &str) -> String {
    let state = typed.to_lowercase();
    match SHORT_STATES.iter().find(|(short, _)| *short == state) {
        Some((_, long)) => (*long).to_owned(),
        None => state,
    }
}
