//! `why` against the real scheduler, on seeded random clusters: a job that it says fits must start, and any other not.
//!
//! Each request is submitted on hold, so that `why` can judge it while nothing changes. Then `salloc --immediate` asks
//! the scheduler for the same. Some of those allocations are kept, so the cluster fills up as the test goes on.
//! `SPULSE_TEST_SEED` gives other clusters and requests.

use fastrand::Rng;
use serde_json::Value;
use spulse_tests::{Cluster, SLEEP, wait_eq, wait_until};

use super::why;

const ROUNDS: usize = 4;
const REQUESTS_PER_ROUND: usize = 10;

#[test]
fn what_fits_starts_on_a_cluster_of_cpus() {
    check(false);
}

#[test]
fn what_fits_starts_on_a_cluster_with_gpus() {
    check(true);
}

fn check(with_gpus: bool) {
    let seed: u64 =
        std::env::var("SPULSE_TEST_SEED").map_or(1, |text| text.parse().expect("a number"));
    let mut random = Rng::with_seed(2 * seed + u64::from(with_gpus));
    let node_count = random.u32(3..=4);
    let c = random_cluster(&mut random, node_count, with_gpus);
    c.wait_connected();

    let (mut started, mut refused) = (0, 0);
    let mut disagreements = Vec::new();
    for round in 0..ROUNDS {
        if round == ROUNDS - 1 {
            let node = random.u32(1..=node_count);
            println!("n{node} is drained");
            c.run(&format!(
                "scontrol update NodeName=n{node} State=DRAIN Reason=test"
            ));
        }
        let requests: Vec<_> = (0..REQUESTS_PER_ROUND)
            .map(|_| random_request(&mut random, node_count, with_gpus))
            .collect();
        let mut startable = Vec::new();
        for (request, answer) in judge(&c, &requests) {
            let prospect = &answer["prospects"][0];
            let allocation = allocate(&c, request);
            let starts = allocation.is_some();
            println!("{request}: starts is {starts}. {}", prospect["room"]);
            // In the first round the cluster is empty, so what cannot start then never can.
            let is_wrong_about_never = answer["never"] == starts && (starts || round == 0);
            if prospect["fits_now"] != starts || is_wrong_about_never {
                disagreements.push(format!(
                    "round {round}, {request}: starts is {starts}, but {prospect}"
                ));
            }
            match allocation {
                Some(job) => {
                    release(&c, job);
                    startable.push(request);
                    started += 1;
                }
                None => refused += 1,
            }
        }
        for request in startable.iter().take(2) {
            if allocate(&c, request).is_some() {
                println!("{request} keeps running");
            }
        }
    }
    assert!(
        disagreements.is_empty(),
        "seed {seed}:\n{}",
        disagreements.join("\n")
    );
    assert!(
        started > 0 && refused > 0,
        "seed {seed} tried only one side"
    );
}

/// Nodes `n1` and so on, of different sizes. The partition `some` has the first two.
fn random_cluster(random: &mut Rng, node_count: u32, with_gpus: bool) -> Cluster {
    let mut builder = Cluster::builder();
    for number in 1..=node_count {
        let cpus = random.choice([4, 6, 8, 12]).unwrap();
        let memory = random.choice([2000, 4000, 8000]).unwrap();
        let features = random.choice(["a", "b", "a,b"]).unwrap();
        let mut settings = format!("CPUs={cpus} RealMemory={memory} Features={features}");
        if with_gpus {
            let gpus = random.u32(1..=4);
            let gpu_type = random.choice(["a100", "v100"]).unwrap();
            settings += &format!(" Gres=gpu:{gpu_type}:{gpus}");
            if random.bool() {
                settings += &format!(",shard:{}", 4 * gpus);
            }
        }
        println!("n{number}: {settings}");
        builder = builder.node(&format!("n{number}"), &settings);
    }
    builder
        .partition("main", "Nodes=ALL Default=YES")
        .partition("some", "Nodes=n[1-2]")
        .start()
}

