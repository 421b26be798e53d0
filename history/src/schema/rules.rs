//! The rules by which a field is merged when two records describe one attempt.
//!
//! [`Attempt::merge`](super::Attempt::merge) decides which record is the better one. Each field's rule then picks
//! between that record's value and the other's.

use super::measured::Figures;
use crate::model::Used;

/// What the rules need to know of the two records as a whole.
pub struct Merging {
    /// The better record may take what it lacks from the other. The controller's lacks nothing, and what nodes know of
    /// a job besides its usage is only a guess.
    pub may_fill: bool,
    /// Neither is better, so the choice between them was arbitrary.
    pub are_equals: bool,
    /// Both say as much about the end. What a record said while the job ran is no part of its outcome.
    pub have_same_ending: bool,
    pub is_array_task: bool,
    /// The exit code and the signal of the better record, and of the other.
    pub exit_statuses: [(u16, u8); 2],
    /// The usage figures that stand, and their origins. `measured.rs` picks both together.
    pub used: Used,
    pub measured: Figures,
}

pub trait Rule<T> {
    /// The result does not depend on which record is better.
    const TAKES_FROM_BOTH: bool = false;

    fn merge(better: T, worse: T, merging: &Merging) -> T;
}

/// The better record's value stands.
pub struct Better;

impl<T> Rule<T> for Better {
    fn merge(better: T, _: T, _: &Merging) -> T {
        better
    }
}

/// The other record fills in a missing value. Between equals the greater value stands, since one that was cut short is
/// less than the whole.
pub struct Fill;

impl<T: Ord + Default> Rule<T> for Fill {
    #[inline]
    fn merge(better: T, worse: T, merging: &Merging) -> T {
        if !merging.may_fill || worse == T::default() {
            better
        } else if better == T::default() {
            worse
        } else if merging.are_equals {
            better.max(worse)
        } else {
            better
        }
    }
}

/// As [`Fill`], for what is known only once an attempt has ended.
pub struct Outcome;

impl<T: Ord + Default> Rule<T> for Outcome {
    #[inline]
    fn merge(better: T, worse: T, merging: &Merging) -> T {
        if merging.have_same_ending {
            Fill::merge(better, worse, merging)
        } else {
            better
        }
    }
}

/// As [`Outcome`], but the exit code and the signal come from the same record.
pub struct ExitStatus;

impl<T> Rule<T> for ExitStatus {
    fn merge(better: T, worse: T, merging: &Merging) -> T {
        let [of_better, of_worse] = merging.exit_statuses;
        if Outcome::merge(of_better, of_worse, merging) == of_better {
            better
        } else {
            worse
        }
    }
}

/// True if either record says so.
pub struct Either;

impl Rule<bool> for Either {
    const TAKES_FROM_BOTH: bool = true;

    fn merge(better: bool, worse: bool, _: &Merging) -> bool {
        better || worse
    }
}

/// A task has the own id that either record knows. Another job has none once either knows that it is no task.
pub struct RawId;

impl RawId {
    pub fn common(ours: Option<u32>, theirs: Option<u32>, is_array_task: bool) -> Option<u32> {
        if is_array_task {
            ours.max(theirs)
        } else {
            ours.min(theirs)
        }
    }
}

impl Rule<Option<u32>> for RawId {
    fn merge(better: Option<u32>, worse: Option<u32>, merging: &Merging) -> Option<u32> {
        if merging.may_fill {
            Self::common(better, worse, merging.is_array_task)
        } else {
            better
        }
    }
}

/// For each figure, what nodes measured of the whole attempt wins over a log's. Otherwise the higher stands.
pub struct Usage;

impl Rule<Used> for Usage {
    const TAKES_FROM_BOTH: bool = true;

    fn merge(_: Used, _: Used, merging: &Merging) -> Used {
        merging.used
    }
}

/// The origins of the figures that [`Usage`] took.
pub struct Measured;

impl Rule<Option<Figures>> for Measured {
    const TAKES_FROM_BOTH: bool = true;

    fn merge(_: Option<Figures>, _: Option<Figures>, merging: &Merging) -> Option<Figures> {
        Some(merging.measured)
    }
}
