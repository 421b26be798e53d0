//! A history that commit 8666d95 wrote must, once upgraded, behave as one that today's code writes from the same records.
//!
//! `history.hex` has one key and its value on each line.

mod scenario;

use std::collections::BTreeSet;

use scenario::{Killed, START};
use spulse_history::{
    Attempt, CarryOver, EXPORT_COLUMNS, Ledger, MEASURES, Read, Store, Undone, Used, dimensions,
    format1, imports, is_bulk, seal, undo,
};

use crate::Fixture;

fn released() -> Fixture {
    let bytes = |hex: &str| -> Vec<u8> {
        let pairs = (0..hex.len()).step_by(2).map(|at| &hex[at..at + 2]);
        pairs
            .map(|pair| u8::from_str_radix(pair, 16).unwrap())
            .collect()
    };
    let entries = include_str!("history.hex").lines().map(|line| {
        let (key, value) = line.split_once(' ').unwrap();
        (bytes(key), Some(bytes(value)))
    });
    let fixture = Fixture::default();
    fixture.store.commit(entries.collect()).unwrap();
    fixture
}

fn converted() -> Fixture {
    let fixture = released();
    let changes = format1::upgrade(&fixture.store).unwrap();
    fixture.store.commit(changes).unwrap();
    fixture
}

fn upgraded() -> Fixture {
    let fixture = converted();
    format1::remeasure(&fixture.store).unwrap();
    fixture
}

fn written_today() -> Fixture {
    let fixture = Fixture::default();
    scenario::write(&fixture.store);
    fixture
}

/// All that can be asked of a history.
fn answers(fixture: &Fixture) -> Vec<String> {
    let mut answers = fixture.contents();
    let measures = MEASURES.iter().map(|measure| measure.name);
    let measures: Vec<_> = measures.filter(|name| *name != "cost").collect();
    for by in dimensions(&fixture.site) {
        answers.extend(fixture.report(by, &measures.join(",")));
    }
    let store = &fixture.store;
    answers.push(format!("{:?}", imports(store).unwrap()));
    answers.push(format!("{:?}", Ledger::load(store, "c").unwrap()));
    let carried = CarryOver::before(store, "c", START + 6).unwrap();
    answers.push(format!("{carried:?}"));
    answers
}

#[track_caller]
fn assert_same_answers(ours: &Fixture, theirs: &Fixture) {
    let (ours, theirs) = (answers(ours), answers(theirs));
    for index in 0..ours.len().max(theirs.len()) {
        assert_eq!(ours.get(index), theirs.get(index));
    }
}

#[test]
fn the_released_history_has_every_key_space() {
    let mut spaces = BTreeSet::new();
    let mut note = |key: &[u8], _: &[u8]| {
        spaces.insert(char::from(key[0]));
        Ok(())
    };
    released().store.scan(&[], &[255], &mut note).unwrap();
    assert_eq!(String::from_iter(spaces), "bcehiklmnoprw");
}

#[test]
fn an_upgrade_leaves_the_blocks_where_they_are() {
    let changes = format1::upgrade(&released().store).unwrap();
    assert!(changes.iter().all(|(key, _)| !is_bulk(key)));
}

#[test]
fn an_upgraded_history_gives_the_same_answers_and_undoes_alike() {
    let (old, new) = (upgraded(), written_today());
    assert_same_answers(&old, &new);
    for fixture in [&old, &new] {
        seal(&fixture.store).unwrap();
    }
    assert_same_answers(&old, &new);
    for number in [1, 5, 2, 3] {
        let undone = [&old, &new].map(|fixture| undo(&fixture.store, number).unwrap());
        assert_eq!(undone[0], undone[1], "import {number}");
        assert_same_answers(&old, &new);
    }
}

#[test]
fn a_later_import_takes_over_the_records_of_a_released_one() {
    let fixture = upgraded();
    let again: Vec<Attempt> = (3..5).map(scenario::logged).collect();
    assert_eq!(fixture.import(&again).known, 2);
    // Jobs 1 and 2 have expired. The new import has 3 and 4, and the others have 5 to 19 and the capacity.
    let expected = Undone {
        removed: 1,
        kept: 18,
    };
    assert_eq!(undo(&fixture.store, 1).unwrap(), expected);
}

fn usage_of(fixture: &Fixture, id: u64) -> Used {
    let all = fixture.attempts();
    let attempt = all.attempts().find(|attempt| attempt.job_id == id);
    attempt.unwrap().used
}

#[test]
fn an_upgrade_gives_back_what_nodes_measured_wherever_it_is_killed() {
    // Imports and nodes knew job 12. The controller knew job 24 as well.
    let usage = |fixture: &Fixture| [12, 24].map(|id| usage_of(fixture, id));
    assert_eq!(usage(&converted()), [scenario::used(9); 2]);
    for commits in 0.. {
        let fixture = converted();
        let outcome = format1::remeasure(&Killed(&fixture.store, commits.into()));
        if outcome.is_err() {
            format1::remeasure(&fixture.store).unwrap();
        }
        assert_eq!(usage(&fixture), [scenario::used(2); 2]);
        // Nothing is left to commit.
        format1::remeasure(&Killed(&fixture.store, 0.into())).unwrap();
        if outcome.is_ok() {
            assert!(commits > 0);
            break;
        }
    }
}

#[test]
fn nodes_that_report_after_an_upgrade_win_over_a_released_import() {
    let fixture = upgraded();
    assert_eq!(usage_of(&fixture, 18), scenario::used(9));
    fixture.live(&[scenario::measured(18)]);
    assert_eq!(usage_of(&fixture, 18), scenario::used(2));
}

#[test]
fn released_export_columns_keep_their_places() {
    let names: Vec<_> = EXPORT_COLUMNS.iter().map(|column| column.name).collect();
    let released = "cluster,id,job_id,array_index,name,user,group,account,project,department,partition,qos,wckey,\
        reservation,state,exit_code,exit_signal,submit_time,eligible_time,start_time,end_time,wait_seconds,run_seconds,\
        time_limit_seconds,cpus,nodes,gpus,gpu_type,memory_mib,billing,used_cpu_seconds,peak_memory_mib,\
        used_gpu_seconds,backfilled,continues,followed,node_list,comment";
    assert_eq!(names[..38].join(","), released);
}
