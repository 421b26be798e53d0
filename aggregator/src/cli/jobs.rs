//! `spulse jobs`

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{Job, JobFilter, ListJobsRequest};

use super::{
    connect::LiveArgs,
    job_table::{JobTable, Line},
    output::{self, Format},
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
