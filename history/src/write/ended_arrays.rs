//! Array tasks that ended together without starting, and that wait to be sealed.
//!
//! Cancelling an array of a million tasks writes one value, so it holds up no other event. Sealing then gives each task
//! a row, one block at a time. Each of its commits also stores the tasks that are left, so it may be killed at any point.

use prost::Message;
use roaring::RoaringBitmap;

use super::recent::{decode_into, encode_recent, unsealed_key};
use crate::{
    Attempt, Batch, Changes, Error, Read, Result,
    arrays::{Arrays, push_task, shared_by_tasks},
    columns::BLOCK_ROWS,
    records::{EndedArray, RecentRow},
    store::Space,
};

/// The key and value that record an attempt, which never started, for each of an array's tasks. They are stored just as
/// those of [`recent_entry`](super::recent_entry) are.
pub fn ended_array_entry(attempt: &Attempt, tasks: &RoaringBitmap) -> (Vec<u8>, Vec<u8>) {
    let value = encode_array(&shared_by_tasks(attempt), tasks);
    let key = unsealed_key(Space::EndedArrays, attempt, &value);
    (key, value)
}

/// Adds all ended arrays to `arrays`.
pub(crate) fn read_ended_arrays(store: &dyn Read, arrays: &mut Arrays) -> Result<()> {
    Space::EndedArrays.scan(store, &mut |_, value| decode_array(value, arrays))
}

/// Moves up to a block's worth of tasks into `batch`, and adds to `changes` what takes them out of the store.
/// Returns whether any are left.
pub(super) fn take_tasks(
    store: &dyn Read,
    batch: &mut Batch,
    changes: &mut Changes,
) -> Result<bool> {
    let mut room = BLOCK_ROWS;
    let mut any_left = false;
    Space::EndedArrays.scan(store, &mut |key, value| {
        if room == 0 {
            any_left = true;
            return Ok(());
        }
        let mut array = Arrays::default();
        decode_array(value, &mut array)?;
        let mut rest = None;
        if let (Some(shared), Some(mut tasks)) = (array.shared.attempts().next(), array.tasks.pop())
        {
            let taken = room.min(tasks.len() as usize);
            for index in tasks.iter().take(taken) {
                push_task(batch, &shared, index);
            }
            room -= taken;
            tasks.remove_smallest(taken as u64);
            rest = (!tasks.is_empty()).then(|| encode_array(&shared, &tasks));
        }
        any_left |= rest.is_some();
        changes.push((key.to_vec(), rest));
        Ok(())
    })?;
    Ok(any_left)
}

/// Whether an ended array holds that attempt of a task.
pub(super) fn holds_task(store: &dyn Read, attempt: &Attempt) -> Result<bool> {
    let (Some(index), None) = (attempt.array_index, attempt.start_time) else {
        return Ok(false);
    };
    let mut arrays = Arrays::default();
    read_ended_arrays(store, &mut arrays)?;
    let key = shared_by_tasks(attempt).key();
    let mut each = arrays.shared.attempts().zip(&arrays.tasks);
    Ok(each.any(|(shared, tasks)| shared.key() == key && tasks.contains(index)))
}

fn encode_array(shared: &Attempt, tasks: &RoaringBitmap) -> Vec<u8> {
    let mut record = EndedArray {
        attempt: encode_recent(shared),
        tasks: Vec::with_capacity(tasks.serialized_size()),
    };
    let written = tasks.serialize_into(&mut record.tasks);
    written.expect("writing to memory cannot fail");
    record.encode_to_vec()
}

fn decode_array(value: &[u8], arrays: &mut Arrays) -> Result<()> {
    let record = EndedArray::decode(value)?;
    // As with a recent attempt, one whose times belong to no period is empty.
    if record.attempt.is_empty() {
        return Ok(());
    }
    let tasks = RoaringBitmap::deserialize_from(&record.tasks[..])
        .map_err(|error| Error::Damaged(format!("the tasks of an ended array: {error}")))?;
    decode_into(
        &mut arrays.shared,
        &record.attempt,
        &mut RecentRow::default(),
    )?;
    arrays.tasks.push(tasks);
    Ok(())
}
