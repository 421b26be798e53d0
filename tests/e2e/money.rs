//! What a bill rests on: prices, capacity, filters, and each job counting once.

use serde_json::{Value, json};
use spulse_tests::{Cluster, Sandbox, http_get, wait_eq, wait_until};

/// Two CPU-hours in `cpu`, and four with an h100 in `gpu`.
const JOBS: &str = "JobID|Cluster|User|Partition|Submit|Start|End|State|AllocTRES
1|c|ann|cpu|2026-03-01T00:00:00|2026-03-01T00:00:00|2026-03-01T01:00:00|COMPLETED|cpu=2
2|c|bob|gpu|2026-03-01T00:00:00|2026-03-01T00:00:00|2026-03-01T01:00:00|FAILED|cpu=4,gres/gpu=1,gres/gpu:h100=1
";

/// Ten hours of a cluster, in one of which the node with the h100s was down.
const EVENTS: &str = "Cluster|NodeName|TimeStart|TimeEnd|State|TRES|Reason
c||2026-03-01T00:00:00|2026-03-01T10:00:00||cpu=20,gres/gpu=6,gres/gpu:a100=4,gres/gpu:h100=2|Cluster Registered TRES
c|g1|2026-03-01T05:00:00|2026-03-01T06:00:00|DOWN*|cpu=8,gres/gpu=2,gres/gpu:h100=2|Not responding
";

fn imported(config: &str) -> Sandbox {
    let sandbox = Sandbox::with_aggregator(&format!("[reports]\ntimezone = 'UTC'\n{config}"));
    sandbox.write("work/jobs", JOBS);
    sandbox.write("work/events", EVENTS);
    sandbox.run("spulse import --timezone UTC jobs events");
    sandbox
}

#[test]
fn prices_that_tie_are_named_and_only_the_cost_is_refused() {
    let s = imported(
        "[[reports.price]]\npartition = 'gpu'\ngpu_hour = 1\n[[reports.price]]\ngpu_type = 'h100'\ngpu_hour = 3\n\
         [[cloud.prices]]\nhourly = 1\n[[cloud.prices]]\nfeature = 'big'\nhourly = 2",
    );
    let tie = r#"number 1 (partition = "gpu") ties with number 2 (gpu_type = "h100")"#;
    assert!(s.fails("spulse report --measure cost").contains(tie));
    assert_eq!(
        s.json("report --measure cpu_hours"),
        json!([{"cpu_hours": 6}])
    );

    let summary = s.run("spulse report --from 2026-03 2>&1");
    assert!(
        summary.contains(tie) && summary.contains("CPU-hours") && !summary.contains("Cost"),
        "{summary}"
    );
    let (status, body) = http_get(&s.url("/api/v1/report?measure=cost"), &[]).unwrap();
    assert!(
        status == 400 && body.contains("number 1 ties with number 2"),
        "{body}"
    );
    assert!(
        s.get("/usage?from=2026-03")
            .contains("number 1 ties with number 2")
    );

    let doctor = s.run("spulse doctor --config $SANDBOX/spulse.toml 2>&1 || true");
    assert!(
        doctor.contains("ties with") && doctor.contains("number 2 never holds"),
        "{doctor}"
    );
}

