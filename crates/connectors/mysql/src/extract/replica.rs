//! A replica from which whole tables are read. Positions and definitions are still the primary's, since a replica has its own.

use alluvion_core::{Error, Output, Result};
use alluvion_source_kit::{CatchUp, lacks};

use crate::catalog::identity::Identity;
use crate::catalog::{self, Name};
use crate::cdc::{self, Point};
use crate::client::{Row, SOURCE_UUID, Session, quote_text};

/// Columns of the replica's status.
const APPLIED_FILE: usize = 9;
const TAKES: [usize; 3] = [12, 14, 16];
const IGNORES: [usize; 3] = [13, 15, 17];
const APPLIED_OFFSET: usize = 21;
const SOURCE_ID: usize = 39;

/// How far the primary has committed.
enum Committed {
    Gtids(String),
    /// Where MySQL has no GTIDs.
    Before(Point),
}

/// Whether the replica has the primary's rows for this table. `table` is None for a query, which may read any table.
pub fn can_serve(
    replica: &mut Session,
    primary: &mut Session,
    table: Option<&Name>,
    output: &mut dyn Output,
) -> Result<bool> {
    let (own, of_primary) = (Identity::read(replica)?, Identity::read(primary)?);
    if replica.identity == primary.identity && own.overlaps(&of_primary) {
        return Ok(false);
    }
    let channels = status(replica)?;
    let is_source = |channel: &Row| cell(channel, SOURCE_ID) == primary.identity;
    if channels.is_empty()
        || !(own.overlaps(&of_primary) || own.has_applied(&primary.identity) || channels.iter().any(is_source))
    {
        return Err(CatchUp::not_a_replica());
    }
    let may_be_meant = |rule: &str| {
        let database = rule.split('.').next().unwrap_or(rule);
        let start = database.split(['%', '_', '\\']).next().unwrap_or(database).to_lowercase();
        table.map_or(database != "mysql", |table| table.schema.to_lowercase().starts_with(&start))
    };
    let is_filtered = |channel: &Row| {
        TAKES.iter().any(|&at| !cell(channel, at).is_empty())
            || IGNORES.iter().flat_map(|&at| cell(channel, at).split_terminator(',')).any(may_be_meant)
    };
    let is_filtered = channels.iter().any(is_filtered);
    if is_filtered {
        output.warn(
            "the table is read from the primary, because the replica's filters may leave out its changes".to_owned(),
        );
    }
    Ok(!is_filtered)
}

/// Waits until the replica has applied all that the primary has committed by now.
pub fn catch_up(replica: &mut Session, primary: &mut Session, output: &mut dyn Output) -> Result<()> {
    let (wanted, mut wait) = (committed(primary)?, CatchUp::start(replica.config.stall_timeout));
    loop {
        let (is_there, position) = match &wanted {
            Committed::Gtids(gtids) => {
                let sql = match replica.is_mariadb {
                    true => format!("SELECT MASTER_GTID_WAIT({}, 0) = 0, @@gtid_slave_pos", quote_text(gtids)),
                    false => format!(
                        "SELECT GTID_SUBSET({}, @@global.gtid_executed), @@global.gtid_executed",
                        quote_text(gtids)
                    ),
                };
                let row = replica.rows(&sql)?.concat();
                (cell(&row, 0) == "1", cell(&row, 1).to_owned())
            }
            Committed::Before(end) => {
                let channel = status(replica)?.into_iter().find(|channel| cell(channel, SOURCE_UUID) == end.server);
                let channel = channel.ok_or_else(CatchUp::not_a_replica)?;
                let (file, offset) = (cell(&channel, APPLIED_FILE).to_owned(), cell(&channel, APPLIED_OFFSET));
                let applied = Point { file, offset: offset.parse().unwrap_or(0), ..end.clone() };
                (!applied.is_before(end), applied.to_string())
            }
        };
        if is_there {
            return Ok(());
        }
        wait.pause(position, output)?;
    }
}

fn committed(primary: &mut Session) -> Result<Committed> {
    if primary.value("SELECT @@log_bin")? != "1" {
        let error = Error::system("the primary has no binary log, so nothing tells how far this replica is behind");
        return Err(error.hint("take `replica` out of the source"));
    }
    Ok(if primary.is_mariadb {
        Committed::Gtids(primary.value("SELECT @@gtid_binlog_pos")?)
    } else if primary.value("SELECT @@gtid_mode")? == "ON" {
        Committed::Gtids(primary.value("SELECT @@global.gtid_executed")?)
    } else {
        Committed::Before(cdc::end(primary)?)
    })
}

/// A status row for each server that the replica replicates from.
fn status(replica: &mut Session) -> Result<Vec<Row>> {
    let Some(rows) = replica.replica_status()? else {
        let right = if replica.is_mariadb { "SLAVE MONITOR" } else { "REPLICATION CLIENT" };
        let grant = format!("GRANT {right} ON *.* TO {}", catalog::account(replica)?);
        return Err(lacks("the user may not see the state of its replication".to_owned(), grant));
    };
    Ok(rows)
}

fn cell(row: &Row, at: usize) -> &str {
    row.get(at).and_then(Option::as_deref).unwrap_or_default()
}
