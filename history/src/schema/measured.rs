//! Where each of an attempt's usage figures came from, and which of two figures stands.
//!
//! What nodes measured of the whole attempt wins over a log's figure, even a higher one: under cgroup v2, sacct's
//! memory includes the page cache. What they measured of only a part is a lower bound, so a log's higher figure stands.
//! A merged record may hold figures of each kind, and must remember which is which for the next merge.

use super::Attempt;
use crate::model::{Ending, Source, Used};

/// The origin of each figure in [`Used`]. The store holds these bits, so they never change.
///
/// The lowest three say that nodes measured the CPU time, the memory and the GPU time. The next three say that they
/// measured only a part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Figures(pub(crate) u32);

const CPU: u32 = 1;
const MEMORY: u32 = 1 << 1;
const GPU: u32 = 1 << 2;
/// How far above a figure's own bit is the one which says that only a part was measured.
const PART_SHIFT: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    /// A log gave the figure, or there is none.
    Unmeasured,
    MeasuredInPart,
    MeasuredWhole,
}

impl Figures {
    pub(crate) const NONE: Self = Self(0);

    /// The origins in a record that does not state them. The controller has no figures but those of its nodes.
    ///
    /// No job runs without CPU time and memory, so 0 of either means that its steps were never sampled. Idle GPUs are real.
    pub(crate) fn implied(attempt: &Attempt) -> Self {
        let is_whole = match attempt.source {
            Source::Import(_) => return Self::NONE,
            Source::Node => attempt.ending == Ending::Recorded,
            // Store format 1 did not keep how many of a job's nodes had reported.
            Source::Controller => attempt.nodes <= 1,
        };
        let used = &attempt.used;
        let has = |figure: u32, is_there: bool| if is_there { figure } else { 0 };
        let figures = Self(
            has(CPU, used.cpu_ms > Some(0))
                | has(MEMORY, used.peak_memory_mib > Some(0))
                | has(GPU, used.gpu_ms.is_some()),
        );
        if is_whole { figures } else { figures.in_part() }
    }

    /// The same figures, measured of only a part of the attempt.
    pub(crate) fn in_part(self) -> Self {
        Self(self.0 | (self.0 & (CPU | MEMORY | GPU)) << PART_SHIFT)
    }

    pub(crate) fn has_a_part(self) -> bool {
        self.0 >> PART_SHIFT != 0
    }

    fn origin(self, figure: u32) -> Origin {
        if self.0 & figure == 0 {
            Origin::Unmeasured
        } else if self.0 & figure << PART_SHIFT == 0 {
            Origin::MeasuredWhole
        } else {
            Origin::MeasuredInPart
        }
    }

    fn add(&mut self, figure: u32, origin: Origin) {
        self.0 |= match origin {
            Origin::Unmeasured => 0,
            Origin::MeasuredInPart => figure | figure << PART_SHIFT,
            Origin::MeasuredWhole => figure,
        };
    }
}

/// Takes each figure from one of two records, and tells the origins of those that it took.
pub(super) fn merge_usage(records: [(Used, Figures); 2]) -> (Used, Figures) {
    use Origin::{MeasuredInPart, MeasuredWhole, Unmeasured};

    let mut origins = Figures::NONE;
    let mut pick = |figure: u32, read: fn(&Used) -> Option<u64>| {
        let [one, other] = records.map(|(used, figures)| (read(&used), figures.origin(figure)));
        let (value, origin) = match (one.1, other.1) {
            (MeasuredWhole, Unmeasured) => one,
            (Unmeasured, MeasuredWhole) => other,
            // Both came from the same nodes, whose figures only grow.
            (MeasuredWhole, MeasuredWhole | MeasuredInPart) | (MeasuredInPart, MeasuredWhole) => {
                (one.0.max(other.0), MeasuredWhole)
            }
            (Unmeasured | MeasuredInPart, Unmeasured | MeasuredInPart) => one.max(other),
        };
        origins.add(figure, origin);
        value
    };
    let used = Used {
        cpu_ms: pick(CPU, |used| used.cpu_ms),
        peak_memory_mib: pick(MEMORY, |used| used.peak_memory_mib),
        gpu_ms: pick(GPU, |used| used.gpu_ms),
    };
    (used, origins)
}
