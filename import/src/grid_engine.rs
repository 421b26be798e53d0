//! Grid Engine's accounting file: colon-separated, or the JSON lines of Open Cluster Scheduler.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::Deserialize;
use spulse_history::{Attempt, Used};

use crate::{
    Note, Reader,
    clock::PLAUSIBLE,
    lines::Cuts,
    output::Output,
    values::{MIB, Reason, bad, decimal, digits, mebibytes, need, pairs, quoted, seconds},
};

const FIELDS: usize = 43;
/// How many parallel jobs may wait for their own record after those of their tasks.
const MAX_WAITING_JOBS: usize = 1 << 17;

/// One record of either form, under the names that the JSON has.
#[derive(Deserialize)]
struct Record<'a> {
    job_number: u64,
    #[serde(default)]
    task_number: u32,
    #[serde(default)]
    submission_time: u64,
    start_time: u64,
    end_time: u64,
    #[serde(default)]
    failed: u32,
    #[serde(default)]
    exit_status: u32,
    slots: u32,
    #[serde(default, borrow)]
    qname: Cow<'a, str>,
    #[serde(default, borrow)]
    hostname: Cow<'a, str>,
    #[serde(default, borrow)]
    group: Cow<'a, str>,
    #[serde(default, borrow)]
    owner: Cow<'a, str>,
    #[serde(default, borrow)]
    job_name: Cow<'a, str>,
    #[serde(default, borrow)]
    account: Cow<'a, str>,
    #[serde(default, borrow)]
    project: Cow<'a, str>,
    #[serde(default, borrow)]
    department: Cow<'a, str>,
    #[serde(default, borrow)]
    category: Cow<'a, str>,
    #[serde(default, borrow)]
    pe_taskid: Cow<'a, str>,
    #[serde(default)]
    usage: Usages,
}

#[derive(Deserialize, Default)]
struct Usages {
    #[serde(default, alias = "eusage")]
    usage: Usage,
}

#[derive(Deserialize, Default, Clone, Copy)]
#[serde(default)]
struct Usage {
    cpu: f64,
    maxvmem: f64,
    maxrss: f64,
}

#[derive(Default)]
pub struct GridEngine {
    cuts: Cuts,
    /// The CPU seconds of parallel tasks, and the bytes of the largest on each host. They come before their job.
    tasks: HashMap<(u64, u32), (f64, HashMap<String, f64>)>,
}

pub fn recognises(line: &str) -> bool {
    line.starts_with('{') && line.contains("\"job_number\"")
        || record(line, &mut Cuts::default()).is_ok()
}

fn record<'a>(line: &'a str, cuts: &mut Cuts) -> Result<Record<'a>, Reason> {
    if line.starts_with('{') {
        return serde_json::from_str(line).map_err(|error| {
            format!(
                "it is not an accounting record: {}",
                error.to_string().escape_debug()
            )
        });
    }
    cuts.split(line, ":");
    let get = |index| cuts.get(line, index);
    let surplus = cuts
        .len()
        .checked_sub(FIELDS)
        .ok_or_else(|| format!("{} has {} of the {FIELDS} fields", quoted(line), cuts.len()))?;
    if get(1) == "acct" && digits::<u64>(get(0)).is_some() {
        return Err(
            "it is from the reporting file, which repeats long jobs: import the accounting file"
                .into(),
        );
    }
    // Colons in the name and in the category move the fields behind them.
    let is_time = |index| digits(get(index)).and_then(epoch).is_some();
    let name = (0..=surplus).find(|shift| {
        digits::<u64>(get(5 + shift)).is_some() && (8..=10).all(|index| is_time(index + shift))
    });
    let name = name.ok_or("its job number and times are not where they should be")?;
    let is_task = |text: &str| {
        text == "NONE"
            || text.split_once('.').is_some_and(|(number, host)| {
                digits::<u64>(number).is_some() && decimal(host).is_none()
            })
    };
    let category = (name..=surplus)
        .find(|shift| is_task(get(41 + shift)) && decimal(get(40 + shift)).is_some());
    let category =
        category.ok_or_else(|| bad("the parallel task", get(41 + name), "NONE or like 1.host"))?;
    let number = |label, index: usize| {
        need(label, get(index + name), "a whole number", |text| {
            digits::<u64>(text)
        })
    };
    let small = |label, index: usize| {
        need(label, get(index + name), "a whole number", |text| {
            digits::<u32>(text)
        })
    };
    Ok(Record {
        qname: get(0).into(),
        hostname: get(1).into(),
        group: get(2).into(),
        owner: get(3).into(),
        job_name: cuts.span(line, 4, 4 + name).into(),
        job_number: number("job_number", 5)?,
        account: get(6 + name).into(),
        submission_time: number("submission_time", 8)?,
        start_time: number("start_time", 9)?,
        end_time: number("end_time", 10)?,
        failed: small("failed", 11)?,
        exit_status: small("exit_status", 12)?,
        project: get(31 + name).into(),
        department: get(32 + name).into(),
        slots: small("slots", 34)?,
        task_number: small("task_number", 35)?,
        category: cuts.span(line, 39 + name, 39 + category).into(),
        pe_taskid: get(41 + category).into(),
        usage: Usages {
            usage: Usage {
                cpu: need("cpu", get(36 + name), "a number", decimal)?,
                maxvmem: decimal(get(42 + category)).unwrap_or(0.0),
                // Only Univa has this.
                maxrss: decimal(get(47 + category)).unwrap_or(0.0),
            },
        },
    })
}

