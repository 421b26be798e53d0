//! A report's period, cut into the hours, days or months that it is grouped by.

use jiff::tz::TimeZone;

use crate::{Error, Period, Result, Unit};

/// Periods that do not overlap, in order.
#[derive(Clone, Debug, Default)]
pub struct Windows(Vec<Period>);

impl FromIterator<Period> for Windows {
    fn from_iter<I: IntoIterator<Item = Period>>(periods: I) -> Self {
        let mut periods: Vec<_> = periods
            .into_iter()
            .filter(|period| !period.is_empty())
            .collect();
        periods.sort_by_key(|period| period.from);
        periods.dedup_by(|next, last| {
            let touches = next.from <= last.to;
            if touches {
                last.to = last.to.max(next.to);
            }
            touches
        });
        Self(periods)
    }
}

impl Windows {
    /// Their parts that are in that period.
    pub fn within(&self, period: Period) -> impl Iterator<Item = Period> {
        let rest = &self.0[self.0.partition_point(|window| window.to <= period.from)..];
        rest.iter()
            .map(move |window| window.within(period))
            .take_while(|part| !part.is_empty())
    }

    pub fn covers(&self, period: Period) -> bool {
        self.within(period).next() == Some(period)
    }

    pub fn and(&self, other: &Self) -> Self {
        self.0
            .iter()
            .flat_map(|&window| other.within(window))
            .collect()
    }

    pub fn not(&self) -> Self {
        let starts = [i64::MIN]
            .into_iter()
            .chain(self.0.iter().map(|window| window.to));
        let ends = self.0.iter().map(|window| window.from).chain([i64::MAX]);
        starts
            .zip(ends)
            .map(|(from, to)| Period { from, to })
            .collect()
    }

    /// From the start of the first to the end of the last.
    pub fn span(&self) -> Period {
        Period {
            from: self.0.first().map_or(0, |first| first.from),
            to: self.0.last().map_or(0, |last| last.to),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub period: Period,
    pub bucket: u32,
}

pub struct Timeline {
    pub span: Period,
    /// In order, with gaps where a filter leaves time out.
    segments: Vec<Segment>,
    /// A moment in each bucket.
    pub buckets: Vec<i64>,
    /// For each stretch of 2^shift seconds, the first segment that ends after its start.
    index: Vec<u32>,
    /// The same where one segment holds all of the stretch, and [`UNSURE`] elsewhere.
    sure: Vec<u32>,
    shift: u32,
}

pub const UNSURE: u32 = u32::MAX;

impl Timeline {
    pub fn new(windows: &Windows, units: &[Unit], zone: &TimeZone) -> Result<Self> {
        let (mut segments, mut buckets, mut bucket_end) = (Vec::new(), Vec::new(), i64::MIN);
        for window in &windows.0 {
            let mut from = window.from;
            while from < window.to {
                if from >= bucket_end {
                    bucket_end = units
                        .iter()
                        .map(|unit| unit.around(from, zone).to)
                        .min()
                        .unwrap_or(i64::MAX);
                    buckets.push(from);
                }
                let to = bucket_end.min(window.to);
                segments.push(Segment {
                    period: Period { from, to },
                    bucket: buckets.len() as u32 - 1,
                });
                from = to;
            }
            if buckets.len() > super::MAX_GROUPS {
                return Err(Error::TooCostly(super::TOO_MANY_GROUPS));
            }
        }
        let span = windows.span();
        let stretches = (128 * segments.len()).clamp(4096, 1 << 20);
        let shift = ((span.to - span.from) as usize / stretches).max(1).ilog2();
        let mut first = 0;
        let firsts = (span.from..span.to).step_by(1 << shift).map(|from| {
            first += segments[first..]
                .iter()
                .take_while(|segment| segment.period.to <= from)
                .count();
            let holds = segments[first].period.covers(Period {
                from,
                to: from + (1 << shift),
            });
            (first as u32, if holds { first as u32 } else { UNSURE })
        });
        let (index, sure) = firsts.unzip();
        Ok(Self {
            span,
            index,
            sure,
            shift,
            segments,
            buckets,
        })
    }

    /// The number of the segment that holds a moment, if one look at a table tells it, and else [`UNSURE`].
    #[inline]
    pub fn guess(&self, time: u32) -> u32 {
        self.sure
            .get((time.wrapping_sub(self.span.from as u32) >> self.shift) as usize)
            .copied()
            .unwrap_or(UNSURE)
    }

    #[inline]
    pub fn bucket_of(&self, segment: u32) -> u32 {
        self.segments[segment as usize].bucket
    }

    /// The segments that end after a moment.
    #[inline]
    pub fn after(&self, time: i64) -> &[Segment] {
        let stretch = ((time - self.span.from).max(0) >> self.shift) as usize;
        let mut rest = self
            .index
            .get(stretch)
            .map_or(&[][..], |&first| &self.segments[first as usize..]);
        while let [segment, later @ ..] = rest
            && segment.period.to <= time
        {
            rest = later;
        }
        rest
    }

    /// A period's parts.
    #[inline]
    pub fn split(&self, period: Period) -> impl Iterator<Item = Segment> {
        let part = move |segment: &Segment| Segment {
            period: segment.period.within(period),
            ..*segment
        };
        self.after(period.from)
            .iter()
            .map(part)
            .take_while(|part| !part.period.is_empty())
    }

    #[inline]
    pub fn at(&self, time: i64) -> Option<Segment> {
        self.after(time)
            .first()
            .copied()
            .filter(|segment| segment.period.from <= time)
    }
}
