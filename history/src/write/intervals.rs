//! Imported capacity and outages. Imports may overlap, but no moment may count twice.

use foldhash::{HashMap, HashSet};

use super::{Outcome, Undone, holdings::Holdings};
use crate::{
    Changes, Condition, Interval, Read, Result,
    records::{self, ImportedIntervals, IntervalGroup, Intervals},
    store::{Space, encode, load},
};

/// Of several with one identity, a real end stands over an assumed one, then the later end, and then the one that
/// counts its types of GPU.
fn rank(interval: &Interval) -> (bool, i64, bool) {
    (
        !interval.open,
        interval.end_time,
        crate::gpu_types::has_counts(&interval.gpu_type),
    )
}

fn read(store: &dyn Read) -> Result<Holdings<Interval>> {
    let stored: ImportedIntervals = load(store, &Space::Outages.key(&[]))?.unwrap_or_default();
    let mut holdings = Holdings::default();
    for group in stored.groups {
        holdings.insert(group.imports, group.intervals.into_model()?);
    }
    Ok(holdings)
}

fn write(holdings: &Holdings<Interval>) -> Changes {
    let groups = holdings.0.iter().map(|(imports, intervals)| IntervalGroup {
        imports: imports.clone(),
        intervals: Intervals::new(intervals),
    });
    let stored = ImportedIntervals {
        groups: groups.collect(),
    };
    vec![(Space::Outages.key(&[]), Some(encode(&stored)))]
}

/// An interval as something that can be hashed, which its floating-point numbers cannot.
fn bytes_of(interval: &Interval) -> Vec<u8> {
    encode(&records::Interval::new(interval))
}

/// A cluster has one size at a time, and a node one outage.
fn subject(interval: &Interval) -> (&str, &str, bool) {
    (
        &interval.cluster,
        &interval.node,
        interval.condition == Condition::Installed,
    )
}

/// All imported intervals, cut so that none overlaps another of its subject.
pub fn imported_intervals(store: &dyn Read) -> Result<Vec<Interval>> {
    let mut intervals: Vec<_> = read(store)?.0.into_values().flatten().collect();
    intervals.sort_by(|a, b| a.identity().cmp(&b.identity()).then(rank(b).cmp(&rank(a))));
    intervals.dedup_by(|a, b| a.identity() == b.identity());
    intervals.sort_by(|a, b| {
        (subject(a), a.start_time, a.open).cmp(&(subject(b), b.start_time, b.open))
    });
    for run in intervals.chunk_by_mut(|a, b| subject(a) == subject(b)) {
        let mut reached = i64::MIN;
        for index in 0..run.len() {
            let next = run.get(index + 1).map_or(i64::MAX, |next| next.start_time);
            let interval = &mut run[index];
            if interval.open && interval.condition != Condition::Installed {
                // It was over when the next began. If it begins inside another, that one has its real end.
                let end = if interval.start_time < reached {
                    interval.start_time
                } else {
                    next
                };
                interval.end_time = interval.end_time.min(end);
            }
            interval.start_time = interval.start_time.max(reached);
            reached = reached.max(interval.end_time);
        }
    }
    intervals.retain(|interval| interval.start_time < interval.end_time);
    Ok(intervals)
}

/// Counts an import's intervals, and returns the changes that store them.
pub fn add(
    store: &dyn Read,
    intervals: &[Interval],
    import: u32,
    outcome: &mut Outcome,
) -> Result<Changes> {
    if intervals.is_empty() {
        return Ok(Changes::new());
    }
    let mut holdings = read(store)?;
    let mut best = HashMap::default();
    for old in holdings.0.values().flatten() {
        best.entry(old.identity())
            .and_modify(|best| *best = rank(old).max(*best))
            .or_insert(rank(old));
    }
    for interval in intervals {
        match best.get(&interval.identity()) {
            Some(&old) if old >= rank(interval) => {
                outcome.known += 1;
                continue;
            }
            Some(_) => outcome.updated += 1,
            None => outcome.added += 1,
        }
        best.insert(interval.identity(), rank(interval));
    }
    let mut new: HashMap<_, _> = intervals
        .iter()
        .map(|interval| (bytes_of(interval), interval))
        .collect();
    holdings.share(import, |_, old| new.remove(&bytes_of(old)).is_some());
    holdings.insert(
        vec![import],
        intervals
            .iter()
            .filter_map(|each| new.remove(&bytes_of(each)).cloned())
            .collect(),
    );
    Ok(write(&holdings))
}

pub fn undo(store: &dyn Read, import: u32, undone: &mut Undone) -> Result<Changes> {
    let mut left = Holdings::default();
    for (mut imports, intervals) in read(store)?.0 {
        match &*imports {
            [only] if *only == import => undone.removed += intervals.len() as u64,
            [first, ..] if *first == import => undone.kept += intervals.len() as u64,
            _ => {}
        }
        imports.retain(|other| *other != import);
        if !imports.is_empty() {
            left.insert(imports, intervals);
        }
    }
    Ok(write(&left))
}

pub fn rename(store: &dyn Read, from: &str, to: &str) -> Result<Changes> {
    let mut holdings = read(store)?;
    holdings
        .0
        .values_mut()
        .flatten()
        .filter(|each| each.cluster == from)
        .for_each(|each| each.cluster = to.into());
    Ok(write(&holdings))
}

/// The clusters under which other imports have most of one cluster's new intervals, or little else, and how many.
pub fn twins(
    store: &dyn Read,
    new: &[Interval],
    import: u32,
    cluster: &str,
) -> Result<HashMap<String, u64>> {
    fn look(each: &Interval) -> (&str, Condition, i64, u64) {
        (
            &each.node,
            each.condition,
            each.start_time,
            each.cpus.to_bits(),
        )
    }
    let new: HashSet<_> = new
        .iter()
        .filter(|each| each.cluster == cluster)
        .map(look)
        .collect();
    let holdings = if new.is_empty() {
        Holdings::default()
    } else {
        read(store)?
    };
    let mut stored = HashMap::<_, HashSet<_>>::default();
    for old in holdings
        .0
        .iter()
        .filter(|(imports, _)| **imports != [import])
        .flat_map(|(_, all)| all)
    {
        stored.entry(&old.cluster).or_default().insert(look(old));
    }
    let twins = stored.into_iter().filter_map(|(cluster, old)| {
        let twins = new.intersection(&old).count();
        (twins * 2 > new.len().min(old.len())).then(|| (cluster.clone(), twins as u64))
    });
    Ok(twins.collect())
}
