//! Keeps one cluster's jobs from being counted under two names.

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
    pub(super) const ALL: [&str; 4] = [SLURM, PBS, GRID_ENGINE, SWF];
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
    let names = batch.dictionaries[Col::Cluster as usize]
        .iter()
        .filter(|name| !name.is_empty());
    let names: BTreeSet<_> = names
        .chain(batch.intervals.iter().map(|each| &*each.cluster))
        .map(String::from)
        .collect();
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
                if of(&shelf, &to).all(|block| block.range(Col::Source) == (own, own)) {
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

/// The last moment of the Slurm jobs that were imported with no cluster's name, if there are any.
pub fn unnamed_until(store: &dyn Read) -> Result<Option<i64>> {
    let shelf = Shelf::open(store, Space::Blocks)?;
    let last = of(&shelf, unnamed::SLURM)
        .map(|block| block.last_time)
        .max();
    Ok(
        if last.is_some() && is_unnamed(store, &shelf, unnamed::SLURM)? {
            last
        } else {
            None
        },
    )
}

/// Gives those the name of the live cluster, if any, that has some of them too.
pub fn name_after_live(store: &impl Store, live: &Batch) -> Result<Option<Renaming>> {
    if unnamed_until(store)?.is_none() {
        return Ok(None);
    }
    let shelf = Shelf::open(store, Space::Blocks)?;
    for (to, entries) in live.dictionaries[Col::Cluster as usize]
        .iter()
        .zip(sort(live, 0..live.rows.len() as u32))
    {
        let likeness = Likeness::of(&shelf, unnamed::SLURM, live, &entries, Source::Controller)?;
        if to != unnamed::SLURM && likeness.same_jobs().is_some() {
            let renaming = Renaming {
                from: unnamed::SLURM.into(),
                to: to.into(),
            };
            return rename(store, &renaming).map(|()| Some(renaming));
        }
    }
    Ok(None)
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

fn rename(store: &impl Store, renaming: &Renaming) -> Result<()> {
    store.commit(vec![(Space::Renaming.key(&[]), Some(encode(renaming)))])?;
    resume(store)
}

fn relabel(batch: &mut Batch, from: &str, to: &str) {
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

fn of<'a>(shelf: &'a Shelf, cluster: &'a str) -> impl Iterator<Item = &'a Block> {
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
fn is_imported(store: &dyn Read, shelf: &Shelf, cluster: &str) -> Result<bool> {
    let first = source_code(Source::Import(0));
    Ok(
        of(shelf, cluster).all(|block| block.range(Col::Source).0 >= first)
            && !is_watched(store, cluster)?,
    )
}

fn is_unnamed(store: &dyn Read, shelf: &Shelf, cluster: &str) -> Result<bool> {
    Ok(unnamed::ALL.contains(&cluster) && is_imported(store, shelf, cluster)?)
}
