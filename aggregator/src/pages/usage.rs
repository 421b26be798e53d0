//! The management summary: a page of the dashboard, and the report that is sent.

use std::collections::BTreeSet;

use maud::{Markup, html};
use spulse_history::Unit;
use spulse_proto::v1::{
    CatalogResponse, Period, ReportRequest, ReportResponse, Selection, SummaryLine, SummaryResponse,
};
use tonic::Status;

use super::{
    Context, Url,
    chart::{self, Bar, Line, Shape, Step},
    explore,
    frame::Page,
    parts::{card, card_of, carry, choices, condition, empty, field, notes, table, tile},
};
use crate::model::words;

/// The parameters that select jobs.
pub const SELECTION: [&str; 3] = ["from", "to", "where"];
const RANKED: usize = 10;
const HEADLINES: [&str; 6] = [
    "cpu_hours",
    "utilization",
    "jobs_ended",
    "success_rate",
    "wait_p50",
    "active_users",
];
const PERIODS: [(&str, &str); 6] = [
    ("", "30 days"),
    ("this-month", "This month"),
    ("last-month", "Last month"),
    ("365d", "12 months"),
    ("this-year", "This year"),
    ("last-year", "Last year"),
];

/// Each chart over time: its title, shape and measures.
const TRENDS: [(&str, Shape, &str); 6] = [
    ("CPU-hours", Shape::Columns, "cpu_hours"),
    (
        "Utilization and availability",
        Shape::Lines,
        "utilization,availability,gpu_utilization",
    ),
    ("Jobs started", Shape::Columns, "jobs_started"),
    ("Success rate", Shape::Lines, "success_rate"),
    ("Wait", Shape::Lines, "wait_p50,wait_p90,wait_p99"),
    (
        "Efficiency: used over held",
        Shape::Lines,
        "cpu_efficiency,mem_efficiency,gpu_efficiency",
    ),
];

const BY_USER: [(&str, &str); 3] = [
    ("cpu_hours", "CPU-hours"),
    ("jobs_started", "jobs"),
    ("mem_gb_hours", "memory, GiB-hours"),
];

pub struct Usage {
    pub summary: SummaryResponse,
    /// The answers to [`requests`], in order.
    pub reports: Vec<Result<ReportResponse, Status>>,
}

/// The reports that the page needs beside the summary.
pub fn requests(
    selection: &Selection,
    summary: &SummaryResponse,
    catalog: &CatalogResponse,
) -> Vec<ReportRequest> {
    let Period {
        from_time, to_time, ..
    } = summary.period.clone().unwrap_or_default();
    let selection = Selection {
        from: format!("@{from_time}"),
        to: format!("@{to_time}"),
        ..selection.clone()
    };
    let unit = match (to_time - from_time) / 86_400 {
        ..=2 => Unit::Hour,
        3..=92 => Unit::Day,
        93..=1830 => Unit::Month,
        _ => Unit::Year,
    };
    // The next level down is the first that the selection has not narrowed.
    let narrowed = |level: &str| {
        selection
            .r#where
            .iter()
            .any(|condition| condition.starts_with(&format!("{level}=")))
    };
    let levels = catalog
        .hierarchy
        .iter()
        .map(String::as_str)
        .chain(["account", "user"])
        .collect::<Vec<_>>();
    let level = levels
        .iter()
        .find(|level| !narrowed(level))
        .unwrap_or(&"name");
    let reports = [
        (
            unit.name(),
            TRENDS.map(|(_, _, measures)| measures).join(","),
            0,
        ),
        ("size", "jobs_started".into(), 0),
        ("runtime", "attempts".into(), 0),
        ("user", BY_USER.map(|(measure, _)| measure).join(","), 0),
        (level, "cpu_hours".into(), RANKED as u32),
    ];
    let request = |(by, measure, top): (&str, String, u32)| ReportRequest {
        selection: Some(selection.clone()),
        by: vec![by.into()],
        measure: vec![measure],
        top,
    };
    reports.map(request).into()
}

