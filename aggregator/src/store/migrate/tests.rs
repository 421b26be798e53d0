//! Opening a store of format 1. Its history is the one that `spulse-history` tests its conversion with.

use std::{fs, path::Path};

use spulse_history::attempts_numbered;
use spulse_proto::ingest::{Consumed, StepUsage, step_usage::State};

use super::*;
use crate::store::{
    ClusterRecord, Mode, damage,
    files::{Files, log_name},
    open::FOLDER,
    receipt::Receipt,
    tests::{open, open_as},
};

const HISTORY: &str = include_str!("../../../../history/tests/reports/format1/history.hex");

/// What the imports in that history say that each job used, and what the nodes' records in it say.
const LOGGED_MIB: u64 = 900;
const MEASURED_MIB: u64 = 200;
/// The peak of job 18, which only its step knows. Format 1 recorded nothing of a step that was below a log's figures.
const STEP_MIB: u64 = 300;

fn format_1_store() -> tempfile::TempDir {
    let bytes = |hex: &str| -> Vec<u8> {
        let pairs = (0..hex.len()).step_by(2).map(|at| &hex[at..at + 2]);
        pairs
            .map(|pair| u8::from_str_radix(pair, 16).unwrap())
            .collect()
    };
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    let mut transaction = store.transaction();
    for line in HISTORY.lines() {
        let (key, value) = line.split_once(' ').unwrap();
        transaction.change_history(vec![(bytes(key), Some(bytes(value)))]);
    }
    let start_ms = 1_700_001_830_000;
    transaction.put_cluster(&ClusterRecord {
        name: "c".into(),
        steps_since_ms: start_ms,
        ..ClusterRecord::default()
    });
    let step = StepUsage {
        job_id: 18,
        uid: 2000,
        user: "ann".into(),
        step_id: StepUsage::BATCH,
        start_ms,
        time_ms: start_ms + 4_000_000,
        state: State::Ended.into(),
        peak_memory_bytes: STEP_MIB << 20,
        consumed: Some(Consumed::default()),
        ..StepUsage::default()
    };
    transaction.put_step("c", &step);
    transaction.batch.put(FORMAT_KEY, "1");
    transaction.commit(true).unwrap();
    store.flush().unwrap();
    dir
}

fn stored_format(store: &Store) -> String {
    String::from_utf8(store.db.get(FORMAT_KEY).unwrap().unwrap()).unwrap()
}

/// The peak memory of a job that only imports know, of one with a step, and of one with the nodes' record.
fn peaks(store: &Store) -> Vec<u64> {
    let found = attempts_numbered(&store.history(), "c", &[6, 18, 24].into()).unwrap();
    let peaks = found.attempts().map(|each| each.used.peak_memory_mib);
    peaks.map(Option::unwrap).collect()
}

const UPGRADED_PEAKS: [u64; 3] = [LOGGED_MIB, STEP_MIB, MEASURED_MIB];

#[test]
fn a_reader_gets_answers_and_changes_nothing() {
    let dir = format_1_store();
    let store = open_as(dir.path(), Mode::Read).unwrap();
    assert_eq!(peaks(&store), [LOGGED_MIB; 3]);
    assert_eq!(store.history().imports().unwrap()[1].label, "tuesday");
    store.verify().unwrap();
    assert_eq!(stored_format(&store), "1");
}

#[test]
fn a_writer_upgrades_once() {
    let dir = format_1_store();
    for _ in 0..2 {
        let store = open(dir.path());
        assert_eq!(stored_format(&store), "2");
        assert_eq!(peaks(&store), UPGRADED_PEAKS);
        assert_eq!(store.db.get(UNFINISHED_KEY).unwrap(), None);
    }
}

#[test]
fn a_full_disk_only_puts_off_the_repair() {
    let dir = format_1_store();
    let no_room = crate::config::StoreConfig {
        min_free_mib: u64::MAX,
        ..Default::default()
    };
    let store = Store::open(dir.path(), Mode::Write, &no_room).unwrap();
    assert_eq!(stored_format(&store), "2");
    assert_eq!(peaks(&store), [LOGGED_MIB; 3]);
    drop(store);
    assert_eq!(peaks(&open(dir.path())), UPGRADED_PEAKS);
}

/// The store as it would be if its process had been killed when the write-ahead log had only those bytes.
fn as_if_killed(folder: &Path, log: &str, bytes: &[u8]) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    let copied = copy.path().join(FOLDER);
    fs::create_dir(&copied).unwrap();
    for file in fs::read_dir(folder).unwrap() {
        let name = file.unwrap().file_name();
        fs::copy(folder.join(&name), copied.join(&name)).unwrap();
    }
    fs::write(copied.join(log), bytes).unwrap();
    Receipt::create(&copied, 0).unwrap();
    copy
}

#[test]
fn an_upgrade_can_be_killed_after_any_commit() {
    let dir = format_1_store();
    let folder = dir.path().join(FOLDER);
    let upgraded = open(dir.path());
    let attempts = upgraded.verify().unwrap().attempts;
    let log = log_name(*Files::list(&folder).unwrap().logs.last().unwrap());
    let mut bytes = fs::read(folder.join(&log)).unwrap();

    let mut formats = Vec::new();
    while damage::keep_sound_records(&mut bytes).is_some() {
        let killed = as_if_killed(&folder, &log, &bytes);
        let reader = open_as(killed.path(), Mode::Read).unwrap();
        assert_eq!(reader.verify().unwrap().attempts, attempts);
        formats.push(stored_format(&reader));
        drop(reader);

        let writer = open(killed.path());
        assert_eq!(peaks(&writer), UPGRADED_PEAKS, "after {formats:?}");
        assert_eq!(writer.verify().unwrap().attempts, attempts);
        // That tears the last commit, so the next round goes without it.
        bytes.pop();
    }
    assert_eq!(formats.last().unwrap(), "1");
    // The conversion, the originals, the steps and the end each take a commit at least.
    assert!(formats.len() > 4, "{formats:?}");
}
