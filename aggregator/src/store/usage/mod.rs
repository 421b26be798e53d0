//! Steps as their nodes reported them, kept apart from the jobs, and the list of jobs whose history is behind them.

mod join;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::Result;
use prost::Message;
use rocksdb::{Direction, IteratorMode, ReadOptions};
use spulse_proto::ingest::{StepUsage, step_usage::State};

use super::{Store, Table, Transaction, key};

const DELETIONS_PER_COMMIT: usize = 10_000;

fn step_key(cluster: &str, step: &StepUsage, over: bool) -> Vec<u8> {
    let numbers = key(
        cluster,
        &[
            step.job_id.into(),
            step.start_ms as u64,
            step.step_id.into(),
        ],
    );
    [&numbers, step.node.as_bytes(), &[0, over.into()]].concat()
}

impl Transaction<'_> {
    /// A step's last report has a key of its own, so that an earlier one that arrives late can't replace it.
    pub fn put_step(&mut self, cluster: &str, step: &StepUsage) {
        let over = step.state() != State::Running;
        self.put(
            Table::Steps,
            &step_key(cluster, step, over),
            &step.encode_to_vec(),
        );
        if over {
            self.batch
                .delete_cf(self.store.cf(Table::Steps), step_key(cluster, step, false));
        }
    }

    /// Has the job's usage joined to its history soon. `now_ms` keeps this apart from a request that is being served.
    pub fn ask_to_join(&mut self, cluster: &str, job_id: u32, now_ms: i64) {
        self.put(
            Table::Unjoined,
            &key(cluster, &[job_id.into(), now_ms as u64]),
            &[],
        );
    }
}

impl Store {
    /// The steps of all jobs that have had this id, oldest first.
    pub fn steps(&self, cluster: &str, job_id: u32) -> Result<Vec<StepUsage>> {
        let (prefix, mut options) = (key(cluster, &[job_id.into()]), ReadOptions::default());
        options.set_iterate_range(rocksdb::PrefixRange(prefix));
        let mut steps = Vec::<StepUsage>::new();
        for entry in self
            .db
            .iterator_cf_opt(self.cf(Table::Steps), options, IteratorMode::Start)
        {
            let step = StepUsage::decode(&*entry?.1)?;
            steps.pop_if(|last| {
                (last.start_ms, last.step_id, &last.node)
                    == (step.start_ms, step.step_id, &step.node)
            });
            steps.push(step);
        }
        Ok(steps)
    }

    /// Forgets the steps that were last heard of before that time. Their jobs keep the totals, so the steps of a job
    /// that has yet to be joined stay.
    pub fn expire_steps(&self, cluster: &str, before_ms: i64) -> Result<()> {
        let unjoined: BTreeSet<u64> = self
            .scan_bytes(Table::Unjoined, cluster, &[], Direction::Forward)
            .map(|request| Ok(request?.0))
            .collect::<Result<_>>()?;
        let mut transaction = self.transaction();
        let mut highest_id = None;
        for entry in self.scan::<StepUsage>(Table::Steps, cluster, &[], Direction::Forward) {
            let (job_id, step) = entry?;
            if step.time_ms < before_ms && !unjoined.contains(&job_id) {
                transaction.batch.delete_cf(
                    self.cf(Table::Steps),
                    step_key(cluster, &step, step.state() != State::Running),
                );
                highest_id = Some(job_id);
            }
            if transaction.batch.len() >= DELETIONS_PER_COMMIT {
                let full = std::mem::replace(&mut transaction, self.transaction());
                full.commit_without_room(false)?;
            }
        }
        transaction.commit_without_room(false)?;
        if let Some(job_id) = highest_id {
            let (from, to) = (key(cluster, &[]), key(cluster, &[job_id + 1]));
            self.reclaim(Table::Steps, &from, &to);
        }
        Ok(())
    }
}
