//! Which of a site's prices holds, and whether the list leaves that open.
//!
//! When several prices match a job, the most specific wins, and then the one that began last. The order of the list never
//! decides. Two prices tie if some job could match both, they rank the same, their rates differ, and no price of a higher
//! rank takes all of those jobs. A list with a tie gives no cost at all.

use crate::{Period, site::Price};

/// A long list can have thousands of ties, and the first few show what is wrong with it.
const MOST_TIES_NAMED: usize = 10;

/// The configuration's names for [`Price::conditions`].
pub(crate) const CONDITION_NAMES: [&str; 4] = ["cluster", "partition", "qos", "gpu_type"];

impl Price {
    /// Cluster, partition, QOS and GPU type. One that is empty matches everything.
    pub(crate) fn conditions(&self) -> [&str; 4] {
        [&self.cluster, &self.partition, &self.qos, &self.gpu_type]
    }

    /// Of the prices that match a job, the one with the greatest rank holds.
    pub(crate) fn rank(&self) -> (usize, i64) {
        let given = self.conditions().into_iter().filter(|c| !c.is_empty());
        (given.count(), self.period.from)
    }

    fn rates(&self) -> [f64; 5] {
        [
            self.cpu_hour,
            self.gpu_hour,
            self.node_hour,
            self.mem_gb_hour,
            self.billing_hour,
        ]
    }

    /// As in `number 2 (partition = "gpu")`, where the list's first price has `index` 0.
    fn describe(&self, index: usize, with_names: bool) -> String {
        let conditions: Vec<String> = CONDITION_NAMES
            .into_iter()
            .zip(self.conditions())
            .filter(|(_, value)| with_names && !value.is_empty())
            .map(|(key, value)| format!("{key} = {value:?}"))
            .collect();
        if conditions.is_empty() {
            format!("number {}", index + 1)
        } else {
            format!("number {} ({})", index + 1, conditions.join(", "))
        }
    }
}

/// Says which prices tie, if any do. Without `with_names` it gives only their numbers, since the name of a QOS can be private.
pub fn describe_ties(prices: &[Price], with_names: bool) -> Option<String> {
    let pairs = (0..prices.len()).flat_map(|a| (a + 1..prices.len()).map(move |b| (a, b)));
    let mut ties: Vec<String> = pairs
        .filter(|&(a, b)| is_tie(&prices[a], &prices[b], prices))
        .take(MOST_TIES_NAMED + 1)
        .map(|(a, b)| {
            let first = prices[a].describe(a, with_names);
            let second = prices[b].describe(b, with_names);
            format!("{first} ties with {second}")
        })
        .collect();
    if ties.is_empty() {
        return None;
    }
    if let Some(surplus) = ties.get_mut(MOST_TIES_NAMED) {
        *surplus = "and there are more".into();
    }
    Some(format!(
        "there is no cost, because the price list is ambiguous: reports.price {}. \
         Add a price that has the conditions of both, or change one so that no job matches the two",
        ties.join("; ")
    ))
}

fn is_tie(a: &Price, b: &Price, all: &[Price]) -> bool {
    if a.rank() != b.rank() || a.rates() == b.rates() {
        return false;
    }
    // What a job must have to match both.
    let mut job = a.conditions();
    for (value, condition) in job.iter_mut().zip(b.conditions()) {
        if value.is_empty() {
            *value = condition;
        } else if !condition.is_empty() && condition != *value {
            return false;
        }
    }
    let takes_those_jobs = |price: &&Price| {
        let mut pairs = price.conditions().into_iter().zip(job);
        price.rank() > a.rank()
            && pairs.all(|(condition, value)| condition.is_empty() || condition == value)
    };
    let settled = all
        .iter()
        .filter(takes_those_jobs)
        .map(|price| price.period);
    !covers(settled.collect(), a.period.within(b.period))
}

/// Whether the periods together hold all of `whole`.
fn covers(mut periods: Vec<Period>, whole: Period) -> bool {
    periods.sort_by_key(|period| period.from);
    let mut reached = whole.from;
    for period in periods {
        if period.from <= reached {
            reached = reached.max(period.to);
        }
    }
    reached >= whole.to
}
