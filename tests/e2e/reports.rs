//! Reports and exports, over what a real cluster did and over imported history.

use serde_json::{Value, json};
use spulse_history::{Period, sacct, synthetic::Synthetic};
use spulse_tests::{Cluster, SLEEP, Sandbox, wait_eq, wait_until};

fn figure(sandbox: &Sandbox, measure: &str, options: &str) -> f64 {
    sandbox.json(&format!("report --measure {measure} {options}"))[0][measure]
        .as_f64()
        .unwrap_or(f64::NAN)
}

#[test]
fn a_live_history_counts_each_job_once_and_outlives_slurms_memory() {
    let c = Cluster::builder()
        .node("n1", "CPUs=8 Gres=gpu:a100:1,shard:8")
        .conf("MinJobAge=2")
        .start();
    let requeued = c.running("alice", "-c2 --requeue");
    (0..2).for_each(|_| c.requeue(requeued));
    c.running("bob", "--gres=shard:2");
    let waiting = c.user("bob").sbatch(&format!("--hold --array=1-3 {SLEEP}"));
    let failed = c
        .user("carol")
        .sbatch("-J \"$(printf '=a\"b\\377<script>')\" --wrap 'exit 3'");
    let counts = || c.json("report --by user --measure jobs_submitted,attempts,jobs_ended");
    let row = |user, submitted, attempts, ended| json!({"user": user, "jobs_submitted": submitted, "attempts": attempts, "jobs_ended": ended});
    wait_eq(
        "the counts",
        counts,
        json!([
            row("alice", 1, 3, 0),
            row("bob", 4, 1, 0),
            row("carol", 1, 1, 1)
        ]),
    );
    wait_until("running jobs to count up to now", || {
        figure(&c, "gpu_hours", "") > 0.0
    });

    c.run(&format!("scancel {waiting}; scancel -t running"));
    let ended = json!([
        row("alice", 1, 3, 1),
        row("bob", 4, 1, 4),
        row("carol", 1, 1, 1)
    ]);
    wait_eq("the counts", counts, ended.clone());
    wait_until("Slurm to forget them", || {
        c.run("squeue -h -t all").is_empty() && c.json("jobs -t all") == json!([])
    });
    c.kill("spulse");
    c.start("spulse");
    assert_eq!(counts(), ended);
    let shared =
        &c.json("report --measure gpu_hours,wall_hours --where user=bob --where gpu_type=a100")[0];
    assert!(
        (shared["gpu_hours"].as_f64().unwrap() / shared["wall_hours"].as_f64().unwrap() - 0.25)
            .abs()
            < 1e-9
    );

    let job = &c.json(&format!("job {failed}"))[0];
    assert_eq!(
        [&job["name"], &job["state"], &job["exit_code"]],
        [&json!("=a\"b\u{fffd}<script>"), &json!("FAILED"), &json!(3)]
    );
    assert_eq!(c.json(&format!("job {requeued}"))[0]["restarts"], 2);
    assert!(
        c.run("spulse export --where user=carol")
            .contains("\"'=a\"\"b\u{fffd}<script>\"")
    );
    assert!(
        c.fails("spulse job 99999")
            .contains("there is no job 99999")
    );
}

#[test]
fn node_time_is_booked_to_its_condition() {
    let c = Cluster::builder().nodes("n", 4, "CPUs=4").start();
    c.running("alice", "-w n1 -c4");
    c.run("scontrol update NodeName=n2 State=DRAIN Reason=fan");
    c.run("scontrol create reservation Nodes=n3 StartTime=now Duration=60 Users=root Flags=MAINT");
    c.run("scontrol create reservation Nodes=n4 StartTime=now Duration=60 Users=root");
    let parts = [
        "cpu_hours",
        "down_hours",
        "maintenance_hours",
        "reserved_idle_hours",
    ];
    wait_until("each condition to have time", || {
        parts.iter().all(|part| figure(&c, part, "") > 0.0)
    });

    // A period that the books have closed.
    let to = c.run("date +%s").parse::<i64>().unwrap();
    wait_until("the period to be recorded", || {
        figure(&c, "capacity_hours", &format!("--from @{to}")) > 0.0
    });
    let others = [
        "idle_hours",
        "planned_hours",
        "powered_down_hours",
        "unobserved_hours",
    ];
    let total: f64 = parts
        .iter()
        .chain(&others)
        .map(|part| figure(&c, part, &format!("--to @{to}")))
        .sum();
    assert!((total / figure(&c, "capacity_hours", &format!("--to @{to}")) - 1.0).abs() < 1e-6);
    for share in ["utilization", "availability"] {
        assert!((0.001..0.999).contains(&figure(&c, share, "")), "{share}");
    }
}

const SITE: &str = "
[reports]
timezone = 'Europe/Paris'
hierarchy = ['org.csv']
[[reports.price]]
from = 2025-01-01
cpu_hour = 0.5
[[reports.capacity]]
cluster = 'old'
cpus = 1000
[[reports.maintenance]]
from = 2025-03-10
to = '2025-03-11T12:00'
";

