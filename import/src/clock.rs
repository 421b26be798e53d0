//! Times as logs write them, turned into seconds since the epoch with no zone lookup per row.

use std::cell::Cell;

use jiff::{Timestamp, fmt::temporal::Pieces, tz::TimeZone};

use crate::values::{Reason, digits, need, whole};

/// Times from 1973 to 2100 are taken for real. Others come from a cut line, a spreadsheet's serial or a wrong clock.
pub const PLAUSIBLE: std::ops::Range<i64> = 100_000_000..4_102_444_800;

/// The moments that a written time can mean. They differ only in the hour that autumn repeats.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Reading {
    pub early: i64,
    pub late: i64,
}

impl Reading {
    fn exact(time: i64) -> Self {
        Self {
            early: time,
            late: time,
        }
    }

    /// The earliest meaning that is not before `time`.
    pub fn since(self, time: i64) -> i64 {
        if self.early >= time {
            self.early
        } else {
            self.late
        }
    }

    /// The latest meaning that is not after `time`.
    pub fn until(self, time: i64) -> i64 {
        if self.late <= time {
            self.late
        } else {
            self.early
        }
    }
}

/// Picks the start and end that follow the submission and best agree with the elapsed time.
#[inline]
pub fn settle(
    submit: Option<Reading>,
    start: Reading,
    end: Reading,
    elapsed: Option<u32>,
) -> (i64, i64) {
    if start.early == start.late && end.early == end.late {
        return (start.early, end.early);
    }
    let misfit = |&(start, end): &(i64, i64)| {
        let surplus = end - start - i64::from(elapsed.unwrap_or(0));
        (
            surplus < 0,
            submit.is_some_and(|submit| start < submit.early),
            surplus.abs(),
        )
    };
    let choices = [
        (start.early, end.early),
        (start.early, end.late),
        (start.late, end.early),
        (start.late, end.late),
    ];
    choices.into_iter().min_by_key(misfit).unwrap_or(choices[0])
}

pub struct Clock {
    /// Each of the zone's offsets, after the wall-clock time at which it comes into force.
    offsets: Vec<(i64, i64)>,
    /// The entry that the last time fell in. Logs are nearly in order.
    recent: Cell<usize>,
    /// Whether any time has been read in the zone.
    pub used: Cell<bool>,
}

impl Clock {
    pub fn new(zone: &TimeZone) -> Self {
        let mut offsets = vec![(
            i64::MIN,
            zone.to_offset(Timestamp::UNIX_EPOCH).seconds().into(),
        )];
        for change in zone
            .following(Timestamp::UNIX_EPOCH)
            .take_while(|at| at.timestamp().as_second() < PLAUSIBLE.end)
        {
            let offset = i64::from(change.offset().seconds());
            offsets.push((change.timestamp().as_second() + offset, offset));
        }
        offsets.push((i64::MAX, 0));
        Self {
            offsets,
            recent: 0.into(),
            used: false.into(),
        }
    }

    /// Reads a field that holds a time.
    #[inline]
    pub fn field(&self, name: &str, text: &str) -> Result<Option<Reading>, Reason> {
        need(
            name,
            text,
            "a time like 2026-03-01T12:00:00 (a spreadsheet may have rewritten it)",
            |text| self.read(text),
        )
    }

    /// Reads ISO 8601, with or without an offset, or epoch seconds. The inner `None` is Slurm's "no such time".
    #[inline]
    fn read(&self, text: &str) -> Option<Option<Reading>> {
        let reading = match wall_time(text) {
            Some(wall) => self.local(wall),
            None => match whole(text) {
                Some(time) => Reading::exact(time),
                None if is_unset(text) => return Some(None),
                None => self.read_rare(text)?,
            },
        };
        match reading.early {
            time if PLAUSIBLE.contains(&time) => Some(Some(reading)),
            // The epoch itself, in any zone, and Slurm's NO_VAL and INFINITE.
            0 | 0xffff_fffe | 0xffff_ffff => Some(None),
            time if time.abs() < 86_400 && text.len() > 10 => Some(None),
            _ => None,
        }
    }

    #[cold]
    fn read_rare(&self, text: &str) -> Option<Reading> {
        // Without its seconds a time would give other totals, and match no job that is known.
        let wall = wall_time(text.get(..19)?)?;
        let pieces = Pieces::parse(text).ok()?;
        Some(match pieces.to_numeric_offset() {
            Some(offset) => Reading::exact(wall - i64::from(offset.seconds())),
            None => self.local(wall),
        })
    }

    /// The meanings of a wall-clock time, which is counted as if it were UTC.
    #[inline]
    pub fn local(&self, wall: i64) -> Reading {
        self.used.set(true);
        let mut at = self.recent.get();
        if !(self.offsets[at].0..self.offsets[at + 1].0).contains(&wall) {
            at = self.offsets.partition_point(|&(from, _)| from <= wall) - 1;
            self.recent.set(at);
        }
        let (from, offset) = self.offsets[at];
        let late = wall - offset;
        match at.checked_sub(1).map(|before| self.offsets[before].1) {
            Some(before) if wall < from + (before - offset) => Reading {
                early: wall - before,
                late,
            },
            _ => Reading::exact(late),
        }
    }
}

fn is_unset(text: &str) -> bool {
    ["", "Unknown", "None"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word))
}

/// `2026-03-01T12:00:00`, counted as if it were UTC.
#[inline]
fn wall_time(text: &str) -> Option<i64> {
    let text: &[u8; 19] = text.as_bytes().try_into().ok()?;
    if !matches!(
        (text[4], text[7], text[10]),
        (b'-', b'-', b'T' | b' ') | (b'/', b'/', b'T' | b' ')
    ) {
        return None;
    }
    civil(&text[..4], &text[5..7], &text[8..10], &text[11..])
}

/// A date and `HH:MM:SS`, counted as if it were UTC.
#[inline]
pub fn civil(year: &[u8], month: &[u8], day: &[u8], time: &[u8]) -> Option<i64> {
    let &[h0, h1, b':', m0, m1, b':', s0, s1] = time else {
        return None;
    };
    let time =
        jiff::civil::Time::new(digits([h0, h1])?, digits([m0, m1])?, digits([s0, s1])?, 0).ok()?;
    let date = jiff::civil::Date::new(digits(year)?, digits(month)?, digits(day)?).ok()?;
    Some(
        jiff::tz::Offset::UTC
            .to_timestamp(date.to_datetime(time))
            .ok()?
            .as_second(),
    )
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_printed_time_can_mean_the_moment_it_was_printed_from(
            rule in prop::sample::select(&["CET-1CEST,M3.5.0,M10.5.0/3", "LHST-10:30LHDT-11,M10.1.0,M4.1.0", "EST5EDT,M3.2.0,M11.1.0"][..]),
            change in 10..200_usize,
            distance in -7300..7300_i64,
        ) {
            let zone = TimeZone::posix(rule).unwrap();
            let time = zone.following(Timestamp::UNIX_EPOCH).nth(change).unwrap().timestamp().as_second() + distance;
            let wall = zone.to_datetime(Timestamp::from_second(time).unwrap());
            let meanings = zone.to_ambiguous_timestamp(wall);
            let expected = Reading { early: meanings.earlier().unwrap().as_second(), late: meanings.later().unwrap().as_second() };
            prop_assert_eq!(Clock::new(&zone).read(&wall.to_string()), Some(Some(expected)));
        }
    }
}
