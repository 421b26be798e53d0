//! What users stored with an earlier release opens whole in this build, and gives the answers that it gave then.
//!
//! `tests/released/record.rs` made each folder in `tests/released/`, with the binaries of that format's release.

use std::{fs, path::Path};

use serde_json::Value;
use spulse_tests::{Cluster, Sandbox, eventually, http_get};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/released/format-1");

fn unpack(sandbox: &Sandbox, release: &str) -> Value {
    sandbox.run(&format!("tar -C .. -xzf {release}/stored.tar.gz"));
    let recording = fs::read(Path::new(release).join("answers.json")).unwrap();
    serde_json::from_slice(&recording).unwrap()
}

/// Runs the recorded lines in order. Some of them import or undo, so they can be run only once on a store.
#[track_caller]
fn assert_same_answers(sandbox: &Sandbox, recording: &Value) {
    let mut differences = Vec::new();
    for recorded in recording["answers"].as_array().unwrap() {
        let line = recorded["line"].as_str().unwrap();
        let mut then = recorded["answer"].clone();
        let mut now: Value = serde_json::from_str(&sandbox.run(line)).unwrap();
        if line.contains("spulse export ") || line.contains("spulse job ") {
            // The manual promises no order for these.
            sort_attempts(&mut then);
            sort_attempts(&mut now);
        }
        if line.contains("spulse job ") {
            forget_what_job_now_adds(&mut then);
        }
        compare(&format!("`{line}` "), &then, &now, &mut differences);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn sort_attempts(list: &mut Value) {
    let key = |attempt: &Value| ["cluster", "id", "start_time"].map(|key| attempt[key].to_string());
    list.as_array_mut().unwrap().sort_by_key(key);
}

/// Takes out of a recorded answer of `spulse job` the parts that now tell more, as the changelog says.
fn forget_what_job_now_adds(rows: &mut Value) {
    for row in rows.as_array_mut().unwrap() {
        let was_requeued = row["restarts"] != 0;
        let Some(efficiency) = row["efficiency"].as_object_mut() else {
            continue;
        };
        // 0.1.0 left the steps out if another cluster had a job with the id.
        if efficiency["steps"] == Value::Array(Vec::new()) {
            efficiency.remove("steps");
        }
        // It counted only the last run of a requeued job. The recorded exports still check each run's usage.
        if was_requeued {
            efficiency.retain(|key, _| ["cluster", "id"].contains(&key.as_str()));
        }
    }
}

/// Notes each place where `now` differs from `then`. An object may have gained keys.
fn compare(place: &str, then: &Value, now: &Value, differences: &mut Vec<String>) {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            for (key, value) in then {
                let place = format!("{place}.{key}");
                match now.get(key) {
                    Some(current) => compare(&place, value, current, differences),
                    None => differences.push(format!("{place} is gone")),
                }
            }
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            for (index, (value, current)) in then.iter().zip(now).enumerate() {
                compare(&format!("{place}[{index}]"), value, current, differences);
            }
        }
        // Versions of jq differ in whether they print 1.0 as 1.
        (Value::Number(then), Value::Number(now)) if then.as_f64() == now.as_f64() => {}
        _ if then == now => {}
        _ => differences.push(format!("{place} was {then}, and is {now}")),
    }
}

#[test]
fn format1_store_and_token_give_the_same_answers() {
    let sandbox = Sandbox::new();
    let recording = unpack(&sandbox, FORMAT_1);
    sandbox.start("spulse");
    // The first start may have migrated the store, and the second must find the same.
    sandbox.restart("spulse");

    let bearer = format!("Bearer {}", sandbox.read("reader.token").trim());
    let jobs = sandbox.url("/api/v1/jobs");
    let (status, body) = http_get(&jobs, &[("Authorization", &bearer)]).unwrap();
    assert_eq!(status, 200, "{body}");
    assert!(body.contains("alice"), "{body}");
    assert_same_answers(&sandbox, &recording);
}

#[test]
fn format1_backup_restores_and_gives_the_same_answers() {
    let sandbox = Sandbox::new();
    let recording = unpack(&sandbox, FORMAT_1);
    sandbox.run("rm -r ../data/store && cp -a ../backup/store ../data/store");
    sandbox.start("spulse");
    assert_same_answers(&sandbox, &recording);
}

#[test]
fn format1_spool_is_delivered() {
    let c = Cluster::builder().conf("FirstJobId=1000").build();
    let recording = unpack(&c, FORMAT_1);
    c.run("mv ../undelivered ../spool");
    c.boot();

    let spooled = eventually("the spooled job to be in the history", || {
        let export =
            c.run("spulse export -M test --where name=spooled --where state=FAILED --format jsonl");
        serde_json::from_str::<Value>(&export)
    });
    assert_eq!(spooled["job_id"], recording["spooled_job"]);
    assert_eq!(spooled["state"], "FAILED");
    assert_eq!(spooled["exit_code"], 7);
    c.wait_connected();
    assert_eq!(c.metrics().sum("spulse_events_dropped_total", &[]), 0.0);
}