/// Seconds, milliseconds or microseconds, told by size. The inner `None` is 0.
fn epoch(time: u64) -> Option<Option<i64>> {
    match time {
        0 => Some(None),
        _ => [time, time / 1000, time / 1_000_000]
            .into_iter()
            .map(|time| time as i64)
            .find(|time| PLAUSIBLE.contains(time))
            .map(Some),
    }
}

fn named(text: &str) -> &str {
    if text == "NONE" { "" } else { text }
}

impl GridEngine {
    fn read(&mut self, line: &str, output: &mut Output) -> Result<(), Reason> {
        let record = record(line, &mut self.cuts)?;
        let time = |name, time: u64| {
            epoch(time).ok_or_else(|| format!("{name} is {time}, which is not a time"))
        };
        let Some(start) = time("start_time", record.start_time)? else {
            output.note(Note::FailedStart);
            return Ok(());
        };
        let usage = record.usage.usage;
        let (mut cpu, mut bytes) = (
            usage.cpu,
            if usage.maxrss > 0.0 {
                usage.maxrss
            } else {
                usage.maxvmem
            },
        );
        let job = (record.job_number, record.task_number);
        if !named(&record.pe_taskid).is_empty() {
            if self.tasks.len() == MAX_WAITING_JOBS {
                self.tasks.clear();
            }
            let (total, hosts) = self.tasks.entry(job).or_default();
            let largest = hosts.entry(record.hostname.into()).or_default();
            (*total, *largest) = (*total + cpu, largest.max(bytes));
            return Ok(());
        }
        if let Some((total, hosts)) = self.tasks.remove(&job) {
            (cpu, bytes) = (cpu + total, bytes + hosts.values().sum::<f64>());
        }
        let mut attempt = Attempt {
            cluster: spulse_history::unnamed::GRID_ENGINE,
            job_id: record.job_number,
            array_index: Some(record.task_number).filter(|&task| task > 0),
            submit_time: time("submission_time", record.submission_time)?,
            start_time: Some(start),
            end_time: time("end_time", record.end_time)?.unwrap_or(start),
            cpus: record.slots,
            // The record names only the first host, so a job's size in nodes is known only if it has one slot.
            nodes: (record.slots == 1).into(),
            milli_gpus: Some(0),
            used: Used {
                cpu_ms: Some((cpu * 1000.0).round() as u64),
                peak_memory_mib: (bytes > 0.0).then(|| (bytes as u64).div_ceil(MIB)),
                gpu_ms: None,
            },
            partition: &record.qname,
            account: named(&record.account),
            project: named(&record.project),
            department: named(&record.department),
            group: &record.group,
            user: &record.owner,
            name: &record.job_name,
            node_list: &record.hostname,
            ..Attempt::default()
        };
        requests(&record.category, &mut attempt);
        match record.exit_status {
            signal @ 129..=192 => attempt.signal = (signal - 128) as u8,
            code => attempt.exit_code = code.try_into().unwrap_or(u16::MAX),
        }
        let timed_out = attempt
            .time_limit_seconds
            .is_some_and(|limit| attempt.run_seconds() >= Some(limit.into()));
        attempt.state = match (record.failed, record.exit_status) {
            (0, 0) => "COMPLETED",
            // Migrated and rescheduled.
            (24 | 25, _) => "REQUEUED",
            _ if timed_out => "TIMEOUT",
            _ => "FAILED",
        };
        attempt.followed = attempt.state == "REQUEUED";
        output.attempt(&attempt);
        Ok(())
    }
}

/// Reads the `-l` lists of a category, as in `-u ann -l h_rt=3600,h_vmem=2G -pe smp 4`.
fn requests(category: &str, attempt: &mut Attempt) {
    let mut memory = (0, 0);
    for (name, value) in category
        .split(" -")
        .filter_map(|option| option.trim_start_matches('-').strip_prefix("l "))
        .flat_map(|list| pairs(list, b','))
    {
        match name {
            "h_rt" => attempt.time_limit_seconds = seconds(value),
            "gpu" | "gpus" | "ngpus" => {
                attempt.milli_gpus = decimal(value).map(|gpus| (gpus * 1000.0) as u32)
            }
            _ => {
                // Sites choose which of these stands for memory. The later ones are nearer to what is held.
                if let Some(rank) = ["s_vmem", "h_vmem", "mem_free", "h_rss", "m_mem_free"]
                    .iter()
                    .position(|known| *known == name)
                {
                    memory = memory.max((rank + 1, mebibytes(value, 1).unwrap_or(0)));
                }
            }
        }
    }
    attempt.memory_mib =
        Some(memory.1.saturating_mul(attempt.cpus.into())).filter(|&memory| memory > 0);
}

impl Reader for &mut GridEngine {
    fn line(&mut self, line: &str, output: &mut Output) {
        if !line.starts_with('#') {
            self.read(line.trim_ascii(), output)
                .unwrap_or_else(|reason| output.reject(reason));
        }
    }
}
