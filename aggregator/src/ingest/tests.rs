use std::path::Path;

use proptest::prelude::*;
use spulse_proto::{
    ingest::{Ack, Batch, Event, Health, JobRow, Sender, Totals, event::Kind, sender::Role},
    v1::{Scope, StreamEventsRequest},
};
use tonic::{Code, Status};

use crate::{
    config::Config,
    engine::Engine,
    live::{
        Cluster,
        tests::{
            rows::*,
            simulator::{Simulation, config, steps},
        },
    },
    model::job_state::COMPLETED,
    query::Viewer,
    store::Mode,
    view::ClusterView,
};

pub fn open(dir: &Path, change: impl FnOnce(&mut Config)) -> Engine {
    let mut config = Config {
        data_dir: dir.into(),
        ..Config::default()
    };
    config.store.min_free_mib = 0;
    change(&mut config);
    Engine::open(config, Mode::Write).unwrap()
}

pub fn batch(id: u64, first_number: u64, events: &[Event]) -> Batch {
    let sender = Sender {
        cluster: "c".into(),
        host: format!("host{id}"),
        role: Role::Controller.into(),
        id,
    };
    Batch {
        sender: Some(sender),
        first_number,
        events: Batch::pack(events),
        health: None,
    }
}

pub fn at(time: i64, kinds: impl IntoIterator<Item = Kind>) -> Vec<Event> {
    kinds
        .into_iter()
        .map(|kind| Event {
            time_ms: time * 1000,
            kind: Some(kind),
        })
        .collect()
}

pub fn send(engine: &Engine, batch: Batch) -> Result<Ack, Status> {
    let (connection, mut acks) = engine.ingest.connect();
    tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(async {
            connection.send(batch).await?;
            acks.recv().await.unwrap()
        })
}

pub fn cluster(engine: &Engine) -> ClusterView {
    (*engine.query.view()["c"]).clone()
}

fn heartbeat(id: u64, events_dropped: u64) -> Batch {
    let totals = Some(Totals {
        events_dropped,
        ..Totals::default()
    });
    Batch {
        health: Some(Health {
            in_control: true,
            totals,
            ..Health::default()
        }),
        ..batch(id, 0, &[])
    }
}

/// The feed, read one response at a time, each from a new stream that resumes the last.
fn feed(engine: &Engine) -> Vec<String> {
    let (mut lines, mut request) = (Vec::new(), StreamEventsRequest::default());
    while let Some(response) = engine
        .query
        .events(&Viewer::Admin, request.clone())
        .unwrap()
        .read()
        .unwrap()
    {
        lines.extend(
            response
                .events
                .iter()
                .map(|event| format!("{}{} {}", event.job, event.node, event.kind)),
        );
        request.position = response.position;
    }
    lines
}

fn outcome(engine: &Engine) -> (Cluster, u64, Vec<String>) {
    let view = cluster(engine);
    (view.state, view.record.events_received, feed(engine))
}

proptest! {
    #![proptest_config(config(12))]

    /// Each cut is a batch's length, how far it reaches back into what was sent already, and what happens after it.
    #[test]
    fn any_duplication_cut_or_restart_gives_the_same_state(
        steps in steps(),
        cuts in prop::collection::vec((1..40usize, 0..30usize, 0..6u8), 1..20),
    ) {
        let events = Simulation::run(&steps).events;
        let dirs = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
        let whole = open(dirs[0].path(), |_| {});
        send(&whole, batch(1, 1, &events)).unwrap();

        let (mut engine, mut sent) = (open(dirs[1].path(), |_| {}), 0);
        for &(length, back, then) in cuts.iter().cycle() {
            let (from, to) = (sent - back.min(sent), (sent + length).min(events.len()));
            prop_assert_eq!(send(&engine, batch(1, from as u64 + 1, &events[from..to])).unwrap().synced_number, to as u64);
            sent = to;
            // A restart within a snapshot takes another one to repair, which this sender does not make.
            let marks = events[..sent].iter().filter(|event| [Some(SNAPSHOT_BEGIN), Some(SNAPSHOT_END)].contains(&event.kind));
            if then == 0 && marks.count() % 2 == 0 {
                engine.close();
                engine = open(dirs[1].path(), |_| {});
            } else if then == 1 {
                let view = cluster(&engine);
                engine.query.store.write_checkpoint("c", view.record.position, &view.state).unwrap();
            }
            if sent == events.len() {
                break;
            }
        }
        prop_assert_eq!(outcome(&engine), outcome(&whole));
        let middle = events[events.len() / 2].time_ms;
        let past = |engine: &Engine| engine.query.store.replay("c", middle).unwrap().cluster;
        prop_assert_eq!(past(&engine), past(&whole));
    }
}

