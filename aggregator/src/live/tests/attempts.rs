use spulse_proto::ingest::{ClusterRow, JobRow, event::Kind::*};

use super::{Fed, describe, rows::*};
use crate::model::job_state::{
    CANCELLED, COMPLETED, COMPLETING, REQUEUE, RESIZING, RUNNING, SUSPENDED,
};

const NOTHING: [&str; 0] = [];
const NODE_FAIL: u32 = 7;

#[test]
fn a_job_that_only_the_hook_saw_counts_once() {
    let (mut fed, row) = (
        Fed::default(),
        ended(&running(&pending(1, 100), 100), COMPLETED, 101),
    );
    assert_eq!(
        fed.at(101, JobEnd(row.clone())),
        ["1 submitted x1", "1 started", "1 COMPLETED after 1"]
    );
    assert_eq!(
        fed.at(
            101,
            Job(JobRow {
                state: COMPLETED | COMPLETING,
                ..row.clone()
            })
        ),
        NOTHING
    );
    assert_eq!(fed.at(102, Job(row)), NOTHING);
    assert_eq!(fed.at(400, job_gone(1)), NOTHING);
    assert_eq!((fed.counts(), fed.cpu_seconds()), ((1, 1, 1), 2));
}

#[test]
fn a_job_requeued_twice_is_one_job_with_three_attempts() {
    let (mut fed, first) = (Fed::default(), running(&pending(1, 100), 100));
    fed.at(100, Job(first.clone()));
    assert_eq!(
        fed.at(110, JobEnd(ended(&first, REQUEUE, 110))),
        ["1 REQUEUED after 10"]
    );
    assert_eq!(
        fed.at(
            110,
            Job(JobRow {
                state: COMPLETING,
                ..requeued(&first, 100)
            })
        ),
        ["1 continued"]
    );
    let second = running(&requeued(&first, 111), 120);
    assert_eq!(fed.at(120, Job(second.clone())), ["1 started"]);
    assert_eq!(
        fed.at(140, JobEnd(ended(&second, NODE_FAIL, 140))),
        ["1 NODE_FAIL after 20"]
    );
    let third = ended(&running(&requeued(&second, 141), 150), COMPLETED, 180);
    assert_eq!(
        fed.at(180, JobEnd(third)),
        ["1 continued", "1 started", "1 COMPLETED after 30"]
    );
    assert_eq!((fed.counts(), fed.cpu_seconds()), ((1, 3, 3), 120));
}

#[test]
fn requeueing_a_finished_job_does_not_end_it_again() {
    let (mut fed, row) = (Fed::default(), running(&pending(1, 100), 100));
    fed.at(110, Job(ended(&row, COMPLETED, 110)));
    assert_eq!(fed.at(120, JobEnd(ended(&row, REQUEUE, 110))), NOTHING);
    assert_eq!(fed.at(121, Job(requeued(&row, 120))), ["1 continued"]);
    assert_eq!(fed.counts(), (1, 1, 1));
}

#[test]
fn a_start_time_that_moves_while_nodes_boot_is_one_attempt() {
    let mut fed = Fed::default();
    fed.at(100, Job(running(&pending(1, 100), 100)));
    assert_eq!(fed.at(130, Job(running(&pending(1, 100), 130))), NOTHING);
    assert_eq!(
        fed.at(
            200,
            JobEnd(ended(&running(&pending(1, 100), 130), COMPLETED, 200))
        ),
        ["1 COMPLETED after 70"]
    );
    assert_eq!((fed.counts(), fed.cpu_seconds()), ((1, 1, 1), 140));
}

#[test]
fn suspended_time_is_not_charged_and_frees_cpus_but_not_memory() {
    let (mut fed, row) = (Fed::default(), running(&pending(1, 100), 100));
    fed.at(100, Job(row.clone()));
    fed.at(100, Node(node("n1")));
    assert_eq!(fed.cluster.nodes.get("n1").unwrap().status(), "mixed");
    let suspended = JobRow {
        state: SUSPENDED,
        suspend_time: 110,
        ran_seconds_at_suspend: 10,
        ..row
    };
    assert_eq!(fed.at(110, Job(suspended.clone())), ["1 suspended"]);
    let node = fed.cluster.nodes.get("n1").unwrap();
    assert_eq!(
        (node.cpus().allocated, node.memory_mib().allocated),
        (0, 100)
    );
    let resumed = JobRow {
        state: RUNNING,
        suspend_time: 150,
        ..suspended
    };
    assert_eq!(fed.at(150, Job(resumed.clone())), ["1 resumed"]);
    assert_eq!(
        fed.at(155, JobEnd(ended(&resumed, COMPLETED, 155))),
        ["1 COMPLETED after 15"]
    );
    assert_eq!(fed.cpu_seconds(), 30);
}

