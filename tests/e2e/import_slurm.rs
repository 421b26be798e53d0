//! Slurm's own accounting as the oracle: what the plugin saw must be what slurmdbd recorded.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use spulse_import::{EVENTS_COMMAND, SACCT_COMMAND};
use spulse_tests::{Cluster, Sandbox, eventually, wait_eq, wait_until};

use crate::import::{import, measure};

/// slurmdbd hears of new attempts every few seconds, and keeps only a bare row of one that ends before that.
fn wait_recorded(c: &Cluster, job: u32, text: &str) {
    wait_until(&format!("slurmdbd to show job {job} as {text}"), || {
        c.run(&format!("sacct -X -n -P -j {job} -o JobID,State,JobName"))
            .contains(text)
    });
}

fn wait_seconds_run(c: &Cluster, job: u32, seconds: u32) {
    wait_recorded(c, job, "RUNNING|wrap");
    wait_until("the job to run for a while", || {
        c.run(&format!("squeue -h -j {job} -o %M")) >= format!("0:{seconds:02}")
    });
}

/// Slurm makes a requeued job wait two minutes unless it is told otherwise.
fn hurry(c: &Cluster, job: u32) {
    wait_recorded(c, job, "PENDING|wrap");
    c.run(&format!("scontrol update job {job} StartTime=now+2"));
}

/// Runs a job of every kind whose accounting is out of the ordinary, and waits until slurmdbd has them all.
/// Returns the ids of the resized one and of the array that lost two tasks.
fn run_workload(c: &Cluster) -> (u32, u32) {
    c.run("sacctmgr -i add account physics; sacctmgr -i add user alice,bob account=physics");
    let (alice, bob) = (c.user("alice"), c.user("bob"));
    alice.sbatch("-J 'odd|name' -c 2 --mem 1500 --gpus a100:1 -t 5 --wrap 'srun sleep 2'");
    bob.sbatch("-J \"$(printf 'two\\nlines')\" --wrap 'exit 3'");
    bob.sbatch("--wrap 'kill -9 $$'");
    alice.sbatch("--array 1-3 --wrap 'sleep 1'");
    alice.sbatch("--wrap 'sleep 2' -n 1 : -n 2");
    let held = bob.sbatch("--hold -n 3 --wrap true");
    let tasks = bob.sbatch("--array 1-8%1 --wrap 'sleep 600'");
    let requeued = alice.sbatch("-c 2 --wrap 'sleep 600'");
    let dropped = alice.sbatch("--wrap 'sleep 600'");
    let resized = bob.sbatch("-N 2 --wrap 'sleep 600'");
    let suspended = bob.sbatch("--wrap 'sleep 600'");
    let retried =
        alice.sbatch("--wrap 'until test -e go; do sleep 0.2; done; test -n \"$SLURM_RESTART_COUNT\" || exit 42'");

    wait_recorded(c, tasks, "_[2-");
    [requeued, dropped, resized, suspended, retried]
        .into_iter()
        .for_each(|job| wait_seconds_run(c, job, 2));
    c.write("work/go", "");
    c.run(&format!(
        "scancel {held} {tasks}_[3-4]; scontrol suspend {suspended}; scontrol update job {resized} NumNodes=1"
    ));
    c.run(&format!(
        "scontrol requeue {requeued}; scontrol requeuehold {dropped}"
    ));
    wait_recorded(c, dropped, "PENDING|wrap");
    hurry(c, requeued);
    hurry(c, retried);
    wait_seconds_run(c, requeued, 1);
    c.run(&format!(
        "scontrol resume {suspended}; scontrol requeue {requeued}"
    ));
    hurry(c, requeued);
    wait_seconds_run(c, requeued, 1);
    c.wait_job(retried, "COMPLETED");
    c.run(&format!(
        "scancel -t pending {tasks}; scancel {tasks} {requeued} {dropped} {resized} {suspended}"
    ));
    c.wait_queue_empty();
    wait_eq(
        "slurmdbd to have every end",
        || {
            c.run(&format!(
                "{SACCT_COMMAND} | cut -d'|' -f15 | grep -c Unknown || true"
            ))
        },
        "0",
    );
    (resized, tasks)
}

