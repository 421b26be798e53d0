//! What squeue, sinfo, scontrol and sshare say.

use std::collections::{BTreeMap, BTreeSet};

use spulse_tests::Cluster;

use super::{Series, names, number, rows, sorted};

const JOB_STATES: &str = "pending running suspended cancelled completing completed configuring \
                          failed timeout preempted node_fail";
const NODE_STATES: &str = "alloc comp down drain err fail idle maint mix resv other planned";

pub fn families() -> BTreeSet<String> {
    let groups = [
        names("slurm_queue_", JOB_STATES),
        names("slurm_cores_", JOB_STATES),
        names(
            "slurm_user_",
            "jobs_pending jobs_running jobs_suspended cpus_running",
        ),
        names("slurm_nodes_", &format!("{NODE_STATES} total")),
        names(
            "slurm_node_",
            "status cpu_alloc cpu_idle cpu_other cpu_total mem_alloc mem_total",
        ),
        names("slurm_gpus_", "alloc idle other total utilization"),
        names(
            "slurm_reservation_",
            "info start_time_seconds end_time_seconds node_count core_count",
        ),
        names("slurm_account_", "fairshare"),
    ];
    groups.into_iter().flatten().collect()
}

pub fn read(c: &Cluster) -> Series {
    let mut series = Series::default();
    jobs(c, &mut series);
    nodes(c, &mut series);
    reservations(c, &mut series);
    if c.read("slurm.conf").contains("accounting_storage/slurmdbd") {
        fair_share(c, &mut series);
    }
    series
}

fn jobs(c: &Cluster, series: &mut Series) {
    for [state, user, partition, cpus, reason] in
        rows(c, "squeue -h -a -r -t all -o '%T|%u|%P|%C|%r'")
    {
        let (state, partition, cpus) = (state.to_lowercase(), sorted(&partition), number(&cpus));
        let mut labels = vec![("user", user.as_str()), ("partition", &partition)];
        if state == "pending" {
            labels.push(("reason", reason_code(&reason)));
        }
        if JOB_STATES
            .split_whitespace()
            .any(|standard| standard == state)
        {
            series.add(&format!("slurm_queue_{state}"), &labels, 1.0);
            series.add(&format!("slurm_cores_{state}"), &labels, cpus);
        }
        if ["pending", "running", "suspended"].contains(&state.as_str()) {
            series.add(&format!("slurm_user_jobs_{state}"), &labels[..1], 1.0);
        }
        if state == "running" {
            series.add("slurm_user_cpus_running", &labels[..1], cpus);
        }
    }
}

/// squeue shows a reason's free text in place of its code, where there is any.
fn reason_code(reason: &str) -> &str {
    match reason.split(',').next().unwrap() {
        "Nodes required for job are DOWN" => "Resources",
        "job requeued in held state" => "JobHeldUser",
        code => code,
    }
}

fn nodes(c: &Cluster, series: &mut Series) {
    let line = "sinfo -h -a -N -O 'NodeList:|,Partition:|,StateLong:|,CPUsState:|,Memory:|,\
                AllocMem:|,Features_act:|,Gres:|,GresUsed:|'";
    // sinfo prints a node once for each of its partitions.
    let mut nodes = BTreeMap::<_, (Vec<_>, _)>::new();
    for [node, partition, rest @ ..] in rows::<9>(c, line) {
        nodes
            .entry(node)
            .or_insert((Vec::new(), rest))
            .0
            .push(partition);
    }
    let mut gpus = [0.0; 4];
    let shared = shared_gpus(c);
    for (node, (partitions, [status, cpus, memory, used_memory, features, gres, used_gres])) in
        nodes
    {
        let partition = sorted(&partitions.join(","));
        let labels = [
            ("node", node.as_str()),
            ("status", &status),
            ("partition", &partition),
        ];
        series.add("slurm_node_status", &labels, 1.0);
        for (part, count) in ["alloc", "idle", "other", "total"]
            .iter()
            .zip(cpus.split('/'))
        {
            series.add(&format!("slurm_node_cpu_{part}"), &labels, number(count));
        }
        series.add("slurm_node_mem_alloc", &labels, number(&used_memory));
        series.add("slurm_node_mem_total", &labels, number(&memory));

        let features = if features == "(null)" {
            "null".into()
        } else {
            sorted(&features)
        };
        let labels = [
            ("partition", partition.as_str()),
            ("active_feature_set", &features),
        ];
        let state = node_state(&status);
        for name in NODE_STATES.split(' ').chain(["total"]) {
            let counts = name == state || name == "total";
            series.add(&format!("slurm_nodes_{name}"), &labels, counts.into());
        }

        let total = gpu_count(&gres);
        let with_shares = shared.iter().filter(|(name, _)| *name == node).count();
        let used = gpu_count(&used_gres) + with_shares as f64;
        gpus[0] += used;
        gpus[if ["down", "drain"].contains(&state) {
            2
        } else {
            1
        }] += total - used;
        gpus[3] += total;
    }
    for (part, count) in ["alloc", "idle", "other", "total"].iter().zip(gpus) {
        series.add(&format!("slurm_gpus_{part}"), &[], count);
    }
    series.add("slurm_gpus_utilization", &[], gpus[0] / gpus[3].max(1.0));
}

