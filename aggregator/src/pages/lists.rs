//! Lists of jobs, attempts and nodes.

use maud::{Markup, html};
use spulse_proto::v1::{
    Attempt, Freshness, Job, ListAttemptsResponse, ListJobsResponse, ListNodesResponse, Node,
};

use super::{
    Context, Url,
    frame::{self, Page},
    parts::{badge, card, cells, choices, count, empty, link, meter, table},
    usage::{SELECTION, chips},
};
use crate::model::words;

const ORDERS: [(&str, &str); 5] = [
    ("", "Newest"),
    ("cpu_hours", "Most CPU-hours"),
    ("wasted_cpu_hours", "Most wasted"),
    ("wait", "Longest wait"),
    ("runtime", "Longest run"),
];

pub fn jobs(context: &Context, list: ListJobsResponse) -> Page {
    live_list(
        context,
        "Jobs",
        job_table(context, &list.jobs),
        &list.next_page_token,
        list.freshness,
    )
}

pub fn nodes(context: &Context, mut list: ListNodesResponse) -> Page {
    list.nodes
        .sort_by_cached_key(|node| words::natural(&node.name));
    let row = |node: &Node| {
        let name = link(
            Some(
                context
                    .link("node")
                    .set("cluster", &node.cluster)
                    .set("name", &node.name),
            ),
            &node.name,
        );
        cells![
            name,
            badge(&node.status),
            node.partitions.join(", "),
            meter(node.cpus),
            meter(node.gpus),
            node.reason
        ]
    };
    let rows = table(
        &["Node", "State", "Partitions", "CPUs", "GPUs", "Reason"],
        list.nodes.iter().map(row),
    );
    live_list(
        context,
        "Nodes",
        if list.nodes.is_empty() {
            empty("No node matches.")
        } else {
            rows
        },
        &list.next_page_token,
        list.freshness,
    )
}

fn live_list(
    context: &Context,
    title: &str,
    rows: Markup,
    next: &str,
    freshness: Vec<Freshness>,
) -> Page {
    let filters = context
        .keeping("", &["state", "reason", "user", "partition"])
        .params;
    let filters: Vec<_> = filters
        .iter()
        .map(|(name, value)| format!("{name} {value}"))
        .collect();
    let next = context
        .url
        .clone()
        .filter(|_| !next.is_empty())
        .map(|url| url.set("page", next));
    let body = html! { (rows) @if let Some(url) = next { p.more { a.button href=(url) { "Next page" } } } };
    Page {
        title: title.into(),
        subtitle: frame::as_of(context),
        section: "now",
        live: context.param("at").is_empty(),
        freshness,
        controls: frame::moment(context),
        body: card(
            6,
            &if filters.is_empty() {
                "All".into()
            } else {
                format!("With {}", filters.join(" and "))
            },
            body,
        ),
    }
}

/// A job's page. With the submit time, the address goes on naming this job when another gets its id.
pub(super) fn job_url(context: &Context, cluster: &str, id: &str, submit_time: i64) -> Url {
    let url = context.link("job").set("cluster", cluster).set("id", id);
    if submit_time > 0 {
        url.set("submitted", submit_time)
    } else {
        url
    }
}

pub(super) fn job_table(context: &Context, jobs: &[Job]) -> Markup {
    let row = |job: &Job| {
        let place = if job.node_list.is_empty() {
            &job.reason
        } else {
            &job.node_list
        };
        let (id, ran) = (
            link(
                Some(job_url(context, &job.cluster, &job.id, job.submit_time)),
                &job.id,
            ),
            words::span(job.run_seconds as i64),
        );
        cells![
            id,
            job.name,
            job.user,
            job.partition,
            badge(&job.state),
            count(job.cpus),
            count(job.gpus),
            ran,
            place
        ]
    };
    let headings = [
        "Job",
        "Name",
        "User",
        "Partition",
        "State",
        ">CPUs",
        ">GPUs",
        ">Ran for",
        "Nodes or reason",
    ];
    if jobs.is_empty() {
        empty("No jobs.")
    } else {
        table(&headings, jobs.iter().map(row))
    }
}

/// The attempts behind a figure. `skip` of them are on earlier pages.
pub fn attempts(context: &Context, list: &ListAttemptsResponse, period: &str, skip: u32) -> Page {
    let last = u64::from(skip) + list.attempts.len() as u64;
    let next = context
        .url
        .clone()
        .filter(|_| last < list.total)
        .map(|url| url.set("skip", last));
    let body = html! { (attempt_table(context, &list.attempts)) @if let Some(url) = next { p.more { a.button href=(url) { "Next page" } } } };
    let same = context.keeping("attempts", &[&SELECTION[..], &["measure"]].concat());
    Page {
        title: format!("Jobs, {period}"),
        subtitle: "A job that was requeued or resized has a row for each attempt.".into(),
        section: "usage",
        controls: html! { (choices("Order", &same, "order", context.param("order"), &ORDERS)) (chips(context)) },
        body: card(
            6,
            &format!(
                "{} to {} of {}",
                count(last.min(u64::from(skip) + 1)),
                count(last),
                count(list.total)
            ),
            body,
        ),
        ..Page::default()
    }
}

/// The label and the key of each of the attempts' details that is known for at least one of them.
pub(super) fn known_details(attempts: &[Attempt]) -> Vec<(&'static str, &'static str)> {
    let is_known = |key: &str| attempts.iter().any(|each| !detail(each, key).is_empty());
    spulse_history::EXPORT_COLUMNS
        .iter()
        .filter_map(|column| Some((column.label?, column.name)))
        .filter(|(_, key)| is_known(key))
        .collect()
}

pub(super) fn detail<'a>(attempt: &'a Attempt, key: &str) -> &'a str {
    attempt.details.get(key).map_or("", String::as_str)
}

pub(super) fn attempt_table(context: &Context, attempts: &[Attempt]) -> Markup {
    let details = known_details(attempts);
    let row = |each: &Attempt| {
        let known = each.start_time > 0 && each.submit_time > 0;
        let wait = if known {
            words::span(each.start_time - each.submit_time)
        } else {
            "–".into()
        };
        // Some logs have no submit times, and the start then stands in.
        let submitted = if each.submit_time > 0 {
            each.submit_time
        } else {
            each.start_time
        };
        let (id, ran) = (
            link(
                Some(job_url(context, &each.cluster, &each.id, submitted)),
                &each.id,
            ),
            words::span(each.run_seconds as i64),
        );
        let mut cells = cells![
            id,
            each.name,
            each.user,
            each.account,
            each.partition,
            badge(&each.state),
            context.when(each.start_time),
            wait,
            ran,
            count(each.cpus)
        ];
        cells.extend(details.iter().map(|(_, key)| html! { (detail(each, key)) }));
        cells
    };
    let mut headings = vec![
        "Job",
        "Name",
        "User",
        "Account",
        "Partition",
        "State",
        "Started",
        ">Waited",
        ">Ran for",
        ">CPUs",
    ];
    headings.extend(details.iter().map(|(label, _)| *label));
    if attempts.is_empty() {
        empty("No job matches.")
    } else {
        table(&headings, attempts.iter().map(row))
    }
}
