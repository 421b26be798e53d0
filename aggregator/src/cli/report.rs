//! `spulse report`

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};
use spulse_proto::v1::{
    Attempt, CatalogRequest, Freshness, ListAttemptsRequest, Period, ReportRequest, ReportResponse,
    Selection, SummaryLine, SummaryRequest, SummaryResponse, history_client::HistoryClient,
};

use super::{
    connect::Client,
    output::{self, Format, Table, printable},
    words::{self, Clock},
};
use crate::{
    model::unpriced::with_unpriced_column,
    pages::{self, explore, usage},
    query::{KeyedRows, number},
    store::Mode,
};

/// The options that choose jobs and a period.
#[derive(clap::Args)]
pub struct SelectionArgs {
    /// The period, or where it starts: 2026, 2026-Q1, 2026-03, 2026-03-05, 2026-03-05T14:30, 14:30, yesterday, last-month, 30d
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// Where the period stops; this moment is left out
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only jobs that match, as in partition=gpu,long or state!=COMPLETED; may be repeated
    #[arg(short = 'w', long = "where", value_name = "DIMENSION=VALUES")]
    conditions: Vec<String>,
    /// Only these clusters
    #[arg(short = 'M', long = "cluster", value_name = "NAMES")]
    clusters: Option<String>,
    /// The zone that cuts days and months, as in Europe/Paris [default: the site's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
}

#[derive(clap::Args)]
pub struct Args {
    /// Group by these dimensions, as in user,month
    #[arg(short, long, value_name = "DIMENSIONS")]
    by: Vec<String>,
    /// Show these measures, as in cpu_hours,wait_p95. With neither this nor --by, the summary is printed
    #[arg(short, long, value_name = "MEASURES")]
    measure: Vec<String>,
    /// Keep the rows with the largest first measure
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    #[command(flatten)]
    selection: SelectionArgs,
    /// List the attempts behind the figures instead, the greatest first: 100 of them, or as many as --top says
    #[arg(long, value_name = "ORDER", num_args = 0..=1, default_missing_value = "submit", conflicts_with = "by",
          value_parser = spulse_history::ORDERS)]
    jobs: Option<String>,
    /// List the measures and dimensions
    #[arg(long)]
    list: bool,
    /// How to print the answer
    #[arg(long, value_enum, default_value = "table")]
    format: ReportFormat,
    #[command(flatten)]
    client: Client,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ReportFormat {
    Table,
    Json,
    Csv,
    /// The summary with its charts, as one file to print or mail
    Html,
}

impl From<SelectionArgs> for Selection {
    fn from(args: SelectionArgs) -> Self {
        Selection {
            from: args.from.unwrap_or_default(),
            to: args.to.unwrap_or_default(),
            r#where: args
                .conditions
                .into_iter()
                .chain(args.clusters.map(|names| format!("cluster={names}")))
                .collect(),
            timezone: args.timezone.unwrap_or_default(),
        }
    }
}

pub async fn connect(client: &Client) -> Result<HistoryClient<super::connect::Channel>> {
    Ok(HistoryClient::new(client.connect(Mode::Read).await?).max_decoding_message_size(usize::MAX))
}

pub async fn run(
    Args {
        by,
        measure,
        top,
        selection,
        jobs,
        list,
        format,
        client,
    }: Args,
) -> Result<()> {
    let (mut client, selection, top) = (
        connect(&client).await?,
        Some(selection.into()),
        top.unwrap_or(0),
    );
    let format = match format {
        ReportFormat::Table => Format::Table,
        ReportFormat::Json => Format::Json,
        ReportFormat::Csv => Format::Csv,
        ReportFormat::Html => {
            let is_summary = by.is_empty() && measure.is_empty() && jobs.is_none() && !list;
            anyhow::ensure!(
                is_summary,
                "--format html writes the summary, so it takes no --by, --measure, --jobs or --list"
            );
            return html(client, selection.unwrap_or_default()).await;
        }
    };
    if list {
        let catalog = client.get_catalog(CatalogRequest {}).await?.into_inner();
        return output::print(format, &catalog.measures, |out| {
            let mut table = Table::new(&["MEASURE", "UNIT", "MEANING"]);
            catalog
                .measures
                .iter()
                .for_each(|m| _ = table.text(&m.name).text(&m.unit).text(&m.about));
            table.write(out)?;
            writeln!(
                out,
                "\nDimensions: {}",
                printable(&catalog.dimensions.join(", "))
            )
        });
    }
    if let Some(order) = jobs {
        let request = ListAttemptsRequest {
            selection,
            measure,
            order,
            page_size: top,
            ..Default::default()
        };
        let mut page = client.list_attempts(request).await?.into_inner();
        if page.total > page.attempts.len() as u64 {
            eprintln!(
                "spulse: these are {} of {} attempts; `spulse export` writes all",
                page.attempts.len(),
                page.total
            );
        }
        if format == Format::Csv {
            // Every row must have the same columns.
            page.attempts
                .iter_mut()
                .for_each(|attempt| attempt.waited_seconds.clear());
        }
        return output::print(format, &page.attempts, |out| attempts(out, &page.attempts));
    }
    if by.is_empty() && measure.is_empty() {
        let summary = client
            .get_summary(SummaryRequest { selection })
            .await?
            .into_inner();
        warn(summary.has_data, "", &summary.period, &summary.freshness);
        print_notes(&summary.notes);
        let rows = summary.lines.iter().map(|line| {
            let (name, number) = (
                line.measure.as_ref().map(|measure| &measure.name),
                |v: Option<f64>| v.map(number),
            );
            json!({"measure": name, "value": number(line.value), "previous": number(line.previous)})
        });
        return output::print(format, &rows.collect::<Vec<Value>>(), |out| {
            print_summary(out, &summary)
        });
    }

    let report = client
        .get_report(ReportRequest {
            selection,
            by,
            measure,
            top,
        })
        .await?
        .into_inner();
    // There may well be jobs, and none that records this.
    let subject = if let [only] = &*report.measures {
        format!("{} ", only.name)
    } else {
        String::new()
    };
    warn(report.has_data, &subject, &report.period, &report.freshness);
    print_notes(&report.notes);
    let mut out = output::stdout();
    match format {
        Format::Json => output::json_line(&mut out, &KeyedRows(report))?,
        Format::Csv => explore::write_csv(&mut out, &report).map_err(output::csv_error)?,
        Format::Table if report.has_data => {
            writeln!(out, "{}\n", heading(&report.period))?;
            table(&mut out, &with_unpriced_column(&report))?;
        }
        Format::Table => {}
    }
    Ok(out.flush()?)
}

