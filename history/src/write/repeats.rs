//! Records that an import has exactly as an earlier one had them.
//!
//! They are not stored again. A few bytes say who else has them, so that an undo can hand them over.

use std::{collections::BTreeSet, mem};

use foldhash::HashMap;

use super::{
    holdings::Holdings,
    resolve::{order, settle},
    shelf::{Entry, Found, Shelf, sort},
};
use crate::{
    Attempt, Batch, Changes, Read, Result, Source,
    columns::{Col, NAMES, Row, flag, source_code},
    records::{self, RepeatGroup},
    store::{Space, encode, load},
};

/// One value in the store covers this many seconds of submissions.
const SPAN: u32 = 1 << 15;

/// Names a record among those of its import. It does not change when the record's cluster or array gets its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Name {
    submit: u32,
    id: u64,
    index: u32,
    /// Tells apart the records of one submission.
    tag: [u8; 2],
}

impl Name {
    fn of(row: &Row) -> Self {
        let (id, index) = row
            .raw_id()
            .map_or((row.wide(Col::Id), row[Col::ArrayIndex]), |id| {
                (id.into(), 0)
            });
        Self {
            submit: row[Col::Submit],
            id,
            index,
            tag: tag(row),
        }
    }
}

/// The columns with ids below this are those of format 1.
const FIRST_COLUMNS: u8 = 47;

/// A short hash of a row, without its job and its source.
///
/// Tags are stored, so a record's tag must never change. Columns are therefore taken in the order of their ids, and one
/// that came after format 1 counts only where it has a value.
fn tag(row: &Row) -> [u8; 2] {
    let mut rest = *row;
    // Codes of names differ from block to block, but not in being 0.
    for code in &mut rest.0[..NAMES] {
        *code = u32::from(*code > 0);
    }
    for col in [
        Col::Id,
        Col::IdHigh,
        Col::ArrayIndex,
        Col::RawId,
        Col::Source,
    ] {
        rest[col] = 0;
    }
    rest[Col::Flags] &= !flag::OWN_ID_ONLY;
    let mut hash = 0_u32;
    for col in Col::BY_ID {
        if col.id() < FIRST_COLUMNS || rest[col] != 0 {
            hash = (hash.rotate_left(5) ^ rest[col]).wrapping_mul(0x9e37_79b1);
        }
    }
    ((hash >> 16) as u16).to_le_bytes()
}

/// Stored records that an import has too, each with the import that it is stored under.
#[derive(Default)]
pub struct Repeats {
    /// How many of the import's records they stand for.
    pub count: u64,
    stored: Vec<(Name, u32)>,
}

impl Repeats {
    /// Takes them out of a batch.
    pub fn take(
        store: &dyn Read,
        shelf: &Shelf,
        batch: &mut Batch,
        source: Source,
    ) -> Result<Self> {
        let (mut repeats, own) = (Self::default(), source_code(source));
        let originals = Shelf::open(store, Space::Originals)?;
        if shelf
            .blocks
            .iter()
            .chain(&originals.blocks)
            .all(|block| block.range(Col::Source) == (own, own))
        {
            return Ok(repeats);
        }
        let mut repeated = vec![false; batch.rows.len()];
        for (code, entries) in (0..).zip(sort(batch, 0..batch.rows.len() as u32)) {
            let cluster = batch.name(Col::Cluster, code).to_owned();
            // With the same dictionaries, equal records are equal rows.
            let mut stored = Batch::default();
            mem::swap(&mut stored.dictionaries, &mut batch.dictionaries);
            let mut found = shelf.find(&cluster, &entries, &mut stored)?;
            let blends = found.extract_if(.., |found| {
                stored.rows[found.entry.index as usize].has(flag::BLEND)
            });
            let blends: Vec<_> = blends.map(|found| found.entry).collect();
            let blended = originals.find(&cluster, &blends, &mut stored)?;
            mem::swap(&mut stored.dictionaries, &mut batch.dictionaries);

            let same = |a: &Found, b: &Found| a.entry.submission == b.entry.submission;
            let mut lists = [&found, &blended].map(|list| list.chunk_by(same).peekable());
            for new in entries.chunk_by(|a, b| a.submission == b.submission) {
                let [plain, blended] = lists
                    .each_mut()
                    .map(|list| list.next_if(|old| old[0].entry.submission == new[0].submission));
                let old = plain.or(blended).unwrap_or_default().iter();
                let old = old.map(|found| &stored.rows[found.entry.index as usize]);
                if plain.is_some() && new.len() > 1 && settle_alike(batch, new, old.clone()) {
                    old.for_each(|row| repeats.note(row, source));
                    new.iter()
                        .for_each(|entry| repeated[entry.index as usize] = true);
                    continue;
                }
                for entry in new {
                    let mut row = batch.rows[entry.index as usize];
                    let is_it = |old: &&Row| {
                        row[Col::Source] = old[Col::Source];
                        old.import().is_some() && row.0 == old.0
                    };
                    if let Some(old) = old.clone().find(is_it) {
                        repeats.note(old, source);
                        repeated[entry.index as usize] = true;
                    }
                }
            }
        }
        repeats.count = repeated.iter().filter(|&&repeated| repeated).count() as u64;
        let mut repeated = repeated.into_iter();
        batch.rows.retain(|_| repeated.next() == Some(false));
        Ok(repeats)
    }

