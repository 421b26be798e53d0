//! Whatever is killed, restarted or filled up, the history has every attempt exactly once and no counter falls.

mod store;

use std::{collections::BTreeMap, thread, time::Duration};

use serde_json::Value;
use spulse_tests::{Cluster, Metrics, SLEEP, Sandbox, Signal, wait_eq, wait_for, wait_until};

/// An attempt: the job's name, then its start, end and state.
type Attempt = (String, i64, i64, String);

/// What the history holds of the attempts that are over.
fn history(c: &Cluster) -> Vec<Attempt> {
    let rows = c.run("spulse export --format jsonl");
    let attempt = |row: Value| {
        let text = |name: &str| row[name].as_str().unwrap().to_owned();
        let time = |name: &str| row[name].as_i64().unwrap_or(0);
        (
            text("name"),
            time("start_time"),
            time("end_time"),
            text("state"),
        )
    };
    let mut attempts: Vec<_> = rows
        .lines()
        .map(|line| attempt(serde_json::from_str(line).unwrap()))
        .collect();
    attempts.retain(|(.., state)| !["PENDING", "RUNNING"].contains(&state.as_str()));
    attempts.sort();
    attempts
}

/// Each job's last attempt, as Slurm remembers it.
fn slurms_record(c: &Cluster) -> Vec<Attempt> {
    let lines = c.run("SLURM_TIME_FORMAT=%s squeue -h -t all -o '%j %S %e %T'");
    let attempt = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        (
            words[0].into(),
            words[1].parse().unwrap(),
            words[2].parse().unwrap(),
            words[3].into(),
        )
    };
    let mut attempts: Vec<_> = lines.lines().map(attempt).collect();
    attempts.sort();
    attempts
}

/// Jobs that each note their own name in a file when they run.
fn submit(c: &Cluster, prefix: &str, count: u32, options: &str) {
    let script = "echo \\$SLURM_JOB_NAME >>ran; sleep 0.$((i % 9))";
    c.run(&format!(
        "for i in $(seq {count}); do sbatch -Q -o /dev/null {options} -J {prefix}$i --wrap \"{script}\"; done"
    ));
}

/// Pauses of up to a second, the same in every run.
fn pauses() -> impl Iterator<Item = Duration> {
    let next = |state: &u64| {
        Some(
            state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1),
        )
    };
    std::iter::successors(Some(2027), next).map(|state| Duration::from_millis((state >> 33) % 1000))
}

fn check_counters(c: &Cluster, last: &mut Metrics) {
    let now = c.metrics();
    now.assert_no_counter_fell_since(last);
    *last = now;
}

fn assert_each_job_once(c: &Cluster, jobs: usize) {
    c.wait_queue_empty();
    assert_eq!(c.read("work/ran").lines().count(), jobs);
    wait_eq("the history", || history(c), slurms_record(c));
    for name in [
        "slurm_jobs_submitted_total",
        "slurm_jobs_started_total",
        "slurm_jobs_ended_total",
    ] {
        c.wait_metric(name, &[], jobs as f64);
    }
}

#[test]
fn killing_the_aggregator_and_restarting_the_controller_loses_nothing() {
    let c = Cluster::builder()
        .nodes("n", 2, "")
        .conf("MinJobAge=3600")
        .start();
    c.wait_connected();
    let mut last = c.metrics();
    for (round, pause) in pauses().take(6).enumerate() {
        submit(&c, &format!("round{round}-"), 8, "");
        thread::sleep(pause);
        c.kill("spulse");
        match round % 3 {
            0 => c.restart("slurmctld"),
            1 => drop(c.run("scontrol reconfigure")),
            _ => drop(c.run("sdiag -r")),
        }
        c.start("spulse");
        check_counters(&c, &mut last);
    }
    assert_each_job_once(&c, 48);
    check_counters(&c, &mut last);
    assert_eq!(last.sum("spulse_events_dropped_total", &[]), 0.0);
}

