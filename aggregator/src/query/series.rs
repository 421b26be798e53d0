//! Time series, from the samples at the ends of each step.

use std::{collections::BTreeMap, sync::Arc};

use spulse_proto::v1::{Scope, SeriesPoint, SeriesRequest, SeriesResponse, TimeSeries};
use tonic::Status;

use super::{
    Query, Reach, Result, Sight, Viewer, internal, jobs::check_length, why::require_partitions,
};
use crate::{
    limit::require_caller,
    model::now_ms,
    series::{FIGURES, FINE_SECONDS, Figure, SAMPLE_SECONDS, STRIDE_SECONDS, Sample, Split},
};

pub(super) const USUAL_TOP: u32 = 10;
const UNPRICED_NODES: &str = "nodes_unpriced";
const USUAL_POINTS: i64 = 300;
const MAX_POINTS: i64 = 5000;
const MAX_POINTS_IN_ALL: usize = 1_000_000;
/// Steps that read well on an axis, in minutes.
const STEPS: [i64; 11] = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720];

/// How much some columns rose within a span, and how much of the span was watched.
#[derive(Default)]
pub(super) struct Rises {
    pub seconds: f64,
    columns: BTreeMap<&'static str, BTreeMap<String, f64>>,
}

impl Rises {
    pub fn of(&self, column: &str, label: &str) -> f64 {
        self.columns
            .get(column)
            .and_then(|labels| labels.get(label).copied())
            .unwrap_or(0.0)
    }

    pub fn labels(&self, column: &str) -> impl Iterator<Item = (&str, f64)> + Clone + use<'_> {
        self.columns
            .get(column)
            .into_iter()
            .flatten()
            .map(|(label, rise)| (&**label, *rise))
    }

    fn add<'a>(&mut self, column: &'static str, rises: impl Iterator<Item = (&'a str, f64)>) {
        let labels = self.columns.entry(column).or_default();
        rises
            .filter(|(_, rise)| *rise > 0.0)
            .for_each(|(label, rise)| *labels.entry(label.into()).or_default() += rise);
    }

    fn value(&self, figure: &Figure, label: &str) -> Option<f64> {
        let per = figure
            .per
            .map_or(self.seconds, |column| self.of(column, label));
        (per > 0.0)
            .then(|| self.of(figure.column, label) / per * figure.rate_seconds().unwrap_or(1.0))
    }
}

/// A request's period, with its defaults. It stops just after now.
pub(super) fn period(from: i64, to: i64) -> Result<(i64, i64)> {
    let end = now_ms() / 1000 + 1;
    let to = if to == 0 { end } else { to.min(end) };
    let from = if from == 0 {
        to.saturating_sub(86_400).max(0)
    } else {
        from
    };
    if from < 0 || from >= to {
        return Err(Status::invalid_argument(
            "a period must begin in the past, and before it ends",
        ));
    }
    Ok((from, to))
}

impl Query {
    pub fn series(&self, viewer: &Viewer, request: SeriesRequest) -> Result<SeriesResponse> {
        check_length(&[&request.names, &request.partitions])?;
        if request.names.is_empty() {
            return Ok(SeriesResponse {
                series: FIGURES.iter().map(describe).collect(),
                step_seconds: 0,
            });
        }
        let mut figures = request
            .names
            .iter()
            .map(|name| figure(name))
            .collect::<Result<Vec<_>>>()?;
        // A cost that leaves nodes out is followed by their number.
        let is_asked = |name: &str| request.names.iter().any(|asked| asked == name);
        let adds_unpriced =
            (is_asked("cost") || is_asked("cost_idle")) && !is_asked(UNPRICED_NODES);
        if adds_unpriced {
            figures.push(figure(UNPRICED_NODES)?);
        }
        let mut columns: Vec<_> = figures
            .iter()
            .flat_map(|figure| figure.per.into_iter().chain([figure.column]))
            .collect();
        columns.sort_unstable();
        columns.dedup();
        let (from, to) = period(request.from_time, request.to_time)?;
        let step = step(from, to, request.step_seconds.into())?;
        let edges: Vec<_> = (from / step * step..to)
            .step_by(step as usize)
            .chain([to])
            .collect();

        let sights = self.sights(
            viewer,
            Some(&Scope {
                clusters: request.clusters.clone(),
                at_time: 0,
            }),
        )?;
        require_partitions(
            &sights,
            request.partitions.iter().filter(|name| *name != "*"),
        )?;
        let mut series = Vec::new();
        for sight in sights {
            let steps = self.rises(&sight, &edges, &columns)?;
            let mut whole = Rises {
                seconds: steps.iter().map(|step| step.seconds).sum(),
                ..Rises::default()
            };
            steps.iter().for_each(|step| {
                columns
                    .iter()
                    .for_each(|column| whole.add(column, step.labels(column)))
            });
            let is_all_priced = whole.of(UNPRICED_NODES, "") == 0.0;
            let shown = figures.len() - usize::from(adds_unpriced && is_all_priced);
            for figure in &figures[..shown] {
                for label in sight.labels(figure, &request, &whole)? {
                    if (series.len() + 1) * steps.len() > MAX_POINTS_IN_ALL {
                        return Err(Status::out_of_range(
                            "that is over a million points; ask for fewer or longer steps",
                        ));
                    }
                    let points = edges.iter().zip(&steps).map(|(time, step)| SeriesPoint {
                        time: *time,
                        value: step.value(figure, &label),
                    });
                    series.push(TimeSeries {
                        cluster: sight.name.to_string(),
                        points: points.collect(),
                        mean: whole.value(figure, &label),
                        total: figure
                            .rate_seconds()
                            .filter(|_| whole.seconds > 0.0)
                            .map(|_| whole.of(figure.column, &label)),
                        label,
                        ..describe(figure)
                    });
                }
            }
        }
        Ok(SeriesResponse {
            series,
            step_seconds: step as u32,
        })
    }

