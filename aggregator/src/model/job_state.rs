//! Slurm's `job_state`. Its bits are stored in accounting databases, so they are the same in every release.

pub const PENDING: u32 = 0;
pub const RUNNING: u32 = 1;
pub const SUSPENDED: u32 = 2;
pub const COMPLETED: u32 = 3;
pub const CANCELLED: u32 = 4;
pub const REQUEUE: u32 = 1 << 10;
pub const RESIZING: u32 = 1 << 13;
pub const COMPLETING: u32 = 1 << 15;

/// The word for an attempt whose end was never seen.
pub const LOST: &str = "LOST";

/// Names and squeue's abbreviations, indexed by base state.
const BASES: [(&str, &str); 12] = [
    ("PENDING", "PD"),
    ("RUNNING", "R"),
    ("SUSPENDED", "S"),
    ("COMPLETED", "CD"),
    ("CANCELLED", "CA"),
    ("FAILED", "F"),
    ("TIMEOUT", "TO"),
    ("NODE_FAIL", "NF"),
    ("PREEMPTED", "PR"),
    ("BOOT_FAIL", "BF"),
    ("DEADLINE", "DL"),
    ("OUT_OF_MEMORY", "OOM"),
];

/// The flags that squeue shows in place of the base state, strongest first.
const FLAGS: [(u32, (&str, &str)); 13] = [
    (COMPLETING, ("COMPLETING", "CG")),
    (1 << 23, ("STAGE_OUT", "SO")),
    (1 << 14, ("CONFIGURING", "CF")),
    (1 << 24, ("EXPEDITING", "EX")),
    (RESIZING, ("RESIZING", "RS")),
    (REQUEUE, ("REQUEUED", "RQ")),
    (1 << 20, ("REQUEUE_FED", "RF")),
    (1 << 11, ("REQUEUE_HOLD", "RH")),
    (1 << 12, ("SPECIAL_EXIT", "SE")),
    (1 << 16, ("STOPPED", "ST")),
    (1 << 19, ("REVOKED", "RV")),
    (1 << 21, ("RESV_DEL_HOLD", "RD")),
    (1 << 22, ("SIGNALING", "SI")),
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
        .map_or_else(|| base_name(state), |(_, (name, _))| name)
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
        .map(|(name, _)| *name)
        .chain(["REQUEUED", LOST])
}

/// The full name of a state that is typed in full or abbreviated, in any case.
pub fn parse(text: &str) -> Option<&'static str> {
    words()
        .find(|(name, short)| name.eq_ignore_ascii_case(text) || short.eq_ignore_ascii_case(text))
        .map(|word| word.0)
}

/// Every state's name and abbreviation.
pub fn words() -> impl Iterator<Item = (&'static str, &'static str)> {
    BASES.into_iter().chain(FLAGS.map(|(_, word)| word))
}

fn base_name(state: u32) -> &'static str {
    BASES
        .get(base(state) as usize)
        .map_or("UNKNOWN", |(name, _)| name)
}
