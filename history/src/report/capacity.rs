//! What the clusters had to offer, from the ledger, the configuration and imports, in that order of trust.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{
    outages::{Detail, OutagePlacer},
    plan::Plan,
    timeline::{Timeline, Windows},
};
use crate::{
    Condition, Interval, Period, Read, Result, Site,
    columns::Col,
    gpu_types, ledger,
    write::{expired_before, imported_intervals},
};

/// The only attributes that nodes have.
pub const NODE_COLS: [Col; 3] = [Col::Cluster, Col::Partition, Col::GpuType];

/// The ledger is some seconds behind, and that must not make the present look like a time of unknown partitions.
const NEGLIGIBLE_SECONDS: i64 = 60;

/// What one row of a report had to offer.
#[derive(Clone, Copy, Default)]
pub struct Seconds {
    /// CPU-seconds and GPU-seconds, by condition.
    certain: [[f64; 2]; 7],
    /// For each of those, whether an outage that could not be placed may add to it.
    doubtful: [[bool; 2]; 7],
    /// For some of the row's time, capacity is known only for the cluster as a whole.
    pub lacks_time: bool,
}

impl Seconds {
    /// The time that was certainly spent in that condition.
    pub fn of(&self, condition: Condition, gpus: bool) -> f64 {
        self.certain[condition as usize][usize::from(gpus)]
    }

    /// The CPU time in that condition, unless there may be more.
    pub fn all_of(&self, condition: Condition) -> Option<f64> {
        (!self.lacks_time && !self.is_doubtful(condition, false)).then(|| self.of(condition, false))
    }

    /// What was installed, less those conditions. It is not known if one of them is in doubt.
    pub fn without(&self, conditions: &[Condition], gpus: bool) -> Option<f64> {
        if conditions
            .iter()
            .any(|&condition| self.is_doubtful(condition, gpus))
        {
            return None;
        }
        let installed = self.of(Condition::Installed, gpus);
        let taken: f64 = conditions
            .iter()
            .map(|&condition| self.of(condition, gpus))
            .sum();
        let rest = installed - taken;
        // What rounding leaves over is no capacity.
        Some(if rest > installed * 1e-12 { rest } else { 0.0 })
    }

    /// Whether more is known of the whole cluster than of this row.
    pub fn has_gaps(&self) -> bool {
        self.lacks_time || self.doubtful.as_flattened().contains(&true)
    }

    fn is_doubtful(&self, condition: Condition, gpus: bool) -> bool {
        self.doubtful[condition as usize][usize::from(gpus)]
    }
}

