//! The server's errors and the network's, classified.

use std::io::{self, ErrorKind};

use alluvion_core::{Class, Code, Error, Result};

use crate::fields::Fields;
use crate::tls;

pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub const LOCK_NOT_AVAILABLE: &str = "55P03";

#[derive(Default)]
pub struct ServerError {
    pub code: String,
    /// The server closes the connection after this error.
    pub is_fatal: bool,
    message: String,
    detail: Option<String>,
    context: Option<String>,
    hint: Option<String>,
}

impl ServerError {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let (mut error, mut fields) = (Self::default(), Fields(body));
        while let [kind @ 1..=u8::MAX] = fields.array()? {
            let text = fields.text()?;
            match kind {
                b'S' | b'V' => error.is_fatal |= matches!(text.as_str(), "FATAL" | "PANIC"),
                b'C' => error.code = text,
                b'M' => error.message = text,
                b'D' => error.detail = Some(text),
                b'W' => error.context = Some(text),
                b'H' => error.hint = Some(text),
                _ => {}
            }
        }
        Ok(error)
    }

    pub fn classify(&self) -> Error {
        let code = self.code.as_str();
        let passes =
            code.starts_with("08") || matches!(code, "57P01" | "57P02" | "57P03" | "53300" | "40001" | "40P01");
        let mut message = self.message.clone();
        // Leave out the detail and context of bad values and broken constraints, because they quote the row.
        if !code.starts_with("22") && !code.starts_with("23") {
            for more in [&self.detail, &self.context].into_iter().flatten() {
                message = format!("{message} ({})", more.replace('\n', "; "));
            }
        }
        let mut error = Error::new(if passes { Class::Transient } else { Class::System }, message);
        error.hint = self.hint.clone().or_else(|| self.advice().map(str::to_owned));
        error.within("Postgres").with_code(Code::Server(self.code.clone()))
    }

    fn advice(&self) -> Option<&'static str> {
        match self.code.as_str() {
            "3D000" => Some("check the database's name in the URL, or make it with CREATE DATABASE"),
            "28000" if self.message.contains("pg_hba.conf") => {
                Some("the server's pg_hba.conf must allow this address, user and database; it may ask for TLS")
            }
            "28000" => Some("check the user, and the client certificate (sslcert, sslkey) if the server wants one"),
            "53300" => Some("close other connections, or raise the limit on the server"),
            _ => None,
        }
    }
}

pub fn transient(problem: impl std::fmt::Display) -> Error {
    Error::transient(problem.to_string()).within("Postgres")
}

pub fn refused(problem: impl std::fmt::Display) -> Error {
    Error::system(problem.to_string()).within("Postgres")
}

pub fn rolled_back() -> Error {
    refused("the transaction was rolled back, because a statement in it had failed")
}

pub fn unexpected(what: &str) -> Error {
    refused(format!("the server sent {what}")).hint("check that the host and the port are those of a Postgres server")
}

pub fn unexpected_tag(tag: u8) -> Error {
    unexpected(&format!("an unexpected message of type '{}'", tag.escape_ascii()))
}

pub fn unsendable(error: io::Error) -> Error {
    Error::data(format!("cannot be sent to Postgres: {error}"))
}

pub fn lost(error: io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(cause) => tls::explain(cause),
        None if error.kind() == ErrorKind::UnexpectedEof => transient("the server closed the connection"),
        None => transient(format!("the connection was lost: {error}")),
    }
}
