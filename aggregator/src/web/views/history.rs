//! The pages about the past.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use spulse_history::Period;
use spulse_proto::v1::{ListAttemptsRequest, ReportRequest, Selection, SummaryRequest};

use super::{Params, Visit, number};
use crate::{
    pages::{
        Url, explore,
        frame::{self, Page},
        lists,
        usage::{self, Usage},
    },
    query::{self, Query, Result, Viewer},
    web::Error,
};

pub fn usage(visit: &Visit) -> Result<Page> {
    if visit.catalog.clusters.is_empty() {
        return Ok(frame::welcome("usage"));
    }
    let selection = selection(visit.url);
    let summary = visit.query.summary(
        visit.viewer,
        SummaryRequest {
            selection: Some(selection.clone()),
        },
    )?;
    let requests = usage::requests(&selection, &summary, visit.catalog);
    let reports = requests
        .into_iter()
        .map(|request| visit.query.report(visit.viewer, request))
        .collect();
    Ok(Usage { summary, reports }.page(visit.context, visit.catalog, &selection.r#where))
}

pub fn explore(visit: &Visit) -> Result<Page> {
    if visit.catalog.clusters.is_empty() {
        return Ok(frame::welcome("explore"));
    }
    let report = question(visit.url).and_then(|request| visit.query.report(visit.viewer, request));
    Ok(explore::page(visit.context, visit.catalog, &report))
}

pub async fn csv(
    State(query): State<Arc<Query>>,
    Extension(viewer): Extension<Viewer>,
    params: Params,
) -> std::result::Result<Response, Error> {
    let request = question(&Url {
        path: String::new(),
        params: params.0,
    })?;
    let write = move |query: &Query| {
        let mut text = Vec::new();
        explore::write_csv(&mut text, &query.report(&viewer, request)?)
            .map_err(|error| query::internal(error.into()))?;
        Ok(text)
    };
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (
            header::CONTENT_DISPOSITION,
            "attachment; filename=spulse.csv",
        ),
    ];
    Ok((headers, query.run(write).await?).into_response())
}

pub fn attempts(visit: &Visit) -> Result<Page> {
    let (url, zone, skip) = (visit.url, &visit.context.zone, visit.number("skip")?);
    let period = Period::between(url.get("from"), url.get("to"), zone, visit.context.time)
        .map_err(query::history_status)?;
    let request = ListAttemptsRequest {
        selection: Some(selection(url)),
        measure: url.all("measure"),
        order: url.get("order").into(),
        skip,
        ..ListAttemptsRequest::default()
    };
    Ok(lists::attempts(
        visit.context,
        &visit.query.attempts(visit.viewer, request)?,
        &period.label(zone),
        skip,
    ))
}

fn selection(url: &Url) -> Selection {
    Selection {
        from: url.get("from").into(),
        to: url.get("to").into(),
        r#where: url.all("where"),
        timezone: String::new(),
    }
}

fn question(url: &Url) -> Result<ReportRequest> {
    let or = |name, usual: &str| url.all(name).into_iter().next().unwrap_or(usual.into());
    Ok(ReportRequest {
        selection: Some(selection(url)),
        by: [or("by", explore::USUAL_DIMENSION)]
            .into_iter()
            .chain(url.all("split").into_iter().take(1))
            .collect(),
        measure: vec![or("measure", explore::USUAL_MEASURE)],
        top: number(url, "top")?,
    })
}
