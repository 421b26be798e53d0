//! The accounting logs of Torque and PBS Pro: `stamp;type;id;key=value …`.

use std::{borrow::Cow, io};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use spulse_history::{Attempt, CarryOver, Ending, unnamed};

use crate::{
    Note, Options, Reader,
    clock::{PLAUSIBLE, civil},
    output::Output,
    values::{
        MIB, Reason, bad, before, digits, mebibytes, milliseconds, need, pairs, quoted, scaled,
        seconds, split_once,
    },
};

/// How many queued, and how many running, jobs are remembered.
const MAX_OPEN_JOBS: usize = 1 << 19;

type Id = (u64, Option<u32>);

#[derive(Default)]
pub struct Pbs {
    /// Torque logs a deletion or a rerun with no details, so those come from the job's earlier records.
    queued: HashMap<Id, Open>,
    running: HashMap<Id, Open>,
    /// Jobs deleted in the queue. Some servers go on to write an end record for them.
    deleted: HashMap<Id, (Open, i64)>,
    /// The server's offset from UTC, as its latest start or end record shows it.
    offset: Option<i64>,
    latest_stamp: i64,
    hosts: String,
}

/// What one import leaves for the next. It is stored as JSON, so these names, and those in [`Open`], never change.
#[derive(Serialize, Deserialize)]
struct Carried<Job> {
    offset: Option<i64>,
    queued: Vec<(Id, Job)>,
    running: Vec<(Id, Job)>,
}

impl Carried<Open> {
    fn from_json(text: &str) -> serde_json::Result<Self> {
        if text.starts_with('{') {
            return serde_json::from_str(text);
        }
        // Store format 1 had the same three as a list.
        let (offset, (queued, running)) = serde_json::from_str(text)?;
        Ok(Self {
            offset,
            queued,
            running,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Open {
    /// On the server's wall clock.
    stamp: i64,
    message: Box<str>,
    deleted: bool,
}

struct Line<'a> {
    stamp: i64,
    kind: u8,
    id: &'a str,
    message: &'a str,
}

pub fn recognises(line: &str) -> bool {
    split(line).is_some()
}

fn split(line: &str) -> Option<Line<'_>> {
    let (stamp, rest) = split_once(line, b';')?;
    let (&[kind, b';', ..], stamp) = (rest.as_bytes(), stamp.as_bytes()) else {
        return None;
    };
    if stamp.len() < 19 || (stamp[2], stamp[5]) != (b'/', b'/') {
        return None;
    }
    let (id, message) = split_once(&rest[2..], b';').unwrap_or((&rest[2..], ""));
    Some(Line {
        stamp: civil(&stamp[6..10], &stamp[..2], &stamp[3..5], &stamp[11..19])?,
        kind,
        id,
        message,
    })
}

/// `12.srv`, or `12[3].srv` and `12-3.srv` for an array's task. The inner `None` is an array's parent, `12[].srv`.
fn job_id(text: &str) -> Option<Option<Id>> {
    let text = before(text, b'.');
    match text.split_once(['[', '-']) {
        None => Some(Some((digits(text)?, None))),
        Some((_, "]")) => Some(None),
        Some((job, task)) => Some(Some((
            digits(job)?,
            Some(digits(task.trim_end_matches(']'))?),
        ))),
    }
}

/// The `key=value` items of a message. A value in quotes may hold spaces.
fn attributes(mut rest: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        loop {
            let at = memchr::memchr2(b'=', b' ', rest.as_bytes())?;
            let (key, is_pair) = (&rest[..at], rest.as_bytes()[at] == b'=');
            rest = &rest[at + 1..];
            if is_pair {
                let in_quotes = rest
                    .as_bytes()
                    .first()
                    .filter(|byte| b"\"'".contains(byte))
                    .and_then(|&quote| split_once(&rest[1..], quote));
                let value;
                (value, rest) = in_quotes
                    .or_else(|| split_once(rest, b' '))
                    .unwrap_or((rest, ""));
                return Some((key, value));
            }
        }
    })
}

/// What a record says of a job, before the best of its several counts is chosen.
#[derive(Default)]
struct Job<'a> {
    attempt: Attempt<'a>,
    end: Option<i64>,
    exit_status: Option<i32>,
}

