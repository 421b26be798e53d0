//! `spulse why`

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{
    ExplainJobRequest, ExplainQueueRequest, JobExplanation, PartitionDiagnosis, PriorityFactors,
    WaitSplit,
};

use super::{
    connect::LiveArgs,
    output::{self, Table, printable},
    words::{self, span},
};
use crate::model::words::count;

#[derive(clap::Args)]
pub struct Args {
    /// The job, as in 12, 12_3 or 12+1. With none, each partition is diagnosed
    id: Option<String>,
    /// If several jobs have had the id: the last one submitted by then [default: the latest]
    #[arg(long, value_name = "TIME", value_parser = super::when::moment, requires = "id")]
    submitted: Option<i64>,
    /// Only these partitions
    #[arg(
        short,
        long = "partition",
        value_name = "NAME",
        value_delimiter = ',',
        conflicts_with = "id"
    )]
    partitions: Vec<String>,
    #[command(flatten)]
    live: LiveArgs,
}

pub async fn run(
    Args {
        id,
        submitted,
        partitions,
        live,
    }: Args,
) -> Result<()> {
    let (mut client, scope) = (live.explainer().await?, live.scope());
    if let Some(id) = id {
        let answer = client
            .explain_job(ExplainJobRequest {
                scope,
                id,
                submit_time: submitted.unwrap_or(0),
            })
            .await?
            .into_inner();
        if !answer.freshness.is_empty() {
            output::warn_if_stale(&answer.freshness);
        }
        let several = answer.freshness.len() > 1;
        return output::print(live.format, &answer.jobs, |out| {
            apart(out, &answer.jobs, |out, each| job(out, each, several))
        });
    }
    let answer = client
        .explain_queue(ExplainQueueRequest { scope, partitions })
        .await?
        .into_inner();
    output::warn_if_stale(&answer.freshness);
    let (rows, several) = (&answer.partitions, answer.freshness.len() > 1);
    output::print(live.format, rows, |out| {
        apart(out, rows, |out, each| partition(out, each, several))
    })
}

/// Writes each item, with an empty line between two.
pub fn apart<T, W: Write>(
    out: &mut W,
    items: &[T],
    write: impl Fn(&mut W, &T) -> io::Result<()>,
) -> io::Result<()> {
    items.iter().enumerate().try_for_each(|(index, item)| {
        write!(out, "{}", if index > 0 { "\n" } else { "" })?;
        write(out, item)
    })
}

fn job(out: &mut impl Write, explanation: &JobExplanation, several: bool) -> io::Result<()> {
    let job = explanation.job.clone().unwrap_or_default();
    let cluster = if several {
        format!(" on {}", job.cluster)
    } else {
        String::new()
    };
    let reason = if explanation.obstacles.is_empty() {
        String::new()
    } else {
        format!(" ({})", job.reason)
    };
    let heading = format!(
        "Job {}{cluster}, \"{}\" of {}, is {}{reason}.",
        job.id, job.name, job.user, job.state
    );
    writeln!(
        out,
        "{}\n{}\n",
        printable(&heading),
        printable(&explanation.summary)
    )?;

    let mut table = Table::new(&["", ""]);
    let mut rows = |label: &str, lines: &mut dyn Iterator<Item = String>| {
        lines.enumerate().for_each(|(index, line)| {
            _ = table.text(if index == 0 { label } else { "" }).text(&line)
        });
    };
    let others = explanation
        .obstacles
        .iter()
        .filter(|obstacle| !explanation.summary.ends_with(&obstacle.text));
    rows("Also", &mut others.map(|obstacle| obstacle.text.clone()));
    rows("Waited", &mut explanation.wait.iter().map(waited));
    let prospects = explanation.prospects.iter();
    rows("Nodes", &mut prospects.clone().map(|p| p.room.clone()));
    rows(
        "Rank",
        &mut prospects.clone().filter(|p| p.rank > 0).map(|p| {
            let overtaken = Some(p.overtaken)
                .filter(|jobs| *jobs > 0)
                .map(|jobs| format!("; overtaken by {}", count(jobs, "later job")));
            format!(
                "{} of {} ready in {}{}",
                p.rank,
                p.ready_jobs,
                p.partition,
                overtaken.unwrap_or_default()
            )
        }),
    );
    rows(
        "Ahead",
        &mut prospects.flat_map(|p| &p.ahead).map(|job| {
            format!(
                "{} of {}: {}, priority {}",
                job.id,
                job.user,
                count(job.cpus, "CPU"),
                job.priority
            )
        }),
    );
    if !explanation.obstacles.is_empty() {
        let factors = explanation.factors.map(factors).unwrap_or_default();
        rows(
            "Priority",
            &mut [format!("{}{factors}", job.priority)].into_iter(),
        );
        let place = Some(&explanation.expected_nodes)
            .filter(|nodes| !nodes.is_empty())
            .map(|nodes| format!(" on {nodes}"));
        let start = match job.expected_start_time {
            _ if explanation.never => "never, unless something is changed".into(),
            0 => "unknown: Slurm has no estimate".into(),
            time => format!(
                "{}{}, by Slurm's estimate",
                words::time(time),
                place.unwrap_or_default()
            ),
        };
        let similar = explanation.similar.iter().map(|like| {
            let (median, most) = (span(like.median_seconds as i64), span(like.p90_seconds as i64));
            format!(
                "of the last {} jobs of {}, half waited up to {median} and nine in ten up to {most}",
                like.jobs, like.like
            )
        });
        rows("Start", &mut [start].into_iter().chain(similar));
    }
    table.write(out)
}

fn waited(wait: &WaitSplit) -> String {
    let parts = wait.parts().into_iter().filter(|(_, seconds)| *seconds > 0);
    let parts: Vec<_> = parts
        .map(|(words, seconds)| format!("{} {words}", span(seconds as i64)))
        .collect();
    format!("{}: {}", span(wait.total_seconds as i64), parts.join(", "))
        .trim_end_matches([':', ' '])
        .into()
}

fn factors(factors: PriorityFactors) -> String {
    let parts: [(_, i64); 9] = [
        ("age", factors.age.into()),
        ("association", factors.association.into()),
        ("fair share", factors.fair_share.into()),
        ("size", factors.job_size.into()),
        ("partition", factors.partition.into()),
        ("QOS", factors.qos.into()),
        ("TRES", factors.tres.into()),
        ("site", factors.site.into()),
        ("nice", -i64::from(factors.nice)),
    ];
    let parts: Vec<_> = parts
        .iter()
        .filter(|(_, part)| *part != 0)
        .map(|(name, part)| format!("{name} {part}"))
        .collect();
    format!(": {}", parts.join(", "))
}

fn partition(
    out: &mut impl Write,
    diagnosis: &PartitionDiagnosis,
    several: bool,
) -> io::Result<()> {
    let cluster = if several {
        format!(" on {}", diagnosis.cluster)
    } else {
        String::new()
    };
    writeln!(
        out,
        "{}: {}",
        printable(&format!("{}{cluster}", diagnosis.partition)),
        diagnosis.verdict
    )?;
    diagnosis
        .findings
        .iter()
        .try_for_each(|finding| writeln!(out, "  {}", printable(finding)))?;
    for noted in diagnosis.never.iter().chain(&diagnosis.overtaken) {
        let job = noted.job.clone().unwrap_or_default();
        writeln!(
            out,
            "  - {}",
            printable(&format!("{} of {}: {}", job.id, job.user, noted.note))
        )?;
    }
    Ok(())
}
