//! Rows as the plugin would send them.

use spulse_proto::ingest::{
    Allocation, Gone, JobRow, Mark, NodeRow, NodeShare, Owner, PendingArray, Request, event::Kind,
    gone,
};

use crate::model::job_state;

pub const SNAPSHOT_BEGIN: Kind = Kind::SnapshotBegin(Mark {});
pub const SNAPSHOT_END: Kind = Kind::SnapshotEnd(Mark {});
pub const SWEEP_END: Kind = Kind::SweepEnd(Mark {});

/// A job that asks for two CPUs.
pub fn pending(job_id: u32, submit_time: i64) -> JobRow {
    let owner = Owner {
        uid: 7,
        user: "ann".into(),
        account: "lab".into(),
        partitions: vec!["main".into()],
        ..Owner::default()
    };
    JobRow {
        job_id,
        submit_time,
        eligible_time: submit_time,
        reason: "Priority".into(),
        cpus: 2,
        nodes: 1,
        owner: Some(Box::new(owner)),
        request: Some(Box::new(Request {
            cpus: 2,
            nodes: 1,
            ..Request::default()
        })),
        ..JobRow::default()
    }
}

/// Its tasks are listed as format 1 listed them, in pairs of first and last.
pub fn array(job_id: u32, submit_time: i64, task_ranges: &[u32]) -> JobRow {
    let array = Some(Box::new(PendingArray {
        task_ranges: task_ranges.into(),
        ..PendingArray::default()
    }));
    JobRow {
        array_job_id: job_id,
        array,
        ..pending(job_id, submit_time)
    }
}

pub fn task(job_id: u32, array_job_id: u32, index: u32, submit_time: i64) -> JobRow {
    JobRow {
        array_job_id,
        array_task_id: Some(index),
        ..pending(job_id, submit_time)
    }
}

/// On the node `n1`, with a limit of an hour.
pub fn running(row: &JobRow, start_time: i64) -> JobRow {
    sized(
        &JobRow {
            state: job_state::RUNNING,
            start_time,
            end_time: start_time + 3600,
            ..row.clone()
        },
        row.cpus,
    )
}

pub fn sized(row: &JobRow, cpus: u32) -> JobRow {
    let shares = vec![NodeShare {
        node: "n1".into(),
        cpus,
        memory_mib: 100,
        cores: Vec::new(),
    }];
    let held = Allocation {
        cpus,
        nodes: 1,
        memory_mib: 100,
        node_list: "n1".into(),
        shares,
        ..Allocation::default()
    };
    JobRow {
        cpus,
        allocation: Some(Box::new(held)),
        ..row.clone()
    }
}

pub fn ended(row: &JobRow, state: u32, end_time: i64) -> JobRow {
    let mut row = JobRow {
        state,
        end_time,
        ..row.clone()
    };
    row.allocation
        .iter_mut()
        .for_each(|held| held.shares.clear());
    row
}

pub fn requeued(row: &JobRow, submit_time: i64) -> JobRow {
    let fresh = JobRow {
        restart_count: row.restart_count + 1,
        ..pending(row.job_id, submit_time)
    };
    JobRow {
        array_job_id: row.array_job_id,
        array_task_id: row.array_task_id,
        ..fresh
    }
}

/// Four CPUs, with jobs on it as far as slurmctld is concerned.
pub fn node(name: &str) -> NodeRow {
    let (state_word, mixed_state_word) = ("allocated".into(), "mixed".into());
    NodeRow {
        name: name.into(),
        state: 3,
        state_word,
        mixed_state_word,
        cpus: 4,
        effective_cpus: 4,
        memory_mib: 1000,
        ..NodeRow::default()
    }
}

pub fn job_gone(id: u32) -> Kind {
    Kind::Gone(Gone {
        row: Some(gone::Row::JobId(id)),
    })
}
