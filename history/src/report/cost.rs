//! What attempts cost, and what of their usage the site's prices leave out.
//!
//! A [`Tariff`] matches the prices with one block's dictionaries once, so that finding a row's price takes three
//! look-ups. Usage is unpriced if no price matches it, or if its price charges for something that its record lacks.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{Access, History};
use crate::{
    Error, Period, Result, Site,
    columns::{Col, Cursor, MISSING, Quantity, Reader, VECTOR, is_known},
    prices::{CONDITION_NAMES, describe_ties},
    site::Price,
    state,
};

/// A set of a tariff's prices, with a bit for each.
type PriceSet = u128;

/// Something that a price can charge for.
struct Resource {
    quantity: Quantity,
    /// It is 0 in a row that does not record the resource.
    column: Col,
    /// Money for an hour of one unit of the quantity.
    rate: fn(&Price) -> f64,
}

const RESOURCES: [Resource; 5] = [
    Resource {
        quantity: Quantity::Cpus,
        column: Col::Cpus,
        rate: |price| price.cpu_hour,
    },
    Resource {
        quantity: Quantity::MilliGpus,
        column: Col::MilliGpus,
        rate: |price| price.gpu_hour / 1000.0,
    },
    Resource {
        quantity: Quantity::Nodes,
        column: Col::Nodes,
        rate: |price| price.node_hour,
    },
    Resource {
        quantity: Quantity::MemoryMib,
        column: Col::Memory,
        rate: |price| price.mem_gb_hour / 1024.0,
    },
    Resource {
        quantity: Quantity::Billing,
        column: Col::Billing,
        rate: |price| price.billing_hour,
    },
];

/// The columns that [`Price::conditions`] are compared with.
const CONDITION_COLUMNS: [Col; 4] = [Col::Cluster, Col::Partition, Col::Qos, Col::GpuType];

/// The prices that apply to one block at one time.
pub struct Tariff<'a> {
    /// By falling rank, so the first that matches a row holds.
    prices: Vec<&'a Price>,
    /// For each partition, QOS and GPU type, the prices that it matches.
    matches: [Vec<PriceSet>; 3],
    /// For each state.
    charged: Vec<bool>,
    /// It is certain, without a look at the rows, that none of the block's usage is unpriced.
    pub leaves_nothing_out: bool,
}

impl<'a> Tariff<'a> {
    pub fn new(site: &'a Site, reader: &Reader, time: i64) -> Result<Self> {
        let block = reader.block;
        let matches = |condition: &str, value: &str| condition.is_empty() || condition == value;
        let applies = |price: &&Price| {
            matches(&price.cluster, &block.cluster)
                && (price.period.from..price.period.to).contains(&time)
        };
        let mut prices: Vec<_> = site.prices.iter().filter(applies).collect();
        prices.sort_by_key(|price| Reverse(price.rank()));
        if prices.len() > PriceSet::BITS as usize {
            return Err(Error::Invalid(
                "more than 128 prices apply at once; give the old ones a `to` date".into(),
            ));
        }

        let mut sets: [Vec<PriceSet>; 3] = Default::default();
        // The sets of prices that a row of this block may match, by the conditions looked at so far.
        let mut possible = BTreeSet::from([PriceSet::MAX]);
        for (condition, sets) in (1..).zip(&mut sets) {
            let column = CONDITION_COLUMNS[condition];
            let matching = |name: &str| {
                prices.iter().rev().fold(0, |set, price| {
                    set << 1 | PriceSet::from(matches(price.conditions()[condition], name))
                })
            };
            *sets = reader
                .names(column as usize)?
                .iter()
                .map(matching)
                .collect();
            // Every dictionary begins with the empty name, whether or not a row has it.
            let least_code = block.range(column).0 as usize;
            let in_use: BTreeSet<_> = sets.iter().skip(least_code).collect();
            possible = possible
                .iter()
                .flat_map(|so_far| in_use.iter().map(move |set| so_far & *set))
                .collect();
        }
        let may_lack_a_resource = RESOURCES.iter().any(|resource| {
            block.range(resource.column).0 == 0
                && prices.iter().any(|price| (resource.rate)(price) > 0.0)
        });

        let uncharged: Vec<String> = site
            .uncharged_states
            .iter()
            .map(|typed| state::as_stored(typed))
            .collect();
        let is_charged = |state: &str| {
            !uncharged
                .iter()
                .any(|free| free.eq_ignore_ascii_case(state))
        };
        Ok(Self {
            charged: reader
                .names(Col::State as usize)?
                .iter()
                .map(is_charged)
                .collect(),
            leaves_nothing_out: !possible.contains(&0) && !may_lack_a_resource,
            prices,
            matches: sets,
        })
    }

