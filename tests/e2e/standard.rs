//! One cluster is driven into every state that the standard metrics know, and all of them, and the
//! CLI, are compared with Slurm's own commands.

use std::collections::BTreeSet;

use serde_json::Value;
use spulse_tests::{Cluster, SLEEP, artifacts, wait_eq};

use crate::oracle::{self, rows, sorted};

#[test]
fn every_standard_family_agrees_with_slurm() {
    let c = cluster();
    // Slurm looks for expired jobs only twice a minute, so this goes first.
    let expired = c.running("dave", "-p cpu -w a2 -t 10");
    c.run(&format!("scontrol update job {expired} EndTime=now+1"));
    stage_jobs(&c);
    stage_scheduling(&c);
    stage_nodes(&c);

    // Nobody has run sinfo yet, which would refresh the figures that slurmctld caches for nodes.
    c.wait_metric("slurm_node_cpu_alloc", &[("node", "b1")], 3.0);
    c.wait_metric(
        "slurm_node_mem_alloc",
        &[("node", "g1"), ("status", "mixed")],
        700.0,
    );
    c.wait_job(expired, "TIMEOUT");
    c.wait_node("planned1", "planned");

    let metrics = oracle::assert_state_agrees(&c);
    oracle::assert_statistics_agree(&c);
    assert_cli_agrees(&c);

    // Agreeing on nothing would prove nothing. No Slurm that we support has the state ERROR.
    let families = oracle::standard_families();
    assert_eq!(families.len(), 75);
    let later = c.metrics();
    let may_be_zero = ["_nodes_err", "_dbd_queue_size", "_cycle_per_minute"];
    let unstaged: Vec<_> = families
        .iter()
        .filter(|name| metrics.sum(name, &[]) + later.sum(name, &[]) == 0.0)
        .filter(|name| !may_be_zero.iter().any(|end| name.ends_with(end)))
        .collect();
    assert_eq!(unstaged, [""; 0]);
    for account in ["science", "physics", "quantum"] {
        assert!(metrics.get("slurm_account_fairshare", &[("account", account)]) > Some(0.0));
    }
    assert!(metrics.sum("slurm_jobs_ended_total", &[("state", "REQUEUED")]) >= 1.0);

    // And back: what is released, resumed or removed must not linger.
    // squeue files a job that was cancelled while it waited for several partitions under the first. We and sacct don't.
    c.run("scontrol update job $(squeue -h -t PD -p gpu -o %i) Partition=gpu");
    // `scancel -u` wipes a pending array's list of tasks, and squeue then shows them as one job. We count each.
    c.run(r"scancel $(squeue -h -t PD -o %i | sed -n 's/_\[.*//p')");
    c.run("rm ../hold-epilog; scancel -u alice; scancel -u bob; scancel -u carol");
    c.run("scontrol delete ReservationName=later; scontrol update NodeName=d1 State=RESUME");
    c.wait_metric("slurm_user_jobs_running", &[("user", "alice")], 0.0);
    oracle::assert_state_agrees(&c);
}

fn cluster() -> Cluster {
    let mut builder = Cluster::builder()
        .accounting()
        .nodes("a", 2, "CPUs=16 Features=ib,avx")
        .node("g1", "CPUs=8 Gres=gpu:a100:4")
        .node("g2", "Gres=gpu:2")
        .nodes("b", 1, "")
        .node("planned1", "")
        .node("p1", "CPUs=1")
        .nodes("f", 2, "")
        .nodes("d", 1, "")
        .nodes("e", 1, "")
        .nodes("r", 3, "")
        .phantom_nodes("off", 2, "CPUs=8")
        .phantom_nodes("cloud", 2, "CPUs=2 State=CLOUD")
        .phantom_nodes("future", 1, "State=FUTURE")
        .partition("cpu", "Nodes=a[1-2] Default=YES")
        .partition("gpu", "Nodes=g[1-2]")
        .partition("wide", "Nodes=b1,planned1")
        .partition("low", "Nodes=p1 PriorityTier=1 PreemptMode=CANCEL")
        .partition("high", "Nodes=p1 PriorityTier=2")
        .partition(
            "secret",
            "Nodes=a2,f[1-2],d1,e1,r[1-3],off[1-2],future1 Hidden=YES",
        )
        .partition("cloud", "Nodes=cloud[1-2] SuspendTime=3000")
        .conf(
            "PreemptType=preempt/partition_prio
             PreemptMode=CANCEL
             ReturnToService=0
             PriorityWeightFairshare=1000
             ResumeProgram=/bin/true
             SuspendProgram=/bin/true
             RebootProgram=/bin/true
             ResumeTimeout=3000
             Epilog=$SANDBOX/epilog",
        )
        .file("hold-epilog", "")
        .script(
            "epilog",
            "while [ $SLURMD_NODENAME = e1 -a -e $SANDBOX/hold-epilog ]; do sleep 1; done",
        );
    if artifacts::slurm_release() < (23, 2) {
        builder = builder.conf("PrivateData=cloud");
    }
    let c = builder.stopped("slurmctld").start();
    // slurmctld computes fair share as it starts, and then only every few minutes. With no
    // usage yet, only a share of 0 ranks one user below another.
    c.run(
        "sacctmgr -i add account science fairshare=3; sacctmgr -i add account arts,empty fairshare=0
         sacctmgr -i add account physics parent=science; sacctmgr -i add account quantum parent=physics
         sacctmgr -i add user alice account=quantum; sacctmgr -i add user bob account=physics fairshare=0
         sacctmgr -i add user carol account=science; sacctmgr -i add user dave account=arts",
    );
    c.start("slurmctld");
    c.wait_connected();
    c.wait_metric("slurm_nodes_idle", &[], 16.0);
    c
}

