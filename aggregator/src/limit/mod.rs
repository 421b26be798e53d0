//! Limits on connections, open calls, running queries and unread answers. Senders have room of their own, so no reader
//! can crowd them out, and each reader has a share, so that one cannot crowd out the others.

mod allowance;
mod call;
mod hang_up;
mod lobby;
mod turns;
mod unread;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

pub use allowance::{Allowance, Lane};
pub use call::Call;
#[cfg(test)]
pub use hang_up::with_hang_up_flag;
pub use hang_up::{hang_up_flag, require_caller, run_for_caller};
pub use lobby::{Closer, Lobby, Place, Source};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
pub use turns::Turns;
use unread::UnreadRoom;
pub use unread::{Charge, Unread};

use crate::config::LimitsConfig;

/// Descriptors that are left for the store.
const RESERVED_DESCRIPTORS: u64 = 2048;

pub struct Limits {
    /// gRPC connections whose caller is not yet known, or has no seat.
    pub lobby: Lobby,
    /// Every HTTP connection, since each request on one may be another caller's.
    pub http: Lobby,
    config: LimitsConfig,
    senders: Pool,
    readers: Pool,
    exports: Pool,
    unread_answers: Arc<UnreadRoom>,
    /// Scrapes have a room apart, so that visitors cannot get Prometheus refused.
    unread_scrapes: Arc<UnreadRoom>,
    /// By caller and lane. Only the site's users and tokens get one, so they are never removed.
    shares: Mutex<HashMap<(String, Lane), Arc<Share>>>,
}

/// A connection's or an export's place within the limits, until it is dropped.
pub struct Seat {
    _permits: Vec<OwnedSemaphorePermit>,
}

struct Share {
    connections: Pool,
    calls: Pool,
    exports: Pool,
    running: Arc<Semaphore>,
}

/// A number of places, and the words for saying that they are all taken.
struct Pool {
    free: Arc<Semaphore>,
    refusal: String,
}

impl Limits {
    pub fn new(config: &LimitsConfig) -> Self {
        Limits {
            lobby: Lobby::new(config.unidentified_connections),
            http: Lobby::new(config.http_connections),
            senders: Pool::new(
                config.sender_connections,
                "senders have",
                "connections open",
                "sender_connections",
            ),
            readers: Pool::new(
                config.reader_connections,
                "readers have",
                "connections open",
                "reader_connections",
            ),
            exports: Pool::new(config.exports, "readers have", "exports running", "exports"),
            unread_answers: UnreadRoom::new(config),
            unread_scrapes: UnreadRoom::new(config),
            shares: Mutex::default(),
            config: config.clone(),
        }
    }

    pub fn sender_seat(&self) -> Result<Seat, Status> {
        Ok(Seat {
            _permits: vec![self.senders.take()?],
        })
    }

    pub fn reader_seat(&self, caller: &str) -> Result<Seat, Status> {
        let share = self.share(caller, Lane::Visitors);
        Ok(Seat {
            _permits: vec![share.connections.take()?, self.readers.take()?],
        })
    }

    pub fn export(&self, caller: &str) -> Result<Seat, Status> {
        let share = self.share(caller, Lane::Visitors);
        Ok(Seat {
            _permits: vec![share.exports.take()?, self.exports.take()?],
        })
    }

    /// Opens a call, unless its caller has too many open or too much left to read.
    pub fn call(&self, caller: &str, lane: Lane) -> Result<Call, Status> {
        let share = self.share(caller, lane);
        let room = match lane {
            Lane::Visitors | Lane::Administrators => &self.unread_answers,
            Lane::Scrapes => &self.unread_scrapes,
        };
        let unread = room.for_call(caller);
        unread.require_room()?;
        let allowance = Allowance {
            lane,
            own_turns: Some(share.running.clone()),
            unread: Some(unread),
        };
        Ok(Call::new(share.calls.take()?, allowance))
    }

    fn share(&self, caller: &str, lane: Lane) -> Arc<Share> {
        let new = || {
            let (config, who) = (&self.config, format!("{caller} has"));
            Arc::new(Share {
                connections: Pool::new(
                    config.connections_per_user,
                    &who,
                    "connections open",
                    "connections_per_user",
                ),
                calls: Pool::new(config.calls_per_user, &who, "calls open", "calls_per_user"),
                exports: Pool::new(
                    config.exports.div_ceil(4),
                    &who,
                    "exports running",
                    "exports",
                ),
                running: Arc::new(Semaphore::new(
                    config.running_queries.get().div_ceil(2) as usize
                )),
            })
        };
        self.shares
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry((caller.into(), lane))
            .or_insert_with(new)
            .clone()
    }
}

impl Pool {
    fn new(size: u32, who: &str, what: &str, key: &str) -> Self {
        let refusal =
            format!("{who} {size} {what}, which is the limit (limits.{key}); try again later");
        Pool {
            free: Arc::new(Semaphore::new(size as usize)),
            refusal,
        }
    }

    fn take(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.free
            .clone()
            .try_acquire_owned()
            .map_err(|_| Status::resource_exhausted(&self.refusal))
    }
}

/// Takes all the descriptors that the system allows. If those are too few, the limits on connections shrink to fit,
/// so that callers are refused before the store fails to open a file.
pub fn claim_descriptors(config: &mut LimitsConfig) -> nix::Result<()> {
    let (_, allowed) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, allowed, allowed)?;
    let room = allowed - RESERVED_DESCRIPTORS.min(allowed / 2);
    let LimitsConfig {
        sender_connections,
        reader_connections,
        unidentified_connections,
        http_connections,
        ..
    } = config;
    let limits = [
        sender_connections,
        reader_connections,
        unidentified_connections,
        http_connections,
    ];
    let wanted: u64 = limits.iter().map(|limit| u64::from(**limit)).sum();
    if wanted > room {
        limits
            .into_iter()
            .for_each(|limit| *limit = (u64::from(*limit) * room / wanted) as u32);
        config.connections_per_user = config
            .connections_per_user
            .min(config.reader_connections.div_ceil(2));
        tracing::warn!(
            "only {allowed} files may be open, so only {} senders can connect; raise the limit (LimitNOFILE=) to {}",
            config.sender_connections,
            wanted + RESERVED_DESCRIPTORS
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_gets_only_a_share_of_the_exports() {
        let limits = Limits::new(&LimitsConfig::default());
        let mut running: Vec<_> = ["a", "a", "b", "b", "c", "c", "d"]
            .map(|who| limits.export(who).unwrap())
            .into();
        assert!(
            limits
                .export("a")
                .is_err_and(|refusal| refusal.message().starts_with("a has 2 exports"))
        );
        running.push(limits.export("e").unwrap());
        assert!(
            limits
                .export("f")
                .is_err_and(|refusal| refusal.message().starts_with("readers have 8 exports"))
        );
        running.remove(0);
        assert!(limits.export("a").is_ok());
    }
}
