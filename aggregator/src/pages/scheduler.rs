//! The scheduler over a period.

use maud::{Markup, html};
use spulse_proto::v1::{Freshness, RpcShare, SchedulerAnalysis, TimeSeries};

use super::{
    Context,
    chart::{self, Bar, Line, Shape, Step},
    frame::{self, Page},
    parts::{card, cells, choices, count, empty, table, tile},
};
use crate::model::words;

pub const PERIODS: [(&str, &str); 5] = [
    ("1h", "Hour"),
    ("6h", "6 hours"),
    ("24h", "Day"),
    ("7d", "Week"),
    ("30d", "30 days"),
];
pub const USUAL_PERIOD: &str = "6h";

/// Each chart's width, title, shape and figures.
pub const CHARTS: [(u8, &str, Shape, &[&str]); 9] = [
    (
        3,
        "Cycle time",
        Shape::Lines,
        &["main_cycle_time", "backfill_cycle_time"],
    ),
    (
        3,
        "Backfill depth and queue length",
        Shape::Lines,
        &["backfill_depth", "backfill_queue_length"],
    ),
    (
        3,
        "Starts a minute",
        Shape::Lines,
        &["jobs_started", "jobs_backfilled"],
    ),
    (
        3,
        "The controller's queues",
        Shape::Lines,
        &["server_threads", "agent_queue", "dbd_queue"],
    ),
    (
        3,
        "RPCs a minute by type",
        Shape::Columns,
        &["rpcs_by_type"],
    ),
    (
        3,
        "RPCs a minute by user",
        Shape::Columns,
        &["rpcs_by_user"],
    ),
    (
        2,
        "Spulse: share of time with a lock",
        Shape::Lines,
        &["lock_share"],
    ),
    (
        2,
        "Spulse: time in the job-end hook",
        Shape::Lines,
        &["hook_time"],
    ),
    (
        2,
        "Spulse: time between sweeps",
        Shape::Lines,
        &["sweep_period"],
    ),
];

/// One cluster's time series, all with the same steps.
pub struct Trends(pub Vec<TimeSeries>);

pub struct Scheduler {
    pub clusters: Vec<String>,
    pub analysis: SchedulerAnalysis,
    pub freshness: Vec<Freshness>,
    pub trends: Trends,
}

impl Trends {
    pub fn plot(&self, context: &Context, shape: Shape, names: &[&str]) -> Markup {
        let chosen: Vec<_> = self
            .0
            .iter()
            .filter(|series| names.contains(&&*series.name))
            .collect();
        let Some(first) = chosen.first() else {
            return empty("Nothing was recorded for this.");
        };
        let span = first
            .points
            .last()
            .zip(first.points.first())
            .map_or(0, |(last, first)| last.time - first.time);
        let steps = first.points.iter().map(|point| Step {
            label: context.format(point.time, "%Y-%m-%d %H:%M"),
            tick: context.format(
                point.time,
                if span > 2 * 86_400 { "%b %-d" } else { "%H:%M" },
            ),
            url: None,
        });
        let lines = chosen.iter().map(|series| Line {
            name: if series.label.is_empty() {
                series.title.clone()
            } else {
                series.label.clone()
            },
            values: series
                .points
                .iter()
                .map(|point| point.value.unwrap_or(f64::NAN))
                .collect(),
        });
        chart::plot(
            shape,
            &first.unit,
            &steps.collect::<Vec<_>>(),
            &lines.collect::<Vec<_>>(),
        )
    }

    fn mean(&self, name: &str) -> Option<f64> {
        self.0.iter().find(|series| series.name == name)?.mean
    }
}

impl Scheduler {
    pub fn page(&self, context: &Context) -> Page {
        let analysis = &self.analysis;
        let (main, backfill) = (
            analysis.main.clone().unwrap_or_default(),
            analysis.backfill.clone().unwrap_or_default(),
        );
        let (backfilled, others) = (
            analysis.backfilled.unwrap_or_default(),
            analysis.others.unwrap_or_default(),
        );
        let shown = |value: Option<f64>, unit| words::measured(value.unwrap_or(f64::NAN), unit);
        let rpcs = |rows: &[RpcShare]| {
            chart::bars(
                "count",
                rows.iter().map(|rpc| Bar {
                    label: rpc.name.clone(),
                    value: rpc.calls as f64,
                    url: None,
                }),
            )
        };
        let starts = [("Backfill", backfilled), ("Main loop", others)].map(|(name, jobs)| {
            let waits =
                [jobs.wait_p50_seconds, jobs.wait_p90_seconds].map(|wait| shown(wait, "seconds"));
            cells![
                name,
                count(jobs.starts),
                shown(Some(jobs.cpu_hours), "hours"),
                waits[0],
                waits[1]
            ]
        });
        let accuracy = analysis.accuracy_by_user.iter();
        let accuracy = accuracy.map(|user| Bar {
            label: user.user.clone(),
            value: user.walltime_accuracy,
            url: None,
        });
        let chart = |(columns, title, shape, names): &(u8, &str, Shape, &[&str])| {
            card(*columns, title, self.trends.plot(context, *shape, names))
        };
        let body = html! {
            dl.tiles {
                (tile("Main cycle", &shown(main.mean_seconds, "seconds"), format!("mean of {} cycles", count(main.cycles))))
                (tile("Backfill cycle", &shown(backfill.mean_seconds, "seconds"), format!("mean of {} cycles", count(backfill.cycles))))
                (tile("Backfill depth", &shown(backfill.mean_depth, "count"), format!("mean queue of {} jobs", shown(backfill.mean_queue_length, "count"))))
                (tile("Starts by backfill", &shown(backfilled.start_share, "share"), format!("{} of CPU-hours", shown(backfilled.cpu_hour_share, "share"))))
                (tile("Time limits used", &shown(analysis.walltime_accuracy, "share"), "run time over limit"))
                (tile("Spulse's lock share", &shown(self.trends.mean("lock_share"), "share"), "of the scheduler's time"))
            }
            @if !analysis.advice.is_empty() {
                (card(6, "What the figures point at", html! { ul { @for advice in &analysis.advice { li { code { (advice.setting) } " " (advice.text) } } } }))
            }
            @for each in &CHARTS[..4] { (chart(each)) }
            (card(3, "Who started the jobs", table(&["", ">Starts", ">CPU-hours", ">Median wait", ">90th percentile"], starts)))
            (card(3, "Time limits used, by user", chart::bars("share", accuracy)))
            @for each in &CHARTS[4..6] { (chart(each)) }
            (card(3, "RPCs by type", rpcs(&analysis.rpcs_by_type)))
            (card(3, "RPCs by user", rpcs(&analysis.rpcs_by_user)))
            @for each in &CHARTS[6..] { (chart(each)) }
        };
        let period = Some(context.param("period"))
            .filter(|period| !period.is_empty())
            .unwrap_or(USUAL_PERIOD);
        Page {
            title: format!("The scheduler of {}", analysis.cluster),
            subtitle: format!(
                "{} to {}",
                context.format(analysis.from_time, "%Y-%m-%d %H:%M"),
                context.format(analysis.to_time, "%Y-%m-%d %H:%M %Z")
            ),
            section: "scheduler",
            live: true,
            freshness: self.freshness.clone(),
            controls: html! {
                (frame::clusters(context, "scheduler", &self.clusters, &analysis.cluster))
                (choices("Period", &context.keeping("scheduler", &["cluster"]), "period", period, &PERIODS))
            },
            body,
        }
    }
}
