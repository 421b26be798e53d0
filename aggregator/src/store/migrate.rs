//! Bringing a store that an older release wrote to the present format.
//!
//! Format 2 differs from format 1 in how the history encodes the small values around its blocks. A writer converts
//! them all in one commit, which also raises the format. Wherever it is killed, the store is wholly in one format or
//! the other. A reader changes nothing, and converts each value as it reads it.

use anyhow::Result;
use spulse_history::format1;

use super::{FORMAT_VERSION, Store, open::FORMAT_KEY};

impl Store {
    /// Does nothing to a store that is up to date.
    pub(super) fn migrate(&mut self) -> Result<()> {
        if self.format == FORMAT_VERSION {
            return Ok(());
        }
        tracing::info!(
            "upgrading the store from format {} to format {FORMAT_VERSION}",
            self.format
        );
        // From here on, the history shows its values as they are stored.
        self.format = FORMAT_VERSION;
        let mut transaction = self.transaction();
        transaction.change_history(format1::upgrade(&self.history())?);
        transaction
            .batch
            .put(FORMAT_KEY, FORMAT_VERSION.to_string());
        // The store grows by next to nothing, and one that is short of room must open to make some.
        transaction.commit_without_room(true)
    }
}
