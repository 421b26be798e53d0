//! Everything on disk, and the only module that names RocksDB. Every key of the live state starts with its cluster's name.

mod backup;
mod damage;
mod feed;
mod files;
mod health;
mod history;
mod live_clusters;
mod log;
mod migrate;
mod open;
mod pinned;
mod receipt;
mod records;
mod retention;
mod room;
mod salvage;
mod series;
mod tables;
#[cfg(test)]
mod tests;
mod usage;
mod verify;

use std::{
    fs::File,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError, RwLock},
};

use anyhow::{Context, Result};
pub use feed::{Feed, FeedItem, FeedWriter};
use health::Health;
pub use health::Trouble;
pub use history::HistoryStore;
pub use log::{Entry, EntryWriter, Position, Replayed};
pub use open::{FORMAT_VERSION, Mode};
use prost::{Message, bytes::Bytes};
use receipt::Receipt;
pub use records::{ClusterRecord, SenderRecord};
use rocksdb::{ColumnFamily, DB, Direction, IteratorMode, ReadOptions, WriteBatch};
pub use salvage::salvage;
use tables::Table;
pub use verify::Contents;

use crate::config::StoreConfig;

pub struct Store {
    db: DB,
    /// Absent if the store is only read. It comes after `db`, so that the lock outlasts the database.
    writing: Option<Writing>,
    /// Below [`FORMAT_VERSION`] only in a store that is open for reading and that no writer has upgraded yet.
    format: u32,
    health: Health,
    dir: PathBuf,
    config: RwLock<StoreConfig>,
    upkeep: history::Upkeep,
}

/// What the one process that writes to a store holds.
struct Writing {
    receipt: Mutex<Receipt>,
    _lock: File,
}

impl Writing {
    fn receipt(&self) -> MutexGuard<'_, Receipt> {
        self.receipt.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Writes that reach the disk together or not at all.
pub struct Transaction<'a> {
    store: &'a Store,
    batch: WriteBatch,
}

impl Store {
    pub fn config(&self) -> StoreConfig {
        let config = self.config.read().unwrap_or_else(PoisonError::into_inner);
        config.clone()
    }

    /// Replaces the settings while the store is open.
    pub fn reconfigure(&self, config: StoreConfig) {
        *self.config.write().unwrap_or_else(PoisonError::into_inner) = config;
    }

    pub fn transaction(&self) -> Transaction<'_> {
        Transaction {
            store: self,
            batch: WriteBatch::default(),
        }
    }

    /// Bytes in tables, on disk or on their way there.
    pub fn size(&self) -> u64 {
        let properties = [
            "rocksdb.total-sst-files-size",
            "rocksdb.cur-size-all-mem-tables",
        ];
        let sizes = Table::ALL
            .into_iter()
            .flat_map(|table| properties.map(|property| (table, property)));
        sizes
            .filter_map(|(table, property)| {
                self.db
                    .property_int_value_cf(self.cf(table), property)
                    .ok()?
            })
            .sum()
    }

    /// Empties the write-ahead log, which everyone who opens the store would otherwise have to replay.
    pub fn flush(&self) -> Result<()> {
        Table::ALL
            .into_iter()
            .try_for_each(|table| self.db.flush_cf(self.cf(table)))?;
        Ok(self.db.flush()?)
    }

    fn cf(&self, table: Table) -> &ColumnFamily {
        self.db
            .cf_handle(table.name())
            .expect("every table is opened")
    }

    fn get<T: Message + Default>(&self, table: Table, key: &[u8]) -> Result<Option<T>> {
        Ok(self
            .db
            .get_pinned_cf(self.cf(table), key)?
            .map(|value| T::decode(&*value))
            .transpose()?)
    }

    /// A cluster's entries from the key that ends in `from`, each with the first number of its key.
    fn scan<'a, T: Message + Default>(
        &'a self,
        table: Table,
        cluster: &str,
        from: &[u64],
        direction: Direction,
    ) -> impl Iterator<Item = Result<(u64, T)>> + use<'a, T> {
        self.scan_bytes(table, cluster, from, direction)
            .map(|entry| {
                let (number, value) = entry?;
                Ok((number, T::decode(Bytes::from(value))?))
            })
    }

    fn scan_bytes<'a>(
        &'a self,
        table: Table,
        cluster: &str,
        from: &[u64],
        direction: Direction,
    ) -> impl Iterator<Item = Result<(u64, Box<[u8]>)>> + use<'a> {
        let prefix = key(cluster, &[]);
        let start = prefix.len();
        let mut options = ReadOptions::default();
        options.set_iterate_range(rocksdb::PrefixRange(prefix));
        options.fill_cache(false);
        self.db
            .iterator_cf_opt(
                self.cf(table),
                options,
                IteratorMode::From(&key(cluster, from), direction),
            )
            .map(move |entry| {
                let (key, value) = entry?;
                let number = key
                    .get(start..)
                    .and_then(<[u8]>::first_chunk)
                    .context("a key in the store is cut short")?;
                Ok((u64::from_be_bytes(*number), value))
            })
    }
}

impl Transaction<'_> {
    /// With `sync`, the writes outlive a power cut once this returns; without, only a crash of this process.
    pub fn commit(self, sync: bool) -> Result<()> {
        self.store.ensure_room()?;
        self.commit_without_room(sync)
    }

    /// The same, even below `min_free_mib`. It is for removing data, since that is what makes room.
    fn commit_without_room(self, sync: bool) -> Result<()> {
        let Store { db, writing, .. } = self.store;
        let writing = writing
            .as_ref()
            .context("the store is open only for reading")?;
        if sync {
            writing.receipt().commit(db, self.batch)
        } else {
            Ok(db.write(self.batch)?)
        }
    }

    fn put(&mut self, table: Table, key: &[u8], value: &[u8]) {
        self.batch.put_cf(self.store.cf(table), key, value);
    }
}

/// The cluster's name, a NUL, and numbers that sort as numbers.
fn key(cluster: &str, numbers: &[u64]) -> Vec<u8> {
    cluster
        .bytes()
        .chain([0])
        .chain(numbers.iter().flat_map(|number| number.to_be_bytes()))
        .collect()
}
