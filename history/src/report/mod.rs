//! Answers questions about the history.

mod arrays;
mod capacity;
mod cost;
mod dimension;
mod groups;
mod job;
mod list;
mod measure;
mod outages;
mod overlap;
mod place;
mod plan;
mod rows;
mod scan;
mod select;
mod spread;
mod timeline;
mod totals;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arrays::ArrayBlocks;
pub use dimension::{dimensions, is_field};
pub use list::{ORDERS, Page};
pub use measure::{MEASURES, Measure};
use roaring::RoaringBitmap;

use crate::{
    Error, JobId, MemoryStore, OpenAttempts, Period, Read, Result, Site, Store,
    columns::{Block, Col, Reader},
    store::Space,
    write::{Edit, Shelf, read_ended_arrays, read_recent, resolve},
};

const MAX_GROUPS: usize = 1_000_000;
const TOO_MANY_GROUPS: &str = "a million rows";
const MAX_BYTES: usize = 512 << 20;
const MAX_PIECES: u64 = 2_000_000_000;

/// What a viewer may see of one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Everything,
    /// The jobs of those users and of those accounts.
    Own {
        users: Vec<String>,
        uid: Option<u32>,
        accounts: Vec<String>,
    },
    /// Totals over all jobs, but nothing by user, account or job.
    Totals,
    Nothing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub dimension: String,
    /// Any of them matches.
    pub values: Vec<String>,
    pub negated: bool,
}

impl Filter {
    pub fn of(dimension: &str, values: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            dimension: dimension.into(),
            values: values.into_iter().map(Into::into).collect(),
            negated: false,
        }
    }
}

impl std::str::FromStr for Filter {
    type Err = Error;

    /// Reads `partition=gpu,long` or `state!=COMPLETED`. `\,` is a comma within a value.
    fn from_str(text: &str) -> Result<Self> {
        let (name, list) = text.split_once('=').ok_or_else(|| {
            Error::Invalid(format!(
                "cannot read the filter {text:?}; write it like partition=gpu,long or state!=FAILED"
            ))
        })?;
        let (mut values, mut chars) = (vec![String::new()], list.chars().peekable());
        while let Some(next) = chars.next() {
            match chars.next_if(|&escaped| next == '\\' && matches!(escaped, ',' | '\\')) {
                None if next == ',' => values.push(String::new()),
                escaped => values
                    .last_mut()
                    .expect("there is one")
                    .push(escaped.unwrap_or(next)),
            }
        }
        Ok(Self {
            dimension: name.trim_end_matches('!').trim().into(),
            values,
            negated: name.ends_with('!'),
        })
    }
}

impl std::fmt::Display for Filter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let values: Vec<_> = self
            .values
            .iter()
            .map(|value| value.replace('\\', "\\\\").replace(',', "\\,"))
            .collect();
        write!(
            f,
            "{}{}={}",
            self.dimension,
            if self.negated { "!" } else { "" },
            values.join(",")
        )
    }
}

#[derive(Clone, Debug)]
pub struct Query {
    pub by: Vec<String>,
    pub measures: Vec<String>,
    /// All of them must match.
    pub filters: Vec<Filter>,
    pub job: Option<JobId>,
    pub period: Period,
    /// Keeps that many rows, those with the largest first measure; 0 keeps all.
    pub top: usize,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            by: Vec::new(),
            measures: Vec::new(),
            filters: Vec::new(),
            job: None,
            period: Period::ALL,
            top: 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// Sorted by group, or with `top` by the first measure. A report with no dimension has exactly one.
    pub rows: Vec<Line>,
    pub has_data: bool,
    /// What the measure `cost` leaves out, also in rows that `top` dropped. 0 if the report has no cost.
    pub unpriced_cpu_hours: f64,
    /// Why figures are missing or may mislead, in words.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// For each dimension; empty where jobs have no such value.
    pub group: Vec<String>,
    /// For each measure; absent where its inputs are missing.
    pub values: Vec<Option<f64>>,
    /// What this row's `cost` leaves out. 0 if the report has no cost.
    pub unpriced_cpu_hours: f64,
}

/// The history at one moment, as one viewer sees it. Any number of queries may share one.
pub struct History<'a> {
    store: &'a dyn Read,
    site: &'a Site,
    access: &'a (dyn Fn(&str) -> Access + Sync),
    hides_partitions: &'a (dyn Fn(&str) -> bool + Sync),
    now: i64,
    sealed: Vec<Block>,
    /// Recent and open attempts, merged with what they replace.
    unsealed: (MemoryStore, Vec<Block>),
    arrays: ArrayBlocks,
    stop: Arc<AtomicBool>,
}

/// What the rows of a block are.
#[derive(Clone, Copy)]
enum BlockKind<'a> {
    /// Attempts, with summaries.
    Sealed,
    /// Attempts, without summaries.
    Unsealed,
    /// Arrays, with the tasks of each.
    Arrays(&'a [RoaringBitmap]),
}

