//! Damages each file of a store in several ways. Every outcome must be the right totals or a clear refusal.

use std::{collections::BTreeMap, fs, path::Path, sync::LazyLock};

use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use spulse_proto::ingest::event::Kind;
use tempfile::TempDir;

use super::framing;
use crate::{
    engine::Engine,
    ingest::tests::{at, batch, cluster, open, send},
    live::{
        Cluster,
        tests::{rows::*, simulator::config},
    },
    model::{job_state::COMPLETED, now_ms},
    store::{
        Contents, Mode, Store, Table,
        pinned::Pinned,
        receipt::{self, Receipt},
        salvage,
        tests::open_as,
    },
};

/// The files of a store, by name.
type Image = BTreeMap<String, Vec<u8>>;

const JOBS_PER_BATCH: u32 = 25;

struct Specimen {
    name: &'static str,
    image: Image,
    /// How many ends had been acknowledged.
    ends: u64,
}

/// One store at each kind of moment that it may be found in.
static SPECIMENS: LazyLock<Vec<Specimen>> = LazyLock::new(|| {
    let mut specimens = Vec::new();
    let mut keep = |name, image: Image, sender: &Sender| {
        let ends = sender.jobs.into();
        specimens.push(Specimen {
            name,
            image: image.clone(),
            ends,
        });
        image
    };
    let mut sender = Sender::default();
    let dir = tempfile::tempdir().unwrap();
    let engine = open(dir.path(), |_| {});
    sender.end_jobs(&engine, 4);
    let killed = keep("killed while new", as_if_killed(dir.path()), &sender);
    engine.close();

    let dir = unpack(&killed);
    let engine = open(dir.path(), |_| {});
    sender.end_jobs(&engine, 1);
    keep("killed after a restart", as_if_killed(dir.path()), &sender);

    let store = &engine.query.store;
    let view = cluster(&engine);
    let position = view.record.position;
    store.write_checkpoint("c", position, &view.state).unwrap();
    // The writer may be sealing too, so this takes the history's turn.
    let seal = || spulse_history::seal(&store.history());
    store.history().write(seal).unwrap();
    for table in [Table::History, Table::Log] {
        store.db.flush_cf(store.cf(table)).unwrap();
        sender.end_jobs(&engine, 1);
    }
    store.db.flush().unwrap();
    keep(
        "killed with several logs",
        as_if_killed(dir.path()),
        &sender,
    );

    let frozen = store.freeze().unwrap();
    keep("a backup", pack(frozen.files().unwrap()), &sender);
    drop(frozen);

    sender.end_jobs(&engine, 1);
    engine.close();
    keep("stopped", files_of(dir.path()), &sender);
    specimens
});

#[derive(Default)]
struct Sender {
    jobs: u32,
    events: u64,
}

impl Sender {
    fn end_jobs(&mut self, engine: &Engine, batches: u32) {
        let now = now_ms() / 1000;
        for _ in 0..batches {
            let mut kinds = Vec::new();
            if self.events == 0 {
                kinds.extend([SNAPSHOT_BEGIN, SNAPSHOT_END]);
            }
            for id in self.jobs + 1..=self.jobs + JOBS_PER_BATCH {
                let row = running(&pending(id, now - 60), now - 30);
                let end = ended(&row, COMPLETED, now);
                kinds.extend([Kind::Job(row), Kind::JobEnd(end)]);
            }
            let events = at(now, kinds);
            send(engine, batch(1, self.events + 1, &events)).unwrap();
            self.jobs += JOBS_PER_BATCH;
            self.events += events.len() as u64;
        }
    }
}

fn pack(entries: fs::ReadDir) -> Image {
    let paths = entries.map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.is_file()).map(|path| {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        (name, fs::read(path).unwrap())
    });
    files.collect()
}

fn files_of(data_dir: &Path) -> Image {
    pack(fs::read_dir(data_dir.join("store")).unwrap())
}

/// What a crash of the process that has this store open would leave.
fn as_if_killed(data_dir: &Path) -> Image {
    let pinned = Pinned::new(&data_dir.join("store")).unwrap();
    pack(fs::read_dir(pinned.path()).unwrap())
}

fn unpack(image: &Image) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("store")).unwrap();
    for (name, bytes) in image {
        fs::write(dir.path().join("store").join(name), bytes).unwrap();
    }
    dir
}

/// With a receipt that promises nothing, a store has only the protection that one of Spulse 0.1 has.
fn without_receipt(image: &Image) -> Image {
    let dir = unpack(image);
    Receipt::create(&dir.path().join("store"), 0).unwrap();
    files_of(dir.path())
}

fn newest_log(image: &Image) -> String {
    let mut names = image.keys();
    names.rfind(|name| name.ends_with(".log")).unwrap().clone()
}

fn manifest(image: &Image) -> String {
    String::from_utf8_lossy(&image["CURRENT"]).trim().to_owned()
}

