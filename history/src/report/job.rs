//! One tally's work on one block.

use super::{
    cost::Tariff, dimension::Field, groups::Translator, measure::Tally, place::Placed,
    totals::Totals,
};
use crate::{
    Result,
    columns::{Col, Cursor, MISSING, VECTOR, is_known, simd::wide},
};

pub struct Job<'a> {
    /// Among the plan's tallies.
    pub index: usize,
    pub tally: Tally,
    /// For a tally of names.
    pub names: Option<(Field, Translator)>,
    pub tariff: Option<Tariff<'a>>,
    /// By code, when the block's summary stands in for its rows.
    pub summed: Option<Vec<f64>>,
}

impl Job<'_> {
    /// False where a pass over the block's rows is certain to find nothing.
    pub fn may_add(&self) -> bool {
        let is_all_priced = self
            .tariff
            .as_ref()
            .is_some_and(|tariff| tariff.leaves_nothing_out);
        !(self.tally == Tally::Unpriced && is_all_priced)
    }

    pub fn fill(&self, cursor: &mut Cursor, values: &mut [f64; VECTOR]) -> Result<()> {
        match (&self.summed, &self.tariff) {
            (Some(summed), _) => {
                values[..cursor.len]
                    .iter_mut()
                    .enumerate()
                    .for_each(|(at, value)| *value = summed[cursor.row(at)]);
                Ok(())
            }
            (_, Some(tariff)) if self.tally == Tally::Unpriced => {
                tariff.fill_unpriced(cursor, values)
            }
            (_, Some(tariff)) => tariff.fill_cost(cursor, values),
            _ => self.tally.input().1.fill(cursor, values),
        }
    }

    pub fn name(
        &mut self,
        cursor: &mut Cursor,
        totals: &mut Totals,
        out: &mut Vec<u32>,
    ) -> Result<()> {
        let ((field, translator), len) = (
            self.names.as_mut().expect("a tally of names has them"),
            cursor.len,
        );
        translator.translate(
            &field.codes(cursor, &mut [0; VECTOR])?[..len],
            &mut totals.names,
            out,
        );
        Ok(())
    }

    /// Uses up `values`, which [`Self::fill`] gave.
    pub fn add(
        &mut self,
        cursor: &mut Cursor,
        placed: Placed,
        (values, names): (&mut [f64; VECTOR], &mut Vec<u32>),
        totals: &mut Totals,
        slot_count: usize,
    ) -> Result<()> {
        let mut others: Vec<f64> = placed
            .rows
            .iter()
            .map(|&row| values[row as usize % VECTOR])
            .collect();
        let len = if placed.bulk.is_some() { cursor.len } else { 0 };
        if let Some(seconds) = placed.seconds {
            others
                .iter_mut()
                .zip(seconds)
                .for_each(|(rate, seconds)| *rate *= seconds);
            cursor.update([Col::Run], values, |rate, [run]| rate * f64::from(run))?;
        }
        if let Some(mask) = placed.bulk.and_then(|bulk| bulk.mask) {
            let each = values[..len].iter_mut().zip(mask);
            wide(
                #[inline(always)]
                move || {
                    each.for_each(|(value, &counts)| {
                        *value = if counts != 0 { *value } else { MISSING }
                    })
                },
            );
        }
        let (values, slots) = (
            &values[..len],
            placed.bulk.map_or(&[][..], |bulk| bulk.slots),
        );
        let rows = placed.rows.iter().map(|&row| usize::from(row));
        match self.tally {
            Tally::Active(_) => {
                self.name(cursor, totals, names)?;
                let name = |(&name, &value): (&u32, &f64)| if is_known(value) { name } else { 0 };
                totals.add_active(
                    slots
                        .iter()
                        .copied()
                        .cycle()
                        .zip(names.iter().zip(values).map(name)),
                    slot_count,
                );
                let names = rows.map(|row| &names[row]).zip(&others).map(name);
                totals.add_active(placed.slots.iter().copied().zip(names), slot_count);
            }
            Tally::Rows(..) => {
                let counted = values
                    .iter()
                    .enumerate()
                    .chain(rows.zip(&others))
                    .filter(|(_, value)| is_known(**value));
                totals
                    .rows
                    .extend(counted.map(|(position, _)| cursor.row(position) as u32));
            }
            tally => {
                totals.add(tally, values, slots, slot_count);
                totals.add(tally, &others, placed.slots, slot_count);
            }
        }
        Ok(())
    }
}
