//! Jobs that were imported under another name than the plugin gives their cluster, which is `c`.

use fastrand::Rng;
use spulse_history::{
    Add, Attempt, Batch, Ending, Error, Interval, LiveClusters, Period, Result, add, begin_import,
    file_under_live, match_clusters, name_after_live, name_after_stored, seal, undo,
};

use crate::{Fixture, NOW, batch, job};

/// The plugin holds the fixture's open attempts.
impl LiveClusters for Fixture {
    fn names(&self) -> Vec<String> {
        vec!["c".into()]
    }

    fn jobs(&self, cluster: &str, submitted: Period) -> Batch {
        let is_wanted = |attempt: &Attempt| {
            attempt.cluster == cluster
                && (submitted.from..submitted.to).contains(&attempt.key().submit_time)
        };
        batch(&self.open.attempts().filter(is_wanted).collect::<Vec<_>>())
    }
}

fn jobs(cluster: &'static str, ids: std::ops::Range<i64>) -> Vec<Attempt<'static>> {
    let one = |id: i64| Attempt {
        cluster,
        node_list: "n1",
        ..job(id as u64, id * 100, id * 101, id * 107)
    };
    ids.map(one).collect()
}

/// One import with `--cluster`, as the daemon does it. Returns its number.
fn import(fixture: &Fixture, batches: Vec<Batch>) -> Result<u32> {
    let how = Add {
        import: begin_import(&fixture.store, "test", NOW)?,
        dry_run: false,
    };
    for mut batch in batches {
        file_under_live(&fixture.store, &mut batch, how, true, fixture)?;
        match_clusters(&fixture.store, &mut batch, how, true)?;
        add(&fixture.store, batch, how)?;
    }
    Ok(how.import)
}

fn counts(fixture: &Fixture) -> Vec<String> {
    fixture.report("cluster", "jobs_submitted")
}

#[test]
fn jobs_count_once_whatever_the_order_of_plugin_and_batches() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut log = jobs("typo", 1..21);
        rng.shuffle(&mut log);
        let batches = log.chunks(rng.usize(1..21)).map(batch).collect();
        let fixture = Fixture::default();
        let plugin_is_first = rng.bool();
        if plugin_is_first {
            fixture.live(&jobs("c", 19..26));
        }
        let number = import(&fixture, batches).unwrap();
        if !plugin_is_first {
            fixture.live(&jobs("c", 19..26));
            seal(&fixture.store).unwrap();
        }
        assert_eq!(counts(&fixture), ["c 25"], "seed {seed}");
        import(&fixture, vec![batch(&log[..rng.usize(1..21)])]).unwrap();
        assert_eq!(counts(&fixture), ["c 25"], "seed {seed}, imported again");
        undo(&fixture.store, number + 1).unwrap();
        undo(&fixture.store, number).unwrap();
        assert_eq!(counts(&fixture), ["c 7"], "seed {seed}, undone");
    }
}

#[test]
fn a_job_that_has_not_ended_is_proof_enough() {
    let running = Attempt {
        ending: Ending::Open,
        state: "RUNNING",
        ..jobs("c", 5..6)[0]
    };
    let mut log = jobs("typo", 1..5);
    log.push(Attempt {
        cluster: "typo",
        ..running
    });
    let plugin_first = Fixture {
        open: batch(&[running]),
        ..Fixture::default()
    };
    import(&plugin_first, vec![batch(&log)]).unwrap();
    assert_eq!(counts(&plugin_first), ["c 5"]);

    let mut import_first = Fixture::with(&log);
    import_first.open = batch(&[running]);
    name_after_live(&import_first.store, &import_first).unwrap();
    assert_eq!(counts(&import_first), ["c 5"]);
}

