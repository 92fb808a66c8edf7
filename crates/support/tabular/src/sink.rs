//! Where the records of one file, or of one response, go.

use alluvion_core::{Error, Records, Rejected, Result, Stop, Table};

use crate::grid::TableEvidence;

/// The hint for a record that is only large.
pub const RAISE_THE_LIMIT: &str = "raise `max_record_size` if the record really is that large";

/// A record's `number` is that of its line or row.
pub trait RowSink<'t> {
    fn table(&self) -> &'t Table;

    fn stop(&self) -> &Stop;

    /// What the table's earlier files have shown. This one adds to it.
    fn evidence(&mut self) -> &mut TableEvidence;

    /// What messages call the file.
    fn shown(&self) -> &str;

    fn place(&self, number: u64) -> String;

    /// The columns that the sink adds to say where each record is from. With any, no block may skip a record.
    fn source_columns(&self) -> &'static [&'static str] {
        &[]
    }

    /// Counts a record. Returns its number in the file, from 1, and whether it is new.
    fn count_record(&mut self) -> (u64, bool);

    /// Uncounts the last record, because the file ended in the middle of it.
    fn cut_off(&mut self) {}

    /// The last record is plainly unfinished, and not just bad: more records may be missing.
    fn unfinished(&mut self, number: u64);

    /// `first_record` is the place of the block's first record.
    fn block(&mut self, records: Records, first_record: u64) -> Result<()>;

    fn reject(&mut self, record: Rejected, hint: &str) -> Result<()>;

    /// A message on the file, or on one record. Files with the same `topic` share one.
    fn note(&mut self, topic: &str, number: Option<u64>, message: String);

    /// A column has a cell with two readings, which is given as text.
    fn stays_text(&mut self, _column: &str) {}

    /// Counts rows that are no data. `what` follows "left out 3 rows".
    fn left_out(&mut self, what: &str, number: u64, rows: u64);

    /// An error in the data.
    fn fault(&self, number: u64, message: &str, hint: &str) -> Error {
        Error::data(message).hint(hint).within(self.place(number))
    }

    fn max_record_size(&self) -> usize {
        self.table().limits.max_record_size.as_usize()
    }

    fn bad_record(&mut self, number: u64, reason: String, content: Option<String>, hint: &str) -> Result<()> {
        self.reject(Rejected { place: self.place(number), reason, content }, hint)
    }

    fn too_large(&mut self, number: u64, hint: &str) -> Result<()> {
        let reason = format!("the record is larger than `max_record_size` ({})", self.table().limits.max_record_size);
        self.bad_record(number, reason, None, hint)
    }
}
