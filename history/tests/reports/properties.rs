//! Seeded random reports against a naive calculation over the same jobs.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use spulse_history::{
    Access, Attempt, Ending, Filter, History, MEASURES, Period, Query, Source, Unit, dimensions,
    seal,
};

use crate::{
    Fixture, batch,
    naive::{Group, Naive},
    world::{ACCOUNTS, CLUSTERS, PARTITIONS, USERS, World, pick},
};

#[test]
fn every_report_agrees_with_a_naive_calculation() {
    (0..24).for_each(|seed| check(seed, 200, 20));
}

/// Large enough for percentiles to be binned, and for a block to be more than one stretch.
#[test]
fn reports_on_many_jobs_agree_too() {
    check(1000, 12_000, 10);
}

fn check(seed: u64, jobs: u64, queries: usize) {
    let rng = &mut Rng::with_seed(seed);
    let world = World::new(rng, jobs);
    let fixture = deliver(rng, &world);
    for number in 0..queries {
        let own = Access::Own {
            users: vec!["ann".into()],
            uid: None,
            accounts: vec!["chem".into()],
        };
        let of_nodes = number % 5 == 4;
        let access = if !of_nodes && rng.u8(..5) == 0 {
            own
        } else {
            Access::Everything
        };
        let query = random_query(rng, &world, of_nodes);
        let mut naive = Naive::new(&world, &query, &access);
        if of_nodes {
            naive.add_capacity();
        }
        let context = format!(
            "seed {seed}, {:?}, {access:?}, {query:?}",
            world.site.zone.iana_name()
        );
        fixture.view(&access, |history| {
            compare(history, &world, &query, &naive, &context)
        });
    }
}

/// By every route, out of order, and some of it twice.
fn deliver(rng: &mut Rng, world: &World) -> Fixture {
    let mut fixture = Fixture {
        site: world.site.clone(),
        ..Fixture::default()
    };
    let mut attempts = world.attempts.clone();
    rng.shuffle(&mut attempts);
    let parts: Vec<_> = attempts.chunks(attempts.len() / 4 + 1).collect();
    let unfinished = |a: &Attempt<'static>| Attempt {
        ending: Ending::Open,
        end_time: a.key().submit_time,
        ..*a
    };
    fixture.import(
        &parts[2]
            .iter()
            .filter(|a| a.ending != Ending::Open)
            .map(unfinished)
            .collect::<Vec<_>>(),
    );
    fixture.import(parts[0]);
    fixture.live(parts[1]);
    fixture.import(&attempts[..attempts.len() / 3]);
    fixture.live(parts[2]);
    if rng.bool() {
        fixture.live(parts[3]);
        seal(&fixture.store).unwrap();
    } else {
        fixture.open = batch(parts[3]);
    }
    fixture
}

fn random_query(rng: &mut Rng, world: &World, of_nodes: bool) -> Query {
    let needs_nodes = |name: &str| {
        let parts = [
            "utilization",
            "availability",
            "capacity",
            "idle",
            "planned",
            "down_",
            "maintenance",
            "unobserved",
        ];
        parts.iter().any(|part| name.contains(part))
    };
    let mut measures: Vec<_> = MEASURES
        .iter()
        .map(|m| m.name)
        .filter(|name| of_nodes || !needs_nodes(name))
        .collect();
    rng.shuffle(&mut measures);
    measures.truncate(pick(rng, &[1, 3, 100]));
    let usual = [
        "user",
        "account",
        "partition",
        "division",
        "day",
        "month",
        "cluster",
        "hour",
    ];
    let mut by = if rng.bool() {
        dimensions(&world.site)
    } else {
        usual.into()
    };
    by.retain(|name| !of_nodes || *name == "cluster" || Unit::named(name).is_some());
    rng.shuffle(&mut by);
    by.truncate(rng.usize(..4));

    let day = Unit::Day.label(world.moment(rng), &world.site.zone);
    let choices: [(&str, &[&str]); 7] = [
        ("cluster", &CLUSTERS),
        ("day", &[&day]),
        ("user", &USERS),
        ("account", &ACCOUNTS),
        ("partition", &PARTITIONS),
        ("division", &["life", "moved"]),
        ("size", &["1", "3-4", "65-128"]),
    ];
    let filters = (0..rng.u8(..3)).map(|_| {
        let (dimension, values) = pick(rng, &choices[..if of_nodes { 2 } else { 7 }]);
        Filter {
            dimension: dimension.into(),
            values: vec![pick(rng, values).into(), pick(rng, values).into()],
            negated: rng.bool(),
        }
    });
    let filters = filters.collect();
    let period = if of_nodes || rng.bool() {
        world.period(rng)
    } else {
        Period::ALL
    };
    let names = |names: Vec<&str>| names.into_iter().map(String::from).collect();
    Query {
        by: names(by),
        measures: names(measures),
        filters,
        period,
        ..Query::default()
    }
}

