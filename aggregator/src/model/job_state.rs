//! Slurm's `job_state`. Its bits are stored in accounting databases, so they are the same in every release.

pub use spulse_history::state::{LOST, full_name as parse};

pub const PENDING: u32 = 0;
pub const RUNNING: u32 = 1;
pub const SUSPENDED: u32 = 2;
pub const COMPLETED: u32 = 3;
pub const CANCELLED: u32 = 4;
pub const REQUEUE: u32 = 1 << 10;
pub const RESIZING: u32 = 1 << 13;
pub const COMPLETING: u32 = 1 << 15;

/// Names, indexed by base state.
const BASES: [&str; 12] = [
    "PENDING",
    "RUNNING",
    "SUSPENDED",
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
];

/// The flags that squeue shows in place of the base state, strongest first.
const FLAGS: [(u32, &str); 13] = [
    (COMPLETING, "COMPLETING"),
    (1 << 23, "STAGE_OUT"),
    (1 << 14, "CONFIGURING"),
    (1 << 24, "EXPEDITING"),
    (RESIZING, "RESIZING"),
    (REQUEUE, "REQUEUED"),
    (1 << 20, "REQUEUE_FED"),
    (1 << 11, "REQUEUE_HOLD"),
    (1 << 12, "SPECIAL_EXIT"),
    (1 << 16, "STOPPED"),
    (1 << 19, "REVOKED"),
    (1 << 21, "RESV_DEL_HOLD"),
    (1 << 22, "SIGNALING"),
];

pub fn base(state: u32) -> u32 {
    state & 0xff
}

pub fn is_finished(state: u32) -> bool {
    base(state) > SUSPENDED
}

/// Whether squeue lists the job by default.
pub fn is_active(state: u32) -> bool {
    !is_finished(state) || state & (COMPLETING | 1 << 23) != 0
}

/// The state that squeue shows.
pub fn shown(state: u32) -> &'static str {
    FLAGS
        .iter()
        .find(|(flag, _)| state & flag != 0)
        .map_or_else(|| base_name(state), |(_, name)| name)
}

/// How an attempt ended, given its state at the end.
pub fn outcome(state: u32) -> &'static str {
    if is_finished(state) {
        base_name(state)
    } else {
        "REQUEUED"
    }
}

/// Every word that [`outcome`] gives.
pub fn outcomes() -> impl Iterator<Item = &'static str> {
    BASES[COMPLETED as usize..]
        .iter()
        .copied()
        .chain(["REQUEUED", LOST])
}

/// Every state's name and abbreviation.
pub fn words() -> impl Iterator<Item = (&'static str, &'static str)> {
    spulse_history::state::WORDS.into_iter()
}

fn base_name(state: u32) -> &'static str {
    BASES
        .get(base(state) as usize)
        .map_or("UNKNOWN", |name| name)
}
