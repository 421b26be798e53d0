//! `spulse job`: one job's record, its timeline, and what it used.

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{
    Efficiency, Event, Job, JobDetails, JobPart, JobRequest, JobResponse, usage_client::UsageClient,
};

use super::{
    connect::LiveArgs,
    job_table::{JobTable, Line},
    output::{self, Format, Table},
    when, why,
    words::{self, Clock},
};
use crate::store::Mode;

/// A job that ran thousands of steps is not read step by step.
const STEPS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// As in 12, 12_3 or 12+1
    id: String,
    /// If several jobs have had the id: the last one submitted by then [default: the latest]
    #[arg(long, value_name = "TIME", value_parser = when::moment)]
    submitted: Option<i64>,
    #[command(flatten)]
    live: LiveArgs,
}

/// A row of JSON or CSV: a job, an array task or a component of a heterogeneous job.
#[derive(Default, serde::Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    job: Job,
    efficiency: Option<Efficiency>,
    /// Empty for a task or component among several.
    timeline: &'a [Event],
}

pub async fn run(
    Args {
        id,
        submitted,
        live,
    }: Args,
) -> Result<()> {
    let mut client = UsageClient::new(live.client.connect(Mode::Read).await?)
        .max_decoding_message_size(usize::MAX);
    let request = JobRequest {
        scope: live.scope(),
        id,
        submit_time: submitted.unwrap_or(0),
        explain: false,
    };
    let JobResponse { jobs, elsewhere } = client.get_job(request).await?.into_inner();

    let in_queue = jobs.iter().filter(|details| details.in_queue);
    let freshness: Vec<_> = in_queue
        .filter_map(|details| details.freshness.clone())
        .collect();
    if !freshness.is_empty() {
        output::warn_if_stale(&freshness);
    }
    for note in jobs.iter().flat_map(|details| &details.notes) {
        eprintln!("spulse: {note}");
    }
    let rows: Vec<_> = jobs
        .iter()
        .flat_map(|details| rows(details, live.format))
        .collect();
    output::print(live.format, &rows, |out| {
        why::apart(out, &jobs, write_job)?;
        for other in &elsewhere {
            let cluster = output::printable(&other.cluster);
            writeln!(
                out,
                "\nAnother cluster had a job with this id: add -M {cluster}"
            )?;
        }
        Ok(())
    })
}

fn rows(details: &JobDetails, format: Format) -> impl Iterator<Item = Row<'_>> {
    let timeline: &[Event] = if details.parts.len() == 1 {
        &details.timeline
    } else {
        &[]
    };
    details.parts.iter().map(move |part| {
        // All rows of a CSV file need the same columns.
        let blank = (format == Format::Csv).then(Efficiency::default);
        Row {
            job: part.job.clone().unwrap_or_default(),
            efficiency: part.efficiency.clone().or(blank),
            timeline,
        }
    })
}

fn write_job(out: &mut impl Write, details: &JobDetails) -> io::Result<()> {
    let job = details.job.clone().unwrap_or_default();
    facts(out, &job, &details.outcome)?;
    if details.parts.len() > 1 {
        parts(out, &details.parts)?;
    } else {
        timeline(out, &details.timeline)?;
    }
    match &details.efficiency {
        Some(efficiency) => {
            steps(out, efficiency)?;
            summary(out, &job, efficiency)?;
        }
        None if job.start_time > 0 => writeln!(out, "\nNothing is known of what this job used.")?,
        None => {}
    }
    if let Some(&time) = details.other_submit_times.last() {
        let others = words::count(details.other_submit_times.len() as u64, "other job");
        writeln!(
            out,
            "\n{others} had this id, the last at {}: add --submitted @{time}",
            words::time(time)
        )?;
    }
    Ok(())
}

fn facts(out: &mut impl Write, job: &Job, outcome: &str) -> io::Result<()> {
    let mut table = Table::new(&["", ""]);
    table
        .text("Job")
        .text(&format!("{} on {}", job.id, job.cluster));
    table.text("Name").text(&job.name);
    if !outcome.is_empty() {
        table.text("Outcome").text(outcome);
    }
    for (name, text) in words::job_facts(job, words::time) {
        table.text(name).text(&text);
    }
    table.write(out)
}

fn timeline(out: &mut impl Write, events: &[Event]) -> io::Result<()> {
    if events.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(&["TIME", "EVENT", ""]);
    for event in events {
        let detail = match &*event.kind {
            "started" => &event.node_list,
            "ended" => &event.state,
            _ => "",
        };
        table
            .text(&words::time(event.time))
            .text(&event.kind)
            .text(detail);
    }
    writeln!(out)?;
    table.write(out)
}

