//! The server's `binlog_do_db` and `binlog_ignore_db`. They judge a statement by the session's database, not by the table's,
//! and so can hide a TRUNCATE of any table.

use std::fmt;

use alluvion_core::Result;

use super::point;
use crate::catalog::Name;
use crate::client::Session;

pub struct Filter {
    /// Whether the databases are the only ones in the log, or those left out of it.
    are_logged: bool,
    databases: String,
    /// InnoDB's name and id for each table or partition. Empty for a user without PROCESS.
    storage: Vec<(String, u64)>,
}

impl Filter {
    /// None if the server does not filter its log.
    pub fn read(session: &mut Session) -> Result<Option<Self>> {
        let status = point::status_row(session)?.unwrap_or_default();
        let listed = |at: usize| Some((at == 2, status.get(at)?.clone().filter(|names| !names.is_empty())?));
        let Some((are_logged, databases)) = listed(2).or_else(|| listed(3)) else { return Ok(None) };
        let is_old = session.is_mariadb || session.value("SELECT @@version")?.starts_with("5.");
        let sql =
            format!("SELECT name, table_id FROM information_schema.innodb_{}tables", if is_old { "sys_" } else { "" });
        let storage = session.rows_if_allowed(&sql)?.into_iter().flatten().filter_map(point::name_and_number).collect();
        Ok(Some(Self { are_logged, databases, storage }))
    }

    /// Whether the log lacks even the rows of this table.
    pub fn leaves_out(&self, table: &Name) -> bool {
        self.databases.split(',').any(|name| name == table.schema) != self.are_logged
    }

    /// InnoDB's ids for the table, which change when it is emptied, rebuilt or swapped. Empty if they cannot be had.
    pub fn storage_of(&self, table: &Name) -> Vec<u64> {
        // InnoDB lists tables under their encoded file names.
        let spell = |letter: char| match letter.is_ascii_alphanumeric() || letter == '_' {
            true => letter.to_string(),
            false => format!("@{:04x}", u32::from(letter)),
        };
        let own = [&table.schema, &table.table].map(|name| name.chars().map(spell).collect::<String>()).join("/");
        let of_table = self.storage.iter().filter(|(name, _)| name.split('#').next() == Some(own.as_str()));
        let mut ids: Vec<u64> = of_table.map(|(_, id)| *id).collect();
        ids.sort_unstable();
        ids
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "binlog_{}_db = {}", if self.are_logged { "do" } else { "ignore" }, self.databases)
    }
}
