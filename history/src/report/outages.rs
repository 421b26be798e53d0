//! Finds the partitions and the type of GPU of outages that do not say.
//!
//! slurmdbd records which node was down, but not its partitions, and often not the type of its GPUs. The capacity that was
//! installed at the time can tell. The node belongs to the entries whose `nodes` name it or, failing that, to one of the
//! entries that name no nodes. What all of those entries have in common is certain. Whatever else they have, the outage may
//! or may not have hit, so reports give no figure for it.

use std::collections::{BTreeMap, BTreeSet};

use super::timeline::Windows;
use crate::{Condition, Interval, Period, Site, gpu_types};

/// What a report must know of capacity besides its cluster, because it groups or filters by it.
#[derive(Clone, Copy)]
pub struct Detail {
    pub partitions: bool,
    pub gpu_types: bool,
}

/// Places one cluster's outages, and collects what it cannot place.
pub struct OutagePlacer<'a> {
    site: &'a Site,
    detail: Detail,
    /// Stretches of time in order, each with the capacity that was installed throughout.
    stretches: Vec<(Period, Vec<&'a Interval>)>,
    doubts: BTreeMap<Doubt, Vec<Period>>,
}

/// Where an outage may have been.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Doubt {
    partition: String,
    gpu_type: String,
    condition: Condition,
    has_cpus: bool,
    has_gpus: bool,
}

impl<'a> OutagePlacer<'a> {
    /// `installed` has each interval of capacity with a period in which it counts.
    pub fn new(site: &'a Site, detail: Detail, installed: &[(Period, &'a Interval)]) -> Self {
        let cuts: BTreeSet<i64> = installed
            .iter()
            .flat_map(|(period, _)| [period.from, period.to])
            .collect();
        let cuts: Vec<i64> = cuts.into_iter().collect();
        let mut stretches: Vec<_> = cuts
            .windows(2)
            .map(|pair| {
                (
                    Period {
                        from: pair[0],
                        to: pair[1],
                    },
                    Vec::new(),
                )
            })
            .collect();
        for &(period, interval) in installed {
            let first = cuts.partition_point(|&cut| cut < period.from);
            let end = cuts.partition_point(|&cut| cut < period.to);
            for (_, capacity) in &mut stretches[first..end] {
                capacity.push(interval);
            }
        }
        stretches.retain(|(_, capacity)| !capacity.is_empty());
        Self {
            site,
            detail,
            stretches,
            doubts: BTreeMap::new(),
        }
    }

    /// The parts of the outage that can be placed, with the partitions and the type of GPU that they certainly have.
    pub fn place(&mut self, outage: &Interval) -> Vec<Interval> {
        let whole = Period {
            from: outage.start_time,
            to: outage.end_time,
        };
        let first = self
            .stretches
            .partition_point(|(period, _)| period.to <= whole.from);
        let mut placed = Vec::new();
        for (period, capacity) in &self.stretches[first..] {
            let period = period.within(whole);
            if period.is_empty() {
                break;
            }
            let homes = possible_homes(self.site, &outage.node, capacity);
            let (certain, possible) = self.partitions(outage, &homes);
            let types = self.gpu_types(outage, &homes);
            if let [gpu_type] = types[..] {
                placed.push(Interval {
                    partitions: certain.iter().map(|name| (*name).to_owned()).collect(),
                    gpu_type: gpu_type.to_owned(),
                    start_time: period.from,
                    end_time: period.to,
                    ..outage.clone()
                });
            }
            let doubtful = possible
                .iter()
                .filter(|partition| types.len() > 1 || !certain.contains(*partition));
            for partition in doubtful {
                for gpu_type in &types {
                    let doubt = Doubt {
                        partition: (*partition).to_owned(),
                        gpu_type: (*gpu_type).to_owned(),
                        condition: outage.condition,
                        has_cpus: outage.cpus > 0.0,
                        has_gpus: outage.gpus > 0.0,
                    };
                    self.doubts.entry(doubt).or_default().push(period);
                }
            }
        }
        placed
    }

    /// Where and when outages may have been. The sizes of these intervals only say whether CPUs and GPUs were hit.
    pub fn into_doubts(self, cluster: &str) -> Vec<Interval> {
        let mut intervals = Vec::new();
        for (doubt, periods) in self.doubts {
            for period in Windows::from_iter(periods).within(Period::ALL) {
                intervals.push(Interval {
                    cluster: cluster.into(),
                    partitions: vec![doubt.partition.clone()],
                    gpu_type: doubt.gpu_type.clone(),
                    condition: doubt.condition,
                    start_time: period.from,
                    end_time: period.to,
                    cpus: doubt.has_cpus.into(),
                    gpus: doubt.has_gpus.into(),
                    ..Interval::default()
                });
            }
        }
        intervals
    }

    /// The partitions that the outage certainly hit, and all that it may have hit.
    fn partitions<'n>(
        &self,
        outage: &'n Interval,
        homes: &[&'n Interval],
    ) -> (BTreeSet<&'n str>, BTreeSet<&'n str>) {
        let names = |interval: &'n Interval| interval.partitions.iter().map(String::as_str);
        if !self.detail.partitions {
            // The empty name stands for the whole cluster.
            return (names(outage).chain([""]).collect(), BTreeSet::from([""]));
        }
        if !outage.partitions.is_empty() {
            return (names(outage).collect(), names(outage).collect());
        }
        let possible: BTreeSet<&str> = homes.iter().flat_map(|home| names(home)).collect();
        let is_in_all = |name: &&str| homes.iter().all(|home| names(home).any(|own| own == *name));
        let certain = possible.iter().copied().filter(is_in_all).collect();
        (certain, possible)
    }

    /// The types that the outage's GPUs may have had. There is always at least one.
    fn gpu_types<'n>(&self, outage: &'n Interval, homes: &[&'n Interval]) -> Vec<&'n str> {
        let own = outage.gpu_type.as_str();
        let with_gpus = homes.iter().filter(|home| home.gpus > 0.0);
        let installed: BTreeSet<&str> = with_gpus.map(|home| home.gpu_type.as_str()).collect();
        if !self.detail.gpu_types
            || outage.gpus == 0.0
            || installed.is_empty()
            || installed.contains(own)
        {
            return vec![own];
        }
        let names_one_type = !own.is_empty() && !gpu_types::is_mixed(own);
        if names_one_type && !installed.contains("") {
            vec![own]
        } else if names_one_type {
            // The capacity has these GPUs among those with no type.
            vec![""]
        } else {
            installed.into_iter().collect()
        }
    }
}

/// The capacity that a node may be part of. An outage in the configuration has no node.
fn possible_homes<'a>(site: &Site, node: &str, capacity: &[&'a Interval]) -> Vec<&'a Interval> {
    let (mut naming, mut listless) = (Vec::new(), Vec::new());
    for &interval in capacity {
        match site.host_lists.get(&interval.node) {
            Some(hosts) if hosts.contains(node) => naming.push(interval),
            Some(_) => {}
            None => listless.push(interval),
        }
    }
    if node.is_empty() || naming.is_empty() && listless.is_empty() {
        capacity.to_vec()
    } else if naming.is_empty() {
        listless
    } else {
        naming
    }
}
