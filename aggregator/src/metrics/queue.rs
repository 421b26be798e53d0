//! The jobs that Slurm holds.

use std::collections::BTreeMap;

use spulse_proto::v1::{NodeTotals, PartitionStatus, QueueTotals};

use super::{Exposition, Scrape, sum};
use crate::model::{NodeState, gpu};

const STATES: [&str; 11] = [
    "PENDING",
    "RUNNING",
    "SUSPENDED",
    "CANCELLED",
    "COMPLETING",
    "COMPLETED",
    "CONFIGURING",
    "FAILED",
    "TIMEOUT",
    "PREEMPTED",
    "NODE_FAIL",
];

/// What a family counts: its word in names, its words in help, and its figure.
pub(super) type Measure = (&'static str, &'static str, fn(&QueueTotals) -> u64);
pub(super) const JOBS: Measure = ("jobs", "Jobs", |totals| totals.jobs);
pub(super) const CPUS: Measure = ("cpus", "CPUs of the jobs", |totals| totals.cpus);
pub(super) const GPUS: Measure = ("gpus", "GPUs of the jobs", |totals| totals.gpus);
const NODES: Measure = ("nodes", "Nodes of the jobs", |totals| totals.nodes);

pub(super) fn standard(out: &mut Exposition) {
    out.topic("Standard: queue");
    let groups: Vec<_> = out.scrapes.iter().map(by_state).collect();
    let in_state = |index: usize, state: &'static str| {
        let from_state = groups[index].range((state, ["", "", ""])..);
        from_state
            .take_while(move |((own, _), _)| *own == state)
            .map(|((_, labels), totals)| (labels, totals))
    };
    for (prefix, (_, what, figure)) in [("queue", JOBS), ("cores", CPUS)] {
        for state in STATES {
            let name = format!("slurm_{prefix}_{}", state.to_lowercase());
            let labels = &["user", "partition", "reason"][..if state == "PENDING" { 3 } else { 2 }];
            out.gauge(
                &name,
                labels,
                &format!("{what} that squeue shows as {state}."),
                |_, series| {
                    in_state(series.index, state)
                        .for_each(|(key, totals)| series.put(&key[..labels.len()], figure(totals)));
                },
            );
        }
    }
    for ((word, what, figure), state) in [
        (JOBS, "PENDING"),
        (JOBS, "RUNNING"),
        (JOBS, "SUSPENDED"),
        (CPUS, "RUNNING"),
    ] {
        let name = format!("slurm_user_{word}_{}", state.to_lowercase());
        out.gauge(
            &name,
            &["user"],
            &format!("{what} that squeue shows as {state}, by user."),
            |scrape, series| {
                let users = in_state(series.index, state).filter(|_| scrape.by_user);
                for (user, value) in sum(users.map(|(key, totals)| (key[0], figure(totals)))) {
                    series.put(&[user], value);
                }
            },
        );
    }
}

/// By state, then user, partition and, while pending, reason.
fn by_state(scrape: &Scrape) -> BTreeMap<(&str, [&str; 3]), QueueTotals> {
    scrape.sight.jobs_by(|cell| {
        let user = if scrape.by_user {
            &*cell.owner.user
        } else {
            ""
        };
        [(
            cell.shown(),
            [
                user,
                scrape.partition(&cell.partition),
                if cell.is_pending() { &cell.reason } else { "" },
            ],
        )]
    })
}

