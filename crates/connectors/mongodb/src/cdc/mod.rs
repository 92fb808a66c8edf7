//! Change streams. A position is a time of the cluster, and not a resume token: a token is good only for the collections that
//! its stream had, and not at all once that stream has been invalidated.

mod events;
mod stream;
mod versions;

use std::collections::HashMap;

use alluvion_core::{
    Class, Error, Log, LogRead, LogSetup, LogStatus, Outdated, Position, Result, StreamOutput, Table, locked,
};
use alluvion_source_kit::{START_ANEW, foreign_log, refuse_all, stored};
use jiff::Timestamp;
use mongodb::bson::doc;
use serde::{Deserialize, Serialize};

use self::events::Events;
use crate::MongoSource;
use crate::catalog::Collection;
use crate::client::Server;
use crate::position::Time;
use crate::types::ids::ID;

/// The log's position. Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct LogPosition {
    /// Every change before this is in the destination.
    next: Time,
    /// The time and database of the last change read. A server restored from an earlier backup lacks it.
    last_change: Option<(Time, String)>,
    as_of: Option<Timestamp>,
}

impl LogPosition {
    fn read(position: &Position) -> Result<Self> {
        Self::deserialize(position).map_err(|_| foreign_log("MongoDB"))
    }

    fn check_history(&self, server: &Server) -> Result<()> {
        let has_last = self.last_change.as_ref().map(|(time, database)| Events::has_one_at(server, database, *time));
        let has_last = match has_last {
            // The change has aged out of the oplog, which is normal.
            Some(Err(error)) if error.class == Class::Conflict => true,
            other => other.unwrap_or(Ok(true))?,
        };
        if !has_last || now(server)?.following() < self.next {
            let message = "the source lacks changes that have been synced: it has been restored or replaced";
            return Err(Error::conflict(message).hint(START_ANEW));
        }
        Ok(())
    }
}

/// The time of the last write.
pub fn now(server: &Server) -> Result<Time> {
    let no_oplog = |_| {
        Error::system("the source is not a replica set, and so has no change streams")
            .hint("start it with --replSet, and run rs.initiate(); one member will do")
    };
    server.command("admin", doc! {"ping": 1})?.get_timestamp("operationTime").map(Time::of).map_err(no_oplog)
}

fn enable_images(table: &Table) -> String {
    let name = table.source.bare_name();
    format!("run db.runCommand({{collMod: {name:?}, changeStreamPreAndPostImages: {{enabled: true}}}})")
}

pub fn problems(server: &Server, tables: &[&Table]) -> Result<Vec<Error>> {
    match now(server).and_then(|now| (!tables.is_empty()).then(|| Events::open(server, tables, now)).transpose()) {
        Err(error) if error.class == Class::System => Ok(vec![error]),
        opened => opened.map(|_| Vec::new()),
    }
}

/// The time from which the log continues an adopted table, or else why it must be copied (a text that follows
/// "because").
fn handover(server: &Server, table: &Table, start: Option<Time>) -> Result<Result<Time, String>> {
    let Some(time) = table.resume_from.as_deref().and_then(Time::of_token) else {
        return Ok(Err("`resume_from` is no resume token".to_owned()));
    };
    if start.is_some_and(|start| time < start) {
        return Ok(Err("the sync's log is past its position".to_owned()));
    }
    match Events::open(server, &[table], time) {
        Err(error) if error.class == Class::Conflict => Ok(Err(error.description())),
        opened => opened
            .and_then(|_| now(server))
            .map(|now| if time > now { Err("its position is ahead of the source".to_owned()) } else { Ok(time) }),
    }
}

impl Log for MongoSource {
    fn obstacles(&self, tables: &[&Table]) -> Result<Vec<Option<String>>> {
        let obstacle = |table: &&Table| {
            let lacks_images = |collection: Collection| !collection.has_post_images;
            Ok(if table.source.key.is_empty() {
                Some("it is a view or a time series, which has no change stream".to_owned())
            } else if table.mode.matches_by_key() && table.key != [ID] {
                Some("its log names a deleted document only by its `_id`; remove `key`".to_owned())
            } else if table.mode.keeps_history()
                && Collection::of_table(self.server()?, &table.source)?.is_some_and(lacks_images)
            {
                Some(format!("its log lacks the versions that updates make; {}", enable_images(table)))
            } else {
                None
            })
        };
        tables.iter().map(obstacle).collect()
    }

    fn prepare(&self, setup: &LogSetup<'_>, _: &mut dyn FnMut(String)) -> Result<Position> {
        let server = self.server()?;
        refuse_all(problems(server, setup.tables)?)?;
        let kept = setup.position.filter(|_| !setup.may_start_anew).map(LogPosition::read).transpose()?;
        kept.iter().try_for_each(|log_position| log_position.check_history(server))?;
        let of_table = |table: &&Table| {
            let handover = handover(server, table, kept.as_ref().map(|log_position| log_position.next));
            Ok((table.source.name.clone(), handover.map_err(|error| error.of_source_table(&table.source.name))?))
        };
        let handovers: HashMap<String, Result<Time, String>> =
            setup.taken_over.iter().map(of_table).collect::<Result<_>>()?;
        let next = handovers.values().flatten().copied().fold(now(server)?.following(), Time::min);
        *locked(&self.handovers) = handovers;
        Ok(stored(&kept.unwrap_or(LogPosition { next, last_change: None, as_of: None })))
    }

    fn stream(&self, read: &LogRead<'_>, output: &mut dyn StreamOutput) -> Result<Vec<Outdated>> {
        stream::run(self, LogPosition::read(read.position)?, read, output)
    }

    fn status(&self, position: &Position) -> Result<LogStatus> {
        let log_position = LogPosition::read(position)?;
        log_position.check_history(self.server()?)?;
        let name = format!("{}:{}", log_position.next.0, log_position.next.1);
        Ok(LogStatus {
            kind: "position",
            name,
            is_active: None,
            lag_bytes: None,
            retained_bytes: None,
            as_of: log_position.as_of,
        })
    }
}