impl Usage {
    pub fn page(
        &self,
        context: &Context,
        catalog: &CatalogResponse,
        conditions: &[String],
    ) -> Page {
        let label = |period: &Option<Period>| {
            period
                .as_ref()
                .map(|period| period.label.clone())
                .unwrap_or_default()
        };
        let zone = self
            .summary
            .period
            .as_ref()
            .map_or("", |period| &period.timezone);
        let about = [
            format!("Compared with {}", label(&self.summary.previous_period)),
            conditions.join(", "),
            zone.into(),
        ];
        Page {
            title: format!("Usage, {}", label(&self.summary.period)),
            subtitle: about
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(" · "),
            section: "usage",
            live: false,
            freshness: self.summary.freshness.clone(),
            controls: html! { @if context.url.is_some() { (controls(context, catalog)) } },
            body: match self.summary.has_data {
                true => self.body(context),
                false => card(
                    6,
                    "No data",
                    empty(
                        "No job in this period matches. Choose another period, or remove a condition.",
                    ),
                ),
            },
        }
    }

    fn body(&self, context: &Context) -> Markup {
        let [over_time, sizes, run_times, users, level] = &self.reports[..] else {
            return html! {};
        };
        let (headlines, rest): (Vec<_>, Vec<_>) = self.summary.lines.iter().partition(|line| {
            line.measure
                .as_ref()
                .is_some_and(|measure| HEADLINES.contains(&&*measure.name))
        });
        let whole = self.selection(context, "usage");
        let down = |report: &ReportResponse, value: &str| {
            whole
                .clone()
                .map(|url| url.add("where", condition(&report.by[0], value)))
        };
        let ranking = |report: &ReportResponse, column: usize, ranked: bool| {
            let mut bars: Vec<_> = (report.rows.iter().filter(|row| row.values[column] > 0.0))
                .map(|row| Bar {
                    label: row.group[0].clone(),
                    value: row.values[column],
                    url: down(report, &row.group[0]),
                })
                .collect();
            if ranked {
                bars.sort_by(|a, b| b.value.total_cmp(&a.value));
                bars.truncate(RANKED);
            }
            chart::bars(&report.measures[column].unit, bars)
        };
        let level_name = level.as_ref().map_or("account", |report| &report.by[0]);
        let partitions = self
            .summary
            .tables
            .iter()
            .find(|report| report.by == ["partition"]);
        html! {
            (notes(&self.summary.notes))
            dl.tiles { @for line in headlines { @let [name, value, _, change] = shown(line); (tile(name.trim_end_matches(" of available CPUs"), &value, versus(&change))) } }
            @if let Ok(report) = over_time { (self.trends(context, report)) }
            (card_of(2, &format!("CPU-hours by {level_name}"), level, |report| ranking(report, 0, true)))
            (card_of(2, "Jobs by CPUs per job", sizes, |report| ranking(report, 0, false)))
            (card_of(2, "Runs by length", run_times, |report| ranking(report, 0, false)))
            @for (column, (_, words)) in BY_USER.into_iter().enumerate() {
                (card_of(2, &format!("Top users by {words}"), users, |report| ranking(report, column, true)))
            }
            @if let Some(report) = partitions { (card(6, "Partitions", explore::rows(report, |row| down(report, &row.group[0])))) }
            @for (title, lines) in ["More figures", "More figures, continued"].into_iter().zip(rest.chunks(rest.len().div_ceil(2).max(1))) {
                (card(3, title, table(&["", ">Period", ">Before", ">Change"], lines.iter().map(|line| shown(line).map(|text| html! { (text) }).into()))))
            }
            @if let Some(url) = self.selection(context, "attempts") { p.more { a.button href=(url) { "The jobs behind these figures" } } }
        }
    }

    fn trends(&self, context: &Context, report: &ReportResponse) -> Markup {
        let (unit, period) = (
            Unit::named(&report.by[0]).unwrap_or(Unit::Day),
            self.summary.period.clone().unwrap_or_default(),
        );
        // A step in which nothing happened has no row, but must keep its place.
        let starts = std::iter::successors(Some(period.from_time), |time| {
            Some(unit.around(*time, &context.zone).to)
        });
        let steps: Vec<_> = starts
            .take_while(|time| *time < period.to_time)
            .map(|time| step(context, unit, time))
            .collect();
        let rows: Vec<_> = steps
            .iter()
            .map(|step| report.rows.iter().find(|row| row.group[0] == step.label))
            .collect();
        html! {
            @for (title, shape, names) in TRENDS {
                @let names: BTreeSet<_> = names.split(',').collect();
                @let measures: Vec<_> = report.measures.iter().enumerate().filter(|(_, measure)| names.contains(&*measure.name)).collect();
                @let lines: Vec<_> = measures.iter().map(|(column, measure)| Line {
                    name: measure.about.clone(),
                    values: rows.iter().map(|row| row.map_or(f64::NAN, |row| row.values[*column])).collect(),
                }).collect();
                @if lines.iter().flat_map(|line| &line.values).any(|value| value.is_finite()) {
                    (card(3, &format!("{title}, by {}", unit.name()), chart::plot(shape, &measures[0].1.unit, &steps, &lines)))
                }
            }
        }
    }