async fn html(
    mut client: HistoryClient<super::connect::Channel>,
    selection: Selection,
) -> Result<()> {
    let catalog = client.get_catalog(CatalogRequest {}).await?.into_inner();
    let summary = client
        .get_summary(SummaryRequest {
            selection: Some(selection.clone()),
        })
        .await?
        .into_inner();
    warn(summary.has_data, "", &summary.period, &summary.freshness);
    print_notes(&summary.notes);
    let mut reports = Vec::new();
    for request in usage::requests(&selection, &summary, &catalog) {
        reports.push(
            client
                .get_report(request)
                .await
                .map(tonic::Response::into_inner),
        );
    }
    let zone = pages::zone(
        summary
            .period
            .as_ref()
            .map_or("", |period| &period.timezone),
    );
    let page = usage::Usage { summary, reports }.page(
        &pages::Context {
            url: None,
            zone,
            time: 0,
        },
        &catalog,
        &selection.r#where,
    );
    Ok(writeln!(io::stdout(), "{}", page.alone().into_string())?)
}

fn warn(has_data: bool, subject: &str, period: &Option<Period>, freshness: &[Freshness]) {
    if !has_data {
        eprintln!(
            "spulse: there is no {subject}data for {} that matches",
            label(period)
        );
    }
    output::warn_of_trouble(freshness);
}

/// They go to standard error, so that they never get into the JSON or CSV that a program reads.
fn print_notes(notes: &[String]) {
    for note in notes {
        eprintln!("spulse: {}", printable(note));
    }
}

fn label(period: &Option<Period>) -> &str {
    period.as_ref().map_or("", |period| &period.label)
}

fn heading(period: &Option<Period>) -> String {
    let zone = period
        .as_ref()
        .map(|period| &*period.timezone)
        .filter(|zone| !zone.is_empty());
    format!(
        "Period: {} ({})",
        label(period),
        zone.unwrap_or("local time")
    )
}

fn table(out: &mut impl Write, report: &ReportResponse) -> io::Result<()> {
    let measures = report
        .measures
        .iter()
        .map(|measure| format!(">{}", measure.name));
    let headings: Vec<_> = report
        .by
        .iter()
        .cloned()
        .chain(measures)
        .map(|name| name.to_uppercase())
        .collect();
    let mut table = Table::new(&headings.iter().map(String::as_str).collect::<Vec<_>>());
    for row in &report.rows {
        row.group
            .iter()
            .for_each(|name| _ = table.text(if name.is_empty() { "(none)" } else { name }));
        report
            .measures
            .iter()
            .zip(&row.values)
            .for_each(|(m, &value)| _ = table.text(&words::measured(value, &m.unit)));
    }
    table.write(out)
}

fn print_summary(out: &mut impl Write, summary: &SummaryResponse) -> io::Result<()> {
    if !summary.has_data {
        return Ok(());
    }
    writeln!(
        out,
        "{}\nBefore: {}\n",
        heading(&summary.period),
        label(&summary.previous_period)
    )?;
    let mut lines = Table::new(&["", ">PERIOD", ">BEFORE", ">CHANGE"]);
    for line @ SummaryLine {
        measure,
        value,
        previous,
    } in &summary.lines
    {
        let Some(measure) = measure else { continue };
        let [value, previous] = [value, previous]
            .map(|value| words::measured(value.unwrap_or(f64::NAN), &measure.unit));
        lines
            .text(&measure.about)
            .text(&value)
            .text(&previous)
            .text(&words::change(line));
    }
    lines.write(out)?;
    summary
        .tables
        .iter()
        .try_for_each(|report| writeln!(out).and_then(|()| table(out, report)))
}

fn attempts(out: &mut impl Write, attempts: &[Attempt]) -> io::Result<()> {
    let mut table = Table::new(&[
        "CLUSTER",
        ">JOBID",
        "USER",
        "ACCOUNT",
        "PARTITION",
        "STATE",
        "START",
        ">WAIT",
        ">RUN",
        ">CPUS",
        "NAME",
    ]);
    for a in attempts {
        let wait = if a.start_time > 0 && a.submit_time > 0 {
            words::span(a.start_time - a.submit_time)
        } else {
            "-".into()
        };
        table
            .text(&a.cluster)
            .text(&a.id)
            .text(&a.user)
            .text(&a.account)
            .text(&a.partition)
            .text(&a.state);
        table
            .text(&words::time(a.start_time))
            .text(&wait)
            .value(Clock(a.run_seconds))
            .value(a.cpus)
            .text(&a.name);
    }
    table.write(out)
}
