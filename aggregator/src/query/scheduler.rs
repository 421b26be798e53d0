//! The scheduling loops and the RPC tables.

use spulse_proto::{
    ingest::{self, Statistics},
    v1::{
        Backfill, BackfillRequest, BackfillResponse, Cycles, RpcTotals, RpcsRequest, RpcsResponse,
        Scheduler, SchedulerRequest, SchedulerResponse,
    },
};
use tonic::Status;

use super::{Query, Result, Sight, Viewer, freshness, jobs::check_length, matches};
use crate::live::{CycleCounters, RpcCounter, RpcTable, UNATTRIBUTED};

impl Query {
    pub fn scheduler(
        &self,
        viewer: &Viewer,
        request: SchedulerRequest,
    ) -> Result<SchedulerResponse> {
        let sights = self.sights(viewer, request.scope.as_ref())?;
        Ok(SchedulerResponse {
            rows: sights.iter().filter_map(Sight::scheduler).collect(),
            freshness: freshness(&sights),
        })
    }

    pub fn backfill(&self, viewer: &Viewer, request: BackfillRequest) -> Result<BackfillResponse> {
        let sights = self.sights(viewer, request.scope.as_ref())?;
        Ok(BackfillResponse {
            rows: sights.iter().filter_map(Sight::backfill).collect(),
            freshness: freshness(&sights),
        })
    }

    pub fn rpcs(&self, viewer: &Viewer, request: RpcsRequest) -> Result<RpcsResponse> {
        let sights = self.sights(viewer, request.scope.as_ref())?;
        check_length(&[&request.names])?;
        let mut rows = Vec::new();
        for sight in &sights {
            rows.extend(match request.group_by.as_str() {
                "" | "type" => sight.rpcs_by_type(),
                "user" => sight
                    .access
                    .jobs
                    .require_names()
                    .map(|()| sight.rpcs_by_user())?,
                other => {
                    return Err(Status::invalid_argument(format!(
                        "cannot group by {other:?}; use type or user"
                    )));
                }
            });
        }
        rows.retain(|row| matches(&request.names, &row.name));
        rows.sort_by_key(|row| std::cmp::Reverse(row.calls));
        Ok(RpcsResponse {
            rows,
            freshness: freshness(&sights),
        })
    }
}

impl Sight {
    pub fn scheduler(&self) -> Option<Scheduler> {
        let scheduling = &self.state.scheduling;
        let latest = scheduling.latest.as_ref()?;
        Some(Scheduler {
            cluster: self.name.to_string(),
            server_threads: latest.server_threads,
            agent_queue_size: latest.agent_queue_size,
            agents: latest.agents,
            agent_threads: latest.agent_threads,
            dbd_queue_size: latest.dbd_queue_size,
            cycles: Some(cycles(latest, latest.main.as_ref()?, &scheduling.main)),
        })
    }

    pub fn backfill(&self) -> Option<Backfill> {
        let scheduling = &self.state.scheduling;
        let latest = scheduling.latest.as_ref()?;
        let (now, totals) = (latest.backfill.as_ref()?, &scheduling.backfill);
        let partitions = || self.state.counters.partitions.values();
        Some(Backfill {
            cluster: self.name.to_string(),
            cycles: Some(cycles(latest, now, totals)),
            last_cycle_time: now.last_time,
            last_depth: now.last_depth,
            last_tried: now.last_tried,
            table_size: now.table_size,
            jobs_since_start: latest.backfilled_since_start.into(),
            jobs_since_reset: latest.backfilled_since_cycle.into(),
            heterogeneous_since_start: scheduling.heterogeneous_since_start,
            total_tried: totals.tried,
            total_queue_length: totals.queue_length,
            total_table_size: totals.table_size,
            total_backfill_starts: partitions().map(|partition| partition.backfilled).sum(),
            total_starts: partitions().map(|partition| partition.started).sum(),
        })
    }

    pub fn rpcs_by_type(&self) -> Vec<RpcTotals> {
        self.rpc_rows(&self.state.scheduling.rpcs_by_type)
    }

    /// Only of the users whose usage the viewer may see.
    pub fn rpcs_by_user(&self) -> Vec<RpcTotals> {
        let mut rows = self.rpc_rows(&self.state.scheduling.rpcs_by_user);
        rows.retain(|row| self.access.usage.shows_user(&row.name));
        rows
    }

    fn rpc_rows(&self, table: &RpcTable) -> Vec<RpcTotals> {
        let row = |(name, counter): (&str, &RpcCounter)| RpcTotals {
            cluster: self.name.to_string(),
            name: name.into(),
            calls: counter.calls.into(),
            time_us: counter.time_us,
            total_calls: counter.total_calls,
            total_us: counter.total_us,
        };
        let rest =
            Some((UNATTRIBUTED, &table.unattributed)).filter(|(_, rest)| rest.total_calls > 0);
        table
            .rows
            .iter()
            .map(|(name, counter)| (name.as_str(), counter))
            .chain(rest)
            .map(row)
            .collect()
    }
}

/// Means are whole numbers, rounded down as sdiag does.
fn cycles(latest: &Statistics, now: &ingest::Cycles, totals: &CycleCounters) -> Cycles {
    let mean = |sum: u64| sum.checked_div(now.count.into()).unwrap_or(0);
    let seconds = latest.time - latest.since_time;
    Cycles {
        last_us: now.last_us.into(),
        mean_us: mean(now.total_us),
        max_us: now.max_us.into(),
        per_minute: if seconds > 60 {
            u64::from(now.count) / (seconds / 60) as u64
        } else {
            0
        },
        mean_depth: mean(now.depth_sum.into()),
        queue_length: now.queue_length,
        total: totals.count,
        total_us: totals.total_us,
        total_depth: totals.depth,
        total_exits: totals.exits.clone(),
    }
}
