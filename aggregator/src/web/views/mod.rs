//! The dashboard's routes. Each asks the query layer, as the viewer, and hands the answers to `pages`.

mod history;
mod live;

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{self, State},
    http::{StatusCode, header},
    response::{Html, IntoResponse, Redirect, Response},
    routing::{MethodRouter, get},
};
use jiff::tz::TimeZone;
use spulse_history::Period;
use spulse_proto::v1::{CatalogRequest, CatalogResponse, Scope};

use super::status_code;
use crate::{
    model::{JobId, now_ms},
    pages::{
        self, Context, Url,
        frame::{self, Page},
    },
    query::{self, Query, Result, Viewer},
};

/// Nothing may load from elsewhere, and no script may run but ours. Charts place their marks by style attributes.
const POLICY: &str =
    "default-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'; frame-ancestors 'self'";

type Params = extract::Query<Vec<(String, String)>>;
type View = fn(&Visit) -> Result<Page>;

/// One request for a page.
struct Visit<'a> {
    query: &'a Arc<Query>,
    viewer: &'a Viewer,
    url: &'a Url,
    context: &'a Context,
    catalog: &'a CatalogResponse,
}

pub(super) fn router() -> Router<Arc<Query>> {
    let file = |kind: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind)], text))
    };
    let pages: [(&str, View); 10] = [
        ("", home),
        ("now", live::now),
        ("scheduler", live::scheduler),
        ("jobs", live::jobs),
        ("nodes", live::nodes),
        ("job", live::job),
        ("node", live::node),
        ("usage", history::usage),
        ("explore", history::explore),
        ("attempts", history::attempts),
    ];
    let router = pages
        .into_iter()
        .fold(Router::new(), |router, (path, view)| {
            router.route(&format!("/{path}"), page(path, view))
        });
    router
        .route("/explore.csv", get(history::csv))
        .route("/find", get(find))
        .route("/style.css", file("text/css", frame::STYLE))
        .route("/refresh.js", file("text/javascript", frame::SCRIPT))
        .route("/icon.svg", file("image/svg+xml", frame::ICON))
}

fn page(path: &'static str, view: View) -> MethodRouter<Arc<Query>> {
    get(
        move |State(query): State<Arc<Query>>,
              Extension(viewer): Extension<Viewer>,
              params: Params| async move {
            let (url, shared) = (
                Url {
                    path: path.into(),
                    params: params.0,
                },
                query.clone(),
            );
            let html = query.run(move |_| draw(&shared, &viewer, url, view)).await;
            let (code, html) = match html {
                Ok(html) => (StatusCode::OK, html),
                Err(status) => {
                    let context = Context {
                        url: None,
                        zone: TimeZone::UTC,
                        time: 0,
                    };
                    (
                        status_code(&status),
                        frame::error(&status).in_dashboard(&context).into_string(),
                    )
                }
            };
            (
                code,
                [(header::CONTENT_SECURITY_POLICY, POLICY)],
                Html(html),
            )
                .into_response()
        },
    )
}

fn draw(query: &Arc<Query>, viewer: &Viewer, mut url: Url, view: View) -> Result<String> {
    let catalog = query.catalog(viewer, CatalogRequest {})?;
    let (zone, now) = (pages::zone(&catalog.timezone), now_ms() / 1000);
    let time = match url.get("at") {
        "" => now,
        at => {
            Period::parse(at, &zone, now)
                .map_err(query::history_status)?
                .from
        }
    };
    if url.path.is_empty() {
        url.path = if watched(query, viewer)?.is_empty() {
            "usage"
        } else {
            "now"
        }
        .into();
    }
    let context = Context {
        url: Some(url.clone()),
        zone,
        time,
    };
    Ok(view(&Visit {
        query,
        viewer,
        url: &url,
        context: &context,
        catalog: &catalog,
    })?
    .in_dashboard(&context)
    .into_string())
}

fn home(visit: &Visit) -> Result<Page> {
    if visit.url.path == "now" {
        live::now(visit)
    } else {
        history::usage(visit)
    }
}

/// The clusters whose controller has reported.
fn watched(query: &Query, viewer: &Viewer) -> Result<Vec<String>> {
    let sights = query
        .sights(viewer, None)?
        .into_iter()
        .filter(|sight| sight.latest.controller(0).is_some() || sight.state.time_ms > 0);
    Ok(sights.map(|sight| sight.name.into()).collect())
}

async fn find(params: Params) -> Response {
    let url = Url {
        path: String::new(),
        params: params.0,
    };
    let (text, kept) = (url.get("q").trim(), ["cluster", "at"]);
    let target = if text.parse::<JobId>().is_ok() {
        url.to("job", &kept).set("id", text)
    } else {
        url.to("node", &kept).set("name", text)
    };
    Redirect::to(&target.to_string()).into_response()
}

impl Visit<'_> {
    fn scope(&self, clusters: Vec<String>) -> Option<Scope> {
        Some(Scope {
            clusters,
            at_time: if self.url.get("at").is_empty() {
                0
            } else {
                self.context.time
            },
        })
    }

    /// A parameter's value as a number; 0 if it has none.
    fn number(&self, name: &str) -> Result<u32> {
        number(self.url, name)
    }
}

fn number(url: &Url, name: &str) -> Result<u32> {
    match url.get(name).trim() {
        "" => Ok(0),
        text => text.parse().map_err(|_| {
            tonic::Status::invalid_argument(format!("{name} must be a whole number, not {text:?}"))
        }),
    }
}
