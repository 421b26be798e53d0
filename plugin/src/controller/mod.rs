//! The side of the plugin that runs in slurmctld.
//!
//! ```text
//! end hook ─┐
//! sweeper ──┼─ channel ─ pump ─ spool ─ uplink
//! watch ────┘
//! ```

mod accounting;
mod channel;
mod gate;
mod guard;
mod jobs;
mod nodes;
mod pace;
mod pump;
mod slurmdbd;
mod snapshot;
mod sweeper;
mod tables;
mod tasks;
mod watch;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use channel::{Channel, Message};
use snapshot::Snapshots;
use spulse_proto::ingest::{Health, Sender, sender::Role};
use watch::Watch;

use crate::{
    options::Options,
    rows::{RawJob, RawTasks, Texts},
    slurm::{self, Controller, Release, Settings, job::Job, os},
    spool::Spool,
    status::{self, Topic},
    uplink,
};

/// What the hook and the plugin's threads share.
pub struct Side {
    /// `None` in a Slurm of which nothing may be touched.
    pub controller: Option<&'static Controller>,
    pub in_control: AtomicBool,
    spool: Arc<Spool>,
    channel: Channel,
    snapshots: Snapshots,
    /// Jobs whose end the hook has reported, for the sweeper to look at again.
    ended: Mutex<Vec<u32>>,
    watch: Watch,
    slurmdbd: slurmdbd::Knowledge,
    sweep_period_ms: AtomicU64,
    /// Set by the `disable` file and by the crash guard.
    stopped: AtomicBool,
    /// Set when the sweeper or the pump has panicked.
    broken: AtomicBool,
}

impl Side {
    /// Starts the plugin's threads. `controller` may instead say why Slurm can't be read.
    pub fn start(
        settings: &Settings,
        controller: Result<&'static Controller, String>,
    ) -> &'static Self {
        let (options, problems) = Options::parse(settings.parameters.split(','));
        if !problems.is_empty() {
            status::raise(
                Topic::Options,
                format!(
                    "in JobCompParams, {}. Mend it and restart slurmctld",
                    problems.join("; ")
                ),
            );
        }
        if let Err(cause) = &controller {
            mismatch(cause, "Nothing is read from it");
        }
        let sender = Sender {
            cluster: settings.cluster.clone(),
            host: os::host_name(),
            role: Role::Controller.into(),
            id: status::random(),
        };
        let folder = options
            .spool
            .clone()
            .unwrap_or_else(|| settings.state_folder.join("spulse"));
        slurm::log_info(&format!(
            "version {}, for Slurm {}, spooling to {}",
            env!("CARGO_PKG_VERSION"),
            Release::BUILT,
            folder.display()
        ));
        let side: &'static Self = Box::leak(Box::new(Self {
            controller: controller.ok(),
            in_control: true.into(),
            spool: Arc::new(Spool::new(folder, options.spool_limit, sender)),
            channel: Channel::new(),
            snapshots: Snapshots::new(),
            ended: Mutex::default(),
            watch: Watch::default(),
            slurmdbd: slurmdbd::Knowledge::new(settings),
            sweep_period_ms: 0.into(),
            stopped: false.into(),
            broken: false.into(),
        }));
        if let Some(controller) = side.controller {
            guard::start(side, controller);
            slurmdbd::start(side, controller, settings, options.sacctmgr.clone());
            side.spawn_vital("spulse-pump", move || pump::run(side, controller));
            side.spawn_vital("spulse-sweep", move || sweeper::run(side, controller));
            os::spawn("spulse-stats", move || watch::run(side, controller));
        }
        uplink::start(options, side.spool.clone(), Arc::new(side));
        side
    }

    /// Starts a thread without which the live state goes stale, so that the heartbeat says when it has ended.
    fn spawn_vital(&'static self, name: &'static str, work: impl FnOnce() + Send + 'static) {
        os::spawn(name, move || {
            status::contain(name, work);
            self.broken.store(true, Relaxed);
        });
    }

    /// The end hook. It runs under the job write lock, so it copies, pushes and returns.
    #[inline]
    pub fn job_ended(&self, job: Job, time_ms: i64) {
        fault_for_tests("hook");
        if !self.channel.has_room_for_hook() {
            // The record stays in Slurm's memory for MinJobAge, and the sweep will find it there.
            return self.channel.note_drop(time_ms);
        }
        let mut raw = Box::new(RawJob {
            texts: Texts::with_capacity(192),
            ..RawJob::default()
        });
        job.read(&mut raw, true);
        if raw.numbers.is_arrays_own_record() {
            raw.submitted_tasks = job.submitted_tasks();
            raw.tasks = RawTasks::for_end(job.task_words(), raw.numbers.array_tasks);
        }
        self.channel.push_at(time_ms, Message::End(raw));
    }
}

impl uplink::Client for &'static Side {
    /// Takes none of Slurm's locks, so a hung controller still sends it.
    fn health(&self) -> Option<Health> {
        self.spool.watch_keeper();
        let layout_ok = self
            .controller
            .is_some_and(|controller| controller.layout.ok());
        let blind =
            self.controller.is_none() || self.stopped.load(Relaxed) || self.broken.load(Relaxed);
        Some(Health {
            time_ms: status::now_ms(),
            in_control: self.in_control.load(Relaxed),
            blocked_ms: self.watch.blocked_ms(),
            layout_ok,
            polling: !layout_ok && !blind,
            trouble: status::trouble(),
            blind,
            plugin_version: env!("CARGO_PKG_VERSION").into(),
            slurm_version: Release::running().to_string(),
            spool_bytes: self.spool.depth(),
            sweep_period_ms: self.sweep_period_ms.load(Relaxed),
            lock_hold_max_ns: status::LOCK_MAX_NS.load(Relaxed),
            totals: Some(status::totals()),
        })
    }

    fn snapshot_wanted(&self) {
        self.snapshots.request(self.spool.acknowledged());
    }
}

fn mismatch(cause: &str, meanwhile: &str) {
    let (built, running) = (Release::BUILT, Release::running());
    let remedy = format!(
        "rebuild it with `make install-plugin SLURM_SOURCE=DIR`, where DIR is this Slurm {running}'s source, and restart slurmctld"
    );
    status::raise(
        Topic::Layout,
        format!(
            "the plugin was built for Slurm {built} and does not fit this one: {cause}. {meanwhile}; {remedy}"
        ),
    );
}

/// Panics if `SPULSE_TEST_PANIC` names this part. Release builds contain none of it.
#[inline]
fn fault_for_tests(part: &str) {
    if cfg!(debug_assertions)
        && std::env::var_os("SPULSE_TEST_PANIC").is_some_and(|named| named == part)
    {
        panic!("SPULSE_TEST_PANIC={part}");
    }
}
