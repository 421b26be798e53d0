//! A cluster's whole state as a series of small messages, and back.

use std::sync::Arc;

use foldhash::HashMap;
use prost::{Message, encoding::message};
use spulse_proto::ingest::{self, Event, JobRow, Request, event::Kind};

use super::{
    Cluster, Counters, Elastic, Scheduling, Starts,
    arrays::{Array, Unseen, template_from},
    elastic::SavedElastic,
    starts::SavedStarts,
};
use crate::model::{
    Factors, Job, Owner, Progress, Waits,
    tasks::{self, TaskSet},
};

const JOBS_PER_CHUNK: usize = 1024;

/// Restoring every chunk in order gives back the state.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Chunk {
    /// Rows that are their own state.
    #[prost(message, repeated, tag = "1")]
    rows: Vec<Event>,
    #[prost(message, repeated, tag = "2")]
    jobs: Vec<SavedJob>,
    #[prost(message, optional, boxed, tag = "3")]
    rest: Option<Box<Rest>>,
    /// One for each of `jobs`.
    #[prost(message, repeated, tag = "4")]
    job_rows: Vec<JobRow>,
    /// Those that no earlier chunk has. Jobs name them by their position in the whole checkpoint.
    #[prost(message, repeated, tag = "5")]
    owners: Vec<ingest::Owner>,
    #[prost(message, repeated, tag = "6")]
    requests: Vec<Request>,
}

const JOB_ROWS_TAG: u32 = 4;

#[derive(Clone, PartialEq, prost::Message)]
struct Rest {
    #[prost(int64, tag = "1")]
    time_ms: i64,
    #[prost(message, required, tag = "2")]
    counters: Counters,
    #[prost(message, required, tag = "3")]
    scheduling: Scheduling,
    #[prost(uint64, repeated, tag = "4")]
    node_seconds: Vec<u64>,
    #[prost(message, repeated, tag = "5")]
    arrays: Vec<SavedArray>,
    #[prost(message, repeated, tag = "6")]
    lost: Vec<Loss>,
    #[prost(message, repeated, tag = "13")]
    starts: Vec<SavedStarts>,
    #[prost(message, required, tag = "14")]
    elastic: SavedElastic,
    #[prost(int64, optional, tag = "15")]
    unconfirmed_since: Option<i64>,
    #[prost(int64, optional, tag = "20")]
    gap_since: Option<i64>,
}

/// All of a job but its row.
#[derive(Clone, PartialEq, prost::Message)]
struct SavedJob {
    #[prost(string, tag = "1")]
    reason: String,
    #[prost(message, required, tag = "2")]
    progress: Progress,
    #[prost(int64, tag = "3")]
    estimated_start: i64,
    #[prost(string, tag = "4")]
    estimated_nodes: String,
    #[prost(message, optional, boxed, tag = "5")]
    factors: Option<Box<Factors>>,
    #[prost(message, required, tag = "6")]
    waits: Waits,
    #[prost(uint32, tag = "7")]
    owner: u32,
    #[prost(uint32, tag = "8")]
    request: u32,
    /// A pending array's tasks. Format 1 has them in the row.
    #[prost(bytes, tag = "20")]
    tasks: Vec<u8>,
}

/// Format 1 wrote each set of tasks as ranges. They are now written by [`tasks::encode`].
#[derive(Clone, PartialEq, prost::Message)]
struct SavedArray {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint32, repeated, tag = "2")]
    known_ranges: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    waiting_ranges: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    missing_ranges: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    doubted_ranges: Vec<u32>,
    #[prost(message, optional, tag = "6")]
    template: Option<SavedJob>,
    #[prost(uint32, tag = "7")]
    records: u32,
    #[prost(message, optional, tag = "8")]
    template_row: Option<JobRow>,
    #[prost(bytes, tag = "9")]
    known: Vec<u8>,
    #[prost(bytes, tag = "10")]
    waiting: Vec<u8>,
    #[prost(bytes, tag = "11")]
    missing: Vec<u8>,
    #[prost(bytes, tag = "12")]
    doubted: Vec<u8>,
    #[prost(bytes, tag = "13")]
    maybe_purged: Vec<u8>,
    #[prost(enumeration = "Unseen", tag = "14")]
    unseen: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Loss {
    #[prost(uint32, tag = "1")]
    job_id: u32,
    #[prost(int64, tag = "2")]
    submit_time: i64,
    #[prost(int64, tag = "3")]
    time: i64,
}

impl Chunk {
    /// A checkpoint without its last chunk was cut short.
    pub fn is_last(&self) -> bool {
        self.rest.is_some()
    }
}

