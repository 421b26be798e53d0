//! Every task of an array is submitted and ended once, and none is called cancelled unless it was.

use std::collections::BTreeMap;

use proptest::prelude::*;
use prost::Message;
use spulse_history::model::FIRST_UNNAMED_TASK;
use spulse_proto::ingest::{
    ClusterRow, Gap, JobRow, PendingArray, SubmittedTasks,
    event::Kind::{self, Job},
    pending_array::Tasks,
};

use super::{
    Fed,
    array_simulator::{ArraySimulation, Step, steps},
    rows::*,
    simulator::config,
};
use crate::{
    live::{Change, Chunk, Cluster, Restorer},
    model::{job_state::COMPLETED, tasks},
};

const NEVER_PURGED: u32 = 100_000;
const SOON_PURGED: u32 = 20;

/// The state in which each task was counted as ended, by array and index. No task may be counted twice.
fn ends(fed: &Fed) -> BTreeMap<(u32, u32), &'static str> {
    let (mut cluster, mut changes) = (Cluster::default(), Vec::new());
    for event in &fed.log {
        cluster.apply(event.clone(), &mut changes);
    }
    let mut ends = BTreeMap::new();
    for change in changes {
        let Change::Ended(end) = change else { continue };
        let row = &end.job.row;
        for index in end.job.task_set().into_iter().chain(row.array_task_id) {
            let earlier = ends.insert((row.array_job_id, index), end.state);
            assert!(earlier.is_none() || end.repeat, "{index} of {row:?}");
        }
    }
    ends
}

fn feed(truth: &ArraySimulation) -> Fed {
    let mut fed = Fed::default();
    for event in &truth.events {
        fed.feed(event.clone());
    }
    fed
}

fn assert_no_false_cancellation(truth: &ArraySimulation, fed: &Fed) {
    let mut ends = ends(fed);
    ends.retain(|_, state| *state == "CANCELLED");
    assert!(ends.len() <= truth.cancelled.len());
    for task in ends.keys().filter(|(_, index)| *index < FIRST_UNNAMED_TASK) {
        assert!(truth.cancelled.contains(task), "{task:?}");
    }
}

