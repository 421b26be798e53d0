//! The numbers that each attempt adds to a measure.

use super::{Col, Cursor, VECTOR, flag};
use crate::Result;

/// What an attempt adds where it does not count, and what every total starts from.
///
/// Quantities are never negative. Adding or scaling negative zero changes nothing, while adding a true zero to it
/// gives a true zero, so totals tell "nothing" from "0" without a branch or a count.
pub const MISSING: f64 = -0.0;

pub fn is_known(value: f64) -> bool {
    value.is_sign_positive()
}

/// As unsigned bits, [`MISSING`] is above every quantity.
#[inline]
pub fn least(a: f64, b: f64) -> f64 {
    f64::from_bits(a.to_bits().min(b.to_bits()))
}

/// As signed bits, [`MISSING`] is below every quantity.
#[inline]
pub fn most(a: f64, b: f64) -> f64 {
    f64::from_bits(
        a.to_bits()
            .cast_signed()
            .max(b.to_bits().cast_signed())
            .cast_unsigned(),
    )
}

/// One that takes a flag is the top of a ratio if that is true, and else the bottom, over the same attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    One,
    Submitted,
    Started,
    Attempts,
    Ended,
    /// Of ended jobs whose outcome is recorded.
    Succeeded(bool),
    /// The start of an attempt that had usage.
    StartTime,
    Wait(bool),
    EligibleWait(bool),
    WaitedFor(Col, bool),
    Backfilled(bool),
    Runtime(bool),
    EndedCpus,
    /// Of ended attempts with a time limit: the run time if true, else the limit.
    Limited(bool),

    // The rest are rates, for each second that an attempt ran.
    Wall,
    Cpus,
    MilliGpus,
    Nodes,
    MemoryMib,
    Billing,
    /// Of attempts that report it: what was used if true, else what was held.
    CpuUse(bool),
    MemoryUse(bool),
    GpuUse(bool),
    WastedCpus,
    BackfilledCpus(bool),
    /// The weighted factor if true, else its weight.
    Expansion(bool),
}

#[inline]
fn when(condition: bool, value: f64) -> f64 {
    if condition { value } else { MISSING }
}

#[inline]
fn pick(first: bool, a: f64, b: f64) -> f64 {
    if first { a } else { b }
}

/// An optional value's, where it is present.
#[inline]
fn inner(value: u32) -> f64 {
    value.wrapping_sub(1).into()
}

#[inline]
fn wide(low: u32, high: u32) -> f64 {
    f64::from(high) * 4_294_967_296.0 + f64::from(low) - 1.0
}

impl Quantity {
    pub fn is_rate(self) -> bool {
        use Quantity::*;
        matches!(
            self,
            Wall | Cpus | MilliGpus | Nodes | MemoryMib | Billing | WastedCpus
        ) || matches!(
            self,
            CpuUse(_) | MemoryUse(_) | GpuUse(_) | BackfilledCpus(_) | Expansion(_)
        )
    }

    pub fn fill(self, cursor: &mut Cursor, out: &mut [f64; VECTOR]) -> Result<()> {
        if self.is_rate() {
            self.fill_rate(cursor, out)
        } else {
            self.fill_amount(cursor, out)
        }
    }

    fn fill_amount(self, c: &mut Cursor, out: &mut [f64; VECTOR]) -> Result<()> {
        use Col::{Cpus, Eligible, Flags, Limit, Run, Submit, Wait};
        let ended = |flags: u32| flags & (flag::OPEN | flag::FOLLOWED) == 0;
        let finished = |wait: u32, flags: u32| (wait > 0) & (flags & flag::OPEN == 0);
        match self {
            Self::Submitted => c.map([Flags], out, move |[flags]| {
                when(flags & flag::CONTINUES == 0, 1.0)
            }),
            Self::Started => c.map([Wait, Flags], out, move |[wait, flags]| {
                when((wait > 0) & (flags & flag::CONTINUES == 0), 1.0)
            }),
            Self::Attempts => c.map([Wait], out, move |[wait]| when(wait > 0, 1.0)),
            Self::Ended => c.map([Flags], out, move |[flags]| when(ended(flags), 1.0)),
            Self::Succeeded(sum) => c.map([Flags], out, move |[flags]| {
                when(
                    ended(flags) & (flags & flag::NO_STATE == 0),
                    pick(sum, (flags & flag::SUCCEEDED).into(), 1.0),
                )
            }),
            Self::StartTime => c.map([Submit, Wait, Run], out, move |[submit, wait, run]| {
                when(run > 0, inner(submit.wrapping_add(wait)))
            }),
            Self::Wait(sum) => c.map([Wait, Flags], out, move |[wait, flags]| {
                when(
                    (wait > 0) & (flags & flag::NO_SUBMIT == 0),
                    pick(sum, inner(wait), 1.0),
                )
            }),
            Self::EligibleWait(sum) => c.map(
                [Wait, Eligible, Flags],
                out,
                move |[wait, eligible, flags]| {
                    let known = (wait > 0) & (eligible > 0) & (flags & flag::NO_SUBMIT == 0);
                    when(known, pick(sum, wait.saturating_sub(eligible).into(), 1.0))
                },
            ),
            Self::WaitedFor(col, sum) => {
                c.map([Wait, Flags, col], out, move |[wait, flags, part]| {
                    when(
                        (wait > 0) & (flags & flag::WAITED_KNOWN != 0),
                        pick(sum, part.into(), 1.0),
                    )
                })
            }
            Self::Backfilled(sum) => c.map([Wait, Flags], out, move |[wait, flags]| {
                let counts = !sum | (flags & flag::BACKFILLED != 0);
                when(
                    (wait > 0) & (flags & flag::BACKFILL_KNOWN != 0),
                    pick(counts, 1.0, 0.0),
                )
            }),
            Self::Runtime(sum) => c.map([Wait, Flags, Run], out, move |[wait, flags, run]| {
                when(finished(wait, flags), pick(sum, run.into(), 1.0))
            }),
            Self::EndedCpus => c.map([Wait, Flags, Cpus], out, move |[wait, flags, cpus]| {
                when(finished(wait, flags), cpus.into())
            }),
            Self::Limited(sum) => c.map(
                [Wait, Flags, Run, Limit],
                out,
                move |[wait, flags, run, limit]| {
                    when(
                        finished(wait, flags) & (limit > 1),
                        pick(sum, run.into(), inner(limit)),
                    )
                },
            ),
            _ => c.map([], out, move |[]| 1.0),
        }
    }