#[derive(Clone, Copy, Debug)]
enum Harm {
    Remove,
    CutTo(usize),
    FlipBit(usize),
    /// Sixty-four bytes from this offset become this byte.
    Overwrite(usize, u8),
}

impl Harm {
    fn done_to(self, image: &Image, file: &str) -> Image {
        let mut image = image.clone();
        let bytes = image.get_mut(file).unwrap();
        match self {
            Harm::Remove => drop(image.remove(file)),
            Harm::CutTo(length) => bytes.truncate(length),
            Harm::FlipBit(bit) => bytes[bit / 8] ^= 1 << (bit % 8),
            Harm::Overwrite(offset, with) => {
                let end = bytes.len().min(offset + 64);
                bytes[offset..end].fill(with);
            }
        }
        image
    }
}

type Totals = (Contents, Cluster);

fn totals(store: &Store) -> anyhow::Result<Totals> {
    Ok((store.verify()?, store.replay("c", i64::MAX)?.cluster))
}

/// The totals of a store, or `None` if it is refused. A refusal must be clear, and must change no file.
fn outcome(image: &Image, mode: Mode, what: &str) -> Option<Totals> {
    let dir = unpack(image);
    let error = match open_as(dir.path(), mode).and_then(|store| totals(&store)) {
        Ok(totals) => return Some(totals),
        Err(error) => format!("{error:#}"),
    };
    if error.contains("it is damaged") {
        assert!(files_of(dir.path()) == *image, "{what}: files changed");
    } else {
        // Damage inside a table file is found when that part is read, by which time a writer is at work.
        let names_a_table_file = error.contains("Corruption") && error.contains(".sst");
        assert!(names_a_table_file, "{what}: {error}");
        let again = open_as(dir.path(), Mode::Read).and_then(|store| totals(&store));
        assert!(again.is_err(), "{what}: the damage has been covered up");
    }
    None
}

impl Specimen {
    fn totals(&self) -> Totals {
        let totals = outcome(&self.image, Mode::Write, self.name).expect(self.name);
        assert_eq!(totals.0.attempts, self.ends, "{}", self.name);
        totals
    }
}

#[test]
fn any_damage_to_any_file_gives_the_right_totals_or_a_refusal() {
    let mut runner = TestRunner::new(config(1));
    let mut below = |limit: usize| (0..limit).new_tree(&mut runner).unwrap().current();
    let mut refusals = 0;
    for specimen in SPECIMENS.iter() {
        let right = specimen.totals();
        for (file, bytes) in &specimen.image {
            let mut harms = vec![Harm::Remove];
            // Table files are many and alike.
            let rounds = if file.ends_with(".log") || file.starts_with("MANIFEST") {
                6
            } else {
                1
            };
            for _ in (0..rounds).filter(|_| !bytes.is_empty()) {
                harms.extend([
                    Harm::CutTo(below(bytes.len())),
                    Harm::FlipBit(below(8 * bytes.len())),
                    Harm::Overwrite(below(bytes.len()), [0, 0x55][below(2)]),
                ]);
            }
            for harm in harms {
                let what = format!("{}, {file}, {harm:?}", specimen.name);
                let mode = [Mode::Write, Mode::Read][below(2)];
                match outcome(&harm.done_to(&specimen.image, file), mode, &what) {
                    Some(totals) => assert!(totals == right, "{what}: {:?}", totals.0),
                    None => refusals += 1,
                }
            }
        }
    }
    assert!(refusals > 100, "only {refusals} were refused");
}

/// The offsets at which a file's records end, and 0.
fn record_ends(file: &[u8]) -> Vec<usize> {
    let before = |&end: &usize| Some(framing::read(&file[..end.checked_sub(1)?]).end);
    std::iter::successors(Some(file.len()), before).collect()
}

/// A cut between two records leaves no trace in the file itself.
#[test]
fn a_manifest_or_an_earlier_log_cut_between_records_loses_nothing_even_with_no_receipt() {
    for specimen in SPECIMENS.iter() {
        let (image, right) = (without_receipt(&specimen.image), specimen.totals());
        let logs = image.keys().filter(|name| name.ends_with(".log")).cloned();
        let earlier_logs = logs.filter(|name| *name != newest_log(&image));
        for file in earlier_logs.chain([manifest(&image)]) {
            let cuts = record_ends(&image[&file]).into_iter().map(Harm::CutTo);
            for harm in cuts.chain([Harm::Remove]) {
                let what = format!("{}, {file}, {harm:?}", specimen.name);
                let found = outcome(&harm.done_to(&image, &file), Mode::Read, &what);
                assert!(found.is_none_or(|totals| totals == right), "{what}");
            }
        }
    }
}

#[test]
fn a_log_that_lacks_an_acknowledged_commit_is_refused() {
    let image = &SPECIMENS[0].image;
    let log = newest_log(image);
    let right = SPECIMENS[0].totals();
    let mut refusals = 0;
    for harm in record_ends(&image[&log]).into_iter().map(Harm::CutTo) {
        let what = format!("{harm:?}");
        match outcome(&harm.done_to(image, &log), Mode::Write, &what) {
            Some(totals) => assert!(totals == right, "{what}"),
            None => refusals += 1,
        }
    }
    assert!(refusals >= 4, "there were four batches");
}

