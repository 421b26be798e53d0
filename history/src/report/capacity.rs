//! What the clusters had to offer, from the ledger, the configuration and imports, in that order of trust.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{
    plan::Plan,
    timeline::{Timeline, Windows},
};
use crate::{
    Condition, Interval, Period, Read, Result, Site,
    columns::Col,
    ledger,
    write::{expired_before, imported_intervals},
};

/// The only attributes that nodes have.
pub const NODE_COLS: [Col; 3] = [Col::Cluster, Col::Partition, Col::GpuType];

/// CPU-seconds and GPU-seconds, by condition.
#[derive(Clone, Copy, Default)]
pub struct Seconds([[f64; 2]; 7]);

impl Seconds {
    pub fn of(&self, condition: Condition, gpus: bool) -> f64 {
        self.0[condition as usize][usize::from(gpus)]
    }

    /// What was installed, less those conditions.
    pub fn without(&self, conditions: &[Condition], gpus: bool) -> f64 {
        let installed = self.of(Condition::Installed, gpus);
        let rest = installed
            - conditions
                .iter()
                .map(|&condition| self.of(condition, gpus))
                .sum::<f64>();
        // What rounding leaves over is no capacity.
        if rest > installed * 1e-12 { rest } else { 0.0 }
    }
}

/// One cluster's intervals, by source.
#[derive(Default)]
pub struct Cluster {
    sources: [Vec<Interval>; 3],
    /// When each source is the one to believe.
    trusted: [Windows; 3],
    pub known: Windows,
    pub observed: Windows,
}

const LIVE: usize = 0;
const CONFIGURED: usize = 1;

fn period(interval: &Interval) -> Period {
    Period {
        from: interval.start_time,
        to: interval.end_time,
    }
}

/// `by_partition` leaves out capacity whose partitions are unknown.
pub fn load(
    store: &dyn Read,
    site: &Site,
    range: Period,
    by_partition: bool,
) -> Result<BTreeMap<String, Cluster>> {
    let range = range.within(Period {
        from: expired_before(store)?,
        to: i64::MAX,
    });
    let mut clusters = BTreeMap::<String, Cluster>::new();
    let sources = [
        ledger::read(store, range)?,
        site.intervals.clone(),
        imported_intervals(store)?,
    ];
    for (source, intervals) in sources.into_iter().enumerate() {
        for interval in intervals
            .into_iter()
            .filter(|interval| !period(interval).within(range).is_empty())
        {
            if !clusters.contains_key(&interval.cluster) {
                clusters.insert(interval.cluster.clone(), Cluster::default());
            }
            clusters
                .get_mut(&interval.cluster)
                .expect("just added")
                .sources[source]
                .push(interval);
        }
    }
    for cluster in clusters.values_mut() {
        let windows = |source: usize, wanted: &dyn Fn(&Interval) -> bool| -> Windows {
            cluster.sources[source]
                .iter()
                .filter(|i| wanted(i))
                .map(|i| period(i).within(range))
                .collect()
        };
        let is_vague = |interval: &Interval| by_partition && interval.partitions.is_empty();
        let mut free = Windows::default().not();
        for source in 0..3 {
            let installed = windows(source, &|i| {
                i.condition == Condition::Installed && !is_vague(i)
            });
            cluster.trusted[source] = installed.and(&free);
            free = free.and(&installed.not());
        }
        // An outage in an unknown partition makes every partition's capacity unknown while it lasts.
        for outages in CONFIGURED..3 {
            let sure = windows(outages, &|i| {
                i.condition != Condition::Installed && is_vague(i)
            })
            .not();
            cluster.trusted[CONFIGURED..]
                .iter_mut()
                .for_each(|trusted| *trusted = trusted.and(&sure));
        }
        cluster.known = cluster
            .trusted
            .iter()
            .flat_map(|trusted| trusted.within(range))
            .collect();
        cluster.observed = cluster
            .known
            .and(&windows(LIVE, &|i| i.condition == Condition::Unobserved).not());
    }
    Ok(clusters)
}

impl Cluster {
    /// What was recorded. The configuration's entries are often open-ended, so they are left out.
    pub fn extent(&self) -> impl Iterator<Item = Period> {
        [0, 2].into_iter().map(|source| self.trusted[source].span())
    }
}

