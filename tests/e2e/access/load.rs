//! A caller who reads no answers, hangs up or asks slow questions does not hurt the others.

use std::{
    fs::OpenOptions,
    future::poll_fn,
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use prost::Message;
use spulse_history::{Attempt, sacct};
use spulse_proto::v1::{ExportAttemptsRequest, ReportRequest};
use spulse_tests::{Sandbox, http_get, wait_until};
use tokio::runtime::Runtime;
use tonic::{
    Code, Status,
    body::Body,
    codegen::{Service, http},
    transport::{Certificate, Channel, ClientTlsConfig},
};

use super::{assert_says, configure_tls, token};

/// About 10 MiB in any format, which is more than the kernel's buffers take from the daemon.
const LARGE_REPORT: &str = "/api/v1/report?by=name,hour&measure=cpu_hours";
const REPORT_METHOD: &str = "/spulse.v1.History/GetReport";
const EXPORT_METHOD: &str = "/spulse.v1.History/ExportAttempts";

const HIERARCHY: &str = "account,division\nlab,Physics\n";

fn large_report() -> ReportRequest {
    ReportRequest {
        by: vec!["name,hour".into()],
        measure: vec!["cpu_hours".into()],
        ..ReportRequest::default()
    }
}

/// A daemon that knows one job with a very long name, which ran for 10,000 hours. Returns its gRPC address too.
fn daemon_with_a_large_report(limits: &str) -> (Sandbox, String) {
    let s = Sandbox::new();
    s.write("divisions.csv", HIERARCHY);
    let settings = format!(
        "[access]\npublic_clusters = ['c']\n[reports]\nhierarchy = ['divisions.csv']\n[limits]\n{limits}"
    );
    let server = configure_tls(&s, s.port(), &settings);
    s.start("spulse");
    let start = 1_600_000_000;
    let job = Attempt {
        cluster: "c",
        job_id: 1,
        submit_time: Some(start),
        start_time: Some(start),
        end_time: start + 10_000 * 3600,
        state: "COMPLETED",
        cpus: 1,
        user: "ann",
        name: &"x".repeat(1000),
        ..Attempt::default()
    };
    let mut log = sacct::HEADING.to_owned();
    sacct::write(&mut log, &job, sacct::Layout::Full);
    s.write("jobs.log", log);
    s.run("spulse import --timezone UTC $SANDBOX/jobs.log");
    (s, server)
}

fn send_request(s: &Sandbox, path: &str) -> TcpStream {
    let mut connection = TcpStream::connect(("127.0.0.1", s.http_port())).unwrap();
    let patience = Some(Duration::from_secs(120));
    connection.set_read_timeout(patience).unwrap();
    write!(connection, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    connection
}

/// Asks for the large report, and reads no further than the status, which must be 200.
fn leave_unread(s: &Sandbox) -> TcpStream {
    let mut connection = send_request(s, LARGE_REPORT);
    let mut status = [0; 12];
    connection.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    connection
}

/// A gRPC connection that takes only the first few bytes of each answer, and stays alive otherwise.
struct IdleReader {
    channel: Channel,
    token: String,
    runtime: Runtime,
}

impl IdleReader {
    fn connect(s: &Sandbox, server: &str, name: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(s.read("server.crt")))
            .domain_name("localhost");
        let endpoint = Channel::from_shared(server.to_owned()).unwrap();
        let endpoint = endpoint.tls_config(tls).unwrap();
        let endpoint = endpoint.initial_stream_window_size(16);
        IdleReader {
            channel: runtime.block_on(endpoint.connect()).unwrap(),
            token: token(s, name, "c", "read"),
            runtime,
        }
    }

    /// The answer, which stays unread for as long as it is kept, or the refusal.
    fn call(&mut self, method: &str, message: impl Message) -> Result<Body, Status> {
        // These requests are short and all ASCII, so their frame can be sent as text.
        let mut frame = vec![0, 0, 0, 0, message.encoded_len() as u8];
        frame.extend(message.encode_to_vec());
        let request = http::Request::post(method)
            .header("content-type", "application/grpc")
            .header("authorization", format!("Bearer {}", self.token))
            .body(Body::new(String::from_utf8(frame).unwrap()))
            .unwrap();
        let response = self.runtime.block_on(async {
            let ready = poll_fn(|context| self.channel.poll_ready(context));
            ready.await.unwrap();
            self.channel.call(request).await.unwrap()
        });
        match Status::from_header_map(response.headers()) {
            Some(refusal) => Err(refusal),
            None => Ok(response.into_body()),
        }
    }
}

#[test]
fn unread_answers_count_against_a_limit() {
    // One caller is refused from 16 MiB on, which two answers reach.
    let (s, server) = daemon_with_a_large_report("unread_answers_mib = 64");
    let over_http = [leave_unread(&s), leave_unread(&s)];
    let (status, refusal) = http_get(&s.url(LARGE_REPORT), &[]).unwrap();
    assert_eq!(status, 429);
    assert_says(&refusal, "HTTP without a token has");
    assert_says(&refusal, "limits.unread_answers_mib");

    let mut readers =
        ["first", "second", "third"].map(|name| IdleReader::connect(&s, &server, name));
    let mut over_grpc = Vec::new();
    for reader in &mut readers[..2] {
        for _ in 0..2 {
            over_grpc.push(reader.call(REPORT_METHOD, large_report()).unwrap());
        }
        let refusal = reader.call(REPORT_METHOD, large_report()).unwrap_err();
        assert_eq!(refusal.code(), Code::ResourceExhausted);
        assert_says(refusal.message(), "the token");
        assert_says(refusal.message(), "limits.unread_answers_mib");
    }
    let refusal = readers[2].call(REPORT_METHOD, large_report()).unwrap_err();
    assert_says(refusal.message(), "readers have");

    // The room has no place for a seventh, but scrapes and administrators do not need it.
    s.get("/metrics");
    let report = s.run("spulse report --by name,hour --measure cpu_hours --format csv");
    assert!(report.len() > 10_000_000);

    drop((over_http, over_grpc));
    wait_until("room over HTTP", || {
        http_get(&s.url(LARGE_REPORT), &[]).unwrap().0 == 200
    });
    wait_until("room over gRPC", || {
        readers[0].call(REPORT_METHOD, large_report()).is_ok()
    });
}

#[test]
fn a_caller_who_never_reads_is_dropped() {
    let limits = "unread_answers_mib = 32\nunread_answer_seconds = 1\nexports = 1";
    let (s, server) = daemon_with_a_large_report(limits);
    let mut connection = leave_unread(&s);
    s.wait_log("spulse", "HTTP without a token left an answer unread");
    wait_until("the answer's room to be free", || {
        http_get(&s.url("/api/v1/status"), &[]).unwrap().0 == 200
    });
    let mut received = Vec::new();
    connection.read_to_end(&mut received).unwrap();
    assert!(received.len() < 10_000_000, "the answer is cut short");

    let mut reporter = IdleReader::connect(&s, &server, "reporter");
    let _report = reporter.call(REPORT_METHOD, large_report()).unwrap();
    s.wait_log("spulse", "the token reporter left an answer unread");
    wait_until("the report's room to be free", || {
        let path = "/api/v1/status";
        super::get_as(&s, &reporter.token, "", path).0 == 200
    });

    let mut exporter = IdleReader::connect(&s, &server, "exporter");
    let request = ExportAttemptsRequest::default();
    let _export = exporter.call(EXPORT_METHOD, request).unwrap();
    s.wait_log("spulse", "the token exporter left an answer unread");
    wait_until("the only export's place to be free", || {
        s.user("alice").try_run("spulse export").status.success()
    });
}

#[test]
fn a_slow_visitor_holds_up_no_scrape_or_administrator_and_stops_on_hanging_up() {
    let (s, _) = daemon_with_a_large_report("running_queries = 1");
    let hierarchy = s.path("divisions.csv");
    let visit = |path_or_command: &str| -> Box<dyn Send> {
        if path_or_command.starts_with('/') {
            return Box::new(send_request(&s, path_or_command));
        }
        let mut command = s.user("alice").command("sh");
        let child = command.args(["-c", path_or_command]).spawn().unwrap();
        Box::new(super::Follower(child))
    };
    // A stream of one job's events begins with a search of the history, which is a query too.
    let questions = [
        "/explore",
        "exec spulse report",
        "/api/v1/events?job_ids=1&latest_jobs_only=true",
        "exec spulse events --job 1",
    ];
    for (hung_up, question) in (1..).zip(questions) {
        // A query reads the hierarchy again when it changes. As a pipe, the file holds the query until it is written.
        s.run("rm $SANDBOX/divisions.csv && mkfifo $SANDBOX/divisions.csv");
        let visitor = visit(question);
        s.wait_metric("spulse_queries_running", &[], 1.0);
        // Opening returns once the query has opened the other end.
        let mut pipe = OpenOptions::new().write(true).open(&hierarchy).unwrap();
        s.get("/metrics");
        s.run("timeout 60 spulse nodes");

        drop(visitor);
        s.wait_metric("spulse_queries_abandoned_total", &[], hung_up.into());
        pipe.write_all(HIERARCHY.as_bytes()).unwrap();
        drop(pipe);
        // The page has a second query, which would wait for the pipe for ever if it went on.
        s.wait_metric("spulse_queries_running", &[], 0.0);
    }
}
