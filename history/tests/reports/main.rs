//! The history through its public interface.

mod arrays;
mod capacity;
mod cases;
mod clusters;
mod costs;
mod exports;
mod format1;
mod live_names;
mod logs;
mod measured;
mod naive;
mod periods;
mod properties;
mod undo;
mod world;
mod writes;

use jiff::tz::TimeZone;
use spulse_history::{
    Access, Add, Attempt, Batch, History, MemoryStore, Outcome, Period, Query, Result, Site,
    Source, Store, add, begin_import, recent_entry,
};

const NOW: i64 = 1_900_000_000;

/// A moment in UTC.
fn at(text: &str) -> i64 {
    Period::parse(text, &TimeZone::UTC, NOW).unwrap().from
}

/// A job of one CPU that completed.
fn job(job_id: u64, submit: i64, start: i64, end_time: i64) -> Attempt<'static> {
    Attempt {
        cluster: "c",
        job_id,
        submit_time: Some(submit),
        eligible_time: Some(submit),
        start_time: Some(start),
        end_time,
        state: "COMPLETED",
        cpus: 1,
        user: "ann",
        ..Attempt::default()
    }
}

fn batch(attempts: &[Attempt]) -> Batch {
    let mut batch = Batch::default();
    attempts
        .iter()
        .for_each(|attempt| batch.push(attempt).unwrap());
    batch
}

fn query(by: &str, measures: &str) -> Query {
    let names = |list: &str| {
        list.split(',')
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect()
    };
    Query {
        by: names(by),
        measures: names(measures),
        ..Query::default()
    }
}

#[derive(Default)]
struct Fixture {
    store: MemoryStore,
    site: Site,
    open: Batch,
}

impl Fixture {
    fn with(attempts: &[Attempt]) -> Self {
        let fixture = Self::default();
        fixture.import(attempts);
        fixture
    }

    fn try_import(&self, batch: Batch) -> Result<Outcome> {
        add(
            &self.store,
            batch,
            Add {
                import: begin_import(&self.store, "test", NOW)?,
                dry_run: false,
            },
        )
    }

    fn import(&self, attempts: &[Attempt]) -> Outcome {
        self.try_import(batch(attempts)).unwrap()
    }

    fn live(&self, attempts: &[Attempt]) {
        self.store
            .commit(
                attempts
                    .iter()
                    .map(recent_entry)
                    .map(|(key, value)| (key, Some(value)))
                    .collect(),
            )
            .unwrap();
    }

    fn view<T>(&self, access: &Access, work: impl FnOnce(&History) -> T) -> T {
        work(
            &History::open(
                &self.store,
                &self.site,
                &|_| access.clone(),
                self.open.clone(),
                NOW,
            )
            .unwrap(),
        )
    }

    /// Each row as its cells joined by spaces, with `-` for null.
    fn rows(&self, query: &Query) -> Vec<String> {
        let report = self
            .view(&Access::Everything, |history| history.report(query))
            .unwrap();
        let rows = report.rows.into_iter().map(|row| {
            let values = row
                .values
                .iter()
                .map(|value| value.map_or("-".into(), |value| format!("{}", value as f32)));
            row.group
                .iter()
                .cloned()
                .chain(values)
                .collect::<Vec<_>>()
                .join(" ")
        });
        rows.collect()
    }

    fn report(&self, by: &str, measures: &str) -> Vec<String> {
        self.rows(&query(by, measures))
    }

    fn attempts(&self) -> Batch {
        self.view(&Access::Everything, |history| {
            history.list(&Query::default(), "", 0, 100_000)
        })
        .unwrap()
        .attempts
    }

    #[track_caller]
    fn assert_same(&self, other: &Self, case: &str) {
        let (ours, theirs) = (self.contents(), other.contents());
        for index in 0..ours.len().max(theirs.len()) {
            assert_eq!(ours.get(index), theirs.get(index), "{case}");
        }
    }

    /// All that it holds, in one order, whichever import it came from.
    fn contents(&self) -> Vec<String> {
        let all = self.attempts();
        let source = |source| {
            if matches!(source, Source::Import(_)) {
                Source::Import(0)
            } else {
                source
            }
        };
        let mut attempts: Vec<_> = all
            .attempts()
            .map(|each| Attempt {
                source: source(each.source),
                ..each
            })
            .collect();
        attempts.sort();
        attempts
            .iter()
            .map(|attempt| format!("{attempt:?}"))
            .collect()
    }
}
