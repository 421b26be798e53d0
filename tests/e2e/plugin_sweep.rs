//! The sweep finds every job, however Slurm numbers and moves its records.

use std::collections::{BTreeMap, BTreeSet};

use spulse_proto::ingest::{Gone, event::Kind, gone::Row};
use spulse_tests::{Cluster, SLEEP, wait_eq};

use crate::plugin_peer::{Manner, Peer};

/// Waits until Spulse counts as many waiting jobs as squeue, and that is `expected`.
#[track_caller]
fn wait_pending(c: &Cluster, expected: u32) {
    wait_eq(
        "squeue",
        || c.run("squeue -h -r -t pending | wc -l"),
        expected.to_string(),
    );
    c.wait_metric("slurm_queue_pending", &[], expected.into());
}

#[test]
fn follows_array_tasks_and_jumps_in_ids() {
    let c = Cluster::builder()
        .node("n1", "CPUs=2 Gres=gpu:a100:2")
        .conf("FirstJobId=1000\nMaxJobId=1100")
        .start();
    let array = c
        .user("alice")
        .sbatch(&format!("--array=1-10 --gpus=1 {SLEEP}"));
    c.wait_metric("slurm_queue_running", &[("user", "alice")], 2.0);
    c.wait_metric("slurm_gpus_alloc", &[], 2.0);
    c.wait_metric("slurm_node_cpu_alloc", &[("node", "n1")], 2.0);
    wait_pending(&c, 8);

    // No hook reports this.
    c.run(&format!("scancel {array}_[5-7]"));
    wait_pending(&c, 5);

    // Each of these uses up an id, further than the search looks ahead.
    c.run("for n in $(seq 80); do sbatch --test-only --wrap true 2>/dev/null; done");
    let far = c.user("bob").sbatch(&format!("--hold {SLEEP}"));
    assert!(far > array + 80);
    wait_pending(&c, 6);

    // The ids wrap around.
    c.run("for n in $(seq 25); do sbatch --test-only --wrap true 2>/dev/null; done");
    let wrapped = c
        .user("bob")
        .sbatch(&format!("--hold --job-name=before {SLEEP}"));
    assert!(wrapped < far);
    wait_pending(&c, 7);

    // Slurm gives the new name the old one's address.
    c.run(&format!("scontrol update job {wrapped} name=after1"));
    wait_eq(
        "the new name",
        || {
            c.json(&format!("job {wrapped}"))
                .to_string()
                .contains("after1")
        },
        true,
    );

    c.run("scancel --user alice; scancel --user bob");
    wait_pending(&c, 0);
    c.wait_metric("slurm_jobs_ended_total", &[("state", "CANCELLED")], 12.0);
    c.wait_metric("spulse_plugin_errors_total", &[], 0.0);
    c.wait_metric("spulse_plugin_layout_ok", &[], 1.0);
}

#[test]
fn gpus_in_use_are_not_counted_again_after_a_restart() {
    let c = Cluster::builder()
        .node("n1", "Gres=gpu:a100:2,gpu:t4:2")
        .start();
    c.running("alice", "--gres=gpu:a100:1");
    c.running("alice", "--gres=gpu:t4:1");
    c.restart("slurmctld");
    c.wait_node("n1", "mixed");
    c.run("scontrol update nodename=n1 state=drain reason=marker");
    c.wait_metric("slurm_nodes_drain", &[], 1.0);
    let metrics = c.metrics();
    assert_eq!(
        ["a100", "t4"].map(|kind| metrics.sum("slurm_node_gres_used", &[("type", kind)])),
        [1.0, 1.0]
    );
}

#[test]
#[ignore = "make test-faults"]
fn follows_more_associations_users_and_qos_than_fit_one_slice() {
    let c = Cluster::builder().accounting().stopped("spulse").start();
    let peer = Peer::start(&c, Manner::Honest);
    let agrees = || {
        let lines = |line| {
            c.run(line)
                .lines()
                .map(String::from)
                .collect::<BTreeSet<_>>()
        };
        let operators =
            lines("sacctmgr -nP list user format=user,adminlevel | sed -n '/|None/!s/|.*//p'");
        let slurms = [
            lines("sacctmgr -nP list assoc format=id"),
            operators,
            lines("sacctmgr -nP list qos format=name"),
        ];
        let ours = || {
            let (mut associations, mut qos) = (BTreeMap::new(), BTreeSet::new());
            for event in peer.events() {
                match event {
                    Kind::Association(row) => drop(associations.insert(row.id, row)),
                    Kind::Gone(Gone {
                        row: Some(Row::AssociationId(id)),
                    }) => drop(associations.remove(&id)),
                    Kind::Qos(row) => drop(qos.insert(row.name)),
                    Kind::Gone(Gone {
                        row: Some(Row::Qos(name)),
                    }) => drop(qos.remove(&name)),
                    _ => {}
                }
            }
            let operators = associations
                .values()
                .filter(|row| row.operator)
                .map(|row| row.user.clone())
                .collect();
            [
                associations.keys().map(u32::to_string).collect(),
                operators,
                qos,
            ]
        };
        wait_eq("associations, operators and QOS", ours, slurms);
    };
    let list = |prefix: &str, count: u32| {
        (1..=count)
            .map(|n| format!("{prefix}{n}"))
            .collect::<Vec<_>>()
            .join(",")
    };
    let (accounts, users, qos) = (list("a", 4), list("u", 260), list("q", 100));
    c.run(&format!(
        "sacctmgr -i add account {accounts}; sacctmgr -i add qos {qos}"
    ));
    c.run(&format!("sacctmgr -i add user {users} account={accounts}"));
    c.run("sacctmgr -i modify user u1,u260 set adminlevel=operator");
    agrees();
    c.run("sacctmgr -i delete user u7; sacctmgr -i add user late account=a1; sacctmgr -i delete qos q50");
    c.run("sacctmgr -i modify user u260 set adminlevel=none");
    agrees();
}
