//! Every field of an attempt. Times are seconds since the epoch.
//!
//! A field first names the columns that hold it, each with the id by which the store knows it:
//!
//! - `text`: one column of codes, with a dictionary. `privacy` and `dimension` say whether, and for whom, reports group
//!   and filter by it. `sacct` names a column of sacct that an import takes it from as it is.
//! - `numbers`: as many columns as its type needs; see `numbers.rs`.
//! - `packed`, or none of the three: `columns/row.rs` stores it by hand, relative to other fields or as a flag.
//!
//! `merge` names its rule in `rules.rs`, and `export` lists its columns in an export. A column with
//! `as "Label"` is also shown on the job's page, and is in the API's `Attempt.details`.
//!
//! Never change or reuse an id. A new column takes the next one above the highest, and 47 to 66 are reserved. Blocks
//! that were written before a column existed read as 0 in it, so a new field must be text or an `Option`. Add it at the
//! end: nothing stored depends on the order here, but an export's columns are in this order.

use super::{
    declare::{Privacy, declare_attempt, optional},
    export::{self, Read::*, text, thousandths, unless_empty, whole},
    measured::Figures,
    numbers::Numbers,
    rules::{self, Merging, Rule},
};
use crate::model::{Ending, Source, Used, Waited};

/// How many columns a row has.
pub const COLUMNS: usize = Col::ALL.len();
/// How many of them hold text.
pub const NAMES: usize = TEXT_FIELDS.len();

/// A field that is declared with `text`.
#[derive(Clone, Copy, Debug)]
pub struct TextField {
    /// As in [`Attempt`], and as a dimension.
    pub name: &'static str,
    pub(crate) col: Col,
    pub(crate) privacy: Privacy,
    pub(crate) is_dimension: bool,
    /// The column of sacct that it is read from, unless the reader of sacct has code of its own for it.
    pub(crate) sacct_column: Option<&'static str>,
}

impl TextField {
    pub fn set<'a>(&self, attempt: &mut Attempt<'a>, text: &'a str) {
        attempt.set_text(self.col, text);
    }
}

