//! A query, checked and made ready to run.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Access, BlockKind, Filter, History, Query,
    arrays::RowTasks,
    capacity::{self, Cluster},
    dimension::{Attribute, Dimension, Field, unknown},
    measure::{Event, Tally},
    outages::Detail,
    select::Condition,
    timeline::{Timeline, Windows},
};
use crate::{
    Error, JobId, Period, Read, Result, Site, Unit,
    columns::{Block, Col},
    state,
};

const MAX_DIMENSIONS: usize = 8;
const MAX_FILTERS: usize = 64;

/// A block to scan.
pub struct Part<'a> {
    pub store: &'a dyn Read,
    pub block: &'a Block,
    pub access: Access,
    /// Present if each row is an array that stands for its tasks.
    pub tasks: Option<RowTasks<'a>>,
}

impl Part<'_> {
    /// What the rows must match for a query about `job`. An array's row has no index, so `tasks` sees to that.
    pub fn row_id(&self, job: JobId) -> JobId {
        JobId {
            array_index: job.array_index.filter(|_| self.tasks.is_none()),
            ..job
        }
    }
}

pub struct Plan<'a> {
    history: &'a History<'a>,
    pub site: &'a Site,
    pub parts: Vec<Part<'a>>,
    pub dimensions: Vec<Dimension<'a>>,
    /// The dimensions that are not times.
    pub attributes: Vec<Attribute<'a>>,
    pub conditions: Vec<Condition<'a>>,
    pub job: Option<JobId>,
    pub timeline: Timeline,
    /// All of time, cut wherever a hierarchy or price in use changes.
    pub epochs: Vec<Period>,
    /// Sorted by event.
    pub tallies: Vec<Tally>,
    /// For each tally, the attribute whose values it counts.
    pub counted: Vec<Option<Attribute<'a>>>,
    pub capacity: BTreeMap<String, Cluster>,
    nothing: Windows,
}

