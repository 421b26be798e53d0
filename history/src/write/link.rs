//! Ties together the attempts of a requeued Slurm job that came in different imports.

use foldhash::{HashMap, HashSet};

use super::{
    resolve::{Originals, merge},
    rework::next,
    save,
    shelf::{Entry, Shelf, job_of, sort, submitted_in},
};
use crate::{
    Attempt, Batch, Ending, Result, Source, Store,
    columns::{Block, Col, Row, flag, source_code},
    model::LONGEST_PAUSE_SECONDS,
    store::Space,
};

/// Adds to `marks` the records that link those sorted rows of one cluster with the attempts of other imports.
///
/// A mark on one attempt belongs to the import of the other, and so goes when that is undone.
pub fn mark(shelf: &Shelf, batch: &Batch, entries: &[Entry], marks: &mut Batch) -> Result<()> {
    let row = |entry: &Entry| &batch.rows[entry.index as usize];
    let Some(first) = entries.first().map(row) else {
        return Ok(());
    };
    let (cluster, own) = (
        batch.name(Col::Cluster, first[Col::Cluster]),
        first[Col::Source],
    );
    let (is_uniform, last_end) =
        entries
            .iter()
            .map(row)
            .fold((true, 0), |(is_uniform, end), row| {
                (
                    is_uniform && row[Col::Source] == own,
                    row.end_time().max(end),
                )
            });
    for (index, block) in shelf
        .blocks
        .iter()
        .enumerate()
        .filter(|(_, block)| block.cluster == cluster)
    {
        let is_own = is_uniform && block.range(Col::Source) == (own, own);
        if is_own || !has_imports(block) || block.first_time() > last_end + LONGEST_PAUSE_SECONDS {
            continue;
        }
        let mut new = HashMap::<_, Vec<u32>>::default();
        let until = (block.last_time + LONGEST_PAUSE_SECONDS)
            .try_into()
            .unwrap_or(u32::MAX);
        for entry in submitted_in(entries, (0, until)) {
            if (block.ids.0..=block.ids.1).contains(&row(entry).wide(Col::Id))
                && row(entry).import().is_some()
            {
                new.entry(job_of(entry.submission))
                    .or_default()
                    .push(entry.index);
            }
        }
        if new.is_empty() {
            continue;
        }
        let stored = shelf.jobs(index, |job| new.contains_key(&job))?;
        for (at, old) in (0..)
            .zip(&stored.rows)
            .filter(|(_, old)| old.import().is_some())
        {
            for &new in &new[&job_of(old.submission())] {
                let mut pair = [stored.attempt(at), batch.attempt(new)];
                pair.sort_by_key(|attempt| attempt.key().submit_time);
                let [earlier, later] = pair;
                if earlier.source != later.source && follows(&later, &earlier) {
                    let followed = Attempt {
                        followed: true,
                        ..stub(&earlier, later.source)
                    };
                    let continues = Attempt {
                        continues: true,
                        ..stub(&later, earlier.source)
                    };
                    for (mark, _) in [(followed, earlier.followed), (continues, later.continues)]
                        .iter()
                        .filter(|m| !m.1)
                    {
                        marks.push(mark).expect("its times came from a row");
                    }
                }
            }
        }
    }
    Ok(())
}

/// Makes the marks that are missing, as they are when an undo has handed attempts to other imports.
pub fn mark_all(store: &impl Store) -> Result<()> {
    let (mut shelf, mut done, mut marks) = (
        Shelf::open(store, Space::Blocks)?,
        Vec::new(),
        Batch::default(),
    );
    while let Some((_, _, mut batch)) = next(&shelf, &mut done, &has_imports, &|row| {
        !row.has(flag::SUCCEEDED)
    })? {
        let Batch {
            rows, dictionaries, ..
        } = &mut batch;
        rows.retain(|row| row.attempt(dictionaries).was_interrupted());
        mark(
            &shelf,
            &batch,
            &sort(&batch, 0..batch.rows.len() as u32).concat(),
            &mut marks,
        )?;
    }
    let resolution = merge(&mut shelf, &mut marks, Originals::OfSeveralSources)?;
    store.commit(save(
        store,
        [shelf, Shelf::open(store, Space::Originals)?],
        marks,
        resolution,
    )?)
}

pub fn is_mark(row: &Row) -> bool {
    let is_bare = row.has(flag::OPEN) && row.has(flag::NO_STATE) && row[Col::Cpus] == 0;
    is_bare && row.has(flag::CONTINUES | flag::FOLLOWED)
}

/// Drops the marks on attempts that have no other record.
pub fn drop_stray_marks(rows: &mut Vec<Row>) {
    if rows.iter().any(is_mark) {
        let attempt = |row: &Row| (row.submission(), row[Col::Wait]);
        let real: HashSet<_> = rows
            .iter()
            .filter(|row| !is_mark(row))
            .map(attempt)
            .collect();
        rows.retain(|row| real.contains(&attempt(row)));
    }
}

fn has_imports(block: &Block) -> bool {
    block.range(Col::Source).1 >= source_code(Source::Import(0))
}

fn follows(later: &Attempt, earlier: &Attempt) -> bool {
    let requeued = earlier.key().submit_time + 1..=earlier.end_time + LONGEST_PAUSE_SECONDS;
    earlier.was_interrupted()
        && earlier.start_time.is_some()
        && earlier.user == later.user
        && requeued.contains(&later.key().submit_time)
}

/// The least that names an attempt. Merging keeps everything else from the full record.
fn stub<'a>(attempt: &Attempt<'a>, source: Source) -> Attempt<'a> {
    let Attempt {
        cluster,
        job_id,
        array_index,
        raw_id,
        start_time,
        ..
    } = *attempt;
    let submit_time = Some(attempt.key().submit_time);
    Attempt {
        cluster,
        job_id,
        array_index,
        raw_id,
        submit_time,
        start_time,
        ending: Ending::Open,
        source,
        ..Attempt::default()
    }
}
