//! What sdiag shows.

use spulse_proto::v1::{Backfill, Cycles, RpcTotals, Scheduler};

use super::{Exposition, Scrape};

/// A family with one series for each cluster that has sent statistics.
type Row<T> = (&'static str, &'static str, fn(&T) -> u64);

/// The two RPC tables: the start of their names, their label, and their rows.
type RpcTable = (
    &'static str,
    &'static [&'static str],
    fn(&Scrape) -> Vec<RpcTotals>,
);
const RPC_TABLES: [RpcTable; 2] = [
    ("slurm_rpc", &["operation"], |scrape| {
        scrape.sight.rpcs_by_type()
    }),
    ("slurm_user_rpc", &["user"], |scrape| {
        if scrape.by_user {
            scrape.sight.rpcs_by_user()
        } else {
            Vec::new()
        }
    }),
];

pub(super) fn standard(out: &mut Exposition) {
    out.topic("Standard: scheduler and RPCs");
    let queues: [Row<Scheduler>; 2] = [
        ("threads", "Threads serving RPCs.", |main| {
            main.server_threads.into()
        }),
        (
            "dbd_queue_size",
            "Messages that wait for slurmdbd.",
            |main| main.dbd_queue_size.into(),
        ),
    ];
    rows(out, "gauge", |scrape| scrape.scheduler.as_ref(), &queues);
    let main: [Row<Cycles>; 4] = [
        (
            "queue_size",
            "Jobs in the main loop's last queue.",
            |cycles| cycles.queue_length.into(),
        ),
        (
            "last_cycle",
            "Microseconds that the main loop's last cycle took.",
            |cycles| cycles.last_us,
        ),
        (
            "mean_cycle",
            "Microseconds that a main cycle takes on average.",
            |cycles| cycles.mean_us,
        ),
        ("cycle_per_minute", "Main cycles a minute.", |cycles| {
            cycles.per_minute
        }),
    ];
    rows(out, "gauge", main_cycles, &main);
    let backfill: [Row<Cycles>; 3] = [
        (
            "backfill_last_cycle",
            "Microseconds that the last backfill cycle took.",
            |cycles| cycles.last_us,
        ),
        (
            "backfill_mean_cycle",
            "Microseconds that a backfill cycle takes on average.",
            |cycles| cycles.mean_us,
        ),
        (
            "backfill_depth_mean",
            "Jobs that a backfill cycle looks at on average.",
            |cycles| cycles.mean_depth,
        ),
    ];
    rows(out, "gauge", backfill_cycles, &backfill);
    let jobs: [Row<Backfill>; 3] = [
        (
            "backfilled_jobs_since_start_total",
            "Jobs backfilled since slurmctld started.",
            |all| all.jobs_since_start,
        ),
        (
            "backfilled_jobs_since_cycle_total",
            "Jobs backfilled since midnight UTC or a reset.",
            |all| all.jobs_since_reset,
        ),
        (
            "backfilled_heterogeneous_total",
            "Heterogeneous components backfilled since slurmctld started.",
            |all| all.heterogeneous_since_start,
        ),
    ];
    rows(out, "gauge", |scrape| scrape.backfill.as_ref(), &jobs);

    let columns: [Row<RpcTotals>; 3] = [
        ("stats", "Calls as sdiag shows them.", |rpc| rpc.calls),
        (
            "stats_avg_time",
            "Microseconds that a call takes on average.",
            |rpc| rpc.time_us / rpc.calls,
        ),
        (
            "stats_total_time",
            "Microseconds spent on those calls.",
            |rpc| rpc.time_us,
        ),
    ];
    for (prefix, labels, table) in RPC_TABLES {
        for (name, help, figure) in columns {
            out.gauge(
                &format!("{prefix}_{name}"),
                labels,
                help,
                |scrape, series| {
                    table(scrape)
                        .iter()
                        .filter(|rpc| rpc.calls > 0)
                        .for_each(|rpc| series.put(&[&rpc.name], figure(rpc)));
                },
            );
        }
    }
}

