//! Lets only a few queries run at once.
//!
//! A query first waits for one of its caller's own turns, and then for a turn in its lane. It keeps both until its
//! thread is done, even if the caller has hung up by then, so hanging up is no way to get more turns.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::{Allowance, Lane, Pool, run_for_caller};
use crate::config::LimitsConfig;

pub struct Turns {
    visitors: LaneTurns,
    scrapes: LaneTurns,
    administrators: LaneTurns,
    turns_per_lane: usize,
    abandoned: AtomicU64,
}

struct LaneTurns {
    running: Arc<Semaphore>,
    waiting: Pool,
}

impl Turns {
    pub fn new(config: &LimitsConfig) -> Self {
        let turns_per_lane = config.running_queries.get() as usize;
        let lane = || LaneTurns {
            running: Arc::new(Semaphore::new(turns_per_lane)),
            waiting: Pool::new(
                config.waiting_queries,
                "the daemon has",
                "queries waiting",
                "waiting_queries",
            ),
        };
        Turns {
            visitors: lane(),
            scrapes: lane(),
            administrators: lane(),
            turns_per_lane,
            abandoned: AtomicU64::new(0),
        }
    }

    /// Runs `work` when the current call's turn comes, unless the line is too long or the answer would find no room.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let allowance = Allowance::current();
        let own_turn = match allowance.own_turns {
            Some(turns) => Some(take_turn(turns).await),
            None => None,
        };
        // The caller's earlier queries may have filled the room while this one waited.
        if let Some(unread) = &allowance.unread {
            unread.require_room()?;
        }
        let lane = match allowance.lane {
            Lane::Visitors => &self.visitors,
            Lane::Scrapes => &self.scrapes,
            Lane::Administrators => &self.administrators,
        };
        let place_in_line = lane.waiting.take()?;
        let turn = take_turn(lane.running.clone()).await;
        drop(place_in_line);

        let mut on_hang_up = CountOnDrop(Some(&self.abandoned));
        let result = run_for_caller(move || {
            let _turns = (own_turn, turn);
            work()
        })
        .await;
        on_hang_up.0 = None;
        result
    }

    /// How many queries are running now, not counting scrapes.
    pub fn running(&self) -> u64 {
        let taken = |lane: &LaneTurns| self.turns_per_lane - lane.running.available_permits();
        (taken(&self.visitors) + taken(&self.administrators)) as u64
    }

    /// How many queries have lost their caller while they ran.
    pub fn abandoned(&self) -> u64 {
        self.abandoned.load(Relaxed)
    }
}

async fn take_turn(turns: Arc<Semaphore>) -> OwnedSemaphorePermit {
    let turn = turns.acquire_owned().await;
    turn.expect("the semaphore is never closed")
}

struct CountOnDrop<'a>(Option<&'a AtomicU64>);

impl Drop for CountOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(counter) = self.0 {
            counter.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        num::NonZeroU32,
        pin::Pin,
        sync::mpsc,
        task::{Context, Waker},
    };

    use super::*;
    use crate::limit::{Limits, require_caller};

    /// Starts a query, which must not finish at once.
    fn start<F: Future>(query: F) -> Pin<Box<F>> {
        let mut query = Box::pin(query);
        let mut context = Context::from_waker(Waker::noop());
        assert!(query.as_mut().poll(&mut context).is_pending());
        query
    }

    /// Work that goes on until the sender is dropped.
    fn slow_work() -> (mpsc::Sender<()>, impl FnOnce() -> Result<(), Status>) {
        let (finish, finished) = mpsc::channel();
        let work = move || {
            _ = finished.recv();
            Ok(())
        };
        (finish, work)
    }

    fn one_turn() -> Turns {
        Turns::new(&LimitsConfig {
            running_queries: NonZeroU32::MIN,
            waiting_queries: 1,
            ..LimitsConfig::default()
        })
    }

    #[tokio::test]
    async fn visitors_wait_until_their_line_is_full_and_hold_up_no_other_lane() {
        let turns = one_turn();
        let (finish, work) = slow_work();
        let _first = start(turns.run(work));
        let second = start(turns.run(|| Ok(())));
        let refusal = turns.run(|| Ok(())).await.unwrap_err();
        assert!(refusal.message().contains("limits.waiting_queries"));

        for lane in [Lane::Scrapes, Lane::Administrators] {
            let query = turns.run(|| Ok(()));
            Allowance::whole_lane(lane).apply(query).await.unwrap();
        }
        drop(finish);
        second.await.unwrap();
    }

    #[tokio::test]
    async fn a_query_learns_that_its_caller_has_gone() {
        let turns = one_turn();
        let endless = start(turns.run(|| -> Result<(), Status> {
            loop {
                require_caller()?;
                std::thread::yield_now();
            }
        }));
        let next = start(turns.run(require_caller));
        drop(endless);
        next.await.unwrap();
        assert_eq!((turns.running(), turns.abandoned()), (0, 1));
    }

    #[tokio::test]
    async fn hanging_up_wins_a_caller_no_more_turns() {
        let config = LimitsConfig::default();
        let (limits, turns) = (Limits::new(&config), Turns::new(&config));
        let mut unfinished = Vec::new();
        for _ in 0..4 {
            let call = limits.call("ann", Lane::Visitors).unwrap();
            let (finish, work) = slow_work();
            unfinished.push(finish);
            drop(start(call.allowance().apply(turns.run(work))));
        }
        assert_eq!(turns.running(), 2);
    }
}