fn job<'a>(id: Id, message: &'a str, hosts: &'a mut String) -> Result<Job<'a>, Reason> {
    let mut job = Job::default();
    let attempt = &mut job.attempt;
    (attempt.cluster, attempt.job_id, attempt.array_index) = (unnamed::PBS, id.0, id.1);
    let [
        mut slots,
        mut listed_cpus,
        mut listed_nodes,
        mut listed_gpus,
    ] = [None; 4];
    let [mut vnodes, mut exec_hosts, mut nodes, mut exec_gpus] = [""; 4];
    let mut per_process_mib = None;
    for (key, value) in attributes(message) {
        let time = || {
            need(key, value, "a time", |text| {
                digits(text).filter(|time| *time == 0 || PLAUSIBLE.contains(time))
            })
            .map(|time| (time != 0).then_some(time))
        };
        match key {
            "user" => attempt.user = value,
            "group" => attempt.group = value,
            "account" => attempt.account = value,
            "project" if value != "_pbs_project_default" => attempt.project = value,
            "jobname" => attempt.name = value,
            "queue" => attempt.partition = value,
            "resvname" => attempt.reservation = value,
            "ctime" => attempt.submit_time = time()?,
            "etime" => attempt.eligible_time = time()?,
            "start" => attempt.start_time = time()?,
            "end" => job.end = time()?,
            "Exit_status" => {
                job.exit_status = Some(need(key, value, "a number", |text| text.parse().ok())?)
            }
            "total_execution_slots" => slots = digits(value),
            "exec_vnode" => vnodes = value,
            "exec_host" => exec_hosts = value,
            "exec_gpus" => exec_gpus = value,
            "Resource_List.ncpus" | "Resource_List.procs" => {
                listed_cpus = listed_cpus.max(digits(value))
            }
            "Resource_List.nodect" => listed_nodes = digits(value),
            "Resource_List.ngpus" | "Resource_List.gpus" => listed_gpus = digits(value),
            "Resource_List.nodes" => nodes = value,
            "Resource_List.qos" => attempt.qos = value,
            "Resource_List.mem" => attempt.memory_mib = mebibytes(value, 1),
            "Resource_List.pmem" => per_process_mib = mebibytes(value, 1),
            "Resource_List.walltime" => attempt.time_limit_seconds = seconds(value),
            "resources_used.cput" => attempt.used.cpu_ms = milliseconds(value),
            "resources_used.mem" => {
                attempt.used.peak_memory_mib = scaled(value, 1)
                    .filter(|&bytes| bytes > 0)
                    .map(|bytes| bytes.div_ceil(MIB))
            }
            _ => {}
        }
    }
    let some = |count: u32| (count > 0).then_some(count);
    let (host_cpus, host_count) = read_hosts(exec_hosts, hosts);
    attempt.node_list = hosts;
    attempt.nodes = some(host_count).or(listed_nodes).unwrap_or(0);
    attempt.cpus = (slots.and_then(some))
        .or_else(|| some(sum_over_vnodes(vnodes, "ncpus")))
        .or(some(host_cpus))
        .or(listed_cpus)
        .unwrap_or_else(|| sum_over_nodes(nodes, "ppn", 1).max(1));
    let gpus = some(sum_over_vnodes(vnodes, "ngpus"))
        .or_else(|| some(read_hosts(exec_gpus, &mut String::new()).0))
        .or(listed_gpus)
        .unwrap_or_else(|| sum_over_nodes(nodes, "gpus", 0));
    attempt.milli_gpus = Some(gpus.saturating_mul(1000));
    attempt.memory_mib = attempt
        .memory_mib
        .or(per_process_mib.map(|size| size.saturating_mul(attempt.cpus.into())));
    Ok(job)
}

/// Counts the slots and hosts of `a/0+a/1`, `a/0-3,7` or `a/0*8`, and lists the hosts.
fn read_hosts(text: &str, names: &mut String) -> (u32, u32) {
    names.clear();
    if text.is_empty() {
        return (0, 0);
    }
    let (mut slots, mut hosts) = (0_u32, Vec::new());
    for item in text.split('+') {
        let (host, places) = split_once(item, b'/').unwrap_or((item, "0"));
        let width = |range| {
            split_once(range, b'-')
                .and_then(|(first, last)| digits::<u32>(last)?.checked_sub(digits(first)?))
                .unwrap_or(0)
                .saturating_add(1)
        };
        slots = slots.saturating_add(match split_once(places, b'*') {
            Some((_, times)) => digits(times).unwrap_or(0),
            None => places.split(',').map(width).fold(0, u32::saturating_add),
        });
        if hosts.last() != Some(&host) {
            hosts.push(host);
        }
    }
    hosts.sort_unstable();
    hosts.dedup();
    names.extend(hosts.iter().flat_map(|host| [",", host]).skip(1));
    (slots, hosts.len() as u32)
}

