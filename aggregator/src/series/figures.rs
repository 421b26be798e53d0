//! The figures that can be asked for. Each is the rise of one column over the rise of another, or over time.

use Split::{Always, Never, Partition, User};

pub struct Figure {
    pub name: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    pub split: Split,
    pub column: &'static str,
    /// What it is divided by, if not by the seconds that were watched.
    pub per: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    Never,
    /// If asked to.
    Partition,
    Always,
    /// Always, and the labels are users' names.
    User,
}

impl Figure {
    /// The seconds of its unit, if it is a rate.
    pub fn rate_seconds(&self) -> Option<f64> {
        match self.unit {
            PER_MINUTE => Some(60.0),
            MONEY => Some(3600.0),
            _ => None,
        }
    }
}

const COUNT: &str = "count";
const SECONDS: &str = "seconds";
const SHARE: &str = "share";
const PER_MINUTE: &str = "per_minute";
const MONEY: &str = "money_per_hour";

const fn plain(
    name: &'static str,
    title: &'static str,
    unit: &'static str,
    split: Split,
) -> Figure {
    Figure {
        name,
        title,
        unit,
        split,
        column: name,
        per: None,
    }
}

const fn ratio(figure: Figure, column: &'static str, per: &'static str) -> Figure {
    Figure {
        column,
        per: Some(per),
        ..figure
    }
}

pub const FIGURES: &[Figure] = &[
    plain("jobs_pending", "Jobs waiting", COUNT, Partition),
    plain("jobs_running", "Jobs running", COUNT, Partition),
    plain(
        "cpus_pending",
        "CPUs that waiting jobs ask for",
        COUNT,
        Partition,
    ),
    plain(
        "gpus_pending",
        "GPUs that waiting jobs ask for",
        COUNT,
        Partition,
    ),
    plain(
        "longest_wait",
        "Longest wait of a job that is ready",
        SECONDS,
        Partition,
    ),
    plain(
        "pending_by_reason",
        "Jobs waiting, by reason",
        COUNT,
        Always,
    ),
    plain("jobs_submitted", "Jobs submitted", PER_MINUTE, Partition),
    plain("jobs_started", "Jobs started", PER_MINUTE, Partition),
    plain(
        "jobs_backfilled",
        "Jobs started by backfill",
        PER_MINUTE,
        Partition,
    ),
    plain("jobs_ended", "Jobs ended", PER_MINUTE, Partition),
    ratio(
        plain(
            "backfill_share",
            "Share of starts by backfill",
            SHARE,
            Partition,
        ),
        "jobs_backfilled",
        "jobs_started",
    ),
    plain("nodes_by_state", "Nodes, by state", COUNT, Always),
    plain("cpus_total", "CPUs installed", COUNT, Partition),
    plain("cpus_allocated", "CPUs allocated", COUNT, Partition),
    plain(
        "cpus_held",
        "CPUs held idle for waiting jobs",
        COUNT,
        Partition,
    ),
    plain(
        "cpus_stranded",
        "CPUs idle for lack of memory or GPUs",
        COUNT,
        Partition,
    ),
    plain("cpus_unwanted", "CPUs that no job wants", COUNT, Partition),
    plain("gpus_total", "GPUs installed", COUNT, Partition),
    plain("gpus_allocated", "GPUs allocated", COUNT, Partition),
    plain("main_cycles", "Main scheduler cycles", PER_MINUTE, Never),
    ratio(
        plain("main_cycle_time", "Time of a main cycle", SECONDS, Never),
        "main_seconds",
        "main_cycles",
    ),
    ratio(
        plain(
            "main_depth",
            "Jobs that a main cycle looks at",
            COUNT,
            Never,
        ),
        "main_depth",
        "main_cycles",
    ),
    plain(
        "main_exits",
        "Main cycles, by what ended them",
        PER_MINUTE,
        Always,
    ),
    plain("backfill_cycles", "Backfill cycles", PER_MINUTE, Never),
    ratio(
        plain(
            "backfill_cycle_time",
            "Time of a backfill cycle",
            SECONDS,
            Never,
        ),
        "backfill_seconds",
        "backfill_cycles",
    ),
    ratio(
        plain(
            "backfill_depth",
            "Jobs that backfill looks at",
            COUNT,
            Never,
        ),
        "backfill_depth",
        "backfill_cycles",
    ),
    ratio(
        plain(
            "backfill_queue_length",
            "Jobs in backfill's queue",
            COUNT,
            Never,
        ),
        "backfill_queue_length",
        "backfill_cycles",
    ),
    plain(
        "backfill_exits",
        "Backfill cycles, by what ended them",
        PER_MINUTE,
        Always,
    ),
    plain("server_threads", "Threads serving RPCs", COUNT, Never),
    plain("agent_queue", "Outgoing RPCs waiting", COUNT, Never),
    plain("dbd_queue", "Messages waiting for slurmdbd", COUNT, Never),
    plain("rpcs", "RPCs", PER_MINUTE, Never),
    plain("rpcs_by_type", "RPCs, by type", PER_MINUTE, Always),
    plain("rpcs_by_user", "RPCs, by user", PER_MINUTE, User),
    plain(
        "rpc_time_by_type",
        "Seconds spent on RPCs, by type",
        PER_MINUTE,
        Always,
    ),
    plain(
        "rpc_time_by_user",
        "Seconds spent on RPCs, by user",
        PER_MINUTE,
        User,
    ),
    plain("nodes_alive", "Nodes on and up", COUNT, Never),
    plain("nodes_allocated", "Nodes with a job", COUNT, Never),
    plain("nodes_booting", "Nodes booting", COUNT, Never),
    plain(
        "boot_failures",
        "Nodes that failed to boot",
        PER_MINUTE,
        Never,
    ),
    plain("cost", "Cost of nodes", MONEY, Never),
    plain("cost_idle", "Cost of idle nodes", MONEY, Never),
    plain(
        "nodes_unpriced",
        "Nodes that the cost leaves out",
        COUNT,
        Never,
    ),
    Figure {
        column: "lock_seconds",
        ..plain(
            "lock_share",
            "Share of time that Spulse holds Slurm's locks",
            SHARE,
            Never,
        )
    },
    ratio(
        plain("hook_time", "Time of Spulse's job-end hook", SECONDS, Never),
        "hook_seconds",
        "hook_calls",
    ),
    plain(
        "sweep_period",
        "Time from one sweep to the next",
        SECONDS,
        Never,
    ),
    plain("events_received", "Events received", PER_MINUTE, Never),
    plain("events_dropped", "Events dropped", PER_MINUTE, Never),
];
