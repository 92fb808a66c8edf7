//! The vocabulary that the engine and the connectors share: tables, types, names, errors, and the
//! [`Source`] and [`Destination`] traits.

pub mod added;
mod block;
mod catalog;
mod comparison;
mod csv;
mod declared;
mod destination;
mod error;
mod files;
mod job;
mod keywords;
mod limits;
mod log;
mod lookback;
mod lookup;
pub mod mask;
pub mod names;
mod native;
pub mod numeral;
mod options;
mod profile;
mod retry;
mod selection;
mod size;
mod source;
mod stall;
mod stop;
mod streams;
mod system;
mod table;
pub mod tagged;
pub mod text;
mod types;
mod wait;

pub use block::{Block, Cells, Change, Form, JsonRecords, Records, Scalar, TypedColumn, TypedRows, is_null_marker};
pub use catalog::{Catalog, CatalogTable, Column, Feed, Head, LogHead, TableName};
pub use comparison::{ColumnDifference, Compare, Comparison, Difference, DifferenceKind, RowValues};
pub use csv::write_csv_cell;
pub use declared::{ColumnType, Declared, Envelope};
pub use destination::{
    Adjustment, Applied, Batches, Destination, Journal, Load, LoadPlan, OwnRows, Part, StoredColumn, StoredValues,
    Transaction,
};
pub use error::{Class, Context, Error, Result};
pub use files::{AddedValue, Correction, Doubt, FilePass, FileReport, FromFile, LoadTime, Unread};
pub use job::{Counts, Event, EventKind, Job, JobStamp, Rejected, Status, TableOutcome};
pub use keywords::keywords_of;
pub use limits::Limits;
pub use log::{Log, LogOutput, LogRead, LogSetup, LogStatus, Notice, Outdated};
pub use lookback::Lookback;
pub use lookup::{Lookup, StoredRows, TextRows};
pub use mask::{Mask, MaskKey, MaskRule, When};
pub use names::Naming;
pub use native::NativeType;
pub use options::{ColumnOptions, Deletes, Drift, Extract, Mode, Nested, OnError, TableOptions};
pub use profile::{Extent, Profile};
pub use retry::Retry;
pub use selection::{Selection, is_within};
pub use size::ByteSize;
pub use source::{Extracted, Output, Position, Renamed, Reopened, Source, SourceTable, read_position};
pub use stall::{Activity, Silence};
pub use stop::Stop;
pub use streams::{StreamOutput, StreamRead, Streams};
pub use system::{Role, SystemColumns};
pub use table::{Range, RecordLimits, Table};
pub use types::{Element, Type};
pub use wait::Wait;
