//! The vocabulary that the engine and the connectors share: tables, types, names, errors, and the
//! [`Source`] and [`Destination`] traits.

mod block;
mod catalog;
mod destination;
mod error;
mod job;
pub mod names;
mod options;
mod profile;
mod size;
mod source;
mod stop;
mod system;
mod table;
mod types;

pub use block::{Block, Cells, Form, JsonRecords, Records, Scalar};
pub use catalog::{Catalog, CatalogTable, Column, Feed, Head, TableName};
pub use destination::{Applied, Destination, Journal, Limits, Load, LoadPlan, Part, StoredColumn};
pub use error::{Class, Context, Error, Result};
pub use job::{Counts, Event, EventKind, Job, JobStamp, Rejected, Status, TableOutcome};
pub use names::Naming;
pub use options::{ColumnOptions, Deletes, Drift, Extract, Mode, Nested, OnError, TableOptions};
pub use profile::{Extent, Profile};
pub use size::ByteSize;
pub use source::{Extracted, Output, Position, Source, SourceTable};
pub use stop::Stop;
pub use system::{Role, SystemColumns};
pub use table::{RecordLimits, Selection, Table, is_within};
pub use types::Type;
