//! Jobs over time: how many come and go, and how long they wait.

use super::{Exposition, Scrape, sum};
use crate::{
    live::{AccountCounters, Histogram, PartitionCounters},
    model::job_state,
};

pub(super) fn throughput(out: &mut Exposition) {
    out.topic("Throughput");
    let mut per_partition = |name, help, figure: fn(&PartitionCounters) -> u64| {
        out.counter(name, &["partition"], help, |scrape, series| {
            let counts = partitions(scrape)
                .map(|(name, counters)| (scrape.partition(name), figure(counters)));
            for (partition, count) in sum(counts) {
                series.put(&[partition], count);
            }
        });
    };
    per_partition(
        "slurm_jobs_submitted_total",
        "Jobs submitted. An array counts one per task.",
        |all| all.submitted,
    );
    per_partition("slurm_jobs_started_total", "Attempts started.", |all| {
        all.started
    });
    per_partition(
        "slurm_jobs_backfilled_total",
        "Attempts that the backfill loop started.",
        |all| all.backfilled,
    );
    let help =
        "Attempts ended, by final state, REQUEUED, or LOST for a job that vanished without an end.";
    out.counter(
        "slurm_jobs_ended_total",
        &["partition", "state"],
        help,
        |scrape, series| {
            let counts = partitions(scrape).flat_map(|(partition, counters)| {
                let partition = scrape.partition(partition);
                let zeros = job_state::outcomes().map(|state| (state as &str, 0));
                let ended = counters
                    .ended
                    .iter()
                    .map(|(state, count)| (&**state, *count));
                zeros
                    .chain(ended)
                    .map(move |(state, count)| ([partition, state], count))
            });
            for (labels, count) in sum(counts) {
                series.put(&labels, count);
            }
        },
    );
    let mut usage = |name, help, milliseconds: fn(&AccountCounters, i64) -> u64| {
        out.counter(name, &["account", "partition"], help, |scrape, series| {
            let time = scrape.sight.state.confirmed_time();
            let readings = partitions(scrape).flat_map(|(partition, counters)| {
                let shown = move |(name, used): &(&String, &AccountCounters)| {
                    !used.is_idle(time) || scrape.account(name).is_empty()
                };
                let accounts = counters.accounts.iter().filter(shown);
                accounts.map(move |(account, used)| {
                    (
                        [scrape.account(account), scrape.partition(partition)],
                        milliseconds(used, time),
                    )
                })
            });
            sum(readings)
                .into_iter()
                .for_each(|(labels, milliseconds)| {
                    series.put(&labels, milliseconds as f64 / 1000.0)
                });
        });
    };
    usage(
        "slurm_cpu_seconds_total",
        "CPU-seconds allocated, running jobs included.",
        |used, time| used.cpu_seconds.read(time).saturating_mul(1000),
    );
    usage(
        "slurm_gpu_seconds_total",
        "GPU-seconds allocated, running jobs included. A shard or MPS share counts as its part of a GPU.",
        AccountCounters::gpu_milliseconds,
    );
}

pub(super) fn waiting(out: &mut Exposition) {
    out.topic("Waiting");
    let mut histogram = |name, help, values: fn(&PartitionCounters) -> &Histogram| {
        out.family("histogram", name, &["partition"], help, |scrape, series| {
            // A job runs in one partition, so a list of them has nothing to show.
            for (partition, counters) in partitions(scrape).filter(|(name, _)| !name.contains(','))
            {
                series.put_histogram(&[partition], values(counters));
            }
        });
    };
    histogram(
        "slurm_job_wait_seconds",
        "Time from submission to start.",
        |all| &all.wait,
    );
    histogram(
        "slurm_job_eligible_wait_seconds",
        "Time from eligibility to start.",
        |all| &all.eligible_wait,
    );
    histogram(
        "slurm_job_run_seconds",
        "Run time of ended attempts, without time suspended.",
        |all| &all.run,
    );
    let help = "How long ago the oldest pending job was submitted; 0 with none.";
    out.gauge(
        "slurm_queue_oldest_pending_seconds",
        &["partition"],
        help,
        |scrape, series| {
            for partition in scrape.partitions() {
                let pending = partition
                    .pending
                    .as_ref()
                    .filter(|pending| pending.jobs > 0);
                series.put(
                    &[&partition.name],
                    pending.map_or(0, |all| (scrape.sight.time - all.oldest_submit_time).max(0)),
                );
            }
        },
    );
}

fn partitions(scrape: &Scrape) -> impl Iterator<Item = (&str, &PartitionCounters)> {
    scrape
        .sight
        .state
        .counters
        .partitions
        .iter()
        .map(|(name, counters)| (name.as_str(), counters))
}
