//! The library that slurmctld and compute nodes load.
//!
//! Slurm calls the functions in `slurm::entry`. Everything outside `slurm` is safe Rust.

mod controller;
mod directory;
mod doctor;
mod node;
mod options;
mod rows;
#[allow(unsafe_code)]
mod slurm;
mod spool;
mod status;
mod uplink;
