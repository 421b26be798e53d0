//! The history's two tables, as the key-value store that `spulse_history` works on.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed},
};

use roaring::RoaringBitmap;
use rocksdb::{ColumnFamily, ReadOptions, Snapshot};
use spulse_history::{
    self as history, Add, Attempt, Batch, CarryOver, Changes, Error, Import, Outcome, Read,
    Renaming, Result, SEAL_FROM, Undone, Value, Visit, format1,
};

use super::{Store, Table, Transaction, live_clusters::Controllers};
use crate::view::View;

const DAY: i64 = 86_400;
/// How long tidying rests after a failure.
const RETRY_SECONDS: i64 = 60;
/// How often the controllers' jobs are compared with imported clusters, unless the queues grow.
const NAMING_SECONDS: i64 = 15;

/// What the store keeps in memory for the history.
pub(super) struct Upkeep {
    writer: Mutex<()>,
    unsealed: AtomicUsize,
    sealed_at: AtomicI64,
    /// The day before which attempts were last removed.
    expired_to_day: AtomicI64,
    failed_at: AtomicI64,
    /// How many jobs the controllers had when they were last compared with those of imported clusters.
    jobs_compared: AtomicUsize,
    compared_at: AtomicI64,
}

impl Default for Upkeep {
    fn default() -> Self {
        // The last run may have left recent attempts behind.
        Upkeep {
            writer: Mutex::default(),
            unsealed: SEAL_FROM.into(),
            sealed_at: 0.into(),
            expired_to_day: 0.into(),
            failed_at: 0.into(),
            jobs_compared: 0.into(),
            compared_at: 0.into(),
        }
    }
}

/// The history as it is now or, for a report, as it was when this was made.
pub struct HistoryStore<'a> {
    store: &'a Store,
    snapshot: Option<Snapshot<'a>>,
}

impl Store {
    /// Its methods take turns, and none of them holds up ingest.
    pub fn history(&self) -> HistoryStore<'_> {
        HistoryStore {
            store: self,
            snapshot: None,
        }
    }

    pub fn history_snapshot(&self) -> impl Read + '_ {
        HistoryStore {
            store: self,
            snapshot: Some(self.db.snapshot()),
        }
    }

    fn history_table(&self, key: &[u8]) -> &ColumnFamily {
        self.cf(if history::is_bulk(key) {
            Table::HistoryBlocks
        } else {
            Table::History
        })
    }
}

impl Transaction<'_> {
    /// Records a live attempt that has ended. It may be recorded again, with whatever was learnt since.
    pub fn put_attempt(&mut self, attempt: &Attempt) {
        let (key, value) = history::recent_entry(attempt);
        self.put(Table::History, &key, &value);
        self.store.upkeep.unsealed.fetch_add(1, Relaxed);
    }

    /// Records that attempt, which never started, for each of an array's tasks.
    pub fn put_ended_array(&mut self, attempt: &Attempt, tasks: &RoaringBitmap) {
        let (key, value) = history::ended_array_entry(attempt, tasks);
        self.put(Table::History, &key, &value);
        self.store
            .upkeep
            .unsealed
            .fetch_add(tasks.len() as usize, Relaxed);
    }

    pub fn change_history(&mut self, changes: Changes) {
        for (key, value) in changes {
            match value {
                Some(value) => self
                    .batch
                    .put_cf(self.store.history_table(&key), key, value),
                None => self.batch.delete_cf(self.store.history_table(&key), key),
            }
        }
    }
}

