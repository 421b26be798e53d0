//! Turns batches into one write and the view that holds once it is on disk.

use std::{collections::hash_map::Entry, sync::Arc};

use anyhow::Result;
use foldhash::HashMap;
use prost::{Message, bytes::Bytes};
use spulse_proto::ingest::{Ack, Batch, Event, Health, PROTOCOL_LEVEL, Totals, sender::Role};

use super::{
    chronicle::Chronicle,
    clock::{BACKLOG_MS, SenderClock},
    controller::ControllerBatch,
    extras, usage,
};
use crate::{
    config::CloudConfig,
    live::Reconciler,
    model::Name,
    store::{SenderRecord, Store, Transaction},
    view::{ClusterView, View},
};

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
            self.add_controller_events(&mut cluster, &record, &events, follows_loss)?;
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
                    let sent_ms =
                        SenderClock::new(&record, self.now_ms).time_to_log(health.time_ms);
                    let behind =
                        Some(sent_ms - cluster.state.time_ms).filter(|behind| *behind > BACKLOG_MS);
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
            protocol_level: PROTOCOL_LEVEL,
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

    fn add_controller_events(
        &mut self,
        cluster: &mut ClusterView,
        sender: &SenderRecord,
        events: &[Bytes],
        follows_loss: bool,
    ) -> Result<()> {
        let name = Name::new(&cluster.record.name);
        let chronicle = match self.chronicles.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Chronicle::new(self.store, &name, &cluster.state)?),
        };
        let batch = ControllerBatch {
            sender_id: sender.sender.id,
            clock: SenderClock::new(sender, self.now_ms),
            follows_loss,
            now_ms: self.now_ms,
            cluster,
            reconciler: self.reconcilers.entry(name).or_default(),
            chronicle,
            store: self.store,
            transaction: &mut self.transaction,
        };
        batch.apply(events)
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
pub(super) fn decode(bytes: &[u8], totals: &mut Totals) -> Option<Event> {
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
