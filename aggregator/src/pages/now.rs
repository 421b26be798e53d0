//! The cluster at one moment.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use spulse_proto::v1::{
    Capacity, ClusterStatus, ElasticCluster, Node, PartitionDiagnosis, PartitionStatus, QueueTotals,
};
use tonic::Status;

use super::{
    Context,
    chart::{self, Bar, Shape},
    frame::{self, Page},
    parts::{badge, card, card_of, cells, count, empty, job_link, link, meter, share, table, tile},
    scheduler::Trends,
};
use crate::model::words;

const RANKED: usize = 10;

/// The figures that the page charts.
pub const TRENDS: [&str; 4] = [
    "jobs_running",
    "jobs_pending",
    "cpus_allocated",
    "cpus_total",
];

/// The map's classes, what they are called, and the node states that they stand for.
const LOOKS: [(&str, &str, &str); 8] = [
    ("alloc", "allocated", "alloc,comp"),
    ("mix", "partly allocated", "mix"),
    ("idle", "idle", "idle"),
    ("held", "planned or reserved", "planned,resv,maint"),
    ("drain", "drained", "drain"),
    ("down", "down", "down,fail,err"),
    ("off", "powered down", "idle~"),
    ("other", "other", "other"),
];

pub struct Now {
    pub clusters: Vec<String>,
    pub status: ClusterStatus,
    pub nodes: Result<Vec<Node>, Status>,
    pub by_user: Result<Vec<QueueTotals>, Status>,
    pub diagnoses: Result<Vec<PartitionDiagnosis>, Status>,
    pub elastic: Option<ElasticCluster>,
    pub trends: Trends,
}

impl Now {
    pub fn page(&self, context: &Context) -> Page {
        let freshness = self.status.freshness.clone().unwrap_or_default();
        let jobs = |filter: &str, value: &str| context.link("jobs").set(filter, value);
        let reasons = self
            .status
            .pending_by_reason
            .iter()
            .take(RANKED)
            .map(|totals| {
                let label = totals.group.concat();
                Bar {
                    url: Some(jobs("reason", &label).set("state", "PENDING")),
                    label,
                    value: totals.jobs as f64,
                }
            });
        let by_user = |state: &str, figure: fn(&QueueTotals) -> u64, rows: &[QueueTotals]| {
            let mut rows: Vec<_> = rows
                .iter()
                .filter(|totals| totals.group[1] == state)
                .collect();
            rows.sort_by_key(|totals| std::cmp::Reverse(figure(totals)));
            let bar = |totals: &QueueTotals| {
                let label = totals.group[0].clone();
                Bar {
                    url: Some(jobs("user", &label).set("state", state)),
                    label,
                    value: figure(totals) as f64,
                }
            };
            chart::bars("count", rows.into_iter().take(RANKED).map(bar))
        };
        let body = html! {
            dl.tiles { (self.tiles(context)) }
            (card_of(6, "Nodes", &self.nodes, |nodes| map(context, nodes)))
            (card(6, "Partitions", self.partitions(context)))
            (card_of(6, "What holds up the queue", &self.diagnoses, |all| diagnoses(context, all)))
            (card(2, "Waiting jobs by reason", chart::bars("count", reasons)))
            (card_of(2, "Waiting jobs by user", &self.by_user, |rows| by_user("PENDING", |totals| totals.jobs, rows)))
            (card_of(2, "CPUs in use by user", &self.by_user, |rows| by_user("RUNNING", |totals| totals.cpus, rows)))
            (card(3, "Jobs", self.trends.plot(context, Shape::Lines, &TRENDS[..2])))
            (card(3, "CPUs", self.trends.plot(context, Shape::Lines, &TRENDS[2..])))
            @if let Ok(nodes) = &self.nodes { (gpus(nodes)) }
            @if let Some(elastic) = &self.elastic { (cost(elastic)) }
        };
        Page {
            title: freshness.cluster.clone(),
            subtitle: format!(
                "{} · Slurm {}",
                frame::as_of(context),
                self.status.slurm_version
            ),
            section: "now",
            live: context.param("at").is_empty(),
            controls: html! { (frame::clusters(context, "now", &self.clusters, &freshness.cluster)) (frame::moment(context)) },
            freshness: vec![freshness],
            body,
        }
    }

