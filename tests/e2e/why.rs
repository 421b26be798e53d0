//! Each way of waiting is staged on a real cluster, and must get the right diagnosis.

mod causes;
mod held_cpus;
mod random;
mod shared_gpus;

use serde_json::{Value, json};
use spulse_tests::{Cluster, SLEEP, eventually, wait_eq, wait_until};

/// The job's explanation, once Slurm gives it this reason and `ready` holds.
#[track_caller]
fn why(c: &Cluster, job: u32, reason: &str, ready: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("job {job} to wait for {reason}"), || {
        let output = c.try_run(&format!("spulse why {job} --format json"));
        let answer = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()[0].clone();
        if answer["job"]["reason"] == reason && ready(&answer) {
            Ok(answer)
        } else {
            Err(answer)
        }
    })
}

fn diagnosis(c: &Cluster, partition: &str) -> Value {
    c.json(&format!("why -p {partition}"))[0].clone()
}

#[track_caller]
fn assert_says(c: &Cluster, command: &str, words: &str) {
    let text = c.run(&format!("spulse {command}"));
    assert!(text.contains(words), "{text}");
}

#[test]
fn a_wide_job_blocks_while_a_short_one_backfills() {
    let c = Cluster::builder()
        .nodes("n", 2, "")
        .conf("PrivateData=jobs")
        .start();
    let first = c.running("alice", "-w n1 -n 2 -t 60");
    let wide = c.user("bob").sbatch(&format!("-N 2 -n 8 -t 60 {SLEEP}"));
    let answer = why(&c, wide, "Resources", |answer| {
        answer["expected_nodes"] == "n[1-2]"
    });
    assert_eq!(
        answer["summary"],
        "There is no room in main now: it needs 8 CPUs, and the nodes that suit it have 6 free."
    );
    let end = c.run(&format!("SLURM_TIME_FORMAT=%s squeue -h -j {first} -o %e"));
    assert!(
        (answer["job"]["expected_start_time"].as_i64().unwrap() - end.parse::<i64>().unwrap())
            .abs()
            <= 60
    );

    let long = c.user("carol").sbatch(&format!("-t 600 {SLEEP}"));
    let short = c.running("carol", "-t 5");
    let answer = why(&c, long, "Priority", |answer| {
        answer["prospects"][0]["overtaken"] == 1
    });
    assert_eq!(answer["obstacles"][0]["job_ids"], json!([wide.to_string()]));
    assert!(
        answer["obstacles"][1]["text"]
            .as_str()
            .unwrap()
            .contains("Its time limit is 10h 0m")
    );
    assert_eq!(
        [
            &answer["prospects"][0]["rank"],
            &answer["prospects"][0]["ready_jobs"]
        ],
        [2, 2]
    );
    assert_says(&c, &format!("why {short}"), "was started by backfill");

    wait_until("held CPUs to cost something", || {
        diagnosis(&c, "main")["blockage"]["cpu_hours"].as_f64() > Some(0.0)
    });
    let main = diagnosis(&c, "main");
    assert_eq!(
        [&main["verdict"], &main["blockage"]["job"]["id"]],
        ["blocked", &wide.to_string()]
    );
    assert_eq!(
        [
            &main["idle"]["held"],
            &main["idle"]["unwanted"],
            &main["blockage"]["passed_by"]
        ],
        [5, 0, 1]
    );
    assert_says(
        &c,
        "why",
        &format!("Job {wide} (bob, 8 CPUs on 2 nodes) has been first in line"),
    );
    c.wait_metric("slurm_partition_blocked", &[("partition", "main")], 1.0);
    c.wait_metric("slurm_idle_cpus", &[("cause", "held")], 5.0);

    // PrivateData hides bob and his job from carol, but not that something is ahead of her.
    let carol = c.user("carol");
    let own = carol.json(&format!("why {long}"))[0].clone();
    assert_eq!(
        [&own["prospects"][0]["rank"], &own["prospects"][0]["ahead"]],
        [&json!(2), &json!([])]
    );
    assert_eq!(own["obstacles"][0]["job_ids"], json!([]));
    let seen = carol.json("why")[0].clone();
    assert_eq!(
        [&seen["verdict"], &seen["blockage"]["job"]],
        [&json!("blocked"), &Value::Null]
    );
    assert!(!format!("{own}{seen}{}", c.get("/api/v1/why-queue")).contains("bob"));
    assert!(
        carol
            .fails(&format!("spulse why {wide}"))
            .contains("no job")
    );

    // Until the scheduler first looked at it, it waited for its turn.
    let seconds = |answer: &Value, cause: &str| answer["wait"][cause].as_u64().unwrap_or(0);
    why(&c, wide, "Resources", |answer| {
        seconds(answer, "resources_seconds") > seconds(answer, "priority_seconds") + 1
    });
    c.run(&format!("scancel {first} {short}"));
    c.wait_job(wide, "RUNNING");
    wait_eq(
        "the queue to be merely full",
        || diagnosis(&c, "main")["verdict"].clone(),
        "full",
    );
    assert_says(&c, &format!("why {wide}"), "mostly for resources");

    c.user("dave").run("for i in $(seq 40); do sinfo; done");
    eventually("the RPCs and starts to be counted", || {
        let all = c.json("scheduler")[0].clone();
        let dave = all["rpcs_by_user"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == "dave");
        let starts =
            [&all["backfilled"], &all["others"]].map(|jobs| jobs["starts"].as_u64().unwrap());
        let counted = dave.is_some_and(|row| row["calls"] == 80)
            && starts[0] >= 1
            && starts[0] + starts[1] == 3;
        if counted && all["backfill"]["cycles"].as_u64() > Some(0) {
            Ok(())
        } else {
            Err(all)
        }
    });
    assert_says(&c, "scheduler", "REQUEST_PARTITION_INFO");
    assert_eq!(
        c.json("series rpcs_by_user --top 100")
            .as_array()
            .unwrap()
            .iter()
            .find(|line| line["label"] == "dave")
            .unwrap()["total"],
        80.0
    );
    assert!(
        !carol
            .run("spulse scheduler; spulse series rpcs_by_user")
            .contains("dave")
    );
}