#[test]
fn a_resize_splits_the_usage_with_or_without_its_hook() {
    for hook in [true, false] {
        let (mut fed, row) = (Fed::default(), sized(&running(&pending(1, 100), 100), 4));
        fed.at(100, Job(row.clone()));
        let resized = JobRow {
            resize_time: 110,
            ..row
        };
        let mut changes = if hook {
            fed.at(110, JobEnd(ended(&resized, RUNNING | RESIZING, 3700)))
        } else {
            Vec::new()
        };
        changes.extend(fed.at(110, Job(sized(&resized, 1))));
        changes.extend(fed.at(130, JobEnd(ended(&sized(&resized, 1), COMPLETED, 130))));
        assert_eq!(changes, ["1 RESIZING after 10", "1 COMPLETED after 20"]);
        assert_eq!((fed.counts(), fed.cpu_seconds()), ((1, 1, 1), 60));
    }
}

#[test]
fn a_job_that_vanishes_is_lost_until_its_end_arrives() {
    let (mut fed, row) = (Fed::default(), running(&pending(1, 100), 100));
    fed.at(100, Job(row.clone()));
    fed.at(150, SNAPSHOT_BEGIN);
    assert_eq!(fed.at(150, SNAPSHOT_END), ["1 LOST after 50"]);
    let mut changes = Vec::new();
    fed.cluster
        .apply_late_end(ended(&row, COMPLETED, 140), false, &mut changes);
    assert_eq!(
        changes.iter().filter_map(describe).collect::<Vec<_>>(),
        ["1 COMPLETED again after 40"]
    );
    assert_eq!(fed.counts(), (1, 1, 1));
}

#[test]
fn a_job_lost_while_nobody_watched_is_charged_only_for_what_was_seen() {
    let mut fed = Fed::default();
    fed.at(100, Job(running(&pending(1, 100), 100)));
    fed.at(130, Node(node("n1")));
    fed.at(90_000, SNAPSHOT_BEGIN);
    fed.at(90_000, Node(node("n2")));
    assert_eq!(fed.at(90_001, SNAPSHOT_END), ["1 LOST after 30"]);
    assert_eq!(fed.cpu_seconds(), 60);
}

#[test]
fn an_id_that_is_used_again_is_another_job() {
    let mut fed = Fed::default();
    fed.at(100, Job(pending(1, 100)));
    assert_eq!(
        fed.at(120, Job(pending(1, 120))),
        ["1 LOST after 0", "1 submitted x1"]
    );
}

#[test]
fn an_end_that_slurm_rolled_back_counts_once() {
    let (mut fed, row) = (Fed::default(), running(&pending(1, 100), 100));
    fed.at(110, JobEnd(ended(&row, COMPLETED, 110)));
    assert_eq!(fed.at(115, Job(row.clone())), NOTHING);
    assert_eq!(fed.cluster.jobs.get(1).unwrap().state(), "RUNNING");
    assert_eq!(
        fed.at(120, JobEnd(ended(&row, NODE_FAIL, 120))),
        ["1 NODE_FAIL again after 20"]
    );
    assert_eq!(fed.counts(), (1, 1, 1));
}

#[test]
fn array_tasks_count_once_whichever_record_is_seen_first() {
    let mut fed = Fed::default();
    assert_eq!(
        fed.at(
            100,
            JobEnd(ended(&running(&task(8, 7, 1, 100), 100), COMPLETED, 100))
        )
        .len(),
        3
    );
    assert_eq!(
        fed.at(101, Job(array(7, 100, &[2, 10]))),
        ["7_[2-10] submitted x9"]
    );
    // Task 2 starts and tasks 9 and 10 are cancelled. The sweep finds the new record only on its next pass.
    assert_eq!(fed.at(102, Job(array(7, 100, &[3, 8]))), NOTHING);
    assert_eq!(fed.at(102, SWEEP_END), NOTHING);
    assert_eq!(
        fed.at(103, Job(running(&task(9, 7, 2, 100), 102))),
        ["7_2 started"]
    );
    assert_eq!(fed.at(103, SWEEP_END), ["7_[9-10] CANCELLED after 0"]);
    assert_eq!(
        fed.at(104, JobEnd(ended(&array(7, 100, &[3, 8]), CANCELLED, 104))),
        ["7_[3-8] CANCELLED after 0"]
    );
    assert_eq!(fed.counts(), (10, 2, 9));
}