#[test]
fn killing_the_controller_loses_no_end_and_invents_none() {
    // Room for all, since a job whose end Slurm has rolled back keeps its CPU for long.
    let c = Cluster::builder()
        .node("n1", "CPUs=40")
        .conf("MinJobAge=3600")
        .start();
    submit(&c, "job", 40, "--hold");
    // A restart saves the queue, so that no kill below can make Slurm forget a submission.
    c.restart("slurmctld");
    c.wait_connected();
    let mut last = c.metrics();
    for (round, pause) in pauses().take(4).enumerate() {
        let ran = c.read("work/ran").len();
        c.run(&format!(
            "scontrol release $(seq -s, {} {})",
            10 * round + 1,
            10 * round + 10
        ));
        wait_until("a job to run", || {
            // Slurm drains a node if a rollback makes it launch a job that is still there.
            c.try_run(
                "sinfo -h -o %T | grep -q drain && scontrol update nodename=n1 state=undrain",
            );
            c.read("work/ran").len() > ran
        });
        thread::sleep(pause);
        c.kill("slurmctld");
        c.start("slurmctld");
        check_counters(&c, &mut last);
    }
    // Slurm counts whole seconds, so a run that it forgot could not be told from a cancellation in the same second.
    let restarted = c.run("date +%s");
    wait_until("the next second", || c.run("date +%s") != restarted);
    c.run("scancel -u root");
    c.wait_queue_empty();

    // A rollback makes Slurm run some jobs again, and the runs that it forgot are attempts all the same.
    let ran = c.read("work/ran");
    let truth: Vec<_> = slurms_record(&c)
        .into_iter()
        .map(|(name, _, end, state)| (name, end, state))
        .collect();
    let missing = || {
        let ends: Vec<_> = history(&c)
            .into_iter()
            .map(|(name, _, end, state)| (name, end, state))
            .collect();
        truth
            .iter()
            .filter(|end| !ends.contains(end))
            .cloned()
            .collect::<Vec<_>>()
    };
    wait_eq("the ends that the history lacks", missing, []);
    let mut completed = BTreeMap::<String, usize>::new();
    for (name, ..) in history(&c)
        .into_iter()
        .filter(|(.., state)| state == "COMPLETED")
    {
        *completed.entry(name).or_default() += 1;
    }
    for (name, count) in completed {
        assert!(
            count <= ran.lines().filter(|line| *line == name).count(),
            "{name} is in the history too often"
        );
    }
    check_counters(&c, &mut last);
    assert_eq!(last.sum("slurm_jobs_submitted_total", &[]), 40.0);
}

#[test]
fn a_job_that_slurm_forgets_is_lost() {
    let c = Cluster::builder().start();
    c.sbatch(&format!("--hold -J forgotten {SLEEP}"));
    c.wait_metric("slurm_queue_pending", &[], 1.0);
    c.kill("slurmctld");
    c.run("rm -f $SANDBOX/state/job_state*");
    c.start("slurmctld");
    c.wait_metric("slurm_jobs_ended_total", &[("state", "LOST")], 1.0);
    let attempts: Vec<_> = history(&c)
        .into_iter()
        .map(|(name, start, _, state)| (name, start, state))
        .collect();
    assert_eq!(attempts, [("forgotten".into(), 0, "LOST".into())]);
}

#[test]
fn failing_over_and_back_loses_nothing() {
    let c = Cluster::builder().backup().conf("MinJobAge=3600").start();
    c.wait_connected();
    let mut last = c.metrics();
    // The primary leaves with these in its spool, and they arrive only after the backup has reported.
    c.stop("spulse");
    submit(&c, "primary", 4, "");
    c.wait_queue_empty();
    c.run("scontrol takeover");
    wait_until("the primary to exit", || !c.is_running("slurmctld"));
    c.start("spulse");
    submit(&c, "backup", 4, "");
    assert_each_job_once(&c, 8);
    check_counters(&c, &mut last);
    c.start("slurmctld");
    c.wait_log("slurmctld", "Running as primary controller");
    submit(&c, "back", 4, "");
    assert_each_job_once(&c, 12);
    check_counters(&c, &mut last);
    c.wait_metric("spulse_controller_up", &[], 1.0);
    assert!(
        !c.log("backup")
            .lines()
            .any(|line| line.contains("standby") && line.contains("REQUEST_STATS_INFO"))
    );
}

#[test]
fn a_torn_spool_is_repaired_from_what_slurm_remembers() {
    let c = Cluster::builder()
        .stopped("spulse")
        .conf("MinJobAge=3600")
        .start();
    submit(&c, "job", 6, "");
    c.wait_queue_empty();
    c.stop("slurmctld");
    c.run("cd $SANDBOX/spool; truncate -s -7 \"$(ls -S | head -1)\"");
    c.start("slurmctld");
    c.start("spulse");
    assert_each_job_once(&c, 6);
}

