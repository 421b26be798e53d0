//! Sets of array tasks, which travel as pairs of first and last.

use std::ops::RangeInclusive;

use roaring::RoaringBitmap;

/// Slurm's own bound on `MaxArraySize`.
const MAX_INDEX: u32 = 4_000_000;

/// A stepped array can have a million ranges, so only the first few are spelt out.
const RANGES_SPELT: usize = 12;

pub fn pairs(ranges: &[u32]) -> impl Iterator<Item = RangeInclusive<u32>> {
    ranges
        .chunks_exact(2)
        .map(|pair| pair[0]..=pair[1].min(MAX_INDEX))
        .filter(|range| !range.is_empty())
}

pub fn count(ranges: &[u32]) -> u32 {
    pairs(ranges)
        .map(|range| range.end() - range.start() + 1)
        .fold(0, u32::saturating_add)
}

pub fn to_set(ranges: &[u32]) -> RoaringBitmap {
    let mut tasks = RoaringBitmap::new();
    for range in pairs(ranges) {
        tasks.insert_range(range);
    }
    tasks
}

pub fn to_ranges(tasks: &RoaringBitmap) -> Vec<u32> {
    let mut tasks = tasks.iter();
    std::iter::from_fn(|| tasks.next_range())
        .flat_map(|range| [*range.start(), *range.end()])
        .collect()
}

/// As in `1-3,7%2`.
pub fn spell(ranges: &[u32], max_running: u32) -> String {
    let parts = pairs(ranges)
        .take(RANGES_SPELT + 1)
        .enumerate()
        .map(|(index, range)| match range.into_inner() {
            _ if index == RANGES_SPELT => "...".to_owned(),
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        });
    let list = parts.collect::<Vec<_>>().join(",");
    if max_running > 0 {
        format!("{list}%{max_running}")
    } else {
        list
    }
}
