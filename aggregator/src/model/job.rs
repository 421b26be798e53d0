use std::{ops::Deref, sync::Arc};

use roaring::RoaringBitmap;
use spulse_history::{JobNumbers, Numbered};
use spulse_proto::ingest::{self, JobRow, Request};

use super::{
    Name, Waits, gpus, job_state,
    tasks::{self, TaskSet},
};

/// One of Slurm's job records, with what the aggregator has learnt about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// The row without its owner, request and reason, which the fields below hold in less room.
    pub row: JobRow,
    pub owner: Arc<Owner>,
    pub request: Arc<Request>,
    pub reason: Name,
    /// How many jobs the record stands for.
    pub tasks: u32,
    /// Which tasks a pending array stands for. Its row no longer lists them.
    pub listed_tasks: Option<Arc<TaskSet>>,
    /// GPUs and memory of each: held if it has started, else asked for.
    pub gpus: u32,
    pub memory_mib: u64,
    pub progress: Progress,
    pub waits: Waits,
    /// When and where Slurm expects a waiting job to start.
    pub estimate: Option<Box<(i64, String)>>,
    pub factors: Option<Box<Factors>>,
}

/// An owner that many jobs share.
#[derive(Debug, PartialEq, Eq)]
pub struct Owner {
    row: ingest::Owner,
    /// The partitions, joined by commas.
    pub partition: Name,
}

/// How far the current attempt has come, as far as it has been counted.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Progress {
    #[prost(enumeration = "Stage", tag = "1")]
    pub stage: i32,
    /// The resize that began this attempt, or 0.
    #[prost(int64, tag = "2")]
    pub resized_at: i64,
    /// Seconds that the job had run by then.
    #[prost(uint64, tag = "3")]
    pub ran_before: u64,
    /// The row is the end hook's, and no sweep has sent one since.
    #[prost(bool, tag = "4")]
    pub from_hook: bool,
    /// The shards and MPS shares that the attempt is charged for, in thousandths of a GPU. It is kept here because it
    /// depends on the job's node, which may change before the charge is taken off the meters again.
    #[prost(uint32, tag = "9")]
    pub shared_milli_gpus: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Stage {
    Waiting = 0,
    Started = 1,
    Ended = 2,
}

/// The weighted priority factors that sprio shows.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Factors {
    #[prost(uint32, tag = "1")]
    pub age: u32,
    #[prost(uint32, tag = "2")]
    pub association: u32,
    #[prost(uint32, tag = "3")]
    pub fair_share: u32,
    #[prost(uint32, tag = "4")]
    pub job_size: u32,
    #[prost(uint32, tag = "5")]
    pub partition: u32,
    #[prost(uint32, tag = "6")]
    pub qos: u32,
    #[prost(uint32, tag = "7")]
    pub tres: u32,
    #[prost(sint32, tag = "8")]
    pub site: i32,
    #[prost(sint32, tag = "9")]
    pub nice: i32,
}

impl Job {
    /// `row` has given up its owner and request.
    pub fn new(mut row: JobRow, owner: Arc<Owner>, request: Arc<Request>) -> Self {
        let (gres, memory_mib) = match &row.allocation {
            Some(held) => (&held.gres, held.memory_mib),
            None => (&request.gres, request.memory_mib),
        };
        let mut job = Job {
            gpus: gpus(gres),
            memory_mib,
            reason: std::mem::take(&mut row.reason).into(),
            row,
            owner,
            request,
            tasks: 1,
            listed_tasks: None,
            progress: Progress::default(),
            waits: Waits::default(),
            estimate: None,
            factors: None,
        };
        if let Some(listed) = job.row.array.as_deref().and_then(tasks::listed_in) {
            job.list_tasks(listed);
        }
        job
    }

    /// Makes a pending array stand for these tasks.
    pub fn list_tasks(&mut self, tasks: TaskSet) {
        let count = tasks.len() as u32;
        let array = self.row.array.get_or_insert_default();
        array.count = count;
        array.tasks = None;
        array.task_ranges = Vec::new();
        self.tasks = count.max(1);
        self.listed_tasks = Some(Arc::new(tasks));
    }

    /// Whether `row` says nothing new. It is taken apart for the comparison, and put together again.
    pub fn has_row(&self, row: &mut JobRow) -> bool {
        if let Some(array) = &row.array {
            let listed = tasks::listed_in(array);
            if listed.is_none() || listed.as_ref() != self.listed_tasks.as_deref() {
                return false;
            }
            let mut unlisted = row.clone();
            unlisted.array = self.row.array.clone();
            return array.max_running == self.max_running() && self.has_same_fields(&mut unlisted);
        }
        self.has_same_fields(row)
    }

    fn has_same_fields(&self, row: &mut JobRow) -> bool {
        let (owner, request, reason) = (
            row.owner.take(),
            row.request.take(),
            std::mem::take(&mut row.reason),
        );
        let same = *row == self.row
            && reason == self.reason
            && owner.as_deref() == Some(&self.owner.row)
            && request.as_deref() == Some(&self.request);
        (row.owner, row.request, row.reason) = (owner, request, reason);
        same
    }

