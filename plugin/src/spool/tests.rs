//! Seeded property tests: whatever fails and whenever, what reached the disk is delivered once and in order.

use std::{cell::Cell, collections::BTreeMap, fs, io, path::Path, time::Duration};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use prost::Message;
use spulse_proto::ingest::{Batch, Event, JobRow, Sender, event::Kind};

use super::{
    segment::{self, Record, Writer},
    *,
};

const LIMIT: u64 = 32 * MIB;

thread_local! {
    static DISK_FULL: Cell<bool> = const { Cell::new(false) };
}

fn space(_: &Path) -> io::Result<(u64, u64)> {
    Ok((if DISK_FULL.get() { 0 } else { 1 << 40 }, 1 << 40))
}

fn spool(folder: &Path, id: u64) -> Spool {
    // Processes of one test would otherwise start in the same millisecond.
    Spool {
        started_ms: id as i64,
        ..Spool::new(
            folder.into(),
            LIMIT,
            Sender {
                id,
                ..Sender::default()
            },
        )
    }
}

/// An event that shows its own number.
fn event(number: u64, bytes: usize) -> Event {
    Event {
        time_ms: number as i64,
        kind: Some(Kind::JobEnd(JobRow {
            name: vec![b'x'; bytes],
            ..JobRow::default()
        })),
    }
}

fn folder_bytes(folder: &Path) -> u64 {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum()
}

#[derive(Clone, Debug)]
enum Step {
    Append { events: u64, bytes: usize },
    Write,
    Tidy,
    Send,
    Acknowledge,
    Reconnect,
    DiskFull(bool),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (1..5u64, 0..300usize).prop_map(|(events, bytes)| Step::Append { events, bytes }),
        5 => Just(Step::Write),
        2 => Just(Step::Tidy),
        2 => Just(Step::Send),
        1 => Just(Step::Acknowledge),
        1 => Just(Step::Reconnect),
        1 => prop::bool::weighted(0.3).prop_map(Step::DiskFull),
    ]
}

/// Each sender's last number. It takes replays, but no gap.
#[derive(Default)]
struct Aggregator {
    numbers: BTreeMap<u64, u64>,
    unanswered: Vec<(u64, u64)>,
}

impl Aggregator {
    fn receive(&mut self, records: Vec<Record>) {
        for record in records {
            let batch = Batch::decode(record.batch).unwrap();
            let number = self.numbers.entry(record.sender_id).or_default();
            assert!(
                batch.first_number <= *number + 1,
                "{} came after {number}",
                batch.first_number
            );
            let times = batch
                .events
                .iter()
                .map(|event| Event::decode(&**event).unwrap().time_ms as u64);
            assert!(
                times
                    .zip(batch.first_number..)
                    .all(|(time, number)| time == number)
            );
            *number = (*number).max(batch.first_number + batch.events.len() as u64 - 1);
            self.unanswered.push((record.sender_id, *number));
        }
    }

    fn answer(&mut self, spool: &Spool) {
        assert!(
            self.unanswered
                .drain(..)
                .all(|(sender, number)| spool.acknowledge(sender, number))
        );
    }

    fn drain(&mut self, spool: &Spool, keeper: &mut Keeper) {
        keeper.tidy();
        let mut cursor = Cursor::new(spool);
        // A round may yield nothing, as for an empty segment, so the count of rounds is what ends this.
        for _ in 0..200 {
            self.receive(cursor.next(Duration::ZERO));
            self.answer(spool);
        }
        keeper.tidy();
    }
}