    fn fill_rate(self, c: &mut Cursor, out: &mut [f64; VECTOR]) -> Result<()> {
        use Col::*;
        let busy = |low: u32, high: u32, run: u32| wide(low, high) / (1000.0 * f64::from(run));
        match self {
            Self::Cpus => c.map([Run, Cpus], out, move |[run, cpus]| {
                when(run > 0, cpus.into())
            }),
            Self::MilliGpus => c.map([Run, MilliGpus], out, move |[run, gpus]| {
                when((run > 0) & (gpus > 0), inner(gpus))
            }),
            Self::Nodes => c.map([Run, Nodes], out, move |[run, nodes]| {
                when((run > 0) & (nodes > 0), nodes.into())
            }),
            Self::MemoryMib => c.map([Run, Memory, MemoryHigh], out, move |[run, low, high]| {
                when((run > 0) & (low | high > 0), wide(low, high))
            }),
            Self::Billing => c.map([Run, Billing], out, move |[run, billing]| {
                when((run > 0) & (billing > 0), inner(billing))
            }),
            Self::CpuUse(used) => c.map(
                [Run, Cpus, CpuUsed, CpuUsedHigh],
                out,
                move |[run, cpus, low, high]| {
                    when(
                        (run > 0) & (low | high > 0),
                        if used {
                            busy(low, high, run)
                        } else {
                            cpus.into()
                        },
                    )
                },
            ),
            Self::WastedCpus => c.map(
                [Run, Cpus, CpuUsed, CpuUsedHigh],
                out,
                move |[run, cpus, low, high]| {
                    let unused = f64::from(cpus) - busy(low, high, run);
                    when(
                        (run > 0) & (low | high > 0),
                        pick(unused > 0.0, unused, 0.0),
                    )
                },
            ),
            Self::MemoryUse(used) => c.map(
                [Run, Memory, MemoryHigh, MemoryUsed, MemoryUsedHigh],
                out,
                move |[run, low, high, peak, peak_high]| {
                    let known = (run > 0) & ((low > 1) | (high > 0)) & (peak | peak_high > 0);
                    when(known, pick(used, wide(peak, peak_high), wide(low, high)))
                },
            ),
            Self::GpuUse(used) => c.map(
                [Run, MilliGpus, GpuUsed, GpuUsedHigh],
                out,
                move |[run, gpus, low, high]| {
                    let known = (run > 0) & (gpus > 1) & (low | high > 0);
                    when(
                        known,
                        if used {
                            busy(low, high, run)
                        } else {
                            inner(gpus) / 1000.0
                        },
                    )
                },
            ),
            Self::BackfilledCpus(sum) => {
                c.map([Run, Cpus, Flags], out, move |[run, cpus, flags]| {
                    let counts = !sum | (flags & flag::BACKFILLED != 0);
                    when(
                        (run > 0) & (flags & flag::BACKFILL_KNOWN != 0),
                        pick(counts, cpus.into(), 0.0),
                    )
                })
            }
            Self::Expansion(weighted) => c.map(
                [Run, Wait, Nodes, Flags],
                out,
                move |[run, wait, nodes, flags]| {
                    let factor = if weighted {
                        1.0 + inner(wait) / f64::from(run)
                    } else {
                        1.0
                    };
                    when(
                        (run > 0) & (flags & flag::NO_SUBMIT == 0),
                        factor * f64::from(nodes.max(1)),
                    )
                },
            ),
            _ => c.map([Run], out, move |[run]| when(run > 0, 1.0)),
        }
    }
}
