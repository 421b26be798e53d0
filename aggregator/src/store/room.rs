//! Free space on the store's disk, which may be Slurm's disk too.

use anyhow::{Result, ensure};

use super::{Store, Table};

impl Store {
    pub fn free_bytes(&self) -> Result<u64> {
        let disk = nix::sys::statvfs::statvfs(&self.dir)?;
        Ok(disk.blocks_available() * disk.fragment_size())
    }

    /// Whether `min_free_mib` are free.
    pub fn has_room(&self) -> bool {
        self.ensure_room().is_ok()
    }

    pub(super) fn ensure_room(&self) -> Result<()> {
        let (free, floor) = (self.free_bytes()? >> 20, self.config().min_free_mib);
        ensure!(
            free >= floor,
            "only {free} MiB are free for {}, and the store leaves {floor} MiB (store.min_free_mib); free some space",
            self.dir.display()
        );
        Ok(())
    }

    /// Gives back the space of the deleted keys in a range, if it is needed now.
    ///
    /// RocksDB does that by itself as new writes come, but below `min_free_mib` none do.
    pub(super) fn reclaim(&self, table: Table, first: &[u8], last: &[u8]) {
        if !self.has_room() {
            self.db
                .compact_range_cf(self.cf(table), Some(first), Some(last));
        }
    }
}
