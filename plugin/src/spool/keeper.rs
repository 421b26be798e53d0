//! Writes the spool's files, deletes them, and finds those that other processes left.

use std::{
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use super::{
    Left, Own, Spool,
    segment::{self, Record, Writer},
};
use crate::status::{self, Topic};

const SEGMENT_BYTES: u64 = super::MIB;
const TIDY_EVERY: Duration = Duration::from_secs(1);
/// The disk may be Slurm's too, so this much of it, or a tenth of a small one, is left free.
const FREE_FLOOR: u64 = 1 << 30;

/// Returns a file system's free and total bytes.
pub type Space = fn(&Path) -> io::Result<(u64, u64)>;

pub struct Keeper<'a> {
    spool: &'a Spool,
    space: Space,
    open: Option<Writer>,
    /// Whether the disk has taken a write in this round.
    wrote: bool,
}

impl<'a> Keeper<'a> {
    pub fn new(spool: &'a Spool, space: Space) -> Self {
        Self {
            spool,
            space,
            open: None,
            wrote: false,
        }
    }

    pub fn run(mut self) -> ! {
        let mut tidied: Option<Instant> = None;
        loop {
            self.spool.state().busy_since = Some(Instant::now());
            let mut outcome = Ok(());
            if tidied.is_none_or(|tidied| tidied.elapsed() >= TIDY_EVERY) {
                self.tidy();
                outcome = self.probe(tidied.is_none() || status::is_raised(Topic::Disk));
                tidied = Some(Instant::now());
            }
            outcome = outcome.and(self.write());
            self.spool.state().busy_since = None;
            match outcome {
                Ok(()) if std::mem::take(&mut self.wrote) => status::clear(Topic::Disk),
                Ok(()) => {}
                Err(error) => {
                    self.wrote = false;
                    self.spool.disk_trouble(error);
                    thread::sleep(TIDY_EVERY);
                }
            }
            drop(
                self.spool
                    .wait(TIDY_EVERY, |state| state.unwritten_bytes > 0),
            );
        }
    }

    /// A quick aggregator takes batches before they are written, so a broken or a mended disk would go unnoticed.
    fn probe(&mut self, by_writing: bool) -> io::Result<()> {
        self.check_space(0)?;
        if by_writing {
            let path = self
                .spool
                .folder
                .join(format!("{:016x}.probe", self.spool.sender.id));
            let written = fs::write(&path, "probe");
            written.and(fs::remove_file(&path))?;
            self.wrote = true;
        }
        Ok(())
    }

    fn check_space(&self, wanted: u64) -> io::Result<()> {
        segment::create_folder(&self.spool.folder)?;
        let (free, total) = (self.space)(&self.spool.folder)?;
        if free.saturating_sub(wanted) < FREE_FLOOR.min(total / 10) {
            return Err(io::Error::other("its disk is nearly full"));
        }
        Ok(())
    }

    /// Copies the batches that are only in memory to disk.
    pub(super) fn write(&mut self) -> io::Result<()> {
        let records: Vec<_> = {
            let mut state = self.spool.state();
            state.at_limit = false;
            state.after(state.written).cloned().collect()
        };
        for record in &records {
            self.check_space(record.size())?;
            if self.spool.state().disk_bytes + record.size() > self.spool.limit {
                self.spool.state().at_limit = true;
                return Err(io::Error::other("it has reached spool_limit"));
            }
            self.write_one(record)?;
            self.wrote = true;
        }
        Ok(())
    }

    fn write_one(&mut self, record: &Record) -> io::Result<()> {
        let spool = self.spool;
        if let Some(full) = self
            .open
            .take_if(|open| open.size() >= SEGMENT_BYTES.min(spool.limit / 8))
        {
            full.sync()?;
        }
        let open = match &mut self.open {
            Some(open) => open,
            closed => {
                let open = Writer::create(
                    &spool.folder,
                    spool.started_ms,
                    record.sender_id,
                    record.first,
                )?;
                spool.state().own.push_back(Own {
                    path: open.path().to_owned(),
                    size: 0,
                    last: 0,
                });
                closed.insert(open)
            }
        };
        open.append(record)?;
        let mut state = spool.state();
        if let Some(own) = state.own.back_mut() {
            (own.size, own.last) = (open.size(), record.last());
        }
        state.disk_bytes += record.size();
        state.written = record.last();
        // An acknowledgement that came during the write has taken it out of the queue already.
        state.unwritten_bytes -= if record.last() > state.acknowledged {
            record.size()
        } else {
            0
        };
        state.trim();
        Ok(())
    }

    /// Deletes what is delivered, syncs what is not, and looks for other processes' segments.
    pub(super) fn tidy(&mut self) {
        let mut state = self.spool.state();
        let acknowledged = state.acknowledged;
        let finished = state
            .own
            .iter()
            .take_while(|own| own.last <= acknowledged)
            .count();
        let mut delivered: Vec<_> = state.own.drain(..finished).map(|own| own.path).collect();
        let all_delivered = state.own.is_empty();
        delivered.extend(
            state
                .left
                .iter()
                .filter(|(_, left)| left.delivered)
                .map(|(path, _)| path.clone()),
        );
        drop(state);

        if all_delivered {
            self.open = None;
        }
        // A file that can't be deleted stays marked as delivered, so that it is not sent again and again.
        delivered.retain(|path| fs::remove_file(path).is_ok() || !path.exists());
        if let Some(Err(error)) = self.open.as_ref().map(Writer::sync) {
            self.spool.disk_trouble(error);
        }
        let found = self.scan().unwrap_or_default();

        let mut state = self.spool.state();
        for path in &delivered {
            state.left.remove(path);
        }
        state.left.extend(found.into_iter().map(|(path, size)| {
            (
                path,
                Left {
                    size,
                    end: None,
                    delivered: false,
                },
            )
        }));
        let left = state
            .left
            .values()
            .filter(|left| !left.delivered)
            .map(|left| left.size);
        state.disk_bytes = state.own.iter().map(|own| own.size).chain(left).sum();
        state.scanned = true;
        self.spool.changed.notify_all();
    }

    /// Other senders' closed segments that we don't know yet, and their sizes.
    fn scan(&self) -> io::Result<Vec<(PathBuf, u64)>> {
        let own = format!("-{:016x}-", self.spool.sender.id);
        // Listed first and tested after: a writer closes one segment before it opens the next, so none is overtaken.
        let entries: Vec<_> = fs::read_dir(&self.spool.folder)?.collect::<io::Result<_>>()?;
        let mut found = Vec::new();
        for entry in entries {
            let path = entry.path();
            let foreign = path
                .extension()
                .is_some_and(|extension| extension == segment::EXTENSION)
                && !entry.file_name().to_string_lossy().contains(&own);
            let known = !foreign || self.spool.state().left.contains_key(&path);
            if !known && entry.file_type()?.is_file() && segment::is_closed(&path) {
                found.push((path, entry.metadata()?.len()));
            }
        }
        Ok(found)
    }
}
