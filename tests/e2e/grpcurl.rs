//! An outside client with no .proto file finds the API by reflection and uses it.

use serde_json::{Value, json};
use spulse_tests::{Cluster, SLEEP, quote, wait_eq};

#[test]
#[ignore = "needs grpcurl, which Debian lacks; `make test` runs it wherever grpcurl is found"]
fn grpcurl_uses_every_kind_of_call() {
    let c = Cluster::builder().nodes("n", 2, "").start();
    let grpcurl = |options: &str, what: &str| {
        format!(
            "grpcurl -plaintext {options} unix://{}/spulse.sock {what}",
            c.dir()
        )
    };
    let stream = |method: &str, request: Value| -> Vec<Value> {
        let text = c.run(&grpcurl(
            &format!("-d {}", quote(&request.to_string())),
            method,
        ));
        serde_json::Deserializer::from_str(&text)
            .into_iter()
            .map(Result::unwrap)
            .collect()
    };
    let call =
        |method: &str, request| stream(&format!("spulse.v1.Live/{method}"), request).remove(0);

    assert!(
        c.run(&grpcurl("", "list"))
            .lines()
            .any(|service| service == "spulse.v1.Live")
    );
    assert!(
        c.run(&grpcurl("", "describe spulse.v1.QueueRequest"))
            .contains("repeated string group_by")
    );
    assert_eq!(
        stream("grpc.health.v1.Health/Check", json!({})),
        [json!({"status": "SERVING"})]
    );

    c.running("alice", "-w n1 -n3");
    c.user("bob").sbatch(&format!("--hold --array=1-4 {SLEEP}"));
    c.user("bob").sbatch(&format!("--hold {SLEEP}"));
    c.wait_metric("slurm_queue_pending", &[], 5.0);

    // Protobuf's JSON puts 64-bit numbers in quotes.
    let queue = call(
        "GetQueue",
        json!({"filter": {"states": ["PD"]}, "group_by": ["user"]}),
    );
    assert_eq!(
        [&queue["rows"][0]["group"][0], &queue["rows"][0]["jobs"]],
        ["bob", "5"]
    );
    assert_eq!(
        call("GetNodeTotals", json!({}))["rows"][0]["cpus"],
        json!({"allocated": "3", "idle": "5", "total": "8"})
    );
    assert_eq!(
        call("GetStatus", json!({}))["clusters"][0]["freshness"]["controller"],
        "up"
    );
    assert_eq!(
        call("ListNodes", json!({"filter": {"states": ["idle"]}}))["nodes"][0]["name"],
        "n2"
    );
    let submissions = json!({"names": ["REQUEST_SUBMIT_BATCH_JOB"]});
    wait_eq(
        "the RPC table",
        || call("GetRpcs", submissions.clone())["rows"][0]["calls"].clone(),
        "3",
    );
    for method in ["GetScheduler", "GetBackfill"] {
        assert_eq!(call(method, json!({}))["rows"][0]["cluster"], "test");
    }

    let first = call("ListJobs", json!({"page_size": 2}));
    let second = call(
        "ListJobs",
        json!({"page_size": 2, "page_token": first["nextPageToken"]}),
    );
    assert_eq!(
        [
            &first["jobs"][0]["id"],
            &first["jobs"][1]["id"],
            &second["jobs"][0]["id"]
        ],
        ["1", "2_[1-4]", "3"]
    );
    assert_eq!(second["nextPageToken"], Value::Null);

    // A stream that resumes from a position has what came after it, once.
    let past = stream("spulse.v1.Live/StreamEvents", json!({"job_ids": ["3"]}));
    c.run("scancel 3");
    c.wait_metric("slurm_queue_cancelled", &[], 1.0);
    let resume = json!({"job_ids": ["3"], "position": past.last().unwrap()["position"]});
    let kinds = |pages: &[Value]| -> Vec<Value> {
        let events = pages
            .iter()
            .filter_map(|page| page["events"].as_array())
            .flatten();
        events.map(|event| event["kind"].clone()).collect()
    };
    assert_eq!(kinds(&past), ["submitted"]);
    assert_eq!(
        kinds(&stream("spulse.v1.Live/StreamEvents", resume)),
        ["ended"]
    );

    let refusal = c.fails(&grpcurl(
        r#"-d '{"group_by": ["colour"]}'"#,
        "spulse.v1.Live/GetQueue",
    ));
    assert!(
        refusal.contains("InvalidArgument") && refusal.contains("colour"),
        "{refusal}"
    );
}
