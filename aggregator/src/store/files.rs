//! The files in a store's folder, by what RocksDB uses them for.
//!
//! `CURRENT` names the manifest, and the manifest lists the table files. What is not in a table file yet is in the
//! write-ahead logs. All of them take their numbers from one counter, so a higher number is a later file.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::receipt;

pub(super) const CURRENT: &str = "CURRENT";

/// The names in a store's folder at one moment.
#[derive(Default, PartialEq)]
pub(super) struct Files {
    folder: PathBuf,
    /// The numbers of the table files.
    pub tables: BTreeSet<u64>,
    /// The numbers of the write-ahead logs.
    pub logs: BTreeSet<u64>,
    has_options: bool,
    pub has_receipt: bool,
}

impl Files {
    /// A folder that does not exist has no files.
    pub fn list(folder: &Path) -> Result<Self> {
        let mut files = Files {
            folder: folder.to_owned(),
            ..Files::default()
        };
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(files),
            entries => entries.with_context(|| format!("cannot list {}", folder.display()))?,
        };
        for entry in entries {
            let name = entry?.file_name();
            let name = name.to_string_lossy();
            files.tables.extend(table_number(&name));
            files.logs.extend(number_before(&name, ".log"));
            files.has_options |= name.starts_with("OPTIONS-");
            files.has_receipt |= name == receipt::FILE;
        }
        Ok(files)
    }

    /// Whether a store was ever made here, though it may be damaged now. One whose creation was cut short does not count.
    pub fn are_of_a_store(&self) -> Result<bool> {
        // RocksDB writes its options after it has made the first log.
        let has_lost_its_logs = self.has_options && self.logs.is_empty();
        if self.has_receipt || has_lost_its_logs || !self.tables.is_empty() {
            return Ok(true);
        }
        for &log in &self.logs {
            match fs::metadata(self.folder.join(log_name(log))) {
                Ok(file) if file.len() == 0 => {}
                // It has something in it, or a daemon has just moved that into a table file.
                Ok(_) | Err(_) => return Ok(true),
            }
        }
        Ok(false)
    }

    /// The names of the table files and the logs, which between them hold all the data.
    pub fn data(&self) -> impl Iterator<Item = String> {
        let tables = self.tables.iter().copied().map(table_name);
        tables.chain(self.logs.iter().copied().map(log_name))
    }
}

pub(super) fn table_name(number: u64) -> String {
    format!("{number:06}.sst")
}

pub(super) fn log_name(number: u64) -> String {
    format!("{number:06}.log")
}

pub(super) fn manifest_name(number: u64) -> String {
    format!("MANIFEST-{number:06}")
}

pub(super) fn table_number(name: &str) -> Option<u64> {
    number_before(name, ".sst")
}

/// The number of the manifest that the contents of `CURRENT` name.
pub(super) fn manifest_number(current: &[u8]) -> Option<u64> {
    let line = str::from_utf8(current).ok()?;
    number_before(line.strip_prefix("MANIFEST-")?, "\n")
}

fn number_before(name: &str, suffix: &str) -> Option<u64> {
    name.strip_suffix(suffix)?.parse().ok()
}

/// A file's contents, or `None` if there is no such file.
pub(super) fn read(folder: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    match fs::read(folder.join(name)) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
    }
}
