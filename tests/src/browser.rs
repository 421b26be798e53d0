//! A headless Chromium, driven over WebDriver. It can reach nothing but loopback.
//!
//! Elements are named by XPath, since that can pick them by their text. Each page that is reached is held to
//! [`Browser::assert_clean`].

use serde_json::{Value, json};

use crate::{Daemon, Sandbox, eventually, http_get, wait_until};

/// WebDriver's codes for keys.
pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
];

/// It ends with its sandbox, and downloads into that one's folder `downloads`.
pub struct Browser<'a> {
    sandbox: &'a Sandbox,
    session: String,
}

impl Sandbox {
    pub fn browser(&self) -> Browser<'_> {
        let port = self.port();
        let driver = format!("http://127.0.0.1:{port}");
        let status = format!("{driver}/status");
        let line = format!("env -u LD_PRELOAD TMPDIR=$SANDBOX/work chromedriver --port={port}");
        self.define(
            "chromedriver",
            Daemon::new(line).ready_when(move |_| http_get(&status, &[]).is_ok()),
        );
        self.start("chromedriver");
        // Chromium refuses to start as root with its own sandbox on.
        let as_root = nix::unistd::geteuid().is_root().then_some("--no-sandbox");
        let capabilities = json!({
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
            "goog:chromeOptions": {
                "binary": self.run("command -v chromium"),
                "args": FLAGS.into_iter().chain(as_root).collect::<Vec<_>>(),
                "prefs": {"download.default_directory": self.path("downloads")},
            },
        });
        let request = json!({"capabilities": {"alwaysMatch": capabilities}});
        let session = post(&format!("{driver}/session"), request).expect("Chromium starts");
        Browser {
            sandbox: self,
            session: format!(
                "{driver}/session/{}",
                session["sessionId"].as_str().unwrap()
            ),
        }
    }
}

impl Browser<'_> {
    /// Opens a path of the aggregator's, or a whole address.
    #[track_caller]
    pub fn open(&self, place: &str) {
        let url = if place.starts_with('/') {
            self.sandbox.url(place)
        } else {
            place.into()
        };
        self.command("url", json!({"url": url})).unwrap();
        assert!(
            self.assert_clean() > 0,
            "Chromium logs no requests, so an outside one would go unseen"
        );
    }

    /// Clicks the first match, once there is one.
    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.act(xpath, "click", json!({}));
    }

    /// Clicks something that leads to another page.
    #[track_caller]
    pub fn follow(&self, xpath: &str) {
        self.leave_by(|| self.click(xpath));
    }

    /// Follows the first link or button with this text.
    #[track_caller]
    pub fn choose(&self, text: &str) {
        self.follow(&format!("(//a|//button)[normalize-space()='{text}']"));
    }

    /// Does something that leads to another page, and waits for that page.
    #[track_caller]
    pub fn leave_by(&self, action: impl Fn()) {
        let attempt = || {
            self.eval("void (window.left = document.querySelector('main'))");
            action();
        };
        let holds = |condition| self.try_eval(condition) == Ok(json!(true));
        attempt();
        wait_until("the next page", || {
            // A click is lost if a live page replaces its content while the button is down.
            if holds("window.left?.isConnected === false") {
                attempt();
            }
            holds("!window.left && document.readyState === 'complete'")
        });
        self.assert_clean();
    }

    #[track_caller]
    pub fn fill(&self, xpath: &str, text: &str) {
        self.act(xpath, "clear", json!({}));
        self.act(xpath, "value", json!({"text": text}));
    }

    /// Presses keys, wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: impl ToString) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.to_string().chars().flat_map(stroke).collect();
        self.command(
            "actions",
            json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}),
        )
        .unwrap();
    }

    /// Sends a command of Chromium's DevTools protocol.
    #[track_caller]
    pub fn devtools(&self, command: &str, params: Value) -> Value {
        self.command(
            "goog/cdp/execute",
            json!({"cmd": command, "params": params}),
        )
        .unwrap()
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression).unwrap()
    }

    /// The text of each match.
    #[track_caller]
    pub fn texts(&self, xpath: &str) -> Vec<String> {
        let found = format!(
            "document.evaluate({}, document, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE)",
            json!(xpath)
        );
        let read = "all => Array.from({length: all.snapshotLength}, (_, n) => all.snapshotItem(n).textContent.trim())";
        serde_json::from_value(self.eval(&format!("({read})({found})"))).unwrap()
    }

    /// The text that the page shows.
    #[track_caller]
    pub fn text(&self) -> String {
        self.eval("document.body.innerText")
            .as_str()
            .unwrap()
            .into()
    }

    /// Waits, without reloading, until the page shows this.
    #[track_caller]
    pub fn wait_text(&self, wanted: &str) {
        eventually(&format!("the page to show {wanted:?}"), || {
            match self.text() {
                text if text.contains(wanted) => Ok(()),
                text => Err(format!("{} shows\n{text}", self.eval("location.href"))),
            }
        });
    }

    /// Takes the warnings and errors that the console has had since the last call.
    pub fn complaints(&self) -> Vec<String> {
        let grave = |entry: &Value| entry["level"] == "SEVERE" || entry["level"] == "WARNING";
        self.log("browser")
            .into_iter()
            .filter(grave)
            .map(|entry| entry["message"].to_string())
            .collect()
    }

    /// Panics if the console has a complaint, or if a page asked for anything that is not the aggregator's.
    /// Returns the number of requests since the last call.
    #[track_caller]
    pub fn assert_clean(&self) -> usize {
        let page = self.eval("location.href");
        assert_eq!(self.complaints(), [""; 0], "on {page}");
        let (own, mut requests) = (self.sandbox.url("/"), 0);
        for entry in self.log("performance") {
            let event: Value = serde_json::from_str(entry["message"].as_str().unwrap()).unwrap();
            let params = &event["message"]["params"];
            let Some(url) = params["request"]["url"].as_str() else {
                continue;
            };
            // Chromium's own start page and the icons of its form controls come by no network.
            let built_in = url.starts_with("data:")
                || params["documentURL"].to_string().starts_with("\"chrome");
            assert!(
                built_in || url.starts_with(&own) || page == url,
                "{page} asked for {url}"
            );
            requests += 1;
        }
        requests
    }

    fn log(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.command("se/log", json!({"type": kind})).unwrap()).unwrap()
    }

    /// A live page may replace an element between finding and using it, so both are tried again.
    #[track_caller]
    fn act(&self, xpath: &str, action: &str, body: Value) {
        eventually(
            &format!("{xpath} on {}", self.eval("location.href")),
            || {
                let found = self.command("element", json!({"using": "xpath", "value": xpath}))?;
                let id = found
                    .as_object()
                    .and_then(|found| found.values().next()?.as_str())
                    .unwrap();
                self.command(&format!("element/{id}/{action}"), body.clone())
            },
        );
    }

    fn try_eval(&self, expression: &str) -> Result<Value, String> {
        self.command(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        post(&format!("{}/{path}", self.session), body)
    }
}

fn post(url: &str, body: Value) -> Result<Value, String> {
    let request = ureq::post(url)
        .config()
        .proxy(None)
        .http_status_as_error(false)
        .build();
    let mut response = request
        .content_type("application/json")
        .send(body.to_string())
        .expect("chromedriver answers");
    let text = std::io::read_to_string(response.body_mut().as_reader()).unwrap();
    let value =
        serde_json::from_str::<Value>(&text).expect("chromedriver answers in JSON")["value"].take();
    if response.status().is_success() {
        Ok(value)
    } else {
        Err(value["message"].to_string())
    }
}