/// The value for each of [`NODE_COLS`], or empty where the report is not grouped by it.
pub type Key<'a> = [&'a str; 3];

/// The totals for each bucket.
pub fn totals<'a>(plan: &'a Plan) -> HashMap<Key<'a>, Vec<Seconds>> {
    let admits = |col, value: &str| {
        plan.conditions
            .iter()
            .all(|c| !c.attribute.is(col) || c.admits(value))
    };
    let grouped = NODE_COLS.map(|col| plan.attributes.iter().any(|attribute| attribute.is(col)));
    let by_type = plan.uses(Col::GpuType);
    let mut totals = HashMap::<Key, Vec<Seconds>>::default();
    for (name, cluster) in &plan.capacity {
        let unwatched = cluster.known.and(&cluster.trusted[LIVE].not());
        let mut stops = HashMap::<&[String], (Windows, Windows)>::default();
        for (source, intervals) in cluster.sources.iter().enumerate() {
            for interval in intervals
                .iter()
                .filter(|interval| admits(Col::GpuType, &interval.gpu_type))
            {
                let is_outage = source != LIVE && interval.condition != Condition::Installed;
                let trusted = if is_outage {
                    &unwatched
                } else {
                    &cluster.trusted[source]
                };
                let stops = stops.entry(&interval.partitions).or_insert_with(|| {
                    let windows = maintenance(plan.site, interval).and(&cluster.observed);
                    (windows.not(), windows)
                });
                let mut partitions: Vec<&str> =
                    interval.partitions.iter().map(String::as_str).collect();
                partitions.retain(|partition| admits(Col::Partition, partition));
                if !grouped[1] {
                    partitions = if partitions.is_empty() && plan.uses(Col::Partition) {
                        vec![]
                    } else {
                        vec![""]
                    };
                }
                // CPUs have no type of GPU.
                let amounts = [if by_type { 0.0 } else { interval.cpus }, interval.gpus];
                for partition in partitions.into_iter().filter(|_| amounts != [0.0; 2]) {
                    let values = [name, partition, &interval.gpu_type];
                    let key = std::array::from_fn(
                        |index| if grouped[index] { values[index] } else { "" },
                    );
                    let buckets = totals
                        .entry(key)
                        .or_insert_with(|| vec![Seconds::default(); plan.timeline.buckets.len()]);
                    for part in trusted.within(period(interval)) {
                        add(
                            buckets,
                            &plan.timeline,
                            (interval.condition, amounts),
                            part,
                            stops,
                        );
                    }
                }
            }
        }
    }
    totals
}

fn maintenance(site: &Site, interval: &Interval) -> Windows {
    let stops = site.maintenance.iter().filter(|stop| {
        (stop.cluster.is_empty() || stop.cluster == interval.cluster)
            && (stop.partitions.is_empty()
                || stop
                    .partitions
                    .iter()
                    .any(|name| interval.partitions.contains(name)))
    });
    stops.map(|stop| stop.period).collect()
}

fn add(
    buckets: &mut [Seconds],
    timeline: &Timeline,
    (condition, amounts): (Condition, [f64; 2]),
    period: Period,
    (running, stopped): &(Windows, Windows),
) {
    let mut book = |period: Period, condition: Condition, sign: f64| {
        for part in timeline.split(period) {
            let totals = &mut buckets[part.bucket as usize].0[condition as usize];
            let seconds = sign * (part.period.to - part.period.from) as f64;
            totals
                .iter_mut()
                .zip(amounts)
                .for_each(|(total, amount)| *total += amount * seconds);
        }
    };
    // In a maintenance window, all that is installed and not powered down is in maintenance.
    match condition {
        Condition::Installed | Condition::PoweredDown => {
            book(period, condition, 1.0);
            let sign = if condition == Condition::Installed {
                1.0
            } else {
                -1.0
            };
            stopped
                .within(period)
                .for_each(|part| book(part, Condition::Maintenance, sign));
        }
        _ => running
            .within(period)
            .for_each(|part| book(part, condition, 1.0)),
    }
}
