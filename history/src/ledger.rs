//! The time that a watched cluster's nodes spend in each condition.
//!
//! Levels that change often are kept as means over a quarter of an hour, which divides every time zone's hours,
//! so a day takes the same room however busy the cluster is.

use prost::Message;

use crate::{
    Changes, Condition, Interval, Period, Read, Result,
    records::Intervals,
    store::{Space, encode, load},
};

const SLOT: i64 = 900;
const DAY: i64 = 86_400;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    cluster: String,
    /// How far it goes; 0 until the cluster is first seen.
    time: i64,
    /// The intervals of the UTC day that holds the second before `time`.
    day: Vec<Interval>,
}

impl Ledger {
    pub fn load(store: &dyn Read, cluster: &str) -> Result<Self> {
        let mut ledger = Self {
            cluster: cluster.into(),
            ..Self::default()
        };
        ledger.time = load(store, &ledger.key(Space::Watched, &[]))?.unwrap_or(0);
        let day: Intervals = load(store, &ledger.day_key())?.unwrap_or_default();
        ledger.day = day.into_model()?;
        Ok(ledger)
    }

    pub fn time(&self) -> i64 {
        self.time
    }

    /// Records that those levels have held from the end of the ledger until `to`. Their times are ignored.
    ///
    /// Days that it completes are added to `changes`; the last one waits for [`Self::save`].
    pub fn observed(&mut self, to: i64, levels: &[Interval], changes: &mut Changes) {
        if self.time == 0 {
            self.time = to;
        }
        while self.time < to {
            if self.time % DAY == 0 && !self.day.is_empty() {
                self.save(changes);
                self.day.clear();
            }
            let end = to.min(self.time - self.time % SLOT + SLOT);
            levels
                .iter()
                .filter(|level| level.cpus + level.gpus > 0.0)
                .for_each(|level| self.accrue(level, end));
            self.time = end;
        }
    }

    /// Records that nothing is known up to `to` of what was last installed.
    pub fn unobserved(&mut self, to: i64, changes: &mut Changes) {
        let installed = self
            .day
            .iter()
            .filter(|i| i.condition == Condition::Installed && i.end_time == self.time);
        let both = |i: &Interval| {
            [
                i.clone(),
                Interval {
                    condition: Condition::Unobserved,
                    ..i.clone()
                },
            ]
        };
        let levels: Vec<_> = installed.flat_map(both).collect();
        self.observed(to, &levels, changes);
    }

    pub fn save(&self, changes: &mut Changes) {
        if !self.day.is_empty() {
            changes.push((self.day_key(), Some(encode(&Intervals::new(&self.day)))));
            changes.push((self.key(Space::Watched, &[]), Some(encode(&self.time))));
        }
    }

    fn accrue(&mut self, level: &Interval, end: i64) {
        let (time, slot) = (self.time, self.time - self.time % SLOT);
        let alike = |i: &&mut Interval| {
            i.condition == level.condition
                && i.partitions == level.partitions
                && i.gpu_type == level.gpu_type
        };
        // These two say which usage has a capacity to be measured against, so their ends must be exact.
        let exact = matches!(
            level.condition,
            Condition::Installed | Condition::Unobserved
        );
        match self.day.iter_mut().rev().find(alike) {
            Some(last)
                if last.end_time == time && (last.cpus, last.gpus) == (level.cpus, level.gpus) =>
            {
                last.end_time = end
            }
            Some(last) if last.start_time >= slot && (last.end_time == time || !exact) => {
                let (before, added) = (
                    (last.end_time - last.start_time) as f64,
                    (end - time) as f64,
                );
                let mean = |old: f64, new: f64| {
                    (old * before + new * added) / (end - last.start_time) as f64
                };
                (last.cpus, last.gpus) = (mean(last.cpus, level.cpus), mean(last.gpus, level.gpus));
                last.end_time = end;
            }
            _ => self.day.push(Interval {
                cluster: self.cluster.clone(),
                start_time: time,
                end_time: end,
                ..level.clone()
            }),
        }
    }

    fn day_key(&self) -> Vec<u8> {
        self.key(Space::Ledger, &[((self.time - 1).max(0) / DAY) as u64])
    }

    fn key(&self, space: Space, numbers: &[u64]) -> Vec<u8> {
        [space.key(numbers), self.cluster.clone().into_bytes()].concat()
    }
}

/// Every cluster's intervals on the days that a period touches.
pub(crate) fn read(store: &dyn Read, period: Period) -> Result<Vec<Interval>> {
    let key = |time: i64| Space::Ledger.key(&[(time.max(0) / DAY) as u64]);
    let mut intervals = Vec::new();
    store.scan(&key(period.from), &key(period.to + DAY), &mut |_, value| {
        intervals.append(&mut Intervals::decode(value)?.into_model()?);
        Ok(())
    })?;
    Ok(intervals)
}
