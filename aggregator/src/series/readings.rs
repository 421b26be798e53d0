//! The columns of a sample, read from the live state.

use std::collections::BTreeMap;

use spulse_proto::ingest::Totals;

use crate::{
    explain::diagnose,
    live::{Cell, Cluster, Phase},
    model::Node,
};

/// Spulse's own figures, which are no part of the cluster's state.
pub struct Own {
    pub totals: Totals,
    pub events_received: u64,
    pub sweep_period_ms: u64,
}

pub(super) enum Reading {
    Counter(BTreeMap<String, f64>),
    Level(BTreeMap<String, f64>),
}

type Readings = Vec<(&'static str, Reading)>;

pub(super) fn read(cluster: &Cluster, own: &Own) -> Readings {
    let mut out = Readings::new();
    queue(cluster, &mut out);
    nodes(cluster, &mut out);
    scheduler(cluster, &mut out);
    let elastic = &cluster.elastic.totals;
    let counters = [
        ("boot_failures", elastic.boot_failures as f64),
        ("cost", elastic.cost),
        ("cost_idle", elastic.idle_cost),
        ("lock_seconds", own.totals.lock_ns as f64 / 1e9),
        ("hook_seconds", own.totals.hook_ns as f64 / 1e9),
        ("hook_calls", own.totals.hook_calls as f64),
        ("events_received", own.events_received as f64),
        ("events_dropped", own.totals.events_dropped as f64),
    ];
    out.extend(counters.map(|(name, total)| (name, Reading::Counter(sum([("", total)])))));
    let unpriced_nodes = f64::from(cluster.elastic.unpriced_nodes());
    out.push((
        "nodes_unpriced",
        Reading::Level(sum([("", unpriced_nodes)])),
    ));
    out.push((
        "sweep_period",
        Reading::Level(sum([("", own.sweep_period_ms as f64 / 1e3)])),
    ));
    out
}

fn sum<'a>(values: impl IntoIterator<Item = (&'a str, f64)>) -> BTreeMap<String, f64> {
    let mut sums = foldhash::HashMap::<_, f64>::default();
    values
        .into_iter()
        .filter(|(_, value)| *value > 0.0)
        .for_each(|(label, value)| *sums.entry(label).or_default() += value);
    sums.into_iter()
        .map(|(label, value)| (label.to_owned(), value))
        .collect()
}

/// A value for the cluster and for each of some partitions, which are joined by commas.
fn spread(partitions: &str, value: u64) -> impl Iterator<Item = (&str, f64)> {
    partitions
        .split(',')
        .filter(|name| !name.is_empty())
        .chain([""])
        .map(move |label| (label, value as f64))
}

fn queue(cluster: &Cluster, out: &mut Readings) {
    let cells = || cluster.jobs.cells();
    let mut level = |name, wanted: fn(&Cell) -> bool, figure: fn(&Cell) -> u64| {
        let values = cells()
            .filter(|cell| wanted(cell))
            .flat_map(|cell| spread(&cell.partition, figure(cell)));
        out.push((name, Reading::Level(sum(values))));
    };
    level("jobs_pending", Cell::is_pending, |cell| cell.totals.jobs);
    level("jobs_running", Cell::is_running, |cell| cell.totals.jobs);
    level("cpus_pending", Cell::is_pending, |cell| cell.totals.cpus);
    level("gpus_pending", Cell::is_pending, |cell| cell.totals.gpus);
    let reasons = cells()
        .filter(|cell| cell.is_pending())
        .map(|cell| (&*cell.reason, cell.totals.jobs as f64));
    out.push(("pending_by_reason", Reading::Level(sum(reasons))));

    let mut counter = |name, figure: fn(&crate::live::PartitionCounters) -> u64| {
        let values = cluster
            .counters
            .partitions
            .iter()
            .flat_map(|(names, counters)| spread(names, figure(counters)));
        out.push((name, Reading::Counter(sum(values))));
    };
    counter("jobs_submitted", |counters| counters.submitted);
    counter("jobs_started", |counters| counters.started);
    counter("jobs_backfilled", |counters| counters.backfilled);
    counter("jobs_ended", |counters| counters.ended.values().sum());

    let diagnosis = diagnose(cluster);
    let waits = diagnosis
        .partitions
        .iter()
        .map(|(name, queue)| (*name, queue.longest_wait(cluster.time()) as f64));
    let longest = waits.clone().map(|(_, wait)| wait).fold(0.0, f64::max);
    out.push((
        "longest_wait",
        Reading::Level(sum(waits.chain([("", longest)]))),
    ));
    let mut idle = |name, figure: fn(&spulse_proto::v1::IdleCpus) -> u64| {
        let all = diagnosis
            .partitions
            .iter()
            .map(|(name, queue)| (*name, &queue.idle))
            .chain([("", &diagnosis.idle)]);
        out.push((
            name,
            Reading::Level(sum(all.map(|(label, idle)| (label, figure(idle) as f64)))),
        ));
    };
    idle("cpus_held", |idle| idle.held);
    idle("cpus_stranded", |idle| {
        idle.stranded_by_memory + idle.stranded_by_gpus
    });
    idle("cpus_unwanted", |idle| idle.unwanted);
}

