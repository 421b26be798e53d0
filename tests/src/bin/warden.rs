//! `spulse-warden DIR COMMAND` runs a shell command and adopts every process that it leaves.
//!
//! When standard input closes, which it does however the test ends, the warden kills them all.
//! Each exit is appended to DIR/exits as a pid and a shell's exit status.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::{self, Command, Stdio};
use std::{env, path::Path, thread, time::Duration};

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::Pid;

fn main() -> Result<()> {
    let [_, dir, command] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: spulse-warden DIR COMMAND");
    };
    // The folder is removed only once every warden has let go of it.
    let folder = File::open(dir)?;
    folder.lock_shared()?;
    let mut exits = File::options()
        .create(true)
        .append(true)
        .open(Path::new(dir).join("exits"))?;

    nix::sys::prctl::set_child_subreaper(true)?;
    Command::new("sh")
        .args(["-c", command])
        .stdin(Stdio::null())
        .spawn()?;
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        // The children of those killed become ours in turn.
        loop {
            for child in children() {
                let _ = kill(child, Signal::SIGKILL);
            }
            thread::sleep(Duration::from_millis(10));
        }
    });
    loop {
        let (pid, status) = match wait() {
            Ok(WaitStatus::Exited(pid, code)) => (pid, code),
            Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, 128 + signal as i32),
            Err(Errno::ECHILD) => return Ok(()),
            _ => continue,
        };
        // A full disk must not make the warden abandon its processes.
        let _ = exits.write_all(format!("{pid} {status}\n").as_bytes());
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let parent = format!("\nPPid:\t{}\n", process::id());
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(move |entry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let status = fs::read(entry.path().join("status")).ok()?;
            String::from_utf8_lossy(&status)
                .contains(&parent)
                .then(|| Pid::from_raw(pid))
        })
}
