//! The latest starts in each partition, by size: how long such jobs wait, and which jobs they overtook.

use std::{collections::VecDeque, sync::Arc};

use imbl::OrdMap;

use crate::model::{Job, Name};

/// Of each partition and size.
const KEPT: usize = 128;
const KEPT_SECONDS: i64 = 7 * 86_400;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Starts(OrdMap<(Name, Size), Arc<VecDeque<Start>>>);

/// Jobs of 1, 2, 3 to 4, 5 to 8 … CPUs, with or without GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(u32);

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Start {
    #[prost(int64, tag = "1")]
    pub time: i64,
    #[prost(int64, tag = "2")]
    submit_time: i64,
    #[prost(uint32, tag = "3")]
    number: u32,
    /// From eligibility.
    #[prost(uint32, tag = "4")]
    pub wait_seconds: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct SavedStarts {
    #[prost(string, tag = "1")]
    partition: String,
    #[prost(uint32, tag = "2")]
    size: u32,
    #[prost(message, repeated, tag = "3")]
    starts: Vec<Start>,
}

/// A place in the order of arrival. Ids tell jobs of one second apart, and an array's tasks share theirs.
pub type Arrival = (i64, u32);

/// Whatever is submitted after this has come later than the job.
pub fn arrival(job: &Job) -> Arrival {
    (
        job.eligible_since(),
        if job.eligible_since() == job.row.submit_time {
            number(job)
        } else {
            u32::MAX
        },
    )
}

fn number(job: &Job) -> u32 {
    if job.row.array_job_id == 0 {
        job.row.job_id
    } else {
        job.row.array_job_id
    }
}

impl Start {
    pub fn arrival(&self) -> Arrival {
        (self.submit_time, self.number)
    }
}

impl Size {
    pub fn of(job: &Job) -> Self {
        let doublings = u64::from(job.request.cpus).next_power_of_two().ilog2();
        Size(doublings * 2 + u32::from(job.gpus > 0))
    }

    /// As in `5 to 8 CPUs with GPUs`.
    pub fn words(self) -> String {
        let cpus = match 1u64 << (self.0 / 2) {
            1 => "1 CPU".into(),
            2 => "2 CPUs".into(),
            most => format!("{} to {most} CPUs", most / 2 + 1),
        };
        if self.0 % 2 == 1 {
            cpus + " with GPUs"
        } else {
            cpus
        }
    }
}

impl Starts {
    pub fn in_partition(&self, partition: &str) -> impl Iterator<Item = &Start> + Clone + use<'_> {
        let name = Name::new(partition);
        let sizes: Vec<_> = self
            .0
            .range((name.clone(), Size(0))..=(name, Size(u32::MAX)))
            .collect();
        sizes.into_iter().flat_map(|(_, starts)| starts.iter())
    }

    pub fn like(&self, partition: &str, size: Size) -> impl Iterator<Item = &Start> + use<'_> {
        self.0
            .get(&(Name::new(partition), size))
            .into_iter()
            .flat_map(|starts| starts.iter())
    }

    pub(super) fn add(&mut self, job: &Job) {
        let starts = Arc::make_mut(
            self.0
                .entry((job.owner.partition.clone(), Size::of(job)))
                .or_default(),
        );
        if starts.len() == KEPT {
            starts.pop_front();
        }
        let (time, submit_time) = (job.row.start_time, job.row.submit_time);
        let wait_seconds = (time - job.eligible_since()).clamp(0, u32::MAX.into()) as u32;
        starts.push_back(Start {
            time,
            submit_time,
            number: number(job),
            wait_seconds,
        });
    }

    pub(super) fn expire(&mut self, now: i64) {
        let recent = std::mem::take(&mut self.0)
            .into_iter()
            .filter_map(|(key, mut starts)| {
                Arc::make_mut(&mut starts).retain(|start| now - start.time < KEPT_SECONDS);
                (!starts.is_empty()).then_some((key, starts))
            });
        self.0 = recent.collect();
    }

    pub(super) fn save(&self) -> Vec<SavedStarts> {
        let saved = self
            .0
            .iter()
            .map(|((partition, size), starts)| SavedStarts {
                partition: partition.to_string(),
                size: size.0,
                starts: starts.iter().copied().collect(),
            });
        saved.collect()
    }

    pub(super) fn restore(saved: Vec<SavedStarts>) -> Self {
        let rows = saved.into_iter().map(|row| {
            (
                (Name::new(row.partition), Size(row.size)),
                VecDeque::from(row.starts),
            )
        });
        Starts(rows.collect())
    }
}
