//! `spulse events`

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{Event, StreamEventsRequest};

use super::{
    connect::CommonArgs,
    output::{self, Format, printable},
    when::PeriodArgs,
    words,
};
use crate::model::now_ms;

/// How far back events go when nothing narrows them down.
const RECENT_SECONDS: i64 = 3600;
/// How far back they go before following.
const FOLLOW_SECONDS: i64 = 60;

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing events as they happen; JSON is then one object a line
    #[arg(short, long, conflicts_with = "to")]
    follow: bool,
    /// Only events of these jobs. With --from or --to, also of earlier jobs that had their ids
    #[arg(short, long = "job", value_name = "ID", value_delimiter = ',')]
    jobs: Vec<String>,
    /// Only events of these nodes, as in c[1-4]
    #[arg(short = 'w', long = "node", value_name = "LIST", value_delimiter = ',', conflicts_with_all = ["jobs", "users"])]
    nodes: Vec<String>,
    /// Only events of these users' jobs
    #[arg(short, long = "user", value_name = "NAME", value_delimiter = ',')]
    users: Vec<String>,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    live: CommonArgs,
}

pub async fn run(
    Args {
        follow,
        jobs,
        nodes,
        users,
        period,
        live,
    }: Args,
) -> Result<()> {
    let (from_time, to_time) = period.times()?;
    let latest_jobs_only = from_time == 0 && to_time == 0;
    let from_time = match follow {
        _ if from_time + to_time > 0 || !jobs.is_empty() || !nodes.is_empty() => from_time,
        true => now_ms() / 1000 - FOLLOW_SECONDS,
        false => now_ms() / 1000 - RECENT_SECONDS,
    };
    let clusters = live.clusters.clone();
    let request = StreamEventsRequest {
        clusters,
        from_time,
        to_time,
        follow,
        job_ids: jobs,
        nodes,
        users,
        latest_jobs_only,
        ..Default::default()
    };
    let mut stream = live
        .connect()
        .await?
        .stream_events(request)
        .await?
        .into_inner();

    let mut out = output::stdout();
    let array = live.format == Format::Json && !follow;
    match live.format {
        Format::Table => line(
            &mut out,
            [
                "TIME", "CLUSTER", "JOB/NODE", "EVENT", "STATE", "USER", "DETAIL",
            ],
        )?,
        Format::Csv => output::csv_header(&mut out, &Event::default())?,
        Format::Json => write!(out, "{}", if array { "[" } else { "" })?,
    }
    let mut first = true;
    while let Some(response) = out.flush().map(|()| stream.message())?.await? {
        for event in &response.events {
            if array && !std::mem::take(&mut first) {
                write!(out, ",")?;
            }
            match live.format {
                Format::Table => table_row(&mut out, event)?,
                Format::Csv => output::csv_row(&mut out, event)?,
                Format::Json => output::json_line(&mut out, event)?,
            }
        }
    }
    write!(out, "{}", if array { "]\n" } else { "" })?;
    Ok(out.flush()?)
}

fn table_row(out: &mut impl Write, event: &Event) -> io::Result<()> {
    let subject = if event.job.is_empty() {
        &event.node
    } else {
        &event.job
    };
    let place = if event.node_list.is_empty() {
        String::new()
    } else {
        format!(" on {}", event.node_list)
    };
    let (time, detail) = (words::time(event.time), event.detail.clone() + &place);
    line(
        out,
        [
            &time,
            &event.cluster,
            subject,
            &event.kind,
            &event.state,
            &event.user,
            &detail,
        ],
    )
}

/// Fixed widths, since the rows to come are not known.
fn line(out: &mut impl Write, cells: [&str; 7]) -> io::Result<()> {
    let [time, cluster, subject, kind, state, user, detail] = cells.map(printable);
    let line =
        format!("{time:19}  {cluster:8}  {subject:12}  {kind:9}  {state:10}  {user:8}  {detail}");
    writeln!(out, "{}", line.trim_end())
}
