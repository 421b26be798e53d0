//! Moments and periods as options take them, in this machine's time zone.

use anyhow::Result;
use jiff::tz::TimeZone;
use spulse_history::Period;

use crate::model::now_ms;

#[derive(clap::Args)]
pub struct PeriodArgs {
    /// The start, or a whole period: 03:00, 2h (ago), yesterday, 2026-03, 2026-03-05T14:30
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The end, which is left out [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
}

impl PeriodArgs {
    /// The start and the end, each 0 if it is open.
    pub fn times(&self) -> Result<(i64, i64)> {
        let (now, zone) = (now_ms() / 1000, TimeZone::system());
        let from = self.from.as_deref().unwrap_or_default();
        let to = self.to.as_deref().unwrap_or_default();
        let period = Period::between(from, to, &zone, now)?;
        Ok((
            if from.is_empty() {
                0
            } else {
                period.from.max(1)
            },
            if period.to > now { 0 } else { period.to },
        ))
    }
}

/// A period stands for its start.
pub fn moment(text: &str) -> Result<i64> {
    let (now, zone) = (now_ms() / 1000, TimeZone::system());
    let time = Period::parse(text, &zone, now)?.from;
    Ok(if text == "now" { 0 } else { time.max(1) })
}
