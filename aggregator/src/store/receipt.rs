//! How many synced commits the store must hold.
//!
//! A write-ahead log that has been cut short looks like one that simply ends there. So each synced commit stores its
//! own number and, before anyone is told that it succeeded, writes that number to a small file too. A store that
//! holds fewer commits than this receipt says has lost something that was acknowledged.
//!
//! The receipt is not synced with each commit, which would double the cost. After a power cut it may be behind the
//! store, which is harmless. It is never ahead.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::Result;
use rocksdb::{DB, WriteBatch, WriteOptions};

pub(super) const FILE: &str = "RECEIPT";
const KEY: &str = "commits";

/// The receipt of a store that is open for writing.
pub(super) struct Receipt {
    file: File,
    commits: u64,
}

impl Receipt {
    /// Puts a new receipt in place of any that the folder has.
    pub fn create(folder: &Path, commits: u64) -> Result<Self> {
        let draft = folder.join(format!("{FILE}.new"));
        let mut file = File::create(&draft)?;
        file.write_all(encode(commits).as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, folder.join(FILE))?;
        File::open(folder)?.sync_all()?;
        Ok(Receipt { file, commits })
    }

    /// Writes and syncs a batch, and counts it.
    pub fn commit(&mut self, db: &DB, mut batch: WriteBatch) -> Result<()> {
        let number = self.commits + 1;
        batch.put(KEY, number.to_string());
        let mut options = WriteOptions::default();
        options.set_sync(true);
        db.write_opt(batch, &options)?;
        self.commits = number;
        // The batch is stored, so the caller must not be told that it failed.
        if let Err(error) = self.file.write_all_at(encode(number).as_bytes(), 0) {
            tracing::warn!("cannot update the store's {FILE} file: {error}");
        }
        Ok(())
    }
}

/// How many synced commits a database holds. Spulse 0.1 did not count them, and kept no receipt.
pub(super) fn commits_in(db: &DB) -> Result<Option<u64>> {
    let Some(text) = db.get(KEY)? else {
        return Ok(None);
    };
    Ok(Some(String::from_utf8(text)?.parse()?))
}

/// The number and its checksum, always of one length so that each overwrites the last.
fn encode(commits: u64) -> String {
    let checksum = crc32c::crc32c(&commits.to_be_bytes());
    format!("{commits:020} {checksum:08x}\n")
}

/// The number in a receipt's contents, unless they are damaged.
pub(super) fn decode(bytes: &[u8]) -> Option<u64> {
    let text = str::from_utf8(bytes).ok()?;
    let commits = text.split_once(' ')?.0.parse().ok()?;
    (text == encode(commits)).then_some(commits)
}
