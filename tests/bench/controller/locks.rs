//! For how long the scheduler's locks are held, by us and on behalf of those who poll.

use std::thread::{scope, sleep};
use std::time::Duration;

use spulse_tests::measure::{duration, median, percentile, seconds};
use spulse_tests::{Cluster, eventually, wait_until};

use super::{Site, limit_row, percent, ratio_row, row, site::has_endpoints, spy};

/// What an exporter runs for one view of the cluster.
pub const POLL: &str = "squeue -a -t all >/dev/null; sinfo -a -N >/dev/null; sdiag >/dev/null";
const SCRAPE_INTERVAL: f64 = 15.0;
const CHURN_SECONDS: u64 = 40;
/// The rate of load.c's churn.
const CHURN_JOBS_A_SECOND: u64 = 5;
const QUIET: Duration = Duration::from_secs(60);

pub fn measure(site: &Site) {
    let c = &site.cluster;
    let held_for =
        |line| median((0..3).map(|_| total(&spy::watch(c, || drop(c.run(line))).rpc_holds)));
    let (squeue, poll) = (held_for("squeue >/dev/null"), held_for(POLL));

    let jobs = CHURN_SECONDS * CHURN_JOBS_A_SECOND;
    let before = after_a_sweep(c);
    let mut after = before;
    let busy = spy::watch(c, || {
        scope(|scope| {
            let load = scope.spawn(|| {
                c.run(&format!(
                    "load churn {jobs} {} {}",
                    c.uid("user0"),
                    site.users
                ))
            });
            while !load.is_finished() {
                c.run("squeue >/dev/null; sleep 5");
            }
        });
        after = after_a_sweep(c);
    });
    let (held, sweeps) = (total(&busy.plugin_holds), after.sweeps - before.sweeps);
    ratio_row(
        "Scheduler lock time for one full view",
        held / sweeps,
        ("squeue, sinfo and sdiag", poll),
        50.0,
    );
    ratio_row(
        "The same, beside squeue alone",
        held / sweeps,
        ("squeue", squeue),
        30.0,
    );
    if has_endpoints() {
        let theirs =
            median((0..3).map(|_| total(&spy::watch(c, || site.scrape_slurm()).rpc_holds)));
        ratio_row(
            "The same, beside Slurm's endpoints",
            held / sweeps,
            ("Slurm's endpoints", theirs),
            10.0,
        );
    }
    let polling = format!(
        "polling every {SCRAPE_INTERVAL} s, {}",
        percent(poll / SCRAPE_INTERVAL)
    );
    limit_row(
        "Share of time that a lock is held, under churn",
        held / busy.seconds,
        &polling,
        0.002,
        percent,
    );
    let claimed = (after.lock_seconds - before.lock_seconds) / busy.seconds;
    row(
        "The same, by the plugin's own count",
        &percent(claimed),
        "",
        "",
        None,
    );
    limit_row(
        "Time between sweeps, under churn",
        busy.seconds / sweeps,
        "",
        10.0,
        duration,
    );

    let holds = || busy.plugin_holds.iter().copied();
    let longest = format!(
        "squeue, {}",
        duration(percentile(busy.rpc_holds.iter().copied(), 100.0))
    );
    limit_row(
        "Hold at the 99.9th percentile",
        percentile(holds(), 99.9),
        "",
        0.000_25,
        duration,
    );
    let spread = [50.0, 100.0]
        .map(|percent| duration(percentile(holds(), percent)))
        .join(" and ");
    row(
        &format!("Median and longest of {} holds", holds().len()),
        &spread,
        &longest,
        "",
        None,
    );

    // Nothing may be missed: this waits, and so fails the run, unless every job is counted.
    c.wait_metric("slurm_jobs_submitted_total", &[], (site.jobs + jobs) as f64);
    c.wait_metric("slurm_jobs_ended_total", &[], jobs as f64);
    row(
        "Jobs counted, of those that came and went",
        &format!("{jobs} of {jobs}"),
        "",
        "all",
        Some(true),
    );

    // The sweep that finds the churn to be over comes first.
    after_a_sweep(c);
    let quiet = spy::watch(c, || {
        sleep(QUIET);
        after_a_sweep(c);
    });
    let share = total(&quiet.plugin_holds) / quiet.seconds;
    limit_row(
        "Share of time that a lock is held, with no new jobs",
        share,
        &polling,
        0.000_5,
        percent,
    );
    c.run("scontrol update JobId=1 JobName=renamed");
    let shown = seconds(|| {
        wait_until("the edit", || {
            c.get("/api/v1/jobs?ids=1").contains("renamed")
        })
    });
    limit_row(
        "An edit to one job then shows after",
        shown,
        "",
        10.0,
        duration,
    );
}

#[derive(Clone, Copy)]
pub struct Totals {
    sweeps: f64,
    lock_seconds: f64,
}

/// Waits for a sweep to end, so that a window holds whole sweeps.
pub fn after_a_sweep(c: &Cluster) -> Totals {
    let read = || {
        let text = c.get("/metrics");
        let own: Vec<_> = text
            .lines()
            .filter(|line| line.starts_with("spulse_plugin_"))
            .collect();
        let metrics = spulse_tests::Metrics::parse(&own.join("\n"));
        let sum = |name| metrics.sum(name, &[]);
        Totals {
            sweeps: sum("spulse_plugin_sweeps_total"),
            lock_seconds: sum("spulse_plugin_lock_seconds_total"),
        }
    };
    let first = read().sweeps;
    eventually("a sweep", || {
        Some(read())
            .filter(|now| now.sweeps > first)
            .ok_or("there was none")
    })
}

fn total(seconds: &[f64]) -> f64 {
    seconds.iter().sum()
}