#[test]
fn a_stream_resumes_within_a_large_batch() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    let jobs = (1..=2500).map(|id| Kind::Job(pending(id, 100)));
    send(
        &engine,
        batch(1, 1, &at(100, [SNAPSHOT_BEGIN].into_iter().chain(jobs))),
    )
    .unwrap();
    assert_eq!(
        feed(&engine),
        (1..=2500)
            .map(|id| format!("{id} submitted"))
            .collect::<Vec<_>>()
    );
}

#[test]
fn a_replaced_controller_adds_only_its_job_ends() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    send(
        &engine,
        batch(
            2,
            1,
            &at(
                200,
                [SNAPSHOT_BEGIN, Kind::Job(pending(5, 190)), SNAPSHOT_END],
            ),
        ),
    )
    .unwrap();
    let end = Kind::JobEnd(ended(&running(&pending(2, 100), 100), COMPLETED, 110));
    send(
        &engine,
        batch(
            1,
            1,
            &at(
                110,
                [
                    SNAPSHOT_BEGIN,
                    Kind::Job(pending(1, 100)),
                    SNAPSHOT_END,
                    end,
                ],
            ),
        ),
    )
    .unwrap();
    assert_eq!(
        feed(&engine),
        ["5 submitted", "2 submitted", "2 started", "2 ended"]
    );
    assert_eq!(
        cluster(&engine)
            .state
            .jobs
            .iter()
            .map(|job| job.row.job_id)
            .collect::<Vec<_>>(),
        [5]
    );
    assert!(send(&engine, heartbeat(1, 0)).unwrap().want_snapshot);
    assert!(!send(&engine, heartbeat(2, 0)).unwrap().want_snapshot);
}

#[test]
fn an_end_that_arrives_ahead_of_its_row_in_a_snapshot_counts_once() {
    let row = ended(&running(&pending(2, 100), 100), COMPLETED, 110);
    let (end, shown) = (Kind::JobEnd(row.clone()), Kind::Job(row));
    let snapshot = at(
        111,
        [
            SNAPSHOT_BEGIN,
            Kind::Job(pending(1, 100)),
            shown,
            SNAPSHOT_END,
        ],
    );
    let end = at(110, [end]);
    let from_its_own_controller = vec![batch(2, 1, &end), batch(2, 2, &snapshot)];
    let from_the_last_one = vec![
        batch(2, 1, &snapshot[..2]),
        batch(1, 1, &end),
        batch(2, 3, &snapshot[2..]),
    ];
    let counters = |batches: Vec<Batch>| {
        let dir = tempfile::tempdir().unwrap();
        let engine = open(dir.path(), |_| {});
        batches
            .into_iter()
            .for_each(|batch| _ = send(&engine, batch).unwrap());
        let state = cluster(&engine).state;
        let main = &state.counters.partitions["main"];
        [main.submitted, main.started, main.ended["COMPLETED"]]
    };
    assert_eq!(counters(from_its_own_controller), [2, 1, 1]);
    assert_eq!(counters(from_the_last_one), [2, 1, 1]);
}

