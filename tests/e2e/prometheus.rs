//! A real Prometheus scrapes us and answers the queries that sites already have.

use serde_json::Value;
use spulse_tests::{Cluster, SLEEP, quote, wait_eq};

use crate::oracle;

#[test]
fn prometheus_answers_the_standard_queries_and_promtool_is_content() {
    let c = Cluster::builder()
        .nodes("n", 4, "Gres=gpu:a100:1")
        .phantom_nodes("off", 12, "")
        .conf("Licenses=matlab:3")
        .start();
    let url = c.start_prometheus();
    c.run("srun true");
    c.running("alice", "-w n1 -n4 --gpus=1 -L matlab");
    c.running("bob", "-w n2");
    c.sbatch(&format!("--hold {SLEEP}"));
    c.run("scontrol update NodeName=n3 State=DRAIN Reason='a \"quoted\" \\ reason'");
    c.run("scontrol create reservation Users=alice Nodes=n4 Start=now+1day Duration=60 Flags=IGNORE_JOBS");

    let ask = |query: &str| {
        let output = c.try_run(&format!(
            "promtool query instant -o json {url} {}",
            quote(query)
        ));
        let answer: Value = serde_json::from_slice(&output.stdout).ok()?;
        answer[0]["value"][1].as_str()?.parse::<f64>().ok()
    };
    for (pattern, nodes) in [
        ("allocated|allocated#|allocated~", 1.0),
        ("completing", 0.0),
        (r"down|down\\*|down~", 12.0),
        ("drained", 1.0),
        (r"idle|idle\\*|idle#|idle%|idle~", 1.0),
        ("mixed|mixed#", 1.0),
    ] {
        let some = format!(r#"count({{"__name__"="slurm_node_status","status"=~"{pattern}"}})"#);
        let query =
            format!(r#"(({some} or vector(0)) / count({{"__name__"="slurm_node_status"}})) * 100"#);
        let query = if quoted_names_work(&c) {
            query
        } else {
            unquote_names(&query)
        };
        wait_eq(&query, || ask(&query), Some(nodes / 16.0 * 100.0));
    }
    for (query, value) in [
        (
            r#"count(slurm_node_status{status=~"down|down\\*|down~"}) >= 10"#,
            12.0,
        ),
        ("sum(slurm_nodes_total)", 16.0),
        ("sum(slurm_cores_running)", 5.0),
        ("slurm_gpus_utilization", 0.25),
        ("sum(slurm_jobs_started_total)", 3.0),
        ("sum(slurm_job_wait_seconds_bucket{le='+Inf'})", 3.0),
        (
            "count(slurm_scheduler_backfilled_jobs_since_start_total)",
            1.0,
        ),
        ("count(slurm_reservation_info)", 1.0),
        ("up", 1.0),
    ] {
        wait_eq(query, || ask(query), Some(value));
    }

    // The standard names break Prometheus's conventions, but sites' dashboards depend on them.
    c.write("scrape", c.get("/metrics"));
    let output = c.try_run("promtool check metrics <../scrape 2>&1");
    let standard = oracle::standard_families();
    let text = String::from_utf8_lossy(&output.stdout);
    let is_standard = |line: &&str| standard.contains(line.split(' ').next().unwrap());
    let (excused, complaints): (Vec<_>, Vec<_>) = text.lines().partition(is_standard);
    assert_eq!(complaints, [""; 0]);
    assert!(
        !excused.is_empty() && excused.iter().all(|line| line.contains("suffix")),
        "{text}"
    );
}

/// Prometheus 3 lets a query put label names in quotes. Debian 12 has Prometheus 2.
fn quoted_names_work(c: &Cluster) -> bool {
    !c.run("prometheus --version 2>&1").contains(", version 2.")
}

fn unquote_names(query: &str) -> String {
    query
        .replace(r#""__name__""#, "__name__")
        .replace(r#""status""#, "status")
}