pub(super) fn counters(out: &mut Exposition) {
    out.topic("Scheduler");
    let mut per_loop = |kind, name: &str, help, figure: fn(&Cycles) -> f64| {
        out.family(
            kind,
            &format!("slurm_scheduler_{name}"),
            &["loop"],
            help,
            |scrape, series| {
                loops(scrape).for_each(|(name, cycles)| series.put(&[name], figure(cycles)));
            },
        );
    };
    per_loop(
        "counter",
        "cycles_total",
        "Cycles of the main or the backfill loop.",
        |cycles| cycles.total as f64,
    );
    per_loop(
        "counter",
        "cycle_seconds_total",
        "Time spent in cycles.",
        |cycles| seconds(cycles.total_us),
    );
    per_loop(
        "counter",
        "cycle_depth_total",
        "Jobs that cycles looked at.",
        |cycles| cycles.total_depth as f64,
    );
    per_loop(
        "gauge",
        "cycle_max_seconds",
        "The longest cycle since midnight UTC or a reset.",
        |cycles| seconds(cycles.max_us),
    );
    per_loop(
        "gauge",
        "queue_length",
        "Jobs in the last cycle's queue.",
        |cycles| cycles.queue_length.into(),
    );
    let help = "Cycles by what ended them. Slurm counts this from 23.11 on.";
    out.counter(
        "slurm_scheduler_cycle_exits_total",
        &["loop", "reason"],
        help,
        |scrape, series| {
            for (name, cycles) in loops(scrape) {
                cycles
                    .total_exits
                    .iter()
                    .for_each(|(reason, count)| series.put(&[name, reason], *count));
            }
        },
    );
    let agents: [Row<Scheduler>; 3] = [
        (
            "agent_queue_size",
            "Outgoing RPCs that wait to be sent.",
            |main| main.agent_queue_size.into(),
        ),
        ("agents", "Agents sending RPCs.", |main| main.agents.into()),
        ("agent_threads", "Threads of those agents.", |main| {
            main.agent_threads.into()
        }),
    ];
    rows(out, "gauge", |scrape| scrape.scheduler.as_ref(), &agents);
    let last: [Row<Backfill>; 4] = [
        (
            "backfill_last_depth",
            "Jobs that the last backfill cycle looked at.",
            |last| last.last_depth.into(),
        ),
        (
            "backfill_last_tried",
            "Jobs that the last backfill cycle tried to place.",
            |last| last.last_tried.into(),
        ),
        (
            "backfill_table_size",
            "Time slots in the last backfill cycle's table.",
            |last| last.table_size.into(),
        ),
        (
            "backfill_last_cycle_timestamp_seconds",
            "When the last backfill cycle ran.",
            |last| last.last_cycle_time as u64,
        ),
    ];
    rows(out, "gauge", |scrape| scrape.backfill.as_ref(), &last);
    let sums: [Row<Backfill>; 3] = [
        (
            "backfill_tried_total",
            "Jobs that backfill cycles tried to place.",
            |all| all.total_tried,
        ),
        (
            "backfill_queued_jobs_total",
            "Queue lengths, summed over backfill cycles.",
            |all| all.total_queue_length,
        ),
        (
            "backfill_table_slots_total",
            "Table sizes, summed over backfill cycles.",
            |all| all.total_table_size,
        ),
    ];
    rows(out, "counter", |scrape| scrape.backfill.as_ref(), &sums);

    for (prefix, labels, table) in RPC_TABLES {
        let help = "RPCs served. What Slurm's full table had no room for is under (unattributed).";
        out.counter(
            &format!("{prefix}_calls_total"),
            labels,
            help,
            |scrape, series| {
                table(scrape)
                    .iter()
                    .for_each(|rpc| series.put(&[&rpc.name], rpc.total_calls));
            },
        );
        out.counter(
            &format!("{prefix}_seconds_total"),
            labels,
            "Time spent serving RPCs.",
            |scrape, series| {
                table(scrape)
                    .iter()
                    .for_each(|rpc| series.put(&[&rpc.name], seconds(rpc.total_us)));
            },
        );
    }
}

fn rows<T>(
    out: &mut Exposition,
    kind: &'static str,
    source: fn(&Scrape) -> Option<&T>,
    rows: &[Row<T>],
) {
    for (name, help, figure) in rows {
        out.family(
            kind,
            &format!("slurm_scheduler_{name}"),
            &[],
            help,
            |scrape, series| {
                source(scrape)
                    .into_iter()
                    .for_each(|source| series.put(&[], figure(source)));
            },
        );
    }
}

fn main_cycles(scrape: &Scrape) -> Option<&Cycles> {
    scrape.scheduler.as_ref()?.cycles.as_ref()
}

fn backfill_cycles(scrape: &Scrape) -> Option<&Cycles> {
    scrape.backfill.as_ref()?.cycles.as_ref()
}

fn loops(scrape: &Scrape) -> impl Iterator<Item = (&'static str, &Cycles)> {
    Some("main")
        .zip(main_cycles(scrape))
        .into_iter()
        .chain(Some("backfill").zip(backfill_cycles(scrape)))
}

fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}
