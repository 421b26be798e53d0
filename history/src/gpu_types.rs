//! Imported capacity and outages with several types of GPU.
//!
//! One record of slurmdbd's is one [`Interval`], so that a later import of the record replaces all of it. Its `gpu_type`
//! then lists a count for each type, as in `a100=4,h100=8`, and reports split it. Stores of format 1 have such lists
//! without the counts, as in `a100,h100`, and cannot tell how many GPUs each type had.

use crate::Interval;

/// The `gpu_type` of an interval with `total` GPUs, of which these counts have a type.
pub fn describe(counts: &[(&str, u32)], total: u32) -> String {
    match counts {
        [(only, count)] if *count == total => (*only).to_owned(),
        _ => {
            let items: Vec<String> = counts
                .iter()
                .map(|(name, count)| format!("{name}={count}"))
                .collect();
            items.join(",")
        }
    }
}

pub(crate) fn has_counts(gpu_type: &str) -> bool {
    gpu_type.contains('=')
}

/// Whether what [`split`] left still names several types.
pub(crate) fn is_mixed(gpu_type: &str) -> bool {
    gpu_type.contains(',')
}

/// One interval for each counted type, and one for the CPUs and the GPUs that have no type.
pub(crate) fn split(interval: Interval) -> Vec<Interval> {
    let read = |item: &str| {
        let (name, count) = item.split_once('=')?;
        Some((name.to_owned(), f64::from(count.parse::<u32>().ok()?)))
    };
    let Some(counts) = interval
        .gpu_type
        .split(',')
        .map(read)
        .collect::<Option<Vec<_>>>()
    else {
        return vec![interval];
    };
    let typed: f64 = counts.iter().map(|(_, gpus)| gpus).sum();
    if typed > interval.gpus {
        // The record contradicts itself. Its total stands, and the types are not known.
        return vec![Interval {
            gpu_type: String::new(),
            ..interval
        }];
    }
    let mut parts: Vec<Interval> = counts
        .into_iter()
        .map(|(gpu_type, gpus)| Interval {
            gpu_type,
            gpus,
            cpus: 0.0,
            ..interval.clone()
        })
        .collect();
    parts.push(Interval {
        gpu_type: String::new(),
        gpus: interval.gpus - typed,
        ..interval
    });
    parts
}
