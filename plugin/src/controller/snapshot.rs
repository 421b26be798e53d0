//! Decides when a snapshot is due, so that asking twice does not send two.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

const UNFINISHED: u64 = u64::MAX;

pub struct Snapshots {
    wanted: AtomicBool,
    /// The number of the latest snapshot's end mark.
    end: AtomicU64,
}

impl Snapshots {
    pub fn new() -> Self {
        Self {
            wanted: true.into(),
            end: UNFINISHED.into(),
        }
    }

    /// Asks for one, unless the latest is still on its way.
    pub fn request(&self, acknowledged: u64) {
        if self.end.load(SeqCst) <= acknowledged {
            self.demand();
        }
    }

    /// Asks for one because rows were lost.
    pub fn demand(&self) {
        self.end.store(UNFINISHED, SeqCst);
        self.wanted.store(true, SeqCst);
    }

    /// Whether the sweeper should begin one now.
    pub fn take(&self) -> bool {
        self.wanted.swap(false, SeqCst)
    }

    pub fn spooled(&self, end: u64) {
        self.end.store(end, SeqCst);
    }
}
