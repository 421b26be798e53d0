//! The feed: what happened to jobs and nodes, stored so that reading it needs no replay of the log.
//!
//! The messages here are the stored form, apart from the API's so that either can change without the other. Their
//! field numbers must never be reused or given another type.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use memchr::memmem::Finder;
use prost::{
    Message,
    encoding::{message, uint64},
};
use rocksdb::Direction;
use spulse_history::{JobNumbers, Numbered};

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

/// An event, and what is needed to select it.
#[derive(Clone, PartialEq, Message)]
pub struct FeedItem {
    #[prost(message, required, tag = "1")]
    pub event: FeedEvent,
    #[prost(uint32, tag = "2")]
    pub uid: u32,
    #[prost(string, tag = "3")]
    pub account: String,
    #[prost(uint32, tag = "4")]
    job_id: u32,
    /// Format 1's list of an array's tasks, as pairs of first and last.
    #[prost(uint32, repeated, tag = "5")]
    task_ranges: Vec<u32>,
    /// When the job was submitted or last requeued, which tells it from other jobs that have had its id.
    /// Format 1 did not store it.
    #[prost(int64, optional, tag = "6")]
    pub submit_time: Option<i64>,
    /// The tasks of an event that is about several, as [`tasks::encode`] writes them.
    #[prost(bytes, tag = "10")]
    tasks: Vec<u8>,
}

/// Something that happened to a job or a node. The cluster is in the entry's key.
#[derive(Clone, PartialEq, Message)]
pub struct FeedEvent {
    #[prost(int64, tag = "2")]
    pub time: i64,
    /// Such as "submitted" or "ended" for a job, and "added" or "changed" for a node.
    #[prost(string, tag = "3")]
    pub kind: String,
    /// The job's id as squeue shows it. Empty for a node.
    #[prost(string, tag = "4")]
    pub job: String,
    /// The node's name. Empty for a job.
    #[prost(string, tag = "5")]
    pub node: String,
    /// The job's owner, or who set the node's reason.
    #[prost(string, tag = "6")]
    pub user: String,
    /// Several are joined by commas.
    #[prost(string, tag = "7")]
    pub partition: String,
    #[prost(string, tag = "8")]
    pub state: String,
    /// The job's name, or the node's reason.
    #[prost(string, tag = "9")]
    pub detail: String,
    /// The job's nodes, as a host list.
    #[prost(string, tag = "10")]
    pub node_list: String,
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

impl Numbered for FeedItem {
    fn numbers(&self) -> JobNumbers {
        let shown: JobId = self.event.job.parse().unwrap_or_default();
        JobNumbers {
            own: self.job_id.into(),
            leader: shown.number,
            array_index: shown.array_index,
            het_offset: shown.het_offset,
        }
    }

    fn has_pending_task(&self, index: u32) -> bool {
        tasks::decode(&self.tasks, &self.task_ranges).is_some_and(|tasks| tasks.contains(index))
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
    let event = FeedEvent {
        time,
        kind: kind.into(),
        job: job.id(),
        user: job.owner.user.clone(),
        partition: job.owner.partition.to_string(),
        state: state.into(),
        detail: String::from_utf8_lossy(&job.row.name).into(),
        node_list: held.map(|held| held.node_list.clone()).unwrap_or_default(),
        ..FeedEvent::default()
    };
    FeedItem {
        event,
        uid: job.owner.uid,
        account: job.owner.account.clone(),
        job_id: job.row.job_id,
        task_ranges: Vec::new(),
        tasks: tasks::encode(&job.task_set()),
        submit_time: Some(job.row.submit_time),
    }
}

fn node_item(node: &Node, kind: &str, time: i64) -> FeedItem {
    let event = FeedEvent {
        time,
        kind: kind.into(),
        node: node.row.name.clone(),
        user: node.row.reason_user.clone(),
        partition: node.partition.to_string(),
        state: node.status().into(),
        detail: String::from_utf8_lossy(&node.row.reason).into(),
        ..FeedEvent::default()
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

/// Bytes to search an entry for. An item that `job` matches holds the number either in its id's text or as `job_id`.
fn traces(job: JobId) -> [Finder<'static>; 2] {
    let mut as_field = Vec::new();
    uint64::encode(4, &job.number, &mut as_field);
    let as_text = job.number.to_string().into_bytes();
    [as_text, as_field].map(|bytes| Finder::new(&bytes).into_owned())
}
