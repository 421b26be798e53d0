//! SIGHUP, which reloads spulse.toml and the certificate.

use nix::sys::signal::Signal;
use spulse_tests::{Daemon, Sandbox, http_get, wait_until};

use super::{assert_says, configure_tls, token};

/// Sends SIGHUP, and gives what the daemon logs in answer.
pub fn reload(s: &Sandbox) -> String {
    let before = s.log("spulse").len();
    let pid = s.signal("spulse", Signal::SIGHUP);
    wait_until("the reload to end", || {
        assert_eq!(s.pid("spulse"), pid);
        s.log("spulse")[before..].contains("the reload is over")
    });
    s.log("spulse")[before..].to_owned()
}

pub fn doctor(s: &Sandbox) -> String {
    let output = s.try_run("spulse doctor --config $SANDBOX/spulse.toml");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn status(s: &Sandbox, path: &str) -> u16 {
    http_get(&s.url(path), &[]).unwrap().0
}

/// A daemon whose history is one job of four CPU-hours, in the cluster "old".
fn with_one_job(config: &str) -> Sandbox {
    let s = Sandbox::with_aggregator(config);
    s.write(
        "work/old.txt",
        "JobID|User|Account|Partition|Submit|Start|End|State|NCPUS\n\
         1|alice|physics|main|2025-03-01T10:00:00|2025-03-01T11:00:00|2025-03-01T12:00:00|COMPLETED|4\n",
    );
    s.run("spulse import old.txt --cluster old");
    s
}

#[test]
fn a_reload_applies_new_settings_and_keeps_the_old_if_they_are_wrong() {
    let s = with_one_job("[[reports.price]]\ncpu_hour = 1");
    let cost = || s.json("report --measure cost")[0]["cost"].clone();
    assert_eq!(cost(), 4);
    assert_eq!(status(&s, "/api/v1/report?by=user"), 403);

    s.write(
        "spulse.toml",
        "access.public_clusters = ['old']\n[[reports.price]]\ncpu_hour = 2",
    );
    assert_says(&reload(&s), "the new settings are in force");
    assert_eq!(cost(), 8);
    assert_eq!(status(&s, "/api/v1/report?by=user"), 200);
    s.run("spulse serve --check --config $SANDBOX/spulse.toml");

    for (wrong, complaint) in [
        ("[[reports.price]]\ncpu_hours = 3", "cpu_hours"),
        ("[[reports.price]]\ncpu_hour = -3", "negative"),
        ("reports.hierarchy = ['missing.csv']", "missing.csv"),
    ] {
        s.write("spulse.toml", wrong);
        assert_says(
            &s.fails("spulse serve --check --config $SANDBOX/spulse.toml"),
            complaint,
        );
        let log = reload(&s);
        assert_says(&log, "the old settings stay in force");
        assert_says(&log, complaint);
        assert_eq!(cost(), 8);
        assert_eq!(status(&s, "/api/v1/report?by=user"), 200);
    }
    assert_says(&doctor(&s), "the old settings stay in force");

    s.write("spulse.toml", "store.min_free_mib = 1_000_000_000");
    reload(&s);
    assert_eq!(status(&s, "/api/v1/report?by=user"), 403);
    assert_says(
        &s.fails("spulse import old.txt --cluster other"),
        "min_free_mib",
    );
    assert!(!doctor(&s).contains("the old settings"));
}

#[test]
fn a_reload_names_the_settings_that_need_a_restart() {
    let s = with_one_job("");
    s.write(
        "spulse.toml",
        "slurm_user = 'bob'\ntls.http = true\nlimits.exports = 1\naccess.public_clusters = ['old']",
    );
    let waiting = "need a restart: slurm_user, tls.http, [limits]";
    assert_says(&reload(&s), waiting);
    assert_says(&doctor(&s), waiting);
    assert_eq!(status(&s, "/api/v1/report?by=user"), 200);
    assert_says(&s.user("bob").fails("spulse token list"), "only root");

    s.write("spulse.toml", "");
    assert!(!reload(&s).contains("restart"));
}

#[test]
fn a_reload_takes_a_renewed_certificate() {
    let s = Sandbox::new();
    let server = configure_tls(&s, s.port(), "http = true");
    let https = |ca: &str| {
        format!(
            "curl -fsS --cacert $SANDBOX/{ca} https://localhost:{}/healthz",
            s.http_port()
        )
    };
    s.redefine("spulse", |daemon| {
        *daemon = Daemon::new(&daemon.line).ready_after(https("server.crt"))
    });
    s.start("spulse");
    token(&s, "read", "test", "read");
    let trusted_by_both = |ca: &str| {
        let grpc = format!(
            "spulse status --server {server} --ca $SANDBOX/{ca} --token-file $SANDBOX/read"
        );
        [https(ca), grpc].map(|line| s.try_run(&line).status.success())
    };

    s.run("cp $SANDBOX/server.crt $SANDBOX/old.crt; spulse certificate --force --config $SANDBOX/spulse.toml");
    assert_eq!(trusted_by_both("server.crt"), [false; 2]);
    reload(&s);
    assert_eq!(trusted_by_both("server.crt"), [true; 2]);
    assert_eq!(trusted_by_both("old.crt"), [false; 2]);

    // A certificate that does not fit the key is refused, and the one in use stays.
    s.run("cd $SANDBOX; mv server.crt in-use.crt; cp old.crt server.crt");
    s.fails("spulse serve --check --config $SANDBOX/spulse.toml");
    assert_says(&reload(&s), "is no certificate for the key");
    assert_eq!(trusted_by_both("in-use.crt"), [true; 2]);
}
