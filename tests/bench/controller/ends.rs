//! slurmctld with no job completion plugin, with ours and with jobcomp/filetxt, each time restored
//! from the same long queue and then given jobs as fast as it takes them.

use std::thread::{available_parallelism, scope, sleep};
use std::{
    fs,
    time::{Duration, Instant},
};

use spulse_tests::measure::{cpu_seconds, duration, figure, median, memory_mb};
use spulse_tests::wait_until;

use super::{
    Site, limit_row, locks::after_a_sweep, megabytes, outages, percent, ratio_row, row, spy,
};

const JOBS: u64 = 3_000;
/// Slurm's own periodic work can halve the rate, so every round begins at the same age, by which the first sweep is over.
const LOAD_AFTER: Duration = Duration::from_secs(15);
const FILETXT: &str = "JobCompType=jobcomp/filetxt\nJobCompLoc=$SANDBOX/jobcomp.txt";

struct Round {
    rate: f64,
    cpu_per_job: f64,
    hook: f64,
    memory: f64,
}

pub fn measure(site: &Site) {
    let c = &site.cluster;
    let spulse = c.run("grep ^JobComp $SLURM_CONF");
    // In this order, a drift over time favours neither side.
    let [a, b, c, d] = ["", &spulse, &spulse, ""].map(|jobcomp| round(site, jobcomp));
    let (bare, ours) = ([a, d], [b, c]);
    let filetxt = round(site, &FILETXT.replace("$SANDBOX", site.cluster.dir()));
    let mean = |rounds: &[Round; 2], figure: fn(&Round) -> f64| {
        rounds.iter().map(figure).sum::<f64>() / 2.0
    };

    let hook = mean(&ours, |round| round.hook);
    let no_plugin = format!("no plugin, {}", duration(mean(&bare, |round| round.hook)));
    limit_row("Job-end hook, median", hook, &no_plugin, 2e-6, duration);
    ratio_row(
        "The same, beside Slurm's own",
        hook,
        ("jobcomp/filetxt", filetxt.hook),
        10.0,
    );

    let both = |rounds: &[Round; 2]| {
        rounds
            .each_ref()
            .map(|round| figure(round.rate))
            .join(" and ")
    };
    let loss = 1.0 - mean(&ours, |round| round.rate) / mean(&bare, |round| round.rate);
    let noise = (bare[0].rate - bare[1].rate).abs() / mean(&bare, |round| round.rate);
    row(
        "Jobs submitted and cancelled a second, in two runs",
        &format!(
            "{}, {} {}",
            both(&ours),
            percent(loss.abs()),
            if loss > 0.0 { "fewer" } else { "more" }
        ),
        &format!("no plugin, {}, {} apart", both(&bare), percent(noise)),
        "within noise, or 1%",
        Some(loss < noise.max(0.01)),
    );
    shares_under_load(site, &spulse);
    let [with, without] =
        [&ours, &bare].map(|rounds| duration(mean(rounds, |round| round.cpu_per_job)));
    row(
        "slurmctld's CPU time for each of those",
        &with,
        &format!("no plugin, {without}"),
        "",
        None,
    );

    let [with, without] = [&ours, &bare].map(|rounds| mean(rounds, |round| round.memory));
    limit_row(
        "Plugin memory",
        with - without,
        &format!("slurmctld itself, {}", megabytes(without)),
        48.0,
        megabytes,
    );
    outages::measure(site, &spulse);
    cancel_everything(site, &spulse);
}

/// Nothing may be lost: this waits, and so fails the run, unless every end is counted.
fn cancel_everything(site: &Site, jobcomp: &str) {
    let c = &site.cluster;
    restart(site, jobcomp);
    let cancelled = [("state", "CANCELLED")];
    wait_until("the snapshot", || {
        c.json("status")[0]["freshness"]["age_seconds"]
            .as_f64()
            .is_some_and(|age| age < 2.0)
    });
    let before = c.metrics().sum("slurm_jobs_ended_total", &cancelled);
    c.run("for n in 1 2 3 4; do scancel -p queue$n & done; wait");
    c.wait_metric(
        "slurm_jobs_ended_total",
        &cancelled,
        before + site.jobs as f64,
    );
    row(
        "Ends counted, after `scancel` of the whole queue",
        &format!("{0} of {0}", site.jobs),
        "",
        "all",
        Some(true),
    );
}

/// Returns when slurmctld first answered.
pub fn restart(site: &Site, jobcomp: &str) -> Instant {
    let sweeps = || {
        site.cluster
            .metrics()
            .sum("spulse_plugin_sweeps_total", &[])
    };
    site.restart_with(jobcomp);
    let answered = Instant::now();
    if jobcomp.contains("jobcomp/spulse") {
        let before = sweeps();
        wait_until("the first sweep", || sweeps() > before);
    }
    answered
}

fn round(site: &Site, jobcomp: &str) -> Round {
    let c = &site.cluster;
    let answered = restart(site, jobcomp);
    // Slurm's own buffers come and go, so the least of several readings is what stays.
    let pid = c.pid("slurmctld");
    let readings = (0..20).map(|_| {
        sleep(Duration::from_millis(200));
        memory_mb(pid, "VmRSS")
    });
    let memory = readings.fold(f64::MAX, f64::min);

    sleep(LOAD_AFTER.saturating_sub(answered.elapsed()));
    let cpu = cpu_seconds(pid);
    let window = spy::watch(c, || _ = site.load("cycle", JOBS));
    assert_eq!(window.end_hooks.len() as u64, JOBS);
    Round {
        rate: JOBS as f64 / window.seconds,
        cpu_per_job: (cpu_seconds(pid) - cpu) / JOBS as f64,
        hook: median(window.end_hooks),
        memory,
    }
}

/// Two rates can't show 1% on a noisy machine, but the plugin can slow Slurm only by taking a lock or a CPU from it.
fn shares_under_load(site: &Site, jobcomp: &str) {
    let c = &site.cluster;
    restart(site, jobcomp);
    let pid = c.pid("slurmctld");
    let (window, cpu) = scope(|scope| {
        let two_sweeps = scope.spawn(|| {
            after_a_sweep(c);
            let before = plugin_cpu_seconds(pid);
            (
                spy::watch(c, || (0..2).for_each(|_| _ = after_a_sweep(c))),
                plugin_cpu_seconds(pid) - before,
            )
        });
        while !two_sweeps.is_finished() {
            site.load("cycle", JOBS / 3);
        }
        two_sweeps.join().unwrap()
    });
    assert!(cpu > 0.0 && !window.end_hooks.is_empty());
    let locked = window
        .plugin_holds
        .iter()
        .chain(&window.end_hooks)
        .sum::<f64>()
        / window.seconds;
    let cpu = cpu / window.seconds / available_parallelism().unwrap().get() as f64;
    limit_row(
        "Share of time in the hook or with a lock, at that rate",
        locked,
        "",
        0.01,
        percent,
    );
    limit_row(
        "Share of the machine's CPUs that the plugin's threads take, at that rate",
        cpu,
        "",
        0.01,
        percent,
    );
}

fn plugin_cpu_seconds(pid: i32) -> f64 {
    let nanoseconds = fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .filter_map(|thread| {
            let thread = thread.ok()?.path();
            fs::read_to_string(thread.join("comm"))
                .ok()
                .filter(|name| name.starts_with("spulse"))?;
            fs::read_to_string(thread.join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<f64>()
                .ok()
        });
    nanoseconds.sum::<f64>() / 1e9
}
