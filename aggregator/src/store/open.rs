//! Opening the store, or creating it.
//!
//! Every store is first opened only for reading, and checked for damage. A reader keeps that database. A writer goes
//! on to open it for writing, which is the first time that any file is changed.

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::Mutex,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rocksdb::{Cache, ColumnFamilyDescriptor, DB, ErrorKind, Options, WriteBatch};

use super::{
    Health, Store, Table, Writing, backup,
    damage::{self, Damage, Manifest},
    files::Files,
    history,
    pinned::Pinned,
    receipt::{self, Receipt},
};
use crate::config::StoreConfig;

/// The store's folder, within the data folder.
pub(super) const FOLDER: &str = "store";
const NO_STORE: &str = "there is none; `spulse serve` or `spulse import` creates it";
const IN_USE: &str = "another process is using it; reach a running daemon with --server";

/// Raised whenever an older release could not read, or would lose, what a newer one writes.
pub const FORMAT_VERSION: u32 = 2;
pub(super) const FORMAT_KEY: &str = "format";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Creates the store if there is none. One process at a time.
    Write,
    /// As `Write`, but only if there is a store.
    Existing,
    /// Sees the store as it was when opened, even beside a daemon.
    Read,
}

impl Store {
    pub fn open(dir: &Path, mode: Mode, config: &StoreConfig) -> Result<Self> {
        let (db, writing) = open_db(&dir.join(FOLDER), mode)
            .with_context(|| format!("cannot open the store in {}", dir.display()))?;
        if mode != Mode::Read {
            backup::clean(dir);
        }
        let mut store = Store {
            format: read_format(&db)?,
            db,
            writing,
            health: Health::default(),
            dir: dir.to_owned(),
            config: config.clone().into(),
            upkeep: history::Upkeep::default(),
        };
        if mode != Mode::Read {
            store
                .migrate()
                .with_context(|| format!("cannot upgrade the store in {}", dir.display()))?;
        }
        Ok(store)
    }
}

fn open_db(path: &Path, mode: Mode) -> Result<(DB, Option<Writing>)> {
    // Checking a store opens all of its files, and a reader opens each twice.
    let (_, allowed) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, allowed, allowed)?;
    ensure!(
        mode == Mode::Write || Files::list(path)?.are_of_a_store()?,
        NO_STORE
    );
    match mode {
        Mode::Read => {
            let pinned = Pinned::new(path)?;
            Ok((open_checked(pinned.path(), path)?, None))
        }
        Mode::Write | Mode::Existing => {
            let (db, writing) = check_and_open_for_writing(path)?;
            Ok((db, Some(writing)))
        }
    }
}

fn check_and_open_for_writing(path: &Path) -> Result<(DB, Writing)> {
    create_folder(path)?;
    let lock = lock(path)?;
    let is_new = !Files::list(path)?.are_of_a_store()?;
    if !is_new {
        drop(open_checked(path, path)?);
    }
    let db = open_for_writing(path)?;
    let mut first = WriteBatch::default();
    // Creating the store may have been cut short before this.
    if db.latest_sequence_number() == 0 {
        first.put(FORMAT_KEY, FORMAT_VERSION.to_string());
    }
    let mut receipt = Receipt::create(path, receipt::commits_in(&db)?.unwrap_or(0))?;
    // From this commit on, the store is known to have a receipt.
    receipt.commit(&db, first)?;
    let writing = Writing {
        receipt: Mutex::new(receipt),
        _lock: lock,
    };
    Ok((db, writing))
}

pub(super) fn create_folder(path: &Path) -> Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    // It holds every user's jobs, whatever PrivateData says.
    Ok(DirBuilder::new().recursive(true).mode(0o750).create(path)?)
}

