//! Attempts as numbers: rows in memory, and compressed columns in the store.

mod batch;
mod block;
mod cursor;
mod dictionary;
mod packing;
mod parts;
mod quantity;
mod row;
pub(crate) mod simd;
mod summary;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub(crate) use block::{BLOCK_ROWS, Block, Reader};
pub(crate) use cursor::{Buffers, Cursor, VECTOR};
pub(crate) use dictionary::{Dictionary, Names};
pub(crate) use packing::CHUNK;
pub(crate) use parts::FIRST_SUMMED_COLUMNS;
pub(crate) use quantity::{MISSING, Quantity, is_known, least, most};
pub(crate) use row::{Row, flag};
pub(crate) use summary::{Fold, SUMMED, Summary};

pub(crate) use crate::schema::{COLUMNS, Col, NAMES, source_code};
