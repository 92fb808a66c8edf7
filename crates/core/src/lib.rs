//! The vocabulary that the engine and the connectors share: tables, types, names, errors, and the
//! [`Source`] and [`Destination`] traits.

mod catalog;
mod config;
mod destination;
mod error;
mod runtime;
mod source;
pub mod text;
mod types;

pub use catalog::job::{Counts, Event, EventKind, Job, JobStamp, Rejected, Status, TableOutcome};
pub use catalog::{Catalog, CatalogTable, Column, STATE_SCHEMA, SharedCheckpoint, SyncState, TableName, TableState};
pub use config::keywords::keywords_of;
pub use config::lookback::Lookback;
pub use config::mask::{Mask, MaskKey, MaskRule, When};
pub use config::options::{ColumnOptions, Deletes, Drift, Extract, Mode, Nested, OnError, TableOptions};
pub use config::selection::{Selection, is_within};
pub use config::size::ByteSize;
pub use config::system::{Role, SystemColumns};
pub use config::table::{Range, RecordLimits, Table};
pub use config::wait::Wait;
pub use config::{added, mask};
pub use destination::capabilities::Capabilities;
pub use destination::comparison::{ColumnDifference, Compare, Comparison, Difference, DifferenceKind, RowValues};
pub use destination::{
    Adjustment, Applied, Batches, Destination, JobStore, Load, LoadPlan, OwnRows, Part, StoredColumn, StoredValues,
    Transaction,
};
pub use error::{Class, Context, Error, Result};
pub use runtime::retry::Retry;
pub use runtime::stall::{Activity, Silence};
pub use runtime::stop::Stop;
pub use source::block::{
    Block, Cells, Change, Form, JsonRecords, Records, Scalar, TypedColumn, TypedRows, is_null_marker,
};
pub use source::files::{AddedValue, Correction, Doubt, FilePass, FileReport, FromFile, LoadTime, Unread};
pub use source::log::{Log, LogOutput, LogRead, LogSetup, LogStatus, Notice, Outdated};
pub use source::lookup::{Lookup, StoredRows, TextRows};
pub use source::streams::{StreamOutput, StreamRead, Streams};
pub use source::tagged;
pub use source::{Extracted, Output, Position, Renamed, Reopened, Source, SourceTable, read_position};
pub use text::csv::write_csv_cell;
pub use types::declared::{ColumnType, Declared, Envelope};
pub use types::names::Naming;
pub use types::native::NativeType;
pub use types::profile::{Extent, Profile};
pub use types::{Element, Type};
pub use types::{names, numeral};
