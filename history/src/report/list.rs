//! The attempts behind a report's row.

use std::{cmp::Reverse, collections::BinaryHeap, ops::ControlFlow};

use super::{
    Access, History, Query,
    arrays::RowTasks,
    dimension::unknown,
    measure::{Event, Measure, Tally},
    plan::{Part, Plan},
    scan::Worker,
};
use crate::{
    Batch, Error, Result,
    arrays::push_task,
    columns::{Buffers, Col, Cursor, Quantity, Reader, VECTOR},
};

/// How far into a sorted list a page may reach. An export has no such limit.
const MAX_DEPTH: usize = 100_000;

/// How many tasks of arrays an export hands over at a time. They take 3 MB.
const TASKS_PER_BATCH: usize = 1 << 14;

/// What a list can be sorted by.
pub const ORDERS: [&str; 6] = [
    "submit",
    "cpu_hours",
    "wasted_cpu_hours",
    "wait",
    "runtime",
    "cpus",
];

pub struct Page {
    pub attempts: Batch,
    /// In all pages.
    pub total: u64,
}

/// An attempt's place in a list. The greatest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ranked {
    rank: i64,
    part: usize,
    row: u32,
    /// Its index, if the row is an array's.
    task: Option<u32>,
}

/// The greatest attempts so far, up to some number of them.
struct Best {
    worst_first: BinaryHeap<Reverse<Ranked>>,
    size: usize,
}

impl Best {
    /// Returns whether the attempt is among the best.
    #[inline]
    fn offer(&mut self, attempt: Ranked) -> bool {
        if self.worst_first.len() < self.size {
            self.worst_first.push(Reverse(attempt));
            return true;
        }
        match self.worst_first.peek_mut() {
            Some(mut worst) if attempt > worst.0 => {
                *worst = Reverse(attempt);
                true
            }
            _ => false,
        }
    }

    /// Offers an array's tasks from the last to the first, until one is not among the best.
    fn offer_tasks(&mut self, array: Ranked, tasks: &RowTasks) {
        for index in tasks.indexes(array.row).rev() {
            let task = Some(index);
            if !self.offer(Ranked { task, ..array }) {
                break;
            }
        }
    }
}

