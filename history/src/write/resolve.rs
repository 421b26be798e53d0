//! Works out what new records change, given those that are stored.

use super::{
    Outcome,
    shelf::{Entry, Shelf, sort},
    tasks,
};
use crate::{
    Attempt, Batch, Ending, Result, Source,
    columns::{Col, flag},
};

pub struct Resolution {
    /// The rows of the batch to store, sorted, by cluster code.
    pub clusters: Vec<Vec<Entry>>,
    /// The records that went into new blends.
    pub originals: Batch,
    pub outcome: Outcome,
}

/// When the records of a submission are kept beside the attempts that they make.
#[derive(Clone, Copy, PartialEq)]
pub enum Originals {
    /// When one is an import's and another is not that import's.
    OfSeveralSources,
    /// When one is an import's: they were stored apart, and other imports may have some of them too.
    OfEveryImport,
}

/// [`merge`], for whoever will not store the result.
pub fn resolve(shelf: &mut Shelf, batch: &mut Batch) -> Result<Resolution> {
    tasks::align(shelf, batch)?;
    merge(shelf, batch, Originals::OfSeveralSources)
}

/// Removes from the shelf what the batch replaces, and adds the merged records to the batch.
pub fn merge(shelf: &mut Shelf, batch: &mut Batch, keep: Originals) -> Result<Resolution> {
    let mut clusters = sort(batch, 0..batch.rows.len() as u32);
    let (mut originals, mut outcome) = (Batch::default(), Outcome::default());
    let mut merged = Batch::default();
    for (code, entries) in clusters
        .iter_mut()
        .enumerate()
        .filter(|(_, entries)| !entries.is_empty())
    {
        let mut stored = Batch::default();
        let found = shelf.find(batch.name(Col::Cluster, code as u32), entries, &mut stored)?;
        let mut found = found
            .chunk_by(|a, b| a.entry.submission == b.entry.submission)
            .peekable();
        let (mut kept, mut replaced) = (Vec::with_capacity(entries.len()), Vec::new());
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for new in entries.chunk_by(|a, b| a.submission == b.submission) {
            let submission = new[0].submission;
            let old = found
                .next_if(|old| old[0].entry.submission == submission)
                .unwrap_or_default();
            if let ([entry], []) = (new, old) {
                kept.push(*entry);
                outcome.added += 1;
                continue;
            }
            before.clear();
            after.clear();
            before.extend(old.iter().map(|old| stored.attempt(old.entry.index)));
            before.sort_by_key(order);
            let records = || new.iter().map(|entry| batch.attempt(entry.index));
            after.extend(before.iter().copied().chain(records()));
            let was_blend = old
                .iter()
                .any(|old| stored.rows[old.entry.index as usize].has(flag::BLEND));
            let is_import = |attempt: &Attempt| matches!(attempt.source, Source::Import(_));
            let mixed = keep == Originals::OfEveryImport
                || after.iter().any(|each| each.source != after[0].source);
            let is_blend = was_blend || mixed && after.iter().any(is_import);
            settle(&mut after);

            let added = after.len().saturating_sub(before.len());
            let changed = after
                .iter()
                .filter(|attempt| !before.contains(attempt))
                .count();
            outcome.added += added as u64;
            outcome.updated += (changed - added) as u64;
            outcome.known += new.len().saturating_sub(changed) as u64;
            // What the controller has said is never taken back, so a record that adds nothing to it is of no more use.
            let is_final = !was_blend
                && before
                    .iter()
                    .all(|attempt| attempt.source == Source::Controller);
            let is_same = changed == 0 && after.len() == before.len();
            if is_blend && !(is_same && is_final) {
                let unblended = before.iter().copied().filter(|_| !was_blend);
                unblended
                    .chain(records())
                    .for_each(|attempt| push_valid(&mut originals, &attempt));
            }
            if is_same && (is_final || is_blend == was_blend) {
                continue;
            }
            for attempt in &after {
                kept.push(Entry {
                    submission,
                    index: (batch.rows.len() + merged.rows.len()) as u32,
                });
                push_valid(&mut merged, attempt);
                if is_blend {
                    let row = merged.rows.last_mut().expect("just pushed");
                    row.mark_as_blend(attempt);
                }
            }
            replaced.extend_from_slice(old);
        }
        shelf.remove(&replaced);
        *entries = kept;
    }
    batch.append(merged);
    Ok(Resolution {
        clusters,
        originals,
        outcome,
    })
}

fn push_valid(batch: &mut Batch, attempt: &Attempt) {
    batch.push(attempt).expect("its times came from a row");
}

pub fn order(attempt: &Attempt) -> i64 {
    attempt.start_time.unwrap_or(i64::MAX)
}

/// Turns all records of one submission into its attempts, first to last.
pub fn settle(records: &mut Vec<Attempt>) {
    records.sort_by_key(order);
    records.dedup_by(|later, earlier| {
        let same = later.start_time == earlier.start_time;
        if same {
            *earlier = earlier.merge(*later);
        }
        same
    });
    if records.len() == 1 {
        return;
    }
    let continues = records[0].continues
        || records
            .iter()
            .any(|record| record.is_placeholder() && record.continues);
    // Slurm moves a start when nodes have to boot first, which leaves an open record of the same run behind.
    let ended = records
        .iter()
        .filter(|record| record.ending == Ending::Recorded)
        .map(|record| record.end_time)
        .max();
    records.retain(|record| {
        !record.is_placeholder() && (record.ending != Ending::Open || record.start_time > ended)
    });
    let last = records.len() - 1;
    for (index, record) in records.iter_mut().enumerate() {
        record.continues |= continues || index > 0;
        record.followed |= index < last;
    }
}
