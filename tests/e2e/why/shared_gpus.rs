//! GPUs that are taken by shards or MPS are not idle, and their jobs are charged for their share.

use spulse_tests::{Cluster, SLEEP, wait_eq};

use super::why;
use crate::oracle::assert_state_agrees;

/// `s1` has two GPUs of four shards each, and `m1` has two GPUs of 100 MPS shares each.
fn cluster() -> Cluster {
    Cluster::builder()
        .conf("GresTypes=gpu,shard,mps")
        .node("s1", "CPUs=8 Gres=gpu:a100:2,shard:8")
        .node("m1", "CPUs=8 Gres=gpu:v100:2,mps:200")
        .start()
}

#[test]
fn a_gpu_with_a_share_in_use_is_not_idle() {
    let c = cluster();
    let first = c.running("alice", "--gres=shard:2");
    c.running("alice", "--gres=mps:50");
    c.wait_metric("slurm_gpus_alloc", &[], 2.0);
    c.wait_metric("slurm_gpus_idle", &[], 2.0);
    for gpu_type in ["a100", "v100"] {
        c.wait_metric(
            "slurm_partition_gpus",
            &[("type", gpu_type), ("state", "idle")],
            1.0,
        );
        c.wait_metric(
            "slurm_node_gres_used",
            &[("name", "gpu"), ("type", gpu_type)],
            1.0,
        );
    }
    assert_state_agrees(&c);

    let waits_with = |options: &str, words: &str| {
        let job = c.user("bob").sbatch(&format!("{options} {SLEEP}"));
        let answer = why(&c, job, "Resources", |answer| {
            answer["summary"].as_str().unwrap().contains(words)
        });
        assert_eq!(answer["prospects"][0]["fits_now"], false);
        c.run(&format!("scancel {job}"));
    };
    waits_with("--gres=gpu:a100:2", "the most free on any is 1 a100 GPU");
    waits_with("--gres=gpu:v100:2", "the most free on any is 1 v100 GPU");
    // MPS runs on one GPU of a node at a time, and a GPU that is held whole gives no shards.
    waits_with("--gres=mps:60", "the most free on any is 50 of mps");
    c.running("bob", "--gres=gpu:a100:1");
    waits_with("--gres=shard:3", "the most free on any is 2 shards");

    // A GPU stays taken until the last of the jobs that share it has ended.
    let second = c.running("alice", "--gres=shard:1");
    c.run(&format!("scancel {first}"));
    c.wait_metric("slurm_node_gres_used", &[("name", "shard")], 1.0);
    c.wait_metric("slurm_gpus_alloc", &[], 3.0);
    c.run(&format!("scancel {second}"));
    c.wait_metric("slurm_gpus_alloc", &[], 2.0);
}

#[test]
fn a_job_with_memory_for_each_gpu_does_not_need_all_of_a_nodes_memory() {
    let c = Cluster::builder()
        .conf("DefMemPerCPU=0")
        .node("g1", "CPUs=8 RealMemory=4000 Gres=gpu:a100:2")
        .start();
    c.running("alice", "--gres=gpu:1 --mem=100");
    let held_job = |memory: &str, fits_now: bool| {
        let options = format!("-H --gres=gpu:1 {memory} {SLEEP}");
        let job = c.user("bob").sbatch(&options);
        let answer = why(&c, job, "JobHeldUser", |_| true);
        assert_eq!(answer["prospects"][0]["fits_now"], fits_now, "{answer}");
        job
    };
    held_job("--mem=0", false);
    let fitting = held_job("--mem-per-gpu=100", true);
    c.run(&format!("scontrol release {fitting}"));
    c.wait_job(fitting, "RUNNING");
}

#[test]
fn shares_of_a_gpu_count_alike_in_metrics_and_reports() {
    let c = cluster();
    c.wait_connected();
    // Two shards are half a GPU, and 25 MPS shares a quarter.
    let mut expected_seconds = 0.0;
    let jobs = [("shard:2", 0.5), ("mps:25", 0.25)]
        .map(|(gres, gpus)| (c.sbatch(&format!("--gres={gres} --wrap 'sleep 3'")), gpus));
    for (job, gpus) in jobs {
        c.wait_job(job, "COMPLETED");
        let times = c.run(&format!(
            "SLURM_TIME_FORMAT=%s squeue -h -t all -j {job} -o '%S %e'"
        ));
        let (start, end) = times.split_once(' ').unwrap();
        expected_seconds += gpus * (end.parse::<f64>().unwrap() - start.parse::<f64>().unwrap());
    }
    let reported_milliseconds = || {
        let hours = c.json("report --measure gpu_hours")[0]["gpu_hours"].as_f64();
        hours.map(|hours| (hours * 3_600_000.0).round())
    };
    wait_eq(
        "the report",
        reported_milliseconds,
        Some(expected_seconds * 1000.0),
    );
    // The counter never falls, so it keeps what it assumed while an end was on its way.
    let counted = c.metrics().sum("slurm_gpu_seconds_total", &[]);
    assert!(
        counted >= expected_seconds,
        "{counted} of {expected_seconds}"
    );
    let cpu_seconds = c.metrics().sum("slurm_cpu_seconds_total", &[]);
    assert!(
        counted <= cpu_seconds / 2.0,
        "{counted} of {expected_seconds}"
    );
}
