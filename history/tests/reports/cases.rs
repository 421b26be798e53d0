//! Histories that other tools have got wrong, and the edges of reports.

use spulse_history::{
    Access, Attempt, Changes, Condition, Ending, Error, Filter, History, Interval, JobId, Ledger,
    Period, Query, Store, site::Maintenance,
};

use crate::{Fixture, at, batch, job, query};

const HOUR: i64 = 3600;

#[test]
fn a_job_requeued_twice_is_one_job_with_three_attempts() {
    let run = |submit: i64| job(7, submit * HOUR, submit * HOUR, (submit + 1) * HOUR);
    let failed = Attempt {
        state: "NODE_FAIL",
        continues: true,
        ..run(2)
    };
    let slurm = Fixture::default();
    slurm.live(&[
        Attempt {
            state: "REQUEUED",
            ..run(0)
        },
        failed,
        Attempt {
            continues: true,
            ..run(4)
        },
    ]);
    slurm.live(&[Attempt {
        followed: true,
        ..failed
    }]);
    // Grid Engine and PBS keep the submit time, and each run may be in another day's file.
    let pbs = Fixture::default();
    for (hour, state) in [(4, "COMPLETED"), (0, "FAILED"), (2, "FAILED")] {
        pbs.import(&[Attempt {
            submit_time: Some(0),
            state,
            ..run(hour)
        }]);
    }
    for fixture in [slurm, pbs] {
        let measures = "jobs_submitted,jobs_started,jobs_ended,attempts,success_rate,cpu_hours";
        assert_eq!(fixture.report("", measures), ["1 1 1 3 1 3"]);
    }
}

#[test]
fn an_id_used_again_years_later_is_another_job() {
    let fixture =
        Fixture::with(&["2019", "2026"].map(|year| job(7, at(year), at(year), at(year) + HOUR)));
    assert_eq!(
        fixture.report("year", "jobs_submitted,jobs_ended"),
        ["2019 1 1", "2026 1 1"]
    );
}

#[test]
fn the_months_of_a_job_add_up_to_the_whole() {
    let start = at("2026-01-31T21:00");
    let mut fixture = Fixture::with(&[Attempt {
        cpus: 2,
        ..job(1, start, start, start + 10 * HOUR)
    }]);
    assert_eq!(
        fixture.report("month", "cpu_hours,jobs_started,jobs_ended"),
        ["2026-01 6 1 0", "2026-02 14 0 1"]
    );
    fixture.site.zone = jiff::tz::TimeZone::get("Europe/Paris").unwrap();
    assert_eq!(
        fixture.report("month", "cpu_hours"),
        ["2026-01 4", "2026-02 16"]
    );
}

#[test]
fn a_hold_counts_in_the_wait_but_not_in_the_eligible_wait() {
    let held = Attempt {
        eligible_time: Some(48 * HOUR),
        ..job(1, 0, 48 * HOUR + 420, 50 * HOUR)
    };
    assert_eq!(
        Fixture::with(&[held]).report("", "wait_p50,eligible_wait_p50"),
        ["173220 420"]
    );
}

#[test]
fn a_job_whose_end_was_never_recorded_stops_using_cpu_hours() {
    let runaway = Attempt {
        ending: Ending::Open,
        time_limit_seconds: Some(7200),
        ..job(1, 0, 0, at("2026"))
    };
    let unlimited = Attempt {
        ending: Ending::Open,
        ..job(2, 0, 0, HOUR)
    };
    assert_eq!(
        Fixture::with(&[runaway, unlimited]).report("", "cpu_hours,jobs_ended"),
        ["3 0"]
    );
    let fixture = Fixture::default();
    for days in [15, 400] {
        fixture.import(&[Attempt {
            end_time: days * 24 * HOUR,
            ..unlimited
        }]);
        assert_eq!(
            fixture.report("", "cpu_hours"),
            ["336"],
            "with no limit it counts for 14 days"
        );
    }
    fixture.import(&[job(2, 0, 0, 500 * HOUR)]);
    assert_eq!(fixture.report("", "cpu_hours"), ["500"], "it did run");
}

#[test]
fn a_job_that_starts_and_fails_in_one_second_counts() {
    let fixture = Fixture::with(&[Attempt {
        state: "FAILED",
        ..job(1, 50, 50, 50)
    }]);
    assert_eq!(
        fixture.report("state", "jobs_started,jobs_ended,success_rate,runtime_max"),
        ["FAILED 1 1 0 0"]
    );
}

#[test]
fn a_running_job_counts_once_though_an_import_has_it_too() {
    let running = |until| Attempt {
        ending: Ending::Open,
        state: "RUNNING",
        ..job(1, 0, 0, until)
    };
    let mut fixture = Fixture::with(&[running(HOUR)]);
    fixture.open = batch(&[running(3 * HOUR)]);
    assert_eq!(fixture.report("", "cpu_hours,attempts"), ["3 1"]);
}

