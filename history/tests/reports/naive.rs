//! docs/reports.md, worked out job by job with none of the engine's code.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{Timestamp, tz::AmbiguousOffset};
use spulse_history::{Access, Attempt, Condition, Ending, Query, Site};

use crate::world::World;

/// What happened in one group.
#[derive(Default)]
pub struct Group<'a> {
    submitted: Vec<&'a Attempt<'a>>,
    started: Vec<&'a Attempt<'a>>,
    ended: Vec<&'a Attempt<'a>>,
    /// With when each piece began, and the seconds run in it.
    ran: Vec<(&'a Attempt<'a>, i64, f64)>,
    new: BTreeMap<&'static str, f64>,
    /// CPU-seconds and GPU-seconds: installed, down and in maintenance.
    capacity: [[f64; 3]; 2],
}

pub struct Naive<'a> {
    site: &'a Site,
    query: &'a Query,
    /// Nothing that a report depends on changes between two of these. Each has its time labels, if it counts.
    cuts: Vec<(i64, Option<Vec<String>>)>,
    pub groups: BTreeMap<Vec<String>, Group<'a>>,
}

fn label(unit: &str, time: i64, site: &Site) -> Option<String> {
    let local = Timestamp::from_second(time)
        .unwrap()
        .to_zoned_datetime(site.zone.clone());
    let (date, week) = (local.date(), local.date().iso_week_date());
    Some(match unit {
        "hour" => match site.zone.to_ambiguous_timestamp(local.datetime()).offset() {
            AmbiguousOffset::Fold { .. } => {
                format!("{date}T{:02}:00{}", local.hour(), local.strftime("%:z"))
            }
            _ => format!("{date}T{:02}:00", local.hour()),
        },
        "day" => date.to_string(),
        "week" => format!("{}-W{:02}", week.year(), week.week()),
        "month" => format!("{}-{:02}", date.year(), date.month()),
        "quarter" => format!("{}-Q{}", date.year(), (date.month() + 2) / 3),
        "year" => date.year().to_string(),
        _ => return None,
    })
}

fn size(count: Option<u32>) -> String {
    match count.map(|count| (count, count.next_power_of_two())) {
        None => String::new(),
        Some((count @ 0..=2, _)) => count.to_string(),
        Some((32_769.., _)) => "32769+".into(),
        Some((_, top)) => format!("{}-{top}", top / 2 + 1),
    }
}

fn duration(seconds: Option<i64>) -> &'static str {
    match seconds {
        None => "",
        Some(..60) => "0-1m",
        Some(..600) => "1-10m",
        Some(..3600) => "10m-1h",
        Some(..14_400) => "1-4h",
        Some(..43_200) => "4-12h",
        Some(..86_400) => "12-24h",
        Some(..259_200) => "1-3d",
        _ => "3d+",
    }
}

fn wait(a: &Attempt) -> Option<i64> {
    Some(a.start_time? - a.submit_time?)
}

fn attribute(name: &str, a: &Attempt, time: i64, site: &Site) -> String {
    let text = match name {
        "cluster" => a.cluster,
        "partition" => a.partition,
        "qos" => a.qos,
        "account" => a.account,
        "project" => a.project,
        "department" => a.department,
        "group" => a.group,
        "user" => a.user,
        "wckey" => a.wckey,
        "state" => a.state,
        "reservation" => a.reservation,
        "gpu_type" => a.gpu_type,
        "name" => a.name,
        "comment" => a.comment,
        "failed_node" => a.failed_node,
        "size" => return size(Some(a.cpus).filter(|cpus| *cpus > 0)),
        "nodes" => return size(Some(a.nodes).filter(|nodes| *nodes > 0)),
        "gpus" => return size(a.milli_gpus.map(|milli| milli.div_ceil(1000))),
        "runtime" => duration(a.run_seconds()),
        "wait" => duration(wait(a)),
        "backfilled" => a
            .backfilled
            .map_or("", |yes| if yes { "yes" } else { "no" }),
        "application" if a.name.starts_with("gmx") => "GROMACS",
        "application" if a.name.to_lowercase().contains("py") => "Python",
        "application" => "other",
        "division" => {
            let moved = site.levels[0].places["bio"][1].period;
            match (a.account, a.cluster) {
                ("bio", _) if moved.from <= time && time < moved.to => "moved",
                ("bio", _) | ("chem", "a") => "life",
                _ => "",
            }
        }
        other => panic!("no dimension {other}"),
    };
    text.into()
}

