//! A seeded mix of awkward requests and interventions on awkward nodes, with Slurm's commands as the judge.

use spulse_tests::{Cluster, SLEEP, USERS};

use crate::oracle::{assert_state_agrees, rows};

const REQUESTS: &[&str] = &[
    "-n1",
    "-n3 -c3",
    "-N2 --ntasks-per-node=3",
    "-N1-3 -n4",
    "--exclusive",
    "--mem=0",
    "--mem-per-cpu=300 -n2",
    "--hint=nomultithread -n2",
    "--overcommit -n9 -N1",
    "--mincpus=3",
    "--gpus=2 --cpus-per-gpu=2",
    "--gpus-per-node=1 --mem-per-gpu=500",
    "--gres=shard:1",
    "--array=1-9:2%2",
    "--array=0-3 -c2 --hold",
    "-p shared -n2",
    "-p shared --exclusive",
    "-n1 : -n2",
];

/// `$PENDING` and `$RUNNING` are some job in that state, and `$NODE` some node. Slurm may refuse any of these.
/// No job is resumed: it may then share cores, and sinfo calls them idle once either job has ended.
const ACTIONS: &[&str] = &[
    "scancel $RUNNING",
    "scancel $RUNNING",
    "scancel $PENDING",
    "scontrol hold $PENDING",
    "scontrol release $PENDING",
    "scontrol update job $PENDING NumCPUs=2",
    "scontrol update job $PENDING Partition=shared",
    "scontrol update job $RUNNING NumNodes=1",
    "scontrol requeue $RUNNING",
    "scontrol suspend $RUNNING",
    "scontrol update NodeName=$NODE State=DRAIN Reason=test",
    "scontrol update NodeName=$NODE State=FAIL Reason=test",
    "scontrol update NodeName=$NODE State=DOWN Reason=test",
    "scontrol update NodeName=ALL State=RESUME",
    "scontrol update NodeName=$NODE AvailableFeatures=z,a ActiveFeatures=z,a",
];

const NODES: [(&str, &str); 4] = [
    ("threads", "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2"),
    ("reserved", "Sockets=1 CoresPerSocket=8 CoreSpecCount=1"),
    ("gpus", "CPUs=12 Gres=gpu:a100:4,shard:8"),
    ("small", "CPUs=4 RealMemory=1000"),
];

#[test]
#[ignore = "make test-shuffle: which jobs it picks depends on Slurm's timing, so no two runs are alike"]
fn a_shuffled_workload_agrees_with_slurm() {
    let seed = std::env::var("SPULSE_TEST_SEED").map_or(1, |text| text.parse().expect("a number"));
    let mut random = fastrand::Rng::with_seed(seed);
    let builder = NODES
        .iter()
        .fold(Cluster::builder(), |builder, (name, settings)| {
            builder.node(name, settings)
        });
    let c = builder
        .partition("main", "Nodes=ALL Default=YES")
        .partition("shared", "Nodes=small,threads OverSubscribe=FORCE:2")
        .conf("MinJobAge=0")
        .start();
    c.wait_connected();

    let mut earlier = c.metrics();
    for _ in 0..4 {
        for _ in 0..7 {
            let (user, request) = (
                random.choice(USERS).unwrap(),
                random.choice(REQUESTS).unwrap(),
            );
            println!("{user}: sbatch {request}");
            c.user(user).try_run(&format!("sbatch {SLEEP} {request}"));
        }
        assert_state_agrees(&c);
        for _ in 0..6 {
            let mut action = random
                .choice(ACTIONS)
                .unwrap()
                .replace("$NODE", random.choice(NODES).unwrap().0);
            for state in ["PENDING", "RUNNING"] {
                let (jobs, pick) = (
                    rows::<1>(&c, &format!("squeue -h -r -t {state} -o %i")),
                    random.usize(..),
                );
                let job = jobs.get(pick % jobs.len().max(1)).map_or("0", |[id]| id);
                action = action.replace(&format!("${state}"), job);
            }
            println!("{action}");
            c.try_run(&action);
        }
        let metrics = assert_state_agrees(&c);
        metrics.assert_no_counter_fell_since(&earlier);
        earlier = metrics;
    }
}
