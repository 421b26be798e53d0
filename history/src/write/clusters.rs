//! Keeps one cluster's jobs from being counted under two names.
//!
//! This file deals with names that imports gave, and does the renaming. `live_names` deals with the names of plugins.

use std::collections::BTreeSet;

use prost::Message;

use super::{
    Add, Import, carry, intervals,
    rework::redo_where,
    shelf::{Shelf, sort},
    shift::Likeness,
    stored_clusters,
};
use crate::{
    Batch, Error, Read, Result, Source, Store,
    columns::{Block, Col, source_code},
    store::{Space, encode, load},
};

/// The clusters of logs that name none.
pub mod unnamed {
    pub const SLURM: &str = "slurm";
    pub const PBS: &str = "pbs";
    pub const GRID_ENGINE: &str = "gridengine";
    pub const SWF: &str = "swf";
    pub(crate) const ALL: [&str; 4] = [SLURM, PBS, GRID_ENGINE, SWF];
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Renaming {
    #[prost(string, tag = "1")]
    pub from: String,
    #[prost(string, tag = "2")]
    pub to: String,
}

/// To be called before [`add`](super::add). If the batch's records are already stored under another cluster, that
/// one takes the batch's name if it never had a real one. Otherwise the batch is refused, unless the user chose its name.
pub fn match_clusters(
    store: &impl Store,
    batch: &mut Batch,
    add: Add,
    is_chosen: bool,
) -> Result<Vec<Renaming>> {
    super::seal(store)?;
    let (mut renamings, stored) = (Vec::new(), stored_clusters(store)?);
    let names = names_in(batch);
    if names.iter().all(|to| stored.iter().all(|from| from == to)) {
        return Ok(renamings);
    }
    let (entries, mut shelf) = (
        sort(batch, 0..batch.rows.len() as u32),
        Shelf::open(store, Space::Blocks)?,
    );
    for to in names {
        let code = batch.dictionaries[Col::Cluster as usize].intern(&to);
        let entries = entries.get(code as usize).map_or(&[][..], Vec::as_slice);
        let intervals = intervals::twins(store, &batch.intervals, add.import, &to)?;
        for from in stored.iter().filter(|from| **from != to) {
            let may_rename =
                is_unnamed(store, &shelf, from)? && (is_chosen || !unnamed::ALL.contains(&&*to));
            if !may_rename && (is_chosen || is_watched(store, from)? && is_watched(store, &to)?) {
                continue;
            }
            let jobs = Likeness::of(&shelf, from, batch, entries, add.source())?.same_jobs();
            let records = jobs
                .map(|(_, jobs)| jobs)
                .or(intervals.get(from).copied())
                .unwrap_or(0);
            if records == 0 {
                continue;
            } else if !may_rename {
                return Err(Error::Elsewhere {
                    records,
                    cluster: to,
                    stored: from.clone(),
                });
            } else if let Some((seconds, jobs)) = jobs.filter(|(seconds, _)| *seconds != 0) {
                return Err(Error::Shifted { seconds, jobs });
            }
            let renaming = Renaming {
                from: from.clone(),
                to: to.clone(),
            };
            if add.dry_run {
                relabel(batch, &to, from);
            } else {
                // An undo can give the old name back only if nothing else has the new one.
                let own = source_code(add.source());
                if blocks_of(&shelf, &to).all(|block| block.range(Col::Source) == (own, own)) {
                    let mut import = Import::load(store, add.import)?;
                    import.renamed.push(renaming.clone());
                    store.commit(vec![import.change()])?;
                }
                rename(store, &renaming)?;
                shelf = Shelf::open(store, Space::Blocks)?;
            }
            renamings.push(renaming);
        }
    }
    Ok(renamings)
}

/// The clusters of a batch's attempts and intervals.
pub(super) fn names_in(batch: &Batch) -> BTreeSet<String> {
    let dictionary = &batch.dictionaries[Col::Cluster as usize];
    // The dictionary also has names that the rows have given up.
    let mut is_used = vec![false; dictionary.len()];
    for row in &batch.rows {
        is_used[row[Col::Cluster] as usize] = true;
    }
    let of_attempts = dictionary
        .iter()
        .zip(is_used)
        .filter(|(_, is_used)| *is_used)
        .map(|(name, _)| name);
    let of_intervals = batch
        .intervals
        .iter()
        .map(|interval| interval.cluster.as_str());
    of_attempts
        .chain(of_intervals)
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect()
}

pub fn take_back(store: &impl Store, Renaming { from, to }: &Renaming) -> Result<()> {
    if is_imported(store, &Shelf::open(store, Space::Blocks)?, to)?
        && !stored_clusters(store)?.contains(from)
    {
        rename(
            store,
            &Renaming {
                from: to.clone(),
                to: from.clone(),
            },
        )?;
    }
    Ok(())
}

/// Finishes a renaming that was cut short.
pub fn resume(store: &impl Store) -> Result<()> {
    let key = Space::Renaming.key(&[]);
    let Some(Renaming { from, to }) = load(store, &key)? else {
        return Ok(());
    };
    redo_where(
        store,
        &|block| block.cluster == from,
        &|_| true,
        &mut |records| {
            relabel(records, &from, &to);
            Ok(())
        },
    )?;
    store.commit(
        [
            intervals::rename(store, &from, &to)?,
            carry::rename(store, &from, &to)?,
            vec![(key, None)],
        ]
        .concat(),
    )
}

pub(super) fn rename(store: &impl Store, renaming: &Renaming) -> Result<()> {
    store.commit(vec![(Space::Renaming.key(&[]), Some(encode(renaming)))])?;
    resume(store)
}

pub(super) fn relabel(batch: &mut Batch, from: &str, to: &str) {
    let [old, new] = [from, to].map(|name| batch.dictionaries[Col::Cluster as usize].intern(name));
    batch
        .rows
        .iter_mut()
        .filter(|row| row[Col::Cluster] == old)
        .for_each(|row| row[Col::Cluster] = new);
    batch
        .intervals
        .iter_mut()
        .filter(|each| each.cluster == from)
        .for_each(|each| each.cluster = to.into());
}

pub(super) fn blocks_of<'a>(shelf: &'a Shelf, cluster: &'a str) -> impl Iterator<Item = &'a Block> {
    shelf
        .blocks
        .iter()
        .filter(move |block| block.cluster == cluster)
}

fn is_watched(store: &dyn Read, cluster: &str) -> Result<bool> {
    Ok(store
        .get(&[&Space::Watched.key(&[]), cluster.as_bytes()].concat())?
        .is_some())
}

/// Whether nothing but imports has told of a cluster.
pub(super) fn is_imported(store: &dyn Read, shelf: &Shelf, cluster: &str) -> Result<bool> {
    let first = source_code(Source::Import(0));
    Ok(
        blocks_of(shelf, cluster).all(|block| block.range(Col::Source).0 >= first)
            && !is_watched(store, cluster)?,
    )
}

fn is_unnamed(store: &dyn Read, shelf: &Shelf, cluster: &str) -> Result<bool> {
    Ok(unnamed::ALL.contains(&cluster) && is_imported(store, shelf, cluster)?)
}
