//! A destination for any SQL database: the one merge planner, and the states and jobs in the schema `_alluvion`.
//!
//! To add a database, implement [`Dialect`], which writes its SQL, and [`Connection`], which runs statements and loads
//! Arrow batches in bulk. No database has its own merge code.

mod columns;
mod commit;
mod database;
mod destination;
mod dialect;
mod driver;
mod edit;
mod finite;
pub mod plan;
mod state;
mod write_locks;

pub use destination::SqlDestination;
pub use dialect::{CommitProtocol, Dialect, Relation};
pub use driver::{
    Connection, Constraints, Counted, Driver, Editing, Inspection, JSON_METADATA_KEY, Kind, Row, left_open, number_in,
};
pub use edit::{Action, Edit, Sought};
pub use finite::finite;