    fn tiles(&self, context: &Context) -> Markup {
        let status = &self.status;
        let nodes = status.nodes.clone().unwrap_or_default();
        let jobs = |state: &str| {
            status
                .jobs_by_state
                .iter()
                .find(|totals| totals.group[0] == state)
                .cloned()
                .unwrap_or_default()
        };
        let (running, pending) = (jobs("RUNNING"), jobs("PENDING"));
        let out = status
            .nodes_by_state
            .iter()
            .filter(|totals| ["down", "drain", "fail"].contains(&&*totals.group[0]));
        let out: u64 = out.map(|totals| totals.nodes).sum();
        let list = |state, text: &str| link(Some(context.link("jobs").set("state", state)), text);
        let waited = format!(
            "oldest for {}",
            words::span(context.time - pending.oldest_submit_time)
        );
        html! {
            @for (name, capacity) in [("CPUs allocated", nodes.cpus), ("GPUs allocated", nodes.gpus)] {
                @if let Some(Capacity { allocated, total: total @ 1.., .. }) = capacity {
                    (tile(name, &share(allocated, total), format!("{} of {}", count(allocated), count(total))))
                }
            }
            (tile("Running jobs", &count(running.jobs), list("RUNNING", &format!("on {} CPUs", count(running.cpus)))))
            (tile("Waiting jobs", &count(pending.jobs), list("PENDING", if pending.jobs > 0 { &waited } else { "none" })))
            (tile("Nodes", &count(nodes.nodes), link(Some(context.link("nodes")), &format!("{} down or drained", count(out)))))
            @if let Some(cost) = self.elastic.as_ref().and_then(|elastic| elastic.cost) {
                @let note = match cost.unpriced_nodes {
                    0 => format!("at most {}", words::measured(cost.hourly_max, "money")),
                    nodes => format!("without nodes that have no price: {}", count(nodes)),
                };
                (tile("Cost an hour", &words::measured(cost.hourly, "money"), note))
            }
        }
    }

    fn partitions(&self, context: &Context) -> Markup {
        let row = |partition: &PartitionStatus| {
            let PartitionStatus {
                name,
                state,
                nodes,
                running,
                pending,
            } = partition.clone();
            let (nodes, running, pending) = (
                nodes.unwrap_or_default(),
                running.unwrap_or_default(),
                pending.unwrap_or_default(),
            );
            let waited = if pending.jobs > 0 {
                words::span(context.time - pending.oldest_submit_time)
            } else {
                "–".into()
            };
            let name = link(Some(context.link("jobs").set("partition", &name)), &name);
            cells![
                name,
                badge(&state),
                count(nodes.nodes),
                meter(nodes.cpus),
                meter(nodes.gpus),
                count(running.jobs),
                count(pending.jobs),
                waited
            ]
        };
        let headings = [
            "Partition",
            "State",
            ">Nodes",
            "CPUs",
            "GPUs",
            ">Running",
            ">Waiting",
            ">Longest wait",
        ];
        table(&headings, self.status.partitions.iter().map(row))
    }
}

fn look(node: &Node) -> &'static str {
    let by_state = LOOKS
        .iter()
        .find(|(_, _, states)| states.split(',').any(|state| state == node.state));
    if node.status == "idle~" {
        "off"
    } else {
        by_state.map_or("other", |(class, ..)| class)
    }
}

/// A square for each node. The keyboard gets the legend's lists, not ten thousand stops.
fn map(context: &Context, nodes: &[Node]) -> Markup {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut counts = BTreeMap::<_, u64>::new();
    for node in nodes {
        groups.entry(&node.partitions).or_default().push(node);
        *counts.entry(look(node)).or_default() += 1;
    }
    groups
        .values_mut()
        .for_each(|nodes| nodes.sort_by_cached_key(|node| words::natural(&node.name)));
    let size = ["named", "large", "medium", "small"]
        [[48, 400, 3000].partition_point(|most| *most < nodes.len())];
    let page = context.link("node");
    html! {
        p.legend.map {
            @for (class, name, states) in LOOKS {
                @if let Some(nodes) = counts.get(class) {
                    a href=(context.link("nodes").set("state", states)) { i class=(class) {} (name) " " b { (count(*nodes)) } }
                }
            }
        }
        div.groups {
            @for (partitions, nodes) in &groups {
                h3 { (link(None::<&str>, &partitions.join(", "))) }
                div class={ "map " (size) } {
                    @for node in nodes {
                        @let cpus = node.cpus.unwrap_or_default();
                        @let fill = (node.state == "mix").then(|| format!("--fill:{}%", 100 * cpus.allocated / cpus.total.max(1)));
                        a class=(look(node)) style=[fill] href=(page.clone().add("name", &node.name)) tabindex=[(size != "named").then_some(-1)]
                            title={ (node.name) ": " (node.status) ", " (cpus.allocated) "/" (cpus.total) " CPUs " (node.reason) } {
                            @if size == "named" { span { (node.name) } }
                        }
                    }
                }
            }
        }
    }
}