    fn note(&mut self, row: &Row, source: Source) {
        self.stored.extend(
            row.import()
                .filter(|&owner| source != Source::Import(owner))
                .map(|o| (Name::of(row), o)),
        );
    }

    pub fn save(mut self, store: &dyn Read, import: u32, changes: &mut Changes) -> Result<()> {
        self.stored.sort_unstable();
        self.stored.dedup();
        for repeats in self
            .stored
            .chunk_by(|a, b| a.0.submit / SPAN == b.0.submit / SPAN)
        {
            let span = repeats[0].0.submit / SPAN;
            let (mut holdings, mut listed) = (read(store, span)?, vec![false; repeats.len()]);
            holdings.share(import, |imports, name| {
                let first = repeats.partition_point(|(other, _)| other < name);
                let mut alike = (first..repeats.len()).take_while(|&at| repeats[at].0 == *name);
                alike
                    .find(|&at| imports.binary_search(&repeats[at].1).is_ok())
                    .map(|at| listed[at] = true)
                    .is_some()
            });
            let mut new: Vec<_> = repeats
                .iter()
                .zip(listed)
                .filter(|(_, listed)| !listed)
                .map(|(new, _)| *new)
                .collect();
            new.sort_by_key(|&(_, owner)| owner);
            for new in new.chunk_by(|a, b| a.1 == b.1) {
                holdings.insert(
                    vec![new[0].1, import],
                    new.iter().map(|(name, _)| *name).collect(),
                );
            }
            let groups = holdings.0.into_iter();
            let stored = records::Repeats {
                groups: groups
                    .map(|(imports, names)| pack(imports, names))
                    .collect(),
            };
            changes.push((key(span), Some(encode(&stored))));
        }
        Ok(())
    }
}

/// Whether several records of one submission come to just the attempts that one import left.
fn settle_alike<'a>(batch: &Batch, new: &[Entry], old: impl Iterator<Item = &'a Row>) -> bool {
    let mut old: Vec<_> = old.map(|row| row.attempt(&batch.dictionaries)).collect();
    old.sort_by_key(order);
    let source = old[0].source;
    let mut new = new
        .iter()
        .map(|entry| Attempt {
            source,
            ..batch.attempt(entry.index)
        })
        .collect();
    settle(&mut new);
    source.import().is_some() && new == old
}

/// Gives each row of an import to the first of `heirs` that has it too, and returns how many had one.
pub fn hand_over(
    store: &dyn Read,
    rows: &mut [Row],
    import: u32,
    heirs: &BTreeSet<u32>,
) -> Result<u64> {
    let is_its = |row: &Row| row.import() == Some(import);
    let spans: BTreeSet<_> = rows
        .iter()
        .filter(|row| is_its(row))
        .map(|row| row[Col::Submit] / SPAN)
        .collect();
    let mut heir_of = HashMap::default();
    for span in spans {
        for (imports, names) in read(store, span)?
            .0
            .into_iter()
            .filter(|(imports, _)| imports.contains(&import))
        {
            if let Some(&heir) = imports.iter().find(|other| heirs.contains(other)) {
                heir_of.extend(names.into_iter().map(|name| (name, heir)));
            }
        }
    }
    let mut handed = 0;
    for row in rows.iter_mut().filter(|row| is_its(row)) {
        if let Some(&heir) = heir_of.get(&Name::of(row)) {
            row[Col::Source] = source_code(Source::Import(heir));
            handed += 1;
        }
    }
    Ok(handed)
}

/// Forgets who has the records that were submitted before that time.
pub fn forget(store: &dyn Read, before: u32) -> Result<Changes> {
    let mut changes = Changes::new();
    store.scan(&key(0), &key(before / SPAN), &mut |key, _| {
        changes.push((key.to_vec(), None));
        Ok(())
    })?;
    Ok(changes)
}

fn key(span: u32) -> Vec<u8> {
    Space::Repeats.key(&[span.into()])
}

fn read(store: &dyn Read, span: u32) -> Result<Holdings<Name>> {
    let stored: records::Repeats = load(store, &key(span))?.unwrap_or_default();
    Ok(Holdings(stored.groups.into_iter().map(unpack).collect()))
}

fn pack(imports: Vec<u32>, mut names: Vec<Name>) -> RepeatGroup {
    names.sort();
    let mut group = RepeatGroup {
        imports,
        ..RepeatGroup::default()
    };
    let (mut submit, mut id) = (0, 0);
    for name in names {
        group.submit_steps.push(name.submit - submit);
        group.id_steps.push(name.id.wrapping_sub(id).cast_signed());
        group.array_indexes.push(name.index);
        group.tags.extend(name.tag);
        (submit, id) = (name.submit, name.id);
    }
    group
}

/// The group's imports, and the names of their records.
fn unpack(group: RepeatGroup) -> (Vec<u32>, Vec<Name>) {
    let steps = group.submit_steps.into_iter().zip(group.id_steps);
    let rests = group
        .array_indexes
        .into_iter()
        .zip(group.tags.as_chunks().0);
    let (mut submit, mut id) = (0_u32, 0_u64);
    let mut names = Vec::with_capacity(steps.len());
    for ((submit_step, id_step), (index, &tag)) in steps.zip(rests) {
        submit = submit.wrapping_add(submit_step);
        id = id.wrapping_add_signed(id_step);
        names.push(Name {
            submit,
            id,
            index,
            tag,
        });
    }
    (group.imports, names)
}
