//! Changing what is stored. It works a block at a time, and can be run again if it is cut short.

use super::{
    resolve::{Originals, merge},
    save,
    shelf::{Edit, Entry, Shelf, sort},
};
use crate::{
    Batch, Result, Store,
    columns::{Block, Row, flag},
    store::Space,
};

pub type Test<'a, T> = &'a dyn Fn(&T) -> bool;
pub type Change<'a> = &'a mut dyn FnMut(&mut Batch) -> Result<()>;

/// Has `change` edit the records behind some submissions, and makes their attempts again from what it leaves.
pub fn redo(store: &impl Store, cluster: &str, entries: &[Entry], change: Change) -> Result<()> {
    let (mut blocks, mut originals) = (
        Shelf::open(store, Space::Blocks)?,
        Shelf::open(store, Space::Originals)?,
    );
    let mut records = Batch::default();
    blocks.remove(&blocks.find(cluster, entries, &mut records)?);
    records.rows.retain(|row| !row.has(flag::BLEND));
    originals.remove(&originals.find(cluster, entries, &mut records)?);
    change(&mut records)?;
    let resolution = merge(&mut blocks, &mut records, Originals::OfEveryImport)?;
    store.commit(save(store, [blocks, originals], records, resolution)?)
}

/// Does that for each submission that has a chosen record. `change` must leave none that would be chosen again.
pub fn redo_where(
    store: &impl Store,
    may_hold: Test<Block>,
    chosen: Test<Row>,
    change: Change,
) -> Result<()> {
    for space in [Space::Originals, Space::Blocks] {
        let mut done = Vec::new();
        loop {
            let shelf = Shelf::open(store, space)?;
            let Some((index, _, rows)) = next(&shelf, &mut done, may_hold, chosen)? else {
                break;
            };
            redo(
                store,
                &shelf.blocks[index].cluster,
                &sort(&rows, 0..rows.rows.len() as u32).concat(),
                change,
            )?;
        }
    }
    Ok(())
}

pub fn remove_where(
    store: &impl Store,
    space: Space,
    may_hold: Test<Block>,
    goes: Test<Row>,
) -> Result<u64> {
    let (mut done, mut removed) = (Vec::new(), 0);
    loop {
        let mut shelf = Shelf::open(store, space)?;
        let Some((index, rows, _)) = next(&shelf, &mut done, may_hold, goes)? else {
            return Ok(removed);
        };
        removed += rows.len() as u64;
        shelf.remove_rows(index, &rows);
        let mut edit = Edit::new(store)?;
        shelf.save(&mut Batch::default(), Vec::new(), &mut edit)?;
        store.commit(edit.finish())?;
    }
}

/// The next block that has chosen rows, with their numbers and the rows themselves.
pub fn next(
    shelf: &Shelf,
    done: &mut Vec<u64>,
    may_hold: Test<Block>,
    chosen: Test<Row>,
) -> Result<Option<(usize, Vec<u32>, Batch)>> {
    for (index, block) in shelf.blocks.iter().enumerate() {
        if !may_hold(block) || done.contains(&block.number) {
            continue;
        }
        done.push(block.number);
        let (mut rows, mut batch): (Vec<u32>, _) = (block.live_rows().collect(), Batch::default());
        shelf.reader(index).copy_rows(&rows, &mut batch)?;
        let mut copies = batch.rows.iter();
        rows.retain(|_| copies.next().is_some_and(chosen));
        batch.rows.retain(chosen);
        if !rows.is_empty() {
            return Ok(Some((index, rows, batch)));
        }
    }
    Ok(None)
}
