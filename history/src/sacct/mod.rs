//! Attempts as `sacct --parsable2` would print them, with times in UTC.

mod extras;

use std::fmt::{self, Display, Write};

pub use extras::Extras;
use jiff::{Timestamp, tz::Offset};

pub use crate::schema::TextField;
use crate::{Attempt, Ending, schema::TEXT_FIELDS};

/// The heading for [`Layout::Full`].
pub const HEADING: &str = "Flags|TotalCPU|TRESUsageInTot|WCKey|Reservation|JobID|JobIDRaw|Cluster|Partition|QOS|Account|\
    Group|GID|User|UID|Submit|Eligible|Start|End|Elapsed|ExitCode|State|NNodes|NCPUS|ReqCPUS|ReqMem|ReqTRES|AllocTRES|\
    Timelimit|NodeList|JobName\n";

const NO_NODES: &str = "None assigned";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The 26 columns that Open XDMoD reads. It takes no heading. ReqTRES ends in the [`Extras`].
    Xdmod,
    /// Those, after backfill, usage, WCKey and reservation.
    Full,
}

/// The fields that an import takes from a column of sacct as they are, each with that column's name.
pub fn declared_columns() -> impl Iterator<Item = (&'static str, &'static TextField)> {
    TEXT_FIELDS
        .iter()
        .filter_map(|field| Some((field.sacct_column?, field)))
}

/// Adds one line.
pub fn write(out: &mut String, attempt: &Attempt, layout: Layout) {
    line(out, attempt, layout).expect("a string takes any text");
}

fn line(out: &mut String, a: &Attempt, layout: Layout) -> fmt::Result {
    if layout == Layout::Full {
        out.push_str(a.backfilled.map_or("", |backfilled| {
            if backfilled {
                "SchedBackfill"
            } else {
                "SchedMain"
            }
        }));
        let cpu = a
            .used
            .cpu_ms
            .map(|ms| format!("{}.{:03}", Clock(ms / 1000), ms % 1000));
        let memory = a.used.peak_memory_mib.map(|mib| format!("mem={mib}M"));
        write!(
            out,
            "|{}|{}|{}|{}|",
            Or(cpu, ""),
            Or(memory, ""),
            Word(a.wckey),
            Word(a.reservation)
        )?;
    }
    let [cluster, partition, qos, account, group, user] =
        [a.cluster, a.partition, a.qos, a.account, a.group, a.user].map(Word);
    let raw = a.raw_id.map_or(a.job_id, u64::from);
    write!(
        out,
        "{}|{raw}|{cluster}|{partition}|{qos}|{account}|{group}||{user}|{}|",
        a.id(),
        Or(a.uid, "")
    )?;

    // Slurm shows a job that ended without starting as one that started at its end, on no nodes.
    let end = (a.ending != Ending::Open).then_some(a.end_time);
    // XDMoD needs a submit time.
    for time in [
        a.submit_time.or(Some(a.key().submit_time)),
        a.eligible_time,
        a.start_time.or(end),
        end,
    ] {
        let time = time
            .and_then(|time| Timestamp::from_second(time).ok())
            .map(|time| Offset::UTC.to_datetime(time));
        write!(out, "{}|", Or(time, "Unknown"))?;
    }
    let run = Clock(a.run_seconds().unwrap_or(0) as u64);
    let state = if is_state(a.state) {
        a.state
    } else {
        "UNKNOWN"
    };
    let memory = Or(a.memory_mib.map(|mib| format!("{mib}M")), "");
    write!(
        out,
        "{run}|{}:{}|{state}|{}|{}|{}|{memory}|",
        a.exit_code, a.signal, a.nodes, a.cpus, a.cpus
    )?;

    let from = out.len();
    if let Some(billing) = a.billing {
        write!(out, "billing={billing},")?;
    }
    write!(out, "cpu={}", a.cpus)?;
    if let Some(gpus) = a
        .milli_gpus
        .map(|milli| milli / 1000)
        .filter(|gpus| *gpus > 0)
    {
        if is_gpu_type(a.gpu_type) {
            write!(out, ",gres/gpu:{}={gpus}", a.gpu_type)?;
        }
        write!(out, ",gres/gpu={gpus}")?;
    }
    if a.memory_mib.is_some() {
        write!(out, ",mem={memory}")?;
    }
    write!(out, ",node={}", a.nodes)?;
    let resources = from..out.len();
    if layout == Layout::Xdmod {
        extras::write(out, a)?;
    }
    out.push('|');
    if a.start_time.is_some() {
        out.extend_from_within(resources);
    }
    let limit = Or(
        a.time_limit_seconds.map(|seconds| Clock(seconds.into())),
        "UNLIMITED",
    );
    let nodes = a.start_time.map_or(NO_NODES, |_| {
        if a.node_list == NO_NODES {
            ""
        } else {
            a.node_list
        }
    });
    write!(out, "|{limit}|{}|", Word(nodes))?;
    // The name comes last, so it may hold the separator.
    out.extend(a.name.chars().map(|c| if c.is_control() { ' ' } else { c }));
    out.write_char('\n')
}

fn is_state(text: &str) -> bool {
    text.len() > 3
        && text
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
}

fn is_gpu_type(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && !b",=|".contains(&byte))
}

fn breaks(c: char) -> bool {
    c == '|' || c.is_control()
}

/// Text that cannot be taken for a separator, since sacct has no quoting.
struct Word<'a>(&'a str);

impl Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0.contains(breaks) {
            f.write_str(&self.0.replace(breaks, "_"))
        } else {
            f.write_str(self.0)
        }
    }
}

struct Clock(u64);

impl Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 >= 86_400 {
            write!(f, "{}-", self.0 / 86_400)?;
        }
        write!(
            f,
            "{:02}:{:02}:{:02}",
            self.0 / 3600 % 24,
            self.0 / 60 % 60,
            self.0 % 60
        )
    }
}

/// A value, or the word for none.
struct Or<T>(Option<T>, &'static str);

impl<T: Display> Display for Or<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str(self.1),
        }
    }
}
