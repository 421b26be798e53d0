//! What one call may use: its lane, its caller's turns, and room for its answer.
//!
//! The server applies the allowance to the call's handler, as a task-local value. So a handler only has to call
//! `Query::run`, which finds the allowance there.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::Unread;

tokio::task_local! {
    static CURRENT: Allowance;
}

/// Each lane has its own turns and its own waiting line, so a query never waits behind those of another lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Lane {
    #[default]
    Visitors,
    /// Requests for `/metrics`.
    Scrapes,
    Administrators,
}

#[derive(Clone, Default)]
pub struct Allowance {
    pub(super) lane: Lane,
    /// The caller's share of the lane's turns. Absent for a caller who may take them all.
    pub(super) own_turns: Option<Arc<Semaphore>>,
    /// Counts the call's answer until it is read. Absent for a caller whose answers have no limit.
    pub unread: Option<Unread>,
}

impl Allowance {
    /// The allowance of a call that only its lane's turns limit.
    pub fn whole_lane(lane: Lane) -> Self {
        Allowance {
            lane,
            own_turns: None,
            unread: None,
        }
    }

    /// The allowance of the call that this task serves. Work that is done for no call counts as a visitor's.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Counts every query that `work` runs against this allowance.
    pub async fn apply<T>(self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self, work).await
    }
}