fn assert_exact(truth: &ArraySimulation) {
    let fed = feed(truth);
    assert_no_false_cancellation(truth, &fed);
    let (ran, cancelled) = (truth.ran.len() as u64, truth.cancelled.len() as u64);
    if ran + cancelled > 0 {
        assert_eq!(fed.counts(), (ran + cancelled, ran, ran + cancelled));
        let ended = |state| fed.counters().ended.get(state).copied().unwrap_or(0);
        assert_eq!((ended("COMPLETED"), ended("CANCELLED")), (ran, cancelled));
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn with_no_drop_every_task_is_counted_in_its_true_state(mut steps in steps()) {
        steps.retain(|step| !matches!(step, Step::Keep(_)));
        assert_exact(&ArraySimulation::run(&steps, SOON_PURGED));
    }

    #[test]
    fn drops_cost_nothing_while_slurm_keeps_its_records(steps in steps()) {
        assert_exact(&ArraySimulation::run(&steps, NEVER_PURGED));
    }

    #[test]
    fn a_gap_is_never_read_as_a_cancellation(steps in steps()) {
        let truth = ArraySimulation::run(&steps, SOON_PURGED);
        let fed = feed(&truth);
        assert_no_false_cancellation(&truth, &fed);
        if let Some(counters) = fed.cluster.counters.partitions.get("main") {
            prop_assert_eq!(counters.submitted, counters.ended.values().sum::<u64>());
        }
    }

    #[test]
    fn a_checkpoint_keeps_all_that_is_known_of_arrays(steps in steps(), cut in any::<prop::sample::Index>()) {
        let mut truth = ArraySimulation::run(&steps, SOON_PURGED);
        truth.events.truncate(cut.index(truth.events.len()));
        let fed = feed(&truth);
        let mut restorer = Restorer::default();
        for chunk in fed.cluster.checkpoint() {
            restorer.add(Chunk::decode(&*chunk).unwrap()).unwrap();
        }
        prop_assert_eq!(restorer.cluster, fed.cluster);
    }
}

#[test]
fn a_snapshot_does_not_log_an_unchanged_array_again() {
    let listing = |first| {
        let tasks = (first..200_000).step_by(2).collect();
        let array = PendingArray {
            count: (200_000 - first) / 2,
            tasks: Some(Tasks::All(tasks::encode(&tasks))),
            ..PendingArray::default()
        };
        Job(JobRow {
            array: Some(Box::new(array)),
            ..super::rows::array(7, 100, &[])
        })
    };
    let mut fed = Fed::default();
    for first in [0, 0, 2] {
        fed.at(100, listing(first));
    }
    assert_eq!(fed.log.len(), 2);
}

#[test]
fn a_snapshot_counts_as_one_sweep() {
    let mut fed = Fed::default();
    fed.at(100, Job(array(7, 100, &[1, 3])));
    for kind in [SNAPSHOT_BEGIN, Job(array(7, 100, &[2, 3])), SWEEP_END] {
        fed.at(101, kind);
    }
    assert!(fed.at(101, SNAPSHOT_END).is_empty());
    let found = running(&task(8, 7, 1, 100), 101);
    assert_eq!(fed.at(102, Job(found)), ["7_1 started"]);
}

#[test]
fn without_the_hook_a_task_is_cancelled_only_if_sweeps_come_sooner_than_purges() {
    for (last_sweep, state) in [(195, "CANCELLED"), (170, "LOST")] {
        let mut fed = Fed::default();
        let settings = ClusterRow {
            min_job_age_seconds: 20,
            ..ClusterRow::default()
        };
        fed.at(160, Kind::Cluster(settings));
        fed.at(160, Job(array(7, 100, &[1, 3])));
        fed.at(200, Job(array(7, 100, &[2, 3])));
        let gap = Gap {
            since_ms: last_sweep * 1000,
            only_ends: true,
        };
        fed.at(200, Kind::Gap(gap));
        fed.at(200, SWEEP_END);
        assert_eq!(fed.at(205, SWEEP_END), [format!("7_[1] {state} after 0")]);
    }
}

/// The hook reports a task at once, but on a large cluster Slurm can purge it before a sweep finds its array.
#[test]
fn a_task_that_is_purged_before_its_array_is_seen_is_not_cancelled_too() {
    let mut fed = Fed::default();
    let first_task = running(&task(8, 7, 1, 100), 101);
    fed.at(102, Kind::JobEnd(ended(&first_task, COMPLETED, 102)));
    fed.at(120, job_gone(8));
    let submitted = SubmittedTasks {
        count: 3,
        first: 1,
        last: 3,
        step: 1,
    };
    let rest = JobRow {
        submitted_tasks: Some(Box::new(submitted)),
        ..array(7, 100, &[2, 3])
    };
    assert_eq!(fed.at(120, Job(rest)), ["7_[2-3] submitted x2"]);
    fed.at(120, SWEEP_END);
    assert_eq!(fed.at(140, SWEEP_END), [""; 0]);
    assert_eq!(fed.counts(), (3, 1, 1));
}

#[test]
fn an_array_whose_own_record_never_comes_is_forgotten() {
    let mut fed = Fed::default();
    fed.at(101, Job(running(&task(8, 7, 1, 100), 101)));
    fed.at(120, SNAPSHOT_BEGIN);
    fed.at(120, SNAPSHOT_END);
    assert!(fed.cluster.jobs.arrays.is_empty());
}

/// After a crash or `slurmctld -c`, the new array's row can come before the old one's tasks are known to be gone.
#[test]
fn an_array_that_gets_the_id_of_a_forgotten_one_counts_its_own_tasks() {
    let mut fed = Fed::default();
    fed.at(100, Job(array(7, 100, &[1, 3])));
    fed.at(101, Job(running(&task(8, 7, 1, 100), 101)));
    fed.at(101, Job(array(7, 100, &[2, 3])));

    fed.at(110, SNAPSHOT_BEGIN);
    let changes = fed.at(110, Job(array(7, 109, &[1, 3])));
    assert_eq!(changes.last().unwrap(), "7_[1-3] submitted x3");
    fed.at(110, SNAPSHOT_END);
    assert_eq!(fed.counts(), (6, 1, 3));
    assert_eq!(fed.counters().ended.get("LOST"), Some(&3));
}
