//! The boundary with C: all `unsafe`, the generated bindings, and every difference between Slurm releases.
//!
//! What this module assumes of its host:
//! - Records are laid out as in the headers that it was built from. [`layout`] checks that before they are read.
//! - A record, and all that it points to, stays put while the lock that guards it is held. Holding one is a type.
//! - Strings are null or end in NUL, and may hold any other bytes.
//! - Slurm's allocator knows each block's exact size.
//!
//! Nothing of Slurm's is linked. The library is also loaded by programs that lack the controller's symbols, so each is
//! looked up at run time.

pub mod accounting;
pub mod api;
pub mod command;
pub mod crash;
mod entry;
mod host;
pub mod job;
pub mod layout;
mod lock;
mod memory;
mod names;
mod next;
pub mod node;
pub mod nvml;
pub mod os;
pub mod process;
pub mod spank;
pub mod statistics;
pub mod switch;
mod symbols;
pub mod tables;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/slurm.rs"));
}

pub use host::{Release, Settings, log_info};
pub use lock::{Controller, Halt, Lock, Place};
use memory::Trail;