#[test]
fn limits_come_with_their_usage_and_priorities_with_their_factors() {
    let c = Cluster::builder()
        .accounting()
        .node("n1", "CPUs=16")
        .conf("AccountingStorageEnforce=limits,qos\nPriorityWeightQOS=1000\nPriorityWeightJobSize=160")
        .start();
    c.run("sacctmgr -i add qos tight Priority=5 MaxTRESPerUser=cpu=4 MaxWall=60");
    c.run(
        "sacctmgr -i add account science GrpJobs=1; sacctmgr -i add account physics Parent=science",
    );
    c.run("sacctmgr -i add account arts; sacctmgr -i add user alice Account=arts QOS=tight");
    c.run("sacctmgr -i add user bob,carol Account=physics");
    wait_until("slurmctld to know the users", || {
        c.user("carol")
            .try_run("sbatch --test-only --wrap true")
            .status
            .success()
    });

    c.running("alice", "-q tight -n 3 -t 10");
    let over = c
        .user("alice")
        .sbatch(&format!("-q tight -n 2 -t 10 {SLEEP}"));
    let answer = why(&c, over, "QOSMaxCpuPerUserLimit", |answer| {
        answer["obstacles"][0]["used"] == 3 && answer["factors"].is_object()
    });
    let text = "The limit MaxTRESPerUser of the QOS tight is 4 CPUs, with 3 CPUs in use, and it asks for 2 CPUs.";
    assert_eq!(
        [&answer["summary"], &answer["never"]],
        [&json!(text), &json!(false)]
    );
    let ours = format!(
        "{} {} {}",
        answer["job"]["priority"], answer["factors"]["qos"], answer["factors"]["job_size"]
    );
    assert_eq!(
        ours,
        c.run(&format!("sprio -h -j {over} -o '%Y %Q %J' | xargs"))
    );

    let endless = c.user("alice").sbatch(&format!("-q tight -t 120 {SLEEP}"));
    let answer = why(&c, endless, "QOSMaxWallDurationPerJobLimit", |answer| {
        answer["never"] == true
    });
    assert_eq!(
        [
            &answer["obstacles"][0]["limit"],
            &answer["obstacles"][0]["asked"]
        ],
        [60, 120]
    );

    c.running("bob", "");
    let second = c.user("carol").sbatch(SLEEP);
    let answer = why(&c, second, "AssocGrpJobsLimit", |answer| {
        answer["obstacles"][0]["used"] == 1
    });
    assert_eq!(
        answer["summary"],
        "The limit GrpJobs of the account science is 1 job, with 1 job in use."
    );
    why(&c, over, "QOSMaxCpuPerUserLimit", |answer| {
        answer["wait"]["limit_seconds"].as_u64() > Some(0)
    });
    let main = diagnosis(&c, "main");
    assert_eq!(
        [
            &main["verdict"],
            &main["never_jobs"],
            &main["idle"]["unwanted"]
        ],
        [&json!("waiting"), &json!(1), &json!(12)]
    );
}