/// Sums a resource over `(a:ncpus=4:mem=8gb)+(b:ncpus=4+c:ncpus=2)`.
fn sum_over_vnodes(text: &str, resource: &str) -> u32 {
    let values = text
        .split(['+', '(', ')'])
        .flat_map(|vnode| pairs(vnode, b':'))
        .filter(|(name, _)| *name == resource);
    values
        .filter_map(|(_, value)| digits(value))
        .fold(0, u32::saturating_add)
}

/// Sums a resource over `2:ppn=4+bigmem:ppn=8`, where a name stands for one node.
fn sum_over_nodes(text: &str, resource: &str, default: u32) -> u32 {
    let each = |part| {
        let value = pairs(part, b':')
            .find(|(name, _)| *name == resource)
            .and_then(|(_, value)| digits(value));
        value
            .unwrap_or(default)
            .saturating_mul(digits(before(part, b':')).unwrap_or(1))
    };
    text.split('+').map(each).fold(0, u32::saturating_add)
}

fn remember(jobs: &mut HashMap<Id, Open>, id: Id, open: Open) {
    if jobs.len() == MAX_OPEN_JOBS {
        let mut stamps: Vec<_> = jobs.values().map(|open| open.stamp).collect();
        let median = *stamps.select_nth_unstable(MAX_OPEN_JOBS / 2).1;
        jobs.retain(|_, open| open.stamp > median);
    }
    jobs.insert(id, open);
}

fn cluster(options: &Options) -> &str {
    options.cluster.as_deref().unwrap_or(unnamed::PBS)
}

