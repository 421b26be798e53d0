//! The queue: its totals and its jobs.

use std::{collections::BTreeMap, hash::Hash};

use spulse_proto::v1::{
    self, JobFilter, JobLine, JobLines, ListJobsRequest, ListJobsResponse, QueueRequest,
    QueueResponse, QueueTotals,
};
use tonic::Status;

use super::{
    Query, Result, Sight, Viewer, freshness,
    group::{Dimension, Groups, totals_by},
    matches, matches_any,
    page::{bad_token, page},
};
use crate::{
    live::{Cell, Jobs},
    model::{HostList, Job, JobId, Owner, job_state},
};

const MAX_FILTER_VALUES: usize = 1000;

const DIMENSIONS: &[(&str, Dimension<Cell>)] = &[
    ("cluster", Dimension::Cluster),
    ("user", Dimension::One(|cell| &cell.owner.user)),
    ("account", Dimension::One(|cell| &cell.owner.account)),
    ("qos", Dimension::One(|cell| &cell.owner.qos)),
    ("state", Dimension::One(|cell| cell.shown())),
    ("reason", Dimension::One(|cell| &cell.reason)),
    ("partition", Dimension::One(|cell| &cell.partition)),
    (
        "each_partition",
        Dimension::Each(|cell| &cell.owner.partitions),
    ),
];

impl Query {
    pub fn queue(&self, viewer: &Viewer, request: QueueRequest) -> Result<QueueResponse> {
        let sights = self.sights(viewer, request.scope.as_ref())?;
        let filter = Filter::new(request.filter)?;
        let mut groups = Groups::<_, QueueTotals>::new(&request.group_by, DIMENSIONS)?;
        let asks_about = |dimension: &str, filter: &[String]| {
            !filter.is_empty() || request.group_by.iter().any(|name| name == dimension)
        };
        let lists = &filter.lists;
        let by_name = asks_about("user", &lists.users)
            || asks_about("account", &lists.accounts)
            || asks_about("qos", &lists.qos);
        let by_partition =
            asks_about("partition", &lists.partitions) || asks_about("each_partition", &[]);
        for sight in &sights {
            // A user's totals hold only jobs that they see, so they may have those by partition in any case.
            if by_name || (by_partition && !sight.access.partition_names.0) {
                sight.access.jobs.require_names()?;
            }
            for cell in sight
                .cells()
                .filter(|cell| filter.passes(&cell.owner, cell.state, &cell.reason))
            {
                groups.add(&sight.name, cell, |totals| totals.add(&cell.totals));
            }
        }
        let rows = groups
            .finish()
            .map(|(group, totals)| QueueTotals { group, ..totals })
            .collect();
        Ok(QueueResponse {
            rows,
            freshness: freshness(&sights),
        })
    }

    pub fn jobs(&self, viewer: &Viewer, request: ListJobsRequest) -> Result<ListJobsResponse> {
        let sights = self.sights(viewer, request.scope.as_ref())?;
        let present = if request.brief {
            Sight::brief_job
        } else {
            Sight::job
        };
        let (jobs, next_page_token) = page_of_jobs(&sights, request, present)?;
        Ok(ListJobsResponse {
            jobs,
            next_page_token,
            freshness: freshness(&sights),
        })
    }

    /// A page, and the next one's token.
    pub fn job_lines(
        &self,
        viewer: &Viewer,
        request: ListJobsRequest,
    ) -> Result<(JobLines, String)> {
        let sights = self.sights(viewer, request.scope.as_ref())?;
        let mut texts = Texts::default();
        let (lines, next_page_token) = page_of_jobs(&sights, request, |sight, job| {
            let row = &job.row;
            let node_list = row.allocation.as_ref().map_or("", |held| &held.node_list);
            let named = [
                &*sight.name,
                &job.owner.partition,
                &job.owner.user,
                job.state(),
                &job.reason,
                node_list,
            ];
            let [cluster, partition, user, state, reason, node_list] =
                named.map(|text| texts.position(text.as_bytes()));
            JobLine {
                id: job.id(),
                cluster,
                partition,
                name: texts.position(&row.name),
                user,
                state,
                reason,
                node_list,
                priority: row.priority,
                cpus: row.cpus,
                nodes: row.nodes,
                gpus: job.gpus,
                run_seconds: job.run_seconds(sight.known_time()),
            }
        })?;
        Ok((
            JobLines {
                lines,
                freshness: freshness(&sights),
                texts: texts.list,
            },
            next_page_token,
        ))
    }
}

