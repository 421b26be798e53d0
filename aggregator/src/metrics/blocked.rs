//! What holds up each partition.

use super::Exposition;
use crate::explain::PartitionQueue;

pub(super) fn partitions(out: &mut Exposition) {
    out.topic("A blocked queue");
    let diagnoses: Vec<_> = out
        .scrapes
        .iter()
        .map(|scrape| scrape.sight.diagnose())
        .collect();
    let mut each_partition = |name: &str, help, figure: fn(&PartitionQueue, i64) -> u64| {
        out.gauge(
            &format!("slurm_partition_{name}"),
            &["partition"],
            help,
            |scrape, series| {
                for (name, queue) in &diagnoses[series.index].partitions {
                    series.put(&[name], figure(queue, scrape.sight.known_time()));
                }
            },
        );
    };
    each_partition(
        "blocked",
        "1 while CPUs are held idle for the job that is first in line.",
        |queue, _| queue.head.is_some().into(),
    );
    each_partition(
        "blocked_seconds",
        "How long that job has waited for resources; 0 if there is none.",
        |queue, now| {
            queue
                .head
                .as_ref()
                .map_or(0, |head| (now - head.job.waits.since).max(0) as u64)
        },
    );
    each_partition(
        "jobs_ready",
        "Waiting jobs that no hold, dependency or limit keeps back.",
        |queue, _| queue.ready,
    );
    each_partition(
        "longest_wait_seconds",
        "The longest time that such a job has been eligible.",
        |queue, now| queue.longest_wait(now),
    );
    each_partition(
        "jobs_unrunnable",
        "Waiting jobs that can never run as asked.",
        |queue, _| PartitionQueue::tasks(&queue.never),
    );
    each_partition(
        "jobs_overtaken",
        "Ready jobs that ten or more later ones have overtaken.",
        |queue, _| PartitionQueue::tasks(&queue.overtaken),
    );

    let help = "Idle CPUs by cause: held (for a waiting job), held_elsewhere (for a job of another partition), stranded_by_memory, stranded_by_gpus, reserved or unwanted.";
    out.gauge(
        "slurm_partition_idle_cpus",
        &["partition", "cause"],
        help,
        |_, series| {
            for (name, queue) in &diagnoses[series.index].partitions {
                queue
                    .idle
                    .parts()
                    .into_iter()
                    .for_each(|(cause, cpus)| series.put(&[name, cause], cpus));
            }
        },
    );
    out.gauge(
        "slurm_idle_cpus",
        &["cause"],
        "The same for the cluster, where a node counts once.",
        |_, series| {
            diagnoses[series.index]
                .idle
                .parts()
                .into_iter()
                .filter(|(cause, _)| *cause != "held_elsewhere")
                .for_each(|(cause, cpus)| series.put(&[cause], cpus));
        },
    );
}