fn installed(site: &Site, cluster: &str, condition: Condition, time: i64) -> Option<[f64; 2]> {
    let mut intervals = site
        .intervals
        .iter()
        .filter(|i| i.cluster == cluster && i.condition == condition);
    intervals
        .find(|i| i.start_time <= time && time < i.end_time)
        .map(|i| [i.cpus, i.gpus])
}

/// An hour's charge for each resource that the attempt's price has a rate for. It is absent where the attempt does not
/// record the resource.
fn charges(site: &Site, a: &Attempt, time: i64) -> Option<Vec<Option<f64>>> {
    let mut prices = site
        .prices
        .iter()
        .rev()
        .filter(|p| p.period.from <= time && time < p.period.to);
    let price = prices.find(|p| p.partition.is_empty() || p.partition == a.partition)?;
    let amounts = [
        (price.cpu_hour, Some(f64::from(a.cpus))),
        (
            price.gpu_hour,
            a.milli_gpus.map(|milli| f64::from(milli) / 1000.0),
        ),
        (price.node_hour, (a.nodes > 0).then_some(f64::from(a.nodes))),
        (
            price.mem_gb_hour,
            a.memory_mib.map(|mib| mib as f64 / 1024.0),
        ),
        (price.billing_hour, a.billing.map(f64::from)),
    ];
    let charged = amounts.into_iter().filter(|(rate, _)| *rate > 0.0);
    Some(charged.map(|(rate, amount)| Some(rate * amount?)).collect())
}

impl<'a> Naive<'a> {
    pub fn new(world: &'a World, query: &'a Query, access: &Access) -> Self {
        let (site, day) = (&world.site, 86_400);
        let dated = (site.prices.iter().map(|price| price.period))
            .chain(
                site.levels[0]
                    .places
                    .values()
                    .flatten()
                    .map(|place| place.period),
            )
            .chain(site.maintenance.iter().map(|stop| stop.period))
            .chain([query.period]);
        let mut changes: BTreeSet<i64> =
            dated.flat_map(|period| [period.from, period.to]).collect();
        changes.extend(
            site.intervals
                .iter()
                .flat_map(|i| [i.start_time, i.end_time]),
        );
        let quarter_hours = (world.middle - 6 * day..world.middle + 20 * day).step_by(900);
        let mut cuts: Vec<(i64, Option<Vec<String>>)> = Vec::new();
        for time in quarter_hours
            .chain(changes.iter().copied())
            .collect::<BTreeSet<_>>()
        {
            let passes = query.filters.iter().all(|f| {
                label(&f.dimension, time, site).is_none_or(|l| f.values.contains(&l) != f.negated)
            });
            let counts = passes && query.period.from <= time && time < query.period.to;
            let labels = counts.then(|| {
                query
                    .by
                    .iter()
                    .map(|name| label(name, time, site).unwrap_or_default())
                    .collect()
            });
            if changes.contains(&time) || cuts.last().is_none_or(|last| last.1 != labels) {
                cuts.push((time, labels));
            }
        }
        let mut naive = Naive {
            site,
            query,
            cuts,
            groups: BTreeMap::new(),
        };
        let visible = |a: &&Attempt| match access {
            Access::Own {
                users, accounts, ..
            } => users.iter().any(|u| u == a.user) || accounts.iter().any(|n| n == a.account),
            _ => true,
        };
        let mut firsts = BTreeMap::new();
        for a in world.attempts.iter().filter(visible) {
            naive.add(a);
            let Some(start) = a.start_time.filter(|_| a.run_seconds() > Some(0)) else {
                continue;
            };
            let blank = vec![String::new(); query.by.len()];
            for name in ["user", "account", "project"] {
                let value = attribute(name, a, start, site);
                if let Some(group) = naive.key(a, start, &blank).filter(|_| !value.is_empty()) {
                    let first = firsts.entry((name, value, group)).or_insert((start, a));
                    *first = (*first).min((start, a));
                }
            }
        }
        for ((name, ..), (start, a)) in firsts {
            naive
                .group(a, start)
                .into_iter()
                .for_each(|group| *group.new.entry(name).or_default() += 1.0);
        }
        naive
    }

