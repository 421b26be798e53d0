//! The pages about the cluster at one moment, and about its scheduler.

use spulse_history::Period;
use spulse_proto::v1::*;
use tonic::Status;

use super::{Visit, watched};
use crate::{
    pages::{
        chart::MAX_LINES,
        frame::{self, Page},
        job, lists,
        node::NodePage,
        now::{self, Now},
        scheduler::{self, Trends},
    },
    query::{self, Result},
};

const PAGE_SIZE: u32 = 200;
const POINTS: i64 = 90;
const TREND_SECONDS: i64 = 6 * 3600;
const NODE_PAST_SECONDS: i64 = 30 * 86_400;
const MAX_EVENTS: usize = 200;

pub fn now(visit: &Visit) -> Result<Page> {
    let Visit {
        query,
        viewer,
        context,
        ..
    } = *visit;
    let Some((clusters, name)) = cluster(visit)? else {
        return Ok(frame::welcome("now"));
    };
    let scope = || visit.scope(vec![name.clone()]);
    let status = query
        .status(viewer, StatusRequest { scope: scope() })?
        .clusters
        .pop()
        .unwrap_or_default();
    let group_by = vec!["user".into(), "state".into()];
    let by_user = query.queue(
        viewer,
        QueueRequest {
            scope: scope(),
            filter: None,
            group_by,
        },
    );
    let diagnoses = query.explain_queue(
        viewer,
        ExplainQueueRequest {
            scope: scope(),
            partitions: Vec::new(),
        },
    );
    let now = Now {
        clusters,
        status,
        nodes: all_nodes(visit, scope()),
        by_user: by_user.map(|queue| queue.rows),
        diagnoses: diagnoses.map(|queue| queue.partitions),
        elastic: query
            .elastic(
                viewer,
                ElasticRequest {
                    scope: scope(),
                    list_nodes: false,
                },
            )?
            .clusters
            .pop(),
        trends: trends(
            visit,
            &name,
            now::TRENDS,
            context.time - TREND_SECONDS,
            context.time,
        ),
    };
    Ok(now.page(context))
}

pub fn scheduler(visit: &Visit) -> Result<Page> {
    let Visit {
        query,
        viewer,
        context,
        url,
        ..
    } = *visit;
    let Some((clusters, name)) = cluster(visit)? else {
        return Ok(frame::welcome("scheduler"));
    };
    let period = Some(url.get("period"))
        .filter(|period| !period.is_empty())
        .unwrap_or(scheduler::USUAL_PERIOD);
    let period =
        Period::between(period, "", &context.zone, context.time).map_err(query::history_status)?;
    let (from_time, to_time) = (period.from, period.to.min(context.time));
    let request = ExplainSchedulerRequest {
        clusters: vec![name.clone()],
        from_time,
        to_time,
        top: 0,
    };
    let mut answer = query.explain_scheduler(viewer, request)?;
    let names = scheduler::CHARTS
        .into_iter()
        .flat_map(|(_, _, _, names)| names)
        .copied();
    let (analysis, trends) = (
        answer.clusters.pop().unwrap_or_default(),
        trends(visit, &name, names, from_time, to_time),
    );
    Ok(scheduler::Scheduler {
        clusters,
        analysis,
        freshness: answer.freshness,
        trends,
    }
    .page(context))
}

pub fn jobs(visit: &Visit) -> Result<Page> {
    let url = visit.url;
    let states = Some(list(visit, "state"))
        .filter(|states| !states.is_empty())
        .unwrap_or(vec!["active".into()]);
    let filter = JobFilter {
        users: url.all("user"),
        partitions: url.all("partition"),
        reasons: url.all("reason"),
        states,
        ..JobFilter::default()
    };
    let request = ListJobsRequest {
        page_token: url.get("page").into(),
        ..jobs_request(visit.scope(url.all("cluster")), filter)
    };
    Ok(lists::jobs(
        visit.context,
        visit.query.jobs(visit.viewer, request)?,
    ))
}

pub fn nodes(visit: &Visit) -> Result<Page> {
    let filter = Some(NodeFilter {
        states: list(visit, "state"),
        partitions: visit.url.all("partition"),
        ..NodeFilter::default()
    });
    let scope = visit.scope(visit.url.all("cluster"));
    let request = ListNodesRequest {
        scope,
        filter,
        page_size: PAGE_SIZE,
        page_token: visit.url.get("page").into(),
    };
    Ok(lists::nodes(
        visit.context,
        visit.query.nodes(visit.viewer, request)?,
    ))
}

pub fn job(visit: &Visit) -> Result<Page> {
    let request = JobRequest {
        scope: visit.scope(visit.url.all("cluster")),
        id: visit.url.get("id").into(),
        submit_time: visit.number("submitted")?.into(),
        explain: true,
    };
    let JobResponse {
        mut jobs,
        elsewhere,
    } = visit.query.job(visit.viewer, request)?;
    // Of several clusters' jobs with the id, the newest is shown, and the others are linked to.
    jobs.sort_by_key(|details| details.job.as_ref().map(|job| job.submit_time));
    let shown = jobs.pop().unwrap_or_default();
    jobs.extend(elsewhere.into_iter().map(|job| JobDetails {
        job: Some(job),
        ..JobDetails::default()
    }));
    Ok(job::page(visit.context, shown, &jobs))
}

