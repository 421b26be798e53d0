//! Attempts as numbers: rows in memory, and compressed columns in the store.

mod batch;
mod block;
mod cursor;
mod dictionary;
mod packing;
mod quantity;
mod row;
pub(crate) mod simd;
mod summary;

pub use batch::Batch;
pub(crate) use block::{BLOCK_ROWS, Block, Reader};
pub(crate) use cursor::{Buffers, Cursor, VECTOR};
pub(crate) use dictionary::{Dictionary, Names};
pub(crate) use packing::CHUNK;
pub(crate) use quantity::{MISSING, Quantity, is_known, least, most};
pub(crate) use row::{COLUMNS, Col, Row, flag, source_code};
pub(crate) use summary::{Fold, SUMMED, Summary};
