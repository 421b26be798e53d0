//! Amounts, times, states and users' text as people read them.

use std::{
    borrow::Cow,
    fmt::{self, Display},
};

use jiff::{Timestamp, tz::TimeZone};
use spulse_proto::v1::{Capacity, Freshness, Job, SummaryLine};

pub const NO_CLUSTER: &str = "no controller has reported yet; add JobCompType=jobcomp/spulse to slurm.conf and restart slurmctld";

/// Seconds as Slurm writes them: `4:05`, `3:04:05` or `2-03:04:05`.
pub struct Clock(pub u64);

impl Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (
            self.0 / 86_400,
            self.0 / 3600 % 24,
            self.0 / 60 % 60,
            self.0 % 60,
        ) {
            (0, 0, minutes, seconds) => write!(f, "{minutes}:{seconds:02}"),
            (0, hours, minutes, seconds) => write!(f, "{hours}:{minutes:02}:{seconds:02}"),
            (days, hours, minutes, seconds) => {
                write!(f, "{days}-{hours:02}:{minutes:02}:{seconds:02}")
            }
        }
    }
}

/// Local time; empty for 0.
pub fn time(seconds: i64) -> String {
    let time = Timestamp::from_second(seconds)
        .ok()
        .filter(|_| seconds != 0);
    time.map(|time| {
        time.to_zoned_datetime(TimeZone::system())
            .strftime("%Y-%m-%d %H:%M:%S")
            .to_string()
    })
    .unwrap_or_default()
}

/// A measure's value in its unit; a dash for NaN.
pub fn measured(value: f64, unit: &str) -> String {
    let digits = match unit {
        _ if value.is_nan() => return "-".into(),
        "seconds" if value > 0.0 && value < 1e-4 => return format!("{:.1} µs", value * 1e6),
        "seconds" if value > 0.0 && value < 1.0 => return microseconds((value * 1e6) as u64),
        "share" if value > 0.0 && value < 0.001 => return format!("{:.3}%", 100.0 * value),
        "seconds" => return span(value.round() as i64),
        "share" => return format!("{:.1}%", 100.0 * value),
        "count" => 0,
        "hours" if value > 0.0 && value < 0.1 => 4,
        "hours" if value >= 1000.0 => 0,
        "hours" => 1,
        _ => 2,
    };
    let mut text = format!("{value:.digits$}");
    let whole = text.find('.').unwrap_or(text.len());
    (1..whole)
        .rev()
        .skip(2)
        .step_by(3)
        .for_each(|at| text.insert(at, ','));
    text
}

pub fn microseconds(us: u64) -> String {
    match us {
        0..1000 => format!("{us} µs"),
        1000..1_000_000 => format!("{:.1} ms", us as f64 / 1e3),
        _ => format!("{:.1} s", us as f64 / 1e6),
    }
}

/// Allocated over total, as in `3/4`; a dash where there is none.
pub fn in_use(capacity: Option<Capacity>) -> String {
    capacity
        .filter(|all| all.total > 0)
        .map_or("-".into(), |all| format!("{}/{}", all.allocated, all.total))
}

pub fn freshness(freshness: &Freshness) -> String {
    if freshness.controller == "absent" && freshness.trouble.is_empty() {
        return "only compute nodes report; queue, backfill and RPC metrics take JobCompType=jobcomp/spulse in slurm.conf".into();
    }
    let controller = match freshness.controller.as_str() {
        "up" => "controller up",
        "hung" => "the controller is hung",
        "standby" => "only a standby controller is heard from",
        "blind" => "the plugin reads no records",
        _ => "the controller is silent",
    };
    let stale = if freshness.stale { "STALE: " } else { "" };
    let trouble = if freshness.trouble.is_empty() {
        String::new()
    } else {
        format!("; {}", printable(&freshness.trouble))
    };
    format!(
        "{stale}{controller}, data {} old{trouble}",
        span(freshness.age_seconds as i64)
    )
}

/// Seconds in their two largest units, as in `2d 3h`.
pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        s @ 0..60 => format!("{s}s"),
        s @ 60..3600 => format!("{}m {}s", s / 60, s % 60),
        s @ 3600..86_400 => format!("{}h {}m", s / 3600, s / 60 % 60),
        s => format!("{}d {}h", s / 86_400, s / 3600 % 24),
    }
}

