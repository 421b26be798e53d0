//! What an attempt can tell about itself, and how two records of one attempt become one.

use super::{
    Attempt, Figures,
    measured::merge_usage,
    rules::{Merging, RawId},
};
use crate::model::{Ending, FIRST_UNNAMED_TASK, Key, Source};

impl<'a> Attempt<'a> {
    pub fn key(&self) -> Key<'a> {
        // A submission that is unknown, or after the start by a wrong clock, is taken to be at the start.
        let submitted = self
            .submit_time
            .or(self.start_time)
            .unwrap_or(self.end_time);
        Key {
            cluster: self.cluster,
            submit_time: self
                .start_time
                .map_or(submitted, |start| submitted.min(start)),
            job_id: self.job_id,
            array_index: self.array_index,
            start_time: self.start_time,
        }
    }

    /// Combines two records of one attempt. Unless they contradict each other, their order makes no difference.
    ///
    /// The better record is the one with a recorded end, then the controller's, then the one with the later end. Each
    /// field's rule says what is taken from the other.
    pub fn merge(self, other: Self) -> Self {
        let by_rank = self.rank().cmp(&other.rank());
        let order = by_rank.then_with(|| match (self.source.import(), other.source.import()) {
            // The earlier import is the better one.
            (Some(ours), Some(theirs)) => theirs.cmp(&ours),
            _ => (self.without_shared_fields()).cmp(&other.without_shared_fields()),
        });
        let (better, worse) = if order.is_ge() {
            (&self, &other)
        } else {
            (&other, &self)
        };
        let (used, measured) = merge_usage([
            (better.used, better.figures_beside(worse)),
            (worse.used, worse.figures_beside(better)),
        ]);
        let merging = Merging {
            may_fill: better.source != Source::Controller && worse.source != Source::Node,
            are_equals: by_rank.is_eq(),
            have_same_ending: better.ending == worse.ending,
            is_array_task: better.array_index.is_some(),
            exit_statuses: [better, worse].map(|record| (record.exit_code, record.signal)),
            used,
            measured,
        };
        let mut merged = Self::merge_fields(better, worse, &merging);
        merged.set_measured(merged.measured_figures());
        merged
    }

    /// The figures in `used` that compute nodes measured.
    pub(crate) fn measured_figures(&self) -> Figures {
        self.measured.unwrap_or_else(|| Figures::implied(self))
    }

    /// The same, once another record of the attempt has told how many nodes it had.
    fn figures_beside(&self, other: &Self) -> Figures {
        let figures = self.measured_figures();
        if self.source == Source::Node && self.nodes < other.nodes {
            figures.in_part()
        } else {
            figures
        }
    }

    /// Whether nodes measured only a part of the attempt that `whole` describes.
    pub fn measures_part_of(&self, whole: &Self) -> bool {
        self.figures_beside(whole).has_a_part()
    }

    /// Notes that nodes measured only a part of what it used, so that a log's higher figures stand.
    pub fn mark_as_measured_in_part(&mut self) {
        self.set_measured(self.measured_figures().in_part());
    }

    /// Leaves the field absent if the source implies these figures, so that records which mean the same are equal.
    pub(crate) fn set_measured(&mut self, figures: Figures) {
        let implied = Figures::implied(self);
        self.measured = (figures != implied).then_some(figures);
    }

    fn rank(&self) -> (Ending, bool, Source, i64) {
        // All imports are trusted alike.
        let trust = self
            .source
            .import()
            .map_or(self.source, |_| Source::Import(0));
        (self.ending, self.start_time.is_some(), trust, self.end_time)
    }

    /// The own id of a task, given another record of it.
    pub(crate) fn common_raw_id(&self, other: &Self) -> Option<u32> {
        RawId::common(self.raw_id, other.raw_id, self.array_index.is_some())
    }

    /// Whether it ended in a way after which Slurm runs a job again.
    #[inline]
    pub fn was_interrupted(&self) -> bool {
        matches!(
            self.state,
            "REQUEUED" | "RESIZING" | "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL"
        )
    }

    /// Only says that the job was waiting, so any record of its start replaces it.
    pub fn is_placeholder(&self) -> bool {
        self.start_time.is_none() && self.ending != Ending::Recorded
    }

    pub fn succeeded(&self) -> bool {
        self.state == "COMPLETED" && self.exit_code == 0 && self.signal == 0
    }

    /// Seconds from start to end, less suspended time.
    pub fn run_seconds(&self) -> Option<i64> {
        self.start_time
            .map(|start| (self.end_time - start - i64::from(self.suspended_seconds)).max(0))
    }

    /// The task's index, unless it is only a placeholder.
    pub fn known_array_index(&self) -> Option<u32> {
        self.array_index.filter(|index| *index < FIRST_UNNAMED_TASK)
    }

    /// The id as Slurm shows it: `12`, `12_3` or `12+1`. A task whose index is not known is `12_?`.
    pub fn id(&self) -> String {
        match (self.array_index, self.het_offset) {
            (Some(FIRST_UNNAMED_TASK..), _) => format!("{}_?", self.job_id),
            (Some(index), _) => format!("{}_{index}", self.job_id),
            (None, Some(offset)) => {
                format!("{}+{offset}", self.job_id.saturating_sub(offset.into()))
            }
            (None, None) => self.job_id.to_string(),
        }
    }
}