declare_attempt! {
    cluster: &'a str {
        text: Cluster = 0, privacy: Shared, dimension: true,
        merge: Better,
        export: ["cluster" => Text(|a| text(a.cluster))],
    }
    /// The array's id for a task. A heterogeneous component has its own: the leader's plus its offset.
    job_id: u64 {
        numbers: [Id = 16, IdHigh = 17],
        merge: Better,
        export: [
            "id" => Text(|a| text(a.id())),
            "job_id" => Whole(|a| whole(Some(a.job_id))),
        ],
    }
    array_index: Option<u32> {
        numbers: [ArrayIndex = 18],
        merge: Better,
        export: ["array_index" => Whole(|a| whole(a.known_array_index()))],
    }
    het_offset: Option<u32> {
        numbers: [HetOffset = 26],
        merge: Fill,
    }
    /// An array task's own id, which sacct calls JobIDRaw and compute nodes report. With no `array_index`, it
    /// is `job_id` and says that the source cannot tell a task from another job.
    raw_id: Option<u32> {
        packed: [
            /// The difference from `Id`, wrapping.
            RawId = 27,
        ],
        merge: RawId,
    }
    name: &'a str {
        text: Name = 12, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["name" => Text(|a| text(a.name))],
    }

    user: &'a str {
        text: User = 7, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["user" => Text(|a| text(a.user))],
    }
    /// Says whose job it is to a viewer who is known by number.
    uid: Option<u32> {
        numbers: [Uid = 28],
        merge: Fill,
    }
    group: &'a str {
        text: Group = 6, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["group" => Text(|a| text(a.group))],
    }
    account: &'a str {
        text: Account = 3, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["account" => Text(|a| text(a.account))],
    }
    project: &'a str {
        text: Project = 4, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["project" => Text(|a| text(a.project))],
    }
    department: &'a str {
        text: Department = 5, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["department" => Text(|a| text(a.department))],
    }
    partition: &'a str {
        text: Partition = 1, privacy: Shared, dimension: true,
        merge: Fill,
        export: ["partition" => Text(|a| text(a.partition))],
    }
    /// Sites often give a group or a person a QOS of their own.
    qos: &'a str {
        text: Qos = 2, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["qos" => Text(|a| text(a.qos))],
    }
    wckey: &'a str {
        text: Wckey = 8, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["wckey" => Text(|a| text(a.wckey))],
    }
    reservation: &'a str {
        text: Reservation = 9, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["reservation" => Text(|a| text(a.reservation))],
    }

    /// In Slurm's words where there is one: COMPLETED, FAILED, CANCELLED, TIMEOUT, REQUEUED, RUNNING, LOST and so on.
    state: &'a str {
        text: State = 11, privacy: Shared, dimension: true,
        merge: Outcome,
        export: ["state" => Text(|a| text(a.state))],
    }
    exit_code: u16 {
        packed: [
            /// The exit code, with the signal above it.
            Exit = 25,
        ],
        merge: ExitStatus,
        export: ["exit_code" => Whole(|a| whole(Some(a.exit_code)))],
    }
    signal: u8 {
        merge: ExitStatus,
        export: ["exit_signal" => Whole(|a| whole(Some(a.signal)))],
    }

    /// Absent where the log has none; the attempt then has no wait.
    submit_time: Option<i64> {
        packed: [
            /// The time in the attempt's key, which is never absent.
            Submit = 15,
        ],
        merge: Fill,
        export: ["submit_time" => Time(|a| a.submit_time)],
    }
    eligible_time: Option<i64> {
        packed: [
            /// Seconds from submission, plus one; 0 if absent.
            Eligible = 22,
        ],
        merge: Fill,
        export: ["eligible_time" => Time(|a| a.eligible_time)],
    }
    /// Absent if it never started. It then has no usage or wait, whatever the other fields say.
    start_time: Option<i64> {
        packed: [
            /// Seconds from submission to the start, plus one; 0 if it never started.
            Wait = 19,
        ],
        merge: Better,
        export: ["start_time" => Time(|a| a.start_time)],
    }
    /// When it ended or, unless the end is [`Ending::Recorded`], the last moment at which it is known to have run.
    end_time: i64 {
        packed: [
            /// Seconds that it ran.
            Run = 20,
        ],
        merge: Better,
        export: [
            "end_time" => Time(|a| (a.ending != Ending::Open).then_some(a.end_time)),
            "wait_seconds" => Whole(|a| Some(a.start_time? - a.submit_time?)),
            "run_seconds" => Whole(|a| a.run_seconds()),
        ],
    }
    ending: Ending {
        packed: [
            /// The bits in `flag`, which also hold the fields that have no column.
            Flags = 24,
        ],
        merge: Better,
    }
    /// The part of start to end that it spent suspended.
    suspended_seconds: u32 {
        packed: [
            /// What the time from submission to the end holds besides `Wait` and `Run`.
            Rest = 21,
        ],
        merge: Outcome,
    }
    time_limit_seconds: Option<u32> {
        numbers: [Limit = 23],
        merge: Fill,
        export: ["time_limit_seconds" => Whole(|a| whole(a.time_limit_seconds))],
    }

    /// What it held or, if it never started, asked for.
    cpus: u32 {
        numbers: [Cpus = 30],
        merge: Fill,
        export: ["cpus" => Whole(|a| whole(Some(a.cpus)))],
    }
    /// 0 if unknown.
    nodes: u32 {
        numbers: [Nodes = 31],
        merge: Fill,
        export: ["nodes" => Whole(|a| whole(Some(a.nodes).filter(|nodes| *nodes > 0)))],
    }
    /// Thousandths of a GPU, so that a shard is its share of one. Absent where the source does not record GPUs.
    milli_gpus: Option<u32> {
        numbers: [MilliGpus = 32],
        merge: Fill,
        export: ["gpus" => Real(|a| thousandths(a.milli_gpus))],
    }
    /// Several are joined by commas.
    gpu_type: &'a str {
        text: GpuType = 10, privacy: Shared, dimension: true,
        merge: Fill,
        export: ["gpu_type" => Text(|a| text(a.gpu_type))],
    }
    /// For the whole job.
    memory_mib: Option<u64> {
        numbers: [Memory = 34, MemoryHigh = 35],
        merge: Fill,
        export: ["memory_mib" => Whole(|a| whole(a.memory_mib))],
    }
    /// Slurm's billing TRES.
    billing: Option<u32> {
        numbers: [Billing = 33],
        merge: Fill,
        export: ["billing" => Whole(|a| whole(a.billing))],
    }
    used: Used {
        numbers: [
            CpuUsed = 36, CpuUsedHigh = 37,
            MemoryUsed = 38, MemoryUsedHigh = 39,
            GpuUsed = 40, GpuUsedHigh = 41,
        ],
        merge: Usage,
        export: [
            "used_cpu_seconds" => Real(|a| thousandths(a.used.cpu_ms)),
            "peak_memory_mib" => Whole(|a| whole(a.used.peak_memory_mib)),
            "used_gpu_seconds" => Real(|a| thousandths(a.used.gpu_ms)),
        ],
    }
    /// The figures in `used` that compute nodes measured. It is absent unless merging has mixed theirs with a log's in a
    /// way that `source` does not tell, so parsers and nodes leave it alone.
    measured: Option<Figures> {
        numbers: [Measured = 67],
        merge: Measured,
    }
    /// Known only for jobs that the controller plugin watched.
    waited: Option<Waited> {
        packed: [WaitHeld = 42, WaitDependency = 43, WaitLimit = 44, WaitPriority = 45, WaitResources = 46],
        merge: Fill,
    }

    /// Absent where the source does not say.
    backfilled: Option<bool> {
        merge: Fill,
        export: ["backfilled" => Flag(|a| a.backfilled)],
    }
    /// An earlier attempt of this job was requeued or resized, so this is no new submission.
    continues: bool {
        merge: Either,
        export: ["continues" => Flag(|a| Some(a.continues))],
    }
    /// Another attempt of this job comes after this one, so this is not the job's end.
    followed: bool {
        merge: Either,
        export: ["followed" => Flag(|a| Some(a.followed))],
    }
    /// A host list, as in `c[1-4]`.
    node_list: &'a str {
        text: NodeList = 14, privacy: Personal, dimension: false,
        merge: Fill,
        export: ["node_list" => Text(|a| text(a.node_list))],
    }
    comment: &'a str {
        text: Comment = 13, privacy: Personal, dimension: true,
        merge: Fill,
        export: ["comment" => Text(|a| text(a.comment))],
    }
    /// An import sets this for its whole batch, so parsers leave it alone.
    source: Source {
        numbers: [Source = 29],
        merge: Better,
    }
    /// The node whose failure ended it. Slurm records that from 23.02.
    failed_node: &'a str {
        text: FailedNode = 68, privacy: Personal, dimension: true, sacct: "FailedNode",
        merge: Outcome,
        export: ["failed_node" as "Failed node" => Text(|a| unless_empty(a.failed_node))],
    }
}