    /// Only right for a report by cluster and time.
    pub fn add_capacity(&mut self) {
        for (from, to) in self
            .cuts
            .windows(2)
            .map(|pair| (pair[0].0, pair[1].0))
            .collect::<Vec<_>>()
        {
            for cluster in crate::world::CLUSTERS {
                let Some(all) = installed(self.site, cluster, Condition::Installed, from) else {
                    continue;
                };
                let stop = &self.site.maintenance[0];
                let stopped =
                    stop.cluster == cluster && stop.period.from <= from && from < stop.period.to;
                let down = installed(self.site, cluster, Condition::Down, from).unwrap_or_default();
                let Some(group) = self.group(
                    &Attempt {
                        cluster,
                        ..Attempt::default()
                    },
                    from,
                ) else {
                    continue;
                };
                for kind in 0..2 {
                    let levels = if stopped {
                        [all[kind], 0.0, all[kind]]
                    } else {
                        [all[kind], down[kind], 0.0]
                    };
                    (0..3).for_each(|part| {
                        group.capacity[kind][part] += levels[part] * (to - from) as f64
                    });
                }
            }
        }
    }

    fn key(&self, a: &Attempt, time: i64, labels: &[String]) -> Option<Vec<String>> {
        let is_time =
            |name: &str| ["hour", "day", "week", "month", "quarter", "year"].contains(&name);
        let value = |name: &str| attribute(name, a, time, self.site);
        let passes =
            self.query.filters.iter().all(|f| {
                is_time(&f.dimension) || f.values.contains(&value(&f.dimension)) != f.negated
            });
        let key = self.query.by.iter().zip(labels).map(|(name, label)| {
            if is_time(name) {
                label.clone()
            } else {
                value(name)
            }
        });
        passes.then(|| key.collect())
    }

    fn group(&mut self, a: &Attempt, time: i64) -> Option<&mut Group<'a>> {
        let labels = self.cuts[self.cuts.partition_point(|cut| cut.0 <= time) - 1]
            .1
            .as_ref()?;
        let key = self.key(a, time, labels)?;
        Some(self.groups.entry(key).or_default())
    }

    fn add(&mut self, a: &'a Attempt<'a>) {
        self.group(a, a.submit_time.or(a.start_time).unwrap())
            .into_iter()
            .for_each(|group| group.submitted.push(a));
        self.group(a, a.end_time)
            .into_iter()
            .for_each(|group| group.ended.push(a));
        let Some(start) = a.start_time else { return };
        self.group(a, start)
            .into_iter()
            .for_each(|group| group.started.push(a));
        let (run, mut from) = (a.run_seconds().unwrap(), start);
        while from < a.end_time && run > 0 {
            let to = self.cuts[self.cuts.partition_point(|cut| cut.0 <= from)]
                .0
                .min(a.end_time);
            let seconds = (to - from) as f64 * run as f64 / (a.end_time - start) as f64;
            self.group(a, from)
                .into_iter()
                .for_each(|group| group.ran.push((a, from, seconds)));
            from = to;
        }
    }
}

fn sum(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.reduce(|a, b| a + b)
}

fn ratio(pairs: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    pairs
        .reduce(|a, b| (a.0 + b.0, a.1 + b.1))
        .filter(|total| total.1 > 0.0)
        .map(|total| total.0 / total.1)
}

