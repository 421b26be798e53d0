//! Queues and nodes that other Slurm tools have miscounted.

use spulse_tests::{Cluster, SLEEP, wait_eq, wait_until};

use crate::oracle::assert_state_agrees;

#[test]
fn gpus_count_however_they_are_described_or_asked_for() {
    let c = Cluster::builder()
        .file(
            "gres.conf",
            "NodeName=two Name=gpu Type=p100 File=$SANDBOX/dev/gpu[0-5] Cores=0-3
             NodeName=two Name=gpu Type=rtx File=$SANDBOX/dev/gpu[6-7] Cores=0-3",
        )
        .node(
            "two",
            "Sockets=2 CoresPerSocket=4 Gres=gpu:p100:6,gpu:rtx:2",
        )
        .node("plain", "Gres=gpu:16")
        .node("mig", "Gres=gpu:1g.5gb:3,gpu:3g.20gb:1")
        .node("shared", "Gres=gpu:1,shard:8")
        .node("draining", "Gres=gpu:4")
        .start();
    assert_eq!(
        c.run("sinfo -h -n two -o %G"),
        "gpu:p100:6(S:0),gpu:rtx:2(S:0)"
    );
    c.wait_metric("slurm_gpus_total", &[], 8.0 + 16.0 + 4.0 + 1.0 + 4.0);

    c.running("alice", "-w two --gpus=rtx:2");
    c.running("alice", "-w plain --gpus-per-node=5");
    c.running("bob", "-w mig --gres=gpu:1g.5gb:1");
    c.running("bob", "-w shared --gres=shard:2");
    c.running("carol", "-w draining -n3 --gpus-per-task=1");
    c.run("scontrol update NodeName=draining State=DRAIN Reason=fan");
    c.user("dave")
        .sbatch(&format!("--hold -N2 --gpus-per-node=3 --array=1-2 {SLEEP}"));
    c.wait_metric("slurm_gpus_other", &[], 1.0);
    c.wait_metric("slurm_gpus_alloc", &[], 2.0 + 5.0 + 1.0 + 1.0 + 3.0);
    c.wait_metric("slurm_partition_gpus_pending", &[], 12.0);

    let metrics = assert_state_agrees(&c);
    for (node, name, kind, used, total) in [
        ("two", "gpu", "p100", 0.0, 6.0),
        ("two", "gpu", "rtx", 2.0, 2.0),
        ("plain", "gpu", "", 5.0, 16.0),
        ("mig", "gpu", "1g.5gb", 1.0, 3.0),
        ("mig", "gpu", "3g.20gb", 0.0, 1.0),
        ("shared", "gpu", "", 1.0, 1.0),
        ("shared", "shard", "", 2.0, 8.0),
        ("draining", "gpu", "", 3.0, 4.0),
    ] {
        let labels = [("node", node), ("name", name), ("type", kind)];
        let ours =
            ["slurm_node_gres_used", "slurm_node_gres"].map(|family| metrics.get(family, &labels));
        assert_eq!(ours, [Some(used), Some(total)], "{labels:?}");
    }
    let jobs = c.json("jobs -t running");
    let gpus: Vec<_> = jobs
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["gpus"].as_u64().unwrap())
        .collect();
    assert_eq!(gpus, [2, 5, 1, 0, 3]);
}

