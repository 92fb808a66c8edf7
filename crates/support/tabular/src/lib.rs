//! Tables that are written for people, from a file or from an API.
//!
//! Bytes become [`Text`], which [`csv`] splits into rows. The [`grid`] finds the table in those, or in the rows of a sheet, and
//! gives its cells to a [`RowSink`].

pub mod csv;
pub mod grid;
mod names;
mod notes;
mod options;
mod sink;
mod text;

pub use names::Names;
pub use notes::Notes;
pub use options::{DateOrder, GridOptions, refuse_option, setting};
pub use sink::{RAISE_THE_LIMIT, RowSink};
pub use text::{Input, Text};
