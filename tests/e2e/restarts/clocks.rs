//! A clock that was wrong, and is set right, freezes nothing.

use spulse_tests::{Cluster, SLEEP, eventually, wait_eq, wait_until};

/// faketime itself would stay as the daemon's parent and take its signals, so it only says what to preload.
const AN_HOUR_AHEAD: &str = r#" env FAKETIME=+1h FAKETIME_DONT_FAKE_MONOTONIC=1 \
    LD_PRELOAD="$(faketime -m -f +0 printenv LD_PRELOAD)""#;

/// Runs a cluster while these daemons are an hour ahead, and then restarts them with the right time.
fn after_an_hour_ahead(daemons: &[&str]) -> Cluster {
    let c = Cluster::builder().build();
    for daemon in daemons {
        c.redefine(daemon, |daemon| daemon.wrapper += AN_HOUR_AHEAD);
    }
    c.boot();
    c.sbatch(&format!("--hold {SLEEP}"));
    c.wait_metric("slurm_queue_pending", &[], 1.0);
    if !daemons.contains(&"spulse") {
        wait_until("status to say so", || {
            c.run("spulse status").contains("the controller's clock is")
        });
    }

    for daemon in daemons {
        c.stop(daemon);
    }
    for daemon in daemons {
        c.redefine(daemon, |daemon| {
            daemon.wrapper = daemon.wrapper.replace(AN_HOUR_AHEAD, "");
        });
        c.start(daemon);
    }
    c
}

/// The queue follows squeue, and what happens now is dated now.
fn assert_follows_the_controller(c: &Cluster) {
    c.sbatch(&format!("--hold {SLEEP}"));
    let failed = c.sbatch("--wrap false");
    c.wait_job(failed, "FAILED");
    c.wait_metric("slurm_queue_pending", &[], 2.0);
    c.wait_metric("slurm_jobs_ended_total", &[("state", "FAILED")], 1.0);

    c.run("scontrol update nodename=n1 state=drain reason=test");
    let drained = eventually("the drain", || {
        let events = c.json("events --node n1");
        let mut events = events.as_array().unwrap().iter();
        let drain = events.find(|event| event["detail"] == "test");
        drain.cloned().ok_or("no event")
    });
    assert!(drained["time"].as_i64().unwrap() <= jiff::Timestamp::now().as_second());
    let status = || c.run("spulse status");
    let is_troubled = || status().contains("STALE") || status().contains("clock");
    wait_eq("the status to be clear", is_troubled, false);

    // A restart replays the log, in which time has gone back. Heartbeats from the future must not count as recent.
    c.stop("slurmctld");
    c.restart("spulse");
    assert_eq!(c.metrics().sum("slurm_queue_pending", &[]), 2.0);
    c.wait_metric("spulse_controller_up", &[], 0.0);
}

#[test]
fn a_controller_that_was_an_hour_ahead() {
    let c = after_an_hour_ahead(&["slurmctld"]);
    assert_follows_the_controller(&c);
}

#[test]
fn a_whole_host_that_was_an_hour_ahead() {
    let c = after_an_hour_ahead(&["slurmctld", "spulse"]);
    assert_follows_the_controller(&c);
}
