//! Copies of Slurm's records, and their conversion to the protocol's rows.
//!
//! A copy is made under Slurm's lock, so it is only numbers and one buffer of text. Parsing and name lookups come later.

mod job;
mod node;
mod tasks;
mod texts;
mod tres;

use std::{
    hash::{BuildHasher, Hash},
    mem,
};

pub use job::{Factors, JobNumbers, RawJob, Share, has_ended};
pub use node::{NodeNumbers, RawGres, RawNode};
pub use tasks::{RawTasks, TASK_BYTES_IN_AN_END, TaskCopy, submitted_tasks};
pub use texts::{JobTexts, NodeTexts, Texts};
pub use tres::gres_list;

/// Slurm's mark for an unset number. INFINITE is the only value above it.
pub const NO_VAL: u32 = 0xffff_fffe;
pub const NO_VAL16: u16 = 0xfffe;
pub const NO_VAL64: u64 = 0xffff_ffff_ffff_fffe;

/// Turns numbers into names. A lookup may wait for a directory server.
pub trait Names {
    fn user(&mut self, uid: u32) -> String;
    fn group(&mut self, gid: u32) -> String;
    fn reason(&mut self, code: u32) -> String;
    /// A node state's word, and its word if the base state were MIXED.
    fn node_state(&mut self, state: u32) -> (String, String);
}

/// Never 0, which stands for a row that has not been sent.
#[inline]
pub fn fingerprint(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value) | 1
}

pub fn string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// `None` for NO_VAL and INFINITE.
pub fn set(value: u32) -> Option<u32> {
    (value < NO_VAL).then_some(value)
}

fn sorted_list(text: &[u8]) -> Vec<String> {
    let mut items: Vec<_> = text
        .split(|&byte| byte == b',')
        .filter(|item| !item.is_empty())
        .map(string)
        .collect();
    items.sort_unstable();
    items.dedup();
    items
}

/// The positions of a bitmap's set bits.
pub fn set_bits(words: &[u64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(index, &word)| {
        let mut rest = word;
        std::iter::from_fn(move || {
            let lowest = rest.trailing_zeros() as usize;
            let less_lowest = rest & rest.wrapping_sub(1);
            (mem::replace(&mut rest, less_lowest) != 0).then_some(index * 64 + lowest)
        })
    })
}
