//! A place in the log between two transactions. Stored in the destination, so its format must stay readable.

use std::fmt;

use alluvion_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::gtid::{Gtid, Gtids};
use crate::client::{Row, Session, quote_text};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    /// The server that has written `file`.
    pub server: String,
    pub file: String,
    pub offset: u64,
    /// The transactions before this point, by which any server with the same history can find it.
    pub gtids: Option<Gtids>,
}

impl Point {
    fn order(&self) -> (u64, u64) {
        (self.file.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or(0), self.offset)
    }

    /// Meaningful only for points of the same server.
    pub fn is_before(&self, other: &Self) -> bool {
        self.order() < other.order()
    }

    /// Whether the transaction that starts at `start` lies before this.
    pub fn follows(&self, start: &Self, gtid: Option<Gtid>) -> bool {
        match (gtid.zip(self.gtids.as_ref()), self.server == start.server) {
            // MySQL's position may be ahead of its commits, and MariaDB's numbers may be out of order.
            (Some((gtid @ Gtid::MySql { .. }, gtids)), _) | (Some((gtid, gtids)), false) => gtids.contains(gtid),
            (_, is_same_server) => is_same_server && start.is_before(self),
        }
    }

    /// Like [`Self::follows`], but also for a transaction that was logged here and not yet committed.
    pub fn may_follow(&self, start: &Self, gtid: Option<Gtid>) -> bool {
        self.follows(start, gtid) || (self.server == start.server && start.is_before(self))
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

/// The file, the offset, the two filters of databases, and MySQL's GTIDs. None if the user lacks the right.
pub fn status_row(session: &mut Session) -> Result<Option<Row>> {
    Ok(session.rows_of_either("SHOW MASTER STATUS", "SHOW BINARY LOG STATUS")?.map(|rows| rows.concat()))
}

/// The log's present end. Pass it through [`exact`] before starting a read from it.
pub fn end(session: &mut Session) -> Result<Point> {
    let status = status_row(session)?.unwrap_or_default();
    let [Some(file), Some(offset), rest @ ..] = status.as_slice() else {
        let error = Error::system("the source does not show its binary log");
        return Err(error.hint("`alluvion check` says what is missing"));
    };
    // MariaDB's GTIDs are read after the position, and so may be ahead of it.
    let gtids = match session.is_mariadb {
        true => session.optional("SELECT @@gtid_binlog_pos")?,
        false => (session.value("SELECT @@gtid_mode")? == "ON").then(|| rest.get(2).cloned().flatten()).flatten(),
    };
    let (file, offset) = (file.clone(), offset.parse().unwrap_or(0));
    Ok(Point { server: session.identity.clone(), file, offset, gtids: gtids.and_then(|text| Gtids::parse(&text)) })
}

/// Gives the point exactly the GTIDs that precede it. MariaDB scans the log file to find them.
pub fn exact(point: Point, session: &mut Session) -> Result<Point> {
    if !session.is_mariadb {
        return Ok(point);
    }
    let sql = format!("SELECT BINLOG_GTID_POS({}, {})", quote_text(&point.file), point.offset);
    Ok(Point { gtids: session.optional(&sql)?.and_then(|text| Gtids::parse(&text)), ..point })
}

/// Each file that the server still has, with its size.
pub fn files(session: &mut Session) -> Result<Vec<(String, u64)>> {
    Ok(session.rows("SHOW BINARY LOGS")?.into_iter().filter_map(name_and_number).collect())
}

pub fn name_and_number(row: Row) -> Option<(String, u64)> {
    Some((row.first()?.clone()?, row.get(1)?.as_ref()?.parse().ok()?))
}
