//! What surrounds every page.

use std::borrow::Cow;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use spulse_proto::v1::Freshness;
use tonic::Status;

use super::{
    Context,
    parts::{card, carry, choices, refusal, sentence},
};
use crate::model::words;

pub const STYLE: &str = include_str!("style.css");
pub const SCRIPT: &str = include_str!("refresh.js");
pub const ICON: &str = r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><rect width="32" height="32" rx="8" fill="#1769d2"/><path d="M4 18h6l3-10 6 17 3-7h6" fill="none" stroke="#fff" stroke-width="2.6" stroke-linecap="round" stroke-linejoin="round"/></svg>"##;

const SECTIONS: [(&str, &str); 4] = [
    ("now", "Now"),
    ("scheduler", "Scheduler"),
    ("usage", "Usage"),
    ("explore", "Explorer"),
];

#[derive(Default)]
pub struct Page {
    pub title: String,
    pub subtitle: String,
    /// The path of the section that it belongs to.
    pub section: &'static str,
    /// It shows the present, and keeps itself up to date.
    pub live: bool,
    pub freshness: Vec<Freshness>,
    pub controls: Markup,
    pub body: Markup,
}

impl Page {
    pub fn in_dashboard(&self, context: &Context) -> Markup {
        let head = html! {
            link rel="icon" href="icon.svg";
            link rel="stylesheet" href="style.css";
            script src="refresh.js" defer {}
        };
        let top = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                a.brand href="./" { (PreEscaped(ICON)) "Spulse" }
                nav aria-label="Sections" {
                    @for (path, name) in SECTIONS {
                        a href=(context.keeping(path, &["cluster"])) aria-current=[(path == self.section).then_some("page")] { (name) }
                    }
                }
                form action="find" role="search" {
                    (carry(&context.link("find")))
                    input type="search" name="q" placeholder="Job id or node" aria-label="Find a job or node" required;
                }
            }
            p #offline .banner.bad role="alert" hidden { "Stale: the daemon does not answer, so this page is no longer updated." }
        };
        self.document(&head, &top)
    }

    /// One file that needs nothing else.
    pub fn alone(&self) -> Markup {
        self.document(&html! { style { (PreEscaped(STYLE)) } }, &html! {})
    }

    /// HTML's own escaping lets control characters through, and a page may be printed on a terminal.
    fn document(&self, head: &Markup, top: &Markup) -> Markup {
        let page = self.layout(head, top);
        match words::printable_lines(&page.0) {
            Cow::Borrowed(_) => page,
            Cow::Owned(harmless) => PreEscaped(harmless),
        }
    }

    fn layout(&self, head: &Markup, top: &Markup) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Spulse" }
                    (head)
                }
                body {
                    (top)
                    main #main data-live[self.live] {
                        header.title { div { h1 { (self.title) } p { (self.subtitle) } } div.controls { (self.controls) } }
                        @for cluster in self.freshness.iter().filter(|cluster| cluster.stale || !cluster.trouble.is_empty()) {
                            p.banner.bad[cluster.stale] role="status" { b { (cluster.cluster) } ": " (words::freshness(cluster)) }
                        }
                        div.grid { (self.body) }
                    }
                }
            }
        }
    }
}

/// Chooses the cluster, where there are several.
pub fn clusters(context: &Context, path: &str, names: &[String], current: &str) -> Markup {
    let names: Vec<_> = names
        .iter()
        .map(|name| (name.as_str(), name.as_str()))
        .collect();
    html! { @if names.len() > 1 { (choices("Cluster", &context.keeping(path, &["at", "period"]), "cluster", current, &names)) } }
}

/// Chooses the moment.
pub fn moment(context: &Context) -> Markup {
    let Some(present) = context.url.clone().map(|url| url.set("at", "")) else {
        return html! {};
    };
    let past = !context.param("at").is_empty();
    html! {
        form.filters action=(present.path) {
            (carry(&present))
            label {
                "As it was at"
                input type="datetime-local" name="at" step="1" required value=[past.then(|| context.format(context.time, "%Y-%m-%dT%H:%M:%S"))];
            }
            button { "Show" }
            @if past { a.button href=(present) { "Back to now" } }
        }
    }
}

/// When the page is of, in words.
pub fn as_of(context: &Context) -> String {
    let zone = context.format(context.time, "%Z");
    match context.param("at") {
        "" => format!("Live, {} {zone}", context.when(context.time)),
        _ => format!("As it was at {} {zone}", context.when(context.time)),
    }
}

pub fn error(status: &Status) -> Page {
    let title = match status.code() {
        tonic::Code::NotFound => "Not found",
        tonic::Code::PermissionDenied => "This is private",
        _ => "This cannot be shown",
    };
    Page {
        title: title.into(),
        body: card(6, "What went wrong", refusal(status)),
        ..Page::default()
    }
}

/// What to do when there is nothing to show.
pub fn welcome(section: &'static str) -> Page {
    let live = html! {
        p { "Install the plugin on the controller, add this line to " code { "slurm.conf" } ", and restart slurmctld:" }
        pre { "JobCompType=jobcomp/spulse" }
        p { "This page fills by itself within seconds. " code { "spulse doctor" } " tells why if it does not." }
    };
    let past = html! {
        p { "Import your accounting. It takes no change to Slurm, and reads Grid Engine, PBS and SWF logs too:" }
        pre { (spulse_import::SACCT_COMMAND) " | spulse import -" }
        p { "Then open " a href="usage" { "Usage" } "." }
    };
    Page {
        title: "No data yet".into(),
        subtitle: sentence("there are two ways to get some"),
        section,
        live: true,
        body: html! { (card(3, "Watch a cluster", live)) (card(3, "Report on the past", past)) },
        ..Page::default()
    }
}
