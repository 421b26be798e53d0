//! An ordered map for job ids that is cheap to clone.
//!
//! Ids are dense, so they sit in pages. A tree takes five dependent reads to find one among 100,000, and this takes two.

use std::{collections::VecDeque, sync::Arc};

const PAGE: u32 = 32;

type Page<T> = [Option<T>; PAGE as usize];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ById<T> {
    /// By `id / PAGE`, in order. None is empty.
    pages: Arc<VecDeque<(u32, Arc<Page<T>>)>>,
    len: usize,
}

impl<T> Default for ById<T> {
    fn default() -> Self {
        ById {
            pages: Arc::default(),
            len: 0,
        }
    }
}

impl<T: Clone> ById<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, id: u32) -> Option<&T> {
        self.pages[self.place(id).ok()?].1[(id % PAGE) as usize].as_ref()
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        let place = self.place(id).ok()?;
        Arc::make_mut(&mut Arc::make_mut(&mut self.pages)[place].1)[(id % PAGE) as usize].as_mut()
    }

    /// Puts a value in, or takes it out, and gives back what was there.
    pub fn replace(&mut self, id: u32, value: Option<T>) -> Option<T> {
        let (place, puts) = (self.place(id), value.is_some());
        let pages = Arc::make_mut(&mut self.pages);
        let place = place.unwrap_or_else(|place| {
            pages.insert(place, (id / PAGE, Arc::default()));
            place
        });
        let page = Arc::make_mut(&mut pages[place].1);
        let before = std::mem::replace(&mut page[(id % PAGE) as usize], value);
        if !puts && page.iter().all(Option::is_none) {
            pages.remove(place);
        }
        self.len = self.len + usize::from(puts) - usize::from(before.is_some());
        before
    }

    /// The values from that id on, in order.
    pub fn starting_at(&self, id: u32) -> impl Iterator<Item = &T> {
        let (Ok(first) | Err(first)) = self.place(id);
        let pages = self.pages.range(first..);
        pages.flat_map(move |(number, page)| {
            page[id.saturating_sub(number * PAGE) as usize..]
                .iter()
                .flatten()
        })
    }

    fn place(&self, id: u32) -> Result<usize, usize> {
        let number = id / PAGE;
        // Most jobs are recent, and where no later page is missing no search is needed.
        let later = self
            .pages
            .back()
            .and_then(|last| last.0.checked_sub(number));
        match later.and_then(|later| self.pages.len().checked_sub(later as usize + 1)) {
            Some(place) if self.pages[place].0 == number => Ok(place),
            _ => self.pages.binary_search_by_key(&number, |page| page.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{option, prelude::*, test_runner::RngSeed};

    use super::*;

    fn id() -> impl Strategy<Value = u32> {
        prop_oneof![0..200u32, 1000..1040u32, u32::MAX - 40..=u32::MAX]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn acts_as_a_tree_and_leaves_its_clones_alone(
            steps in proptest::collection::vec((id(), option::of(any::<u8>()), id()), 1..200),
        ) {
            let (mut ours, mut tree) = (ById::default(), BTreeMap::new());
            for (id, value, other) in steps {
                let (clone, tree_before) = (ours.clone(), tree.clone());
                prop_assert_eq!(ours.replace(id, value), tree.remove(&id));
                tree.extend(value.map(|value| (id, value)));
                for value in ours.get_mut(other).into_iter().chain(tree.get_mut(&other)) {
                    *value ^= 1;
                }
                prop_assert_eq!((ours.len(), ours.get(other)), (tree.len(), tree.get(&other)));
                prop_assert!(ours.starting_at(other).eq(tree.range(other..).map(|(_, value)| value)));
                prop_assert!(clone.starting_at(0).eq(tree_before.values()));
            }
            tree.into_keys().for_each(|id| _ = ours.replace(id, None));
            prop_assert_eq!(ours, ById::default());
        }
    }
}
