//! Readers for the accounting logs of Slurm, Grid Engine, PBS and SWF.
//!
//! An [`Importer`] recognises each file by its content and streams its records to a [`Sink`]. It touches no store.

mod clock;
mod grid_engine;
mod lines;
mod load;
mod output;
mod pbs;
mod slurm;
mod swf;
mod values;

use std::{fmt, io};

use jiff::tz::TimeZone;
pub use load::{Input, Loaded, MAX_BATCH_BYTES, load};
pub use output::{Note, Reject, Sink, Tally};
pub use slurm::{EVENTS_COMMAND, SACCT_COMMAND};
use spulse_history::CarryOver;

use crate::{
    clock::Clock,
    lines::{Lines, MAX_LINE_BYTES, is_blank},
    output::Output,
    slurm::{Events, JobComp, Links, Sacct, Table},
    values::quoted,
};

/// How many lines may stand above the first record or header.
const MAX_PREAMBLE_LINES: usize = 500;

pub struct Options {
    /// Files every record under this cluster, whatever the log says.
    pub cluster: Option<String>,
    /// The Slurm clusters that are already known. A Slurm log that names none belongs to the only one.
    pub known_clusters: Vec<String>,
    /// The clusters that the history has. With none of those above, a log that names no cluster may be any of them.
    pub stored_clusters: Vec<String>,
    /// The time of the import.
    pub now: i64,
    /// The zone of times that have no offset.
    pub zone: TimeZone,
    /// Unless the user chose the zone, XDMoD's export is read in UTC, which is how XDMoD makes it.
    pub zone_is_chosen: bool,
    /// The columns of sacct output that has no header, separated by commas.
    pub columns: Option<String>,
    /// Looks up what an earlier import carried over for a cluster's log that begins at some time.
    pub recall: Box<Recall>,
}

pub type Recall = dyn Fn(&str, i64) -> io::Result<Option<CarryOver>> + Send;

impl Options {
    pub fn new(zone: TimeZone) -> Self {
        Self {
            cluster: None,
            known_clusters: Vec::new(),
            stored_clusters: Vec::new(),
            now: jiff::Timestamp::now().as_second(),
            zone,
            zone_is_chosen: true,
            columns: None,
            recall: Box::new(|_, _| Ok(None)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing of the file was read.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Sacct,
    Events,
    JobComp,
    GridEngine,
    Pbs,
    Swf,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Sacct => "sacct",
            Self::Events => "sacctmgr events",
            Self::JobComp => "jobcomp/filetxt",
            Self::GridEngine => "Grid Engine",
            Self::Pbs => "PBS",
            Self::Swf => "SWF",
        })
    }
}

/// What a format does with its lines.
trait Reader {
    fn line(&mut self, line: &str, output: &mut Output);

    fn end_of_file(&mut self, _: &mut Output) {}
}

/// Reads the files of one import, oldest first: a job may start in one and end in the next.
pub struct Importer {
    options: Options,
    clock: Clock,
    links: Links,
    grid_engine: grid_engine::GridEngine,
    pbs: pbs::Pbs,
}

impl Importer {
    pub fn new(options: Options) -> Self {
        Self {
            clock: Clock::new(&options.zone),
            options,
            links: Links::default(),
            grid_engine: Default::default(),
            pbs: Default::default(),
        }
    }

    /// Reads one file, plain or gzipped. An empty one has no format.
    pub fn read(&mut self, file: impl io::Read, sink: &mut dyn Sink) -> Result<Tally, Error> {
        self.read_text(lines::decoded(file)?, sink)
    }

