//! A source that gives all its tables in one stream of messages, with one state for them all, as a Singer tap does. A
//! table is known only once its part of the stream begins.

use crate::{Result, StreamOutput, Table};

pub trait Streams {
    /// Whether the state is kept in the destination. If not, whoever feeds the source keeps it, and the end of the
    /// messages does not show that they are complete.
    fn is_resumable(&self) -> bool;

    /// Gives all records and states. On an error, only what it has committed is kept.
    fn read_all(&self, read: &StreamRead<'_>, output: &mut dyn StreamOutput) -> Result<()>;
}

pub struct StreamRead<'a> {
    /// The tables that are known beforehand.
    pub tables: &'a [Table],
    /// As last committed.
    pub state: Option<&'a str>,
    /// The source tables that are to be read from their start, whatever the state says.
    pub anew: &'a [String],
    /// All tables are to be read from their start, also those that are not known yet.
    pub is_all_anew: bool,
}
