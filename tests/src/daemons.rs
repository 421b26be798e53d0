//! Starting and stopping a sandbox's daemons, each known by a name.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::Arc;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Sandbox, artifacts, wait_for, wait_until};

/// How to run a daemon. Its output goes to `NAME.log`, and its pid to `NAME.pid`.
#[derive(Clone)]
pub struct Daemon {
    /// A program and its arguments, for `sh`.
    pub line: String,
    /// Put before `line`: `valgrind`, say, or `env KEY=value`.
    pub wrapper: String,
    forks: bool,
    ready: Arc<dyn Fn(&Sandbox) -> bool + Send + Sync>,
}

impl Daemon {
    /// A program that stays in the foreground.
    pub fn new(line: impl Into<String>) -> Self {
        Self {
            line: line.into(),
            wrapper: String::new(),
            forks: false,
            ready: Arc::new(|_| true),
        }
    }

    /// It goes into the background and writes its own pid file.
    pub fn forking(self) -> Self {
        Self {
            forks: true,
            ..self
        }
    }

    pub fn ready_when(self, ready: impl Fn(&Sandbox) -> bool + Send + Sync + 'static) -> Self {
        Self {
            ready: Arc::new(ready),
            ..self
        }
    }

    /// It is ready once this shell line succeeds.
    pub fn ready_after(self, line: impl Into<String>) -> Self {
        let line = line.into();
        self.ready_when(move |sandbox| sandbox.try_run(&line).status.success())
    }
}

impl Sandbox {
    pub fn define(&self, name: &str, daemon: Daemon) {
        self.daemons.lock().unwrap().insert(name.into(), daemon);
    }

    /// Changes how a daemon is run from its next start on.
    pub fn redefine(&self, name: &str, change: impl FnOnce(&mut Daemon)) {
        let mut daemon = self.daemon(name);
        change(&mut daemon);
        self.define(name, daemon);
    }

    /// Runs a program in the background until it is stopped or the sandbox ends.
    pub fn spawn(&self, name: &str, line: &str) {
        self.define(name, Daemon::new(line));
        self.launch(name);
        wait_until(&format!("{name} to start"), || {
            self.last_pid(name).is_some()
        });
    }

    /// Starts a daemon and waits until it is ready.
    #[track_caller]
    pub fn start(&self, name: &str) {
        self.launch(name);
        self.wait_ready(name);
    }

    /// Starts a daemon without waiting.
    pub fn launch(&self, name: &str) {
        assert!(!self.is_running(name), "{name} is already running");
        let Daemon {
            line,
            wrapper,
            forks,
            ..
        } = self.daemon(name);
        let _ = fs::remove_file(self.path(&format!("{name}.pid")));
        let record = if forks {
            String::new()
        } else {
            format!("echo $$ >$SANDBOX/{name}.pid;")
        };
        let log = self.path(&format!("{name}.log"));
        let log = File::options().create(true).append(true).open(log).unwrap();
        let warden = self
            .command(artifacts::built("spulse-warden"))
            .args([self.dir(), &format!("{record} exec {wrapper} {line}")])
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            // Out of reach of Ctrl-C, so that it lives to clean up.
            .process_group(0)
            .spawn()
            .expect("spulse-warden is built along with the tests");
        self.wardens.lock().unwrap().push(warden);
    }

    #[track_caller]
    pub fn wait_ready(&self, name: &str) {
        let ready = self.daemon(name).ready;
        wait_until(&format!("{name} to be ready"), || {
            let Some(pid) = self.last_pid(name) else {
                return false;
            };
            assert_eq!(self.exit_status(pid), None, "{name} exited as it started");
            ready(self)
        });
    }

    /// Sends SIGTERM, and returns the exit status as a shell would give it.
    #[track_caller]
    pub fn stop(&self, name: &str) -> i32 {
        self.wait_exit(self.signal(name, Signal::SIGTERM))
    }

    /// Sends SIGKILL, and waits until the process has gone.
    #[track_caller]
    pub fn kill(&self, name: &str) {
        self.wait_exit(self.signal(name, Signal::SIGKILL));
    }

    #[track_caller]
    pub fn restart(&self, name: &str) {
        self.stop(name);
        self.start(name);
    }

    /// Signals a daemon, and returns its pid.
    #[track_caller]
    pub fn signal(&self, name: &str, signal: Signal) -> i32 {
        let pid = self.pid(name);
        kill(Pid::from_raw(pid), signal).unwrap();
        pid
    }

    /// Waits for a daemon's process to end, and returns its exit status.
    #[track_caller]
    pub fn wait_exit(&self, pid: i32) -> i32 {
        wait_for(&format!("process {pid} to exit"), || self.exit_status(pid))
    }

    /// The pid of a running daemon. From Slurm 23.11 on, a reconfiguration changes it.
    #[track_caller]
    pub fn pid(&self, name: &str) -> i32 {
        self.running_pid(name)
            .unwrap_or_else(|| panic!("{name} is not running"))
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.running_pid(name).is_some()
    }

    /// Everything that a daemon has logged, over all of its starts.
    pub fn log(&self, name: &str) -> String {
        self.read(&format!("{name}.log"))
    }

    #[track_caller]
    pub fn wait_log(&self, name: &str, text: &str) {
        wait_until(&format!("{name} to log {text:?}"), || {
            self.log(name).contains(text)
        });
    }

    fn daemon(&self, name: &str) -> Daemon {
        let daemon = self.daemons.lock().unwrap().get(name).cloned();
        daemon.unwrap_or_else(|| panic!("there is no daemon named {name}"))
    }

    fn last_pid(&self, name: &str) -> Option<i32> {
        // A reconfigured Slurm daemon overwrites the file without truncating it, so a longer pid's end may follow.
        self.read(&format!("{name}.pid"))
            .split_once('\n')?
            .0
            .parse()
            .ok()
    }

    fn running_pid(&self, name: &str) -> Option<i32> {
        self.last_pid(name)
            .filter(|&pid| self.exit_status(pid).is_none())
    }

    fn exit_status(&self, pid: i32) -> Option<i32> {
        if kill(Pid::from_raw(pid), None).is_ok() {
            return None;
        }
        let prefix = format!("{pid} ");
        self.read("exits")
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }
}
