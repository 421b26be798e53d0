//! The numbers in one row of sacct.

use spulse_history::{Attempt, Ending};

use super::{
    columns::Column::{self, *},
    exit_status, start_at_resize,
    table::{Row, Table},
    tres::{self, gres_gpus},
};
use crate::{
    clock::{Clock, settle},
    values::{
        MIB, Reason, bad, before, count, digits, mebibytes, milliseconds, need, pairs, scaled,
        seconds, split_once, whole,
    },
};

/// Slurm's largest MaxArraySize.
const MAX_ARRAY_INDEX: u32 = 4_000_001;

/// A row's numbers. Its text stays in the row until the attempt is sent.
#[derive(Default)]
pub struct Job {
    pub attempt: Attempt<'static>,
    pub gpu_types: String,
    /// First, last and stride of the tasks that the row stands for, if there are several.
    pub tasks: Vec<(u32, u32, u32)>,
    pub elapsed_was_longer: bool,
}

/// What a step used, and when.
pub struct Step {
    pub cpu_ms: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub start: i64,
    pub end: i64,
}

pub struct Fields<'a> {
    pub table: &'a Table,
    pub row: &'a Row,
    pub clock: &'a Clock,
}

impl<'a> Fields<'a> {
    #[inline]
    fn get(&self, column: Column) -> &'a str {
        self.table.get(self.row, column)
    }

    /// Reads a column that may be absent or empty.
    #[inline]
    fn optional<T>(
        &self,
        column: Column,
        name: &str,
        what: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Reason> {
        match self.get(column) {
            "" => Ok(None),
            text => need(name, text, what, read).map(Some),
        }
    }

    #[inline]
    pub fn id(&self) -> &'a str {
        self.get(if self.table.has(JobId) {
            JobId
        } else {
            JobIdRaw
        })
    }

    /// The state's first word, so that `CANCELLED by 123` is `CANCELLED`.
    #[inline]
    pub fn state(&self) -> &'a str {
        let state = self.get(State);
        &state[..state
            .bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
            .count()]
    }

    pub fn job(&self, job: &mut Job) -> Result<(), Reason> {
        job.attempt = Attempt::default();
        job.gpu_types.clear();
        job.tasks.clear();
        self.ids(job)?;
        self.times(job)?;
        self.resources(job)?;
        let attempt = &mut job.attempt;
        (attempt.exit_code, attempt.signal) =
            need("ExitCode", self.get(ExitCode), "like 0:0", exit_status)?;
        attempt.uid = whole(self.get(Uid));
        attempt.continues |= whole::<u32>(self.get(Restarts)).is_some_and(|restarts| restarts > 0);
        attempt.time_limit_seconds = match whole::<u32>(self.get(TimelimitRaw)) {
            Some(minutes) => minutes.checked_mul(60),
            None => seconds(self.get(Timelimit)),
        };
        if attempt.start_time.is_some() {
            // With no JobAcctGather plugin Slurm prints zeros, which are not measurements.
            attempt.used.cpu_ms = self.cpu_ms().filter(|&used| used > 0);
            attempt.used.peak_memory_mib = self.memory_bytes().map(|bytes| bytes.div_ceil(MIB));
            let flags = self.get(Flags);
            attempt.backfilled = flags
                .contains("Sched")
                .then(|| flags.contains("SchedBackfill"));
        }
        Ok(())
    }

    fn ids(&self, job: &mut Job) -> Result<(), Reason> {
        let id = self.id();
        let wrong = || bad("JobID", id, "a job id");
        let (number, rest) = id.split_at(id.bytes().take_while(u8::is_ascii_digit).count());
        let attempt = &mut job.attempt;
        attempt.job_id = digits(number).ok_or_else(wrong)?;
        match rest.as_bytes() {
            [] | b".0" => {
                attempt.raw_id = attempt
                    .job_id
                    .try_into()
                    .ok()
                    .filter(|_| !self.table.has(JobId))
            }
            [b'_', b'[', ..] if rest.contains("...") || !rest.ends_with(']') => {
                return Err(
                    "sacct cut this list of array tasks short: export with SLURM_BITSTR_LEN=0"
                        .into(),
                );
            }
            [b'_', b'[', ..] => {
                for range in before(&rest[2..rest.len() - 1], b'%').split(',') {
                    job.tasks.push(task_range(range).ok_or_else(wrong)?);
                }
                if !job.tasks.is_sorted_by(|a, b| a.1 < b.0) {
                    return Err(wrong());
                }
            }
            [b'_', index @ ..] => {
                attempt.array_index = Some(digits(index).ok_or_else(wrong)?);
                attempt.raw_id = whole(self.get(JobIdRaw));
            }
            [b'+', offset @ ..] => {
                let offset: u32 = digits(offset).ok_or_else(wrong)?;
                attempt.het_offset = Some(offset);
                attempt.job_id = whole(self.get(JobIdRaw))
                    .unwrap_or(attempt.job_id.saturating_add(offset.into()));
            }
            _ => return Err(wrong()),
        }
        Ok(())
    }

    fn times(&self, job: &mut Job) -> Result<(), Reason> {
        let submit = self.clock.field("Submit", self.get(Submit))?;
        let eligible = self.clock.field("Eligible", self.get(Eligible))?;
        let start = self.clock.field("Start", self.get(Start))?;
        let end = self.clock.field("End", self.get(End))?;
        let elapsed = match self.optional(
            ElapsedRaw,
            "ElapsedRaw",
            "a number of seconds",
            whole::<u32>,
        )? {
            None if self.get(Elapsed) != "INVALID" => {
                self.optional(Elapsed, "Elapsed", "a duration like 1-02:03:04", |text| {
                    seconds(text).filter(|_| text.contains(':'))
                })?
            }
            elapsed => elapsed,
        };
        let state = self.state();
        let unfinished = matches!(state, "RUNNING" | "PENDING" | "SUSPENDED");
        let instant = elapsed.unwrap_or(0) == 0 && (end == start || end.is_none());
        let held_nothing = match self.get(NodeList) {
            "" if self.table.has(AllocTres) => self.get(AllocTres).is_empty(),
            "" => matches!(state, "CANCELLED" | "DEADLINE" | "REVOKED"),
            nodes => nodes == "None assigned",
        };
        // Slurm starts and ends in the same second a job that it drops from the queue.
        let start = start
            .filter(|_| !(instant && (held_nothing || state == "PENDING")) && job.tasks.is_empty());

        let attempt = &mut job.attempt;
        job.elapsed_was_longer = false;
        let recorded = !unfinished
            && (end.is_some() || (!state.is_empty() && (elapsed.is_some() || start.is_none())));
        attempt.ending = if recorded {
            Ending::Recorded
        } else {
            Ending::Open
        };
        if let Some(start) = start {
            let suspended = seconds(self.get(Suspended))
                .filter(|_| !unfinished)
                .unwrap_or(0);
            let (start, end) = match end {
                Some(end) => settle(submit, start, end, elapsed),
                None => {
                    let start = start.since(submit.map_or(0, |submit| submit.early));
                    (
                        start,
                        start + i64::from(elapsed.unwrap_or(0)) + i64::from(suspended),
                    )
                }
            };
            let idle = elapsed.map_or(suspended.into(), |elapsed| end - start - i64::from(elapsed));
            job.elapsed_was_longer = idle < 0 && elapsed != Some(0);
            attempt.start_time = Some(start);
            attempt.end_time = if job.elapsed_was_longer {
                end - idle
            } else {
                end
            };
            attempt.suspended_seconds = idle.try_into().unwrap_or(0);
        } else {
            let submit = submit.ok_or("it has neither a Submit nor a Start time")?;
            attempt.end_time = end
                .filter(|_| recorded)
                .map_or(submit.early, |end| end.since(submit.early));
        }
        let limit = attempt.start_time.unwrap_or(attempt.end_time);
        attempt.submit_time = submit.map(|submit| submit.until(limit));
        attempt.eligible_time = eligible.map(|eligible| eligible.until(limit));
        Ok(())
    }

    fn resources(&self, job: &mut Job) -> Result<(), Reason> {
        let (name, text) = match self.get(AllocTres) {
            "" => ("ReqTRES", self.get(ReqTres)),
            text => ("AllocTRES", text),
        };
        let tres = need(name, text, "a list like cpu=4,mem=8G", |text| {
            tres::Tres::read(text, &mut job.gpu_types)
        })?;
        let allocated = name == "AllocTRES";
        // A column such as 1.50K is rounded, and the list is not.
        let exact = |column, name, listed: Option<u32>| -> Result<_, Reason> {
            let shown = self
                .optional(column, name, "a whole number", count)?
                .filter(|&shown| shown > 0);
            Ok(if allocated && self.get(column).ends_with(['K', 'M']) {
                listed.or(shown)
            } else {
                shown.or(listed)
            })
        };
        let attempt = &mut job.attempt;
        attempt.nodes = exact(Nodes, "NNodes", tres.nodes)?.unwrap_or(0);
        attempt.cpus = match exact(Cpus, "NCPUS", tres.cpus)?.or_else(|| count(self.get(ReqCpus))) {
            None if attempt.run_seconds() > Some(0) && self.get(Cpus).is_empty() => {
                return Err("it ran, but has no count of CPUs".into());
            }
            cpus => cpus.unwrap_or(0),
        };
        // The row from before a resize may be in another export. Holding fewer nodes than it asked for gives it away.
        if attempt.submit_time > attempt.start_time
            && tres::Tres::read(self.get(ReqTres), &mut String::new())
                .is_some_and(|asked| asked.nodes > Some(attempt.nodes))
        {
            start_at_resize(attempt);
        }
        attempt.billing = tres.billing;
        attempt.memory_mib = tres
            .memory_mib
            .or_else(|| requested_memory(self.get(ReqMem), attempt))
            .filter(|&memory| memory > 0);
        let gpus = match (tres.gpus, self.get(AllocGres), self.get(ReqGres)) {
            (0, "", "") => 0,
            (0, "", per_node) => {
                gres_gpus(per_node, &mut job.gpu_types).saturating_mul(attempt.nodes.max(1))
            }
            (0, all, _) => gres_gpus(all, &mut job.gpu_types),
            (gpus, ..) => gpus,
        };
        let recorded = [AllocTres, ReqTres, AllocGres, ReqGres]
            .into_iter()
            .any(|column| self.table.has(column));
        attempt.milli_gpus = recorded.then_some(gpus.saturating_mul(1000));
        Ok(())
    }

    fn cpu_ms(&self) -> Option<u64> {
        milliseconds(self.get(TotalCpu))
            .or_else(|| Some(milliseconds(self.get(UserCpu))? + milliseconds(self.get(SystemCpu))?))
    }

    /// The peak of all of a step's tasks. MaxRSS is that of the largest one.
    fn memory_bytes(&self) -> Option<u64> {
        let total = pairs(self.get(UsageInTot), b',').find(|(name, _)| *name == "mem");
        let bytes = total.and_then(|(_, value)| scaled(value, 1)).or_else(|| {
            let per_task = scaled(self.get(AveRss), 1).or_else(|| scaled(self.get(MaxRss), 1))?;
            Some(
                per_task
                    .saturating_mul(count(self.get(Tasks)).unwrap_or(1).into())
                    .max(scaled(self.get(MaxRss), 1).unwrap_or(0)),
            )
        });
        bytes.filter(|&bytes| bytes > 0)
    }

    pub fn step(&self) -> Step {
        let time = |column| {
            self.clock
                .field("", self.get(column))
                .ok()
                .flatten()
                .map(|time| time.early)
        };
        let memory_bytes = self.memory_bytes();
        let (start, end) = memory_bytes.map_or((None, None), |_| (time(Start), time(End)));
        Step {
            cpu_ms: self.cpu_ms(),
            memory_bytes,
            start: start.unwrap_or(0),
            end: end.unwrap_or(i64::MAX),
        }
    }
}

/// `3`, `1-9` or `1-9:2`.
fn task_range(text: &str) -> Option<(u32, u32, u32)> {
    let (range, stride) = split_once(text, b':').unwrap_or((text, "1"));
    let (first, last) = split_once(range, b'-').unwrap_or((range, range));
    Some((digits(first)?, digits(last)?, digits(stride)?))
        .filter(|&(first, last, stride)| first <= last && last <= MAX_ARRAY_INDEX && stride > 0)
}

/// `2800Mc` for each CPU, `250Gn` for each node, or `8G` in all.
fn requested_memory(text: &str, attempt: &Attempt) -> Option<u64> {
    // Some releases print a request per CPU with its flag bit left in, as in 2147486648Mn.
    const PER_CPU: u64 = 1 << 31;
    let size = mebibytes(text.trim_end_matches(['c', 'n', '?']), MIB)?;
    let (size, times) = match text.as_bytes().last()? {
        b'c' => (size, attempt.cpus),
        b'n' if size >= PER_CPU => (size - PER_CPU, attempt.cpus),
        b'n' => (size, attempt.nodes.max(1)),
        _ => (size, 1),
    };
    size.checked_mul(times.into())
}
