//! Reads a whole store, to find the damage that opening it does not: inside its table files, and in what they hold.

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use prost::Message;
use rocksdb::{ColumnFamily, DEFAULT_COLUMN_FAMILY_NAME, IteratorMode, ReadOptions};
use spulse_history::{Access, Batch, History, Query, Site};
use spulse_proto::ingest::{Event, StepUsage};

use super::{ClusterRecord, Entry, Feed, SenderRecord, Store, Table};
use crate::{live::Chunk, model::now_ms, series::Sample};

/// The history's blocks keep totals by these, apart from their rows.
const SUMMARIES: [&str; 5] = ["user", "account", "project", "partition", "state"];

/// What a sound store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Contents {
    /// In the history.
    pub attempts: u64,
    /// In the log of the live state.
    pub events: u64,
    /// The time of the latest of those events, in seconds.
    pub latest_event: Option<i64>,
}

impl Store {
    /// Checks every block's checksum, decodes every record, and replays every cluster.
    pub fn verify(&self) -> Result<Contents> {
        let mut contents = Contents::default();
        let default = self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME);
        self.read_every_block(default.context("RocksDB's own table is not open")?)?;
        for table in Table::ALL {
            self.read_every_block(self.cf(table))
                .and_then(|()| self.decode_table(table, &mut contents))
                .with_context(|| format!("cannot read the table {}", table.name()))?;
        }
        for ClusterRecord { name, .. } in self.clusters()? {
            self.replay(&name, i64::MAX)
                .with_context(|| format!("cannot replay the cluster {name}"))?;
        }
        contents.attempts = self.read_history().context("cannot read the history")?;
        Ok(contents)
    }

    fn read_every_block(&self, table: &ColumnFamily) -> Result<()> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        // Expired events would be skipped, though a compaction may still stumble over them.
        #[expect(deprecated, reason = "the crate has no other way to read those blocks")]
        options.set_ignore_range_deletions(true);
        let mut entries = self.db.raw_iterator_cf_opt(table, options);
        entries.seek_to_first();
        while entries.valid() {
            entries.next();
        }
        Ok(entries.status()?)
    }

    fn decode_table(&self, table: Table, contents: &mut Contents) -> Result<()> {
        let decode: fn(&[u8], &mut Contents) -> Result<()> = match table {
            Table::Clusters => decode::<ClusterRecord>,
            Table::Senders => decode::<SenderRecord>,
            Table::Log => decode_log_entry,
            Table::Checkpoints => decode::<Chunk>,
            Table::Feed | Table::NodeFeed => decode::<Feed>,
            Table::Series => decode::<Sample>,
            Table::Steps => decode::<StepUsage>,
            // Its values are empty.
            Table::Unjoined => return Ok(()),
            // Only the history's own readers know these.
            Table::History | Table::HistoryBlocks => return Ok(()),
        };
        for entry in self.db.iterator_cf(self.cf(table), IteratorMode::Start) {
            decode(&entry?.1, contents)?;
        }
        Ok(())
    }

    /// Reads what reports, exports and imports do, and returns the number of attempts.
    fn read_history(&self) -> Result<u64> {
        let (snapshot, site) = (self.history_snapshot(), Site::default());
        let access = |_: &str| Access::Everything;
        let history = History::open(&snapshot, &site, &access, Batch::default(), now_ms() / 1000)?;
        let mut attempts = 0;
        history.export(&Query::default(), |batch| {
            attempts += batch.attempts().map(|_| 1).sum::<u64>();
            ControlFlow::Continue(())
        })?;
        let report = |by: &str, measure: &str| {
            history.report(&Query {
                by: vec![by.into()],
                measures: vec![measure.into()],
                ..Query::default()
            })
        };
        for dimension in SUMMARIES {
            report(dimension, "cpu_hours")?;
        }
        // This reads the nodes' time, and imported outages.
        report("cluster", "capacity_hours")?;
        self.history().imports()?;
        Ok(attempts)
    }
}

fn decode<T: Message + Default>(value: &[u8], _: &mut Contents) -> Result<()> {
    T::decode(value)?;
    Ok(())
}

fn decode_log_entry(value: &[u8], contents: &mut Contents) -> Result<()> {
    for bytes in Entry::decode(value)?.events {
        let time = Event::decode(bytes)?.time_ms / 1000;
        contents.events += 1;
        contents.latest_event = contents.latest_event.max(Some(time));
    }
    Ok(())
}
