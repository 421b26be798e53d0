//! An array that is kept as one row gives the same answers as its tasks would one by one.

use std::{
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use fastrand::Rng;
use roaring::RoaringBitmap;
use spulse_history::{
    Access, Attempt, Batch, Changes, Ending, Error, History, JobId, MEASURES, MemoryStore,
    OpenAttempts, Query, Read, Result, Site, Store, Value, Visit, ended_array_entry,
    is_from_controller, seal,
};

use crate::{Fixture, NOW, job, query, world::pick};

const SUBMITTED: i64 = 1_800_000_000;

/// What the tasks of an array that never started have in common.
fn unstarted(job_id: u64, state: &'static str) -> Attempt<'static> {
    let (ending, after) = match state {
        "PENDING" => (Ending::Open, 200_000),
        "LOST" => (Ending::Lost, 50),
        _ => (Ending::Recorded, 100_000),
    };
    Attempt {
        start_time: None,
        state,
        ending,
        cluster: ["c", "d"][job_id as usize / 100 % 2],
        user: ["ann", "bob", "cy"][job_id as usize / 100 % 3],
        ..job(job_id, SUBMITTED, 0, SUBMITTED + after)
    }
}

fn each_task(shared: &Attempt<'static>, tasks: &RoaringBitmap) -> Vec<Attempt<'static>> {
    let task = |index| Attempt {
        array_index: Some(index),
        ..*shared
    };
    tasks.iter().map(task).collect()
}

fn end_array(store: &impl Store, shared: &Attempt, tasks: &RoaringBitmap) {
    let (key, value) = ended_array_entry(shared, tasks);
    store.commit(vec![(key, Some(value))]).unwrap();
}

/// A history that is told of arrays either as sets or task by task.
#[derive(Default)]
struct Subject {
    expands: bool,
    fixture: Fixture,
    open: OpenAttempts,
}

impl Subject {
    fn tell(&mut self, shared: &Attempt<'static>, tasks: &RoaringBitmap) {
        match (shared.ending == Ending::Open, self.expands) {
            (true, true) => {
                for task in each_task(shared, tasks) {
                    self.open.push(&task).unwrap();
                }
            }
            (true, false) => self.open.push_array(shared, tasks.clone()).unwrap(),
            (false, true) => self.fixture.live(&each_task(shared, tasks)),
            (false, false) => end_array(&self.fixture.store, shared, tasks),
        }
    }

    fn view<T>(&self, access: &Access, work: impl FnOnce(&History) -> T) -> T {
        let Fixture { store, site, .. } = &self.fixture;
        let access = |_: &str| access.clone();
        work(&History::open(store, site, &access, self.open.clone(), NOW).unwrap())
    }

    /// Gives it four arrays, whose tasks imports and the controller tell of in overlapping ways.
    fn fill(&mut self, rng: &mut Rng) {
        let arrays = [100, 200, 300, 400];
        let some_tasks = |rng: &mut Rng| -> RoaringBitmap {
            let one_in = pick(rng, &[1, 3, 10]);
            (0..rng.u32(..20))
                .filter(|_| rng.u8(..one_in) == 0)
                .collect()
        };
        let ran = |id| job(id, SUBMITTED, SUBMITTED + 10, SUBMITTED + 20);
        let ran = |id| Attempt {
            cluster: unstarted(id, "PENDING").cluster,
            user: unstarted(id, "PENDING").user,
            ..ran(id)
        };
        for _ in 0..8 {
            let (id, tasks) = (pick(rng, &arrays), some_tasks(rng));
            match rng.u8(..7) {
                0 => {
                    _ = self
                        .fixture
                        .import(&each_task(&unstarted(id, "PENDING"), &tasks))
                }
                1 => {
                    _ = self
                        .fixture
                        .import(&each_task(&unstarted(id, "CANCELLED"), &tasks))
                }
                2 => _ = self.fixture.import(&each_task(&ran(id), &tasks)),
                3 => self.fixture.live(&each_task(&ran(id), &tasks)),
                4 => self.tell(&unstarted(id, "LOST"), &tasks),
                5 => self.tell(&unstarted(id, "CANCELLED"), &tasks),
                _ => seal(&self.fixture.store).unwrap(),
            }
        }
        for id in arrays {
            self.tell(&unstarted(id, "PENDING"), &some_tasks(rng));
        }
    }

    /// Reports, lists and exports, as text.
    fn answers(&self, access: &Access) -> Vec<String> {
        let sorted = |batch: &Batch| {
            let mut lines: Vec<_> = batch.attempts().map(|each| format!("{each:?}")).collect();
            lines.sort();
            lines
        };
        self.view(access, |history| {
            let mut answers = Vec::new();
            for by in ["", "user,state", "cluster,day"] {
                let mut query = query(by, "");
                query.measures = MEASURES.iter().map(|measure| measure.name.into()).collect();
                answers.push(format!("{:?}", history.report(&query).unwrap()));
            }
            for id in ["", "100", "200_3", "300_19"] {
                let query = Query {
                    job: id.parse::<JobId>().ok(),
                    ..Query::default()
                };
                let mut listed = Batch::default();
                let total = history.list(&query, "", 0, 1).unwrap().total as usize;
                for skip in (0..total).step_by(17) {
                    listed.append(history.list(&query, "", skip, 17).unwrap().attempts);
                }
                let mut exported = Batch::default();
                let collect = |batch| {
                    exported.append(batch);
                    ControlFlow::Continue(())
                };
                history.export(&query, collect).unwrap();
                assert_eq!(listed.len(), total);
                assert_eq!(sorted(&listed), sorted(&exported));
                answers.extend(sorted(&listed));
            }
            answers
        })
    }
}

#[test]
fn arrays_give_the_same_answers_as_their_tasks() {
    let own = Access::Own {
        users: vec!["bob".into()],
        uid: None,
        accounts: Vec::new(),
    };
    for seed in 0..30 {
        let [as_sets, expanded] = [false, true].map(|expands| {
            let mut subject = Subject {
                expands,
                ..Subject::default()
            };
            subject.fill(&mut Rng::with_seed(seed));
            subject
        });
        for access in [&Access::Everything, &own] {
            assert_eq!(as_sets.answers(access), expanded.answers(access), "{seed}");
            seal(&as_sets.fixture.store).unwrap();
            seal(&expanded.fixture.store).unwrap();
        }
    }
}

#[test]
fn a_task_that_a_log_knows_only_by_its_own_id_counts_once_beside_its_pending_array() {
    let by_own_id = |id: u32| Attempt {
        raw_id: Some(id),
        ..job(id.into(), SUBMITTED, SUBMITTED + 10, SUBMITTED + 20)
    };
    let mut subject = Subject::default();
    subject.fixture.import(&[600, 601, 602].map(by_own_id));
    subject.tell(&unstarted(600, "PENDING"), &(0..10).collect());
    let counts = query("", "jobs_submitted,jobs_started");
    let report = subject.view(&Access::Everything, |history| history.report(&counts));
    assert_eq!(report.unwrap().rows[0].values, [Some(10.0), Some(3.0)]);
}

/// A store that counts its reads, and fails every commit after the first few.
#[derive(Default)]
struct Observed {
    store: MemoryStore,
    reads: AtomicUsize,
    commits_left: AtomicUsize,
}

impl Read for Observed {
    fn get(&self, key: &[u8]) -> Result<Option<Value<'_>>> {
        self.reads.fetch_add(1, Relaxed);
        self.store.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visit<'_>) -> Result<()> {
        self.store.scan(from, to, visit)
    }
}

impl Store for Observed {
    fn commit(&self, changes: Changes) -> Result<()> {
        let left = self.commits_left.load(Relaxed).checked_sub(1);
        let left = left.ok_or_else(|| Error::Store("killed".into()))?;
        self.commits_left.store(left, Relaxed);
        self.store.commit(changes)
    }
}

#[test]
fn a_cancelled_array_is_sealed_a_block_at_a_time_and_survives_a_kill() {
    let (store, site) = (Observed::default(), Site::default());
    let (shared, tasks) = (
        unstarted(200, "CANCELLED"),
        (0..140_000).step_by(2).collect(),
    );
    end_array(&store.store, &shared, &tasks);
    let last_task = Attempt {
        array_index: Some(139_998),
        ..shared
    };
    for is_last_block in [false, true] {
        assert!(is_from_controller(&store, &last_task).unwrap());
        store.commits_left.store(1, Relaxed);
        assert_eq!(seal(&store).is_ok(), is_last_block);
        let open = Batch::default();
        let history = History::open(&store, &site, &|_| Access::Everything, open, NOW).unwrap();
        let report = history.report(&query("", "jobs_submitted,jobs_ended"));
        assert_eq!(report.unwrap().rows[0].values, [Some(70_000.0); 2]);
    }
}

#[test]
fn an_export_of_an_array_comes_in_parts_and_stops_when_told() {
    let (store, site) = (Observed::default(), Site::default());
    store.commits_left.store(1, Relaxed);
    end_array(
        &store.store,
        &unstarted(200, "CANCELLED"),
        &(0..9).collect(),
    );
    seal(&store).unwrap();
    let mut open = OpenAttempts::default();
    let mut tasks = RoaringBitmap::new();
    tasks.insert_range(0..4_000_000);
    open.push_array(&unstarted(100, "PENDING"), tasks).unwrap();
    let stop = Arc::new(AtomicBool::new(false));
    let history = History::open(&store, &site, &|_| Access::Everything, open, NOW).unwrap();
    let history = history.stopped_by(stop.clone());

    let mut sizes = Vec::new();
    let outcome = history.export(&Query::default(), |batch| {
        sizes.push(batch.len());
        stop.store(sizes.len() == 3, Relaxed);
        ControlFlow::Continue(())
    });
    assert!(matches!(outcome, Err(Error::Stopped)));
    assert_eq!(sizes, [9, 16_384, 16_384]);

    let reads = store.reads.load(Relaxed);
    let report = history.report(&query("user", "jobs_ended"));
    assert!(matches!(report, Err(Error::Stopped)));
    let page = history.list(&Query::default(), "", 0, 10);
    assert!(matches!(page, Err(Error::Stopped)));
    assert_eq!(store.reads.load(Relaxed), reads);
}
