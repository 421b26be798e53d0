//! Looks up jobs that the plugin has reported, through a real store.

use spulse_proto::{
    ingest::{ClusterRow, Event, JobRow, event::Kind},
    v1::{JobDetails, JobRequest, Scope},
};

use crate::{
    config::Private,
    engine::Engine,
    ingest::tests::{at, batch, open, send},
    live::tests::rows::*,
    model::{
        job_state::{CANCELLED, COMPLETED},
        now_ms,
    },
    query::Viewer,
};

const ID: u32 = 10;
/// As Slurm numbers it.
const NODE_FAIL: u32 = 7;

fn sweep(time: i64, rows: impl IntoIterator<Item = JobRow>) -> Vec<Event> {
    at(time, rows.into_iter().map(Kind::Job).chain([SWEEP_END]))
}

fn snapshot(time: i64, row: JobRow) -> Vec<Event> {
    let settings = Kind::Cluster(ClusterRow {
        slurm_version: "24.11.7".into(),
        ..ClusterRow::default()
    });
    at(
        time,
        [SNAPSHOT_BEGIN, settings, Kind::Job(row), SNAPSHOT_END],
    )
}

fn look_up(engine: &Engine, viewer: &Viewer, submit_time: i64, at_time: i64) -> JobDetails {
    let request = JobRequest {
        scope: Some(Scope {
            clusters: Vec::new(),
            at_time,
        }),
        id: ID.to_string(),
        submit_time,
        explain: false,
    };
    engine.query.job(viewer, request).unwrap().jobs.remove(0)
}

#[test]
fn a_huge_cancelled_array_hides_neither_its_own_tasks_nor_a_later_job() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    let start = now_ms() / 1000 - 100;
    let first_task = running(&task(ID + 1, ID, 0, start), start + 1);
    let other_tasks = array(ID, start, &[1, 11_999]);
    let later_job = pending(ID, start + 10);
    let events = [
        snapshot(start, array(ID, start, &[0, 11_999])),
        sweep(start + 1, [first_task.clone(), other_tasks.clone()]),
        sweep(start + 2, [ended(&first_task, COMPLETED, start + 2)]),
        sweep(start + 3, [ended(&other_tasks, CANCELLED, start + 3)]),
        at(start + 4, [job_gone(ID), job_gone(ID + 1), SWEEP_END]),
        sweep(start + 10, [later_job.clone()]),
        sweep(start + 11, [ended(&later_job, CANCELLED, start + 11)]),
        at(start + 12, [job_gone(ID), SWEEP_END]),
    ];
    send(&engine, batch(1, 1, &events.concat())).unwrap();

    let latest = look_up(&engine, &Viewer::Admin, 0, 0);
    assert_eq!(latest.job.unwrap().submit_time, start + 10);

    let array = look_up(&engine, &Viewer::Admin, start, 0);
    assert_eq!(array.job.unwrap().state, "CANCELLED");
    let first_part = array.parts[0].job.as_ref().unwrap();
    assert_eq!((&*first_part.id, &*first_part.state), ("10_0", "COMPLETED"));
    assert_eq!(
        array.notes,
        ["Only 10001 of the 12001 attempts with this id are counted."]
    );
}

#[test]
fn a_queued_job_whose_past_is_hidden_says_so() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |config| {
        config.access.slurmdbd_private_data = Some(vec![Private::Jobs]);
    });
    let start = now_ms() / 1000 - 100;
    let job = running(&pending(ID, start), start);
    send(&engine, batch(1, 1, &snapshot(start, job))).unwrap();

    let owners = look_up(&engine, &Viewer::User(7), 0, 0);
    assert_eq!((owners.attempts.len(), owners.notes.len()), (1, 0));
    let strangers = look_up(&engine, &Viewer::User(70_001), 0, 0);
    assert_eq!((strangers.attempts.len(), strangers.timeline.len()), (0, 0));
    assert_eq!(strangers.notes, ["Its past is private."]);
}

#[test]
fn a_past_moment_does_not_name_the_node_that_failed_later() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    let start = now_ms() / 1000 - 100;
    let job = running(&pending(ID, start), start);
    let mut failed = ended(&job, NODE_FAIL, start + 10);
    failed.allocation.as_mut().unwrap().failed_node = "n1".into();
    let events = [snapshot(start, job), sweep(start + 10, [failed])];
    send(&engine, batch(1, 1, &events.concat())).unwrap();

    let failed_node = |at_time| {
        let details = look_up(&engine, &Viewer::Admin, 0, at_time);
        details.attempts[0].details["failed_node"].clone()
    };
    assert_eq!(failed_node(0), "n1");
    assert_eq!(failed_node(start + 5), "");
}