impl HistoryStore<'_> {
    pub fn begin_import(&self, label: &str, time: i64) -> Result<u32> {
        self.write(|| history::begin_import(self, label, time))
    }

    pub fn add(&self, batch: Batch, add: Add) -> Result<Outcome> {
        self.write(|| {
            let reported = self.store.reported_among(&batch).map_err(failed)?;
            let outcome = history::add(self, batch, add)?;
            if !add.dry_run {
                self.store.join_imported(reported).map_err(failed)?;
            }
            Ok(outcome)
        })
    }

    /// Keeps an import's batch from counting under a second name. It may rename the batch's cluster, or a stored one.
    pub fn match_clusters(
        &self,
        batch: &mut Batch,
        add: Add,
        is_chosen: bool,
        view: &View,
    ) -> Result<Vec<Renaming>> {
        self.write(|| {
            let mut renamings =
                history::file_under_live(self, batch, add, is_chosen, &Controllers(view))?;
            // A name that the jobs have proved is as good as one that the user chose.
            let is_chosen = is_chosen || !renamings.is_empty();
            renamings.extend(history::match_clusters(self, batch, add, is_chosen)?);
            Ok(renamings)
        })
    }

    /// Gives each imported cluster that shares jobs with a live one the live one's name. Release 0.1.0 kept both names.
    pub fn merge_twin_clusters(&self, view: &View) -> Result<()> {
        self.write(|| {
            log_renamings(history::name_after_stored(self, &Controllers(view))?);
            log_renamings(history::name_after_live(self, &Controllers(view))?);
            Ok(())
        })
    }

    pub fn save_carry_over(&self, carried: &CarryOver, import: u32) -> Result<()> {
        self.write(|| carried.save(self, import))
    }

    pub fn undo(&self, import: u32) -> Result<Undone> {
        self.write(|| history::undo(self, import))
    }

    pub fn imports(&self) -> Result<Vec<Import>> {
        history::imports(self)
    }

    pub fn needs_tidying(&self, now: i64, view: &View) -> bool {
        let failed_at = self.store.upkeep.failed_at.load(Relaxed);
        let is_resting = (failed_at..failed_at + RETRY_SECONDS).contains(&now);
        !is_resting
            && (self.is_naming_due(now, view)
                || self.is_sealing_due(now)
                || self.is_expiry_due(now))
    }

    /// Seals recent attempts and, once a day, forgets those that are past their retention. A chore counts as done
    /// only once it has succeeded, and one that fails does not hold up the others.
    pub fn tidy(&self, now: i64, view: View) -> Result<()> {
        self.write(|| {
            let named = self.name_if_due(now, view);
            let expired = self.expire_if_due(now);
            let sealed = self.seal_if_due(now);
            let outcome = named.and(expired).and(sealed);
            if outcome.is_err() {
                self.store.upkeep.failed_at.store(now, Relaxed);
            }
            outcome
        })
    }

    /// A controller has what it shares with an earlier import when it first reports, so growing queues are compared at
    /// once. The timer is for a controller that comes when the queues have been longer before.
    fn is_naming_due(&self, now: i64, view: &View) -> bool {
        let upkeep = &self.store.upkeep;
        let compared_at = upkeep.compared_at.load(Relaxed);
        let is_recent = (compared_at..compared_at + NAMING_SECONDS).contains(&now);
        upkeep.jobs_compared.load(Relaxed) < live_jobs(view) || !is_recent && !view.is_empty()
    }

    fn name_if_due(&self, now: i64, view: View) -> Result<()> {
        if self.is_naming_due(now, &view) {
            log_renamings(history::name_after_live(self, &Controllers(&view))?);
            let upkeep = &self.store.upkeep;
            upkeep.jobs_compared.fetch_max(live_jobs(&view), Relaxed);
            upkeep.compared_at.store(now, Relaxed);
        }
        Ok(())
    }

    /// Each sealing rewrites the last block, so a burst gets one a second.
    fn is_sealing_due(&self, now: i64) -> bool {
        let upkeep = &self.store.upkeep;
        let sealed_at = upkeep.sealed_at.load(Relaxed);
        let has_many = upkeep.unsealed.load(Relaxed) >= SEAL_FROM;
        (has_many && sealed_at != now) || sealed_at / DAY != now / DAY
    }

    fn seal_if_due(&self, now: i64) -> Result<()> {
        if self.is_sealing_due(now) {
            let upkeep = &self.store.upkeep;
            let unsealed = upkeep.unsealed.load(Relaxed);
            history::seal(self)?;
            upkeep.unsealed.fetch_sub(unsealed, Relaxed);
            upkeep.sealed_at.store(now, Relaxed);
        }
        Ok(())
    }

    /// The time before which attempts are past their retention, if they have one.
    fn expiry_time(&self, now: i64) -> Option<i64> {
        let days = self.store.config().keep_history_days?;
        Some(now - i64::from(days.get()) * DAY)
    }

    /// It is due on each new day, and when `keep_history_days` changes.
    fn is_expiry_due(&self, now: i64) -> bool {
        let expired_to_day = self.store.upkeep.expired_to_day.load(Relaxed);
        self.expiry_time(now)
            .is_some_and(|before| before / DAY != expired_to_day)
    }

    fn expire_if_due(&self, now: i64) -> Result<()> {
        if let Some(before) = self.expiry_time(now)
            && self.is_expiry_due(now)
        {
            history::expire(&Expiring(self), before)?;
            let expired_to_day = &self.store.upkeep.expired_to_day;
            expired_to_day.store(before / DAY, Relaxed);
        }
        Ok(())
    }

    pub(super) fn write<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self
            .store
            .upkeep
            .writer
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        work()
    }

    /// Whether the value at that key is in format 1, as it may be in a store that is only read.
    fn needs_converting(&self, key: &[u8]) -> bool {
        self.store.format == 1 && !history::is_bulk(key)
    }

    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        self.snapshot
            .iter()
            .for_each(|snapshot| options.set_snapshot(snapshot));
        options
    }
}

