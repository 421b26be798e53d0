//! Taking records out again. Both ways can be run again if they are cut short.

use std::collections::BTreeSet;

use super::{
    Import, Shelf, clusters, imports, intervals, link, repeats,
    rework::{redo_where, remove_where},
    seal,
};
use crate::{
    Error, Read, Result, Source, Store,
    columns::{Block, Col, source_code},
    store::{Space, encode, load},
};

/// What became of an undone import's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Undone {
    pub removed: u64,
    /// Another import has them too.
    pub kept: u64,
}

/// Leaves the history as the other sources would have made it.
pub fn undo(store: &impl Store, number: u32) -> Result<Undone> {
    let mut import = Import::load(store, number)?;
    if let Some(heir) = super::carry::heir(store, number)? {
        return Err(Error::Invalid(format!(
            "import {heir} carries on the unfinished jobs of import {number}; undo that first, and import its files again"
        )));
    }
    let others = imports(store)?
        .into_iter()
        .filter(|other| other.number != number && !other.undone);
    let heirs: BTreeSet<_> = others.map(|other| other.number).collect();
    seal(store)?;
    let source = source_code(Source::Import(number));
    let may_hold =
        |block: &Block| (block.range(Col::Source).0..=block.range(Col::Source).1).contains(&source);
    let mut undone = Undone::default();
    redo_where(
        store,
        &may_hold,
        &|row| row[Col::Source] == source,
        &mut |records| {
            undone.kept += repeats::hand_over(store, &mut records.rows, number, &heirs)?;
            let theirs = records
                .rows
                .extract_if(.., |row| row[Col::Source] == source);
            undone.removed += theirs.filter(|row| !link::is_mark(row)).count() as u64;
            link::drop_stray_marks(&mut records.rows);
            Ok(())
        },
    )?;
    if heirs.len() > 1 {
        link::mark_all(store)?;
    }
    let mut changes = intervals::undo(store, number, &mut undone)?;
    let renamed = std::mem::take(&mut import.renamed);
    import.undone = true;
    changes.extend([
        import.change(),
        (Space::CarryOver.key(&[number.into()]), None),
    ]);
    store.commit(changes)?;
    if heirs.last() < Some(&number) {
        renamed
            .iter()
            .try_for_each(|renaming| clusters::take_back(store, renaming))?;
    }
    Ok(undone)
}

/// The time before which attempts have been forgotten, or 0.
pub fn expired_before(store: &dyn Read) -> Result<i64> {
    Ok(load(store, &Space::Expired.key(&[]))?.unwrap_or(0))
}

/// Forgets the attempts that ended before that time, and returns their number.
///
/// Capacity is small and stays, but reports leave it out: with its jobs gone it would look idle.
pub fn expire(store: &impl Store, before: i64) -> Result<u64> {
    seal(store)?;
    store.commit(vec![(
        Space::Expired.key(&[]),
        Some(encode(&before.max(expired_before(store)?))),
    )])?;
    let may_hold = |block: &Block| block.first_time() < before;
    remove_where(store, Space::Originals, &may_hold, &|row| {
        row.end_time() < before
    })?;
    let removed = remove_where(store, Space::Blocks, &may_hold, &|row| {
        row.end_time() < before
    })?;
    let first = Shelf::open(store, Space::Blocks)?
        .blocks
        .iter()
        .map(|block| block.range(Col::Submit).0)
        .min();
    store.commit(repeats::forget(store, first.unwrap_or(u32::MAX))?)?;
    Ok(removed)
}
