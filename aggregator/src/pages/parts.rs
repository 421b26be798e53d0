//! The pieces that pages are put together from.

use maud::{Markup, Render, html};
use spulse_history::Filter;
use spulse_proto::v1::{Capacity, Event};
use tonic::Status;

use super::{Context, Url};
use crate::model::words;

/// A card across this many of the page's six columns.
pub fn card(columns: u8, title: &str, body: Markup) -> Markup {
    html! { section class={ "card c" (columns) } { h2 { (title) } (body) } }
}

/// A card whose question may have been refused, as under `PrivateData`.
pub fn card_of<T>(
    columns: u8,
    title: &str,
    answer: &Result<T, Status>,
    body: impl FnOnce(&T) -> Markup,
) -> Markup {
    card(columns, title, answer.as_ref().map_or_else(refusal, body))
}

pub fn refusal(status: &Status) -> Markup {
    let denied = status.code() == tonic::Code::PermissionDenied;
    html! { p.empty { (sentence(status.message())) @if denied { " " a href="login" { "Sign in with a token" } } } }
}

pub fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

/// An answer's remarks on its own figures, each across the whole page.
pub fn notes(notes: &[String]) -> Markup {
    html! { @for note in notes { p.banner.note role="note" { (sentence(note)) } } }
}

/// With a capital and a full stop.
pub fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    letters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(letters)
        .chain(['.'])
        .collect()
}

pub fn tile(label: &str, value: &str, note: impl Render) -> Markup {
    html! { div.tile { dt { (label) } dd { strong { (value) } small { (note) } } } }
}

pub fn count(count: impl Into<u64>) -> String {
    words::measured(count.into() as f64, "count")
}

pub fn share(part: u64, whole: u64) -> String {
    words::measured(part as f64 / whole as f64, "share")
}

pub fn link(url: Option<impl std::fmt::Display>, text: &str) -> Markup {
    let text = if text.is_empty() { "(none)" } else { text };
    html! { @match url { Some(url) => a href=(url) { (text) }, None => (text) } }
}

pub fn job_link(context: &Context, cluster: &str, id: &str) -> Markup {
    link(
        Some(context.link("job").set("cluster", cluster).set("id", id)),
        id,
    )
}

/// A heading that starts with `>` is of a column of numbers.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<Markup>>) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for heading in headings { th.n[heading.starts_with('>')] scope="col" { (heading.trim_start_matches('>')) } } } }
                tbody {
                    @for row in rows { tr { @for (cell, heading) in row.iter().zip(headings) { td.n[heading.starts_with('>')] { (cell) } } } }
                }
            }
        }
    }
}

/// A table's row.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$(maud::html! { ($cell) }),*] };
}
pub(super) use cells;

/// Names and values; those with no value are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { @if !value.is_empty() { dt { (name) } dd { (value) } } } } }
}

/// A state in words, tinted by what it means.
pub fn badge(state: &str) -> Markup {
    let tone = match words_only(state).as_str() {
        "running" | "allocated" | "mixed" | "flowing" | "full" | "completing" | "configuring" => {
            "busy"
        }
        "completed" | "up" | "idle" => "good",
        "pending" | "suspended" | "requeued" | "waiting" | "draining" | "drained" | "preempted"
        | "maint" => "warn",
        "failed" | "timeout" | "nodefail" | "outofmemory" | "lost" | "down" | "fail"
        | "blocked" | "stopped" => "bad",
        _ => "plain",
    };
    html! { span class={ "badge " (tone) } { (state.to_lowercase().replace('_', " ")) } }
}

fn words_only(state: &str) -> String {
    state
        .chars()
        .filter(char::is_ascii_alphabetic)
        .map(|letter| letter.to_ascii_lowercase())
        .collect()
}

pub fn meter(capacity: Option<Capacity>) -> Markup {
    html! {
        @if let Some(all @ Capacity { total: 1.., .. }) = capacity {
            @let width = |part: u64| format!("width:{:.1}%", 100.0 * part as f64 / all.total as f64);
            span.meter aria-hidden="true" { i.used style=(width(all.allocated)) {} i.out style=(width(all.other)) {} }
            (count(all.allocated)) " / " (count(all.total))
        } @else { "–" }
    }
}

pub fn events(context: &Context, events: &[Event]) -> Markup {
    if events.is_empty() {
        return empty("No events are kept for it.");
    }
    html! {
        ol.timeline {
            @for event in events {
                li {
                    time { (context.when(event.time)) }
                    span {
                        b { (event.job) " " (event.kind) } " " (badge(&event.state))
                        @if !event.node_list.is_empty() { " on " (event.node_list) }
                        @if event.job.is_empty() && !event.detail.is_empty() { " " q { (event.detail) } " by " (event.user) }
                    }
                }
            }
        }
    }
}

/// The condition for one value of a dimension.
pub fn condition(dimension: &str, value: &str) -> String {
    Filter::of(dimension, [value]).to_string()
}

/// A form's hidden fields.
pub fn carry(url: &Url) -> Markup {
    html! { @for (name, value) in &url.params { input type="hidden" name=(name) value=(value); } }
}

pub fn field(context: &Context, label: &str, name: &str, example: &str) -> Markup {
    html! { label { (label) input name=(name) value=(context.param(name)) placeholder=(example) size="14"; } }
}

/// Links that each set one parameter, with the current choice marked.
pub fn choices(
    label: &str,
    base: &Url,
    name: &str,
    current: &str,
    choices: &[(&str, &str)],
) -> Markup {
    html! {
        nav.choices aria-label=(label) {
            @for (value, text) in choices {
                a href=(base.clone().set(name, value)) aria-current=[(*value == current).then_some("true")] { (text) }
            }
        }
    }
}