/// A job's tasks or components as squeue lists them, and the range of their efficiency.
fn parts(out: &mut impl Write, parts: &[JobPart]) -> io::Result<()> {
    let mut table = JobTable::default();
    for job in parts.iter().filter_map(|part| part.job.as_ref()) {
        table.add(Line::of(job));
    }
    writeln!(out)?;
    table.write(out)?;

    let known = || parts.iter().filter_map(|part| part.efficiency.as_ref());
    let range = |name: &str, figure: fn(&Efficiency) -> Option<f64>| {
        let least = known().filter_map(figure).reduce(f64::min)?;
        let most = known().filter_map(figure).reduce(f64::max)?;
        Some(format!("{name} {} to {}", percent(least), percent(most)))
    };
    let ranges = [
        range("CPU", |job| job.cpu_efficiency),
        range("memory", |job| job.mem_efficiency),
        range("GPU", |job| job.gpu_efficiency),
    ];
    let ranges = Vec::from_iter(ranges.into_iter().flatten()).join(", ");
    if ranges.is_empty() {
        Ok(())
    } else {
        writeln!(out, "\nEfficiency of {} of them: {ranges}", known().count())
    }
}

fn steps(out: &mut impl Write, efficiency: &Efficiency) -> io::Result<()> {
    if efficiency.steps.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(&[
        "STEP",
        "STATE",
        ">NODES",
        ">TIME",
        ">CPU TIME",
        ">MEMORY",
        ">READ",
        ">WRITTEN",
        ">EXIT",
    ]);
    for step in efficiency.steps.iter().take(STEPS_SHOWN) {
        table
            .text(&step.name)
            .text(&step.state)
            .value(step.nodes)
            .value(clock(step.run_seconds))
            .value(clock(step.cpu_seconds));
        table
            .text(&words::memory(step.peak_memory_mib))
            .text(&bytes(step.read_bytes))
            .text(&bytes(step.write_bytes));
        table.value(format_args!("{}:{}", step.exit_code, step.exit_signal));
    }
    writeln!(out).and_then(|()| table.write(out))?;
    match efficiency.steps.len().saturating_sub(STEPS_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "and {more} more, which --format json lists"),
    }
}

fn summary(out: &mut impl Write, job: &Job, used: &Efficiency) -> io::Result<()> {
    let at_least = if used.lower_bound { "at least " } else { "" };
    let of = |share: Option<f64>, held: String| {
        share
            .map(|share| format!(", {} of {held}", percent(share)))
            .unwrap_or_default()
    };
    let cpu = |seconds| {
        let held = if used.attempts > 1 {
            format!("the CPUs that {} runs held", used.attempts)
        } else {
            format!(
                "{} for {}",
                words::count(job.cpus, "CPU"),
                clock(used.run_seconds)
            )
        };
        format!(
            "{at_least}{}{}",
            clock(seconds),
            of(used.cpu_efficiency, held)
        )
    };
    let memory = |mib| {
        format!(
            "{} at its peak{}",
            words::memory(mib),
            of(used.mem_efficiency, words::memory(job.memory_mib))
        )
    };
    let gpu = |seconds| {
        format!(
            "{} busy{}",
            clock(seconds),
            of(used.gpu_efficiency, words::count(job.gpus, "GPU"))
        )
    };
    let storage = |(read, written)| format!("{} read, {} written", bytes(read), bytes(written));
    let lines = [
        ("CPU time", used.cpu_seconds.map(cpu)),
        ("Memory", used.peak_memory_mib.map(memory)),
        (
            "Out of memory",
            (used.oom_kills > 0).then(|| format!("{} processes were killed", used.oom_kills)),
        ),
        ("GPU time", used.gpu_seconds.map(gpu)),
        (
            "GPU memory",
            used.gpu_memory_mib
                .map(|mib| format!("{} at its peak", words::memory(mib))),
        ),
        (
            "Storage",
            used.read_bytes.zip(used.write_bytes).map(storage),
        ),
        (
            "Idle nodes",
            (used.attempts == 1 && (1..job.nodes).contains(&used.nodes_used))
                .then(|| format!("{} reported no step", job.nodes - used.nodes_used)),
        ),
        (
            "Next time",
            Some(used.suggested_options.clone()).filter(|text| !text.is_empty()),
        ),
        (
            "Advice",
            Some(used.advice.clone()).filter(|text| !text.is_empty()),
        ),
    ];
    let mut table = Table::new(&["", ""]);
    lines
        .iter()
        .for_each(|(name, text)| text.iter().for_each(|text| _ = table.text(name).text(text)));
    writeln!(out).and_then(|()| table.write(out))
}

fn clock(seconds: f64) -> String {
    if seconds < 60.0 {
        format!("{seconds:.1}s")
    } else {
        Clock(seconds.round() as u64).to_string()
    }
}

fn bytes(count: u64) -> String {
    words::memory((count + (1 << 19)) >> 20)
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
