//! Every answer is computed here, once. Metrics, gRPC, JSON, the CLI and the dashboard only present it.
//!
//! Each query takes a viewer and a scope, and filters rows before it groups them.

mod access;
mod attempt;
mod elastic;
mod events;
mod examine;
mod group;
mod job;
mod jobs;
mod nodes;
mod page;
mod past;
mod privacy;
mod report;
mod scheduler;
mod series;
mod shares;
mod status;
mod usage;
mod why;

use std::{sync::Arc, time::Instant};

pub use access::{Access, Reach, Shown, Viewer};
pub use elastic::OPERATIONS;
pub use events::EventCursor;
pub use report::{KeyedRows, number, status as history_status};
use spulse_proto::v1::{Finding, Freshness, Scope};
use tokio::sync::watch;
use tonic::Status;
pub use usage::Load;

use crate::{
    config::{Config, SharedConfig},
    limit::{Turns, require_caller},
    live::{Cluster, GAP_SECONDS},
    model::{Name, now_ms},
    store::Store,
    view::{ClusterView, View, qualified},
};

pub type Result<T> = std::result::Result<T, Status>;

pub struct Query {
    config: SharedConfig,
    pub store: Arc<Store>,
    view: watch::Receiver<View>,
    pub turns: Turns,
    site: report::SiteCache,
    /// What is amiss with the daemon's own settings, for `spulse doctor`.
    daemon_findings: watch::Sender<Vec<Finding>>,
    pub past: past::PastStates,
}

/// One cluster at one moment, as one viewer may see it.
pub struct Sight {
    pub name: Name,
    /// Without the partitions, reservations and associations that are hidden. Jobs and nodes are all there, for the
    /// sake of totals: ask `access` before showing one.
    pub state: Cluster,
    /// The same moment with nothing hidden. Explanations reason from it, but describe only what is in `state`.
    unconcealed: Cluster,
    /// The moment, in seconds since the epoch.
    pub time: i64,
    pub freshness: Freshness,
    pub access: Access,
    /// The cluster as it is now, whatever the moment, with nothing hidden.
    pub latest: Arc<ClusterView>,
}

impl Sight {
    /// The moment up to which things are known to have gone on. Stale data must not look as if they still did.
    pub fn known_time(&self) -> i64 {
        if self.freshness.stale {
            self.state.time()
        } else {
            self.time
        }
    }
}

impl Query {
    pub fn new(config: SharedConfig, store: Arc<Store>, view: watch::Receiver<View>) -> Self {
        Query {
            turns: Turns::new(&config.get().limits),
            config,
            store,
            view,
            site: report::SiteCache::default(),
            daemon_findings: watch::Sender::default(),
            past: past::PastStates::default(),
        }
    }

    /// Runs a query off the threads that carry ingest. Only a few run at once, so `work` must not wait for a client.
    /// If the caller hangs up, `work` fails at its next call of [`require_caller`].
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Query) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let unused_states = self.past.take_unused(Instant::now());
        if !unused_states.is_empty() {
            tokio::task::spawn_blocking(|| drop(unused_states));
        }
        let query = self.clone();
        self.turns.run(move || work(&query)).await
    }

    /// The settings in force now.
    pub fn config(&self) -> Arc<Config> {
        self.config.get()
    }

    /// Puts other settings in force, for queries, the writer and the store.
    pub fn reconfigure(&self, config: Config) {
        self.store.reconfigure(config.store.clone());
        self.config.replace(config);
    }

    pub fn view(&self) -> View {
        self.view.borrow().clone()
    }

    /// The clusters in scope, by name.
    pub fn sights(&self, viewer: &Viewer, scope: Option<&Scope>) -> Result<Vec<Sight>> {
        // Every query begins here, so a page that is made of several stops between them.
        require_caller()?;
        let now_ms = now_ms();
        let (names, at) = scope.map_or((&[][..], 0), |scope| (&scope.clusters, scope.at_time));
        if at < 0 || at > now_ms / 1000 + 1 {
            return Err(Status::invalid_argument(
                "the moment to show must lie in the past",
            ));
        }
        let sight = |(name, latest): (Name, Arc<ClusterView>)| {
            let (mut state, time, freshness) = match at {
                0 => (
                    latest.state.clone(),
                    now_ms / 1000,
                    latest.freshness(now_ms),
                ),
                _ => {
                    let state = self.past_state(&name, &latest, at)?;
                    let freshness = past_freshness(&name, &state, at);
                    (state, at, freshness)
                }
            };
            // Today's rules hold for the past too.
            let access = Access::new(viewer, &name, &latest.state, &self.config().access);
            let access = if at == 0 {
                access
            } else {
                access.in_the_past()
            };
            let unconcealed = state.clone();
            access.conceal(&mut state);
            Ok(Sight {
                name,
                state,
                unconcealed,
                time,
                freshness,
                access,
                latest,
            })
        };
        self.clusters(viewer, names)?
            .into_iter()
            .map(sight)
            .collect()
    }

    fn clusters(&self, viewer: &Viewer, names: &[String]) -> Result<Vec<(Name, Arc<ClusterView>)>> {
        let view: View = self
            .view()
            .into_iter()
            .filter(|(name, _)| viewer.knows(name))
            .collect();
        if let Some(name) = names.iter().find(|name| !view.contains_key(name.as_str())) {
            let known = view.keys().map(Name::as_str).collect::<Vec<_>>().join(", ");
            return Err(Status::not_found(format!(
                "no cluster named {name:?} has reported; those that have: {known}"
            )));
        }
        Ok(view
            .into_iter()
            .filter(|(name, _)| matches(names, name))
            .collect())
    }

    fn past_state(&self, name: &Name, latest: &ClusterView, at: i64) -> Result<Cluster> {
        let until_ms = at * 1000 + 999;
        if until_ms >= latest.state.time_ms {
            return Ok(latest.state.clone());
        }
        if (until_ms as u64) < latest.record.expired_to / 1000 {
            return Err(Status::out_of_range(
                "that moment is older than the events that are kept",
            ));
        }
        self.past.get_or_replay(name, at, || {
            let go_on = || Ok(require_caller()?);
            match self.store.replay_while(name, until_ms, &go_on) {
                Ok(replayed) => Ok(replayed.cluster),
                Err(error) => Err(error.downcast().unwrap_or_else(internal)),
            }
        })
    }
}

fn past_freshness(name: &str, state: &Cluster, at: i64) -> Freshness {
    let age = if state.time_ms > 0 {
        at - state.time()
    } else {
        0
    };
    let stale = state.time_ms == 0 || age > GAP_SECONDS;
    let freshness = Freshness {
        cluster: name.into(),
        controller: if stale { "silent" } else { "up" }.into(),
        age_seconds: age as f64,
        stale,
        trouble: if state.time_ms == 0 {
            "nothing had been recorded yet".into()
        } else {
            String::new()
        },
        possibly_incomplete: false,
    };
    qualified(freshness, state.settings.polled)
}

fn freshness(sights: &[Sight]) -> Vec<Freshness> {
    sights.iter().map(|sight| sight.freshness.clone()).collect()
}

/// Whether a filter's list lets a value through.
fn matches(wanted: &[String], value: &str) -> bool {
    wanted.is_empty() || wanted.iter().any(|wanted| wanted == value)
}

/// Whether a filter's list lets any of the values through.
fn matches_any(wanted: &[String], values: &[String]) -> bool {
    wanted.is_empty() || values.iter().any(|value| wanted.contains(value))
}

pub fn internal(error: anyhow::Error) -> Status {
    Status::internal(format!("{error:#}"))
}
