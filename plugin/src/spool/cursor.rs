//! One connection's way through the spool.

use std::{
    collections::HashSet,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    Spool, State,
    segment::{self, Record},
};
use crate::status::{self, Topic};

/// How long our own events wait for the first look at the folder, in case an earlier process left older ones.
const SCAN_PATIENCE: Duration = Duration::from_secs(2);

pub struct Cursor<'a> {
    spool: &'a Spool,
    /// The last of our own numbers that was yielded.
    sent: u64,
    /// Other senders' segments that were yielded, or that have to wait for another connection.
    visited: HashSet<PathBuf>,
}

impl<'a> Cursor<'a> {
    /// Starts at the oldest batch that is not acknowledged.
    pub fn new(spool: &'a Spool) -> Self {
        drop(spool.wait(SCAN_PATIENCE, |state| state.scanned));
        Self {
            spool,
            sent: 0,
            visited: HashSet::new(),
        }
    }

    /// The next batches to send, in order. It waits up to `timeout` for some, and may return none.
    pub fn next(&mut self, timeout: Duration) -> Vec<Record> {
        let ready = |state: &State| {
            state.numbered > self.sent.max(state.acknowledged) || self.unvisited(state).is_some()
        };
        let state = self.spool.wait(timeout, ready);
        self.sent = self.sent.max(state.acknowledged);
        self.visited.retain(|path| state.left.contains_key(path));
        if let Some(path) = self.unvisited(&state) {
            drop(state);
            return self.left(path);
        }
        let in_memory_from = state
            .queue
            .front()
            .map_or(state.numbered + 1, |record| record.first);
        if self.sent + 1 >= in_memory_from {
            let records: Vec<_> = state.after(self.sent).take(16).cloned().collect();
            self.sent = records.last().map_or(self.sent, Record::last);
            return records;
        }
        let own = state
            .own
            .iter()
            .find(|own| own.last > self.sent)
            .map(|own| (own.path.clone(), own.last));
        drop(state);
        let (path, last) = own.unwrap_or((PathBuf::new(), in_memory_from - 1));
        self.own(&path, last)
    }

    fn unvisited(&self, state: &State) -> Option<PathBuf> {
        let mut waiting = state
            .left
            .iter()
            .filter(|(_, left)| !left.delivered)
            .map(|(path, _)| path);
        waiting.find(|path| !self.visited.contains(*path)).cloned()
    }

    /// Reads our own batches back, up to number `last`.
    fn own(&mut self, path: &Path, last: u64) -> Vec<Record> {
        let mut records = segment::read(path)
            .map(|(records, _)| records)
            .unwrap_or_default();
        let from = self.sent.max(self.spool.acknowledged()).min(last);
        records.retain(|record| record.last() > from && record.last() <= last);
        let found: u64 = records
            .iter()
            .map(|record| record.last() - from.max(record.first - 1))
            .sum();
        let missing = (last - from).saturating_sub(found);
        if missing > 0 {
            // The aggregator counts them as dropped, from the gap in the numbers.
            self.spool.state().lost = true;
            damage(path, &format!("{missing} events could not be read back"));
        }
        self.sent = last;
        records
    }

    fn left(&mut self, path: PathBuf) -> Vec<Record> {
        let records = match segment::read(&path) {
            Ok((records, 0)) => records,
            Ok((records, damaged)) => {
                // How many events they held is not known, but it was at least one.
                status::DROPPED.add(1);
                damage(&path, &format!("{damaged} bytes are torn or corrupt"));
                records
            }
            // Another uplink has delivered it.
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                damage(&path, &error.to_string());
                // Sending its sender's later numbers would make this segment look like a replay once it can be read.
                let state = self.spool.state();
                self.visited.extend(
                    state
                        .left
                        .keys()
                        .filter(|other| sender_of(other) == sender_of(&path))
                        .cloned(),
                );
                return Vec::new();
            }
        };
        if let Some(left) = self.spool.state().left.get_mut(&path) {
            left.end = records
                .last()
                .map(|record| (record.sender_id, record.last()));
            left.delivered = records.is_empty();
        }
        self.visited.insert(path);
        records
    }
}

fn sender_of(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()?.split('-').nth(1)
}

fn damage(path: &Path, what: &str) {
    let path = path.display();
    status::raise(
        Topic::Damage,
        format!("{path}: {what}. The rest is sent; check the disk unless the machine had crashed"),
    );
}
