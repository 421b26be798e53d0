//! Names for users, groups, reasons and node states. Never used under one of Slurm's locks.

use super::{Controller, memory::text, sys};
use crate::{directory, rows::Names};

impl Names for &Controller {
    fn user(&mut self, uid: u32) -> String {
        directory::user_name(uid)
    }

    fn group(&mut self, gid: u32) -> String {
        directory::group_name(gid)
    }

    fn reason(&mut self, code: u32) -> String {
        // SAFETY: it takes any number, and returns a static string.
        unsafe { text((self.symbols.reason_name)(code)) }
    }

    fn node_state(&mut self, state: u32) -> (String, String) {
        // SAFETY: it takes any number, and returns a static string.
        let word =
            |state| unsafe { text((self.symbols.node_state_name)(state)) }.to_ascii_lowercase();
        (
            word(state),
            word(state & !sys::NODE_STATE_BASE | sys::NODE_STATE_MIXED),
        )
    }
}
