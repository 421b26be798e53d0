//! Jobs of known behaviour. The cores may be oversubscribed, so the truth is what each says that it has used.

use serde_json::Value;
use spulse_tests::{Builder, Cluster, eventually, wait_until};

use super::{cgroups::Cgroups, efficiency, start};

const FILE_MIB: f64 = 200.0;
/// What no process tells: the shell around it, and children that were never waited for.
const SLACK: (f64, f64) = (0.1, 10.0);

/// Each job's name, options and script, and its peak memory in MiB. Each process tells `truth` what it used.
const JOBS: [(&str, &str, &str, f64); 9] = [
    ("one of four", "-c 4", "work burn 1.5 tell $truth", 0.0),
    ("sleeper", "", "work rest 2 tell $truth", 0.0),
    ("allocation", "--mem 1000", "told hold 500 rest 1", 500.0),
    ("reader", "--mem 1000", "work read large tell $truth", 0.0),
    ("mapper", "--mem 1000", "told map mapped rest 3", 0.0),
    (
        "sharers",
        "--mem 1000",
        "told hold 200 share 3 rest 3",
        200.0,
    ),
    (
        "nodes and steps",
        "-N 2 -n 2 --mem 500",
        r#"work run "srun told burn 0.3 hold 200 rest 1; srun told burn 0.3 hold 300 rest 1" tell $truth"#,
        600.0,
    ),
    (
        "children",
        "",
        r#"(work burn 0.7 tell $truth rest 3 run "touch $truth.orphan" &); work run "work burn 0.3; work burn 0.3" tell $truth
           until test -e $truth.orphan; do sleep 1; done"#,
        0.0,
    ),
    (
        "cancelled",
        "",
        r#"work burn 1 tell $truth rest 3 run "touch cancel-me" rest 600; exit"#,
        0.0,
    ),
];

fn cluster() -> Builder {
    Cluster::builder().nodes("n", 2, "CPUs=8").spank()
}

/// Runs them all to their ends, and returns their ids.
fn run(c: &Cluster) -> Vec<u32> {
    // Told by a parent, the truth includes the time that it takes to free the memory.
    c.script(
        "bin/told",
        r#"exec work run "exec work $*" tell $SLURM_JOB_ID.truth"#,
    );
    c.run(&format!(
        "dd if=/dev/zero of=large bs=1M count={FILE_MIB} conv=fsync status=none"
    ));
    // Out of the page cache, so that reading it takes real I/O.
    c.run("dd if=large iflag=nocache count=0 status=none");
    c.run(&format!("truncate -s {FILE_MIB}M mapped; cksum mapped"));
    let submit = |(_, options, script, _): &(&str, &str, &str, f64)| {
        c.write(
            "job.sh",
            format!("#!/bin/sh\ntruth=$SLURM_JOB_ID.truth\n{script}\n"),
        );
        c.user("alice")
            .sbatch(&format!("{options} $SANDBOX/job.sh"))
    };
    let ids: Vec<_> = JOBS.iter().map(submit).collect();
    wait_until("the job to cancel", || c.path("work/cancel-me").exists());
    c.run(&format!("scancel {}", ids[ids.len() - 1]));
    c.wait_queue_empty();
    ids
}

fn near(what: &str, measured: &Value, truth: f64, slack: f64) -> Result<(), String> {
    let fits = measured
        .as_f64()
        .is_some_and(|measured| (measured - truth).abs() <= 0.05 * truth + slack);
    if fits {
        Ok(())
    } else {
        Err(format!("{what} is {measured}, and should be {truth}"))
    }
}

