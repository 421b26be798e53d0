//! Gives attempts that store format 1 merged the figures that their nodes measured.
//!
//! That format kept the higher of a log's figure and the nodes', and not whose it was. The records that went into each
//! such blend were kept for an undo, so merging those again puts it right.

use super::{
    rework::{next, redo},
    shelf::{Entry, Shelf, sort},
};
use crate::{
    Batch, Read, Result, Store, Used,
    columns::{Block, Col, flag, source_code},
    model::Source,
    schema::Figures,
    store::Space,
};

/// It commits a block's worth at a time. If it is cut short, running it again does only what is left.
pub fn remeasure(store: &impl Store) -> Result<()> {
    for (cluster, entries) in measured_originals(store)? {
        let unmeasured = unmeasured_blends(store, &cluster, &entries)?;
        if !unmeasured.is_empty() {
            redo(store, &cluster, &unmeasured, &mut |_| Ok(()))?;
        }
    }
    Ok(())
}

/// For each block of originals, its cluster and the submissions of which nodes measured something.
fn measured_originals(store: &dyn Read) -> Result<Vec<(String, Vec<Entry>)>> {
    let originals = Shelf::open(store, Space::Originals)?;
    let has_live_records =
        |block: &Block| block.range(Col::Source).0 < source_code(Source::Import(0));
    let (mut done, mut all) = (Vec::new(), Vec::new());
    while let Some((index, _, records)) = next(&originals, &mut done, &has_live_records, &|row| {
        row.import().is_none()
    })? {
        let measured = (0..records.rows.len() as u32)
            .filter(|&row| records.attempt(row).measured_figures() != Figures::NONE);
        let cluster = originals.blocks[index].cluster.clone();
        all.push((cluster, sort(&records, measured).concat()));
    }
    Ok(all)
}

/// Those of the submissions that have a blend with usage, none of which is known to be the nodes'.
fn unmeasured_blends(store: &dyn Read, cluster: &str, entries: &[Entry]) -> Result<Vec<Entry>> {
    let mut stored = Batch::default();
    let found = Shelf::open(store, Space::Blocks)?.find(cluster, entries, &mut stored)?;
    let is_unmeasured = |entry: &Entry| {
        let attempt = stored.attempt(entry.index);
        stored.rows[entry.index as usize].has(flag::BLEND)
            && attempt.used != Used::default()
            && attempt.measured_figures() == Figures::NONE
    };
    let entries = found.into_iter().map(|found| found.entry);
    Ok(entries.filter(is_unmeasured).collect())
}
