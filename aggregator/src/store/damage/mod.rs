//! Finds the damage that RocksDB would pass over, before anything is written.
//!
//! RocksDB is made to come up after a crash. It takes a manifest or a log that ends early for a write that never
//! finished, opens the store as it was before, and deletes the files that this older store does not know. These checks
//! accept what a crash can leave, and nothing else. Only the receipt is Spulse's own, so the others protect the
//! stores of Spulse 0.1 too.
//!
//! Inside a table file, each block has a checksum that RocksDB checks whenever it reads the block.

mod framing;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt, ops::Range, path::Path};

use anyhow::{Context, Result, bail, ensure};
use rocksdb::DB;

use super::{
    files::{self, CURRENT, Files, log_name, manifest_name, table_name},
    receipt,
};

/// What is wrong with a store's files.
#[derive(Debug)]
pub(super) struct Damage(pub String);

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "it is damaged: {}. Nothing in it has been changed. Restore a backup, or save what is left with \
             `spulse salvage`; see \"Recovering a damaged store\" in docs/reliability.md",
            self.0.trim_end_matches('.')
        )
    }
}

impl std::error::Error for Damage {}

macro_rules! damage {
    ($($text:tt)*) => { Damage(format!($($text)*)) };
}

/// The manifest that a store's `CURRENT` names.
pub(super) struct Manifest {
    number: u64,
    bytes: Vec<u8>,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self> {
        let current = files::read(folder, CURRENT)?.ok_or(damage!("{CURRENT} is missing"))?;
        let number =
            files::manifest_number(&current).ok_or(damage!("{CURRENT} names no manifest"))?;
        let name = manifest_name(number);
        let bytes = files::read(folder, &name)?.ok_or(damage!("{name} is missing"))?;
        if let Some(offset) = framing::read(&bytes).damaged_at {
            bail!(damage!("{name} is corrupt at byte {offset}"));
        }
        Ok(Manifest { number, bytes })
    }

    /// Whether a compaction has replaced that table file.
    fn has_dropped(&self, table: u64) -> bool {
        // An edit of the manifest says so with this tag, then the file's level and its number.
        const DELETED_FILE: u8 = 6;
        const LEVELS: u8 = 7;
        (0..LEVELS).any(|level| {
            let mut entry = vec![DELETED_FILE, level];
            prost::encoding::encode_varint(table, &mut entry);
            memchr::memmem::find(&self.bytes, &entry).is_some()
        })
    }
}

/// Compares what RocksDB made of a folder, which it has opened only for reading, with the files that are there.
pub(super) fn check(folder: &Path, manifest: &Manifest, db: &DB) -> Result<()> {
    let files = Files::list(folder)?;
    let logs = needed_logs(&files, manifest, db)?;
    let listed = listed_tables(db)?;
    let is_first_log_used = check_logs(folder, &logs, &listed, db)?;

    // Opening moves the earlier logs into table files, starts a log and then a manifest, and clears away all else.
    // Once something is in that log, the opening has finished, and the manifest must know every earlier table file.
    if is_first_log_used && logs[0] < manifest.number {
        let mut earlier = files.tables.range(..logs[0]).copied();
        let unknown =
            earlier.find(|&table| !listed.contains(&table) && !manifest.has_dropped(table));
        if let Some(table) = unknown {
            bail!(damage!(
                "{} does not know of {}, so it has been cut short",
                manifest_name(manifest.number),
                table_name(table)
            ));
        }
    }
    check_receipt(folder, db)
}

/// The logs that are not wholly in table files yet, oldest first. There is always one.
fn needed_logs(files: &Files, manifest: &Manifest, db: &DB) -> Result<Vec<u64>> {
    let from = db
        .property_int_value("rocksdb.min-log-number-to-keep")?
        .context("RocksDB does not say which logs it needs")?;
    let logs: Vec<u64> = files.logs.range(from..).copied().collect();
    // The manifest names the oldest of them, unless that is still the one which was started just before the manifest.
    let has_oldest = logs
        .first()
        .is_some_and(|&oldest| oldest == from || oldest < manifest.number);
    ensure!(
        has_oldest,
        damage!(
            "{} has been cut short, or a write-ahead log (*.log) that it needs is missing",
            manifest_name(manifest.number)
        )
    );
    Ok(logs)
}

