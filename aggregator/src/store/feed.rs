//! What happened to jobs and nodes, kept ready to send so that reading it needs no replay.

use std::sync::Arc;

use anyhow::Result;
use memchr::memmem::Finder;
use prost::{
    Message,
    encoding::{message, uint32},
};
use rocksdb::Direction;
use spulse_proto::v1::Event;

use super::{Position, Store, Table, Transaction, key};
use crate::{
    live::Change,
    model::{Job, JobId, Node, node_flag, tasks},
};

/// The node flags that come and go with jobs, which would drown what matters.
const ROUTINE: u32 = node_flag::COMPLETING | node_flag::PLANNED | node_flag::BLOCKED;

/// For more jobs than this, decoding an entry is quicker than searching it for each.
const FEW_JOBS: usize = 8;

/// What one entry of the log led to.
#[derive(Clone, PartialEq, Message)]
pub struct Feed {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<FeedItem>,
}

/// Encodes a [`Feed`] item by item, and beside it one of only the nodes' items.
#[derive(Default)]
pub struct FeedWriter {
    all: Vec<u8>,
    of_nodes: Vec<u8>,
}

/// An event, without its cluster, and what is needed to select it.
#[derive(Clone, PartialEq, Message)]
pub struct FeedItem {
    #[prost(message, required, tag = "1")]
    pub event: Event,
    #[prost(uint32, tag = "2")]
    pub uid: u32,
    #[prost(string, tag = "3")]
    pub account: String,
    #[prost(uint32, tag = "4")]
    job_id: u32,
    #[prost(uint32, repeated, tag = "5")]
    task_ranges: Vec<u32>,
}

impl FeedWriter {
    /// Adds the change, if people would want to hear of it.
    pub fn push(&mut self, change: &Change, now: i64) {
        let item = match change {
            Change::Submitted { job, .. } => {
                Some(job_item(job, "submitted", job.row.submit_time, "PENDING"))
            }
            Change::Started(job) => Some(job_item(job, "started", job.row.start_time, "RUNNING")),
            Change::Suspended(job) => Some(job_item(
                job,
                "suspended",
                job.row.suspend_time,
                "SUSPENDED",
            )),
            Change::Resumed(job) => Some(job_item(job, "resumed", job.row.suspend_time, "RUNNING")),
            Change::Ended(end) => Some(job_item(&end.job, "ended", end.time, end.state)),
            Change::Node {
                before: None,
                after: Some(node),
            } => Some(node_item(node, "added", now)),
            Change::Node {
                before: Some(node),
                after: None,
            } => Some(node_item(node, "removed", now)),
            Change::Node {
                before: Some(before),
                after: Some(after),
            } if !Arc::ptr_eq(&before.row, &after.row) && condition(before) != condition(after) => {
                Some(node_item(after, "changed", now))
            }
            Change::Node { .. } | Change::Continued(_) | Change::Gap { .. } => None,
        };
        let Some(item) = item else { return };
        let start = self.all.len();
        message::encode(1, &item, &mut self.all);
        if item.event.job.is_empty() {
            self.of_nodes.extend_from_slice(&self.all[start..]);
        }
    }
}

impl FeedItem {
    pub fn is_of_job(&self, wanted: JobId) -> bool {
        match (wanted, self.event.job.parse()) {
            (
                JobId::Whole(id),
                Ok(JobId::Whole(own) | JobId::Task(own, _) | JobId::Component(own, _)),
            ) => id == own || id == self.job_id,
            (JobId::Task(id, task), Ok(JobId::Whole(own))) => {
                id == own && tasks::pairs(&self.task_ranges).any(|range| range.contains(&task))
            }
            (_, own) => own == Ok(wanted),
        }
    }
}

fn condition(node: &Node) -> (bool, u32, &[u8]) {
    (
        node.is_down(),
        node.row.state & !0xf & !ROUTINE,
        &node.row.reason,
    )
}

fn job_item(job: &Job, kind: &str, time: i64, state: &str) -> FeedItem {
    let held = job.row.allocation.as_ref().filter(|_| kind != "submitted");
    let event = Event {
        time,
        kind: kind.into(),
        job: job.id(),
        user: job.owner.user.clone(),
        partition: job.owner.partition.to_string(),
        state: state.into(),
        detail: String::from_utf8_lossy(&job.row.name).into(),
        node_list: held.map(|held| held.node_list.clone()).unwrap_or_default(),
        ..Event::default()
    };
    let task_ranges = job
        .row
        .array
        .as_ref()
        .map(|array| array.task_ranges.clone())
        .unwrap_or_default();
    FeedItem {
        event,
        uid: job.owner.uid,
        account: job.owner.account.clone(),
        job_id: job.row.job_id,
        task_ranges,
    }
}

fn node_item(node: &Node, kind: &str, time: i64) -> FeedItem {
    let event = Event {
        time,
        kind: kind.into(),
        node: node.row.name.clone(),
        user: node.row.reason_user.clone(),
        partition: node.partition.to_string(),
        state: node.status().into(),
        detail: String::from_utf8_lossy(&node.row.reason).into(),
        ..Event::default()
    };
    FeedItem {
        event,
        ..FeedItem::default()
    }
}

impl Transaction<'_> {
    pub fn put_feed(&mut self, cluster: &str, position: Position, feed: &FeedWriter) {
        for (table, bytes) in [(Table::Feed, &feed.all), (Table::NodeFeed, &feed.of_nodes)] {
            if !bytes.is_empty() {
                self.put(table, &key(cluster, &[position]), bytes);
            }
        }
    }
}

impl Store {
    /// With `jobs`, an entry that plainly says nothing of them is given as empty, which spares decoding it.
    pub fn feed_after(
        &self,
        cluster: &str,
        position: Position,
        nodes_only: bool,
        jobs: &[JobId],
    ) -> impl Iterator<Item = Result<(Position, Feed)>> + use<'_> {
        let table = if nodes_only {
            Table::NodeFeed
        } else {
            Table::Feed
        };
        let traces: Vec<_> = jobs
            .iter()
            .filter(|_| jobs.len() <= FEW_JOBS)
            .flat_map(|job| traces(*job))
            .collect();
        self.scan_bytes(
            table,
            cluster,
            &[position.saturating_add(1)],
            Direction::Forward,
        )
        .map(move |entry| {
            let (position, bytes) = entry?;
            let may_matter =
                traces.is_empty() || traces.iter().any(|trace| trace.find(&bytes).is_some());
            Ok((
                position,
                if may_matter {
                    Feed::decode(&*bytes)?
                } else {
                    Feed::default()
                },
            ))
        })
    }
}

/// An encoded item for which [`FeedItem::is_of_job`] holds has one of these: the number in its id, or its own number.
fn traces(job: JobId) -> [Finder<'static>; 2] {
    let (JobId::Whole(number) | JobId::Task(number, _) | JobId::Component(number, _)) = job;
    let mut own = Vec::new();
    uint32::encode(4, &number, &mut own);
    [number.to_string().into_bytes(), own].map(|bytes| Finder::new(&bytes).into_owned())
}