#[test]
fn clusters_that_really_differ_stay_apart() {
    type Change = fn(Attempt<'static>) -> Attempt<'static>;
    let differences: [Change; 4] = [
        |a| Attempt { user: "bob", ..a },
        |a| Attempt {
            node_list: "m1",
            ..a
        },
        |a| Attempt {
            end_time: a.end_time + 1,
            ..a
        },
        |a| Attempt {
            submit_time: a.submit_time.map(|time| time - 1),
            ..a
        },
    ];
    for differ in differences {
        // The first job of each is the same by chance.
        let mut others = jobs("other", 1..2);
        others.extend(jobs("other", 2..9).into_iter().map(differ));
        let fixture = Fixture::with(&others);
        fixture.live(&jobs("c", 1..9));
        import(&fixture, vec![batch(&others)]).unwrap();
        assert_eq!(counts(&fixture), ["c 8", "other 8"]);
    }
}

#[test]
fn a_waiting_job_is_proof_only_in_the_same_partition() {
    let ended = Attempt {
        partition: "cpu",
        ..jobs("other", 1..2)[0]
    };
    for (partition, expected) in [("gpu", &["c 1", "other 1"][..]), ("cpu,gpu", &["c 1"])] {
        let mut fixture = Fixture::with(&[ended]);
        fixture.open = batch(&[Attempt {
            cluster: "c",
            partition,
            node_list: "",
            start_time: None,
            ending: Ending::Open,
            state: "PENDING",
            end_time: ended.submit_time.unwrap(),
            ..ended
        }]);
        name_after_live(&fixture.store, &fixture).unwrap();
        assert_eq!(counts(&fixture), expected, "{partition}");
    }
}

#[test]
fn the_siblings_of_a_federation_stay_apart() {
    let waiting = Attempt {
        start_time: None,
        ending: Ending::Open,
        state: "PENDING",
        ..job((1 << 26) + 5, 100, 100, 200)
    };
    let fixture = Fixture {
        open: batch(&[waiting]),
        ..Fixture::default()
    };
    import(
        &fixture,
        vec![batch(&[Attempt {
            cluster: "sibling",
            ..waiting
        }])],
    )
    .unwrap();
    name_after_live(&fixture.store, &fixture).unwrap();
    assert_eq!(counts(&fixture), ["c 1", "sibling 1"]);
}

#[test]
fn the_name_of_a_real_cluster_given_by_mistake_leaves_that_cluster_alone() {
    let fixture = Fixture::with(&jobs("old", 101..109));
    fixture.live(&jobs("c", 8..11));
    let mistake = import(
        &fixture,
        vec![batch(&jobs("old", 1..5)), batch(&jobs("old", 5..9))],
    )
    .unwrap();
    assert_eq!(counts(&fixture), ["c 10", "old 8"]);
    undo(&fixture.store, mistake).unwrap();
    assert_eq!(counts(&fixture), ["c 3", "old 8"]);

    let reverse = import(&fixture, vec![batch(&jobs("c", 101..109))]);
    assert!(matches!(reverse, Err(Error::Misfiled(_))), "{reverse:?}");
    assert_eq!(counts(&fixture), ["c 3", "old 8"]);
}

#[test]
fn an_import_that_has_jobs_of_both_names_joins_them_and_capacity_follows() {
    let fixture = Fixture::with(&jobs("typo", 1..5));
    fixture.live(&jobs("c", 8..11));
    import(&fixture, vec![batch(&jobs("typo", 4..9))]).unwrap();
    let mut events = Batch::default();
    events.push_interval(Interval {
        cluster: "typo".into(),
        end_time: 3600,
        cpus: 4.0,
        ..Interval::default()
    });
    import(&fixture, vec![events]).unwrap();
    assert_eq!(
        fixture.report("cluster", "attempts,capacity_hours"),
        ["c 10 4"]
    );
}

#[test]
fn a_wrong_zone_or_the_name_of_another_live_cluster_is_refused() {
    let fixture = Fixture::default();
    fixture.live(&[
        job(7, 0, 60, 99),
        Attempt {
            cluster: "d",
            ..job(1, 5, 5, 9)
        },
    ]);
    let shifted = Attempt {
        cluster: "typo",
        ..job(7, 3600, 3660, 3699)
    };
    let refusal = import(&fixture, vec![batch(&[shifted])]);
    assert!(
        matches!(refusal, Err(Error::Shifted { seconds: 3600, .. })),
        "{refusal:?}"
    );
    let refusal = import(
        &fixture,
        vec![batch(&[Attempt {
            cluster: "d",
            ..job(7, 0, 60, 99)
        }])],
    );
    assert!(matches!(refusal, Err(Error::Misfiled(_))), "{refusal:?}");
    assert_eq!(counts(&fixture), ["c 1", "d 1"]);
}

#[test]
fn a_store_that_already_holds_both_names_is_mended() {
    let fixture = Fixture::default();
    fixture.live(&jobs("c", 8..11));
    // Adding alone compares no names, as release 0.1.0 did not with `--cluster`.
    fixture.import(&jobs("typo", 1..5));
    fixture.import(&jobs("typo", 3..10));
    fixture.import(&jobs("old", 101..109));
    assert_eq!(counts(&fixture), ["c 3", "old 8", "typo 9"]);

    assert_eq!(
        name_after_stored(&fixture.store, &fixture).unwrap().len(),
        1
    );
    assert_eq!(counts(&fixture), ["c 10", "old 8"]);
    undo(&fixture.store, 1).unwrap();
    assert_eq!(counts(&fixture), ["c 8", "old 8"]);
    undo(&fixture.store, 2).unwrap();
    assert_eq!(counts(&fixture), ["c 3", "old 8"]);
}
