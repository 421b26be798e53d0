//! `spulse jobs` and `spulse job`

use std::io::{self, Write};

use anyhow::{Result, ensure};
use spulse_proto::v1::{Job, JobFilter, ListJobsRequest};

use super::{
    connect::LiveArgs,
    efficiency,
    job_table::{JobTable, Line},
    output::{self, Format, Table},
    words,
};

/// A page should fit in the processor's cache, on both sides.
const JOBS_PER_PAGE: u32 = 2000;
const LINES_PER_PAGE: u32 = 8000;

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
    #[arg(
        short = 't',
        long,
        alias = "state",
        value_name = "STATE",
        value_delimiter = ',',
        default_value = "active"
    )]
    states: Vec<String>,
    /// Only jobs of these accounts
    #[arg(
        short = 'A',
        long = "account",
        value_name = "NAME",
        value_delimiter = ','
    )]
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
    let ListArgs {
        users,
        me,
        partitions,
        states,
        accounts,
        qos,
        nodes,
        ids,
        live,
    } = args;
    let users = if me {
        vec![nix::unistd::getuid().to_string()]
    } else {
        users
    };
    let filter = Some(JobFilter {
        users,
        accounts,
        partitions,
        qos,
        states,
        reasons: Vec::new(),
    });
    let request = ListJobsRequest {
        filter,
        ids,
        nodes,
        ..ListJobsRequest::default()
    };
    if live.format != Format::Table {
        let mut rows = output::Rows::<Job>::new(live.format);
        fetch(&live, request, |jobs| {
            jobs.iter().try_for_each(|job| rows.write(job))
        })
        .await?;
        return Ok(rows.finish()?);
    }
    let request = ListJobsRequest {
        scope: live.scope(),
        page_size: LINES_PER_PAGE,
        ..request
    };
    let mut pages = live
        .connect()
        .await?
        .stream_job_lines(request)
        .await?
        .into_inner();
    let (mut table, mut freshness) = (JobTable::default(), Vec::new());
    while let Some(page) = pages.message().await? {
        page.lines
            .iter()
            .for_each(|line| table.add(Line::packed(line, &page.texts)));
        freshness = page.freshness;
    }
    output::warn_if_stale(&freshness);
    let mut out = output::stdout();
    Ok(table.write(&mut out).and_then(|()| out.flush())?)
}

pub async fn show(ShowArgs { id, live }: ShowArgs) -> Result<()> {
    let (request, mut jobs) = (
        ListJobsRequest {
            ids: vec![id.clone()],
            ..ListJobsRequest::default()
        },
        Vec::new(),
    );
    let held = fetch(&live, request, |page| {
        jobs.extend(page);
        Ok(())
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
        _ => {
            let mut table = JobTable::default();
            jobs.iter().for_each(|job| table.add(Line::of(job)));
            table
                .write(out)
                .and_then(|()| efficiency::overview(out, &stories))
        }
    })
}

async fn fetch(
    live: &LiveArgs,
    mut request: ListJobsRequest,
    mut each_page: impl FnMut(Vec<Job>) -> io::Result<()>,
) -> Result<()> {
    let (mut client, mut found) = (live.connect().await?, false);
    (request.scope, request.page_size) = (live.scope(), JOBS_PER_PAGE);
    loop {
        let page = client.list_jobs(request.clone()).await?.into_inner();
        found |= !page.jobs.is_empty();
        each_page(page.jobs)?;
        if page.next_page_token.is_empty() {
            if request.ids.is_empty() || found {
                output::warn_if_stale(&page.freshness);
            }
            return Ok(());
        }
        request.page_token = page.next_page_token;
    }
}

fn details(out: &mut impl Write, job: &Job) -> io::Result<()> {
    let id = format!("{} on {}", job.id, job.cluster);
    let lines = [("Job", id), ("Name", job.name.clone())]
        .into_iter()
        .chain(words::job_facts(job, words::time));
    let mut table = Table::new(&["", ""]);
    lines.for_each(|(name, text)| _ = table.text(name).text(&text));
    table.write(out)
}
