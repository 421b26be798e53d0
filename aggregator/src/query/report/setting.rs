//! What a report needs besides the store: the site, the viewer's rights, and the attempts that have not ended.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use jiff::tz::TimeZone;
use spulse_history::{
    self as history, Ending, Filter, History, OpenAttempts, Period, Site,
    site::{Level, Place},
};
use spulse_proto::v1::{self, Freshness, Selection};
use tonic::Status;

use super::status;
use crate::{
    config::Config,
    limit::hang_up_flag,
    live::read_ahead,
    model::{Job, JobId, Name, Stage, now_ms},
    query::{Access, Query, Reach, Result, Sight, Viewer, jobs::check_length},
    view::qualified,
};

/// The account tree always has these levels, so that a report's name for one does not depend on the tree.
const LEAST_TREE_LEVELS: usize = 3;
const MOST_TREE_LEVELS: usize = 16;

#[derive(Default)]
pub struct SiteCache(Mutex<Option<CachedSite>>);

/// The site, and what it was made from.
struct CachedSite {
    site: Site,
    config: Arc<Config>,
    /// When each hierarchy file was last changed.
    stamps: Vec<Option<SystemTime>>,
}

impl Query {
    /// The site is made again after a reload, and when a hierarchy file has changed.
    pub fn site(&self) -> anyhow::Result<Site> {
        let config = self.config();
        let files = config.reports.hierarchy.iter();
        let stamps: Vec<_> = files
            .map(|path| path.metadata().and_then(|file| file.modified()).ok())
            .collect();
        let mut cache = self.site.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached) = &*cache
            && Arc::ptr_eq(&cached.config, &config)
            && cached.stamps == stamps
        {
            return Ok(cached.site.clone());
        }
        let site = config.reports.site()?;
        *cache = Some(CachedSite {
            site: site.clone(),
            config,
            stamps,
        });
        Ok(site)
    }
}

/// Which of the jobs that have not ended matter. Every question converts those anew.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unended {
    All,
    Started,
    /// The first of those to be submitted, which tells how far back they reach.
    Oldest,
}

pub(super) struct Setting<'a> {
    query: &'a Query,
    sights: Vec<Sight>,
    viewer: &'a Viewer,
    /// Which of the viewer's rights holds.
    reach: fn(&Access) -> &Reach,
    pub site: Site,
    pub now: i64,
    pub period: Period,
    pub filters: Vec<Filter>,
    /// The only live job that matters, which spares converting the whole queue.
    pub job: Option<JobId>,
}

impl<'a> Setting<'a> {
    pub fn new(
        query: &'a Query,
        viewer: &'a Viewer,
        selection: Option<&Selection>,
    ) -> Result<Self> {
        let selection = selection.cloned().unwrap_or_default();
        let (sights, now) = (query.sights(viewer, None)?, now_ms() / 1000);
        let mut site = query.site().map_err(|error| site_refusal(&error, viewer))?;
        if !selection.timezone.is_empty() {
            site.zone = TimeZone::get(&selection.timezone)
                .map_err(|error| Status::invalid_argument(error.to_string()))?;
        }
        let tree = account_tree(&sights)
            .filter(|level| site.levels.iter().all(|own| own.name != level.name));
        site.levels.extend(tree.map(Arc::new).collect::<Vec<_>>());
        let period =
            Period::between(&selection.from, &selection.to, &site.zone, now).map_err(status)?;
        let filters = selection
            .r#where
            .iter()
            .map(|text| text.parse().map_err(status))
            .collect::<Result<Vec<Filter>>>()?;
        check_length(
            &filters
                .iter()
                .map(|filter| &*filter.values)
                .collect::<Vec<_>>(),
        )?;
        Ok(Setting {
            query,
            sights,
            viewer,
            reach: |access| &access.usage,
            site,
            now,
            period,
            filters,
            job: None,
        })
    }

    /// For showing single jobs, which a site may allow where it hides usage.
    pub fn for_jobs(self) -> Self {
        Setting {
            reach: |access| &access.job_history,
            ..self
        }
    }

