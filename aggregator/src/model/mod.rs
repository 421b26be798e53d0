//! Jobs and nodes as the aggregator keeps them, and what Slurm's fields mean. No I/O.

mod attempt;
pub mod finding;
pub mod gpu;
mod hosts;
mod job;
pub mod job_state;
pub mod license;
mod node;
pub mod tasks;
pub mod unpriced;
pub mod usage;
mod waits;
pub mod words;

pub use hosts::HostList;
pub use job::{Factors, Job, Owner, Progress, Stage};
pub use node::{Availability, Held, Node, NodeState, flag as node_flag, without_suffix};
pub use spulse_history::JobId;
use spulse_proto::ingest::Gres;
pub use waits::{Cause, Waits};

/// A short name that is cheap to clone.
pub type Name = smol_str::SmolStr;

/// The GPUs among some generic resources, typed or not. Shards are not GPUs.
pub fn gpus(gres: &[Gres]) -> u32 {
    gres.iter()
        .filter(|gres| gres.name == "gpu")
        .map(|gres| gres.count as u32)
        .fold(0, u32::saturating_add)
}

/// A clock that differs from another by more than this is wrong. MUNGE stops working at the same difference.
pub const MAX_SKEW_MS: i64 = 300_000;

/// The clock, in milliseconds since the epoch. The live state never reads it: callers pass it in.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
