//! Names for users, groups, reasons and node states. Never used under one of Slurm's locks.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{Controller, memory::text, os, sys};
use crate::rows::Names;

/// A name that was not found may be in the directory soon, and one that was may change.
const KEEP_MISSING: Duration = Duration::from_secs(60);
const KEEP_FOUND: Duration = Duration::from_secs(3600);

pub struct NameCache {
    controller: &'static Controller,
    users: Ids,
    groups: Ids,
}

#[derive(Default)]
struct Ids(HashMap<u32, (String, Instant), foldhash::fast::FixedState>);

impl NameCache {
    pub fn new(controller: &'static Controller) -> Self {
        Self {
            controller,
            users: Ids::default(),
            groups: Ids::default(),
        }
    }
}

impl Ids {
    fn name(&mut self, id: u32, look_up: fn(u32) -> Option<String>) -> String {
        let now = Instant::now();
        let (name, until) = self.0.entry(id).or_insert_with(|| (id.to_string(), now));
        if now >= *until {
            // While the directory is away, a name that was known stays, so that a user does not become two.
            let found = look_up(id).map(|found| *name = found);
            *until = Instant::now()
                + if found.is_some() {
                    KEEP_FOUND
                } else {
                    KEEP_MISSING
                };
        }
        name.clone()
    }
}

impl Names for NameCache {
    fn user(&mut self, uid: u32) -> String {
        self.users.name(uid, os::user_name)
    }

    fn group(&mut self, gid: u32) -> String {
        self.groups.name(gid, os::group_name)
    }

    fn reason(&mut self, code: u32) -> String {
        // SAFETY: it takes any number, and returns a static string.
        unsafe { text((self.controller.symbols.reason_name)(code)) }
    }

    fn node_state(&mut self, state: u32) -> (String, String) {
        // SAFETY: it takes any number, and returns a static string.
        let word = |state| {
            unsafe { text((self.controller.symbols.node_state_name)(state)) }.to_ascii_lowercase()
        };
        (
            word(state),
            word(state & !sys::NODE_STATE_BASE | sys::NODE_STATE_MIXED),
        )
    }
}
