//! Opening the store, or creating it.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::Path};

use anyhow::{Context, Result, bail, ensure};
use rocksdb::{Cache, ColumnFamilyDescriptor, DB, Options};

use super::{Store, Table, backup, history};
use crate::config::StoreConfig;

/// Raised whenever an older release could not read what a newer one writes.
pub const FORMAT_VERSION: u32 = 1;
const FORMAT_KEY: &str = "format";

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
        let db = open_db(&dir.join("store"), mode)
            .with_context(|| format!("cannot open the store in {}", dir.display()))?;
        if mode != Mode::Read {
            backup::clean(dir);
        }
        Ok(Store {
            db,
            dir: dir.to_owned(),
            config: config.clone().into(),
            upkeep: history::Upkeep::default(),
        })
    }
}

fn open_db(path: &Path, mode: Mode) -> Result<DB> {
    let mut options = Options::default();
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(4 << 20);
    options.set_max_open_files(512);
    // A short write-ahead log keeps restarts quick.
    options.set_max_total_wal_size(32 << 20);
    if path.join("CURRENT").exists() {
        // Before anything is written, and with no table named: a newer release may have others.
        check_format(&DB::open_for_read_only(&options, path, false)?)?;
    } else if mode != Mode::Write {
        bail!("there is none; `spulse serve` or `spulse import` creates it");
    }
    let cache = Cache::new_lru_cache(8 << 20);
    let tables =
        Table::ALL.map(|table| ColumnFamilyDescriptor::new(table.name(), table.options(&cache)));
    if mode == Mode::Read {
        return Ok(DB::open_cf_descriptors_read_only(
            &options, path, tables, false,
        )?);
    }
    path.parent().map(std::fs::create_dir_all).transpose()?;
    // It holds every user's jobs, whatever PrivateData says.
    DirBuilder::new().recursive(true).mode(0o750).create(path)?;
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    let db = DB::open_cf_descriptors(&options, path, tables).map_err(|error| {
        match error.as_ref().contains("LOCK") {
            true => anyhow::anyhow!(
                "another process is using it; reach a running daemon with --server ({error})"
            ),
            false => error.into(),
        }
    })?;
    db.put(FORMAT_KEY, FORMAT_VERSION.to_string())?;
    Ok(db)
}

fn check_format(db: &DB) -> Result<()> {
    let Some(version) = db.get(FORMAT_KEY)? else {
        return Ok(());
    };
    let version: u32 = String::from_utf8(version)?.parse()?;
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
