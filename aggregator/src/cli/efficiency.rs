//! What `spulse job` adds to a job's record: its timeline, and what it used.

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{
    Efficiency, EfficiencyRequest, Event, Job, StreamEventsRequest, usage_client::UsageClient,
};

use super::{
    connect::LiveArgs,
    output::{Format, Table},
    words::{self, Clock},
};
use crate::store::Mode;

/// A job that ran thousands of steps is not read step by step.
const STEPS_SHOWN: usize = 20;
/// How long after a job's end its last event may be dated.
const LAST_EVENT_SECONDS: i64 = 2;

#[derive(Default, serde::Serialize)]
pub struct Story {
    #[serde(flatten)]
    pub job: Job,
    /// Of its latest attempt.
    efficiency: Option<Efficiency>,
    timeline: Vec<Event>,
}

pub async fn stories(live: &LiveArgs, id: &str, jobs: Vec<Job>) -> Result<Vec<Story>> {
    let mut client = UsageClient::new(live.client.connect(Mode::Read).await?)
        .max_decoding_message_size(usize::MAX);
    let request = EfficiencyRequest {
        clusters: live.clusters.clone(),
        id: id.into(),
    };
    let mut attempts = foldhash::HashMap::<_, Vec<_>>::default();
    for attempt in client.get_efficiency(request).await?.into_inner().attempts {
        attempts
            .entry((attempt.cluster.clone(), attempt.id.clone()))
            .or_default()
            .push(attempt);
    }
    let mut timeline = if let [job] = &jobs[..] {
        timeline(live, job).await
    } else {
        Vec::new()
    };
    let story = |mut job: Job| {
        // An id may have been used before and since.
        let is_its = |attempt: &&Efficiency| {
            job.start_time > 0
                && attempt.start_time >= job.start_time
                && (job.end_time == 0 || attempt.start_time <= job.end_time)
        };
        let efficiency = attempts
            .get(&(job.cluster.clone(), job.id.clone()))
            .and_then(|all| all.iter().rfind(is_its))
            .cloned();
        if let Some(efficiency) = efficiency.as_ref().filter(|_| job.end_time == 0) {
            job.run_seconds = job.run_seconds.max(efficiency.run_seconds as u64);
        }
        // All rows of a CSV file need the same columns.
        let efficiency =
            efficiency.or_else(|| (live.format == Format::Csv).then(Efficiency::default));
        Story {
            job,
            efficiency,
            timeline: std::mem::take(&mut timeline),
        }
    };
    Ok(jobs.into_iter().map(story).collect())
}

/// Empty where there are no events: they expire, and imports and nodes make none.
async fn timeline(live: &LiveArgs, job: &Job) -> Vec<Event> {
    let request = StreamEventsRequest {
        clusters: vec![job.cluster.clone()],
        job_ids: vec![job.id.clone()],
        // A requeue resets the submit time.
        from_time: if job.restarts == 0 {
            job.submit_time
        } else {
            0
        },
        to_time: if job.end_time > 0 {
            job.end_time + LAST_EVENT_SECONDS
        } else {
            0
        },
        ..StreamEventsRequest::default()
    };
    let mut events = Vec::new();
    let read = async {
        let mut stream = live
            .connect()
            .await?
            .stream_events(request)
            .await?
            .into_inner();
        while let Some(mut response) = stream.message().await? {
            events.append(&mut response.events);
            // The rest of the feed may be weeks long.
            if job.end_time > 0
                && events
                    .last()
                    .is_some_and(|event| event.kind == "ended" && event.time >= job.end_time)
            {
                break;
            }
        }
        anyhow::Ok(())
    };
    if read.await.is_ok() {
        events
    } else {
        Vec::new()
    }
}

impl Story {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if !self.timeline.is_empty() {
            let mut table = Table::new(&["TIME", "EVENT", ""]);
            for event in &self.timeline {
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
            writeln!(out).and_then(|()| table.write(out))?;
        }
        match &self.efficiency {
            Some(efficiency) => {
                steps(out, efficiency).and_then(|()| summary(out, &self.job, efficiency))
            }
            None if self.job.start_time > 0 => {
                writeln!(out, "\nNo node has reported what this job used.")
            }
            None => Ok(()),
        }
    }
}

/// Several jobs' efficiency in a line, such as an array's tasks'.
pub fn overview(out: &mut impl Write, stories: &[Story]) -> io::Result<()> {
    let known = || stories.iter().filter_map(|story| story.efficiency.as_ref());
    let range = |name: &str, figure: fn(&Efficiency) -> Option<f64>| {
        let (least, most) = (
            known().filter_map(figure).reduce(f64::min)?,
            known().filter_map(figure).reduce(f64::max)?,
        );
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
        let held = format!("{} CPUs for {}", job.cpus, clock(used.run_seconds));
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
            of(used.gpu_efficiency, format!("{} GPUs", job.gpus))
        )
    };
    let storage = |(read, written)| format!("{} read, {} written", bytes(read), bytes(written));
    let next_time = match used
        .suggested_cpus
        .filter(|_| !used.suggested_options.contains("--cpus"))
    {
        Some(cpus) => format!("{} (and {cpus} CPUs would do)", used.suggested_options)
            .trim()
            .to_owned(),
        None => used.suggested_options.clone(),
    };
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
            (1..job.nodes)
                .contains(&used.nodes_used)
                .then(|| format!("{} reported no step", job.nodes - used.nodes_used)),
        ),
        ("Next time", Some(next_time).filter(|text| !text.is_empty())),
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