#[test]
fn each_job_counts_once_in_the_cluster_and_once_in_each_partition() {
    let c = Cluster::builder()
        .node("big", "CPUs=16")
        .nodes("c", 2, "")
        .partition("normal", "Nodes=big Default=YES")
        .partition("hep", "Nodes=big")
        .partition("cpu", "Nodes=c[1-2]")
        .partition("debug", "Nodes=c[1-2]")
        .partition("high", "Nodes=c[1-2]")
        .start();
    for partition in ["cpu", "debug,high", "high,debug", "high"] {
        c.user("alice")
            .sbatch(&format!("--hold -p {partition} {SLEEP}"));
    }
    c.running("bob", "-n16");
    c.wait_metric("slurm_node_cpu_alloc", &[], 16.0);
    let metrics = assert_state_agrees(&c);
    assert_eq!(metrics.sum("slurm_queue_pending", &[]), 4.0);
    assert_eq!(
        metrics.get("slurm_queue_pending", &[("partition", "debug,high")]),
        Some(2.0)
    );
    for (family, partition, value) in [
        ("slurm_partition_jobs_pending", "cpu", 1.0),
        ("slurm_partition_jobs_pending", "debug", 2.0),
        ("slurm_partition_jobs_pending", "high", 3.0),
        ("slurm_partition_cpus_running", "normal", 16.0),
        ("slurm_partition_cpus_running", "hep", 0.0),
        ("slurm_partition_nodes", "hep", 1.0),
    ] {
        assert_eq!(
            metrics.sum(family, &[("partition", partition)]),
            value,
            "{family} {partition}"
        );
    }

    let array = c
        .user("carol")
        .sbatch(&format!("-p hep --array=1-10 -c2 {SLEEP}"));
    let carol = [("user", "carol")];
    c.wait_metric("slurm_user_jobs_pending", &carol, 10.0);
    c.wait_metric("slurm_cores_pending", &carol, 20.0);
    c.wait_metric(
        "slurm_partition_jobs_pending",
        &[("partition", "hep")],
        10.0,
    );
    c.wait_metric("slurm_jobs_submitted_total", &[("partition", "hep")], 10.0);
    // Slurm calls no hook for this.
    c.run(&format!("scancel {array}_[2-4]"));
    c.wait_metric("slurm_queue_pending", &carol, 7.0);
    c.run(&format!("scancel {array}"));
    c.wait_metric(
        "slurm_jobs_ended_total",
        &[("partition", "hep"), ("state", "CANCELLED")],
        10.0,
    );

    c.run("scontrol update NodeName=c[1-2] State=DRAIN Reason=upgrade");
    let stuck = c.user("dave").sbatch(&format!("-p cpu -w c1,c2 {SLEEP}"));
    let reason = || c.run(&format!("squeue -h -j {stuck} -o %r"));
    wait_until("a reason with free text", || {
        reason().starts_with("ReqNodeNotAvail, ")
    });
    c.wait_metric(
        "slurm_queue_pending",
        &[("user", "dave"), ("reason", "ReqNodeNotAvail")],
        1.0,
    );
    assert_state_agrees(&c);
}

#[test]
fn a_core_that_jobs_share_counts_once() {
    let c = Cluster::builder()
        .node("n1", "Sockets=1 CoresPerSocket=3 ThreadsPerCore=2")
        .partition("main", "Nodes=ALL Default=YES OverSubscribe=FORCE:2")
        .start();
    let first = c.running("alice", "-c6");
    c.running("bob", "-c4");
    c.run(&format!("scancel {first}"));
    c.wait_job(first, "CANCELLED");
    // Only one core is free, so this job must share.
    c.running("carol", "-c4");
    c.wait_metric("slurm_cores_running", &[], 8.0);
    assert_state_agrees(&c);

    // A resumed job gets its own cores back, whoever has them now.
    c.run("scancel -u bob; scancel -u carol");
    c.wait_queue_empty();
    let paused = c.running("alice", "-c2");
    c.run(&format!("scontrol suspend {paused}"));
    c.running("bob", "-c2");
    c.run(&format!("scontrol resume {paused}"));
    c.wait_metric("slurm_cores_running", &[], 4.0);
    assert_eq!(
        assert_state_agrees(&c).sum("slurm_node_cpu_alloc", &[]),
        2.0
    );
}

