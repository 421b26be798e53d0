//! The same jobs under two names for their cluster.

use spulse_history::{
    Add, Attempt, Batch, Error, Interval, Outcome, Result, add, begin_import, match_clusters, seal,
    undo,
};

use crate::{Fixture, NOW, batch, job};

fn jobs(cluster: &'static str, ids: std::ops::Range<i64>) -> Vec<Attempt<'static>> {
    ids.map(|id| Attempt {
        cluster,
        ..job(id as u64, id * 100, id * 101, id * 107)
    })
    .collect()
}

fn capacity(cluster: &str) -> Batch {
    let mut batch = Batch::default();
    batch.push_interval(Interval {
        cluster: cluster.into(),
        end_time: 3600,
        cpus: 4.0,
        ..Interval::default()
    });
    batch
}

fn import(fixture: &Fixture, mut batch: Batch, is_chosen: bool) -> Result<Outcome> {
    let how = Add {
        import: begin_import(&fixture.store, "test", NOW)?,
        dry_run: false,
    };
    match_clusters(&fixture.store, &mut batch, how, is_chosen)?;
    add(&fixture.store, batch, how)
}

#[test]
fn an_unnamed_cluster_takes_a_later_imports_name_until_that_is_undone() {
    for unnamed in ["slurm", "pbs", "gridengine", "swf"] {
        let fixture = Fixture::with(&jobs(unnamed, 1..9));
        fixture.import(
            &jobs(unnamed, 1..5)
                .into_iter()
                .map(|job| Attempt { qos: "high", ..job })
                .collect::<Vec<_>>(),
        );
        fixture.try_import(capacity(unnamed)).unwrap();
        let before = fixture.contents();
        assert_eq!(
            import(&fixture, batch(&jobs("c", 8..11)), false)
                .unwrap()
                .added,
            2
        );
        assert_eq!(
            fixture.report("cluster", "attempts,capacity_hours"),
            ["c 10 4"]
        );
        undo(&fixture.store, 4).unwrap();
        assert_eq!(fixture.contents(), before);
    }
}

#[test]
fn an_unnamed_cluster_takes_the_name_of_the_controller_that_has_its_jobs() {
    let fixture = Fixture::with(&jobs("slurm", 1..9));
    let others = jobs("other", 1..9)
        .into_iter()
        .map(|job| Attempt { user: "bob", ..job });
    fixture.live(&[others.collect(), jobs("c", 8..11)].concat());
    seal(&fixture.store).unwrap();
    assert_eq!(fixture.report("cluster", "attempts"), ["c 10", "other 8"]);
    undo(&fixture.store, 1).unwrap();
    assert_eq!(fixture.report("cluster", "attempts"), ["c 3", "other 8"]);
}

#[test]
fn a_task_is_recognised_under_another_cluster_by_its_own_id() {
    let task = Attempt {
        raw_id: Some(7),
        ..job(7, 0, 60, 99)
    };
    let fixture = Fixture::with(&[Attempt {
        cluster: "slurm",
        ..task
    }]);
    fixture.live(&[Attempt {
        array_index: Some(2),
        ..task
    }]);
    seal(&fixture.store).unwrap();
    assert_eq!(fixture.report("cluster", "attempts"), ["c 1"]);
}

#[test]
fn records_of_a_named_cluster_are_refused_under_a_name_that_the_user_did_not_choose() {
    for name in ["pbs", "c"] {
        for (stored, new, count) in [
            (batch(&jobs("old", 1..9)), batch(&jobs(name, 6..20)), 3),
            (capacity("old"), capacity(name), 1),
        ] {
            let fixture = Fixture::default();
            fixture.try_import(stored).unwrap();
            let error = import(&fixture, new.clone(), false).unwrap_err();
            assert!(
                matches!(&error, Error::Elsewhere { records, stored, .. } if *records == count && stored == "old")
            );
            assert_eq!(
                import(&fixture, new.clone(), true).unwrap().added,
                new.len() as u64
            );
        }
    }
}

#[test]
fn a_wrong_zone_does_not_hide_that_two_names_are_one_cluster() {
    let fixture = Fixture::with(&[Attempt {
        cluster: "slurm",
        ..job(7, 0, 60, 99)
    }]);
    let error = import(&fixture, batch(&[job(7, 3600, 3660, 3699)]), false).unwrap_err();
    assert!(
        matches!(error, Error::Shifted { seconds: 3600, .. }),
        "{error}"
    );
    assert_eq!(fixture.report("cluster", "attempts"), ["slurm 1"]);
}

#[test]
fn clusters_that_only_share_ids_stay_apart() {
    let fixture = Fixture::with(&jobs("slurm", 1..9));
    let mut others = jobs("c", 1..9);
    others[1..].iter_mut().for_each(|job| job.end_time += 1);
    import(&fixture, batch(&others), false).unwrap();
    assert_eq!(fixture.report("cluster", "attempts"), ["c 8", "slurm 8"]);
}
