//! Calendar periods, and how people write them.

use jiff::{
    Span, Timestamp, ToSpan, ZonedDateTime,
    civil::{Date, DateTime, ISOWeekDate, Time, Weekday},
    tz::{AmbiguousOffset, TimeZone},
};

use crate::{Error, Result};

/// Times outside 1970 to 2106 are moved to the nearer end, as the history holds nothing there.
fn zoned(time: i64, zone: &TimeZone) -> ZonedDateTime {
    Timestamp::from_second(time.clamp(0, u32::MAX.into()))
        .expect("it is in range")
        .to_zoned_datetime(zone.clone())
}

fn midnight(date: Date, zone: &TimeZone) -> Option<i64> {
    Some(
        date.to_zoned_datetime(zone.clone())
            .ok()?
            .timestamp()
            .as_second(),
    )
}

/// A time of day with no date, as in `3:00`, `16:30` or `16:30:15`.
#[derive(Clone, Copy)]
struct TimeOfDay(Time);

impl TimeOfDay {
    fn read(text: &str) -> Option<Self> {
        let (hour, rest) = text.trim().split_once(':')?;
        if !(1..=2).contains(&hour.len()) {
            return None;
        }
        format!("{hour:0>2}:{rest}").parse().ok().map(Self)
    }

    /// The last moment, up to and including `limit`, at which clocks show this time.
    fn last_until(self, limit: i64, zone: &TimeZone) -> Option<i64> {
        let moments = self.moments_near(limit, zone).into_iter();
        moments.filter(|&moment| moment <= limit).max()
    }

    /// The first moment after `start` at which clocks show this time.
    fn first_after(self, start: i64, zone: &TimeZone) -> Option<i64> {
        let moments = self.moments_near(start, zone).into_iter();
        moments.filter(|&moment| moment > start).min()
    }

    /// When clocks show this time on the day of `time`, the day before and the day after.
    fn moments_near(self, time: i64, zone: &TimeZone) -> Vec<i64> {
        let today = zoned(time, zone).date();
        let mut moments = Vec::new();
        for day in [today - 1.day(), today, today + 1.day()] {
            // In the night in which clocks go back, they show some times twice.
            let local = || zone.to_ambiguous_timestamp(day.to_datetime(self.0));
            let readings = [local().compatible(), local().later()];
            moments.extend(readings.into_iter().flatten().map(|at| at.as_second()));
        }
        moments
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Unit {
    pub const ALL: [Self; 6] = [
        Self::Hour,
        Self::Day,
        Self::Week,
        Self::Month,
        Self::Quarter,
        Self::Year,
    ];

    pub fn name(self) -> &'static str {
        ["hour", "day", "week", "month", "quarter", "year"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.name() == name)
    }

    /// The hour, day and so on that holds a moment.
    pub fn around(self, time: i64, zone: &TimeZone) -> Period {
        let local = zoned(time, zone);
        let (time, date) = (local.timestamp().as_second(), local.date());
        let (first, length): (Date, Span) = match self {
            Self::Hour => {
                let from = time - i64::from(local.minute()) * 60 - i64::from(local.second());
                return Period {
                    from,
                    to: from + 3600,
                };
            }
            Self::Day => (date, 1.day()),
            Self::Week => (
                date - i64::from(date.weekday().to_monday_zero_offset()).days(),
                1.week(),
            ),
            Self::Month => (date.first_of_month(), 1.month()),
            Self::Quarter => (
                date.first_of_month() - i64::from((date.month() - 1) % 3).months(),
                3.months(),
            ),
            Self::Year => (date.first_of_year(), 1.year()),
        };
        let start = |date| midnight(date, zone).expect("it is in range");
        // Where clocks went back over midnight, a moment can follow the first start of the next day.
        Period {
            from: start(first),
            to: start(first + length).max(time + 1),
        }
    }

    /// The name of the period that holds a moment, as [`Period::parse`] reads it.
    pub fn label(self, time: i64, zone: &TimeZone) -> String {
        let local = zoned(time, zone);
        let format = match self {
            Self::Hour => match zone.to_ambiguous_timestamp(local.datetime()).offset() {
                AmbiguousOffset::Unambiguous { .. } => "%Y-%m-%dT%H:00",
                _ => "%Y-%m-%dT%H:00%:z",
            },
            Self::Day => "%Y-%m-%d",
            Self::Week => "%G-W%V",
            Self::Month => "%Y-%m",
            Self::Quarter => "%Y-Q%q",
            Self::Year => "%Y",
        };
        local.strftime(format).to_string()
    }
}

/// From one moment up to, but not including, another. Both are seconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub from: i64,
    pub to: i64,
}

