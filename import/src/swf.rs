//! The Standard Workload Format of the Parallel Workloads Archive.

use std::borrow::Cow;

use foldhash::HashMap;
use spulse_history::{Attempt, Condition, Interval, Used};

use crate::{
    Error, Reader,
    clock::PLAUSIBLE,
    output::Output,
    values::{Reason, decimal, digits, need, quoted},
};

const FIELDS: [&str; 18] = [
    "the job number",
    "the submit time",
    "the wait",
    "the run time",
    "the CPU count",
    "the CPU time",
    "the memory used",
    "the CPU request",
    "the time request",
    "the memory request",
    "the status",
    "the user",
    "the group",
    "the program",
    "the queue",
    "the partition",
    "the preceding job",
    "the think time",
];

#[derive(Default)]
pub struct Swf {
    cluster: String,
    origin: i64,
    cpus: Option<u32>,
    queues: HashMap<String, String>,
    partitions: HashMap<String, String>,
    /// From the first submission to the last end.
    span: Option<(i64, i64)>,
}

pub fn recognises(line: &str) -> bool {
    let mut fields = line.split_ascii_whitespace();
    fields.clone().count() >= FIELDS.len() && fields.all(|field| decimal(field).is_some())
}

impl Swf {
    pub fn new<'a>(head: impl Iterator<Item = Cow<'a, str>>) -> Result<Self, Error> {
        let mut swf = Self {
            cluster: spulse_history::unnamed::SWF.into(),
            ..Self::default()
        };
        for line in head {
            if recognises(&line) {
                let submit = line
                    .split_ascii_whitespace()
                    .nth(1)
                    .and_then(decimal)
                    .unwrap_or(0.0) as i64;
                if swf.origin == 0 && !PLAUSIBLE.contains(&submit) {
                    return Err(Error::Refused(
                        "its times count from an unknown moment: add a line like `; UnixStartTime: 1767225600`".into(),
                    ));
                }
                // Some traces have the header and whole epoch times too.
                if submit >= swf.origin {
                    swf.origin = 0;
                }
                break;
            }
            let Some((key, value)) = line
                .trim()
                .strip_prefix(';')
                .and_then(|header| header.split_once(':'))
            else {
                continue;
            };
            let mut words = value.split_whitespace().map(str::to_owned);
            match key.trim() {
                "Computer" if !value.trim().is_empty() => swf.cluster = value.trim().into(),
                "UnixStartTime" => {
                    swf.origin = digits(value.trim())
                        .filter(|time| PLAUSIBLE.contains(time))
                        .unwrap_or(0)
                }
                "MaxProcs" => swf.cpus = words.next().and_then(digits),
                "Queue" => swf.queues.extend(words.next().zip(words.next())),
                "Partition" => swf.partitions.extend(words.next().zip(words.next())),
                _ => {}
            }
        }
        Ok(swf)
    }

    fn read(&mut self, line: &str, output: &mut Output) -> Result<(), Reason> {
        let mut words = line.split_ascii_whitespace();
        let mut fields = [("", None); FIELDS.len()];
        for (at, name) in FIELDS.iter().enumerate() {
            let text = words.next().ok_or_else(|| {
                format!("{} has {at} of the {} fields", quoted(line), FIELDS.len())
            })?;
            if text != "-1" {
                let value = need(name, text, "a number", |text| {
                    decimal(text).filter(|value| value.abs() < 1e12)
                })?;
                fields[at] = if value == -1.0 {
                    ("", None)
                } else {
                    (text, Some(value))
                };
            }
        }
        let [
            job,
            submit,
            wait,
            run,
            cpus,
            cpu_time,
            memory,
            asked_cpus,
            asked_time,
            asked_memory,
            status,
            ..,
        ] = fields.map(|(_, value)| value);
        let [.., user, group, program, queue, partition, _, _] = fields.map(|(text, _)| text);
        let state = match status.map(|status| status as i64) {
            Some(1) => "COMPLETED",
            Some(0) => "FAILED",
            Some(5) => "CANCELLED",
            // The parts of a job that was swapped out. Another line has the whole.
            Some(2..=4) => return Ok(()),
            _ => "",
        };
        let submit = self.origin + submit.ok_or("it has no submit time")? as i64;
        let start = submit + wait.unwrap_or(0.0).round() as i64;
        let cpus = cpus
            .filter(|&cpus| cpus > 0.0)
            .or(asked_cpus)
            .unwrap_or(0.0);
        // Memory is in KiB for each CPU.
        let total_mib = |each: Option<f64>| {
            each.filter(|&each| each > 0.0)
                .map(|each| (each * cpus / 1024.0).ceil() as u64)
        };
        let (names, number) = if queue.is_empty() {
            (&self.partitions, partition)
        } else {
            (&self.queues, queue)
        };
        let attempt = Attempt {
            cluster: &self.cluster,
            job_id: job.ok_or("it has no job number")? as u64,
            submit_time: (wait.is_some() || run.is_none()).then_some(submit),
            start_time: run.map(|_| start),
            end_time: start + run.unwrap_or(0.0).round() as i64,
            time_limit_seconds: asked_time
                .filter(|&limit| limit > 0.0)
                .map(|limit| limit as u32),
            state,
            cpus: cpus as u32,
            memory_mib: total_mib(asked_memory),
            used: Used {
                cpu_ms: cpu_time.map(|each| (each * cpus * 1000.0) as u64),
                peak_memory_mib: total_mib(memory),
                gpu_ms: None,
            },
            partition: names.get(number).map_or(number, String::as_str),
            user,
            group,
            name: program,
            ..Attempt::default()
        };
        if ![submit, attempt.end_time]
            .iter()
            .all(|time| PLAUSIBLE.contains(time))
        {
            return Err("its times are not between 1973 and 2100".into());
        }
        if output.rejects_future(submit.max(attempt.end_time)) {
            return Ok(());
        }
        let (first, last) = self.span.unwrap_or((submit, submit));
        self.span = Some((first.min(submit), last.max(attempt.end_time)));
        output.attempt(&attempt);
        Ok(())
    }
}

impl Reader for Swf {
    fn line(&mut self, line: &str, output: &mut Output) {
        if !line.trim_ascii_start().starts_with(';') {
            self.read(line, output)
                .unwrap_or_else(|reason| output.reject(reason));
        }
    }

    fn end_of_file(&mut self, output: &mut Output) {
        if let Some((cpus, (start_time, end_time))) = self.cpus.zip(self.span) {
            let cluster = self.cluster.clone();
            output.interval(Interval {
                cluster,
                condition: Condition::Installed,
                start_time,
                end_time,
                cpus: cpus.into(),
                ..Interval::default()
            });
        }
    }
}
