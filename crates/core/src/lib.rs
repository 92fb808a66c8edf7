//! The vocabulary that the engine and the connectors share. Each word means one thing.
//!
//! | Word | Meaning |
//! |---|---|
//! | sync | one source, one destination, and the tables that go from the one to the other |
//! | [`Job`] | one run of a sync |
//! | [`SourceFactory`], [`DestinationFactory`] | a connector's row in the registry: its names, its keys, and how to read its config |
//! | [`SourceTable`] | what a source knows of one of its tables |
//! | [`Table`] | that table with the user's [`Settings`], and every default filled in |
//! | [`Extract`] | how it is read: in full, incrementally from a position, or from a change [`Log`] (CDC) |
//! | [`Mode`] | how it is written: appended, replaced, merged by key, or kept as a history of versions |
//! | [`Block`] | some records as the source has them, which it pushes into an [`Output`] |
//! | shred | to turn nested records into the flat rows of a *root* table and its *child* tables |
//! | load | the rows of one root and its children that commit together. A [`LoadPlan`] describes it, and it comes in [`Part`]s |
//! | sweep | to delete the stored rows that a complete extract lacks. The *mass-delete guard* refuses a sweep of most rows |
//! | [`Tenant`] | the constant columns that mark one sync's *share* of a table's rows |
//! | [`Position`] | where a source continues next time. Only that source reads it |
//! | [`Catalog`] | the tables and columns that a root has in the destination |
//! | [`TableState`] | a root's catalog, and a [`SyncState`] with a position for each sync that loads it. It commits with the rows |
//! | [`SharedCheckpoint`] | the position of a log or a tap, which several tables share |
//! | [`Capabilities`] | what a [`Destination`] can do |
//! | preflight | the checks before a table is read: whose it is, and whether its settings fit what is stored |
//! | [`Error`] | a failure, with its [`Class`], code, place, table, cause and hint as fields |

mod catalog;
mod config;
mod destination;
mod error;
mod mutex;
mod runtime;
mod source;
pub mod text;
mod types;

pub use catalog::digests::{Census, Digests, Layer};
pub use catalog::job::{
    Attempt, Counts, Event, EventKind, Job, JobError, JobScope, JobStamp, Rejected, Status, TableOutcome, Trigger,
};
pub use catalog::state::{Position, SharedCheckpoint, SyncState, TableState};
pub use catalog::{Catalog, CatalogTable, Column};
pub use config::address::{Location, ORDER_HINT, has_extension, has_scheme, path_with_options, read_path, scheme_of};
pub use config::keys::Keys;
pub use config::lookback::Lookback;
pub use config::mask::{Mask, MaskKey, MaskRule, When};
pub use config::node::{Content, Entries, Node};
pub use config::options::{ColumnOptions, Deletes, Drift, Extract, Mode, Nested, OnError, TableOptions, Unchanged};
pub use config::partition::{Partition, Partitioning, Transform};
pub use config::range::Range;
pub use config::secret::Secret;
pub use config::selection::{Selection, is_within};
pub use config::server::{Keywords, ServerSyntax, keywords_of};
pub use config::settings::{Settings, Tables};
pub use config::size::ByteSize;
pub use config::source_table::{Completeness, Increments, SourceTable};
pub use config::suggest::{suggest, unknown};
pub use config::system::{Role, SystemColumns};
pub use config::table::{RecordLimits, Table, refuse};
pub use config::tenant::Tenant;
pub use config::wait::Wait;
pub use config::{added, mask, placeholders};
pub use destination::capabilities::{Capabilities, CommitScope, RowAccess};
pub use destination::comparison::{ColumnDifference, Compare, Comparison, Difference, DifferenceKind, RowValues};
pub use destination::factory::{Access, DestinationConfig, DestinationFactory, Helper, OpenOptions};
pub use destination::history::{RecordsPerKey, Versioning};
pub use destination::load::{
    Adjustment, Applied, Batches, Commit, JobEntries, LoadPlan, Loads, NewestWins, OwnRows, Part, Sink, StoredBatches,
    weight,
};
pub use destination::query::{CellKind, QueryOutput};
pub use destination::state::{JobStore, StateStore};
pub use destination::stored::{StoredColumn, StoredTables, StoredValues};
pub use destination::{Destination, Opener, TableWriter};
pub use error::{Class, Code, Context, Error, ErrorDetails, Line, Place, Result};
pub use mutex::locked;
pub use runtime::files::replace_file;
pub use runtime::process;
pub use runtime::retry::Retry;
pub use runtime::stall::{Activity, Silence};
pub use runtime::stop::Stop;
pub use runtime::trace::{PROGRAM_LOG, trace_sql};
pub use runtime::waiting::{Waiting, tell_pause};
pub use source::block::{
    Block, Cells, Change, Form, JsonRecords, Records, Scalar, TypedColumn, TypedRows, is_null_marker,
};
pub use source::factory::{Delivery, Listing, OpenSource, SourceConfig, SourceFactory};
pub use source::files::{AddedValue, Correction, Doubt, FilePass, FileReport, FromFile, LoadTime, Unread};
pub use source::log::{Log, LogRead, LogSetup, LogStatus, Logged, MISSED_VERSIONS, Outdated};
pub use source::lookup::{Lookup, StoredRows, TextRows};
pub use source::stream_output::{CommitOf, Opened, StreamOutput, StreamRead, Streams, TableId};
pub use source::tagged::Strings;
pub use source::{Extracted, Output, Renamed, Reopened, Source, read_position};
pub use text::quoting::{quote_name, quote_text, write_csv_cell};
pub use text::secrets;
pub use types::declared::{ColumnType, Declared, Envelope};
pub use types::names::Naming;
pub use types::native::NativeType;
pub use types::profile::{Extent, Profile};
pub use types::table_name::{STATE_SCHEMA, TableName};
pub use types::{Element, Type, names, numeral};
