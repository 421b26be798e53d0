//! Any measure by any dimension.

use std::{collections::BTreeMap, io};

use maud::{Markup, html};
use spulse_history::Unit;
use spulse_proto::v1::{CatalogResponse, ReportResponse, ReportRow};
use tonic::Status;

use super::{
    Context, Url,
    chart::{self, Bar, Line, MAX_LINES, Shape, Step},
    frame::Page,
    parts::{card, card_of, carry, condition, empty, field, link, notes, table},
    usage::{SELECTION, chips, period_fields},
};
use crate::model::{unpriced::with_unpriced_column, words};

pub const USUAL_MEASURE: &str = "cpu_hours";
pub const USUAL_DIMENSION: &str = "month";
const MAX_BARS: usize = 30;
const MAX_STEPS: usize = 800;
const MAX_ROWS: usize = 500;

pub fn page(
    context: &Context,
    catalog: &CatalogResponse,
    report: &Result<ReportResponse, Status>,
) -> Page {
    let chosen = |name, usual| {
        Some(context.param(name))
            .filter(|value| !value.is_empty())
            .unwrap_or(usual)
    };
    let (measure, by, split) = (
        chosen("measure", USUAL_MEASURE),
        chosen("by", USUAL_DIMENSION),
        context.param("split"),
    );
    let about = catalog
        .measures
        .iter()
        .find(|known| known.name == measure)
        .map_or(measure, |known| &known.about);
    let dimensions = |current: &str| html! { @for name in &catalog.dimensions { option selected[name == current] { (name) } } };
    let form = html! {
        form.filters action="explore" {
            (carry(&context.keeping("explore", &["where"])))
            label {
                "Measure"
                select name="measure" { @for known in &catalog.measures { option value=(known.name) selected[known.name == measure] { (known.about) } } }
            }
            label { "By" select name="by" { (dimensions(by)) } }
            label { "And by" select name="split" { option value="" { "nothing" } (dimensions(split)) } }
            (period_fields(context))
            label { "Where" input name="where" placeholder="partition=gpu" size="14"; }
            (field(context, "Top", "top", "all"))
            button { "Chart" }
            @if let (Some(url), Ok(_)) = (&context.url, report) { a.button href=(Url { path: "explore.csv".into(), ..url.clone() }) { "Download CSV" } }
        }
        (chips(context))
    };
    let jobs = |report: &ReportResponse, row: &ReportRow| {
        let url = context
            .keeping("attempts", &SELECTION)
            .set("measure", measure);
        Some(
            report
                .by
                .iter()
                .zip(&row.group)
                .fold(url, |url, (dimension, value)| {
                    url.add("where", condition(dimension, value))
                }),
        )
    };
    let title = format!(
        "{about} by {by}{}{split}",
        if split.is_empty() { "" } else { " and " }
    );
    let body = html! {
        (card(6, "Question", form))
        @if let Ok(report) = report { (notes(&report.notes)) }
        (card_of(6, &title, report, |report| match report.rows.is_empty() {
            true => empty("No job matches."),
            false => plot(report, |row| jobs(report, row)),
        }))
        @if let Some(report) = report.as_ref().ok().filter(|report| !report.rows.is_empty()) {
            (card(6, "Figures", rows(&with_unpriced_column(report), |row| jobs(report, row))))
        }
    };
    let report = report.as_ref().ok();
    Page {
        title: "Explorer".into(),
        subtitle: report
            .and_then(|report| report.period.clone())
            .map(|period| period.label)
            .unwrap_or_default(),
        section: "explore",
        freshness: report
            .map(|report| report.freshness.clone())
            .unwrap_or_default(),
        body,
        ..Page::default()
    }
}