impl<'a> History<'a> {
    /// `open` holds the attempts that have not ended, which count up to their `end_time`. No column is read
    /// but the keys of the blocks around those and around recent attempts.
    pub fn open(
        store: &'a dyn Read,
        site: &'a Site,
        access: &'a (dyn Fn(&str) -> Access + Sync),
        open: impl Into<OpenAttempts>,
        now: i64,
    ) -> Result<Self> {
        let OpenAttempts {
            mut single,
            mut arrays,
        } = open.into();
        read_recent(store, &mut single, |_| ())?;
        read_ended_arrays(store, &mut arrays)?;
        let mut shelf = Shelf::open(store, Space::Blocks)?;
        overlap::remove_overlap(&mut arrays, &mut single, store, &mut shelf.blocks)?;
        let clusters = resolve(&mut shelf, &mut single)?.clusters;
        let memory = MemoryStore::default();
        let mut edit = Edit::unsummed();
        let blocks = clusters
            .iter()
            .flat_map(|entries| edit.pack(&single, entries))
            .collect();
        memory.commit(edit.finish())?;
        Ok(Self {
            store,
            site,
            access,
            hides_partitions: &|_| false,
            now,
            sealed: shelf.blocks,
            unsealed: (memory, blocks),
            arrays: ArrayBlocks::pack(arrays)?,
            stop: Arc::default(),
        })
    }

    /// In the clusters for which `hides` is true, only the partitions of attempts that the viewer sees are named.
    pub fn hiding_partitions(mut self, hides: &'a (dyn Fn(&str) -> bool + Sync)) -> Self {
        self.hides_partitions = hides;
        self
    }

    /// Once `flag` is set, reports, lists and exports fail with [`Error::Stopped`], also those that are under way.
    pub fn stopped_by(mut self, flag: Arc<AtomicBool>) -> Self {
        self.stop = flag;
        self
    }

    fn require_wanted(&self) -> Result<()> {
        if self.stop.load(Relaxed) {
            return Err(Error::Stopped);
        }
        Ok(())
    }

    pub fn report(&self, query: &Query) -> Result<Report> {
        let measures = query
            .measures
            .iter()
            .map(|name| Measure::named(name))
            .collect::<Result<Vec<_>>>()?;
        if !(1..=MEASURES.len()).contains(&measures.len()) {
            return Err(Error::Invalid(format!(
                "a report takes from 1 to {} measures",
                MEASURES.len()
            )));
        }
        let mut tallies: Vec<_> = measures
            .iter()
            .flat_map(|measure| measure.formula.tallies())
            .collect();
        let has_cost = tallies.contains(&measure::Tally::Cost) && !self.site.prices.is_empty();
        if has_cost {
            tallies.push(measure::Tally::Unpriced);
        }
        if tallies.iter().any(|tally| tally.needs_prices())
            && let Some(ties) = self.price_ties()
        {
            return Err(Error::Invalid(ties));
        }
        let plan = plan::Plan::new(
            self,
            query,
            &tallies,
            measures.iter().any(|m| m.formula.needs_capacity()),
        )?;
        let mut report = rows::finish(&plan, scan::scan(&plan)?, query, &measures)?;
        if has_cost && report.has_data {
            report.notes.extend(self.unused_prices(query.period)?);
        }
        Ok(report)
    }

    /// Those of the names that no attempt has in that column.
    fn unused_names<'n>(
        &self,
        col: Col,
        mut names: BTreeSet<&'n str>,
    ) -> Result<BTreeSet<&'n str>> {
        for (store, block, _) in self.blocks() {
            if names.is_empty() {
                break;
            }
            for used in Reader::new(store, block).names(col as usize)?.iter() {
                names.remove(used);
            }
        }
        Ok(names)
    }

    /// Each cluster that the viewer may see, with the time from its first submission to its last end.
    pub fn clusters(&self) -> std::collections::BTreeMap<&str, Period> {
        let mut clusters = std::collections::BTreeMap::<&str, Period>::new();
        for (_, block, _) in self.blocks() {
            let life = block.life();
            let period = clusters.entry(&block.cluster).or_insert(life);
            *period = Period {
                from: period.from.min(life.from),
                to: period.to.max(life.to),
            };
        }
        clusters.retain(|name, _| (self.access)(name) != Access::Nothing);
        clusters
    }

    /// Each block, with the store that holds its columns.
    fn blocks(&self) -> impl Iterator<Item = (&dyn Read, &Block, BlockKind<'_>)> {
        let (memory, unsealed) = &self.unsealed;
        let sealed = self.sealed.iter();
        let sealed = sealed.map(|block| (self.store, block, BlockKind::Sealed));
        let unsealed = unsealed.iter();
        let unsealed = unsealed.map(|block| (memory as &dyn Read, block, BlockKind::Unsealed));
        let arrays = self.arrays.blocks.iter().map(|(block, tasks)| {
            let store = &self.arrays.store as &dyn Read;
            (store, block, BlockKind::Arrays(tasks))
        });
        sealed.chain(unsealed).chain(arrays)
    }
}
