//! The samples that time series are made of.

use anyhow::Result;
use prost::Message;
use rocksdb::Direction;

use super::{Store, Table, Transaction, key};
use crate::series::{FINE_SECONDS, Sample};

impl Transaction<'_> {
    /// Also thins the hours that have grown old since the sample before.
    pub fn put_sample(&mut self, cluster: &str, before: &Sample, sample: &Sample) {
        self.put(
            Table::Series,
            &key(cluster, &[sample.time as u64]),
            &sample.encode_to_vec(),
        );
        let old_hour = |time: i64| (time - FINE_SECONDS).max(0) as u64 / 3600;
        // After a long pause, the hours past the last sample hold nothing to thin.
        for hour in
            old_hour(before.time)..old_hour(sample.time).min((before.time as u64).div_ceil(3600))
        {
            // The hour's first sample stays. Thinning only saves room, so a read that fails may skip it.
            let end = (hour + 1) * 3600;
            let first = self
                .store
                .sample_from(cluster, hour as i64 * 3600)
                .ok()
                .flatten();
            if let Some(next) = first
                .map(|first| first.time as u64 + 1)
                .filter(|next| *next < end)
            {
                self.batch.delete_range_cf(
                    self.store.cf(Table::Series),
                    key(cluster, &[next]),
                    key(cluster, &[end]),
                );
            }
        }
    }
}

impl Store {
    /// The last sample up to a time.
    pub fn sample_at(&self, cluster: &str, time: i64) -> Result<Option<Sample>> {
        self.sample(cluster, time, Direction::Reverse)
    }

    /// The first sample from a time on.
    pub fn sample_from(&self, cluster: &str, time: i64) -> Result<Option<Sample>> {
        self.sample(cluster, time, Direction::Forward)
    }

    fn sample(&self, cluster: &str, time: i64, direction: Direction) -> Result<Option<Sample>> {
        let found = self
            .scan(Table::Series, cluster, &[time.max(0) as u64], direction)
            .next();
        Ok(found.transpose()?.map(|(_, sample)| sample))
    }
}