/// A report as a table, with a link from each row.
pub(super) fn rows(report: &ReportResponse, url: impl Fn(&ReportRow) -> Option<Url>) -> Markup {
    let headings: Vec<_> = report
        .by
        .iter()
        .cloned()
        .chain(
            report
                .measures
                .iter()
                .map(|measure| format!(">{}", measure.about)),
        )
        .collect();
    let row = |row: &ReportRow| {
        let values = row
            .values
            .iter()
            .zip(&report.measures)
            .map(|(value, measure)| html! { (words::measured(*value, &measure.unit)) });
        row.group
            .iter()
            .map(|name| link(url(row), name))
            .chain(values)
            .collect()
    };
    html! {
        (table(&headings.iter().map(String::as_str).collect::<Vec<_>>(), report.rows.iter().take(MAX_ROWS).map(row)))
        @if report.rows.len() > MAX_ROWS { (empty(&format!("These are {MAX_ROWS} of {} rows. The CSV file has them all.", report.rows.len()))) }
    }
}

pub fn write_csv(out: impl io::Write, report: &ReportResponse) -> csv::Result<()> {
    let report = with_unpriced_column(report);
    let mut lines = csv::Writer::from_writer(out);
    lines.write_record(
        report
            .by
            .iter()
            .chain(report.measures.iter().map(|measure| &measure.name)),
    )?;
    for row in &report.rows {
        let values = row.values.iter().map(|value| {
            if value.is_nan() {
                String::new()
            } else {
                value.to_string()
            }
        });
        lines.write_record(
            row.group
                .iter()
                .map(|name| words::inert(name).into_owned())
                .chain(values),
        )?;
    }
    Ok(lines.flush()?)
}

/// Time runs from left to right, with the other dimension's largest values as lines. Anything else is a ranking.
fn plot(report: &ReportResponse, url: impl Fn(&ReportRow) -> Option<Url>) -> Markup {
    let unit = &*report.measures[0].unit;
    let note = |shown: usize, all: usize| html! { @if all > shown { (empty(&format!("The chart shows the largest {shown} of {all}."))) } };
    let Some(axis) = report
        .by
        .iter()
        .position(|name| Unit::named(name).is_some())
    else {
        let mut rows: Vec<_> = report
            .rows
            .iter()
            .filter(|row| row.values[0].is_finite())
            .collect();
        if !["size", "nodes", "gpus", "runtime", "wait"].contains(&&*report.by[0])
            || rows.len() > MAX_BARS
        {
            rows.sort_by(|a, b| b.values[0].total_cmp(&a.values[0]));
        }
        let bars = rows.iter().take(MAX_BARS).map(|row| Bar {
            label: row.group.join(" · "),
            value: row.values[0],
            url: url(row),
        });
        return html! { (chart::bars(unit, bars)) (note(MAX_BARS, rows.len())) };
    };
    let places: BTreeMap<_, _> = report
        .rows
        .iter()
        .map(|row| (&row.group[axis], row))
        .collect();
    if places.len() > MAX_STEPS {
        return empty(
            "There are too many steps to chart. Choose a shorter period or a longer step.",
        );
    }
    let labels: Vec<_> = places.keys().collect();
    let mut lines = BTreeMap::new();
    for row in &report.rows {
        let name = row
            .group
            .iter()
            .enumerate()
            .find(|(index, _)| *index != axis)
            .map_or(&report.measures[0].about, |(_, name)| name);
        let values = lines
            .entry(name)
            .or_insert_with(|| vec![f64::NAN; labels.len()]);
        values[labels.partition_point(|label| ***label < row.group[axis])] = row.values[0];
    }
    let mut lines: Vec<_> = lines
        .into_iter()
        .map(|(name, values)| Line {
            name: name.clone(),
            values,
        })
        .collect();
    let sum = |line: &Line| {
        line.values
            .iter()
            .filter(|value| value.is_finite())
            .sum::<f64>()
    };
    lines.sort_by(|a, b| sum(b).total_cmp(&sum(a)));
    let step = |(label, row): (&&String, &&ReportRow)| Step {
        label: (*label).clone(),
        tick: (*label).clone(),
        url: url(row).filter(|_| report.by.len() == 1),
    };
    let name = &report.measures[0].name;
    let adds_up =
        ["hours", "money"].contains(&unit) || name.starts_with("jobs_") || name == "attempts";
    let shape = if adds_up {
        Shape::Columns
    } else {
        Shape::Lines
    };
    html! { (chart::plot(shape, unit, &places.iter().map(step).collect::<Vec<_>>(), &lines)) (note(MAX_LINES, lines.len())) }
}