impl<'a> Plan<'a> {
    pub fn new(
        history: &'a History,
        query: &'a Query,
        wanted: &[Tally],
        needs_capacity: bool,
    ) -> Result<Self> {
        let site = history.site;
        if query.by.len() > MAX_DIMENSIONS || query.filters.len() > MAX_FILTERS {
            return Err(Error::Invalid(format!(
                "a report takes at most {MAX_DIMENSIONS} dimensions and {MAX_FILTERS} filters"
            )));
        }
        let dimensions = query
            .by
            .iter()
            .map(|name| Dimension::named(name, site))
            .collect::<Result<Vec<_>>>()?;
        let (mut attributes, mut units) = (Vec::new(), Vec::new());
        for dimension in &dimensions {
            match dimension {
                Dimension::Attribute(attribute) => attributes.push(*attribute),
                Dimension::Time(unit) => units.push(*unit),
            }
        }
        let (mut conditions, mut windows) = (
            Vec::new(),
            Windows::from_iter([query.period.within(Period::ALL)]),
        );
        for filter in &query.filters {
            match Dimension::named(&filter.dimension, site)? {
                Dimension::Attribute(attribute) => {
                    conditions.push(condition(attribute, filter, history)?)
                }
                Dimension::Time(unit) => windows = windows.and(&times(unit, filter, history)?),
            }
        }

        let mut tallies = Vec::new();
        for tally in wanted {
            if !tallies.contains(tally) {
                tallies.push(*tally);
            }
        }
        tallies.sort_by_key(|tally| (tally.input().0, matches!(tally, Tally::First(_))));
        let counted = tallies.iter().map(|tally| match tally {
            Tally::Active(name) | Tally::First(name) => {
                Dimension::named(name, site).map(|dimension| match dimension {
                    Dimension::Attribute(attribute) => Some(attribute),
                    Dimension::Time(_) => None,
                })
            }
            _ => Ok(None),
        });
        let counted = counted.collect::<Result<Vec<_>>>()?;

        let named = || {
            attributes
                .iter()
                .chain(conditions.iter().map(|condition| &condition.attribute))
        };
        let personal = named().any(Attribute::is_personal)
            || matches!(tallies.first(), Some(Tally::Rows(..)))
            || query.job.is_some();
        let by_partition = named().any(|attribute| attribute.field == Field::Name(Col::Partition));
        let names_hidden_partitions =
            |cluster: &str| by_partition && (history.hides_partitions)(cluster);
        let is_wanted = |cluster: &str| {
            conditions
                .iter()
                .all(|c| !c.attribute.is(Col::Cluster) || c.admits(cluster))
        };
        let mut parts = Vec::new();
        for (store, block, kind) in history
            .blocks()
            .filter(|(_, block, _)| is_wanted(&block.cluster))
        {
            match (history.access)(&block.cluster) {
                Access::Nothing => {}
                Access::Totals if personal || names_hidden_partitions(&block.cluster) => {
                    if windows.within(block.life()).next().is_some() {
                        return Err(Error::Denied(
                            "you may see totals, but nothing by user, account or job".into(),
                        ));
                    }
                }
                _ if query
                    .job
                    .is_some_and(|job| !(block.ids.0..=block.ids.1).contains(&job.number)) => {}
                access => parts.push(Part {
                    store,
                    block,
                    access,
                    tasks: match kind {
                        BlockKind::Arrays(sets) => Some(RowTasks::new(sets, query.job)),
                        BlockKind::Sealed | BlockKind::Unsealed => None,
                    },
                }),
            }
        }

        let mut capacity = BTreeMap::new();
        if needs_capacity {
            let range = windows.span().within(Period {
                from: 0,
                to: history.now,
            });
            let detail = Detail {
                partitions: named().any(|attribute| attribute.is(Col::Partition)),
                gpu_types: named().any(|attribute| attribute.is(Col::GpuType)),
            };
            capacity = capacity::load(history.store, site, range, detail)?;
            capacity.retain(|name, _| is_wanted(name) && (history.access)(name) != Access::Nothing);
            capacity.retain(|name, _| !names_hidden_partitions(name));
        }
        // An open end reaches as far as there is data. A given one counts in full only where capacity may fill it.
        let lives = parts.iter().map(|part| part.block.life());
        let data =
            Windows::from_iter(lives.chain(capacity.values().flat_map(Cluster::extent))).span();
        let (asked, mut span) = (windows.span(), data);
        if let Some(known) =
            Some(Windows::from_iter(capacity.values().map(|c| c.known.span())).span())
                .filter(|k| !k.is_empty())
        {
            let data = if data.is_empty() { known } else { data };
            span.from = if asked.from > Period::ALL.from {
                data.from.min(known.from)
            } else {
                data.from
            };
            span.to = if asked.to < Period::ALL.to {
                data.to.max(known.to)
            } else {
                data.to
            };
        }
        let timeline = Timeline::new(
            &windows.and(&Windows::from_iter([span])),
            &units,
            &site.zone,
        )?;
        let looks_back = tallies.iter().any(|tally| matches!(tally, Tally::First(_)));
        parts.retain(|part| {
            part.block.first_time() < timeline.span.to
                && (looks_back || part.block.last_time >= timeline.span.from)
        });

        let priced = site
            .prices
            .iter()
            .map(|price| price.period)
            .filter(|_| tallies.iter().any(|tally| tally.needs_prices()));
        let dated = named()
            .chain(counted.iter().flatten())
            .flat_map(Attribute::periods)
            .chain(priced);
        let mut cuts: Vec<i64> = dated
            .flat_map(|period| [period.from, period.to])
            .chain([0, Period::ALL.to])
            .collect();
        cuts.sort_unstable();
        cuts.dedup();
        let epochs = cuts
            .windows(2)
            .map(|pair| Period {
                from: pair[0],
                to: pair[1],
            })
            .collect();
        let (job, nothing) = (query.job, Windows::default());
        Ok(Self {
            history,
            site,
            parts,
            dimensions,
            attributes,
            conditions,
            job,
            timeline,
            epochs,
            tallies,
            counted,
            capacity,
            nothing,
        })
    }