    /// Another page for the same jobs. The period is spelt out where it was left to its default.
    fn selection(&self, context: &Context, path: &str) -> Option<Url> {
        let (url, period) = (
            context.url.as_ref()?.to(path, &SELECTION),
            self.summary.period.as_ref()?,
        );
        let spelt = |time| context.format(time, "%Y-%m-%d");
        Some(match (url.get("from"), url.get("to")) {
            ("", "") => url
                .set("from", spelt(period.from_time))
                .set("to", spelt(period.to_time)),
            ("", _) => url.set("from", spelt(period.from_time)),
            _ => url,
        })
    }
}

/// A step leads to its own summary, and an hour to its jobs.
fn step(context: &Context, unit: Unit, time: i64) -> Step {
    let (label, whole) = (
        unit.label(time, &context.zone),
        unit.around(time, &context.zone),
    );
    let url = context.url.as_ref().map(|url| match unit {
        Unit::Hour => url
            .to("attempts", &["where"])
            .set("from", format!("@{}", whole.from))
            .set("to", format!("@{}", whole.to)),
        _ => url
            .to("usage", &["where"])
            .set("from", &label)
            .set("to", &label),
    });
    let format = match unit {
        Unit::Hour => "%H:%M",
        Unit::Day | Unit::Week => "%b %-d",
        Unit::Month | Unit::Quarter => "%b %Y",
        Unit::Year => "%Y",
    };
    Step {
        label,
        tick: context.format(time, format),
        url,
    }
}

/// The measure, its value, its value before, and the change.
fn shown(line: &SummaryLine) -> [String; 4] {
    let measure = line.measure.clone().unwrap_or_default();
    let [value, previous] = [line.value, line.previous]
        .map(|value| words::measured(value.unwrap_or(f64::NAN), &measure.unit));
    [measure.about, value, previous, words::change(line)]
}

fn versus(change: &str) -> String {
    if change.is_empty() {
        "no earlier figure".into()
    } else {
        format!("{change} on the period before")
    }
}

fn controls(context: &Context, catalog: &CatalogResponse) -> Markup {
    let conditions = context.keeping("usage", &["where"]);
    let current = if context.param("to").is_empty() {
        context.param("from")
    } else {
        "?"
    };
    let clusters: Vec<_> = catalog
        .clusters
        .keys()
        .map(|name| (condition("cluster", name), name.as_str()))
        .collect();
    let clusters = clusters
        .iter()
        .map(|(condition, name)| (condition.as_str(), *name));
    let clusters: Vec<_> = [("", "All clusters")].into_iter().chain(clusters).collect();
    html! {
        @if clusters.len() > 2 { (choices("Cluster", &context.keeping("usage", &["from", "to"]), "where", context.param("where"), &clusters)) }
        (choices("Period", &conditions, "from", current, &PERIODS))
        form.filters action="usage" { (carry(&conditions)) (period_fields(context)) button { "Show" } }
        (chips(context))
    }
}

pub(super) fn period_fields(context: &Context) -> Markup {
    html! { (field(context, "From", "from", "2026-Q1")) (field(context, "Until", "to", "2026-03-15")) }
}

/// The conditions in force, each with a way to remove it.
pub(super) fn chips(context: &Context) -> Markup {
    let Some(url) = &context.url else {
        return html! {};
    };
    let without = |condition: &str| {
        let mut url = url.clone().set("skip", "");
        url.params
            .retain(|(name, value)| name != "where" || value != condition);
        url
    };
    html! {
        @for condition in url.all("where") {
            a.chip href=(without(&condition)) aria-label={ "Remove the condition " (condition) } { (condition) " ×" }
        }
    }
}
