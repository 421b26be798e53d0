//! Job history as compressed columns, and the reports over it.
//!
//! The crate does no I/O and keeps no state: every function is handed a [`Store`] or a view of one.

mod arrays;
mod columns;
mod error;
pub mod format1;
pub mod gpu_types;
mod job_id;
mod ledger;
pub mod model;
mod period;
mod prices;
mod records;
mod report;
pub mod sacct;
mod schema;
pub mod site;
pub mod state;
mod store;
pub mod synthetic;
mod write;

pub use arrays::OpenAttempts;
pub use columns::Batch;
pub use error::{Error, Invalid, Result};
pub use job_id::{JobId, JobNumbers, Numbered};
pub use ledger::Ledger;
pub use model::{Condition, Ending, Interval, Source, Used, Waited};
pub use period::{Period, Unit};
pub use prices::describe_ties;
pub use report::{
    Access, Filter, History, Line, MEASURES, Measure, ORDERS, Page, Query, Report, dimensions,
    is_field,
};
pub use schema::{Attempt, EXPORT_COLUMNS, export};
pub use site::Site;
pub use store::{Changes, MemoryStore, Read, Store, Value, Visit, is_bulk};
pub use write::{
    Add, CarryOver, Import, LiveClusters, Outcome, Renaming, SEAL_FROM, Undone, add,
    attempts_numbered, begin_import, ended_array_entry, expire, file_under_live, imports,
    is_from_controller, match_clusters, name_after_live, name_after_stored, recent_entry,
    remove_from_nodes, seal, stored_clusters, undo, unnamed,
};
