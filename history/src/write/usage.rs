//! What joining the reports of compute nodes to attempts needs. Nodes know a job only by its number.

use std::collections::{BTreeMap, BTreeSet};

use super::{Edit, Shelf, read_recent, seal, shelf::sort};
use crate::{
    Attempt, Batch, Read, Result, Source, Store,
    columns::{Buffers, Col, Cursor, VECTOR},
    store::Space,
};

/// A cluster's attempts that started and whose id, or own id as an array task, is one of `ids`.
pub fn attempts_numbered(store: &dyn Read, cluster: &str, ids: &BTreeSet<u32>) -> Result<Batch> {
    let mut found = Batch::default();
    // Recent ones come first: one that is sealed meanwhile is then seen twice rather than never.
    read_recent(store, &mut found, |_| ())?;
    let (shelf, mut buffers) = (Shelf::open(store, Space::Blocks)?, Buffers::default());
    for (index, block) in shelf
        .blocks
        .iter()
        .enumerate()
        .filter(|(_, block)| block.cluster == cluster)
    {
        let Ok(least) = u32::try_from(block.ids.0) else {
            continue;
        };
        if ids
            .range(least..)
            .next()
            .is_none_or(|&id| u64::from(id) > block.ids.1)
        {
            continue;
        }
        let (mut reader, mut rows) = (shelf.reader(index), Vec::new());
        for start in (0..block.rows).step_by(VECTOR) {
            let mut cursor = Cursor::new(&mut buffers, &mut reader, start);
            let len = cursor.len;
            let [id, raw, wait] = cursor.columns([Col::Id, Col::RawId, Col::Wait])?;
            let is_wanted = |&row: &usize| {
                // An array may have millions of tasks that were cancelled before they started.
                let has_started = wait[row] > 0;
                has_started
                    && (ids.contains(&id[row]) || ids.contains(&id[row].wrapping_add(raw[row])))
            };
            rows.extend(
                (0..len)
                    .filter(is_wanted)
                    .map(|row| (start + row) as u32)
                    .filter(|&row| !block.is_dead(row)),
            );
        }
        reader.copy_rows(&rows, &mut found)?;
    }

    let has = |id: u64| u32::try_from(id).is_ok_and(|id| ids.contains(&id));
    let mut merged = BTreeMap::new();
    for attempt in found
        .attempts()
        .filter(|attempt| attempt.cluster == cluster && attempt.start_time.is_some())
    {
        if has(attempt.job_id) || attempt.raw_id.is_some_and(|id| ids.contains(&id)) {
            merged
                .entry(attempt.key())
                .and_modify(|known: &mut Attempt| *known = known.merge(attempt))
                .or_insert(attempt);
        }
    }
    let mut batch = Batch::default();
    merged.values().for_each(|attempt| _ = batch.push(attempt));
    Ok(batch)
}

/// Removes those attempts of one cluster, if compute nodes are still all that has reported them.
pub fn remove_from_nodes(store: &impl Store, cluster: &str, attempts: &Batch) -> Result<()> {
    seal(store)?;
    let keys: BTreeSet<_> = attempts.attempts().map(|attempt| attempt.key()).collect();
    let (mut shelf, mut stored) = (Shelf::open(store, Space::Blocks)?, Batch::default());
    let mut found = shelf.find(
        cluster,
        &sort(attempts, 0..attempts.rows.len() as u32).concat(),
        &mut stored,
    )?;
    found.retain(|found| {
        let attempt = stored.attempt(found.entry.index);
        attempt.source == Source::Node && keys.contains(&attempt.key())
    });
    shelf.remove(&found);
    let mut edit = Edit::new(store)?;
    shelf.save(&mut Batch::default(), Vec::new(), &mut edit)?;
    store.commit(edit.finish())
}
