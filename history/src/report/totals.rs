//! One tally's state for every slot.

use super::{
    groups::{Groups, Pairs},
    measure::Tally,
    spread::Spread,
    timeline::Timeline,
};
use crate::columns::{Dictionary, MISSING, is_known, least, most, simd::wide};

/// With few slots, neighbouring rows mostly have the same one, and each addition would wait for the one before.
/// So such slots have several totals, which rows take in turn.
const LANES: usize = 8;
const MOST_SLOTS_WITH_LANES: usize = 1024;

#[derive(Default)]
pub struct Totals {
    lanes: Vec<[f64; LANES]>,
    /// By slot, but until [`Self::count_names`] by pair for [`Tally::First`].
    pub numbers: Vec<f64>,
    pub spreads: Vec<Spread>,
    /// The names that [`Tally::Active`] and [`Tally::First`] have met.
    pub names: Dictionary,
    /// For each slot, a bit for each name.
    active: Vec<Vec<u64>>,
    /// Group and name.
    pairs: Pairs,
    /// For [`Tally::Rows`].
    pub rows: Vec<u32>,
}

impl Totals {
    /// `slots` has one for each value, or one for all.
    pub fn add(&mut self, tally: Tally, values: &[f64], slots: &[u32], slot_count: usize) {
        match tally {
            Tally::Spread(..) => {
                self.spreads.resize_with(slot_count, Spread::default);
                if let [slot] = *slots {
                    let spread = &mut self.spreads[slot as usize];
                    return values
                        .iter()
                        .filter(|value| is_known(**value))
                        .for_each(|&value| spread.add(value as u32));
                }
                let known = slots
                    .iter()
                    .zip(values)
                    .filter(|(_, value)| is_known(**value));
                known.for_each(|(&slot, &value)| self.spreads[slot as usize].add(value as u32));
            }
            Tally::Least(..) => self.fold(values, slots, slot_count, least),
            Tally::Most(..) => self.fold(values, slots, slot_count, most),
            _ => self.fold(values, slots, slot_count, |a, b| a + b),
        }
    }

    #[inline]
    fn fold(
        &mut self,
        values: &[f64],
        slots: &[u32],
        slot_count: usize,
        combine: impl Fn(f64, f64) -> f64 + Copy,
    ) {
        self.numbers.resize(slot_count, MISSING);
        let (totals, mut done) = (self.numbers.as_mut_slice(), 0);
        if let [slot] = *slots {
            let total = &mut totals[slot as usize];
            return *total = combine(*total, reduce(values, combine));
        }
        if slot_count <= MOST_SLOTS_WITH_LANES {
            self.lanes.resize(slot_count, [MISSING; LANES]);
            let lanes = self.lanes.as_mut_slice();
            for (slots, values) in slots
                .as_chunks::<LANES>()
                .0
                .iter()
                .zip(values.as_chunks::<LANES>().0)
            {
                for lane in 0..LANES {
                    let total = &mut lanes[slots[lane] as usize][lane];
                    *total = combine(*total, values[lane]);
                }
            }
            done = slots.len() / LANES * LANES;
        }
        for (&slot, &value) in slots[done..].iter().zip(&values[done..]) {
            totals[slot as usize] = combine(totals[slot as usize], value);
        }
    }

    /// Brings each slot's lanes into its number, once a thread has seen its last block.
    pub fn gather(&mut self, tally: Tally) {
        self.numbers
            .resize(self.numbers.len().max(self.lanes.len()), MISSING);
        for (total, lanes) in self.numbers.iter_mut().zip(self.lanes.drain(..)) {
            *total = lanes.into_iter().fold(*total, combiner(tally));
        }
    }

    /// Takes each row's slot and name, which is 0 if it does not count.
    pub fn add_active(&mut self, each: impl Iterator<Item = (u32, u32)>, slots: usize) {
        self.active.resize_with(slots, Vec::new);
        each.for_each(|(slot, name)| set(&mut self.active[slot as usize], name));
    }

    /// Takes each row's group, name and start.
    pub fn add_first(&mut self, each: impl Iterator<Item = (u32, u32, f64)>, groups: usize) {
        self.pairs.reserve(groups, self.names.len());
        for (group, name, start) in each {
            let pair = self.pairs.number(group, name) as usize;
            match self.numbers.get_mut(pair) {
                Some(first) => *first = least(*first, start),
                None => self.numbers.push(start),
            }
        }
    }