/// A page's texts, each once. The first is the empty one.
struct Texts<'a> {
    list: Vec<String>,
    positions: foldhash::HashMap<&'a [u8], u32>,
}

impl Default for Texts<'_> {
    fn default() -> Self {
        Texts {
            list: vec![String::new()],
            positions: foldhash::HashMap::default(),
        }
    }
}

impl<'a> Texts<'a> {
    fn position(&mut self, text: &'a [u8]) -> u32 {
        if text.is_empty() {
            return 0;
        }
        *self.positions.entry(text).or_insert_with(|| {
            self.list.push(String::from_utf8_lossy(text).into());
            self.list.len() as u32 - 1
        })
    }
}

fn page_of_jobs<'a, Out>(
    sights: &'a [Sight],
    request: ListJobsRequest,
    mut present: impl FnMut(&'a Sight, &'a Job) -> Out,
) -> Result<(Vec<Out>, String)> {
    let (filter, ids) = (&Filter::new(request.filter)?, &parse_ids(&request.ids)?);
    let nodes = &HostList::of(&request.nodes).map_err(Status::invalid_argument)?;
    let is_on_nodes = |job: &Job| {
        job.row
            .allocation
            .iter()
            .flat_map(|held| &held.shares)
            .any(|share| nodes.contains(&share.node))
    };
    page(
        sights,
        (request.page_size, &request.page_token),
        |sight, from| {
            sight.access.jobs.require_names()?;
            let from = from.map_or(Ok(0), str::parse).map_err(|_| bad_token())?;
            let jobs = &sight.state.jobs;
            let jobs: Box<dyn Iterator<Item = _>> = match filter.uids_in(jobs) {
                Some(uids) => Box::new(jobs.of_users(&uids, from)),
                None => Box::new(jobs.starting_at(from)),
            };
            Ok(jobs.filter(move |job| {
                (ids.is_empty() || ids.iter().any(|id| id.matches(job)))
                    && (nodes.is_empty() || is_on_nodes(job))
                    && filter.passes(&job.owner, job.row.state, &job.reason)
                    && sight.access.jobs.shows(job.owner.uid, &job.owner.account)
            }))
        },
        |job| job.row.job_id.to_string(),
        |sight, job| present(sight, job),
    )
}

impl Sight {
    /// The parts of the queue that go into the viewer's totals.
    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.state
            .jobs
            .cells()
            .filter(|cell| self.access.jobs.counts(cell.owner.uid, &cell.owner.account))
    }

    /// Totals of the queue, where a job counts under each key that `keys` gives it.
    pub fn jobs_by<'a, Keys>(
        &'a self,
        keys: impl Fn(&'a Cell) -> Keys,
    ) -> BTreeMap<Keys::Item, QueueTotals>
    where
        Keys: IntoIterator<Item: Hash + Ord>,
    {
        totals_by(self.cells(), keys, |totals: &mut QueueTotals, cell| {
            totals.add(&cell.totals)
        })
    }

    /// A job as the API shows it.
    pub fn job(&self, job: &Job) -> v1::Job {
        let (row, ended) = (&job.row, job_state::is_finished(job.row.state));
        v1::Job {
            account: job.owner.account.clone(),
            qos: job.owner.qos.clone(),
            memory_mib: job.memory_mib,
            eligible_time: row.eligible_time,
            start_time: if job.has_started() { row.start_time } else { 0 },
            end_time: if ended { row.end_time } else { 0 },
            expected_start_time: job.estimate.as_ref().map_or(0, |estimate| estimate.0),
            exit_code: (ended && job.has_started()).then(|| job.exit().0.into()),
            exit_signal: if ended { job.exit().1.into() } else { 0 },
            restarts: row.restart_count,
            backfilled: row.backfilled && job.has_started(),
            dependency: row.dependency.clone(),
            reservation: job.owner.reservation.clone(),
            ..self.brief_job(job)
        }
    }

    pub(super) fn brief_job(&self, job: &Job) -> v1::Job {
        let row = &job.row;
        v1::Job {
            cluster: self.name.to_string(),
            id: job.id(),
            job_id: row.job_id,
            tasks: job.tasks,
            name: String::from_utf8_lossy(&row.name).into(),
            user: job.owner.user.clone(),
            partition: job.owner.partition.as_str().into(),
            state: job.state().into(),
            reason: job.reason.as_str().into(),
            priority: row.priority,
            cpus: row.cpus,
            nodes: row.nodes,
            gpus: job.gpus,
            node_list: row
                .allocation
                .as_ref()
                .map(|held| held.node_list.clone())
                .unwrap_or_default(),
            submit_time: row.submit_time,
            run_seconds: job.run_seconds(self.known_time()),
            time_limit_seconds: job
                .request
                .time_limit_minutes
                .map(|minutes| u64::from(minutes) * 60),
            ..v1::Job::default()
        }
    }
}

