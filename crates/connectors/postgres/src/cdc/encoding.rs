//! The log's text as UTF-8.
//!
//! The server converts it, but ends the stream at the first invalid value in any table. The stream then continues in
//! the database's own encoding, and only the values that are needed are converted.

use std::borrow::Cow;

use alluvion_core::{Class, Error, Result};
use alluvion_postgres_client::Client;

/// To a client with this encoding, the server sends text as it is stored.
pub const UNCONVERTED: &str = "SQL_ASCII";
pub const FIX_THE_VALUE: &str = "fix the value at the source, or exclude its column; the table is then copied again";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    OfDatabase,
}

impl Encoding {
    /// The encoding of a stream that the server does not convert.
    pub fn unconverted(client: &Client) -> Self {
        match client.parameter("server_encoding") {
            Some("UTF8" | UNCONVERTED) => Self::Utf8,
            _ => Self::OfDatabase,
        }
    }

    pub fn decode<'t>(self, text: &'t [u8], client: &mut Client) -> Result<Cow<'t, str>> {
        if self == Self::Utf8 || text.is_ascii() {
            return simdutf8::basic::from_utf8(text).map(Cow::Borrowed).map_err(|_| unreadable());
        }
        let sql = "SELECT convert_from(decode($1, 'hex'), getdatabaseencoding())";
        match client.values(sql, &[Some(&hex::encode(text))]) {
            Ok(values) => Ok(Cow::Owned(values.collect())),
            Err(error) if error.class == Class::System => Err(unreadable()),
            Err(error) => Err(error),
        }
    }
}

/// Whether the server has met a byte that is no character, or a character that Unicode lacks.
pub fn is_unconvertible(error: &Error) -> bool {
    matches!(error.server_code(), Some("22021" | "22P05"))
}

pub fn unreadable() -> Error {
    Error::data("the log has text that cannot be converted to UTF-8").hint(FIX_THE_VALUE)
}
