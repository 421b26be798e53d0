//! A cluster on one screen.

use std::{cmp::Reverse, collections::BTreeMap, hash::Hash};

use spulse_proto::v1::{
    ClusterStatus, NodeTotals, PartitionStatus, QueueTotals, StatusRequest, StatusResponse,
};

use super::{Query, Result, Sight, Viewer, group::totals_by, privacy::Privacy};
use crate::{
    config::AccessConfig,
    live::Cell,
    model::{NodeState, job_state},
};

const TOP_RPCS: usize = 5;

/// The totals that all of a status is summed from, which take one pass over the queue and one over the nodes.
struct Parts<'a> {
    /// By state, reason and partitions, which are those of the cell beside them.
    jobs: Vec<(&'a Cell, QueueTotals)>,
    /// By state and partitions.
    nodes: BTreeMap<(NodeState, &'a str), NodeTotals>,
}

impl Query {
    pub fn status(&self, viewer: &Viewer, request: StatusRequest) -> Result<StatusResponse> {
        let config = self.config();
        let sights = self.sights(viewer, request.scope.as_ref())?;
        let clusters = sights.iter().map(|sight| sight.status(&config.access));
        Ok(StatusResponse {
            clusters: clusters.collect(),
        })
    }
}

impl Sight {
    fn status(&self, config: &AccessConfig) -> ClusterStatus {
        let parts = self.parts();
        let by_state = parts.nodes_by(|state, _| [state]);
        let mut nodes = NodeTotals::default();
        by_state.values().for_each(|totals| nodes.add(totals));
        let by_state = by_state.into_iter().map(|(state, totals)| NodeTotals {
            group: vec![state.name().into()],
            ..totals
        });
        let mut top_rpcs = self.rpcs_by_type();
        top_rpcs.retain(|rpc| rpc.calls > 0);
        top_rpcs.sort_by_key(|rpc| Reverse(rpc.calls));
        top_rpcs.truncate(TOP_RPCS);
        let mut load = super::Load::default();
        self.loads().iter().for_each(|(_, job)| load.add(job));
        ClusterStatus {
            freshness: Some(self.freshness.clone()),
            slurm_version: self.state.settings.slurm_version.clone(),
            nodes: Some(nodes),
            nodes_by_state: by_state.collect(),
            jobs_by_state: largest_first(
                parts.jobs_by(|cell| job_state::is_active(cell.state).then(|| cell.shown())),
            ),
            pending_by_reason: largest_first(
                parts.jobs_by(|cell| cell.is_pending().then_some(&*cell.reason)),
            ),
            partitions: self.partitions_from(&parts),
            scheduler: self.scheduler(),
            backfill: self.backfill(),
            top_rpcs,
            reporting_nodes: self.reporting_nodes().len() as u32,
            cpu_load: load.cpus_busy,
            cpu_slots: load.cpus_held as u64,
            events_dropped: self.latest.record.totals.events_dropped,
            privacy: Privacy::new(&self.name, &self.latest.state.settings, config).describe(),
        }
    }

    /// Every partition, where a job or node counts in each of its own.
    pub fn partitions(&self) -> Vec<PartitionStatus> {
        self.partitions_from(&self.parts())
    }

    fn parts(&self) -> Parts<'_> {
        let mut jobs = foldhash::HashMap::default();
        for cell in self.cells() {
            let key = (cell.state, &*cell.reason, &*cell.partition);
            jobs.entry(key)
                .or_insert_with(|| (cell, QueueTotals::default()))
                .1
                .add(&cell.totals);
        }
        Parts {
            jobs: jobs.into_values().collect(),
            nodes: self.nodes_by(|node| [(node.state, &*node.partition)]),
        }
    }

    fn partitions_from(&self, parts: &Parts) -> Vec<PartitionStatus> {
        let by_partition = |wanted: fn(&Cell) -> bool| {
            parts.jobs_by(move |cell| {
                cell.owner
                    .partitions
                    .iter()
                    .filter(move |_| wanted(cell))
                    .map(String::as_str)
            })
        };
        let (mut running, mut pending) = (
            by_partition(Cell::is_running),
            by_partition(Cell::is_pending),
        );
        let mut nodes = parts.nodes_by(|_, partitions| partitions.split(','));
        let partitions = self.state.partitions.values().map(|row| PartitionStatus {
            name: row.name.clone(),
            state: row.state.clone(),
            nodes: Some(nodes.remove(&*row.name).unwrap_or_default()),
            running: Some(running.remove(&*row.name).unwrap_or_default()),
            pending: Some(pending.remove(&*row.name).unwrap_or_default()),
        });
        partitions.collect()
    }
}

impl<'a> Parts<'a> {
    fn jobs_by<Keys>(&self, keys: impl Fn(&'a Cell) -> Keys) -> BTreeMap<Keys::Item, QueueTotals>
    where
        Keys: IntoIterator<Item: Hash + Ord>,
    {
        totals_by(
            self.jobs.iter(),
            |(cell, _)| keys(cell),
            |sum: &mut QueueTotals, (_, totals)| sum.add(totals),
        )
    }

    fn nodes_by<Keys>(
        &self,
        keys: impl Fn(NodeState, &'a str) -> Keys,
    ) -> BTreeMap<Keys::Item, NodeTotals>
    where
        Keys: IntoIterator<Item: Hash + Ord>,
    {
        totals_by(
            self.nodes.iter(),
            |(key, _)| keys(key.0, key.1),
            |sum: &mut NodeTotals, (_, totals)| sum.add(totals),
        )
    }
}

fn largest_first(groups: BTreeMap<&str, QueueTotals>) -> Vec<QueueTotals> {
    let mut rows: Vec<_> = groups
        .into_iter()
        .map(|(key, totals)| QueueTotals {
            group: vec![key.into()],
            ..totals
        })
        .collect();
    rows.sort_by_key(|row| Reverse(row.jobs));
    rows
}