/// Each attempt by id and submit time, with what both sources know of it.
fn attempts(sandbox: &Sandbox, options: &str) -> BTreeMap<String, Value> {
    const ALWAYS: [&str; 13] = [
        "cluster",
        "name",
        "user",
        "group",
        "account",
        "partition",
        "qos",
        "state",
        "start_time",
        "cpus",
        "gpus",
        "continues",
        "followed",
    ];
    // Slurm keeps one record for an array's waiting tasks, so slurmdbd has one end for all that were cancelled.
    const IF_STARTED: [&str; 11] = [
        "raw_id",
        "eligible_time",
        "end_time",
        "run_seconds",
        "exit_code",
        "exit_signal",
        "nodes",
        "node_list",
        "memory_mib",
        "gpu_type",
        "billing",
    ];
    let rows = sandbox.json(&format!("report {options} --jobs"));
    let attempt = |row: &Value| {
        // Slurm calls the plugin before it applies RequeueExit, and slurmdbd after.
        let mut row = row.clone();
        if row["exit_code"] == 42 && row["followed"] == true && row["state"] == "FAILED" {
            row["state"] = "REQUEUED".into();
        }
        let fields = ALWAYS
            .iter()
            .chain(IF_STARTED.iter().filter(|_| row["start_time"] != 0));
        (
            format!("{} at {}", row["id"], row["submit_time"]),
            fields.map(|&field| (field, row[field].clone())).collect(),
        )
    };
    rows.as_array().unwrap().iter().map(attempt).collect()
}

#[test]
fn jobs_imported_with_no_cluster_and_raw_ids_count_once_when_the_plugin_reports_them() {
    let c = Cluster::builder().node("n1", "CPUs=4").start();
    c.wait_connected();
    c.kill("spulse");
    c.user("alice").sbatch("--array 1-2 --wrap 'sleep 600'");
    wait_eq(
        "both tasks to run",
        || c.run("squeue -h -t running | wc -l"),
        "2",
    );
    let rows = c.run("SLURM_TIME_FORMAT=%s squeue -h -o '%A|%u|%V|%S|Unknown|%T|%C'");
    c.write(
        "work/log",
        format!("JobIDRaw|User|Submit|Start|End|State|NCPUS\n{rows}\n"),
    );
    c.run("spulse import log --cluster slurm --data-dir ../data");
    c.start("spulse");
    let report = || c.json("report --by cluster --measure jobs_submitted,jobs_ended");
    wait_eq(
        "one cluster",
        report,
        json!([{"cluster": "test", "jobs_submitted": 2, "jobs_ended": 0}]),
    );
    c.run("scancel -u alice");
    wait_eq(
        "their ends",
        report,
        json!([{"cluster": "test", "jobs_submitted": 2, "jobs_ended": 2}]),
    );
}

