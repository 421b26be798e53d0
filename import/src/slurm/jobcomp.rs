//! jobcomp/filetxt: a line of `Key=value` for each job that ends.

use std::borrow::Cow;

use foldhash::HashSet;
use memchr::memmem::{Finder, FinderRev};
use spulse_history::Attempt;

use super::{
    Links, default_cluster, exit_status,
    tres::{Tres, gres_gpus},
};
use crate::{
    Error, Note, Options, Reader,
    clock::settle,
    lines::MAX_LINE_BYTES,
    output::Output,
    values::{Reason, before, digits, need, pairs, quoted, split_once},
};

const START: &str = "JobId=";
/// Up to 22.05 Slurm cuts a record here, line end and all, so that the next one follows on the same line.
const CUT_AT: usize = 1023;

pub struct JobComp<'a> {
    cluster: Result<String, String>,
    links: &'a mut Links,
    /// A record that may go on in the next line, and the line that it starts on.
    held: String,
    held_line: u64,
    gpu_types: String,
    resized: HashSet<u64>,
    /// Once a log has had exit codes, a record without one is not of an older release but half written.
    has_exit_codes: bool,
    name_key: Finder<'static>,
    state_key: Finder<'static>,
    folder_key: Finder<'static>,
    tail_key: FinderRev<'static>,
}

impl<'a> JobComp<'a> {
    pub fn recognises(line: &str) -> bool {
        line.starts_with(START) && line.contains(" UserId=")
    }