#[test]
fn what_no_source_records_is_null() {
    let fixture = Fixture::with(&[job(1, 0, 0, HOUR)]);
    assert_eq!(
        fixture.report("", "gpu_hours,utilization,cost,cpu_efficiency,new_projects"),
        ["- - - - -"]
    );
    let later = Query {
        period: Period {
            from: at("2020"),
            to: at("2021"),
        },
        ..query("", "cpu_hours,wait_mean")
    };
    assert_eq!(fixture.rows(&later), ["0 -"]);
    assert!(
        !fixture
            .view(&Access::Everything, |history| history.report(&later))
            .unwrap()
            .has_data
    );
}

#[test]
fn node_time_adds_up_to_capacity() {
    let level = |partition: &str, condition, cpus| Interval {
        partitions: vec![partition.into()],
        condition,
        cpus,
        ..Interval::default()
    };
    let all = [
        level("a", Condition::Installed, 10.0),
        level("b", Condition::Installed, 6.0),
    ];
    let with = |condition| [&all[..], &[level("b", condition, 6.0)]].concat();
    let start = at("2026-03-01T22:00");
    let mut fixture = Fixture::with(&[Attempt {
        cpus: 2,
        partition: "a",
        ..job(1, start, start, start + 6 * HOUR)
    }]);
    let (mut ledger, mut changes) = (Ledger::load(&fixture.store, "c").unwrap(), Changes::new());
    ledger.observed(start, &all, &mut changes);
    // Down for every other minute, then for whole hours in other ways.
    for minute in 1..=60 {
        ledger.observed(
            start + 60 * minute,
            &if minute % 2 == 0 {
                with(Condition::Down)
            } else {
                all.to_vec()
            },
            &mut changes,
        );
    }
    for (hour, condition) in (2..).zip([
        Condition::PoweredDown,
        Condition::Planned,
        Condition::ReservedIdle,
    ]) {
        ledger.observed(start + hour * HOUR, &with(condition), &mut changes);
    }
    ledger.save(&mut changes);
    fixture.store.commit(std::mem::take(&mut changes)).unwrap();
    let mut ledger = Ledger::load(&fixture.store, "c").unwrap();
    ledger.unobserved(start + 5 * HOUR, &mut changes);
    ledger.observed(start + 6 * HOUR, &with(Condition::Down), &mut changes);
    ledger.save(&mut changes);
    fixture.store.commit(changes).unwrap();
    let period = Period {
        from: start + 5 * HOUR,
        to: start + 6 * HOUR,
    };
    fixture.site.maintenance.push(Maintenance {
        period,
        cluster: String::new(),
        partitions: vec!["b".into()],
    });

    let parts = "capacity_hours,cpu_hours,idle_hours,down_hours,powered_down_hours,planned_hours,reserved_idle_hours,\
                 maintenance_hours,unobserved_hours";
    assert_eq!(fixture.report("", parts), ["96 12 43 3 6 6 6 6 14"]);
    assert_eq!(
        fixture.report("partition", "utilization,availability"),
        ["a 0.2 1", "b 0 0.8333333"]
    );
    assert_eq!(
        fixture.report("user", "utilization_installed,idle_hours"),
        ["ann 0.125 -"]
    );
}

#[test]
fn a_job_is_found_by_any_of_its_ids() {
    let task = |index: u32| Attempt {
        array_index: Some(index),
        raw_id: Some(21 + index),
        ..job(20, 0, 0, 1)
    };
    let part = |offset: u32| Attempt {
        het_offset: Some(offset),
        ..job(10 + u64::from(offset), 0, 0, 1)
    };
    let fixture = Fixture::with(&[task(0), task(1), part(0), part(1)]);
    let find = |number, array_index, het_offset| {
        let query = Query {
            job: Some(JobId {
                number,
                array_index,
                het_offset,
            }),
            ..Query::default()
        };
        let page = fixture
            .view(&Access::Everything, |history| {
                history.list(&query, "", 0, 9)
            })
            .unwrap();
        page.attempts
            .attempts()
            .rev()
            .map(|attempt| attempt.id())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        [
            find(20, None, None),
            find(20, Some(1), None),
            find(22, None, None)
        ],
        ["20_0 20_1", "20_1", "20_1"]
    );
    assert_eq!(
        [
            find(10, None, None),
            find(10, None, Some(1)),
            find(12, None, None)
        ],
        ["10+0 10+1", "10+1", ""]
    );
}

#[test]
fn a_viewer_of_totals_learns_nothing_of_anyone() {
    let fixture = Fixture::with(&[job(1, 0, 0, HOUR)]);
    fixture.view(&Access::Totals, |history| {
        assert!(
            history
                .report(&query("partition,month", "cpu_hours,active_users"))
                .unwrap()
                .has_data
        );
        for name in [
            "user",
            "account",
            "project",
            "group",
            "name",
            "application",
            "wckey",
            "comment",
            "failed_node",
        ] {
            let filters = vec![format!("{name}!=x").parse().unwrap()];
            for query in [
                query(name, "cpu_hours"),
                Query {
                    filters,
                    ..query("", "cpu_hours")
                },
            ] {
                assert!(
                    matches!(history.report(&query), Err(Error::Denied(_))),
                    "{query:?}"
                );
            }
        }
        assert!(matches!(
            history.list(&Query::default(), "", 0, 9),
            Err(Error::Denied(_))
        ));
    });
    assert!(
        !fixture
            .view(&Access::Nothing, |history| history
                .report(&query("", "cpu_hours")))
            .unwrap()
            .has_data
    );
}