/// The table files that were still being written when the store was last open. What they hold is in the logs or in
/// other table files too.
pub(super) fn unfinished_tables(folder: &Path, db: &DB) -> Result<BTreeSet<u64>> {
    let files = Files::list(folder)?;
    let logs = needed_logs(&files, &Manifest::read(folder)?, db)?;
    let listed = listed_tables(db)?;
    // An earlier one may be unlisted only because the manifest has been cut short.
    let later = files.tables.range(logs[0]..).copied();
    Ok(later.filter(|table| !listed.contains(table)).collect())
}

fn listed_tables(db: &DB) -> Result<BTreeSet<u64>> {
    let number = |name: &str| files::table_number(name.trim_start_matches('/'));
    let live = db.live_files()?;
    Ok(live.iter().filter_map(|file| number(&file.name)).collect())
}

/// Makes sure that the logs hold one unbroken run of writes, and returns whether they hold any.
fn check_logs(folder: &Path, logs: &[u64], listed: &BTreeSet<u64>, db: &DB) -> Result<bool> {
    // RocksDB numbers every write. This is the number that must come next.
    let mut expected = None;
    for (index, &log) in logs.iter().enumerate() {
        let name = log_name(log);
        let bytes = files::read(folder, &name)?.ok_or(damage!("{name} is missing"))?;
        let records = framing::read(&bytes);
        if let Some(offset) = records.damaged_at {
            bail!(damage!("{name} is corrupt at byte {offset}"));
        }
        // A log is only followed by another once it has something in it, except where an opening was cut short.
        let is_in_use = !records.heads.is_empty() || listed.range(log..).next().is_some();
        ensure!(
            index == 0 || expected.is_some() || !is_in_use,
            damage!("{} has been emptied", log_name(logs[0]))
        );
        for head in records.heads {
            let writes = writes_in(head);
            ensure!(
                expected.is_none_or(|next| next == writes.start),
                damage!("writes are missing in {name}, or at the end of the log before it")
            );
            expected = Some(writes.end);
        }
    }
    ensure!(
        expected.is_none_or(|next| next > db.latest_sequence_number()),
        damage!("the write-ahead log (*.log) ends before the table files do")
    );
    Ok(expected.is_some())
}

/// The numbers of the writes in a log's record.
fn writes_in(head: framing::Head) -> Range<u64> {
    let [first @ .., a, b, c, d] = head;
    let first = u64::from_le_bytes(first);
    first..first.saturating_add(u32::from_le_bytes([a, b, c, d]).into())
}

fn check_receipt(folder: &Path, db: &DB) -> Result<()> {
    let name = receipt::FILE;
    let held = receipt::commits_in(db)?;
    let Some(bytes) = files::read(folder, name)? else {
        ensure!(held.is_none(), damage!("{name} is missing"));
        return Ok(());
    };
    let acknowledged = receipt::decode(&bytes).ok_or(damage!("{name} is corrupt"))?;
    let held = held.unwrap_or(0);
    ensure!(
        held >= acknowledged,
        damage!(
            "it holds {held} of the {acknowledged} commits that were acknowledged, so its write-ahead log (*.log) \
             or its manifest has been cut short"
        )
    );
    Ok(())
}

/// Cuts a log after its last record that can be read, and returns the numbers of the writes that are left in it.
pub(super) fn keep_sound_records(log: &mut Vec<u8>) -> Option<Range<u64>> {
    let records = framing::read(log);
    log.truncate(records.end);
    Some(writes_in(*records.heads.first()?).start..writes_in(*records.heads.last()?).end)
}
