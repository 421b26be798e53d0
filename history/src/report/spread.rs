//! Percentiles in bounded memory: exact for small groups, and within 0.8% for large ones.

/// Each doubling is cut into 2^6 bins, so a bin's middle is within 1/128 of all that it holds.
const PRECISION: u32 = 6;
const BINS: usize = ((32 - PRECISION + 1) << PRECISION) as usize;

#[derive(Clone, Default)]
pub struct Spread {
    /// The values themselves while that takes less room; then a count for each bin, and the least and greatest value.
    cells: Vec<u32>,
}

#[inline]
fn bin(value: u32) -> usize {
    let shift = (value | 1 << PRECISION).ilog2() - PRECISION;
    ((shift << PRECISION) + (value >> shift)) as usize
}

fn middle(bin: usize) -> u32 {
    let shift = (bin as u32 >> PRECISION).saturating_sub(1);
    ((bin as u32 - (shift << PRECISION)) << shift) + ((1 << shift) >> 1)
}

impl Spread {
    fn bins(&mut self) -> Option<&mut [u32; BINS + 2]> {
        self.cells.as_mut_slice().try_into().ok()
    }

    #[inline]
    pub fn add(&mut self, value: u32) {
        let Some(cells) = self.bins() else {
            return self.keep(value);
        };
        cells[bin(value)] += 1;
        if value < cells[BINS] || value > cells[BINS + 1] {
            (cells[BINS], cells[BINS + 1]) = (cells[BINS].min(value), cells[BINS + 1].max(value));
        }
    }

    #[inline(never)]
    fn keep(&mut self, value: u32) {
        self.cells.push(value);
        if self.cells.len() == BINS {
            let values = std::mem::replace(&mut self.cells, vec![0; BINS + 2]);
            self.cells[BINS] = u32::MAX;
            values.into_iter().for_each(|value| self.add(value));
        }
    }

    pub fn merge(&mut self, mut other: Self) {
        if self.cells.len() < other.cells.len() {
            std::mem::swap(self, &mut other);
        }
        match (self.bins(), other.bins()) {
            (Some(ours), Some(theirs)) => {
                ours[..BINS]
                    .iter_mut()
                    .zip(&*theirs)
                    .for_each(|(count, more)| *count += more);
                (ours[BINS], ours[BINS + 1]) = (
                    ours[BINS].min(theirs[BINS]),
                    ours[BINS + 1].max(theirs[BINS + 1]),
                );
            }
            _ => other.cells.into_iter().for_each(|value| self.add(value)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.cells.capacity() * 4
    }

    /// By nearest rank.
    pub fn percentile(&mut self, percent: u64) -> Option<u32> {
        let rank = |count: u64| (count * percent).div_ceil(100);
        let Some(cells) = self.bins() else {
            let index = rank(self.cells.len() as u64).checked_sub(1)?;
            return Some(*self.cells.select_nth_unstable(index as usize).1);
        };
        let (rank, mut seen) = (
            rank(cells[..BINS].iter().map(|&count| u64::from(count)).sum()),
            0,
        );
        let reached = cells.iter().position(|&count| {
            seen += u64::from(count);
            seen >= rank
        });
        reached.map(|bin| middle(bin).clamp(cells[BINS], cells[BINS + 1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bin_is_within_one_percent_of_its_values() {
        for value in (0..70_000)
            .chain((16..32).flat_map(|bit| [(1 << bit) - 1, 1 << bit]))
            .chain([u32::MAX])
        {
            assert!(bin(value) < BINS);
            assert!(middle(bin(value)).abs_diff(value) <= value / 128, "{value}");
        }
    }
}
