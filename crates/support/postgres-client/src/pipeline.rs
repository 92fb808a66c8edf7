//! Several statements in one round trip.
//!
//! The server runs them in order, and skips all that follow one that fails, a `COMMIT` or `ROLLBACK` too. Outside a
//! transaction, they are one transaction.

use std::io;

use alluvion_core::{Error, Result, trace_sql};
use bytes::BytesMut;
use postgres_protocol::message::frontend;

use crate::errors::{refused, rolled_back, unexpected, unexpected_tag, unsendable};
use crate::fields::Fields;
use crate::session::{ends_transaction, starts_with};
use crate::statement::{row, row_count, write_statement};
use crate::wire::tag;
use crate::{Client, Row};

/// One statement, and never several with semicolons between them.
#[derive(Debug, Clone, Copy)]
pub struct Statement<'a> {
    pub sql: &'a str,
    pub parameters: &'a [Option<&'a str>],
}

impl<'a> Statement<'a> {
    pub fn new(sql: &'a str, parameters: &'a [Option<&'a str>]) -> Self {
        Self { sql, parameters }
    }

    pub fn plain(sql: &'a str) -> Self {
        Self { sql, parameters: &[] }
    }
}

/// What one statement gave.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Answer {
    pub rows: Vec<Row>,
    /// The rows that it changed, copied or gave.
    pub count: u64,
}

#[derive(Debug, Clone)]
pub struct Failed {
    /// The answers before the statement that failed, so their count is its index. If the connection was lost, later
    /// statements may have run too.
    pub answers: Vec<Answer>,
    pub error: Error,
}

impl From<Failed> for Error {
    fn from(failed: Failed) -> Self {
        failed.error
    }
}

impl Client {
    /// Gives an answer for each statement.
    pub fn pipeline(&mut self, statements: &[Statement<'_>]) -> Result<Vec<Answer>, Failed> {
        if statements.is_empty() {
            return Ok(Vec::new());
        }
        let mut flight = Flight::default();
        let ended = flight.send(self, statements, true).and_then(|()| flight.until_ready(self));
        flight.end(ended)
    }
}

/// Statements that have been sent, and their answers so far.
#[derive(Debug, Default)]
pub(super) struct Flight {
    answers: Vec<Answer>,
    rows: Vec<Row>,
    sent: Vec<Sent>,
    began_after_stop: bool,
}

#[derive(Debug)]
struct Sent {
    ends_transaction: bool,
    is_commit: bool,
}

impl Flight {
    /// Unless these are the last, the request stays open for [`Self::send_rest`].
    pub fn send(&mut self, client: &mut Client, statements: &[Statement<'_>], are_last: bool) -> Result<()> {
        let Some((first, others)) = statements.split_first() else { return Ok(()) };
        self.began_after_stop = client.stop.is_requested();
        client.prepare_request(first.sql, |output| self.write(statements, are_last, output))?;
        others.iter().for_each(|statement| trace_sql("Postgres", '"', statement.sql));
        client.owes_sync = !are_last;
        client.flush()
    }

    pub fn send_rest(&mut self, client: &mut Client, statements: &[Statement<'_>]) -> Result<()> {
        let written = self.write(statements, true, &mut client.wire.output);
        written.map_err(|error| client.abort(unsendable(error)))?;
        statements.iter().for_each(|statement| trace_sql("Postgres", '"', statement.sql));
        client.owes_sync = false;
        client.flush()
    }

    fn write(&mut self, statements: &[Statement<'_>], are_last: bool, output: &mut BytesMut) -> io::Result<()> {
        for Statement { sql, parameters } in statements {
            let sent = Sent { ends_transaction: ends_transaction(sql), is_commit: starts_with(sql, "COMMIT") };
            // A stop cancels any statement except one that ends a transaction, so we must hear when the server reaches
            // one and leaves it.
            if self.sent.last().is_some_and(|last| last.ends_transaction || sent.ends_transaction) {
                frontend::flush(output);
            }
            write_statement(sql, parameters, output)?;
            self.sent.push(sent);
        }
        if are_last {
            frontend::sync(output);
        }
        Ok(())
    }

    pub fn answered(&self) -> usize {
        self.answers.len()
    }

    /// Takes in a message that does not start a COPY. An error breaks the connection.
    pub fn take(&mut self, client: &mut Client, tag: u8) -> Result<()> {
        let taken = match tag {
            tag::DATA_ROW => row(client.wire.body()).map(|row| self.rows.push(row)),
            tag::COMMAND_COMPLETE => Fields(client.wire.body()).text().and_then(|word| self.complete(client, &word)),
            tag::EMPTY_QUERY => self.complete(client, ""),
            tag::PARSE_COMPLETE | tag::BIND_COMPLETE => Ok(()),
            tag::COPY_IN | tag::COPY_OUT | tag::COPY_BOTH => Err(refused("COPY cannot be used as a query")),
            other => Err(unexpected_tag(other)),
        };
        taken.map_err(|error| client.abort(error))
    }

    fn complete(&mut self, client: &mut Client, word: &str) -> Result<()> {
        // The server answers ROLLBACK to the COMMIT of a failed transaction, and does not count that as an error.
        if word == "ROLLBACK" && self.sent.get(self.answered()).is_some_and(|sent| sent.is_commit) {
            return Err(rolled_back());
        }
        self.answers.push(Answer { rows: std::mem::take(&mut self.rows), count: row_count(word) });
        if let Some(next) = self.sent.get(self.answered()) {
            client.is_stoppable = !self.began_after_stop && !next.ends_transaction;
        }
        Ok(())
    }

    /// Reads up to the message `wanted` of the statement at `place`. False if the request ends without it.
    pub fn until(&mut self, client: &mut Client, place: usize, wanted: u8) -> Result<bool> {
        loop {
            match client.next()? {
                tag if tag == wanted && self.answered() == place => return Ok(true),
                tag::READY => return Ok(false),
                tag => self.take(client, tag)?,
            }
        }
    }

    pub fn until_ready(&mut self, client: &mut Client) -> Result<()> {
        match self.until(client, self.sent.len(), tag::READY)? {
            true => Ok(()),
            false => Err(client.abort(unexpected("too few or too many answers"))),
        }
    }

    pub fn end(mut self, ended: Result<()>) -> Result<Vec<Answer>, Failed> {
        let Err(error) = ended else { return Ok(self.answers) };
        // A failure after the last statement, as from a deferred constraint, is attributed to that statement.
        self.answers.truncate(self.sent.len().saturating_sub(1));
        Err(Failed { answers: self.answers, error })
    }
}
