//! Which of an attempt's usage figures its compute nodes measured, as opposed to those that a log gave.
//!
//! What nodes measured wins over a log's figure, even a higher one: under cgroup v2, sacct's memory includes the page
//! cache. A merged record may hold figures of both kinds, and must remember which is which for the next merge.

use crate::model::{Source, Used};

/// A set of the figures in [`Used`]. The store holds these bits, so they never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Figures(pub(crate) u32);

impl Figures {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const CPU: Self = Self(1);
    pub(crate) const MEMORY: Self = Self(1 << 1);
    pub(crate) const GPU: Self = Self(1 << 2);

    /// What nodes measured of a record that has only one source. The controller has no figures but those of its nodes.
    ///
    /// No job runs without CPU time and memory, so 0 of either means that its steps were never sampled. Idle GPUs are real.
    pub(crate) fn implied(source: Source, used: &Used) -> Self {
        let has = |figure: Self, is_there: bool| if is_there { figure } else { Self::NONE };
        match source {
            Source::Import(_) => Self::NONE,
            Source::Node | Source::Controller => has(Self::CPU, used.cpu_ms > Some(0))
                .union(has(Self::MEMORY, used.peak_memory_mib > Some(0)))
                .union(has(Self::GPU, used.gpu_ms.is_some())),
        }
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn contains(self, figure: Self) -> bool {
        self.0 & figure.0 != 0
    }
}