pub fn memory(mib: u64) -> String {
    match mib {
        0..1024 => format!("{mib} MiB"),
        1024..1_048_576 => format!("{:.1} GiB", mib as f64 / 1024.0),
        _ => format!("{:.1} TiB", mib as f64 / 1_048_576.0),
    }
}

/// As in `1 job` and `2 jobs`.
pub fn count(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// How a figure differs from that of the period before; empty if the two cannot be compared.
pub fn change(line: &SummaryLine) -> String {
    let is_share = line
        .measure
        .as_ref()
        .is_some_and(|measure| measure.unit == "share");
    match line.value.zip(line.previous) {
        Some((now, before)) if is_share => format!("{:+.1} pt", 100.0 * (now - before)),
        Some((now, before)) if before > 0.0 => format!("{:+.0}%", 100.0 * (now / before - 1.0)),
        _ => String::new(),
    }
}

/// What is known of a job besides its id and name.
pub fn job_facts(
    job: &Job,
    time: impl Fn(i64) -> String,
) -> impl Iterator<Item = (&'static str, String)> {
    let when = |condition: bool, text: String| if condition { text } else { String::new() };
    let reason = when(
        !["", "None"].contains(&&*job.reason),
        format!(" ({})", job.reason),
    );
    let gpus = when(job.gpus > 0, format!(", {}", count(job.gpus, "GPU")));
    let memory = when(job.memory_mib > 0, format!(", {}", memory(job.memory_mib)));
    let waited = when(
        job.submit_time > 0,
        format!(", after {}", span(job.start_time - job.submit_time)),
    );
    let started = time(job.start_time) + &waited + &when(job.backfilled, ", by backfill".into());
    let limit = job
        .time_limit_seconds
        .map_or("no limit".into(), |limit| Clock(limit).to_string());
    let exit = match (job.exit_code, job.exit_signal) {
        (_, signal @ 1..) => format!("signal {signal}"),
        (code, _) => code.map(|code| format!("code {code}")).unwrap_or_default(),
    };
    let lines = [
        ("State", job.state.clone() + &reason),
        ("User", job.user.clone()),
        ("Account", job.account.clone()),
        ("Partition", job.partition.clone()),
        ("QOS", job.qos.clone()),
        ("Reservation", job.reservation.clone()),
        ("Priority", when(job.priority > 0, job.priority.to_string())),
        ("Depends on", job.dependency.clone()),
        ("Tasks", when(job.tasks > 1, job.tasks.to_string())),
        (
            "Resources",
            count(job.cpus, "CPU")
                + &gpus
                + &memory
                + &when(job.nodes > 0, format!(" on {}", count(job.nodes, "node"))),
        ),
        ("Nodes", job.node_list.clone()),
        ("Submitted", time(job.submit_time)),
        ("Eligible", time(job.eligible_time)),
        ("Expected start", time(job.expected_start_time)),
        ("Started", when(job.start_time > 0, started)),
        ("Ended", time(job.end_time)),
        ("Run time", format!("{} of {limit}", Clock(job.run_seconds))),
        ("Exit", exit),
        ("Requeues", when(job.restarts > 0, job.restarts.to_string())),
    ];
    lines.into_iter().filter(|(_, text)| !text.is_empty())
}

/// Sorts c2 before c10.
pub fn natural(name: &str) -> (String, Option<u64>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.to_owned(), name[stem.len()..].parse().ok())
}

/// Text for a CSV file, which a spreadsheet will not take for a formula and a terminal not for a command.
pub fn inert(text: &str) -> Cow<'_, str> {
    let text = printable_lines(text);
    if text.starts_with(['=', '+', '-', '@', '\t']) {
        format!("'{text}").into()
    } else {
        text
    }
}

/// Text with its control and direction characters spelt out.
pub fn printable(text: &str) -> Cow<'_, str> {
    spell_out(text, steers)
}

/// The same for text that may have line breaks and tabs.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    spell_out(text, |c| steers(c) && c != '\n' && c != '\t')
}

/// Whether a terminal would obey the character, or reorder a line for it, rather than show it.
pub fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn spell_out(text: &str, steers: impl Fn(char) -> bool) -> Cow<'_, str> {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) || !text.contains(&steers) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if steers(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}
