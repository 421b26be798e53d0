//! The SPANK side: what each step really used.
//!
//! slurmstepd only leaves a [`note`]: who the step is and, at its end, the kernel's last figures. It starts no thread
//! and talks to nobody. One [`agent`] process per slurmd follows the notes, samples the steps, and spools and sends
//! the reports, so whatever hangs or fails there can't reach a job.

pub mod agent;
mod cgroup;
pub mod gpu;
mod meter;
mod namespace;
mod note;
mod processes;
pub mod step;

use std::{fs, path::Path};

/// A kernel file's text; empty if it has gone.
fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The number in a line such as `anon 4096` or `RssAnon: 4 kB`.
fn field(text: &str, name: &str) -> Option<u64> {
    let values = text
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix([' ', ':']));
    values
        .filter_map(|value| value.split_whitespace().next()?.parse().ok())
        .next()
}