fn nodes(cluster: &Cluster, out: &mut Readings) {
    let mut level = |name, figure: fn(&Node) -> u64| {
        out.push((
            name,
            Reading::Level(sum(cluster
                .nodes
                .iter()
                .flat_map(|node| spread(&node.partition, figure(node))))),
        ));
    };
    level("cpus_total", |node| node.cpus().total);
    level("cpus_allocated", |node| node.cpus().allocated);
    level("gpus_total", |node| node.gpus().total);
    level("gpus_allocated", |node| node.gpus().allocated);
    out.push((
        "nodes_by_state",
        Reading::Level(sum(cluster
            .nodes
            .iter()
            .map(|node| (node.state.name(), 1.0)))),
    ));
    let mut phases = |name, wanted: fn(Phase) -> bool| {
        let count = cluster
            .elastic
            .lives()
            .filter(|(_, life)| wanted(life.phase()))
            .count();
        out.push((name, Reading::Level(sum([("", count as f64)]))));
    };
    phases("nodes_alive", Phase::is_alive);
    phases("nodes_allocated", |phase| phase == Phase::Allocated);
    phases("nodes_booting", |phase| phase == Phase::Booting);
}

fn scheduler(cluster: &Cluster, out: &mut Readings) {
    let scheduling = &cluster.scheduling;
    let (main, backfill) = (&scheduling.main, &scheduling.backfill);
    let by_type = &scheduling.rpcs_by_type;
    let counters = [
        ("main_cycles", main.count as f64),
        ("main_seconds", main.total_us as f64 / 1e6),
        ("main_depth", main.depth as f64),
        ("backfill_cycles", backfill.count as f64),
        ("backfill_seconds", backfill.total_us as f64 / 1e6),
        ("backfill_depth", backfill.depth as f64),
        ("backfill_queue_length", backfill.queue_length as f64),
        (
            "rpcs",
            by_type
                .rows
                .values()
                .chain([&by_type.unattributed])
                .map(|row| row.total_calls as f64)
                .sum(),
        ),
    ];
    out.extend(counters.map(|(name, total)| (name, Reading::Counter(sum([("", total)])))));
    for (name, cycles) in [("main_exits", main), ("backfill_exits", backfill)] {
        out.push((
            name,
            Reading::Counter(sum(cycles
                .exits
                .iter()
                .map(|(exit, count)| (&**exit, *count as f64)))),
        ));
    }
    for (calls, time, table) in [
        ("rpcs_by_type", "rpc_time_by_type", by_type),
        ("rpcs_by_user", "rpc_time_by_user", &scheduling.rpcs_by_user),
    ] {
        let rows = table
            .rows
            .iter()
            .map(|(name, row)| (&**name, row))
            .chain([(crate::live::UNATTRIBUTED, &table.unattributed)]);
        out.push((
            calls,
            Reading::Counter(sum(rows
                .clone()
                .map(|(name, row)| (name, row.total_calls as f64)))),
        ));
        out.push((
            time,
            Reading::Counter(sum(
                rows.map(|(name, row)| (name, row.total_us as f64 / 1e6))
            )),
        ));
    }
    let latest = scheduling.latest.clone().unwrap_or_default();
    let levels = [
        ("server_threads", latest.server_threads),
        ("agent_queue", latest.agent_queue_size),
        ("dbd_queue", latest.dbd_queue_size),
    ];
    out.extend(levels.map(|(name, level)| (name, Reading::Level(sum([("", level.into())])))));
}
