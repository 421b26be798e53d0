//! Tests of expiry on a full disk and of reading beside a writer, and helpers for the store's other tests.

use std::{
    fs,
    num::NonZeroU32,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use spulse_history::Attempt;
use spulse_proto::ingest::{StepUsage, step_usage::State};

use super::{ClusterRecord, EntryWriter, Mode, Store, Table, files::Files, key};
use crate::{config::StoreConfig, live::Cluster, view::View};

const DAY: i64 = 86_400;
const NOW: i64 = 20_000 * DAY;

pub fn open_as(dir: &Path, mode: Mode) -> anyhow::Result<Store> {
    let config = StoreConfig {
        min_free_mib: 0,
        ..StoreConfig::default()
    };
    Store::open(dir, mode, &config)
}

pub fn open(dir: &Path) -> Store {
    open_as(dir, Mode::Write).unwrap()
}

pub fn set_floor(store: &Store, min_free_mib: u64) {
    store.reconfigure(StoreConfig {
        min_free_mib,
        ..store.config()
    });
}

fn keep_history(store: &Store, days: u32) {
    store.reconfigure(StoreConfig {
        keep_history_days: NonZeroU32::new(days),
        ..store.config()
    });
}

/// Records and seals that many attempts, which ended that many days ago.
fn add_attempts(store: &Store, count: u64, days_ago: i64) {
    let mut transaction = store.transaction();
    for index in 0..count {
        let time = NOW - days_ago * DAY + index as i64;
        transaction.put_attempt(&Attempt {
            cluster: "c",
            job_id: index.wrapping_mul(2_654_435_761) % 1_000_003 + 1,
            submit_time: Some(time),
            start_time: Some(time),
            end_time: time + 60,
            ..Attempt::default()
        });
    }
    transaction.commit(true).unwrap();
    spulse_history::seal(&store.history()).unwrap();
}

fn bytes_on_disk(store: &Store, table: Table) -> u64 {
    store.db.get_column_family_metadata_cf(store.cf(table)).size
}

#[test]
fn history_expires_below_the_floor_and_gives_its_room_back() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    add_attempts(&store, 10_000, 90);
    add_attempts(&store, 3, 2);
    store.flush().unwrap();
    let before = bytes_on_disk(&store, Table::HistoryBlocks);

    set_floor(&store, u64::MAX);
    keep_history(&store, 30);
    store.history().tidy(NOW, View::new()).unwrap();
    assert_eq!(store.verify().unwrap().attempts, 3);
    let after = bytes_on_disk(&store, Table::HistoryBlocks);
    assert!(after < before / 2, "{before} bytes became {after}");
}

#[test]
fn a_day_is_done_only_once_its_expiry_has_succeeded() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    add_attempts(&store, 5, 90);
    add_attempts(&store, 3, 20);
    keep_history(&store, 30);
    let is_due = |now| store.history().needs_tidying(now, &View::new());

    // The history can't decode this as a description of a block.
    let (table, bad_key) = (store.cf(Table::History), b"b\xff");
    store.db.put_cf(table, bad_key, [u8::MAX]).unwrap();
    store.history().tidy(NOW, View::new()).unwrap_err();
    assert!(!is_due(NOW + 1), "it rests after a failure");
    assert!(is_due(NOW + 60));

    store.db.delete_cf(table, bad_key).unwrap();
    store.history().tidy(NOW + 60, View::new()).unwrap();
    assert_eq!(store.verify().unwrap().attempts, 3);
    assert!(!is_due(NOW + 120));

    keep_history(&store, 10);
    assert!(is_due(NOW + 120), "a shorter retention does not wait a day");
}

#[test]
fn events_and_steps_expire_below_the_floor_and_give_their_room_back() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    let mut record = ClusterRecord {
        name: "c".into(),
        ..ClusterRecord::default()
    };
    let mut transaction = store.transaction();
    for job_id in 1..=2000 {
        let time_ms = i64::from(job_id) * 1000;
        record.position =
            transaction.append("c", record.position, time_ms, &EntryWriter::default());
        let step = StepUsage {
            job_id,
            time_ms,
            state: State::Ended.into(),
            ..StepUsage::default()
        };
        transaction.put_step("c", &step);
    }
    transaction.ask_to_join("c", 7, 1);
    transaction.commit(true).unwrap();
    let state = Cluster::default();
    store
        .write_checkpoint("c", record.position, &state)
        .unwrap();
    store.flush().unwrap();
    let sizes = || [Table::Log, Table::Steps].map(|table| bytes_on_disk(&store, table));
    let before = sizes();

    set_floor(&store, u64::MAX);
    store.expire_events(&mut record, NOW * 1000).unwrap();
    store.expire_steps("c", NOW * 1000).unwrap();
    for (before, after) in before.into_iter().zip(sizes()) {
        assert!(after < before / 2, "{before} bytes became {after}");
    }
    assert_eq!(store.steps("c", 6).unwrap(), []);
    assert_eq!(store.steps("c", 7).unwrap().len(), 1, "it is not joined");
}

/// Each commit adds a key to two tables, while files are flushed, merged and deleted, and the store is reopened.
#[test]
fn a_reader_beside_a_busy_writer_sees_one_moment() {
    const TABLES: [Table; 2] = [Table::Log, Table::Feed];
    let dir = tempfile::tempdir().unwrap();
    let mut writer = open(dir.path());
    let is_done = AtomicBool::new(false);
    let write = || {
        for number in (0..).take_while(|_| !is_done.load(Relaxed)) {
            let mut transaction = writer.transaction();
            for table in TABLES {
                transaction.put(table, &key("c", &[number]), &[]);
            }
            transaction.commit(true).unwrap();
            let table = writer.cf(TABLES[number as usize % 2]);
            if number % 3 == 0 {
                writer.db.flush_cf(table).unwrap();
            }
            if number % 40 == 39 {
                drop(writer);
                writer = open(dir.path());
            }
        }
    };
    let read = || {
        let (mut seen, mut readings) = (0, 0);
        while (seen < 200 || readings < 50) && !is_done.load(Relaxed) {
            let reader = open_as(dir.path(), Mode::Read).unwrap();
            let [log, feed] = TABLES.map(|table| {
                let entries = reader.scan_bytes(table, "c", &[], rocksdb::Direction::Forward);
                entries.map(|entry| entry.unwrap().0).collect::<Vec<_>>()
            });
            assert_eq!(log, feed);
            assert!(log.iter().copied().eq(0..log.len() as u64));
            assert!(log.len() >= seen);
            seen = log.len();
            readings += 1;
        }
    };
    thread::scope(|scope| {
        let writing = scope.spawn(write);
        let reading = scope.spawn(read);
        while !reading.is_finished() && !writing.is_finished() {
            thread::sleep(std::time::Duration::from_millis(10));
        }
        is_done.store(true, Relaxed);
    });
}

#[test]
fn a_reader_keeps_its_moment_after_the_files_are_gone() {
    let dir = tempfile::tempdir().unwrap();
    let writer = open(dir.path());
    add_attempts(&writer, 10, 5);
    writer.flush().unwrap();
    add_attempts(&writer, 10, 4);
    let reader = open_as(dir.path(), Mode::Read).unwrap();
    add_attempts(&writer, 10, 3);
    drop(writer);
    let folder = dir.path().join("store");
    for name in Files::list(&folder).unwrap().data() {
        fs::remove_file(folder.join(name)).unwrap();
    }
    assert_eq!(reader.verify().unwrap().attempts, 20);
}
