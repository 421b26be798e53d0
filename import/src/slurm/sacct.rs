//! sacct's output: lines into rows, and rows with their steps into attempts.

use std::mem;

use spulse_history::{Attempt, Batch, Ending, sacct::Extras};

use super::{
    Links, SACCT_COMMAND,
    columns::Column::*,
    default_cluster, missing_columns,
    sacct_row::{Fields, Job, Step},
    table::{Misfit, Row, Table},
};
use crate::{
    Error, Note, Options, Reader,
    lines::MAX_LINE_BYTES,
    output::Output,
    values::{MIB, Reason, split_once},
};

/// How many lines one row may be spread over.
const MAX_JOINED_LINES: u64 = 200;
/// How many of a job's steps are kept to find its peak memory.
const MAX_STEPS: usize = 100_000;
/// How many earlier headers of a file are remembered.
const MAX_FORMER_HEADERS: usize = 16;

pub struct Sacct<'a> {
    table: Table,
    /// Whether a job has been read with that table.
    has_rows: bool,
    /// The tables of earlier headers.
    former: Vec<Table>,
    /// Running jobs with no Elapsed, which are known to have run until `latest_time`.
    untimed: Batch,
    latest_time: i64,
    cluster: Result<String, String>,
    links: &'a mut Links,
    row: Row,
    job: Job,
    /// The latest job, which waits for its steps, and the line that it is on.
    held_line: Option<u64>,
    held_row: Row,
    held_job: Job,
    steps_cpu_ms: u64,
    /// Each change of memory in use, with its time.
    memory_changes: Vec<(i64, i64)>,
    last_was: Last,
    partial: Option<Partial>,
}

#[derive(PartialEq)]
enum Last {
    Job,
    Step,
    Other,
}

/// The lines of a row that is not full yet.
struct Partial {
    line: u64,
    text: String,
    fields: usize,
}

fn check_columns(table: &Table) -> Result<(), Error> {
    let needed: [(_, &[_]); 5] = [
        ("JobID", &[JobId, JobIdRaw]),
        ("Submit", &[Submit]),
        ("Start", &[Start]),
        ("End", &[End, Elapsed, ElapsedRaw]),
        ("NCPUS", &[Cpus, AllocTres]),
    ];
    let missing = needed
        .iter()
        .filter(|(_, any)| !any.iter().any(|&column| table.has(column)));
    missing_columns(
        &missing.map(|(name, _)| *name).collect::<Vec<_>>(),
        SACCT_COMMAND,
    )
}

impl<'a> Sacct<'a> {
    pub fn new(table: Table, options: &Options, links: &'a mut Links) -> Result<Self, Error> {
        check_columns(&table)?;
        let cluster = default_cluster(options);
        if !table.has(Cluster) {
            cluster.clone().map_err(Error::Refused)?;
        }
        Ok(Self {
            table,
            has_rows: false,
            former: Vec::new(),
            untimed: Batch::default(),
            latest_time: 0,
            cluster,
            links,
            row: Row::default(),
            job: Job::default(),
            held_line: None,
            held_row: Row::default(),
            held_job: Job::default(),
            steps_cpu_ms: 0,
            memory_changes: Vec::new(),
            last_was: Last::Other,
            partial: None,
        })
    }

    /// Takes text as one row. Nothing is counted if it is not one.
    #[inline]
    fn take(&mut self, text: &str, output: &mut Output) -> Result<(), Misfit> {
        let cut = self.table.cut(text, &mut self.row);
        // A spreadsheet closes the quotes around a line break on a later line.
        if self.row.has_open_quote && self.table.may_go_on(&self.row) {
            return Err(Misfit::Short);
        }
        cut.and_then(|()| self.take_row(output))
    }

    #[inline]
    fn take_row(&mut self, output: &mut Output) -> Result<(), Misfit> {
        let fields = Fields {
            table: &self.table,
            row: &self.row,
            clock: output.clock,
        };
        let held = Fields {
            row: &self.held_row,
            ..fields
        };
        let id = fields.id();
        // A step has no user. That tells it from a job after a spreadsheet has rewritten `12.0` or `12345` as a number.
        let no_user = || self.table.get(&self.row, User).is_empty();
        let parent = match split_once(id, b'.') {
            Some((parent, _)) if parent != held.id() && !no_user() => None,
            Some((_, rest)) if rest.starts_with('.') => None,
            Some((parent, _)) if parent.starts_with(|first: char| first.is_ascii_digit()) => {
                Some(parent)
            }
            None if no_user()
                && id == held.id()
                && !self.table.get(&self.held_row, User).is_empty() =>
            {
                Some(id)
            }
            _ => None,
        };
        if let Some(parent) = parent {
            if self.held_line.is_some() && parent == held.id().trim_end_matches(".0") {
                let step = fields.step();
                self.add_step(step);
            } else {
                output.note(Note::StrayStep);
            }
            self.last_was = Last::Step;
            return Ok(());
        }
        fields.job(&mut self.job).map_err(Misfit::Bad)?;
        self.send_held(output);
        mem::swap(&mut self.row, &mut self.held_row);
        mem::swap(&mut self.job, &mut self.held_job);
        (self.held_line, self.last_was, self.has_rows) = (Some(output.line), Last::Job, true);
        Ok(())
    }