#[test]
fn a_full_store_takes_everything_once_there_is_room() {
    let c = Cluster::builder()
        .stopped("spulse")
        .file("spulse.toml", "[store]\nmin_free_mib = 8")
        .build();
    // The small disk exists only in the daemon's own mount namespace.
    let small = c.script(
        "small-disk",
        "mkdir -p $SANDBOX/data; mount -t tmpfs -o size=256m none $SANDBOX/data; exec \"$@\"",
    );
    c.redefine("spulse", |daemon| {
        daemon.wrapper = format!("unshare --mount {}", small.display())
    });
    c.boot();
    c.start("spulse");
    c.wait_connected();
    let filler = format!("/proc/{}/root{}/data/filler", c.pid("spulse"), c.dir());
    assert!(
        c.fails(&format!("dd if=/dev/zero of={filler} bs=1M count=300"))
            .contains("No space")
    );
    submit(&c, "job", 6, "");
    c.wait_queue_empty();
    wait_until("status to name the cause", || {
        c.run("spulse status").contains("free some space")
    });
    c.run(&format!("rm {filler}"));
    assert_each_job_once(&c, 6);
    assert_eq!(c.log("spulse").matches("cannot store events").count(), 1);
}

#[test]
fn cancelling_a_large_array_at_once_loses_no_task() {
    let c = Cluster::builder()
        .conf("MaxArraySize=100001\nMaxJobCount=200000")
        .start();
    let array = c.sbatch(&format!("--hold --array=1-100000 {SLEEP}"));
    c.wait_metric("slurm_queue_pending", &[], 100_000.0);
    c.run(&format!("scancel '{array}_[1-30000]'"));
    c.wait_metric(
        "slurm_jobs_ended_total",
        &[("state", "CANCELLED")],
        30_000.0,
    );
    c.run(&format!("scancel {array}"));
    c.wait_metric(
        "slurm_jobs_ended_total",
        &[("state", "CANCELLED")],
        100_000.0,
    );
    assert_eq!(
        c.json("report --measure jobs_submitted,jobs_ended")[0],
        serde_json::json!({"jobs_submitted": 100_000, "jobs_ended": 100_000})
    );
}

#[test]
fn a_silent_controller_is_noticed_and_its_data_called_stale() {
    let c = Cluster::builder().start();
    c.wait_metric("spulse_controller_up", &[], 1.0);
    c.signal("slurmctld", Signal::SIGSTOP);
    c.wait_metric("spulse_controller_state", &[("state", "silent")], 1.0);
    assert_eq!(c.metrics().sum("spulse_controller_up", &[]), 0.0);
    assert!(
        c.run("spulse status")
            .contains("STALE: the controller is silent, data ")
    );
    assert!(c.run("spulse jobs 2>&1").contains("STALE"));
    c.signal("slurmctld", Signal::SIGCONT);
    c.wait_metric("spulse_controller_up", &[], 1.0);
}

#[test]
fn a_backup_of_a_running_daemon_restores() {
    let c = Cluster::builder().conf("MinJobAge=3600").start();
    submit(&c, "before", 4, "");
    assert_each_job_once(&c, 4);
    let held = c.sbatch(&format!("--hold {SLEEP}"));
    c.wait_metric("slurm_queue_pending", &[], 1.0);
    assert!(
        c.user("alice")
            .fails("spulse backup mine")
            .contains("only root")
    );
    c.run("spulse backup $SANDBOX/copy");
    assert!(
        c.fails("spulse backup $SANDBOX/copy")
            .contains("holds a store already")
    );
    let before = (history(&c), c.metrics());

    c.stop("slurmctld");
    c.kill("spulse");
    c.run("rm -r $SANDBOX/data; mv $SANDBOX/copy $SANDBOX/data");
    c.start("spulse");
    assert_eq!(history(&c), before.0);
    assert_eq!(c.json("jobs")[0]["job_id"], held);
    let submitted = |metrics: &Metrics| metrics.sum("slurm_jobs_submitted_total", &[]);
    assert_eq!(submitted(&c.metrics()), submitted(&before.1));

    c.start("slurmctld");
    wait_for("the controller", || {
        c.try_run(&format!("scancel {held}"))
            .status
            .success()
            .then_some(())
    });
    c.wait_metric("slurm_jobs_ended_total", &[], 5.0);
}

#[test]
fn history_expires_on_a_daemon_that_nothing_reports_to() {
    let s = Sandbox::new();
    s.write("spulse.toml", "[store]\nkeep_history_days = 30\n");
    let rows = "echo 'JobID|User|Submit|Start|End|State|NCPUS'; for days in 90 2; do \
                t=$(date -d \"$days days ago\" +%s); echo \"$days|ann|$t|$t|$((t + 60))|COMPLETED|1\"; done";
    s.run(&format!(
        "({rows}) | spulse import - --data-dir $SANDBOX/data"
    ));
    s.start("spulse");
    wait_eq(
        "the jobs that are kept",
        || s.json("report --measure jobs_ended")[0]["jobs_ended"].clone(),
        1,
    );
}
