//! The one writer. It takes batches from every sender, commits them together, acknowledges them, and publishes a view.

mod chronicle;
mod clock;
mod commit;
mod controller;
mod extras;
#[cfg(test)]
pub(crate) mod tests;
mod usage;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use commit::{Chronicles, Commit, Reconcilers};
use spulse_proto::ingest::{Ack, Batch};
use tokio::sync::{mpsc, watch};
use tonic::Status;

use crate::{config::SharedConfig, model::now_ms, store::Store, view::View};

/// Batches that may wait for the writer. Senders past it are slowed, and keep their events in their own spools.
const QUEUE: usize = 32;
/// A commit takes whatever is waiting, up to about this many events.
const EVENTS_PER_COMMIT: usize = 32_768;
/// A checkpoint is written when a replay would cost this many rows, or as many as the state has if that is more.
const CHECKPOINT_WEIGHT: usize = 20_000;
const EXPIRY_PERIOD_MS: i64 = 3_600_000;
const WAKE_PERIOD: std::time::Duration = std::time::Duration::from_secs(60);
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone)]
pub struct Ingest(mpsc::Sender<Option<Delivery>>);

/// One sender's stream of batches.
pub struct Connection {
    ingest: Ingest,
    acks: mpsc::Sender<Result<Ack, Status>>,
    failed: Arc<AtomicBool>,
}

struct Delivery {
    batch: Batch,
    reply: Reply,
}

struct Reply {
    ack: mpsc::OwnedPermit<Result<Ack, Status>>,
    /// Once a batch has failed, those behind it must fail too, or its events would be taken for dropped.
    failed: Arc<AtomicBool>,
}

struct Writer {
    store: Arc<Store>,
    view: watch::Sender<View>,
    config: SharedConfig,
    reconcilers: Reconcilers,
    chronicles: Chronicles,
    joiner: usage::Joiner,
    tidier: Option<JoinHandle<()>>,
    checkpointer: Option<JoinHandle<()>>,
    failing: bool,
    /// Whether a batch has come since the last tick.
    has_been_sent_to: bool,
    next_expiry_ms: i64,
    /// `keep_events_days` at the last expiry.
    kept_days: u32,
}

impl Ingest {
    /// Starts the writer, which ends when the last handle is dropped.
    pub fn start(
        store: Arc<Store>,
        view: watch::Sender<View>,
        config: SharedConfig,
    ) -> std::io::Result<(Self, JoinHandle<()>)> {
        let (sender, deliveries) = mpsc::channel(QUEUE);
        let writer = Writer {
            joiner: usage::Joiner::start(store.clone(), view.subscribe())?,
            store,
            view,
            config,
            reconcilers: Reconcilers::default(),
            chronicles: Chronicles::default(),
            tidier: None,
            checkpointer: None,
            failing: false,
            has_been_sent_to: false,
            next_expiry_ms: 0,
            kept_days: 0,
        };
        Ok((
            Ingest(sender),
            thread::Builder::new()
                .name("writer".into())
                .spawn(|| writer.run(deliveries))?,
        ))
    }

    /// Each batch that the connection is given gets one answer.
    pub fn connect(&self) -> (Connection, mpsc::Receiver<Result<Ack, Status>>) {
        let (acks, answers) = mpsc::channel(4 * QUEUE);
        (
            Connection {
                ingest: self.clone(),
                acks,
                failed: Arc::default(),
            },
            answers,
        )
    }

    /// Wakes the writer now and then, so that old data expires even if nothing reports. Returns if it has died.
    pub async fn supervise(&self) {
        while self.0.send(None).await.is_ok() {
            let _ = tokio::time::timeout(WAKE_PERIOD, self.0.closed()).await;
        }
    }
}

impl Connection {
    pub async fn send(&self, batch: Batch) -> Result<(), Status> {
        let named = batch.sender.as_ref().is_some_and(|sender| {
            let fits =
                |name: &str| name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control);
            !sender.cluster.is_empty() && fits(&sender.cluster) && fits(&sender.host)
        });
        if !named {
            return Err(Status::invalid_argument(
                "a batch must name its cluster and host, in up to 255 printable bytes",
            ));
        }
        if !batch.events.is_empty() && !(1..1 << 62).contains(&batch.first_number) {
            return Err(Status::invalid_argument("events are numbered from 1"));
        }
        let ack = self
            .acks
            .clone()
            .reserve_owned()
            .await
            .map_err(|_| Status::cancelled("the sender has gone"))?;
        let delivery = Delivery {
            batch,
            reply: Reply {
                ack,
                failed: self.failed.clone(),
            },
        };
        self.ingest
            .0
            .send(Some(delivery))
            .await
            .map_err(|_| Status::unavailable("the daemon is stopping"))
    }

    /// Ends the stream of answers with an error.
    pub async fn refuse(self, status: Status) {
        let _ = self.acks.send(Err(status)).await;
    }
}

