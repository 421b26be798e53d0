//! The keys under which a block's contents are stored. They are made of column ids, so no new column changes them.

use super::Col;
use crate::store::Space;

/// One value in the store.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// A column's packed values.
    Values(Col),
    /// The names that a text column's codes stand for.
    Dictionary(Col),
    /// The block's totals for each of a text column's codes.
    Summary(Col),
}

/// The ids of the text columns that format 1 had. It numbered their dictionaries from [`FIRST_DICTIONARY`].
const FIRST_TEXT_COLUMNS: std::ops::Range<u8> = 0..15;
const FIRST_DICTIONARY: u8 = 47;

/// The ids of the columns that format 1 had summaries for. It numbered those from [`FIRST_SUMMARY`], in this order.
pub const FIRST_SUMMED_COLUMNS: [u8; 5] = [11, 7, 3, 4, 1];
const FIRST_SUMMARY: u8 = 62;

// No column may have the number of one of those dictionaries or summaries.
const _: () = {
    let mut number = FIRST_DICTIONARY;
    while number < FIRST_SUMMARY + FIRST_SUMMED_COLUMNS.len() as u8 {
        assert!(Col::with_id(number).is_none(), "ids 47 to 66 are reserved");
        number += 1;
    }
};

impl Part {
    /// The block's number and the column's id, and then a letter for a dictionary or a summary.
    ///
    /// The dictionaries and summaries that format 1 had keep the numbers that it gave them, so its blocks never move.
    pub fn key(self, block: u64) -> Vec<u8> {
        let (number, letter) = match self {
            Self::Values(col) => (col.id(), None),
            Self::Dictionary(col) if FIRST_TEXT_COLUMNS.contains(&col.id()) => {
                (FIRST_DICTIONARY + col.id(), None)
            }
            Self::Dictionary(col) => (col.id(), Some(b'd')),
            Self::Summary(col) => {
                match FIRST_SUMMED_COLUMNS.iter().position(|&id| id == col.id()) {
                    Some(position) => (FIRST_SUMMARY + position as u8, None),
                    None => (col.id(), Some(b's')),
                }
            }
        };
        let mut key = Space::Parts.key(&[block << 8 | u64::from(number)]);
        key.extend(letter);
        key
    }
}
