//! The attempts behind a report's row.

use std::{cmp::Reverse, collections::BinaryHeap, ops::ControlFlow};

use super::{
    Access, History, Query,
    dimension::unknown,
    measure::{Event, Measure, Tally},
    plan::{Part, Plan},
    scan::Worker,
};
use crate::{
    Batch, Error, Result,
    columns::{Buffers, Col, Cursor, Quantity, Reader, VECTOR},
};

/// How far into a sorted list a page may reach. An export has no such limit.
const MAX_DEPTH: usize = 100_000;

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
            Ok(each(batch))
        })
        .map(drop)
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
        let (mut best, mut total) = (BinaryHeap::new(), 0);
        let (mut buffers, mut values) = (Buffers::default(), [0.0; VECTOR]);
        let plan = self.matches(query, |index, part, rows| {
            total += rows.len() as u64;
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
                    let entry = Reverse((
                        values[row as usize % VECTOR].to_bits().cast_signed(),
                        index,
                        row,
                    ));
                    if best.len() < depth {
                        best.push(entry);
                    } else if let Some(mut worst) = best.peek_mut().filter(|worst| entry < **worst)
                    {
                        *worst = entry;
                    }
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;

        let page = best.into_sorted_vec().into_iter().skip(skip);
        let mut places: Vec<_> = page
            .enumerate()
            .map(|(place, Reverse((_, part, row)))| (part, row, place))
            .collect();
        places.sort_unstable();
        let mut attempts = Batch::default();
        for places in places.chunk_by(|a, b| a.0 == b.0) {
            let (part, rows) = (
                &plan.parts[places[0].0],
                places.iter().map(|place| place.1).collect::<Vec<_>>(),
            );
            Reader::new(part.store, part.block).copy_rows(&rows, &mut attempts)?;
        }
        let copied = attempts.rows.clone();
        places
            .iter()
            .zip(copied)
            .for_each(|(&(.., place), row)| attempts.rows[place] = row);
        Ok(Page { attempts, total })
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
