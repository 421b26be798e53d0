//! The records that live and imported data both become. Times are seconds since the epoch.

use serde::{Deserialize, Serialize};

/// A finished job can be requeued only while Slurm remembers it. Later, its id belongs to another job.
pub const LONGEST_PAUSE_SECONDS: i64 = 86_400;

/// How long an imported job counts for while its end is unknown.
///
/// Accounting databases hold runaway jobs, which look as if they had run from their start until today. Nothing in a
/// log tells one with no time limit from a job that does run, but the end of that one comes later and puts it right.
pub fn longest_open_run(time_limit_seconds: Option<u32>) -> u32 {
    time_limit_seconds
        .filter(|&limit| limit > 0)
        .unwrap_or(14 * 86_400)
}

/// One run of one job or array task, or a job that has not run.
///
/// It borrows its text, so a parser fills one without allocating. Text that is unknown is empty.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Attempt<'a> {
    pub cluster: &'a str,
    /// The array's id for a task. A heterogeneous component has its own: the leader's plus its offset.
    pub job_id: u64,
    pub array_index: Option<u32>,
    pub het_offset: Option<u32>,
    /// An array task's own id, which sacct calls JobIDRaw and compute nodes report. With no `array_index`, it
    /// is `job_id` and says that the source cannot tell a task from another job.
    pub raw_id: Option<u32>,

    /// Absent where the log has none; the attempt then has no wait.
    pub submit_time: Option<i64>,
    pub eligible_time: Option<i64>,
    /// Absent if it never started. It then has no usage or wait, whatever the other fields say.
    pub start_time: Option<i64>,
    /// When it ended or, unless the end is [`Ending::Recorded`], the last moment at which it is known to have run.
    pub end_time: i64,
    pub ending: Ending,
    /// The part of start to end that it spent suspended.
    pub suspended_seconds: u32,
    pub time_limit_seconds: Option<u32>,

    /// In Slurm's words where there is one: COMPLETED, FAILED, CANCELLED, TIMEOUT, REQUEUED, RUNNING, LOST and so on.
    pub state: &'a str,
    pub exit_code: u16,
    pub signal: u8,
    /// An earlier attempt of this job was requeued or resized, so this is no new submission.
    pub continues: bool,
    /// Another attempt of this job comes after this one, so this is not the job's end.
    pub followed: bool,
    /// Absent where the source does not say.
    pub backfilled: Option<bool>,

    /// What it held or, if it never started, asked for.
    pub cpus: u32,
    /// 0 if unknown.
    pub nodes: u32,
    /// Thousandths of a GPU, so that a shard is its share of one. Absent where the source does not record GPUs.
    pub milli_gpus: Option<u32>,
    /// For the whole job.
    pub memory_mib: Option<u64>,
    /// Slurm's billing TRES.
    pub billing: Option<u32>,
    pub used: Used,
    /// Known only for jobs that the controller plugin watched.
    pub waited: Option<Waited>,

    pub partition: &'a str,
    pub qos: &'a str,
    pub account: &'a str,
    pub project: &'a str,
    pub department: &'a str,
    pub group: &'a str,
    pub user: &'a str,
    /// Says whose job it is to a viewer who is known by number.
    pub uid: Option<u32>,
    pub wckey: &'a str,
    pub reservation: &'a str,
    /// Several are joined by commas.
    pub gpu_type: &'a str,
    pub name: &'a str,
    pub comment: &'a str,
    /// A host list, as in `c[1-4]`.
    pub node_list: &'a str,

    /// An import sets this for its whole batch, so parsers leave it alone.
    pub source: Source,
}

/// How much is known of an attempt's end, from least to most.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Ending {
    /// Still pending or running when the record was made.
    Open,
    /// It vanished, and no end was seen.
    Lost,
    #[default]
    Recorded,
}

/// Who told us, from least to most trusted.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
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
        if let Self::Import(number) = self {
            Some(number)
        } else {
            None
        }
    }
}

/// What an attempt really used, over all of its steps and nodes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Used {
    /// User and system time.
    pub cpu_ms: Option<u64>,
    /// Comparable with [`Attempt::memory_mib`].
    pub peak_memory_mib: Option<u64>,
    /// Time that its GPUs were busy, summed over them.
    pub gpu_ms: Option<u64>,
}

/// An attempt's wait in seconds, by what it was waiting for.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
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

