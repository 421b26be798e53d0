//! What the benchmarks share: timing, memory, and Markdown tables.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

/// A size at this scale; at least 1.
pub fn scaled(size: u64, scale: f64) -> u64 {
    ((size as f64 * scale).round() as u64).max(1)
}

/// The seconds that `work` takes.
pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    std::hint::black_box(work());
    started.elapsed().as_secs_f64()
}

/// The median wall time of a command that must succeed. Its output is thrown away.
pub fn command_seconds(command: &mut Command, runs: usize) -> f64 {
    command.stdout(Stdio::null());
    median(
        (0..runs).map(|_| seconds(|| assert!(command.status().unwrap().success(), "{command:?}"))),
    )
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 50.0)
}

/// The least value that this share of the values does not exceed.
pub fn percentile(values: impl IntoIterator<Item = f64>, percent: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    assert!(!values.is_empty(), "nothing was measured");
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * percent / 100.0).ceil() as usize).max(1) - 1]
}

/// A field of /proc/PID/status, such as `VmRSS` or `VmHWM`, in megabytes.
pub fn memory_mb(pid: i32, field: &str) -> f64 {
    kilobytes(&format!("/proc/{pid}/status"), field) * 1024.0 / 1e6
}

/// The CPU time of a process's threads, past and present.
pub fn cpu_seconds(pid: i32) -> f64 {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid)).unwrap();
    std::time::Duration::from(clock.now().unwrap()).as_secs_f64()
}

/// Seconds, to three figures in the unit that suits them.
pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (size, unit) = units
        .into_iter()
        .find(|&(size, _)| seconds >= size)
        .unwrap_or((1e-9, "ns"));
    format!("{} {unit}", figure(seconds / size))
}

/// A number to three figures, or whole if it is larger.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 {
        0.0
    } else {
        (2.0 - value.abs().log10().floor()).max(0.0)
    };
    format!("{value:.*}", decimals as usize)
}

/// Prints a table's caption and heading. [`row`] prints each line as soon as it is measured.
pub fn table(caption: &str, columns: &[&str]) {
    println!(
        "\n{caption}\n\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// The hardware, and how busy it is.
pub fn machine() -> String {
    let cores = std::thread::available_parallelism().unwrap();
    let model = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let memory = kilobytes("/proc/meminfo", "MemTotal") / 1024.0 / 1024.0;
    let load = fs::read_to_string("/proc/loadavg").unwrap();
    let load = load.split(' ').next().unwrap();
    format!("{cores} cores of {model}, {memory:.0} GiB; load average {load} at the start.")
}

fn kilobytes(file: &str, name: &str) -> f64 {
    let value = field(file, name).and_then(|text| text.strip_suffix(" kB")?.parse().ok());
    value.unwrap_or_else(|| panic!("{file} has no {name}"))
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim().into())
}
