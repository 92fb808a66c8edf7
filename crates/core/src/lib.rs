//! The vocabulary that the engine and the connectors share: tables, types, names, errors, and the
//! [`Source`] and [`Destination`] traits.

mod block;
mod catalog;
mod comparison;
mod destination;
mod error;
mod job;
mod log;
mod lookback;
pub mod names;
mod native;
mod options;
mod profile;
mod size;
mod source;
mod stop;
mod system;
mod table;
mod types;

pub use block::{Block, Cells, Change, Form, JsonRecords, Records, Scalar, TypedColumn, TypedRows};
pub use catalog::{Catalog, CatalogTable, Column, Feed, Head, LogHead, TableName};
pub use comparison::{ColumnDifference, Compare, Comparison, Difference, DifferenceKind, RowValues};
pub use destination::{
    Adjustment, Applied, Batches, Destination, Journal, Limits, Load, LoadPlan, Part, StoredColumn, Transaction,
};
pub use error::{Class, Context, Error, Result};
pub use job::{Counts, Event, EventKind, Job, JobStamp, Rejected, Status, TableOutcome};
pub use log::{Log, LogOutput, LogRead, LogSetup, LogStatus, Notice, Outdated};
pub use lookback::Lookback;
pub use names::Naming;
pub use native::NativeType;
pub use options::{ColumnOptions, Deletes, Drift, Extract, Mode, Nested, OnError, TableOptions};
pub use profile::{Extent, Profile};
pub use size::ByteSize;
pub use source::{Extracted, Output, Position, Source, SourceTable};
pub use stop::Stop;
pub use system::{Role, SystemColumns};
pub use table::{RecordLimits, Selection, Table, is_within};
pub use types::{Element, Type};
