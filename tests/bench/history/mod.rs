//! Import, size and report times beside DuckDB's, on the same synthetic jobs.

mod duckdb;
mod questions;

use std::{fs::File, io::Write, path::PathBuf, process::Stdio};

use duckdb::DuckDb;
use questions::Question;
use serde_json::Value;
use spulse_history::{Period, sacct, synthetic::Synthetic};
use spulse_tests::{
    Sandbox,
    measure::{duration, figure, median, memory_mb, percentile, row, scaled, seconds, table},
};

/// The year 2025.
const YEAR: Period = Period {
    from: 1_735_689_600,
    to: 1_767_225_600,
};
/// From 2016 on.
const DECADE: Period = Period {
    from: 1_451_606_400,
    ..YEAR
};
const CONFIG: &str = "[access]\npublic_clusters = ['synthetic']\n[reports]\ntimezone = 'UTC'\n";
const RUNS: usize = 9;
const RANDOM_QUESTIONS: usize = 50;

pub fn run(scale: f64) {
    let jobs = scaled(10_000_000, scale);
    let sandbox = Sandbox::new();
    let (log, ours) = import(&sandbox, jobs);
    let (duckdb, theirs) = DuckDb::load(&sandbox, &log);
    std::fs::remove_file(log).unwrap();
    sandbox.start("spulse");
    let size = store_bytes(&sandbox);

    table(
        &format!("{jobs} attempts of 2,000 users over a year, from one sacct file."),
        &["", "Spulse", "DuckDB"],
    );
    row(&[
        "Import, attempts a second",
        &figure(jobs as f64 / ours),
        &figure(jobs as f64 / theirs),
    ]);
    row(&[
        "Bytes an attempt",
        &figure(size / jobs as f64),
        &figure(duckdb.bytes() / jobs as f64),
    ]);

    let caption =
        format!("Median of {RUNS} runs. Spulse is timed over HTTP, and DuckDB by its own timer.");
    table(&caption, &["Report", "Spulse", "DuckDB", "Times faster"]);
    let print = |(name, ours, theirs): &(String, f64, f64)| {
        row(&[
            name,
            &duration(*ours),
            &duration(*theirs),
            &figure(theirs / ours),
        ]);
    };
    questions::usual()
        .iter()
        .for_each(|question| print(&compare(&sandbox, &duckdb, question)));

    let mut random: Vec<_> = questions::random(RANDOM_QUESTIONS)
        .iter()
        .map(|q| compare(&sandbox, &duckdb, q))
        .collect();
    let ratio = |(_, ours, theirs): &(String, f64, f64)| theirs / ours;
    random.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    let [least, middle, most] =
        [0.0, 50.0, 100.0].map(|rank| figure(percentile(random.iter().map(ratio), rank)));
    let caption = format!(
        "Of {RANDOM_QUESTIONS} seeded random reports, Spulse is {least} to {most} times as fast, with a median of \
         {middle}. Its five worst:"
    );
    table(&caption, &["Report", "Spulse", "DuckDB", "Times faster"]);
    random.iter().take(5).for_each(print);
    println!("\nThe daemon's peak memory: {}.", peak_memory(&sandbox));
}

/// Ten times the history, over ten years, through a pipe into a running daemon.
pub fn run_tenfold(scale: f64) {
    let (jobs, sandbox) = (scaled(100_000_000, scale), Sandbox::with_aggregator(CONFIG));
    let mut command = sandbox.command("spulse");
    command
        .args(["import", "--timezone", "UTC", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    let took = seconds(|| {
        let mut import = command.spawn().unwrap();
        write_log(import.stdin.take().unwrap(), jobs, DECADE);
        assert!(import.wait().unwrap().success());
    });
    table(
        &format!("{jobs} attempts over ten years, made up as they are imported."),
        &["What", "Spulse"],
    );
    row(&["Import, attempts a second", &figure(jobs as f64 / took)]);
    row(&["The daemon's peak memory meanwhile", &peak_memory(&sandbox)]);
    sandbox.kill("spulse");
    row(&[
        "Serving again after SIGKILL",
        &duration(seconds(|| sandbox.start("spulse"))),
    ]);
    row(&[
        "Bytes an attempt",
        &figure(store_bytes(&sandbox) / jobs as f64),
    ]);
    assert_eq!(
        sandbox.get_json("/api/v1/attempts?page_size=1")["total"],
        jobs
    );
    for question in questions::usual() {
        let path = format!("/api/v1/report?{}", question.parameters());
        row(&[&question.name(), &duration(time(&sandbox, &path))]);
    }
    row(&[
        "The summary of a month",
        &duration(time(&sandbox, "/api/v1/summary?from=2025-06")),
    ]);
    row(&[
        "The daemon's peak memory in those reports",
        &peak_memory(&sandbox),
    ]);
}

/// Imports that many jobs into the sandbox's store. Gives their log, and the seconds taken.
pub fn import(sandbox: &Sandbox, jobs: u64) -> (PathBuf, f64) {
    let (log, config) = (
        sandbox.path("jobs.txt"),
        sandbox.write("spulse.toml", CONFIG),
    );
    let file = File::create(&log).unwrap();
    write_log(&file, jobs, YEAR);
    file.sync_all().unwrap();
    let (config, dir) = (config.display(), sandbox.dir());
    let line = format!(
        "spulse import --timezone UTC --config {config} --data-dir {dir}/data {}",
        log.display()
    );
    (log, seconds(|| sandbox.run(&line)))
}

fn write_log(mut out: impl Write, attempts: u64, period: Period) {
    let mut text = String::from(sacct::HEADING);
    Synthetic {
        seed: 1,
        cluster: "synthetic",
        attempts,
        users: 2000,
        period,
    }
    .generate(|attempt| {
        sacct::write(&mut text, attempt, sacct::Layout::Full);
        if text.len() > 1 << 20 {
            out.write_all(text.as_bytes()).unwrap();
            text.clear();
        }
    });
    out.write_all(text.as_bytes()).unwrap();
}

/// A start writes out the write-ahead log, so that after one each job is on disk once.
fn store_bytes(sandbox: &Sandbox) -> f64 {
    sandbox
        .run(&format!("du -sb {}/data | cut -f1", sandbox.dir()))
        .parse()
        .unwrap()
}

fn peak_memory(sandbox: &Sandbox) -> String {
    format!("{} MB", figure(memory_mb(sandbox.pid("spulse"), "VmHWM")))
}

fn time(sandbox: &Sandbox, path: &str) -> f64 {
    median((0..RUNS).map(|_| seconds(|| sandbox.get(path))))
}

/// Times both, and checks that they give the same answer.
fn compare(sandbox: &Sandbox, duckdb: &DuckDb, question: &Question) -> (String, f64, f64) {
    let path = format!("/api/v1/report?{}", question.parameters());
    let rows: Vec<Value> = serde_json::from_str(&sandbox.get(&path)).unwrap();
    let ours = time(sandbox, &path);
    let (theirs, expected) = duckdb.time(&question.sql(), RUNS);
    let total: f64 = rows
        .iter()
        .filter_map(|row| row[question.measures[0].name].as_f64())
        .sum();
    let name = question.name();
    assert!(
        (total - expected).abs() <= question.tolerance() * expected,
        "{name}: {total}, but DuckDB has {expected}"
    );
    (name, ours, theirs)
}
