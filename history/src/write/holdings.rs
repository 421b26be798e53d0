//! Things grouped by the imports that have them, so that a thing is kept once however often it is imported.

use std::collections::BTreeMap;

/// The keys are import numbers, in order.
pub struct Holdings<T>(pub BTreeMap<Vec<u32>, Vec<T>>);

impl<T> Default for Holdings<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Holdings<T> {
    pub fn insert(&mut self, mut imports: Vec<u32>, mut things: Vec<T>) {
        imports.sort_unstable();
        imports.dedup();
        if !things.is_empty() {
            self.0.entry(imports).or_default().append(&mut things);
        }
    }

    /// Notes that one more import has the things that pass the test, which is told who has them so far.
    pub fn share(&mut self, import: u32, mut has: impl FnMut(&[u32], &T) -> bool) {
        for (imports, things) in std::mem::take(&mut self.0) {
            let (shared, rest) = things.into_iter().partition(|thing| has(&imports, thing));
            self.insert([&imports[..], &[import]].concat(), shared);
            self.insert(imports, rest);
        }
    }
}
