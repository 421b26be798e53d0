//! A name service that hangs holds up no event, and does not make a healthy controller look hung.

use spulse_tests::{Cluster, SLEEP, wait_eq, wait_until};

#[test]
fn a_stalled_name_service_delays_only_new_names() {
    let c = Cluster::builder().start();
    let user_of = |job: u32| c.json(&format!("jobs -j {job}"))[0]["user"].clone();
    let held = format!("--hold {SLEEP}");
    let of_alice = c.user("alice").sbatch(&held);
    wait_eq("alice's job", || user_of(of_alice), "alice");

    c.write("passwd.stall", "");
    let of_bob = c.user("bob").sbatch(&held);
    wait_eq("bob's job", || user_of(of_bob), c.uid("bob").to_string());
    let later = c.user("alice").sbatch(&held);
    wait_eq("alice's next job", || user_of(later), "alice");
    c.run(&format!("scancel {of_alice}"));
    c.wait_metric("slurm_jobs_ended_total", &[("state", "CANCELLED")], 1.0);

    // Statistics name each caller, bob among them. Three rounds of them take longer than a hang takes to show.
    let statistics_calls = || {
        let metrics = c.metrics();
        assert_eq!(metrics.sum("spulse_controller_up", &[]), 1.0);
        metrics.sum(
            "slurm_rpc_calls_total",
            &[("operation", "REQUEST_STATS_INFO")],
        )
    };
    let before = statistics_calls();
    wait_until("statistics to go on", || statistics_calls() >= before + 3.0);
    assert!(
        c.run("spulse status")
            .contains("the name service does not answer")
    );

    c.run("rm ../passwd.stall");
    wait_eq("bob's name", || user_of(of_bob), "bob");
    wait_until("the trouble to end", || {
        !c.run("spulse status").contains("name service")
    });
}
