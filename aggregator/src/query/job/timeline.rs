//! One job's events, picked from the feed by its id and its identity.

use std::collections::VecDeque;

use spulse_proto::v1::{Event, Job};

use super::find::{FoundJob, Identity};
use crate::{
    limit::require_caller,
    model::JobId,
    query::{Query, Result, events::event_message, internal},
    store::FeedItem,
};

/// A large array has thousands of events, which nobody reads one by one.
pub const MAX_EVENTS: usize = 200;
/// How long after an event its neighbours in time may still be stored, since a sweep finds them one by one.
const SETTLE_SECONDS: i64 = 60;
const POSITIONS_PER_SECOND: u64 = 1_000_000;

#[derive(Default)]
pub struct Timeline {
    /// The latest, oldest first.
    pub events: VecDeque<Event>,
    pub is_cut_short: bool,
}

impl Identity {
    /// Whether an event with this job's id is of this job or of a later one of the same owner.
    pub fn is_not_before(&self, item: &FeedItem) -> bool {
        let same_owner = self.uid == Some(item.uid) || self.user == item.event.user;
        // Format 1 stored no submit time. An earlier job's events all happened before this one was submitted.
        same_owner && item.submit_time.unwrap_or(item.event.time) >= self.first_submit_time
    }
}

impl Query {
    /// The job's events up to `at_time`, or with 0 all of them. `whole` describes the job at that moment.
    pub(super) fn timeline(
        &self,
        found: &FoundJob,
        id: JobId,
        whole: &Job,
        at_time: i64,
    ) -> Result<Timeline> {
        let mut timeline = Timeline::default();
        // Imports and nodes make no events, and a search for them would read the whole feed.
        let was_watched = !found.records.is_empty()
            || found
                .attempts
                .iter()
                .any(|attempt| attempt.source == "controller");
        let Some(sight) = found.sight.as_ref().filter(|_| was_watched) else {
            return Ok(timeline);
        };
        let last_time = match (whole.end_time, at_time) {
            (0, 0) => i64::MAX,
            (0, time) | (time, _) => time,
        };
        let position_of = |time: i64| (time.max(0) as u64).saturating_mul(POSITIONS_PER_SECOND);
        let settled = position_of(last_time.saturating_add(SETTLE_SECONDS));
        let expired_to = sight.latest.record.expired_to;
        if settled < expired_to {
            return Ok(timeline);
        }

        let identity = &found.identity;
        let is_its = |item: &FeedItem| {
            !item.event.job.is_empty()
                && id.matches(item)
                && identity.is_not_before(item)
                && item
                    .submit_time
                    .is_none_or(|time| time <= identity.last_submit_time)
                && item.event.time <= last_time
                && sight.access.job_history.shows(item.uid, &item.account)
        };
        // An event is never stored before its time, but an end that is recovered after an outage is stored long after.
        let mut awaits_end = whole.end_time > 0;
        let after = position_of(identity.first_submit_time)
            .saturating_sub(1)
            .max(expired_to);
        for entry in self.store.feed_after(&found.cluster, after, false, &[id]) {
            require_caller()?;
            let (position, feed) = entry.map_err(internal)?;
            if position > settled && !awaits_end {
                break;
            }
            for item in feed.items.into_iter().filter(is_its) {
                if item.event.kind == "ended" && item.event.time == last_time {
                    awaits_end = false;
                }
                timeline
                    .events
                    .push_back(event_message(&found.cluster, item));
                if timeline.events.len() > MAX_EVENTS {
                    timeline.events.pop_front();
                    timeline.is_cut_short = true;
                }
            }
        }
        Ok(timeline)
    }
}
