//! A block's totals for each user, account and so on. They stand in for its rows when all of it is in one period.
//!
//! They hold no time zone, hierarchy or price, so no change of configuration makes them stale.

use super::{Col, Cursor, MISSING, Quantity, VECTOR, is_known, least, most};
use crate::{Result, store::encode};

/// The columns that have totals. The first serves reports that name no column.
pub const SUMMED: [Col; 5] = [
    Col::State,
    Col::User,
    Col::Account,
    Col::Project,
    Col::Partition,
];

/// How a total takes in a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Sum,
    Least,
    Most,
}

/// All are whole numbers.
#[rustfmt::skip]
const QUANTITIES: [(Fold, Quantity); 18] = {
    use {Fold::*, Quantity::*};
    [
        (Least, StartTime), (Most, Wait(true)), (Most, Runtime(true)),
        (Sum, Submitted), (Sum, Started), (Sum, Attempts), (Sum, Ended), (Sum, Succeeded(true)), (Sum, Succeeded(false)),
        (Sum, Wait(true)), (Sum, Wait(false)), (Sum, Runtime(true)), (Sum, Runtime(false)),
        (Sum, Wall), (Sum, Cpus), (Sum, MilliGpus), (Sum, Nodes), (Sum, MemoryMib),
    ]
};

/// Totals by column, quantity and code.
#[derive(Default)]
pub struct Summary([[Vec<f64>; QUANTITIES.len()]; SUMMED.len()]);

impl Summary {
    pub fn position(fold: Fold, quantity: Quantity) -> Option<usize> {
        QUANTITIES.iter().position(|&kept| kept == (fold, quantity))
    }

    /// `names` is the size so far of each column's dictionary.
    pub fn add(&mut self, cursor: &mut Cursor, names: [usize; SUMMED.len()]) -> Result<()> {
        let (mut values, len) = ([0.0; VECTOR], cursor.len);
        for (index, (fold, quantity)) in QUANTITIES.into_iter().enumerate() {
            quantity.fill(cursor, &mut values)?;
            if quantity.is_rate() {
                let [run] = cursor.columns([Col::Run])?;
                values
                    .iter_mut()
                    .zip(run)
                    .for_each(|(value, &run)| *value *= f64::from(run));
            }
            for ((totals, codes), names) in
                self.0.iter_mut().zip(cursor.columns(SUMMED)?).zip(names)
            {
                let totals = &mut totals[index];
                totals.resize(names, MISSING);
                let each = codes[..len]
                    .iter()
                    .map(|&code| code as usize)
                    .zip(values.iter().copied());
                match fold {
                    Fold::Sum => each.for_each(|(code, value)| totals[code] += value),
                    Fold::Least => {
                        each.for_each(|(code, value)| totals[code] = least(totals[code], value))
                    }
                    Fold::Most => {
                        each.for_each(|(code, value)| totals[code] = most(totals[code], value))
                    }
                }
            }
        }
        Ok(())
    }

    /// A value for each of [`SUMMED`].
    pub fn encode(&self) -> impl Iterator<Item = Vec<u8>> {
        let number = |&total: &f64| {
            if is_known(total) {
                (total as u64).saturating_add(1)
            } else {
                0
            }
        };
        self.0.iter().map(move |quantities| {
            encode(
                &quantities
                    .each_ref()
                    .map(|totals| encode(&totals.iter().map(number).collect::<Vec<_>>())),
            )
        })
    }

    /// The totals of the quantity at that position, by code.
    pub fn decode(bytes: &[u8], position: usize) -> Result<Vec<f64>> {
        let quantities: [&[u8]; QUANTITIES.len()] = postcard::from_bytes(bytes)?;
        let numbers: Vec<u64> = postcard::from_bytes(quantities[position])?;
        Ok(numbers
            .into_iter()
            .map(|number| number.checked_sub(1).map_or(MISSING, |total| total as f64))
            .collect())
    }
}
