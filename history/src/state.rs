//! The names of Slurm's job states, and the abbreviations that squeue and sacct take for them.
//!
//! Every filter and setting that takes a job state reads it with [`full_name`], so all take the same spellings.

/// The state of an attempt whose end was never seen. It is Spulse's own word, and has no abbreviation.
pub const LOST: &str = "LOST";

/// Each state's name and abbreviation.
pub const WORDS: [(&str, &str); 25] = [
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
    ("COMPLETING", "CG"),
    ("STAGE_OUT", "SO"),
    ("CONFIGURING", "CF"),
    ("EXPEDITING", "EX"),
    ("RESIZING", "RS"),
    ("REQUEUED", "RQ"),
    ("REQUEUE_FED", "RF"),
    ("REQUEUE_HOLD", "RH"),
    ("SPECIAL_EXIT", "SE"),
    ("STOPPED", "ST"),
    ("REVOKED", "RV"),
    ("RESV_DEL_HOLD", "RD"),
    ("SIGNALING", "SI"),
];

/// The name of one of Slurm's states that is typed in full or abbreviated, in any case.
pub fn full_name(text: &str) -> Option<&'static str> {
    let is_typed = |word: &str| word.eq_ignore_ascii_case(text.trim());
    let found = WORDS
        .into_iter()
        .find(|(name, short)| is_typed(name) || is_typed(short));
    found.map(|(name, _)| name)
}

/// A typed state as the history spells it. Imported logs may have states that Slurm does not know.
pub fn as_stored(text: &str) -> String {
    full_name(text).map_or_else(|| text.trim().to_uppercase(), String::from)
}
