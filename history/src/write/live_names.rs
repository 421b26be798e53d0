//! Gives imported jobs the name of the live cluster that they ran on, whatever name the import gave them.
//!
//! A plugin cannot be refused or renamed, so its name always stands. Only jobs prove that two names are one cluster: most
//! of those that both have under one id must agree in user, times and nodes. Either side may come first:
//!
//! - An import that has a live cluster's jobs is filed under that cluster by [`file_under_live`].
//! - When a plugin reports jobs that an imported cluster has, [`name_after_live`] renames all of that cluster.
//! - [`name_after_stored`] does the same for a store that holds both already.
//!
//! Records keep the number of their import, so an undo finds them under either name. Two live clusters are never merged.

use std::collections::BTreeSet;

use super::{
    Add, Import, Renaming,
    clusters::{blocks_of, is_imported, names_in, relabel, rename, unnamed},
    imports,
    rework::redo_where,
    shelf::{Edit, Entry, Shelf, sort},
    shift::Likeness,
    stored_clusters,
};
use crate::{
    Batch, Error, MemoryStore, Period, Read, Result, Source, Store,
    columns::{Block, Col, source_code},
    store::Space,
};

/// The clusters that plugins report to the daemon.
pub trait LiveClusters {
    fn names(&self) -> Vec<String>;

    /// The jobs that a cluster's controller holds and that were submitted in that period. The history lacks those that
    /// have not ended.
    fn jobs(&self, cluster: &str, submitted: Period) -> Batch;
}

/// An import may have had the wrong time zone, so jobs are compared with those this far away.
const ZONE_MARGIN_SECONDS: i64 = 2 * 86_400;

/// To be called before [`match_clusters`](super::match_clusters). If the batch has jobs of a live cluster under another
/// name, all that its import has under that name goes to the live cluster.
pub fn file_under_live(
    store: &impl Store,
    batch: &mut Batch,
    add: Add,
    is_chosen: bool,
    live: &dyn LiveClusters,
) -> Result<Vec<Renaming>> {
    super::seal(store)?;
    let shelf = Shelf::open(store, Space::Blocks)?;
    let mut live_names: BTreeSet<String> = shelf
        .blocks
        .iter()
        .map(|block| block.cluster.clone())
        .collect();
    live_names = &live_names - &imported_clusters(store, &live.names())?;
    live_names.extend(live.names());
    let filing = Filing {
        store,
        live,
        live_names,
        add,
        is_chosen,
    };
    let mut renamings = Vec::new();
    for name in names_in(batch) {
        let Some(home) = filing.live_cluster_of(batch, &name)? else {
            continue;
        };
        if home != name {
            let renaming = Renaming {
                from: name,
                to: home.clone(),
            };
            relabel(batch, &renaming.from, &renaming.to);
            if !add.dry_run {
                move_import(store, add.import, &renaming)?;
            }
            renamings.push(renaming);
        }
        renamings.extend(filing.take_in_twins(batch, &home)?);
    }
    Ok(renamings)
}

/// One batch of an import on its way into the history.
struct Filing<'a, S> {
    store: &'a S,
    live: &'a dyn LiveClusters,
    /// The clusters that a plugin reports, or once did.
    live_names: BTreeSet<String>,
    add: Add,
    /// The user gave the batch its name with `--cluster`.
    is_chosen: bool,
}

