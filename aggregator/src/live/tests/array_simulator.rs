//! A model of slurmctld's arrays, and of a plugin that may drop events. It knows what truly became of every task.
//!
//! Unlike `simulator`, whose arrays are listed as format 1 listed them, it sends differences as today's plugin does.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use roaring::RoaringBitmap;
use spulse_proto::ingest::{
    ClusterRow, Event, Gap, JobRow, PendingArray, SubmittedTasks, TasksLeft, event::Kind,
    pending_array::Tasks,
};

use super::rows::*;
use crate::model::{
    job_state::{self, CANCELLED, COMPLETED, PENDING, RUNNING},
    tasks,
};

/// The tasks that an array is submitted with, and the step that Slurm notes for them.
const SHAPES: [(&[u32], u32); 4] = [
    (&[1, 2, 3, 4, 5, 6], 1),
    (&[0, 40_000, 80_000, 120_000], 40_000),
    (&[2, 3, 11, 70_000, 70_001], 1),
    (&[7], 1),
];

/// The numbers pick a record, a shape or some tasks.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Submit(usize),
    StartTask(usize),
    CompleteTask(usize),
    /// Cancels the pending tasks that the mask picks, as `scancel 1_[2,5]` does.
    CancelTasks(usize, u8),
    /// Cancels all pending tasks, as `scancel 1` does.
    CancelRecord(usize),
    /// Time passes, and Slurm purges what is old enough.
    Wait,
    Sweep,
    /// A sweep that reads the pending records after it has looked for new ones.
    RacingSweep,
    Snapshot,
    Keep(Keep),
}

/// What the plugin's spool has room for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Keep {
    #[default]
    Everything,
    Ends,
    Nothing,
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pick = || 0..64usize;
    let step = prop_oneof![
        3 => pick().prop_map(Step::Submit),
        8 => pick().prop_map(Step::StartTask),
        8 => pick().prop_map(Step::CompleteTask),
        2 => (pick(), any::<u8>()).prop_map(|(record, mask)| Step::CancelTasks(record, mask)),
        1 => pick().prop_map(|record| Step::CancelTasks(record, u8::MAX)),
        1 => pick().prop_map(Step::CancelRecord),
        4 => Just(Step::Wait),
        3 => Just(Step::Sweep),
        2 => Just(Step::RacingSweep),
        1 => Just(Step::Snapshot),
        2 => Just(Step::Keep(Keep::Everything)),
        1 => Just(Step::Keep(Keep::Ends)),
        1 => Just(Step::Keep(Keep::Nothing)),
    ];
    prop::collection::vec(step, 1..120)
}

#[derive(Default)]
pub struct ArraySimulation {
    pub events: Vec<Event>,
    /// Each task is its array's id and its index.
    pub ran: BTreeSet<(u32, u32)>,
    pub cancelled: BTreeSet<(u32, u32)>,
    time: i64,
    min_job_age: u32,
    last_id: u32,
    records: BTreeMap<u32, JobRow>,
    /// Slurm's bitmap for each pending record.
    pending: BTreeMap<u32, RoaringBitmap>,
    sent_records: BTreeMap<u32, JobRow>,
    sent_tasks: BTreeMap<u32, RoaringBitmap>,
    /// The records that the last sweep missed, which the next will find.
    missed: BTreeSet<u32>,
    keep: Keep,
    untold_gap_since: Option<i64>,
    needs_repair: bool,
}

