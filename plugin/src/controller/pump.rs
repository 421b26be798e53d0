//! Drains the channel: looks names up, builds events and hands them to the spool.

use std::{
    mem, thread,
    time::{Duration, Instant},
};

use spulse_proto::ingest::{Estimates, Event, Gone, Priorities, Reasons, event::Kind, gone::Row};

use super::{
    Side,
    channel::{JobChanges, Message},
    gate::Gate,
};
use crate::{
    directory,
    rows::{self, Factors, Names},
    slurm::Controller,
    spool::Room,
    status::{self, Topic},
};

/// The pump polls, because waking a blocked receiver would cost the hook a mutex and a system call.
const DRAIN_EVERY: Duration = Duration::from_millis(20);
/// Each batch wakes three more threads and makes the aggregator sync, so small ones are this far apart.
const BETWEEN_BATCHES: Duration = Duration::from_millis(100);
/// Bounds the list of ended jobs while the sweeper is not taking it.
const MAX_ENDED: usize = 1 << 19;

struct Pump<'a> {
    side: &'a Side,
    gate: Gate,
    batch: Vec<Event>,
    batch_bytes: usize,
    next_batch: Instant,
    /// The trouble that was last raised for lack of room.
    overflow: Option<(Room, &'static str)>,
}

pub fn run(side: &Side, controller: &'static Controller) {
    let mut pump = Pump {
        side,
        gate: Gate::new(),
        batch: Vec::new(),
        batch_bytes: 0,
        next_batch: Instant::now(),
        overflow: None,
    };
    let mut names = controller;
    loop {
        while let Some((time_ms, message)) = side.channel.pop() {
            super::fault_for_tests("pump");
            if let Message::End(job) = &message {
                let mut ended = status::lock(&side.ended);
                if ended.len() < MAX_ENDED {
                    ended.push(job.numbers.id);
                }
            }
            convert(message, &mut names, |kind| pump.add(time_ms, kind));
        }
        pump.note_channel_drops();
        // Nothing is held back from a Slurm that is stopping, which does not wait for us.
        if pump.batch.is_empty() || Instant::now() >= pump.next_batch || controller.term().is_none()
        {
            pump.flush();
        }
        thread::sleep(DRAIN_EVERY);
    }
}

impl Pump<'_> {
    fn add(&mut self, time_ms: i64, kind: Kind) {
        let ends_snapshot = matches!(kind, Kind::SnapshotEnd(_));
        if ends_snapshot || matches!(kind, Kind::SweepEnd(_)) {
            // The aggregator draws conclusions at these marks, so it must first hear of what the hook dropped.
            self.note_channel_drops();
        }
        let [gap, Some(kind)] = self.gate.admit(time_ms, kind) else {
            return;
        };
        for kind in gap.into_iter().chain([kind]) {
            self.batch_bytes += kind.encoded_len();
            self.batch.push(Event {
                time_ms,
                kind: Some(kind),
            });
        }
        if ends_snapshot {
            self.side.snapshots.spooled(self.flush());
        } else if self.batch_bytes >= self.side.spool.batch_bytes() {
            self.flush();
        }
    }

    fn note_channel_drops(&mut self) {
        if let Some(time_ms) = self.side.channel.take_drop() {
            self.gate.note_loss(time_ms);
        }
    }

    /// Returns the last number given out.
    fn flush(&mut self) -> u64 {
        if !self.batch.is_empty() {
            self.next_batch = Instant::now() + BETWEEN_BATCHES;
        }
        let spool = &self.side.spool;
        let last = spool.append(mem::take(&mut self.batch));
        self.batch_bytes = 0;
        if spool.take_lost() {
            self.gate.ask_for_repair();
        }
        // Rows that went out with a number for a name are sent again.
        if directory::take_late_names() {
            self.gate.ask_for_repair();
        }
        self.gate.room = spool.room();
        if self.gate.take_repair() {
            self.side.snapshots.demand();
        }
        self.report_overflow();
        last
    }

    fn report_overflow(&mut self) {
        let room = self.gate.room;
        let overflow = (room != Room::Everything).then(|| (room, self.side.spool.remedy()));
        if mem::replace(&mut self.overflow, overflow) == overflow {
            return;
        }
        let Some((_, remedy)) = overflow else {
            return status::clear(Topic::Overflow);
        };
        let state = if room == Room::Nothing {
            "full, so events are dropped"
        } else {
            "half full, so only job ends are kept"
        };
        status::raise(Topic::Overflow, format!("the spool is {state}. {remedy}"));
    }
}

fn convert(message: Message, names: &mut impl Names, mut emit: impl FnMut(Kind)) {
    match message {
        Message::End(job) => emit(Kind::JobEnd(job.row(names))),
        Message::Nodes(nodes) => nodes
            .iter()
            .for_each(|node| emit(Kind::Node(node.row(names)))),
        Message::Events(events) => events.into_iter().for_each(emit),
        Message::Jobs(changes) => {
            let JobChanges {
                rows,
                gone,
                mut reasons,
                priorities,
                estimates,
            } = *changes;
            rows.iter().for_each(|job| emit(Kind::Job(job.row(names))));
            gone.into_iter().for_each(|id| {
                emit(Kind::Gone(Gone {
                    row: Some(Row::JobId(id)),
                }))
            });
            reasons.sort_unstable();
            for same in reasons.chunk_by(|a, b| a.0 == b.0) {
                emit(Kind::Reasons(Reasons {
                    reason: names.reason(same[0].0),
                    job_ids: same.iter().map(|&(_, id)| id).collect(),
                }));
            }
            if !priorities.is_empty() {
                emit(Kind::Priorities(packed(&priorities)));
            }
            if !estimates.is_empty() {
                emit(Kind::Estimates(Estimates {
                    job_ids: estimates.iter().map(|estimate| estimate.0).collect(),
                    start_times: estimates.iter().map(|estimate| estimate.1).collect(),
                    node_lists: estimates
                        .iter()
                        .map(|estimate| rows::string(&estimate.2))
                        .collect(),
                }));
            }
        }
    }
}

fn packed(jobs: &[(u32, u32, Factors)]) -> Priorities {
    fn column<T: Default + PartialEq>(
        jobs: &[(u32, u32, Factors)],
        value: impl Fn(&Factors) -> T,
    ) -> Vec<T> {
        let values = || jobs.iter().map(|(_, _, factors)| value(factors));
        if values().all(|value| value == T::default()) {
            Vec::new()
        } else {
            values().collect()
        }
    }
    let [age, association, fair_share, job_size, partition, qos, tres] =
        std::array::from_fn(|index| column(jobs, |factors| factors.weighted[index]));
    Priorities {
        job_ids: jobs.iter().map(|job| job.0).collect(),
        priorities: jobs.iter().map(|job| job.1).collect(),
        age,
        association,
        fair_share,
        job_size,
        partition,
        qos,
        tres,
        site: column(jobs, |factors| factors.site),
        nice: column(jobs, |factors| factors.nice),
    }
}