pub(super) fn partitions(out: &mut Exposition) {
    out.topic("Partitions");
    type Part = fn(&PartitionStatus) -> &Option<QueueTotals>;
    let (pending, running): (Part, Part) = (
        |partition| &partition.pending,
        |partition| &partition.running,
    );
    let mut each_partition =
        |name: String, help: String, part: Part, figure: fn(&QueueTotals) -> u64| {
            out.gauge(&name, &["partition"], &help, |scrape, series| {
                for partition in scrape.partitions() {
                    series.put(
                        &[&partition.name],
                        part(partition).as_ref().map_or(0, figure),
                    );
                }
            });
        };
    for (word, what, figure) in [JOBS, CPUS, GPUS, NODES] {
        let help =
            format!("{what} that wait for the partition. A job counts in each that it may run in.");
        each_partition(
            format!("slurm_partition_{word}_pending"),
            help,
            pending,
            figure,
        );
    }
    for (word, what, figure) in [JOBS, CPUS, GPUS] {
        let help =
            format!("{what} that run in the partition, whichever others their nodes are in.");
        each_partition(
            format!("slurm_partition_{word}_running"),
            help,
            running,
            figure,
        );
    }
    let largest: [Measure; 3] = [
        ("cpus", "CPUs", |totals| totals.largest_cpus.into()),
        ("gpus", "GPUs", |totals| totals.largest_gpus.into()),
        ("nodes", "nodes", |totals| totals.largest_nodes.into()),
    ];
    for (word, what, figure) in largest {
        let help = format!("The most {what} that any one job waiting for the partition asks for.");
        each_partition(
            format!("slurm_partition_largest_pending_{word}"),
            help,
            pending,
            figure,
        );
    }

    let help = "1 if the partition takes and starts jobs.";
    out.gauge(
        "slurm_partition_up",
        &["partition"],
        help,
        |scrape, series| {
            scrape
                .partitions()
                .iter()
                .for_each(|partition| series.put(&[&partition.name], partition.state == "UP"));
        },
    );
    let help = "Nodes by state. A node counts in each of its partitions.";
    out.gauge(
        "slurm_partition_nodes",
        &["partition", "state"],
        help,
        |scrape, series| {
            let nodes = scrape.sight.nodes_by(|node| {
                node.row
                    .partitions
                    .iter()
                    .map(|name| (&**name, node.state.name()))
            });
            for partition in scrape.partitions() {
                for state in NodeState::NAMES {
                    series.put(
                        &[&partition.name, state],
                        nodes
                            .get(&(&*partition.name, state))
                            .map_or(0, |all| all.nodes),
                    );
                }
            }
        },
    );
    let powered: Vec<_> = out.scrapes.iter().map(nodes_on).collect();
    for (word, help, kinds) in [
        (
            "on",
            "Nodes that are on: neither powered down, powering down nor booting.",
            &[true, false][..],
        ),
        (
            "available",
            "Those of them that respond and are not down, drained or failing.",
            &[true],
        ),
    ] {
        out.gauge(
            &format!("slurm_partition_nodes_{word}"),
            &["partition"],
            help,
            |scrape, series| {
                for partition in scrape.partitions() {
                    let totals = kinds
                        .iter()
                        .filter_map(|&kind| powered[series.index].get(&(&*partition.name, kind)));
                    series.put(&[&partition.name], totals.map(|all| all.nodes).sum::<u64>());
                }
            },
        );
    }
    let help = "CPUs of the partition's nodes: allocated (to any partition's jobs), idle or other.";
    out.gauge(
        "slurm_partition_cpus",
        &["partition", "state"],
        help,
        |scrape, series| {
            for partition in scrape.partitions() {
                let cpus = partition
                    .nodes
                    .as_ref()
                    .and_then(|nodes| nodes.cpus)
                    .unwrap_or_default();
                cpus.parts()
                    .into_iter()
                    .for_each(|(state, cpus)| series.put(&[&partition.name, state], cpus));
            }
        },
    );
    let help = "GPUs of the partition's nodes by type: allocated, idle or other.";
    out.gauge(
        "slurm_partition_gpus",
        &["partition", "type", "state"],
        help,
        |scrape, series| {
            let gpus = scrape.sight.nodes().flat_map(|node| {
                node.row
                    .gres
                    .iter()
                    .filter(|gres| gres.name == "gpu")
                    .flat_map(move |gres| {
                        let parts = node.split(gpu::in_use(gres), gres.total).parts();
                        let partitions = node.row.partitions.iter();
                        partitions.flat_map(move |name| {
                            parts.map(|(state, gpus)| ([name.as_str(), &gres.r#type, state], gpus))
                        })
                    })
            });
            sum(gpus)
                .into_iter()
                .for_each(|(labels, gpus)| series.put(&labels, gpus));
        },
    );
}

/// The nodes that are on, by partition and by whether they take jobs.
fn nodes_on(scrape: &Scrape) -> BTreeMap<(&str, bool), NodeTotals> {
    scrape.sight.nodes_by(|node| {
        let on = node.is_powered_on();
        let available = node.takes_jobs();
        node.row
            .partitions
            .iter()
            .filter(move |_| on)
            .map(move |name| (&**name, available))
    })
}
