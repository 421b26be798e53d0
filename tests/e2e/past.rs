//! `--at` must say what the live commands said at that moment.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;
use spulse_tests::{Cluster, SLEEP, eventually, wait_eq, wait_until};

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
}

/// Without the age of the data, which for a past moment is known only to the second.
fn answer(c: &Cluster, command: &str) -> Value {
    let mut answer = c.json(command);
    if let Some(cluster) = answer.get_mut(0).and_then(Value::as_object_mut) {
        cluster.remove("freshness");
    }
    answer
}

/// Each command's live answer, with a second for which `--at` gives the same. An event that comes later in the second
/// than the question, or a question that spans two seconds, makes them differ, and the command is then run again.
fn photograph(c: &Cluster, commands: &[String]) -> Vec<(String, Value)> {
    let take = |command: &String| {
        eventually(command, || {
            let (before, live, time) = (now(), answer(c, command), now());
            let question = format!("{command} --at @{time}");
            let settled = || {
                wait_until("the next second", || now() > time);
                answer(c, &question) == live
            };
            if before == time && settled() {
                Ok((question, live))
            } else {
                Err(live)
            }
        })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = commands
            .iter()
            .map(|command| scope.spawn(|| take(command)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

#[test]
fn a_past_moment_is_what_was_said_then() {
    let c = Cluster::builder().nodes("n", 3, "").start();
    c.wait_connected();
    let began = now();
    c.run("scontrol update NodeName=n3 State=DRAIN Reason='bad fan'");
    let first = c.running("alice", "-w n1 -n 2 -t 60");
    let wide = c.user("bob").sbatch(&format!("-N 2 -n 8 -t 60 {SLEEP}"));
    c.user("carol").sbatch(&format!("-H -a 1-5 {SLEEP}"));
    wait_eq(
        "the queue",
        || [0, 1].map(|index| c.json("why")[0][["verdict", "pending_jobs"][index]].to_string()),
        ["\"blocked\"", "6"],
    );
    let commands = [
        "status",
        "jobs -t all",
        "nodes",
        "why",
        &format!("why {wide}"),
        "cloud -N",
    ]
    .map(String::from);
    let mut album = photograph(&c, &commands);

    let middle = now();
    c.run(&format!(
        "scontrol update NodeName=n3 State=RESUME; scancel {first}; scancel -u carol"
    ));
    wait_eq(
        "the wide job alone",
        || {
            c.json("jobs")
                .as_array()
                .map(|jobs| (jobs.len(), jobs[0]["state"] == "RUNNING"))
        },
        Some((1, true)),
    );
    let later = photograph(&c, &commands);
    assert!(
        album
            .iter()
            .zip(&later)
            .all(|(then, later)| then.1 != later.1)
    );
    album.extend(later);
    c.run(&format!("scancel {wide}"));
    wait_eq("no job", || c.json("jobs"), Value::Array(Vec::new()));

    let check = |options: &str| {
        album.iter().for_each(|(question, live)| {
            assert_eq!(
                answer(&c, &format!("{question} {options}")),
                *live,
                "{question}"
            )
        });
    };
    check("");
    c.kill("spulse");
    check("--data-dir $SANDBOX/data");
    c.start("spulse");
    check("");

    let column = |command: &str, field: &str| -> Vec<_> {
        c.json(command)
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[field].as_str().unwrap().to_owned())
            .collect()
    };
    assert_eq!(
        column(&format!("nodes 'n[1,3]' --at @{}", middle - 1), "reason"),
        ["", "bad fan"]
    );
    // With no accounting, later releases keep a node's reason when it resumes.
    let kept = c.run("sinfo -h -n n3 -o %E").replace("none", "");
    assert_eq!(
        column("events -w 'n[3-9]'", "detail")[1..3],
        ["bad fan", &kept]
    );
    assert_eq!(
        column(
            &format!("events -u bob --from @{began} --to @{middle}"),
            "kind"
        ),
        ["submitted"]
    );
    assert_eq!(
        column(&format!("events -u bob --from @{middle}"), "kind"),
        ["started", "ended"]
    );
    assert!(c.fails("spulse jobs --at teatime").contains("as a time"));
    assert!(c.fails("spulse jobs --at 2100").contains("in the past"));
    assert!(c.fails("spulse nodes 'n[1-'").contains("not a host list"));
    let cpus = c.json("series cpus_total,jobs_pending -p main --from 1h");
    assert_eq!(
        [&cpus[0]["mean"], &cpus[0]["label"]],
        [&Value::from(12.0), &Value::from("main")]
    );
    assert!(
        c.run("spulse series nodes_by_state --format csv")
            .starts_with("time,cluster,name,label,unit,value\n")
    );
}
