//! Limits the memory of answers that are ready, but that their callers have not read yet.
//!
//! Each answer, or part of a stream, carries a [`Charge`] for its bytes. The server drops the bytes once it has written
//! them to the connection, and the charge goes with them. Three rules protect the room:
//!
//! - A caller who has a quarter of it is refused before any work is done.
//! - An answer is refused if it would give its caller more than half, or would not fit at all.
//! - A call whose answer makes no progress for too long loses its connection.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::watch, time::timeout};
use tonic::Status;

use super::Closer;
use crate::config::LimitsConfig;

const MIB: usize = 1 << 20;

/// The room for the unread answers of all callers.
pub struct UnreadRoom {
    size: usize,
    longest_wait: Duration,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_caller: HashMap<Arc<str>, usize>,
}

/// One call's use of the room.
#[derive(Clone)]
pub struct Unread {
    room: Arc<UnreadRoom>,
    caller: Arc<str>,
    call_bytes: watch::Sender<usize>,
}

/// Some bytes' place in the room, until it is dropped.
pub struct Charge {
    unread: Unread,
    bytes: usize,
}

impl UnreadRoom {
    pub fn new(config: &LimitsConfig) -> Arc<Self> {
        Arc::new(UnreadRoom {
            size: config.unread_answers_mib.get() as usize * MIB,
            longest_wait: Duration::from_secs(config.unread_answer_seconds.get().into()),
            taken: Mutex::default(),
        })
    }

