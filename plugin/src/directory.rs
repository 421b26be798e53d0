//! Names of users and groups, from a name service that may stall.
//!
//! A call to the name service can't be given a timeout, so one thread makes them all. Whoever needs a name that is not
//! known yet waits for that thread, but only briefly, and not at all once it is known to be stuck. The id in digits
//! stands in for a name that has not come. A name that is known is refreshed with nobody waiting, and is kept while
//! the service is away, so that one user does not become two.

use std::{
    collections::VecDeque,
    mem,
    sync::{Condvar, LazyLock, Mutex, PoisonError},
    time::{Duration, Instant},
};

use foldhash::HashMap;

use crate::{
    slurm::os,
    status::{self, Topic},
};

/// How long a caller waits for a new name before the service counts as stalled.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// An id that has no name may get one soon.
const REFRESH_MISSING_AFTER: Duration = Duration::from_secs(60);
const REFRESH_FOUND_AFTER: Duration = Duration::from_secs(3600);

static DIRECTORY: LazyLock<Directory> = LazyLock::new(|| {
    os::spawn("spulse-names", || {
        DIRECTORY.serve(|id| match id {
            Id::User(uid) => os::user_name(uid),
            Id::Group(gid) => os::group_name(gid),
        })
    });
    Directory::default()
});

pub fn user_name(uid: u32) -> String {
    DIRECTORY.name(Id::User(uid), LONGEST_WAIT)
}

pub fn group_name(gid: u32) -> String {
    DIRECTORY.name(Id::Group(gid), LONGEST_WAIT)
}

/// Whether a name has come, since the last call, for an id that had been given out in digits.
pub fn take_late_names() -> bool {
    mem::take(&mut status::lock(&DIRECTORY.state).has_late_names)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Id {
    User(u32),
    Group(u32),
}

#[derive(Default)]
struct Directory {
    state: Mutex<State>,
    /// Signals both a new request and a new answer.
    changed: Condvar,
}

#[derive(Default)]
struct State {
    entries: HashMap<Id, Entry>,
    requests: VecDeque<Id>,
    /// Set when a caller has waited in vain, and cleared once every request is answered.
    is_stalled: bool,
    has_late_names: bool,
}

#[derive(Default)]
struct Entry {
    name: Option<String>,
    /// When to ask again. Absent while a request is under way.
    refresh_at: Option<Instant>,
    was_given_in_digits: bool,
}

impl Directory {
    fn name(&self, id: Id, longest_wait: Duration) -> String {
        let mut state = status::lock(&self.state);
        let is_due = |entry: &Entry| entry.refresh_at.is_some_and(|time| time <= Instant::now());
        if state.entries.get(&id).is_none_or(is_due) {
            state.entries.entry(id).or_default().refresh_at = None;
            state.requests.push_back(id);
            self.changed.notify_all();
        }

        // Only the first answer about an id is waited for.
        let is_awaited = |state: &mut State| {
            let entry = &state.entries[&id];
            let is_unanswered = entry.refresh_at.is_none() && entry.name.is_none();
            is_unanswered && !entry.was_given_in_digits && !state.is_stalled
        };
        if is_awaited(&mut state) {
            let waited = self
                .changed
                .wait_timeout_while(state, longest_wait, is_awaited);
            let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            state = guard;
            if wait.timed_out() {
                state.is_stalled = true;
                report_stall();
            }
        }

        let entry = state.entries.entry(id).or_default();
        entry.was_given_in_digits |= entry.name.is_none();
        let (Id::User(number) | Id::Group(number)) = id;
        entry.name.clone().unwrap_or_else(|| number.to_string())
    }

    /// Answers requests for as long as the process lives.
    fn serve(&self, look_up: impl Fn(Id) -> Option<String>) {
        loop {
            let id = self.next_request();
            let name = look_up(id);
            self.record(id, name);
        }
    }

    fn next_request(&self) -> Id {
        let mut state = status::lock(&self.state);
        loop {
            if let Some(id) = state.requests.pop_front() {
                return id;
            }
            state = self
                .changed
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn record(&self, id: Id, name: Option<String>) {
        let state = &mut *status::lock(&self.state);
        let entry = state.entries.entry(id).or_default();
        if name.is_some() {
            entry.name = name;
            entry.refresh_at = Some(Instant::now() + REFRESH_FOUND_AFTER);
            state.has_late_names |= mem::take(&mut entry.was_given_in_digits);
        } else {
            entry.refresh_at = Some(Instant::now() + REFRESH_MISSING_AFTER);
        }
        if state.requests.is_empty() && mem::take(&mut state.is_stalled) {
            status::clear(Topic::Names);
        }
        self.changed.notify_all();
    }
}

fn report_stall() {
    let message = "the name service does not answer, so new users and groups go by their numbers. \
        Check that `getent passwd` works on this host";
    status::raise(Topic::Names, message.into());
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    const FOR_EVER: Duration = Duration::from_secs(86_400);

    #[test]
    fn a_caller_waits_for_a_service_that_answers() {
        let directory = Directory::default();
        thread::scope(|scope| {
            let caller = scope.spawn(|| directory.name(Id::User(7), FOR_EVER));
            directory.record(directory.next_request(), Some("ann".into()));
            assert_eq!(caller.join().unwrap(), "ann");
        });
        assert!(!status::lock(&directory.state).has_late_names);
    }

    #[test]
    fn a_stall_costs_one_wait_and_keeps_known_names() {
        let directory = Directory::default();
        directory.record(Id::User(7), Some("ann".into()));
        let is_due = |entry: &mut Entry| entry.refresh_at = Some(Instant::now());
        status::lock(&directory.state)
            .entries
            .values_mut()
            .for_each(is_due);

        assert_eq!(directory.name(Id::User(7), FOR_EVER), "ann");
        assert_eq!(directory.name(Id::User(8), Duration::ZERO), "8");
        assert_eq!(directory.name(Id::Group(9), FOR_EVER), "9");

        for name in [None, Some("bob"), Some("staff")] {
            directory.record(directory.next_request(), name.map(str::to_owned));
        }
        let names = [Id::User(7), Id::User(8), Id::Group(9)].map(|id| directory.name(id, FOR_EVER));
        assert_eq!(names, ["ann", "bob", "staff"]);
        let state = status::lock(&directory.state);
        assert!(state.has_late_names && !state.is_stalled);
    }
}
