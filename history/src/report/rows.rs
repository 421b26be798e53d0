//! Turns totals into a report's rows.

use std::{cmp::Ordering, collections::BTreeSet};

use super::{
    Line, MAX_GROUPS, Query, Report, TOO_MANY_GROUPS,
    capacity::{self, NODE_COLS, Seconds},
    dimension::Dimension,
    measure::{Event, Formula, Measure, Tally, WALL, held},
    plan::Plan,
    scan::Worker,
};
use crate::{Condition, Error, Result};

const UNPLACED_NOTE: &str = "some figures are missing, because capacity or outages are known for the whole cluster but not by \
    partition or GPU type; give each [[reports.capacity]] its `partitions`, `gpu_type` and `nodes`";
const MIXED_GPUS_NOTE: &str = "jobs that held several types of GPU have a row of their own, and are not in the utilization of any one type";

pub fn finish(
    plan: &Plan,
    mut worker: Worker,
    query: &Query,
    measures: &[&Measure],
) -> Result<Report> {
    for (totals, &tally) in worker.totals.iter_mut().zip(&plan.tallies) {
        totals.count_names(tally, &mut worker.groups, &plan.timeline);
    }
    let of_nodes = |attribute: &super::dimension::Attribute| {
        NODE_COLS.iter().position(|&col| attribute.is(col))
    };
    let node_fields: Vec<_> = plan.attributes.iter().map(of_nodes).collect();
    let whole = node_fields.iter().all(Option::is_some)
        && plan
            .conditions
            .iter()
            .all(|condition| of_nodes(&condition.attribute).is_some())
        && plan
            .parts
            .iter()
            .all(|part| !matches!(part.access, super::Access::Own { .. }));
    if plan.capacity.len() * plan.timeline.buckets.len() > MAX_GROUPS {
        return Err(Error::TooCostly(TOO_MANY_GROUPS));
    }
    let capacity = capacity::totals(plan);
    let has_capacity = |seconds: &Seconds| {
        seconds.of(Condition::Installed, false) + seconds.of(Condition::Installed, true) > 0.0
    };

    // Capacity that no job used has rows too, unless the report asks for something that only jobs have.
    let mut slots = Vec::new();
    for (key, buckets) in capacity
        .iter()
        .filter(|_| node_fields.iter().all(Option::is_some))
    {
        let group = worker
            .groups
            .group(node_fields.iter().flatten().map(|&field| key[field]));
        worker.groups.reserve_slots(buckets.len());
        let used = (0..)
            .zip(buckets)
            .filter(|(_, seconds)| has_capacity(seconds));
        slots.extend(used.map(|(bucket, _)| worker.groups.slot(group, bucket) as usize));
    }
    slots.extend(
        (0..worker.groups.slot_count())
            .filter(|&slot| worker.totals.iter().any(|totals| totals.has(slot))),
    );
    slots.sort_unstable();
    slots.dedup();
    let has_data = !slots.is_empty();
    if !has_data && plan.dimensions.is_empty() {
        slots.push(0);
    }

    let width = plan.attributes.len() + 1;
    let mut keys = vec![0; slots.len() * width];
    let mut values = Vec::with_capacity(slots.len() * measures.len());
    let mut unpriced = Vec::with_capacity(slots.len());
    let has_cost = plan.tallies.contains(&Tally::Cost) && !plan.site.prices.is_empty();
    let has_gpu_utilization = measures
        .iter()
        .any(|measure| matches!(measure.formula, Formula::Utilization(true)));
    let mut notes = BTreeSet::new();
    for (&slot, key) in slots.iter().zip(keys.chunks_mut(width)) {
        plan.require_wanted()?;
        key[width - 1] = worker.groups.describe(slot, &mut key[..width - 1]);
        let mut node_key = [""; 3];
        for ((field, &value), names) in node_fields.iter().zip(&*key).zip(&worker.groups.names) {
            field
                .iter()
                .for_each(|&field| node_key[field] = names.get(value));
        }
        let [_, _, gpu_type] = node_key;
        if has_gpu_utilization && gpu_type.contains(',') {
            notes.insert(MIXED_GPUS_NOTE);
        }
        let seconds = capacity
            .get(&node_key)
            .and_then(|buckets| buckets.get(key[width - 1] as usize))
            .copied();
        let mut cell = Cell {
            plan,
            worker: &mut worker,
            slot,
            seconds,
            whole,
        };
        for measure in measures {
            let value = cell.value(measure.formula);
            if value.is_none()
                && measure.formula.needs_capacity()
                && seconds.is_some_and(|seconds| seconds.has_gaps())
            {
                notes.insert(UNPLACED_NOTE);
            }
            values.push(value.map(round));
        }
        let unpriced_seconds = has_cost.then(|| cell.total(Tally::Unpriced)).flatten();
        unpriced.push(unpriced_seconds.unwrap_or(0.0) / 3600.0);
    }

    // Each dimension's place in a key, and the rank of each of its values.
    let mut attributes = plan.attributes.iter().zip(&worker.groups.names).enumerate();
    let ranks: Vec<(usize, Vec<u32>)> = (plan.dimensions.iter())
        .map(|dimension| match dimension {
            Dimension::Time(_) => (width - 1, (0..plan.timeline.buckets.len() as u32).collect()),
            Dimension::Attribute(_) => {
                let (place, (attribute, names)) = attributes.next().expect("there is one for each");
                let position = |name| {
                    attribute
                        .buckets()
                        .and_then(|buckets| buckets.iter().position(|b| *b == name))
                };
                let mut order: Vec<_> = names
                    .iter()
                    .zip(0..)
                    .map(|(name, code)| (position(name), name, code))
                    .collect();
                order.sort_unstable();
                let mut ranks = vec![0; order.len()];
                (0..)
                    .zip(order)
                    .for_each(|(rank, (.., code)): (u32, (_, _, usize))| ranks[code] = rank);
                (place, ranks)
            }
        })
        .collect();
    let mut order: Vec<usize> = (0..slots.len()).collect();
    let by_key = |a: &usize, b: &usize| {
        let rank = |row: usize| {
            ranks
                .iter()
                .map(move |(place, ranks)| (row * width + place, ranks))
                .map(|(at, ranks)| ranks[keys[at] as usize])
        };
        rank(*a).cmp(rank(*b))
    };
    if query.top == 0 {
        order.sort_unstable_by(by_key);
    } else {
        let first = |row: &usize| values[row * measures.len()];
        let by_value = |a: &usize, b: &usize| {
            first(b)
                .partial_cmp(&first(a))
                .unwrap_or(Ordering::Equal)
                .then_with(|| by_key(a, b))
        };
        if query.top < order.len() {
            order.select_nth_unstable_by(query.top, by_value);
            order.truncate(query.top);
        }
        order.sort_unstable_by(by_value);
    }

    let mut times = foldhash::HashMap::default();
    let rows = order.into_iter().map(|row| {
        let group = plan
            .dimensions
            .iter()
            .zip(&ranks)
            .map(|(dimension, &(place, _))| {
                let value = keys[row * width + place];
                match dimension {
                    Dimension::Attribute(_) => worker.groups.names[place].get(value).to_owned(),
                    Dimension::Time(unit) => {
                        let label =
                            || unit.label(plan.timeline.buckets[value as usize], &plan.site.zone);
                        times
                            .entry((*unit as u8, value))
                            .or_insert_with(label)
                            .clone()
                    }
                }
            });
        Line {
            group: group.collect(),
            values: values[row * measures.len()..][..measures.len()].to_vec(),
            unpriced_cpu_hours: round(unpriced[row]),
        }
    });
    Ok(Report {
        rows: rows.collect(),
        has_data,
        unpriced_cpu_hours: round(unpriced.iter().sum()),
        notes: notes.into_iter().map(String::from).collect(),
    })
}

