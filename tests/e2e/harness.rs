//! The harness keeps its own promises.

use std::path::Path;

use spulse_tests::{Cluster, wait_for};

#[test]
fn a_cluster_runs_jobs_on_loopback_and_leaves_nothing() {
    let c = Cluster::builder()
        .no_spulse()
        .backup()
        .nodes("n", 2, "Gres=gpu:a100:2")
        .start();
    let tasks = c
        .user("ann.lee")
        .run("srun -N2 --gpus-per-node=1 sh -c 'id -un; echo $SLURMD_NODENAME' | sort");
    assert_eq!(tasks, "ann.lee\nann.lee\nn1\nn2");

    c.user("bob")
        .sbatch("--wrap 'setsid sleep 600 & echo $! >orphan; sleep 600'");
    let orphan: i32 = wait_for("the job's orphan", || {
        c.read("work/orphan").trim().parse().ok()
    });
    let mut pids = ["munged", "slurmctld", "backup", "n1", "n2"]
        .map(|name| c.pid(name))
        .to_vec();

    let listeners = c.run("ss -Hltnp");
    for pid in &pids[1..] {
        let own: Vec<_> = listeners
            .lines()
            .filter(|l| l.contains(&format!("pid={pid},")))
            .collect();
        assert!(
            !own.is_empty() && own.iter().all(|line| line.contains(" 127.0.0.")),
            "{own:?}"
        );
    }

    pids.push(orphan);
    let dir = c.path("");
    drop(c);
    pids.retain(|pid| Path::new(&format!("/proc/{pid}")).exists());
    assert_eq!(pids, [0; 0]);
    assert!(!dir.exists());
}

#[test]
fn accounting_and_restarts_work() {
    let c = Cluster::builder()
        .no_spulse()
        .accounting()
        .phantom_nodes("p", 100, "CPUs=8")
        .node("n1", "")
        .start();
    c.run("sacctmgr -i add account physics; sacctmgr -i add user alice account=physics");
    let job = c.user("alice").sbatch("--wrap true");
    c.wait_job(job, "COMPLETED");
    assert_eq!(c.stop("slurmctld"), 0);
    c.start("slurmctld");
    assert_eq!(c.run("squeue -h -t all -o '%u %a'"), "alice physics");
    assert_eq!(c.run("sinfo -h -o %D"), "101");
}
