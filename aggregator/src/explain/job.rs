//! One waiting job's place in line, and its fit on the nodes.

use std::sync::Arc;

use spulse_proto::{ingest::ReservationRow, v1::SimilarWaits};

use super::{
    fit::{Fit, Need, Room},
    is_pending,
    placement::Placement,
    turn,
};
use crate::{
    live::{Cluster, Size, arrival},
    model::{Cause, HostList, Job, Node, words::count},
};

/// Fewer starts than this say nothing of the next.
const SIMILAR_JOBS: usize = 5;
const JOBS_AHEAD: usize = 5;

/// A question about one waiting job.
pub struct Inquiry<'a> {
    /// The whole cluster. What keeps a job waiting does not depend on who asks.
    pub cluster: &'a Cluster,
    /// The cluster without the partitions, reservations and associations that the answer must not describe.
    pub visible: &'a Cluster,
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
    pub(super) placement: Placement<'a>,
    /// The nodes that it may be given, whatever their state.
    pub(super) nodes: Vec<&'a Node>,
    /// Those that it may be given now.
    pub(super) open: Vec<&'a Node>,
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

    /// The reservations that are not the job's own, and that have begun or would before its time is up. The one that
    /// begins first comes first.
    pub(super) fn rival_reservations(&self) -> Vec<&'a ReservationRow> {
        let job_end = match self.job.request.time_limit_minutes {
            Some(minutes) => self.now + i64::from(minutes) * 60,
            None => i64::MAX,
        };
        let mut rows: Vec<_> = self
            .cluster
            .reservations
            .values()
            .map(|row| &**row)
            .collect();
        rows.retain(|row| {
            row.name != self.job.owner.reservation
                && row.end_time > self.now
                && row.start_time < job_end
        });
        rows.sort_by_key(|row| row.start_time);
        rows
    }

    /// Takes out the nodes that a reservation keeps from the job.
    pub(super) fn remove_reserved(&self, nodes: &mut Vec<&Node>, reservation: &ReservationRow) {
        let listed = HostList::lenient(&reservation.node_list);
        let has_begun = reservation.start_time <= self.now;
        nodes.retain(|node| {
            // Once it has begun, Slurm marks the nodes of which it has all cores.
            let has_only_some_cores = has_begun && !node.is_reserved();
            has_only_some_cores || !listed.contains(&node.row.name)
        });
    }

    /// Those of `nodes` that are in service, and that reservations leave to the job.
    fn open_nodes(&self, nodes: &[&'a Node]) -> Vec<&'a Node> {
        let mut open = nodes.to_vec();
        open.retain(|node| node.takes_jobs());
        if self.job.owner.reservation.is_empty() {
            open.retain(|node| !node.is_reserved());
            for reservation in self.rival_reservations() {
                self.remove_reserved(&mut open, reservation);
            }
        } else if let Some(own) = self.reservation().filter(|own| !own.flags.contains("FLEX")) {
            let listed = HostList::lenient(&own.node_list);
            open.retain(|node| listed.admits(&node.row.name));
        }
        open
    }

    fn prospect(&self, partition: &String) -> Prospect<'a> {
        let job = self.job;
        let need = self.need();
        let placement = Placement::of(&job.request, &self.cluster.nodes);
        let members = self.cluster.nodes.iter();
        let mut nodes: Vec<_> = members
            .filter(|node| node.row.partitions.contains(partition))
            .collect();
        let member_count = nodes.len() as u32;
        nodes.retain(|node| !placement.excludes(node));
        let open = self.open_nodes(&nodes);
        let ever = placement.fit(&need, &nodes, Room::Installed);
        let now = placement.fit(&need, &open, Room::Free);

        let is_ready = |job: &Job| {
            is_pending(job)
                && Cause::of(&job.reason).is_ready()
                && !super::is_permanent(&job.reason)
        };
        let mut figures = spulse_proto::v1::Prospect {
            partition: partition.clone(),
            rank: is_ready(job).into(),
            nodes: member_count,
            fits_now: now.fits(),
            fits_ever: ever.fits(),
            room: describe_room(&need, partition, member_count, &now, &ever),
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
            figures.overtaken = self.overtakers(partition);
        }
        Prospect {
            figures,
            ahead,
            placement,
            nodes,
            open,
            ever,
            now,
        }
    }

    /// The jobs that were submitted after this one became eligible, and have started in a partition.
    pub fn overtakers(&self, partition: &str) -> u64 {
        let starts = self.cluster.starts.in_partition(partition);
        starts
            .filter(|start| start.arrival() > arrival(self.job))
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

/// Says how many nodes a job needs, and how many of a partition's `members` have room for it.
fn describe_room(need: &Need, partition: &str, members: u32, now: &Fit, ever: &Fit) -> String {
    let (fit, when) = if ever.fits() {
        (now, "now")
    } else {
        (ever, "even when empty")
    };
    let with_room = match fit.nodes {
        0 => "none has".into(),
        1 => "1 has".into(),
        nodes => format!("{nodes} have"),
    };
    let needed = count(need.min_nodes(), "node");
    let or_more = if need.may_use_more_than(need.min_nodes() as usize) {
        " or more"
    } else {
        ""
    };
    let found = if fit.lacks_named_node {
        format!("A node that it names has no room {when}")
    } else if !fit.fits() && fit.nodes >= need.min_nodes() {
        format!(
            "Of the {members} in {partition}, {with_room} room for a part of it, but there is no room for all of it {when}"
        )
    } else if members < need.min_nodes() {
        format!("The partition {partition} has {}", count(members, "node"))
    } else {
        format!("Of the {members} in {partition}, {with_room} room {when}")
    };
    format!("It needs {needed}{or_more}. {found}.")
}