#[test]
fn a_private_cluster_closes_only_its_own_time() {
    let old = Attempt {
        cluster: "old",
        user: "bob",
        ..job(1, at("2019"), at("2019"), at("2019") + HOUR)
    };
    let fixture = Fixture::with(&[old, job(1, at("2026"), at("2026"), at("2026") + HOUR)]);
    let access = |cluster: &str| {
        if cluster == "old" {
            Access::Totals
        } else {
            Access::Everything
        }
    };
    let history = History::open(
        &fixture.store,
        &fixture.site,
        &access,
        batch(&[]),
        crate::NOW,
    )
    .unwrap();
    let since = |year| {
        history.report(&Query {
            period: Period {
                from: at(year),
                to: at("2027"),
            },
            ..query("user", "new_users")
        })
    };
    assert_eq!(
        since("2026")
            .unwrap()
            .rows
            .iter()
            .map(|row| &row.group[0])
            .collect::<Vec<_>>(),
        ["ann"]
    );
    assert!(matches!(since("2019"), Err(Error::Denied(_))));
}

#[test]
fn an_unknown_outcome_is_no_failure() {
    let jobs = [(1, "COMPLETED"), (2, "FAILED"), (3, "")].map(|(id, state)| Attempt {
        state,
        ..job(id, 0, 0, HOUR)
    });
    assert_eq!(
        Fixture::with(&jobs).report("", "jobs_ended,success_rate"),
        ["3 0.5"]
    );
    assert_eq!(
        Fixture::with(&jobs[2..]).report("", "jobs_ended,success_rate"),
        ["1 -"]
    );
}

#[test]
fn a_uid_counts_only_where_the_controller_gave_it() {
    let fixture = Fixture::with(&[Attempt {
        uid: Some(7),
        ..job(1, 0, 0, HOUR)
    }]);
    fixture.live(&[Attempt {
        uid: Some(7),
        ..job(2, 0, 0, 2 * HOUR)
    }]);
    let viewer = Access::Own {
        users: Vec::new(),
        uid: Some(7),
        accounts: Vec::new(),
    };
    let report = fixture
        .view(&viewer, |history| history.report(&query("", "cpu_hours")))
        .unwrap();
    assert_eq!(report.rows[0].values, [Some(2.0)]);
}

#[test]
fn mistakes_and_excess_are_refused_in_words() {
    let years = (0..9).map(|id| Attempt {
        user: &"abcdefghi"[id..],
        ..job(id as u64, 0, 0, at("2026"))
    });
    let fixture = Fixture::with(&years.collect::<Vec<_>>());
    let error = |by, measures| {
        fixture
            .view(&Access::Everything, |h| h.report(&query(by, measures)))
            .unwrap_err()
            .to_string()
    };
    assert!(error("", "cpuhours").ends_with("did you mean \"cpu_hours\"?"));
    assert!(error("usr", "cpu_hours").ends_with("did you mean \"user\"?"));
    assert!(error("user,hour", "cpu_hours").contains("more than a million rows"));
}

#[test]
fn a_filter_reads_as_it_is_written() {
    let filter = Filter {
        dimension: "name".into(),
        values: vec!["a,b".into(), "c\\".into(), "d=e".into()],
        negated: true,
    };
    assert_eq!(filter.to_string().parse::<Filter>().unwrap(), filter);
}

#[test]
fn a_state_is_taken_as_slurm_takes_it() {
    let states = ["FAILED", "COMPLETED", "COMPLETED", "ODD", "LOST"];
    let jobs: Vec<_> = (1..)
        .zip(states)
        .map(|(id, state)| Attempt {
            state,
            ..job(id, 0, 0, HOUR)
        })
        .collect();
    let fixture = Fixture::with(&jobs);
    let filtered = |filter: &str| Query {
        filters: vec![filter.parse().unwrap()],
        ..query("", "attempts")
    };
    for (filter, attempts) in [
        ("state=F", "1"),
        ("state=f", "1"),
        ("state=failed", "1"),
        ("state=F,cd", "3"),
        ("state!=CD", "3"),
        ("state=TO", "0"),
        ("state=odd,lost", "2"),
    ] {
        assert_eq!(fixture.rows(&filtered(filter)), [attempts], "{filter}");
    }
    let misspelt = fixture.view(&Access::Everything, |history| {
        history.report(&filtered("state!=COMPLETD"))
    });
    assert!(
        misspelt
            .unwrap_err()
            .to_string()
            .ends_with("did you mean \"completed\"?")
    );
}
