//! Spulse itself: what it costs, and whether it can be trusted.

use procfs::{WithCurrentSystemInfo, process::Process};
use spulse_proto::ingest::{Health, Totals};

use super::{Exposition, Scrape};
use crate::{model::now_ms, query::Query};

pub(super) fn plugin(out: &mut Exposition) {
    out.topic("Spulse itself");
    out.gauge(
        "spulse_controller_up",
        &[],
        "1 if a controller is in control and answering.",
        |scrape, series| {
            series.put(
                &[],
                ["up", "blind"].contains(&&*scrape.sight.freshness.controller),
            );
        },
    );
    let help = "1 for the controller's state: up, hung, standby, blind (no records are read), silent or absent.";
    out.gauge(
        "spulse_controller_state",
        &["state"],
        help,
        |scrape, series| {
            for state in ["up", "hung", "standby", "blind", "silent", "absent"] {
                series.put(&[state], scrape.sight.freshness.controller == state);
            }
        },
    );
    out.gauge(
        "spulse_data_age_seconds",
        &[],
        "Time since the data was last known to be current.",
        |scrape, series| {
            series.put(&[], scrape.sight.freshness.age_seconds);
        },
    );
    out.counter(
        "spulse_events_received_total",
        &[],
        "Events received, replays aside.",
        |scrape, series| {
            series.put(&[], scrape.sight.latest.record.events_received);
        },
    );

    let mut total = |name: &str, help, figure: fn(&Totals) -> f64| {
        out.counter(
            &format!("spulse_{name}_total"),
            &[],
            help,
            |scrape, series| {
                series.put(&[], figure(&scrape.sight.latest.record.totals));
            },
        );
    };
    total(
        "events_dropped",
        "Events that a full channel or a full or damaged spool lost.",
        |all| all.events_dropped as f64,
    );
    total(
        "plugin_errors",
        "Panics and failed operations in the plugin.",
        |all| all.errors as f64,
    );
    total("plugin_hook_calls", "Calls of the job-end hook.", |all| {
        all.hook_calls as f64
    });
    total(
        "plugin_hook_seconds",
        "Time spent in the job-end hook.",
        |all| all.hook_ns as f64 / 1e9,
    );
    total(
        "plugin_lock_holds",
        "Times that the plugin took Slurm's locks.",
        |all| all.lock_holds as f64,
    );
    total(
        "plugin_lock_seconds",
        "Time for which the plugin held Slurm's locks.",
        |all| all.lock_ns as f64 / 1e9,
    );
    total("plugin_sweeps", "Sweeps of the jobs.", |all| {
        all.sweeps as f64
    });

    let mut health = |name: &str, help, figure: fn(&Health) -> f64| {
        out.gauge(
            &format!("spulse_plugin_{name}"),
            &[],
            help,
            |scrape, series| {
                heartbeat(scrape)
                    .into_iter()
                    .for_each(|health| series.put(&[], figure(health)));
            },
        );
    };
    health(
        "layout_ok",
        "1 if Slurm's records are laid out as the plugin's build expects.",
        |own| own.layout_ok.into(),
    );
    health(
        "polling",
        "1 while rows come from Slurm's public API, which may miss short jobs.",
        |own| own.polling.into(),
    );
    health(
        "spool_bytes",
        "Events that the controller holds until they are acknowledged.",
        |own| own.spool_bytes as f64,
    );
    health(
        "sweep_period_seconds",
        "Time from one sweep to the next, as paced.",
        |own| own.sweep_period_ms as f64 / 1e3,
    );
    health(
        "lock_hold_max_seconds",
        "The longest hold of Slurm's locks.",
        |own| own.lock_hold_max_ns as f64 / 1e9,
    );
    out.gauge(
        "spulse_plugin_info",
        &["version", "slurm_version"],
        "1, with the releases that run.",
        |scrape, series| {
            heartbeat(scrape)
                .into_iter()
                .for_each(|own| series.put(&[&own.plugin_version, &own.slurm_version], true));
        },
    );
}

fn heartbeat(scrape: &Scrape) -> Option<&Health> {
    scrape
        .sight
        .latest
        .controller(now_ms())
        .map(|(health, _)| health)
}

pub(super) fn daemon(out: &mut Exposition, query: Option<&Query>) {
    out.topic("The daemon (no cluster label)");
    let store = query.map(|query| &query.store);
    out.single(
        "gauge",
        "spulse_store_bytes",
        "The size of the store.",
        store.map(|store| store.size()),
    );
    let free = store.and_then(|store| store.free_bytes().ok());
    out.single(
        "gauge",
        "spulse_store_free_bytes",
        "Free space on the store's disk.",
        free,
    );
    out.single(
        "gauge",
        "spulse_queries_running",
        "Queries that are being computed, not counting scrapes.",
        query.map(|query| query.turns.running()),
    );
    out.single(
        "counter",
        "spulse_queries_abandoned_total",
        "Queries whose caller hung up while they ran.",
        query.map(|query| query.turns.abandoned()),
    );
    out.single(
        "counter",
        "spulse_replays_total",
        "Past states of a cluster that were rebuilt from the log.",
        query.map(|query| query.past.replays()),
    );

    let process = Process::myself().ok();
    let stat = process.as_ref().and_then(|process| process.stat().ok());
    let (stat, ticks) = (stat.as_ref(), procfs::ticks_per_second() as f64);
    let cpu = stat.map(|stat| (stat.utime + stat.stime) as f64 / ticks);
    out.single(
        "counter",
        "process_cpu_seconds_total",
        "User and system CPU time.",
        cpu,
    );
    out.single(
        "gauge",
        "process_resident_memory_bytes",
        "Resident memory.",
        stat.map(|stat| stat.rss_bytes().get()),
    );
    out.single(
        "gauge",
        "process_virtual_memory_bytes",
        "Virtual memory.",
        stat.map(|stat| stat.vsize),
    );
    out.single(
        "gauge",
        "process_threads",
        "Threads.",
        stat.map(|stat| stat.num_threads),
    );
    let started = stat
        .zip(procfs::boot_time_secs().ok())
        .map(|(stat, boot)| boot as f64 + stat.starttime as f64 / ticks);
    out.single(
        "gauge",
        "process_start_time_seconds",
        "When the daemon started, in seconds since the epoch.",
        started,
    );
    let open = process.and_then(|process| process.fd_count().ok());
    out.single(
        "gauge",
        "process_open_fds",
        "Open file descriptors.",
        open.map(|open| open as u64),
    );
}