#[test]
fn drops_add_up_over_senders_gaps_and_restarts() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    for batch in [
        heartbeat(1, 3),
        batch(1, 1, &at(1, [SWEEP_END])),
        batch(1, 12, &at(1, [SWEEP_END])),
        heartbeat(2, 100),
    ] {
        send(&engine, batch).unwrap();
    }
    engine.close();
    let engine = open(dir.path(), |_| {});
    send(&engine, heartbeat(1, 4)).unwrap();
    assert_eq!(cluster(&engine).record.totals.events_dropped, 4 + 10 + 100);
}

#[test]
fn an_event_that_cannot_be_read_is_counted_and_holds_up_no_other() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    let mut batch = batch(
        1,
        1,
        &at(
            100,
            [
                SNAPSHOT_BEGIN,
                Kind::Job(pending(1, 100)),
                Kind::Job(pending(2, 100)),
            ],
        ),
    );
    batch.events[1].truncate(9);
    assert_eq!(send(&engine, batch).unwrap().synced_number, 3);
    assert_eq!(
        (feed(&engine), cluster(&engine).record.totals.events_dropped),
        (vec!["2 submitted".into()], 1)
    );
}

#[test]
fn a_checkpoint_of_many_chunks_gives_back_the_state() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    let jobs = (1..=2500).map(|id| {
        let mut row = pending(id, 100);
        (
            row.owner.as_mut().unwrap().uid,
            row.request.as_mut().unwrap().cpus,
        ) = (id % 1500, id / 7);
        Kind::Job(row)
    });
    send(
        &engine,
        batch(1, 1, &at(100, [SNAPSHOT_BEGIN].into_iter().chain(jobs))),
    )
    .unwrap();
    let view = cluster(&engine);
    engine
        .query
        .store
        .write_checkpoint("c", view.record.position, &view.state)
        .unwrap();
    let replayed = engine.query.store.replay("c", 100_000).unwrap();
    assert_eq!((replayed.weight, replayed.cluster), (0, view.state));
}

#[test]
fn a_search_finds_a_task_by_its_array_or_its_own_number() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    let task = JobRow {
        array_job_id: 300,
        array_task_id: Some(7),
        ..pending(4321, 100)
    };
    for (number, kind) in (1..).zip([
        SNAPSHOT_BEGIN,
        Kind::Job(task),
        Kind::Job(pending(3000, 100)),
    ]) {
        send(&engine, batch(1, number, &at(100, [kind]))).unwrap();
    }
    let found = |id: &str| {
        let request = StreamEventsRequest {
            job_ids: vec![id.into()],
            ..Default::default()
        };
        let events = engine
            .query
            .events(&Viewer::Admin, request)
            .unwrap()
            .read()
            .unwrap()
            .unwrap()
            .events;
        events
            .into_iter()
            .map(|event| event.job)
            .collect::<String>()
    };
    assert_eq!(
        ["300", "300_7", "4321", "3000", "300_8", "30"].map(found),
        ["300_7", "300_7", "300_7", "3000", "", ""]
    );
}

#[test]
fn a_full_disk_acknowledges_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |config| config.store.min_free_mib = u64::MAX);
    let refusal = send(&engine, batch(1, 1, &at(1, [SNAPSHOT_BEGIN]))).unwrap_err();
    assert!(refusal.message().contains("free some space"), "{refusal}");
    assert!(engine.query.view().is_empty());
}

#[test]
fn a_batch_without_a_cluster_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let refusal = send(&open(dir.path(), |_| {}), Batch::default()).unwrap_err();
    assert!(
        refusal.message().contains("must name its cluster"),
        "{refusal}"
    );
}

