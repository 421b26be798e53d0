//! The key-value store that history lives in, and the layout of its keys.
//!
//! Every value is a protobuf message, except the contents of blocks, whose layouts `columns/` describes.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, RwLock},
};

use prost::Message;

use crate::Result;

pub type Value<'a> = Box<dyn AsRef<[u8]> + 'a>;

/// Is shown each key and value of a scan.
pub type Visit<'a> = dyn FnMut(&[u8], &[u8]) -> Result<()> + 'a;

/// A view of a store. A report needs one that does not change while it runs.
pub trait Read: Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Value<'_>>>;

    /// Visits the keys from `from` up to but not including `to`, in order.
    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visit<'_>) -> Result<()>;
}

/// Only one function of this crate may be writing to a store at a time.
pub trait Store: Read {
    /// Makes all of the changes or none, in order.
    fn commit(&self, changes: Changes) -> Result<()>;
}

/// Keys with their new values, or `None` to delete them.
pub type Changes = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// A store that lasts as long as the value.
#[derive(Debug, Default)]
pub struct MemoryStore(RwLock<BTreeMap<Vec<u8>, Arc<[u8]>>>);

impl Read for MemoryStore {
    fn get(&self, key: &[u8]) -> Result<Option<Value<'_>>> {
        let map = self.0.read().unwrap_or_else(PoisonError::into_inner);
        Ok(map.get(key).map(|value| Box::new(value.clone()) as Value))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visit<'_>) -> Result<()> {
        let map = self.0.read().unwrap_or_else(PoisonError::into_inner);
        map.range(from.to_vec()..)
            .take_while(|(key, _)| key.as_slice() < to)
            .try_for_each(|(k, v)| visit(k, v))
    }
}

impl Store for MemoryStore {
    fn commit(&self, changes: Changes) -> Result<()> {
        let mut map = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for (key, value) in changes {
            match value {
                Some(value) => map.insert(key, value.into()),
                None => map.remove(&key),
            };
        }
        Ok(())
    }
}

/// Whether a key is of a block's contents. Those are large, packed already, written in ascending order, and never
/// changed or scanned, so a store does well to keep them apart.
pub fn is_bulk(key: &[u8]) -> bool {
    key.first() == Some(&(Space::Parts as u8))
}

/// The first byte of a key. Numbers in keys are big-endian, so that they sort.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Space {
    /// End time, hash of the value: array tasks that ended without starting, and wait to be sealed.
    EndedArrays = b'a' as isize,
    /// Block number: its description.
    Blocks = b'b' as isize,
    /// Block number, part: a column, a dictionary or a summary.
    Parts = b'c' as isize,
    /// The time before which attempts have been forgotten.
    Expired = b'e' as isize,
    /// Block number: the description of a block of records that were merged, which an undo needs back.
    Originals = b'h' as isize,
    /// Import number: what it was and did.
    Imports = b'i' as isize,
    /// Import number: what its reader knew of unfinished jobs.
    CarryOver = b'k' as isize,
    /// Day, cluster: intervals of node time.
    Ledger = b'l' as isize,
    /// The change of a cluster's name that is under way.
    Renaming = b'm' as isize,
    /// The next block number.
    NextBlock = b'n' as isize,
    /// All imported intervals.
    Outages = b'o' as isize,
    /// A stretch of submit times: the records that several imports have.
    Repeats = b'p' as isize,
    /// End time, hash of the value: an attempt that waits to be sealed.
    Recent = b'r' as isize,
    /// Cluster: how far its ledger goes.
    Watched = b'w' as isize,
}

impl Space {
    pub const ALL: [Self; 14] = [
        Self::EndedArrays,
        Self::Blocks,
        Self::Parts,
        Self::Expired,
        Self::Originals,
        Self::Imports,
        Self::CarryOver,
        Self::Ledger,
        Self::Renaming,
        Self::NextBlock,
        Self::Outages,
        Self::Repeats,
        Self::Recent,
        Self::Watched,
    ];

    pub fn of(key: &[u8]) -> Option<Self> {
        let first = *key.first()?;
        Self::ALL.into_iter().find(|&space| space as u8 == first)
    }

    pub fn key(self, numbers: &[u64]) -> Vec<u8> {
        std::iter::once(self as u8)
            .chain(numbers.iter().flat_map(|number| number.to_be_bytes()))
            .collect()
    }

    pub fn scan(self, store: &dyn Read, visit: &mut Visit<'_>) -> Result<()> {
        store.scan(&[self as u8], &[self as u8 + 1], visit)
    }

    pub fn values<T: Message + Default>(self, store: &dyn Read) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.scan(store, &mut |_, value| {
            values.push(T::decode(value)?);
            Ok(())
        })?;
        Ok(values)
    }
}

pub(crate) fn encode(value: &impl Message) -> Vec<u8> {
    value.encode_to_vec()
}

pub(crate) fn load<T: Message + Default>(store: &dyn Read, key: &[u8]) -> Result<Option<T>> {
    Ok(store
        .get(key)?
        .map(|value| T::decode((*value).as_ref()))
        .transpose()?)
}
