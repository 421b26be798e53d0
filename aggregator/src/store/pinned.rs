//! A private view of a store's folder, so that it can be read while a daemon writes to it.
//!
//! RocksDB leaves it undefined what a reader sees of a folder that a writer has open, since the writer replaces and
//! deletes files at any time. So a reader opens every data file first, which keeps each readable after its deletion,
//! and makes sure that the manifest stayed the same meanwhile. RocksDB is then given a temporary folder, with a copy
//! of that manifest and links to the open files. Table files never change and logs only grow, so it finds what a
//! crash at that moment would have left.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{PermissionsExt, symlink},
    },
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::{
    files::{self, CURRENT, Files},
    receipt,
};

/// One attempt takes about a millisecond, and a busy daemon changes its manifest a few times a second.
const ATTEMPTS: u32 = 1000;

pub(super) struct Pinned {
    folder: TempDir,
    /// The links in the folder lead to these.
    _open: Vec<File>,
}

/// Which files a store has, and what its manifest says of them.
#[derive(PartialEq)]
struct Layout {
    current: Option<Vec<u8>>,
    /// Its name and contents.
    manifest: Option<(String, Vec<u8>)>,
    files: Files,
}

impl Pinned {
    pub fn new(store: &Path) -> Result<Self> {
        for _ in 0..ATTEMPTS {
            // Read before the logs are, the receipt can't be ahead of them.
            let receipt = files::read(store, receipt::FILE)?;
            let is_receipt_steady = receipt.as_deref().and_then(receipt::decode).is_some()
                || receipt == files::read(store, receipt::FILE)?;
            let layout = Layout::read(store)?;
            let open = open_data(store, &layout.files)?;
            let has_same_receipt = receipt.is_some() == layout.files.has_receipt;
            if is_receipt_steady && has_same_receipt && layout == Layout::read(store)? {
                return Self::link(layout, receipt, open)
                    .context("cannot make a temporary folder to read it through (see TMPDIR)");
            }
            thread::sleep(Duration::from_millis(1));
        }
        bail!("its files keep changing; reach the daemon with --server")
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Whatever the store lacks is left out, for the checks for damage to find.
    fn link(layout: Layout, receipt: Option<Vec<u8>>, open: Vec<(String, File)>) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("spulse-reading-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let copies = [
            layout.current.map(|bytes| (CURRENT.to_owned(), bytes)),
            layout.manifest,
            receipt.map(|bytes| (receipt::FILE.to_owned(), bytes)),
        ];
        for (name, bytes) in copies.into_iter().flatten() {
            fs::write(folder.path().join(name), bytes)?;
        }
        for (name, file) in &open {
            let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
            symlink(descriptor, folder.path().join(name))?;
        }
        Ok(Pinned {
            folder,
            _open: open.into_iter().map(|(_, file)| file).collect(),
        })
    }
}

impl Layout {
    fn read(store: &Path) -> Result<Self> {
        let current = files::read(store, CURRENT)?;
        let manifest = match current.as_deref().and_then(files::manifest_number) {
            Some(number) => {
                let name = files::manifest_name(number);
                files::read(store, &name)?.map(|bytes| (name, bytes))
            }
            None => None,
        };
        Ok(Layout {
            current,
            manifest,
            files: Files::list(store)?,
        })
    }
}

fn open_data(store: &Path, files: &Files) -> Result<Vec<(String, File)>> {
    let mut open = Vec::new();
    for name in files.data() {
        match File::open(store.join(&name)) {
            Ok(file) => open.push((name, file)),
            // The daemon has just deleted it, which the second look at the layout will show.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error).with_context(|| format!("cannot read {name}")),
        }
    }
    Ok(open)
}
