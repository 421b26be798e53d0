//! The node whose failure ended an attempt, from Slurm's record or from sacct to reports, exports and the job's page.

use serde_json::{Value, json};
use spulse_tests::{Cluster, Sandbox, wait_eq};

/// Each exported attempt's state and failed node.
fn exported(s: &Sandbox) -> Value {
    let lines = s.run("spulse export --format jsonl");
    let attempts = lines.lines().map(|line| {
        let attempt: Value = serde_json::from_str(line).unwrap();
        json!([attempt["state"], attempt.get("failed_node").unwrap()])
    });
    attempts.collect()
}

#[test]
fn a_failed_node_is_what_slurm_says_it_is() {
    let c = Cluster::builder().start();
    c.wait_connected();
    let job = c.running("alice", "-w n1 --no-requeue");
    c.run("scontrol update NodeName=n1 State=DOWN Reason=test");
    c.wait_job(job, "NODE_FAIL");

    // Slurm records it from 23.02. Before that, it must be null.
    let record = c.run(&format!("scontrol show job {job}"));
    let mut words = record.split_whitespace();
    let node = words.find_map(|word| word.strip_prefix("FailedNode="));
    let is_recorded = !c.run("sinfo --version").contains(" 22.05.");
    assert_eq!(node, is_recorded.then_some("n1"));
    wait_eq("the attempt", || exported(&c), json!([["NODE_FAIL", node]]));
    let page = c.get(&format!("/job?id={job}"));
    assert_eq!(page.contains("Failed node"), is_recorded, "{page}");
}

#[test]
fn an_imported_failed_node_reaches_reports_exports_and_the_page() {
    let s = Sandbox::with_aggregator("[access]\npublic_clusters = [\"c\"]\n");
    s.write(
        "log",
        "JobID|Cluster|User|Submit|Start|End|State|NCPUS|FailedNode\n\
         1|c|ann|1700000000|1700000000|1700003600|NODE_FAIL|4|c<7>\n\
         2|c|ann|1700000001|1700000001|1700003601|COMPLETED|1|\n\
         3|c|bob|1700000002|1700000002|1700003602|NODE_FAIL|2|c9\n\
         3|c|bob|1700003603|1700003700|1700007300|COMPLETED|2|\n",
    );
    s.run("spulse import ../log");

    let expected = json!([
        {"failed_node": "", "cpu_hours": 3},
        {"failed_node": "c9", "cpu_hours": 2},
        {"failed_node": "c<7>", "cpu_hours": 4},
    ]);
    let report = "report --by failed_node --measure cpu_hours --from 2023";
    assert_eq!(s.json(report), expected);
    let attempts = json!([
        ["NODE_FAIL", "c<7>"],
        ["COMPLETED", null],
        ["NODE_FAIL", "c9"],
        ["COMPLETED", null],
    ]);
    assert_eq!(exported(&s), attempts);

    let page = |id: u32| s.get(&format!("/job?id={id}"));
    assert!(page(1).contains("<dt>Failed node</dt><dd>c&lt;7&gt;</dd>"));
    assert!(!page(2).contains("Failed node"));
    assert!(page(3).contains("Failed node</th>") && page(3).contains(">c9</td>"));

    // XDMoD's columns have no place for it, and yet it comes back from them.
    s.run("spulse export --format sacct -o ../again && spulse import --undo 1");
    assert_eq!(exported(&s), json!([]));
    s.run("spulse import --timezone UTC ../again");
    assert_eq!(exported(&s), attempts);
}
