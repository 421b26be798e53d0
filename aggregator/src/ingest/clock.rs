//! What to make of the times that a controller puts on its events, when its clock or ours may be wrong.
//!
//! Events are logged at the controller's time, since a spool may deliver them days late. That time also tells which of
//! two controllers sent the newer state. A clock that is set wrong, or set right again, must neither drag the cluster's
//! time into the future nor leave the live state waiting for a time that has already been recorded.

use crate::{model::MAX_SKEW_MS, store::SenderRecord};

/// A controller sends statistics more often than this. So an event, or a live state, that is further behind the
/// controller's last heartbeat comes from a spool's backlog.
pub(super) const BACKLOG_MS: i64 = 20_000;

/// One sender's clock, beside ours.
#[derive(Clone, Copy)]
pub(super) struct SenderClock {
    now_ms: i64,
    /// The sender's own time at its last heartbeat, if that was recent and said that it is in control.
    in_control_at_ms: Option<i64>,
}

impl SenderClock {
    pub fn new(sender: &SenderRecord, now_ms: i64) -> Self {
        let heartbeat = sender.health.as_ref();
        let in_control = heartbeat.filter(|health| health.in_control);
        let recent = in_control.filter(|_| sender.silence_ms(now_ms) < BACKLOG_MS);
        Self {
            now_ms,
            in_control_at_ms: recent.map(|health| health.time_ms),
        }
    }

    /// The time to log for what the sender stamped with `sent_ms`. A stamp from the future is replaced with the present.
    pub fn time_to_log(&self, sent_ms: i64) -> i64 {
        if self.is_in_future(sent_ms) {
            self.now_ms
        } else {
            sent_ms.max(0)
        }
    }

    /// The start to log for a gap that the sender dated `since_ms`.
    ///
    /// A gap that a wrong clock dated may have been of any length, so it counts as long: the array tasks that vanished
    /// in it are then lost, and not taken for cancelled.
    pub fn gap_start_to_log(&self, since_ms: i64) -> i64 {
        if self.is_in_future(since_ms) {
            0
        } else {
            since_ms
        }
    }

    /// Whether an event is newer than a live state that has reached `state_ms`.
    ///
    /// A current event from the controller in control always counts as newer, because the state's time may have come
    /// from a clock that was ahead.
    pub fn supersedes(&self, sent_ms: i64, state_ms: i64) -> bool {
        self.time_to_log(sent_ms) >= state_ms || self.is_current(sent_ms)
    }

    /// Whether the sender's clock and ours both say that the state's time has not come yet. Both were then set back.
    pub fn shows_set_back(&self, sent_ms: i64, state_ms: i64) -> bool {
        self.is_in_future(state_ms) && !self.is_in_future(sent_ms) && self.is_current(sent_ms)
    }

    fn is_in_future(&self, time_ms: i64) -> bool {
        time_ms > self.now_ms + MAX_SKEW_MS
    }

    /// Whether the sender is in control and has just made this event, as opposed to replaying it from a spool.
    fn is_current(&self, sent_ms: i64) -> bool {
        self.in_control_at_ms
            .is_some_and(|heartbeat_ms| sent_ms >= heartbeat_ms.saturating_sub(BACKLOG_MS))
    }
}

#[cfg(test)]
mod tests {
    use spulse_proto::ingest::Health;

    use super::*;

    const NOW: i64 = 1_800_000_000_000;
    const HOUR: i64 = 3_600_000;

    fn clock(offset_ms: i64, in_control: bool, silence_ms: i64) -> SenderClock {
        let health = Health {
            time_ms: NOW - silence_ms + offset_ms,
            in_control,
            ..Health::default()
        };
        let sender = SenderRecord {
            health: Some(health),
            heartbeat_ms: NOW - silence_ms,
            ..SenderRecord::default()
        };
        SenderClock::new(&sender, NOW)
    }

    #[test]
    fn only_a_current_event_from_the_controller_in_control_supersedes_a_later_time() {
        assert!(clock(0, true, 0).supersedes(NOW, NOW + HOUR));
        assert!(clock(-HOUR, true, 0).supersedes(NOW - HOUR, NOW));
        let backlog = NOW - HOUR;
        assert!(!clock(0, true, 0).supersedes(backlog, NOW));
        let standby = clock(0, false, 0);
        assert!(!standby.supersedes(NOW - 1, NOW));
        let gone = clock(0, true, HOUR);
        assert!(!gone.supersedes(NOW - HOUR, NOW));
    }

    #[test]
    fn a_gap_that_begins_in_the_future_counts_as_long() {
        assert_eq!(clock(0, true, 0).gap_start_to_log(NOW - 5), NOW - 5);
        assert_eq!(clock(HOUR, true, 0).gap_start_to_log(NOW + HOUR), 0);
    }

    #[test]
    fn time_goes_back_only_when_both_clocks_say_so() {
        assert!(clock(0, true, 0).shows_set_back(NOW, NOW + HOUR));
        let ours_is_behind = clock(HOUR, true, 0);
        assert!(!ours_is_behind.shows_set_back(NOW + HOUR, NOW + HOUR));
        let theirs_is_behind = clock(-HOUR, true, 0);
        assert!(!theirs_is_behind.shows_set_back(NOW - HOUR, NOW));
    }
}
