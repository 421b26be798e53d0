//! Live attempts that wait to be sealed into blocks. Each is one value in the store, which names its columns by id.

use prost::Message;
use twox_hash::XxHash64;

use super::{
    ended_arrays,
    shelf::{Shelf, sort},
};
use crate::{
    Attempt, Batch, Error, Read, Result, Source,
    columns::{COLUMNS, Col, NAMES, Row},
    records::RecentRow,
    store::Space,
};

/// The key and value that record a live attempt. Storing them needs no read and no turn as the writer,
/// may be repeated, and shows in reports at once.
pub fn recent_entry(attempt: &Attempt) -> (Vec<u8>, Vec<u8>) {
    let value = encode_recent(attempt);
    let key = unsealed_key(Space::Recent, attempt, &value);
    (key, value)
}

/// The same record always gets the same key, and different records get different ones.
pub(super) fn unsealed_key(space: Space, attempt: &Attempt, value: &[u8]) -> Vec<u8> {
    let [first, second] = [1, 2].map(|seed| XxHash64::oneshot(seed, value));
    space.key(&[attempt.end_time as u64, first, second])
}

/// An attempt from before 1970 or after 2105 belongs to no period. Its value is empty, and readers pass over it.
pub(crate) fn encode_recent(attempt: &Attempt) -> Vec<u8> {
    let Ok(mut row) = Row::without_texts(attempt) else {
        return Vec::new();
    };
    let texts = Row::texts_of(attempt);
    for (value, text) in row.0.iter_mut().zip(texts) {
        *value = text.len() as u32;
    }
    let mut record = RecentRow {
        column_ids: Vec::with_capacity(COLUMNS),
        values: Vec::with_capacity(COLUMNS),
        texts: texts.concat(),
    };
    for (col, value) in Col::ALL.iter().zip(row.0) {
        if value != 0 {
            record.column_ids.push(col.id());
            record.values.push(value);
        }
    }
    record.encode_to_vec()
}

/// Whether a controller has already reported that attempt's end.
pub fn is_from_controller(store: &dyn Read, attempt: &Attempt) -> Result<bool> {
    let is_in = |batch: &Batch| {
        batch
            .attempts()
            .any(|other| other.key() == attempt.key() && other.source == Source::Controller)
    };
    let end = attempt.end_time as u64;
    let (mut recent, mut record) = (Batch::default(), RecentRow::default());
    store.scan(
        &Space::Recent.key(&[end]),
        &Space::Recent.key(&[end.saturating_add(1)]),
        &mut |_, value| decode_into(&mut recent, value, &mut record),
    )?;
    if is_in(&recent) || ended_arrays::holds_task(store, attempt)? {
        return Ok(true);
    }
    let (mut wanted, mut sealed) = (Batch::default(), Batch::default());
    if wanted.push(attempt).is_ok() {
        let entries = sort(&wanted, 0..1).concat();
        Shelf::open(store, Space::Blocks)?.find(attempt.cluster, &entries, &mut sealed)?;
    }
    Ok(is_in(&sealed))
}

/// Adds all recent attempts to a batch, and shows `seen` their keys.
pub(crate) fn read_recent(
    store: &dyn Read,
    into: &mut Batch,
    mut seen: impl FnMut(&[u8]),
) -> Result<()> {
    let mut record = RecentRow::default();
    Space::Recent.scan(store, &mut |key, value| {
        seen(key);
        decode_into(into, value, &mut record)
    })
}

/// `record` only lends its buffers.
pub(super) fn decode_into(batch: &mut Batch, value: &[u8], record: &mut RecentRow) -> Result<()> {
    if value.is_empty() {
        return Ok(());
    }
    let damaged = |what| Error::Damaged(format!("a recent attempt has {what}"));
    record.clear();
    record.merge(value)?;
    let (mut row, mut texts) = (Row([0; COLUMNS]), record.texts.as_str());
    for (&id, &value) in record.column_ids.iter().zip(&record.values) {
        let col = Col::with_id(id).ok_or_else(|| damaged("an unknown column"))?;
        row[col] = value;
        if (col as usize) < NAMES {
            let (text, rest) = texts
                .split_at_checked(value as usize)
                .ok_or_else(|| damaged("too little text"))?;
            row[col] = batch.dictionaries[col as usize].intern(text);
            texts = rest;
        }
    }
    batch.rows.push(row);
    Ok(())
}