impl Period {
    pub const ALL: Self = Self {
        from: 0,
        to: u32::MAX as i64,
    };

    /// Reads `2026`, `2026-Q1`, `2026-03`, `2026-W10`, `2026-03-05`, `today`, `yesterday`, `last-month`, `this-week`,
    /// `30d` (up to now), or a moment such as `now`, `2026-03-05T14:30` or `@1772720000`, which gives an empty period.
    /// A time of day, such as `14:30`, is the latest moment at which clocks showed it.
    pub fn parse(text: &str, zone: &TimeZone, now: i64) -> Result<Self> {
        Self::read(text.trim(), zone, now).ok_or_else(|| {
            Error::Invalid(format!(
                "cannot read {text:?} as a time; write it like 2026, 2026-Q1, 2026-03, 2026-W10, 2026-03-05, \
                 2026-03-05T14:30, 14:30, yesterday, last-month, this-year or 30d"
            ))
        })
    }

    /// The period that `--from` and `--to` mean. Either may be empty.
    ///
    /// `to` is where the period stops, so it is left out. Alone, `from` is the whole of a named period such as
    /// `2026-03` or `yesterday`, and runs on from a date or a moment.
    ///
    /// A time of day takes its date from the other end, so `16:02` to `16:30` is always 28 minutes.
    pub fn between(from: &str, to: &str, zone: &TimeZone, now: i64) -> Result<Self> {
        let parse = |text: &str| {
            (!text.is_empty())
                .then(|| Self::parse(text, zone, now))
                .transpose()
        };
        let (mut start, mut end) = (parse(from)?, parse(to)?);
        if let (Some(start), Some(end)) = (&mut start, &mut end) {
            if let Some(time) = TimeOfDay::read(to) {
                // After a longer period such as `7d`, the latest such time stands, provided that it is after the start.
                if start.is_empty() || end.from <= start.from {
                    *end = time.first_after(start.from, zone).map_or(*end, Self::at);
                }
            } else if let Some(time) = TimeOfDay::read(from) {
                let limit = now.min(end.from - 1);
                *start = time.last_until(limit, zone).map_or(*start, Self::at);
            }
        }
        let period = match (start, end) {
            (None, None) => Self::ALL,
            (None, Some(end)) => Self {
                from: 0,
                to: end.from,
            },
            (Some(start), Some(end)) if start == end => start,
            (Some(start), Some(end)) => Self {
                from: start.from,
                to: end.from,
            },
            (Some(start), None) if start.is_empty() || from.trim().parse::<Date>().is_ok() => {
                Self {
                    from: start.from,
                    to: Self::ALL.to,
                }
            }
            (Some(whole), None) => whole,
        };
        if period.is_empty() {
            return Err(Error::Invalid(format!(
                "the period from {from:?} to {to:?} is empty: it must end after it starts"
            )));
        }
        Ok(period)
    }

    /// The empty period that stands for a moment.
    fn at(time: i64) -> Self {
        Self {
            from: time,
            to: time,
        }
    }

    pub fn is_empty(self) -> bool {
        self.from >= self.to
    }

    pub fn within(self, other: Self) -> Self {
        Self {
            from: self.from.max(other.from),
            to: self.to.min(other.to),
        }
    }

