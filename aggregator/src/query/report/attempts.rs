//! The attempts themselves: a page of them, or all.

use std::ops::ControlFlow;

use spulse_history::{self as history, Attempt, Ending, Source};
use spulse_proto::v1::{
    self, ExportAttemptsRequest, ExportAttemptsResponse, ListAttemptsRequest, ListAttemptsResponse,
};
use tonic::Status;

use super::{Setting, Unended, names};
use crate::{
    model::JobId,
    query::{Query, Result, Viewer},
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

    /// The latest attempts that an id names, newest first, of whichever jobs have had it. They include those that
    /// are running, but no job that Slurm still holds as waiting.
    pub fn attempts_with_id(
        &self,
        viewer: &Viewer,
        clusters: &[String],
        id: JobId,
    ) -> Result<history::Page> {
        let mut setting = Setting::new(self, viewer, None)?.for_jobs();
        setting.job = Some(id);
        if !clusters.is_empty() {
            setting
                .filters
                .push(history::Filter::of("cluster", clusters));
        }
        let query = history::Query {
            job: Some(id),
            ..setting.query()
        };
        setting.open(Unended::Started, |history| {
            history.list(&query, "submit", 0, LARGEST_PAGE as usize)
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

pub fn attempt_message(a: Attempt) -> v1::Attempt {
    let seconds = |ms: u64| ms as f64 / 1000.0;
    let waited = a.waited.into_iter().flat_map(|w| {
        [
            ("held", w.held),
            ("dependency", w.dependency),
            ("limit", w.limit),
            ("priority", w.priority),
            ("resources", w.resources),
        ]
    });
    v1::Attempt {
        cluster: a.cluster.into(),
        id: a.id(),
        raw_id: a
            .raw_id
            .map(u64::from)
            .or(a.array_index.is_none().then_some(a.job_id)),
        name: a.name.into(),
        user: a.user.into(),
        group: a.group.into(),
        account: a.account.into(),
        project: a.project.into(),
        department: a.department.into(),
        partition: a.partition.into(),
        qos: a.qos.into(),
        wckey: a.wckey.into(),
        reservation: a.reservation.into(),
        state: a.state.into(),
        exit_code: a.exit_code.into(),
        exit_signal: a.signal.into(),
        submit_time: a.submit_time.unwrap_or(0),
        eligible_time: a.eligible_time.unwrap_or(0),
        start_time: a.start_time.unwrap_or(0),
        end_time: if a.ending == Ending::Open {
            0
        } else {
            a.end_time
        },
        run_seconds: a.run_seconds().unwrap_or(0) as u64,
        time_limit_seconds: a.time_limit_seconds,
        cpus: a.cpus,
        nodes: a.nodes,
        gpus: a.milli_gpus.map(|milli| f64::from(milli) / 1000.0),
        gpu_type: a.gpu_type.into(),
        memory_mib: a.memory_mib,
        billing: a.billing,
        used_cpu_seconds: a.used.cpu_ms.map(seconds),
        peak_memory_mib: a.used.peak_memory_mib,
        used_gpu_seconds: a.used.gpu_ms.map(seconds),
        backfilled: a.backfilled,
        continues: a.continues,
        followed: a.followed,
        node_list: a.node_list.into(),
        comment: a.comment.into(),
        source: match a.source {
            Source::Controller => "controller".into(),
            Source::Node => "node".into(),
            Source::Import(number) => format!("import {number}"),
        },
        waited_seconds: waited
            .map(|(cause, seconds)| (cause.to_owned(), seconds))
            .collect(),
    }
}