fn log_renamings(renamings: Vec<Renaming>) {
    for Renaming { from, to } in renamings {
        tracing::info!(
            "the jobs that were imported as cluster {from} are those of {to}, and now have its name"
        );
    }
}

fn live_jobs(view: &View) -> usize {
    view.values().map(|cluster| cluster.state.jobs.len()).sum()
}

fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Store(error.into())
}

impl Read for HistoryStore<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Value<'_>>> {
        let value =
            self.store
                .db
                .get_pinned_cf_opt(self.store.history_table(key), key, &self.options());
        let Some(value) = value.map_err(failed)? else {
            return Ok(None);
        };
        if self.needs_converting(key) {
            return Ok(Some(Box::new(format1::convert(key, &value)?)));
        }
        Ok(Some(Box::new(value)))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visit<'_>) -> Result<()> {
        let mut options = self.options();
        options.set_iterate_upper_bound(to);
        let mut entries = self
            .store
            .db
            .raw_iterator_cf_opt(self.store.history_table(from), options);
        entries.seek(from);
        while let Some((key, value)) = entries.item() {
            if self.needs_converting(key) {
                visit(key, &format1::convert(key, value)?)?;
            } else {
                visit(key, value)?;
            }
            entries.next();
        }
        entries.status().map_err(failed)
    }
}

impl history::Store for HistoryStore<'_> {
    fn commit(&self, changes: Changes) -> Result<()> {
        let mut transaction = self.store.transaction();
        transaction.change_history(changes);
        transaction.commit(true).map_err(failed)
    }
}

/// The history while old attempts are removed, which must go on below `min_free_mib` since it is what makes room.
struct Expiring<'a>(&'a HistoryStore<'a>);

impl Read for Expiring<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Value<'_>>> {
        self.0.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visit<'_>) -> Result<()> {
        self.0.scan(from, to, visit)
    }
}

impl history::Store for Expiring<'_> {
    fn commit(&self, changes: Changes) -> Result<()> {
        let store = self.0.store;
        let removed = changes
            .iter()
            .filter(|(key, value)| history::is_bulk(key) && value.is_none())
            .map(|(key, _)| key);
        let range = removed.clone().min().cloned().zip(removed.max().cloned());
        let mut transaction = store.transaction();
        transaction.change_history(changes);
        transaction.commit_without_room(true).map_err(failed)?;
        if let Some((first, last)) = range {
            store.reclaim(Table::HistoryBlocks, &first, &last);
        }
        Ok(())
    }
}
