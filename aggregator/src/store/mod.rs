//! Everything on disk, and the only module that names RocksDB. Every key of the live state starts with its cluster's name.

mod backup;
mod feed;
mod history;
mod log;
mod records;
mod retention;
mod series;
mod usage;

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
pub use feed::{Feed, FeedItem, FeedWriter};
pub use history::HistoryStore;
pub use log::{Entry, EntryWriter, Position, Replayed};
use prost::{Message, bytes::Bytes};
pub use records::{ClusterRecord, SenderRecord};
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB, DBCompressionType,
    Direction, IteratorMode, LruCacheOptions, Options, ReadOptions, WriteBatch, WriteOptions,
};

use crate::config::StoreConfig;

/// Raised whenever an older release could not read what a newer one writes.
pub const FORMAT_VERSION: u32 = 1;
const FORMAT_KEY: &str = "format";

/// RocksDB's own table format, fixed so that a newer library does not change it unasked.
const TABLE_FORMAT: i32 = 6;

/// One column family each.
#[derive(Clone, Copy, PartialEq)]
enum Table {
    /// [`ClusterRecord`]s.
    Clusters,
    /// [`SenderRecord`]s, by sender id.
    Senders,
    /// The events that changed the live state, by position.
    Log,
    /// Whole live states, by position and chunk.
    Checkpoints,
    /// What happened to jobs and nodes, by position.
    Feed,
    /// The part of the feed that is about nodes, so that months of a node's past are found without reading the jobs'.
    NodeFeed,
    /// Samples for time series, by time.
    Series,
    /// Recent attempts, node time and the list of blocks. `spulse_history` lays out the keys of this table and the next.
    History,
    /// The contents of those blocks.
    HistoryBlocks,
    /// Each step's latest report from each node, by job id and start.
    Steps,
    /// The jobs whose steps have yet to be joined to the history, by job id.
    Unjoined,
}

impl Table {
    const ALL: [Table; 11] = [
        Table::Clusters,
        Table::Senders,
        Table::Log,
        Table::Checkpoints,
        Table::Feed,
        Table::NodeFeed,
        Table::Series,
        Table::History,
        Table::HistoryBlocks,
        Table::Steps,
        Table::Unjoined,
    ];

    fn name(self) -> &'static str {
        match self {
            Table::Clusters => "clusters",
            Table::Senders => "senders",
            Table::Log => "log",
            Table::Checkpoints => "checkpoints",
            Table::Feed => "feed",
            Table::NodeFeed => "node_feed",
            Table::Series => "series",
            Table::History => "history",
            Table::HistoryBlocks => "history_blocks",
            Table::Steps => "steps",
            Table::Unjoined => "unjoined",
        }
    }

    fn options(self, cache: &Cache) -> Options {
        let mut table = BlockBasedOptions::default();
        table.set_format_version(TABLE_FORMAT);
        table.set_block_size(64 << 10);
        table.set_block_cache(cache);
        table.set_cache_index_and_filter_blocks(true);
        let mut options = Options::default();
        options.set_write_buffer_size(4 << 20);
        // Spare buffers, used only in a burst, keep the writer from waiting for each flush.
        options.set_max_write_buffer_number(4);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_bottommost_compression_type(DBCompressionType::Zstd);
        // Zstd's quickest level. The other numbers are the defaults.
        options.set_bottommost_compression_options(-14, 1, 0, 0, true);
        match self {
            // Each job is looked up alone.
            Table::Steps => table.set_block_size(8 << 10),
            // Both are scanned often, past the tombstones of what has been dealt with.
            Table::History | Table::Unjoined => {
                options.set_write_buffer_size(1 << 20);
                options.set_level_zero_file_num_compaction_trigger(1);
            }
            // Columns are packed already, and each is read alone.
            Table::HistoryBlocks => {
                table.set_block_size(4 << 10);
                // In the usual 32 shards, a few columns would push each other out of a cache that is half empty.
                let mut cache = LruCacheOptions::default();
                cache.set_capacity(16 << 20);
                cache.set_num_shard_bits(0);
                table.set_block_cache(&Cache::new_lru_cache_opts(&cache));
                options.set_write_buffer_size(8 << 20);
                options.set_compression_type(DBCompressionType::None);
                options.set_bottommost_compression_type(DBCompressionType::None);
            }
            _ => {}
        }
        options.set_block_based_table_factory(&table);
        options
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Creates the store if there is none. One process at a time.
    Write,
    /// As `Write`, but only if there is a store.
    Existing,
    /// Sees the store as it was when opened, even beside a daemon.
    Read,
}

pub struct Store {
    db: DB,
    dir: PathBuf,
    pub config: StoreConfig,
    upkeep: history::Upkeep,
}

/// Writes that reach the disk together or not at all.
pub struct Transaction<'a> {
    store: &'a Store,
    batch: WriteBatch,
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
            config: config.clone(),
            upkeep: history::Upkeep::default(),
        })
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

    pub fn free_bytes(&self) -> Result<u64> {
        let disk = nix::sys::statvfs::statvfs(&self.dir)?;
        Ok(disk.blocks_available() * disk.fragment_size())
    }

    fn ensure_room(&self) -> Result<()> {
        let (free, floor) = (self.free_bytes()? >> 20, self.config.min_free_mib);
        ensure!(
            free >= floor,
            "only {free} MiB are free for {}, and the store leaves {floor} MiB (store.min_free_mib); free some space",
            self.dir.display()
        );
        Ok(())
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
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        Ok(self.store.db.write_opt(self.batch, &options)?)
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