fn compare(history: &History, world: &World, query: &Query, naive: &Naive, context: &str) {
    let report = history.report(query).unwrap();
    let ours: BTreeMap<_, _> = report
        .rows
        .iter()
        .map(|row| (&row.group, &row.values))
        .collect();
    assert_eq!(
        ours.len(),
        report.rows.len(),
        "a group has two rows: {context}"
    );
    let nothing = Group::default();
    for key in ours
        .keys()
        .copied()
        .chain(naive.groups.keys())
        .collect::<BTreeSet<_>>()
    {
        for (index, name) in query.measures.iter().enumerate() {
            let expected = naive
                .groups
                .get(key)
                .unwrap_or(&nothing)
                .measure(name, &world.site);
            let Some(value) = ours.get(key).map(|values| values[index]) else {
                assert_eq!(
                    expected.unwrap_or(0.0),
                    0.0,
                    "{name} of {key:?} has no row: {context}"
                );
                continue;
            };
            let tolerance = if name.contains("wait_p") && !name.ends_with("mean") {
                0.01
            } else {
                1e-9
            };
            let agrees = match (value, expected) {
                (Some(value), Some(expected)) => {
                    (value - expected).abs() <= tolerance * expected + 1e-7
                }
                // Where no matching job has an account or a project at all, their count is unknown.
                (None, Some(0.0)) => name.ends_with("accounts") || name.ends_with("projects"),
                _ => value == expected,
            };
            assert!(
                agrees,
                "{name} of {key:?} is {value:?}, not {expected:?}: {context}"
            );
        }
    }

    let top = history
        .report(&Query {
            top: 3,
            ..query.clone()
        })
        .unwrap();
    let mut firsts: Vec<_> = report
        .rows
        .iter()
        .map(|row| row.values[0].map(|value| value as f32))
        .collect();
    firsts.sort_by(|a, b| b.partial_cmp(a).unwrap());
    firsts.truncate(3);
    assert_eq!(
        top.rows
            .iter()
            .map(|row| row.values[0].map(|value| value as f32))
            .collect::<Vec<_>>(),
        firsts,
        "{context}"
    );

    let behind: BTreeSet<_> = naive
        .groups
        .values()
        .flat_map(Group::attempts)
        .map(|a| (a.cluster, a.job_id))
        .collect();
    let page = history
        .list(
            &Query {
                measures: Vec::new(),
                by: Vec::new(),
                ..query.clone()
            },
            "cpus",
            0,
            20,
        )
        .unwrap();
    assert_eq!(page.total, behind.len() as u64, "{context}");
    assert!(
        page.attempts
            .attempts()
            .map(|a| a.cpus)
            .is_sorted_by(|a, b| a >= b),
        "{context}"
    );
    for attempt in page.attempts.attempts() {
        assert!(
            behind.contains(&(attempt.cluster, attempt.job_id)),
            "{context}"
        );
        let given = world.attempts[attempt.job_id as u32 as usize];
        let eligible_time = given
            .eligible_time
            .map(|time| time.max(given.key().submit_time));
        assert_eq!(
            Attempt {
                source: Source::Controller,
                ..attempt
            },
            Attempt {
                eligible_time,
                ..given
            }
        );
    }
}