pub(super) fn parse_ids(ids: &[String]) -> Result<Vec<JobId>> {
    check_length(&[ids])?;
    ids.iter()
        .map(|id| id.parse().map_err(Status::invalid_argument))
        .collect()
}

/// Each value of a filter is compared with every row.
pub(super) fn check_length(lists: &[&[String]]) -> Result<()> {
    match lists.iter().map(|list| list.len()).sum::<usize>() {
        ..=MAX_FILTER_VALUES => Ok(()),
        _ => Err(Status::invalid_argument(format!(
            "a filter holds at most {MAX_FILTER_VALUES} values"
        ))),
    }
}

struct Filter {
    lists: JobFilter,
    uids: Vec<u32>,
    active: bool,
    states: Vec<&'static str>,
}

impl Filter {
    fn new(lists: Option<JobFilter>) -> Result<Self> {
        let mut lists = lists.unwrap_or_default();
        check_length(&[
            &lists.users,
            &lists.accounts,
            &lists.partitions,
            &lists.qos,
            &lists.states,
            &lists.reasons,
        ])?;
        let is = |word: &'static str| move |state: &String| state.eq_ignore_ascii_case(word);
        if lists.states.iter().any(is("all")) {
            lists.states.clear();
        }
        let states = lists
            .states
            .iter()
            .filter(|state| !is("active")(state))
            .map(|state| {
                job_state::parse(state).ok_or_else(|| {
                    let known = job_state::words()
                        .map(|(name, _)| name)
                        .collect::<Vec<_>>()
                        .join(", ");
                    Status::invalid_argument(format!(
                        "{state:?} is not a job state; use all, active, {known}"
                    ))
                })
            });
        Ok(Filter {
            states: states.collect::<Result<_>>()?,
            active: lists.states.iter().any(is("active")),
            uids: lists
                .users
                .iter()
                .filter_map(|user| user.parse().ok())
                .collect(),
            lists,
        })
    }

    /// The only users whose jobs may pass, if it names any.
    fn uids_in(&self, jobs: &Jobs) -> Option<Vec<u32>> {
        let names = Some(&self.lists.users).filter(|names| !names.is_empty())?;
        Some([&jobs.uids_named(names)[..], &self.uids].concat())
    }

    fn passes(&self, owner: &Owner, state: u32, reason: &str) -> bool {
        let lists = &self.lists;
        (matches(&lists.users, &owner.user) || self.uids.contains(&owner.uid))
            && (lists.states.is_empty()
                || self.active && job_state::is_active(state)
                || self.states.contains(&job_state::shown(state)))
            && matches(&lists.accounts, &owner.account)
            && matches_any(&lists.partitions, &owner.partitions)
            && matches(&lists.qos, &owner.qos)
            && matches(&lists.reasons, reason)
    }
}
