//! Cloud nodes with real resume and suspend scripts.

use spulse_tests::{Cluster, SLEEP, Sandbox, Signal, artifacts, wait_until};

/// The provider has room for c1 alone. The script leaves a mark, on which the test starts that node's slurmd.
const RESUME: &str = r#"set -e
spulse notify quota 1
for node in $(scontrol show hostnames "$1"); do
  if [ "$node" = c1 ]; then touch "$SANDBOX/c1.on"
  else spulse notify cloud-error --operation create --nodes "$node" --quota --message 'no room'
  fi
done"#;

const PRICES: &str = "[cloud]
[[cloud.prices]]
feature = 'big'
hourly = 7200
[[cloud.prices]]
nodes = 'c*'
hourly = 3600";

#[test]
fn cloud_nodes_boot_work_idle_and_fail() {
    let mut builder = Cluster::builder()
        .node("c1", "State=CLOUD")
        .node("c2", "State=CLOUD Features=big")
        .stopped("c1")
        .stopped("c2")
        .wrap("c1", "sh -c 'exec \"$@\" -b' --")
        .partition("good", "Nodes=c1 Default=YES ResumeTimeout=600")
        .partition("bad", "Nodes=c2 ResumeTimeout=5")
        .script("resume", RESUME)
        .script("suspend", r#"touch "$SANDBOX/$1.off""#)
        .conf("ResumeProgram=$SANDBOX/resume\nSuspendProgram=$SANDBOX/suspend\nSuspendTime=3000\nSuspendTimeout=2")
        .file("spulse.toml", PRICES);
    if artifacts::slurm_release() >= (23, 2) {
        builder = builder.conf("SlurmctldParameters=power_save_interval=1");
    }
    let c = builder.start();
    let cloud = || c.json("cloud -N")[0].clone();
    c.wait_metric("slurm_nodes_max", &[("kind", "cloud")], 2.0);
    let off = c.metrics();
    assert_eq!(
        [
            "slurm_nodes_alive",
            "slurm_cost_hourly",
            "slurm_cost_hourly_max"
        ]
        .map(|name| off.get(name, &[])),
        [0.0, 0.0, 10_800.0].map(Some)
    );

    let job = c.sbatch(SLEEP);
    wait_until("the resume script", || c.path("c1.on").exists());
    c.wait_metric("slurm_nodes_booting", &[], 1.0);
    c.wait_metric("slurm_cost_hourly", &[], 3600.0);
    c.start("c1");
    c.wait_metric("slurm_nodes_allocated", &[], 1.0);
    c.wait_metric("slurm_node_boot_seconds_count", &[], 1.0);
    assert_eq!(c.metrics().get("slurm_node_idle_seconds", &[]), None);

    c.sbatch(&format!("-p bad --no-requeue {SLEEP}"));
    c.wait_metric("slurm_cloud_errors_total", &[("operation", "create")], 1.0);
    c.wait_metric("slurm_cloud_quota_wait", &[], 1.0);
    c.wait_metric("slurm_nodes_quota", &[], 1.0);
    assert_eq!(
        c.metrics().get("slurm_cost_hourly", &[]),
        Some(3600.0),
        "a node that was refused costs nothing"
    );
    c.run(&format!("scancel {job}"));
    wait_until("c1 to idle", || {
        c.metrics()
            .get("slurm_node_idle_seconds", &[("node", "c1")])
            >= Some(2.0)
    });
    c.wait_metric("slurm_node_boot_failures_total", &[], 1.0);
    wait_until("idling to cost", || {
        c.metrics().sum("slurm_cost_idle_total", &[]) > 0.0
    });
    let (now, idle) = (cloud(), c.metrics());
    assert_eq!(
        [
            &now["nodes"][0]["phase"],
            &now["nodes"][1]["phase"],
            &now["errors"][0]["message"]
        ],
        ["idle", "failed", "no room"]
    );
    assert!(now["nodes"][0]["uptime_seconds"].as_u64() >= now["nodes"][0]["idle_seconds"].as_u64());
    // c1 costs 1 a second.
    assert!(
        (idle.sum("slurm_cost_idle_total", &[]) - idle.sum("slurm_nodes_idle_seconds_total", &[]))
            .abs()
            < 1e-6
    );
    assert!(
        c.run("spulse cloud")
            .contains("1 of 2 alive, 0 allocated, 0 booting")
    );
    assert!(
        !c.user("alice")
            .run("spulse cloud; spulse notify quota 9")
            .contains("no room")
    );

    c.run("scontrol update NodeName=c1 State=POWER_DOWN");
    wait_until("the suspend script", || c.path("c1.off").exists());
    c.kill("c1");
    c.wait_metric("slurm_nodes_alive", &[], 0.0);
    let before = cloud();
    c.kill("spulse");
    c.write(
        "spulse.toml",
        PRICES
            .replace("[cloud]", "[cloud]\nmax_hourly_cost = 50")
            .replace("3600", "1"),
    );
    c.start("spulse");
    c.wait_metric("slurm_cost_hourly_max", &[], 50.0);
    let (after, last) = (cloud(), c.metrics());
    assert_eq!(
        [&after["cost"]["total"], &after["errors"]],
        [&before["cost"]["total"], &before["errors"]]
    );
    assert_eq!(
        [
            &after["quota"],
            &after["total_boot_failures"],
            &after["total_boots"]
        ],
        [1, 1, 1]
    );
    assert_eq!(
        ["slurm_node_idle_seconds", "slurm_node_uptime_seconds"].map(|name| last.get(name, &[])),
        [None; 2]
    );
    last.assert_no_counter_fell_since(&idle);
}

#[test]
fn notify_never_fails_or_stalls_a_script() {
    let sandbox = Sandbox::with_aggregator("");
    let says = |arguments: &str| sandbox.run(&format!("timeout 50 spulse notify {arguments} 2>&1"));
    assert!(says("quota 5").contains("name the cluster"));
    assert!(says("cloud-error --operation explode").contains("create, destroy, list"));
    assert!(says("").contains("Usage"));
    sandbox.signal("spulse", Signal::SIGSTOP);
    assert!(says("quota 5").contains("did not answer"));
    sandbox.kill("spulse");
    assert!(says("cloud-error --operation list").contains("cannot reach the daemon"));
}