/// Runs one process, and returns the last number that must survive its sudden end.
fn live(
    folder: &Path,
    id: u64,
    steps: &[Step],
    aggregator: &mut Aggregator,
    survives: bool,
) -> u64 {
    let spool = spool(folder, id);
    let mut keeper = Keeper::new(&spool, space);
    keeper.tidy();
    let (mut cursor, mut numbered) = (Cursor::new(&spool), 0);
    aggregator.unanswered.clear();
    for step in steps {
        match *step {
            Step::Append { events, bytes } if spool.room() != Room::Nothing => {
                numbered = spool.append(
                    (1..=events)
                        .map(|offset| event(numbered + offset, bytes))
                        .collect(),
                );
            }
            Step::Append { .. } => {}
            Step::Write => drop(keeper.write()),
            Step::Tidy => keeper.tidy(),
            Step::Send => aggregator.receive(cursor.next(Duration::ZERO)),
            Step::Acknowledge => aggregator.answer(&spool),
            Step::Reconnect => (cursor, aggregator.unanswered) = (Cursor::new(&spool), Vec::new()),
            Step::DiskFull(full) => DISK_FULL.set(full),
        }
        let state = spool.state();
        assert!(
            folder_bytes(folder) <= LIMIT && state.queue_bytes < FULL_BYTES + CACHE_BYTES + 2 * MIB
        );
        assert_eq!(
            state.unwritten_bytes,
            state.after(state.written).map(Record::size).sum::<u64>()
        );
    }
    if survives {
        aggregator.drain(&spool, &mut keeper);
        assert_eq!((spool.depth(), spool.take_lost()), (0, false));
        return numbered;
    }
    spool.state().written
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn delivers_everything_in_order_through_failures(lives in prop::collection::vec(prop::collection::vec(step(), 0..120), 1..4)) {
        let (folder, mut aggregator) = (tempfile::tempdir().unwrap(), Aggregator::default());
        DISK_FULL.set(false);
        let owed: Vec<_> = (lives.iter().zip(1..))
            .map(|(steps, id)| (id, live(folder.path(), id, steps, &mut aggregator, id as usize == lives.len())))
            .collect();
        for (id, last) in owed {
            prop_assert!(aggregator.numbers.get(&id).copied().unwrap_or(0) >= last);
        }
        prop_assert_eq!(folder_bytes(folder.path()), 0);
    }

    #[test]
    fn damage_costs_only_the_records_that_it_touches(
        sizes in prop::collection::vec(0..200usize, 1..8),
        place: prop::sample::Index,
        flip in prop::option::of(1..=255u8),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::create(folder.path(), 0, 1, 1).unwrap();
        let records: Vec<_> = (sizes.iter().zip(1..))
            .map(|(&bytes, number)| Record::new(&Batch { first_number: number, events: Batch::pack(&[event(number, bytes)]), ..Batch::default() }))
            .collect();
        records.iter().for_each(|record| writer.append(record).unwrap());

        // One byte is changed, or else the file is cut off.
        let mut bytes = fs::read(writer.path()).unwrap();
        let place = place.index(bytes.len());
        match flip {
            Some(bits) => bytes[place] ^= bits,
            None => bytes.truncate(place),
        }
        fs::write(writer.path(), &bytes).unwrap();
        let mut end = 0;
        let mut expected = records;
        expected.retain(|record| {
            let start = end;
            end += record.size() as usize;
            end <= place || flip.is_some() && start > place
        });
        let whole: u64 = expected.iter().map(Record::size).sum();
        prop_assert_eq!(segment::read(writer.path()).unwrap(), (expected, bytes.len() - whole as usize));
    }
}

#[test]
fn narrows_to_job_ends_at_half_the_limit_and_then_to_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let spool = spool(folder.path(), 1);
    let (mut keeper, mut rooms, mut number) = (Keeper::new(&spool, space), vec![], 0);
    while spool.room() != Room::Nothing {
        number = spool.append(vec![event(number + 1, 200)]);
        let _ = keeper.write();
        rooms.push((spool.room(), folder_bytes(folder.path()) > LIMIT / 2));
    }
    rooms.dedup();
    assert_eq!(
        rooms,
        [
            (Room::Everything, false),
            (Room::JobEnds, true),
            (Room::Nothing, true)
        ]
    );
    Aggregator::default().drain(&spool, &mut keeper);
    assert_eq!(
        (spool.acknowledged(), spool.room()),
        (number, Room::Everything)
    );
}

#[test]
fn leaves_a_segment_alone_while_its_writer_lives() {
    let folder = tempfile::tempdir().unwrap();
    let (writing, watching) = (spool(folder.path(), 1), spool(folder.path(), 2));
    let (mut writer, mut watcher) = (Keeper::new(&writing, space), Keeper::new(&watching, space));
    let mut aggregator = Aggregator::default();
    writing.append(vec![event(1, 0)]);
    writer.write().unwrap();
    aggregator.drain(&watching, &mut watcher);
    assert_eq!(aggregator.numbers, BTreeMap::new());
    drop(writer);
    aggregator.drain(&watching, &mut watcher);
    assert_eq!(aggregator.numbers, BTreeMap::from([(1, 1)]));
}

#[test]
fn refuses_an_acknowledgement_of_what_was_never_numbered() {
    let spool = spool(Path::new("/nonexistent"), 1);
    spool.append(vec![event(1, 0)]);
    assert!(!spool.acknowledge(1, 2));
    assert_eq!(spool.acknowledged(), 0);
}

#[test]
fn a_higher_limit_is_advised_only_when_the_limit_was_reached() {
    for disk_is_full in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let spool = spool(folder.path(), 1);
        let mut keeper = Keeper::new(&spool, space);
        DISK_FULL.set(disk_is_full);
        while spool.room() == Room::Everything {
            spool.append(vec![event(0, 200)]);
            assert_eq!(keeper.write().is_err(), disk_is_full);
        }
        assert_eq!(spool.remedy().contains("spool_limit"), !disk_is_full);
    }
}
