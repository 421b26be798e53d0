//! Decides which events enter the spool while it is short of room, and tells the aggregator of what was turned away.
//!
//! Job ends are kept longest, since a snapshot can repair everything else. Whatever is dropped, a `Gap` event goes ahead
//! of the next event that is kept, so that the aggregator concludes nothing from what it has not been told.

use spulse_proto::ingest::{Gap, JobRow, event::Kind};

use crate::{
    rows::{self, TASK_BYTES_IN_AN_END},
    spool::Room,
    status,
};

pub struct Gate {
    pub room: Room,
    /// Whether a row was dropped since the last snapshot began. Its end mark would then remove rows that exist.
    incomplete: bool,
    needs_repair: bool,
    gap: GapState,
}

#[derive(Clone, Copy)]
enum GapState {
    None,
    /// Events were dropped from this time on, and the aggregator has yet to be told.
    Untold(i64),
    /// The aggregator knows of a gap, which lasts until a snapshot ends.
    Told,
}

impl Gate {
    pub fn new() -> Self {
        Self {
            room: Room::Everything,
            incomplete: false,
            needs_repair: false,
            gap: GapState::None,
        }
    }

    /// The events to spool for this one: itself or none, perhaps after word of a gap.
    pub fn admit(&mut self, time_ms: i64, mut kind: Kind) -> [Option<Kind>; 2] {
        let ends_snapshot = matches!(kind, Kind::SnapshotEnd(_));
        let keep = match (self.room, &mut kind) {
            (Room::Everything, _) => !(ends_snapshot && self.incomplete),
            (Room::JobEnds, Kind::JobEnd(_)) => true,
            // The sweep's view of a job that is over may be the only one, if the channel was full.
            (Room::JobEnds, Kind::Job(row)) if rows::has_ended(row) => {
                leave_out_long_task_list(row);
                true
            }
            (Room::JobEnds | Room::Nothing, _) => false,
        };
        if !keep {
            status::DROPPED.add(1);
            // An end mark that is refused for an earlier drop needs no repair beyond that drop's.
            if let Kind::Gap(gap) = kind {
                self.note_loss(gap.since_ms);
            } else if self.room != Room::Everything {
                self.note_loss(time_ms);
            }
            return [None, None];
        }
        let mut gap = None;
        if let GapState::Untold(since_ms) = self.gap {
            self.gap = GapState::Told;
            gap = Some(Kind::Gap(Gap {
                since_ms,
                only_ends: false,
            }));
        }
        if matches!(kind, Kind::SnapshotBegin(_)) {
            self.incomplete = false;
        } else if ends_snapshot {
            self.gap = GapState::None;
        }
        [gap, Some(kind)]
    }

    /// Notes that an event of this time will never reach the aggregator.
    pub fn note_loss(&mut self, time_ms: i64) {
        self.incomplete = true;
        self.needs_repair = true;
        self.gap = match self.gap {
            GapState::None => GapState::Untold(time_ms),
            GapState::Untold(since_ms) => GapState::Untold(since_ms.min(time_ms)),
            GapState::Told => GapState::Told,
        };
    }

    /// Asks for a snapshot as soon as there is room for one.
    pub fn ask_for_repair(&mut self) {
        self.needs_repair = true;
    }

    /// Whether a snapshot should now repair what was lost. It is true once for each loss.
    pub fn take_repair(&mut self) -> bool {
        self.room == Room::Everything && std::mem::take(&mut self.needs_repair)
    }
}

/// The aggregator then works the tasks out from their count.
fn leave_out_long_task_list(row: &mut JobRow) {
    if let Some(array) = &mut row.array {
        array
            .tasks
            .take_if(|tasks| tasks.encoded_len() > TASK_BYTES_IN_AN_END);
    }
}

#[cfg(test)]
mod tests {
    use spulse_proto::ingest::{Mark, PendingArray, pending_array::Tasks};

    use super::*;

    const BEGIN: Kind = Kind::SnapshotBegin(Mark {});
    const END: Kind = Kind::SnapshotEnd(Mark {});

    fn gap(since_ms: i64) -> Option<Kind> {
        Some(Kind::Gap(Gap {
            since_ms,
            only_ends: false,
        }))
    }

    #[test]
    fn each_gap_is_told_once_and_a_snapshot_with_a_drop_never_ends() {
        let job_end = || Kind::JobEnd(JobRow::default());
        let mut gate = Gate::new();
        assert_eq!(gate.admit(1, BEGIN), [None, Some(BEGIN)]);
        gate.room = Room::JobEnds;
        assert_eq!(gate.admit(2, Kind::Job(JobRow::default())), [None, None]);
        assert_eq!(gate.admit(3, job_end()), [gap(2), Some(job_end())]);
        assert_eq!(gate.admit(4, Kind::Job(JobRow::default())), [None, None]);
        assert!(!gate.take_repair());

        gate.room = Room::Everything;
        assert_eq!(gate.admit(5, END), [None, None]);
        assert_eq!([gate.take_repair(), gate.take_repair()], [true, false]);
        assert_eq!(gate.admit(6, BEGIN), [None, Some(BEGIN)]);
        assert_eq!(gate.admit(7, END), [None, Some(END)]);

        gate.room = Room::Nothing;
        assert_eq!(gate.admit(8, job_end()), [None, None]);
        gate.room = Room::Everything;
        assert_eq!(gate.admit(9, BEGIN), [gap(8), Some(BEGIN)]);
    }

    #[test]
    fn a_cancelled_array_takes_little_of_the_room_for_ends() {
        let array = PendingArray {
            count: 2_000_000,
            tasks: Some(Tasks::All(vec![0; 500_000])),
            ..PendingArray::default()
        };
        let cancelled = JobRow {
            state: 4,
            array: Some(Box::new(array)),
            ..JobRow::default()
        };
        let mut gate = Gate::new();
        gate.room = Room::JobEnds;
        let [_, kept] = gate.admit(1, Kind::Job(cancelled));
        assert!(kept.unwrap().encoded_len() < 100);
    }
}
