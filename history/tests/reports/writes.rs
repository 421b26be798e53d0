//! Merging, undoing and expiring.

use fastrand::Rng;
use spulse_history::{
    Add, Attempt, Batch, Ending, Error, Interval, Outcome, Period, Read, Used, add, expire,
    imports, is_bulk, is_from_controller, seal, synthetic::Synthetic, undo,
};

use crate::{Fixture, at, batch, job, world::pick};

fn outcome(added: u64, known: u64, updated: u64) -> Outcome {
    Outcome {
        added,
        known,
        updated,
    }
}

/// A few jobs, each told of in several ways.
pub fn versions(rng: &mut Rng) -> Vec<Attempt<'static>> {
    let version = |_| {
        let ran = job(rng.u64(..6), 1000, pick(rng, &[2000, 2000, 5000]), 0);
        let ran = Attempt {
            end_time: ran.start_time.unwrap() + rng.i64(1..4),
            cpus: rng.u32(1..3),
            ..ran
        };
        let used = Used {
            cpu_ms: rng.bool().then(|| rng.u64(..9)),
            ..Used::default()
        };
        match rng.u8(..5) {
            0 => Attempt {
                start_time: None,
                end_time: 1000,
                ending: Ending::Open,
                ..ran
            },
            1 => Attempt {
                ending: Ending::Lost,
                ..ran
            },
            _ => Attempt {
                used,
                followed: rng.u8(..5) == 0,
                ..ran
            },
        }
    };
    (0..6).map(version).collect()
}

#[test]
fn the_order_of_arrival_makes_no_difference() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (imported, mut live) = (versions(rng), [versions(rng), versions(rng)].concat());
        let results = [0, 5, 12].map(|import_after| {
            let fixture = Fixture::default();
            rng.shuffle(&mut live);
            fixture.live(&live[..import_after]);
            fixture.import(&imported);
            for attempt in &live[import_after..] {
                fixture.live(&[*attempt]);
                if rng.bool() {
                    seal(&fixture.store).unwrap();
                }
            }
            fixture.contents()
        });
        assert_eq!(
            [&results[0], &results[0]],
            [&results[1], &results[2]],
            "seed {seed}"
        );
    }
}

#[test]
fn a_growing_log_adds_only_what_is_new() {
    let running = Attempt {
        ending: Ending::Open,
        state: "RUNNING",
        ..job(2, 100, 200, 300)
    };
    let pending = Attempt {
        start_time: None,
        ending: Ending::Open,
        ..job(3, 100, 0, 100)
    };
    let first = [job(1, 100, 200, 300), running, pending];
    let second = [
        job(1, 100, 200, 300),
        job(2, 100, 200, 900),
        job(3, 100, 500, 600),
        job(4, 700, 800, 900),
    ];
    let fixture = Fixture::default();
    assert_eq!(fixture.import(&first), outcome(3, 0, 0));
    assert_eq!(
        add(
            &fixture.store,
            batch(&second),
            Add {
                import: 0,
                dry_run: true
            }
        )
        .unwrap(),
        outcome(1, 1, 2)
    );
    assert_eq!(fixture.import(&second), outcome(1, 1, 2));
    assert_eq!(fixture.import(&first), outcome(0, 3, 0));
    assert_eq!(fixture.report("", "jobs_submitted,jobs_ended"), ["4 4"]);
    assert_eq!(
        imports(&fixture.store).unwrap()[1].outcome,
        outcome(1, 1, 2)
    );
}

