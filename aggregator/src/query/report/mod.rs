//! Reports over the history. `spulse_history` computes them; this gives it the live state and the site.

mod attempts;
mod setting;
mod summary;

use serde::{Serialize, Serializer};
pub use setting::SiteCache;
use setting::{Setting, Unended};
use spulse_history::{self as history, Error, History, MEASURES, Measure, dimensions};
use spulse_proto::v1::{
    self, CatalogRequest, CatalogResponse, ReportRequest, ReportResponse, ReportRow,
};
use tonic::Status;

use super::{Query, Result, Viewer};
use crate::model::unpriced::{usage_left_out, with_unpriced_column};

const USUAL_MEASURES: [&str; 4] = ["cpu_hours", "jobs_started", "success_rate", "wait_mean"];

impl Query {
    pub fn report(&self, viewer: &Viewer, request: ReportRequest) -> Result<ReportResponse> {
        let setting = Setting::new(self, viewer, request.selection.as_ref())?;
        let mut measures = names(&request.measure);
        if measures.is_empty() {
            measures = USUAL_MEASURES.map(String::from).into();
        }
        let query = history::Query {
            by: names(&request.by),
            measures,
            top: request.top as usize,
            ..setting.query()
        };
        let waiting = query.measures.iter().any(|name| name == "jobs_submitted");
        setting.open(
            if waiting {
                Unended::All
            } else {
                Unended::Started
            },
            |history| setting.report(history, query),
        )
    }

    pub fn catalog(&self, viewer: &Viewer, _: CatalogRequest) -> Result<CatalogResponse> {
        let setting = Setting::new(self, viewer, None)?;
        let clusters = setting.open(Unended::Oldest, |history| {
            let clusters = history.clusters().into_iter();
            Ok(clusters
                .filter_map(|(name, period)| Some((name.to_owned(), setting.describe(period)?)))
                .collect())
        })?;
        // The account tree serves only where no file gives a hierarchy, and only as deep as it goes.
        let (tree, own): (Vec<_>, Vec<_>) = setting
            .site
            .levels
            .iter()
            .partition(|level| level.keeps_others);
        let hierarchy = if own.is_empty() { tree } else { own };
        Ok(CatalogResponse {
            measures: MEASURES.iter().map(describe).collect(),
            dimensions: dimensions(&setting.site)
                .into_iter()
                .map(String::from)
                .collect(),
            hierarchy: hierarchy
                .iter()
                .filter(|level| !level.places.is_empty())
                .map(|level| level.name.clone())
                .collect(),
            clusters,
            timezone: setting.timezone(),
        })
    }
}

impl Setting<'_> {
    fn report(&self, history: &History, query: history::Query) -> history::Result<ReportResponse> {
        let report = history.report(&query)?;
        let rows = report.rows.into_iter().map(|line| ReportRow {
            group: line.group,
            values: line
                .values
                .into_iter()
                .map(|value| value.unwrap_or(f64::NAN))
                .collect(),
            unpriced_cpu_hours: line.unpriced_cpu_hours,
        });
        Ok(ReportResponse {
            measures: query
                .measures
                .iter()
                .map(|name| Measure::named(name).map(describe))
                .collect::<history::Result<_>>()?,
            by: query.by,
            rows: rows.collect(),
            period: self.describe(query.period),
            has_data: report.has_data,
            freshness: self.freshness(),
            unpriced_cpu_hours: report.unpriced_cpu_hours,
            notes: usage_left_out(report.unpriced_cpu_hours)
                .into_iter()
                .chain(report.notes)
                .collect(),
        })
    }
}

/// A report's JSON form: an array of rows keyed by the names of its dimensions and measures.
pub struct KeyedRows(pub ReportResponse);

impl Serialize for KeyedRows {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let report = with_unpriced_column(&self.0);
        serializer.collect_seq(report.rows.iter().map(|row| KeyedRow(&report, row)))
    }
}

struct KeyedRow<'a>(&'a ReportResponse, &'a ReportRow);

impl Serialize for KeyedRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let (KeyedRow(report, row), mut map) = (self, serializer.serialize_map(None)?);
        report
            .by
            .iter()
            .zip(&row.group)
            .try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        for (measure, &value) in report.measures.iter().zip(&row.values) {
            map.serialize_entry(&measure.name, &number(value))?;
        }
        map.end()
    }
}

/// A whole number has no decimal point, and NaN is null.
pub fn number(value: f64) -> serde_json::Value {
    if value.fract() == 0.0 && value.abs() < 1e15 {
        (value as i64).into()
    } else {
        value.into()
    }
}

/// Each name once, in the order given.
fn names(lists: &[String]) -> Vec<String> {
    let mut seen = foldhash::HashSet::default();
    let names = lists
        .iter()
        .flat_map(|list| list.split(','))
        .map(|name| name.trim().to_lowercase());
    names
        .filter(|name| !name.is_empty() && seen.insert(name.clone()))
        .collect()
}

fn describe(measure: &Measure) -> v1::Measure {
    v1::Measure {
        name: measure.name.into(),
        unit: measure.unit.into(),
        about: measure.about.into(),
    }
}

/// The history's errors as the API gives them.
pub fn status(error: Error) -> Status {
    let status = match error {
        Error::Invalid(_) => Status::invalid_argument,
        Error::Denied(_) => return Status::permission_denied(super::access::ONLY_TOTALS),
        Error::TooCostly(_) => Status::out_of_range,
        Error::Shifted { .. } | Error::Elsewhere { .. } | Error::Misfiled(_) => {
            Status::failed_precondition
        }
        Error::Stopped => Status::cancelled,
        Error::Damaged(_) | Error::Store(_) => Status::internal,
    };
    status(error.to_string())
}
