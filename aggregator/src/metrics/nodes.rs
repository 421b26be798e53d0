//! Nodes and their GPUs.

use spulse_proto::v1::Capacity;

use super::{Exposition, Scrape, exposition::Labels};
use crate::model::{Node, NodeState, gpu};

const NODE_LABELS: &[&str] = &["node", "status", "partition"];

type Part = (&'static str, &'static str, fn(Capacity) -> u64);
const ALLOC: Part = ("alloc", "that jobs hold", |capacity| capacity.allocated);
const IDLE: Part = ("idle", "that are free to be used", |capacity| capacity.idle);
const OTHER: Part = (
    "other",
    "that are unallocated on a down or drained node",
    |capacity| capacity.other,
);
const TOTAL: Part = ("total", "installed", |capacity| capacity.total);

pub(super) fn standard(out: &mut Exposition) {
    out.topic("Standard: nodes");
    let groups: Vec<_> = out.scrapes.iter().map(counts_by_state).collect();
    for (index, state) in NodeState::NAMES.into_iter().chain(["total"]).enumerate() {
        let help = if state == "total" {
            "All nodes.".into()
        } else {
            format!("Nodes whose state is {state}.")
        };
        out.gauge(
            &format!("slurm_nodes_{state}"),
            &["partition", "active_feature_set"],
            &help,
            |_, series| {
                for (labels, counts) in &groups[series.index] {
                    series.put(
                        labels,
                        counts
                            .get(index)
                            .copied()
                            .unwrap_or_else(|| counts.iter().sum()),
                    );
                }
            },
        );
    }

    let row = |node: &Node| {
        (
            Labels::new(
                NODE_LABELS,
                &[&node.row.name, node.status(), &node.partition],
            ),
            [node.cpus(), node.memory_mib()],
        )
    };
    let rows: Vec<Vec<_>> = out
        .scrapes
        .iter()
        .map(|scrape| each_node(scrape).map(row).collect())
        .collect();
    out.gauge(
        "slurm_node_status",
        NODE_LABELS,
        "1 for the node's state as sinfo shows it.",
        |_, series| {
            rows[series.index]
                .iter()
                .for_each(|(labels, _)| series.put_shared(labels, true));
        },
    );
    let resources = [
        ("cpu", "CPUs", &[ALLOC, IDLE, OTHER, TOTAL][..]),
        ("mem", "MiB of memory", &[ALLOC, TOTAL]),
    ];
    for (resource, (word, what, parts)) in resources.into_iter().enumerate() {
        for (part, which, figure) in parts {
            out.gauge(
                &format!("slurm_node_{word}_{part}"),
                NODE_LABELS,
                &format!("{what} {which}."),
                |_, series| {
                    for (labels, capacities) in &rows[series.index] {
                        series.put_shared(labels, figure(capacities[resource]));
                    }
                },
            );
        }
    }

    let gpus: Vec<_> = out.scrapes.iter().map(all_gpus).collect();
    for (part, which, figure) in [ALLOC, IDLE, OTHER, TOTAL] {
        out.gauge(
            &format!("slurm_gpus_{part}"),
            &[],
            &format!("GPUs {which}."),
            |_, series| {
                series.put(&[], figure(gpus[series.index]));
            },
        );
    }
    out.gauge(
        "slurm_gpus_utilization",
        &[],
        "The share of GPUs that jobs hold; 0 with no GPUs.",
        |_, series| {
            let gpus = gpus[series.index];
            series.put(&[], gpus.allocated as f64 / gpus.total.max(1) as f64);
        },
    );
}

