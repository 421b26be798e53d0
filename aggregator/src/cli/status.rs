//! `spulse status`

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{
    Capacity, ClusterStatus, Cycles, PartitionStatus, QueueTotals, StatusRequest,
};

use super::{
    connect::LiveArgs,
    output::{self, Format, Table, printable},
    words,
};
use crate::model::now_ms;

const REASONS_SHOWN: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    live: LiveArgs,
}

/// A row of `--format csv`.
#[derive(Default, serde::Serialize)]
struct PartitionRow {
    cluster: String,
    #[serde(flatten)]
    partition: PartitionStatus,
}

pub async fn run(Args { live }: Args) -> Result<()> {
    let clusters = live
        .connect()
        .await?
        .get_status(StatusRequest {
            scope: live.scope(),
        })
        .await?
        .into_inner()
        .clusters;
    if live.format == Format::Csv {
        output::warn_if_stale(
            &clusters
                .iter()
                .filter_map(|cluster| cluster.freshness.clone())
                .collect::<Vec<_>>(),
        );
        let rows = clusters.into_iter().flat_map(|status| {
            let cluster = status.freshness.unwrap_or_default().cluster;
            status
                .partitions
                .into_iter()
                .map(move |partition| PartitionRow {
                    cluster: cluster.clone(),
                    partition,
                })
        });
        return output::print(Format::Csv, &rows.collect::<Vec<_>>(), |_| Ok(()));
    }
    let now = live
        .scope()
        .map(|scope| scope.at_time)
        .filter(|at| *at > 0)
        .unwrap_or(now_ms() / 1000);
    output::print(live.format, &clusters, |out| {
        if clusters.is_empty() {
            writeln!(out, "Spulse is running, but {}.", words::NO_CLUSTER)?;
        }
        for (index, cluster) in clusters.iter().enumerate() {
            write!(out, "{}", if index == 0 { "" } else { "\n" })?;
            summary(out, cluster)?;
            if !cluster.partitions.is_empty() {
                writeln!(out)?;
                partitions(out, &cluster.partitions, now)?;
            }
        }
        Ok(())
    })
}

