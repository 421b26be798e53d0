//! Reading the feed of what happened, from any position.

use std::{collections::BTreeMap, sync::Arc};

use spulse_proto::v1::{Event, Scope, StreamEventsRequest, StreamEventsResponse};
use tokio::sync::watch;
use tonic::Status;

use super::{
    Access, Query, Result, Viewer, internal,
    job::{Identity, Wanted},
    jobs::{check_length, parse_ids},
    matches,
};
use crate::{
    limit::require_caller,
    model::{HostList, JobId},
    store::{FeedItem, Position},
    view::View,
};

/// A response is sent once it has this many events.
const EVENTS_PER_RESPONSE: usize = 1000;
/// Entries read in one step, so that a search that finds nothing can still be cancelled.
const ENTRIES_PER_STEP: usize = 4096;
/// All items of an entry.
const WHOLE: usize = u32::MAX as usize;

/// A reader's place in the feed. It holds no events, so one that falls behind costs nothing.
pub struct EventCursor {
    query: Arc<Query>,
    viewer: Viewer,
    request: StreamEventsRequest,
    ids: Vec<JobId>,
    /// With `latest_jobs_only`: for each of `ids`, the job that has it on each cluster.
    latest_jobs: Vec<BTreeMap<String, Identity>>,
    nodes: HostList,
    /// For each cluster, the entry being read and how many of its items were.
    places: BTreeMap<String, (Position, usize)>,
    view: watch::Receiver<View>,
}

impl Query {
    /// Runs [`Self::events`] in the caller's turn.
    pub async fn open_events(
        self: &Arc<Self>,
        viewer: Viewer,
        request: StreamEventsRequest,
    ) -> Result<EventCursor> {
        let query = self.clone();
        self.run(move |_| query.events(&viewer, request)).await
    }

    /// It may search the history for each job id, so it must not run on the threads that carry ingest.
    pub fn events(
        self: &Arc<Self>,
        viewer: &Viewer,
        request: StreamEventsRequest,
    ) -> Result<EventCursor> {
        check_length(&[&request.users])?;
        let nodes = HostList::of(&request.nodes).map_err(Status::invalid_argument)?;
        let places: BTreeMap<String, (Position, usize)> = match request.position.as_str() {
            "" => BTreeMap::new(),
            text => serde_json::from_str(text)
                .map_err(|_| Status::invalid_argument("that is no position of a stream"))?,
        };
        for (name, cluster) in self.clusters(viewer, &request.clusters)? {
            if places
                .get(&*name)
                .is_some_and(|(position, _)| *position < cluster.record.expired_to)
            {
                return Err(Status::out_of_range(format!(
                    "some of {name}'s events since that position have expired"
                )));
            }
            let access = Access::new(viewer, &name, &cluster.state, &self.config().access);
            if !request.job_ids.is_empty() || !request.users.is_empty() {
                access.job_history.require_names()?;
            }
            if !request.nodes.is_empty() {
                access.node_history.require()?;
            }
        }
        let ids = parse_ids(&request.job_ids)?;
        let mut latest_jobs = vec![BTreeMap::new(); ids.len()];
        if request.latest_jobs_only {
            let scope = Scope {
                clusters: request.clusters.clone(),
                at_time: 0,
            };
            for (&id, by_cluster) in ids.iter().zip(&mut latest_jobs) {
                let wanted = Wanted {
                    scope: &scope,
                    id,
                    submit_time: 0,
                };
                let found = self.find_jobs(viewer, &wanted)?;
                by_cluster.extend(found.into_iter().map(|job| (job.cluster, job.identity)));
            }
        }
        Ok(EventCursor {
            query: self.clone(),
            viewer: viewer.clone(),
            request,
            ids,
            latest_jobs,
            nodes,
            places,
            view: self.view.clone(),
        })
    }
}

impl EventCursor {
    /// Reads on, and gives `None` once there is nothing more for now. A response may hold no events.
    pub fn read(&mut self) -> Result<Option<StreamEventsResponse>> {
        require_caller()?;
        let view = self.view.borrow_and_update().clone();
        // An event is never stored before its time, though it may be long after.
        let start = (self.request.from_time.max(1) as u64).saturating_mul(1_000_000) - 1;
        let (mut events, mut moved) = (Vec::new(), false);
        let in_scope =
            |name: &str| self.viewer.knows(name) && matches(&self.request.clusters, name);
        for (name, cluster) in view.iter().filter(|(name, _)| in_scope(name)) {
            let access = Access::new(
                &self.viewer,
                name,
                &cluster.state,
                &self.query.config().access,
            );
            let known = self.places.get(name.as_str()).copied();
            let mut place = known.unwrap_or((start.max(cluster.record.expired_to), WHOLE));
            let after = if place.1 == WHOLE {
                place.0
            } else {
                place.0.saturating_sub(1)
            };
            let entries =
                self.query
                    .store
                    .feed_after(name, after, !self.nodes.is_empty(), &self.ids);
            for entry in entries.take(ENTRIES_PER_STEP) {
                let (position, feed) = entry.map_err(internal)?;
                let skip = if position == place.0 { place.1 } else { 0 };
                (place, moved) = ((position, WHOLE), true);
                for (index, item) in feed.items.into_iter().enumerate().skip(skip) {
                    if events.len() == EVENTS_PER_RESPONSE {
                        place.1 = index;
                        break;
                    }
                    if self.wants(name, &item, &access) {
                        events.push(event_message(name, item));
                    }
                }
                if place.1 != WHOLE {
                    break;
                }
            }
            self.places.insert(name.to_string(), place);
        }
        let position =
            serde_json::to_string(&self.places).map_err(|error| internal(error.into()))?;
        Ok(moved.then_some(StreamEventsResponse { events, position }))
    }

    /// Waits until there may be more to read. False if the stream is over.
    pub async fn more(&mut self) -> bool {
        self.request.follow && self.view.changed().await.is_ok()
    }

    fn is_of_wanted_job(&self, cluster: &str, item: &FeedItem) -> bool {
        self.ids.iter().zip(&self.latest_jobs).any(|(id, latest)| {
            id.matches(item)
                && latest
                    .get(cluster)
                    .is_none_or(|job| job.is_not_before(item))
        })
    }

    fn wants(&self, cluster: &str, item: &FeedItem, access: &Access) -> bool {
        let (event, request) = (&item.event, &self.request);
        let selected = if event.job.is_empty() {
            access.node_history.0
                && self.ids.is_empty()
                && request.users.is_empty()
                && self.nodes.admits(&event.node)
        } else {
            request.nodes.is_empty()
                && matches(&request.users, &event.user)
                && (self.ids.is_empty() || self.is_of_wanted_job(cluster, item))
                && access.job_history.shows(item.uid, &item.account)
        };
        selected
            && event.time >= request.from_time
            && (request.to_time == 0 || event.time < request.to_time)
    }
}

/// A stored event as the API shows it.
pub(super) fn event_message(cluster: &str, item: FeedItem) -> Event {
    let stored = item.event;
    Event {
        cluster: cluster.into(),
        time: stored.time,
        kind: stored.kind,
        job: stored.job,
        node: stored.node,
        user: stored.user,
        partition: stored.partition,
        state: stored.state,
        detail: stored.detail,
        node_list: stored.node_list,
    }
}
