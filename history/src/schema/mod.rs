//! The fields of an attempt, each declared once in `fields.rs`.
//!
//! That declaration gives the [`Attempt`] struct, the columns in which rows and blocks hold it, the way in which two
//! records of one attempt merge, the dimensions of reports and the columns of an export. `declare.rs` has the macro that
//! derives them. docs/history-code.md says how to add a field.

mod attempt;
mod declare;
pub mod export;
mod fields;
mod measured;
mod numbers;
mod rules;

pub(crate) use declare::Privacy;
pub use fields::{Attempt, EXPORT_COLUMNS, TEXT_FIELDS, TextField};
pub(crate) use fields::{COLUMNS, Col, NAMES};
pub use measured::Figures;
pub(crate) use numbers::{Numbers, source_code};