    pub fn new<'h>(
        mut head: impl Iterator<Item = Cow<'h, str>>,
        options: &Options,
        links: &'a mut Links,
    ) -> Result<Self, Error> {
        let cluster = default_cluster(options);
        if !head.any(|line| line.contains(" Cluster=") && !line.contains(" Cluster=unknown")) {
            cluster.clone().map_err(Error::Refused)?;
        }
        Ok(Self {
            cluster,
            links,
            held: String::new(),
            held_line: 0,
            gpu_types: String::new(),
            resized: HashSet::default(),
            has_exit_codes: false,
            name_key: Finder::new(" Name="),
            state_key: Finder::new(" JobState="),
            folder_key: Finder::new(" WorkDir="),
            tail_key: FinderRev::new(" ReservationName="),
        })
    }

    fn send_held(&mut self, output: &mut Output) {
        let mut held = std::mem::take(&mut self.held);
        if !held.is_empty() {
            output.at(self.held_line, |output| {
                self.read(&held, output)
                    .unwrap_or_else(|reason| output.reject(reason))
            });
        }
        held.clear();
        self.held = held;
    }

    /// Cuts a record around Name and WorkDir, which are raw: the name, and the three runs of keys beside them.
    fn parts<'r>(&self, record: &'r str) -> Option<(&'r str, [&'r str; 3])> {
        let (head, rest) = record.split_at(self.name_key.find(record.as_bytes())?);
        let rest = &rest[self.name_key.needle().len()..];
        self.state_key
            .find_iter(rest.as_bytes())
            .take(100)
            .find_map(|at| {
                let (name, rest) = rest.split_at(at);
                let (middle, rest) =
                    rest.split_at(self.folder_key.find(rest.as_bytes()).unwrap_or(rest.len()));
                // A name that holds " JobState=" is followed by the real one.
                let genuine = self.state_key.find(&middle.as_bytes()[1..]).is_none();
                genuine.then(|| {
                    (
                        name,
                        [
                            head,
                            middle,
                            self.tail_key.rfind(rest).map_or("", |at| &rest[at..]),
                        ],
                    )
                })
            })
    }

    fn read(&mut self, record: &str, output: &mut Output) -> Result<(), Reason> {
        let cut = record.len() == CUT_AT && !record.ends_with(' ');
        let record = if cut {
            record.rsplit_once(' ').map_or(record, |(whole, _)| whole)
        } else {
            record
        };
        let (name, parts) = self.parts(record).ok_or("it stops before JobState")?;
        let mut attempt = Attempt {
            name,
            ..Attempt::default()
        };
        let [mut submit, mut eligible, mut start, mut end] = [None; 4];
        let (mut cpus, mut array, mut requested, mut gres) = (None, None, None, None);
        let mut complete = false;
        for (key, value) in parts.into_iter().flat_map(|part| pairs(part, b' ')) {
            let number = || need(key, value, "a number", |text| digits::<u32>(text));
            match key {
                "JobId" => attempt.job_id = number()?.into(),
                "UserId" => {
                    let (user, uid) = split_once(value, b'(').unwrap_or((value, ""));
                    (attempt.user, attempt.uid) = (user, digits(before(uid, b')')));
                }
                "GroupId" => attempt.group = before(value, b'('),
                // A requeue by hand is logged with the state that the job goes back to.
                "JobState" => {
                    attempt.state = if value == "PENDING" {
                        "REQUEUED"
                    } else {
                        value
                    }
                }
                "Partition" => attempt.partition = value,
                "TimeLimit" => {
                    attempt.time_limit_seconds =
                        digits::<u32>(value).and_then(|minutes| minutes.checked_mul(60))
                }
                "SubmitTime" => submit = output.clock.field(key, value)?,
                "EligibleTime" => eligible = output.clock.field(key, value)?,
                "StartTime" => start = output.clock.field(key, value)?,
                "EndTime" => end = output.clock.field(key, value)?,
                "NodeList" if value != "(null)" => attempt.node_list = value,
                "NodeCnt" => attempt.nodes = number()?,
                "ProcCnt" => cpus = Some(number()?),
                "ReservationName" => attempt.reservation = value,
                "Tres" => requested = Some(value),
                "Gres" => gres = Some(value),
                "Account" => attempt.account = value,
                "QOS" => attempt.qos = value,
                "WcKey" => attempt.wckey = value.trim_start_matches('*'),
                "Cluster" if value != "unknown" => attempt.cluster = value,
                "ArrayJobId" => array = Some(number()?),
                "ArrayTaskId" => attempt.array_index = Some(number()?),
                "HetJobOffset" | "PackJobOffset" => attempt.het_offset = Some(number()?),
                "ExitCode" if value.contains(':') => {
                    (attempt.exit_code, attempt.signal) =
                        need(key, value, "like 0:0", exit_status)?;
                    complete = true;
                }
                _ => {}
            }
        }
        let end = end.ok_or("it has no EndTime")?;
        attempt.cpus = cpus.ok_or("it stops before ProcCnt")?;
        if cut {
            output.note(Note::CutRecord);
        } else if !complete && (self.has_exit_codes || requested.is_some()) {
            return Err("it stops before the end of ExitCode".into());
        }
        self.has_exit_codes |= complete;
        if let Some(array) = array.filter(|_| attempt.array_index.is_some()) {
            (attempt.raw_id, attempt.job_id) = (Some(attempt.job_id as u32), array.into());
        } else if !complete {
            // An old record, or one that was cut short, would not say if it were a task.
            (attempt.raw_id, attempt.array_index) = (Some(attempt.job_id as u32), None);
        }
        attempt.end_time = end.since(submit.map_or(0, |submit| submit.early));
        if let Some(start) = start.filter(|_| !attempt.node_list.is_empty()) {
            let (start, end) = settle(submit, start, end, None);
            (attempt.start_time, attempt.end_time) = (Some(start), end);
        }
        let limit = attempt.start_time.unwrap_or(attempt.end_time);
        attempt.submit_time = submit.map(|submit| submit.until(limit));
        attempt.eligible_time = eligible.map(|eligible| eligible.until(limit));

        // After a resize slurmdbd and the plugin take the job to be submitted anew, and so must this, to match them.
        let own_id = attempt.raw_id.map_or(attempt.job_id, u64::from);
        if self.resized.remove(&own_id) {
            (attempt.submit_time, attempt.eligible_time) = (attempt.start_time, attempt.start_time);
        }
        if attempt.state == "RESIZING" {
            self.resized.insert(own_id);
            // Slurm overwrites the start with the time of the resize before it writes the line.
            if attempt.run_seconds() <= Some(1) {
                output.note(Note::BeforeResize);
                return Ok(());
            }
        }

        self.gpu_types.clear();
        if let Some(text) = requested.filter(|text| !text.is_empty()) {
            let tres = need("Tres", text, "a list like cpu=4,mem=8G", |text| {
                Tres::read(text, &mut self.gpu_types)
            })?;
            attempt.memory_mib = tres.memory_mib;
            attempt.milli_gpus = Some(tres.gpus.saturating_mul(1000));
            // The list is the request, so its billing holds only if the job got just that.
            attempt.billing = tres.billing.filter(|_| tres.cpus == Some(attempt.cpus));
            if attempt.nodes == 0 {
                attempt.nodes = tres.nodes.unwrap_or(0);
            }
            if attempt.cpus == 0 {
                attempt.cpus = tres.cpus.unwrap_or(0);
            }
        } else if let Some(text) = gres {
            attempt.milli_gpus = Some(
                gres_gpus(text, &mut self.gpu_types)
                    .saturating_mul(attempt.nodes.max(1))
                    .saturating_mul(1000),
            );
        }
        attempt.gpu_type = &self.gpu_types;
        if attempt.cluster.is_empty() {
            attempt.cluster = self.cluster.as_ref()?;
        }
        self.links.send(&mut attempt, output);
        Ok(())
    }
}

impl Reader for JobComp<'_> {
    fn line(&mut self, mut line: &str, output: &mut Output) {
        if !Self::recognises(line) {
            let complete = self.held.is_empty()
                || self.held.len() > MAX_LINE_BYTES
                || self.held.contains(" DerivedExitCode=");
            if complete || line.starts_with(START) {
                return output.reject(format!("{} is not a record", quoted(line)));
            }
            output.note(Note::Continuation);
            return self.held.extend(["\n", line]);
        }
        while !line.is_empty() {
            self.send_held(output);
            let glued = line.get(CUT_AT..).is_some_and(Self::recognises);
            let (record, rest) = line.split_at(if glued { CUT_AT } else { line.len() });
            self.held.push_str(record);
            (self.held_line, line) = (output.line, rest);
        }
    }

    fn end_of_file(&mut self, output: &mut Output) {
        self.send_held(output);
    }
}
