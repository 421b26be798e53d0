//! One waiting job's place in line, and its fit on the nodes.

use std::sync::Arc;

use spulse_proto::{ingest::ReservationRow, v1::SimilarWaits};

use super::{
    fit::{Fit, Need, Room, is_usable},
    is_pending,
    queue::is_reserved,
    turn,
};
use crate::{
    live::{Cluster, Size, arrival},
    model::{Cause, HostList, Job, Node},
};

/// Fewer starts than this say nothing of the next.
const SIMILAR_JOBS: usize = 5;
const JOBS_AHEAD: usize = 5;

/// A question about one waiting job.
pub struct Inquiry<'a> {
    pub cluster: &'a Cluster,
    pub job: &'a Job,
    pub now: i64,
    /// Whether the answer may tell of another job, of an account's usage, and of single nodes.
    pub shows_job: &'a dyn Fn(&Job) -> bool,
    pub shows_account: &'a dyn Fn(&str) -> bool,
    pub shows_nodes: bool,
}

/// The job's prospects in one partition.
pub struct Prospect<'a> {
    /// Without the jobs ahead.
    pub figures: spulse_proto::v1::Prospect,
    pub ahead: Vec<&'a Arc<Job>>,
    /// The nodes that it may be given, whatever their state.
    pub(super) nodes: Vec<(&'a Node, u32)>,
    /// Those that it may be given now.
    pub(super) open: Vec<(&'a Node, u32)>,
    pub(super) ever: Fit<'a>,
    pub(super) now: Fit<'a>,
}

impl<'a> Inquiry<'a> {
    pub fn prospects(&self) -> Vec<Prospect<'a>> {
        self.job
            .owner
            .partitions
            .iter()
            .map(|partition| self.prospect(partition))
            .collect()
    }

    pub(super) fn need(&self) -> Need<'a> {
        Need::of(&self.job.request)
    }

    pub(super) fn reservation(&self) -> Option<&'a ReservationRow> {
        self.cluster
            .reservations
            .get(&*self.job.owner.reservation)
            .map(|row| &**row)
    }

    fn prospect(&self, partition: &String) -> Prospect<'a> {
        let (job, request) = (self.job, &self.job.request);
        let members: Vec<_> = self
            .cluster
            .nodes
            .iter()
            .filter(|node| node.row.partitions.contains(partition))
            .collect();
        let excluded = HostList::lenient(&request.excluded_nodes);
        let nodes: Vec<_> = members
            .iter()
            .filter(|node| !excluded.contains(&node.row.name))
            .map(|node| (*node, 1))
            .collect();

        let required = HostList::lenient(&request.required_nodes);
        // Nodes that it names are all that it gets, if they are as many as it needs.
        let only_those = members
            .iter()
            .filter(|node| required.contains(&node.row.name))
            .count()
            >= request.nodes.max(1) as usize;
        let reserved = self
            .reservation()
            .map(|row| HostList::lenient(&row.node_list))
            .unwrap_or_default();
        let open = nodes.iter().copied().filter(|(node, _)| {
            is_usable(node)
                && (!only_those || required.contains(&node.row.name))
                && if job.owner.reservation.is_empty() {
                    !is_reserved(node)
                } else {
                    reserved.admits(&node.row.name)
                }
        });
        let open: Vec<_> = open.collect();
        let (ever, now) = (
            self.need().fit(&nodes, Room::Installed),
            self.need().fit(&open, Room::Free),
        );

        let is_ready = |job: &Job| {
            is_pending(job)
                && Cause::of(&job.reason).is_ready()
                && !super::is_permanent(&job.reason)
        };
        let mut figures = spulse_proto::v1::Prospect {
            partition: partition.clone(),
            rank: is_ready(job).into(),
            nodes: members.len() as u32,
            nodes_fit_now: now.nodes,
            nodes_fit_ever: ever.nodes,
            ..Default::default()
        };
        let mut ahead: Vec<&Arc<Job>> = Vec::new();
        for other in self
            .cluster
            .jobs
            .iter()
            .filter(|other| is_ready(other) && other.owner.partitions.contains(partition))
        {
            figures.ready_jobs += u64::from(other.tasks);
            if figures.rank > 0 && turn(other) < turn(job) {
                figures.rank += u64::from(other.tasks);
                figures.cpus_ahead += u64::from(other.tasks) * u64::from(other.row.cpus);
                if (self.shows_job)(other) {
                    ahead.insert(
                        ahead.partition_point(|first| turn(first) < turn(other)),
                        other,
                    );
                    ahead.truncate(JOBS_AHEAD);
                }
            }
        }
        if figures.rank > 0 {
            figures.overtaken = self.overtakers(partition, 0);
        }
        Prospect {
            figures,
            ahead,
            nodes,
            open,
            ever,
            now,
        }
    }

    /// The later jobs that have started in a partition since a time.
    pub fn overtakers(&self, partition: &str, since: i64) -> u64 {
        let starts = self.cluster.starts.in_partition(partition);
        starts
            .filter(|start| start.time >= since && start.arrival() > arrival(self.job))
            .count() as u64
    }

    pub fn similar(&self) -> Option<SimilarWaits> {
        let (size, owner) = (Size::of(self.job), &self.job.owner);
        let starts = owner
            .partitions
            .iter()
            .flat_map(|partition| self.cluster.starts.like(partition, size));
        let mut waits: Vec<_> = starts.map(|start| u64::from(start.wait_seconds)).collect();
        waits.sort_unstable();
        let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1];
        (waits.len() >= SIMILAR_JOBS).then(|| SimilarWaits {
            like: format!("{} in {}", size.words(), owner.partition),
            jobs: waits.len() as u32,
            median_seconds: percentile(50),
            p90_seconds: percentile(90),
        })
    }
}
