//! Tells a database from others of the same name, at any address and after a failover. Needs no privileges.

use std::collections::BTreeSet;

use alluvion_core::Result;
use alluvion_source_kit::digest;

use crate::client::{SOURCE_UUID, Session};

/// A server's ids. A database's name goes in front of each.
pub struct Identity {
    system: &'static str,
    ids: BTreeSet<String>,
    /// The `server_id` of each MariaDB server whose changes this one has applied.
    former_primaries: BTreeSet<String>,
}

impl Identity {
    pub fn read(session: &mut Session) -> Result<Self> {
        if session.is_mariadb { Self::of_mariadb(session) } else { Self::of_mysql(session) }
    }

    /// A replica's GTIDs include its primary's UUID. Without GTIDs, the UUID is in the replica's status until that is
    /// reset.
    fn of_mysql(session: &mut Session) -> Result<Self> {
        let mut texts = vec![session.identity.clone(), session.value("SELECT @@global.gtid_executed")?];
        let status = session.replica_status()?;
        texts.extend(status.into_iter().flatten().filter_map(|row| row.into_iter().nth(SOURCE_UUID).flatten()));
        let uuids = texts.iter().flat_map(|text| text.split(',')).filter_map(|part| part.trim().split(':').next());
        let ids = uuids.filter(|uuid| uuid.len() == 36).map(str::to_owned).collect();
        Ok(Self { system: "mysql", ids, former_primaries: BTreeSet::new() })
    }

    /// MariaDB has no UUID, and many servers have the `server_id` 1. So the id is combined once with the machine's
    /// details, which stay the same through a tunnel, and once with the address, which stays the same in a new
    /// container.
    fn of_mariadb(session: &mut Session) -> Result<Self> {
        let machine = session
            .rows("SHOW GLOBAL VARIABLES WHERE variable_name IN ('datadir', 'hostname', 'port', 'server_uid')")?;
        let machine: BTreeSet<String> = machine.into_iter().flatten().flatten().collect();
        let places = [Vec::from_iter(machine).join("\n"), session.config.to_string()];
        let ids =
            places.iter().map(|place| format!("{}/{:016x}", session.identity, digest(place.as_bytes()))).collect();
        let gtids = session.value("SELECT CONCAT(@@global.gtid_slave_pos, ',', @@global.gtid_binlog_state)")?;
        let servers = gtids.split(',').filter_map(|gtid| gtid.split('-').nth(1));
        let former_primaries = servers.filter(|server| *server != session.identity).map(str::to_owned).collect();
        Ok(Self { system: "mariadb", ids, former_primaries })
    }

    /// Whether the two are one server, or on MySQL have some history in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.ids.is_disjoint(&other.ids)
    }

    /// Whether this server has applied changes from the MariaDB server with this id.
    pub fn has_applied(&self, server: &str) -> bool {
        self.former_primaries.contains(server)
    }

    /// See [`alluvion_core::SourceTable::identity`].
    pub fn ids(&self, database: &str) -> Vec<String> {
        self.ids.iter().map(|id| format!("{}/{database}/{id}", self.system)).collect()
    }

    /// See [`alluvion_core::SourceTable::successor_of`].
    pub fn predecessors(&self, database: &str) -> Vec<String> {
        self.former_primaries.iter().map(|server| format!("{}/{database}/{server}/", self.system)).collect()
    }
}
