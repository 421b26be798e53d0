//! What slurmstepd tells the agent, in one file per step.
//!
//! The files are in SlurmdSpoolDir, where slurmstepd has to write anyway, so a step depends on no disk that Slurm does
//! not. Each is locked while its slurmstepd lives. Protobuf messages merge when they are joined, so a note grows by
//! appending.

use std::path::PathBuf;

use spulse_proto::ingest::{Consumed, StepUsage};

use super::cgroup::Reading;
use crate::slurm::spank::Slurmd;

pub const EXTENSION: &str = "step";

#[derive(Clone, PartialEq, prost::Message)]
pub struct Note {
    /// Whose step it is and, once it is over, how it ended.
    #[prost(message, required, tag = "1")]
    pub step: StepUsage,
    /// As slurmstepd sees it, which in a PID namespace is not the host's number.
    #[prost(int32, tag = "2")]
    pub stepd_pid: i32,
    /// 0 in a PID namespace, since the session began outside.
    #[prost(int32, tag = "3")]
    pub session: i32,
    /// The job's cores on this node, where `step` has no CPUs.
    #[prost(uint32, tag = "4")]
    pub cores: u32,
    /// Only says whether to ask NVML. Which devices it used is for the driver to tell.
    #[prost(bool, tag = "5")]
    pub has_gpus: bool,
    /// The step's cgroups, from the roots of their hierarchies.
    #[prost(string, repeated, tag = "6")]
    pub cgroups: Vec<String>,
    #[prost(message, optional, tag = "7")]
    pub last_reading: Option<Reading>,
    /// By the descendants that were waited for.
    #[prost(message, optional, tag = "8")]
    pub reaped: Option<Consumed>,
    /// The highest resident size of any one of those, with the files that it had mapped.
    #[prost(uint64, tag = "9")]
    pub largest_process_bytes: u64,
}

pub fn folder(slurmd: &Slurmd) -> PathBuf {
    slurmd.spool_folder.join("spulse/steps")
}
