//! The publication, which lists the tables in the log. Alluvion keeps its own publication in step with the sync's
//! tables. One that the config names is only checked.

use std::collections::BTreeSet;

use alluvion_core::{Error, Result, Table};
use alluvion_source_kit::{START_ANEW, lacks};
use serde::{Deserialize, Serialize};

use super::obstacles::{self, Shape};
use super::{LogPosition, table_error};
use crate::catalog::{record, records};
use crate::source::PostgresSource;
use alluvion_postgres_client::{Client, LOCK_NOT_AVAILABLE, quote_name};

/// From this server version on, a publication can leave rows and columns out, and take whole schemas.
pub const HAS_FILTERS: u32 = 150_000;
/// From this server version on, a publication can send stored generated columns. It has to, for those in a replica
/// identity: if it does not, the table refuses every UPDATE and DELETE.
pub const HAS_GENERATED: u32 = 180_000;
/// Adding or dropping a table waits for its VACUUM, CREATE INDEX or ALTER TABLE, which can take hours.
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '10s'";

/// A publication, which may not exist yet.
pub struct Publication {
    pub name: String,
    pub is_own: bool,
    pub found: Option<Found>,
}

#[derive(Deserialize)]
pub struct Found {
    /// The catalog row's oid and `xmin`, which change when the options are set.
    version: String,
    /// Publishes inserts, updates, deletes and truncates.
    is_whole: bool,
    /// A partition's changes arrive as its table's.
    pub is_via_root: bool,
    pub sends_generated: bool,
    pub members: Vec<Member>,
}

#[derive(Deserialize)]
pub struct Member {
    pub oid: u32,
    name: String,
    pub is_filtered: bool,
}

/// The versions of a publication before and after its options were set.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Alteration {
    pub before: String,
    pub after: String,
}

/// The publication that the config names.
pub fn chosen<'s>(source: &'s PostgresSource, tables: &[&Table]) -> Result<Option<&'s str>> {
    let mut names: BTreeSet<Option<&str>> =
        tables.iter().map(|table| source.options_of(table)?.publication.as_deref()).collect();
    if tables.is_empty() {
        // The log continues even if no table currently uses it.
        return Ok(source.options.values().filter_map(|(_, options)| options.publication.as_deref()).min());
    }
    if names.len() > 1 {
        return Err(Error::config("the tables of one log name different publications")
            .hint("set `publication` once, on the sync"));
    }
    Ok(names.pop_first().flatten())
}

/// The publication's options, as written after WITH or SET.
pub fn options(server_version: u32) -> String {
    let generated = if server_version >= HAS_GENERATED { ", publish_generated_columns = stored" } else { "" };
    format!("(publish = 'insert, update, delete, truncate', publish_via_partition_root = true{generated})")
}

/// Whether the log has the values of stored generated columns.
pub fn sends_generated(client: &mut Client, name: &str) -> Result<bool> {
    let sql = "SELECT FROM pg_publication WHERE pubname = $1 AND pubgencols = 's'";
    Ok(client.server_version() >= HAS_GENERATED && !client.query(sql, &[Some(name)])?.is_empty())
}

pub fn right_to_create(client: &mut Client) -> Result<Vec<Error>> {
    let sql = "SELECT format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user) \
               WHERE NOT has_database_privilege(current_database(), 'CREATE')";
    Ok(client.values(sql, &[])?.map(|grant| lacks("the role may not create a publication".to_owned(), grant)).collect())
}

impl Publication {
    pub fn find(client: &mut Client, name: &str, is_own: bool) -> Result<Self> {
        let is_filtered = match client.server_version() >= HAS_FILTERS {
            true => {
                "EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid AND num_nonnulls(prqual, prattrs) > 0)"
            }
            false => "false",
        };
        let members = match is_own {
            true => "SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid",
            false => "SELECT relid FROM pg_get_publication_tables(pubname::text)",
        };
        let sql = format!(
            "SELECT concat_ws(' ', p.oid, p.xmin) AS version, pubinsert AND pubupdate AND pubdelete AND pubtruncate AS is_whole, \
               pubviaroot AS is_via_root, {} AS sends_generated, \
               ARRAY(SELECT json_build_object('oid', c.oid::bigint, 'name', format('%I.%I', nspname, relname), 'is_filtered', {is_filtered}) \
                     FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid IN ({members})) AS members \
             FROM pg_publication p WHERE pubname = $1",
            sends_generated(client, name)?
        );
        Ok(Self { name: name.to_owned(), is_own, found: records(client, &sql, &[Some(name)])?.pop() })
    }

    /// The start of an ALTER PUBLICATION statement.
    pub fn alter(&self) -> String {
        format!("ALTER PUBLICATION {}", quote_name(&self.name))
    }

    fn found_own(&self) -> Option<&Found> {
        self.found.as_ref().filter(|_| self.is_own)
    }

