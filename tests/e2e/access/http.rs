//! HTTP's guard, and the keeping of tokens.

use spulse_tests::{Cluster, Daemon, Sandbox, http_get, wait_eq, wait_for};

use super::{
    TLS, assert_says, configure_tls, get_as,
    reload::{doctor, reload},
    token,
};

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

/// A daemon that is told to serve HTTP on every interface, and has no certificate yet. Unknown to it, the sandbox
/// turns "every interface" into the loopback address [`OUTSIDE`].
fn off_loopback(settings: &str) -> Sandbox {
    let s = Sandbox::new();
    s.write(
        "spulse.toml",
        format!("{TLS}{settings}").replace("$SANDBOX", s.dir()),
    );
    s.redefine("spulse", |daemon| {
        let line = daemon.line.replace("127.0.0.1", "0.0.0.0");
        *daemon = Daemon::new(line).ready_after("spulse status");
        daemon.wrapper = format!("env SANDBOX_ADDRESS={OUTSIDE}");
    });
    s
}

const OUTSIDE: &str = "127.0.0.2";

/// The status that curl gets, which is 000 if it gets no answer.
fn curl(s: &Sandbox, scheme: &str, host: &str, path: &str, options: &str) -> String {
    let url = format!("{scheme}://{host}:{}{path}", s.http_port());
    s.run(&format!(
        "curl -s -o /dev/null -w '%{{http_code}}' {options} {url} || true"
    ))
}

const TRUSTING: &str = "--cacert $SANDBOX/server.crt";
const WITH_TOKEN: &str = r#"-H "Authorization: Bearer $(cat $SANDBOX/read)""#;

#[track_caller]
fn assert_serves_only_tls(s: &Sandbox) {
    let with_both = format!("{TRUSTING} {WITH_TOKEN}");
    assert_eq!(curl(s, "https", OUTSIDE, "/metrics", &with_both), "200");
    assert_eq!(curl(s, "https", OUTSIDE, "/metrics", TRUSTING), "401");
    for host in [OUTSIDE, "127.0.0.1"] {
        assert_eq!(curl(s, "http", host, "/metrics", WITH_TOKEN), "000");
    }
}

#[test]
fn off_loopback_http_takes_tls_by_default() {
    let s = off_loopback("");
    s.run(&format!(
        "spulse certificate {OUTSIDE} --config $SANDBOX/spulse.toml"
    ));
    s.start("spulse");
    token(&s, "read", "test", "read");
    assert_serves_only_tls(&s);
}

#[test]
fn with_no_certificate_http_stays_on_loopback_until_there_is_one() {
    let s = off_loopback("");
    s.start("spulse");
    token(&s, "read", "test", "read");
    assert_eq!(curl(&s, "http", OUTSIDE, "/healthz", ""), "000");
    assert_eq!(curl(&s, "http", "127.0.0.1", "/metrics", WITH_TOKEN), "200");
    // A proxy on this host that passes requests on must not open what was closed.
    assert_eq!(curl(&s, "http", "127.0.0.1", "/metrics", ""), "401");
    s.wait_log("spulse", "on loopback only");
    assert_says(&s.log("spulse"), "spulse certificate");
    assert_says(&doctor(&s), "on loopback only");
    assert_says(&reload(&s), "on loopback only");

    s.run(&format!(
        "spulse certificate {OUTSIDE} --config $SANDBOX/spulse.toml"
    ));
    reload(&s);
    assert_serves_only_tls(&s);
    assert!(!doctor(&s).contains("on loopback only"));
}

#[test]
fn events_are_taken_while_http_has_no_certificate() {
    let c = Cluster::builder().file("spulse.toml", TLS).build();
    c.redefine("spulse", |daemon| {
        daemon.line = daemon.line.replace("127.0.0.1", "0.0.0.0")
    });
    c.boot();
    c.wait_log("spulse", "on loopback only");
    c.running("alice", "");
    wait_eq("the job", || c.json("jobs")[0]["state"].clone(), "RUNNING");
}

#[test]
fn a_site_may_choose_plain_http_off_loopback_and_still_needs_tokens() {
    let s = off_loopback("http = false");
    s.start("spulse");
    token(&s, "read", "test", "read");
    for path in ["/", "/metrics", "/api/v1/status"] {
        assert_eq!(
            curl(&s, "http", OUTSIDE, path, "-H 'X-Forwarded-User: root'"),
            "401",
            "{path}"
        );
    }
    assert_eq!(curl(&s, "http", OUTSIDE, "/healthz", ""), "200");
    assert_eq!(curl(&s, "http", OUTSIDE, "/metrics", WITH_TOKEN), "200");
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