fn diagnoses(context: &Context, all: &[PartitionDiagnosis]) -> Markup {
    let waiting: Vec<_> = all
        .iter()
        .filter(|partition| partition.pending_jobs > 0)
        .collect();
    if waiting.is_empty() {
        return empty("No job is waiting.");
    }
    html! {
        div.groups {
            @for partition in waiting {
                @let idle = partition.idle.unwrap_or_default();
                @let head = partition.blockage.as_ref().and_then(|blockage| blockage.job.as_ref());
                @let noted = partition.never.iter().chain(&partition.overtaken).filter_map(|noted| noted.job.as_ref());
                @let jobs: BTreeSet<_> = head.into_iter().chain(noted).map(|job| &job.id).collect();
                h3 { (partition.partition) " " (badge(&partition.verdict)) }
                div {
                    ul { @for finding in &partition.findings { li { (finding) } } }
                    @if !jobs.is_empty() { p.related { "See " @for (index, id) in jobs.iter().enumerate() { @if index > 0 { ", " } "job " (job_link(context, &partition.cluster, id)) } } }
                    (chart::split("count", &[
                        ("Idle CPUs held for a job", idle.held as f64),
                        ("Held for another partition", idle.held_elsewhere as f64),
                        ("Stranded by memory", idle.stranded_by_memory as f64),
                        ("Stranded by GPUs", idle.stranded_by_gpus as f64),
                        ("Reserved", idle.reserved as f64),
                        ("Idle CPUs that no ready job can use", idle.unwanted as f64),
                    ]))
                }
            }
        }
    }
}

fn gpus(nodes: &[Node]) -> Markup {
    let mut types = BTreeMap::<_, Capacity>::new();
    for gres in nodes
        .iter()
        .flat_map(|node| &node.gres)
        .filter(|gres| gres.name == "gpu")
    {
        types.entry(&gres.r#type).or_default().add(Capacity {
            allocated: gres.used,
            total: gres.total,
            ..Capacity::default()
        });
    }
    let rows = types.iter().map(|(name, gpus)| {
        cells![
            link(None::<&str>, name),
            meter(Some(*gpus)),
            share(gpus.allocated, gpus.total)
        ]
    });
    html! { @if !types.is_empty() { (card(3, "GPUs", table(&["Type", "Allocated", ">Share"], rows))) } }
}

fn cost(elastic: &ElasticCluster) -> Markup {
    let cloud = elastic.cloud.unwrap_or_default();
    let money = |amount| words::measured(amount, "money");
    let nodes = format!(
        "{} alive, {} allocated, {} booting, of {}",
        cloud.alive, cloud.allocated, cloud.booting, cloud.max
    );
    let lines = [
        ("Cloud nodes", Some(nodes).filter(|_| cloud.max > 0)),
        (
            "Quota",
            elastic.quota.map(|quota| {
                format!(
                    "{quota} nodes{}",
                    if elastic.quota_wait { ", reached" } else { "" }
                )
            }),
        ),
        (
            "Mean boot",
            elastic
                .mean_boot_seconds
                .map(|seconds| words::measured(seconds, "seconds")),
        ),
        (
            "Failed boots",
            Some(count(elastic.total_boot_failures)).filter(|_| cloud.max > 0),
        ),
        (
            "An hour",
            elastic.cost.map(|cost| {
                format!(
                    "{}, of which idle {}",
                    money(cost.hourly),
                    money(cost.hourly_idle)
                )
            }),
        ),
        (
            "So far",
            elastic.cost.map(|cost| {
                format!(
                    "{}, of which idle {}",
                    money(cost.total),
                    money(cost.total_idle)
                )
            }),
        ),
        (
            "Left out",
            elastic
                .cost
                .as_ref()
                .and_then(crate::model::unpriced::nodes_left_out),
        ),
        (
            "Last error",
            elastic
                .errors
                .last()
                .map(|error| format!("{} {}: {}", error.operation, error.nodes, error.message)),
        ),
    ];
    html! {
        @if lines.iter().any(|(_, value)| value.is_some()) {
            (card(3, "Cloud and cost", super::parts::facts(lines.map(|(name, value)| (name, value.unwrap_or_default())))))
        }
    }
}