impl<'a> Attempt<'a> {
    pub fn key(&self) -> Key<'a> {
        // A submission that is unknown, or after the start by a wrong clock, is taken to be at the start.
        let submitted = self
            .submit_time
            .or(self.start_time)
            .unwrap_or(self.end_time);
        Key {
            cluster: self.cluster,
            submit_time: self
                .start_time
                .map_or(submitted, |start| submitted.min(start)),
            job_id: self.job_id,
            array_index: self.array_index,
            start_time: self.start_time,
        }
    }

    /// Combines two records of one attempt. Unless they contradict each other, their order makes no difference.
    ///
    /// A recorded end wins, then the controller, then the later end. An import that wins takes the columns that it
    /// lacks from the other. What may be learned apart from the end (usage, and links) is taken from both.
    pub fn merge(self, other: Self) -> Self {
        let order = self.rank().cmp(&other.rank());
        let wins = order.then_with(|| match (self.source, other.source) {
            (Source::Import(ours), Source::Import(theirs)) => theirs.cmp(&ours),
            _ => self.unmerged().cmp(&other.unmerged()),
        });
        let (best, rest) = if wins.is_ge() {
            (self, other)
        } else {
            (other, self)
        };
        let takes = best.source != Source::Controller && rest.source != Source::Node;
        Self {
            continues: self.continues || other.continues,
            followed: self.followed || other.followed,
            used: Used {
                cpu_ms: self.used.cpu_ms.max(other.used.cpu_ms),
                peak_memory_mib: self.used.peak_memory_mib.max(other.used.peak_memory_mib),
                gpu_ms: self.used.gpu_ms.max(other.used.gpu_ms),
            },
            ..if takes {
                best.completed_by(&rest, order.is_eq())
            } else {
                best
            }
        }
    }

    fn rank(&self) -> (Ending, bool, Source, i64) {
        let trust = self
            .source
            .import()
            .map_or(self.source, |_| Source::Import(0));
        (self.ending, self.start_time.is_some(), trust, self.end_time)
    }

    /// Without the fields that merging always changes.
    fn unmerged(&self) -> Self {
        Self {
            continues: false,
            followed: false,
            used: Used::default(),
            ..*self
        }
    }

    /// Between equals the greater value stands, as one that is missing or was cut short is less than the whole.
    fn completed_by(self, other: &Self, are_equals: bool) -> Self {
        fn value<T: Ord + Default>(are_equals: bool, ours: T, theirs: T) -> T {
            if are_equals || ours == T::default() {
                ours.max(theirs)
            } else {
                ours
            }
        }
        let text = |ours: &'a str, theirs: &'a str| {
            if ours.is_empty() || are_equals && !theirs.is_empty() && theirs > ours {
                theirs
            } else {
                ours
            }
        };
        // What a record said while the job ran is no part of its outcome.
        let outcome = if self.ending == other.ending {
            other
        } else {
            &self
        };
        let (exit_code, signal) = value(
            are_equals,
            (self.exit_code, self.signal),
            (outcome.exit_code, outcome.signal),
        );
        Self {
            state: text(self.state, outcome.state),
            exit_code,
            signal,
            suspended_seconds: value(
                are_equals,
                self.suspended_seconds,
                outcome.suspended_seconds,
            ),
            raw_id: self.common_raw_id(other),
            het_offset: value(are_equals, self.het_offset, other.het_offset),
            submit_time: value(are_equals, self.submit_time, other.submit_time),
            eligible_time: value(are_equals, self.eligible_time, other.eligible_time),
            time_limit_seconds: value(
                are_equals,
                self.time_limit_seconds,
                other.time_limit_seconds,
            ),
            backfilled: value(are_equals, self.backfilled, other.backfilled),
            cpus: value(are_equals, self.cpus, other.cpus),
            nodes: value(are_equals, self.nodes, other.nodes),
            milli_gpus: value(are_equals, self.milli_gpus, other.milli_gpus),
            memory_mib: value(are_equals, self.memory_mib, other.memory_mib),
            billing: value(are_equals, self.billing, other.billing),
            waited: value(are_equals, self.waited, other.waited),
            uid: value(are_equals, self.uid, other.uid),
            partition: text(self.partition, other.partition),
            qos: text(self.qos, other.qos),
            account: text(self.account, other.account),
            project: text(self.project, other.project),
            department: text(self.department, other.department),
            group: text(self.group, other.group),
            user: text(self.user, other.user),
            wckey: text(self.wckey, other.wckey),
            reservation: text(self.reservation, other.reservation),
            gpu_type: text(self.gpu_type, other.gpu_type),
            name: text(self.name, other.name),
            comment: text(self.comment, other.comment),
            node_list: text(self.node_list, other.node_list),
            ..self
        }
    }

    /// A task has the own id that either record knows. Another job has none once either knows that it is no task.
    pub(crate) fn common_raw_id(&self, other: &Self) -> Option<u32> {
        if self.array_index.is_some() {
            self.raw_id.max(other.raw_id)
        } else {
            self.raw_id.min(other.raw_id)
        }
    }

    /// Whether it ended in a way after which Slurm runs a job again.
    #[inline]
    pub fn was_interrupted(&self) -> bool {
        matches!(
            self.state,
            "REQUEUED" | "RESIZING" | "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL"
        )
    }

    /// Only says that the job was waiting, so any record of its start replaces it.
    pub fn is_placeholder(&self) -> bool {
        self.start_time.is_none() && self.ending != Ending::Recorded
    }

    pub fn succeeded(&self) -> bool {
        self.state == "COMPLETED" && self.exit_code == 0 && self.signal == 0
    }

    /// Seconds from start to end, less suspended time.
    pub fn run_seconds(&self) -> Option<i64> {
        self.start_time
            .map(|start| (self.end_time - start - i64::from(self.suspended_seconds)).max(0))
    }

    /// The id as Slurm shows it: `12`, `12_3` or `12+1`.
    pub fn id(&self) -> String {
        match (self.array_index, self.het_offset) {
            (Some(index), _) => format!("{}_{index}", self.job_id),
            (None, Some(offset)) => {
                format!("{}+{offset}", self.job_id.saturating_sub(offset.into()))
            }
            (None, None) => self.job_id.to_string(),
        }
    }
}

/// Some of a cluster's CPUs and GPUs, in one condition for a while.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Condition {
    #[default]
    Installed,
    /// Unplanned: down, drained, or failed to boot.
    Down,
    Maintenance,
    PoweredDown,
    /// Idle, but held for a waiting job.
    Planned,
    /// Idle inside a reservation.
    ReservedIdle,
    /// The controller was not heard from.
    Unobserved,
}
