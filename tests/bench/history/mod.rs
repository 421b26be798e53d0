//! Import, size and report times beside DuckDB's, on the same synthetic jobs.

mod duckdb;
mod questions;

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use duckdb::DuckDb;
use questions::Question;
use serde_json::Value;
use spulse_history::{Period, sacct, synthetic::Synthetic};
use spulse_tests::{
    Sandbox,
    measure::{duration, figure, median, memory_mb, percentile, row, scaled, seconds, table},
};

/// The year 2025.
const PERIOD: Period = Period { from: 1_735_689_600, to: 1_767_225_600 };
const RUNS: usize = 5;
const RANDOM_QUESTIONS: usize = 50;

pub fn run(scale: f64) {
    let jobs = scaled(10_000_000, scale);
    let sandbox = Sandbox::new();
    let (log, ours) = import(&sandbox, jobs);
    let (duckdb, theirs) = DuckDb::load(&sandbox, &log);
    std::fs::remove_file(log).unwrap();
    // A start writes out the write-ahead log, so that each job is on disk once.
    sandbox.start("spulse");
    let size: f64 = sandbox.run(&format!("du -sb {}/data | cut -f1", sandbox.dir())).parse().unwrap();

    table(&format!("{jobs} attempts of 2,000 users over a year, from one sacct file."), &["", "Spulse", "DuckDB"]);
    row(&["Import, attempts a second", &figure(jobs as f64 / ours), &figure(jobs as f64 / theirs)]);
    row(&["Bytes an attempt", &figure(size / jobs as f64), &figure(duckdb.bytes() / jobs as f64)]);

    let caption = format!("Median of {RUNS} runs. Spulse is timed over HTTP, and DuckDB by its own timer.");
    table(&caption, &["Report", "Spulse", "DuckDB", "Times faster"]);
    let print = |(name, ours, theirs): &(String, f64, f64)| {
        row(&[name, &duration(*ours), &duration(*theirs), &figure(theirs / ours)]);
    };
    questions::usual().iter().for_each(|question| print(&compare(&sandbox, &duckdb, question)));

    let mut random: Vec<_> =
        questions::random(RANDOM_QUESTIONS).iter().map(|q| compare(&sandbox, &duckdb, q)).collect();
    let ratio = |(_, ours, theirs): &(String, f64, f64)| theirs / ours;
    random.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    let [least, middle, most] = [0.0, 50.0, 100.0].map(|rank| figure(percentile(random.iter().map(ratio), rank)));
    let caption = format!(
        "Of {RANDOM_QUESTIONS} seeded random reports, Spulse is {least} to {most} times as fast, with a median of \
         {middle}. Its five worst:"
    );
    table(&caption, &["Report", "Spulse", "DuckDB", "Times faster"]);
    random.iter().take(5).for_each(print);
    println!("\nThe daemon's peak memory: {} MB.", figure(memory_mb(sandbox.pid("spulse"), "VmHWM")));
}

/// Imports that many jobs into the sandbox's store. Gives their log, and the seconds taken.
pub fn import(sandbox: &Sandbox, jobs: u64) -> (PathBuf, f64) {
    let log = sandbox.path("jobs.txt");
    write_log(&log, jobs);
    let config =
        sandbox.write("spulse.toml", "[access]\npublic_clusters = ['synthetic']\n[reports]\ntimezone = 'UTC'\n");
    let import = format!(
        "spulse import --timezone UTC --config {} --data-dir $SANDBOX/data {}",
        config.display(),
        log.display()
    );
    let took = seconds(|| sandbox.run(&import.replace("$SANDBOX", sandbox.dir())));
    (log, took)
}

fn write_log(path: &Path, attempts: u64) {
    let (mut file, mut text) = (File::create(path).unwrap(), String::from(sacct::HEADING));
    Synthetic { seed: 1, cluster: "synthetic", attempts, users: 2000, period: PERIOD }.generate(|attempt| {
        sacct::write(&mut text, attempt, sacct::Layout::Full);
        if text.len() > 1 << 20 {
            file.write_all(text.as_bytes()).unwrap();
            text.clear();
        }
    });
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).unwrap();
}

/// Times both, and checks that they give the same answer.
fn compare(sandbox: &Sandbox, duckdb: &DuckDb, question: &Question) -> (String, f64, f64) {
    let path = format!("/api/v1/report?{}", question.parameters());
    let rows: Vec<Value> = serde_json::from_str(&sandbox.get(&path)).unwrap();
    let ours = median((0..RUNS).map(|_| seconds(|| sandbox.get(&path))));
    let (theirs, expected) = duckdb.time(&question.sql(), RUNS);
    let total: f64 = rows.iter().filter_map(|row| row[question.measures[0].name].as_f64()).sum();
    let name = question.name();
    assert!((total - expected).abs() <= question.tolerance() * expected, "{name}: {total}, but DuckDB has {expected}");
    (name, ours, theirs)
}