    pub fn covers(self, other: Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    /// The period before this one, of as many months, days or seconds.
    pub fn previous(self, zone: &TimeZone) -> Self {
        let starts = |unit: Unit| {
            [self.from, self.to]
                .iter()
                .all(|&time| unit.around(time, zone).from == time)
        };
        let (first, last) = (zoned(self.from, zone).date(), zoned(self.to, zone).date());
        let unit = if starts(Unit::Month) {
            jiff::Unit::Month
        } else {
            jiff::Unit::Day
        };
        let length = first.until((unit, last)).ok().filter(|_| starts(Unit::Day));
        let from = length.and_then(|length| midnight(first.checked_sub(length).ok()?, zone));
        Self {
            from: from.unwrap_or(self.from - (self.to - self.from)),
            to: self.from,
        }
    }

    /// In words for a heading: `2026-03`, or `2026-03-05 to 2026-03-09 14:30`.
    pub fn label(self, zone: &TimeZone) -> String {
        let moment = |time| {
            let format = if Unit::Day.around(time, zone).from == time {
                "%Y-%m-%d"
            } else {
                "%Y-%m-%d %H:%M"
            };
            zoned(time, zone).strftime(format).to_string()
        };
        match Unit::ALL
            .into_iter()
            .find(|unit| unit.around(self.from, zone) == self)
        {
            Some(unit) => unit.label(self.from, zone),
            None => match (self.from <= 0, self.to >= Self::ALL.to) {
                (true, true) => "all history".into(),
                (true, false) => format!("before {}", moment(self.to)),
                (false, true) => format!("since {}", moment(self.from)),
                (false, false) => format!("{} to {}", moment(self.from), moment(self.to)),
            },
        }
    }

    fn read(text: &str, zone: &TimeZone, now: i64) -> Option<Self> {
        let moment = |time| Some(Self::at(time));
        // This comes first, because `16:30:00` would also pass for a length of sixteen and a half hours.
        if let Some(time) = TimeOfDay::read(text) {
            return moment(time.last_until(now, zone)?);
        }
        let before = |unit: Unit| unit.around(unit.around(now, zone).from - 1, zone);
        let holding = |unit: Unit, date: Date| {
            Some(unit.around(midnight(date, zone)?, zone))
                .filter(|_| (1970..2106).contains(&date.year()))
        };
        let word = text.to_ascii_lowercase().replace([' ', '_'], "-");
        let parts: Vec<&str> = word.split('-').collect();
        match parts[..] {
            ["now"] => return moment(now + 1),
            ["today"] => return Some(Unit::Day.around(now, zone)),
            ["yesterday"] => return Some(before(Unit::Day)),
            ["this", unit] => return Some(Unit::named(unit)?.around(now, zone)),
            ["last", unit] => return Some(before(Unit::named(unit)?)),
            [year] if year.len() == 4 && year.parse::<i16>().is_ok() => {
                return holding(Unit::Year, Date::new(year.parse().ok()?, 1, 1).ok()?);
            }
            [year, part] if year.len() == 4 => {
                let year = year.parse().ok()?;
                return match part.split_at_checked(1)? {
                    ("q", n) => holding(
                        Unit::Quarter,
                        Date::new(year, n.parse::<i8>().ok()?.checked_mul(3)?, 1).ok()?,
                    ),
                    ("w", n) => holding(
                        Unit::Week,
                        ISOWeekDate::new(year, n.parse().ok()?, Weekday::Thursday)
                            .ok()?
                            .date(),
                    ),
                    _ => holding(Unit::Month, Date::new(year, part.parse().ok()?, 1).ok()?),
                };
            }
            _ => {}
        }
        if let Some(seconds) = text
            .strip_prefix('@')
            .or(Some(text).filter(|text| text.len() >= 9))
            && let Ok(time) = seconds.parse::<u32>()
        {
            return moment(time.into());
        }
        if let Ok(time) = text.parse::<Timestamp>() {
            return moment(time.as_second());
        }
        if let Ok(local) = text.parse::<DateTime>() {
            let is_date = text.len() <= "2026-03-05".len();
            return if is_date {
                holding(Unit::Day, local.date())
            } else {
                moment(zone.to_timestamp(local).ok()?.as_second())
            };
        }
        let back = text.parse::<Span>().ok()?.abs();
        Some(Self {
            from: zoned(now, zone)
                .checked_sub(back)
                .ok()?
                .timestamp()
                .as_second(),
            to: now + 1,
        })
    }
}
