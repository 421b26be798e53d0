//! One job: what it is, why it waited, what happened to it and what it used.

use std::collections::BTreeSet;

use maud::{Markup, html};
use spulse_proto::v1::{Efficiency, Event, Job, JobDetails, JobExplanation};

use super::{
    Context,
    chart::{self, Bar},
    frame::{self, Page},
    lists::{attempt_table, detail, job_table, job_url, known_details},
    parts::{badge, card, cells, count, empty, events, facts, job_link, link, table},
};
use crate::model::words;

/// An array may have thousands of tasks and attempts, and a table lists no more than this.
const MAX_ROWS: usize = 200;

/// `elsewhere` has the jobs with the same id on other clusters, which are only linked to.
pub fn page(context: &Context, shown: JobDetails, elsewhere: &[JobDetails]) -> Page {
    let job = shown.job.clone().unwrap_or_default();
    let parts: Vec<_> = shown
        .parts
        .iter()
        .take(MAX_ROWS)
        .filter_map(|part| part.job.clone())
        .collect();
    let attempts: Vec<_> = shown
        .attempts
        .iter()
        .rev()
        .take(MAX_ROWS)
        .cloned()
        .collect();
    let has_reruns = shown
        .attempts
        .iter()
        .any(|attempt| attempt.continues || attempt.followed);
    let is_past = !context.param("at").is_empty();
    let heading = |title: &str, all: usize| match all {
        0..=MAX_ROWS => title.to_owned(),
        _ => format!("{title}: {MAX_ROWS} of {}", count(all as u64)),
    };
    let explained = shown
        .explanation
        .as_ref()
        .and_then(|why| why.job.as_ref())
        .unwrap_or(&job);
    let subject = if explained.id == job.id {
        "it"
    } else {
        &explained.id
    };
    let verb = if explained.start_time > 0 || explained.end_time > 0 {
        "waited"
    } else {
        "waits"
    };
    let namesakes = namesakes(context, &job, &shown.other_submit_times, elsewhere);

    let body = html! {
        (card(3, "The job", details(context, &job, &shown)))
        (card(3, &format!("Why {subject} {verb}"), match &shown.explanation {
            Some(explanation) => why(context, explanation),
            None => empty("Spulse did not watch this job wait."),
        }))
        (card(3, "Timeline", if shown.timeline.is_empty() { recorded_times(context, &job) } else { events(context, &shown.timeline) }))
        (card(3, "Efficiency", match &shown.efficiency {
            Some(used) => efficiency(used),
            None if job.start_time == 0 => empty("It has not run."),
            None if is_past && job.end_time == 0 => empty("What it had used by then is not kept."),
            None => empty("No usage was reported for it. That takes the plugin on the compute nodes, or an import with steps."),
        }))
        @if parts.len() > 1 { (card(6, &heading("Its parts", shown.parts.len()), job_table(context, &parts))) }
        @if has_reruns { (card(6, &heading("Attempts", shown.attempts.len()), attempt_table(context, &attempts))) }
        @if !namesakes.is_empty() { (card(6, "Other jobs with this id", html! { ul { @for other in &namesakes { li { (other) } } } })) }
    };
    let source = if shown.in_queue {
        frame::as_of(context)
    } else {
        "From the history".into()
    };
    Page {
        title: format!("Job {}", context.param("id")),
        subtitle: format!("{} · {source}", job.cluster),
        section: if shown.in_queue { "now" } else { "usage" },
        live: shown.in_queue && !is_past,
        freshness: Vec::from_iter(shown.freshness),
        controls: html! {},
        body,
    }
}

fn details(context: &Context, job: &Job, shown: &JobDetails) -> Markup {
    let mut lines: Vec<_> = words::job_facts(job, |time| context.when(time)).collect();
    // A job with several attempts or tasks shows each value that any of them has.
    for (label, key) in known_details(&shown.attempts) {
        let values = shown.attempts.iter().map(|attempt| detail(attempt, key));
        let values: BTreeSet<_> = values.filter(|value| !value.is_empty()).collect();
        lines.push((label, Vec::from_iter(values).join(", ")));
    }
    html! {
        p.lead { b { (job.name) } " " (badge(&job.state)) @if !shown.outcome.is_empty() { " " (shown.outcome) } }
        (facts(lines))
        @for note in &shown.notes { (empty(note)) }
    }
}

/// Links to the other jobs that have had the id, on this cluster and on others.
fn namesakes(
    context: &Context,
    job: &Job,
    other_submit_times: &[i64],
    elsewhere: &[JobDetails],
) -> Vec<Markup> {
    let here = other_submit_times.iter().map(|&time| (&job.cluster, time));
    let others = elsewhere.iter().filter_map(|other| other.job.as_ref());
    let there = others.map(|other| (&other.cluster, other.submit_time));
    let to_link = |(cluster, time): (&String, i64)| {
        let url = job_url(context, cluster, context.param("id"), time);
        link(
            Some(url),
            format!("On {cluster} {}", context.when(time)).trim_end(),
        )
    };
    here.chain(there).map(to_link).collect()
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
        let fits = match (each.fits_now, each.fits_ever) {
            (true, _) => "now",
            (false, true) => "not now",
            (false, false) => "never",
        };
        cells![each.partition, rank, fits, each.room]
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
        @if !why.prospects.is_empty() { (table(&["Partition", ">Rank", "Fits", "Nodes"], prospects)) }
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
        @if let Some(mib) = used.peak_memory_mib {
            p { "Its memory peaked at " (words::memory(mib)) "." @if used.attempts > 1 { " These figures cover " (used.attempts) " runs." } }
        }
        @if used.lower_bound { (empty("These are lower bounds: not every step could be measured in full.")) }
        @if used.oom_kills > 0 { p { (words::count(used.oom_kills, "task")) " ran out of memory." } }
        @if !used.suggested_options.is_empty() { p { "Next time, try " code { (used.suggested_options) } } }
        @if !used.advice.is_empty() { p { (used.advice) } }
        @if !used.steps.is_empty() { (table(&["Step", "State", ">Ran for", ">CPU time", ">Peak memory"], steps)) }
    }
}
