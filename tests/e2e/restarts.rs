//! Either side may start first, and neither's restart loses state or lowers a counter.

mod clocks;

use spulse_tests::{Cluster, SLEEP, wait_until};

use crate::oracle::{assert_state_agrees, assert_statistics_agree};

const COMPLETED: &[(&str, &str)] = &[("state", "COMPLETED")];

#[test]
fn the_aggregator_may_start_late_and_keeps_its_state_without_slurm() {
    let c = Cluster::builder().stopped("spulse").start();
    c.running("alice", "-n2");
    c.user("bob").sbatch(&format!("--hold --array=1-5 {SLEEP}"));
    c.run("srun true");
    c.start("spulse");
    c.wait_metric("slurm_jobs_ended_total", COMPLETED, 1.0);
    assert_state_agrees(&c);

    // With slurmctld gone, only the store can bring anything back.
    c.stop("slurmctld");
    let (before, jobs) = (
        c.metrics(),
        c.run("spulse jobs --format csv | cut -d, -f1-6"),
    );
    for gracefully in [false, true] {
        if gracefully {
            assert_eq!(c.stop("spulse"), 0);
        } else {
            c.kill("spulse");
        }
        c.start("spulse");
        let after = c.metrics();
        after.assert_no_counter_fell_since(&before);
        for family in [
            "slurm_queue_pending",
            "slurm_cores_running",
            "slurm_node_cpu_alloc",
            "slurm_jobs_ended_total",
        ] {
            assert!(before.sum(family, &[]) > 0.0, "{family}");
            assert_eq!(after.select(family, &[]), before.select(family, &[]));
        }
        assert_eq!(c.run("spulse jobs --format csv | cut -d, -f1-6"), jobs);
    }

    c.start("slurmctld");
    c.run("srun true");
    c.wait_metric("slurm_jobs_ended_total", COMPLETED, 2.0);
    assert_eq!(
        assert_state_agrees(&c).sum("slurm_jobs_submitted_total", &[]),
        8.0
    );
}

#[test]
fn the_plugin_may_be_switched_on_in_a_busy_cluster() {
    let c = Cluster::builder().build();
    let with_plugin = c.read("slurm.conf");
    c.run("sed -i /^JobComp/d $SLURM_CONF");
    c.boot();
    c.running("alice", "-n3");
    c.user("bob").sbatch(&format!("--array=1-4 -n2 {SLEEP}"));
    assert_eq!(c.metrics().sum("slurm_queue_running", &[]), 0.0);

    c.write("slurm.conf", with_plugin);
    c.restart("slurmctld");
    c.wait_metric("slurm_node_cpu_alloc", &[], 3.0);
    assert_eq!(assert_state_agrees(&c).sum("slurm_queue_pending", &[]), 4.0);
}

#[test]
fn no_counter_falls_when_slurm_zeroes_its_own() {
    let c = Cluster::builder().start();
    let calls = |user| {
        c.metrics()
            .sum("slurm_user_rpc_calls_total", &[("user", user)])
    };
    c.user("ann.wu").run("scontrol ping; scontrol ping");
    c.wait_metric("slurm_user_rpc_stats", &[("user", "ann.wu")], 2.0);

    let mut pings = 0.0;
    let resets: [&dyn Fn(); 4] = [
        &|| drop(c.run("sdiag -r")),
        &|| drop(c.run("scontrol reconfigure")),
        &|| c.restart("slurmctld"),
        &|| {},
    ];
    for reset in resets {
        c.run("srun true");
        c.user("ann.lee")
            .run("scontrol ping; scontrol ping; scontrol ping");
        pings += 3.0;
        wait_until("the pings to be counted", || calls("ann.lee") >= pings);
        assert_statistics_agree(&c);
        assert_eq!([calls("ann.lee"), calls("ann.wu")], [pings, 2.0]);

        let before = c.metrics();
        reset();
        assert_statistics_agree(&c);
        c.metrics().assert_no_counter_fell_since(&before);
    }
    c.wait_metric("slurm_jobs_ended_total", COMPLETED, 4.0);
}
