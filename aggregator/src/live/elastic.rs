//! Each node's life between being switched on and off, and what it costs.
//!
//! Prices reach the state as events, so that a replay charges what was charged at the time.

use std::{collections::BTreeMap, sync::Arc};

use imbl::OrdMap;
use spulse_proto::ingest::{CloudError, Notice, Prices, notice::What};

use super::{Histogram, Nodes, counters::entry};
use crate::model::{Held, HostList, Name, Node, node_flag as flag};

const ERRORS_KEPT: usize = 20;
/// A script that still hits the quota reports it again at each try.
const QUOTA_MEMORY_SECONDS: i64 = 3600;
/// Prices are summed as whole millionths, so that taking a node off undoes adding it exactly.
const MILLIONTHS: f64 = 1e6;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Elastic {
    lives: OrdMap<Name, Life>,
    /// With the nodes of each price.
    prices: Arc<(Prices, Vec<HostList>)>,
    rates: Rates,
    pub totals: Arc<ElasticTotals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Phase {
    Off = 0,
    Booting = 1,
    Idle = 2,
    Allocated = 3,
    /// On, but not up.
    Down = 4,
    Stopping = 5,
    /// Off, because it did not come up.
    Failed = 6,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Life {
    #[prost(enumeration = "Phase", tag = "1")]
    pub phase: i32,
    /// When the phase began or, for an idle node, when its last job ended.
    #[prost(int64, tag = "2")]
    pub since: i64,
    /// When it booted.
    #[prost(int64, tag = "3")]
    pub up_since: i64,
    #[prost(int64, optional, tag = "4")]
    price: Option<i64>,
    /// The provider refused to create it, so it costs nothing while Slurm waits for it.
    #[prost(bool, tag = "5")]
    refused: bool,
    #[prost(bool, tag = "6")]
    pub cloud: bool,
}

/// Sums over all lives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Rates {
    idle_nodes: i64,
    hourly: i64,
    hourly_idle: i64,
    hourly_all: i64,
    /// Nodes that would be charged for, but have no price.
    unpriced_nodes: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ElasticTotals {
    /// Time without gaps, over which the other totals have accrued.
    #[prost(uint64, tag = "1")]
    pub watched_seconds: u64,
    #[prost(uint64, tag = "2")]
    pub idle_seconds: u64,
    #[prost(double, tag = "3")]
    pub cost: f64,
    #[prost(double, tag = "4")]
    pub idle_cost: f64,
    #[prost(message, required, tag = "5")]
    pub boots: Histogram,
    #[prost(uint64, tag = "6")]
    pub boot_failures: u64,
    #[prost(btree_map = "string, uint64", tag = "7")]
    pub errors: BTreeMap<String, u64>,
    #[prost(message, repeated, tag = "8")]
    pub latest_errors: Vec<CloudError>,
    #[prost(uint32, optional, tag = "9")]
    pub quota: Option<u32>,
    /// When the quota last refused a node, unless that is known to be over.
    #[prost(int64, optional, tag = "10")]
    quota_hit_time: Option<i64>,
    /// Node-seconds that `cost` leaves out.
    #[prost(uint64, tag = "11")]
    pub unpriced_seconds: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct SavedElastic {
    #[prost(btree_map = "string, message", tag = "1")]
    lives: BTreeMap<String, Life>,
    #[prost(message, required, tag = "2")]
    prices: Prices,
    #[prost(message, required, tag = "3")]
    totals: ElasticTotals,
}

impl Phase {
    fn of(node: &Node) -> Self {
        if node.has(flag::POWERING_UP) {
            Phase::Booting
        } else if node.has(flag::POWERED_DOWN) {
            if node.is_down() && has_timed_out(node) {
                Phase::Failed
            } else {
                Phase::Off
            }
        } else if node.has(flag::POWERING_DOWN) {
            Phase::Stopping
        } else if node.held != Held::default() || node.has(flag::COMPLETING) && !node.is_down() {
            Phase::Allocated
        } else if node.is_down() || node.has(flag::NOT_RESPONDING) {
            Phase::Down
        } else {
            Phase::Idle
        }
    }

    pub fn is_alive(self) -> bool {
        matches!(self, Phase::Idle | Phase::Allocated)
    }

    pub fn name(self) -> &'static str {
        [
            "off",
            "booting",
            "idle",
            "allocated",
            "down",
            "stopping",
            "failed",
        ][self as usize]
    }
}

fn has_timed_out(node: &Node) -> bool {
    node.row.reason.starts_with(b"ResumeTimeout reached")
}

impl Life {
    pub fn hourly_price(&self) -> Option<f64> {
        self.price.map(|price| price as f64 / MILLIONTHS)
    }
}

impl Rates {
    fn add(&mut self, life: &Life, sign: i64) {
        let (phase, price) = (life.phase(), sign * life.price.unwrap_or(0));
        let charged =
            phase.is_alive() || phase == Phase::Down || phase == Phase::Booting && !life.refused;
        self.hourly_all += price;
        self.hourly += if charged { price } else { 0 };
        if charged && life.price.is_none() {
            self.unpriced_nodes += sign;
        }
        if phase == Phase::Idle {
            self.idle_nodes += sign;
            self.hourly_idle += price;
        }
    }
}

impl Elastic {
    /// By name.
    pub fn lives(&self) -> impl Iterator<Item = (&Name, &Life)> {
        self.lives.iter()
    }

    pub fn prices(&self) -> &Prices {
        &self.prices.0
    }

    /// What an hour costs now, the idle nodes' part of that, and the maximum.
    pub fn hourly(&self) -> [f64; 3] {
        let [now, idle, all] = [
            self.rates.hourly,
            self.rates.hourly_idle,
            self.rates.hourly_all,
        ]
        .map(|rate| rate as f64 / MILLIONTHS);
        [now, idle, self.prices().hourly_max.unwrap_or(all)]
    }

    /// The nodes that the cost of an hour leaves out. With no prices there is no cost to leave them out of.
    pub fn unpriced_nodes(&self) -> u32 {
        if self.prices().prices.is_empty() {
            0
        } else {
            self.rates.unpriced_nodes as u32
        }
    }

    pub fn waits_for_quota(&self, now: i64) -> bool {
        self.totals
            .quota_hit_time
            .is_some_and(|time| now - time < QUOTA_MEMORY_SECONDS)
    }

    pub(super) fn pass(&mut self, seconds: u64) {
        let ([hourly, hourly_idle, _], hours) = (self.hourly(), seconds as f64 / 3600.0);
        let unpriced_nodes = u64::from(self.unpriced_nodes());
        let totals = Arc::make_mut(&mut self.totals);
        totals.watched_seconds += seconds;
        totals.unpriced_seconds += unpriced_nodes * seconds;
        totals.idle_seconds += self.rates.idle_nodes as u64 * seconds;
        totals.cost += hourly * hours;
        totals.idle_cost += hourly_idle * hours;
    }

    pub(super) fn follow(&mut self, before: Option<&Node>, after: Option<&Node>, now: i64) {
        let Some(node) = after else {
            return before
                .into_iter()
                .for_each(|node| self.put(&node.row.name, None));
        };
        let (row, phase) = (&node.row, Phase::of(node));
        let same_row = before.is_some_and(|before| Arc::ptr_eq(&before.row, row));
        if same_row && before.map(Phase::of) == Some(phase) {
            return;
        }
        let old = self.lives.get(row.name.as_str()).copied();
        let mut life = match old {
            Some(old) if old.phase() == phase => old,
            Some(old) => Life {
                phase: phase.into(),
                since: now,
                refused: old.refused && phase == Phase::Booting,
                ..old
            },
            // Slurm's own times tell of what came before.
            None if phase == Phase::Idle && row.last_busy_time > 0 => Life {
                phase: phase.into(),
                ..Life::default()
            },
            None => Life {
                phase: phase.into(),
                since: now,
                ..Life::default()
            },
        };
        match old.map(|old| (old.phase(), old.since)) {
            Some((Phase::Booting, asked)) if phase.is_alive() => {
                let totals = Arc::make_mut(&mut self.totals);
                totals.boots.add((now - asked).max(0) as u64);
                totals.quota_hit_time.take_if(|hit| *hit < asked);
                life.up_since = asked;
            }
            Some((Phase::Off | Phase::Stopping | Phase::Failed, _)) if phase.is_alive() => {
                life.up_since = now
            }
            _ if phase.is_alive() && life.up_since == 0 && row.boot_time == 0 => {
                life.up_since = now
            }
            _ => {}
        }
        // The time tells a second failure from the first, if no sweep saw the node between them.
        let failed_anew =
            |before: &Node| !has_timed_out(before) || before.row.reason_time != row.reason_time;
        if has_timed_out(node) && before.is_some_and(failed_anew) {
            Arc::make_mut(&mut self.totals).boot_failures += 1;
        }
        life.up_since = life.up_since.max(row.boot_time.min(now));
        if phase == Phase::Idle {
            life.since = life
                .since
                .max(row.last_busy_time.min(now))
                .max(life.up_since);
        }
        if !same_row {
            (life.price, life.cloud) = (self.price_of(node), node.has(flag::CLOUD));
        }
        if old != Some(life) {
            self.put(&row.name, Some(life));
        }
    }

    pub(super) fn note(&mut self, notice: Notice, nodes: &Nodes) {
        match notice.what {
            Some(What::Prices(prices)) => {
                self.set_prices(prices);
                for node in nodes.iter() {
                    let life = self.lives.get(node.row.name.as_str());
                    self.put(
                        &node.row.name,
                        life.map(|life| Life {
                            price: self.price_of(node),
                            ..*life
                        }),
                    );
                }
            }
            Some(What::Quota(quota)) => {
                let totals = Arc::make_mut(&mut self.totals);
                if totals
                    .quota
                    .replace(quota)
                    .is_some_and(|before| before < quota)
                {
                    totals.quota_hit_time = None;
                }
            }
            Some(What::Error(error)) => self.note_error(error),
            None => {}
        }
    }

    fn note_error(&mut self, error: CloudError) {
        if error.operation == "create" {
            let named = HostList::lenient(&error.nodes);
            for (name, life) in self.lives.clone() {
                // The script can be quicker than the sweep that finds the node booting.
                if matches!(life.phase(), Phase::Booting | Phase::Off) && named.contains(&name) {
                    self.put(
                        &name,
                        Some(Life {
                            refused: true,
                            ..life
                        }),
                    );
                }
            }
        }
        let totals = Arc::make_mut(&mut self.totals);
        *entry(&mut totals.errors, &error.operation) += 1;
        if error.quota {
            totals.quota_hit_time = Some(error.time);
        }
        if totals.latest_errors.len() == ERRORS_KEPT {
            totals.latest_errors.remove(0);
        }
        totals.latest_errors.push(error);
    }

    fn set_prices(&mut self, prices: Prices) {
        let nodes = prices
            .prices
            .iter()
            .map(|price| HostList::lenient(&price.nodes))
            .collect();
        self.prices = Arc::new((prices, nodes));
    }

    /// The first price that applies.
    fn price_of(&self, node: &Node) -> Option<i64> {
        let has = |wanted: &String, own: &[String]| wanted.is_empty() || own.contains(wanted);
        let (price, _) =
            self.prices
                .0
                .prices
                .iter()
                .zip(&self.prices.1)
                .find(|(price, nodes)| {
                    nodes.admits(&node.row.name)
                        && has(&price.feature, &node.row.available_features)
                        && has(&price.partition, &node.row.partitions)
                })?;
        Some((price.hourly.clamp(0.0, 1e7) * MILLIONTHS).round() as i64)
    }

    fn put(&mut self, name: &str, life: Option<Life>) {
        let before = match life {
            Some(life) => self.lives.insert(Name::new(name), life),
            None => self.lives.remove(name),
        };
        before.inspect(|life| self.rates.add(life, -1));
        life.inspect(|life| self.rates.add(life, 1));
    }

    pub(super) fn save(&self) -> SavedElastic {
        let lives = self
            .lives
            .iter()
            .map(|(name, life)| (name.to_string(), *life))
            .collect();
        SavedElastic {
            lives,
            prices: self.prices().clone(),
            totals: (*self.totals).clone(),
        }
    }

    pub(super) fn restore(saved: SavedElastic) -> Self {
        let mut elastic = Elastic {
            totals: Arc::new(saved.totals),
            ..Elastic::default()
        };
        elastic.set_prices(saved.prices);
        saved
            .lives
            .into_iter()
            .for_each(|(name, life)| elastic.put(&name, Some(life)));
        elastic
    }
}
