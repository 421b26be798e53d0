//! Applies one batch of a controller's events to its cluster, and writes what follows from them: the log, the feed,
//! samples for time series, and the history.
//!
//! The live state follows the controller with the latest snapshot. Of any other controller, only job ends still matter.

use anyhow::Result;
use prost::bytes::Bytes;
use spulse_proto::ingest::{Event, Gap, JobRow, Mark, event::Kind};

use super::{chronicle::Chronicle, clock::SenderClock, commit::decode, extras::Sampler};
use crate::{
    live::{Change, Reconciler},
    series::Own,
    store::{EntryWriter, FeedWriter, Store, Transaction},
    view::ClusterView,
};

/// Where a batch comes from, and what it is applied to.
pub(super) struct ControllerBatch<'a, 'store> {
    pub sender_id: u64,
    pub clock: SenderClock,
    /// Whether the sender's events just before the next one never arrived.
    pub follows_loss: bool,
    pub now_ms: i64,
    pub cluster: &'a mut ClusterView,
    pub reconciler: &'a mut Reconciler,
    pub chronicle: &'a mut Chronicle,
    pub store: &'store Store,
    pub transaction: &'a mut Transaction<'store>,
}

/// What is gathered from event to event.
struct Output {
    /// Spulse's own figures, as the samples of this batch show them.
    own: Own,
    entry: EntryWriter,
    feed: FeedWriter,
    /// What the current event differs in from the state, and the transitions that those differences imply.
    differences: Vec<Event>,
    changes: Vec<Change>,
}

impl ControllerBatch<'_, '_> {
    pub fn apply(mut self, events: &[Bytes]) -> Result<()> {
        let mut output = Output {
            own: self.cluster.own(self.now_ms),
            entry: EntryWriter::default(),
            feed: FeedWriter::default(),
            differences: Vec::new(),
            changes: Vec::new(),
        };
        // Decoded here and one by one, an event is in this core's cache, and so is the memory that the last one freed.
        for bytes in events {
            match decode(bytes, &mut self.cluster.record.totals) {
                Some(event) => self.apply_event(event, bytes, &mut output)?,
                None => self.follows_loss = true,
            }
            self.record_changes(&mut output);
        }
        self.write(&output);
        Ok(())
    }

    /// `bytes` is the event as it was sent.
    fn apply_event(&mut self, mut event: Event, bytes: &[u8], output: &mut Output) -> Result<()> {
        let sent_ms = event.time_ms;
        let state_ms = self.cluster.state.time_ms;
        event.time_ms = self.clock.time_to_log(sent_ms);
        if let Some(Kind::Gap(gap)) = &mut event.kind {
            gap.since_ms = self.clock.gap_start_to_log(gap.since_ms);
        }
        let is_newer_than_state = self.clock.supersedes(sent_ms, state_ms);
        let is_newcomer = !self.is_followed();

        if is_newer_than_state && matches!(event.kind, Some(Kind::SnapshotBegin(_))) {
            self.cluster.record.controller = Some(self.sender_id);
        }
        if matches!(event.kind, Some(Kind::SnapshotEnd(_))) {
            self.ask_to_join_running_steps();
        }
        // A controller that has just started reports ends before its first snapshot, which shows those jobs again.
        let is_early_end = is_newer_than_state && matches!(event.kind, Some(Kind::JobEnd(_)));
        if !self.is_followed() && !is_early_end {
            if let Some(Kind::JobEnd(row)) = event.kind {
                self.apply_late_end(row, output)?;
            }
            return Ok(());
        }

        let time_ms = event.time_ms;
        let mut take_in = |kind| {
            let kind = Some(kind);
            let state = &self.cluster.state;
            self.reconciler
                .differences(state, Event { time_ms, kind }, &mut output.differences);
        };
        if self.clock.shows_set_back(sent_ms, state_ms) {
            take_in(Kind::ClockSetBack(Mark {}));
        }
        if std::mem::take(&mut self.follows_loss) || is_newcomer {
            take_in(Kind::Gap(Gap {
                since_ms: state_ms.min(time_ms),
                only_ends: false,
            }));
        }
        self.reconciler
            .differences(&self.cluster.state, event, &mut output.differences);
        let unaltered_bytes = (time_ms == sent_ms).then_some(bytes);
        self.apply_differences(unaltered_bytes, output);
        Ok(())
    }

    fn is_followed(&self) -> bool {
        self.cluster.record.controller == Some(self.sender_id)
    }

    /// Logs and applies each difference. `unaltered_bytes` spares encoding a job's row again.
    fn apply_differences(&mut self, unaltered_bytes: Option<&[u8]>, output: &mut Output) {
        let cluster = &mut *self.cluster;
        let mut sampler = Sampler {
            last: &mut cluster.sample,
            unsampled: &mut cluster.unsampled,
            own: &output.own,
            now: self.now_ms / 1000,
        };
        for event in output.differences.drain(..) {
            let time = event.time_ms / 1000;
            let in_snapshot = self.reconciler.in_snapshot();
            let name = &cluster.record.name;
            sampler.before(time, name, &cluster.state, in_snapshot, self.transaction);
            if let Some(Kind::Cluster(row)) = &event.kind {
                cluster.record.note_polling(row.polled, time);
            }
            // The reconciler makes up no job's row, and changes none.
            let is_job_row = matches!(event.kind, Some(Kind::Job(_) | Kind::JobEnd(_)));
            match unaltered_bytes.filter(|_| is_job_row) {
                Some(bytes) => output.entry.push_encoded(&event, bytes),
                None => output.entry.push(&event),
            }
            cluster.state.apply(event, &mut output.changes);
        }
    }

    fn apply_late_end(&mut self, row: JobRow, output: &mut Output) -> Result<()> {
        let state = &mut self.cluster.state;
        let is_known = self.chronicle.knows(self.store, state, &row)?;
        let row = output.entry.push_late_end(row, is_known);
        state.apply_late_end(row, is_known, &mut output.changes);
        Ok(())
    }

    /// Until a snapshot was complete, nodes may have been all that knew of these steps' jobs.
    fn ask_to_join_running_steps(&mut self) {
        let name = &self.cluster.record.name;
        for (job_id, ..) in self.cluster.steps.keys() {
            self.transaction.ask_to_join(name, *job_id, self.now_ms);
        }
    }

    /// Passes one event's transitions on to the history and the feed.
    fn record_changes(&mut self, output: &mut Output) {
        let ClusterView { record, state, .. } = &*self.cluster;
        self.chronicle
            .record(&output.changes, state, self.transaction);
        let nodes_report_usage = record.steps_since_ms > 0;
        for change in output.changes.drain(..) {
            if nodes_report_usage && let Change::Ended(end) = &change {
                self.transaction
                    .ask_to_join(&record.name, end.job.row.job_id, self.now_ms);
            }
            output.feed.push(&change, state.time());
        }
    }

    fn write(&mut self, output: &Output) {
        let ClusterView {
            record,
            state,
            weight,
            ..
        } = &mut *self.cluster;
        self.chronicle.save(state.time(), self.transaction);
        if output.entry.weight == 0 {
            return;
        }
        record.position =
            self.transaction
                .append(&record.name, record.position, state.time_ms, &output.entry);
        self.transaction
            .put_feed(&record.name, record.position, &output.feed);
        *weight += output.entry.weight;
    }
}