impl Writer {
    fn run(mut self, mut deliveries: mpsc::Receiver<Option<Delivery>>) {
        while let Some(first) = deliveries.blocking_recv() {
            self.expire_if_due();
            self.tidy_history_if_due();
            let Some(first) = first else {
                self.tick();
                continue;
            };
            self.has_been_sent_to = true;
            let mut events = first.batch.events.len();
            let mut group = vec![first];
            while events < EVENTS_PER_COMMIT
                && let Ok(Some(next)) = deliveries.try_recv()
            {
                events += 1 + next.batch.events.len();
                group.push(next);
            }
            group.retain(|delivery| !delivery.reply.failed.load(Ordering::Relaxed));
            let (batches, replies): (Vec<_>, Vec<_>) = group
                .into_iter()
                .map(|each| (each.batch, each.reply))
                .unzip();
            let store = self.store.clone();
            match store.watch_health(|| self.commit(batches)) {
                Ok(acks) => replies
                    .into_iter()
                    .zip(acks)
                    .for_each(|(reply, ack)| drop(reply.ack.send(Ok(ack)))),
                Err(error) => self.fail(&error, replies),
            }
        }
        self.checkpointer.map(JoinHandle::join);
        self.tidier.map(JoinHandle::join);
    }

    fn commit(&mut self, batches: Vec<Batch>) -> anyhow::Result<Vec<Ack>> {
        let view = self.view.borrow().clone();
        let mut commit = Commit::new(
            &self.store,
            view,
            &mut self.reconcilers,
            &mut self.chronicles,
            now_ms(),
        );
        let config = self.config.get();
        let acks = batches
            .into_iter()
            .map(|batch| commit.add(batch, &config.cloud))
            .collect::<anyhow::Result<_>>()?;
        let mut view = commit.finish()?;
        self.checkpoint_if_due(&mut view);
        self.view.send_replace(view);
        self.joiner.wake();
        if std::mem::take(&mut self.failing) {
            tracing::info!("the store takes events again");
        }
        Ok(acks)
    }

    /// Nothing was published, so the state is still that of the last commit. Senders reconnect and send again.
    fn fail(&mut self, error: &anyhow::Error, replies: Vec<Reply>) {
        if !std::mem::replace(&mut self.failing, true) {
            tracing::error!(
                "cannot store events, which wait in the senders' spools meanwhile: {error:#}"
            );
        }
        self.view.send_modify(|view| {
            for name in view.keys().cloned().collect::<Vec<_>>() {
                Arc::make_mut(&mut view[&name]).trouble =
                    Some(format!("the daemon cannot store events: {error:#}").into());
            }
        });
        self.reconcilers.clear();
        self.chronicles.clear();
        for reply in replies {
            reply.failed.store(true, Ordering::Relaxed);
            reply
                .ack
                .send(Err(Status::unavailable(format!("{error:#}"))));
        }
    }

    /// Shows whether the store takes writes while nobody sends any, and lets old steps expire meanwhile.
    fn tick(&mut self) {
        if !std::mem::take(&mut self.has_been_sent_to) {
            let probe = || self.store.transaction().commit(true);
            // The store's health keeps the outcome.
            let _ = self.store.watch_health(probe);
        }
        self.joiner.wake();
    }

    /// It is due each hour, and when `keep_events_days` changes.
    fn expire_if_due(&mut self) {
        let now_ms = now_ms();
        let days = self.store.config().keep_events_days.get();
        // A longer wait than the period means that the clock has been set back.
        let is_waiting = (1..=EXPIRY_PERIOD_MS).contains(&(self.next_expiry_ms - now_ms));
        if is_waiting && days == self.kept_days {
            return;
        }
        let before_ms = now_ms - i64::from(days) * 86_400_000;
        let mut period_ms = EXPIRY_PERIOD_MS;
        let mut view = self.view.borrow().clone();
        for name in view.keys().cloned().collect::<Vec<_>>() {
            let cluster = Arc::make_mut(&mut view[&name]);
            cluster.forget_senders(before_ms);
            if let Err(error) = self.store.expire_events(&mut cluster.record, before_ms) {
                tracing::warn!("cannot remove old events, and will try again: {error:#}");
                period_ms = WAKE_PERIOD.as_millis() as i64;
            }
        }
        self.view.send_replace(view);
        self.next_expiry_ms = now_ms + period_ms;
        self.kept_days = days;
    }

    fn tidy_history_if_due(&mut self) {
        let (store, now, view) = (
            self.store.clone(),
            now_ms() / 1000,
            self.view.borrow().clone(),
        );
        if self.tidier.as_ref().is_none_or(JoinHandle::is_finished)
            && store.history().needs_tidying(now, &view)
        {
            let tidy = move || {
                if let Err(error) = store.history().tidy(now, view) {
                    tracing::warn!(
                        "cannot seal recent jobs or remove old ones, and will try again: {error}"
                    );
                }
            };
            self.tidier = thread::Builder::new()
                .name("history".into())
                .spawn(tidy)
                .ok();
        }
    }

    fn checkpoint_if_due(&mut self, view: &mut View) {
        if self
            .checkpointer
            .as_ref()
            .is_some_and(|thread| !thread.is_finished())
        {
            return;
        }
        let due = view
            .iter()
            .find(|(_, cluster)| cluster.weight >= CHECKPOINT_WEIGHT.max(cluster.state.rows()));
        let Some((name, cluster)) = due.map(|(name, cluster)| (name.clone(), cluster.clone()))
        else {
            return;
        };
        Arc::make_mut(&mut view[&name]).weight = 0;
        let store = self.store.clone();
        let write = move || {
            if let Err(error) =
                store.write_checkpoint(&name, cluster.record.position, &cluster.state)
            {
                tracing::warn!(
                    "cannot write a checkpoint, so the next start will be slower: {error:#}"
                );
            }
        };
        self.checkpointer = thread::Builder::new()
            .name("checkpoint".into())
            .spawn(write)
            .ok();
    }
}
