//! A small model of slurmctld with the plugin in it, which knows the true totals of what it sends.

use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};
use spulse_proto::ingest::{Event, JobRow, event::Kind};

use super::rows::*;
use crate::model::job_state::{self, CANCELLED, COMPLETED, REQUEUE, RESIZING, RUNNING, SUSPENDED};

#[derive(Default)]
pub struct Simulation {
    pub events: Vec<Event>,
    pub submitted: u64,
    pub started: u64,
    pub ended: u64,
    pub cpu_seconds: u64,
    time: i64,
    last_id: u32,
    records: BTreeMap<u32, JobRow>,
    sent: BTreeMap<u32, JobRow>,
}

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2027),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Each step is an action and the job to do it to.
pub fn steps() -> impl Strategy<Value = Vec<(u8, usize)>> {
    prop::collection::vec((0..16u8, 0..64usize), 1..150)
}

impl Simulation {
    /// Takes the steps, then cancels what is left.
    pub fn run(steps: &[(u8, usize)]) -> Self {
        let mut slurm = Simulation {
            time: 1000,
            ..Simulation::default()
        };
        slurm.sweep(true);
        steps
            .iter()
            .for_each(|&(action, pick)| slurm.step(action, pick));
        for pick in 0..slurm.records.len() {
            slurm.step(5, pick);
        }
        slurm.sweep(false);
        slurm.sweep(false);
        slurm
    }

    fn step(&mut self, action: u8, pick: usize) {
        let now = self.time;
        let picked = self
            .records
            .values()
            .nth(pick % self.records.len().max(1))
            .cloned();
        let row = match (action, picked) {
            (0 | 1, _) => {
                self.submitted += 1;
                pending(self.new_id(), now)
            }
            (2, _) => {
                self.submitted += 4;
                array(self.new_id(), now, &[1, 4])
            }
            (12 | 13, _) => return self.pass(1 + pick as i64 % 3),
            // A silence long enough to be a gap.
            (11, _) if pick < 8 => return self.pass(100),
            (14, _) => return self.sweep(false),
            (15, _) => return self.sweep(true),
            (_, Some(row)) if job_state::is_finished(row.state) => {
                // Slurm keeps an array's first record to the last.
                if action == 11 && row.array_job_id == 0 {
                    self.records.remove(&row.job_id);
                }
                return;
            }
            (_, Some(row)) if row.array.is_some() => self.step_array(action, row),
            (_, Some(row)) => self.step_job(action, row),
            _ => return,
        };
        self.records.insert(row.job_id, row);
    }

    fn step_job(&mut self, action: u8, row: JobRow) -> JobRow {
        let now = self.time;
        let ran = row.ran_seconds_at_suspend + (now - row.start_time.max(row.suspend_time)) as u32;
        match (action, row.state) {
            // Slurm makes a requeued job wait.
            (3 | 4, job_state::PENDING) if row.restart_count == 0 || now > row.submit_time => {
                self.started += 1;
                running(&row, now)
            }
            (5 | 6, state) => {
                let end_time = if state == SUSPENDED {
                    row.suspend_time
                } else {
                    now
                };
                self.hook(
                    ended(
                        &row,
                        if state == RUNNING {
                            COMPLETED
                        } else {
                            CANCELLED
                        },
                        end_time,
                    ),
                    1,
                )
            }
            (7, RUNNING) => requeued(&self.hook(ended(&row, REQUEUE, now), 1), now),
            (8, RUNNING) => JobRow {
                state: SUSPENDED,
                suspend_time: now,
                ran_seconds_at_suspend: ran,
                ..row
            },
            (8 | 9, SUSPENDED) => JobRow {
                state: RUNNING,
                suspend_time: now,
                ..row
            },
            (10, RUNNING) if row.cpus > 1 => {
                let row = JobRow {
                    resize_time: now,
                    ..row
                };
                self.hook(ended(&row, RUNNING | RESIZING, row.end_time), 0);
                sized(&row, 1)
            }
            _ => row,
        }
    }

    fn step_array(&mut self, action: u8, row: JobRow) -> JobRow {
        let (id, ranges) = (row.job_id, &row.array.as_ref().unwrap().task_ranges);
        let (first, last) = (ranges[0], ranges[1]);
        match action {
            3 | 4 | 6 => {
                self.started += 1;
                if first == last {
                    return running(&task(id, id, first, row.submit_time), self.time);
                }
                self.records
                    .insert(id, array(id, row.submit_time, &[first + 1, last]));
                running(&task(self.new_id(), id, first, row.submit_time), self.time)
            }
            5 => self.hook(ended(&row, CANCELLED, self.time), (last - first + 1).into()),
            // Cancelling a task calls no hook, so nothing can tell of one that no sweep had seen.
            7 if first < last && self.sent.contains_key(&id) => {
                self.ended += 1;
                array(id, row.submit_time, &[first, last - 1])
            }
            _ => row,
        }
    }

    fn hook(&mut self, row: JobRow, ends: u64) -> JobRow {
        self.ended += ends;
        self.sent.insert(row.job_id, JobRow::default());
        self.send(Kind::JobEnd(row.clone()));
        row
    }

    fn sweep(&mut self, snapshot: bool) {
        let sent = std::mem::replace(&mut self.sent, self.records.clone());
        let changed = self
            .records
            .values()
            .filter(|row| snapshot || sent.get(&row.job_id) != Some(row));
        let rows: Vec<_> = changed.cloned().map(Kind::Job).collect();
        let gone = sent
            .keys()
            .filter(|id| !self.records.contains_key(id))
            .map(|id| job_gone(*id));
        let events = match snapshot {
            true => [
                vec![SNAPSHOT_BEGIN, Kind::Node(node("n1"))],
                rows,
                vec![SNAPSHOT_END],
            ]
            .concat(),
            false => [rows, gone.collect(), vec![SWEEP_END]].concat(),
        };
        events.into_iter().for_each(|kind| self.send(kind));
    }

    fn pass(&mut self, seconds: i64) {
        let cpus: u32 = self
            .records
            .values()
            .filter(|row| row.state == RUNNING)
            .map(|row| row.cpus)
            .sum();
        self.cpu_seconds += u64::from(cpus) * seconds as u64;
        self.time += seconds;
    }

    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn send(&mut self, kind: Kind) {
        self.events.push(Event {
            time_ms: self.time * 1000,
            kind: Some(kind),
        });
    }
}
