//! Figures over time. No I/O.
//!
//! A sample holds only running totals: counters as they are, and levels multiplied by the time that they held. The
//! mean over any span then follows from the two samples at its ends, so a chart costs the same for a year as for an
//! hour, and old samples can be thinned without changing any mean.

mod figures;
mod readings;

use std::collections::BTreeMap;

pub use figures::{FIGURES, Figure, Split};
pub use readings::Own;
use readings::Reading;

use crate::live::Cluster;

pub const SAMPLE_SECONDS: i64 = 60;
/// Older samples are thinned to one an hour.
pub const FINE_SECONDS: i64 = 14 * 86_400;
/// A label that is gone leaves the samples after twice this long, so a reader who takes no longer strides misses none.
pub const STRIDE_SECONDS: i64 = 86_400;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Sample {
    #[prost(int64, tag = "1")]
    pub time: i64,
    /// The time of the last event before it.
    #[prost(int64, tag = "2")]
    pub state_time: i64,
    #[prost(uint64, tag = "3")]
    pub watched_seconds: u64,
    #[prost(btree_map = "string, message", tag = "4")]
    columns: BTreeMap<String, Column>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Column {
    /// By label; the cluster's own has an empty one. One that is missing is 0.
    #[prost(btree_map = "string, double", tag = "1")]
    totals: BTreeMap<String, f64>,
    /// For the labels of a level that are gone: `watched_seconds` when they went.
    #[prost(btree_map = "string, uint64", tag = "2")]
    gone: BTreeMap<String, u64>,
}

impl Sample {
    /// The sample that follows this one.
    pub fn next(&self, cluster: &Cluster, own: &Own, time: i64) -> Sample {
        let watched_seconds = cluster.elastic.totals.watched_seconds;
        let seconds = if self.time == 0 {
            0
        } else {
            watched_seconds.saturating_sub(self.watched_seconds)
        };
        let mut columns = BTreeMap::new();
        for (name, reading) in readings::read(cluster, own) {
            let column = match reading {
                Reading::Counter(totals) => Column {
                    totals,
                    ..Column::default()
                },
                Reading::Level(levels) => self
                    .columns
                    .get(name)
                    .cloned()
                    .unwrap_or_default()
                    .accrue(levels, seconds, watched_seconds),
            };
            columns.insert(name.to_owned(), column);
        }
        Sample {
            time,
            state_time: cluster.time(),
            watched_seconds,
            columns,
        }
    }

    /// How much each total of a column has risen since an earlier sample.
    pub fn rises<'a>(
        &'a self,
        earlier: &'a Sample,
        column: &str,
    ) -> impl Iterator<Item = (&'a str, f64)> + use<'a> {
        let before = earlier.columns.get(column).map(|column| &column.totals);
        self.columns
            .get(column)
            .into_iter()
            .flat_map(|column| &column.totals)
            .map(move |(label, total)| {
                (
                    &**label,
                    (total - before.and_then(|before| before.get(label)).unwrap_or(&0.0)).max(0.0),
                )
            })
    }

    pub fn rise(&self, earlier: &Sample, column: &str, label: &str) -> f64 {
        let total = |sample: &Sample| {
            sample
                .columns
                .get(column)
                .and_then(|all| all.totals.get(label).copied())
        };
        (total(self).unwrap_or(0.0) - total(earlier).unwrap_or(0.0)).max(0.0)
    }
}

impl Column {
    fn accrue(mut self, levels: BTreeMap<String, f64>, seconds: u64, watched: u64) -> Self {
        self.gone.retain(|label, _| !levels.contains_key(label));
        self.totals.retain(|label, _| {
            levels.contains_key(label)
                || watched.saturating_sub(*self.gone.entry(label.clone()).or_insert(watched))
                    <= 2 * STRIDE_SECONDS as u64
        });
        self.gone.retain(|label, _| self.totals.contains_key(label));
        levels.into_iter().for_each(|(label, level)| {
            *self.totals.entry(label).or_default() += level * seconds as f64
        });
        self
    }
}
