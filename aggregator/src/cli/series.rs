//! `spulse series`

use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use spulse_proto::v1::{SeriesRequest, TimeSeries};

use super::{
    connect::CommonArgs,
    output::{self, Format, Table},
    when::PeriodArgs,
    words,
};

#[derive(clap::Args)]
pub struct Args {
    /// The figures, such as jobs_pending or rpcs_by_user. With none, all are listed
    #[arg(value_name = "FIGURE", value_delimiter = ',')]
    names: Vec<String>,
    #[command(flatten)]
    period: PeriodArgs,
    /// The time from point to point, such as 5m or 1d [default: for at most 300 points]
    #[arg(long, value_name = "SPAN", value_parser = seconds)]
    step: Option<u32>,
    /// A line for each of these partitions; '*' is each
    #[arg(short, long = "partition", value_name = "NAME", value_delimiter = ',')]
    partitions: Vec<String>,
    /// Of a figure by reason, state, type or user, the largest N lines
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: u32,
    #[command(flatten)]
    common: CommonArgs,
}

/// A line of CSV.
#[derive(Default, Serialize)]
struct Point<'a> {
    time: i64,
    cluster: &'a str,
    name: &'a str,
    label: &'a str,
    unit: &'a str,
    value: Option<f64>,
}

fn seconds(text: &str) -> Result<u32> {
    let span = text.parse::<jiff::Span>().ok().and_then(|span| {
        span.to_duration(jiff::SpanRelativeTo::days_are_24_hours())
            .ok()
    });
    span.and_then(|span| span.as_secs().try_into().ok())
        .context("write it like 5m, 2h or 1d")
}

pub async fn run(
    Args {
        names,
        period,
        step,
        partitions,
        top,
        common,
    }: Args,
) -> Result<()> {
    let ((from_time, to_time), listing) = (period.times()?, names.is_empty());
    let (clusters, step_seconds) = (common.clusters.clone(), step.unwrap_or(0));
    let request = SeriesRequest {
        clusters,
        names,
        from_time,
        to_time,
        step_seconds,
        partitions,
        top,
    };
    let series = common
        .explainer()
        .await?
        .get_series(request)
        .await?
        .into_inner()
        .series;
    if common.format == Format::Csv && !listing {
        let points = series.iter().flat_map(
            |TimeSeries {
                 cluster,
                 name,
                 label,
                 unit,
                 points,
                 ..
             }| {
                points.iter().map(move |point| Point {
                    time: point.time,
                    cluster,
                    name,
                    label,
                    unit,
                    value: point.value,
                })
            },
        );
        return output::print(Format::Csv, &points.collect::<Vec<_>>(), |_| Ok(()));
    }
    output::print(common.format, &series, |out| {
        if listing {
            list(out, &series)
        } else {
            table(out, &series)
        }
    })
}

fn list(out: &mut impl Write, figures: &[TimeSeries]) -> io::Result<()> {
    let mut table = Table::new(&["FIGURE", "UNIT", "MEANING"]);
    figures.iter().for_each(|figure| {
        _ = table
            .text(&figure.name)
            .text(&figure.unit)
            .text(&figure.title)
    });
    table.write(out)
}

/// A column for each line, from the first step that was watched.
fn table(out: &mut impl Write, series: &[TimeSeries]) -> io::Result<()> {
    let watched = series
        .iter()
        .filter_map(|line| line.points.iter().position(|point| point.value.is_some()));
    let Some(first) = watched.min() else {
        return writeln!(out, "Nothing was recorded in that period.");
    };
    let several = series.iter().any(|line| line.cluster != series[0].cluster);
    let headings = series.iter().map(|line| {
        let parts = [
            if several { &line.cluster } else { "" },
            &line.name,
            &line.label,
        ];
        format!(
            ">{}",
            parts
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(":")
        )
    });
    let headings: Vec<_> = ["TIME".to_owned()].into_iter().chain(headings).collect();
    let mut table = Table::new(&headings.iter().map(String::as_str).collect::<Vec<_>>());
    let mut row = |label: &str, value: &dyn Fn(&TimeSeries) -> Option<f64>| {
        table.text(label);
        series
            .iter()
            .for_each(|line| _ = table.text(&value(line).map_or("-".into(), rounded)));
    };
    for (index, point) in series[0].points.iter().enumerate().skip(first) {
        row(&words::time(point.time), &|line| {
            line.points.get(index)?.value
        });
    }
    row("mean", &|line| line.mean);
    if series.iter().any(|line| line.total.is_some()) {
        row("total", &|line| line.total);
    }
    table.write(out)
}

/// Three significant digits, but all of the whole part.
fn rounded(value: f64) -> String {
    let decimals = if value.fract() == 0.0 {
        0.0
    } else {
        (2.0 - value.log10().floor()).clamp(0.0, 9.0)
    };
    format!("{value:.*}", decimals as usize)
}