    fn read_text(&mut self, text: impl io::Read, sink: &mut dyn Sink) -> Result<Tally, Error> {
        let mut lines = Lines::open(text)?;
        let Some(Found {
            format,
            first_line,
            table,
        }) = self.recognise(&lines)?
        else {
            return Ok(Tally::default());
        };
        let is_xdmod = self.options.columns.is_none()
            && table.as_ref().is_some_and(|table| !table.has_header());
        let utc = (is_xdmod && !self.options.zone_is_chosen).then(|| Clock::new(&TimeZone::UTC));
        let mut reader: Box<dyn Reader> = match (format, table) {
            (Format::Events, Some(table)) => Box::new(Events::new(table, &self.options)?),
            (_, Some(table)) => Box::new(Sacct::new(table, &self.options, &mut self.links)?),
            (Format::JobComp, _) => {
                Box::new(JobComp::new(lines.head(), &self.options, &mut self.links)?)
            }
            (Format::GridEngine, _) => Box::new(&mut self.grid_engine),
            (Format::Pbs, _) => {
                self.pbs.resume(lines.head(), &self.options)?;
                Box::new(&mut self.pbs)
            }
            _ => Box::new(swf::Swf::new(lines.head())?),
        };
        let mut output = Output::new(sink, &self.options, utc.as_ref().unwrap_or(&self.clock));
        output.tally.format = Some(format);
        loop {
            let (number, line) = match lines.next() {
                Ok(Some(line)) => line,
                Ok(None) => break,
                Err(error) => {
                    output.tally.broken = Some(format!(
                        "it cannot be read past line {}: {error}",
                        output.line
                    ));
                    break;
                }
            };
            output.line = number;
            match line {
                None => output.reject(format!(
                    "the line is longer than {} MiB",
                    MAX_LINE_BYTES >> 20
                )),
                Some(line) if is_blank(&line) => {}
                Some(_) if number < first_line => output.note(Note::Preamble),
                Some(line) => reader.line(&line, &mut output),
            }
            if output.is_closed() {
                return Ok(output.tally);
            }
        }
        reader.end_of_file(&mut output);
        Ok(output.tally)
    }

    /// What the import of the next files needs to know of these.
    pub fn carry_over(&self) -> Option<CarryOver> {
        self.pbs.carry_over(&self.options)
    }

    /// Adds the jobs that the files left running.
    pub fn finish(self, sink: &mut dyn Sink) -> Tally {
        let mut output = Output::new(sink, &self.options, &self.clock);
        self.pbs.finish(&mut output);
        output.tally
    }

    fn recognise(&self, lines: &Lines) -> Result<Option<Found>, Error> {
        let head = || {
            (1..)
                .zip(lines.head())
                .filter(|(_, line)| !is_blank(line))
                .take(MAX_PREAMBLE_LINES)
        };
        // A header may stand below a title. Above a log's first record, anything but a comment is a bad record.
        for (number, line) in head() {
            let format = if JobComp::recognises(&line) {
                Format::JobComp
            } else if pbs::recognises(&line) {
                Format::Pbs
            } else if grid_engine::recognises(&line) {
                Format::GridEngine
            } else if swf::recognises(&line) {
                Format::Swf
            } else if let Some(table) = Table::from_header(&line)? {
                let format = if table.holds_events() {
                    Format::Events
                } else {
                    Format::Sacct
                };
                return Ok(Some(Found {
                    format,
                    first_line: number,
                    table: Some(table),
                }));
            } else if let Some(table) = Table::from_row(&line, self.options.columns.as_deref())? {
                return Ok(Some(Found {
                    format: Format::Sacct,
                    first_line: 1,
                    table: Some(table),
                }));
            } else {
                continue;
            };
            return Ok(Some(Found {
                format,
                first_line: 1,
                table: None,
            }));
        }
        let Some((number, line)) = head().find(|(_, line)| !line.starts_with(['#', ';'])) else {
            return Ok(None);
        };
        let advice = match &self.options.columns {
            Some(_) => "It does not fit the columns that --columns names.".to_owned(),
            None => format!(
                "Spulse reads sacct, sacctmgr events, jobcomp/filetxt, Grid Engine, PBS and SWF; only the first two \
                 may be saved in columns by a spreadsheet. For sacct output with \
                 no header, name its columns with --columns, or export it again:\n  {SACCT_COMMAND}"
            ),
        };
        Err(Error::Refused(format!(
            "the format is not recognised: line {number} is {}. {advice}",
            quoted(&line)
        )))
    }
}

struct Found {
    format: Format,
    first_line: u64,
    table: Option<Table>,
}
