//! Puts rows into the time buckets of their events.

use super::{
    groups::Groups,
    measure::Event,
    timeline::{Segment, Timeline, UNSURE, Windows},
};
use crate::{
    Period, Result,
    columns::{
        Col, Cursor, VECTOR,
        simd::{self, Mask, wide},
    },
};

/// Long jobs in short buckets make many pieces, which are handed over in lots of about this size.
const LOT: usize = 4 * VECTOR;

/// The columns from which [`end_of`] and [`start_of`] work.
pub const TIMES: [Col; 4] = [Col::Submit, Col::Wait, Col::Run, Col::Rest];

#[inline]
fn start_of([submit, wait]: [u32; 2]) -> u32 {
    submit.wrapping_add(wait.saturating_sub(1))
}

#[inline]
pub fn end_of([submit, wait, run, rest]: [u32; 4]) -> u32 {
    start_of([submit, wait])
        .wrapping_add(run)
        .wrapping_add(rest)
}

/// A period's ends, as columns hold times.
pub fn seconds(period: Period) -> (u32, u32) {
    [period.from, period.to]
        .map(|time| time.clamp(0, u32::MAX.into()) as u32)
        .into()
}

/// Most of a stretch's rows fall into one bucket. They stay where they are, so that vector instructions can add them up.
#[derive(Clone, Copy)]
pub struct Bulk<'a> {
    /// Absent if all rows belong.
    pub mask: Option<&'a Mask>,
    /// For each row, or just one for all.
    pub slots: &'a [u32],
}

/// Rows with their slots.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub bulk: Option<Bulk<'a>>,
    /// The others. One whose usage spans several buckets is there once for each.
    pub rows: &'a [u16],
    pub slots: &'a [u32],
    /// For usage: the seconds that each of those ran there.
    pub seconds: Option<&'a [f64]>,
}

/// Is given each lot, with the number of slots so far.
pub type Sink<'a> = dyn FnMut(&mut Cursor, Placed, usize) -> Result<()> + 'a;

/// What to place, and where.
#[derive(Clone, Copy)]
pub struct Placing<'a> {
    pub event: Event,
    /// For each row, or just one for all.
    pub groups: &'a [u32],
    pub timeline: &'a Timeline,
    /// Only what falls in here counts.
    pub epoch: Option<Period>,
    /// Only usage that falls in these counts.
    pub only: Option<&'a Windows>,
    /// The bucket that holds every event of the block, if one does.
    pub bucket: Option<u32>,
}

impl Placing<'_> {
    #[inline]
    fn group(&self, row: usize) -> u32 {
        self.groups.get(row).copied().unwrap_or(self.groups[0])
    }

    /// The first stretch of time from that moment on in which everything counts, and in one bucket.
    fn first_segment(&self, time: i64) -> Option<Segment> {
        let segment = *self.timeline.after(time).first()?;
        let period = self
            .epoch
            .map_or(segment.period, |epoch| segment.period.within(epoch));
        let period = self.only.map_or(Some(period), |only| {
            only.within(period).find(|part| part.to > time)
        })?;
        Some(Segment { period, ..segment })
    }
}

pub struct Placer {
    /// When each row's event is, or from when to when it runs.
    firsts: [u32; VECTOR],
    lasts: [u32; VECTOR],
    in_bulk: Mask,
    /// Empty once the bulk has been handed over.
    bulk_slots: Vec<u32>,
    others: Vec<u16>,
    rows: Vec<u16>,
    /// Groups, until they are handed over.
    slots: Vec<u32>,
    buckets: Vec<u32>,
    seconds: Vec<f64>,
    /// The rows that need a closer look.
    doubtful: Vec<u16>,
    /// How many pieces it has made, which is a measure of its work.
    pub pieces: u64,
}

