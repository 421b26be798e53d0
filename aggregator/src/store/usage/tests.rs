use spulse_history::{Add, Attempt, Batch, Source, attempts_numbered};
use spulse_proto::ingest::Consumed;

use super::*;
use crate::{
    config::StoreConfig,
    live::Cluster,
    store::{ClusterRecord, Mode},
};

const T: i64 = 1_700_000_000;

/// Job 9, which is task 3 of array 7, has used 50 CPU-seconds on a cluster with no controller.
fn reported() -> (tempfile::TempDir, Store) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(
        dir.path(),
        Mode::Write,
        &StoreConfig {
            min_free_mib: 0,
            ..StoreConfig::default()
        },
    )
    .unwrap();
    let step = |state: State, cpu_seconds: u64| StepUsage {
        job_id: 9,
        step_id: StepUsage::BATCH,
        array_job_id: 7,
        array_task_id: Some(3),
        start_ms: (T + 11) * 1000,
        time_ms: (T + 100) * 1000,
        state: state.into(),
        consumed: Some(Consumed {
            user_us: cpu_seconds * 1_000_000,
            ..Consumed::default()
        }),
        ..StepUsage::default()
    };
    let mut transaction = store.transaction();
    transaction.put_cluster(&ClusterRecord {
        name: "c".into(),
        steps_since_ms: T * 1000,
        ..ClusterRecord::default()
    });
    // The earlier report arrives last.
    transaction.put_step("c", &step(State::Ended, 50));
    transaction.put_step("c", &step(State::Running, 20));
    transaction.ask_to_join("c", 9, 1);
    transaction.commit(false).unwrap();
    assert!(!store.join_usage("c", || None).unwrap());
    assert_eq!(known(&store), [(Source::Node, String::new(), Some(50_000))]);
    (dir, store)
}

fn known(store: &Store) -> Vec<(Source, String, Option<u64>)> {
    let found = attempts_numbered(&store.history(), "c", &[7].into()).unwrap();
    found
        .attempts()
        .map(|attempt| (attempt.source, attempt.account.into(), attempt.used.cpu_ms))
        .collect()
}

fn task() -> Attempt<'static> {
    let (submit_time, start_time, end_time) = (Some(T), Some(T + 10), T + 101);
    Attempt {
        cluster: "c",
        job_id: 7,
        array_index: Some(3),
        submit_time,
        start_time,
        end_time,
        account: "lab",
        ..Attempt::default()
    }
}

#[test]
fn an_import_takes_over_the_usage_and_its_undo_gives_it_back() {
    for expired in [false, true] {
        let (_dir, store) = reported();
        store
            .expire_steps("c", if expired { i64::MAX } else { 0 })
            .unwrap();
        assert_eq!(store.steps("c", 9).unwrap().len(), usize::from(!expired));
        let (import, mut batch) = (
            store.history().begin_import("log", T).unwrap(),
            Batch::default(),
        );
        batch.push(&task()).unwrap();
        store
            .history()
            .add(
                batch,
                Add {
                    import,
                    dry_run: false,
                },
            )
            .unwrap();
        assert_eq!(
            known(&store),
            [(Source::Import(import), "lab".into(), Some(50_000))]
        );
        store.history().undo(import).unwrap();
        assert_eq!(known(&store), [(Source::Node, String::new(), Some(50_000))]);
    }
}

#[test]
fn a_log_outdoes_only_steps_that_cover_a_part_and_its_undo_gives_them_back() {
    for (nodes, has_lost_step, expected_ms) in
        [(1, false, 50_000), (2, false, 90_000), (1, true, 90_000)]
    {
        let (_dir, store) = reported();
        if has_lost_step {
            let mut transaction = store.transaction();
            let lost = StepUsage {
                step_id: 0,
                state: State::Lost.into(),
                consumed: None,
                ..store.steps("c", 9).unwrap().remove(0)
            };
            transaction.put_step("c", &lost);
            transaction.commit(false).unwrap();
        }
        let mut logged = Attempt { nodes, ..task() };
        logged.used.cpu_ms = Some(90_000);
        let mut batch = Batch::default();
        batch.push(&logged).unwrap();
        let import = store.history().begin_import("log", T).unwrap();
        let add = Add {
            import,
            dry_run: false,
        };
        store.history().add(batch, add).unwrap();
        assert_eq!(
            known(&store),
            [(Source::Import(import), "lab".into(), Some(expected_ms))]
        );
        store.history().undo(import).unwrap();
        assert_eq!(known(&store), [(Source::Node, String::new(), Some(50_000))]);
    }
}

#[test]
fn another_users_job_with_the_id_gets_none_of_the_usage() {
    for expired in [false, true] {
        let (_dir, store) = reported();
        store
            .expire_steps("c", if expired { i64::MAX } else { 0 })
            .unwrap();
        let mut transaction = store.transaction();
        transaction.put_attempt(&Attempt {
            raw_id: Some(9),
            user: "bob",
            uid: Some(5),
            ..task()
        });
        transaction.ask_to_join("c", 9, 2);
        transaction.commit(false).unwrap();
        store.join_usage("c", || Some(Cluster::default())).unwrap();
        let expected = [
            (Source::Controller, "lab".into(), None),
            (Source::Node, String::new(), Some(50_000)),
        ];
        assert_eq!(known(&store), expected);
    }
}

#[test]
fn a_controller_that_reports_late_leaves_one_attempt() {
    let (_dir, store) = reported();
    let mut transaction = store.transaction();
    transaction.put_attempt(&Attempt {
        raw_id: Some(9),
        ..task()
    });
    transaction.ask_to_join("c", 9, 2);
    transaction.commit(false).unwrap();
    store.join_usage("c", || Some(Cluster::default())).unwrap();
    assert_eq!(
        known(&store),
        [(Source::Controller, "lab".into(), Some(50_000))]
    );
}
