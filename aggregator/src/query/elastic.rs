//! Nodes by power state, and their cost.

use spulse_proto::{
    ingest::{self, notice::What},
    v1::{
        CloudError, ElasticCluster, ElasticNode, ElasticRequest, ElasticResponse, NodeCost,
        NotifyRequest, PowerCounts,
    },
};
use tonic::Status;

use super::{Query, Result, Sight, Viewer, freshness};
use crate::{
    live::{Life, Phase},
    model::{HostList, now_ms},
};

pub const OPERATIONS: [&str; 3] = ["create", "destroy", "list"];
const MESSAGE_BYTES: usize = 500;
const NODES_BYTES: usize = 16 << 10;

impl Query {
    pub fn elastic(&self, viewer: &Viewer, request: ElasticRequest) -> Result<ElasticResponse> {
        let sights = self.sights(viewer, request.scope.as_ref())?;
        let clusters = sights.iter().map(|sight| {
            let lives = sight
                .state
                .elastic
                .lives()
                .filter(|_| request.list_nodes && sight.access.nodes.0);
            let nodes = lives
                .filter(|(_, life)| life.phase() != Phase::Off)
                .map(|(name, life)| ElasticNode {
                    name: name.to_string(),
                    phase: life.phase().name().into(),
                    cloud: life.cloud,
                    idle_seconds: sight.idle_seconds(life),
                    uptime_seconds: sight.uptime_seconds(life),
                    hourly_price: life.hourly_price(),
                });
            let mut cluster = ElasticCluster {
                nodes: nodes.collect(),
                ..sight.elastic()
            };
            // A provider's words can hold account names and the like, so they are for those who run the cluster.
            if *viewer != Viewer::Admin {
                cluster
                    .errors
                    .iter_mut()
                    .for_each(|error| error.message.clear());
            }
            cluster
        });
        Ok(ElasticResponse {
            clusters: clusters.collect(),
            freshness: freshness(&sights),
        })
    }

    /// Checks a script's report, and gives its cluster and what to log there.
    pub fn notices(&self, request: NotifyRequest) -> Result<(String, Vec<What>)> {
        let named: Vec<_> = Some(request.cluster)
            .filter(|name| !name.is_empty())
            .into_iter()
            .collect();
        let Ok([(cluster, _)]) = <[_; 1]>::try_from(self.clusters(&Viewer::Admin, &named)?) else {
            return Err(Status::failed_precondition(
                "name the cluster, since not exactly one has reported",
            ));
        };
        let mut notices: Vec<_> = request.quota.map(What::Quota).into_iter().collect();
        if let Some(CloudError {
            operation,
            nodes,
            quota,
            mut message,
            ..
        }) = request.error
        {
            if !OPERATIONS.contains(&&*operation) {
                return Err(Status::invalid_argument(
                    "the operation must be create, destroy or list",
                ));
            }
            if nodes.len() > NODES_BYTES {
                return Err(Status::invalid_argument(
                    "the nodes take over 16 KiB; write them as a host list",
                ));
            }
            nodes
                .parse::<HostList>()
                .map_err(Status::invalid_argument)?;
            while message.len() > MESSAGE_BYTES {
                message.pop();
            }
            notices.push(What::Error(ingest::CloudError {
                time: now_ms() / 1000,
                operation,
                nodes,
                quota,
                message,
            }));
        }
        if notices.is_empty() {
            return Err(Status::invalid_argument(
                "a report holds an error or a quota",
            ));
        }
        Ok((cluster.to_string(), notices))
    }
}

impl Sight {
    /// Without the list of nodes.
    pub fn elastic(&self) -> ElasticCluster {
        let (elastic, totals) = (&self.state.elastic, &self.state.elastic.totals);
        let mut counts = [PowerCounts::default(); 2];
        for (_, life) in elastic.lives() {
            let counts = &mut counts[usize::from(life.cloud)];
            counts.max += 1;
            counts.alive += u32::from(life.phase().is_alive());
            counts.allocated += u32::from(life.phase() == Phase::Allocated);
            counts.booting += u32::from(life.phase() == Phase::Booting);
        }
        let errors = totals
            .latest_errors
            .iter()
            .cloned()
            .map(|error| CloudError {
                time: error.time,
                operation: error.operation,
                nodes: if self.access.node_history.0 {
                    error.nodes
                } else {
                    String::new()
                },
                quota: error.quota,
                message: error.message,
            });
        let (total_boots, [hourly, hourly_idle, hourly_max]) =
            (totals.boots.counts.iter().sum(), elastic.hourly());
        let cost = NodeCost {
            hourly,
            hourly_idle,
            hourly_max,
            total: totals.cost,
            total_idle: totals.idle_cost,
            unpriced_nodes: elastic.unpriced_nodes(),
            total_unpriced_seconds: totals.unpriced_seconds,
        };
        ElasticCluster {
            cluster: self.name.to_string(),
            fixed: Some(counts[0]),
            cloud: Some(counts[1]),
            quota: totals.quota,
            quota_wait: elastic.waits_for_quota(self.time),
            total_idle_seconds: totals.idle_seconds,
            total_boots,
            mean_boot_seconds: (total_boots > 0)
                .then(|| totals.boots.sum as f64 / total_boots as f64),
            total_boot_failures: totals.boot_failures,
            total_errors: OPERATIONS
                .map(|name| (name.into(), totals.errors.get(name).copied().unwrap_or(0)))
                .into(),
            errors: errors.collect(),
            cost: (!elastic.prices().prices.is_empty() || totals.cost > 0.0).then_some(cost),
            nodes: Vec::new(),
        }
    }

    pub fn idle_seconds(&self, life: &Life) -> Option<u64> {
        (life.phase() == Phase::Idle).then(|| (self.known_time() - life.since).max(0) as u64)
    }

    pub fn uptime_seconds(&self, life: &Life) -> Option<u64> {
        life.phase()
            .is_alive()
            .then(|| (self.known_time() - life.up_since).max(0) as u64)
    }
}
