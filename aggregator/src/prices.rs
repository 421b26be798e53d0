//! `[cloud]` in the configuration: what nodes cost while they are on.

use serde::Deserialize;
use spulse_proto::ingest::{Price, Prices};

use crate::model::HostList;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudConfig {
    /// For each cluster.
    max_hourly_cost: Option<Money>,
    /// The first that applies to a node holds.
    prices: Vec<NodePrice>,
}

/// A condition that is left out holds for every node.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct NodePrice {
    cluster: Option<String>,
    nodes: Option<Nodes>,
    feature: Option<String>,
    partition: Option<String>,
    hourly: Money,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
struct Money(f64);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Nodes(String);

impl CloudConfig {
    pub fn prices_of(&self, cluster: &str) -> Prices {
        let own = self
            .prices
            .iter()
            .filter(|price| price.cluster.as_ref().is_none_or(|name| name == cluster));
        let prices = own.cloned().map(|price| Price {
            nodes: price.nodes.map(|nodes| nodes.0).unwrap_or_default(),
            feature: price.feature.unwrap_or_default(),
            partition: price.partition.unwrap_or_default(),
            hourly: price.hourly.0,
        });
        Prices {
            prices: prices.collect(),
            hourly_max: self.max_hourly_cost.map(|most| most.0),
        }
    }

    /// Says which prices can never hold, because an earlier one with another amount takes all of their nodes.
    pub fn hidden_prices(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for (index, price) in self.prices.iter().enumerate() {
            let hides = |earlier: &NodePrice| {
                earlier.takes_all_of(price) && earlier.hourly.0 != price.hourly.0
            };
            if let Some(earlier) = self.prices[..index].iter().position(hides) {
                remarks.push(format!(
                    "cloud.prices number {} never holds, because number {} comes first and takes all of its nodes",
                    index + 1,
                    earlier + 1
                ));
            }
        }
        remarks
    }
}

impl NodePrice {
    /// Whether each of its conditions is one of the other's too.
    fn takes_all_of(&self, other: &Self) -> bool {
        let mut pairs = self.conditions().into_iter().zip(other.conditions());
        pairs.all(|(own, others)| own.is_none() || own == others)
    }

    fn conditions(&self) -> [Option<&str>; 4] {
        [
            self.cluster.as_deref(),
            self.nodes.as_ref().map(|nodes| nodes.0.as_str()),
            self.feature.as_deref(),
            self.partition.as_deref(),
        ]
    }
}

impl TryFrom<f64> for Money {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        (0.0..=1e7)
            .contains(&amount)
            .then_some(Money(amount))
            .ok_or("an amount lies between 0 and 10,000,000")
    }
}

impl TryFrom<String> for Nodes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse::<HostList>().map(|_| Nodes(text))
    }
}