impl Cluster {
    /// The encoded [`Chunk`]s.
    pub fn checkpoint(&self) -> impl Iterator<Item = Vec<u8>> {
        let (mut jobs, mut saver) = (self.jobs.iter(), Some(Saver::default()));
        std::iter::from_fn(move || {
            let mut bytes = Vec::new();
            for job in jobs.by_ref().take(JOBS_PER_CHUNK) {
                // Straight from the table, since copying a row takes longer than encoding it.
                message::encode(JOB_ROWS_TAG, &job.row, &mut bytes);
                let saver = saver.as_mut()?;
                let saved = saver.save(job);
                saver.chunk.jobs.push(saved);
            }
            let chunk = if bytes.is_empty() {
                let mut saver = saver.take()?;
                Chunk {
                    rows: self.plain_rows(),
                    rest: Some(self.rest(&mut saver)),
                    ..saver.chunk
                }
            } else {
                std::mem::take(&mut saver.as_mut()?.chunk)
            };
            chunk.encode_raw(&mut bytes);
            Some(bytes)
        })
    }

    fn plain_rows(&self) -> Vec<Event> {
        std::iter::once(Kind::Cluster((*self.settings).clone()))
            .chain(
                self.nodes
                    .iter()
                    .map(|node| Kind::Node((*node.row).clone())),
            )
            .chain(
                self.partitions
                    .values()
                    .map(|row| Kind::Partition((**row).clone())),
            )
            .chain(
                self.reservations
                    .values()
                    .map(|row| Kind::Reservation((**row).clone())),
            )
            .chain(
                self.licenses
                    .values()
                    .map(|row| Kind::License((**row).clone())),
            )
            .chain(
                self.associations
                    .values()
                    .map(|row| Kind::Association((**row).clone())),
            )
            .chain(self.qos.values().map(|row| Kind::Qos((**row).clone())))
            .map(|kind| Event {
                time_ms: 0,
                kind: Some(kind),
            })
            .collect()
    }

    fn rest(&self, saver: &mut Saver) -> Box<Rest> {
        let arrays = self.jobs.arrays.iter().map(|(id, array)| SavedArray {
            id: *id,
            known: tasks::encode(&array.known.to_bitmap()),
            waiting: tasks::encode(&array.waiting.to_bitmap()),
            missing: tasks::encode(&array.missing),
            doubted: tasks::encode(&array.doubted),
            maybe_purged: tasks::encode(&array.maybe_purged),
            unseen: array.unseen.into(),
            known_ranges: Vec::new(),
            waiting_ranges: Vec::new(),
            missing_ranges: Vec::new(),
            doubted_ranges: Vec::new(),
            template: array.template.as_deref().map(|job| saver.save(job)),
            template_row: array.template.as_ref().map(|job| job.row.clone()),
            records: array.records,
        });
        let lost = self
            .jobs
            .lost
            .iter()
            .map(|(&(job_id, submit_time), &time)| Loss {
                job_id,
                submit_time,
                time,
            });
        Box::new(Rest {
            time_ms: self.time_ms,
            unconfirmed_since: self.unconfirmed_since,
            gap_since: self.gap_since,
            counters: (*self.counters).clone(),
            scheduling: (*self.scheduling).clone(),
            node_seconds: self.nodes.seconds_in_state.to_vec(),
            arrays: arrays.collect(),
            lost: lost.collect(),
            starts: self.starts.save(),
            elastic: self.elastic.save(),
        })
    }
}

/// The chunk under way, and the position of each owner and request so far.
#[derive(Default)]
struct Saver {
    chunk: Chunk,
    owners: HashMap<*const Owner, u32>,
    requests: HashMap<*const Request, u32>,
}

impl Saver {
    fn save(&mut self, job: &Job) -> SavedJob {
        fn position<T>(
            known: &mut HashMap<*const T, u32>,
            shared: &Arc<T>,
            mut add: impl FnMut(),
        ) -> u32 {
            let next = known.len() as u32;
            *known
                .entry(Arc::as_ptr(shared))
                .or_insert_with(|| (add(), next).1)
        }
        let Chunk {
            owners, requests, ..
        } = &mut self.chunk;
        let (estimated_start, estimated_nodes) =
            job.estimate.as_deref().cloned().unwrap_or_default();
        SavedJob {
            reason: job.reason.as_str().into(),
            progress: job.progress,
            waits: job.waits,
            estimated_start,
            estimated_nodes,
            factors: job.factors.clone(),
            tasks: tasks::encode(&job.task_set()),
            owner: position(&mut self.owners, &job.owner, || {
                owners.push(ingest::Owner::clone(&job.owner))
            }),
            request: position(&mut self.requests, &job.request, || {
                requests.push(Request::clone(&job.request))
            }),
        }
    }
}

/// Is given a checkpoint's chunks in order.
#[derive(Default)]
pub struct Restorer {
    pub cluster: Cluster,
    owners: Vec<Arc<Owner>>,
    requests: Vec<Arc<Request>>,
}

