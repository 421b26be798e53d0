//! Totals of jobs and their usage. None ever falls; one that nothing has used for a week is dropped.

use std::collections::{BTreeMap, HashMap};

use super::Change;
use crate::model::{Job, Stage, job_state};

const EXPIRY_SECONDS: i64 = 7 * 86_400;

/// Upper bounds in seconds: from a second to a week.
pub const HISTOGRAM_BOUNDS: [u64; 13] = [
    1, 10, 30, 60, 300, 900, 1800, 3600, 14_400, 43_200, 86_400, 259_200, 604_800,
];

#[derive(Clone, PartialEq, prost::Message)]
pub struct Counters {
    /// By partition, joined by commas for a job that waits for several.
    #[prost(btree_map = "string, message", tag = "1")]
    pub partitions: BTreeMap<String, PartitionCounters>,
    #[prost(uint64, tag = "2")]
    pub node_failures: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct PartitionCounters {
    #[prost(int64, tag = "1")]
    used_at: i64,
    #[prost(uint64, tag = "2")]
    pub submitted: u64,
    #[prost(uint64, tag = "3")]
    pub started: u64,
    #[prost(uint64, tag = "4")]
    pub backfilled: u64,
    /// By the state that the attempt ended in.
    #[prost(btree_map = "string, uint64", tag = "5")]
    pub ended: BTreeMap<String, u64>,
    #[prost(message, required, tag = "6")]
    pub wait: Histogram,
    #[prost(message, required, tag = "7")]
    pub eligible_wait: Histogram,
    #[prost(message, required, tag = "8")]
    pub run: Histogram,
    #[prost(map = "string, message", tag = "9")]
    pub accounts: HashMap<String, AccountCounters>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AccountCounters {
    #[prost(int64, tag = "1")]
    used_at: i64,
    #[prost(message, required, tag = "2")]
    pub cpu_seconds: Meter,
    /// For GPUs that jobs hold whole.
    #[prost(message, required, tag = "3")]
    pub gpu_seconds: Meter,
    /// For shards and MPS shares, which are fractions of a GPU.
    #[prost(message, required, tag = "4")]
    pub shared_gpu_milliseconds: Meter,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Histogram {
    /// One for each of [`HISTOGRAM_BOUNDS`] and one beyond them; not cumulative, and empty before the first value.
    #[prost(uint64, repeated, tag = "1")]
    pub counts: Vec<u64>,
    #[prost(uint64, tag = "2")]
    pub sum: u64,
}

/// Usage that grows while jobs run: `base + rate × time`. An end that is heard late takes back what was assumed
/// past it, and the reading then stands still until the truth has caught up.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Meter {
    #[prost(sint64, tag = "1")]
    pub(super) base: i64,
    #[prost(sint64, tag = "2")]
    rate: i64,
    #[prost(sint64, tag = "3")]
    highest: i64,
}

impl Counters {
    pub(super) fn partition(&mut self, name: &str, now: i64) -> &mut PartitionCounters {
        let partition = entry(&mut self.partitions, name);
        partition.used_at = now;
        partition
    }

    pub(super) fn count(&mut self, change: &Change, now: i64) {
        match change {
            Change::Submitted { job, count } => {
                self.partition(&job.owner.partition, now).submitted += count
            }
            Change::Started(job) => {
                let (row, partition) = (&job.row, self.partition(&job.owner.partition, now));
                partition.started += 1;
                partition.backfilled += u64::from(row.backfilled);
                partition
                    .wait
                    .add((row.start_time - row.submit_time).max(0) as u64);
                partition
                    .eligible_wait
                    .add((row.start_time - row.eligible_time.max(row.submit_time)).max(0) as u64);
            }
            Change::Ended(end) if !end.repeat => {
                let job = &end.job;
                if end.state != "RESIZING" {
                    let partition = self.partition(&job.owner.partition, now);
                    *entry(&mut partition.ended, end.state) += u64::from(job.tasks);
                    if job.has_started() && !end.inferred {
                        partition.run.add(job.run_seconds(end.time));
                    }
                }
                if job.has_started() {
                    self.charge(job, job.attempt_seconds(end.time) as i64, 0, now);
                }
            }
            _ => {}
        }
    }

    /// Keeps the meters running for the attempts that are open. An end charges its whole attempt.
    pub(super) fn meter_running(&mut self, before: Option<&Job>, after: Option<&Job>, now: i64) {
        for (job, sign) in [(before, -1), (after, 1)] {
            let Some(job) = job.filter(|job| job.progress.stage() == Stage::Started) else {
                continue;
            };
            // Any moment on the attempt's line will do, as long as taking it off uses the same one.
            let moment = job
                .row
                .start_time
                .max(job.row.suspend_time)
                .max(job.progress.resized_at);
            let rate = i64::from(job_state::base(job.row.state) == job_state::RUNNING);
            self.charge(
                job,
                sign * (job.attempt_seconds(moment) as i64 - rate * moment),
                sign * rate,
                now,
            );
        }
    }

    fn charge(&mut self, job: &Job, seconds: i64, rate: i64, now: i64) {
        let accounts = &mut self.partition(&job.owner.partition, now).accounts;
        let account = match accounts.get_mut(&job.owner.account) {
            Some(account) => account,
            None => accounts.entry(job.owner.account.clone()).or_default(),
        };
        let cpus = job.row.allocation.as_ref().map_or(0, |held| held.cpus);
        for (meter, amount) in [
            (&mut account.cpu_seconds, cpus),
            (&mut account.gpu_seconds, job.gpus),
            (
                &mut account.shared_gpu_milliseconds,
                job.progress.shared_milli_gpus,
            ),
        ] {
            meter.base = meter.base.wrapping_add(seconds.wrapping_mul(amount.into()));
            meter.rate += rate * i64::from(amount);
        }
        account.used_at = now;
    }

    /// Fixes the readings that a scrape may have seen, before an event changes the meters of this job.
    pub(super) fn hold_readings(&mut self, job: &Job, now: i64) {
        let partition = self.partitions.get_mut(&*job.owner.partition);
        if let Some(account) =
            partition.and_then(|partition| partition.accounts.get_mut(&job.owner.account))
        {
            for meter in [
                &mut account.cpu_seconds,
                &mut account.gpu_seconds,
                &mut account.shared_gpu_milliseconds,
            ] {
                meter.highest = meter.read(now) as i64;
            }
        }
    }

    pub(super) fn expire(&mut self, now: i64, exists: impl Fn(&str) -> bool) {
        self.partitions
            .retain(|name, partition| exists(name) || now - partition.used_at < EXPIRY_SECONDS);
    }
}

impl AccountCounters {
    /// The GPU time that has been allocated by `time`, with each shard or MPS share as its part of a GPU.
    pub fn gpu_milliseconds(&self, time: i64) -> u64 {
        let whole = self.gpu_seconds.read(time).saturating_mul(1000);
        whole.saturating_add(self.shared_gpu_milliseconds.read(time))
    }

    /// An idle account has no series of its own, but stays in the state: a sum over hidden accounts must not fall.
    pub fn is_idle(&self, now: i64) -> bool {
        self.cpu_seconds.rate == 0 && now - self.used_at >= EXPIRY_SECONDS
    }
}

impl Histogram {
    pub fn add(&mut self, seconds: u64) {
        self.counts.resize(HISTOGRAM_BOUNDS.len() + 1, 0);
        self.counts[HISTOGRAM_BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.sum += seconds;
    }
}

impl Meter {
    /// The reading at the cluster's own time.
    pub fn read(&self, time: i64) -> u64 {
        self.base
            .wrapping_add(self.rate.wrapping_mul(time))
            .max(self.highest) as u64
    }
}

/// `BTreeMap::entry` would allocate a key for every job.
pub(super) fn entry<'a, T: Default>(map: &'a mut BTreeMap<String, T>, key: &str) -> &'a mut T {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), T::default());
    }
    map.get_mut(key).expect("the key was just inserted")
}
