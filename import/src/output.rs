//! Where records go, and the count of what became of them.

use std::{collections::BTreeMap, fmt};

use spulse_history::{Attempt, Ending, Interval, model::longest_open_run};

use crate::{Format, Options, clock::Clock, values::Reason};

/// How many of a file's rejects keep their line and reason.
const KEPT_REJECTS: usize = 1000;

/// A wrong time zone or clock can put a true record this far ahead.
const MAX_SECONDS_AHEAD: i64 = 2 * 86_400;

pub trait Sink {
    /// Takes an attempt, or says what is wrong with it.
    fn attempt(&mut self, attempt: &Attempt) -> Result<(), String>;

    fn interval(&mut self, interval: Interval) -> Result<(), String>;

    /// Whether to stop reading.
    fn is_closed(&self) -> bool {
        false
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub format: Option<Format>,
    pub attempts: u64,
    pub intervals: u64,
    pub rejected: u64,
    /// Why the rest of the file could not be read.
    pub broken: Option<String>,
    /// The first of the rejected records.
    pub rejects: Vec<Reject>,
    /// How often each thing happened, and the line on which it first did.
    pub notes: BTreeMap<Note, (u64, u64)>,
}

#[derive(Debug, PartialEq)]
pub struct Reject {
    pub line: u64,
    pub reason: String,
}

/// Something that was put right or left out by rule, and that the user may want to know of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    Preamble,
    Continuation,
    NegativeWait,
    NegativeDuration,
    LongerElapsed,
    StrayStep,
    FailedStart,
    CutRecord,
    BeforeResize,
    RerunWithoutStart,
    Runaway,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Preamble => "lines above the header, skipped",
            Self::Continuation => "lines taken as more text of the row above",
            Self::NegativeWait => "negative waits, counted as 0",
            Self::NegativeDuration => "negative run times, counted as 0",
            Self::LongerElapsed => {
                "jobs whose Elapsed is longer than Start to End, and was used: is --timezone right?"
            }
            Self::StrayStep => "steps that do not follow their job, whose usage is left out",
            Self::FailedStart => "failed starts, which are not attempts",
            Self::CutRecord => "records that Slurm cut short, read as far as they go",
            Self::BeforeResize => "resizes before which this log has no usage: sacct has it",
            Self::RerunWithoutStart => {
                "reruns whose start is in an earlier file, left out: import that, then this again"
            }
            Self::Runaway => {
                "jobs with no end, counted only up to their time limit or, with none, for 14 days"
            }
        })
    }
}

/// The end, or the start if a wrong clock puts that later.
#[inline]
pub fn last_time(attempt: &Attempt) -> i64 {
    attempt
        .end_time
        .max(attempt.start_time.or(attempt.submit_time).unwrap_or(0))
}

pub struct Output<'a> {
    sink: &'a mut dyn Sink,
    options: &'a Options,
    pub clock: &'a Clock,
    horizon: i64,
    /// The line that notes and rejects refer to.
    pub line: u64,
    pub tally: Tally,
}

impl<'a> Output<'a> {
    pub fn new(sink: &'a mut dyn Sink, options: &'a Options, clock: &'a Clock) -> Self {
        let horizon = options.now + MAX_SECONDS_AHEAD;
        Self {
            sink,
            options,
            clock,
            horizon,
            line: 0,
            tally: Tally::default(),
        }
    }

    /// Runs `work` on a record that was held back from an earlier line.
    pub fn at<T>(&mut self, line: u64, work: impl FnOnce(&mut Self) -> T) -> T {
        let current = std::mem::replace(&mut self.line, line);
        let result = work(self);
        self.line = current;
        result
    }

    /// Rejects the record if that time of it has not come yet.
    #[inline]
    pub fn rejects_future(&mut self, time: i64) -> bool {
        if time > self.horizon {
            self.reject("it ends more than two days in the future".into());
        }
        time > self.horizon
    }

    #[inline]
    pub fn attempt(&mut self, attempt: &Attempt) {
        if self.rejects_future(last_time(attempt)) {
            return;
        }
        if let Some(start) = attempt.start_time {
            if attempt.submit_time.is_some_and(|submit| submit > start) {
                self.note(Note::NegativeWait);
            }
            if attempt.end_time < start {
                self.note(Note::NegativeDuration);
            }
            let longest = || Some(longest_open_run(attempt.time_limit_seconds).into());
            if attempt.ending == Ending::Open && attempt.run_seconds() > longest() {
                self.note(Note::Runaway);
            }
        }
        if self.send(attempt) {
            self.tally.attempts += 1;
        }
    }

    /// Sends a record without counting it, as for more about an attempt that was already sent.
    #[inline]
    pub fn send(&mut self, attempt: &Attempt) -> bool {
        let result = match self.options.cluster.as_deref() {
            Some(cluster) => self.sink.attempt(&Attempt {
                cluster,
                ..*attempt
            }),
            None => self.sink.attempt(attempt),
        };
        result.map_err(|reason| self.reject(reason)).is_ok()
    }

    pub fn interval(&mut self, mut interval: Interval) {
        if self.rejects_future(interval.end_time) {
            return;
        }
        if let Some(cluster) = &self.options.cluster {
            interval.cluster = cluster.into();
        }
        match self.sink.interval(interval) {
            Ok(()) => self.tally.intervals += 1,
            Err(reason) => self.reject(reason),
        }
    }

    pub fn reject(&mut self, reason: Reason) {
        self.tally.rejected += 1;
        if self.tally.rejects.len() < KEPT_REJECTS {
            self.tally.rejects.push(Reject {
                line: self.line,
                reason,
            });
        }
    }

    pub fn note(&mut self, note: Note) {
        self.tally.notes.entry(note).or_insert((0, self.line)).0 += 1;
    }

    pub fn is_closed(&self) -> bool {
        self.sink.is_closed()
    }
}
