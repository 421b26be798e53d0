//! The scheduler over a period: cycles and RPCs from the time series, and jobs from the history.

use spulse_history::Filter;
use spulse_proto::v1::{
    ExplainSchedulerRequest, ExplainSchedulerResponse, LoopAnalysis, ReportRequest, ReportRow,
    RpcShare, SchedulerAnalysis, Scope, Selection, StartedJobs, UserAccuracy,
};

use crate::{
    explain::advise,
    query::{
        Query, Reach, Result, Sight, Viewer, freshness,
        series::{Rises, USUAL_TOP, period},
    },
};

const COLUMNS: [&str; 13] = [
    "main_cycles",
    "main_seconds",
    "main_depth",
    "main_exits",
    "backfill_cycles",
    "backfill_seconds",
    "backfill_depth",
    "backfill_queue_length",
    "backfill_exits",
    "rpcs_by_type",
    "rpc_time_by_type",
    "rpcs_by_user",
    "rpc_time_by_user",
];

impl Query {
    pub fn explain_scheduler(
        &self,
        viewer: &Viewer,
        request: ExplainSchedulerRequest,
    ) -> Result<ExplainSchedulerResponse> {
        let sights = self.sights(
            viewer,
            Some(&Scope {
                clusters: request.clusters,
                at_time: 0,
            }),
        )?;
        let period = period(request.from_time, request.to_time)?;
        let top = if request.top == 0 {
            USUAL_TOP
        } else {
            request.top
        };
        let clusters = sights
            .iter()
            .map(|sight| self.analyse(viewer, sight, period, top))
            .collect::<Result<_>>()?;
        Ok(ExplainSchedulerResponse {
            clusters,
            freshness: freshness(&sights),
        })
    }

    fn analyse(
        &self,
        viewer: &Viewer,
        sight: &Sight,
        (from, to): (i64, i64),
        top: u32,
    ) -> Result<SchedulerAnalysis> {
        let report = |by: &str, measures: &str, top| {
            let r#where = vec![Filter::of("cluster", [&*sight.name]).to_string()];
            let selection = Some(Selection {
                from: format!("@{from}"),
                to: format!("@{to}"),
                r#where,
                ..Default::default()
            });
            let request = ReportRequest {
                selection,
                by: vec![by.into()],
                measure: vec![measures.into()],
                top,
            };
            self.report(viewer, request).map(|report| report.rows)
        };
        let ways = report("backfilled", "attempts,cpu_hours,wait_p50,wait_p90", 0)?;
        let users = match sight.access.usage {
            Reach::Totals => Vec::new(),
            _ => report("user", "cpu_hours,jobs_ended,walltime_accuracy", top)?,
        };
        let users = users.into_iter().filter_map(|row| {
            Some(UserAccuracy {
                cpu_hours: value(&row, 0)?,
                jobs: value(&row, 1)? as u64,
                walltime_accuracy: value(&row, 2)?,
                user: row.group.into_iter().next()?,
            })
        });
        let rises = self
            .rises(sight, &[from, to], &COLUMNS)?
            .pop()
            .unwrap_or_default();
        let by_user = (sight.access.usage == Reach::Everything).then(|| rpcs(&rises, "user", top));
        let mut analysis = SchedulerAnalysis {
            cluster: sight.name.to_string(),
            from_time: from,
            to_time: to,
            backfilled: Some(started(&ways, "yes")),
            others: Some(started(&ways, "no")),
            main: Some(cycles(&rises, "main")),
            backfill: Some(cycles(&rises, "backfill")),
            walltime_accuracy: report("", "walltime_accuracy", 0)?
                .first()
                .and_then(|row| value(row, 0)),
            accuracy_by_user: users.collect(),
            rpcs_by_type: rpcs(&rises, "type", top),
            rpcs_by_user: by_user.unwrap_or_default(),
            advice: Vec::new(),
        };
        analysis.advice = advise(&analysis, &sight.state.settings, rises.seconds);
        Ok(analysis)
    }
}

fn value(row: &ReportRow, index: usize) -> Option<f64> {
    row.values
        .get(index)
        .copied()
        .filter(|value| !value.is_nan())
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// Shares are of the attempts whose way of starting is known.
fn started(ways: &[ReportRow], backfilled: &str) -> StartedJobs {
    let figure = |way: &str, index| value(ways.iter().find(|row| row.group == [way])?, index);
    let amount = |way, index| figure(way, index).unwrap_or(0.0);
    let share = |index| {
        ratio(
            amount(backfilled, index),
            amount("yes", index) + amount("no", index),
        )
    };
    StartedJobs {
        starts: amount(backfilled, 0) as u64,
        start_share: share(0),
        cpu_hours: amount(backfilled, 1),
        cpu_hour_share: share(1),
        wait_p50_seconds: figure(backfilled, 2),
        wait_p90_seconds: figure(backfilled, 3),
    }
}

fn cycles(rises: &Rises, name: &str) -> LoopAnalysis {
    let of = |figure: &str| rises.of(&format!("{name}_{figure}"), "");
    let mean = |figure| ratio(of(figure), of("cycles"));
    let column = format!("{name}_exits");
    let exits = rises.labels(&column).filter(|(_, count)| *count > 0.0);
    LoopAnalysis {
        cycles: of("cycles") as u64,
        mean_seconds: mean("seconds"),
        mean_depth: mean("depth"),
        mean_queue_length: mean("queue_length").filter(|_| name == "backfill"),
        complete_share: ratio(
            rises.of(&column, "end_of_queue"),
            exits.clone().map(|(_, count)| count).sum(),
        ),
        exits: exits
            .map(|(exit, count)| (exit.to_owned(), count as u64))
            .collect(),
    }
}

fn rpcs(rises: &Rises, by: &str, top: u32) -> Vec<RpcShare> {
    let (calls, time) = (format!("rpcs_by_{by}"), format!("rpc_time_by_{by}"));
    let all: f64 = rises.labels(&calls).map(|(_, calls)| calls).sum();
    let rows = rises
        .labels(&calls)
        .filter(|(_, calls)| *calls > 0.0)
        .map(|(name, calls)| RpcShare {
            name: name.into(),
            calls: calls as u64,
            seconds: rises.of(&time, name),
            share: calls / all,
        });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.calls));
    rows.truncate(top as usize);
    rows
}