    /// Reads from each of its cache lines. The result means nothing.
    #[inline]
    pub fn touch(&self) -> usize {
        let row = &self.row;
        (row.state ^ row.cpus ^ self.tasks ^ self.progress.stage as u32) as usize
            ^ row.submit_time as usize
            ^ self.reason.len()
            ^ Arc::as_ptr(&self.owner).addr()
    }

    /// The same for what it points to.
    #[inline]
    pub fn touch_parts(&self) -> usize {
        let (owner, held) = (&self.owner, self.row.allocation.as_deref());
        let texts = [&owner.user, &owner.group, &owner.account, &owner.qos].map(String::as_bytes);
        let texts = texts
            .into_iter()
            .chain([&self.row.name[..]])
            .chain(held.map(|held| held.node_list.as_bytes()));
        texts
            .filter_map(<[u8]>::first)
            .fold(self.request.cpus as usize, |all, byte| {
                all ^ usize::from(*byte)
            })
    }

    /// Whether this is the record that stands for an array's pending tasks.
    pub fn is_pending_array(&self) -> bool {
        self.row.array_job_id != 0 && self.row.array_task_id.is_none()
    }

    /// A copy of the tasks that a pending array stands for, which can take half a megabyte.
    pub fn task_set(&self) -> RoaringBitmap {
        let tasks = self.listed_tasks.as_deref();
        tasks.map(TaskSet::to_bitmap).unwrap_or_default()
    }

    /// Whether this is a pending array, and the task is among those that it stands for.
    pub fn has_task(&self, index: u32) -> bool {
        let tasks = self.listed_tasks.as_deref();
        tasks.is_some_and(|tasks| tasks.contains(index))
    }

    /// The lowest of the tasks that a pending array stands for.
    pub fn first_task(&self) -> Option<u32> {
        self.listed_tasks.as_deref()?.first()
    }

    /// How many of a pending array's tasks may run at once; 0 for no limit.
    fn max_running(&self) -> u32 {
        self.row.array.as_ref().map_or(0, |array| array.max_running)
    }

    pub fn has_started(&self) -> bool {
        self.row.allocation.is_some() && self.row.start_time > 0
    }

    pub fn is_waiting(&self) -> bool {
        job_state::base(self.row.state) == job_state::PENDING
    }

    /// The state that squeue shows.
    pub fn state(&self) -> &'static str {
        job_state::shown(self.row.state)
    }

    /// Seconds that the job has run by `time`, without time suspended, as squeue counts them.
    pub fn run_seconds(&self, time: i64) -> u64 {
        let row = &self.row;
        if !self.has_started() {
            return 0;
        }
        let until = match job_state::base(row.state) {
            job_state::SUSPENDED => row.suspend_time,
            job_state::RUNNING => time,
            _ => time.min(row.end_time),
        };
        let (since, before) = if row.suspend_time > 0 {
            (row.suspend_time, row.ran_seconds_at_suspend)
        } else {
            (row.start_time, 0)
        };
        (until - since + i64::from(before)).max(0) as u64
    }

    /// The part of [`Self::run_seconds`] since the last resize.
    pub fn attempt_seconds(&self, time: i64) -> u64 {
        self.run_seconds(time)
            .saturating_sub(self.progress.ran_before)
    }

    /// The exit code and the signal, one of which is 0.
    pub fn exit(&self) -> (u8, u8) {
        let [signal, code, ..] = self.row.exit_status.to_le_bytes();
        if signal & 0x7f == 0 {
            (code, 0)
        } else {
            (0, signal & 0x7f)
        }
    }

    /// The id as squeue shows it.
    pub fn id(&self) -> String {
        let row = &self.row;
        if let Some(task) = row.array_task_id {
            format!("{}_{task}", row.array_job_id)
        } else if self.is_pending_array() {
            let none = TaskSet::default();
            let tasks = self.listed_tasks.as_deref().unwrap_or(&none);
            format!("{}_[{}]", row.array_job_id, tasks.spell(self.max_running()))
        } else if row.het_job_id != 0 {
            format!("{}+{}", row.het_job_id, row.het_job_offset)
        } else {
            itoa::Buffer::new().format(row.job_id).into()
        }
    }
}

impl From<ingest::Owner> for Owner {
    fn from(row: ingest::Owner) -> Self {
        Owner {
            partition: row.partitions.join(",").into(),
            row,
        }
    }
}

impl Deref for Owner {
    type Target = ingest::Owner;

    fn deref(&self) -> &ingest::Owner {
        &self.row
    }
}

impl Numbered for Job {
    fn numbers(&self) -> JobNumbers {
        let row = &self.row;
        let leader = match (row.array_job_id, row.het_job_id) {
            (0, 0) => row.job_id,
            (0, leader) | (leader, _) => leader,
        };
        JobNumbers {
            own: row.job_id.into(),
            leader: leader.into(),
            array_index: row.array_task_id,
            het_offset: (row.het_job_id != 0).then_some(row.het_job_offset),
        }
    }

    fn has_pending_task(&self, index: u32) -> bool {
        self.has_task(index)
    }
}