    fn add_step(&mut self, step: Step) {
        self.steps_cpu_ms = self.steps_cpu_ms.saturating_add(step.cpu_ms.unwrap_or(0));
        if let Some(bytes) = step
            .memory_bytes
            .filter(|_| self.memory_changes.len() < 2 * MAX_STEPS)
        {
            let bytes = bytes.min(1 << 45) as i64;
            self.memory_changes
                .extend([(step.start, bytes), (step.end.max(step.start + 1), -bytes)]);
        }
    }

    fn send_held(&mut self, output: &mut Output) {
        let Some(line) = self.held_line.take() else {
            return;
        };
        let (table, row, job) = (&self.table, &self.held_row, &self.held_job);
        let get = |column| table.get(row, column);
        let mut attempt = Attempt {
            cluster: get(Cluster),
            state: Fields {
                table,
                row,
                clock: output.clock,
            }
            .state(),
            partition: get(Partition),
            qos: get(Qos),
            account: get(Account),
            group: get(Group),
            user: if get(User).is_empty() {
                get(Uid)
            } else {
                get(User)
            },
            // An asterisk marks a key that the job got by default.
            wckey: get(WcKey).trim_start_matches('*'),
            reservation: get(Reservation),
            gpu_type: &job.gpu_types,
            name: get(JobName),
            comment: get(Comment),
            node_list: if job.attempt.start_time.is_some() {
                get(NodeList)
            } else {
                ""
            },
            ..job.attempt
        };
        table.fill_declared(row, &mut attempt);
        // Steps that run at the same time add up; those that follow one another do not.
        self.memory_changes.sort_unstable();
        let levels = self.memory_changes.drain(..).scan(0, |level, (_, change)| {
            *level += change;
            Some(*level as u64)
        });
        let peak = levels.max().map(|bytes| bytes.div_ceil(MIB));
        let steps_cpu_ms = mem::take(&mut self.steps_cpu_ms);
        if attempt.start_time.is_some() {
            let used = &mut attempt.used;
            used.peak_memory_mib = used.peak_memory_mib.max(peak);
            used.cpu_ms = used
                .cpu_ms
                .or((steps_cpu_ms > 0 || peak.is_some() && table.has(TotalCpu))
                    .then_some(steps_cpu_ms));
        }
        let upper;
        if attempt.state.bytes().any(|byte| byte.is_ascii_lowercase()) {
            upper = attempt.state.to_ascii_uppercase();
            attempt.state = &upper;
        }
        let extras = Extras::of(get(ReqTres));
        output.at(line, |output| {
            match &self.cluster {
                _ if !attempt.cluster.is_empty() => {}
                Ok(cluster) => attempt.cluster = cluster,
                Err(reason) => return output.reject(reason.clone()),
            }
            if job.elapsed_was_longer {
                output.note(Note::LongerElapsed);
            }
            if let Some(extras) = &extras {
                let mut attempt = attempt;
                return match extras.restore(&mut attempt) {
                    Ok(()) => output.attempt(&attempt),
                    Err(reason) => output.reject(reason),
                };
            }
            if job.tasks.is_empty() {
                let sent = output.tally.attempts;
                self.links.send(&mut attempt, output);
                if output.tally.attempts > sent {
                    self.latest_time = self.latest_time.max(attempt.end_time);
                    let runs = attempt.ending == Ending::Open && attempt.start_time.is_some();
                    if runs
                        && !table.has(Elapsed)
                        && !table.has(ElapsedRaw)
                        && self.untimed.len() < Batch::FULL
                    {
                        self.untimed.push(&attempt).ok();
                    }
                }
            }
            for index in job
                .tasks
                .iter()
                .flat_map(|&(first, last, stride)| (first..=last).step_by(stride as usize))
            {
                self.links.send(
                    &mut Attempt {
                        array_index: Some(index),
                        ..attempt
                    },
                    output,
                );
            }
        });
    }

    fn reject(&mut self, reason: Reason, output: &mut Output) {
        output.reject(reason);
        self.last_was = Last::Other;
    }