/// Options that sbatch and salloc both take.
fn random_request(random: &mut Rng, node_count: u32, with_gpus: bool) -> String {
    let nodes = random.u32(1..=3);
    let few = random.u32(1..=3);
    let several = random.u32(1..=6);
    let node = random.u32(1..=node_count);
    let sizes = [
        format!("-n {several}"),
        format!("-n {few} -c {several}"),
        format!("-N {nodes} --ntasks-per-node={few}"),
        format!("-N {nodes} -n {}", nodes + several),
        format!("-N 1-{nodes} -n {}", 2 * several),
        format!("-N {nodes} --exclusive"),
    ];
    let gpu_sizes = [
        format!("--gpus={several}"),
        format!("-n 1 --gpus={few}"),
        format!("-N {nodes} --gres=gpu:{few}"),
        format!("-N 1 -n {several} --gres=gpu:a100:{few}"),
        format!("-n {few} -c {nodes} --gpus-per-task=1"),
        format!("-N 1 --gres=shard:{}", several.min(4)),
    ];
    let size = if with_gpus && random.u32(0..4) > 0 {
        random.choice(gpu_sizes).unwrap()
    } else {
        random.choice(sizes).unwrap()
    };
    let memory = match random.u32(0..8) {
        0 | 1 => format!("--mem={}", 500 * random.u32(1..=8)),
        // `why` does not weigh memory per CPU against all the CPUs that an exclusive job is given.
        2 | 3 if !size.contains("exclusive") => {
            format!("--mem-per-cpu={}", 250 * random.u32(1..=4))
        }
        4 => "--mem=0".into(),
        _ => String::new(),
    };
    let place = match random.u32(0..10) {
        0 | 1 => format!("-w n{node}"),
        2 | 3 => format!("-x n{node}"),
        4 => format!("-C '{}'", random.choice(["a", "b", "a&b", "a|b"]).unwrap()),
        5 => "-p some".into(),
        _ => String::new(),
    };
    format!("{size} {memory} {place}")
}

/// What `why` says of each request. Those that sbatch refuses are left out.
fn judge<'a>(c: &Cluster, requests: &'a [String]) -> Vec<(&'a String, Value)> {
    let mut held = Vec::new();
    for request in requests {
        let output = c.try_run(&format!("sbatch --parsable --hold {request} {SLEEP}"));
        if let Ok(job) = String::from_utf8_lossy(&output.stdout)
            .trim()
            .parse::<u32>()
        {
            held.push((request, job));
        }
    }
    wait_until_current(c);
    let answers = held
        .iter()
        .map(|(request, job)| (*request, why(c, *job, "JobHeldUser", |_| true)));
    let answers = answers.collect();
    c.run("scancel -t pending");
    answers
}

/// Waits until Spulse has every job and node as it is now. Nodes are swept apart from jobs, so each is given a mark.
fn wait_until_current(c: &Cluster) {
    let slurms = c.run("squeue -h -o %i -S i");
    let ours = || {
        let jobs = c.json("jobs");
        let ids = jobs
            .as_array()
            .unwrap()
            .iter()
            .map(|job| job["job_id"].as_u64().unwrap());
        let mut ids: Vec<_> = ids.collect();
        ids.sort_unstable();
        ids.iter()
            .map(u64::to_string)
            .collect::<Vec<_>>()
            .join("\n")
    };
    wait_eq("the same jobs", ours, slurms.as_str());

    let mark = format!("mark{}", slurms.lines().last().unwrap_or_default());
    for node in c.run("sinfo -h -N -p main -o %N").lines() {
        let features = c.run(&format!("sinfo -h -n {node} -p main -o %f"));
        let features = format!("{features},{mark}");
        c.run(&format!(
            "scontrol update NodeName={node} AvailableFeatures={features} ActiveFeatures={features}"
        ));
    }
    wait_until("the nodes' marks", || {
        let has_mark = |node: &Value| {
            node["features"]
                .as_array()
                .unwrap()
                .contains(&mark.as_str().into())
        };
        c.json("nodes").as_array().unwrap().iter().all(has_mark)
    });
}

/// The job's id, if the scheduler starts it at once.
fn allocate(c: &Cluster, request: &str) -> Option<u32> {
    let output = c.try_run(&format!("salloc --immediate --no-shell {request}"));
    let said = String::from_utf8_lossy(&output.stderr);
    let (_, granted) = said.split_once("Granted job allocation ")?;
    Some(granted.lines().next()?.parse().expect("a job id"))
}

fn release(c: &Cluster, job: u32) {
    c.run(&format!("scancel {job}"));
    c.wait_job(job, "CANCELLED");
}
