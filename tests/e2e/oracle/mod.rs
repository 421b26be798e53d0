//! The standard metrics as Slurm's own commands give them, for comparison with ours.

mod sdiag;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use spulse_tests::{Cluster, Labels, Metrics, eventually};

pub use sdiag::assert_statistics_agree;

/// Values by family and labels.
#[derive(Default)]
pub struct Series(BTreeMap<(String, BTreeMap<String, String>), f64>);

impl Series {
    fn add(&mut self, name: &str, labels: Labels, value: f64) {
        let labels = labels
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect();
        *self.0.entry((name.into(), labels)).or_default() += value;
    }

    /// Our series of these families. Each must be a gauge, appear once, and name the cluster.
    fn ours(metrics: &Metrics, families: &BTreeSet<String>) -> Self {
        let mut series = Self::default();
        for sample in metrics
            .samples
            .iter()
            .filter(|sample| families.contains(&sample.name))
        {
            let mut labels = sample.labels.clone();
            assert_eq!(
                labels.remove("cluster").as_deref(),
                Some("test"),
                "{sample:?}"
            );
            assert_eq!(metrics.types[&sample.name], "gauge", "{sample:?}");
            let earlier = series.0.insert((sample.name.clone(), labels), sample.value);
            assert_eq!(earlier, None, "{sample:?} appears twice");
        }
        series
    }
}

/// The names of the standard set.
pub fn standard_families() -> BTreeSet<String> {
    state::families()
        .into_iter()
        .chain(sdiag::families())
        .collect()
}

/// Waits until every standard family about jobs, nodes, reservations and fair share equals what
/// squeue, sinfo, scontrol and sshare say, and returns that scrape.
#[track_caller]
pub fn assert_state_agrees(c: &Cluster) -> Metrics {
    eventually("/metrics to agree with Slurm", || {
        let metrics = c.metrics();
        let ours = Series::ours(&metrics, &state::families()).0;
        let theirs = state::read(c).0;
        let mut differences = String::new();
        for key in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
            let same = match (ours.get(key), theirs.get(key)) {
                // sshare prints six decimals.
                (Some(ours), Some(theirs)) => (ours - theirs).abs() < 1e-6,
                // A user with no jobs in some state may have a zero there, or no series.
                (Some(0.0), None) => key.1.contains_key("user"),
                _ => false,
            };
            if !same {
                differences += &format!(
                    "\n{key:?}: ours {:?}, Slurm's {:?}",
                    ours.get(key),
                    theirs.get(key)
                );
            }
        }
        if differences.is_empty() {
            Ok(metrics)
        } else {
            Err(differences)
        }
    })
}

/// The lines that a command prints, each cut at `|` into `N` fields.
pub fn rows<const N: usize>(c: &Cluster, line: &str) -> Vec<[String; N]> {
    let split = |row: &str| {
        let fields: Vec<_> = row.split('|').map(String::from).take(N).collect();
        fields
            .try_into()
            .unwrap_or_else(|_| panic!("`{line}` printed {row:?}"))
    };
    c.run(line).lines().map(split).collect()
}

/// A comma-separated list in the order that labels have it.
pub fn sorted(list: &str) -> String {
    let words: BTreeSet<_> = list
        .split(',')
        .map(|word| word.trim_end_matches('*'))
        .collect();
    Vec::from_iter(words).join(",")
}

#[track_caller]
fn number(text: &str) -> f64 {
    text.trim()
        .parse()
        .unwrap_or_else(|_| panic!("{text:?} is not a number"))
}

/// `prefix` joined to each of the words.
fn names(prefix: &str, words: &str) -> Vec<String> {
    words
        .split_whitespace()
        .map(|word| format!("{prefix}{word}"))
        .collect()
}
