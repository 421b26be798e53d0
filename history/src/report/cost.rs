//! Each attempt's price for an hour.

use crate::{
    Error, Result, Site,
    columns::{Col, Cursor, MISSING, Quantity, Reader, VECTOR, is_known},
    site::Price,
};

type Rate = fn(&Price) -> f64;

/// The prices that apply to one block at one time.
pub struct Tariff<'a> {
    /// The first that matches a row holds.
    prices: Vec<&'a Price>,
    /// For each partition, QOS and GPU type, a bit for each price that it matches.
    matches: [Vec<u128>; 3],
    /// For each state.
    charged: Vec<bool>,
}

impl<'a> Tariff<'a> {
    pub fn new(site: &'a Site, reader: &Reader, time: i64) -> Result<Self> {
        let matches = |condition: &str, value: &str| condition.is_empty() || condition == value;
        let applies = |p: &&Price| {
            matches(&p.cluster, &reader.block.cluster)
                && (p.period.from..p.period.to).contains(&time)
        };
        let mut prices: Vec<_> = site.prices.iter().filter(applies).collect();
        prices.sort_by_key(|p| {
            (
                [&p.cluster, &p.partition, &p.qos, &p.gpu_type]
                    .iter()
                    .filter(|c| c.is_empty())
                    .count(),
                -p.period.from,
            )
        });
        if prices.len() > 128 {
            return Err(Error::Invalid(
                "more than 128 prices apply at once; give the old ones a `to` date".into(),
            ));
        }
        let bits = |col: Col, condition: fn(&Price) -> &str| -> Result<Vec<u128>> {
            let bits = |name| {
                prices.iter().rev().fold(0, |bits, p| {
                    bits << 1 | u128::from(matches(condition(p), name))
                })
            };
            Ok(reader
                .names(col as usize)?
                .iter()
                .map(bits)
                .collect::<Vec<_>>())
        };
        let matches = [
            bits(Col::Partition, |p| &p.partition)?,
            bits(Col::Qos, |p| &p.qos)?,
            bits(Col::GpuType, |p| &p.gpu_type)?,
        ];
        let is_charged = |state: &str| {
            !site
                .uncharged_states
                .iter()
                .any(|free| free.eq_ignore_ascii_case(state))
        };
        Ok(Self {
            charged: reader
                .names(Col::State as usize)?
                .iter()
                .map(is_charged)
                .collect(),
            prices,
            matches,
        })
    }

    pub fn fill(&self, cursor: &mut Cursor, out: &mut [f64; VECTOR]) -> Result<()> {
        let mut chosen = [0; VECTOR];
        let [partitions, qos, gpu_types] = &self.matches;
        cursor.map(
            [Col::Partition, Col::Qos, Col::GpuType],
            &mut chosen,
            |[p, q, g]| {
                (partitions[p as usize] & qos[q as usize] & gpu_types[g as usize]).trailing_zeros()
                    as u8
            },
        )?;
        let parts: [(_, Rate); 5] = [
            (Quantity::Cpus, |price| price.cpu_hour),
            (Quantity::MilliGpus, |price| price.gpu_hour / 1000.0),
            (Quantity::Nodes, |price| price.node_hour),
            (Quantity::MemoryMib, |price| price.mem_gb_hour / 1024.0),
            (Quantity::Billing, |price| price.billing_hour),
        ];
        let (mut amounts, len) = ([0.0; VECTOR], cursor.len);
        out.fill(MISSING);
        for (index, (quantity, rate)) in parts.into_iter().enumerate() {
            let rates: Vec<f64> = self.prices.iter().map(|price| rate(price)).collect();
            if index == 0 || rates.iter().any(|&rate| rate > 0.0) {
                quantity.fill(cursor, &mut amounts)?;
                for ((cost, amount), &price) in out[..len].iter_mut().zip(&amounts).zip(&chosen) {
                    *cost += rates
                        .get(price as usize)
                        .map_or(MISSING, |rate| amount * rate);
                }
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
}
