//! Brings steps' usage into the history, where reports read it.
//!
//! The usage becomes a record from [`Source::Node`] with its attempt's key, which the history merges like any other.
//! Where no attempt is known, the steps make one of their own, and that gives way when the real one arrives.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rocksdb::{IteratorMode, ReadOptions};
use spulse_history::{self as history, Attempt, Batch, Source};
use spulse_proto::ingest::StepUsage;

use crate::{
    live::Cluster,
    model::{
        now_ms,
        usage::{self, Span},
    },
    store::{Store, Table, Transaction, key},
};

const JOBS_PER_JOIN: usize = 20_000;

struct Join<'a> {
    cluster: &'a str,
    /// The controller's jobs, if one is reporting.
    live: Option<&'a Cluster>,
    transaction: Transaction<'a>,
    /// Attempts that were made of steps, and that no longer stand.
    stale: Batch,
    now_ms: i64,
}

impl Store {
    /// Serves a cluster's requests to join, and returns whether more are waiting.
    pub fn join_usage(
        &self,
        cluster: &str,
        live: impl FnOnce() -> Option<Cluster>,
    ) -> Result<bool> {
        let (prefix, mut options) = (key(cluster, &[]), ReadOptions::default());
        options.set_iterate_range(rocksdb::PrefixRange(prefix.clone()));
        let (mut ids, mut served) = (BTreeSet::new(), self.transaction());
        let mut requests =
            self.db
                .iterator_cf_opt(self.cf(Table::Unjoined), options, IteratorMode::Start);
        for request in requests.by_ref().take(JOBS_PER_JOIN) {
            let (request, _) = request?;
            ids.extend(
                request[prefix.len()..]
                    .first_chunk()
                    .map(|id| u64::from_be_bytes(*id) as u32),
            );
            served.batch.delete_cf(self.cf(Table::Unjoined), request);
        }
        if !ids.is_empty() {
            self.history()
                .write(|| self.join(cluster, ids, live().as_ref()))?;
            served.commit(false)?;
        }
        Ok(requests.next().is_some())
    }

    /// The jobs of an import that nodes may have reported, by cluster.
    pub(in crate::store) fn reported_among(
        &self,
        batch: &Batch,
    ) -> Result<BTreeMap<String, BTreeSet<u32>>> {
        let mut jobs = BTreeMap::new();
        for record in self
            .clusters()?
            .into_iter()
            .filter(|record| record.steps_since_ms > 0)
        {
            let is_late =
                |attempt: &Attempt| attempt.end_time >= record.steps_since_ms / 1000 - 300;
            let attempts = batch
                .attempts()
                .filter(|attempt| attempt.cluster == record.name && is_late(attempt));
            let ids: BTreeSet<_> = attempts
                .filter_map(|attempt| attempt.raw_id.or(attempt.job_id.try_into().ok()))
                .collect();
            jobs.extend((!ids.is_empty()).then_some((record.name, ids)));
        }
        Ok(jobs)
    }

    /// The same, after the import. The caller has the history's turn.
    pub(in crate::store) fn join_imported(
        &self,
        jobs: BTreeMap<String, BTreeSet<u32>>,
    ) -> Result<()> {
        for (cluster, mut ids) in jobs {
            // A log may name a task only by its array, and then the nodes' own attempts tell its number.
            let known = history::attempts_numbered(&self.history(), &cluster, &ids)?;
            ids.extend(known.attempts().filter_map(|attempt| attempt.raw_id));
            self.join(&cluster, ids, Some(&Cluster::default()))?;
        }
        Ok(())
    }

    fn join(&self, cluster: &str, ids: BTreeSet<u32>, live: Option<&Cluster>) -> Result<()> {
        let mut steps = BTreeMap::new();
        for &id in &ids {
            steps.insert(id, self.steps(cluster, id)?);
        }
        let task = |step: &StepUsage| Some((step.array_job_id, step.array_task_id?));
        let arrays = steps
            .values()
            .flatten()
            .filter_map(task)
            .map(|(array, _)| array);
        let known = history::attempts_numbered(
            &self.history(),
            cluster,
            &ids.iter().copied().chain(arrays).collect(),
        )?;
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for attempt in known.attempts() {
            let name = attempt
                .raw_id
                .map_or((attempt.job_id, attempt.array_index), |id| {
                    (id.into(), None)
                });
            by_name.entry(name).or_default().push(attempt);
        }

        let mut join = Join {
            cluster,
            live,
            transaction: self.transaction(),
            stale: Batch::default(),
            now_ms: now_ms(),
        };
        for (&id, steps) in &steps {
            let named = |name| by_name.get(&name).into_iter().flatten().copied();
            let own = named((id.into(), None)).filter(|attempt| attempt.source == Source::Node);
            let tasks = own.filter_map(|attempt| Some((attempt.job_id, attempt.array_index?)));
            let tasks = tasks.chain(
                steps
                    .iter()
                    .filter_map(task)
                    .map(|(array, index)| (array.into(), index)),
            );
            let names: BTreeSet<_> = tasks
                .map(|(array, index)| (array, Some(index)))
                .chain([(id.into(), None)])
                .collect();
            join.job(id, steps, names.into_iter().flat_map(named).collect());
        }
        // Adding comes first: a crash in between is mended by the request, which is still there.
        join.transaction.commit(false)?;
        if !join.stale.is_empty() {
            history::remove_from_nodes(&self.history(), cluster, &join.stale)?;
        }
        Ok(())
    }
}