/// With 3,000 attempts of February to April 2025, and their CPU-hours.
fn imported() -> (Sandbox, f64) {
    let sandbox = Sandbox::new();
    let (mut text, mut cpu_seconds) = (String::from(sacct::HEADING), 0);
    let period = Period {
        from: 1_738_368_000,
        to: 1_745_000_000,
    };
    Synthetic {
        seed: 7,
        cluster: "old",
        attempts: 3000,
        users: 20,
        period,
    }
    .generate(|attempt| {
        sacct::write(&mut text, attempt, sacct::Layout::Full);
        cpu_seconds += attempt.run_seconds().unwrap_or(0) * i64::from(attempt.cpus);
    });
    sandbox.write(
        "org.csv",
        "\u{feff}Account,Division\r\nastro01,Space\r\n,\r\nbio01,\"Life, Health\"\r\n",
    );
    sandbox.write("spulse.toml", SITE);
    sandbox.start("spulse");
    sandbox.run(&format!(
        "spulse import --timezone UTC {}",
        sandbox.write("jobs.txt", text).display()
    ));
    (sandbox, cpu_seconds as f64 / 3600.0)
}

#[test]
fn reports_follow_the_sites_files() {
    let (s, cpu_hours) = imported();
    assert!((figure(&s, "cost", "") / cpu_hours - 0.5).abs() < 1e-9);
    let divisions = || {
        let rows = s.json("report --by division --measure attempts");
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row["division"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(divisions(), ["", "Life, Health", "Space"]);
    s.write("org.csv", "account,division\nastro01,Stars\n");
    assert_eq!(divisions(), ["", "Stars"]);
    // March has an hour less in Paris.
    assert_eq!(figure(&s, "capacity_hours", "--from 2025-03"), 743_000.0);
    assert_eq!(figure(&s, "maintenance_hours", "--from 2025-03"), 36_000.0);

    let summary = s.run("spulse report --from 2025-03");
    assert!(
        summary.starts_with("Period: 2025-03 (Europe/Paris)\nBefore: 2025-02\n"),
        "{summary}"
    );
    assert!(
        ["Success rate", "Utilization", "Cost", "user0001"]
            .iter()
            .all(|line| summary.contains(line)),
        "{summary}"
    );
    let started = |month| figure(&s, "jobs_started", &format!("--from {month}")) as u64;
    let line = json!({"measure": "jobs_started", "value": started("2025-03"), "previous": started("2025-02")});
    assert_eq!(s.json("report --from 2025-03")[1], line);
    assert!(
        s.run("spulse report").contains("2025-04-19"),
        "with no period, it shows the end of the history"
    );
    assert_eq!(
        s.get_json("/api/v1/report?by=month&measure=wait_p95"),
        s.json("report --by month --measure wait_p95")
    );

    let behind = s.json(
        "report --jobs runtime --measure attempts --where user=user0003 --from 2025-03 --top 9999",
    );
    let attempts = figure(&s, "attempts", "--where user=user0003 --from 2025-03");
    assert_eq!(behind.as_array().unwrap().len() as f64, attempts);
    assert!(
        s.fails("spulse report --by acount")
            .contains("did you mean \"account\"?")
    );
    let empty = s.try_run("spulse report --from 2019 --by user");
    assert!(
        empty.status.success()
            && String::from_utf8_lossy(&empty.stderr).contains("no data for 2019")
    );
}

#[test]
fn every_export_holds_every_attempt() {
    let (s, cpu_hours) = imported();
    let lines: Vec<Value> = s
        .run("spulse export --format jsonl")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let cpu_seconds = lines
        .iter()
        .filter_map(|line| Some(line["cpus"].as_f64()? * line["run_seconds"].as_f64()?));
    assert_eq!(
        (lines.len(), cpu_seconds.sum::<f64>() / 3600.0),
        (3000, cpu_hours)
    );
    assert_eq!(s.run("spulse export").lines().count(), 3001);

    let (text, other) = (s.path("out.txt"), s.path("other"));
    let (text, other) = (text.display(), other.display());
    s.run(&format!("spulse export --format sacct -o {text} && spulse import --timezone UTC --data-dir {other} {text}"));
    let report = "report --timezone UTC --by user,state,gpu_type,month \
                  --measure jobs_submitted,jobs_ended,cpu_hours,gpu_hours,mem_gb_hours,wait_p95,walltime_accuracy,cpu_efficiency";
    assert_eq!(
        s.json(&format!("{report} --data-dir {other}")),
        s.json(report)
    );
    assert!(
        s.fails(&format!("spulse export --where usr=x -o {text}"))
            .contains("did you mean")
    );
    assert_eq!(s.read("out.txt").lines().count(), 3000);
}

#[test]
fn a_history_with_no_controller_is_private() {
    let (s, _) = imported();
    s.add_users(["user0003".to_owned()]);
    let own = s.user("user0003").json("report --by user");
    assert_eq!(own, s.json("report --by user --where user=user0003"));
    assert!(
        s.user("user0003")
            .run("spulse export")
            .lines()
            .skip(1)
            .all(|line| line.contains(",user0003,"))
    );
    for path in [
        "/api/v1/report?by=user",
        "/api/v1/report?by=division",
        "/api/v1/attempts",
    ] {
        assert!(
            (401..=403).contains(&spulse_tests::http_get(&s.url(path), &[]).unwrap().0),
            "{path}"
        );
    }
    assert!(!s.get("/api/v1/summary").contains("user0"));
}
