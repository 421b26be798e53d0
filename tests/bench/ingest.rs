//! The aggregator alone, fed through its socket: synced ingest while queries run, and what it then takes to look into
//! the past.

use std::sync::atomic::{AtomicBool, Ordering};

use spulse_tests::{
    Sandbox,
    measure::{duration, figure, memory_mb, row, seconds, table},
};

use crate::sender::{Size, count, send};

pub fn run(scale: f64) {
    let size @ Size {
        pending,
        nodes,
        users,
        churn,
        ..
    } = &Size::new(scale);
    let [snapshot, churning] = size.batches();
    let events = count(&churning);

    let sandbox = Sandbox::with_aggregator("");
    send(&sandbox, snapshot);
    let done = AtomicBool::new(false);
    let ingest = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                sandbox.get("/metrics");
                sandbox.run("spulse status; spulse jobs -u user1; sleep 0.5");
            }
        });
        let time = seconds(|| send(&sandbox, churning));
        done.store(true, Ordering::Relaxed);
        time
    });

    let caption = format!(
        "{pending} pending jobs, {nodes} busy nodes, {users} users; {churn} jobs come, start, end and go"
    );
    table(&caption, &["What", "Spulse", "Target"]);
    row(&[
        "Synced ingest while queries run",
        &format!("{} events a second", figure(events as f64 / ingest)),
        "250,000",
    ]);
    row(&[
        "Peak memory at that rate",
        &format!("{} MB", figure(memory_mb(sandbox.pid("spulse"), "VmHWM"))),
        "",
    ]);
    // Each moment is asked for once, so that none is answered from the last replay.
    let past = (1..=5).map(|sixth| {
        let at = size.time(pending + churn * sixth / 6);
        seconds(|| sandbox.get(&format!("/api/v1/status?at_time={at}")))
    });
    row(&[
        "Status at a past moment, slowest of five",
        &duration(past.fold(0.0, f64::max)),
        "1 s",
    ]);
    sandbox.kill("spulse");
    row(&[
        "Serving again after SIGKILL",
        &duration(seconds(|| sandbox.start("spulse"))),
        "1 s",
    ]);
}