    /// The rises from each edge to the next. The live state serves as one more sample, so that they reach up to now.
    pub(super) fn rises(
        &self,
        sight: &Sight,
        edges: &[i64],
        columns: &[&'static str],
    ) -> Result<Vec<Rises>> {
        let (latest, store) = (&sight.latest, &self.store);
        let mut steps: Vec<_> = edges[1..].iter().map(|_| Rises::default()).collect();
        let Some(first) = store
            .sample_from(&sight.name, 0)
            .map_err(internal)?
            .map(Arc::new)
        else {
            return Ok(steps);
        };
        let live = std::cell::LazyCell::new(|| {
            Arc::new(
                latest
                    .sample
                    .next(&latest.state, &latest.own(now_ms()), sight.time),
            )
        });
        let at = |time: i64| -> Result<Arc<Sample>> {
            Ok(match () {
                () if time <= first.time => first.clone(),
                () if time > latest.state.time() && latest.sample.time > 0 => (*live).clone(),
                () if time >= latest.sample.time => latest.sample.clone(),
                () => store
                    .sample_at(&sight.name, time)
                    .map_err(internal)?
                    .map_or(first.clone(), Arc::new),
            })
        };
        let mut before = at(edges[0])?;
        for (step, span) in steps.iter_mut().zip(edges.windows(2)) {
            let strides = (span[0].max(first.time)..span[1])
                .step_by(STRIDE_SECONDS as usize)
                .skip(1);
            for time in strides.chain([span[1]]) {
                require_caller()?;
                let after = at(time)?;
                step.seconds += after.watched_seconds.saturating_sub(before.watched_seconds) as f64;
                columns
                    .iter()
                    .for_each(|column| step.add(column, after.rises(&before, column)));
                before = after;
            }
        }
        Ok(steps)
    }
}

impl Sight {
    /// The lines of one figure.
    fn labels(
        &self,
        figure: &Figure,
        request: &SeriesRequest,
        whole: &Rises,
    ) -> Result<Vec<String>> {
        match figure.split {
            Split::Partition if !request.partitions.is_empty() => {
                self.access.partitions.require()?;
                let wanted = |name: &&crate::model::Name| {
                    request
                        .partitions
                        .iter()
                        .any(|own| own == "*" || own == *name)
                };
                Ok(self
                    .state
                    .partitions
                    .keys()
                    .filter(wanted)
                    .map(|name| name.to_string())
                    .collect())
            }
            Split::Never | Split::Partition => Ok(vec![String::new()]),
            Split::User if self.access.usage == Reach::Totals => {
                self.access.usage.require_names().map(|()| Vec::new())
            }
            Split::Always | Split::User => {
                let mut labels: Vec<_> = whole.labels(figure.column).collect();
                labels.retain(|(label, _)| {
                    figure.split != Split::User || self.access.usage.shows_user(label)
                });
                labels.sort_by(|a, b| b.1.total_cmp(&a.1));
                labels.truncate(if request.top == 0 {
                    USUAL_TOP
                } else {
                    request.top
                } as usize);
                Ok(labels
                    .into_iter()
                    .map(|(label, _)| label.to_owned())
                    .collect())
            }
        }
    }
}

fn figure(name: &str) -> Result<&'static Figure> {
    FIGURES
        .iter()
        .find(|figure| figure.name == name)
        .ok_or_else(|| {
            let known = FIGURES
                .iter()
                .map(|figure| figure.name)
                .collect::<Vec<_>>()
                .join(", ");
            Status::invalid_argument(format!("there is no series {name:?}; use: {known}"))
        })
}

fn describe(figure: &Figure) -> TimeSeries {
    TimeSeries {
        name: figure.name.into(),
        title: figure.title.into(),
        unit: figure.unit.into(),
        ..TimeSeries::default()
    }
}

fn step(from: i64, to: i64, asked: i64) -> Result<i64> {
    let sampled = if from < now_ms() / 1000 - FINE_SECONDS {
        3600
    } else {
        SAMPLE_SECONDS
    };
    let round_up = |seconds: i64, unit: i64| (seconds + unit - 1) / unit * unit;
    if asked == 0 {
        let least = ((to - from) / (USUAL_POINTS - 2) + 1).max(sampled);
        return Ok(STEPS
            .map(|minutes| minutes * 60)
            .into_iter()
            .find(|step| *step >= least)
            .unwrap_or(round_up(least, 86_400)));
    }
    let step = round_up(asked, sampled);
    if (to - from) / step >= MAX_POINTS {
        return Err(Status::out_of_range(format!(
            "a series has at most {MAX_POINTS} points; take a longer step"
        )));
    }
    Ok(step)
}
