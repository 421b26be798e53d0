//! The daemon's memory does not grow with the size of an array that is pending or was cancelled.

use serde_json::json;
use spulse_tests::{Cluster, SLEEP, measure::memory_mb, wait_eq};

const TASKS: u32 = 1_000_000;
/// An attempt for each task would take over 300 MB. Sealing one block at a time takes about 70, whatever the size.
const MOST_GROWTH_MB: f64 = 150.0;

/// Asks in each way that counts or shows the array's tasks.
fn ask_everything(c: &Cluster, array: u32) {
    c.run("spulse report");
    c.run("spulse jobs -t all");
    c.run(&format!("spulse why {array}"));
    for page in ["usage", "now", "attempts", &format!("job?id={array}")] {
        c.get(&format!("/{page}"));
    }
    let all = c.get_json("/api/v1/attempts?page_size=2");
    assert_eq!(all["total"], TASKS);
    let one = c.get_json(&format!("/api/v1/attempts?job={array}_77"));
    assert_eq!(one["total"], 1);
    assert_eq!(one["attempts"][0]["id"], format!("{array}_77"));
}

#[test]
fn a_large_array_takes_little_memory_while_pending_or_cancelled() {
    let c = Cluster::builder()
        .conf("MaxArraySize=1000001\nMaxJobCount=2000000")
        .start();
    let counts = || c.json("report --by user --measure jobs_submitted,jobs_ended");
    let row = |ended| json!([{"user": "alice", "jobs_submitted": TASKS, "jobs_ended": ended}]);
    let peak_mb = || memory_mb(c.pid("spulse"), "VmHWM");
    c.get("/usage");
    let before_mb = peak_mb();
    let assert_little_growth = |when: &str| {
        let growth_mb = peak_mb() - before_mb;
        assert!(growth_mb < MOST_GROWTH_MB, "{growth_mb:.0} MB more {when}");
    };

    let options = format!("--hold --array=1-{TASKS} {SLEEP}");
    let array = c.user("alice").sbatch(&options);
    wait_eq("the pending tasks", counts, row(0));
    ask_everything(&c, array);
    assert_little_growth("with the array pending");

    // The export has to write a line for each task. Reading only the first few keeps the test short.
    let lines = c.run("(spulse export || true) | head -n 40000 | wc -l");
    assert_eq!(lines.trim(), "40000");
    assert_little_growth("after an export");

    c.run(&format!("scancel {array}"));
    wait_eq("the cancelled tasks", counts, row(TASKS));
    ask_everything(&c, array);
    assert_little_growth("with the array cancelled");
}
