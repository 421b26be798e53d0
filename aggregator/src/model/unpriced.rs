//! How a cost says that it leaves usage out.
//!
//! The API has the amounts in fields of their own. Tables, CSV and JSON have no place for those, so they get a last column,
//! and only when there is something to say. People also get a sentence.

use std::borrow::Cow;

use spulse_proto::v1::{Measure, NodeCost, ReportResponse};

use super::words::measured;

/// The name of the measure, and of the column.
pub const UNPRICED: &str = "unpriced_cpu_hours";

/// The report as it is shown: with one more measure if its cost leaves usage out.
pub fn with_unpriced_column(report: &ReportResponse) -> Cow<'_, ReportResponse> {
    let has_column = report
        .measures
        .iter()
        .any(|measure| measure.name == UNPRICED);
    if report.unpriced_cpu_hours == 0.0 || has_column {
        return Cow::Borrowed(report);
    }
    let measure = spulse_history::Measure::named(UNPRICED).expect("it is one of the measures");
    let mut report = report.clone();
    report.measures.push(Measure {
        name: measure.name.into(),
        unit: measure.unit.into(),
        about: measure.about.into(),
    });
    for row in &mut report.rows {
        row.values.push(row.unpriced_cpu_hours);
    }
    Cow::Owned(report)
}

/// The note on a cost of jobs that leaves out that many CPU-hours.
pub fn usage_left_out(cpu_hours: f64) -> Option<String> {
    (cpu_hours > 0.0).then(|| {
        format!(
            "the cost leaves out {} CPU-hours: no price matches those jobs, or it charges for something that their records lack",
            measured(cpu_hours, "hours")
        )
    })
}

/// What a cost of nodes leaves out, if anything.
pub fn nodes_left_out(cost: &NodeCost) -> Option<String> {
    (cost.unpriced_nodes > 0 || cost.total_unpriced_seconds > 0).then(|| {
        format!(
            "nodes with no price: {} on now, {} node-hours so far",
            cost.unpriced_nodes,
            measured(cost.total_unpriced_seconds as f64 / 3600.0, "hours")
        )
    })
}
