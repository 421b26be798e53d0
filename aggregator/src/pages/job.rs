//! One job: what it is, why it waited, what happened to it and what it used.

use maud::{Markup, html};
use spulse_proto::v1::{Attempt, Efficiency, Event, Freshness, Job, JobExplanation};

use super::{
    Context,
    chart::{self, Bar},
    frame::{self, Page},
    lists::{attempt_table, job_table},
    parts::{badge, card, cells, count, empty, events, facts, job_link, table},
};
use crate::model::words;

pub struct JobPage {
    pub id: String,
    /// What Slurm holds under the id: several records for an array, and none once it has forgotten the job.
    pub records: Vec<Job>,
    /// Newest first.
    pub attempts: Vec<Attempt>,
    pub explanation: Option<JobExplanation>,
    pub events: Vec<Event>,
    pub efficiency: Option<Efficiency>,
    pub freshness: Vec<Freshness>,
}

impl JobPage {
    pub fn page(&self, context: &Context) -> Page {
        let job = self
            .explanation
            .as_ref()
            .and_then(|why| why.job.clone())
            .or(self.records.first().cloned());
        let job = job
            .or_else(|| self.attempts.first().cloned().map(Job::from))
            .unwrap_or_default();
        let body = html! {
            (card(3, "The job", details(context, &job)))
            (card(3, if job.start_time > 0 { "Why it waited" } else { "Why it waits" }, match &self.explanation {
                Some(explanation) => why(context, explanation),
                None => empty("Spulse did not watch this job wait."),
            }))
            (card(3, "Timeline", if self.events.is_empty() { recorded_times(context, &job) } else { events(context, &self.events) }))
            (card(3, "Efficiency", match &self.efficiency {
                Some(used) => efficiency(used),
                None if job.start_time == 0 => empty("It has not run."),
                None => empty("No usage was reported for it. That takes the plugin on the compute nodes, or an import with steps."),
            }))
            @if self.records.len() > 1 { (card(6, "In the queue", job_table(context, &self.records))) }
            @if self.attempts.len() > 1 { (card(6, "Attempts", attempt_table(context, &self.attempts))) }
        };
        Page {
            title: format!("Job {}", self.id),
            subtitle: format!(
                "{} · {}",
                job.cluster,
                if self.records.is_empty() {
                    "From the history".into()
                } else {
                    frame::as_of(context)
                }
            ),
            section: if self.records.is_empty() {
                "usage"
            } else {
                "now"
            },
            live: !self.records.is_empty() && context.param("at").is_empty(),
            freshness: self.freshness.clone(),
            controls: html! {},
            body,
        }
    }
}

fn details(context: &Context, job: &Job) -> Markup {
    html! { p.lead { b { (job.name) } " " (badge(&job.state)) } (facts(words::job_facts(job, |time| context.when(time)))) }
}

fn recorded_times(context: &Context, job: &Job) -> Markup {
    let times = [
        (job.submit_time, "submitted", "PENDING"),
        (job.start_time, "started", "RUNNING"),
        (job.end_time, "ended", &job.state),
    ];
    let event = |(time, kind, state): (i64, &str, &str)| Event {
        time,
        kind: kind.into(),
        state: state.into(),
        job: job.id.clone(),
        ..Event::default()
    };
    events(
        context,
        &times
            .into_iter()
            .filter(|(time, ..)| *time > 0)
            .map(event)
            .collect::<Vec<_>>(),
    )
}

fn why(context: &Context, why: &JobExplanation) -> Markup {
    let cluster = why.job.as_ref().map_or("", |job| &job.cluster);
    let prospects = why.prospects.iter().map(|each| {
        let rank = if each.rank > 0 {
            format!("{} of {}", count(each.rank), count(each.ready_jobs))
        } else {
            "–".into()
        };
        cells![
            each.partition,
            rank,
            count(each.nodes_fit_now),
            count(each.nodes_fit_ever),
            count(each.nodes)
        ]
    });
    html! {
        p.lead { (why.summary) }
        @if let Some(wait) = why.wait { (chart::split("seconds", &wait.parts().map(|(name, seconds)| (name, seconds as f64)))) }
        ul {
            @for obstacle in why.obstacles.iter().filter(|obstacle| !why.summary.contains(&obstacle.text) || !obstacle.job_ids.is_empty()) {
                li { (obstacle.text) @for id in &obstacle.job_ids { " " (job_link(context, cluster, id)) } }
            }
            @if let Some(like) = &why.similar {
                li {
                    "Of the last " (like.jobs) " jobs of " (like.like) ", half started within " (words::span(like.median_seconds as i64))
                    " and nine in ten within " (words::span(like.p90_seconds as i64)) "."
                }
            }
        }
        @if !why.prospects.is_empty() { (table(&["Partition", ">Rank", ">Nodes that fit now", ">Ever", ">In all"], prospects)) }
        @if let Some(factors) = why.factors {
            h3 { "Priority factors" }
            (chart::split("count", &[
                ("Age", factors.age), ("Fair share", factors.fair_share), ("Size", factors.job_size), ("Partition", factors.partition),
                ("QOS", factors.qos), ("Association", factors.association), ("TRES", factors.tres),
            ].map(|(name, factor)| (name, f64::from(factor)))))
        }
    }
}

fn efficiency(used: &Efficiency) -> Markup {
    let shares = [
        ("Held", Some(1.0)),
        ("CPUs used", used.cpu_efficiency),
        ("Memory used", used.mem_efficiency),
        ("GPUs used", used.gpu_efficiency),
    ];
    let bars = shares.map(|(label, share)| Bar {
        label: label.into(),
        value: share.unwrap_or(f64::NAN),
        url: None,
    });
    let steps = used.steps.iter().map(|step| {
        let [ran, cpu] =
            [step.run_seconds, step.cpu_seconds].map(|seconds| words::measured(seconds, "seconds"));
        cells![
            step.name,
            badge(&step.state),
            ran,
            cpu,
            words::memory(step.peak_memory_mib)
        ]
    });
    html! {
        (chart::bars("share", bars))
        @if used.lower_bound { (empty("These are lower bounds: not every step could be measured in full.")) }
        @if used.oom_kills > 0 { p { (words::count(used.oom_kills, "task")) " ran out of memory." } }
        @if !used.suggested_options.is_empty() { p { "Next time, try " code { (used.suggested_options) } } }
        @if !used.steps.is_empty() { (table(&["Step", "State", ">Ran for", ">CPU time", ">Peak memory"], steps)) }
    }
}
