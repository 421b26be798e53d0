//! The findings of `explain`, as one viewer may see them.

mod job;
mod queue;
mod scheduler;

use tonic::Status;

use super::{Result, Sight};
use crate::{
    explain::{Diagnosis, Inquiry, diagnose},
    model::Job,
};

/// Refuses a name that no cluster has, unless one hides its partitions.
pub(super) fn require_partitions<'a>(
    sights: &[Sight],
    names: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let may_have = |sight: &Sight, name: &str| {
        !sight.access.partitions.0 || sight.state.partitions.contains_key(name)
    };
    let missing = names
        .into_iter()
        .find(|name| !sights.iter().any(|sight| may_have(sight, name)));
    missing.map_or(Ok(()), |name| {
        Err(Status::not_found(format!("there is no partition {name:?}")))
    })
}

impl Sight {
    /// What holds up the queue. A viewer who may see no partition still gets the true totals.
    pub fn diagnose(&self) -> Diagnosis<'_> {
        let mut diagnosis = diagnose(&self.unconcealed);
        if !self.access.partitions.0 {
            diagnosis.partitions.clear();
        }
        diagnosis
    }

    fn shows(&self, job: &Job) -> bool {
        self.access.jobs.shows(job.owner.uid, &job.owner.account)
    }

    fn inquire<T>(&self, job: &Job, ask: impl FnOnce(&Inquiry) -> T) -> T {
        ask(&Inquiry {
            cluster: &self.unconcealed,
            visible: &self.state,
            job,
            now: self.known_time(),
            shows_job: &|job| self.shows(job),
            shows_account: &|account| self.access.usage.shows_account(account),
            shows_nodes: self.access.nodes.0,
        })
    }
}
