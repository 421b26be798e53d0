//! Adding to the history. Every commit leaves it whole, so a writer may be killed at any time.

mod carry;
mod clusters;
mod ended_arrays;
mod holdings;
mod intervals;
mod link;
mod live_names;
mod recent;
mod remeasure;
mod remove;
mod repeats;
mod resolve;
mod rework;
mod shelf;
mod shift;
mod tasks;
mod usage;

use std::collections::BTreeSet;

pub use carry::CarryOver;
pub use clusters::{Renaming, match_clusters, unnamed};
pub use ended_arrays::ended_array_entry;
pub(crate) use ended_arrays::read_ended_arrays;
pub(crate) use intervals::imported_intervals;
pub use live_names::{LiveClusters, file_under_live, name_after_live, name_after_stored};
use prost::Message;
pub(crate) use recent::{encode_recent, read_recent};
pub use recent::{is_from_controller, recent_entry};
pub use remeasure::remeasure;
pub(crate) use remove::expired_before;
pub use remove::{Undone, expire, undo};
use repeats::Repeats;
pub(crate) use resolve::resolve;
use resolve::{Originals, merge};
pub(crate) use shelf::{Edit, Shelf};
pub use usage::{attempts_numbered, remove_from_nodes};

use crate::{
    Batch, Changes, Error, Read, Result, Source, Store,
    columns::Col,
    store::{Space, encode, load},
};

/// Every report reads all recent attempts, so they should be sealed once there are this many.
pub const SEAL_FROM: usize = 1024;

/// What became of some attempts and intervals.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Outcome {
    #[prost(uint64, tag = "1")]
    pub added: u64,
    /// Told us nothing new.
    #[prost(uint64, tag = "2")]
    pub known: u64,
    /// Replaced or completed a stored record.
    #[prost(uint64, tag = "3")]
    pub updated: u64,
}

impl std::ops::AddAssign for Outcome {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.known += other.known;
        self.updated += other.updated;
    }
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Import {
    /// From 1. An undone import keeps its number.
    #[prost(uint32, tag = "1")]
    pub number: u32,
    #[prost(string, tag = "2")]
    pub label: String,
    #[prost(int64, tag = "3")]
    pub time: i64,
    #[prost(message, required, tag = "4")]
    pub outcome: Outcome,
    #[prost(bool, tag = "5")]
    pub undone: bool,
    /// The clusters that got their names from it.
    #[prost(message, repeated, tag = "6")]
    pub(crate) renamed: Vec<Renaming>,
    /// The names under which its jobs came, each with the live cluster that they turned out to have run on.
    #[prost(message, repeated, tag = "7")]
    pub(crate) filed_under_live: Vec<Renaming>,
}

impl Import {
    fn load(store: &dyn Read, number: u32) -> Result<Self> {
        load(store, &Space::Imports.key(&[number.into()]))?
            .ok_or_else(|| Error::Invalid(format!("there is no import number {number}")))
    }

    fn change(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        (
            Space::Imports.key(&[self.number.into()]),
            Some(encode(self)),
        )
    }
}

/// How to add a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Add {
    /// From [`begin_import`]. A dry run needs none, and may pass 0.
    pub import: u32,
    /// Only count. A record that is in two batches of a dry run counts as added in both.
    pub dry_run: bool,
}

impl Add {
    fn source(self) -> Source {
        // A record that two imports have is the earlier one's, so a dry run must rank as the latest.
        Source::Import(if self.dry_run {
            u32::MAX - 2
        } else {
            self.import
        })
    }
}

/// All imports, oldest first.
pub fn imports(store: &dyn Read) -> Result<Vec<Import>> {
    Space::Imports.values(store)
}

/// The clusters that have sealed attempts or imported intervals.
pub fn stored_clusters(store: &dyn Read) -> Result<BTreeSet<String>> {
    let blocks = Shelf::open(store, Space::Blocks)?
        .blocks
        .into_iter()
        .map(|block| block.cluster);
    Ok(blocks
        .chain(
            imported_intervals(store)?
                .into_iter()
                .map(|interval| interval.cluster),
        )
        .collect())
}

/// Gives a new import its number.
pub fn begin_import(store: &impl Store, label: &str, time: i64) -> Result<u32> {
    let number = imports(store)?.last().map_or(1, |import| import.number + 1);
    store.commit(vec![
        Import {
            number,
            label: label.into(),
            time,
            ..Import::default()
        }
        .change(),
    ])?;
    Ok(number)
}