#[test]
fn old_events_expire_but_the_state_and_later_moments_stay_whole() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    let days_ago = |days: i64| crate::model::now_ms() / 1000 - days * 86_400;
    send(
        &engine,
        batch(
            1,
            1,
            &at(days_ago(120), [SNAPSHOT_BEGIN, Kind::Job(pending(1, 100))]),
        ),
    )
    .unwrap();
    let early = engine
        .query
        .events(&Viewer::Admin, Default::default())
        .unwrap()
        .read()
        .unwrap()
        .unwrap()
        .position;
    for (number, days) in [(3, 100), (4, 95), (5, 10)] {
        send(
            &engine,
            batch(
                1,
                number,
                &at(days_ago(days), [Kind::Job(pending(number as u32, 100))]),
            ),
        )
        .unwrap();
        let view = cluster(&engine);
        if days != 95 {
            engine
                .query
                .store
                .write_checkpoint("c", view.record.position, &view.state)
                .unwrap();
        }
    }
    engine.close();

    let engine = open(dir.path(), |_| {});
    send(&engine, heartbeat(1, 0)).unwrap();
    assert_eq!(feed(&engine), ["4 submitted", "5 submitted"]);
    let jobs_at = |at_time| {
        let sights = engine.query.sights(
            &Viewer::Admin,
            Some(&Scope {
                clusters: Vec::new(),
                at_time,
            }),
        );
        sights
            .map(|sights| sights[0].state.jobs.len())
            .map_err(|status| status.code())
    };
    assert_eq!(
        [0, days_ago(89), days_ago(110)].map(jobs_at),
        [Ok(4), Ok(3), Err(Code::OutOfRange)]
    );
    let resumed = engine.query.events(
        &Viewer::Admin,
        StreamEventsRequest {
            position: early,
            ..Default::default()
        },
    );
    assert_eq!(
        resumed.err().map(|status| status.code()),
        Some(Code::OutOfRange)
    );
}

#[test]
fn events_that_never_arrive_cancel_no_task_and_remove_no_job() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    let snapshot = |rows: &[JobRow]| -> Vec<Kind> {
        let rows = rows.iter().cloned().map(Kind::Job);
        [SNAPSHOT_BEGIN]
            .into_iter()
            .chain(rows)
            .chain([SNAPSHOT_END])
            .collect()
    };
    let first = snapshot(&[array(7, 100, &[1, 3]), pending(9, 100)]);
    send(&engine, batch(1, 1, &at(100, first))).unwrap();

    // A damaged spool loses the middle of a snapshot, with the rows of job 9 and of the task that has started.
    let rows = [
        array(7, 100, &[2, 3]),
        running(&task(8, 7, 1, 100), 101),
        pending(9, 100),
    ];
    send(&engine, batch(1, 5, &at(101, snapshot(&rows))[..2])).unwrap();
    let marks = at(101, [SNAPSHOT_END, SWEEP_END, SWEEP_END]);
    send(&engine, batch(1, 9, &marks)).unwrap();
    assert!(send(&engine, heartbeat(1, 0)).unwrap().want_snapshot);

    send(&engine, batch(1, 12, &at(102, snapshot(&rows)))).unwrap();
    assert!(!send(&engine, heartbeat(1, 0)).unwrap().want_snapshot);
    assert_eq!(
        feed(&engine),
        ["7_[1-3] submitted", "9 submitted", "7_1 started"]
    );
}

#[test]
fn a_failed_node_is_recorded_with_the_attempt_that_it_ended() {
    const NODE_FAIL: u32 = 7;
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    let first = running(&pending(1, 100), 100);
    let mut failed = ended(&first, NODE_FAIL, 110);
    failed.allocation.as_mut().unwrap().failed_node = "n1".into();
    let second = ended(&running(&requeued(&first, 111), 120), COMPLETED, 130);
    let events = [
        at(100, [SNAPSHOT_BEGIN, Kind::Job(first), SNAPSHOT_END]),
        at(110, [Kind::JobEnd(failed)]),
        at(130, [Kind::JobEnd(second)]),
    ];
    send(&engine, batch(1, 1, &events.concat())).unwrap();

    let listed = engine.query.attempts(&Viewer::Admin, Default::default());
    let attempts = listed.unwrap().attempts;
    let nodes = attempts.iter().map(|each| &each.details["failed_node"]);
    assert_eq!(Vec::from_iter(nodes), ["", "n1"]);
}
