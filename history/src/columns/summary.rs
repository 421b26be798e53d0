//! A block's totals for each user, account and so on. They stand in for its rows when all of it is in one period.
//!
//! They hold no time zone, hierarchy or price, so no change of configuration makes them stale. Each block lists the
//! summaries and totals that it was written with, and a report that needs another scans its rows.

use super::{Col, Cursor, MISSING, Quantity, VECTOR, is_known, least, most};
use crate::Result;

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

/// The totals that each summary has, with the id by which blocks know them. All are whole numbers.
///
/// Never reuse an id. If what a total counts changes, give it a new one, so that older blocks are scanned for it.
#[rustfmt::skip]
const TOTALS: [(u8, Fold, Quantity); 18] = {
    use {Fold::*, Quantity::*};
    [
        (0, Least, StartTime), (1, Most, Wait(true)), (2, Most, Runtime(true)),
        (3, Sum, Submitted), (4, Sum, Started), (5, Sum, Attempts), (6, Sum, Ended),
        (7, Sum, Succeeded(true)), (8, Sum, Succeeded(false)),
        (9, Sum, Wait(true)), (10, Sum, Wait(false)), (11, Sum, Runtime(true)), (12, Sum, Runtime(false)),
        (13, Sum, Wall), (14, Sum, Cpus), (15, Sum, MilliGpus), (16, Sum, Nodes), (17, Sum, MemoryMib),
    ]
};

/// Totals by column, quantity and code.
#[derive(Default)]
pub struct Summary([[Vec<f64>; TOTALS.len()]; SUMMED.len()]);

impl Summary {
    /// The id of that total, if summaries have it.
    pub fn total_id(fold: Fold, quantity: Quantity) -> Option<u8> {
        TOTALS
            .into_iter()
            .find_map(|(id, kept, of)| (kept == fold && of == quantity).then_some(id))
    }

    /// In the order in which [`Self::encode`] writes the totals.
    pub fn total_ids() -> Vec<u8> {
        TOTALS.iter().map(|&(id, ..)| id).collect()
    }

    /// `names` is the size so far of each column's dictionary.
    pub fn add(&mut self, cursor: &mut Cursor, names: [usize; SUMMED.len()]) -> Result<()> {
        let (mut values, len) = ([0.0; VECTOR], cursor.len);
        for (index, (_, fold, quantity)) in TOTALS.into_iter().enumerate() {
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

    /// A value for each of [`SUMMED`]. It has the totals one after another, each as its length in bytes and a list of
    /// numbers by code.
    pub fn encode(&self) -> impl Iterator<Item = Vec<u8>> {
        let number = |&total: &f64| {
            if is_known(total) {
                (total as u64).saturating_add(1)
            } else {
                0
            }
        };
        self.0.iter().map(move |totals| {
            let totals = totals.each_ref().map(|by_code| {
                let numbers: Vec<u64> = by_code.iter().map(number).collect();
                postcard::to_stdvec(&numbers).expect("plain data always serializes")
            });
            postcard::to_stdvec(&totals).expect("plain data always serializes")
        })
    }

    /// The total at that position in a block's list of them, by code.
    pub fn decode(mut bytes: &[u8], position: usize) -> Result<Vec<f64>> {
        for _ in 0..position {
            (_, bytes) = postcard::take_from_bytes::<&[u8]>(bytes)?;
        }
        let total: &[u8] = postcard::from_bytes(bytes)?;
        let numbers: Vec<u64> = postcard::from_bytes(total)?;
        Ok(numbers
            .into_iter()
            .map(|number| number.checked_sub(1).map_or(MISSING, |total| total as f64))
            .collect())
    }
}