impl Pbs {
    /// Before the first file, takes up where the import of the one before it stopped.
    pub fn resume<'a>(
        &mut self,
        mut head: impl Iterator<Item = Cow<'a, str>>,
        options: &Options,
    ) -> io::Result<()> {
        let Some(stamp) = head
            .find_map(|line| Some(split(&line)?.stamp))
            .filter(|_| self.latest_stamp == 0)
        else {
            return Ok(());
        };
        if let Some(carried) = (options.recall)(cluster(options), stamp)? {
            let text = io::read_to_string(DeflateDecoder::new(&*carried.bytes))?;
            let state = Carried::from_json(&text)?;
            self.queued = state.queued.into_iter().collect();
            self.running = state.running.into_iter().collect();
            (self.offset, self.latest_stamp) = (state.offset, carried.time);
        }
        Ok(())
    }

    pub fn carry_over(&self, options: &Options) -> Option<CarryOver> {
        let [queued, running] = [&self.queued, &self.running]
            .map(|jobs| jobs.iter().map(|(id, open)| (*id, open)).collect());
        let carried: Carried<&Open> = Carried {
            offset: self.offset,
            queued,
            running,
        };
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        serde_json::to_writer(io::BufWriter::new(&mut encoder), &carried).ok()?;
        let (cluster, time) = (cluster(options).into(), self.latest_stamp);
        (time > 0).then_some(CarryOver {
            cluster,
            time,
            bytes: encoder.finish().ok()?,
        })
    }

    fn read(&mut self, text: &str, output: &mut Output) -> Result<(), Reason> {
        let line = split(text).ok_or_else(|| format!("{} is not a record", quoted(text)))?;
        if !b"QSERDA".contains(&line.kind) {
            return Ok(());
        }
        let Some(id) = job_id(line.id).ok_or_else(|| bad("the id", line.id, "a job id"))? else {
            return Ok(());
        };
        // Running jobs count up to the latest stamp.
        if output.rejects_future(line.stamp) {
            return Ok(());
        }
        self.latest_stamp = self.latest_stamp.max(line.stamp);
        let open = |stamp| Open {
            stamp,
            message: line.message.into(),
            deleted: false,
        };
        match line.kind {
            b'Q' => {
                // A routing queue passes a job on with a second record.
                let stamp = self.queued.get(&id).map_or(line.stamp, |first| first.stamp);
                remember(&mut self.queued, id, open(stamp));
            }
            b'S' => {
                self.queued.remove(&id);
                self.learn_offset(
                    line.stamp,
                    attributes(line.message)
                        .find(|(key, _)| *key == "start")
                        .and_then(|(_, value)| digits(value)),
                );
                remember(&mut self.running, id, open(line.stamp));
            }
            b'D' | b'A' => {
                if let Some(running) = self.running.get_mut(&id) {
                    running.deleted |= line.kind == b'D';
                } else if let Some(queued) = self.queued.remove(&id) {
                    if self.deleted.len() == MAX_OPEN_JOBS {
                        self.send_deleted(output);
                    }
                    self.deleted.insert(id, (queued, line.stamp));
                }
            }
            b'R' if !line.message.contains(" end=") => self.rerun(id, line.stamp, output)?,
            _ => self.end(id, &line, output)?,
        }
        Ok(())
    }

    fn learn_offset(&mut self, stamp: i64, time: Option<i64>) {
        // A record that was written late says nothing of the zone.
        if let Some(offset) = time
            .map(|time| stamp - time + 60)
            .filter(|offset| offset.abs() < 86_400 && offset.rem_euclid(900) < 120)
        {
            self.offset = Some(offset - offset.rem_euclid(900));
        }
    }

    fn moment(&self, stamp: i64, output: &Output) -> i64 {
        self.offset
            .map_or_else(|| output.clock.local(stamp).early, |offset| stamp - offset)
    }

    fn end(&mut self, id: Id, line: &Line, output: &mut Output) -> Result<(), Reason> {
        let Job {
            mut attempt,
            end,
            exit_status,
        } = job(id, line.message, &mut self.hosts)?;
        attempt.end_time = end.ok_or("it has no end time")?;
        if exit_status.is_none() && line.kind == b'E' && attempt.start_time.is_some() {
            return Err("it has no Exit_status".into());
        }
        let deleted = self
            .running
            .remove(&id)
            .is_some_and(|running| running.deleted);
        self.deleted.remove(&id);
        self.queued.remove(&id);
        let status = exit_status.unwrap_or(0);
        match status {
            // The server adds 256 to the signal that killed a job.
            257..=320 => attempt.signal = (status - 256) as u8,
            _ => attempt.exit_code = status.unsigned_abs().try_into().unwrap_or(u16::MAX),
        }
        let timed_out = attempt
            .time_limit_seconds
            .is_some_and(|limit| attempt.run_seconds() >= Some(limit.into()));
        attempt.followed = line.kind == b'R';
        attempt.state = match status {
            _ if attempt.followed => "REQUEUED",
            _ if attempt.start_time.is_none() => "CANCELLED",
            0 => "COMPLETED",
            -27 | -26 => "OUT_OF_MEMORY",
            _ if timed_out || status == -29 => "TIMEOUT",
            _ if deleted => "CANCELLED",
            _ => "FAILED",
        };
        output.attempt(&attempt);
        self.learn_offset(line.stamp, end);
        Ok(())
    }

    fn rerun(&mut self, id: Id, stamp: i64, output: &mut Output) -> Result<(), Reason> {
        let Some(started) = self.running.remove(&id) else {
            if !self.queued.contains_key(&id) {
                output.note(Note::RerunWithoutStart);
            }
            return Ok(());
        };
        let end_time = self.moment(stamp, output);
        let attempt = job(id, &started.message, &mut self.hosts)?.attempt;
        output.attempt(&Attempt {
            end_time,
            state: "REQUEUED",
            followed: true,
            ..attempt
        });
        remember(&mut self.queued, id, started);
        Ok(())
    }

    fn send_deleted(&mut self, output: &mut Output) {
        for (id, (queued, stamp)) in std::mem::take(&mut self.deleted) {
            let (submitted, end_time) = (
                self.moment(queued.stamp, output),
                self.moment(stamp, output),
            );
            match job(id, &queued.message, &mut self.hosts) {
                Ok(Job { attempt, .. }) => output.attempt(&Attempt {
                    submit_time: attempt.submit_time.or(Some(submitted)),
                    start_time: None,
                    end_time,
                    state: "CANCELLED",
                    node_list: "",
                    ..attempt
                }),
                Err(reason) => output.reject(reason),
            }
        }
    }

    /// Sends the jobs that were still running at the last record.
    pub fn finish(mut self, output: &mut Output) {
        let end_time = self.moment(self.latest_stamp, output);
        for (id, started) in &self.running {
            if let Ok(Job { attempt, .. }) = job(*id, &started.message, &mut self.hosts)
                && attempt.start_time.is_some()
            {
                output.attempt(&Attempt {
                    end_time,
                    ending: Ending::Open,
                    state: "RUNNING",
                    ..attempt
                });
            }
        }
    }
}

impl Reader for &mut Pbs {
    fn line(&mut self, line: &str, output: &mut Output) {
        self.read(line, output)
            .unwrap_or_else(|reason| output.reject(reason));
    }

    fn end_of_file(&mut self, output: &mut Output) {
        self.send_deleted(output);
    }
}
