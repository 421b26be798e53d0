//! The parts of an attempt, and intervals of node time. Times are seconds since the epoch.
//!
//! Live and imported data both become these. The attempt itself is declared in `schema/fields.rs`.

/// A finished job can be requeued only while Slurm remembers it. Later, its id belongs to another job.
pub const LONGEST_PAUSE_SECONDS: i64 = 86_400;

/// Array indexes from here up are placeholders, for tasks that Slurm cancelled and kept only the count of. They tell
/// the tasks apart, and are never shown.
pub const FIRST_UNNAMED_TASK: u32 = 0xff00_0000;

/// How long an imported job counts for while its end is unknown.
///
/// Accounting databases hold runaway jobs, which look as if they had run from their start until today. Nothing in a
/// log tells one with no time limit from a job that does run, but the end of that one comes later and puts it right.
pub fn longest_open_run(time_limit_seconds: Option<u32>) -> u32 {
    time_limit_seconds
        .filter(|&limit| limit > 0)
        .unwrap_or(14 * 86_400)
}

/// How much is known of an attempt's end, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ending {
    /// Still pending or running when the record was made.
    Open,
    /// It vanished, and no end was seen.
    Lost,
    #[default]
    Recorded,
}

/// Who told us, from least to most trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// Compute nodes.
    Node,
    /// The import with this number.
    Import(u32),
    #[default]
    Controller,
}

impl Source {
    pub(crate) fn import(self) -> Option<u32> {
        match self {
            Self::Import(number) => Some(number),
            Self::Node | Self::Controller => None,
        }
    }
}

/// What an attempt really used, over all of its steps and nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Used {
    /// User and system time.
    pub cpu_ms: Option<u64>,
    /// Comparable with [`Attempt::memory_mib`](crate::Attempt::memory_mib).
    pub peak_memory_mib: Option<u64>,
    /// Time that its GPUs were busy, summed over them.
    pub gpu_ms: Option<u64>,
}

/// An attempt's wait in seconds, by what it was waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Waited {
    pub held: u32,
    pub dependency: u32,
    pub limit: u32,
    pub priority: u32,
    pub resources: u32,
}

/// What tells one attempt from all others. Job ids wrap, so the times are part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key<'a> {
    pub cluster: &'a str,
    pub submit_time: i64,
    pub job_id: u64,
    pub array_index: Option<u32>,
    pub start_time: Option<i64>,
}

/// Some of a cluster's CPUs and GPUs, in one condition for a while.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    pub cluster: String,
    /// The node, for an outage of one. With the cluster, condition and start, it tells imported intervals apart.
    pub node: String,
    /// The partitions that these resources are in; empty if unknown.
    pub partitions: Vec<String>,
    pub gpu_type: String,
    pub condition: Condition,
    pub start_time: i64,
    pub end_time: i64,
    /// It had not ended when it was imported, so `end_time` is the time of the import.
    pub open: bool,
    /// The mean over the interval.
    pub cpus: f64,
    pub gpus: f64,
}

impl Interval {
    pub(crate) fn identity(&self) -> (&str, &str, Condition, i64) {
        (&self.cluster, &self.node, self.condition, self.start_time)
    }
}

/// Every condition but the first describes a part of what is installed, and those parts do not overlap.
///
/// The store holds these numbers, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Enumeration)]
pub enum Condition {
    Installed = 0,
    /// Unplanned: down, drained, or failed to boot.
    Down = 1,
    Maintenance = 2,
    PoweredDown = 3,
    /// Idle, but held for a waiting job.
    Planned = 4,
    /// Idle inside a reservation.
    ReservedIdle = 5,
    /// The controller was not heard from.
    Unobserved = 6,
}
