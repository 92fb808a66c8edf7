//! The two drivers of a source. `table` reads one table at a time, and `stream` takes many tables from one stream. A
//! stream is either a `log`, whose tables are copied first, or `open_ended`, which names its tables as it goes.

mod bridge;
pub mod lanes;
pub mod log;
pub mod open_ended;
pub mod reader;
pub mod stream;
pub mod table;