impl History<'_> {
    /// Hands over the matching attempts a block at a time, roughly oldest first.
    ///
    /// An attempt matches if it adds to one of the query's measures or, with none, if it was submitted, ran or ended
    /// in the period.
    pub fn export(
        &self,
        query: &Query,
        mut each: impl FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<()> {
        self.matches(query, |_, part, rows| {
            let mut batch = Batch::default();
            Reader::new(part.store, part.block).copy_rows(rows, &mut batch)?;
            match &part.tasks {
                Some(tasks) => self.export_tasks(&batch, rows, tasks, &mut each),
                None => Ok(each(batch)),
            }
        })
        .map(drop)
    }

    /// Hands over an attempt for each task of some arrays, a few at a time. `arrays` is a copy of those `rows`.
    fn export_tasks(
        &self,
        arrays: &Batch,
        rows: &[u32],
        tasks: &RowTasks,
        each: &mut impl FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let mut batch = Batch::default();
        for (shared, &row) in arrays.attempts().zip(rows) {
            for index in tasks.indexes(row) {
                if batch.len() == TASKS_PER_BATCH {
                    if each(std::mem::take(&mut batch)).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                    self.require_wanted()?;
                }
                push_task(&mut batch, &shared, index);
            }
        }
        Ok(each(batch))
    }

    /// A page of the same attempts, the greatest first by `order`: `submit` (also if empty), `cpu_hours`,
    /// `wasted_cpu_hours`, `wait`, `runtime` or `cpus`.
    pub fn list(&self, query: &Query, order: &str, skip: usize, count: usize) -> Result<Page> {
        if !order.is_empty() && !ORDERS.contains(&order) {
            return Err(unknown("order", order, ORDERS.into_iter()));
        }
        let depth = skip.saturating_add(count);
        if depth > MAX_DEPTH {
            return Err(Error::Invalid(format!(
                "a list ends after {MAX_DEPTH} attempts; export them instead"
            )));
        }
        let mut best = Best {
            worst_first: BinaryHeap::new(),
            size: depth,
        };
        let mut total = 0;
        let (mut buffers, mut values) = (Buffers::default(), [0.0; VECTOR]);
        let plan = self.matches(query, |index, part, rows| {
            total += match &part.tasks {
                Some(tasks) => rows.iter().map(|&row| tasks.count(row)).sum(),
                None => rows.len() as u64,
            };
            let mut reader = Reader::new(part.store, part.block);
            for rows in rows
                .chunk_by(|a, b| *a as usize / VECTOR == *b as usize / VECTOR)
                .rev()
            {
                let mut cursor = Cursor::new(
                    &mut buffers,
                    &mut reader,
                    rows[0] as usize / VECTOR * VECTOR,
                );
                rank(order, &mut cursor, &mut values)?;
                for &row in rows.iter().rev() {
                    let ranked = Ranked {
                        rank: values[row as usize % VECTOR].to_bits().cast_signed(),
                        part: index,
                        row,
                        task: None,
                    };
                    match &part.tasks {
                        Some(tasks) => best.offer_tasks(ranked, tasks),
                        None => _ = best.offer(ranked),
                    }
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;

        let best_first = best.worst_first.into_sorted_vec().into_iter();
        let page = best_first.skip(skip).map(|Reverse(ranked)| ranked);
        Ok(Page {
            attempts: copy_in_order(&plan, page)?,
            total,
        })
    }

    fn matches<'a>(
        &'a self,
        query: &'a Query,
        mut each: impl FnMut(usize, &Part, &[u32]) -> Result<ControlFlow<()>>,
    ) -> Result<Plan<'a>> {
        let mut inputs = Vec::new();
        for name in &query.measures {
            let tallies = Measure::named(name)?.formula.tallies();
            inputs.push(
                tallies
                    .first()
                    .map_or((Event::Usage, Quantity::Wall), |tally| tally.input()),
            );
        }
        if inputs.is_empty() {
            inputs = [Event::Submit, Event::End]
                .map(|event| (event, Quantity::One))
                .to_vec();
            inputs.push((Event::Usage, Quantity::Wall));
        }
        let tallies: Vec<_> = inputs
            .into_iter()
            .map(|(event, q)| Tally::Rows(event.min(Event::Usage), q))
            .collect();
        let mut plan = Plan::new(self, query, &tallies, false)?;
        plan.parts.sort_by_key(|part| part.block.first_time());
        let mut worker = Worker::new(&plan);
        for (index, part) in plan.parts.iter().enumerate() {
            plan.require_wanted()?;
            let takes_all = query.measures.is_empty()
                && plan.conditions.is_empty()
                && plan.job.is_none()
                && part.access == Access::Everything
                && plan
                    .bucket(part, Event::Submit, part.block.life())
                    .is_some();
            let rows: Vec<_> = if takes_all {
                part.block.live_rows().collect()
            } else {
                matching_rows(&mut worker, part)?
            };
            if !rows.is_empty() && each(index, part, &rows)?.is_break() {
                break;
            }
        }
        drop(worker);
        Ok(plan)
    }
}

/// Reads the attempts block by block, and then puts them in the order given.
fn copy_in_order(plan: &Plan, page: impl Iterator<Item = Ranked>) -> Result<Batch> {
    let mut places: Vec<(usize, Ranked)> = page.enumerate().collect();
    places.sort_unstable_by_key(|(_, ranked)| (ranked.part, ranked.row));
    let mut attempts = Batch::default();
    for places in places.chunk_by(|a, b| a.1.part == b.1.part) {
        let part = &plan.parts[places[0].1.part];
        let rows: Vec<_> = places.iter().map(|(_, ranked)| ranked.row).collect();
        Reader::new(part.store, part.block).copy_rows(&rows, &mut attempts)?;
    }
    let copied = attempts.rows.clone();
    for ((place, ranked), mut row) in places.into_iter().zip(copied) {
        if let Some(index) = ranked.task {
            // The column holds an index plus one, and 0 for none.
            row[Col::ArrayIndex] = index + 1;
        }
        attempts.rows[place] = row;
    }
    Ok(attempts)
}

fn matching_rows(worker: &mut Worker, part: &Part) -> Result<Vec<u32>> {
    worker.scan(part)?;
    let mut matches = vec![false; part.block.rows];
    worker
        .totals
        .iter_mut()
        .flat_map(|totals| totals.rows.drain(..))
        .for_each(|row| matches[row as usize] = true);
    Ok((0..)
        .zip(matches)
        .filter_map(|(row, matches)| matches.then_some(row))
        .collect())
}

fn rank(order: &str, cursor: &mut Cursor, values: &mut [f64; VECTOR]) -> Result<()> {
    let rate = match order {
        "wait" => return Quantity::Wait(true).fill(cursor, values),
        "cpus" => return cursor.map([Col::Cpus], values, |[cpus]| cpus.into()),
        "runtime" => Quantity::Wall,
        "cpu_hours" => Quantity::Cpus,
        "wasted_cpu_hours" => Quantity::WastedCpus,
        _ => return cursor.map([Col::Submit], values, |[submit]| submit.into()),
    };
    rate.fill(cursor, values)?;
    values
        .iter_mut()
        .zip(cursor.columns([Col::Run])?[0])
        .for_each(|(value, &run)| *value *= f64::from(run));
    Ok(())
}