impl Default for Placer {
    fn default() -> Self {
        Self {
            firsts: [0; VECTOR],
            lasts: [0; VECTOR],
            in_bulk: [0; VECTOR],
            bulk_slots: Vec::new(),
            others: Vec::new(),
            rows: Vec::new(),
            slots: Vec::new(),
            buckets: Vec::new(),
            seconds: Vec::new(),
            doubtful: Vec::new(),
            pieces: 0,
        }
    }
}

impl Placer {
    pub fn place(
        &mut self,
        p: Placing,
        cursor: &mut Cursor,
        groups: &mut Groups,
        sink: &mut Sink,
    ) -> Result<()> {
        groups.reserve_slots(p.timeline.buckets.len());
        self.truncate(0);
        if let Some(bucket) = p.bucket {
            self.place_bulk(&p, bucket, groups);
            return self.hand_over(&p, cursor, groups, sink);
        }

        let is_usage = p.event >= Event::Usage;
        match p.event {
            Event::Submit => cursor.map([Col::Submit], &mut self.firsts, |[submit]| submit),
            Event::End => cursor.map(TIMES, &mut self.firsts, end_of),
            _ => cursor.map([Col::Submit, Col::Wait], &mut self.firsts, start_of),
        }?;
        if is_usage {
            cursor.map(TIMES, &mut self.lasts, end_of)?;
        }
        let len = cursor.len;
        let segment = p.first_segment(cursor.columns([Col::Submit])?[0][len - 1].into());
        self.find_bulk(
            len,
            is_usage,
            segment.map_or((0, 0), |segment| seconds(segment.period)),
            p.timeline.span,
        );
        if let Some(segment) = segment.filter(|_| self.in_bulk[..len].contains(&1)) {
            self.place_bulk(&p, segment.bucket, groups);
        }
        self.sort_out(&p);
        self.run_whole(&p, cursor)?;

        let doubtful = std::mem::take(&mut self.doubtful);
        for &row in &doubtful {
            let (group, from) = (p.group(row.into()), i64::from(self.firsts[row as usize]));
            if is_usage {
                let run = cursor.columns([Col::Run])?[0][row as usize];
                self.split(
                    &p,
                    (row, group),
                    Period {
                        from,
                        to: self.lasts[row as usize].into(),
                    },
                    run.into(),
                );
            } else {
                let counts = p
                    .epoch
                    .is_none_or(|epoch| (epoch.from..epoch.to).contains(&from));
                p.timeline
                    .at(from)
                    .filter(|_| counts)
                    .into_iter()
                    .for_each(|at| self.push(row, group, at.bucket));
            }
            if self.rows.len() >= LOT {
                self.hand_over(&p, cursor, groups, sink)?;
            }
        }
        self.doubtful = doubtful;
        self.hand_over(&p, cursor, groups, sink)
    }

    /// Marks the rows that lie between `from` and `to`, and lists those of the others that may lie in the span.
    fn find_bulk(&mut self, len: usize, is_usage: bool, (from, to): (u32, u32), span: Period) {
        let (mut others, (begin, end)) = ([0; VECTOR], seconds(span));
        let times =
            self.firsts[..len]
                .iter()
                .zip(if is_usage { &self.lasts } else { &self.firsts });
        let each = times.zip(self.in_bulk.iter_mut().zip(&mut others));
        wide(
            #[inline(always)]
            move || {
                for ((&first, &last), (in_bulk, other)) in each {
                    let inside = (first >= from) & (last < to);
                    (*in_bulk, *other) = (
                        inside.into(),
                        (!inside & (last >= begin) & (first < end)).into(),
                    );
                }
            },
        );
        simd::positions(&others, len, &mut self.others);
    }

    fn place_bulk(&mut self, p: &Placing, bucket: u32, groups: &mut Groups) {
        self.bulk_slots.extend_from_slice(p.groups);
        groups
            .slots
            .iter_mut()
            .for_each(|slots| slots.number_all(&mut self.bulk_slots, |_| bucket));
    }

