//! The store's tables, each a RocksDB column family, and how each is tuned.

use rocksdb::{BlockBasedOptions, Cache, DBCompressionType, LruCacheOptions, Options};

/// RocksDB's own table format, fixed so that a newer library does not change it unasked.
const TABLE_FORMAT: i32 = 6;

/// One column family each.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Table {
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
    pub(super) const ALL: [Table; 11] = [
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

    pub(super) fn name(self) -> &'static str {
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

    pub(super) fn options(self, cache: &Cache) -> Options {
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
