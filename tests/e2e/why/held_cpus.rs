//! Idle CPUs count as held only where a waiting job could use them, and in only one partition.

use spulse_tests::{Cluster, SLEEP, wait_eq, wait_until};

use super::{assert_says, diagnosis, why};

#[test]
fn a_job_holds_no_cpus_on_nodes_that_it_would_not_take() {
    let c = Cluster::builder().nodes("n", 3, "").start();
    c.running("alice", "-w n1 -n 4 -t 60");
    for options in ["-w n1 -n 1", "-w n1 -n 4", "-x n[2-3] -n 1"] {
        let job = c.user("bob").sbatch(&format!("{options} -t 60 {SLEEP}"));
        // Backfill's plan must not be needed to get this right, so it is checked both before and after.
        for has_plan in [false, true] {
            why(&c, job, "Resources", |answer| {
                !has_plan || answer["expected_nodes"] == "n1"
            });
            let main = diagnosis(&c, "main");
            assert_eq!(main["idle"]["held"], 0, "{options}: {main}");
            assert_eq!(main["idle"]["unwanted"], 8, "{options}: {main}");
            assert_eq!(main["verdict"], "full", "{options}: {main}");
        }
        c.run(&format!("scancel {job}"));
    }

    // Of two named nodes, the one that is free is held.
    let job = c.user("bob").sbatch(&format!("-w n[1-2] -t 60 {SLEEP}"));
    let answer = why(&c, job, "Resources", |_| true);
    assert_eq!(
        answer["summary"],
        "There is no room in main now: it names n1, which does not have 1 CPU free."
    );
    c.wait_metric("slurm_idle_cpus", &[("cause", "held")], 4.0);
    c.wait_metric("slurm_idle_cpus", &[("cause", "unwanted")], 4.0);
}

#[test]
fn partitions_that_share_nodes_count_held_cpus_once() {
    let c = Cluster::builder()
        .nodes("n", 2, "")
        .partition("long", "Nodes=ALL Default=YES")
        .partition("short", "Nodes=ALL")
        .start();
    c.running("alice", "-w n1 -n 2 -t 60");
    let by_partition =
        |figure: &str| ["long", "short"].map(|name| diagnosis(&c, name)["idle"][figure].clone());

    let wide = c
        .user("bob")
        .sbatch(&format!("-p short -N 2 -n 8 -t 60 {SLEEP}"));
    why(&c, wide, "Resources", |_| true);
    wait_eq("the held CPUs", || by_partition("held"), [0, 6]);
    assert_eq!(by_partition("held_elsewhere"), [6, 0]);
    assert_says(
        &c,
        "why -p long",
        "Idle CPUs: 6 held for another partition.",
    );
    c.run(&format!("scancel {wide}"));

    // A job that may run in both is first in line in both, and its cost is told once.
    let either = c
        .user("bob")
        .sbatch(&format!("-p long,short -N 2 -n 8 -t 60 {SLEEP}"));
    why(&c, either, "Resources", |_| true);
    wait_until("held CPUs to cost something", || {
        diagnosis(&c, "long")["blockage"]["cpu_hours"].as_f64() > Some(0.0)
    });
    assert!(diagnosis(&c, "short")["blockage"].is_null());
    c.wait_metric("slurm_partition_idle_cpus", &[("cause", "held")], 6.0);
    c.wait_metric("slurm_idle_cpus", &[("cause", "held")], 6.0);
}