    /// Each row's cost for an hour, or [`MISSING`] where there is no price for anything that it records.
    pub fn fill_cost(&self, cursor: &mut Cursor, out: &mut [f64; VECTOR]) -> Result<()> {
        let chosen = self.choose(cursor)?;
        let (mut amounts, len) = ([0.0; VECTOR], cursor.len);
        out.fill(MISSING);
        for resource in &RESOURCES {
            let rates: Vec<f64> = self
                .prices
                .iter()
                .map(|price| rate_of(price, resource))
                .collect();
            if !rates.iter().copied().any(is_known) {
                continue;
            }
            resource.quantity.fill(cursor, &mut amounts)?;
            for ((cost, &amount), &price) in out[..len].iter_mut().zip(&amounts).zip(&chosen) {
                let rate = rates.get(price as usize).copied().unwrap_or(MISSING);
                // The product of two missing values would be a true 0, so the amount alone decides that case.
                *cost += if is_known(amount) {
                    amount * rate
                } else {
                    MISSING
                };
            }
        }
        let [states] = cursor.columns([Col::State])?;
        for (cost, &state) in out[..len].iter_mut().zip(states) {
            if is_known(*cost) && !self.charged[state as usize] {
                *cost = 0.0;
            }
        }
        Ok(())
    }

    /// The CPUs of each row that the cost leaves out, wholly or in part, and [`MISSING`] for the other rows.
    pub fn fill_unpriced(&self, cursor: &mut Cursor, out: &mut [f64; VECTOR]) -> Result<()> {
        let chosen = self.choose(cursor)?;
        let len = cursor.len;
        let mut is_unpriced = chosen.map(|price| price as usize >= self.prices.len());
        for resource in &RESOURCES {
            let charges: Vec<bool> = self
                .prices
                .iter()
                .map(|price| (resource.rate)(price) > 0.0)
                .collect();
            if !charges.contains(&true) {
                continue;
            }
            resource.quantity.fill(cursor, out)?;
            for ((is_unpriced, &amount), &price) in
                is_unpriced[..len].iter_mut().zip(&*out).zip(&chosen)
            {
                *is_unpriced |= !is_known(amount) && charges.get(price as usize) == Some(&true);
            }
        }
        Quantity::Cpus.fill(cursor, out)?;
        let [states] = cursor.columns([Col::State])?;
        for ((cpus, is_unpriced), &state) in out[..len].iter_mut().zip(is_unpriced).zip(states) {
            if !is_unpriced || !self.charged[state as usize] {
                *cpus = MISSING;
            }
        }
        Ok(())
    }

    /// Each row's place in `prices`, which is past their end if none matches.
    fn choose(&self, cursor: &mut Cursor) -> Result<[u8; VECTOR]> {
        let mut chosen = [0; VECTOR];
        let [partitions, qos, gpu_types] = &self.matches;
        cursor.map(
            [Col::Partition, Col::Qos, Col::GpuType],
            &mut chosen,
            |[p, q, g]| {
                let matching = partitions[p as usize] & qos[q as usize] & gpu_types[g as usize];
                matching.trailing_zeros() as u8
            },
        )?;
        Ok(chosen)
    }
}

/// [`MISSING`] if the price does not charge for the resource. A price that charges for nothing makes CPUs cost a true 0.
fn rate_of(price: &Price, resource: &Resource) -> f64 {
    let rate = (resource.rate)(price);
    let is_free = || RESOURCES.iter().all(|any| (any.rate)(price) == 0.0);
    if rate > 0.0 || resource.quantity == Quantity::Cpus && is_free() {
        rate
    } else {
        MISSING
    }
}

impl History<'_> {
    /// Says which prices tie, if any do. No report then gives a cost.
    pub fn price_ties(&self) -> Option<String> {
        describe_ties(&self.site.prices, self.may_see_names())
    }

    /// A remark on each price of that period which names something that no job has. Such a name is usually misspelt,
    /// and the jobs that it was meant for then get a more general price, or none.
    pub(super) fn unused_prices(&self, period: Period) -> Result<Vec<String>> {
        let until_now = period.within(Period {
            from: 0,
            to: self.now + 1,
        });
        let in_force: Vec<(usize, &Price)> = (1..)
            .zip(&self.site.prices)
            .filter(|(_, price)| !price.period.within(until_now).is_empty())
            .collect();
        let mut remarks = Vec::new();
        for (condition, key) in CONDITION_NAMES.into_iter().enumerate() {
            let names = in_force
                .iter()
                .map(|(_, price)| price.conditions()[condition]);
            let names = names.filter(|name| !name.is_empty()).collect();
            let unused = self.unused_names(CONDITION_COLUMNS[condition], names)?;
            for (number, price) in &in_force {
                let name = price.conditions()[condition];
                if !unused.contains(name) {
                    continue;
                }
                let what = if self.may_see_names() {
                    format!("{key} {name:?}")
                } else {
                    format!("its {key}")
                };
                remarks.push(format!(
                    "reports.price number {number} applies to no job, because none has {what}; is that misspelt?"
                ));
            }
        }
        Ok(remarks)
    }

    /// Whether the viewer may see the names in the price list, which are those of partitions and QOSs.
    fn may_see_names(&self) -> bool {
        let is_open = |cluster: &str| {
            (self.access)(cluster) == Access::Everything && !(self.hides_partitions)(cluster)
        };
        let mut clusters = self.blocks().map(|(_, block, _)| &block.cluster).peekable();
        clusters.peek().is_some() && clusters.all(|cluster| is_open(cluster))
    }
}
