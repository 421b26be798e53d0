//! The `[reports]` section of the configuration: time zone, hierarchy, prices, capacity and maintenance.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use serde::Deserialize;
use spulse_history::{
    Condition, Interval, Period, Site, Unit, is_field,
    site::{Application, Hosts, Level, Maintenance, Place, Price},
};

use crate::model::HostList;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReportsConfig {
    timezone: Option<String>,
    /// CSV files.
    pub hierarchy: Vec<PathBuf>,
    application_field: Option<String>,
    application: Vec<Pattern>,
    uncharged_states: Vec<String>,
    price: Vec<PriceEntry>,
    capacity: Vec<Resources>,
    outage: Vec<Resources>,
    maintenance: Vec<Resources>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pattern {
    name: String,
    pattern: String,
}

/// A TOML date or time, a year, or text.
type When = Option<toml::Value>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PriceEntry {
    from: When,
    to: When,
    cluster: String,
    partition: String,
    qos: String,
    gpu_type: String,
    cpu_hour: f64,
    gpu_hour: f64,
    node_hour: f64,
    mem_gb_hour: f64,
    billing_hour: f64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Resources {
    from: When,
    to: When,
    cluster: String,
    partitions: Vec<String>,
    /// A host list, by which imported outages find their partitions. Only for capacity.
    nodes: String,
    gpu_type: String,
    cpus: u32,
    gpus: u32,
}

impl ReportsConfig {
    /// Checks the section, and reads the files that it names.
    pub fn site(&self) -> Result<Site> {
        let zone = match &self.timezone {
            Some(name) => TimeZone::get(name).context("reports.timezone")?,
            None => TimeZone::system(),
        };
        let field = self.application_field.as_deref().unwrap_or("name");
        ensure!(
            is_field(field),
            "reports.application_field: jobs have no field {field:?}"
        );
        let patterns = self
            .application
            .iter()
            .map(|entry| (entry.name.clone(), entry.pattern.clone()))
            .collect();
        let application = Application::new(field, patterns).context("reports.application")?;
        let mut site = Site {
            zone,
            application,
            uncharged_states: self.uncharged_states.clone(),
            ..Site::default()
        };
        for path in &self.hierarchy {
            read_hierarchy(path, &mut site)
                .with_context(|| format!("cannot read the hierarchy in {}", path.display()))?;
        }
        for (entry, number) in self.price.iter().zip(1..) {
            site.prices.push(
                entry
                    .price(&site.zone)
                    .with_context(|| format!("reports.price number {number}"))?,
            );
        }
        for (name, condition, entries) in [
            ("capacity", Condition::Installed, &self.capacity),
            ("outage", Condition::Down, &self.outage),
            ("maintenance", Condition::Maintenance, &self.maintenance),
        ] {
            for (entry, number) in entries.iter().zip(1..) {
                entry
                    .add(condition, &mut site)
                    .with_context(|| format!("reports.{name} number {number}"))?;
            }
        }
        Ok(site)
    }
}

impl Hosts for HostList {
    fn contains(&self, node: &str) -> bool {
        HostList::contains(self, node)
    }
}

impl PriceEntry {
    fn price(&self, zone: &TimeZone) -> Result<Price> {
        let PriceEntry {
            cluster,
            partition,
            qos,
            gpu_type,
            cpu_hour,
            gpu_hour,
            node_hour,
            mem_gb_hour,
            billing_hour,
            ..
        } = self.clone();
        let rates = [cpu_hour, gpu_hour, node_hour, mem_gb_hour, billing_hour];
        ensure!(
            rates
                .iter()
                .all(|rate| rate.is_finite() && rate.is_sign_positive()),
            "a price cannot be negative"
        );
        let period = period(&text(&self.from), &text(&self.to), zone)?;
        Ok(Price {
            period,
            cluster,
            partition,
            qos,
            gpu_type,
            cpu_hour,
            gpu_hour,
            node_hour,
            mem_gb_hour,
            billing_hour,
        })
    }
}

impl Resources {
    fn add(&self, condition: Condition, site: &mut Site) -> Result<()> {
        let period = period(&text(&self.from), &text(&self.to), &site.zone)?;
        let Resources {
            cluster,
            partitions,
            nodes,
            gpu_type,
            cpus,
            gpus,
            ..
        } = self.clone();
        if !nodes.is_empty() {
            ensure!(
                condition == Condition::Installed,
                "only capacity takes `nodes`"
            );
            let hosts: HostList = nodes.parse().map_err(anyhow::Error::msg)?;
            site.host_lists.insert(nodes.clone(), Arc::new(hosts));
        }
        ensure!(
            condition == Condition::Installed || self.from.is_some() && self.to.is_some(),
            "it needs `from` and `to`"
        );
        if cpus == 0 && gpus == 0 {
            ensure!(
                condition == Condition::Maintenance,
                "it needs `cpus` or `gpus`"
            );
            site.maintenance.push(Maintenance {
                period,
                cluster,
                partitions,
            });
            return Ok(());
        }
        ensure!(!cluster.is_empty(), "it needs `cluster`");
        let (start_time, end_time, cpus, gpus) = (period.from, period.to, cpus.into(), gpus.into());
        site.intervals.push(Interval {
            cluster,
            node: nodes,
            partitions,
            gpu_type,
            condition,
            start_time,
            end_time,
            open: false,
            cpus,
            gpus,
        });
        Ok(())
    }
}

fn text(when: &When) -> String {
    match when {
        None => String::new(),
        Some(toml::Value::String(text)) => text.clone(),
        Some(toml::Value::Datetime(time)) => time.to_string(),
        Some(other) => other.to_string(),
    }
}

/// An end that is empty is open.
fn period(from: &str, to: &str, zone: &TimeZone) -> Result<Period> {
    let start = |text: &str, open: i64| -> Result<i64> {
        if text.is_empty() {
            return Ok(open);
        }
        // What is counted from now would move with every restart.
        let [time, later] = [0, i32::MAX.into()].map(|now| Period::parse(text, zone, now));
        let time = time?.from;
        ensure!(
            time == later?.from,
            "{text:?} is no fixed date; write it like 2026-03-05"
        );
        Ok(time)
    };
    let period = Period {
        from: start(from, Period::ALL.from)?,
        to: start(to, Period::ALL.to)?,
    };
    ensure!(
        !period.is_empty(),
        "`to` must be after `from`; it is the first moment that is left out"
    );
    Ok(period)
}

/// The first column is a job's field. The others are levels, but for `cluster`, `from` and `to`.
fn read_hierarchy(path: &Path, site: &mut Site) -> Result<()> {
    let mut file = csv::ReaderBuilder::new()
        .trim(csv::Trim::All)
        .comment(Some(b'#'))
        .flexible(true)
        .from_path(path)?;
    let headings: Vec<String> = file.headers()?.iter().map(str::to_lowercase).collect();
    let field = headings.first().cloned().unwrap_or_default();
    ensure!(
        is_field(&field),
        "its first heading is {field:?}, but must be a field such as account or user, with commas between the columns"
    );
    let column = |name: &str| headings.iter().rposition(|heading| heading == name);
    let special = [column("cluster"), column("from"), column("to")];
    let mut levels = Vec::new();
    for (index, name) in headings.iter().enumerate().skip(1) {
        if name.is_empty() || special.contains(&Some(index)) {
            continue;
        }
        let taken =
            site.levels.iter().any(|level| level.name == *name) || column(name) != Some(index);
        if taken || Unit::named(name).is_some() || name.contains([',', '=', '!']) {
            bail!("a level cannot be named {name:?}, or is there twice");
        }
        levels.push((
            index,
            Level {
                name: name.clone(),
                field: field.clone(),
                ..Level::default()
            },
        ));
    }
    for record in file.records() {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        let [cluster, from, to] = special.map(|index| {
            index
                .and_then(|index| record.get(index))
                .unwrap_or_default()
        });
        let period = period(from, to, &site.zone).with_context(|| format!("line {line}"))?;
        ensure!(
            record.iter().skip(headings.len()).all(str::is_empty),
            "line {line} has more columns than the heading"
        );
        for (index, level) in levels.iter_mut().filter(|_| !record[0].is_empty()) {
            let name = record.get(*index).unwrap_or_default();
            let places = level.places.entry(record[0].to_owned()).or_default();
            let clashes = |place: &Place| {
                place.cluster == cluster && place.period.from == period.from && place.name != name
            };
            ensure!(
                !places.iter().any(clashes),
                "line {line} gives {:?} a second {}",
                &record[0],
                level.name
            );
            places.push(Place {
                cluster: cluster.into(),
                period,
                name: name.into(),
            });
        }
    }
    site.levels
        .extend(levels.into_iter().map(|(_, level)| Arc::new(level)));
    Ok(())
}
