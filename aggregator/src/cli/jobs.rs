//! `spulse jobs` and `spulse job`

use std::io::{self, Write};

use anyhow::{Result, ensure};
use spulse_proto::v1::{Freshness, Job, JobFilter, ListJobsRequest, live_client::LiveClient};

use super::{
    connect::{Channel, LiveArgs},
    efficiency,
    job_table::{self, Line},
    output::{self, Format, Table},
    words,
};

const PAGE_SIZE: u32 = 10_000;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only these users' jobs, by name or uid
    #[arg(short, long = "user", value_name = "USER", value_delimiter = ',')]
    users: Vec<String>,
    /// Only your own jobs
    #[arg(long, conflicts_with = "users")]
    me: bool,
    /// Only jobs in these partitions
    #[arg(short, long = "partition", value_name = "NAME", value_delimiter = ',')]
    partitions: Vec<String>,
    /// Only jobs in these states, in full or abbreviated; `all` adds those that ended lately
    #[arg(short = 't', long, alias = "state", value_name = "STATE", value_delimiter = ',', default_value = "active")]
    states: Vec<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long = "account", value_name = "NAME", value_delimiter = ',')]
    accounts: Vec<String>,
    /// Only jobs with these QOS
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    qos: Vec<String>,
    /// Only jobs on these nodes, as in c[1-4]
    #[arg(short = 'w', long = "nodelist", value_name = "NODES")]
    nodes: Vec<String>,
    /// Only these jobs
    #[arg(short = 'j', long = "jobs", value_name = "ID", value_delimiter = ',')]
    ids: Vec<String>,
    #[command(flatten)]
    live: LiveArgs,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// As in 12, 12_3 or 12+1
    id: String,
    #[command(flatten)]
    live: LiveArgs,
}

pub async fn list(args: ListArgs) -> Result<()> {
    let ListArgs { users, me, partitions, states, accounts, qos, nodes, ids, live } = args;
    let users = if me { vec![nix::unistd::getuid().to_string()] } else { users };
    let filter = Some(JobFilter { users, accounts, partitions, qos, states, reasons: Vec::new() });
    let request = ListJobsRequest { filter, ids, nodes, ..ListJobsRequest::default() };
    if live.format != Format::Table {
        let mut rows = output::Rows::<Job>::new(live.format);
        fetch(&live, request, async |client, request| {
            let page = client.list_jobs(request).await?.into_inner();
            page.jobs.iter().try_for_each(|job| rows.write(job))?;
            Ok((page.jobs.len(), page.next_page_token, page.freshness))
        })
        .await?;
        return Ok(rows.finish()?);
    }
    let mut pages = Vec::new();
    fetch(&live, request, async |client, request| {
        let page = client.list_job_lines(request).await?.into_inner();
        let count = page.lines.len();
        pages.push((page.texts, page.lines));
        Ok((count, page.next_page_token, page.freshness))
    })
    .await?;
    let lines = pages.iter().flat_map(|(texts, lines)| lines.iter().map(move |line| (&texts[..], line)));
    let mut out = output::stdout();
    job_table::write(&mut out, lines.collect(), |&(texts, line)| Line::packed(line, texts))?;
    // Freeing the whole queue row by row would only delay the exit.
    std::mem::forget(pages);
    Ok(out.flush()?)
}

pub async fn show(ShowArgs { id, live }: ShowArgs) -> Result<()> {
    let (request, mut jobs) = (ListJobsRequest { ids: vec![id.clone()], ..ListJobsRequest::default() }, Vec::new());
    let held = fetch(&live, request, async |client, request| {
        let mut page = client.list_jobs(request).await?.into_inner();
        jobs.append(&mut page.jobs);
        Ok((jobs.len(), page.next_page_token, page.freshness))
    });
    let jobs = match held.await.map(|()| jobs) {
        Ok(jobs) if !jobs.is_empty() => jobs,
        // A cluster that was only imported is unknown to the live state.
        held => match super::report::forgotten_jobs(&live, &id).await {
            Ok(jobs) if !jobs.is_empty() => jobs,
            forgotten => held.and(forgotten)?,
        },
    };
    ensure!(!jobs.is_empty(), "there is no job {id}");
    let stories = efficiency::stories(&live, &id, jobs.clone()).await?;
    output::print(live.format, &stories, |out| match &stories[..] {
        [story] => details(out, &story.job).and_then(|()| story.write(out)),
        _ => job_table::write(out, jobs.iter().collect(), |job| Line::of(job))
            .and_then(|()| efficiency::overview(out, &stories)),
    })
}

/// Asks for one page after another. `page` tells how many jobs it found, the next token, and how current they are.
async fn fetch(
    live: &LiveArgs,
    mut request: ListJobsRequest,
    mut page: impl AsyncFnMut(&mut LiveClient<Channel>, ListJobsRequest) -> Result<(usize, String, Vec<Freshness>)>,
) -> Result<()> {
    let mut client = live.connect().await?;
    (request.scope, request.page_size) = (live.scope(), PAGE_SIZE);
    loop {
        let (found, token, freshness) = page(&mut client, request.clone()).await?;
        if token.is_empty() {
            if request.ids.is_empty() || found > 0 {
                output::warn_if_stale(&freshness);
            }
            return Ok(());
        }
        request.page_token = token;
    }
}

fn details(out: &mut impl Write, job: &Job) -> io::Result<()> {
    let id = format!("{} on {}", job.id, job.cluster);
    let lines = [("Job", id), ("Name", job.name.clone())].into_iter().chain(words::job_facts(job, words::time));
    let mut table = Table::new(&["", ""]);
    lines.for_each(|(name, text)| _ = table.text(name).text(&text));
    table.write(out)
}