pub(super) fn details(out: &mut Exposition) {
    out.topic("Nodes");
    out.gauge(
        "slurm_node_flag",
        &["node", "flag"],
        "1 for each of Slurm's state flags that is set.",
        |scrape, series| {
            each_node(scrape).for_each(|node| {
                node.flags()
                    .for_each(|flag| series.put(&[&node.row.name, flag], true))
            });
        },
    );
    for (name, help, used) in [
        (
            "slurm_node_gres",
            "Generic resources installed, such as GPUs, MIG slices and shards.",
            false,
        ),
        (
            "slurm_node_gres_used",
            "Generic resources that jobs hold. A GPU counts if any of its shards or MPS shares is in use.",
            true,
        ),
    ] {
        out.gauge(name, &["node", "name", "type"], help, |scrape, series| {
            for node in each_node(scrape) {
                for gres in &node.row.gres {
                    series.put(
                        &[&node.row.name, &gres.name, &gres.r#type],
                        if used { gpu::in_use(gres) } else { gres.total },
                    );
                }
            }
        });
    }
    out.gauge(
        "slurm_node_cpu_load",
        &["node"],
        "The load average at the last ping.",
        |scrape, series| {
            for node in each_node(scrape) {
                node.cpu_load()
                    .into_iter()
                    .for_each(|load| series.put(&[&node.row.name], load));
            }
        },
    );
    let mut per_node = |name, help, figure: fn(&Node) -> Option<u64>| {
        out.gauge(name, &["node"], help, |scrape, series| {
            for node in each_node(scrape) {
                figure(node)
                    .into_iter()
                    .for_each(|value| series.put(&[&node.row.name], value));
            }
        });
    };
    per_node(
        "slurm_node_free_memory_bytes",
        "Free memory at the last ping.",
        |node| Some(node.row.free_memory_mib? << 20),
    );
    per_node(
        "slurm_node_scratch_bytes",
        "The size of the scratch disk (TmpDisk), where there is one.",
        |node| Some(u64::from(node.row.scratch_mib) << 20).filter(|bytes| *bytes > 0),
    );
    let help =
        "When the node was given its reason for being down or drained, in seconds since the epoch.";
    out.gauge(
        "slurm_node_reason_timestamp_seconds",
        &["node", "reason"],
        help,
        |scrape, series| {
            for node in each_node(scrape).filter(|node| !node.row.reason.is_empty()) {
                series.put(
                    &[&node.row.name, &String::from_utf8_lossy(&node.row.reason)],
                    node.row.reason_time,
                );
            }
        },
    );
    let help = "Times that a node went down or failed, other than for maintenance or a reboot.";
    out.counter("slurm_node_failures_total", &[], help, |scrape, series| {
        series.put(&[], scrape.sight.state.counters.node_failures);
    });
    let help = "Node-seconds spent in each state while the controller was heard from.";
    out.counter(
        "slurm_node_state_seconds_total",
        &["state"],
        help,
        |scrape, series| {
            for (state, seconds) in NodeState::NAMES
                .into_iter()
                .zip(scrape.sight.state.nodes.seconds_in_state)
            {
                series.put(&[state], seconds);
            }
        },
    );
}

/// Empty where the per-node families are switched off.
pub(super) fn each_node(scrape: &Scrape) -> impl Iterator<Item = &Node> {
    scrape.sight.nodes().take_while(|_| scrape.by_node)
}

fn counts_by_state(scrape: &Scrape) -> Vec<([&str; 2], [u64; NodeState::NAMES.len()])> {
    let mut groups: Vec<([&str; 2], _)> = Vec::new();
    let nodes = scrape.sight.nodes_by(|node| {
        [(
            scrape.partition(&node.partition),
            &*node.features,
            node.state,
        )]
    });
    for ((partition, features, state), totals) in nodes {
        let labels = [
            partition,
            if features.is_empty() {
                "null"
            } else {
                features
            },
        ];
        if groups.last().is_none_or(|(last, _)| *last != labels) {
            groups.push((labels, [0; NodeState::NAMES.len()]));
        }
        groups
            .last_mut()
            .into_iter()
            .for_each(|(_, counts)| counts[state as usize] = totals.nodes);
    }
    groups
}

fn all_gpus(scrape: &Scrape) -> Capacity {
    let mut gpus = Capacity::default();
    scrape.sight.nodes().for_each(|node| gpus.add(node.gpus()));
    gpus
}
