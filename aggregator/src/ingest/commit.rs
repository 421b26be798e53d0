//! Turns batches into one write and the view that holds once it is on disk.

use std::{collections::hash_map::Entry, sync::Arc};

use anyhow::Result;
use foldhash::HashMap;
use prost::{Message, bytes::Bytes};
use spulse_proto::ingest::{Ack, Batch, Event, Gap, Health, Totals, event::Kind, sender::Role};

use super::{
    chronicle::Chronicle,
    extras::{self, Sampler},
    usage,
};
use crate::{
    config::CloudConfig,
    live::{Change, Reconciler},
    model::Name,
    store::{EntryWriter, FeedWriter, SenderRecord, Store, Transaction},
    view::{ClusterView, View},
};

/// The cluster's time never goes back, so one event from a clock that is far ahead must not drag it along.
/// MUNGE stops working beyond this skew too.
pub(super) const MAX_SKEW_MS: i64 = 300_000;
/// Statistics are never older than this, so a state that is further behind its controller is working off a spool.
const BACKLOG_MS: i64 = 20_000;

pub(super) type Reconcilers = HashMap<Name, Reconciler>;
pub(super) type Chronicles = HashMap<Name, Chronicle>;

pub(super) struct Commit<'a> {
    store: &'a Store,
    transaction: Transaction<'a>,
    view: View,
    reconcilers: &'a mut Reconcilers,
    chronicles: &'a mut Chronicles,
    senders: HashMap<(Name, u64), SenderRecord>,
    now_ms: i64,
    /// Heartbeats alone are not worth a sync.
    has_events: bool,
}

impl<'a> Commit<'a> {
    pub fn new(
        store: &'a Store,
        view: View,
        reconcilers: &'a mut Reconcilers,
        chronicles: &'a mut Chronicles,
        now_ms: i64,
    ) -> Self {
        let (transaction, senders) = (store.transaction(), HashMap::default());
        Commit {
            store,
            transaction,
            view,
            reconcilers,
            chronicles,
            senders,
            now_ms,
            has_events: false,
        }
    }

    pub fn add(&mut self, batch: Batch, cloud: &CloudConfig) -> Result<Ack> {
        let sender = batch.sender.unwrap_or_default();
        let (name, id, role) = (Name::new(&sender.cluster), sender.id, sender.role());
        if role == Role::Aggregator {
            if let Some(cluster) = self.view.get_mut(&name).map(Arc::make_mut) {
                let notices = decode_all(&batch.events, cluster);
                extras::note(cluster, notices, &mut self.transaction);
                self.transaction.put_cluster(&cluster.record);
                self.has_events = true;
            }
            return Ok(Ack::default());
        }
        let mut record = match self.senders.remove(&(name.clone(), id)) {
            Some(record) => record,
            None => self.store.sender(&sender)?.unwrap_or(SenderRecord {
                sender,
                ..SenderRecord::default()
            }),
        };
        record.heard_ms = self.now_ms;
        let mut cluster = Arc::unwrap_or_clone(self.view.remove(&name).unwrap_or_default());
        (cluster.record.name, cluster.trouble) = (name.to_string(), None);

        let follows_loss = lost_before(batch.first_number, &record) > 0;
        let events = new_events(batch.first_number, batch.events, &mut record, &mut cluster);
        self.has_events |= !events.is_empty();
        if role == Role::Controller && !events.is_empty() {
            if let Some(prices) = extras::new_prices(&cluster, cloud) {
                extras::note(&mut cluster, vec![prices], &mut self.transaction);
            }
            self.apply(&mut cluster, id, events, follows_loss)?;
        } else if role == Role::Node {
            let events = decode_all(&events, &mut cluster);
            usage::apply(&mut cluster, events, &mut self.transaction, self.now_ms);
        }
        usage::forget_silent(&mut cluster, &mut self.transaction, self.now_ms);
        let mut want_snapshot = false;
        if let Some(health) = batch.health {
            if role == Role::Controller && health.in_control && !health.blind {
                // A restart or a failed write may have cut a snapshot short, and both start a new reconciler.
                let reconciler = self
                    .reconcilers
                    .get(&name)
                    .filter(|_| cluster.record.controller == Some(id));
                want_snapshot = reconciler.is_none_or(|reconciler| {
                    !reconciler.has_had_snapshot()
                        || cluster.state.needs_snapshot() && !reconciler.in_snapshot()
                });
                if !want_snapshot && reconciler.is_some_and(|reconciler| !reconciler.in_snapshot())
                {
                    let behind = Some(health.time_ms - cluster.state.time_ms)
                        .filter(|behind| *behind > BACKLOG_MS);
                    cluster.record.current_at_ms =
                        self.now_ms - behind.unwrap_or(0).max(health.blocked_ms as i64);
                }
            }
            note_heartbeat(health, self.now_ms, &mut record, &mut cluster);
        }

        let ack = Ack {
            sender_id: id,
            synced_number: record.number,
            want_snapshot,
        };
        self.transaction.put_cluster(&cluster.record);
        self.view.insert(name.clone(), Arc::new(cluster));
        self.senders.insert((name, id), record);
        Ok(ack)
    }

