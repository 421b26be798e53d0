//! Bringing a store that an older release wrote to the present format.
//!
//! Format 2 differs from format 1 in how the history encodes the small values around its blocks. A writer converts
//! them all in one commit, which also raises the format. Wherever it is killed, the store is wholly in one format or
//! the other. A reader changes nothing, and converts each value as it reads it.
//!
//! Format 1 also let a log's usage figures overwrite those that nodes measured. A repair after the conversion puts
//! that right. It takes many commits, so a key marks it as unfinished, and each writer resumes it until it is done.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rocksdb::Direction;
use spulse_history::format1;

use super::{FORMAT_VERSION, Store, Table, open::FORMAT_KEY};

/// Present from the conversion until the end of the repair.
const UNFINISHED_KEY: &str = "unfinished_upgrade";

/// Bounds the memory that the steps of one join take.
const JOBS_PER_JOIN: usize = 20_000;

impl Store {
    /// Does nothing to a store that is up to date.
    pub(super) fn migrate(&mut self) -> Result<()> {
        if self.format < FORMAT_VERSION {
            self.raise_format()?;
        }
        if self.db.get(UNFINISHED_KEY)?.is_some()
            && let Err(error) = self.restore_measured_usage()
        {
            // The store is whole without the repair, and one that is short of room must open to make some.
            tracing::warn!(
                "some jobs keep an import's usage figures until the next start: {error:#}"
            );
        }
        Ok(())
    }

    fn raise_format(&mut self) -> Result<()> {
        // From here on, the history shows its values as they are stored.
        let old = std::mem::replace(&mut self.format, FORMAT_VERSION);
        tracing::info!("upgrading the store from format {old} to format {FORMAT_VERSION}");
        let mut transaction = self.transaction();
        if old == 1 {
            transaction.change_history(format1::upgrade(&self.history())?);
            transaction.batch.put(UNFINISHED_KEY, []);
        }
        let format = FORMAT_VERSION.to_string();
        transaction.batch.put(FORMAT_KEY, format);
        // Each value replaces one of about its size, so this may go below `min_free_mib`.
        transaction.commit_without_room(true)
    }

    fn restore_measured_usage(&self) -> Result<()> {
        let history = self.history();
        if history.imports()?.iter().any(|import| !import.undone) {
            format1::remeasure(&history)?;
            for cluster in self.clusters()? {
                self.join_all_steps(&cluster.name)?;
            }
        }
        let mut transaction = self.transaction();
        transaction.batch.delete(UNFINISHED_KEY);
        transaction.commit_without_room(true)
    }

    /// Format 1 added nothing to the history for steps whose figures were all below a log's.
    fn join_all_steps(&self, cluster: &str) -> Result<()> {
        let mut ids = Vec::new();
        for entry in self.scan_bytes(Table::Steps, cluster, &[], Direction::Forward) {
            let id = entry?.0 as u32;
            if ids.last() != Some(&id) {
                ids.push(id);
            }
        }
        for ids in ids.chunks(JOBS_PER_JOIN) {
            let ids = BTreeSet::from_iter(ids.iter().copied());
            self.join_imported(BTreeMap::from([(cluster.to_owned(), ids)]))?;
            // Each join reads all recent attempts, so they must not pile up.
            spulse_history::seal(&self.history())?;
        }
        Ok(())
    }
}
