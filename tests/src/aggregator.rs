//! A sandbox's `spulse serve`, the daemon named "spulse". Its settings are in `spulse.toml`, its
//! store in `data`, and its socket is `spulse.sock`.

use std::time::Duration;

use serde_json::Value;

use crate::{Daemon, Labels, Metrics, Sandbox, artifacts, wait_eq};

/// The status and body of a GET; an error if nothing answers.
pub fn http_get(url: &str, headers: &[(&str, &str)]) -> Result<(u16, String), ureq::Error> {
    let config = ureq::get(url)
        .config()
        .proxy(None)
        .http_status_as_error(false);
    let request = config.timeout_global(Some(Duration::from_secs(60))).build();
    let mut response = headers
        .iter()
        .fold(request, |r, &(key, value)| r.header(key, value))
        .call()?;
    // The body's reader, unlike its own methods, has no limit on size.
    let body = std::io::read_to_string(response.body_mut().as_reader())?;
    Ok((response.status().as_u16(), body))
}

impl Sandbox {
    /// A sandbox with a running aggregator and no Slurm.
    pub fn with_aggregator(config: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write("spulse.toml", config.replace("$SANDBOX", sandbox.dir()));
        sandbox.start("spulse");
        sandbox
    }

    pub(crate) fn define_aggregator(&self) {
        let program = artifacts::spulse();
        if program.exists() {
            artifacts::stage(&program, &self.path("bin/spulse"));
            // A prebuilt RocksDB lies in a home folder, which the made-up users cannot enter.
            for library in artifacts::libraries(&program) {
                if !library.starts_with("/lib") && !library.starts_with("/usr") {
                    artifacts::stage(
                        &library,
                        &self.path("lib").join(library.file_name().unwrap()),
                    );
                }
            }
        }
        self.write("spulse.toml", "");
        let line = format!(
            "$SANDBOX/bin/spulse serve --config $SANDBOX/spulse.toml --data-dir $SANDBOX/data \
             --socket $SANDBOX/spulse.sock --http 127.0.0.1:{}",
            self.http_port()
        );
        let answers = |sandbox: &Self| http_get(&sandbox.url("/healthz"), &[]).is_ok();
        self.define("spulse", Daemon::new(line).ready_when(answers));
    }

    /// Starts a Prometheus that scrapes the aggregator every second, and returns its URL.
    pub fn start_prometheus(&self) -> String {
        let job = format!(
            "{{job_name: spulse, static_configs: [{{targets: ['127.0.0.1:{}']}}]}}",
            self.http_port()
        );
        self.write(
            "prometheus.yml",
            format!("global: {{scrape_interval: 1s}}\nscrape_configs: [{job}]\n"),
        );
        let address = format!("127.0.0.1:{}", self.port());
        let files = "--config.file $SANDBOX/prometheus.yml --storage.tsdb.path $SANDBOX/prometheus";
        self.spawn(
            "prometheus",
            &format!("prometheus {files} --web.listen-address {address}"),
        );
        format!("http://{address}")
    }

    /// The aggregator's address for `--server` and the plugin.
    pub fn server(&self) -> String {
        format!("unix:{}/spulse.sock", self.dir())
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.http_port())
    }

    /// The body of a GET that must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = http_get(&self.url(path), &[]).expect("the aggregator answers");
        assert_eq!(status, 200, "GET {path}: {body}");
        body
    }

    #[track_caller]
    pub fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path)).expect("the answer is JSON")
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics::parse(&self.get("/metrics"))
    }

    /// Waits until the series that have these labels add up to `expected`.
    #[track_caller]
    pub fn wait_metric(&self, name: &str, labels: Labels, expected: f64) {
        wait_eq(
            &format!("{name} {labels:?}"),
            || self.metrics().sum(name, labels),
            expected,
        );
    }
}
