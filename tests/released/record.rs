//! Records what a release stores, and what it answers from that, for `tests/e2e/released.rs` to hold later builds to.
//!
//! It runs a small cluster on the binaries that `SPULSE_BIN` and `SPULSE_PLUGIN` name, and fills every table of the
//! store. Then it writes two files into the folder that is its argument:
//!
//! - `stored.tar.gz`: a data folder as a SIGKILL left it, a backup, a token, the settings and an undelivered spool.
//! - `answers.json`: shell lines, to be run in order, each with the JSON that the release printed.

use std::{env, fmt::Write, fs, path::PathBuf};

use serde_json::{Value, json};
use spulse_tests::{Cluster, SLEEP, wait_until};

const SETTINGS: &str = r#"
[store]
keep_events_days = 36500
[reports]
timezone = "UTC"
[[reports.price]]
cpu_hour = 0.02
gpu_hour = 1.5
"#;

/// 2024-01-01, when the made-up logs begin.
const LOGS_BEGIN: i64 = 1_704_067_200;
const PHANTOM_NODES: u32 = 500;

fn main() {
    let folder = PathBuf::from(env::args().nth(1).expect("the folder to write to"));
    let c = Cluster::builder()
        .nodes("n", 2, "Gres=gpu:a100:2")
        .phantom_nodes("p", PHANTOM_NODES, "CPUs=1")
        .accounting()
        .spank()
        .file("spulse.toml", SETTINGS)
        .start();
    c.wait_connected();
    let began = now();
    c.run("sacctmgr -i add account lab && sacctmgr -i add user alice,bob account=lab");
    c.run("spulse token create reader --cluster test --allow read > ../reader.token");
    import_logs(&c);

    let running = c.running("alice", "--gpus=1 -J long");
    let held = c.user("bob").sbatch(&format!("--hold -a 1-90:3%2 {SLEEP}"));
    c.wait_metric("slurm_queue_pending", &[], 30.0);
    let before_checkpoint = quiet_moment();
    force_a_checkpoint(&c);
    let ended = run_jobs(&c, held);
    let after_checkpoint = quiet_moment();
    // Time series get a sample at each full minute.
    wait_until("a third minute to begin", || {
        now() / 60 >= began / 60 + 2 && now() % 60 > 10
    });

    c.stop("spulse");
    let spooled = c.user("bob").sbatch("-J spooled --wrap 'exit 7'");
    c.wait_job(spooled, "FAILED");
    wait_until("the job's end to be spooled", || {
        c.try_run("cat ../spool/*.spool | grep -ac spooled")
            .status
            .success()
    });
    quiet_moment();
    c.stop("slurmctld");
    c.stop("n1");
    c.stop("n2");
    c.run("cp -a ../spool ../undelivered");

    // A last import stays in the write-ahead log, and so must be replayed by whoever opens the store.
    c.start("spulse");
    c.write("work/late.txt", sacct_log(5000..5010, false));
    c.run("spulse import late.txt --cluster old");
    c.kill("spulse");
    c.run("mkdir ../stored && cd .. && cp -a data undelivered reader.token spulse.toml stored");
    c.start("spulse");
    c.run("spulse backup ../stored/backup");
    c.run("cd ../stored && tar -czf ../stored.tar.gz --exclude='LOG*' *");

    // While the data is fresh, running jobs count up to the present.
    c.wait_metric("spulse_controller_up", &[], 0.0);
    let moments = [before_checkpoint, after_checkpoint];
    let lines = questions(began, moments, running, &ended);
    let answers: Vec<Value> = lines.iter().map(|line| answer(&c, line)).collect();
    let recording = json!({"spooled_job": spooled, "answers": answers});
    fs::create_dir_all(&folder).unwrap();
    fs::copy(c.path("stored.tar.gz"), folder.join("stored.tar.gz")).unwrap();
    fs::write(folder.join("answers.json"), one_answer_a_line(&recording)).unwrap();
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// Lets the plugin deliver what has happened, and returns a second that has passed since.
fn quiet_moment() -> i64 {
    let moment = now() + 3;
    wait_until("a quiet moment to pass", || now() > moment);
    moment
}

/// Leaves blocks, merged records with their originals, repeated records, outages, and a reader's unfinished jobs.
fn import_logs(c: &Cluster) {
    c.write("work/narrow.txt", sacct_log(1..1500, false));
    c.write("work/wide.txt", sacct_log(1400..1700, true));
    let outage_end = LOGS_BEGIN + 90_000;
    let events = format!(
        "Cluster|NodeName|TimeStart|TimeEnd|State|TRES|Reason\n\
         old||{LOGS_BEGIN}|{}||cpu=128,gres/gpu=4|Cluster Registered TRES\n\
         old|n1|{LOGS_BEGIN}|{outage_end}|DOWN*|cpu=64|Not responding\n",
        LOGS_BEGIN + 90 * 86_400
    );
    c.write("work/events.txt", events);
    let job = format!("user=ann queue=batch ctime={LOGS_BEGIN} start={LOGS_BEGIN} exec_host=a/0-3");
    let torque = format!(
        "01/01/2024 00:00:00;S;1.server;{job}\n\
         01/01/2024 00:00:00;S;2.server;{job}\n\
         01/01/2024 01:00:00;E;1.server;{job} end={} Exit_status=0\n",
        LOGS_BEGIN + 3600
    );
    c.write("work/torque", torque);
    for file in ["narrow.txt", "wide.txt", "narrow.txt", "events.txt"] {
        c.run(&format!("spulse import {file} --cluster old"));
    }
    c.run("spulse import torque --cluster torque --timezone UTC");
}

/// Made-up jobs, an hour apart. A `wide` log has more columns for the same jobs.
fn sacct_log(ids: std::ops::Range<i64>, wide: bool) -> String {
    let mut log = "JobID|User|Account|Partition|Submit|Start|End|State|NCPUS|JobName".to_owned();
    if wide {
        log += "|QOS|WCKey|Comment|ExitCode|TimelimitRaw|TotalCPU|AllocTRES|NodeList";
    }
    for id in ids {
        let submit = LOGS_BEGIN + id * 3600;
        let start = submit + id % 977;
        let end = start + 60 + id * 37 % 20_000;
        let state = ["COMPLETED", "COMPLETED", "FAILED", "TIMEOUT"][id as usize % 4];
        let (user, account, partition, cpus) = (id % 7, id % 3, id % 2, 1 + id % 16);
        write!(log, "\n{id}|user{user}|account{account}|part{partition}|{submit}|{start}|{end}|{state}|{cpus}|job{}", id % 11).unwrap();
        if wide {
            let exit_code = i64::from(state == "FAILED");
            write!(log, "|high|key|né|{exit_code}:0|600|00:50|cpu={cpus},mem=4G,node=2,billing=9,gres/gpu:a100=1,gres/gpu=1|c[1-2]").unwrap();
        }
    }
    log + "\n"
}

/// The daemon writes a checkpoint once 20,000 rows have been logged.
fn force_a_checkpoint(c: &Cluster) {
    for round in 0..42 {
        c.run(&format!(
            "scontrol update nodename=p[1-{PHANTOM_NODES}] AvailableFeatures=f{round} ActiveFeatures=f{round}"
        ));
        wait_until("the nodes to change", || {
            let nodes = c.json(&format!("nodes --feature f{round}"));
            nodes.as_array().unwrap().len() == PHANTOM_NODES as usize
        });
    }
}

/// Runs jobs that end in each of the usual ways, and returns their ids.
fn run_jobs(c: &Cluster, held_array: u32) -> Vec<u32> {
    let alice = c.user("alice");
    let completed = alice.sbatch("-J good --comment=note --wrap 'srun sleep 2'");
    let failed = c
        .user("bob")
        .sbatch("-J bad --gpus=2 --wrap 'sleep 1; exit 3'");
    let array = alice.sbatch("-J tasks -a 1-3 --wrap 'sleep 1'");
    c.wait_job(completed, "COMPLETED");
    c.wait_job(failed, "FAILED");
    c.wait_job(array, "COMPLETED\nCOMPLETED\nCOMPLETED");
    let requeued = c.running("bob", "-J again");
    c.requeue(requeued);
    quiet_moment();
    c.run(&format!("scancel {requeued} {held_array}_[4-10]"));
    c.wait_job(requeued, "CANCELLED");
    c.run("scontrol update nodename=n2 state=drain reason='bad fan'");
    quiet_moment();
    vec![completed, failed, array, requeued]
}

/// Every period is fixed, so that no answer depends on when it is asked for.
fn questions(began: i64, moments: [i64; 2], running: u32, ended: &[u32]) -> Vec<String> {
    const MEASURES: &str = "jobs_submitted,jobs_started,jobs_ended,attempts,success_rate,cpu_hours,gpu_hours,\
        node_hours,mem_gb_hours,billing_hours,wait_mean,wait_p90,runtime_max,used_cpu_hours,active_users,cost";
    let live = format!("-M test --from @{began} --to @{}", moments[1]);
    let past = "--from 2024 --to 2025";
    let totals = format!("report --by cluster --measure {MEASURES} {past}");
    let mut commands = vec![
        totals.clone(),
        format!("report --by user,partition --measure {MEASURES} {past}"),
        format!("report --by month,qos,state --measure cpu_hours,jobs_ended {past}"),
        format!("report --by user,state --measure {MEASURES} {live}"),
        format!("report --by cluster --measure capacity_hours,down_hours {live}"),
        format!("report --by month --measure utilization,availability,down_hours -M old {past}"),
        format!("events --from @{began} --to @{} --node n2", moments[1]),
        format!("events --from @{began} --to @{} --user bob", moments[1]),
        format!("events --job {running}"),
        "jobs -t all".to_owned(),
        "import --list".to_owned(),
        "token list".to_owned(),
    ];
    for moment in moments {
        commands.push(format!("jobs -t all --at @{moment}"));
        commands.push(format!("nodes n1 n2 p1 --at @{moment}"));
    }
    commands.extend(ended.iter().map(|job| format!("job {job}")));
    let in_json = |command: &String| format!("spulse {command} --format json");
    let mut lines: Vec<String> = commands.iter().map(in_json).collect();

    // The end of the narrow log lies within the wide one, so these days have merged and unmerged records.
    for period in [&live, "-M old --from 2024-02-28 --to 2024-02-29"] {
        lines.push(format!("spulse export {period} --format jsonl | jq -s ."));
    }
    let rerun = "01/02/2024 00:00:00;R;2.server;";
    lines.push(format!(
        "echo '{rerun}' > next-day; spulse import next-day --cluster torque --timezone UTC >&2; \
         spulse export -M torque {past} --format jsonl | jq -s ."
    ));
    for import in [2, 1, 3] {
        lines.push(format!(
            "spulse import --undo {import} >&2; {}",
            in_json(&totals)
        ));
    }
    lines
}

fn answer(c: &Cluster, line: &str) -> Value {
    let answer: Value = serde_json::from_str(&c.run(line)).expect("the answer is JSON");
    json!({"line": line, "answer": answer})
}

/// Keeps the file small, and yet lets a diff show which answer has changed.
fn one_answer_a_line(recording: &Value) -> String {
    let text = recording.to_string().replace("{\"line\":", "\n{\"line\":");
    text + "\n"
}