    /// `groups` and `slots` give the number here of each of the other's.
    pub fn merge(
        &mut self,
        tally: Tally,
        other: Self,
        (groups, slots): (&[u32], &[u32]),
        slot_count: usize,
    ) {
        let names = self.names.adopt(&other.names);
        let combine = combiner(tally);
        let pairs = self.pairs.adopt(&other.pairs, groups, &names);
        let (places, count) = if let Tally::First(_) = tally {
            (&*pairs, self.pairs.list.len())
        } else {
            (slots, slot_count)
        };
        self.numbers.resize(count, MISSING);
        for (number, &place) in other.numbers.into_iter().zip(places) {
            self.numbers[place as usize] = combine(self.numbers[place as usize], number);
        }
        for (spread, &slot) in other.spreads.into_iter().zip(slots) {
            self.spreads.resize_with(slot_count, Spread::default);
            self.spreads[slot as usize].merge(spread);
        }
        for (words, &slot) in other.active.iter().zip(slots) {
            self.active.resize_with(slot_count, Vec::new);
            for (names, mut word) in names.chunks(64).zip(words.iter().copied()) {
                while word != 0 {
                    set(
                        &mut self.active[slot as usize],
                        names[word.trailing_zeros() as usize],
                    );
                    word &= word - 1;
                }
            }
        }
    }

    /// Turns sets of names into a count for each slot, once every block has been seen.
    pub fn count_names(&mut self, tally: Tally, groups: &mut Groups, timeline: &Timeline) {
        match tally {
            Tally::Active(_) => {
                let counts = self.active.iter().map(|words| {
                    let unnamed = words.first().map_or(0, |word| *word as u32 & 1);
                    words.iter().map(|word| word.count_ones()).sum::<u32>() - unnamed
                });
                self.numbers = counts
                    .map(|count| if count > 0 { count.into() } else { MISSING })
                    .collect();
            }
            Tally::First(_) => {
                groups.reserve_slots(timeline.buckets.len());
                for (&(group, name), first) in self
                    .pairs
                    .list
                    .iter()
                    .zip(std::mem::take(&mut self.numbers))
                {
                    if let Some(segment) = timeline
                        .at(first as i64)
                        .filter(|_| name != 0 && is_known(first))
                    {
                        let slot = groups.slot(group, segment.bucket) as usize;
                        self.numbers.resize(groups.slot_count(), MISSING);
                        self.numbers[slot] += 1.0;
                    }
                }
            }
            _ => {}
        }
    }

    pub fn number(&self, slot: usize) -> Option<f64> {
        self.numbers
            .get(slot)
            .copied()
            .filter(|&number| is_known(number))
    }

    pub fn has(&self, slot: usize) -> bool {
        self.number(slot).is_some()
            || self
                .spreads
                .get(slot)
                .is_some_and(|spread| !spread.is_empty())
    }

    pub fn bytes(&self) -> usize {
        let spreads: usize = self.spreads.iter().map(Spread::bytes).sum();
        let active: usize = self
            .active
            .iter()
            .map(|words| 24 + words.capacity() * 8)
            .sum();
        self.numbers.capacity() * 8 + self.pairs.bytes() + spreads + active
    }
}

fn reduce(values: &[f64], combine: impl Fn(f64, f64) -> f64 + Copy) -> f64 {
    let (chunks, rest) = values.as_chunks::<32>();
    let lanes = wide(
        #[inline(always)]
        move || {
            let mut lanes = [MISSING; 32];
            for chunk in chunks {
                lanes
                    .iter_mut()
                    .zip(chunk)
                    .for_each(|(lane, &value)| *lane = combine(*lane, value));
            }
            lanes
        },
    );
    lanes.iter().chain(rest).copied().fold(MISSING, combine)
}

#[inline]
fn set(words: &mut Vec<u64>, bit: u32) {
    if words.len() <= bit as usize / 64 {
        words.resize(bit as usize / 64 + 1, 0);
    }
    words[bit as usize / 64] |= 1 << (bit % 64);
}

fn combiner(tally: Tally) -> fn(f64, f64) -> f64 {
    match tally {
        Tally::Least(..) | Tally::First(_) => least,
        Tally::Most(..) => most,
        _ => |a, b| a + b,
    }
}
