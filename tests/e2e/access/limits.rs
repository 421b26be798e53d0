//! Past each limit comes a refusal that names it, and events still get in.

use std::{io::Read, net::TcpStream, time::Duration};

use spulse_tests::{Cluster, SLEEP, Sandbox, http_get, wait_until};

use super::{Follower, assert_says, configure_tls, token};

/// Opens connections that say nothing, and returns once the daemon has had to drop the first.
fn crowd(port: u16) -> Vec<TcpStream> {
    let mut idle: Vec<_> = (0..40)
        .map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap())
        .collect();
    idle[0]
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    idle
}

#[test]
fn readers_cannot_crowd_out_each_other_or_the_plugin() {
    let s = Sandbox::new();
    let port = s.port();
    let limits = "[limits]\nreader_connections = 3\nconnections_per_user = 2\n\
                  unidentified_connections = 8\nhttp_connections = 8";
    let server = configure_tls(&s, port, limits);
    s.start("spulse");
    token(&s, "send", "test", "send");
    let files = [
        format!("ca={}/server.crt", s.dir()),
        format!("token_file={}/send", s.dir()),
    ];
    let c = Cluster::builder()
        .server(&server)
        .plugin_option(&files[0])
        .plugin_option(&files[1])
        .start();
    c.sbatch(&format!("--hold {SLEEP}"));
    s.wait_metric("slurm_queue_pending", &[], 1.0);

    let alice = ["a1", "a2"].map(|name| Follower::start(&s, s.user("alice"), name, ""));
    assert_says(
        &s.user("alice").fails("spulse jobs"),
        "limits.connections_per_user",
    );
    let _bob = Follower::start(&s, s.user("bob"), "b", "");
    assert_says(
        &s.user("carol").fails("spulse jobs"),
        "limits.reader_connections",
    );
    let _idle = [crowd(port), crowd(s.http_port())];

    c.restart("slurmctld");
    c.sbatch(&format!("--hold {SLEEP}"));
    s.wait_metric("slurm_queue_pending", &[], 2.0);
    assert_eq!(s.json("jobs").as_array().unwrap().len(), 2);
    drop(alice);
    wait_until("a seat to be free", || {
        s.user("carol").try_run("spulse jobs").status.success()
    });

    // An open stream is a call, and calls count however the user comes in.
    configure_tls(&s, port, "[limits]\ncalls_per_user = 1");
    s.restart("spulse");
    let _alice = Follower::start(&s, s.user("alice"), "a3", "");
    assert_says(
        &s.user("alice").fails("spulse jobs"),
        "limits.calls_per_user",
    );
    assert_eq!(
        super::get_as(
            &s,
            &token(&s, "proxy", "test", "proxy"),
            "alice",
            "/api/v1/status"
        )
        .0,
        429
    );
    s.user("bob").run("spulse jobs");
}

#[test]
fn requests_have_a_size() {
    let s = Sandbox::with_aggregator("");
    assert_eq!(
        http_get(&s.url("/metrics"), &[("X-Long", &"x".repeat(70 << 10))])
            .unwrap()
            .0,
        431
    );
    let names = "$(seq -f node%060g 20000)";
    assert_says(
        &s.fails(&format!("spulse nodes {names}")),
        "the limit is: 1048576 bytes",
    );
    s.run("spulse nodes");
}

#[test]
fn connections_fit_the_descriptors_that_there_are() {
    let s = Sandbox::new();
    s.redefine("spulse", |daemon| {
        daemon.wrapper = "prlimit --nofile=64:300".into()
    });
    s.start("spulse");
    s.wait_log("spulse", "only 300 files may be open, so only 112 senders");
    let mut idle = Vec::new();
    for _ in 0..10 {
        idle.push(crowd(s.http_port()));
        // The newest connection is never the one that has to make room.
        assert!(s.metrics().sum("process_open_fds", &[]) > 0.0);
    }
    s.run("spulse nodes");
}