pub fn node(visit: &Visit) -> Result<Page> {
    let Visit {
        query,
        viewer,
        url,
        context,
        ..
    } = *visit;
    let name = url.get("name");
    let filter = Some(NodeFilter {
        names: vec![name.into()],
        ..NodeFilter::default()
    });
    let found = query.nodes(
        viewer,
        ListNodesRequest {
            scope: visit.scope(url.all("cluster")),
            filter,
            ..Default::default()
        },
    )?;
    let node = found
        .nodes
        .into_iter()
        .next()
        .ok_or_else(|| Status::not_found(format!("there is no node {name:?}")))?;
    let (clusters, nodes) = (vec![node.cluster.clone()], vec![node.name.clone()]);
    let on_it = ListJobsRequest {
        nodes: nodes.clone(),
        ..jobs_request(visit.scope(clusters.clone()), JobFilter::default())
    };
    let jobs = query.jobs(viewer, on_it).map(|list| list.jobs);
    let (from_time, to_time) = (context.time - NODE_PAST_SECONDS, context.time + 1);
    let mut events = events(
        visit,
        StreamEventsRequest {
            clusters,
            nodes,
            from_time,
            to_time,
            ..Default::default()
        },
    );
    events.iter_mut().for_each(|events| events.reverse());
    Ok(NodePage {
        node,
        jobs,
        events,
        freshness: found.freshness,
    }
    .page(context))
}

/// The clusters that are watched, and the one to show.
fn cluster(visit: &Visit) -> Result<Option<(Vec<String>, String)>> {
    let clusters = watched(visit.query, visit.viewer)?;
    let name = visit
        .url
        .all("cluster")
        .into_iter()
        .find(|name| clusters.contains(name))
        .or(clusters.first().cloned());
    Ok(name.map(|name| (clusters, name)))
}

fn list(visit: &Visit, name: &str) -> Vec<String> {
    visit
        .url
        .get(name)
        .split_terminator(',')
        .map(str::to_owned)
        .collect()
}

fn jobs_request(scope: Option<Scope>, filter: JobFilter) -> ListJobsRequest {
    ListJobsRequest {
        scope,
        filter: Some(filter),
        page_size: PAGE_SIZE,
        brief: true,
        ..ListJobsRequest::default()
    }
}

fn all_nodes(visit: &Visit, scope: Option<Scope>) -> Result<Vec<Node>> {
    let (mut nodes, mut request) = (
        Vec::new(),
        ListNodesRequest {
            scope,
            page_size: 10_000,
            ..Default::default()
        },
    );
    loop {
        let mut page = visit.query.nodes(visit.viewer, request.clone())?;
        nodes.append(&mut page.nodes);
        if page.next_page_token.is_empty() {
            return Ok(nodes);
        }
        request.page_token = page.next_page_token;
    }
}

/// Leaves out the figures that the viewer may not see, and the time before the first that was recorded.
fn trends<'a>(
    visit: &Visit,
    cluster: &str,
    names: impl IntoIterator<Item = &'a str>,
    from_time: i64,
    to_time: i64,
) -> Trends {
    let (open, private): (Vec<_>, Vec<_>) = names
        .into_iter()
        .map(str::to_owned)
        .partition(|name| !name.ends_with("_by_user"));
    let ask = |names, from_time: i64| {
        let (clusters, step_seconds) = (
            vec![cluster.into()],
            ((to_time - from_time) / POINTS).max(1) as u32,
        );
        let request = SeriesRequest {
            clusters,
            names,
            from_time,
            to_time,
            step_seconds,
            top: MAX_LINES as u32,
            partitions: Vec::new(),
        };
        visit
            .query
            .series(visit.viewer, request)
            .map(|answer| answer.series)
            .unwrap_or_default()
    };
    let probe = ask(vec!["cpus_total".into()], from_time);
    let first = probe
        .iter()
        .flat_map(|series| &series.points)
        .find(|point| point.value.is_some());
    let from_time = first.map_or(from_time, |point| {
        point.time.min(to_time - 600).max(from_time)
    });
    Trends(
        [open, private]
            .into_iter()
            .filter(|names| !names.is_empty())
            .flat_map(|names| ask(names, from_time))
            .collect(),
    )
}

/// The latest of the matching events, oldest first.
fn events(visit: &Visit, request: StreamEventsRequest) -> Result<Vec<Event>> {
    let (mut cursor, mut events) = (visit.query.events(visit.viewer, request)?, Vec::new());
    while let Some(mut response) = cursor.read()? {
        events.append(&mut response.events);
        events.drain(..events.len().saturating_sub(MAX_EVENTS));
    }
    Ok(events)
}
