//! Why jobs wait, worked out from one cluster's state. No I/O, and no knowledge of who asks.
//!
//! Slurm's reason code says what kind of thing stops a job, and this finds the thing. Where the two disagree, as
//! they can for what Slurm weighs and we do not see (topology, sockets), Slurm is believed.

mod advice;
mod contention;
mod features;
mod fit;
#[cfg(test)]
mod fixtures;
mod idle;
mod job;
mod licenses;
mod limits;
mod obstacles;
mod placement;
mod queue;
#[cfg(test)]
mod tests;

pub use advice::advise;
pub use job::{Inquiry, Prospect};
pub use queue::{Diagnosis, Head, PartitionQueue, diagnose};

use crate::model::{Job, job_state};

/// Whether squeue shows the job as PENDING.
fn is_pending(job: &Job) -> bool {
    job.row.state == job_state::PENDING || job.state() == "PENDING"
}

/// Whether a reason says that no amount of waiting will do.
fn is_permanent(reason: &str) -> bool {
    let of_one_job = ["PerJob", "PerNode", "QOSMin", "NotAllowed", "Invalid"];
    match reason {
        "Priority" | "Resources" | "None" | "Dependency" => false,
        "DependencyNeverSatisfied" | "BadConstraints" | "MaxMemPerLimit" => true,
        "PartitionConfig" | "PartitionNodeLimit" | "PartitionTimeLimit" => true,
        _ => of_one_job.iter().any(|word| reason.contains(word)),
    }
}

/// Slurm takes higher priorities first, then lower ids.
fn turn(job: &Job) -> impl Ord + use<> {
    let row = &job.row;
    (
        std::cmp::Reverse(row.priority),
        if row.array_job_id == 0 {
            row.job_id
        } else {
            row.array_job_id
        },
        row.job_id,
    )
}