impl<S: Store> Filing<'_, S> {
    /// The live cluster, if any, under which the batch's records with that name belong.
    fn live_cluster_of(&self, batch: &Batch, name: &str) -> Result<Option<String>> {
        let is_live = self.live_names.contains(name);
        let mut homes = Vec::new();
        for other in self.live_names.iter().filter(|other| *other != name) {
            let likeness = self.compare_with_live(batch, name, other)?;
            let shifted = likeness.same_jobs().filter(|(seconds, _)| *seconds != 0);
            if likeness.is_same_cluster() {
                homes.push(other.clone());
            } else if let Some((seconds, jobs)) = shifted.filter(|_| !is_live) {
                return Err(Error::Shifted { seconds, jobs });
            }
        }
        let is_misfiled = if is_live {
            self.is_chosen
                && !homes.is_empty()
                && !self.compare_with_live(batch, name, name)?.is_same_cluster()
        } else {
            homes.len() > 1
        };
        if is_misfiled {
            return Err(Error::Misfiled(format!(
                "these jobs ran on {}, and would count again under {name:?}; give the right --cluster, or none if the log names its clusters",
                homes.join(" and ")
            )));
        }
        if is_live {
            return Ok(Some(name.into()));
        }
        match homes.pop() {
            Some(home) => Ok(Some(home)),
            None => self.earlier_choice(batch, name),
        }
    }

    /// Where an earlier batch of this import went. Capacity and outages have no jobs to tell their cluster, so they also
    /// follow the jobs of earlier imports, provided that those left nothing under the name.
    fn earlier_choice(&self, batch: &Batch, name: &str) -> Result<Option<String>> {
        let follows_others =
            entries_of(batch, name).is_empty() && !stored_clusters(self.store)?.contains(name);
        let choice = imports(self.store)?
            .into_iter()
            .filter(|import| !import.undone && (follows_others || import.number == self.add.import))
            .flat_map(|import| import.filed_under_live)
            .rfind(|renaming| renaming.from == name);
        Ok(choice.map(|renaming| renaming.to))
    }

    /// Renames the imported clusters that have the same jobs as the batch has under `home`.
    fn take_in_twins(&self, batch: &Batch, home: &str) -> Result<Vec<Renaming>> {
        let mut twins = imported_clusters(self.store, &self.live.names())?;
        // A stand-in takes any real name, which `match_clusters` sees to.
        twins.retain(|twin| !unnamed::ALL.contains(&twin.as_str()));
        if twins.is_empty() {
            return Ok(Vec::new());
        }
        let entries = entries_of(batch, home);
        let mut renamings = Vec::new();
        for twin in twins {
            let shelf = Shelf::open(self.store, Space::Blocks)?;
            if !Likeness::of(&shelf, &twin, batch, &entries, self.add.source())?.is_same_cluster() {
                continue;
            }
            // The name alone proves nothing: it may be this import that has the wrong one.
            if !self.compare_with_live(batch, home, home)?.is_same_cluster() {
                return Err(Error::Misfiled(format!(
                    "these jobs are already in the history under cluster {twin:?}, and would count again under {home:?}; \
                     give --cluster {twin:?} if that is their cluster, or else undo the import that put them there"
                )));
            }
            let renaming = Renaming {
                from: twin,
                to: home.into(),
            };
            if !self.add.dry_run {
                rename_for_good(self.store, &renaming)?;
            }
            renamings.push(renaming);
        }
        Ok(renamings)
    }

    /// Compares the batch's jobs under `name` with a live cluster's, whether those have ended or not.
    fn compare_with_live(&self, batch: &Batch, name: &str, cluster: &str) -> Result<Likeness> {
        let entries = entries_of(batch, name);
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
            return Ok(Likeness::default());
        };
        let submit_time = |entry: &Entry| i64::from(batch.rows[entry.index as usize][Col::Submit]);
        let mut held = self
            .live
            .jobs(cluster, with_margin(submit_time(first), submit_time(last)));
        let memory = MemoryStore::default();
        let mut edit = Edit::unsummed();
        let sorted = sort(&held, 0..held.rows.len() as u32);
        Shelf::open(&memory, Space::Blocks)?.save(&mut held, sorted, &mut edit)?;
        memory.commit(edit.finish())?;

        let mut likeness = Likeness::default();
        for store in [self.store as &dyn Read, &memory] {
            let shelf = Shelf::open(store, Space::Blocks)?;
            likeness.add(Likeness::of(
                &shelf,
                cluster,
                batch,
                &entries,
                self.add.source(),
            )?);
        }
        Ok(likeness)
    }
}

/// Moves what an import has stored so far, and notes that the rest is to follow. The jobs of other imports stay, since
/// the name may be that of a real cluster which this import was given by mistake.
fn move_import(store: &impl Store, number: u32, renaming: &Renaming) -> Result<()> {
    note_in_import(store, number, renaming)?;
    let Renaming { from, to } = renaming;
    let own = source_code(Source::Import(number));
    let shelf = Shelf::open(store, Space::Blocks)?;
    if blocks_of(&shelf, from).all(|block| block.range(Col::Source) == (own, own)) {
        // Capacity and outages go along.
        return rename(store, renaming);
    }
    let may_hold = |block: &Block| block.cluster == *from && block.range(Col::Source).1 >= own;
    redo_where(
        store,
        &may_hold,
        &|row| row[Col::Source] == own,
        &mut |records| {
            let cluster = records.dictionaries[Col::Cluster as usize].intern(to);
            for row in records
                .rows
                .iter_mut()
                .filter(|row| row[Col::Source] == own)
            {
                row[Col::Cluster] = cluster;
            }
            Ok(())
        },
    )
}

fn note_in_import(store: &impl Store, number: u32, renaming: &Renaming) -> Result<()> {
    let mut import = Import::load(store, number)?;
    if import.filed_under_live.contains(renaming) {
        return Ok(());
    }
    import.filed_under_live.push(renaming.clone());
    store.commit(vec![import.change()])
}

/// Renames all of an imported cluster, and notes that in its latest import. No undo takes this back.
fn rename_for_good(store: &impl Store, renaming: &Renaming) -> Result<()> {
    let shelf = Shelf::open(store, Space::Blocks)?;
    let latest = blocks_of(&shelf, &renaming.from)
        .map(|block| block.range(Col::Source).1)
        .max();
    let is_stand_in = unnamed::ALL.contains(&renaming.from.as_str());
    if let Some(code) = latest.filter(|_| !is_stand_in) {
        note_in_import(store, code - source_code(Source::Import(0)), renaming)?;
    }
    rename(store, renaming)
}