    /// Fails if the publication was dropped or changed for another. Postgres decodes the log with the catalog as it was
    /// at the time, so it cannot decode a stretch in which the publication did not exist.
    pub fn check_unbroken(&self, log_position: &LogPosition) -> Result<()> {
        let name = &log_position.publication;
        let problem = match self.found {
            _ if *name != self.name => format!("the log was started with the publication {name}"),
            None => format!("the publication {name} is gone, so changes are missing"),
            Some(_) => return Ok(()),
        };
        Err(Error::conflict(problem).hint(START_ANEW))
    }

    /// The problems that affect the publication as a whole, rather than one table.
    pub fn problems(&self, client: &mut Client, tables: &[&Table]) -> Result<Vec<Error>> {
        let (name, options) = (&self.name, options(client.server_version()));
        let (problem, statement) = match (&self.found, self.is_own) {
            (None, true) => return right_to_create(client),
            (None, false) => {
                let shapes = Shape::read(client, tables)?;
                let fit = tables.iter().zip(&shapes).filter_map(|(table, shape)| {
                    let shape = shape.as_ref().filter(|shape| obstacles::of_shape(table, shape, true).is_none())?;
                    Some(format!("ONLY {}", shape.name))
                });
                let list = fit.reduce(|all, next| format!("{all}, {next}"));
                let list = list.map(|list| format!(" FOR TABLE {list}")).unwrap_or_default();
                ("does not exist", format!("CREATE PUBLICATION {}{list} WITH {options}", quote_name(name)))
            }
            (Some(found), false) if !found.is_whole => {
                ("leaves some kinds of change out", format!("{} SET {options}", self.alter()))
            }
            (Some(_), _) => return Ok(Vec::new()),
        };
        Ok(vec![lacks(format!("the publication {name} {problem}"), statement)])
    }

    /// Removes from Alluvion's own publication the tables that are not in `oids`, and those that someone has given a
    /// filter. A table that is locked or was just dropped is left for the next job.
    pub fn keep_only(&self, client: &mut Client, oids: &[u32]) -> Result<()> {
        let members = self.found_own().into_iter().flat_map(|found| &found.members);
        for Member { name, .. } in members.filter(|member| member.is_filtered || !oids.contains(&member.oid)) {
            match client.batch(&format!("{LOCK_TIMEOUT}; {} DROP TABLE ONLY {name}", self.alter())) {
                Err(error) if matches!(error.server_code(), Some(LOCK_NOT_AVAILABLE | "42P01" | "42704")) => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Sets the options of Alluvion's own publication. Returns the alteration if the old options lost no changes.
    pub fn set_options(&self, client: &mut Client) -> Result<Option<Alteration>> {
        let Some(found) = self.found_own() else { return Ok(None) };
        let (version, was_whole) = (client.server_version(), found.is_whole && found.is_via_root);
        if was_whole && (found.sends_generated || version < HAS_GENERATED) {
            return Ok(None);
        }
        client.batch(&format!("{} SET {}", self.alter(), options(version)))?;
        let sql =
            "SELECT concat_ws(' ', oid, xmin) AS after, $2::text AS before FROM pg_publication WHERE pubname = $1";
        was_whole.then(|| record(client, sql, &[Some(&self.name), Some(&found.version)])).transpose()
    }

    /// Creates Alluvion's own publication if needed, and adds these tables to it.
    pub fn add<'t>(&self, client: &mut Client, tables: impl Iterator<Item = (&'t Table, &'t Shape)>) -> Result<()> {
        if !self.is_own {
            return Ok(());
        }
        if self.found.is_none() {
            let options = options(client.server_version());
            client.batch(&format!("CREATE PUBLICATION {} WITH {options}", quote_name(&self.name)))?;
        }
        let members = self.found.iter().flat_map(|found| &found.members).filter(|member| !member.is_filtered);
        let mut members: BTreeSet<u32> = members.map(|member| member.oid).collect();
        for (table, Shape { name, .. }) in tables.filter(|(_, shape)| members.insert(shape.oid)) {
            let Err(error) = client.batch(&format!("{LOCK_TIMEOUT}; {} ADD TABLE ONLY {name}", self.alter())) else {
                continue;
            };
            let error = match error.server_code() {
                Some(LOCK_NOT_AVAILABLE) => {
                    Error::conflict(format!("{name} cannot be published while another session has it locked"))
                        .hint("let its VACUUM, CREATE INDEX or ALTER TABLE finish, and run again")
                }
                _ => error,
            };
            return Err(table_error(table)(error));
        }
        Ok(())
    }

    /// Drops the publication, and returns whether it existed.
    pub fn drop(&self, client: &mut Client) -> Result<bool> {
        if self.found.is_some() {
            client.batch(&format!("DROP PUBLICATION {}", quote_name(&self.name)))?;
        }
        Ok(self.found.is_some())
    }
}