#[test]
fn the_plugin_sacct_and_sreport_agree() {
    let c = Cluster::builder()
        .nodes("n", 2, "CPUs=16 Gres=gpu:a100:2")
        .accounting()
        .conf("JobAcctGatherType=jobacct_gather/linux\nRequeueExit=42\nAccountingStorageTRES=gres/gpu,gres/gpu:a100")
        .start();
    c.wait_connected();
    let (resized, tasks) = run_workload(&c);

    c.run(&format!("{SACCT_COMMAND} >jobs"));
    let [records, 0, 0, 0] = import(&c, "jobs --data-dir store") else {
        panic!("{}", c.read("work/jobs"))
    };
    // Whether slurmdbd keeps tasks that were cancelled apart from the rest of their array is a matter of timing.
    let certain = |options| {
        let mut attempts = attempts(&c, options);
        attempts.retain(|key, _| {
            ![3, 4]
                .iter()
                .any(|task| key.starts_with(&format!("\"{tasks}_{task}\"")))
        });
        attempts
    };
    let recorded = certain("--data-dir store");
    assert_eq!(recorded.len(), 25, "{}", c.read("work/jobs"));
    eventually("the plugin's history to equal slurmdbd's", || {
        let seen = certain("");
        let keys = BTreeSet::from_iter(seen.keys().chain(recorded.keys()));
        let differ = keys
            .into_iter()
            .filter(|key| seen.get(*key) != recorded.get(*key));
        let lines: Vec<_> = differ
            .map(|key| {
                format!(
                    "\n{key}\n  plugin {}\n  sacct  {}",
                    json!(seen.get(key)),
                    json!(recorded.get(key))
                )
            })
            .collect();
        if lines.is_empty() {
            Ok(())
        } else {
            Err(lines.concat())
        }
    });

    let totals = "report --measure jobs_started,attempts,cpu_hours,gpu_hours,wait_mean";
    let before = c.json(totals);
    assert_eq!(before, c.json(&format!("{totals} --data-dir store")));
    for count in ["jobs_submitted", "jobs_ended"] {
        // Five of the records are later attempts of a job.
        assert_eq!(
            [
                measure(&c, count, ""),
                measure(&c, count, "--data-dir store")
            ],
            [22.0, records as f64 - 5.0],
            "{count}"
        );
    }
    // The import brings the usage of the steps, and nothing else.
    assert_eq!(import(&c, "jobs")[0], 0);
    assert_eq!(import(&c, "jobs"), [0, 0, records, 0]);
    assert_eq!((certain(""), c.json(totals)), (recorded, before));
    assert!(measure(&c, "mem_efficiency", "") > 0.0);

    // sreport knows only hours that are over, so the records move into the past.
    let earlier = |table: &str, columns: &[&str]| {
        let changes: Vec<_> = columns
            .iter()
            .map(|at| format!("time_{at} = if(time_{at} > 0, time_{at} - 7200, 0)"))
            .collect();
        c.run(&format!(
            "mariadb --no-defaults -S $SANDBOX/mariadb/socket slurm_acct_db -e 'update test_{table}_table set {}'",
            changes.join(", ")
        ));
    };
    earlier("job", &["submit", "eligible", "start", "end"]);
    earlier("suspend", &["start", "end"]);
    earlier("event", &["start"]);
    // The hour that has just ended is left out: slurmdbd may have rolled it up before the move.
    let hours = ["-4", "-1"].map(|hours| c.run(&format!("date -d '{hours} hours' +%FT%H:00:00")));
    let charged: i64 = eventually("sreport to have the usage", || {
        c.run(&format!("sacctmgr -i roll {} {}", hours[0], hours[1]));
        let report = c.run(&format!(
            "sreport -P -t seconds cluster AccountUtilizationByUser start={} end={} 2>&1",
            hours[0], hours[1]
        ));
        let used = report.lines().find_map(|line| {
            line.strip_prefix("test|root|||")?
                .split('|')
                .next()?
                .parse()
                .ok()
        });
        used.ok_or(report)
    });
    // slurmdbd starts the part after a resize at the job's first start, and so counts one CPU twice until the resize.
    let last_part = c.run(&format!(
        "SLURM_TIME_FORMAT=%s sacct -X -n -P -j {resized} -o Submit,Start | sort | tail -1"
    ));
    let [submit, start] = [0, 1].map(|at| {
        last_part
            .split('|')
            .nth(at)
            .unwrap()
            .parse::<i64>()
            .unwrap()
    });
    assert_eq!(
        (measure(&c, "cpu_hours", "") * 3600.0).round() as i64,
        charged - (submit - start)
    );

    c.run("scontrol update node=n2 state=down reason='fan|psu'");
    wait_until("slurmdbd to have the outage", || {
        c.run(EVENTS_COMMAND).contains("|DOWN")
    });
    c.run(&format!("{EVENTS_COMMAND} >events"));
    assert_eq!(import(&c, "events --data-dir store"), [2, 0, 0, 0]);
    assert!(measure(&c, "utilization", "--data-dir store") > 0.0);
}