/// Merges an import's batch into the history, in one commit.
pub fn add(store: &impl Store, mut batch: Batch, add: Add) -> Result<Outcome> {
    seal(store)?;
    let (Add { import, dry_run }, source) = (add, add.source());
    batch.set_source(source);
    if dry_run {
        tasks::align(&Shelf::open(store, Space::Blocks)?, &mut batch)?;
    } else {
        tasks::name(store, &mut batch)?;
    }
    let mut shelf = Shelf::open(store, Space::Blocks)?;
    let repeats = Repeats::take(store, &shelf, &mut batch, source)?;
    let given = batch.rows.len();
    let mut resolution = merge(&mut shelf, &mut batch, Originals::OfSeveralSources)?;
    for (code, entries) in (0..)
        .zip(&resolution.clusters)
        .filter(|(_, entries)| !entries.is_empty())
    {
        shift::check(
            &shelf,
            batch.name(Col::Cluster, code),
            &batch,
            entries,
            source,
        )?;
    }
    let mut outcome = Outcome {
        known: resolution.outcome.known + repeats.count,
        ..resolution.outcome
    };
    let mut changes = intervals::add(store, &batch.intervals, import, &mut outcome)?;
    if dry_run {
        return Ok(outcome);
    }
    let mut record = Import::load(store, import)?;
    if record.undone {
        return Err(Error::Invalid(format!("import {import} has been undone")));
    }
    let mut marks = Batch::default();
    for entries in &resolution.clusters {
        link::mark(&shelf, &batch, entries, &mut marks)?;
    }
    if !marks.is_empty() {
        batch.rows.truncate(given);
        batch.append(marks);
        shelf = Shelf::open(store, Space::Blocks)?;
        resolution = merge(&mut shelf, &mut batch, Originals::OfSeveralSources)?;
    }
    // Forgotten jobs that come back bring their time's capacity back too.
    let expired = expired_before(store)?;
    let rows = batch.rows.iter().take_while(|_| expired > 0);
    let restored = rows
        .filter(|row| row.end_time() < expired)
        .map(|row| i64::from(row[Col::Submit]))
        .min();
    changes.extend(save(
        store,
        [shelf, Shelf::open(store, Space::Originals)?],
        batch,
        resolution,
    )?);
    changes.extend(restored.map(|time| (Space::Expired.key(&[]), Some(encode(&time)))));
    repeats.save(store, import, &mut changes)?;
    record.outcome += outcome;
    changes.push(record.change());
    store.commit(changes)?;
    Ok(outcome)
}

/// Moves recent attempts and ended arrays into blocks.
pub fn seal(store: &impl Store) -> Result<()> {
    clusters::resume(store)?;
    loop {
        let (mut batch, mut changes) = (Batch::default(), Changes::new());
        read_recent(store, &mut batch, |key| changes.push((key.to_vec(), None)))?;
        let any_tasks_left = ended_arrays::take_tasks(store, &mut batch, &mut changes)?;
        if !changes.is_empty() {
            seal_batch(store, batch, changes)?;
        }
        if !any_tasks_left {
            return Ok(());
        }
    }
}

/// Merges a batch into the blocks, in one commit with the `changes` that take it from where it waited.
fn seal_batch(store: &impl Store, mut batch: Batch, mut changes: Changes) -> Result<()> {
    live_names::name_after_reported(store, &batch, &[])?;
    tasks::name(store, &mut batch)?;
    let mut shelf = Shelf::open(store, Space::Blocks)?;
    let resolution = merge(&mut shelf, &mut batch, Originals::OfSeveralSources)?;
    changes.extend(save(
        store,
        [shelf, Shelf::open(store, Space::Originals)?],
        batch,
        resolution,
    )?);
    store.commit(changes)
}

fn save(
    store: &dyn Read,
    shelves: [Shelf; 2],
    mut batch: Batch,
    resolution: resolve::Resolution,
) -> Result<Changes> {
    let ([blocks, originals], mut blended) = (shelves, resolution.originals);
    let mut edit = Edit::new(store)?;
    blocks.save(&mut batch, resolution.clusters, &mut edit)?;
    let clusters = shelf::sort(&blended, 0..blended.rows.len() as u32);
    originals.save(&mut blended, clusters, &mut edit)?;
    Ok(edit.finish())
}
