//! A private folder, ports and users, all gone when the sandbox is dropped or its process dies.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU16, Ordering};
use std::{env, fs, thread};

use crate::daemons::Daemon;

/// The users of every sandbox. The machine itself does not know them.
pub const USERS: [&str; 6] = ["alice", "bob", "carol", "dave", "ann.lee", "ann.wu"];
/// Debian's group `users`.
pub(crate) const GID: u32 = 100;
const FIRST_UID: usize = 70_001;
const PORTS: u16 = 64;

pub struct Sandbox {
    dir: PathBuf,
    /// Listening on the first port of a block reserves the block against every other sandbox.
    block: TcpListener,
    ports_used: AtomicU16,
    janitor: Child,
    pub(crate) users: Mutex<Vec<String>>,
    pub(crate) daemons: Mutex<BTreeMap<String, Daemon>>,
    pub(crate) wardens: Mutex<Vec<Child>>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    /// A sandbox with nothing running. `start("spulse")` starts its aggregator.
    pub fn new() -> Self {
        assert!(
            nix::unistd::geteuid().is_root(),
            "this runs jobs as several users, so it needs root; the make targets use sudo for it"
        );
        // The made-up users must be able to read what root writes here.
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        let dir = tempfile::Builder::new()
            .prefix("spulse-")
            .tempdir()
            .unwrap()
            .keep();
        let sandbox = Self {
            janitor: janitor(&dir),
            dir,
            block: reserve_ports(),
            ports_used: AtomicU16::new(2),
            users: Mutex::default(),
            daemons: Mutex::default(),
            wardens: Mutex::default(),
        };
        for (folder, mode) in [
            ("", 0o755),
            ("bin", 0o755),
            ("lib", 0o755),
            ("work", 0o1777),
        ] {
            fs::create_dir_all(sandbox.path(folder)).unwrap();
            sandbox.chmod(folder, mode);
        }
        sandbox.write(
            "host.so",
            include_bytes!(concat!(env!("OUT_DIR"), "/host.so")),
        );
        sandbox.add_users(USERS.map(String::from));
        sandbox.define_aggregator();
        sandbox
    }

    /// The sandbox's folder, `$SANDBOX` in commands. They run in its subfolder `work`.
    pub fn dir(&self) -> &str {
        self.dir
            .to_str()
            .expect("the temporary folder's name is UTF-8")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes an executable shell script.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        let path = self.write(name, format!("#!/bin/sh\n{}{body}\n", self.exports()));
        self.chmod(name, 0o755);
        path
    }

    /// A file's text; empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub(crate) fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// A loopback port that nothing else will be given.
    pub fn port(&self) -> u16 {
        let offset = self.ports_used.fetch_add(1, Ordering::Relaxed);
        assert!(offset < PORTS, "a sandbox has {PORTS} ports");
        self.block.local_addr().unwrap().port() + offset
    }

    /// The aggregator's HTTP port.
    pub fn http_port(&self) -> u16 {
        self.block.local_addr().unwrap().port() + 1
    }

    pub fn add_users(&self, names: impl IntoIterator<Item = String>) {
        let mut users = self.users.lock().unwrap();
        users.extend(names);
        // preload/host.c expects lines of 256 bytes. The C library skips their leading blanks.
        let entry = |(uid, name)| format!("{name}:x:{uid}:{GID}::{}/work:/bin/sh\n", self.dir());
        let line = |user| format!("{:>256}", entry(user));
        self.write(
            "passwd",
            (FIRST_UID..)
                .zip(users.iter())
                .map(line)
                .collect::<String>(),
        );
    }

    /// The uid of one of the sandbox's users, or of the machine's.
    pub fn uid(&self, name: &str) -> u32 {
        let index = self
            .users
            .lock()
            .unwrap()
            .iter()
            .position(|user| user == name);
        let real = || Some(nix::unistd::User::from_name(name).ok()??.uid.as_raw());
        let uid = index.map(|index| (FIRST_UID + index) as u32).or_else(real);
        uid.unwrap_or_else(|| panic!("there is no user {name}"))
    }

    fn print_logs(&self) {
        for name in self
            .daemons
            .lock()
            .unwrap_or_else(|error| error.into_inner())
            .keys()
        {
            let log = self.log(name);
            let lines: Vec<_> = log.lines().collect();
            if !lines.is_empty() {
                eprintln!(
                    "--- {name}\n{}",
                    lines[lines.len().saturating_sub(25)..].join("\n")
                );
            }
        }
        eprintln!("--- SPULSE_TEST_KEEP=1 keeps the whole of {}", self.dir());
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_logs();
        }
        let wardens = self
            .wardens
            .get_mut()
            .unwrap_or_else(|error| error.into_inner());
        wardens
            .iter_mut()
            .for_each(|warden| drop(warden.stdin.take()));
        for child in wardens.iter_mut().chain([&mut self.janitor]) {
            let _ = child.wait();
        }
    }
}

/// A process that removes the folder once its standard input has closed and the wardens are done.
fn janitor(dir: &Path) -> Child {
    let remove = r#"read -r _; exec flock "$0" rm -rf --one-file-system "$0""#;
    let script = if env::var_os("SPULSE_TEST_KEEP").is_some() {
        ":"
    } else {
        remove
    };
    let mut command = Command::new("sh");
    command
        .args(["-c", script])
        .arg(dir)
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    command.process_group(0).spawn().expect("sh runs")
}

/// Blocks lie below the range from which the kernel hands out ports to clients.
fn reserve_ports() -> TcpListener {
    let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    (21_000..32_000)
        .step_by(PORTS.into())
        .find_map(|first| {
            listen(first)
                .ok()
                .filter(|_| (first + 1..first + PORTS).all(|port| listen(port).is_ok()))
        })
        .expect("a block of loopback ports is free")
}