    pub fn finish(mut self) -> Result<View> {
        self.senders
            .values()
            .for_each(|record| self.transaction.put_sender(record));
        self.transaction.commit(self.has_events)?;
        Ok(self.view)
    }

    /// The live state follows the controller with the latest snapshot. Of any other, only job ends still matter.
    /// `follows_loss` tells that the sender's events just before these never arrived.
    fn apply(
        &mut self,
        cluster: &mut ClusterView,
        sender: u64,
        events: Vec<Bytes>,
        mut follows_loss: bool,
    ) -> Result<()> {
        let own = cluster.own(self.now_ms);
        let ClusterView {
            record,
            state,
            steps,
            sample: last,
            unsampled,
            ..
        } = cluster;
        let mut sampler = Sampler {
            last,
            unsampled,
            own,
            now: self.now_ms / 1000,
        };
        let reconciler = self.reconcilers.entry(Name::new(&record.name)).or_default();
        let chronicle = match self.chronicles.entry(Name::new(&record.name)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Chronicle::new(self.store, &record.name, state)?),
        };
        let (mut entry, mut feed) = (EntryWriter::default(), FeedWriter::default());
        let (mut differences, mut changes) = (Vec::new(), Vec::<Change>::new());
        // Decoded here and one by one, an event is in this core's cache, and so is the memory that the last one freed.
        for bytes in &events {
            let Some(mut event) = decode(bytes, &mut record.totals) else {
                follows_loss = true;
                continue;
            };
            let time_ms = event.time_ms.clamp(0, self.now_ms + MAX_SKEW_MS);
            let is_as_sent = std::mem::replace(&mut event.time_ms, time_ms) == time_ms;
            let is_newcomer = record.controller != Some(sender);
            if matches!(event.kind, Some(Kind::SnapshotBegin(_))) && event.time_ms >= state.time_ms
            {
                record.controller = Some(sender);
            }
            if matches!(event.kind, Some(Kind::SnapshotEnd(_))) {
                // Until now, nodes may have been all that knew of these jobs.
                steps.keys().for_each(|(job, ..)| {
                    self.transaction
                        .ask_to_join(&record.name, *job, self.now_ms)
                });
            }
            // A controller that has just started reports ends before its first snapshot, which shows those jobs again.
            let early_end =
                matches!(event.kind, Some(Kind::JobEnd(_))) && event.time_ms >= state.time_ms;
            if record.controller == Some(sender) || early_end {
                if std::mem::take(&mut follows_loss) || is_newcomer {
                    let gap = gap_between(state.time_ms, event.time_ms);
                    reconciler.differences(state, gap, &mut differences);
                }
                reconciler.differences(state, event, &mut differences);
                for event in differences.drain(..) {
                    let in_snapshot = reconciler.in_snapshot();
                    sampler.before(
                        event.time_ms / 1000,
                        &record.name,
                        state,
                        in_snapshot,
                        &mut self.transaction,
                    );
                    if let Some(Kind::Cluster(row)) = &event.kind {
                        record.note_polling(row.polled, event.time_ms / 1000);
                    }
                    match event.kind {
                        // The reconciler makes up no job's row, and changes none.
                        Some(Kind::Job(_) | Kind::JobEnd(_)) if is_as_sent => {
                            entry.push_encoded(&event, bytes)
                        }
                        _ => entry.push(&event),
                    }
                    state.apply(event, &mut changes);
                }
            } else if let Some(Kind::JobEnd(row)) = event.kind {
                let known = chronicle.knows(self.store, state, &row)?;
                state.apply_late_end(entry.push_late_end(row, known), known, &mut changes);
            }
            chronicle.record(&changes, state, &mut self.transaction);
            for change in changes.drain(..) {
                if let (Change::Ended(end), 1..) = (&change, record.steps_since_ms) {
                    self.transaction
                        .ask_to_join(&record.name, end.job.row.job_id, self.now_ms);
                }
                feed.push(&change, state.time());
            }
        }
        chronicle.save(state.time(), &mut self.transaction);
        if entry.weight > 0 {
            record.position =
                self.transaction
                    .append(&record.name, record.position, state.time_ms, &entry);
            self.transaction
                .put_feed(&record.name, record.position, &feed);
            cluster.weight += entry.weight;
        }
        Ok(())
    }
}

