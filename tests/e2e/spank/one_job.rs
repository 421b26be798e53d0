//! `spulse job` and the job's page agree: after Slurm has forgotten the job, for arrays and requeues, and in the past.

use serde_json::Value;
use spulse_tests::{Cluster, SLEEP, eventually, wait_eq, wait_until};

use super::{efficiency, page_text, start, wait_measured};

/// Checks what both the command and the page say of a job.
#[track_caller]
fn assert_both_say(c: &Cluster, job: u32, wanted: &[&str]) {
    let command = c.run(&format!("spulse job {job}"));
    let command = Vec::from_iter(command.split_whitespace()).join(" ");
    for shown in [command, page_text(c, &format!("/job?id={job}"))] {
        for text in wanted {
            assert!(shown.contains(text), "no {text:?} in\n{shown}");
        }
    }
}

fn wait_forgotten(c: &Cluster) {
    wait_eq(
        "Slurm to forget",
        || c.json("jobs -t all"),
        Value::Array(Vec::new()),
    );
}

#[test]
fn a_requeued_job_and_an_array_are_shown_whole_before_and_after_min_job_age() {
    let c = start(Cluster::builder().spank().conf("MinJobAge=2"));
    c.write(
        "twice.sh",
        "#!/bin/sh\ntest -e ran && exec work rest 1\nexec work hold 400 run 'touch ran' rest 600\n",
    );
    c.write(
        "array.sh",
        "#!/bin/sh\ncase $SLURM_ARRAY_TASK_ID in 1) work hold 300 rest 1; exit 3;; 2) exit 3;; esac\n",
    );
    let alice = c.user("alice");
    let requeued = alice.sbatch("--mem 2000 --time 30 $SANDBOX/twice.sh");
    let array = alice.sbatch("--mem 1000 --array 1-4 $SANDBOX/array.sh");
    let failed = alice.sbatch("--mem 300 --time 30 --wrap 'exit 5'");
    wait_until("the first run", || c.path("work/ran").exists());
    c.run(&format!("scontrol requeue {requeued}"));
    c.wait_job(requeued, "PENDING");
    c.run(&format!("scontrol update job {requeued} StartTime=now+3"));
    wait_measured(&c, requeued, 2);
    for task in 1..=4 {
        wait_measured(&c, format!("{array}_{task}"), 1);
    }

    let check = || {
        assert_both_say(&c, failed, &["of 30:00", "300 MiB", "Exit code 5"]);
        assert_both_say(&c, requeued, &["Requeues 1", "2 runs", "--mem=600M"]);
        assert_both_say(
            &c,
            array,
            &["2 of 4 tasks failed", "State FAILED", "--mem=400M"],
        );
    };
    check();
    wait_forgotten(&c);
    check();
}

#[test]
fn a_past_moment_shows_nothing_from_after_it() {
    let c = start(Cluster::builder().spank());
    let job = c.running("alice", "--mem 300");
    let moment = eventually("a moment at which it ran", || {
        let at = jiff::Timestamp::now().as_second() - 1;
        let shown = c.try_run(&format!("spulse job {job} --at @{at}"));
        let shown = String::from_utf8_lossy(&shown.stdout).into_owned();
        if shown.contains("RUNNING") {
            Ok(at)
        } else {
            Err(shown)
        }
    });
    c.requeue(job);
    wait_until("the second run's step", || {
        efficiency(&c, job)["steps"][1]["name"] == "batch"
    });
    c.run(&format!("scancel {job}"));
    wait_measured(&c, job, 2);

    let then = &c.json(&format!("job {job} --at @{moment}"))[0];
    assert_eq!(
        (&then["state"], &then["efficiency"]),
        (&"RUNNING".into(), &Value::Null)
    );
    assert_eq!(then["timeline"].as_array().unwrap().len(), 2, "{then}");
    let page = page_text(&c, &format!("/job?id={job}&at=@{moment}"));
    for later in ["Attempts", "requeued", "cancelled", "CPU time"] {
        assert!(!page.contains(later), "{later:?} in {page}");
    }
    assert!(page_text(&c, &format!("/job?id={job}")).contains("Attempts"));
}

#[test]
fn a_job_that_was_requeued_before_spulse_came_has_a_page() {
    let c = Cluster::builder().build();
    c.run("sed -i 's/^JobComp/#&/' $SLURM_CONF");
    c.boot();
    let job = c.user("alice").sbatch(&format!("-J early {SLEEP}"));
    c.wait_job(job, "RUNNING");
    c.run(&format!("scontrol requeuehold {job}"));
    c.wait_job(job, "PENDING");
    c.stop("slurmctld");
    c.run("sed -i 's/^#JobComp/JobComp/' $SLURM_CONF");
    c.start("slurmctld");
    c.wait_metric("slurm_queue_pending", &[], 1.0);
    assert_both_say(&c, job, &["early", "Requeues 1"]);
}
