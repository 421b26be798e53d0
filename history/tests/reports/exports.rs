//! Several exports of the same cluster.

use spulse_history::{
    Attempt, Batch, Condition, Ending, Error, Interval, Period, Query, expire, undo,
};

use crate::{Fixture, batch, job, query};

const HOUR: i64 = 3600;

fn in_both_orders<T: Copy>(pair: [T; 2], import: impl Fn(&Fixture, T), check: impl Fn(&Fixture)) {
    for order in [pair, [pair[1], pair[0]]] {
        let fixture = Fixture::default();
        order
            .into_iter()
            .for_each(|export| import(&fixture, export));
        check(&fixture);
    }
}

fn import(fixture: &Fixture, attempt: Attempt) {
    fixture.import(&[attempt]);
}

#[test]
fn the_fuller_record_stands() {
    let full = Attempt {
        account: "lab",
        milli_gpus: Some(2000),
        cpus: 128,
        ..job(7, 0, 0, HOUR)
    };
    let bare = Attempt {
        user: "",
        state: "",
        cpus: 128,
        ..job(7, 0, 0, HOUR)
    };
    let other_columns = Attempt {
        time_limit_seconds: Some(9999),
        ..bare
    };
    for poor in [
        bare,
        other_columns,
        Attempt { cpus: 12, ..full },
        Attempt {
            state: "COMP",
            ..full
        },
    ] {
        in_both_orders([poor, full], import, |fixture| {
            assert_eq!(
                fixture.report("user,account,state", "cpu_hours,gpu_hours"),
                ["ann lab COMPLETED 128 2"]
            );
        });
    }
    let fixture = Fixture::with(&[bare]);
    assert_eq!(
        [
            fixture.import(&[full]).updated,
            fixture.import(&[bare]).known
        ],
        [1, 1]
    );
}

#[test]
fn a_requeue_across_two_imports_is_one_job() {
    let measures = "jobs_submitted,jobs_ended,attempts,success_rate,cpu_hours";
    let tuesday = job(5, 13 * HOUR + 5, 15 * HOUR, 16 * HOUR);
    let monday = |state| Attempt {
        state,
        ..job(5, 0, 0, 13 * HOUR)
    };
    for state in ["NODE_FAIL", "PREEMPTED", "REQUEUED"] {
        in_both_orders([monday(state), tuesday], import, |fixture| {
            assert_eq!(fixture.report("", measures), ["1 1 2 1 14"], "{state}");
        });
    }

    let fixture = Fixture::with(&[monday("NODE_FAIL")]);
    fixture.import(&[tuesday]);
    undo(&fixture.store, 2).unwrap();
    assert_eq!(fixture.report("", measures), ["1 1 1 0 13"]);
    fixture.import(&[
        Attempt {
            user: "bob",
            ..tuesday
        },
        job(5, 99 * HOUR, 99 * HOUR, 100 * HOUR),
    ]);
    assert_eq!(
        fixture.report("", "jobs_submitted,jobs_ended"),
        ["3 3"],
        "the id has passed to other jobs"
    );
}

#[test]
fn exports_with_different_columns_complete_each_other() {
    let bare = Attempt {
        user: "",
        state: "",
        ..job(7, 0, 0, HOUR)
    };
    let owners = Attempt {
        user: "ann",
        account: "lab",
        partition: "gpu",
        qos: "high",
        ..bare
    };
    let outcome = Attempt {
        state: "COMPLETED",
        milli_gpus: Some(2000),
        suspended_seconds: 1800,
        ..bare
    };
    let running = Attempt {
        ending: Ending::Open,
        state: "RUNNING",
        end_time: 60,
        ..owners
    };
    for first in [owners, running] {
        in_both_orders([first, outcome], import, |fixture| {
            let report = || fixture.report("user,account,state", "gpu_hours,success_rate");
            assert_eq!(report(), ["ann lab COMPLETED 1 1"]);
            assert_eq!(
                [
                    fixture.import(&[first]).known,
                    fixture.import(&[outcome]).known
                ],
                [1, 1]
            );
        });
    }
    in_both_orders([running, bare], import, |fixture| {
        assert_eq!(
            fixture.report("account,state", "jobs_ended"),
            ["lab  1"],
            "it is no longer running"
        );
    });
    let fixture = Fixture::with(&[outcome]);
    fixture.live(&[Attempt {
        ending: Ending::Lost,
        state: "LOST",
        ..owners
    }]);
    assert_eq!(
        fixture.report("account,state", "attempts"),
        ["lab COMPLETED 1"]
    );
}

#[test]
fn an_unfinished_job_is_recognised_in_another_zone() {
    let running = Attempt {
        ending: Ending::Open,
        state: "RUNNING",
        ..job(7, 0, 60, HOUR)
    };
    for unfinished in [
        running,
        Attempt {
            start_time: None,
            end_time: 0,
            state: "PENDING",
            ..running
        },
    ] {
        let error = Fixture::with(&[unfinished])
            .try_import(batch(&[job(7, HOUR, HOUR + 60, 3 * HOUR)]))
            .unwrap_err();
        assert!(
            matches!(
                error,
                Error::Shifted {
                    seconds: HOUR,
                    jobs: 1
                }
            ),
            "{error}"
        );
    }
}

/// Eight CPUs for 48 hours from `shift`, and an outage of four of them: its hours, and whether it is open.
fn events(fixture: &Fixture, (shift, from, to, open): (i64, i64, i64, bool)) {
    let hours = |from: i64, to: i64, cpus| Interval {
        cluster: "c".into(),
        start_time: (from + shift) * HOUR,
        end_time: (to + shift) * HOUR,
        cpus,
        ..Interval::default()
    };
    let mut batch = Batch::default();
    batch.push_interval(hours(0, 48, 8.0));
    batch.push_interval(Interval {
        node: "n1".into(),
        condition: Condition::Down,
        open,
        ..hours(from, to, 4.0)
    });
    fixture.try_import(batch).unwrap();
}

#[test]
fn no_hour_of_capacity_or_outage_counts_twice() {
    in_both_orders(
        [(0, 12, 22, false), (1, 12, 22, false)],
        events,
        |fixture| {
            assert_eq!(fixture.report("", "capacity_hours,down_hours"), ["392 44"]);
        },
    );
}

#[test]
fn an_open_outage_gives_way_to_what_is_learnt_later() {
    for later in [(0, 12, 22, false), (0, 11, 21, false), (0, 20, 22, false)] {
        in_both_orders([(0, 12, 999, true), later], events, |fixture| {
            assert_eq!(fixture.report("", "down_hours"), ["40"], "{later:?}");
            undo(&fixture.store, 1).unwrap();
            assert_eq!(
                fixture.report("", "capacity_hours"),
                ["384"],
                "both had the capacity"
            );
        });
    }
}

#[test]
fn time_whose_jobs_have_expired_has_no_utilization() {
    let jobs = [0, 24].map(|hour| Attempt {
        cpus: 8,
        ..job(hour as u64, hour * HOUR, hour * HOUR, (hour + 12) * HOUR)
    });
    let fixture = Fixture::with(&jobs);
    events(&fixture, (0, 0, 0, false));
    let days = || {
        [0, 24].map(|hour| {
            let period = Period {
                from: hour * HOUR,
                to: (hour + 24) * HOUR,
            };
            fixture
                .rows(&Query {
                    period,
                    ..query("", "utilization")
                })
                .concat()
        })
    };
    expire(&fixture.store, 24 * HOUR).unwrap();
    assert_eq!(days(), ["-", "0.5"]);
    fixture.import(&jobs);
    assert_eq!(days(), ["0.5", "0.5"]);
}