#[test]
fn what_is_short_and_what_can_never_be_are_told_apart() {
    let c = Cluster::builder()
        .node("n1", "")
        .node("g1", "Gres=gpu:a100:2")
        .node("r1", "")
        .partition("cpu", "Nodes=n1 Default=YES MaxTime=60")
        .partition("gpu", "Nodes=g1")
        .partition("spare", "Nodes=r1")
        .conf("Licenses=ansys:2\nMinJobAge=2")
        .start();
    let submit = |options: &str| c.user("alice").sbatch(&format!("{options} {SLEEP}"));
    let hog = c.running("bob", "--mem 3900 -L ansys:2");
    c.running("bob", "-p gpu --gres gpu:2");
    c.run("scontrol create reservation ReservationName=works StartTime=now+1hour Duration=60 Users=root Nodes=r1");
    let failing = c.sbatch("-p spare -t 1 -H --wrap false");
    let (doomed, held) = (
        submit(&format!("-d afterok:{failing}")),
        submit(&format!("-H -d afterany:{hog}")),
    );
    c.run(&format!("scontrol release {failing}"));
    // Later releases refuse a job that is too wide when it is submitted, so its partition shrinks afterwards.
    c.run("scontrol update PartitionName=cpu Nodes=n1,g1 State=DOWN");
    let wide = submit("-n 6");
    c.run("scontrol update PartitionName=cpu Nodes=n1; scontrol update PartitionName=cpu State=UP");
    let (memory, gpu, licence) = (
        submit("--mem 1000"),
        submit("-p gpu --gres gpu:a100:1"),
        submit("-p spare -t 1 -L ansys"),
    );
    let (long, late) = (submit("-t 120"), submit("-p spare -t 120"));

    let says = |job, reason, words: &str| {
        why(&c, job, reason, |answer| {
            answer["summary"].as_str().unwrap().contains(words)
        })
    };
    let answer = says(
        memory,
        "Resources",
        "1 node with 1000 MiB of memory free, and the most free on any is 100 MiB",
    );
    assert_eq!(
        [
            &answer["prospects"][0]["nodes_fit_now"],
            &answer["prospects"][0]["nodes_fit_ever"]
        ],
        [0, 1]
    );
    assert_eq!(
        says(gpu, "Resources", "1 a100 GPU free")["obstacles"][0]["name"],
        "gpu"
    );
    says(
        licence,
        "Licenses",
        "It needs 1 licence of ansys. Of the cluster's 2, 2 are in use.",
    );
    assert_eq!(
        says(held, "JobHeldUser", &format!("scontrol release {held}"))["obstacles"][1]["job_ids"],
        json!([hog.to_string()])
    );
    eventually("the reservation to be named", || {
        let answer = c.json(&format!("why {late}"))[0].clone();
        if answer["obstacles"][0]["name"] == "works" {
            Ok(())
        } else {
            Err(answer)
        }
    });
    for (job, reason, words) in [
        (
            wide,
            "PartitionConfig",
            "It can never fit in cpu: it needs 6 CPUs, and the nodes that suit it have 4.",
        ),
        (
            long,
            "PartitionTimeLimit",
            "It asks for 2h 0m, and cpu allows 1h 0m.",
        ),
        (
            doomed,
            "DependencyNeverSatisfied",
            &format!("job {failing} to succeed, which can no longer happen"),
        ),
    ] {
        assert_eq!(says(job, reason, words)["never"], true);
    }
    assert_says(
        &c,
        &format!("why {wide}"),
        "never, unless something is changed",
    );

    let cpu = diagnosis(&c, "cpu");
    assert_eq!(
        [
            &cpu["never_jobs"],
            &cpu["idle"]["stranded_by_memory"],
            &cpu["idle"]["held"]
        ],
        [3, 3, 0]
    );
    assert_eq!(cpu["never"][0]["job"]["job_id"], doomed);
    c.wait_metric(
        "slurm_partition_idle_cpus",
        &[("partition", "gpu"), ("cause", "stranded_by_gpus")],
        3.0,
    );
    c.wait_metric("slurm_partition_jobs_unrunnable", &[], 3.0);
    assert!(c.fails("spulse why 999").contains("no job 999"));
    assert!(c.fails("spulse why -p nowhere").contains("no partition"));

    // The split of a wait goes into the history.
    why(&c, held, "JobHeldUser", |answer| {
        answer["wait"]["held_seconds"].as_u64() >= Some(2)
    });
    c.run(&format!("scancel {hog} {memory}; scontrol release {held}"));
    c.wait_job(held, "RUNNING");
    c.run(&format!("scancel {held}"));
    let wait = eventually("its end", || {
        let answer = c.json(&format!("why {held}"))[0].clone();
        if answer["job"]["state"] == "CANCELLED" {
            Ok(answer["wait"].clone())
        } else {
            Err(answer)
        }
    });
    let attempt = &c.get_json(&format!("/api/v1/attempts?job={held}"))["attempts"][0];
    assert_eq!(attempt["waited_seconds"]["held"], wait["held_seconds"]);
    assert_eq!(
        wait["total_seconds"],
        attempt["start_time"].as_i64().unwrap() - attempt["submit_time"].as_i64().unwrap()
    );
    assert!(wait["held_seconds"].as_u64() >= Some(2) && wait["unobserved_seconds"] == 0);
}