/// The node and index of each GPU on which a job has shards or MPS shares. sinfo counts none of these as used.
fn shared_gpus(c: &Cluster) -> BTreeSet<(String, usize)> {
    let mut gpus = BTreeSet::new();
    for job in c.run("scontrol -d show job").split("\n\n") {
        if !job.contains("JobState=RUNNING") && !job.contains("JobState=SUSPENDED") {
            continue;
        }
        // As in `Nodes=n1 CPU_IDs=0 Mem=100 GRES=shard:2(IDX:0)`, or from Slurm 23.11 `GRES=shard:2(2/4,0/4)`.
        for line in job
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Nodes="))
        {
            let Some((_, share)) = line
                .split_once("GRES=shard")
                .or(line.split_once("GRES=mps"))
            else {
                continue;
            };
            let devices = share.split(['(', ')']).nth(1).expect("the job's devices");
            let index = match devices.strip_prefix("IDX:") {
                Some(index) => index.parse().ok(),
                None => devices.split(',').position(|used| !used.starts_with("0/")),
            };
            let nodes = line.split(' ').next().unwrap();
            for node in c.run(&format!("scontrol show hostnames '{nodes}'")).lines() {
                gpus.insert((node.to_owned(), index.expect("one device")));
            }
        }
    }
    gpus
}

fn node_state(status: &str) -> &'static str {
    match status.trim_end_matches(|c: char| !c.is_alphabetic()) {
        "allocated" => "alloc",
        "completing" => "comp",
        "down" => "down",
        "drained" | "draining" => "drain",
        "error" => "err",
        "fail" | "failing" => "fail",
        "idle" => "idle",
        "maint" => "maint",
        "mixed" => "mix",
        "reserved" => "resv",
        "planned" => "planned",
        _ => "other",
    }
}

/// The GPUs in a list such as `gpu:p100:6(S:0),gpu:(null):2(IDX:0,3),shard:8`.
fn gpu_count(gres: &str) -> f64 {
    let gres = gres.replace("(null)", "");
    let plain: String = gres.split(['(', ')']).step_by(2).collect();
    let entries = plain.split(',').filter(|entry| entry.starts_with("gpu:"));
    entries
        .map(|entry| number(entry.rsplit(':').next().unwrap()))
        .sum()
}

fn reservations(c: &Cluster, series: &mut Series) {
    let text = c.run("SLURM_TIME_FORMAT=%s scontrol -o show reservation");
    for line in text
        .lines()
        .filter(|line| line.starts_with("ReservationName="))
    {
        let fields: BTreeMap<_, _> = line
            .split(' ')
            .filter_map(|field| field.split_once('='))
            .collect();
        let field = |key| {
            if fields[key] == "(null)" {
                ""
            } else {
                fields[key]
            }
        };
        let labels = [
            ("reservation_name", field("ReservationName")),
            ("state", field("State")),
            ("users", field("Users")),
            ("nodes", field("Nodes")),
            ("partition", field("PartitionName")),
            ("flags", field("Flags")),
        ];
        series.add("slurm_reservation_info", &labels, 1.0);
        for (name, key) in [
            ("start_time_seconds", "StartTime"),
            ("end_time_seconds", "EndTime"),
            ("node_count", "NodeCnt"),
            ("core_count", "CoreCnt"),
        ] {
            series.add(
                &format!("slurm_reservation_{name}"),
                &labels[..1],
                number(field(key)),
            );
        }
    }
}

/// sshare prints a tree, one space deeper at each level. Fair Tree gives accounts no factor.
fn fair_share(c: &Cluster, series: &mut Series) {
    let tree = rows::<3>(c, "sshare -a -n -P -o Account,User,FairShare");
    let depth = |account: &str| account.len() - account.trim_start().len();
    for (index, [account, _, factor]) in
        tree.iter().enumerate().filter(|(_, row)| row[1].is_empty())
    {
        let below = tree[index + 1..]
            .iter()
            .take_while(|row| depth(&row[0]) > depth(account));
        let factors: Vec<_> = match factor.is_empty() {
            true => below
                .filter(|row| !row[1].is_empty())
                .map(|row| number(&row[2]))
                .collect(),
            false => vec![number(factor)],
        };
        if !factors.is_empty() {
            let mean = factors.iter().sum::<f64>() / factors.len() as f64;
            series.add(
                "slurm_account_fairshare",
                &[("account", account.trim())],
                mean,
            );
        }
    }
}
