//! Arrays of any size and shape: each task is counted once, in its true state, at a cost that the size does not raise.

use serde_json::json;
use spulse_proto::ingest::event::Kind;
use spulse_tests::{Cluster, SLEEP, wait_eq, wait_until};

use crate::{
    plugin_peer::{Manner, Peer},
    plugin_safety::wait_ends,
};

const LARGEST_ARRAYS: &str = "MaxArraySize=4000001\nMaxJobCount=9000000";

fn dropped(c: &Cluster) -> f64 {
    c.metrics().sum("spulse_events_dropped_total", &[])
}

fn ended(c: &Cluster, state: &str) -> f64 {
    c.metrics()
        .sum("slurm_jobs_ended_total", &[("state", state)])
}

/// The ids in the events of one kind about a job.
fn events(c: &Cluster, job: u32, kind: &str) -> Vec<String> {
    let events = c.json(&format!("events --job {job}"));
    let events = events.as_array().unwrap().iter();
    events
        .filter(|event| event["kind"] == kind)
        .map(|event| event["job"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn the_largest_stepped_array_pushes_out_no_other_job() {
    let c = Cluster::builder().conf(LARGEST_ARRAYS).start();
    c.wait_connected();
    c.sbatch("--array=0-3999999:2%2 --nice=1000 --wrap true");
    c.run("for n in $(seq 10); do sbatch --job-name=ordinary --wrap true; done");
    let count = |filter: &str| -> u32 {
        let line = format!("squeue -h -t completed {filter} | wc -l");
        c.run(&line).parse().unwrap()
    };
    wait_until("the ordinary jobs and some tasks to complete", || {
        count("-n ordinary") == 10 && count("") >= 16
    });
    // No more tasks start, and those that run complete.
    c.run("scontrol update nodename=n1 state=drain reason=enough");
    wait_eq(
        "the running tasks",
        || c.run("squeue -h -t running,completing"),
        "",
    );

    let completed = count("");
    c.wait_metric(
        "slurm_jobs_ended_total",
        &[("state", "COMPLETED")],
        completed.into(),
    );
    c.wait_metric("slurm_queue_pending", &[], (2_000_010 - completed).into());
    assert_eq!((ended(&c, "CANCELLED"), dropped(&c)), (0.0, 0.0));
    assert!(!c.log("slurmctld").contains("spool_limit"));
}

#[test]
fn a_start_sends_as_little_for_a_huge_irregular_array_as_for_a_small_one() {
    let c = Cluster::builder()
        .conf(LARGEST_ARRAYS)
        .stopped("spulse")
        .start();
    let peer = Peer::start(&c, Manner::Honest);
    peer.wait("a snapshot", |event| {
        matches!(event, Kind::SnapshotEnd(_)).then_some(())
    });
    let array = c.sbatch("--array=0-3999999:3,1-3999999:7%1 --wrap true");
    let row_sizes = || -> Vec<usize> {
        let events = peer.events().into_iter();
        let rows = events.filter(|event| matches!(event, Kind::Job(row) if row.job_id == array));
        rows.map(|event| event.encoded_len()).collect()
    };
    wait_until("several starts", || row_sizes().len() >= 4);
    c.run(&format!("scancel {array}"));
    let end_size = peer.wait("the array's end", |event| {
        matches!(&event, Kind::JobEnd(row) if row.job_id == array).then(|| event.encoded_len())
    });

    let sizes = row_sizes();
    assert!(sizes[0] < 520_000, "{sizes:?}");
    assert!(sizes[1..4].iter().all(|size| *size < 300), "{sizes:?}");
    assert!(end_size < 300, "{end_size}");
}

#[test]
fn many_large_held_arrays_drop_nothing() {
    let c = Cluster::builder().conf(LARGEST_ARRAYS).start();
    c.run(&format!(
        "for n in $(seq 60); do sbatch --hold --array=0-99999:2 {SLEEP}; done"
    ));
    c.wait_metric("slurm_queue_pending", &[], 3_000_000.0);
    // The new controller's snapshot sends them all at once.
    c.restart("slurmctld");
    c.sbatch("--wrap true");
    wait_ends(&c, 1, 0);
    c.sbatch(&format!("--hold {SLEEP}"));
    c.wait_metric("slurm_queue_pending", &[], 3_000_001.0);
    assert_eq!(dropped(&c), 0.0);
}

#[test]
fn an_array_that_is_cancelled_before_any_sweep_is_still_counted() {
    let c = Cluster::builder()
        .conf("MaxArraySize=100001\nMaxJobCount=200000")
        .start();
    c.wait_connected();
    // Nothing is read while this file exists, so no sweep and no hook sees the arrays before they have lost tasks.
    c.run("touch $SANDBOX/spool/disable");
    c.wait_metric("spulse_controller_state", &[("state", "blind")], 1.0);
    let submit = |user: &str, tasks: &str| {
        c.user(user)
            .sbatch(&format!("--hold --array={tasks} {SLEEP}"))
    };
    let whole = submit("alice", "1-100");
    let stepped = submit("alice", "0-90:10");
    let irregular = submit("alice", "1,5,9,20");
    let part = submit("bob", "1-100");
    c.run(&format!("scancel --user alice; scancel '{part}_[1-10]'"));
    c.run("rm $SANDBOX/spool/disable");
    wait_ends(&c, 0, 124);

    // These are most likely seen first by the end hook.
    c.run(&format!(
        "for n in 1 2 3; do scancel $(sbatch --parsable --hold --array=1-100 {SLEEP})'_[1-100]'; done"
    ));
    wait_ends(&c, 0, 424);
    c.wait_metric("slurm_jobs_submitted_total", &[], 514.0);
    c.wait_metric("slurm_queue_pending", &[], 90.0);
    assert_eq!(
        c.json("report --measure jobs_submitted,jobs_ended")[0],
        json!({"jobs_submitted": 514, "jobs_ended": 424})
    );
    for (array, tasks) in [
        (whole, "1-100"),
        (stepped, "0,10,20,30,40,50,60,70,80,90"),
        (irregular, "1,20,?"),
    ] {
        let id = format!("{array}_[{tasks}]");
        assert_eq!(c.json(&format!("jobs -t all -j {array}"))[0]["id"], id);
        assert_eq!(events(&c, array, "submitted"), [id.as_str()]);
        assert_eq!(events(&c, array, "ended"), [id.as_str()]);
    }
    let exported = c.run("spulse export --format jsonl");
    let rows_with_id = |task| {
        exported
            .matches(&format!(r#""{irregular}_{task}""#))
            .count()
    };
    assert_eq!(["1", "20", "?"].map(rows_with_id), [1, 1, 2]);
    assert_eq!(events(&c, part, "ended"), [format!("{part}_[1-10]")]);
}

#[test]
fn tasks_that_ran_and_were_purged_while_nobody_watched_are_lost_and_not_cancelled() {
    let c = Cluster::builder().conf("MinJobAge=2").start();
    let array = c.sbatch("--hold --array=1-6 --wrap true");
    c.wait_metric("slurm_queue_pending", &[], 6.0);
    c.run("touch $SANDBOX/spool/disable");
    c.wait_metric("spulse_controller_state", &[("state", "blind")], 1.0);
    c.run(&format!("scontrol release '{array}_[1-3]'"));
    wait_eq(
        "Slurm to purge the tasks",
        || c.run("squeue -h -r -t all | wc -l"),
        "3",
    );
    c.run("rm $SANDBOX/spool/disable");
    c.wait_metric("slurm_jobs_ended_total", &[], 3.0);
    assert_eq!(ended(&c, "LOST"), 3.0);

    // With the gap over, a cancellation is known for what it is again.
    c.run(&format!("scancel {array}_5"));
    wait_ends(&c, 0, 1);
}

#[test]
fn tasks_whose_rows_were_dropped_are_not_taken_for_cancelled() {
    let c = Cluster::builder().plugin_option("spool_limit=64K").start();
    let array = c.sbatch(&format!("--hold --array=1-6 {SLEEP}"));
    c.wait_metric("slurm_queue_pending", &[], 6.0);
    c.stop("spulse");
    // Changes to a few jobs fill the spool, so that a snapshot stays small enough to fit in it later.
    c.run(&format!(
        "for n in $(seq 8); do sbatch --hold --job-name=filler {SLEEP}; done"
    ));
    let padding = "x".repeat(1000);
    wait_until("the spool to be half full", || {
        c.run(&format!(
            "for job in $(squeue -h -n filler -o %i); do scontrol update job $job Comment=$$-{padding}; done"
        ));
        c.log("slurmctld").contains("only job ends are kept")
    });
    assert!(c.log("slurmctld").contains("raise spool_limit"));
    c.run(&format!(
        "scontrol release '{array}_[1-2]'; scancel {array}_6"
    ));
    c.wait_job(format!("{array}_2"), "RUNNING");

    c.start("spulse");
    c.wait_metric("slurm_queue_running", &[], 2.0);
    wait_ends(&c, 0, 1);
    c.wait_metric("slurm_queue_pending", &[], 11.0);
    assert_eq!(c.metrics().sum("slurm_jobs_ended_total", &[]), 1.0);
}

#[test]
fn a_long_list_of_excluded_nodes_is_left_out_of_an_end() {
    let c = Cluster::builder()
        .nodes("n", 2, "")
        .stopped("spulse")
        .start();
    let peer = Peer::start(&c, Manner::Honest);
    let excluded = ["n2"; 10_000].join(",");
    let job = c.sbatch(&format!("--hold {SLEEP}"));
    // Slurm shortens a list at submission, but keeps this one as it is.
    c.run(&format!("scontrol update job {job} ExcNodeList={excluded}"));
    peer.wait("the row, with the list", |event| {
        matches!(&event, Kind::Job(row) if row.job_id == job && event.encoded_len() > excluded.len())
            .then_some(())
    });
    c.run(&format!("scancel {job}"));
    let end_size = peer.wait("the end", |event| {
        matches!(event, Kind::JobEnd(_)).then(|| event.encoded_len())
    });
    assert!(end_size < 300, "{end_size}");
}

#[test]
fn an_aggregator_that_would_misread_arrays_is_sent_no_event() {
    let c = Cluster::builder().stopped("spulse").start();
    let old = Peer::start(&c, Manner::Old);
    let array = c.sbatch(&format!("--hold --array=1-5 {SLEEP}"));
    c.run(&format!("scancel {array}"));
    old.wait_health("advice to upgrade, while events wait", |health| {
        health.trouble.contains("upgrade spulse") && health.spool_bytes > 0
    });
    assert_eq!(old.events(), []);
    drop(old);

    c.start("spulse");
    wait_ends(&c, 0, 5);
    wait_until("the trouble to clear", || {
        !c.run("spulse status").contains("too old")
    });
}
