//! Remembers the past states that were asked for lately.
//!
//! A past state takes a replay of the log, and one answer needs the same states many times: a listing asks again for
//! each page, and a dashboard page for each of its parts. So states are kept by moment, each moment with all of the
//! clusters that were asked about. No lock is held during a replay, so nobody waits for another caller's.

use std::{
    collections::HashMap,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::Result;
use crate::{live::Cluster, model::Name};

/// Each moment takes as much memory as the live state, so only a few are kept, and not for long.
const MOMENTS_KEPT: usize = 4;
const KEPT_FOR: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct PastStates {
    /// The one that was used longest ago comes first.
    moments: Mutex<Vec<Moment>>,
    replays: AtomicU64,
}

pub struct Moment {
    time: i64,
    used_at: Instant,
    states: HashMap<Name, Cluster>,
}

impl PastStates {
    /// A cluster's state at the end of a second. `replay` makes it if it is not remembered.
    pub fn get_or_replay(
        &self,
        cluster: &Name,
        time: i64,
        replay: impl FnOnce() -> Result<Cluster>,
    ) -> Result<Cluster> {
        let remembered = mark_used(&mut self.lock(), time)
            .and_then(|moment| moment.states.get(cluster).cloned());
        if let Some(state) = remembered {
            return Ok(state);
        }
        self.replays.fetch_add(1, Relaxed);
        let state = replay()?;
        // Freeing a state takes a while, so it is done here, after the lock is released.
        let _displaced = self.remember(cluster, time, state.clone());
        Ok(state)
    }

    /// Takes out the moments that have not been asked for lately, for the caller to free.
    pub fn take_unused(&self, now: Instant) -> Vec<Moment> {
        let mut moments = self.lock();
        let unused = moments.partition_point(|moment| moment.used_at + KEPT_FOR < now);
        moments.drain(..unused).collect()
    }

    /// How many replays have been started.
    pub fn replays(&self) -> u64 {
        self.replays.load(Relaxed)
    }

    /// Returns the moment that had to make room, if any.
    fn remember(&self, cluster: &Name, time: i64, state: Cluster) -> Option<Moment> {
        let mut moments = self.lock();
        match mark_used(&mut moments, time) {
            Some(moment) => _ = moment.states.entry(cluster.clone()).or_insert(state),
            None => moments.push(Moment {
                time,
                used_at: Instant::now(),
                states: HashMap::from([(cluster.clone(), state)]),
            }),
        }
        (moments.len() > MOMENTS_KEPT).then(|| moments.remove(0))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Moment>> {
        self.moments.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Finds a moment, and moves it to the end.
fn mark_used(moments: &mut [Moment], time: i64) -> Option<&mut Moment> {
    let index = moments.iter().position(|moment| moment.time == time)?;
    moments[index].used_at = Instant::now();
    moments[index..].rotate_left(1);
    moments.last_mut()
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, atomic::AtomicBool};

    use spulse_proto::{
        ingest::event::Kind,
        v1::{ListJobsRequest, Scope},
    };
    use tonic::Code;

    use super::*;
    use crate::{
        engine::Engine,
        ingest::tests::{at, batch, open, send},
        limit::with_hang_up_flag,
        live::tests::rows::{SNAPSHOT_BEGIN, SNAPSHOT_END, pending},
        model::now_ms,
        query::Viewer,
    };

    const CLUSTERS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

    /// Gives each cluster one job in each of ten seconds, and returns the first of those seconds.
    fn submit_jobs(engine: &Engine) -> i64 {
        let start = now_ms() / 1000 - 100;
        for (sender, cluster) in (1..).zip(CLUSTERS) {
            let mut events = at(start, [SNAPSHOT_BEGIN, SNAPSHOT_END]);
            for (id, time) in (1..=10).zip(start..) {
                events.extend(at(time, [Kind::Job(pending(id, time))]));
            }
            let mut batch = batch(sender, 1, &events);
            batch.sender.as_mut().unwrap().cluster = cluster.into();
            send(engine, batch).unwrap();
        }
        start
    }

    fn first_page(at_time: i64) -> ListJobsRequest {
        ListJobsRequest {
            scope: Some(Scope {
                clusters: Vec::new(),
                at_time,
            }),
            page_size: 1,
            ..ListJobsRequest::default()
        }
    }

    #[test]
    fn listings_replay_each_cluster_once_however_many_pages_they_have() {
        let dir = tempfile::tempdir().unwrap();
        let engine = open(dir.path(), |_| {});
        let start = submit_jobs(&engine);

        // Two callers take turns to read a page, each about a different moment.
        let mut open_listings = vec![first_page(start + 2), first_page(start + 4)];
        let mut listed = 0;
        while !open_listings.is_empty() {
            open_listings.retain_mut(|request| {
                let page = engine.query.jobs(&Viewer::Admin, request.clone()).unwrap();
                listed += page.jobs.len();
                request.page_token = page.next_page_token;
                !request.page_token.is_empty()
            });
        }
        assert_eq!(listed, CLUSTERS.len() * (3 + 5));
        assert_eq!(engine.query.past.replays(), CLUSTERS.len() as u64 * 2);
    }

    #[test]
    fn a_replay_stops_when_its_caller_has_gone_and_is_not_remembered() {
        let dir = tempfile::tempdir().unwrap();
        let engine = open(dir.path(), |_| {});
        let moment = submit_jobs(&engine) + 2;
        let (query, name) = (&engine.query, Name::new("a"));
        let jobs = || {
            let state = query.past_state(&name, &query.view()["a"], moment);
            state.map(|state| state.jobs.len())
        };
        let stopped = with_hang_up_flag(Arc::new(AtomicBool::new(true)), jobs);
        assert_eq!(stopped.unwrap_err().code(), Code::Cancelled);
        assert_eq!(jobs().unwrap(), 3);
    }

    #[test]
    fn one_replay_does_not_hold_up_another() {
        let (past, name) = (PastStates::default(), Name::new("a"));
        let inner_replay = || past.get_or_replay(&name, 2, || Ok(Cluster::default()));
        past.get_or_replay(&name, 1, inner_replay).unwrap();
        assert_eq!(past.replays(), 2);
    }

    #[test]
    fn only_the_moments_in_use_are_kept() {
        let (past, name) = (PastStates::default(), Name::new("a"));
        for time in [1, 2, 3, 4, 1, 5] {
            let replay = || Ok(Cluster::default());
            past.get_or_replay(&name, time, replay).unwrap();
        }
        assert!(past.take_unused(Instant::now()).is_empty());
        let unused = past.take_unused(Instant::now() + 2 * KEPT_FOR);
        let times: Vec<_> = unused.iter().map(|moment| moment.time).collect();
        assert_eq!(times, [3, 4, 1, 5]);
    }
}
