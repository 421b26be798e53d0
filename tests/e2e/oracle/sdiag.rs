//! What sdiag says. Its figures never stand still, since asking for them is itself an RPC.

use std::collections::BTreeSet;

use spulse_tests::{Cluster, eventually};

use super::{Series, names, number};

/// A family, the start of sdiag's section, and the start of its line there.
const GAUGES: [(&str, &str, &str); 12] = [
    ("threads", "", "Server thread count"),
    ("dbd_queue_size", "", "DBD Agent queue size"),
    ("last_cycle", "Main", "Last cycle:"),
    ("mean_cycle", "Main", "Mean cycle"),
    ("cycle_per_minute", "Main", "Cycles per minute"),
    ("queue_size", "Main", "Last queue length"),
    ("backfill_last_cycle", "Backfilling", "Last cycle:"),
    ("backfill_mean_cycle", "Backfilling", "Mean cycle"),
    ("backfill_depth_mean", "Backfilling", "Depth Mean:"),
    (
        "backfilled_jobs_since_start_total",
        "Backfilling",
        "Total backfilled jobs (since last slurm",
    ),
    (
        "backfilled_jobs_since_cycle_total",
        "Backfilling",
        "Total backfilled jobs (since last stats",
    ),
    (
        "backfilled_heterogeneous_total",
        "Backfilling",
        "Total backfilled heterogeneous",
    ),
];

pub fn families() -> BTreeSet<String> {
    let gauges = GAUGES.map(|(name, ..)| format!("slurm_scheduler_{name}"));
    gauges.into_iter().chain(rpc_families()).collect()
}

fn rpc_families() -> BTreeSet<String> {
    let words = "stats stats_avg_time stats_total_time";
    names("slurm_rpc_", words)
        .into_iter()
        .chain(names("slurm_user_rpc_", words))
        .collect()
}

/// Each scheduler gauge must take a value that sdiag has shown. Each RPC figure must lie between
/// sdiag's before and after, which pins down all but those that asking changes.
#[track_caller]
pub fn assert_statistics_agree(c: &Cluster) {
    let before = rpcs(&c.run("sdiag")).0;
    let mut readings = Vec::new();
    eventually("/metrics to agree with sdiag", || {
        let metrics = c.metrics();
        let text = c.run("sdiag");
        let (ours, after) = (Series::ours(&metrics, &rpc_families()).0, rpcs(&text).0);
        readings.push(GAUGES.map(|(_, section, label)| gauge(&text, section, label)));

        for (index, (name, ..)) in GAUGES.iter().enumerate() {
            let ours = metrics.get(&format!("slurm_scheduler_{name}"), &[("cluster", "test")]);
            if !readings.iter().any(|reading| Some(reading[index]) == ours) {
                return Err(format!("{name} is {ours:?}, but sdiag says\n{text}"));
            }
        }
        for key @ (name, labels) in before.keys().chain(ours.keys()) {
            let [before, value, after] = [&before, &ours, &after].map(|series| series.get(key));
            let right = match name.strip_suffix("_avg_time") {
                Some(_) if before == after && value == before => true,
                Some(stem) => {
                    let part = |name: String| ours.get(&(name, labels.clone())).copied();
                    let parts = part(format!("{stem}_total_time")).zip(part(stem.into()));
                    parts.map(|(time, count)| (time / count.max(1.0)).floor()) == value.copied()
                }
                None => before <= value && value <= after,
            };
            if !right {
                return Err(format!(
                    "{key:?} is {value:?}; sdiag went from {before:?} to {after:?}"
                ));
            }
        }
        Ok(())
    });
}

/// sdiag leaves out a mean or rate until it has something to divide by.
fn gauge(text: &str, section: &str, label: &str) -> f64 {
    let lines = text.lines().skip_while(|line| !line.starts_with(section));
    let mut lines = lines.take_while(|line| section != "Main" || !line.starts_with("Backfilling"));
    let line = lines.find(|line| line.trim_start().starts_with(label));
    line.map_or(0.0, |line| number(line.rsplit(':').next().unwrap()))
}

fn rpcs(text: &str) -> Series {
    let mut series = Series::default();
    let mut table = ("slurm_rpc_stats", "operation");
    for line in text.lines() {
        if line.ends_with("statistics by user") {
            table = ("slurm_user_rpc_stats", "user");
        } else if line.contains("total_time:") {
            let labels = [(table.1, line.split('(').next().unwrap().trim())];
            for (suffix, key) in [
                ("", "count:"),
                ("_avg_time", "ave_time:"),
                ("_total_time", "total_time:"),
            ] {
                let value = line
                    .split(' ')
                    .find_map(|word| word.strip_prefix(key))
                    .unwrap();
                series.add(&format!("{}{suffix}", table.0), &labels, number(value));
            }
        }
    }
    series
}