impl ArraySimulation {
    /// Takes the steps, then ends every task that is left.
    pub fn run(steps: &[Step], min_job_age: u32) -> Self {
        let mut slurm = ArraySimulation {
            time: 1000,
            min_job_age,
            ..ArraySimulation::default()
        };
        slurm.step(Step::Snapshot);
        for step in steps {
            slurm.step(*step);
        }
        slurm.step(Step::Keep(Keep::Everything));
        for _ in 0..slurm.records.len() {
            slurm.step(Step::CancelRecord(0));
            slurm.step(Step::CompleteTask(0));
        }
        slurm.step(Step::Sweep);
        slurm.step(Step::Sweep);
        slurm
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Submit(shape) => self.submit(SHAPES[shape % SHAPES.len()]),
            Step::StartTask(pick) => {
                if let Some(row) = self.pick(PENDING, pick) {
                    self.start_task(row);
                }
            }
            Step::CompleteTask(pick) => {
                if let Some(row) = self.pick(RUNNING, pick) {
                    self.end(ended(&row, COMPLETED, self.time));
                }
            }
            Step::CancelTasks(pick, mask) => {
                if let Some(row) = self.pick(PENDING, pick) {
                    self.cancel_tasks(row, mask);
                }
            }
            Step::CancelRecord(pick) => {
                if let Some(row) = self.pick(PENDING, pick) {
                    let id = row.job_id;
                    let tasks = self.pending[&id].iter().map(|task| (id, task));
                    self.cancelled.extend(tasks);
                    self.end(ended(&row, CANCELLED, self.time));
                }
            }
            Step::Wait => self.wait(),
            Step::Sweep => self.sweep(false, SWEEP_END),
            Step::RacingSweep => self.sweep(true, SWEEP_END),
            Step::Snapshot => self.snapshot(),
            Step::Keep(keep) => {
                self.keep = keep;
                if keep == Keep::Everything && std::mem::take(&mut self.needs_repair) {
                    self.snapshot();
                }
            }
        }
    }

    fn pick(&self, state: u32, pick: usize) -> Option<JobRow> {
        let rows = self.records.values().filter(|row| row.state == state);
        rows.cycle().nth(pick).cloned()
    }

    fn submit(&mut self, (indexes, step): (&[u32], u32)) {
        self.last_id += 1;
        let id = self.last_id;
        let submitted = SubmittedTasks {
            count: indexes.len() as u32,
            first: indexes[0],
            last: indexes[indexes.len() - 1],
            step,
        };
        let row = JobRow {
            submitted_tasks: Some(Box::new(submitted)),
            ..array(id, self.time, &[])
        };
        self.set_pending(row, RoaringBitmap::from_iter(indexes));
    }

    fn set_pending(&mut self, mut row: JobRow, tasks: RoaringBitmap) {
        row.array = Some(Box::new(PendingArray {
            count: tasks.len() as u32,
            ..PendingArray::default()
        }));
        self.pending.insert(row.job_id, tasks);
        self.records.insert(row.job_id, row);
    }

    fn start_task(&mut self, row: JobRow) {
        let id = row.job_id;
        let mut tasks = self.pending.remove(&id).unwrap();
        let index = tasks.min().unwrap();
        tasks.remove(index);
        self.ran.insert((id, index));
        let mut started = running(&task(id, id, index, row.submit_time), self.time);
        if tasks.is_empty() {
            started.submitted_tasks = row.submitted_tasks;
        } else {
            self.set_pending(row, tasks);
            self.last_id += 1;
            started.job_id = self.last_id;
        }
        self.records.insert(started.job_id, started);
    }

    fn cancel_tasks(&mut self, row: JobRow, mask: u8) {
        let id = row.job_id;
        let mut remaining = RoaringBitmap::new();
        for (place, task) in self.pending[&id].iter().enumerate() {
            if mask >> place & 1 == 1 {
                self.cancelled.insert((id, task));
            } else {
                remaining.insert(task);
            }
        }
        if !remaining.is_empty() {
            return self.set_pending(row, remaining);
        }
        // The hook sees the count but an empty bitmap, and afterwards the count is 0 too.
        let row = ended(&row, CANCELLED, self.time);
        self.end(row.clone());
        self.set_pending(row, remaining);
    }

    /// The hook's row lists no tasks, as for a large array.
    fn end(&mut self, row: JobRow) {
        self.sent_records.insert(row.job_id, JobRow::default());
        self.records.insert(row.job_id, row.clone());
        self.send(Kind::JobEnd(row));
    }

    fn wait(&mut self) {
        self.time += 10;
        let old = self.time - i64::from(self.min_job_age);
        let is_due = |row: &JobRow| job_state::is_finished(row.state) && row.end_time <= old;
        // An array's own record stays until its other records have gone.
        let kept = self.records.values().filter(|row| !is_due(row));
        let arrays_in_use: BTreeSet<_> = kept.map(|row| row.array_job_id).collect();
        self.records
            .retain(|id, row| !is_due(row) || arrays_in_use.contains(id));
    }

    fn snapshot(&mut self) {
        self.sent_records.clear();
        self.sent_tasks.clear();
        self.send(SNAPSHOT_BEGIN);
        self.send(Kind::Cluster(ClusterRow {
            min_job_age_seconds: self.min_job_age,
            ..ClusterRow::default()
        }));
        self.sweep(false, SNAPSHOT_END);
    }

    fn sweep(&mut self, racing: bool, mark: Kind) {
        let missed_before = std::mem::take(&mut self.missed);
        for (id, row) in self.records.clone() {
            let is_new_task = id != row.array_job_id && !self.sent_records.contains_key(&id);
            if racing && is_new_task && !missed_before.contains(&id) {
                self.missed.insert(id);
            } else if self.sent_records.insert(id, row.clone()).as_ref() != Some(&row) {
                let row = self.with_tasks(row);
                self.send(Kind::Job(row));
            }
        }
        let ids: Vec<u32> = self.sent_records.keys().copied().collect();
        for id in ids {
            if !self.records.contains_key(&id) {
                self.sent_records.remove(&id);
                self.send(job_gone(id));
            }
        }
        self.send(mark);
    }

    fn with_tasks(&mut self, mut row: JobRow) -> JobRow {
        let Some(array) = &mut row.array else {
            return row;
        };
        let now = &self.pending[&row.job_id];
        let before = self.sent_tasks.insert(row.job_id, now.clone());
        array.tasks = Some(match before.filter(|_| row.state == PENDING) {
            None => Tasks::All(tasks::encode(now)),
            Some(before) => {
                let below = now.min().unwrap();
                let mut others = before - now;
                others.remove_range(..below);
                let others = tasks::encode(&others);
                Tasks::Left(TasksLeft { below, others })
            }
        });
        row
    }

    fn send(&mut self, kind: Kind) {
        let time_ms = self.time * 1000;
        let is_end = match &kind {
            Kind::Job(row) | Kind::JobEnd(row) => job_state::is_finished(row.state),
            _ => false,
        };
        if self.keep == Keep::Nothing || self.keep == Keep::Ends && !is_end {
            self.untold_gap_since.get_or_insert(time_ms);
            self.needs_repair = true;
            return;
        }
        let gap = self.untold_gap_since.take().map(|since_ms| {
            Kind::Gap(Gap {
                since_ms,
                only_ends: false,
            })
        });
        for kind in gap.into_iter().chain([kind]) {
            let kind = Some(kind);
            self.events.push(Event { time_ms, kind });
        }
    }
}
