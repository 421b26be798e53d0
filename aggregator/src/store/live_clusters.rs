//! The published view as the history sees it, when it looks for imported jobs that a plugin has too.

use spulse_history::{Batch, Ending, LiveClusters, Period};

use crate::{model::now_ms, view::View};

pub(super) struct Controllers<'a>(pub &'a View);

impl LiveClusters for Controllers<'_> {
    fn names(&self) -> Vec<String> {
        self.0.keys().map(|name| name.to_string()).collect()
    }

    fn jobs(&self, cluster: &str, submitted: Period) -> Batch {
        let mut batch = Batch::default();
        let Some(live) = self.0.get(cluster) else {
            return batch;
        };
        let now = now_ms() / 1000;
        let is_wanted = |time: i64| (submitted.from..submitted.to).contains(&time);
        for job in live
            .state
            .jobs
            .iter()
            .filter(|job| is_wanted(job.row.submit_time))
        {
            let as_it_stands = (now, job.state(), Ending::Open);
            // One task of a pending array is enough to recognise it. A job whose times cannot be stored has no twin.
            job.with_attempt(
                cluster,
                as_it_stands,
                |_| None,
                |attempt| _ = batch.push(attempt),
            );
        }
        batch
    }
}
