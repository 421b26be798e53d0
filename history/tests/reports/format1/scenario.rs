//! The writes that made `history.hex`, when commit 8666d95 ran them. They put a value into every key space.
//!
//! The file cannot be made again by a later commit, so these must go on writing the same records.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spulse_history::{
    Add, Attempt, Batch, CarryOver, Changes, Condition, Ending, Error, Interval, Ledger,
    MemoryStore, Read, Result, Source, Store, Used, Value, Visit, Waited, add, begin_import,
    expire, match_clusters, recent_entry, seal,
};

pub const START: i64 = 1_700_000_000;

/// A store whose process is killed after that many commits.
pub struct Killed<'a>(pub &'a MemoryStore, pub AtomicUsize);

impl Read for Killed<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Value<'_>>> {
        self.0.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visit<'_>) -> Result<()> {
        self.0.scan(from, to, visit)
    }
}

impl Store for Killed<'_> {
    fn commit(&self, changes: Changes) -> Result<()> {
        let left = self.1.load(Relaxed).checked_sub(1);
        let left = left.ok_or_else(|| Error::Store("killed".into()))?;
        self.1.store(left, Relaxed);
        self.0.commit(changes)
    }
}

/// A job whose fields all differ from each other, so that none can be mistaken for another.
pub fn job(id: u32) -> Attempt<'static> {
    let pick = |names: [&'static str; 2]| names[id as usize % 2];
    let submit = START + i64::from(id) * 100;
    Attempt {
        cluster: "c",
        job_id: id.into(),
        array_index: (id % 3 == 1).then_some(id + 1),
        het_offset: (id % 3 == 2).then_some(1),
        raw_id: (id % 3 == 1).then_some(id + 1000),
        submit_time: Some(submit),
        eligible_time: Some(submit + i64::from(id % 5)),
        start_time: Some(submit + 10 + i64::from(id)),
        end_time: submit + 4000 + 7 * i64::from(id),
        suspended_seconds: id + 2,
        time_limit_seconds: Some(9000 + id),
        state: pick(["COMPLETED", "FAILED"]),
        exit_code: (id % 2 * 3) as u16,
        signal: (id % 2 * 9) as u8,
        continues: id % 7 == 1,
        followed: id % 7 == 2,
        backfilled: Some(id % 4 == 1),
        cpus: id + 3,
        nodes: id % 3 + 1,
        milli_gpus: Some(id * 500),
        memory_mib: Some(u64::from(id) << 30),
        billing: Some(id + 4),
        waited: Some(Waited {
            held: id + 5,
            dependency: id + 6,
            limit: id + 7,
            priority: id + 8,
            resources: id + 9,
        }),
        partition: pick(["main", "gpu"]),
        qos: pick(["normal", "high"]),
        account: pick(["lab", "bio"]),
        project: pick(["p1", "p2"]),
        department: pick(["d1", "d2"]),
        group: pick(["g1", "g2"]),
        user: pick(["ann", "bob"]),
        uid: Some(2000 + id % 2),
        wckey: pick(["k1", "k2"]),
        reservation: pick(["r1", ""]),
        gpu_type: pick(["a100", "h100"]),
        name: pick(["計算", "train"]),
        comment: pick(["", "again"]),
        node_list: pick(["c[1-2]", "c3"]),
        ..Attempt::default()
    }
}

/// Figures that grow with `scale`.
pub fn used(scale: u64) -> Used {
    Used {
        cpu_ms: Some(scale << 32),
        peak_memory_mib: Some(scale * 100),
        gpu_ms: Some(scale * 7000),
    }
}

/// The job as a log has it, with higher figures than its nodes measured.
pub fn logged(id: u32) -> Attempt<'static> {
    Attempt {
        used: used(9),
        ..job(id)
    }
}

/// The job as its nodes have it.
pub fn measured(id: u32) -> Attempt<'static> {
    Attempt {
        used: used(2),
        source: Source::Node,
        ..job(id)
    }
}

fn interval(condition: Condition, node: &str) -> Interval {
    Interval {
        cluster: "c".into(),
        node: node.into(),
        partitions: vec!["gpu".into(), "main".into()],
        gpu_type: "a100".into(),
        condition,
        start_time: START,
        end_time: START + 9000,
        open: condition == Condition::Down,
        cpus: f64::from(640 >> condition as u8),
        gpus: f64::from(64 >> condition as u8),
    }
}

fn batch(attempts: impl Iterator<Item = Attempt<'static>>) -> Batch {
    let mut batch = Batch::default();
    attempts.for_each(|attempt| batch.push(&attempt).unwrap());
    batch
}

fn begin(store: &MemoryStore, label: &str) -> Add {
    Add {
        import: begin_import(store, label, START + 99_000).unwrap(),
        dry_run: false,
    }
}

fn live(store: &MemoryStore, attempts: impl Iterator<Item = Attempt<'static>>) {
    let entries = attempts.map(|attempt| recent_entry(&attempt));
    let changes = entries.map(|(key, value)| (key, Some(value)));
    store.commit(changes.collect()).unwrap();
}

pub fn write(store: &MemoryStore) {
    // Imports 1 to 3 overlap, so they have repeats.
    for (label, ids) in [("monday", 1..20), ("tuesday", 10..30), ("wednesday", 5..25)] {
        let mut batch = batch(ids.map(logged));
        batch.push_interval(interval(Condition::Installed, ""));
        batch.push_interval(interval(Condition::Down, label));
        add(store, batch, begin(store, label)).unwrap();
    }
    let carried = CarryOver {
        cluster: "c".into(),
        time: START + 5,
        bytes: vec![0, 200, 7],
    };
    carried.save(store, 3).unwrap();

    // The controller and the nodes know some of the same jobs, so those have originals.
    // No log has jobs 31 and 32, so format 1 kept no originals to tell that all of their nodes had reported.
    let coverage_unknown = (31..33).map(|id| {
        let mut attempt = measured(id);
        attempt.mark_as_measured_in_part();
        attempt
    });
    let of_nodes = (22..31).map(measured).chain(coverage_unknown);
    live(store, (15..35).map(job).chain(of_nodes));
    live(store, (12..14).map(measured));
    seal(store).unwrap();
    expire(store, job(3).end_time).unwrap();

    let (mut ledger, mut changes) = (Ledger::load(store, "c").unwrap(), Changes::new());
    let levels = [
        Condition::Installed,
        Condition::Down,
        Condition::Maintenance,
        Condition::PoweredDown,
        Condition::Planned,
        Condition::ReservedIdle,
    ];
    let levels = levels.map(|condition| interval(condition, ""));
    ledger.observed(START + 3000, &levels, &mut changes);
    ledger.observed(START + 8000, &levels, &mut changes);
    ledger.unobserved(START + 12_000, &mut changes);
    ledger.save(&mut changes);
    store.commit(changes).unwrap();

    // Import 5 gives the jobs of import 4 their cluster's name, and is killed once it has noted that.
    let of = |cluster| batch((500..504).map(|id| Attempt { cluster, ..job(id) }));
    add(store, of("slurm"), begin(store, "unnamed")).unwrap();
    let how = begin(store, "named");
    match_clusters(&Killed(store, 2.into()), &mut of("far"), how, true).unwrap_err();

    // These stay recent.
    let ended = |id, ending| Attempt { ending, ..job(id) };
    let before_1970 = Attempt {
        submit_time: Some(-5),
        ..job(44)
    };
    let recent = [
        job(40),
        measured(40),
        ended(41, Ending::Lost),
        ended(42, Ending::Open),
        measured(43),
        before_1970,
    ];
    live(store, recent.into_iter());
}
