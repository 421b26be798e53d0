//! slurmctld under valgrind, with a workload that reaches every reader.

use spulse_tests::{Cluster, SLEEP};

use crate::plugin_safety::wait_ends;

#[test]
#[ignore = "make test-valgrind"]
fn no_error_or_leak_is_ours() {
    // slurmctld closes every possible descriptor as it starts, which takes long under valgrind.
    let valgrind = "prlimit --nofile=4096 valgrind --log-file=$SANDBOX/valgrind.%p --leak-check=full --show-leak-kinds=definite \
                    --num-callers=40 --fair-sched=yes --child-silent-after-fork=no";
    let c = Cluster::builder()
        .accounting()
        .nodes("n", 2, "CPUs=4 Gres=gpu:a100:2")
        .conf("Licenses=matlab:4\nMinJobAge=2");
    let c = c
        .conf("SchedulerParameters=batch_sched_delay=0,sched_interval=2,bf_interval=2")
        .wrap("slurmctld", valgrind)
        .start();
    c.run(
        "sacctmgr -i add account lab GrpTRESMins=cpu=9000; sacctmgr -i add user alice account=lab",
    );
    c.run("sacctmgr -i add coordinator account=lab names=alice");
    c.run("scontrol create reservation users=bob nodes=n2 start=now+2days duration=60 flags=maint");
    let wide = c.running("alice", "-N2 --gpus-per-node=1 --licenses=matlab --time=60");
    c.user("alice").sbatch("--array=1-6%2 --time=1 --wrap true");
    c.user("alice")
        .sbatch(&format!("--time=9 --dependency=afterok:{wide} {SLEEP}"));
    c.user("alice")
        .sbatch(&format!("--time=9 --exclusive --array=1-3 {SLEEP}"));
    c.wait_metric("slurm_jobs_ended_total", &[("state", "COMPLETED")], 6.0);
    c.run(&format!(
        "scontrol suspend {wide}; scontrol resume {wide}; scontrol requeuehold {wide}"
    ));
    c.wait_job(wide, "PENDING");
    c.restart("spulse");
    c.run("scontrol update nodename=n2 state=drain reason=fan; scancel --user alice");
    wait_ends(&c, 6, 5);
    c.wait_metric("spulse_plugin_layout_ok", &[], 1.0);
    assert_eq!(c.stop("slurmctld"), 0);

    // Each finding is a paragraph with a stack. Slurm has findings of its own, with none of our frames.
    let log = c.run("sed 's/^==[0-9]*== *//' $SANDBOX/valgrind.*");
    assert!(log.contains("ERROR SUMMARY"));
    let ours =
        |finding: &&str| finding.contains("jobcomp_spulse.so") || finding.contains("spulse::");
    let findings: Vec<_> = log.split("\n\n").filter(ours).collect();
    assert!(findings.is_empty(), "{}", findings.join("\n\n"));
}
