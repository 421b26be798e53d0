//! What compute nodes send, and the thread that joins it to the history.

use std::{
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use spulse_proto::ingest::{Event, StepUsage, event::Kind, step_usage::State};
use tokio::sync::watch;

use crate::{
    model::{MAX_SKEW_MS, Name, now_ms, usage::SILENT_MS},
    store::{Store, Transaction},
    view::{ClusterView, RunningStep, View},
};

/// A job's end and its steps' come within moments of each other, and one join serves them all.
const GATHER: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(5);
const EXPIRY_PERIOD: Duration = Duration::from_secs(86_400);
/// Until a controller has been silent for this long, the jobs that nodes report are left for it to describe.
const ABANDONED_MS: i64 = 3_600_000;
const MAX_NAME_BYTES: usize = 255;

pub(super) fn apply(
    cluster: &mut ClusterView,
    events: Vec<Event>,
    transaction: &mut Transaction,
    now_ms: i64,
) {
    let ClusterView { record, steps, .. } = cluster;
    for event in events {
        let Some(Kind::StepUsage(mut step)) = event.kind else {
            continue;
        };
        if step.node.len().max(step.user.len()) > MAX_NAME_BYTES
            || !(1..=now_ms + MAX_SKEW_MS).contains(&step.start_ms)
        {
            record.totals.events_dropped += 1;
            continue;
        }
        step.time_ms = step.time_ms.clamp(step.start_ms, now_ms + MAX_SKEW_MS);
        if !(1..=step.start_ms).contains(&record.steps_since_ms) {
            record.steps_since_ms = step.start_ms;
        }
        transaction.put_step(&record.name, &step);
        let place = (step.job_id, Name::new(&step.node), step.step_id);
        let is_news = if step.state() == State::Running {
            steps.insert(place, running(&step, now_ms)).is_none()
        } else {
            steps.remove(&place);
            true
        };
        if is_news {
            transaction.ask_to_join(&record.name, step.job_id, now_ms);
        }
    }
}

fn running(step: &StepUsage, now_ms: i64) -> RunningStep {
    let sane = |load: f32| if load.is_finite() { load.max(0.0) } else { 0.0 };
    RunningStep {
        uid: step.uid,
        // One from a spool is old news.
        heard_ms: if now_ms - step.time_ms > MAX_SKEW_MS {
            step.time_ms
        } else {
            now_ms
        },
        job_cpus: step.job_cpus,
        cpu_load: (step.time_ms - step.start_ms >= 1000).then(|| sane(step.cpu_load)),
        memory_bytes: step.memory_bytes,
        gpu_load: step
            .gpu
            .filter(|gpu| gpu.busy_ms.is_some())
            .map(|gpu| sane(gpu.load)),
    }
}

/// Once a minute, gives up on the steps of nodes that have fallen silent.
pub(super) fn forget_silent(cluster: &mut ClusterView, transaction: &mut Transaction, now_ms: i64) {
    if std::mem::replace(&mut cluster.steps_checked_minute, now_ms / 60_000) != now_ms / 60_000 {
        for (place, _) in cluster
            .steps
            .clone()
            .iter()
            .filter(|(_, step)| (now_ms - step.heard_ms).abs() > SILENT_MS)
        {
            cluster.steps.remove(place);
            transaction.ask_to_join(&cluster.record.name, place.0, now_ms);
        }
    }
}

/// It ends when it is dropped.
pub(super) struct Joiner(Option<(mpsc::SyncSender<()>, JoinHandle<()>)>);

impl Joiner {
    pub fn start(store: Arc<Store>, view: watch::Receiver<View>) -> std::io::Result<Self> {
        let (wake, woken) = mpsc::sync_channel(1);
        let work = move || {
            let mut failed = false;
            // A daemon that restarts often must expire steps too, but not while it catches up, unless it needs the room.
            let first_wait = if store.has_room() {
                EXPIRY_PERIOD / 24
            } else {
                Duration::ZERO
            };
            let mut expire_at = Instant::now() + first_wait;
            while woken.recv().is_ok() {
                let began = Instant::now();
                thread::sleep(GATHER);
                let names: Vec<Name> = view
                    .borrow()
                    .iter()
                    .filter(|(_, cluster)| cluster.record.steps_since_ms > 0)
                    .map(|(name, _)| name.clone())
                    .collect();
                let outcome = names.iter().try_for_each(|name| join(&store, &view, name));
                if began >= expire_at {
                    expire_at = began + expire_steps(&store, &names);
                }
                if let (Err(error), false) =
                    (&outcome, std::mem::replace(&mut failed, outcome.is_err()))
                {
                    tracing::warn!(
                        "cannot join usage to jobs, so efficiency in reports lags: {error:#}"
                    );
                }
                // However fast jobs end, joining leaves most of a core to others.
                thread::sleep(
                    (began.elapsed() - GATHER)
                        .saturating_mul(3)
                        .min(LONGEST_REST),
                );
            }
        };
        Ok(Joiner(Some((
            wake,
            thread::Builder::new().name("usage".into()).spawn(work)?,
        ))))
    }

    pub fn wake(&self) {
        self.0.iter().for_each(|(wake, _)| _ = wake.try_send(()));
    }
}

impl Drop for Joiner {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.0.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}

fn join(store: &Store, view: &watch::Receiver<View>, name: &Name) -> anyhow::Result<()> {
    let live = || {
        let cluster = view.borrow().get(name)?.clone();
        let heard_ms = cluster.record.current_at_ms.max(cluster.state.time_ms);
        (now_ms() - heard_ms < ABANDONED_MS).then(|| cluster.state.clone())
    };
    while store.join_usage(name, live)? {}
    Ok(())
}

/// Returns how long to wait before doing so again.
fn expire_steps(store: &Store, clusters: &[Name]) -> Duration {
    let before_ms = now_ms() - i64::from(store.config().keep_events_days.get()) * 86_400_000;
    let mut clusters = clusters.iter();
    match clusters.try_for_each(|name| store.expire_steps(name, before_ms)) {
        Ok(()) => EXPIRY_PERIOD,
        Err(error) => {
            tracing::warn!("cannot remove old steps, and will try again: {error:#}");
            super::WAKE_PERIOD
        }
    }
}
