//! A copy of the store as of one moment.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::Result;
use rocksdb::checkpoint::Checkpoint;

use super::{
    Store,
    receipt::{self, Receipt},
};

/// Within the store's own folder, which only the daemon may read.
const FOLDER: &str = "store/backups";

/// Hard links to the store's files, which stay as they are until this is dropped.
pub struct Frozen(PathBuf);

impl Store {
    pub fn freeze(&self) -> Result<Frozen> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        fs::create_dir_all(self.dir.join(FOLDER))?;
        let frozen = Frozen(
            self.dir
                .join(FOLDER)
                .join(NEXT.fetch_add(1, Ordering::Relaxed).to_string()),
        );
        // Counted first, so that the copy holds at least these.
        let commits = receipt::commits_in(&self.db)?.unwrap_or(0);
        Checkpoint::new(&self.db)?.create_checkpoint(&frozen.0)?;
        Receipt::create(&frozen.0, commits)?;
        Ok(frozen)
    }
}

/// Removes what a daemon that was killed during a backup left behind.
pub(super) fn clean(data_dir: &Path) {
    let _ = fs::remove_dir_all(data_dir.join(FOLDER));
}

impl Frozen {
    pub fn files(&self) -> Result<fs::ReadDir> {
        Ok(fs::read_dir(&self.0)?)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