    pub fn for_call(self: &Arc<Self>, caller: &str) -> Unread {
        Unread {
            room: self.clone(),
            caller: caller.into(),
            call_bytes: watch::Sender::new(0),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Taken> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Unread {
    /// Refuses to begin work whose answer is sure to be refused. A stream that is ahead of its reader may go on, since
    /// it makes room by itself as it is read.
    pub fn require_room(&self) -> Result<(), Status> {
        if self.has_bytes() {
            return Ok(());
        }
        self.check(&self.room.lock(), 1)
    }

    /// Whether this call has anything unread.
    pub fn has_bytes(&self) -> bool {
        *self.call_bytes.borrow() > 0
    }

    /// Counts an answer, if the rules let it in.
    pub fn admit(&self, bytes: usize) -> Result<Charge, Status> {
        let taken = self.room.lock();
        self.check(&taken, bytes)?;
        Ok(self.add(taken, bytes))
    }

    /// Counts the next part of a stream. If there is no room, it first waits for the earlier parts to be read.
    pub async fn admit_part(&self, bytes: usize) -> Result<Charge, Status> {
        let mut call_bytes = self.call_bytes.subscribe();
        loop {
            let is_ahead_of_reader = *call_bytes.borrow_and_update() > 0;
            match self.admit(bytes) {
                Err(_) if is_ahead_of_reader => _ = call_bytes.changed().await,
                verdict => return verdict,
            }
        }
    }

    /// Counts bytes that were let in before, such as the encoding of a part that [`Self::admit_part`] took.
    pub fn count(&self, bytes: usize) -> Charge {
        self.add(self.room.lock(), bytes)
    }

    /// Closes the call's connection if the call has unread bytes, and none of them is read for too long. Nothing less
    /// frees them, since the server owns what it has begun to send.
    pub fn close_when_stalled(&self, connection: Closer) {
        let mut call_bytes = self.call_bytes.subscribe();
        let (caller, longest_wait) = (self.caller.clone(), self.room.longest_wait);
        tokio::spawn(async move {
            // Waiting fails once the call and all of its charges are gone.
            while call_bytes.wait_for(|&bytes| bytes > 0).await.is_ok() {
                let progress = timeout(longest_wait, call_bytes.changed()).await;
                if progress.is_err() {
                    tracing::warn!(
                        "{caller} left an answer unread for {} s, and loses that connection \
                         (limits.unread_answer_seconds)",
                        longest_wait.as_secs()
                    );
                    connection.close();
                    return;
                }
            }
        });
    }

    fn check(&self, taken: &Taken, bytes: usize) -> Result<(), Status> {
        let size = self.room.size;
        let own = taken.by_caller.get(&self.caller).copied().unwrap_or(0);
        let mib = |bytes: usize| format!("{:.1} MiB", bytes as f64 / MIB as f64);
        let refusal = if bytes > size / 2 {
            format!(
                "the answer takes {}, and the limit is {} (half of limits.unread_answers_mib); ask for less",
                mib(bytes),
                mib(size / 2)
            )
        } else if own >= size / 4 || own + bytes > size / 2 {
            format!(
                "{} has {} of answers still to read, which leaves no room for another \
                 (limits.unread_answers_mib); try again later",
                self.caller,
                mib(own)
            )
        } else if taken.total + bytes > size {
            format!(
                "readers have {} of answers still to read, which leaves no room for another \
                 (limits.unread_answers_mib); try again later",
                mib(taken.total)
            )
        } else {
            return Ok(());
        };
        Err(Status::resource_exhausted(refusal))
    }

    fn add(&self, mut taken: MutexGuard<Taken>, bytes: usize) -> Charge {
        taken.total += bytes;
        *taken.by_caller.entry(self.caller.clone()).or_default() += bytes;
        drop(taken);
        self.call_bytes.send_modify(|unread| *unread += bytes);
        Charge {
            unread: self.clone(),
            bytes,
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Charge { unread, bytes } = &*self;
        let mut taken = unread.room.lock();
        taken.total -= bytes;
        if let Some(own) = taken.by_caller.get_mut(&unread.caller) {
            *own -= bytes;
        }
        drop(taken);
        unread.call_bytes.send_modify(|unread| *unread -= bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::{
        num::NonZeroU32,
        pin::pin,
        task::{Context, Waker},
    };

    use proptest::prelude::*;

    use super::*;
    use crate::live::tests::simulator::config;

    const ROOM_MIB: usize = 16;

    fn room() -> Arc<UnreadRoom> {
        UnreadRoom::new(&LimitsConfig {
            unread_answers_mib: NonZeroU32::new(ROOM_MIB as u32).unwrap(),
            ..LimitsConfig::default()
        })
    }

    #[track_caller]
    fn assert_refused<T>(verdict: Result<T, Status>, beginning: &str) {
        let refusal = verdict.err().expect("a refusal");
        let message = refusal.message();
        assert!(message.starts_with(beginning), "{message}");
        assert!(message.contains("limits.unread_answers_mib"), "{message}");
    }

    #[test]
    fn each_refusal_says_who_has_the_room() {
        let room = room();
        let admit = |caller, mib| room.for_call(caller).admit(mib * MIB);
        assert_refused(admit("ann", 9), "the answer takes 9.0 MiB");

        let anns = admit("ann", 8).unwrap();
        assert_refused(room.for_call("ann").require_room(), "ann has 8.0 MiB");
        let _bobs = admit("bob", 3).unwrap();
        assert_refused(admit("bob", 6), "bob has 3.0 MiB");
        assert_refused(admit("cat", 6), "readers have 11.0 MiB");

        drop(anns);
        assert!(admit("cat", 6).is_ok());
        assert!(room.for_call("ann").require_room().is_ok());
    }

    #[tokio::test]
    async fn a_stream_waits_for_its_own_reader_but_not_for_others() {
        let room = room();
        let stream = room.for_call("ann");
        let first = stream.admit_part(5 * MIB).await.unwrap();
        assert!(stream.require_room().is_ok());
        let mut second = pin!(stream.admit_part(5 * MIB));
        let mut context = Context::from_waker(Waker::noop());
        assert!(second.as_mut().poll(&mut context).is_pending());
        assert_refused(room.for_call("ann").admit_part(1).await, "ann has");
        drop(first);
        assert!(second.await.is_ok());
    }

    proptest! {
        #![proptest_config(config(64))]

        /// Each step offers an answer of some size, and may then read the oldest one.
        #[test]
        fn answers_never_take_more_than_the_room_or_a_caller_more_than_half(
            steps in prop::collection::vec((0..5u8, 1..10 * MIB, any::<bool>()), 1..60),
        ) {
            let room = room();
            let mut waiting = Vec::new();
            for (caller, bytes, reads) in steps {
                let charge = room.for_call(&caller.to_string()).admit(bytes);
                waiting.extend(charge.ok().map(|charge| (caller, bytes, charge)));
                let total: usize = waiting.iter().map(|answer| answer.1).sum();
                let own_answers = waiting.iter().filter(|answer| answer.0 == caller);
                let own: usize = own_answers.map(|answer| answer.1).sum();
                prop_assert!(total <= ROOM_MIB * MIB && own <= ROOM_MIB * MIB / 2);
                prop_assert_eq!(room.lock().total, total);
                if reads && !waiting.is_empty() {
                    waiting.remove(0);
                }
            }
        }
    }
}
