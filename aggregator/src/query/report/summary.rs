//! The management summary.

use spulse_history::{self as history, Error, History, Measure, Period, Unit};
use spulse_proto::v1::{SummaryLine, SummaryRequest, SummaryResponse};

use super::{Setting, Unended, describe, names};
use crate::{
    model::unpriced::{UNPRICED, usage_left_out},
    query::{Query, Result, Viewer},
};

const USUAL_DAYS: i64 = 30;

const LINES: &str = "jobs_submitted,jobs_started,jobs_ended,success_rate,cpu_hours,gpu_hours,utilization,\
    gpu_utilization,availability,wait_mean,wait_p50,wait_p95,runtime_min,runtime_mean,runtime_max,cpus_mean,\
    active_users,new_users,active_accounts,new_accounts,new_projects,cpu_efficiency,mem_efficiency,wasted_cpu_hours,\
    backfill_share";

/// The dimension and measures of each table, which keeps its ten largest rows.
const TABLES: [(&str, &str); 3] = [
    (
        "partition",
        "cpu_hours,jobs_started,success_rate,wait_p50,wait_p95",
    ),
    ("account", "cpu_hours,jobs_started,active_users"),
    ("user", "cpu_hours,jobs_started,wall_hours,mem_gb_hours"),
];

impl Query {
    pub fn summary(&self, viewer: &Viewer, request: SummaryRequest) -> Result<SummaryResponse> {
        let setting = Setting::new(self, viewer, request.selection.as_ref())?;
        setting.open(Unended::All, |history| setting.summary(history))
    }
}

impl Setting<'_> {
    fn summary(&self, history: &History) -> history::Result<SummaryResponse> {
        let (period, previous) = self.periods(history);
        let query = |period, measures: &str| history::Query {
            period,
            measures: names(&[measures.into()]),
            ..self.query()
        };
        // An ambiguous price list costs the summary only its cost.
        let ties = history.price_ties();
        let measures = match ties {
            Some(_) => LINES.to_owned(),
            None => format!("{LINES},cost"),
        };
        let now = history.report(&query(period, &measures))?;
        let before = history.report(&query(previous, &measures))?;
        let comparable = before.has_data && self.reaches_back(history, previous);
        let mut lines = Vec::new();
        for ((name, &value), &previous) in measures
            .split(',')
            .zip(&now.rows[0].values)
            .zip(&before.rows[0].values)
        {
            let previous = previous.filter(|_| comparable);
            if value.or(previous).is_some() {
                lines.push(SummaryLine {
                    measure: Some(describe(Measure::named(name)?)),
                    value,
                    previous,
                });
            }
        }
        let unpriced_before = comparable.then_some(before.unpriced_cpu_hours);
        if now.unpriced_cpu_hours > 0.0 || unpriced_before > Some(0.0) {
            lines.push(SummaryLine {
                measure: Some(describe(Measure::named(UNPRICED)?)),
                value: Some(now.unpriced_cpu_hours),
                previous: unpriced_before,
            });
        }
        let mut notes = Vec::from_iter(ties);
        notes.extend(usage_left_out(now.unpriced_cpu_hours));
        notes.extend(now.notes);
        let mut tables = Vec::new();
        for (dimension, measures) in TABLES {
            match self.report(
                history,
                history::Query {
                    by: vec![dimension.into()],
                    top: 10,
                    ..query(period, measures)
                },
            ) {
                Err(Error::Denied(_)) => {}
                table => tables.push(table?),
            }
        }
        tables.retain(|table| table.rows.iter().any(|row| !row.group[0].is_empty()));
        let (period, previous_period) = (self.describe(period), self.describe(previous));
        Ok(SummaryResponse {
            period,
            previous_period,
            lines,
            tables,
            has_data: now.has_data,
            freshness: self.freshness(),
            notes,
        })
    }

    /// Whether the history begins with that period or earlier. The first job of a month's log may take a day to come.
    fn reaches_back(&self, history: &History, period: Period) -> bool {
        let start = period.from + (period.to - period.from) / USUAL_DAYS;
        history
            .clusters()
            .iter()
            .any(|(name, known)| self.admits(name) && known.from <= start && known.to > period.from)
    }

    fn periods(&self, history: &History) -> (Period, Period) {
        let day = |time| Unit::Day.around(time, &self.site.zone);
        let mut period = self.period;
        if period.to >= Period::ALL.to {
            let clusters = history
                .clusters()
                .into_iter()
                .filter(|(name, _)| self.admits(name));
            let last = clusters.map(|(_, period)| period.to - 1).max();
            let ended =
                last.filter(|last| period.from == 0 && *last < self.now - USUAL_DAYS * 86_400);
            period.to = day(ended.unwrap_or(self.now).max(period.from)).to;
        }
        if period.from == 0 {
            // From noon, as a day with a change of clocks is shorter or longer.
            period.from = day(day(period.to - 1).from - (USUAL_DAYS - 1) * 86_400 + 43_200).from;
        }
        let mut previous = period.previous(&self.site.zone);
        if (period.from..period.to - 1).contains(&self.now) {
            previous.to = previous.to.min(previous.from + self.now + 1 - period.from);
        }
        (period, previous)
    }
}