#[test]
fn brief_and_requeued_jobs_are_counted() {
    let c = Cluster::builder().start();
    c.wait_connected();
    c.run("for n in $(seq 12); do srun false || true; done");
    c.wait_metric("slurm_jobs_ended_total", &[("state", "FAILED")], 12.0);
    c.wait_metric("slurm_jobs_started_total", &[], 12.0);
    c.wait_metric("slurm_job_wait_seconds_count", &[], 12.0);

    let job = c.running("alice", "");
    (0..2).for_each(|_| c.requeue(job));
    c.run(&format!("scancel {job}"));
    c.wait_metric("slurm_jobs_ended_total", &[("state", "CANCELLED")], 1.0);
    let metrics = c.metrics();
    assert_eq!(
        metrics.sum("slurm_jobs_ended_total", &[("state", "REQUEUED")]),
        2.0
    );
    assert_eq!(metrics.sum("slurm_jobs_started_total", &[]), 15.0);
    assert_eq!(metrics.sum("slurm_jobs_submitted_total", &[]), 13.0);
}

#[test]
fn a_job_name_stays_text() {
    let c = Cluster::builder().start();
    let names = [
        (r"caf\351", "caf\u{fffd}"),
        (r#"say "hi", \\ ok"#, r#"say "hi", \ ok"#),
        (r"two\nlines", "two\nlines"),
        ("<script>alert(1)</script>", "<script>alert(1)</script>"),
        ("=1+1", "=1+1"),
        (r"\033[31mred", "\x1b[31mred"),
    ];
    for (escaped, _) in names {
        c.sbatch(&format!("--hold -J \"$(printf '{escaped}')\" {SLEEP}"));
    }
    c.wait_metric("slurm_queue_pending", &[], 6.0);
    let jobs = c.json("jobs");
    let ours: Vec<_> = jobs
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["name"].as_str().unwrap())
        .collect();
    assert_eq!(ours, names.map(|(_, name)| name));

    for command in ["jobs", "events", "job 6"] {
        let table = c.run(&format!("spulse {command}"));
        assert!(
            table.contains("red") && !table.contains('\x1b') && !table.contains("two\n"),
            "{table}"
        );
    }
    let csv = c.run("spulse jobs --format csv");
    assert!(
        csv.contains(r#""say ""hi"", \ ok""#) && csv.contains("=1+1"),
        "{csv}"
    );
    assert!(
        !csv.contains(",=1+1") && !csv.contains(",\"=1+1"),
        "a spreadsheet would compute {csv}"
    );
}

#[test]
fn nodes_come_and_go() {
    let long = "a-node-whose-name-is-forty-characters-01";
    let c = Cluster::builder()
        .node(long, "")
        .node("elastic", "")
        .partition("main", "Nodes=ALL Default=YES")
        .conf("MaxNodeCount=8\nTreeWidth=65533\nReturnToService=0")
        .conf(
            "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=3000\nSuspendTimeout=2",
        )
        .start();
    c.wait_metric(
        "slurm_node_status",
        &[("node", long), ("status", "idle")],
        1.0,
    );

    c.spawn(
        "dynamic",
        "env SANDBOX_HOST=visitor slurmd -D -Z --conf CPUs=2",
    );
    c.wait_metric("slurm_node_cpu_total", &[("node", "visitor")], 2.0);
    assert_state_agrees(&c);
    c.stop("dynamic");
    c.run("scontrol delete NodeName=visitor");
    c.wait_metric("slurm_nodes_total", &[], 2.0);

    // Powering down in the ordinary way is no failure, outage or maintenance.
    c.run("scontrol update NodeName=elastic State=POWER_DOWN");
    c.wait_metric(
        "slurm_node_status",
        &[("node", "elastic"), ("status", "idle~")],
        1.0,
    );
    let metrics = assert_state_agrees(&c);
    assert_eq!(metrics.sum("slurm_nodes_idle", &[]), 2.0);
    assert_eq!(metrics.sum("slurm_node_failures_total", &[]), 0.0);

    c.run(&format!(
        "scontrol update NodeName={long} State=DOWN Reason=smoke"
    ));
    c.wait_metric("slurm_node_failures_total", &[], 1.0);
    wait_eq(
        "the reason",
        || c.json("nodes")[0]["reason"].clone(),
        "smoke",
    );
}
