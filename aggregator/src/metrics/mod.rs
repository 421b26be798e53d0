//! `/metrics`. Each family is declared once, in the file of its topic, and docs/metrics.md is checked against that.

mod accounts;
mod blocked;
mod elastic;
mod exposition;
mod jobs;
mod nodes;
mod own;
mod queue;
mod scheduler;
#[cfg(test)]
mod tests;
mod usage;

use std::{collections::BTreeMap, sync::OnceLock};

use exposition::Exposition;
use spulse_proto::v1::{Backfill, PartitionStatus, Scheduler};

use crate::query::{self, Query, Reach, Sight, Viewer};

/// One cluster, with the answers that several families share.
struct Scrape {
    sight: Sight,
    /// Whether series may name users, accounts and nodes.
    by_user: bool,
    by_account: bool,
    by_node: bool,
    scheduler: Option<Scheduler>,
    backfill: Option<Backfill>,
    partitions: OnceLock<Vec<PartitionStatus>>,
}

/// The text for Prometheus.
pub fn render(query: &Query, viewer: &Viewer) -> query::Result<String> {
    let settings = &query.config().metrics;
    let scrape = |sight: Sight| Scrape {
        by_user: settings.per_user && sight.access.jobs != Reach::Totals,
        by_account: sight.access.jobs != Reach::Totals,
        by_node: settings.per_node && sight.access.nodes.0,
        scheduler: sight.scheduler(),
        backfill: sight.backfill(),
        partitions: OnceLock::new(),
        sight,
    };
    let scrapes: Vec<_> = query
        .sights(viewer, None)?
        .into_iter()
        .map(scrape)
        .collect();
    let (mut first, mut second) = (Exposition::new(&scrapes), Exposition::new(&scrapes));
    std::thread::scope(|scope| {
        scope.spawn(|| declare_second_half(&mut second, Some(query)));
        declare_first_half(&mut first);
    });
    Ok(first.finish() + &second.finish())
}

/// On a large cluster the halves take about equally long, this one for the nodes and the other for the queue.
fn declare_first_half(out: &mut Exposition) {
    queue::standard(out);
    nodes::standard(out);
    scheduler::standard(out);
    accounts::standard(out);
    jobs::throughput(out);
    jobs::waiting(out);
    queue::partitions(out);
}

fn declare_second_half(out: &mut Exposition, query: Option<&Query>) {
    blocked::partitions(out);
    accounts::usage(out);
    scheduler::counters(out);
    nodes::details(out);
    elastic::nodes(out);
    usage::load(out);
    own::plugin(out);
    own::daemon(out, query);
}

impl Scrape {
    fn partitions(&self) -> &[PartitionStatus] {
        self.partitions.get_or_init(|| self.sight.partitions())
    }

    /// Whether the viewer may learn no value of this label.
    fn hides(&self, label: &str) -> bool {
        let access = &self.sight.access;
        let names_people = ["user", "users", "account", "qos", "reservation_name"].contains(&label);
        (names_people && access.jobs == Reach::Totals)
            || (label == "partition" && !access.partition_names.0)
    }

    /// The name, or nothing where partitions must not be named.
    fn partition<'a>(&self, name: &'a str) -> &'a str {
        if self.sight.access.partition_names.0 {
            name
        } else {
            ""
        }
    }

    /// The name, or nothing where that account's usage must not be told from the others'.
    fn account<'a>(&self, name: &'a str) -> &'a str {
        if self.sight.access.usage.shows_account(name) {
            name
        } else {
            ""
        }
    }
}

/// Sums values that share their labels.
fn sum<Labels: Ord>(series: impl IntoIterator<Item = (Labels, u64)>) -> BTreeMap<Labels, u64> {
    let mut sums = BTreeMap::new();
    series
        .into_iter()
        .for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
    sums
}