impl Restorer {
    /// `None` if a job lacks its row, owner or request, or a set of tasks is damaged.
    pub fn add(&mut self, chunk: Chunk) -> Option<()> {
        (chunk.jobs.len() == chunk.job_rows.len()).then_some(())?;
        self.owners.extend(
            chunk
                .owners
                .into_iter()
                .map(|row| self.cluster.jobs.share_owner(row)),
        );
        self.requests.extend(
            chunk
                .requests
                .into_iter()
                .map(|row| self.cluster.jobs.requests.intern(row)),
        );
        let mut changes = Vec::new();
        for (saved, row) in chunk.jobs.into_iter().zip(chunk.job_rows) {
            let job = self.job(saved, row)?;
            self.cluster.move_shares(None, Some(&job), &mut changes);
            self.cluster.jobs.replace(job.row.job_id, Some(job));
        }
        for row in chunk.rows {
            self.cluster.apply(row, &mut changes);
            changes.clear();
        }
        let Some(rest) = chunk.rest else {
            return Some(());
        };
        for saved in rest.arrays {
            let id = saved.id;
            let array = self.array(saved)?;
            self.cluster.jobs.arrays.insert(id, Arc::new(array));
        }
        let cluster = &mut self.cluster;
        (cluster.time_ms, cluster.unconfirmed_since) = (rest.time_ms, rest.unconfirmed_since);
        cluster.gap_since = rest.gap_since;
        cluster.counters = Arc::new(rest.counters);
        (cluster.starts, cluster.elastic) =
            (Starts::restore(rest.starts), Elastic::restore(rest.elastic));
        cluster.scheduling = Arc::new(rest.scheduling);
        cluster
            .nodes
            .seconds_in_state
            .iter_mut()
            .zip(rest.node_seconds)
            .for_each(|(slot, seconds)| *slot = seconds);
        cluster.jobs.lost = rest
            .lost
            .into_iter()
            .map(|loss| ((loss.job_id, loss.submit_time), loss.time))
            .collect();
        Some(())
    }

    fn job(&self, saved: SavedJob, row: JobRow) -> Option<Arc<Job>> {
        let (owner, request) = (
            self.owners.get(saved.owner as usize)?,
            self.requests.get(saved.request as usize)?,
        );
        let mut job = Job {
            progress: saved.progress,
            waits: saved.waits,
            estimate: (saved.estimated_start > 0)
                .then(|| Box::new((saved.estimated_start, saved.estimated_nodes))),
            factors: saved.factors,
            ..Job::new(
                JobRow {
                    reason: saved.reason,
                    ..row
                },
                owner.clone(),
                request.clone(),
            )
        };
        if !saved.tasks.is_empty() {
            job.list_tasks(TaskSet::from(&tasks::decode(&saved.tasks, &[])?));
        }
        Some(Arc::new(job))
    }

    fn array(&self, saved: SavedArray) -> Option<Array> {
        let unseen = saved.unseen();
        let template = match saved.template.zip(saved.template_row) {
            Some((job, row)) => Some(Arc::new(template_from(&*self.job(job, row)?))),
            None => None,
        };
        Some(Array {
            known: TaskSet::from(&tasks::decode(&saved.known, &saved.known_ranges)?),
            waiting: TaskSet::from(&tasks::decode(&saved.waiting, &saved.waiting_ranges)?),
            missing: tasks::decode(&saved.missing, &saved.missing_ranges)?,
            doubted: tasks::decode(&saved.doubted, &saved.doubted_ranges)?,
            maybe_purged: tasks::decode(&saved.maybe_purged, &[])?,
            unseen,
            template,
            records: saved.records,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::tests::rows::{SWEEP_END, array};

    #[test]
    fn arrays_are_restored_from_the_ranges_of_format_1() {
        let mut cluster = Cluster::default();
        let rows = [array(7, 100, &[1, 10]), array(7, 100, &[3, 4, 7, 10])];
        for kind in rows.clone().map(Kind::Job).into_iter().chain([SWEEP_END]) {
            let event = Event {
                time_ms: 100_000,
                kind: Some(kind),
            };
            cluster.apply(event, &mut Vec::new());
        }

        let mut restorer = Restorer::default();
        for bytes in cluster.checkpoint() {
            let mut chunk = Chunk::decode(&*bytes).unwrap();
            for (job, row) in chunk.jobs.iter_mut().zip(&mut chunk.job_rows) {
                job.tasks.clear();
                row.array = rows[1].array.clone();
            }
            for saved in chunk.rest.iter_mut().flat_map(|rest| &mut rest.arrays) {
                let mut template_row = saved.template_row.take().unwrap();
                template_row.array = rows[1].array.clone();
                *saved = SavedArray {
                    id: 7,
                    known_ranges: vec![1, 10],
                    waiting_ranges: vec![1, 10],
                    missing_ranges: vec![1, 2, 5, 6],
                    doubted_ranges: vec![1, 2, 5, 6],
                    template: saved.template.take(),
                    template_row: Some(template_row),
                    records: 1,
                    ..SavedArray::default()
                };
            }
            restorer.add(chunk).unwrap();
        }
        assert_eq!(restorer.cluster, cluster);
    }
}