/// Gives each imported cluster that has some of a plugin's jobs the plugin's name. `reported` holds those jobs.
pub(super) fn name_after_reported(
    store: &impl Store,
    reported: &Batch,
    live_names: &[String],
) -> Result<Vec<Renaming>> {
    let reporting = names_in(reported);
    let mut renamings = Vec::new();
    for from in &imported_clusters(store, live_names)? - &reporting {
        let shelf = Shelf::open(store, Space::Blocks)?;
        for to in &reporting {
            let likeness = Likeness::of(
                &shelf,
                &from,
                reported,
                &entries_of(reported, to),
                Source::Controller,
            )?;
            // Nobody chose the stand-in, so it gives way on less evidence, and even if the time zone was wrong.
            if likeness.is_same_cluster()
                || from == unnamed::SLURM && likeness.same_jobs().is_some()
            {
                let renaming = Renaming {
                    from: from.clone(),
                    to: to.clone(),
                };
                rename_for_good(store, &renaming)?;
                renamings.push(renaming);
                break;
            }
        }
    }
    Ok(renamings)
}

/// Renames the imported clusters that have jobs which a controller holds, or which have lately ended.
pub fn name_after_live(store: &impl Store, live: &dyn LiveClusters) -> Result<Vec<Renaming>> {
    let live_names = live.names();
    let imported = imported_clusters(store, &live_names)?;
    let shelf = Shelf::open(store, Space::Blocks)?;
    let blocks = shelf
        .blocks
        .iter()
        .filter(|block| imported.contains(&block.cluster));
    let Some(last_submission) = blocks.map(|block| block.range(Col::Submit).1).max() else {
        return Ok(Vec::new());
    };
    // A job that has ended is among the recent attempts and may still be held too. Two records of it would look like a requeue.
    let mut recent = Batch::default();
    super::read_recent(store, &mut recent, |_| ())?;
    let mut renamings = name_after_reported(store, &recent, &live_names)?;
    for cluster in &live_names {
        let held = live.jobs(cluster, with_margin(0, last_submission.into()));
        renamings.extend(name_after_reported(store, &held, &live_names)?);
    }
    Ok(renamings)
}

/// Renames the imported clusters that have jobs which a plugin's sealed records have too. It reads only the blocks whose
/// times and ids overlap, so it is quick for clusters that really differ.
pub fn name_after_stored(store: &impl Store, live: &dyn LiveClusters) -> Result<Vec<Renaming>> {
    super::clusters::resume(store)?;
    let live_names = live.names();
    let controller = source_code(Source::Controller);
    let (mut renamings, mut compared) = (Vec::new(), BTreeSet::new());
    let mut imported = imported_clusters(store, &live_names)?;
    let mut shelf = Shelf::open(store, Space::Blocks)?;
    loop {
        let is_suspect = |block: &Block| {
            let (least, most) = block.range(Col::Source);
            let may_share_jobs =
                |other: &Block| imported.contains(&other.cluster) && overlap(block, other);
            (least..=most).contains(&controller)
                && !compared.contains(&block.number)
                && shelf.blocks.iter().any(may_share_jobs)
        };
        let Some(index) = shelf.blocks.iter().position(is_suspect) else {
            return Ok(renamings);
        };
        compared.insert(shelf.blocks[index].number);
        let mut reported = shelf.jobs(index, |_| true)?;
        reported.rows.retain(|row| row[Col::Source] == controller);
        let renamed = name_after_reported(store, &reported, &live_names)?;
        if !renamed.is_empty() {
            imported = imported_clusters(store, &live_names)?;
            shelf = Shelf::open(store, Space::Blocks)?;
            renamings.extend(renamed);
        }
    }
}

/// Whether two blocks have submit times and job ids in common.
fn overlap(a: &Block, b: &Block) -> bool {
    let (a_times, b_times) = (a.range(Col::Submit), b.range(Col::Submit));
    let shares_times = a_times.0 <= b_times.1 && b_times.0 <= a_times.1;
    shares_times && a.ids.0 <= b.ids.1 && b.ids.0 <= a.ids.1
}

/// The clusters with jobs that only imports have told of.
fn imported_clusters(store: &dyn Read, live_names: &[String]) -> Result<BTreeSet<String>> {
    let shelf = Shelf::open(store, Space::Blocks)?;
    let stored: BTreeSet<&String> = shelf.blocks.iter().map(|block| &block.cluster).collect();
    let mut imported = BTreeSet::new();
    for cluster in stored {
        if !live_names.contains(cluster) && is_imported(store, &shelf, cluster)? {
            imported.insert(cluster.clone());
        }
    }
    Ok(imported)
}

/// A batch's rows of one cluster, in the order of their submission.
fn entries_of(batch: &Batch, cluster: &str) -> Vec<Entry> {
    let is_its = |index: &u32| {
        batch.name(Col::Cluster, batch.rows[*index as usize][Col::Cluster]) == cluster
    };
    sort(batch, (0..batch.rows.len() as u32).filter(is_its)).concat()
}

fn with_margin(first: i64, last: i64) -> Period {
    Period {
        from: first - ZONE_MARGIN_SECONDS,
        to: last + ZONE_MARGIN_SECONDS,
    }
}