/// Word that jobs may have ended unreported between two times.
fn gap_between(since_ms: i64, time_ms: i64) -> Event {
    let gap = Gap {
        since_ms,
        only_ends: false,
    };
    Event {
        time_ms,
        kind: Some(Kind::Gap(gap)),
    }
}

/// How many of a sender's events are missing ahead of the one with this number.
fn lost_before(number: u64, sender: &SenderRecord) -> u64 {
    // A sender that is new to this store may have delivered its earlier events to another.
    if sender.number == 0 {
        return 0;
    }
    number.saturating_sub(sender.number + 1)
}

/// Refusing an event that cannot be read would make its sender offer it for ever, and nothing after it.
fn decode(bytes: &[u8], totals: &mut Totals) -> Option<Event> {
    Event::decode(bytes)
        .inspect_err(|_| totals.events_dropped += 1)
        .ok()
}

fn decode_all(events: &[Bytes], cluster: &mut ClusterView) -> Vec<Event> {
    events
        .iter()
        .filter_map(|bytes| decode(bytes, &mut cluster.record.totals))
        .collect()
}

/// Drops what is a replay, and counts what the numbering shows to be missing.
fn new_events(
    first: u64,
    mut events: Vec<Bytes>,
    sender: &mut SenderRecord,
    cluster: &mut ClusterView,
) -> Vec<Bytes> {
    if events.is_empty() {
        return events;
    }
    let last = first + events.len() as u64 - 1;
    cluster.record.totals.events_dropped += lost_before(first, sender);
    events.drain(..((sender.number + 1).saturating_sub(first) as usize).min(events.len()));
    sender.number = sender.number.max(last);
    cluster.record.events_received += events.len() as u64;
    events
}

fn note_heartbeat(
    mut health: Health,
    now_ms: i64,
    sender: &mut SenderRecord,
    cluster: &mut ClusterView,
) {
    let mut old = sender
        .health
        .as_ref()
        .and_then(|health| health.totals)
        .unwrap_or_default();
    let new = health.totals.get_or_insert_default();
    for ((total, old), new) in fields(&mut cluster.record.totals)
        .into_iter()
        .zip(fields(&mut old))
        .zip(fields(new))
    {
        *new = (*new).max(*old);
        *total = total.saturating_add(*new - *old);
    }
    (sender.health, sender.heartbeat_ms) = (Some(health), now_ms);
    cluster.heard(sender.clone());
}

fn fields(totals: &mut Totals) -> [&mut u64; 7] {
    let Totals {
        events_dropped,
        errors,
        hook_calls,
        hook_ns,
        lock_holds,
        lock_ns,
        sweeps,
    } = totals;
    [
        events_dropped,
        errors,
        hook_calls,
        hook_ns,
        lock_holds,
        lock_ns,
        sweeps,
    ]
}