impl Join<'_> {
    fn job(&mut self, id: u32, steps: &[StepUsage], known: Vec<Attempt>) {
        let (own, real): (Vec<_>, Vec<_>) = known
            .into_iter()
            .partition(|attempt| attempt.source == Source::Node);
        let now = self.now_ms / 1000;
        let mut spans: Vec<_> = real
            .iter()
            .map(|attempt| Span::of_attempt(attempt, now))
            .collect();
        // An attempt that has not ended keeps its steps from the others. Its end will ask for another join.
        let in_queue = self.live.and_then(|live| live.jobs.get(id));
        let unfinished = in_queue.and_then(|job| Span::of_unfinished(job, &spans, now));
        // The history may be ahead of the live state, and nodes ahead of both.
        let last = real.iter().max_by_key(|attempt| attempt.start_time);
        let expected = last
            .filter(|last| last.followed)
            .map(|last| Span::of_attempt(last, now).next(now));
        spans.extend(unfinished.or(expected));

        let (parts, strays) = usage::assign(steps, &spans);
        for (attempt, parts) in real.iter().zip(&parts) {
            let nodes = usage::node_list(parts);
            usage::attempt(self.cluster, parts, &nodes, self.now_ms)
                .into_iter()
                .for_each(|of_steps| self.add(attempt, of_steps));
        }

        let mut standing = Vec::new();
        if self.live.is_none() || !own.is_empty() {
            let runs = usage::runs(&strays);
            for (index, run) in runs.iter().enumerate() {
                let nodes = usage::node_list(run);
                let Some(attempt) = usage::attempt(self.cluster, run, &nodes, self.now_ms) else {
                    continue;
                };
                let is_same_job = |other: usize| {
                    runs.get(other)
                        .is_some_and(|other| other[0].0.uid == run[0].0.uid)
                };
                let (continues, followed) =
                    (is_same_job(index.wrapping_sub(1)), is_same_job(index + 1));
                standing.push(attempt.start_time);
                self.transaction.put_attempt(&Attempt {
                    continues,
                    followed,
                    ..attempt
                });
            }
        }
        for attempt in own {
            let (start, end) = (attempt.start_time.unwrap_or(0), attempt.end_time);
            let has_steps = steps
                .iter()
                .any(|step| step.start_ms / 1000 <= end && step.time_ms / 1000 >= start);
            // Its steps may have expired, and then it is all that is left of them.
            let is_heir = |real: &&Attempt| {
                let span = Span::of_attempt(real, now);
                let same_owner = attempt
                    .uid
                    .is_some_and(|uid| span.is_owned_by(attempt.user, uid));
                same_owner && real.start_time <= Some(end) && real.end_time >= start
            };
            let heir = real.iter().find(is_heir).filter(|_| !has_steps);
            heir.into_iter().for_each(|real| self.add(real, attempt));
            let stands =
                attempt.key().submit_time == start && standing.contains(&attempt.start_time);
            if !stands && (has_steps || heir.is_some()) {
                self.stale.push(&attempt).ok();
            }
        }
    }

    /// The record takes only the key from the attempt, so that undoing an import leaves nothing of it.
    fn add(&mut self, attempt: &Attempt, of_steps: Attempt) {
        let record = Attempt {
            job_id: attempt.job_id,
            array_index: attempt.array_index,
            submit_time: attempt.submit_time,
            start_time: attempt.start_time,
            // The better known end wins a merge, with everything else of its record.
            ending: attempt.ending.min(of_steps.ending),
            ..of_steps
        };
        // A part changes nothing beside a log's higher figures, but undoing that import must bring it back.
        if attempt.merge(record) != *attempt || record.measures_part_of(attempt) {
            self.transaction.put_attempt(&record);
        }
    }
}