#[test]
fn a_flipped_length_is_not_taken_for_a_torn_tail() {
    let image = without_receipt(&SPECIMENS[0].image);
    let log = newest_log(&image);
    for start in record_ends(&image[&log]).into_iter().skip(1) {
        // The length is the fifth and sixth byte of a record.
        for bit in 8 * (start + 4)..8 * (start + 6) {
            let harmed = Harm::FlipBit(bit).done_to(&image, &log);
            assert!(framing::read(&harmed[&log]).damaged_at.is_some(), "{bit}");
        }
        let harmed = Harm::FlipBit(8 * (start + 5) + 6).done_to(&image, &log);
        assert!(outcome(&harmed, Mode::Write, "a flipped length").is_none());
    }
}

#[test]
fn a_torn_tail_that_nobody_was_told_of_passes() {
    let specimen = &SPECIMENS[0];
    let log = newest_log(&specimen.image);
    let bytes = &specimen.image[&log];
    for length in (0..bytes.len()).step_by(61) {
        assert_eq!(framing::read(&bytes[..length]).damaged_at, None, "{length}");
    }

    // One more batch is written, but the crash comes before the write has finished and the receipt is updated.
    let dir = unpack(&specimen.image);
    let engine = open(dir.path(), |_| {});
    let before = as_if_killed(dir.path());
    let events = cluster(&engine).record.events_received;
    let jobs = specimen.ends as u32;
    Sender { jobs, events }.end_jobs(&engine, 1);
    let mut image = as_if_killed(dir.path());
    engine.close();
    image.insert(receipt::FILE.into(), before[receipt::FILE].clone());
    let log = newest_log(&image);
    let start = before[&log].len();
    // A power cut may leave zeros in place of whole sectors.
    let sector = (start + 1000).next_multiple_of(512);
    for (written, zeros) in [
        (start + 3, 0),
        (start + 1000, 0),
        (start, 9000),
        (sector, 9000),
    ] {
        let mut torn = Harm::CutTo(written).done_to(&image, &log);
        torn.get_mut(&log).unwrap().resize(written + zeros, 0);
        for mode in [Mode::Read, Mode::Write] {
            let totals = outcome(&torn, mode, "a torn tail").expect("it opens");
            assert_eq!(totals.0.attempts, specimen.ends);
        }
    }
}

#[test]
fn verify_finds_a_record_that_cannot_be_decoded() {
    for (table, key) in [(Table::Feed, &b"c\0"[..]), (Table::History, b"b\xff")] {
        let dir = unpack(&SPECIMENS[0].image);
        let store = open_as(dir.path(), Mode::Write).unwrap();
        store.db.put_cf(store.cf(table), key, [u8::MAX]).unwrap();
        let error = format!("{:#}", store.verify().unwrap_err());
        assert!(error.contains(table.name()), "{error}");
    }
}

fn salvaged(image: &Image) -> Totals {
    let (damaged, saved) = (unpack(image), tempfile::tempdir().unwrap());
    assert!(open_as(damaged.path(), Mode::Write).is_err());
    salvage(damaged.path(), saved.path()).unwrap();
    assert!(files_of(damaged.path()) == *image);
    totals(&open_as(saved.path(), Mode::Write).unwrap()).unwrap()
}

#[test]
fn salvage_saves_everything_when_only_the_manifest_is_lost() {
    for specimen in SPECIMENS.iter() {
        let harmed = Harm::CutTo(40).done_to(&specimen.image, &manifest(&specimen.image));
        assert!(salvaged(&harmed) == specimen.totals(), "{}", specimen.name);
    }
}

#[test]
fn salvage_saves_what_came_before_the_damage_in_a_log() {
    let Specimen { image, ends, .. } = &SPECIMENS[0];
    let log = newest_log(image);
    let within_last_batch = image[&log].len() - 1000;
    let (contents, _) = salvaged(&Harm::FlipBit(8 * within_last_batch).done_to(image, &log));
    assert_eq!(contents.attempts, ends - u64::from(JOBS_PER_BATCH));
}

#[test]
fn salvage_passes_over_a_table_file_only_if_a_crash_left_it_unfinished() {
    let specimen = &SPECIMENS[1];
    let mut image = Harm::Remove.done_to(&specimen.image, receipt::FILE);
    let mut names = image.keys();
    let table = names.rfind(|name| name.ends_with(".sst")).unwrap().clone();
    let half = image[&table].len() / 2;
    image.insert("000900.sst".into(), image[&table][..half].to_vec());
    assert!(salvaged(&image) == specimen.totals());

    let damaged = unpack(&Harm::CutTo(half).done_to(&image, &table));
    let error = salvage(damaged.path(), &damaged.path().join("saved")).unwrap_err();
    assert!(error.to_string().contains("can't be read"), "{error:#}");
}
