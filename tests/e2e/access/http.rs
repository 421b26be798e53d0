//! HTTP's guard, and the keeping of tokens.

use spulse_tests::{Daemon, Sandbox, http_get, wait_for};

use super::{assert_says, configure_tls, get_as, token};

fn status(sandbox: &Sandbox, path: &str, headers: &[(&str, &str)]) -> u16 {
    http_get(&sandbox.url(path), headers).unwrap().0
}

#[test]
fn checks_host_method_and_token() {
    let s = Sandbox::with_aggregator("[access]\nhttp_hosts = ['spulse.example.org']");
    for host in [
        "localhost",
        "LOCALHOST:80",
        "127.0.0.1:9",
        "[::1]:9",
        "spulse.example.org.",
    ] {
        assert_eq!(status(&s, "/metrics", &[("Host", host)]), 200, "{host}");
    }
    for host in [
        "other.example.org",
        "localhost.example.org",
        "127.0.0.1.example.org",
    ] {
        for path in ["/", "/metrics", "/healthz", "/api/v1/jobs"] {
            let (code, body) = http_get(&s.url(path), &[("Host", host)]).unwrap();
            assert_eq!(code, 403, "{host} {path}");
            assert_says(&body, "http_hosts");
        }
    }
    let posted = ureq::post(s.url("/api/v1/jobs"))
        .config()
        .proxy(None)
        .build()
        .send_empty();
    assert!(
        matches!(posted, Err(ureq::Error::StatusCode(405))),
        "{posted:?}"
    );

    let [read, send, proxy] =
        ["read", "send", "proxy"].map(|allow| token(&s, allow, "test", allow));
    let code = |token: &str, user: &str| get_as(&s, token, user, "/metrics").0;
    assert_eq!(
        [code(&read, ""), code(&send, ""), code("spulse_guess", "")],
        [200, 403, 401]
    );
    assert_eq!(
        [
            code(&proxy, "alice"),
            code(&proxy, ""),
            code(&proxy, "stranger")
        ],
        [200, 403, 403]
    );
    let bearer = format!("Bearer {proxy}");
    let twice = [
        ("Authorization", &*bearer),
        ("X-Forwarded-User", "root"),
        ("X-Forwarded-User", "alice"),
    ];
    assert_eq!(status(&s, "/metrics", &twice), 400);

    // A browser is asked for the token, and sends it as a password.
    assert_eq!(status(&s, "/login", &[]), 401);
    let basic = format!(
        "Basic {}",
        s.run(&format!("printf anyone:{read} | base64 -w0"))
    );
    assert_eq!(
        status(&s, "/api/v1/status", &[("Authorization", &basic)]),
        200
    );

    s.run("spulse token revoke read");
    assert_eq!(code(&read, ""), 401);
    s.restart("spulse");
    assert_eq!([code(&read, ""), code(&proxy, "alice")], [401, 200]);
    assert_eq!(
        s.run(&format!(
            "grep -rlF -e {proxy} $SANDBOX/data $SANDBOX/spulse.log || true"
        )),
        ""
    );
}

#[test]
fn only_administrators_manage_tokens_or_read_the_store() {
    let s = Sandbox::with_aggregator("slurm_user = 'bob'");
    s.user("bob")
        .run("spulse token create one -M a,b --allow read");
    for line in [
        "token create two -M a --allow read",
        "token list",
        "token revoke one",
        "backup copy",
    ] {
        assert_says(
            &s.user("alice").fails(&format!("spulse {line}")),
            "only root",
        );
    }
    s.user("alice")
        .fails("spulse jobs --data-dir $SANDBOX/data");
    s.user("alice").fails("ls $SANDBOX/data/tokens");

    assert_says(
        &s.fails("spulse token create one -M a --allow send"),
        "already",
    );
    assert_says(
        &s.fails("spulse token create ../up -M a --allow send"),
        "a token's name",
    );
    assert_says(&s.fails("spulse token revoke two"), "no token named");
    assert_says(
        &s.fails("spulse token revoke one --data-dir $SANDBOX/data"),
        "another process",
    );
    let listed = s.json("token list");
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!(
        [
            &listed[0]["name"],
            &listed[0]["allow"],
            &listed[0]["clusters"][1]
        ],
        ["one", "read", "b"]
    );
}

#[test]
fn off_loopback_needs_a_token() {
    let s = Sandbox::new();
    // The sandbox turns "every interface" into loopback, unknown to the daemon.
    s.redefine("spulse", |daemon| {
        daemon.line = daemon.line.replace("127.0.0.1", "0.0.0.0")
    });
    s.start("spulse");
    for path in ["/", "/metrics", "/api/v1/status"] {
        assert_eq!(
            status(&s, path, &[("X-Forwarded-User", "root")]),
            401,
            "{path}"
        );
    }
    assert_eq!(status(&s, "/healthz", &[]), 200);
    assert_eq!(
        get_as(&s, &token(&s, "read", "test", "read"), "", "/metrics").0,
        200
    );
    s.wait_log("spulse", "in the clear");
}

#[test]
fn http_can_use_tls_too() {
    let s = Sandbox::new();
    configure_tls(&s, s.port(), "http = true");
    let curl = format!(
        "curl -fsS --cacert $SANDBOX/server.crt https://localhost:{}/healthz",
        s.http_port()
    );
    s.redefine("spulse", |daemon| {
        *daemon = Daemon::new(&daemon.line).ready_after(&curl)
    });
    s.start("spulse");
    assert_eq!(s.run(&curl), "ok");
    assert!(http_get(&s.url("/healthz"), &[]).is_err());
}

#[test]
fn a_terminal_gets_a_link_and_a_log_does_not() {
    let s = Sandbox::with_aggregator("");
    s.stop("spulse");
    assert!(!s.log("spulse").contains("/login"));
    s.redefine("spulse", |daemon| {
        daemon.line = format!("script -qfc \"exec {}\" /dev/null", daemon.line)
    });
    s.start("spulse");
    let link = wait_for("the link", || {
        Some(
            s.log("spulse")
                .lines()
                .find(|line| line.ends_with("/login"))?
                .to_owned(),
        )
    });
    let sent_on = s.run(&format!(
        "curl -sS -o /dev/null -w '%{{http_code}} %header{{location}}' {link}"
    ));
    assert_eq!(sent_on, format!("303 //127.0.0.1:{}/", s.http_port()));
}