    /// Fails once the answer is no longer wanted. Every long loop asks.
    pub fn require_wanted(&self) -> Result<()> {
        self.history.require_wanted()
    }

    /// Whether it groups or filters by that column.
    pub fn uses(&self, col: Col) -> bool {
        self.attributes
            .iter()
            .chain(self.conditions.iter().map(|c| &c.attribute))
            .any(|attribute| attribute.is(col))
    }

    /// The only times at which that event counts, if there is such a limit.
    pub fn windows(&self, part: &Part, event: Event) -> Option<&Windows> {
        let cluster = || self.capacity.get(&part.block.cluster);
        match event {
            Event::KnownUsage => Some(cluster().map_or(&self.nothing, |cluster| &cluster.known)),
            Event::ObservedUsage => {
                Some(cluster().map_or(&self.nothing, |cluster| &cluster.observed))
            }
            _ => None,
        }
    }

    /// False where a scan would only find that there are no prices, or that no capacity is known.
    pub fn may_count(&self, part: &Part, tally: Tally) -> bool {
        let has_time = |windows: &Windows| windows.within(part.block.life()).next().is_some();
        (tally != Tally::Cost || !self.site.prices.is_empty())
            && self.windows(part, tally.input().0).is_none_or(has_time)
    }

    /// The bucket in which that event counts throughout a period, if there is one.
    pub fn bucket(&self, part: &Part, event: Event, life: Period) -> Option<u32> {
        let counts = self
            .windows(part, event)
            .is_none_or(|windows| windows.covers(life));
        self.timeline
            .at(life.from)
            .filter(|segment| counts && segment.period.covers(life))
            .map(|segment| segment.bucket)
    }
}

fn condition<'a>(
    attribute: Attribute<'a>,
    filter: &'a Filter,
    history: &History,
) -> Result<Condition<'a>> {
    if let Some(buckets) = attribute.buckets()
        && let Some(value) = filter
            .values
            .iter()
            .find(|value| !buckets.contains(&value.as_str()))
    {
        let nearest = unknown(&filter.dimension, value, buckets[1..].iter().copied());
        return Err(Error::Invalid(format!(
            "{nearest} The values are {}",
            buckets[1..].join(", ")
        )));
    }
    let mut values = foldhash::HashSet::from_iter(filter.values.iter().cloned());
    if attribute.is(Col::State) {
        for typed in &filter.values {
            values.insert(job_state(typed, history)?);
        }
    }
    Ok(Condition {
        attribute,
        values,
        negated: filter.negated,
    })
}

/// A filter's state as the history spells it. A misspelt one is refused, because it would quietly match nothing.
fn job_state(typed: &str, history: &History) -> Result<String> {
    let stored = state::as_stored(typed);
    let usual = || {
        state::WORDS
            .map(|(name, _)| name)
            .into_iter()
            .chain([state::LOST])
    };
    if stored.is_empty() || usual().any(|name| name == stored) {
        return Ok(stored);
    }
    // An imported log may have states of its own.
    let spellings = BTreeSet::from([typed, stored.as_str()]);
    if history.unused_names(Col::State, spellings.clone())? != spellings {
        return Ok(stored);
    }
    let lower_case: Vec<String> = usual().map(str::to_lowercase).collect();
    Err(unknown(
        "job state",
        typed,
        lower_case.iter().map(String::as_str),
    ))
}

/// The times that a filter such as `month=2026-03` admits.
fn times(unit: Unit, filter: &Filter, history: &History) -> Result<Windows> {
    let zone = &history.site.zone;
    let periods = filter.values.iter().map(|value| {
        let period = Period::parse(value, zone, history.now)?;
        Ok(Period {
            from: unit.around(period.from, zone).from,
            to: unit.around((period.to - 1).max(period.from), zone).to,
        })
    });
    let windows = periods.collect::<Result<Windows>>()?;
    Ok(if filter.negated {
        windows.not()
    } else {
        windows
    })
}
