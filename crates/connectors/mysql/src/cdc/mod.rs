//! The binary log. With the servers' default settings it has neither the names of columns nor all of their types. So
//! each table's position holds its columns as of a [`Point`], and those are valid until the log has a statement that
//! alters the table.

mod alter;
mod bytes;
mod cascade;
mod changes;
mod copy;
mod events;
mod filter;
mod gtid;
mod history;
mod images;
mod indirect;
mod json;
mod obstacles;
mod point;
mod reader;
mod renames;
mod snapshot;
mod statement;
mod stream;
mod strings;
mod tokens;
mod values;
mod xa;

use alluvion_core::{
    Error, Log, LogRead, LogSetup, LogStatus, Outdated, Position, Result, StreamOutput, Table, locked,
};
use alluvion_source_kit::{START_ANEW, foreign_log, refuse_all, stored};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::copy::{Copy, Reached};
pub use self::filter::Filter;
pub use self::point::{Point, end, status_row};
pub use self::reader::Reader;
pub use self::renames::renamed_columns;
pub use self::stream::End;
use crate::client::Session;
use crate::{MySqlSource, check};

/// The log's position.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct LogPosition {
    /// Every transaction before this is in the destination.
    #[serde(flatten)]
    point: Point,
    /// When the point's file was created, which tells it from a file of the same name after a restore or a reset.
    born: u32,
    as_of: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "xa::Prepared::is_empty")]
    prepared: xa::Prepared,
}

impl LogPosition {
    fn read(position: &Position) -> Result<Self> {
        Self::deserialize(position).map_err(|_| foreign_log("MySQL"))
    }

    /// Starts at `point`, or else at the log's end.
    fn new(point: Option<Point>, session: &mut Session) -> Result<Self> {
        let point = point::exact(point.map_or_else(|| end(session), Ok)?, session)?;
        let born = Reader::birth_of(&session.config, &point.file)?;
        Ok(Self { point, born, as_of: None, prepared: Default::default() })
    }

    /// Fails unless the server still has every change after the position. Returns their size in bytes, if known.
    fn check(&self, session: &mut Session) -> Result<Option<u64>> {
        let (end, files, point) = (end(session)?, point::files(session)?, &self.point);
        let own = files.iter().position(|(file, _)| *file == point.file).filter(|_| point.server == end.server);
        let gtids = point.gtids.as_ref().zip(end.gtids.as_ref());
        let lacks_synced = gtids.is_some_and(|(own, all)| !all.includes(own));
        let cause = match own {
            Some(at)
                if files[at].1 < point.offset
                    || Reader::birth_of(&session.config, &point.file)? != self.born
                    || lacks_synced =>
            {
                format!(
                    "the source's {} is another file than the one last read: the server has been restored or replaced",
                    point.file
                )
            }
            Some(at) => return Ok(Some(files[at..].iter().map(|(_, size)| size).sum::<u64>() - point.offset)),
            None if point.server != end.server && gtids.is_none_or(|(own, _)| own.is_empty()) => {
                "the source is another server than the one last synced, and there are no GTIDs to go by".to_owned()
            }
            None if point.server == end.server && end.is_before(point) => {
                format!("the source's log ends at {end}: it has been restored or reset")
            }
            None if lacks_synced => {
                "the source lacks transactions that have been synced: it has been restored or replaced".to_owned()
            }
            None if gtids.is_none() => format!("the source has purged {}", point.file),
            // The server itself refuses GTIDs that it has purged.
            None => return Reader::start(&session.config, point)?.next().map(|_| None),
        };
        Err(Error::conflict(format!("{cause}, so the changes after {point} cannot be read")).hint(START_ANEW))
    }
}

impl Log for MySqlSource {
    fn obstacles(&self, tables: &[&Table]) -> Result<Vec<Option<String>>> {
        let relations = &self.server()?.relations;
        self.with(|session| obstacles::all(session, relations, tables))
    }

    fn prepare(&self, setup: &LogSetup<'_>, _: &mut dyn FnMut(String)) -> Result<Position> {
        self.with(|session| {
            refuse_all(check::of_log(session)?)?;
            let kept = setup.position.filter(|_| !setup.may_start_anew).map(LogPosition::read).transpose()?;
            kept.iter().try_for_each(|log_position| log_position.check(session).map(drop))?;
            let start = kept.as_ref().map(|log_position| &log_position.point);
            let handovers = history::handovers(session, setup.taken_over, start)?;
            let earliest = handovers.values().flatten().reduce(|a, b| if b.is_before(a) { b } else { a }).cloned();
            *locked(&self.handovers) = handovers;
            Ok(stored(&kept.map_or_else(|| LogPosition::new(earliest, session), Ok)?))
        })
    }

    fn stream(&self, read: &LogRead<'_>, output: &mut dyn StreamOutput) -> Result<Vec<Outdated>> {
        self.with(|session| {
            let log_position = LogPosition::read(read.position)?;
            log_position.check(session)?;
            if read.until.is_some() {
                return stream::run(session, log_position, &mut None, read, output);
            }
            let mut reached = locked(&self.reached);
            stream::run(session, log_position, &mut reached, read, output)
        })
    }

    fn status(&self, position: &Position) -> Result<LogStatus> {
        let log_position = LogPosition::read(position)?;
        let lag_bytes = self.with(|session| log_position.check(session))?;
        Ok(LogStatus {
            kind: "position",
            name: log_position.point.to_string(),
            is_active: None,
            lag_bytes,
            retained_bytes: None,
            as_of: log_position.as_of,
        })
    }
}