/// To twelve digits, which hides the order in which threads added up fractions.
fn round(value: f64) -> f64 {
    if value.fract() == 0.0 {
        return value + 0.0;
    }
    let scale = 10f64.powi((11 - value.abs().log10().floor() as i32).clamp(0, 22));
    (value * scale).round() / scale
}

struct Cell<'a, 'b> {
    plan: &'a Plan<'a>,
    worker: &'a mut Worker<'b>,
    slot: usize,
    seconds: Option<Seconds>,
    /// The row has all of the usage of its capacity, so what is left of that was idle.
    whole: bool,
}

impl Cell<'_, '_> {
    fn index(&self, tally: Tally) -> usize {
        self.plan
            .tallies
            .iter()
            .position(|&planned| planned == tally)
            .expect("its measure asked for it")
    }

    fn total(&self, tally: Tally) -> Option<f64> {
        self.worker.totals[self.index(tally)].number(self.slot)
    }

    fn value(&mut self, formula: Formula) -> Option<f64> {
        let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
        let cpus = |event| self.total(held(event, false)).unwrap_or(0.0);
        let installed = |gpus| {
            self.seconds
                .filter(|seconds| seconds.of(Condition::Installed, gpus) > 0.0)
        };
        use Condition::*;
        match formula {
            Formula::Total(tally, divisor) => Some(self.total(tally).unwrap_or(0.0) / divisor),
            Formula::Recorded(tally, divisor) => self
                .total(tally)
                .or(self.total(WALL).is_none().then_some(0.0))
                .map(|total| total / divisor),
            Formula::Value(tally @ (Tally::Active(name) | Tally::First(name)), _) => {
                let recorded =
                    name == "user" || self.worker.totals[self.index(tally)].names.len() > 1;
                self.total(tally).or(recorded.then_some(0.0))
            }
            Formula::Value(tally, divisor) => Some(self.total(tally)? / divisor),
            Formula::Ratio(part, whole) => ratio(self.total(part)?, self.total(whole)?),
            Formula::Percentile(tally, percent) => {
                let index = self.index(tally);
                self.worker.totals[index]
                    .spreads
                    .get_mut(self.slot)?
                    .percentile(percent)
                    .map(f64::from)
            }
            Formula::Utilization(gpus) => {
                let unused = self
                    .total(held(Event::ObservedUsage, false))
                    .is_none()
                    .then_some(0.0);
                let used = self.total(held(Event::ObservedUsage, gpus)).or(unused)?
                    / if gpus { 1000.0 } else { 1.0 };
                ratio(
                    used,
                    installed(gpus)?
                        .without(&[Unobserved, Maintenance, PoweredDown, Down], gpus)?,
                )
            }
            Formula::InstalledUtilization => ratio(
                cpus(Event::KnownUsage),
                installed(false)?.of(Installed, false),
            ),
            Formula::Availability(gpus) => {
                let offered = |conditions: &[Condition]| installed(gpus)?.without(conditions, gpus);
                ratio(
                    offered(&[Unobserved, Maintenance, PoweredDown, Down])?,
                    offered(&[Unobserved, Maintenance, PoweredDown])?,
                )
            }
            Formula::Hours(Unobserved) => {
                let unobserved = installed(false)
                    .filter(|_| self.whole)?
                    .all_of(Unobserved)?;
                Some(
                    (unobserved - cpus(Event::KnownUsage) + cpus(Event::ObservedUsage)).max(0.0)
                        / 3600.0,
                )
            }
            Formula::Hours(condition) => {
                Some(installed(false)?.all_of(condition)?.max(0.0) / 3600.0)
            }
            Formula::IdleHours => {
                let others = [
                    Unobserved,
                    Maintenance,
                    PoweredDown,
                    Down,
                    Planned,
                    ReservedIdle,
                ];
                let free = installed(false)
                    .filter(|seconds| self.whole && !seconds.lacks_time)?
                    .without(&others, false)?;
                Some((free - cpus(Event::ObservedUsage)).max(0.0) / 3600.0)
            }
        }
    }
}
