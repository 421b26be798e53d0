//! Every command, route and page that reads, on one daemon with a long queue and a long history. The commands call
//! every RPC of the query API.

use std::process::Stdio;

use spulse_tests::{
    Sandbox,
    measure::{command_seconds, duration, figure, median, memory_mb, row, scaled, seconds, table},
};

use crate::{
    history,
    sender::{Size, send},
};

const RUNS: usize = 3;

/// WAITING, RUNNING and ENDED stand for such a job, and ONCE for a past moment.
const COMMANDS: &[&str] = &[
    "--version",
    "status",
    "status --at ONCE",
    "jobs",
    "jobs --format json",
    "jobs --format csv",
    "jobs -u user1",
    "job WAITING",
    "job RUNNING",
    "job ENDED",
    "job 1000500 -M synthetic",
    "nodes",
    "nodes --format json",
    "why",
    "why WAITING",
    "scheduler",
    "series jobs_pending -p *",
    "cloud",
    "events",
    "events --job ENDED",
    "events -w node1",
    "report --from 2025-06",
    "report --from 2025",
    "report --by user --measure cpu_hours --top 10",
    "report --jobs cpu_hours",
    "export --from 2025-06 --format csv",
    "export --from 2025-06 --format jsonl",
    "export --from 2025-06 --format sacct",
    "export --from 2025-06 --format parquet",
];

const PATHS: &[&str] = &[
    "/metrics",
    "/api/v1/status",
    "/api/v1/queue?group_by=user",
    "/api/v1/node-totals?group_by=each_partition",
    "/api/v1/scheduler",
    "/api/v1/backfill",
    "/api/v1/rpcs",
    "/api/v1/jobs?page_size=10000",
    "/api/v1/nodes?page_size=10000",
    "/api/v1/events",
    "/api/v1/why?id=WAITING",
    "/api/v1/why-queue",
    "/api/v1/why-scheduler",
    "/api/v1/series?names=jobs_pending",
    "/api/v1/elastic",
    "/api/v1/efficiency?id=RUNNING",
    "/api/v1/report?by=account,month",
    "/api/v1/summary",
    "/api/v1/attempts",
    "/api/v1/catalog",
    "/now",
    "/scheduler",
    "/jobs",
    "/nodes",
    "/job?id=WAITING",
    "/job?id=ENDED",
    "/node?name=node1",
    "/usage",
    "/usage?from=2025",
    "/explore?from=2025",
    "/attempts?from=2025",
];

pub fn run(scale: f64) {
    let (sandbox, jobs) = (Sandbox::new(), scaled(10_000_000, scale));
    std::fs::remove_file(history::import(&sandbox, jobs).0).unwrap();
    sandbox.start("spulse");
    let size @ Size {
        pending,
        nodes,
        churn,
        ..
    } = &Size::new(scale);
    size.batches()
        .into_iter()
        .for_each(|batches| send(&sandbox, batches));
    let fill = |line: &str| {
        let jobs = [
            ("WAITING", pending + churn),
            ("RUNNING", *churn),
            ("ENDED", churn / 2),
        ];
        let line = line.replace("ONCE", &format!("@{}", size.time(pending + churn / 2)));
        jobs.iter()
            .fold(line, |line, (word, id)| line.replace(word, &id.to_string()))
    };

    let caption = format!(
        "{pending} pending jobs, {nodes} busy nodes, the events of {churn} jobs, and {jobs} attempts of history. \
         Medians of {RUNS} runs."
    );
    table(&caption, &["Command or path", "Time"]);
    for line in COMMANDS {
        let mut command = sandbox.command(sandbox.path("bin/spulse"));
        let time = command_seconds(
            command.args(fill(line).split(' ')).stderr(Stdio::null()),
            RUNS,
        );
        row(&[&format!("`spulse {line}`"), &duration(time)]);
    }
    for path in PATHS {
        row(&[
            &format!("`{path}`"),
            &duration(median(
                (0..RUNS).map(|_| seconds(|| sandbox.get(&fill(path)))),
            )),
        ]);
    }
    let backup = seconds(|| sandbox.run(&format!("spulse backup {}/backup", sandbox.dir())));
    row(&["`spulse backup`", &duration(backup)]);
    println!(
        "\nThe daemon's peak memory: {} MB.",
        figure(memory_mb(sandbox.pid("spulse"), "VmHWM"))
    );
}
