//! Makes a new store of what can still be read in a damaged one, which is left as it is.
//!
//! The table files are copied, and the logs up to their first damage: what follows may rest on what was lost.
//! RocksDB's repair then makes a new manifest from those files. The result is kept only if it passes `verify`.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, Result, ensure};
use rocksdb::{DB, Options};

use super::{
    Contents, Mode, Store, Table, damage,
    files::{Files, log_name, table_name},
    open::{self, FOLDER},
    receipt::{self, Receipt},
};
use crate::config::StoreConfig;

/// Both are data folders, and `to` must have no store.
pub fn salvage(from: &Path, to: &Path) -> Result<Contents> {
    let (damaged, saved) = (from.join(FOLDER), to.join(FOLDER));
    let files = Files::list(&damaged)?;
    ensure!(files.are_of_a_store()?, "there is no store");
    let _lock = open::lock(&damaged)?;
    ensure!(
        !saved.exists(),
        "{} holds a store already; name a new folder",
        to.display()
    );
    fs::create_dir_all(to)?;
    // Only a sound store gets the name that a daemon opens.
    let work = tempfile::Builder::new().prefix("partial-").tempdir_in(to)?;
    let draft = work.path().join(FOLDER);
    open::create_folder(&draft)?;

    for &table in &files.tables {
        let name = table_name(table);
        fs::copy(damaged.join(&name), draft.join(&name))?;
    }
    copy_logs(&files, &damaged, &draft)?;
    let highest = files.tables.iter().chain(&files.logs).max();
    name_the_tables(work.path(), &draft, highest.map_or(1, |number| number + 1))?;
    // With a damaged manifest, any table file may be needed.
    let unfinished = unfinished_tables(&damaged).unwrap_or_default();
    repair(&draft, &unfinished)?;

    let contents = Store::open(work.path(), Mode::Read, &StoreConfig::default())
        .and_then(|store| store.verify())
        .context("what is left does not make a sound store; restore a backup")?;
    fs::rename(&draft, &saved)?;
    fs::File::open(to)?.sync_all()?;
    Ok(contents)
}

fn copy_logs(files: &Files, damaged: &Path, draft: &Path) -> Result<()> {
    let mut next_write = None;
    for &log in &files.logs {
        let name = log_name(log);
        let mut bytes = fs::read(damaged.join(&name))?;
        let Some(writes) = damage::keep_sound_records(&mut bytes) else {
            continue;
        };
        if next_write.is_some_and(|next| next != writes.start) {
            break;
        }
        next_write = Some(writes.end);
        fs::write(draft.join(&name), bytes)?;
    }
    Ok(())
}

/// Repair learns which tables there are from the table files, and drops the logs' writes to any other. So each table
/// gets a file, numbered from `first`, that only deletes a key which is never used.
fn name_the_tables(work: &Path, draft: &Path, first: u64) -> Result<()> {
    let folder = work.join("empty");
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    let db = DB::open_cf(&options, &folder, Table::ALL.map(Table::name))?;
    for table in Table::ALL {
        let table = db.cf_handle(table.name()).context("a table is missing")?;
        db.delete_cf(table, [u8::MAX])?;
        db.flush_cf(table)?;
    }
    drop(db);
    for (table, number) in Files::list(&folder)?.tables.into_iter().zip(first..) {
        fs::rename(
            folder.join(table_name(table)),
            draft.join(table_name(number)),
        )?;
    }
    Ok(())
}

/// A crash in the middle of a flush or a compaction leaves a table file that can't be read, and that is no loss.
fn unfinished_tables(damaged: &Path) -> Result<BTreeSet<u64>> {
    let (options, tables) = (open::db_options(), open::descriptors());
    let db = DB::open_cf_descriptors_read_only(&options, damaged, tables, false)?;
    damage::unfinished_tables(damaged, &db)
}

fn repair(draft: &Path, unfinished: &BTreeSet<u64>) -> Result<()> {
    DB::repair(&open::db_options(), draft)?;
    // Repair moves the logs there, and the table files that it can't read.
    let set_aside = draft.join("lost");
    let unreadable = Files::list(&set_aside)?.tables;
    if let Some(&table) = unreadable.difference(unfinished).next() {
        anyhow::bail!("{} can't be read; restore a backup", table_name(table));
    }
    if set_aside.exists() {
        fs::remove_dir_all(set_aside)?;
    }
    let db = open::open_for_writing(draft)?;
    // Repair does not know which of two files has a key's later value. Merging them settles that.
    let everything = None::<&[u8]>;
    db.compact_range(everything, everything);
    for table in Table::ALL {
        let table = db.cf_handle(table.name()).context("a table is missing")?;
        db.compact_range_cf(table, everything, everything);
    }
    Receipt::create(draft, receipt::commits_in(&db)?.unwrap_or(0))?;
    Ok(())
}
