//! Steps that run in a PID namespace, as they do under Slurm's `namespace/linux` with `CLONE_NEWPID`.
//!
//! Such a step's slurmstepd knows only the pid that it has inside, which is some other process's on the host, and its
//! session reads as 0, which is that of every kernel thread. The agent lives outside, so it finds the host's numbers
//! through the lock that slurmstepd holds on its note.

use std::{fs::File, os::unix::fs::MetadataExt};

use super::read;

/// The host's pid of the slurmstepd that has locked `note`, and that knows itself as `inner_pid`.
pub fn host_pid(note: &File, inner_pid: i32) -> Option<i32> {
    let inode = note.metadata().ok()?.ino();
    let locks = read("/proc/locks");
    // A file on another file system may have the same inode number.
    lock_holders(&locks, inode).find(|&pid| pids(&status(pid)).last() == Some(&inner_pid))
}

/// Whether a process is the first in a PID namespace below the host's.
pub fn is_init(pid: i32) -> bool {
    matches!(pids(&status(pid))[..], [_, .., 1])
}

fn status(pid: i32) -> String {
    read(format!("/proc/{pid}/status"))
}

/// The processes that hold an exclusive `flock` on a file with this inode number, from the text of `/proc/locks`.
fn lock_holders(locks: &str, inode: u64) -> impl Iterator<Item = i32> {
    let file_suffix = format!(":{inode}");
    locks.lines().filter_map(move |line| {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            [_, "FLOCK", _, "WRITE", pid, file, ..] if file.ends_with(&file_suffix) => {
                pid.parse().ok()
            }
            _ => None,
        }
    })
}

/// A process's pid in each namespace that it is in, from the host's inwards, given its `/proc/PID/status`.
fn pids(status: &str) -> Vec<i32> {
    let line = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    let words = line.unwrap_or_default().split_whitespace();
    words.filter_map(|word| word.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_holder_of_the_notes_lock_is_found() {
        let locks = "1: POSIX  ADVISORY  WRITE 11 fe:00:500 0 EOF\n\
                     2: FLOCK  ADVISORY  READ 12 fe:00:500 0 EOF\n\
                     3: FLOCK  ADVISORY  WRITE 13 fe:00:1500 0 EOF\n\
                     4: FLOCK  ADVISORY  WRITE 14 fe:00:500 0 EOF\n\
                     4: -> FLOCK  ADVISORY  WRITE 15 fe:00:500 0 EOF\n";
        assert_eq!(Vec::from_iter(lock_holders(locks, 500)), [14]);
    }

    #[test]
    fn reads_a_pid_for_each_namespace() {
        assert_eq!(
            pids("Name:\tsh\nNSpid:\t4021\t1\nNSsid:\t9\t0\n"),
            [4021, 1]
        );
        assert_eq!(pids(""), [0; 0]);
    }
}