#[test]
fn a_cost_that_leaves_usage_out_says_so_in_every_format() {
    let s = imported(
        "[[reports.price]]\npartition = 'cpu'\ncpu_hour = 5\n[[reports.price]]\npartition = 'gpus'\ncpu_hour = 7",
    );
    let note = "cost leaves out 4.0 CPU-hours";
    let rows = json!([{"cost": 10, "unpriced_cpu_hours": 4}]);
    assert_eq!(s.json("report --measure cost"), rows);
    assert_eq!(s.get_json("/api/v1/report?measure=cost"), rows);
    let csv = "partition,cost,unpriced_cpu_hours\ncpu,10,0\ngpu,,4";
    assert_eq!(
        s.run("spulse report --by partition --measure cost --format csv"),
        csv
    );
    assert_eq!(
        s.get("/explore.csv?by=month&measure=cost").trim_end(),
        "month,cost,unpriced_cpu_hours\n2026-03,10,4"
    );
    assert!(
        s.run("spulse report --measure cost")
            .contains("UNPRICED_CPU_HOURS")
    );
    let said = s.run("spulse report --measure cost 2>&1");
    assert!(
        said.contains(note) && said.contains(r#"none has partition "gpus""#),
        "{said}"
    );

    let line = json!({"measure": "unpriced_cpu_hours", "value": 4, "previous": null});
    assert!(
        s.json("report --from 2026-03")
            .as_array()
            .unwrap()
            .contains(&line)
    );
    for page in [
        s.run("spulse report --from 2026-03 --format html"),
        s.get("/usage?from=2026-03"),
        s.get("/explore?measure=cost"),
        s.get("/api/v1/summary?from=2026-03"),
    ] {
        assert!(page.contains(note), "{page}");
    }

    // A cost that is whole has the columns that were asked for, and no more.
    assert_eq!(
        s.json("report --measure cost --where partition=cpu"),
        json!([{"cost": 10}])
    );
}

#[test]
fn imported_outages_count_in_the_partitions_of_their_nodes() {
    let capacity = |nodes: &str| {
        format!(
            "[[reports.capacity]]\ncluster = 'c'\npartitions = ['cpu']\ncpus = 12\n\
             [[reports.capacity]]\ncluster = 'c'\npartitions = ['gpu']\ncpus = 8\n{nodes}"
        )
    };
    let down_hours = |s: &Sandbox| {
        s.run("spulse report --from 2026-03 --by partition --measure down_hours --format csv")
    };
    assert_eq!(
        down_hours(&imported(&capacity(""))),
        "partition,down_hours\ncpu,\ngpu,"
    );
    assert_eq!(
        down_hours(&imported(&capacity("nodes = 'g[1-4]'"))),
        "partition,down_hours\ncpu,0\ngpu,8"
    );
}

#[test]
fn imported_capacity_is_split_by_type_of_gpu() {
    let s = imported("");
    let rows = s
        .json("report --by gpu_type --measure gpu_availability,gpu_utilization --where gpu_type!=");
    let names: Vec<_> = rows
        .as_array()
        .unwrap()
        .iter()
        .map(|row| &row["gpu_type"])
        .collect();
    assert_eq!(names, ["a100", "h100"]);
    assert_eq!(
        [&rows[0]["gpu_availability"], &rows[1]["gpu_availability"]],
        [&json!(1), &json!(0.9)]
    );
    assert!((rows[1]["gpu_utilization"].as_f64().unwrap() - 1.0 / 18.0).abs() < 1e-9);
}

#[test]
fn short_states_times_of_day_and_unpriced_nodes_on_a_live_cluster() {
    let c = Cluster::builder()
        .nodes("n", 2, "CPUs=2")
        .file("spulse.toml", "[[cloud.prices]]\nnodes = 'n1'\nhourly = 2")
        .start();
    c.user("alice").sbatch("--wrap 'exit 1'");
    wait_eq(
        "the failed job",
        || c.json("report --measure jobs_ended --where state=F"),
        json!([{"jobs_ended": 1}]),
    );
    c.running("bob", "-w n1");
    c.run("scontrol update NodeName=n1 State=DRAIN Reason=fan");
    let names = |nodes: Value| -> Vec<Value> {
        nodes
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node["name"].clone())
            .collect()
    };
    wait_eq(
        "the draining node",
        || names(c.json("nodes -t DRNG")),
        vec![json!("n1")],
    );
    assert_eq!(c.run("sinfo -h -t DRNG -o %N"), "n1");

    // A period that has begun and is not over.
    let [from, to] =
        ["-20", "+20"].map(|minutes| c.run(&format!("date -d '{minutes} minutes' +%H:%M")));
    let period = format!("--from {from} --to {to}");
    assert_ne!(c.json(&format!("events {period}")), json!([]));
    assert_eq!(
        c.json(&format!("report --measure jobs_started {period}")),
        json!([{"jobs_started": 2}])
    );
    assert_eq!(c.run(&format!("spulse export {period}")).lines().count(), 3);
    for command in ["series jobs_running", "scheduler"] {
        c.run(&format!("spulse {command} {period}"));
    }
    assert!(
        c.get(&format!("/attempts?from={from}&to={to}"))
            .contains("alice")
    );

    c.wait_metric("slurm_cost_unpriced_nodes", &[], 1.0);
    wait_until("the node with no price to have time", || {
        c.metrics().sum("slurm_cost_unpriced_seconds_total", &[]) > 0.0
    });
    assert_eq!(c.json("cloud")[0]["cost"]["unpriced_nodes"], 1);
    wait_until("the series of the cost to say so too", || {
        c.json("series cost")[1]["name"] == "nodes_unpriced"
    });
    for text in [c.run("spulse cloud"), c.get("/now")] {
        assert!(text.contains("nodes with no price: 1 on now"), "{text}");
    }
}

/// Starts a cluster with a running job, and writes that job and an older one to `log`, as sacct would.
fn cluster_with_log(is_watched: bool) -> Cluster {
    let c = Cluster::builder().node("n1", "CPUs=4").start();
    c.wait_connected();
    if !is_watched {
        c.kill("spulse");
    }
    c.user("alice").sbatch("--wrap 'sleep 600'");
    wait_eq(
        "the job to run",
        || c.run("squeue -h -t running | wc -l"),
        "1",
    );
    let running = c.run("SLURM_TIME_FORMAT=%s squeue -h -o '%A|%u|%V|%S|Unknown|%T|%C|%N'");
    let older = "900|bob|1700000000|1700000000|1700003600|COMPLETED|1|n1";
    c.write(
        "work/log",
        format!("JobID|User|Submit|Start|End|State|NCPUS|NodeList\n{older}\n{running}\n"),
    );
    c
}

fn wait_for_jobs(c: &Cluster, submitted: u32, ended: u32) {
    wait_eq(
        "the jobs to be under one name",
        || c.json("report --by cluster --measure jobs_submitted,jobs_ended"),
        json!([{"cluster": "test", "jobs_submitted": submitted, "jobs_ended": ended}]),
    );
}

#[test]
fn an_import_under_another_name_is_filed_under_the_plugins() {
    let c = cluster_with_log(true);
    wait_for_jobs(&c, 1, 0);
    assert!(
        c.run("spulse import log --cluster typo --dry-run")
            .contains("under test, not typo")
    );
    wait_for_jobs(&c, 1, 0);
    assert!(
        c.run("spulse import log --cluster typo")
            .contains("are filed under test, not typo")
    );
    wait_for_jobs(&c, 2, 1);
    c.run("scancel -u alice");
    wait_for_jobs(&c, 2, 2);
    c.run("spulse import --undo 1");
    wait_for_jobs(&c, 1, 1);
}

#[test]
fn history_imported_under_another_name_takes_the_plugins_when_that_reports() {
    let c = cluster_with_log(false);
    c.run("spulse import log --cluster typo --data-dir ../data");
    c.start("spulse");
    wait_for_jobs(&c, 2, 1);
    c.run("scancel -u alice");
    wait_for_jobs(&c, 2, 2);
    c.run("spulse import --undo 1");
    wait_for_jobs(&c, 1, 1);
}
