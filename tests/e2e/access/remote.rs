//! gRPC over TLS: the plugin and the CLI, by MUNGE and by token.

use serde_json::Value;
use spulse_tests::{Cluster, Metrics, SLEEP, Sandbox, wait_eq, wait_for};

use super::{Follower, assert_says, configure_tls, get_as, token};

/// Each job as its cluster and user.
fn owners(jobs: &Value) -> String {
    let owner = |job: &Value| {
        format!(
            "{}/{}",
            job["cluster"].as_str().unwrap(),
            job["user"].as_str().unwrap()
        )
    };
    jobs.as_array()
        .unwrap()
        .iter()
        .map(owner)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn two_controllers_share_an_aggregator() {
    let hub = Sandbox::new();
    let (port, ca) = (hub.port(), hub.path("server.crt").display().to_string());
    let server = configure_tls(&hub, port, "");
    let cluster = |name: &str, proof: &str| {
        let builder = Cluster::builder()
            .conf(&format!("ClusterName={name}"))
            .server(&server);
        builder
            .plugin_option(&format!("ca={ca}"))
            .plugin_option(proof)
    };
    // The aggregator shares east's MUNGE key, but not west's.
    let east = cluster("east", "munge_socket=$SANDBOX/munge.sock")
        .conf("PrivateData=jobs")
        .build();
    let west = cluster("west", &format!("token_file={}/west", hub.dir()))
        .nodes("w", 2, "")
        .build();
    configure_tls(
        &hub,
        port,
        &format!("[access]\nmunge_socket = '{}/munge.sock'", east.dir()),
    );
    hub.start("spulse");
    token(&hub, "west", "west", "send");
    east.boot();
    west.boot();

    // Both have a job 1.
    east.running("alice", "-n1");
    east.running("bob", "-n1");
    west.running("carol", "-n3");
    wait_eq(
        "the jobs",
        || owners(&hub.json("jobs")),
        "east/alice east/bob west/carol",
    );
    for (cluster, nodes, cpus) in [("east", 1.0, 2.0), ("west", 2.0, 3.0)] {
        hub.wait_metric("slurm_nodes_total", &[("cluster", cluster)], nodes);
        hub.wait_metric("slurm_cores_running", &[("cluster", cluster)], cpus);
    }
    assert_eq!(owners(&hub.json("jobs -M west")), "west/carol");

    // MUNGE says who asks, and each cluster's own PrivateData says what they see.
    let tls = format!("--server {server} --ca {ca}");
    let munge = format!("{tls} --munge-socket $SANDBOX/munge.sock");
    assert_eq!(
        owners(&east.json(&format!("jobs {munge}"))),
        "east/alice east/bob west/carol"
    );
    assert_eq!(
        owners(&east.user("bob").json(&format!("jobs {munge}"))),
        "east/bob west/carol"
    );
    east.run(&format!("spulse token list {munge}"));
    assert_says(
        &east
            .user("bob")
            .fails(&format!("spulse token list {munge}")),
        "only root",
    );
    assert_says(
        &west.fails(&format!("spulse jobs {munge}")),
        "MUNGE refuses",
    );

    // For a token, no other cluster exists.
    let reader = token(&hub, "reader", "east", "read");
    let by_token = format!("{tls} --token-file $SANDBOX/reader");
    assert_eq!(
        owners(&hub.user("dave").json(&format!("jobs {by_token}"))),
        "east/alice east/bob"
    );
    assert!(
        hub.fails(&format!("spulse jobs -M west {by_token}"))
            .ends_with("those that have: east\n")
    );
    assert_says(
        &hub.fails(&format!("spulse token list {by_token}")),
        "only root",
    );
    assert_says(
        &hub.fails(&format!("spulse jobs {tls} --token-file $SANDBOX/west")),
        "only send",
    );
    let scrape = get_as(&hub, &reader, "", "/metrics").1;
    assert_eq!(
        Metrics::parse(&scrape).sum("slurm_user_jobs_running", &[("user", "alice")]),
        1.0
    );
    for text in [scrape, get_as(&hub, &reader, "", "/api/v1/events").1] {
        assert!(
            text.contains("east") && !text.contains("\"west\""),
            "{text}"
        );
    }

    // Revoking ends the streams that are open, of readers and of senders.
    let mut follower = Follower::start(&hub, hub.user("dave"), "followed", &by_token);
    hub.run("spulse token revoke reader");
    assert!(!wait_for("the stream to end", || follower.0.try_wait().unwrap()).success());
    assert_says(&hub.read("followed"), "has been revoked");
    hub.run("spulse token revoke west");
    west.wait_log("slurmctld", "has been revoked");
    west.user("dave").sbatch(&format!("--hold {SLEEP}"));

    // Nothing gets in by a wrong token, and nothing is lost meanwhile. The plugin logs a trouble once per start.
    for (name, cluster, allow, refusal) in [
        ("a", "east", "send", "does not hold"),
        ("b", "west", "read", "only read"),
    ] {
        hub.write("west", token(&hub, name, cluster, allow));
        west.restart("slurmctld");
        west.wait_log("slurmctld", refusal);
    }
    assert_eq!(owners(&hub.json("jobs -M west")), "west/carol");
    token(&hub, "west", "west", "send");
    wait_eq(
        "west's jobs",
        || owners(&hub.json("jobs -M west")),
        "west/carol west/dave",
    );
}

#[test]
fn tls_is_never_optional() {
    let (s, other) = (Sandbox::new(), Sandbox::new());
    let server = configure_tls(&s, s.port(), "");
    assert_eq!(
        s.run("stat -c %a $SANDBOX/server.crt $SANDBOX/server.key"),
        "644\n600"
    );
    assert_says(
        &s.fails("spulse certificate --config $SANDBOX/spulse.toml"),
        "--force",
    );
    assert_says(
        &s.fails("spulse certificate --config $SANDBOX/spulse.toml --force head:1"),
        "no host name",
    );
    s.start("spulse");
    token(&s, "read", "test", "read");

    let list = |options: &str| format!("spulse nodes --server {server} {options}");
    s.run(&list("--ca $SANDBOX/server.crt --token-file $SANDBOX/read"));
    configure_tls(&other, other.port(), "");
    assert_says(
        &s.fails(&list(&format!(
            "--ca {}/server.crt --token-file $SANDBOX/read",
            other.dir()
        ))),
        "certificate",
    );
    assert_says(
        &s.fails(&list("--ca $SANDBOX/server.key")),
        "no certificate",
    );
    assert_says(
        &s.fails(&list(
            "--ca $SANDBOX/server.crt --token-file $SANDBOX/server.crt",
        )),
        "token alone",
    );
    assert_says(
        &s.fails(&list(
            "--ca $SANDBOX/server.crt --munge-socket $SANDBOX/none",
        )),
        "MUNGE failed",
    );
    let plain = server.replace("https", "http");
    assert_says(
        &s.fails(&format!("spulse nodes --server {plain}")),
        "https://HOST:PORT",
    );
    s.fails(&format!("curl -sS --http2-prior-knowledge {plain}"));

    other.run("rm $SANDBOX/server.crt");
    other.launch("spulse");
    other.wait_log("spulse", "`spulse certificate` makes one");
}

#[test]
fn munge_credentials_hold_once_and_only_if_made_for_spulse() {
    let c = Cluster::builder().build();
    let server = configure_tls(
        &c,
        c.port(),
        "[access]\nmunge_socket = '$SANDBOX/munge.sock'",
    );
    c.start("munged");
    c.start("spulse");
    // An empty stream of batches.
    let send = |user: &str, authorization: &str| {
        c.user(user).run(&format!(
            "curl -sS --max-time 60 -X POST -D - --cacert $SANDBOX/server.crt -H 'content-type: application/grpc' \
             -H \"authorization: {authorization}\" {server}/spulse.ingest.v1.Ingest/Send"
        ))
    };
    let made = |payload: &str| format!("Munge $(munge -S $SANDBOX/munge.sock {payload})");
    let (ok, denied, unauthenticated) = ("grpc-status: 0", "grpc-status: 7", "grpc-status: 16");

    let credential = c.run(&format!("echo {}", made("-s spulse")));
    assert_says(&send("root", &credential), ok);
    assert_says(&send("alice", &credential), unauthenticated);
    assert_says(&send("root", &made("-n")), unauthenticated);
    assert_says(&send("root", ""), unauthenticated);
    assert_says(&send("alice", &made("-s spulse")), denied);
}