fn statistic(kind: &str, values: impl Iterator<Item = i64>) -> Option<f64> {
    let mut values: Vec<f64> = values.map(|value| value as f64).collect();
    values.sort_by(f64::total_cmp);
    match kind {
        "min" => values.first().copied(),
        "max" => values.last().copied(),
        "hours" => Some(sum(values.into_iter())? / 3600.0),
        "mean" => ratio(values.into_iter().map(|value| (value, 1.0))),
        _ => values
            .get(
                (values.len() * kind[1..].parse::<usize>().unwrap())
                    .div_ceil(100)
                    .checked_sub(1)?,
            )
            .copied(),
    }
}

impl Group<'_> {
    /// Whether an attempt was submitted, ran or ended here.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt<'_>> {
        self.submitted
            .iter()
            .chain(&self.ended)
            .copied()
            .chain(self.ran.iter().map(|piece| piece.0))
    }

    pub fn measure(&self, name: &str, site: &Site) -> Option<f64> {
        let one = |yes: bool| f64::from(u8::from(yes));
        let run = |a: &Attempt| a.run_seconds().unwrap() as f64;
        let started = || self.started.iter();
        let last = || {
            self.ended
                .iter()
                .filter(|a| a.ending != Ending::Open && !a.followed)
        };
        let finished = || {
            self.ended
                .iter()
                .filter(|a| a.ending != Ending::Open && a.start_time.is_some())
        };
        let hours = |rate: &dyn Fn(&Attempt, i64) -> Option<f64>| {
            sum(self
                .ran
                .iter()
                .filter_map(|&(a, time, seconds)| Some(rate(a, time)? * seconds / 3600.0)))
        };
        let recorded = |rate: &dyn Fn(&Attempt) -> Option<f64>| {
            hours(&|a, _| rate(a)).or(self.ran.is_empty().then_some(0.0))
        };
        let weighted = |rates: &dyn Fn(&Attempt) -> Option<(f64, f64)>| {
            ratio(self.ran.iter().filter_map(|&(a, _, seconds)| {
                rates(a).map(|(top, all)| (top * seconds, all * seconds))
            }))
        };
        let distinct = |name: &str| {
            let values: BTreeSet<_> = self
                .ran
                .iter()
                .map(|piece| attribute(name, piece.0, piece.1, site))
                .collect();
            Some(values.iter().filter(|value| !value.is_empty()).count() as f64)
        };
        let busy = |ms: Option<u64>, a: &Attempt| Some(ms? as f64 / 1000.0 / run(a));
        let gpus = |a: &Attempt| Some(f64::from(a.milli_gpus?) / 1000.0);
        let waited = |part: fn(spulse_history::Waited) -> u32| {
            statistic(
                "mean",
                started().filter_map(|a| Some(part(a.waited?).into())),
            )
        };
        let known = |a: &Attempt, time| installed(site, a.cluster, Condition::Installed, time);
        let used = hours(&|a, time| known(a, time).map(|_| a.cpus.into()));
        let [all, down, stopped] = self.capacity[0].map(|seconds| seconds / 3600.0);
        let [all_gpus, down_gpus, stopped_gpus] = self.capacity[1].map(|seconds| seconds / 3600.0);
        let offered = |value: f64| Some(value).filter(|_| all > 0.0);
        let share = |part: f64, whole: f64| (whole > 1e-6).then_some(part / whole);
        match name {
            "jobs_submitted" => Some(self.submitted.iter().filter(|a| !a.continues).count() as f64),
            "jobs_started" => Some(started().filter(|a| !a.continues).count() as f64),
            "jobs_ended" => Some(last().count() as f64),
            "attempts" => Some(started().count() as f64),
            "success_rate" => ratio(
                last()
                    .filter(|a| !a.state.is_empty())
                    .map(|a| (one(a.state == "COMPLETED" && a.exit_code == 0), 1.0)),
            ),
            "cpu_hours" => recorded(&|a| Some(a.cpus.into())),
            "wall_hours" => recorded(&|_| Some(1.0)),
            "gpu_hours" => recorded(&gpus),
            "node_hours" => recorded(&|a| (a.nodes > 0).then_some(a.nodes.into())),
            "mem_gb_hours" => recorded(&|a| Some(a.memory_mib? as f64 / 1024.0)),
            "billing_hours" => recorded(&|a| a.billing.map(f64::from)),
            "wait_held_mean" => waited(|w| w.held),
            "wait_dependency_mean" => waited(|w| w.dependency),
            "wait_limit_mean" => waited(|w| w.limit),
            "wait_priority_mean" => waited(|w| w.priority),
            "wait_resources_mean" => waited(|w| w.resources),
            "expansion_factor" => weighted(&|a| {
                let nodes = f64::from(a.nodes.max(1));
                Some(((wait(a)? as f64 + run(a)) / run(a) * nodes, nodes))
            }),
            "active_users" => distinct("user"),
            "active_accounts" => distinct("account"),
            "cpu_efficiency" => weighted(&|a| Some((busy(a.used.cpu_ms, a)?, a.cpus.into()))),
            "mem_efficiency" => weighted(&|a| {
                Some((
                    a.used.peak_memory_mib? as f64,
                    a.memory_mib.filter(|m| *m > 0)? as f64,
                ))
            }),
            "gpu_efficiency" => {
                weighted(&|a| Some((busy(a.used.gpu_ms, a)?, gpus(a).filter(|gpus| *gpus > 0.0)?)))
            }
            "used_cpu_hours" => hours(&|a, _| busy(a.used.cpu_ms, a)),
            "wasted_cpu_hours" => {
                hours(&|a, _| Some((f64::from(a.cpus) - busy(a.used.cpu_ms, a)?).max(0.0)))
            }
            "walltime_accuracy" => {
                ratio(finished().filter_map(|a| {
                    Some((run(a), a.time_limit_seconds.filter(|l| *l > 0)?.into()))
                }))
            }
            "backfill_share" => ratio(started().filter_map(|a| Some((one(a.backfilled?), 1.0)))),
            "backfill_cpu_share" => {
                weighted(&|a| Some((one(a.backfilled?) * f64::from(a.cpus), a.cpus.into())))
            }
            "cost" => hours(&|a, time| {
                let parts = charges(site, a, time)?;
                let known = parts.into_iter().flatten().reduce(|sum, part| sum + part)?;
                Some(known * one(a.state != "NODE_FAIL"))
            }),
            "unpriced_cpu_hours" => hours(&|a, time| {
                let is_whole = charges(site, a, time).is_some_and(|parts| !parts.contains(&None));
                (!is_whole && a.state != "NODE_FAIL").then_some(a.cpus.into())
            })
            .or(Some(0.0)),
            "utilization" => share(used.unwrap_or(0.0), all - down - stopped),
            "utilization_installed" => share(used.unwrap_or(0.0), all),
            "availability" => share(all - down - stopped, all - stopped),
            "gpu_availability" => {
                share(all_gpus - down_gpus - stopped_gpus, all_gpus - stopped_gpus)
            }
            "gpu_utilization" => {
                let held =
                    hours(&|a, time| known(a, time).and(gpus(a))).or(used.is_none().then_some(0.0));
                share(held?, all_gpus - down_gpus - stopped_gpus)
            }
            "capacity_hours" => offered(all),
            "down_hours" => offered(down),
            "maintenance_hours" => offered(stopped),
            "idle_hours" => offered((all - down - stopped - used.unwrap_or(0.0)).max(0.0)),
            "planned_hours" | "reserved_idle_hours" | "powered_down_hours" | "unobserved_hours" => {
                offered(0.0)
            }
            _ => match name.rsplit_once('_').unwrap() {
                ("new", names) => Some(
                    self.new
                        .get(&names[..names.len() - 1])
                        .copied()
                        .unwrap_or(0.0),
                ),
                ("wait", kind) => statistic(kind, started().filter_map(|a| wait(a))),
                ("eligible_wait", kind) => statistic(
                    kind,
                    started().filter_map(|a| {
                        wait(a).and(Some((a.start_time? - a.eligible_time?).max(0)))
                    }),
                ),
                ("runtime", kind) => statistic(kind, finished().filter_map(|a| a.run_seconds())),
                ("cpus", kind) => statistic(kind, finished().map(|a| a.cpus.into())),
                _ => panic!("no measure {name}"),
            },
        }
    }
}
