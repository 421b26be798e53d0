//! Reduces what a controller sends to what changes the state, so that the log holds only differences and can be
//! replayed without knowing about snapshots.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashSet;
use spulse_proto::ingest::{Event, Gone, event::Kind, gone::Row};

use super::Cluster;
use crate::model::Node;

/// How long after Slurm must have forgotten an ended job its row is dropped, if no sweep has mentioned it.
const SWEEP_MARGIN_SECONDS: i64 = 600;

/// Nothing here is stored: a restart breaks the connection, and a new one opens with a new snapshot.
#[derive(Default)]
pub struct Reconciler {
    /// The rows that the open snapshot has mentioned.
    mentioned: Option<HashSet<Row>>,
    has_had_snapshot: bool,
    /// When the hook reported which job. A spool that is nearly full keeps only ends, and nothing removes their rows.
    hook_rows: VecDeque<(i64, u32)>,
}

impl Reconciler {
    /// Appends to `out` the events that bring `cluster` up to date with `event`: often itself, or none.
    pub fn differences(&mut self, cluster: &Cluster, mut event: Event, out: &mut Vec<Event>) {
        let time_ms = event.time_ms;
        let gone = |row| Event {
            time_ms,
            kind: Some(Kind::Gone(Gone { row: Some(row) })),
        };
        out.extend(
            self.forgotten_by_slurm(cluster)
                .map(|id| gone(Row::JobId(id))),
        );
        let Some(kind) = &mut event.kind else { return };
        if let Some(mentioned) = &mut self.mentioned {
            mentioned.extend(row_of(kind));
        }
        let unchanged = match kind {
            Kind::SnapshotBegin(_) => {
                (self.mentioned, self.has_had_snapshot) = (Some(HashSet::default()), true);
                true
            }
            Kind::SnapshotEnd(_) => {
                let Some(mentioned) = self.mentioned.take() else {
                    return;
                };
                out.extend(
                    rows(cluster)
                        .filter(|row| !mentioned.contains(row))
                        .map(gone),
                );
                false
            }
            // A snapshot's own end mark stands for the sweep in it.
            Kind::SweepEnd(_) => self.in_snapshot() || !cluster.has_missing_tasks(),
            Kind::ClockSetBack(_) => false,
            Kind::Gap(gap) if gap.only_ends => !cluster.has_missing_tasks(),
            Kind::Gap(_) => {
                // The end of a snapshot that lacks rows would remove them.
                self.mentioned = None;
                false
            }
            Kind::Job(row) => cluster
                .jobs
                .get(row.job_id)
                .is_some_and(|job| !job.progress.from_hook && job.has_row(row)),
            Kind::JobEnd(row) => {
                if cluster.settings.min_job_age_seconds > 0 {
                    self.hook_rows.push_back((time_ms / 1000, row.job_id));
                }
                false
            }
            Kind::Node(row) if Node::is_future(row) => {
                out.extend(
                    cluster
                        .nodes
                        .get(&row.name)
                        .map(|_| gone(Row::Node(row.name.clone()))),
                );
                true
            }
            Kind::Node(row) => same(cluster.nodes.get(&row.name).map(|node| &node.row), row),
            Kind::Cluster(row) => same(Some(&cluster.settings), row),
            Kind::Partition(row) => same(cluster.partitions.get(&*row.name), row),
            Kind::Reservation(row) => same(cluster.reservations.get(&*row.name), row),
            Kind::License(row) => same(cluster.licenses.get(&*row.name), row),
            Kind::Association(row) => same(cluster.associations.get(&row.id), row),
            Kind::Qos(row) => same(cluster.qos.get(&*row.name), row),
            Kind::Statistics(statistics) => {
                cluster.scheduling.keep_differences(statistics);
                false
            }
            Kind::Gone(Gone {
                row: Some(Row::Node(name)),
            }) => cluster.nodes.get(name).is_none(),
            Kind::StepUsage(_) | Kind::Notice(_) => true,
            Kind::Gone(_) | Kind::Reasons(_) | Kind::Priorities(_) | Kind::Estimates(_) => false,
        };
        if !unchanged {
            out.push(event);
        }
    }

    /// Whether any snapshot has begun.
    pub fn has_had_snapshot(&self) -> bool {
        self.has_had_snapshot
    }

    /// Whether a snapshot has begun and not ended.
    pub fn in_snapshot(&self) -> bool {
        self.mentioned.is_some()
    }

    fn forgotten_by_slurm(&mut self, cluster: &Cluster) -> impl Iterator<Item = u32> {
        let before =
            cluster.time() - i64::from(cluster.settings.min_job_age_seconds) - SWEEP_MARGIN_SECONDS;
        std::iter::from_fn(move || {
            self.hook_rows.front().filter(|(time, _)| *time < before)?;
            self.hook_rows.pop_front()
        })
        .map(|(_, id)| id)
        .filter(move |id| {
            cluster
                .jobs
                .get(*id)
                .is_some_and(|job| job.progress.from_hook && job.row.end_time < before)
        })
    }
}

fn same<T: PartialEq>(old: Option<&Arc<T>>, new: &T) -> bool {
    old.is_some_and(|old| **old == *new)
}

fn row_of(kind: &Kind) -> Option<Row> {
    Some(match kind {
        Kind::Job(row) | Kind::JobEnd(row) => Row::JobId(row.job_id),
        Kind::Node(row) => Row::Node(row.name.clone()),
        Kind::Partition(row) => Row::Partition(row.name.clone()),
        Kind::Reservation(row) => Row::Reservation(row.name.clone()),
        Kind::License(row) => Row::License(row.name.clone()),
        Kind::Association(row) => Row::AssociationId(row.id),
        Kind::Qos(row) => Row::Qos(row.name.clone()),
        _ => return None,
    })
}

fn rows(cluster: &Cluster) -> impl Iterator<Item = Row> {
    (cluster.jobs.iter().map(|job| Row::JobId(job.row.job_id)))
        .chain(
            cluster
                .nodes
                .iter()
                .map(|node| Row::Node(node.row.name.clone())),
        )
        .chain(
            cluster
                .partitions
                .keys()
                .map(|name| Row::Partition(name.to_string())),
        )
        .chain(
            cluster
                .reservations
                .keys()
                .map(|name| Row::Reservation(name.to_string())),
        )
        .chain(
            cluster
                .licenses
                .keys()
                .map(|name| Row::License(name.to_string())),
        )
        .chain(
            cluster
                .associations
                .keys()
                .map(|id| Row::AssociationId(*id)),
        )
        .chain(cluster.qos.keys().map(|name| Row::Qos(name.to_string())))
}
