//! A Slurm that is not the one the plugin was built for. The make targets build the plugins that don't fit.

use std::{collections::BTreeMap, env, path::PathBuf};

use spulse_proto::ingest::{ReservationRow, event::Kind, pending_array::Tasks};
use spulse_tests::{Cluster, SLEEP, artifacts, wait_until};

use crate::{
    plugin_peer::{Manner, Peer},
    plugin_safety::{carries_on, logged_once, schedules, wait_ends},
};

fn misfit(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("SPULSE_MISFITS").expect("make sets SPULSE_MISFITS"))
        .join(format!("{name}.so"))
}

/// The latest row of everything in the latest complete snapshot and after it, less what moves by itself.
fn rows(peer: &Peer) -> BTreeMap<String, Kind> {
    peer.wait("a snapshot", |event| {
        matches!(event, Kind::SnapshotEnd(_)).then_some(())
    });
    let mut rows = BTreeMap::new();
    for mut event in peer.events() {
        let key = match &mut event {
            Kind::Job(job) => {
                job.reason.clear();
                // The API lacks it.
                job.submitted_tasks = None;
                if let Some(array) = &mut job.array
                    && let Some(Tasks::Left(_)) = array.tasks
                    && let Some(Kind::Job(earlier)) = rows.get(&format!("job {}", job.job_id))
                {
                    // Only an array's first row lists its tasks, and none leaves it here.
                    array.tasks = earlier.array.as_ref().unwrap().tasks.clone();
                }
                if let (Some(request), Some(_)) = (&mut job.request, &job.allocation) {
                    // The API gives it only while a job waits, which is also when it matters.
                    request.max_nodes = 0;
                }
                format!("job {}", job.job_id)
            }
            Kind::Node(node) => {
                (
                    node.cpu_load,
                    node.free_memory_mib,
                    node.boot_time,
                    node.last_busy_time,
                ) = (None, None, 0, 0);
                format!("node {}", node.name)
            }
            Kind::Partition(partition) => format!("partition {}", partition.name),
            Kind::Reservation(ReservationRow { name, .. }) => format!("reservation {name}"),
            Kind::License(license) => format!("licence {}", license.name),
            _ => continue,
        };
        rows.insert(key, event);
    }
    rows
}

#[test]
#[ignore = "make test-faults"]
fn records_of_another_size_give_the_same_rows_through_the_api() {
    let c = Cluster::builder()
        .nodes("n", 2, "CPUs=4 Gres=gpu:a100:2 Features=fast")
        .conf("Licenses=matlab:4")
        .stopped("spulse")
        .start();
    c.running(
        "alice",
        "-N2 --gpus-per-node=1 --licenses=matlab:3 --time=60 --comment=hello",
    );
    c.user("bob").sbatch(&format!(
        "--hold --array=1-9:2%2 --constraint=fast --mem=1536 {SLEEP}"
    ));
    c.run("scontrol create reservation ReservationName=r users=bob nodes=n2 start=now+2days duration=60 flags=maint");
    c.run("scontrol update nodename=n2 state=drain reason=fan");
    let snapshot = || {
        c.stop("slurmctld");
        c.run("rm -r $SANDBOX/spool");
        let peer = Peer::start(&c, Manner::Honest);
        c.start("slurmctld");
        c.wait_node("n1", "mixed");
        c.wait_node("n2", "draining");
        peer
    };
    let peer = snapshot();
    wait_until("the nodes", || {
        format!("{:?}", rows(&peer))
            .matches(r#"state_word: "allocated""#)
            .count()
            == 1
    });
    let from_memory = rows(&peer);
    assert_eq!(from_memory.len(), 7);
    drop(peer);

    c.run(&format!(
        "cp --remove-destination {} $SANDBOX/plugins/jobcomp_spulse.so",
        misfit("resized").display()
    ));
    let peer = snapshot();
    peer.wait_health("the fallback", |health| {
        health.polling && !health.layout_ok && !health.blind
    });
    logged_once(&c, "make install-plugin SLURM_SOURCE=");
    spulse_tests::wait_eq("the same rows", || rows(&peer), from_memory);
}

#[test]
#[ignore = "make test-faults"]
fn records_of_another_size_mark_the_period_as_possibly_incomplete() {
    let c = Cluster::builder().plugin_file(misfit("resized")).start();
    let warns = |command: &str| {
        c.run(&format!("spulse {command} 2>&1"))
            .contains("possibly incomplete")
    };
    let now = || c.run("date +%s");
    schedules(&c);
    wait_ends(&c, 1, 0);
    assert!(
        [
            "status",
            "jobs",
            "report",
            "export",
            "export --where user=nobody"
        ]
        .into_iter()
        .all(warns)
    );
    let during = now();
    wait_until("the next second", || now() != during);

    c.stop("slurmctld");
    c.run(&format!(
        "cp --remove-destination {} $SANDBOX/plugins/jobcomp_spulse.so",
        artifacts::plugin().display()
    ));
    c.start("slurmctld");
    wait_until("the rebuilt plugin", || !warns("status"));
    let mended = now();
    wait_until("the next second", || now() != mended);
    let after = now();
    c.restart("spulse");
    for (command, warned) in [
        (format!("status --at @{during}"), true),
        (format!("jobs --at @{during}"), true),
        (format!("report --from @{during}"), true),
        (format!("status --at @{after}"), false),
        (format!("report --from @{after}"), false),
        ("report --to 2020".into(), false),
    ] {
        assert_eq!(warns(&command), warned, "{command}");
    }
}

#[test]
#[ignore = "make test-faults"]
fn a_field_that_moved_within_the_same_size_is_caught() {
    let c = Cluster::builder().plugin_file(misfit("shuffled")).start();
    c.running("alice", "");
    c.wait_metric("slurm_queue_running", &[("user", "alice")], 1.0);
    wait_until("the metric", || {
        c.metrics().get("spulse_plugin_layout_ok", &[]) == Some(0.0)
    });
    logged_once(&c, "are not where they should be");
    carries_on(&c);
    wait_ends(&c, 1, 1);
}

#[test]
#[ignore = "make test-debian13"]
fn another_major_release_is_left_alone() {
    let c = Cluster::builder()
        .plugin_file(misfit("older"))
        .plugin_option("next=filetxt")
        .conf("JobCompLoc=$SANDBOX/jobs.txt")
        .start();
    wait_until("the metric", || {
        c.metrics()
            .get("spulse_plugin_layout_ok", &[("cluster", "test")])
            == Some(0.0)
    });
    logged_once(&c, "another major release");
    carries_on(&c);
    schedules(&c);
    assert_eq!(c.read("jobs.txt").lines().count(), 3);
    assert_eq!(c.metrics().sum("spulse_events_received_total", &[]), 0.0);
}

#[test]
#[ignore = "make test-faults"]
fn an_arrays_tasks_are_followed_through_the_api() {
    let c = Cluster::builder().plugin_file(misfit("resized")).start();
    let array = c.sbatch(&format!("--hold --array=1-19:2%2 {SLEEP}"));
    c.wait_metric("spulse_plugin_layout_ok", &[], 0.0);
    c.wait_metric("slurm_queue_pending", &[], 10.0);
    c.run(&format!("scontrol release {array}"));
    c.wait_metric("slurm_queue_running", &[], 2.0);
    c.run(&format!("scancel '{array}_[9,13]'"));
    wait_ends(&c, 0, 2);
    c.wait_metric("slurm_queue_pending", &[], 6.0);
    c.run("scancel --user root");
    wait_ends(&c, 0, 10);
    c.wait_metric("slurm_jobs_submitted_total", &[], 10.0);
}
