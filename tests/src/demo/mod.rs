//! The site that `make demo` shows: a real cluster, "demo", and a made-up year of another, "synthetic".

pub mod past;
pub mod workload;

use crate::Cluster;

const SLURM: &str = "
    ClusterName=demo
    DefMemPerCPU=1000
    Licenses=matlab:2
    PreemptType=preempt/partition_prio
    PreemptMode=REQUEUE
    PriorityWeightFairshare=1000
    PriorityWeightAge=1000
    PriorityCalcPeriod=1
    AccountingStorageEnforce=limits
    SchedulerParameters=batch_sched_delay=0,bf_interval=5
    ResumeProgram=$SANDBOX/resume
    SuspendProgram=$SANDBOX/suspend
    ResumeTimeout=180
    SuspendTimeout=10";

/// To create a cloud node is to start its slurmd. slurmctld closes the standard streams, which slurmd needs.
const RESUME: &str = r#"exec </dev/null >>"$SANDBOX/resume.log" 2>&1
spulse notify quota 2
sleep 8
for node in $(scontrol show hostnames "$1"); do
    scontrol update NodeName="$node" NodeAddr=127.0.0.1
    SANDBOX_HOST=$node slurmd -b -N "$node"
done"#;

const SUSPEND: &str = r#"for node in $(scontrol show hostnames "$1"); do
    read -r pid <"$SANDBOX/$node.pid" && rm "$SANDBOX/$node.pid" && kill "$pid"
done"#;

const SPULSE: &str = "
    [cloud]
    max_hourly_cost = 40
    prices = [{ nodes = 'gpu*', hourly = 11.6 }, { nodes = 'cloud*', hourly = 1.36 }, { hourly = 0.68 }]

    [[reports.price]]
    cpu_hour = 0.02

    [[reports.price]]
    partition = 'gpu'
    cpu_hour = 0.01
    gpu_hour = 1.5";

/// Starts the cluster, with no job yet, and imports that many made-up attempts.
pub fn start(synthetic_attempts: u64) -> Cluster {
    let past = past::generate(synthetic_attempts);
    let cluster = Cluster::builder()
        .accounting()
        .spank()
        .nodes("cpu", 4, "CPUs=16 RealMemory=64000 Features=avx512,ib")
        .nodes("gpu", 2, "CPUs=8 RealMemory=128000 Gres=gpu:a100:4")
        .nodes("cloud", 2, "CPUs=8 RealMemory=32000 State=CLOUD")
        .partition(
            "batch",
            "Nodes=cpu[1-4] Default=YES PriorityTier=2 DefaultTime=5",
        )
        .partition("gpu", "Nodes=gpu[1-2] DefaultTime=5")
        .partition(
            "scavenge",
            "Nodes=cpu[1-4] PriorityTier=1 PreemptMode=REQUEUE DefaultTime=5",
        )
        .partition("burst", "Nodes=cloud[1-2] DefaultTime=5 SuspendTime=40")
        .conf(SLURM)
        .script("resume", RESUME)
        .script("suspend", SUSPEND)
        .file("spulse.toml", &past.settings)
        .file("spulse.toml", SPULSE)
        .file("divisions.csv", &past.hierarchy)
        .file(
            "divisions.csv",
            "physics,Live demo,Physics\nbiology,Live demo,Biology\nvision,Live demo,Vision",
        )
        .stopped("slurmctld")
        .stopped("cloud1")
        .stopped("cloud2")
        .start();
    cluster.run(
        "sacctmgr -i add account physics fairshare=3; sacctmgr -i add account biology,vision
         sacctmgr -i add user alice,ann.lee account=physics; sacctmgr -i add user bob,ann.wu account=biology
         sacctmgr -i add user carol account=vision; sacctmgr -i add user dave account=vision MaxJobs=2",
    );
    cluster.start("slurmctld");
    cluster.write("synthetic.sacct", past.sacct);
    cluster.run("spulse import --timezone UTC $SANDBOX/synthetic.sacct");
    cluster.wait_metric("slurm_nodes_idle", &[], 8.0);
    cluster
}