/// One cluster's intervals, by source.
#[derive(Default)]
pub struct Cluster {
    sources: [Vec<Interval>; 3],
    /// When each source is the one to believe.
    trusted: [Windows; 3],
    /// Where and when there may have been outages that could not be placed.
    doubts: Vec<Interval>,
    /// When its capacity is known, but not in the detail that the report needs.
    vague: Windows,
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

/// Leaves out capacity that is not known in that detail.
pub fn load(
    store: &dyn Read,
    site: &Site,
    range: Period,
    detail: Detail,
) -> Result<BTreeMap<String, Cluster>> {
    let range = range.within(Period {
        from: expired_before(store)?,
        to: i64::MAX,
    });
    let mut clusters = BTreeMap::<String, Cluster>::new();
    let sources = [
        ledger::read(store, range)?,
        site.intervals.clone(),
        imported_intervals(store)?
            .into_iter()
            .flat_map(gpu_types::split)
            .collect(),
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
    for (name, cluster) in &mut clusters {
        cluster.choose_sources(range, detail);
        if detail.partitions || detail.gpu_types {
            cluster.place_outages(name, site, detail);
        }
    }
    Ok(clusters)
}

impl Cluster {
    /// Works out, for each moment, which source to believe about what was installed.
    fn choose_sources(&mut self, range: Period, detail: Detail) {
        let windows =
            |source: usize, condition: Condition, wanted: &dyn Fn(&Interval) -> bool| -> Windows {
                self.sources[source]
                    .iter()
                    .filter(|interval| interval.condition == condition && wanted(interval))
                    .map(|interval| period(interval).within(range))
                    .collect()
            };
        let has_partitions =
            |interval: &Interval| !detail.partitions || !interval.partitions.is_empty();
        let mixes_types =
            |interval: &Interval| detail.gpu_types && gpu_types::is_mixed(&interval.gpu_type);
        let mut undecided = Windows::default().not();
        let mut known_at_all = Vec::new();
        for source in 0..3 {
            let unmixed = windows(source, Condition::Installed, &mixes_types).not();
            let detailed = windows(source, Condition::Installed, &has_partitions).and(&unmixed);
            self.trusted[source] = detailed.and(&undecided);
            undecided = undecided.and(&detailed.not());
            known_at_all.extend(windows(source, Condition::Installed, &|_| true).within(range));
        }
        self.known = undecided.not();
        self.vague = Windows::from_iter(known_at_all)
            .and(&undecided)
            .within(range)
            .filter(|gap| gap.to - gap.from > NEGLIGIBLE_SECONDS)
            .collect();
        let unobserved = windows(LIVE, Condition::Unobserved, &|_| true);
        self.observed = self.known.and(&unobserved.not());
    }

    /// Gives configured and imported outages the partitions and types of GPU that they lack, where the capacity tells them.
    fn place_outages(&mut self, name: &str, site: &Site, detail: Detail) {
        let is_outage = |interval: &mut Interval| interval.condition != Condition::Installed;
        let mut outages = Vec::new();
        for intervals in &mut self.sources[CONFIGURED..] {
            outages.extend(intervals.extract_if(.., is_outage));
        }
        let mut installed = Vec::new();
        for (intervals, trusted) in self.sources.iter().zip(&self.trusted).skip(CONFIGURED) {
            for interval in intervals {
                installed.extend(
                    trusted
                        .within(period(interval))
                        .map(|part| (part, interval)),
                );
            }
        }
        let mut placer = OutagePlacer::new(site, detail, &installed);
        let placed: Vec<Interval> = outages
            .iter()
            .flat_map(|outage| placer.place(outage))
            .collect();
        self.doubts = placer.into_doubts(name);
        // Outages count the same, whichever of the two sources has them.
        self.sources[CONFIGURED].extend(placed);
    }

    /// What was recorded. The configuration's entries are often open-ended, so they are left out.
    pub fn extent(&self) -> impl Iterator<Item = Period> {
        [0, 2].into_iter().map(|source| self.trusted[source].span())
    }
}

/// The value for each of [`NODE_COLS`], or empty where the report is not grouped by it.
pub type Key<'a> = [&'a str; 3];

/// The totals for each bucket.
pub fn totals<'a>(plan: &'a Plan) -> HashMap<Key<'a>, Vec<Seconds>> {
    let by_type = plan.uses(Col::GpuType);
    let mut totals = HashMap::<Key, Vec<Seconds>>::default();
    for (name, cluster) in &plan.capacity {
        let unwatched = cluster.known.and(&cluster.trusted[LIVE].not());
        let certain = cluster
            .sources
            .iter()
            .enumerate()
            .flat_map(|(source, intervals)| {
                intervals
                    .iter()
                    .map(move |interval| (source, interval, true))
            });
        let doubtful = cluster
            .doubts
            .iter()
            .map(|interval| (CONFIGURED, interval, false));
        let mut stops = HashMap::<&[String], (Windows, Windows)>::default();
        let mut own_keys = HashSet::default();
        for (source, interval, is_certain) in certain.chain(doubtful) {
            // CPUs have no type of GPU.
            let amounts = [if by_type { 0.0 } else { interval.cpus }, interval.gpus];
            if amounts == [0.0; 2] {
                continue;
            }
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
            let level = Level {
                condition: interval.condition,
                amounts,
                is_certain,
            };
            for key in keys(plan, name, interval) {
                own_keys.insert(key);
                let buckets = totals
                    .entry(key)
                    .or_insert_with(|| vec![Seconds::default(); plan.timeline.buckets.len()]);
                for part in trusted.within(period(interval)) {
                    add(buckets, &plan.timeline, level, part, stops);
                }
            }
        }
        let gaps = cluster.vague.within(plan.timeline.span);
        for part in gaps.flat_map(|gap| plan.timeline.split(gap)) {
            for key in &own_keys {
                let buckets = totals.get_mut(key).expect("it was added with the key");
                buckets[part.bucket as usize].lacks_time = true;
            }
        }
    }
    totals
}

/// The groups that an interval counts in: none if the filters leave it out, and one for each partition if those are told apart.
fn keys<'a>(plan: &Plan, cluster: &'a str, interval: &'a Interval) -> Vec<Key<'a>> {
    let admits = |col, value: &str| {
        plan.conditions
            .iter()
            .all(|c| !c.attribute.is(col) || c.admits(value))
    };
    let is_grouped = |col| plan.attributes.iter().any(|attribute| attribute.is(col));
    if !admits(Col::GpuType, &interval.gpu_type) {
        return Vec::new();
    }
    let cluster = if is_grouped(Col::Cluster) {
        cluster
    } else {
        ""
    };
    let gpu_type = if is_grouped(Col::GpuType) {
        interval.gpu_type.as_str()
    } else {
        ""
    };
    let mut partitions = interval
        .partitions
        .iter()
        .filter(|partition| admits(Col::Partition, partition));
    if is_grouped(Col::Partition) {
        partitions
            .map(|partition| [cluster, partition, gpu_type])
            .collect()
    } else if !plan.uses(Col::Partition) || partitions.next().is_some() {
        vec![[cluster, "", gpu_type]]
    } else {
        Vec::new()
    }
}

/// CPUs and GPUs in one condition.
#[derive(Clone, Copy)]
struct Level {
    condition: Condition,
    amounts: [f64; 2],
    /// False for an outage that may have been elsewhere.
    is_certain: bool,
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
    level: Level,
    period: Period,
    (running, stopped): &(Windows, Windows),
) {
    let mut book = |period: Period, condition: Condition, sign: f64| {
        for part in timeline.split(period) {
            let bucket = &mut buckets[part.bucket as usize];
            let seconds = sign * (part.period.to - part.period.from) as f64;
            for (kind, amount) in level.amounts.into_iter().enumerate() {
                if level.is_certain {
                    bucket.certain[condition as usize][kind] += amount * seconds;
                } else {
                    bucket.doubtful[condition as usize][kind] |= amount > 0.0;
                }
            }
        }
    };
    let condition = level.condition;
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
