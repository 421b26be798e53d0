//! What running jobs are using now, against what they hold.

use std::collections::BTreeMap;

use spulse_proto::ingest::sender::Role;

use crate::{
    model::{Owner, job_state, usage::SILENT_MS},
    query::Sight,
    store::SenderRecord,
};

/// Over the jobs that nodes have reported on, so that use and allocation can be compared.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub cpus_held: f64,
    pub cpus_busy: f64,
    pub memory_bytes: f64,
    /// Over the jobs whose GPUs report.
    pub gpus: Option<(f64, f64)>,
}

impl Load {
    pub fn add(&mut self, other: &Load) {
        self.cpus_held += other.cpus_held;
        self.cpus_busy += other.cpus_busy;
        self.memory_bytes += other.memory_bytes;
        self.gpus = self
            .gpus
            .into_iter()
            .chain(other.gpus)
            .reduce(|a, b| (a.0 + b.0, a.1 + b.1));
    }
}

impl Sight {
    /// Each job's load, and its owner where a controller tells. Nothing is kept of the past.
    pub fn loads(&self) -> Vec<(Option<&Owner>, Load)> {
        let is_recent = |heard_ms: i64| (self.time * 1000 - heard_ms).abs() < SILENT_MS;
        // A step can outlast its job, and the id may have gone to someone else's since.
        let is_of_holder = |job_id: u32, uid: u32| {
            self.state
                .jobs
                .get(job_id)
                .is_none_or(|job| job.owner.uid == uid)
        };
        let steps: Vec<_> = self
            .latest
            .steps
            .iter()
            .filter(|((job_id, ..), step)| {
                is_recent(step.heard_ms) && is_of_holder(*job_id, step.uid)
            })
            .collect();
        let jobs = steps
            .chunk_by(|(a, _), (b, _)| a.0 == b.0)
            .filter_map(|steps| {
                let job = self.state.jobs.get(steps[0].0.0);
                let counts = match job {
                    Some(job) => job.has_started() && !job_state::is_finished(job.row.state),
                    None => self.freshness.stale,
                };
                let sum = |loads: &mut dyn Iterator<Item = f32>| {
                    loads.map(f64::from).reduce(|a, b| a + b)
                };
                let by_node: BTreeMap<_, _> = steps
                    .iter()
                    .map(|((_, node, _), step)| (node, f64::from(step.job_cpus)))
                    .collect();
                let gpus_busy = sum(&mut steps.iter().filter_map(|(_, step)| step.gpu_load));
                let load = Load {
                    cpus_held: job.map_or(by_node.values().sum(), |job| job.row.cpus.into()),
                    cpus_busy: sum(&mut steps.iter().filter_map(|(_, step)| step.cpu_load))
                        .filter(|_| counts)?,
                    memory_bytes: steps.iter().map(|(_, step)| step.memory_bytes as f64).sum(),
                    gpus: job
                        .zip(gpus_busy)
                        .map(|(job, busy)| (job.gpus.into(), busy)),
                };
                Some((job.map(|job| &*job.owner), load))
            });
        jobs.filter(|(owner, _)| {
            owner.is_none_or(|owner| self.access.jobs.counts(owner.uid, &owner.account))
        })
        .collect()
    }

    /// The nodes whose plugin has been heard from lately, by name.
    pub fn reporting_nodes(&self) -> BTreeMap<&str, &SenderRecord> {
        let mut senders: Vec<_> = self.latest.senders(Role::Node).collect();
        senders.retain(|sender| sender.silence_ms(self.time * 1000) < SILENT_MS);
        senders.sort_by_key(|sender| sender.heartbeat_ms);
        senders
            .into_iter()
            .map(|sender| (&*sender.sender.host, sender))
            .collect()
    }
}