#[test]
fn a_snapshot_stores_only_differences_and_removes_only_at_its_end() {
    let mut fed = Fed::default();
    for kind in [Job(pending(1, 100)), Job(pending(2, 100)), Node(node("n1"))] {
        fed.at(100, kind);
    }
    fed.log.clear();
    for kind in [SNAPSHOT_BEGIN, Job(pending(1, 100)), Node(node("n1"))] {
        fed.at(110, kind);
    }
    assert_eq!((fed.log.len(), fed.cluster.jobs.len()), (0, 2));
    assert_eq!(fed.at(110, SNAPSHOT_END), ["2 LOST after 0"]);
    assert_eq!((fed.cluster.jobs.len(), fed.cluster.nodes.len()), (1, 1));
}

#[test]
fn ends_that_no_sweep_follows_do_not_pile_up() {
    let mut fed = Fed::default();
    fed.at(
        1,
        Cluster(ClusterRow {
            min_job_age_seconds: 300,
            ..ClusterRow::default()
        }),
    );
    for id in 1..=500 {
        let time = i64::from(id) * 10;
        fed.at(time, JobEnd(ended(&pending(id, time), CANCELLED, time)));
    }
    assert_eq!(fed.counts(), (500, 0, 500));
    assert!(fed.cluster.jobs.len() < 100, "{}", fed.cluster.jobs.len());
}

#[test]
fn a_node_in_a_state_that_we_do_not_know_is_still_reported() {
    let mut fed = Fed::default();
    let row = spulse_proto::ingest::NodeRow {
        state: 2 | 1 << 31,
        state_word: "napping+".into(),
        ..node("n1")
    };
    fed.at(100, Node(row));
    let node = fed.cluster.nodes.get("n1").unwrap();
    assert_eq!(
        (node.status(), node.state.name(), node.cpus().total),
        ("napping+", "other", 4)
    );
}

#[test]
fn a_job_cancelled_while_it_is_being_requeued_ran_once() {
    let (mut fed, row) = (Fed::default(), running(&pending(1, 100), 100));
    fed.at(110, JobEnd(ended(&row, REQUEUE, 110)));
    fed.at(
        111,
        Job(JobRow {
            state: COMPLETING,
            ..requeued(&row, 100)
        }),
    );
    let cancelled = |state| {
        Job(JobRow {
            restart_count: 1,
            ..ended(&row, state, 110)
        })
    };
    assert_eq!(
        fed.at(112, cancelled(CANCELLED | COMPLETING)),
        ["1 CANCELLED after 0"]
    );
    assert_eq!(fed.at(115, cancelled(CANCELLED)), NOTHING);
    assert_eq!((fed.counts(), fed.cpu_seconds()), ((1, 1, 2), 20));
}

#[test]
fn a_purged_job_that_a_crash_brings_back_counts_once() {
    let (mut fed, row) = (
        Fed::default(),
        ended(&running(&pending(1, 100), 100), COMPLETED, 110),
    );
    fed.at(110, Job(row.clone()));
    fed.at(160, job_gone(1));
    assert_eq!(fed.at(90_000, Job(row)), ["1 COMPLETED again after 10"]);
    assert_eq!((fed.counts(), fed.cpu_seconds()), ((1, 1, 1), 20));
}

#[test]
fn a_job_that_backfill_puts_back_is_submitted_once() {
    let mut fed = Fed::default();
    fed.at(
        100,
        Job(JobRow {
            state: COMPLETING,
            ..pending(1, 100)
        }),
    );
    assert_eq!(fed.at(105, Job(pending(1, 105))), NOTHING);
}

#[test]
fn a_late_end_of_a_task_counts_once() {
    for sweeps in [0, 2] {
        let mut fed = Fed::default();
        fed.at(100, Job(array(7, 100, &[1, 3])));
        fed.at(120, Job(array(7, 100, &[2, 3])));
        (0..sweeps).for_each(|_| drop(fed.at(120, SWEEP_END)));
        fed.cluster.apply_late_end(
            ended(&running(&task(8, 7, 1, 100), 100), COMPLETED, 110),
            false,
            &mut Vec::new(),
        );
        (0..2).for_each(|_| drop(fed.at(121, SWEEP_END)));
        assert_eq!((fed.counts().0, fed.counts().2), (3, 1));
    }
}
