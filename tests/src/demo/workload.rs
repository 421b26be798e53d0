//! What the demo's users and administrator do. Jobs mostly sleep, so that a laptop can bear them.

use crate::Cluster;

/// Keeps one core busy for a second.
const SPIN: &str = r#"timeout 1 sh -c "while :; do :; done""#;

/// The seconds between submissions, the user, sbatch's options and the script.
const JOBS: &[(u64, &str, &str, &str)] = &[
    (
        23,
        "alice",
        "-J lattice -N2 --ntasks-per-node=8 -t 2",
        "srun -n2 sleep 25",
    ),
    (
        97,
        "ann.lee",
        "-J cosmology -N3 --exclusive -t 3",
        "sleep 30",
    ),
    (
        29,
        "bob",
        "-J align --array=1-12%4 -c2 -t 1",
        "$SPIN; sleep 6",
    ),
    (
        19,
        "carol",
        "-J train -p gpu --gpus=3 -c4 --mem=32G -t 2",
        "$SPIN; sleep 35",
    ),
    (13, "dave", "-J infer -p gpu --gpus=1 -t 1", "sleep 20"),
    (11, "ann.wu", "-J convert -t 1", "true"),
    (37, "ann.wu", "-J typo -t 1", "exit 2"),
    (41, "bob", "-J fit -L matlab --mem=24G -t 30", "sleep 45"),
    (
        53,
        "ann.lee",
        "-J sweep -p scavenge -n8 --requeue",
        "sleep 60",
    ),
    (
        61,
        "alice",
        "-J summary --dependency=singleton -t 1",
        "sleep 50",
    ),
    (
        89,
        "alice",
        "-J coupled -n4 -t 1 : -p gpu --gpus=1 -t 1",
        "sleep 15",
    ),
    (
        113,
        "carol",
        "-J render -p burst -n4 -t 2",
        "$SPIN; sleep 20",
    ),
    (181, "ann.wu", "-J overrun -t 1", "sleep 300"),
];

/// The seconds between repeats, the second within that period, the user and the command.
const ACTIONS: &[(u64, u64, &str, &str)] = &[
    (3, 0, "bob", "squeue --me"),
    (47, 46, "dave", "scancel --me --state=pending"),
    (
        240,
        30,
        "root",
        "scontrol update NodeName=cpu4 State=DRAIN Reason='replace a fan'",
    ),
    (
        240,
        90,
        "root",
        "scontrol update NodeName=cpu4 State=RESUME",
    ),
    (
        420,
        150,
        "root",
        "scontrol update NodeName=gpu2 State=DOWN Reason='GPU fell off the bus'",
    ),
    (
        420,
        190,
        "root",
        "scontrol update NodeName=gpu2 State=RESUME",
    ),
];

/// Submissions pause while this many jobs wait, so that the demo can run for days.
const QUEUE_LIMIT: usize = 60;

/// Fills the cluster, so that there is something to see at once.
pub fn begin(cluster: &Cluster) {
    cluster.run("scontrol create reservation Reservation=workshop Users=carol Nodes=gpu1 Start=now+1day Duration=120");
    cluster.user("bob").sbatch("-J on-hold --hold --wrap true");
    for job in JOBS.iter().chain(&JOBS[..5]) {
        cluster.user(job.1).run(&sbatch(job));
    }
}

/// A command may fail, since Ctrl-C reaches it too, and since people are free to meddle with the cluster.
pub fn step(cluster: &Cluster, second: u64) {
    let waiting = || {
        cluster
            .try_run("squeue -h -t pending -o %i")
            .stdout
            .split(|&byte| byte == b'\n')
            .count()
    };
    for job in JOBS
        .iter()
        .filter(|job| (second + 1).is_multiple_of(job.0) && waiting() < QUEUE_LIMIT)
    {
        cluster.user(job.1).try_run(&sbatch(job));
    }
    for (.., user, command) in ACTIONS
        .iter()
        .filter(|(period, moment, ..)| second % period == *moment)
    {
        cluster.user(user).try_run(command);
    }
}

fn sbatch((_, _, options, script): &(u64, &str, &str, &str)) -> String {
    format!(
        "sbatch -o /dev/null --wrap '{}' {options}",
        script.replace("$SPIN", SPIN)
    )
}
