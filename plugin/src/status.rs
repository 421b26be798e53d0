//! What the plugin knows about itself: its counters, and what is wrong.

use std::{
    collections::BTreeMap,
    panic::{self, AssertUnwindSafe},
    sync::{
        Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use spulse_proto::ingest::Totals;

/// A trouble that comes and goes is logged at most this often.
const LOG_AGAIN_AFTER: Duration = Duration::from_secs(600);

pub static DROPPED: Counter = Counter::new();
pub static ERRORS: Counter = Counter::new();
pub static HOOK_CALLS: Counter = Counter::new();
pub static HOOK_NS: Counter = Counter::new();
pub static LOCK_HOLDS: Counter = Counter::new();
pub static LOCK_NS: Counter = Counter::new();
pub static LOCK_MAX_NS: AtomicU64 = AtomicU64::new(0);
pub static SWEEPS: Counter = Counter::new();

static LOG: OnceLock<fn(&str)> = OnceLock::new();
static TROUBLES: Mutex<BTreeMap<Topic, Trouble>> = Mutex::new(BTreeMap::new());

/// What a trouble is about, gravest first. Each topic has at most one at a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Disabled,
    Crashes,
    Layout,
    Panic,
    Unanswered,
    Options,
    Next,
    OldAggregator,
    Disk,
    Overflow,
    Damage,
    Names,
    Uplink,
}

struct Trouble {
    message: Option<String>,
    logged: Instant,
}

pub struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub fn totals() -> Totals {
    Totals {
        events_dropped: DROPPED.get(),
        errors: ERRORS.get(),
        hook_calls: HOOK_CALLS.get(),
        hook_ns: HOOK_NS.get(),
        lock_holds: LOCK_HOLDS.get(),
        lock_ns: LOCK_NS.get(),
        sweeps: SWEEPS.get(),
    }
}

/// Sends troubles, panics among them, to the host's log.
pub fn log_to(log: fn(&str)) {
    if LOG.set(log).is_ok() {
        panic::set_hook(Box::new(move |panic| {
            log(&panic.to_string().replace('\n', " "))
        }));
    }
}

/// Records a trouble, and logs and counts it if it is new. The message says what is wrong and how to mend it.
pub fn raise(topic: Topic, message: String) {
    let mut troubles = lock(&TROUBLES);
    let before = troubles.remove(&topic);
    let new = before
        .as_ref()
        .is_none_or(|before| before.message.is_none());
    let quiet_since = before
        .map(|before| before.logged)
        .filter(|logged| !new || logged.elapsed() < LOG_AGAIN_AFTER);
    troubles.insert(
        topic,
        Trouble {
            message: Some(message.clone()),
            logged: quiet_since.unwrap_or_else(Instant::now),
        },
    );
    drop(troubles);
    ERRORS.add(u64::from(new && topic != Topic::Disabled));
    if let (None, Some(log)) = (quiet_since, LOG.get()) {
        log(&message);
    }
}

pub fn is_raised(topic: Topic) -> bool {
    lock(&TROUBLES)
        .get(&topic)
        .is_some_and(|trouble| trouble.message.is_some())
}

pub fn clear(topic: Topic) {
    if let Some(trouble) = lock(&TROUBLES).get_mut(&topic) {
        trouble.message = None;
    }
}

/// The gravest trouble, for a heartbeat. One that arrives proves that the uplink's own is over.
pub fn trouble() -> String {
    lock(&TROUBLES)
        .range(..Topic::Uplink)
        .find_map(|(_, trouble)| trouble.message.clone())
        .unwrap_or_default()
}

/// Runs one part of the plugin. After `None` it has panicked, and the caller must not run it again.
pub fn contain<T>(part: &str, work: impl FnOnce() -> T) -> Option<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(work)).ok();
    if outcome.is_none() {
        let message = format!(
            "{part} panicked and is off until the daemon restarts; please report this with its log"
        );
        raise(Topic::Panic, message);
    }
    outcome
}

/// Locks even after a panic elsewhere, so that one part's failure does not spread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as i64)
}

/// For ids and jitter. The standard library seeds its hasher from the kernel.
pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(
        &std::hash::RandomState::new(),
        (std::process::id(), SystemTime::now()),
    )
}
