//! The words of Slurm's `PrivateData`, which the protocol carries as Slurm's own bits.

use crate::ingest::{Slurmdbd, slurmdbd::Kind};

/// A word of `PrivateData`, with the number of its bit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    feature = "api",
    derive(serde::Deserialize),
    serde(rename_all = "lowercase")
)]
pub enum Private {
    Jobs = 0,
    Nodes = 1,
    Partitions = 2,
    Usage = 3,
    Users = 4,
    Accounts = 5,
    Reservations = 6,
    Events = 8,
}

impl Private {
    pub const ALL: [Private; 8] = [
        Private::Accounts,
        Private::Events,
        Private::Jobs,
        Private::Nodes,
        Private::Partitions,
        Private::Reservations,
        Private::Usage,
        Private::Users,
    ];

    /// The word as Slurm prints it.
    pub fn name(self) -> &'static str {
        match self {
            Private::Accounts => "accounts",
            Private::Events => "events",
            Private::Jobs => "jobs",
            Private::Nodes => "nodes",
            Private::Partitions => "partitions",
            Private::Reservations => "reservations",
            Private::Usage => "usage",
            Private::Users => "users",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Private::ALL.into_iter().find(|word| word.name() == name)
    }

    pub fn bits(words: &[Private]) -> u32 {
        words.iter().fold(0, |bits, word| bits | 1 << *word as u32)
    }

    pub fn is_in(self, bits: u32) -> bool {
        bits & Private::bits(&[self]) != 0
    }
}

impl Slurmdbd {
    /// What is known after a controller has reported `new`. One that has just started has no answer yet, and an old
    /// plugin reports nothing, so the answer from before holds in both cases.
    pub fn merge(before: Option<&Slurmdbd>, new: Option<Slurmdbd>) -> Option<Slurmdbd> {
        let answered = before.filter(|before| before.private_data.is_some());
        let Some(mut new) = new else {
            return answered.cloned();
        };
        if new.kind() == Kind::Asked && new.private_data.is_none() {
            new.private_data = answered.and_then(|before| before.private_data);
        }
        Some(new)
    }
}