fn check(c: &Cluster, ids: &[u32], lower_bound: bool) {
    let mut cpu_seconds = 0.0;
    for ((name, _, _, mib), id) in JOBS.iter().zip(ids) {
        let told = c.read(&format!("work/{id}.truth"));
        let truth = |column| {
            told.lines()
                .map(|line| line.split(' ').nth(column).unwrap().parse::<f64>().unwrap())
                .sum()
        };
        let used = eventually(name, || {
            let used = efficiency(c, *id);
            let steps = used["steps"].as_array().ok_or("no node has reported")?;
            if steps.iter().any(|step| step["state"] == "RUNNING") {
                return Err("a step is running".to_owned());
            }
            near("CPU time", &used["cpu_seconds"], truth(0), SLACK.0)?;
            near("memory", &used["peak_memory_mib"], *mib, SLACK.1)?;
            near("bytes read", &used["read_bytes"], truth(1), 4e6).map(|()| used)
        });
        println!(
            "{name}: {} of {:.3} s, {} of {mib} MiB, {} of {} bytes",
            used["cpu_seconds"],
            truth(0),
            used["peak_memory_mib"],
            used["read_bytes"],
            truth(1)
        );
        assert_eq!(used["lower_bound"], lower_bound, "{name}");
        assert_eq!(used["gpu_seconds"], Value::Null, "{name}");
        cpu_seconds += used["cpu_seconds"].as_f64().unwrap();
    }

    let one = eventually("the job's end", || {
        Some(efficiency(c, ids[0]))
            .filter(|used| used["suggested_options"] != "")
            .ok_or("none")
    });
    let held = 4.0 * one["run_seconds"].as_f64().unwrap();
    near(
        "efficiency",
        &one["cpu_efficiency"],
        one["cpu_seconds"].as_f64().unwrap() / held,
        0.0,
    )
    .unwrap();
    near(
        "memory efficiency",
        &efficiency(c, ids[2])["mem_efficiency"],
        0.5,
        0.0,
    )
    .unwrap();
    let steps = efficiency(c, ids[6])["steps"].as_array().unwrap().clone();
    let steps = steps
        .iter()
        .filter(|step| step["name"] != "extern")
        .map(|step| format!("{} {}", step["name"], step["nodes"]));
    assert_eq!(
        steps.collect::<Vec<_>>(),
        [r#""batch" 1"#, r#""0" 2"#, r#""1" 2"#]
    );

    eventually("reports to agree", || {
        let rows = c.json(
            "report --by user --measure attempts,cpu_hours,cpu_efficiency --where user=alice",
        );
        near("attempts", &rows[0]["attempts"], JOBS.len() as f64, 0.0)?;
        let held = rows[0]["cpu_hours"].as_f64().unwrap() * 3600.0;
        near(
            "efficiency",
            &rows[0]["cpu_efficiency"],
            cpu_seconds / held,
            0.0,
        )
    });
    // The nodes' reports may have arrived before the controller's.
    let shown = eventually("the controller's events", || {
        let shown = c.user("alice").run(&format!("spulse job {}", ids[2]));
        if shown.contains("ended") {
            Ok(shown)
        } else {
            Err(shown)
        }
    });
    for text in [
        "submitted",
        "started",
        "ended",
        "batch",
        "% of 1000 MiB",
        "--mem=700M",
    ] {
        assert!(shown.contains(text), "no {text:?} in\n{shown}");
    }
    println!("{shown}");
}

#[test]
fn usage_is_true_in_cgroups() {
    let Some(cgroups) = Cgroups::new() else {
        // Past the capture, so that it shows.
        let notice = b"spank: this machine has no cgroup v1 controllers to use, so known jobs are only sampled\n";
        std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
        let c = start(cluster());
        return check(&c, &run(&c), true);
    };
    let c = cluster()
        .conf("ProctrackType=proctrack/cgroup\nTaskPlugin=task/cgroup\nJobAcctGatherType=jobacct_gather/cgroup\nPrologFlags=Contain")
        .file("cgroup.conf", "CgroupPlugin=cgroup/v1\nCgroupMountpoint=$SANDBOX/cgroup\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes")
        .build();
    cgroups.link(&c);
    super::boot(&c);
    let greedy = c.user("bob").sbatch("--mem 100 --wrap 'work hold 300'");
    check(&c, &run(&c), false);
    let used = efficiency(&c, greedy);
    assert_eq!(
        (&used["oom_kills"], &used["suggested_options"]),
        (&1.into(), &"--mem=200M".into()),
        "{used}"
    );
    near(
        "memory at the kill",
        &used["peak_memory_mib"],
        100.0,
        SLACK.1,
    )
    .unwrap();
}

#[test]
fn sampled_usage_is_true_with_the_aggregator_down_throughout() {
    let c = start(cluster().stopped("spulse"));
    let ids = run(&c);
    // The reports are on disk, and need no job to be sent.
    c.restart("n1");
    c.start("spulse");
    check(&c, &ids, true);
    wait_until("the spools to empty", || {
        c.run("find ../node-spool ../slurmd/*/spulse -type f")
            .is_empty()
    });
}
