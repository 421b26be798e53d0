//! What an import ends by saying.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    path::Path,
};

use jiff::tz::TimeZone;
use serde::Serialize;
use spulse_import::{Input, Loaded, Note};

use crate::cli::output::{self, Format, printable};

/// How many rejected records a person is shown. JSON has more.
const SHOWN_REJECTS: usize = 20;

#[derive(Default, Serialize)]
pub struct Summary {
    /// Its number, unless nothing was sent to be stored.
    pub import: Option<u32>,
    pub dry_run: bool,
    pub added: u64,
    pub updated: u64,
    known: u64,
    rejected: u64,
    clusters: Vec<String>,
    /// Names that turned out to be another cluster's, each with the name that stands.
    pub renamed: BTreeSet<(String, String)>,
    formats: BTreeSet<String>,
    /// The zone in which times with no offset were read, if there were any.
    timezone: Option<String>,
    rejects: Vec<Remark>,
    notes: Vec<Remark>,
    /// Files that were refused or cut short, or that had no good record.
    failures: Vec<Remark>,
}

#[derive(Serialize)]
struct Remark {
    file: String,
    line: Option<u64>,
    text: String,
}

pub fn name(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

impl Summary {
    pub fn new(dry_run: bool, zone: &TimeZone) -> Self {
        Self {
            dry_run,
            timezone: Some(zone.iana_name().unwrap_or("this machine's zone").into()),
            ..Self::default()
        }
    }

    pub fn with(mut self, inputs: &[Input], loaded: Loaded) -> Self {
        self.known = loaded.records.saturating_sub(self.added + self.updated);
        self.clusters = loaded.clusters;
        self.timezone = self.timezone.filter(|_| loaded.zone_used);
        let mut notes = BTreeMap::<Note, (u64, Remark)>::new();
        for (input, result) in inputs.iter().zip(loaded.files) {
            let remark = |line, text| Remark {
                file: name(&input.path),
                line,
                text,
            };
            let tally = match result {
                Ok(tally) => tally,
                Err(error) => {
                    self.failures.push(remark(None, error.to_string()));
                    continue;
                }
            };
            if tally.rejected > 0 && tally.attempts + tally.intervals == 0 {
                self.failures
                    .push(remark(None, "every record was rejected".into()));
            }
            self.failures
                .extend(tally.broken.map(|cause| remark(None, cause)));
            self.formats
                .extend(tally.format.map(|format| format.to_string()));
            self.rejected += tally.rejected;
            self.rejects.extend(
                tally
                    .rejects
                    .into_iter()
                    .map(|reject| remark(Some(reject.line), reject.reason)),
            );
            for (note, (count, line)) in tally.notes {
                notes
                    .entry(note)
                    .or_insert_with(|| (0, remark(Some(line), String::new())))
                    .0 += count;
            }
        }
        let notes = notes.into_iter().map(|(note, (count, first))| Remark {
            text: format!("{note} ({count} in all)"),
            ..first
        });
        Self {
            notes: notes.collect(),
            ..self
        }
    }

    pub fn failed_files(&self) -> usize {
        self.failures
            .iter()
            .map(|failure| &failure.file)
            .collect::<BTreeSet<_>>()
            .len()
    }

    pub fn print(&self, format: Format) -> io::Result<()> {
        let shown = &self.rejects[..self.rejects.len().min(SHOWN_REJECTS)];
        self.notes.iter().for_each(|note| note.print("note: "));
        shown.iter().for_each(|reject| reject.print("rejected: "));
        if self.rejected > shown.len() as u64 {
            eprintln!(
                "and {} more rejected; --format json lists up to 1000 of each file",
                self.rejected - shown.len() as u64
            );
        }
        self.failures.iter().for_each(|failure| failure.print(""));

        let mut out = output::stdout();
        match format {
            Format::Table => self.write_text(&mut out)?,
            Format::Json => output::json_line(&mut out, self)?,
            Format::Csv => {
                output::csv_header(&mut out, self)?;
                output::csv_row(&mut out, self)?;
            }
        }
        out.flush()
    }

    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Self {
            added,
            updated,
            known,
            rejected,
            ..
        } = self;
        if self.clusters.is_empty() {
            writeln!(out, "No records were found to import.")?;
        } else {
            let formats = self
                .formats
                .iter()
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(", ");
            let zone = self
                .timezone
                .as_ref()
                .map(|zone| format!(", with times in {zone}"))
                .unwrap_or_default();
            writeln!(
                out,
                "Read {formats} for cluster {}{zone}.",
                printable(&self.clusters.join(", "))
            )?;
        }
        for (from, to) in &self.renamed {
            if self.clusters.contains(from) {
                let verb = if self.dry_run { "would be" } else { "are" };
                let (from, to) = (printable(from), printable(to));
                writeln!(
                    out,
                    "These records belong to the live cluster {to}, so they {verb} filed under {to}, not {from}."
                )?;
                continue;
            }
            let verb = if self.dry_run {
                "would take"
            } else {
                "has taken"
            };
            writeln!(
                out,
                "Cluster {} in the history is the same one, and {verb} the name {}.",
                printable(from),
                printable(to)
            )?;
        }
        writeln!(
            out,
            "{added} added, {updated} updated, {known} known already, {rejected} rejected."
        )?;
        match self.import {
            _ if self.dry_run => writeln!(out, "This was a dry run: nothing was stored."),
            Some(number) if added + updated > 0 => {
                writeln!(
                    out,
                    "To take it back, with the same --data-dir or --server: spulse import --undo {number}"
                )
            }
            _ => Ok(()),
        }
    }
}

impl Remark {
    fn print(&self, kind: &str) {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let text: Vec<_> = self.text.lines().map(printable).collect();
        eprintln!("{}{line}: {kind}{}", printable(&self.file), text.join("\n"));
    }
}
