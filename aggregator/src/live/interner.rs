//! One shared copy of equal rows.

use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Hands out one shared `T` for equal rows. Clones use the same set: it saves room and is no part of the state.
#[derive(Debug)]
pub(super) struct Interner<T>(Arc<Mutex<Known<T>>>);

/// Rows are compared in their encoded form. Most of their fields are empty strings, whose dangling pointers send
/// `memcmp` down a very slow path on some processors.
#[derive(Debug)]
struct Known<T> {
    by_encoding: foldhash::HashMap<Box<[u8]>, Weak<T>>,
    scratch: Vec<u8>,
}

impl<T> Interner<T> {
    pub fn intern(&self, row: impl prost::Message + Into<T>) -> Arc<T> {
        let Known {
            by_encoding: known,
            scratch,
        } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        scratch.clear();
        row.encode_raw(scratch);
        if let Some(value) = known.get(&scratch[..]).and_then(Weak::upgrade) {
            return value;
        }
        // Pruning before each growth keeps the cost constant per row.
        if known.len() == known.capacity() {
            known.retain(|_, value| value.strong_count() > 0);
            let room = known.len();
            known.reserve(room);
        }
        let value = Arc::new(row.into());
        known.insert(scratch[..].into(), Arc::downgrade(&value));
        value
    }
}

impl<T> Clone for Interner<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Known {
            by_encoding: foldhash::HashMap::default(),
            scratch: Vec::new(),
        })))
    }
}