/// Keeps other writers away until the file is closed. RocksDB's own lock comes too late, after the checks.
pub(super) fn lock(path: &Path) -> Result<File> {
    let folder = File::open(path)?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => bail!(IN_USE),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Opens a folder that nobody is writing to, and changes nothing in it. Errors call the folder `shown`.
fn open_checked(path: &Path, shown: &Path) -> Result<DB> {
    let manifest = Manifest::read(path)?;
    let mut options = db_options();
    // Every table file is opened now. That checks its size, and keeps it readable whatever becomes of the folder.
    options.set_max_open_files(-1);
    // Starting more threads takes longer than they save.
    options.set_max_file_opening_threads(1);
    let explain = |error: rocksdb::Error| {
        let text = error
            .as_ref()
            .replace(&*path.to_string_lossy(), &shown.to_string_lossy());
        if error.kind() == ErrorKind::IOError {
            anyhow!(text)
        } else {
            Damage(text).into()
        }
    };
    let db = match DB::open_cf_descriptors_read_only(&options, path, descriptors(), false) {
        Ok(db) => db,
        Err(error) => {
            // A newer release may have other tables, and that is no damage.
            if let Ok(db) = DB::open_for_read_only(&options, path, false) {
                check_format(&db)?;
            }
            return Err(explain(error));
        }
    };
    let checked = check_format(&db).and_then(|()| damage::check(path, &manifest, &db));
    checked.map_err(|error| error.downcast().map_or_else(|other| other, explain))?;
    Ok(db)
}

pub(super) fn open_for_writing(path: &Path) -> Result<DB> {
    let mut options = db_options();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    DB::open_cf_descriptors(&options, path, descriptors()).map_err(|error| {
        // A daemon of Spulse 0.1 holds only RocksDB's lock.
        if error.as_ref().contains("LOCK") {
            anyhow!("{IN_USE} ({error})")
        } else {
            error.into()
        }
    })
}

pub(super) fn db_options() -> Options {
    let mut options = Options::default();
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(4 << 20);
    options.set_max_open_files(512);
    // A short write-ahead log keeps restarts quick.
    options.set_max_total_wal_size(32 << 20);
    options
}

pub(super) fn descriptors() -> impl IntoIterator<Item = ColumnFamilyDescriptor> {
    let cache = Cache::new_lru_cache(8 << 20);
    Table::ALL.map(|table| ColumnFamilyDescriptor::new(table.name(), table.options(&cache)))
}

fn read_format(db: &DB) -> Result<u32> {
    // Only a store whose creation was cut short has none, and that is empty.
    let Some(version) = db.get(FORMAT_KEY)? else {
        return Ok(1);
    };
    Ok(String::from_utf8(version)?.parse()?)
}

fn check_format(db: &DB) -> Result<()> {
    let version = read_format(db)?;
    ensure!(
        version <= FORMAT_VERSION,
        "a newer Spulse wrote it in format {version}, and this one reads up to {FORMAT_VERSION}; upgrade Spulse"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(dir: &Path, mode: Mode) -> Result<Store, String> {
        Store::open(
            dir,
            mode,
            &StoreConfig {
                min_free_mib: 0,
                ..StoreConfig::default()
            },
        )
        .map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn refuses_a_newer_format() {
        let dir = tempfile::tempdir().unwrap();
        open(dir.path(), Mode::Write)
            .unwrap()
            .db
            .put(FORMAT_KEY, (FORMAT_VERSION + 1).to_string())
            .unwrap();
        for mode in [Mode::Write, Mode::Read] {
            assert!(
                open(dir.path(), mode)
                    .err()
                    .unwrap()
                    .contains("a newer Spulse wrote it")
            );
        }
    }

    #[test]
    fn has_one_writer_and_any_readers() {
        let dir = tempfile::tempdir().unwrap();
        assert!(
            open(dir.path(), Mode::Read)
                .err()
                .unwrap()
                .contains("there is none")
        );
        let _writer = open(dir.path(), Mode::Write).unwrap();
        assert!(
            open(dir.path(), Mode::Write)
                .err()
                .unwrap()
                .contains("another process is using it")
        );
        assert!(open(dir.path(), Mode::Read).is_ok());
    }
}
