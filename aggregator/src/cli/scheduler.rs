//! `spulse scheduler`

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{ExplainSchedulerRequest, SchedulerAnalysis};

use super::{
    connect::CommonArgs,
    output::{self, Table, printable},
    when::PeriodArgs,
    why::apart,
    words,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    period: PeriodArgs,
    /// Rows in each list
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: u32,
    #[command(flatten)]
    common: CommonArgs,
}

pub async fn run(
    Args {
        period,
        top,
        common,
    }: Args,
) -> Result<()> {
    let (from_time, to_time) = period.times()?;
    let request = ExplainSchedulerRequest {
        clusters: common.clusters.clone(),
        from_time,
        to_time,
        top,
    };
    let answer = common
        .explainer()
        .await?
        .explain_scheduler(request)
        .await?
        .into_inner();
    output::warn_if_stale(&answer.freshness);
    output::print(common.format, &answer.clusters, |out| {
        apart(out, &answer.clusters, cluster)
    })
}

fn cluster(out: &mut impl Write, analysis: &SchedulerAnalysis) -> io::Result<()> {
    let or_dash = |value: Option<f64>, words: fn(f64) -> String| value.map_or("-".into(), words);
    let share = |share| or_dash(share, |share| format!("{:.0}%", share * 100.0));
    let brief = |seconds| {
        or_dash(seconds, |seconds| {
            words::microseconds((seconds * 1e6) as u64)
        })
    };
    let (from, to) = (
        words::time(analysis.from_time),
        words::time(analysis.to_time),
    );
    writeln!(out, "{}, from {from} to {to}", printable(&analysis.cluster))?;

    let mut starts = Table::new(&[
        "STARTED BY",
        ">STARTS",
        ">SHARE",
        ">CPU-HOURS",
        ">SHARE",
        ">MEDIAN WAIT",
        ">P90 WAIT",
    ]);
    for (name, jobs) in [
        ("backfill", analysis.backfilled),
        ("others", analysis.others),
    ] {
        let (jobs, wait) = (jobs.unwrap_or_default(), |seconds| {
            or_dash(seconds, |seconds| words::span(seconds as i64))
        });
        starts
            .text(name)
            .value(jobs.starts)
            .text(&share(jobs.start_share));
        starts
            .value(format_args!("{:.1}", jobs.cpu_hours))
            .text(&share(jobs.cpu_hour_share));
        starts
            .text(&wait(jobs.wait_p50_seconds))
            .text(&wait(jobs.wait_p90_seconds));
    }
    let mut loops = Table::new(&[
        "LOOP",
        ">CYCLES",
        ">MEAN TIME",
        ">DEPTH",
        ">QUEUE",
        ">REACH THE END",
        "STOPPED BY",
    ]);
    for (name, cycles) in [("main", &analysis.main), ("backfill", &analysis.backfill)] {
        let (cycles, jobs) = (cycles.clone().unwrap_or_default(), |jobs| {
            or_dash(jobs, |jobs| format!("{jobs:.1}"))
        });
        let exits = cycles
            .exits
            .iter()
            .filter(|(exit, _)| *exit != "end_of_queue");
        let exits: Vec<_> = exits
            .map(|(exit, count)| format!("{exit} {count}"))
            .collect();
        loops
            .text(name)
            .value(cycles.cycles)
            .text(&brief(cycles.mean_seconds))
            .text(&jobs(cycles.mean_depth));
        loops
            .text(&jobs(cycles.mean_queue_length))
            .text(&share(cycles.complete_share))
            .text(&exits.join(", "));
    }
    let mut limits = Table::new(&["USER", ">JOBS ENDED", ">CPU-HOURS", ">TIME LIMIT USED"]);
    for user in &analysis.accuracy_by_user {
        limits
            .text(&user.user)
            .value(user.jobs)
            .value(format_args!("{:.1}", user.cpu_hours));
        limits.text(&share(Some(user.walltime_accuracy)));
    }
    limits
        .text("(all)")
        .text("")
        .text("")
        .text(&share(analysis.walltime_accuracy));
    let mut tables = vec![starts, loops, limits];
    for (heading, rows) in [
        ("RPC TYPE", &analysis.rpcs_by_type),
        ("RPC USER", &analysis.rpcs_by_user),
    ] {
        let mut table = Table::new(&[heading, ">CALLS", ">SHARE", ">TIME"]);
        for row in rows {
            table
                .text(&row.name)
                .value(row.calls)
                .text(&share(Some(row.share)))
                .text(&brief(Some(row.seconds)));
        }
        tables.extend((!rows.is_empty()).then_some(table));
    }
    tables
        .iter()
        .try_for_each(|table| writeln!(out).and_then(|()| table.write(out)))?;
    analysis
        .advice
        .iter()
        .try_for_each(|advice| writeln!(out, "\n{}: {}", advice.setting, printable(&advice.text)))
}