fn summary(out: &mut impl Write, cluster: &ClusterStatus) -> io::Result<()> {
    let freshness = cluster.freshness.clone().unwrap_or_default();
    let (name, version) = (
        printable(&freshness.cluster),
        printable(&cluster.slurm_version),
    );
    let busy = format!(
        "{:.1} of the {} CPUs that jobs hold are busy",
        cluster.cpu_load, cluster.cpu_slots
    );
    let in_use = match (cluster.reporting_nodes, cluster.cpu_slots) {
        (nodes, 0) => format!("{nodes} nodes report what jobs use"),
        (nodes, _) => format!("{busy}, as {nodes} nodes report"),
    };
    if freshness.controller == "absent" {
        return writeln!(out, "{name}: {}\n{in_use}", words::freshness(&freshness));
    }
    writeln!(
        out,
        "{name} (Slurm {version}): {}\n",
        words::freshness(&freshness)
    )?;

    let mut lines = Table::new(&["", ""]);
    let nodes = cluster.nodes.clone().unwrap_or_default();
    let by_state = list(
        cluster
            .nodes_by_state
            .iter()
            .map(|totals| format!("{} {}", totals.nodes, totals.group.concat())),
    );
    lines
        .text("Nodes")
        .value(format_args!("{}: {by_state}", nodes.nodes));
    let count: fn(u64) -> String = |count| count.to_string();
    for (name, capacity, unit) in [
        ("CPUs", nodes.cpus, count),
        ("GPUs", nodes.gpus, count),
        ("Memory", nodes.memory_mib, words::memory),
    ] {
        if let Some(Capacity {
            allocated,
            idle,
            other,
            total: total @ 1..,
        }) = capacity
        {
            let share = 100.0 * allocated as f64 / total as f64;
            let [allocated, total, idle, other] = [allocated, total, idle, other].map(unit);
            let text = format!(
                "{allocated} of {total} allocated ({share:.0}%), {idle} idle, {other} unavailable"
            );
            lines.text(name).text(&text);
        }
    }
    if cluster.reporting_nodes > 0 {
        lines.text("Real use").text(&in_use);
    }
    let jobs = |totals: &QueueTotals| format!("{} {}", totals.jobs, totals.group.concat());
    lines
        .text("Jobs")
        .text(&list(cluster.jobs_by_state.iter().map(jobs)).to_lowercase());
    if !cluster.pending_by_reason.is_empty() {
        let (shown, rest) = cluster
            .pending_by_reason
            .split_at(cluster.pending_by_reason.len().min(REASONS_SHOWN));
        let rest =
            Some(rest.iter().map(|totals| totals.jobs).sum::<u64>()).filter(|jobs| *jobs > 0);
        lines.text("Waiting on").text(&list(
            shown
                .iter()
                .map(jobs)
                .chain(rest.map(|jobs| format!("{jobs} other"))),
        ));
    }
    if let Some(main) = &cluster.scheduler {
        let queues = format!(
            "{} threads, {} queued for slurmdbd",
            main.server_threads, main.dbd_queue_size
        );
        lines
            .text("Scheduler")
            .value(format_args!("{}; {queues}", cycles(main.cycles.as_ref())));
    }
    if let Some(backfill) = &cluster.backfill {
        let starts = format!(
            "{} of {} starts",
            backfill.total_backfill_starts, backfill.total_starts
        );
        lines.text("Backfill").value(format_args!(
            "{}; {starts}",
            cycles(backfill.cycles.as_ref())
        ));
    }
    for (index, rpc) in cluster.top_rpcs.iter().enumerate() {
        let mean = words::microseconds(rpc.time_us / rpc.calls.max(1));
        lines
            .text(if index == 0 { "RPCs" } else { "" })
            .value(format_args!("{} {}, {mean} each", rpc.calls, rpc.name));
    }
    if cluster.events_dropped > 0 {
        lines.text("Dropped").value(format_args!(
            "{} events, by a full channel or spool",
            cluster.events_dropped
        ));
    }
    if !cluster.privacy.is_empty() {
        lines.text("Private").text(&cluster.privacy);
    }
    lines.write(out)
}

fn partitions(out: &mut impl Write, partitions: &[PartitionStatus], now: i64) -> io::Result<()> {
    let mut table = Table::new(&[
        "PARTITION",
        "STATE",
        ">NODES",
        ">CPUS",
        ">GPUS",
        ">RUNNING",
        ">PENDING",
        ">LONGEST WAIT",
    ]);
    for PartitionStatus {
        name,
        state,
        nodes,
        running,
        pending,
    } in partitions.iter().cloned()
    {
        let (nodes, running, pending) = (
            nodes.unwrap_or_default(),
            running.unwrap_or_default(),
            pending.unwrap_or_default(),
        );
        table
            .text(&name)
            .text(&state.to_lowercase())
            .value(nodes.nodes);
        table
            .text(&words::in_use(nodes.cpus))
            .text(&words::in_use(nodes.gpus))
            .value(running.jobs)
            .value(pending.jobs);
        table.text(&if pending.jobs > 0 {
            words::span(now - pending.oldest_submit_time)
        } else {
            "-".into()
        });
    }
    table.write(out)
}

fn cycles(cycles: Option<&Cycles>) -> String {
    match cycles {
        Some(Cycles {
            total: 1..,
            last_us,
            mean_us,
            mean_depth,
            ..
        }) => {
            let [last, mean] = [*last_us, *mean_us].map(words::microseconds);
            format!("last cycle {last}, mean {mean}, depth {mean_depth}")
        }
        _ => "no cycle yet".into(),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    Some(items.collect::<Vec<_>>().join(", "))
        .filter(|list| !list.is_empty())
        .unwrap_or("none".into())
}
