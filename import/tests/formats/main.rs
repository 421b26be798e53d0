//! Each format's traps, as text in and attempts out.

mod files;
mod grid_engine;
mod jobcomp;
mod pbs;
mod properties;
mod sacct;
mod swf;

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use spulse_history::{Attempt, Interval, model::Key};
use spulse_import::{Importer, Note, Options, Sink, Tally};

/// 2026-03-01T00:00:00Z.
const T0: i64 = 1_772_323_200;

/// What an import leaves behind, merged as the store merges it.
#[derive(Default)]
struct Imported {
    merged: BTreeMap<Key<'static>, Attempt<'static>>,
    intervals: Vec<Interval>,
    tally: Tally,
}

impl Sink for Imported {
    fn attempt(&mut self, attempt: &Attempt) -> Result<(), String> {
        let keep = |text: &str| &*String::from(text).leak();
        let kept = Attempt {
            cluster: keep(attempt.cluster),
            state: keep(attempt.state),
            partition: keep(attempt.partition),
            qos: keep(attempt.qos),
            account: keep(attempt.account),
            project: keep(attempt.project),
            department: keep(attempt.department),
            group: keep(attempt.group),
            user: keep(attempt.user),
            wckey: keep(attempt.wckey),
            reservation: keep(attempt.reservation),
            gpu_type: keep(attempt.gpu_type),
            name: keep(attempt.name),
            comment: keep(attempt.comment),
            node_list: keep(attempt.node_list),
            failed_node: keep(attempt.failed_node),
            ..*attempt
        };
        self.merged
            .entry(kept.key())
            .and_modify(|known| *known = known.merge(kept))
            .or_insert(kept);
        Ok(())
    }

    fn interval(&mut self, interval: Interval) -> Result<(), String> {
        self.intervals.push(interval);
        Ok(())
    }
}

impl Imported {
    /// In the order of id, task and time.
    fn attempts(&self) -> Vec<Attempt<'static>> {
        let mut attempts: Vec<_> = self.merged.values().copied().collect();
        attempts.sort_by_key(|attempt| (attempt.job_id, attempt.array_index));
        attempts
    }

    fn each<T>(&self, field: impl Fn(&Attempt<'static>) -> T) -> Vec<T> {
        self.attempts().iter().map(field).collect()
    }

    fn cpu_seconds(&self) -> i64 {
        self.each(|attempt| attempt.run_seconds().unwrap_or(0) * i64::from(attempt.cpus))
            .iter()
            .sum()
    }

    fn rejected_lines(&self) -> Vec<u64> {
        self.tally
            .rejects
            .iter()
            .map(|reject| reject.line)
            .collect()
    }

    fn noted(&self, note: Note) -> u64 {
        self.tally.notes.get(&note).map_or(0, |(count, _)| *count)
    }
}

fn utc() -> Options {
    Options {
        now: T0 + 100_000_000,
        ..Options::new(TimeZone::UTC)
    }
}

/// The tally is that of the last file.
fn import_with(options: Options, files: &[&[u8]]) -> Result<Imported, String> {
    let (mut importer, mut imported) = (Importer::new(options), Imported::default());
    for file in files {
        imported.tally = importer
            .read(*file, &mut imported)
            .map_err(|error| error.to_string())?;
    }
    importer.finish(&mut imported);
    Ok(imported)
}

fn import(text: impl AsRef<[u8]>) -> Imported {
    import_with(utc(), &[text.as_ref()]).unwrap()
}

/// Imports a file in which every record is good.
#[track_caller]
fn clean(text: impl AsRef<[u8]>) -> Imported {
    let imported = import(text);
    assert_eq!(imported.tally.rejects, []);
    imported
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, cause: &str) {
    let message = import_with(utc(), &[text.as_ref()])
        .err()
        .expect("the file is refused");
    assert!(message.contains(cause), "{message}");
}

/// Writes `@60` as the time 60 seconds after [`T0`], in the given form.
fn with_times(text: &str, form: impl Fn(i64) -> String) -> String {
    let mut parts = text.split('@');
    let mut out = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        match part[..part.len() - rest.len()].parse::<i64>() {
            Ok(seconds) => out += &(form(T0 + seconds) + rest),
            Err(_) => out += &format!("@{part}"),
        }
    }
    out
}

fn iso(text: &str) -> String {
    with_times(text, |time| {
        jiff::Timestamp::from_second(time)
            .unwrap()
            .strftime("%FT%T")
            .to_string()
    })
}

fn epochs(text: &str) -> String {
    with_times(text, |time| time.to_string())
}
