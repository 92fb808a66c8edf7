//! Statements whose parameters and results are text.

use std::io;

use alluvion_core::Result;
use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend::{self, BindError};

use crate::Client;
use crate::errors::{rolled_back, unexpected};
use crate::fields::Fields;
use crate::session::starts_with;
use crate::wire::tag;

pub type Row = Vec<Option<String>>;

/// A column of a statement's result.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Described {
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
}

impl Client {
    /// Runs any number of statements.
    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.execute(sql, &[]).map(drop)
    }

    /// Gives the number of rows changed.
    pub fn execute(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        self.run(sql, parameters, |_| Ok(()))
    }

    pub fn query(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.run(sql, parameters, |body| row(body).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    /// The values of a query of one column, without its nulls.
    pub fn values(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<impl Iterator<Item = String> + use<>> {
        Ok(self.query(sql, parameters)?.into_iter().flatten().flatten())
    }

    /// Runs one statement, and hands over its rows as they arrive. An error of `each` breaks the connection.
    pub fn stream(&mut self, sql: &str, mut each: impl FnMut(Row) -> Result<()>) -> Result<()> {
        self.request(sql, |output| write_with_parameters(sql, &[], output))?;
        self.outcome(|body| each(row(body)?)).map(drop)
    }

    /// The columns of one statement, which is not run.
    pub fn describe(&mut self, sql: &str) -> Result<Vec<Described>> {
        self.request(sql, |output| {
            frontend::parse("", sql, [], output)?;
            frontend::describe(b'S', "", output)?;
            frontend::sync(output);
            Ok(())
        })?;
        let mut described = Vec::new();
        self.until_ready(|tag, body| {
            if tag == tag::ROW_DESCRIPTION {
                described = columns(body)?;
            }
            Ok(())
        })?;
        Ok(described)
    }

    fn run(&mut self, sql: &str, parameters: &[Option<&str>], each: impl FnMut(&[u8]) -> Result<()>) -> Result<u64> {
        self.request(sql, |output| match parameters {
            // A replication connection takes only the simple protocol.
            [] => frontend::query(sql, output),
            _ => write_with_parameters(sql, parameters, output),
        })?;
        let outcome = self.outcome(each)?;
        // The server answers ROLLBACK to the COMMIT of a failed transaction, and does not count that as an error.
        if outcome == "ROLLBACK" && starts_with(sql, "COMMIT") && !sql.trim_end_matches([';', ' ']).contains(';') {
            return Err(rolled_back());
        }
        Ok(row_count(&outcome))
    }

    /// Reads to the end of a request for one value.
    pub(super) fn first_value(&mut self) -> Result<Option<String>> {
        let mut values = Row::new();
        self.outcome(|body| row(body).map(|row| values.extend(row)))?;
        Ok(values.into_iter().next().flatten())
    }

    /// Reads to the end of the request, and gives the server's word on its last statement, such as `INSERT 0 5`.
    pub(super) fn outcome(&mut self, mut each_row: impl FnMut(&[u8]) -> Result<()>) -> Result<String> {
        let mut outcome = String::new();
        self.until_ready(|tag, body| match tag {
            tag::DATA_ROW => each_row(body),
            tag::COMMAND_COMPLETE => Fields(body).text().map(|text| outcome = text),
            _ => Ok(()),
        })?;
        Ok(outcome)
    }
}

pub fn row_count(outcome: &str) -> u64 {
    outcome.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0)
}

fn write_with_parameters(sql: &str, parameters: &[Option<&str>], output: &mut BytesMut) -> io::Result<()> {
    write_statement(sql, parameters, output)?;
    frontend::sync(output);
    Ok(())
}

pub fn write_statement(sql: &str, parameters: &[Option<&str>], output: &mut BytesMut) -> io::Result<()> {
    let write_value = |value: &Option<&str>, output: &mut BytesMut| {
        output.extend_from_slice(value.unwrap_or_default().as_bytes());
        Ok(if value.is_some() { IsNull::No } else { IsNull::Yes })
    };
    frontend::parse("", sql, [], output)?;
    frontend::bind("", "", [], parameters, write_value, [], output).map_err(|error| match error {
        BindError::Conversion(error) => io::Error::other(error),
        BindError::Serialization(error) => error,
    })?;
    frontend::execute("", 0, output)
}

pub fn row(body: &[u8]) -> Result<Row> {
    let mut fields = Fields(body);
    let count = fields.u16()?;
    let cell = |_| {
        let Ok(length) = usize::try_from(fields.i32()?) else { return Ok(None) };
        let text = str::from_utf8(fields.bytes(length)?).map_err(|_| unexpected("text that is not UTF-8"))?;
        Ok(Some(text.to_owned()))
    };
    (0..count).map(cell).collect()
}

fn columns(body: &[u8]) -> Result<Vec<Described>> {
    let mut fields = Fields(body);
    let count = fields.u16()?;
    let column = |_| {
        let (name, _table, _position) = (fields.text()?, fields.u32()?, fields.u16()?);
        let (type_oid, _size, type_modifier, _format) = (fields.u32()?, fields.u16()?, fields.i32()?, fields.u16()?);
        Ok(Described { name, type_oid, type_modifier })
    };
    (0..count).map(column).collect()
}
