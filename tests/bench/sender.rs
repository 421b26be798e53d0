//! A synthetic controller with a long queue that churns.

use std::time::{SystemTime, UNIX_EPOCH};

use spulse_proto::ingest::{
    Allocation, Batch, ClusterRow, Event, Gone, JobRow, Mark, NodeRow, NodeShare, Owner,
    PartitionRow, Request, Sender, Slurmdbd, event::Kind, gone, ingest_client::IngestClient,
    sender::Role, slurmdbd,
};
use spulse_tests::{Sandbox, measure::scaled};

const EVENTS_PER_BATCH: usize = 1024;
/// Jobs that start, and as many that end, in a second of the cluster's time.
const JOBS_PER_SECOND: u32 = 50;

pub struct Size {
    pub pending: u32,
    pub nodes: u32,
    pub users: u32,
    pub churn: u32,
    /// The cluster's time when job 0 is submitted.
    epoch: i64,
}

impl Size {
    pub fn new(scale: f64) -> Self {
        let [pending, nodes, users, churn] =
            [100_000, 10_000, 2000, 250_000].map(|size| scaled(size, scale) as u32);
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs() as i64;
        Size {
            pending,
            nodes,
            users,
            churn,
            epoch: now - i64::from((pending + churn) / JOBS_PER_SECOND) - 60,
        }
    }

    /// The first snapshot, and all that follows it.
    pub fn batches(&self) -> [Vec<Batch>; 2] {
        let snapshot = batches(1, self.snapshot());
        let churning = batches(1 + count(&snapshot), self.churning());
        [snapshot, churning]
    }

    fn snapshot(&self) -> impl Iterator<Item = Event> {
        let partition = |index| {
            Kind::Partition(PartitionRow {
                name: format!("p{index}"),
                ..PartitionRow::default()
            })
        };
        let node = |index: u32| {
            Kind::Node(NodeRow {
                name: format!("node{index}"),
                state: 3,
                state_word: "allocated".into(),
                mixed_state_word: "mixed".into(),
                partitions: vec![format!("p{}", index % 8)],
                cpus: 64,
                effective_cpus: 64,
                memory_mib: 256_000,
                ..NodeRow::default()
            })
        };
        [
            Kind::SnapshotBegin(Mark {}),
            Kind::Cluster(ClusterRow {
                min_job_age_seconds: 300,
                slurmdbd: Some(Slurmdbd {
                    kind: slurmdbd::Kind::Absent.into(),
                    ..Slurmdbd::default()
                }),
                ..ClusterRow::default()
            }),
        ]
        .into_iter()
        .chain((0..8).map(partition))
        .chain((0..self.nodes).map(node))
        .chain((1..=self.pending).map(|id| Kind::Job(self.pending(id))))
        .chain([Kind::SnapshotEnd(Mark {})])
        .map(|kind| self.event(self.pending, kind))
    }

    /// For each job that is submitted, the oldest starts, and the one that started a round of the nodes ago ends.
    fn churning(&self) -> impl Iterator<Item = Event> {
        (1..=self.churn).flat_map(move |id| {
            let mut kinds = vec![
                Kind::Job(self.pending(id + self.pending)),
                Kind::Job(self.running(id)),
            ];
            if let Some(old @ 1..) = id.checked_sub(self.nodes) {
                let mut end = JobRow {
                    state: 3,
                    end_time: self.time(id + self.pending),
                    ..self.running(old)
                };
                end.allocation
                    .iter_mut()
                    .for_each(|held| held.shares.clear());
                let gone = Kind::Gone(Gone {
                    row: Some(gone::Row::JobId(old)),
                });
                kinds.extend([Kind::JobEnd(end.clone()), Kind::Job(end), gone]);
            }
            kinds
                .into_iter()
                .map(move |kind| self.event(id + self.pending, kind))
        })
    }

    fn pending(&self, id: u32) -> JobRow {
        let (uid, cpus) = (id.wrapping_mul(2_654_435_761) % self.users, 1 << (id % 6));
        let owner = Owner {
            uid,
            user: format!("user{uid}"),
            account: format!("account{}", uid / 10),
            qos: "normal".into(),
            partitions: vec![format!("p{}", (uid + id % 2) % 8)],
            ..Owner::default()
        };
        let time_limit_minutes = Some(60 * (1 + id % 48));
        let request = Request {
            cpus,
            nodes: 1,
            memory_mib: u64::from(cpus) * 2000,
            time_limit_minutes,
            ..Request::default()
        };
        JobRow {
            job_id: id,
            reason: "Priority".into(),
            priority: u32::MAX - id,
            name: format!("simulation-{}", id % 977).into(),
            owner: Some(owner.into()),
            request: Some(request.into()),
            submit_time: self.time(id),
            eligible_time: self.time(id),
            cpus,
            nodes: 1,
            ..JobRow::default()
        }
    }

    fn running(&self, id: u32) -> JobRow {
        let (row, node, start_time) = (
            self.pending(id),
            format!("node{}", id % self.nodes),
            self.time(id + self.pending),
        );
        let (cpus, memory_mib) = (row.cpus, u64::from(row.cpus) * 2000);
        let shares = vec![NodeShare {
            node: node.clone(),
            cpus,
            memory_mib,
            cores: Vec::new(),
        }];
        let held = Allocation {
            cpus,
            nodes: 1,
            memory_mib,
            node_list: node,
            shares,
            ..Allocation::default()
        };
        JobRow {
            state: 1,
            reason: "None".into(),
            start_time,
            end_time: start_time + 3600,
            allocation: Some(held.into()),
            ..row
        }
    }

    /// When this job is submitted.
    pub fn time(&self, id: u32) -> i64 {
        self.epoch + i64::from(id / JOBS_PER_SECOND)
    }

    fn event(&self, id: u32, kind: Kind) -> Event {
        Event {
            time_ms: self.time(id) * 1000,
            kind: Some(kind),
        }
    }
}

pub fn count(batches: &[Batch]) -> u64 {
    batches.iter().map(|batch| batch.events.len() as u64).sum()
}

fn batches(mut first_number: u64, mut events: impl Iterator<Item = Event>) -> Vec<Batch> {
    let sender = Sender {
        cluster: "bench".into(),
        host: "controller".into(),
        role: Role::Controller.into(),
        id: 1,
    };
    let batch = || {
        let events = Batch::pack(&Vec::from_iter(events.by_ref().take(EVENTS_PER_BATCH)));
        let batch = Batch {
            sender: Some(sender.clone()),
            first_number,
            events,
            health: None,
        };
        first_number += EVENTS_PER_BATCH as u64;
        Some(batch).filter(|batch| !batch.events.is_empty())
    };
    std::iter::from_fn(batch).collect()
}

/// Returns once every batch is acknowledged.
pub fn send(sandbox: &Sandbox, batches: Vec<Batch>) {
    let count = batches.len();
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            let mut client = IngestClient::connect(sandbox.server()).await.unwrap();
            let mut acks = client
                .send(tokio_stream::iter(batches))
                .await
                .unwrap()
                .into_inner();
            for _ in 0..count {
                acks.message()
                    .await
                    .unwrap()
                    .expect("every batch is acknowledged");
            }
        });
}
