//! Causes that Slurm's reason code alone gets wrong or leaves out, and answers that must agree with each other.

use serde_json::Value;
use spulse_tests::{Cluster, SLEEP, wait_eq, wait_until};

use super::{assert_says, diagnosis, why};

/// Waits until a job has this reason and its summary has these words.
#[track_caller]
fn summary_says(c: &Cluster, job: u32, reason: &str, words: &str) -> Value {
    why(c, job, reason, |answer| {
        answer["summary"].as_str().unwrap().contains(words)
    })
}

#[test]
fn a_job_and_its_partition_agree_on_who_overtook_it() {
    let c = Cluster::builder().nodes("n", 2, "").start();
    c.running("alice", "-w n1 -n 2 -t 60");
    let [first, second] =
        [(); 2].map(|()| c.user("bob").sbatch(&format!("-N 2 -n 8 -t 60 {SLEEP}")));
    why(&c, second, "Priority", |_| true);
    let small = c.running("carol", "-t 5");
    // The second job comes to the head of the line only after the small one has passed it.
    wait_until("the small job to have run for a while", || {
        c.run(&format!("squeue -h -j {small} -o %M")).as_str() >= "0:02"
    });
    c.run(&format!("scancel {first}"));
    let answer = why(&c, second, "Resources", |_| true);
    assert_eq!(answer["prospects"][0]["overtaken"], 1);
    assert_eq!(diagnosis(&c, "main")["blockage"]["passed_by"], 1);
    assert_says(&c, "why", "It has been overtaken by 1 later job.");
}

#[test]
fn nodes_with_room_for_a_part_of_a_job_are_not_said_to_fit_it() {
    let c = Cluster::builder().nodes("g", 2, "Gres=gpu:2").start();
    c.running("alice", "--gpus=1");
    let job = c.user("bob").sbatch(&format!("--gpus=4 {SLEEP}"));
    let answer = summary_says(
        &c,
        job,
        "Resources",
        "it needs 4 GPUs, and the nodes that suit it have 3 free.",
    );
    assert_eq!(answer["prospects"][0]["fits_now"], false);
    assert_eq!(answer["prospects"][0]["fits_ever"], true);
    let words =
        "Of the 2 in main, 2 have room for a part of it, but there is no room for all of it now.";
    assert_says(&c, &format!("why {job}"), words);
    assert!(c.get(&format!("/job?id={job}")).contains(words));
}

#[test]
fn the_owner_of_a_job_that_can_never_run_is_told_so_under_private_data() {
    let c = Cluster::builder()
        .nodes("n", 2, "")
        .conf("PrivateData=jobs,nodes,partitions,reservations")
        .start();
    let alice = c.user("alice");
    let held = alice.sbatch(&format!("--hold -n 6 {SLEEP}"));
    // Later releases refuse a job that is too wide when it is submitted, so its partition shrinks afterwards.
    c.run("scontrol update PartitionName=main Nodes=n1");
    why(&c, held, "JobHeldUser", |answer| answer["never"] == true);
    let told = alice.run(&format!("spulse why {held}"));
    assert!(told.contains("It can never fit in main"), "{told}");
    assert!(
        told.contains("never, unless something is changed"),
        "{told}"
    );

    // A reservation that she may not see still explains her wait, without its name.
    c.run("scontrol create reservation ReservationName=secret StartTime=now+1hour Duration=60 Users=root Nodes=n1");
    let late = alice.sbatch(&format!("-t 120 {SLEEP}"));
    wait_eq(
        "the reservation to be named to root",
        || {
            let output = c.try_run(&format!("spulse why {late}"));
            String::from_utf8_lossy(&output.stdout).contains("secret")
        },
        true,
    );
    let told = alice.run(&format!("spulse why {late} --format json"));
    assert!(
        told.contains("are reserved") && !told.contains("secret"),
        "{told}"
    );
}

#[test]
fn too_many_nodes_and_reserved_licences_are_put_in_words() {
    let c = Cluster::builder()
        .nodes("n", 2, "")
        .conf("Licenses=ansys:4")
        .start();
    c.run("scontrol create reservation ReservationName=course StartTime=now Duration=60 Users=root Licenses=ansys:2 Flags=ANY_NODES");
    c.running("alice", "-L ansys:1 -t 10");
    let licensed = c.user("bob").sbatch(&format!("-L ansys:2 -t 10 {SLEEP}"));
    summary_says(
        &c,
        licensed,
        "Licenses",
        "It needs 2 licences of ansys. Of the cluster's 4, 1 is in use and 2 are kept for the reservation course.",
    );

    // Later releases refuse a job that is too wide when it is submitted, so its partition shrinks afterwards.
    c.run("scontrol update PartitionName=main State=DOWN");
    let wide = c.user("bob").sbatch(&format!("-N 2 {SLEEP}"));
    c.run(
        "scontrol update PartitionName=main Nodes=n1; scontrol update PartitionName=main State=UP",
    );
    let answer = summary_says(
        &c,
        wide,
        "PartitionNodeLimit",
        "It can never fit in main: it needs 2 nodes, and only 1 is open to it.",
    );
    assert_eq!(answer["never"], true);
}

#[test]
fn the_pause_after_a_requeue_is_not_a_hold() {
    let c = Cluster::builder().start();
    let job = c.running("alice", "--requeue");
    wait_until("the job to be launched", || {
        c.run(&format!("squeue -h -j {job} -o %M")).as_str() >= "0:02"
    });
    c.run(&format!("scontrol requeue {job}"));
    let answer = why(&c, job, "BeginTime", |answer| {
        answer["job"]["state"] == "PENDING" && answer["wait"]["total_seconds"].as_u64() >= Some(3)
    });
    assert_eq!(answer["wait"]["held_seconds"], 0, "{answer}");
    assert_says(
        &c,
        &format!("why {job}"),
        "It was requeued, and Slurm makes a requeued job pause.",
    );
}

#[test]
fn a_failed_prolog_is_not_blamed_on_the_owner() {
    let c = Cluster::builder()
        .script("prolog", "exit 1")
        .conf("Prolog=$SANDBOX/prolog")
        .start();
    let job = c.user("alice").sbatch(&format!("--requeue {SLEEP}"));
    wait_eq(
        "Slurm to hold the job",
        || c.run(&format!("squeue -h -j {job} -o '%T %r'")),
        "PENDING launch failed requeued held",
    );
    let answer = summary_says(&c, job, "JobLaunchFailure", "Its launch failed");
    assert_eq!(answer["obstacles"][0]["kind"], "held");
    assert_eq!(diagnosis(&c, "main")["ready_jobs"], 0);

    // Its owner's own hold, afterwards, is told as such.
    c.user("alice")
        .run(&format!("scontrol release {job}; scontrol hold {job}"));
    summary_says(&c, job, "JobHeldUser", "until its owner runs");
}