    /// Of the other rows, places those that plainly lie in one segment, and notes the rest.
    /// Which of the two a row is cannot be foreseen, so this has no branch on it.
    fn sort_out(&mut self, p: &Placing) {
        let len = self.others.len();
        self.rows.resize(len, 0);
        self.slots.resize(len, 0);
        self.buckets.resize(len, 0);
        self.doubtful.resize(len, 0);
        let (rows, slots) = (&mut self.rows[..len], &mut self.slots[..len]);
        let (segments, doubtful) = (&mut self.buckets[..len], &mut self.doubtful[..len]);
        let lasts = if p.event >= Event::Usage {
            &self.lasts
        } else {
            &self.firsts
        };
        let (is_free, mut placed) = (p.epoch.is_none() && p.only.is_none(), 0);
        for (seen, &row) in self.others.iter().enumerate() {
            let at = row as usize % VECTOR;
            let segment = p.timeline.guess(self.firsts[at]);
            (
                rows[placed],
                slots[placed],
                segments[placed],
                doubtful[seen - placed],
            ) = (row, p.group(at), segment, row);
            placed += usize::from(
                is_free & (segment != UNSURE) & (segment == p.timeline.guess(lasts[at])),
            );
        }
        segments[..placed]
            .iter_mut()
            .for_each(|segment| *segment = p.timeline.bucket_of(*segment));
        self.truncate(placed);
        self.doubtful.truncate(len - placed);
    }

    /// Gives the rows so far all of their run time.
    fn run_whole(&mut self, p: &Placing, cursor: &mut Cursor) -> Result<()> {
        if p.event >= Event::Usage {
            let [run] = cursor.columns([Col::Run])?;
            self.seconds.extend(
                self.rows
                    .iter()
                    .map(|&row| f64::from(run[row as usize % VECTOR])),
            );
        }
        Ok(())
    }

    /// No source says when a job was suspended, so that time is taken evenly from the whole run.
    fn split(&mut self, p: &Placing, (row, group): (u16, u32), whole: Period, run: f64) {
        let length = |period: Period| period.to - period.from;
        let share = run / length(whole) as f64;
        for part in p
            .timeline
            .split(p.epoch.map_or(whole, |epoch| whole.within(epoch)))
        {
            let seconds = p.only.map_or(length(part.period), |only| {
                only.within(part.period).map(length).sum()
            });
            if seconds > 0 {
                self.push(row, group, part.bucket);
                self.seconds.push(if seconds == length(whole) {
                    run
                } else {
                    seconds as f64 * share
                });
            }
        }
    }

    #[inline]
    fn push(&mut self, row: u16, group: u32, bucket: u32) {
        self.rows.push(row);
        self.slots.push(group);
        self.buckets.push(bucket);
    }

    fn hand_over(
        &mut self,
        p: &Placing,
        cursor: &mut Cursor,
        groups: &mut Groups,
        sink: &mut Sink,
    ) -> Result<()> {
        if self.rows.is_empty() && self.bulk_slots.is_empty() {
            return Ok(());
        }
        groups
            .slots
            .iter_mut()
            .for_each(|slots| slots.number_all(&mut self.slots, |index| self.buckets[index]));
        let seconds = (p.event >= Event::Usage).then_some(&*self.seconds);
        self.pieces += seconds.map_or(0, |seconds| seconds.len() as u64);
        let bulk = Bulk {
            mask: p.bucket.is_none().then_some(&self.in_bulk),
            slots: &self.bulk_slots,
        };
        let bulk = Some(bulk).filter(|bulk| !bulk.slots.is_empty());
        sink(
            cursor,
            Placed {
                bulk,
                rows: &self.rows,
                slots: &self.slots,
                seconds,
            },
            groups.slot_count(),
        )?;
        self.bulk_slots.clear();
        self.truncate(0);
        Ok(())
    }

    fn truncate(&mut self, len: usize) {
        self.rows.truncate(len);
        self.slots.truncate(len);
        self.buckets.truncate(len);
        self.seconds.truncate(len);
    }
}
