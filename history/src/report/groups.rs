//! Gives each combination of values a small number, by which totals are kept.

use foldhash::HashMap;

use super::dimension::Labels;
use crate::columns::Dictionary;

/// The largest direct table has 2^21 entries, and takes 8 MB.
const DIRECT_BITS: u32 = 21;

/// Numbers pairs of numbers in order of arrival.
#[derive(Default)]
pub struct Pairs {
    pub list: Vec<(u32, u32)>,
    /// Each pair's number plus one, while both of its halves are small.
    direct: Vec<u32>,
    bits: (u32, u32),
    hashed: HashMap<(u32, u32), u32>,
}

impl Pairs {
    /// Makes room for halves below these counts.
    pub fn reserve(&mut self, first: usize, second: usize) {
        let needed = |count: usize, bits: u32| count.next_power_of_two().ilog2().max(bits);
        let bits = (needed(first, self.bits.0), needed(second, self.bits.1));
        let unused = self.direct.is_empty() && self.hashed.is_empty();
        if bits == self.bits && !unused {
            return;
        }
        self.bits = bits;
        if bits.0 + bits.1 <= DIRECT_BITS {
            self.direct = vec![0; 1 << (bits.0 + bits.1)];
            (1..)
                .zip(&self.list)
                .for_each(|(number, &(a, b))| self.direct[(b << bits.0 | a) as usize] = number);
        } else if !std::mem::take(&mut self.direct).is_empty() {
            self.hashed = self.list.iter().copied().zip(1..).collect();
        }
    }

    #[inline]
    pub fn number(&mut self, a: u32, b: u32) -> u32 {
        let number = match self
            .direct
            .get_mut((b as usize) << self.bits.0 | a as usize)
        {
            Some(number) => number,
            None => self.hashed.entry((a, b)).or_default(),
        };
        if *number == 0 {
            self.list.push((a, b));
            *number = self.list.len() as u32;
        }
        *number - 1
    }

    /// Replaces each of `firsts` by the number of its pair with the second at the same position.
    pub fn number_all(&mut self, firsts: &mut [u32], second: impl Fn(usize) -> u32) {
        let mut done = 0;
        while done < firsts.len() {
            // The table stays put until a pair is new, which lets this loop keep it in registers.
            let (direct, shift) = (self.direct.as_slice(), self.bits.0);
            while let Some(&first) = firsts.get(done)
                && let Some(&number @ 1..) =
                    direct.get((second(done) as usize) << shift | first as usize)
            {
                firsts[done] = number - 1;
                done += 1;
            }
            if let Some(first) = firsts.get_mut(done) {
                *first = self.number(*first, second(done));
                done += 1;
            }
        }
    }

    /// The number here of each of another's pairs, given the same for their halves.
    pub fn adopt(&mut self, other: &Self, first: &[u32], second: &[u32]) -> Vec<u32> {
        let count = |numbers: &[u32]| numbers.iter().max().map_or(0, |&most| most as usize + 1);
        self.reserve(count(first), count(second));
        other
            .list
            .iter()
            .map(|&(a, b)| self.number(first[a as usize], second[b as usize]))
            .collect()
    }

    pub fn bytes(&self) -> usize {
        self.list.capacity() * 8 + self.direct.len() * 4 + self.hashed.capacity() * 13
    }
}

/// Turns one block's codes into numbers that hold across blocks.
pub struct Translator {
    labels: Labels,
    numbers: Vec<u32>,
}

impl Translator {
    pub fn new(labels: Labels) -> Self {
        Self {
            numbers: vec![u32::MAX; labels.len()],
            labels,
        }
    }

    /// Only names that some row uses are entered.
    pub fn translate(&mut self, codes: &[u32], names: &mut Dictionary, out: &mut Vec<u32>) {
        let Self { labels, numbers } = self;
        let numbers = numbers.as_mut_slice();
        out.resize(codes.len(), 0);
        for (out, &code) in out.iter_mut().zip(codes) {
            let number = &mut numbers[code as usize];
            if *number == u32::MAX {
                *number = enter(labels, code, names);
            }
            *out = *number;
        }
    }
}

#[inline(never)]
fn enter(labels: &Labels, code: u32, names: &mut Dictionary) -> u32 {
    names.intern(labels.get(code))
}

/// A group is a combination of the attributes' values, and a slot is a group in a time bucket.
#[derive(Default)]
pub struct Groups {
    /// For each attribute.
    pub names: Vec<Dictionary>,
    /// For each attribute after the first: the group so far, paired with its value.
    pub pairs: Vec<Pairs>,
    /// Absent if there is one bucket, which makes each group its own slot.
    pub slots: Option<Pairs>,
}

impl Groups {
    pub fn new(attributes: usize, buckets: usize) -> Self {
        Self {
            names: vec![Dictionary::default(); attributes],
            pairs: (1..attributes).map(|_| Pairs::default()).collect(),
            slots: (buckets > 1).then(Pairs::default),
        }
    }

    /// The groups made of that many attributes.
    pub fn count(&self, attributes: usize) -> usize {
        match attributes {
            0 => 1,
            1 => self.names[0].len(),
            more => self.pairs[more - 2].list.len(),
        }
    }

    pub fn group_count(&self) -> usize {
        self.count(self.names.len())
    }

    pub fn slot_count(&self) -> usize {
        self.slots
            .as_ref()
            .map_or(self.group_count(), |slots| slots.list.len())
    }

    /// The group with those values.
    pub fn group<'a>(&mut self, values: impl Iterator<Item = &'a str>) -> u32 {
        values.enumerate().fold(0, |group, (index, value)| {
            let number = self.names[index].intern(value);
            let Some(before) = index.checked_sub(1) else {
                return number;
            };
            let counts = (self.count(index), self.names[index].len());
            self.pairs[before].reserve(counts.0, counts.1);
            self.pairs[before].number(group, number)
        })
    }

    /// `slots` must have been reserved.
    #[inline]
    pub fn slot(&mut self, group: u32, bucket: u32) -> u32 {
        self.slots
            .as_mut()
            .map_or(group, |slots| slots.number(group, bucket))
    }

    pub fn reserve_slots(&mut self, buckets: usize) {
        let groups = self.group_count();
        self.slots
            .iter_mut()
            .for_each(|slots| slots.reserve(groups, buckets));
    }

    /// Writes each attribute's value, and returns the bucket.
    pub fn describe(&self, slot: usize, values: &mut [u32]) -> u32 {
        let (mut group, bucket) = self
            .slots
            .as_ref()
            .map_or((slot as u32, 0), |slots| slots.list[slot]);
        for (index, value) in values.iter_mut().enumerate().rev() {
            (group, *value) = if index == 0 {
                (0, group)
            } else {
                self.pairs[index - 1].list[group as usize]
            };
        }
        bucket
    }

    /// The number here of each of another's groups, and of each of its slots.
    pub fn adopt(&mut self, other: &Self, buckets: usize) -> (Vec<u32>, Vec<u32>) {
        let mut groups = vec![0];
        for (index, (names, theirs)) in self.names.iter_mut().zip(&other.names).enumerate() {
            let values = names.adopt(theirs);
            groups = match index.checked_sub(1) {
                None => values,
                Some(index) => self.pairs[index].adopt(&other.pairs[index], &groups, &values),
            };
        }
        let slots = match (&mut self.slots, &other.slots) {
            (Some(slots), Some(theirs)) => {
                slots.adopt(theirs, &groups, &(0..buckets as u32).collect::<Vec<_>>())
            }
            _ => groups.clone(),
        };
        (groups, slots)
    }
}
