//! The replication slot, by which the server keeps its log until we have acknowledged it.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use alluvion_core::{ByteSize, Class, Error, LogStatus, Result, Stop, Waiting, locked};
use alluvion_postgres_client::Client;
use alluvion_source_kit::START_ANEW;
use serde::Deserialize;

use super::failover::HAS_FAILOVER;
use super::{LogPosition, OWN_PREFIX};
use crate::catalog::{PRIMARY_TIMELINE, record, records};
use crate::read::snapshot::Lsn;

/// The server takes a moment to notice that a slot's reader has been killed.
const IDLE_TRIES: u32 = 30;
const IDLE_WAIT: Duration = Duration::from_millis(100);

/// The slots that this process has read, through whichever source value.
static READ_HERE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A slot's name on a server, whether or not the slot is there.
#[derive(Debug, Deserialize)]
pub struct Slot {
    pub server: String,
    pub name: String,
    log_end: Lsn,
    /// As far as the log can be streamed.
    pub flushed: Lsn,
    /// None on a standby.
    pub timeline: Option<u32>,
    /// Whether standbys keep a copy of it. None if they cannot, or there is no such slot.
    pub fails_over: Option<bool>,
    /// None if there is no such slot in this database.
    is_lost: Option<bool>,
    reader: Option<u32>,
    acknowledged: Option<Lsn>,
    kept_from: Option<Lsn>,
}

impl Slot {
    pub fn find(client: &mut Client, name: &str) -> Result<Self> {
        let sql = format!(
            "SELECT system_identifier || ' ' || d.oid AS server, $1::text AS name, \
                     CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END AS log_end, \
                     CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END AS flushed, \
                     CASE WHEN NOT pg_is_in_recovery() THEN {PRIMARY_TIMELINE} \
                       END AS timeline, to_json(s) -> 'failover' AS fails_over, \
                     CASE WHEN slot_name IS NOT NULL THEN wal_status IS NOT DISTINCT FROM 'lost' END AS is_lost, \
                     active_pid AS reader, confirmed_flush_lsn AS acknowledged, restart_lsn AS kept_from \
                   FROM pg_control_system(), pg_database d LEFT JOIN pg_replication_slots s ON slot_name = $1::text AND datoid = d.oid \
                   WHERE datname = current_database()"
        );
        record(client, &sql, &[Some(name)])
    }

    /// Fails if another session is reading the slot. After a lost connection, that is our own, and will end.
    pub fn find_idle(client: &mut Client, name: &str, stop: &Stop) -> Result<Self> {
        let (mut tries, mut waiting) = (0, Waiting::start());
        loop {
            let slot = Self::find(client, name)?;
            let Some(reader) = slot.reader else { return Ok(slot) };
            tries += 1;
            if tries == IDLE_TRIES {
                let was_ours = locked(&READ_HERE).contains(name);
                let class = if was_ours { Class::Transient } else { Class::Conflict };
                let error =
                    Error::new(class, format!("the slot {name} is being read by the server's process {reader}"));
                return Err(error.hint("another run of this sync is under way; let it finish, or stop it"));
            }
            waiting.tell(|| format!("the server's process {reader} to let go of the slot {name}"));
            stop.sleep(IDLE_WAIT)?;
        }
    }

    pub fn note_as_read(&self) {
        locked(&READ_HERE).insert(self.name.clone());
    }

    pub fn exists(&self) -> bool {
        self.is_lost.is_some()
    }

    /// Fails unless the slot still has every change after the position.
    pub fn check(&self, log_position: &LogPosition) -> Result<()> {
        let name = &self.name;
        let cause = match (self.is_lost, self.acknowledged) {
            _ if self.server != log_position.server => {
                "the source is another server or database than the one last synced".to_owned()
            }
            _ if self.log_end < log_position.lsn => {
                format!("the source's log ends at {}, before the stored position: it has been restored", self.log_end)
            }
            (None, _) => format!("the replication slot {name} is gone"),
            (Some(true), _) => {
                format!("the server has discarded the log of the slot {name} (see max_slot_wal_keep_size)")
            }
            (_, Some(acknowledged)) if acknowledged > log_position.lsn => format!(
                "the slot {name} is at {acknowledged}, past the stored position: it was recreated, or read by something else"
            ),
            _ => return Ok(()),
        };
        Err(Error::conflict(format!("{cause}, so the changes after {} cannot be read", log_position.lsn))
            .hint(START_ANEW))
    }

