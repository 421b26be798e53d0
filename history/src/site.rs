//! What a site says about itself. It is applied when a report runs, so a change needs no new import.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::tz::TimeZone;
use regex::{RegexSet, RegexSetBuilder};

use crate::{Error, Interval, Period, Result};

#[derive(Clone, Debug)]
pub struct Site {
    pub zone: TimeZone,
    /// A level named like a built-in dimension takes its place.
    pub levels: Vec<Arc<Level>>,
    pub application: Application,
    pub prices: Vec<Price>,
    /// Attempts that ended in these states cost nothing.
    pub uncharged_states: Vec<String>,
    /// Capacity and outages, for times when no controller was watched.
    /// The `node` of capacity is empty, or a host list of its nodes.
    pub intervals: Vec<Interval>,
    /// Each of those host lists by its text, ready to be matched.
    pub host_lists: HashMap<String, Arc<dyn Hosts>>,
    pub maintenance: Vec<Maintenance>,
}

/// A set of nodes' names.
pub trait Hosts: std::fmt::Debug + Send + Sync {
    fn contains(&self, node: &str) -> bool;
}

impl Default for Site {
    fn default() -> Self {
        Self {
            zone: TimeZone::UTC,
            levels: Vec::new(),
            application: Application::default(),
            prices: Vec::new(),
            uncharged_states: Vec::new(),
            intervals: Vec::new(),
            host_lists: HashMap::default(),
            maintenance: Vec::new(),
        }
    }
}

/// One level of a hierarchy: a dimension whose values follow from those of a field.
#[derive(Clone, Debug, Default)]
pub struct Level {
    pub name: String,
    /// A built-in dimension, such as `account` or `user`.
    pub field: String,
    /// A value with no place stands for itself, instead of for nothing.
    pub keeps_others: bool,
    pub places: HashMap<String, Vec<Place>>,
}

#[derive(Clone, Debug)]
pub struct Place {
    /// Empty for every cluster.
    pub cluster: String,
    pub period: Period,
    pub name: String,
}

impl Level {
    /// Of several places that apply, the one that began last.
    pub(crate) fn place<'a>(&'a self, value: &'a str, cluster: &str, time: i64) -> &'a str {
        let applies = |place: &&Place| {
            (place.cluster.is_empty() || place.cluster == cluster)
                && (place.period.from..place.period.to).contains(&time)
        };
        let place = self
            .places
            .get(value)
            .into_iter()
            .flatten()
            .filter(applies)
            .max_by_key(|place| place.period.from);
        place.map_or(if self.keeps_others { value } else { "" }, |place| {
            &place.name
        })
    }
}

/// Where the `application` dimension comes from.
#[derive(Clone, Debug)]
pub struct Application {
    pub(crate) field: String,
    names: Vec<String>,
    patterns: RegexSet,
}

impl Default for Application {
    fn default() -> Self {
        Self {
            field: "name".into(),
            names: Vec::new(),
            patterns: RegexSet::empty(),
        }
    }
}

impl Application {
    /// Takes pairs of a name and a regular expression, which ignores case. With none, the field's value is the name.
    pub fn new(field: &str, patterns: Vec<(String, String)>) -> Result<Self> {
        let (names, patterns): (Vec<_>, Vec<_>) = patterns.into_iter().unzip();
        let patterns = RegexSetBuilder::new(patterns)
            .case_insensitive(true)
            .build();
        Ok(Self {
            field: field.into(),
            names,
            patterns: patterns.map_err(|error| Error::Invalid(error.to_string()))?,
        })
    }

    pub(crate) fn has_patterns(&self) -> bool {
        !self.names.is_empty()
    }

    pub(crate) fn name(&self, value: &str) -> &str {
        self.patterns
            .matches(value)
            .iter()
            .next()
            .map_or("other", |index| &self.names[index])
    }
}

/// Money for each hour of a resource. Of the prices that apply, the one with the most conditions holds,
/// and then the one that began last; if two still tie, there is no cost. A condition that is empty matches everything.
#[derive(Clone, Debug)]
pub struct Price {
    pub period: Period,
    pub cluster: String,
    pub partition: String,
    pub qos: String,
    pub gpu_type: String,
    pub cpu_hour: f64,
    pub gpu_hour: f64,
    pub node_hour: f64,
    pub mem_gb_hour: f64,
    pub billing_hour: f64,
}

/// A planned stop. All that is not powered down counts as in maintenance, whatever state Slurm gave it.
#[derive(Clone, Debug)]
pub struct Maintenance {
    pub period: Period,
    /// Empty for every cluster.
    pub cluster: String,
    /// Empty for the whole cluster.
    pub partitions: Vec<String>,
}
