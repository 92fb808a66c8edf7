//! From Postgres 17, a standby can keep a copy of the slot, so that the log continues after it is promoted.

use alluvion_core::{Error, Result, Stop};
use alluvion_source_kit::START_ANEW;

use super::LogPosition;
use super::slot::Slot;
use crate::read::snapshot::Lsn;
use alluvion_postgres_client::{Client, Config, quote_name};

pub const HAS_FAILOVER: u32 = 170_000;

/// Turns failover on for a slot that was made without it.
pub fn enable(config: &Config, slot: &Slot, stop: &Stop) -> Result<()> {
    if slot.fails_over != Some(false) {
        return Ok(());
    }
    let alter = format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", quote_name(&slot.name));
    Client::connect_for_replication(config, stop)?.batch(&alter)
}

/// Fails if a standby was promoted while it was behind the destination. Its log then holds different changes at
/// positions that have already been read.
pub fn check_history(config: &Config, slot: &Slot, log_position: &LogPosition, stop: &Stop) -> Result<()> {
    let timelines = log_position.timeline.zip(slot.timeline);
    let Some((earlier, present)) = timelines.filter(|(earlier, present)| earlier != present) else { return Ok(()) };
    let mut history = String::new();
    if present > earlier {
        let mut client = Client::connect_for_replication(config, stop)?;
        history.extend(client.values(&format!("TIMELINE_HISTORY {present}"), &[])?.last());
    }
    // Each line has a timeline, where it ended, and why.
    let end = history.lines().find_map(|line| {
        let (end, _) = line.strip_prefix(&format!("{earlier}\t"))?.split_once('\t')?;
        end.parse::<Lsn>().ok()
    });
    if end.is_some_and(|end| end >= log_position.lsn) {
        return Ok(());
    }
    Err(Error::conflict("the source has failed over to a server that lacks changes which were already synced")
        .hint(START_ANEW))
}

/// Fails if a standby in `synchronized_standby_slots` is disconnected. The server withholds changes from a failover
/// slot until all those standbys have them.
pub fn check_standbys(client: &mut Client) -> Result<()> {
    if client.server_version() < HAS_FAILOVER {
        return Ok(());
    }
    let sql = "SELECT name FROM regexp_split_to_table(current_setting('synchronized_standby_slots'), '[\\s,\"]+') AS name \
               WHERE name <> '' AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = lower(name) AND active)";
    let Some(name) = client.values(sql, &[])?.next() else { return Ok(()) };
    let problem = format!(
        "the source holds its log back until the standby of the slot {name} has it, and that standby is not connected"
    );
    Err(Error::transient(problem).hint("start the standby, or take its slot out of synchronized_standby_slots"))
}