    pub fn open<T>(
        &self,
        unended: Unended,
        work: impl FnOnce(&History) -> history::Result<T>,
    ) -> Result<T> {
        let mut open = OpenAttempts::default();
        for sight in self.sights() {
            // A requeued job is no new submission, and keeps its old submit time for a while.
            let is_new = |job: &&Arc<Job>| {
                job.progress.stage() == Stage::Waiting
                    && job.row.restart_count == 0
                    && job.is_waiting()
            };
            let waiting = (unended == Unended::All).then(|| sight.state.jobs.iter().filter(is_new));
            let jobs = sight
                .state
                .jobs
                .started()
                .chain(waiting.into_iter().flatten());
            let jobs = jobs.filter(|job| {
                job.row.submit_time < self.period.to && self.job.is_none_or(|id| id.matches(job))
            });
            let add = |job: &Arc<Job>| {
                let (end, nodes) = (
                    (sight.known_time(), job.state(), Ending::Open),
                    |name: &str| sight.state.nodes.get(name),
                );
                // An attempt whose times cannot be stored belongs to no period, and is left out.
                let _ = job.with_attempt(&sight.name, end, nodes, |attempt| {
                    if job.is_pending_array() {
                        open.push_array(attempt, job.task_set())
                    } else {
                        open.push(attempt)
                    }
                });
            };
            match unended {
                Unended::Oldest => jobs
                    .min_by_key(|job| job.row.submit_time)
                    .into_iter()
                    .for_each(add),
                _ => read_ahead(jobs, Job::touch_parts).for_each(add),
            }
        }
        // Taken after the view, so an attempt that ends in between is in both, and never in neither.
        let store = self.query.store.history_snapshot();
        // It is asked for each block, and may have to look up the viewer's name.
        let known = Mutex::new(foldhash::HashMap::<Name, Option<Arc<Access>>>::default());
        let rights = |cluster: &str| {
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            let look_up = || self.query.access(self.viewer, cluster).map(Arc::new);
            known
                .entry(Name::new(cluster))
                .or_insert_with(look_up)
                .clone()
        };
        let access = |cluster: &str| history_access(rights(cluster).as_deref().map(self.reach));
        let hides_partitions =
            |cluster: &str| rights(cluster).is_none_or(|rights| !rights.partition_names.0);
        History::open(&store, &self.site, &access, open, self.now)
            .map(|history| history.hiding_partitions(&hides_partitions))
            .and_then(|history| work(&history.stopped_by(hang_up_flag())))
            .map_err(status)
    }

    pub fn query(&self) -> history::Query {
        history::Query {
            period: self.period,
            filters: self.filters.clone(),
            ..history::Query::default()
        }
    }

    pub fn freshness(&self) -> Vec<Freshness> {
        let over_period = |sight: &Sight| {
            qualified(
                sight.freshness.clone(),
                sight
                    .latest
                    .record
                    .was_polled(self.period.from, self.period.to - 1),
            )
        };
        // What compute nodes report is whole without a controller.
        self.sights()
            .map(over_period)
            .filter(|fresh| fresh.controller != "absent")
            .collect()
    }

    pub fn timezone(&self) -> String {
        self.site.zone.iana_name().unwrap_or_default().into()
    }

    pub fn describe(&self, period: Period) -> Option<v1::Period> {
        let to_time = if period.to < Period::ALL.to {
            period.to
        } else {
            0
        };
        let label = period.label(&self.site.zone);
        Some(v1::Period {
            from_time: period.from.max(0),
            to_time,
            label,
            timezone: self.timezone(),
        })
    }

    /// Whether the filters let a cluster through.
    pub fn admits(&self, cluster: &str) -> bool {
        let mut filters = self
            .filters
            .iter()
            .filter(|filter| filter.dimension == "cluster");
        filters.all(|filter| filter.values.iter().any(|name| name == cluster) != filter.negated)
    }

    fn sights(&self) -> impl Iterator<Item = &Sight> {
        self.sights.iter().filter(|sight| self.admits(&sight.name))
    }
}

/// `None` is for a cluster that the viewer may not know of.
fn history_access(reach: Option<&Reach>) -> history::Access {
    match reach.cloned() {
        None => history::Access::Nothing,
        Some(Reach::Everything) => history::Access::Everything,
        Some(Reach::Totals) => history::Access::Totals,
        Some(Reach::Own {
            uid,
            name,
            accounts,
        }) => history::Access::Own {
            users: name.into_iter().collect(),
            uid: Some(uid),
            accounts,
        },
    }
}

/// The cause may quote an account or a user from a hierarchy file, so only administrators are told it.
fn site_refusal(cause: &anyhow::Error, viewer: &Viewer) -> Status {
    if *viewer == Viewer::Admin {
        Status::failed_precondition(format!("{cause:#}"))
    } else {
        Status::failed_precondition(
            "the site's hierarchy files cannot be read; `sudo spulse report` says why",
        )
    }
}

/// `level1` is the accounts just below the root, and so on. An account above a level stands for itself there.
fn account_tree(sights: &[Sight]) -> impl Iterator<Item = Level> {
    let mut paths = Vec::new();
    for sight in sights {
        // A job that the viewer sees belongs in its true place, even if the rest of the tree is hidden.
        let rows = &sight.latest.state.associations;
        for row in rows
            .values()
            .filter(|row| row.user.is_empty() && row.parent_id != 0)
        {
            let upwards = std::iter::successors(Some(row), |row| {
                rows.get(&row.parent_id).filter(|up| up.parent_id != 0)
            });
            let mut path: Vec<&str> = upwards
                .take(MOST_TREE_LEVELS)
                .map(|row| &*row.account)
                .collect();
            path.reverse();
            paths.push((&*sight.name, &row.account, path));
        }
    }
    let depth = paths
        .iter()
        .map(|(.., path)| path.len())
        .fold(LEAST_TREE_LEVELS, usize::max);
    (1..=depth).map(move |depth| {
        let name = format!("level{depth}");
        let mut level = Level {
            name,
            field: "account".into(),
            keeps_others: true,
            ..Level::default()
        };
        for (cluster, account, path) in paths.iter().filter(|(.., path)| path.len() > depth) {
            let place = Place {
                cluster: cluster.to_string(),
                period: Period::ALL,
                name: path[depth - 1].into(),
            };
            level
                .places
                .entry(account.to_string())
                .or_default()
                .push(place);
        }
        level
    })
}