#[test]
fn many_blocks_take_late_data_and_leave_nothing_behind() {
    let period = Period {
        from: at("2026"),
        to: at("2026-03"),
    };
    let mut halves = [Batch::default(), Batch::default()];
    let (mut count, mut cpu_seconds) = (0, 0);
    Synthetic {
        seed: 1,
        cluster: "c",
        attempts: 70_000,
        users: 50,
        period,
    }
    .generate(|attempt| {
        halves[usize::from(count % 50 == 0)].push(attempt).unwrap();
        (count, cpu_seconds) = (
            count + 1,
            cpu_seconds + attempt.run_seconds().unwrap_or(0) * i64::from(attempt.cpus),
        );
    });
    let fixture = Fixture::default();
    assert_eq!(
        fixture
            .try_import(Batch::decode(&halves[0].encode()).unwrap())
            .unwrap(),
        outcome(68_600, 0, 0)
    );
    assert_eq!(
        fixture.try_import(halves[1].clone()).unwrap(),
        outcome(1400, 0, 0)
    );
    assert_eq!(
        fixture.try_import(halves[1].clone()).unwrap(),
        outcome(0, 1400, 0)
    );
    let total = [format!("{}", (cpu_seconds as f64 / 3600.0) as f32)];
    assert_eq!(fixture.report("", "cpu_hours"), total);

    // The controller's word replaces the import's in each block, first while it is recent and then once sealed.
    fixture.live(
        &halves[0]
            .attempts()
            .step_by(1000)
            .map(|attempt| Attempt {
                user: "live",
                ..attempt
            })
            .collect::<Vec<_>>(),
    );
    for _ in 0..2 {
        assert_eq!(fixture.report("", "cpu_hours"), total);
        assert!(fixture.report("user", "jobs_submitted")[0].starts_with("live "));
        seal(&fixture.store).unwrap();
    }
    assert_eq!(undo(&fixture.store, 3).unwrap().removed, 0);
    assert_eq!(undo(&fixture.store, 2).unwrap().removed, 1400);
    assert_eq!(expire(&fixture.store, period.to).unwrap(), 68_600);
    let mut parts = 0;
    fixture
        .store
        .scan(&[], &[255], &mut |key, _| {
            parts += usize::from(is_bulk(key));
            Ok(())
        })
        .unwrap();
    assert_eq!(parts, 0);
}

#[test]
fn retention_keeps_what_ended_later() {
    let fixture = Fixture::with(&[job(1, 100, 200, 300), job(2, 100, 200, 301)]);
    assert_eq!(expire(&fixture.store, 301).unwrap(), 1);
    assert_eq!(fixture.report("", "runtime_min"), ["101"]);
}

#[test]
fn the_same_jobs_in_another_zone_are_refused() {
    let jobs = |shift: i64| {
        (1..20)
            .map(|id| {
                job(
                    id,
                    90_000 + shift + id as i64,
                    91_000 + shift,
                    95_000 + shift,
                )
            })
            .collect::<Vec<_>>()
    };
    let fixture = Fixture::with(&jobs(0));
    for shift in [-7200, 19_800] {
        let error = fixture.try_import(batch(&jobs(shift))).unwrap_err();
        assert!(
            matches!(error, Error::Shifted { seconds, jobs: 19 } if seconds == shift),
            "{error}"
        );
    }
    assert_eq!(fixture.report("", "attempts"), ["19"]);

    let hourly =
        |hours: [i64; 2]| hours.map(|hour| job(77, hour * 3600, hour * 3600, hour * 3600 + 5));
    fixture.import(&hourly([1, 2]));
    assert_eq!(
        fixture.import(&hourly([3, 4])),
        outcome(2, 0, 0),
        "an scrontab job keeps its id"
    );
}

#[test]
fn intervals_merge_and_go_with_their_import() {
    let fixture = Fixture::with(&[job(1, 0, 0, 7200)]);
    let import = |end_time| {
        let mut batch = Batch::default();
        batch.push_interval(Interval {
            cluster: "c".into(),
            end_time,
            cpus: 4.0,
            ..Interval::default()
        });
        fixture.try_import(batch).unwrap()
    };
    assert_eq!(
        [import(3600), import(3600), import(7200)],
        [outcome(1, 0, 0), outcome(0, 1, 0), outcome(0, 0, 1)]
    );
    assert_eq!(fixture.report("", "capacity_hours,utilization"), ["8 0.25"]);
    undo(&fixture.store, 4).unwrap();
    assert_eq!(fixture.report("", "capacity_hours,utilization"), ["4 0.25"]);
}

#[test]
fn a_controllers_end_is_recognized_before_and_after_sealing() {
    let [imported, live] = [job(1, 100, 200, 300), job(2, 100, 200, 300)];
    let fixture = Fixture::with(&[imported]);
    fixture.live(&[live]);
    for _ in 0..2 {
        assert_eq!(
            [imported, live].map(|attempt| is_from_controller(&fixture.store, &attempt).unwrap()),
            [false, true]
        );
        seal(&fixture.store).unwrap();
    }
}

#[test]
fn a_damaged_batch_is_refused() {
    let bytes = batch(&[job(1, 100, 200, 300)]).encode();
    for index in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[index] ^= 0xff;
        if let Ok(batch) = Batch::decode(&damaged) {
            assert_eq!(Fixture::default().try_import(batch).unwrap().added, 1);
        }
    }
    assert!(Batch::decode(&bytes[..bytes.len() - 1]).is_err());
}
