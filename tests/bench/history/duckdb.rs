//! DuckDB's command-line program, with the jobs in one typed table.

use std::path::{Path, PathBuf};

use spulse_tests::{Sandbox, measure::median};

const TYPED: &str = r"
    CREATE TABLE jobs AS SELECT
        JobID AS id, JobIDRaw AS raw_id, Cluster AS cluster, Partition AS partition, QOS AS qos, Account AS account,
        raw.Group AS group, raw.User AS user, UID AS uid, State AS state, ExitCode AS exit_code, JobName AS name,
        NodeList AS node_list, Flags = 'SchedBackfill' AS backfilled, Submit AS submitted, Eligible AS eligible,
        CASE WHEN NodeList <> 'None assigned' THEN Start END AS started, raw.End AS ended,
        date_diff('second', submitted, started)::INT AS wait, date_diff('second', started, ended)::INT AS run,
        NCPUS::INT AS cpus, NNodes::INT AS nodes, rtrim(ReqMem, 'M')::INT AS memory, Timelimit AS time_limit,
        coalesce(try_cast(regexp_extract(ReqTRES, 'gpu=(\d+)', 1) AS INT), 0) AS gpus,
        try_cast(regexp_extract(ReqTRES, 'billing=(\d+)', 1) AS INT) AS billing,
        try_cast(regexp_extract(TRESUsageInTot, 'mem=(\d+)', 1) AS INT) AS peak_memory,
        epoch_ms(replace(TotalCPU, '-', ' days ')::INTERVAL) AS cpu_ms
    FROM loaded.raw";

pub struct DuckDb<'a> {
    sandbox: &'a Sandbox,
    file: PathBuf,
}

impl<'a> DuckDb<'a> {
    /// Also returns the seconds that loading the file took. Turning its durations and lists into numbers,
    /// which Spulse does as it imports, is not counted.
    pub fn load(sandbox: &'a Sandbox, log: &Path) -> (Self, f64) {
        let (loaded, typed) = (sandbox.path("loaded.duckdb"), sandbox.path("jobs.duckdb"));
        let load = format!(
            ".timer on\nCREATE TABLE raw AS FROM read_csv('{}', delim = '|', header = true, quote = '', \
             nullstr = ['', 'Unknown'], types = {{'JobID': 'TEXT', 'TotalCPU': 'TEXT', 'ExitCode': 'TEXT', \
             'Elapsed': 'TEXT', 'Timelimit': 'TEXT'}});",
            log.display()
        );
        let seconds = timings(
            &DuckDb {
                sandbox,
                file: loaded.clone(),
            }
            .run(&load),
        )[0];
        let duckdb = DuckDb {
            sandbox,
            file: typed,
        };
        duckdb.run(&format!(
            "ATTACH '{}' AS loaded (READ_ONLY); {TYPED};",
            loaded.display()
        ));
        std::fs::remove_file(loaded).unwrap();
        (duckdb, seconds)
    }

    pub fn bytes(&self) -> f64 {
        self.file.metadata().unwrap().len() as f64
    }

    /// The median seconds of a query once its columns are in memory, and the sum of its column `m0`.
    pub fn time(&self, sql: &str, runs: usize) -> (f64, f64) {
        let timed = format!("{sql};\n").repeat(runs);
        let output = self.run(&format!(
            "SELECT coalesce(sum(m0), 0) FROM ({sql});\n.mode trash\n.timer on\n{timed}"
        ));
        (
            median(timings(&output)),
            output.lines().next().unwrap().parse().unwrap(),
        )
    }

    fn run(&self, script: &str) -> String {
        let script = self.sandbox.write("script.sql", script);
        self.sandbox.run(&format!(
            "duckdb -bail -csv -noheader {} < {}",
            self.file.display(),
            script.display()
        ))
    }
}

/// Its timer counts whole milliseconds.
fn timings(output: &str) -> Vec<f64> {
    let times = output
        .lines()
        .filter_map(|line| line.strip_prefix("Run Time (s): real ")?.split(' ').next());
    times
        .map(|time| time.parse::<f64>().unwrap().max(0.001))
        .collect()
}
