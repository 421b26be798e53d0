//! Whether the store takes events, as `/healthz` and gRPC's health service tell it.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::Store;

/// A commit that takes this long is taken to hang. Senders give up on the daemon after as long.
const LONGEST_COMMIT: Duration = Duration::from_secs(30);

/// Why nothing can be stored. Anyone may read these words, so they hold no detail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    NoRoom,
    Failing,
    Hanging,
}

impl Trouble {
    pub fn words(self) -> &'static str {
        match self {
            Trouble::NoRoom => "the store's disk has less free than store.min_free_mib",
            Trouble::Failing => "writing to the store fails",
            Trouble::Hanging => "writing to the store hangs",
        }
    }
}

/// How the writer's commits are going.
#[derive(Default)]
pub(super) struct Health(Mutex<Commits>);

#[derive(Clone, Copy, Default)]
struct Commits {
    /// When the one that is under way began.
    began: Option<Instant>,
    last_failed: bool,
}

impl Health {
    fn commits(&self) -> MutexGuard<'_, Commits> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    /// Runs one of the writer's commits, and lets its outcome decide [`Store::trouble`].
    pub fn watch_health<T>(&self, commit: impl FnOnce() -> Result<T>) -> Result<T> {
        self.health.commits().began = Some(Instant::now());
        let outcome = commit();
        // A lack of room is measured afresh for each question, so that it ends as soon as there is room.
        let last_failed = outcome.is_err() && self.has_room();
        *self.health.commits() = Commits {
            began: None,
            last_failed,
        };
        outcome
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.trouble_at(Instant::now())
    }

    fn trouble_at(&self, now: Instant) -> Option<Trouble> {
        let Commits { began, last_failed } = *self.health.commits();
        if began.is_some_and(|began| now > began + LONGEST_COMMIT) {
            Some(Trouble::Hanging)
        } else if !self.has_room() {
            Some(Trouble::NoRoom)
        } else {
            last_failed.then_some(Trouble::Failing)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::{open, set_floor};

    #[test]
    fn tells_of_no_room_a_failure_and_a_hang_and_of_their_end() {
        let dir = tempfile::tempdir().unwrap();
        let store = open(dir.path());
        let commit = || store.watch_health(|| store.transaction().commit(true));
        assert_eq!(store.trouble(), None);

        set_floor(&store, u64::MAX);
        assert_eq!(store.trouble(), Some(Trouble::NoRoom));
        commit().unwrap_err();
        set_floor(&store, 0);
        assert_eq!(store.trouble(), None);

        let failure = store.watch_health::<()>(|| anyhow::bail!("input/output error"));
        assert!(failure.is_err());
        assert_eq!(store.trouble(), Some(Trouble::Failing));
        commit().unwrap();
        assert_eq!(store.trouble(), None);

        let later = || Instant::now() + 2 * LONGEST_COMMIT;
        let meanwhile = store.watch_health(|| Ok(store.trouble_at(later())));
        assert_eq!(meanwhile.unwrap(), Some(Trouble::Hanging));
        assert_eq!(store.trouble_at(later()), None);
    }
}