    pub fn status(&self, log_position: &LogPosition) -> Result<LogStatus> {
        // A run that is streaming acknowledges more than the position that was read a moment ago.
        let acknowledged = self.acknowledged.filter(|_| self.reader.is_some());
        let lsn = log_position.lsn.max(acknowledged.unwrap_or_default());
        self.check(&LogPosition { lsn, ..log_position.clone() })?;
        Ok(LogStatus {
            kind: "slot",
            name: self.name.clone(),
            is_active: Some(self.reader.is_some()),
            lag_bytes: Some(self.log_end.0.saturating_sub(lsn.0)),
            retained_bytes: Some(self.log_end.0.saturating_sub(self.kept_from.unwrap_or(self.log_end).0)),
            as_of: log_position.as_of,
        })
    }

    /// Waits for the transactions that are open now, and gives the position from which it has all changes.
    pub fn create(&self, client: &mut Client) -> Result<Lsn> {
        #[derive(Deserialize)]
        struct Created {
            lsn: Lsn,
        }
        let sql = "SELECT database FROM pg_replication_slots WHERE slot_name = $1";
        if let Some(other) = client.values(sql, &[Some(&self.name)])?.next() {
            return Err(Error::conflict(format!("the sync still has its slot {} in the database {other}", self.name))
                .hint("drop that slot with `alluvion reset --all`, with that database as the source, and run again"));
        }
        let failover = if client.server_version() >= HAS_FAILOVER { ", failover => true" } else { "" };
        let sql = format!("SELECT lsn FROM pg_create_logical_replication_slot($1, 'pgoutput'{failover})");
        record(client, &sql, &[Some(&self.name)]).map(|Created { lsn }| lsn)
    }

    /// Says whether the slot existed.
    pub fn drop(&self, client: &mut Client) -> Result<bool> {
        if self.exists() {
            client.query("SELECT pg_drop_replication_slot($1)", &[Some(&self.name)])?;
        }
        Ok(self.exists())
    }
}

/// A warning for a new slot, if the server would keep log for it until its disk is full.
pub fn unlimited_retention(client: &mut Client) -> Result<Option<String>> {
    let sql = "SELECT name FROM pg_settings WHERE name = 'max_slot_wal_keep_size' AND setting = '-1'";
    Ok(client.values(sql, &[])?.next().map(|setting| {
        format!(
            "the source now keeps its log for this sync without a limit, so its disk can fill up if the sync stops running; \
             set {setting} there, and run `alluvion reset --all` before you remove the sync"
        )
    }))
}

/// Warnings of other syncs' slots for which the server keeps more log than it otherwise would. Such a slot may have lost
/// its destination, but the slot of a live sync is just as idle between its runs.
pub fn large_idle_others(client: &mut Client) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Other {
        name: String,
        bytes: u64,
    }
    let sql = "SELECT slot_name AS name, (pg_current_wal_lsn() - restart_lsn)::bigint AS bytes FROM pg_replication_slots \
               WHERE database = current_database() AND starts_with(slot_name, $1) AND NOT active AND wal_status = 'extended'";
    let warning = |Other { name, bytes }| {
        format!(
            "the source also keeps {} of log for another sync's slot, {name}; running that sync frees it, and \
             `alluvion status` shows each sync's slot",
            ByteSize(bytes).rounded()
        )
    };
    Ok(records(client, sql, &[Some(OWN_PREFIX)])?.into_iter().map(warning).collect())
}
