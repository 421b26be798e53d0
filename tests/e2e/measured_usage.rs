//! What a job's nodes measured wins over what a log says of the same job.

use serde_json::Value;
use spulse_tests::{Cluster, wait_for};

#[test]
fn an_import_and_its_undo_leave_what_nodes_measured() {
    let c = Cluster::builder().spank().start();
    c.wait_connected();
    let job = c.user("alice").sbatch("--wrap 'sleep 1'");
    let exported = || serde_json::from_str::<Value>(&c.run("spulse export --format jsonl")).ok();
    let usage = |attempt: &Value| {
        ["used_cpu_seconds", "peak_memory_mib"].map(|figure| attempt[figure].as_f64())
    };
    c.wait_job(job, "COMPLETED");
    let attempt = wait_for("the job's usage", || {
        exported().filter(|attempt| usage(attempt).iter().all(|figure| *figure > Some(0.0)))
    });

    let [submit, start, end] = ["submit_time", "start_time", "end_time"].map(|key| &attempt[key]);
    c.write(
        "log",
        format!(
            "JobID|User|Submit|Start|End|State|NCPUS|TotalCPU|MaxRSS\n\
             {job}|alice|{submit}|{start}|{end}|COMPLETED|1|00:50|8000M\n"
        ),
    );
    for command in ["spulse import ../log", "spulse import --undo 1"] {
        c.run(command);
        let now = exported().expect("one attempt");
        assert!(usage(&now)[0] < Some(50.0), "after {command}: {now}");
        assert!(
            (Some(1.0)..Some(8000.0)).contains(&usage(&now)[1]),
            "after {command}: {now}"
        );
    }
}
