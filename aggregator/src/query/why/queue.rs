//! What holds up each partition.

use std::sync::Arc;

use spulse_proto::v1::{
    Blockage, ExplainQueueRequest, ExplainQueueResponse, NotedJob, PartitionDiagnosis,
};

use crate::{
    explain::{Head, PartitionQueue},
    limit::require_caller,
    model::{
        Job,
        words::{count, span},
    },
    query::{Query, Result, Sight, Viewer, freshness, internal, jobs::check_length, matches},
    store::Store,
};

const NOTED_JOBS: usize = 5;

impl Query {
    pub fn explain_queue(
        &self,
        viewer: &Viewer,
        request: ExplainQueueRequest,
    ) -> Result<ExplainQueueResponse> {
        check_length(&[&request.partitions])?;
        let sights = self.sights(viewer, request.scope.as_ref())?;
        sights
            .iter()
            .try_for_each(|sight| sight.access.partitions.require())?;
        super::require_partitions(&sights, &request.partitions)?;
        let mut partitions = Vec::new();
        for sight in &sights {
            for (name, queue) in sight.diagnose().partitions {
                require_caller()?;
                if matches(&request.partitions, name) {
                    partitions.push(
                        sight
                            .diagnosis(name, &queue, &self.store)
                            .map_err(internal)?,
                    );
                }
            }
        }
        Ok(ExplainQueueResponse {
            partitions,
            freshness: freshness(&sights),
        })
    }
}

impl Sight {
    fn diagnosis(
        &self,
        name: &str,
        queue: &PartitionQueue,
        store: &Store,
    ) -> anyhow::Result<PartitionDiagnosis> {
        let state = self
            .state
            .partitions
            .get(name)
            .map_or("UP", |row| &row.state);
        let verdict = match () {
            () if queue.pending == 0 => "empty",
            () if state == "DOWN" || state == "INACTIVE" => "stopped",
            () if queue.head.is_some() => "blocked",
            () if queue.contended => "full",
            () if queue.ready > 0 => "flowing",
            () => "waiting",
        };
        let noted = |jobs: &[&Arc<Job>], note: &dyn Fn(&Job) -> String| {
            let shown = jobs.iter().filter(|job| self.shows(job)).take(NOTED_JOBS);
            shown
                .map(|job| NotedJob {
                    job: Some(self.brief_job(job)),
                    note: note(job),
                })
                .collect()
        };
        let head = queue.head.as_ref().filter(|_| verdict == "blocked");
        let mut diagnosis = PartitionDiagnosis {
            cluster: self.name.to_string(),
            partition: name.into(),
            verdict: verdict.into(),
            findings: Vec::new(),
            pending_jobs: queue.pending,
            ready_jobs: queue.ready,
            longest_wait_seconds: queue.longest_wait(self.known_time()),
            blockage: head
                .map(|head| self.blockage(name, head, queue.idle.held, store))
                .transpose()?,
            idle: Some(queue.idle),
            never_jobs: PartitionQueue::tasks(&queue.never),
            never: noted(&queue.never, &|job| {
                self.inquire(job, |inquiry| inquiry.why_never())
            }),
            overtaken_jobs: PartitionQueue::tasks(&queue.overtaken),
            overtaken: noted(&queue.overtaken, &|job| {
                let overtakers = self.inquire(job, |inquiry| inquiry.overtakers(name));
                let ready = span(self.known_time() - job.eligible_since());
                format!(
                    "It has been ready for {ready}, and at least {overtakers} later jobs have started."
                )
            }),
        };
        diagnosis.findings = findings(&diagnosis, state, self.known_time());
        Ok(diagnosis)
    }

    fn blockage(
        &self,
        partition: &str,
        head: &Head,
        held: u64,
        store: &Store,
    ) -> anyhow::Result<Blockage> {
        let (since, now) = (head.job.waits.since, self.known_time());
        // Between samples their own sum holds, and before the first and after the last, today's level.
        let first = store
            .sample_from(&self.name, since + 1)?
            .filter(|sample| sample.time <= self.time);
        let seconds = match first.zip(store.sample_at(&self.name, self.time)?) {
            Some((first, last)) => {
                let edges =
                    (first.state_time - since).max(0) + (now - last.state_time.max(since)).max(0);
                last.rise(&first, "cpus_held", partition) + held as f64 * edges as f64
            }
            None => held as f64 * (now - since).max(0) as f64,
        };
        Ok(Blockage {
            job: self.shows(head.job).then(|| self.job(head.job)),
            since_time: since,
            cpu_hours: seconds / 3600.0,
            nodes: head.nodes,
            passed_by: self.inquire(head.job, |inquiry| inquiry.overtakers(partition)),
        })
    }
}

fn findings(diagnosis: &PartitionDiagnosis, state: &str, now: i64) -> Vec<String> {
    let (pending, ready) = (count(diagnosis.pending_jobs, "job"), diagnosis.ready_jobs);
    let idle = diagnosis.idle.unwrap_or_default();
    let mut found = Vec::new();
    if let Some(blockage) = &diagnosis.blockage {
        let job = blockage.job.as_ref().map_or("A job".into(), |job| {
            format!(
                "Job {} ({}, {} on {})",
                job.id,
                job.user,
                count(job.cpus, "CPU"),
                count(job.nodes, "node")
            )
        });
        let (waited, held, cost) = (
            span(now - blockage.since_time),
            count(idle.held, "CPU"),
            blockage.cpu_hours,
        );
        found.push(format!(
            "{job} has been first in line for {waited}, with {held} held idle. That has cost {cost:.2} CPU-hours."
        ));
        found.push(match blockage.passed_by {
            0 => "No later job has overtaken it.".into(),
            passed => format!("It has been overtaken by {}.", count(passed, "later job")),
        });
    }
    found.push(match &*diagnosis.verdict {
        "empty" => "No job waits.".into(),
        "stopped" => format!("It is {state}, with {pending} waiting."),
        "waiting" => format!("Waiting: {pending}, each held, dependent or at a limit."),
        _ => {
            let longest = span(diagnosis.longest_wait_seconds as i64);
            format!("Waiting: {pending}, {ready} of them ready to start, the oldest for {longest}.")
        }
    });
    if diagnosis.never_jobs > 0 {
        found.push(format!(
            "{} can never run as asked.",
            count(diagnosis.never_jobs, "job")
        ));
    }
    if diagnosis.overtaken_jobs > 0 {
        let overtaken = count(diagnosis.overtaken_jobs, "job");
        found.push(format!(
            "Ten or more later jobs have overtaken {overtaken}."
        ));
    }
    let mut causes = Vec::new();
    for (cause, cpus) in idle.parts().into_iter().filter(|(_, cpus)| *cpus > 0) {
        let words = match cause {
            "held_elsewhere" => "held for another partition".into(),
            cause => cause.replace('_', " ").replace("gpus", "GPUs"),
        };
        causes.push(format!("{cpus} {words}"));
    }
    if !causes.is_empty() {
        found.push(format!("Idle CPUs: {}.", causes.join(", ")));
    }
    found
}