fn stage_jobs(c: &Cluster) {
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|user| c.user(user));
    alice.sbatch(&format!("-w a1 --array=1-7%2 -c2 {SLEEP}"));
    bob.sbatch(&format!(
        "{SLEEP} -p cpu -w a1 -n2 : -p gpu --gres=gpu:a100:1 -c1 --mem=200"
    ));
    c.running("carol", "-p gpu -w g1 --gpus=2 --mem=500");
    let held = alice.sbatch(&format!("--hold -p gpu,cpu -n3 {SLEEP}"));
    c.run(&format!(
        "scontrol hold {}",
        carol.sbatch(&format!("--begin=now+1hour {SLEEP}"))
    ));
    bob.sbatch(&format!("--dependency=afterok:{held} {SLEEP}"));
    bob.sbatch(&format!(
        "--begin=now+1hour -N2 --ntasks-per-node=3 {SLEEP}"
    ));
    carol.sbatch(&format!("-p cloud -w cloud1 {SLEEP}"));
    alice.sbatch("--wrap true");
    bob.sbatch("-n2 --wrap false");
    carol.sbatch("-p secret -w e1 --wrap true");
    c.run(&format!("scancel {}", c.running("alice", "-w a2")));
    c.run(&format!(
        "scontrol suspend {}",
        c.running("bob", "-w a2 -n2")
    ));
    c.run(&format!(
        "scontrol requeuehold {}",
        c.running("carol", "-w a2")
    ));
}

fn stage_scheduling(c: &Cluster) {
    let victim = c.running("dave", "-p low");
    c.running("alice", "-p high");
    c.wait_job(victim, "PREEMPTED");

    // The wide job must wait an hour, so only backfill may start the short one behind it.
    c.running("bob", "-p wide -w b1 -n2 -t 60");
    c.user("bob")
        .sbatch(&format!("-p wide -N2 --exclusive -t 60 {SLEEP}"));
    c.running("bob", "-p wide -w b1 -t 20 --nice=100");
}

fn stage_nodes(c: &Cluster) {
    let lost = c.running("dave", "-p secret -w f1 --no-requeue");
    c.run(
        "scontrol update NodeName=f1 State=DOWN Reason='power supply'
         scontrol update NodeName=f2 State=FAIL Reason=memory
         scontrol update NodeName=d1,g2 State=DRAIN Reason=firmware
         scontrol create reservation Reservation=course Users=alice,bob Nodes=r1 Start=now Duration=60
         scontrol create reservation Reservation=repair Users=root Nodes=r2 Start=now Duration=60 Flags=MAINT
         scontrol create reservation Reservation=later Accounts=arts Partition=cpu NodeCnt=1 \
             Start=now+800days Duration=60 Flags=IGNORE_JOBS
         scontrol reboot r3",
    );
    c.wait_job(lost, "NODE_FAIL");
}

fn assert_cli_agrees(c: &Cluster) {
    let cells = |arguments: &str, keys: &[&str]| -> BTreeSet<Vec<String>> {
        let cell = |value: &Value| match value {
            Value::String(text) => text.clone(),
            Value::Array(list) => Vec::from_iter(list.iter().filter_map(Value::as_str)).join(","),
            other => other.to_string(),
        };
        let list = c.json(arguments);
        let rows = list
            .as_array()
            .unwrap_or_else(|| panic!("not a list: {list}"));
        rows.iter()
            .map(|row| keys.iter().map(|key| cell(&row[key])).collect())
            .collect()
    };
    for filter in [
        "",
        "-t all",
        "-u alice,bob",
        "-p gpu",
        "-t PD",
        "-t running -A physics",
    ] {
        let squeue = format!("squeue -h -a {filter} -o '%i|%P|%u|%a|%T|%C|%D|%N|%j'");
        let keys = [
            "id",
            "partition",
            "user",
            "account",
            "state",
            "cpus",
            "nodes",
            "node_list",
            "name",
        ];
        let theirs: BTreeSet<_> = rows::<9>(c, &squeue)
            .into_iter()
            .map(|mut row| {
                row[1] = sorted(&row[1]);
                row.to_vec()
            })
            .collect();
        assert!(!theirs.is_empty(), "no job for `{filter}`");
        wait_eq(
            &format!("spulse jobs {filter}"),
            || cells(&format!("jobs {filter}"), &keys),
            theirs,
        );
    }
    spulse_tests::eventually("spulse nodes", || {
        let ours = cells("nodes", &["name", "status"]);
        let theirs = rows::<2>(c, "sinfo -h -a -N -o '%N|%T'")
            .into_iter()
            .map(Vec::from)
            .collect();
        if ours == theirs {
            Ok(())
        } else {
            Err(format!("ours {ours:?}, sinfo's {theirs:?}"))
        }
    });
}
