//! Moments and periods as options take them, in this machine's time zone.

use anyhow::Result;
use jiff::{
    Timestamp,
    civil::{Date, Time},
    tz::TimeZone,
};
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
        let [from, to] = [&self.from, &self.to]
            .map(|text| resolve(text.as_deref().unwrap_or_default(), &zone, now));
        let period = Period::between(&from, &to, &zone, now)?;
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
    let time = Period::parse(&resolve(text, &zone, now), &zone, now)?.from;
    Ok(if text == "now" { 0 } else { time.max(1) })
}

/// Turns a time of day into the latest moment at which clocks showed it, and leaves other text alone.
fn resolve(text: &str, zone: &TimeZone, now: i64) -> String {
    let moment = || {
        let (hour, rest) = text.split_once(':').filter(|(hour, _)| hour.len() <= 2)?;
        let time: Time = format!("{hour:0>2}:{rest}").parse().ok()?;
        let today = Timestamp::from_second(now)
            .ok()?
            .to_zoned_datetime(zone.clone())
            .date();
        let on = |day: Date| Some(zone.to_timestamp(day.to_datetime(time)).ok()?.as_second());
        on(today)
            .filter(|moment| *moment <= now)
            .or_else(|| on(today.yesterday().ok()?))
    };
    moment().map_or(text.into(), |moment| format!("@{moment}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_the_latest_such() {
        let (zone, nine_on_the_second_day) = (TimeZone::fixed(jiff::tz::offset(1)), 115_200);
        let texts = ["3:00", "09:00:00", "23:30", "2h", "1970-01-01T03:00"];
        let resolved = texts.map(|text| resolve(text, &zone, nine_on_the_second_day));
        assert_eq!(
            resolved,
            ["@93600", "@115200", "@81000", "2h", "1970-01-01T03:00"]
        );
    }
}
