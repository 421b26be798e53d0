//! The attempts themselves: a page of them, or all.

use std::{collections::BTreeMap, ops::ControlFlow};

use spulse_history::{self as history, Filter};
use spulse_proto::v1::{
    ExportAttemptsRequest, ExportAttemptsResponse, ListAttemptsRequest, ListAttemptsResponse,
};
use tonic::Status;

use super::{Setting, Unended, names};
use crate::{
    model::JobId,
    query::{Query, Result, Viewer, attempt::attempt_message},
};

const USUAL_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 10_000;
const ATTEMPTS_PER_MESSAGE: usize = 4096;

impl Query {
    pub fn attempts(
        &self,
        viewer: &Viewer,
        request: ListAttemptsRequest,
    ) -> Result<ListAttemptsResponse> {
        let mut setting = Setting::new(self, viewer, request.selection.as_ref())?.for_jobs();
        let job = (!request.job.is_empty())
            .then(|| request.job.parse::<JobId>())
            .transpose()
            .map_err(Status::invalid_argument)?;
        setting.job = job;
        let query = history::Query {
            measures: names(&request.measure),
            job,
            ..setting.query()
        };
        let count = if request.page_size == 0 {
            USUAL_PAGE
        } else {
            request.page_size.min(LARGEST_PAGE)
        };
        let page = setting.open(Unended::All, |history| {
            history.list(
                &query,
                &request.order,
                request.skip as usize,
                count as usize,
            )
        })?;
        Ok(ListAttemptsResponse {
            attempts: page.attempts.attempts().map(attempt_message).collect(),
            total: page.total,
        })
    }

    /// The attempts that an id names, of whichever jobs have had it. They include those that are running, but no job
    /// that Slurm still holds as waiting. If there are too many, the page has the latest of those that started, and
    /// the latest of the others.
    ///
    /// Clusters whose history is private are left out, and each is returned with its refusal.
    pub fn attempts_with_id(
        &self,
        viewer: &Viewer,
        clusters: &[String],
        id: JobId,
    ) -> Result<(history::Page, BTreeMap<String, Status>)> {
        let mut setting = Setting::new(self, viewer, None)?.for_jobs();
        setting.job = Some(id);
        if !clusters.is_empty() {
            setting.filters.push(Filter::of("cluster", clusters));
        }
        setting.open(Unended::Started, |history| {
            let refusal = |cluster: &str| {
                self.access(viewer, cluster)?
                    .job_history
                    .require_names()
                    .err()
            };
            let in_scope = history
                .clusters()
                .into_iter()
                .filter(|(name, _)| setting.admits(name));
            let refusals: BTreeMap<_, _> = in_scope
                .filter_map(|(name, _)| Some((name.to_owned(), refusal(name)?)))
                .collect();
            let mut query = history::Query {
                job: Some(id),
                ..setting.query()
            };
            query.filters.push(Filter {
                negated: true,
                ..Filter::of("cluster", refusals.keys())
            });

            let mut page = history.list(&query, "submit", 0, LARGEST_PAGE as usize)?;
            if page.total > LARGEST_PAGE.into() {
                // A huge array that was cancelled must not crowd out its few tasks that ran.
                query.measures = vec!["attempts".into()];
                let started = history.list(&query, "submit", 0, LARGEST_PAGE as usize)?;
                let latest = std::mem::replace(&mut page.attempts, started.attempts);
                // Without these the array would look completed, and an earlier job with the id would look the latest.
                for attempt in latest.attempts().filter(|one| one.start_time.is_none()) {
                    page.attempts
                        .push(&attempt)
                        .map_err(|invalid| history::Error::Invalid(invalid.to_string()))?;
                }
            }
            Ok((page, refusals))
        })
    }

    /// Stops early if `send` says so.
    pub fn export(
        &self,
        viewer: &Viewer,
        request: ExportAttemptsRequest,
        mut send: impl FnMut(ExportAttemptsResponse) -> ControlFlow<()>,
    ) -> Result<()> {
        let setting = Setting::new(self, viewer, request.selection.as_ref())?.for_jobs();
        let mut send = |attempts, packed, freshness| {
            send(ExportAttemptsResponse {
                attempts,
                packed,
                freshness,
            })
        };
        setting.open(Unended::All, |history| {
            history.export(&setting.query(), |batch| {
                if request.packed {
                    return send(Vec::new(), batch.encode(), Vec::new());
                }
                let mut messages = batch.attempts().map(attempt_message);
                while messages.len() > 0 {
                    send(
                        messages.by_ref().take(ATTEMPTS_PER_MESSAGE).collect(),
                        Vec::new(),
                        Vec::new(),
                    )?;
                }
                ControlFlow::Continue(())
            })
        })?;
        _ = send(Vec::new(), Vec::new(), setting.freshness());
        Ok(())
    }
}