    fn give_up(&mut self, partial: Partial, output: &mut Output) {
        output.at(partial.line, |output| {
            // A quote that is never closed is plain text.
            match self
                .table
                .cut(&partial.text, &mut self.row)
                .and_then(|()| self.take_row(output))
            {
                Ok(()) => {}
                Err(Misfit::Bad(reason)) => self.reject(reason, output),
                Err(Misfit::Short) => {
                    self.reject(self.table.too_short(partial.fields, &partial.text), output)
                }
            }
        });
    }

    /// Tries a line as the rest of a row, and says whether it was used up.
    #[cold]
    fn go_on(&mut self, mut partial: Partial, line: &str, output: &mut Output) -> bool {
        // A short line must not swallow a good one. Only text in the first column leaves a full row on its last line.
        let alone = self.table.cut(line, &mut self.row);
        let starts_anew = self.table.starts_like_a_row(&self.row);
        let length = partial.text.len();
        if partial.fields == 1 || alone.is_err() || !starts_anew {
            partial.text.extend(["\n", line]);
            match output.at(partial.line, |output| self.take(&partial.text, output)) {
                Ok(()) => return true,
                Err(Misfit::Short)
                    if output.line - partial.line < MAX_JOINED_LINES
                        && !starts_anew
                        && self.table.may_go_on(&self.row) =>
                {
                    self.partial = Some(Partial {
                        fields: self.row.cuts.len(),
                        ..partial
                    });
                    return true;
                }
                Err(_) => partial.text.truncate(length),
            }
        }
        self.give_up(partial, output);
        false
    }

    /// Exports that were joined end to end may differ in their columns.
    fn change_header(&mut self, line: &str, output: &mut Output) -> bool {
        let table = line
            .to_ascii_lowercase()
            .contains("jobid")
            .then(|| Table::from_header(line).ok()?)
            .flatten();
        let Some(table) = table.filter(|table| check_columns(table).is_ok()) else {
            return false;
        };
        self.use_table(table, output);
        true
    }

    /// What looked like a header may have been part of a job's name. Takes a row that fits an earlier one.
    #[cold]
    fn change_back(&mut self, line: &str, output: &mut Output) -> bool {
        let Some(index) = self.former.iter_mut().position(|table| table.fits(line)) else {
            return false;
        };
        let table = self.former.remove(index);
        self.use_table(table, output);
        if let Err(Misfit::Bad(reason)) = self.take(line, output) {
            self.reject(reason, output);
        }
        true
    }

    fn use_table(&mut self, table: Table, output: &mut Output) {
        self.send_held(output);
        let old = mem::replace(&mut self.table, table);
        // A header that no row followed is not worth going back to, unless it is the file's first.
        if mem::take(&mut self.has_rows) || self.former.is_empty() {
            if self.former.len() == MAX_FORMER_HEADERS {
                self.former.remove(0);
            }
            self.former.push(old);
        }
        self.last_was = Last::Other;
    }

    /// Adds a line to the last column of the row above.
    fn continue_text(&mut self, line: &str, output: &mut Output) {
        output.note(Note::Continuation);
        let Row { text, cuts, .. } = &mut self.held_row;
        if let Some(last) = cuts
            .0
            .last_mut()
            .filter(|_| self.last_was == Last::Job && text.len() < MAX_LINE_BYTES)
        {
            text.extend(["\n", line]);
            last.1 = text.len() as u32;
        }
    }
}

impl Reader for Sacct<'_> {
    fn line(&mut self, line: &str, output: &mut Output) {
        if self.table.is_header(line) {
            return;
        }
        if let Some(partial) = self.partial.take()
            && self.go_on(partial, line, output)
        {
            return;
        }
        match self.take(line, output) {
            Ok(()) => {}
            Err(_) if self.change_header(line, output) || self.change_back(line, output) => {}
            Err(Misfit::Bad(reason)) => self.reject(reason, output),
            Err(Misfit::Short) => {
                let fields = self.row.cuts.len();
                if self.last_was != Last::Other
                    && self.table.ends_in_free_text()
                    && !self.table.starts_like_a_row(&self.row)
                {
                    self.continue_text(line, output);
                } else if self.table.may_go_on(&self.row) {
                    self.partial = Some(Partial {
                        line: output.line,
                        text: line.into(),
                        fields,
                    });
                } else {
                    self.reject(self.table.too_short(fields, line), output);
                }
            }
        }
    }

    fn end_of_file(&mut self, output: &mut Output) {
        if let Some(partial) = self.partial.take() {
            self.give_up(partial, output);
        }
        self.send_held(output);
        for attempt in self
            .untimed
            .attempts()
            .filter(|attempt| attempt.end_time < self.latest_time)
        {
            output.send(&Attempt {
                end_time: self.latest_time,
                ..attempt
            });
        }
    }
}
