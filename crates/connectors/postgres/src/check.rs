//! The rights and settings that a sync needs at the source. Each one that is missing comes with the statement that
//! fixes it.

use std::collections::BTreeSet;

use alluvion_core::{Error, Extract, Result, Table};
use alluvion_postgres_client::{Client, INSUFFICIENT_PRIVILEGE, quote_name};
use alluvion_source_kit::lacks;
use serde::Deserialize;

use crate::catalog::Relation;
use crate::read::cursor;
use crate::source::PostgresSource;
use crate::{catalog, cdc};

pub fn with_remedy(error: Error) -> Error {
    if error.hint.is_some() {
        error
    } else if error.server_code() == Some(INSUFFICIENT_PRIVILEGE) {
        error.hint("`alluvion check` names each missing right, with the statement that grants it")
    } else if cdc::is_unconvertible(&error) {
        error.hint("a value is not valid in the database's encoding; fix it at the source, or `exclude` its column")
    } else {
        error
    }
}

pub fn all(source: &PostgresSource, client: &mut Client, tables: &[&Table], has_log: bool) -> Result<Vec<Error>> {
    let mut problems = Vec::new();
    let mut by_log = Vec::new();
    for &table in tables {
        let relation = source.query_of(table).is_none().then(|| Relation::find(client, &table.source)).transpose()?;
        if table.extract == Extract::Incremental {
            problems
                .extend(cursor::check(table, relation.as_ref()).err().map(|error| error.within(&table.source.name)));
        }
        if let Some(relation) = relation {
            problems.extend(reading(client, table, &relation)?);
            by_log.extend((table.extract == Extract::Log).then_some(table));
        }
    }
    if tables.iter().any(|table| table.wants_log()) {
        problems.extend(server(client, has_log)?);
    }
    if !by_log.is_empty() {
        problems.extend(source.check_publication(client, &by_log, has_log)?);
    }
    let mut said = BTreeSet::new();
    problems.retain(|problem| said.insert(problem.description()));
    Ok(problems)
}

fn reading(client: &mut Client, table: &Table, relation: &Relation) -> Result<Vec<Error>> {
    #[derive(Deserialize)]
    struct Rights {
        role: String,
        sees_schema: bool,
        hidden_columns: Vec<String>,
        is_filtered: bool,
    }
    let sql = "SELECT current_user AS role, has_schema_privilege(relnamespace, 'USAGE') AS sees_schema, \
               ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped \
                     AND NOT has_column_privilege(c.oid, attnum, 'SELECT')) AS hidden_columns, \
               relkind IN ('r', 'p') AND row_security_active(c.oid) AS is_filtered FROM pg_class c WHERE oid = $1::oid";
    let rights: Rights = catalog::record(client, sql, &[Some(&relation.oid.to_string())])?;
    let (role, name) = (quote_name(&rights.role), relation.full_name());
    // A cursor looks at `xmin`, which no grant on columns covers.
    let needs_whole = table.extract == Extract::Incremental && relation.is_table() && !relation.can_lock;
    let mut problems = Vec::new();
    if !rights.sees_schema {
        let statement = format!("GRANT USAGE ON SCHEMA {} TO {role}", quote_name(&relation.schema));
        problems.push(lacks(format!("the role may not use the source's schema {}", relation.schema), statement));
    }
    if needs_whole || rights.hidden_columns.iter().any(|column| !table.never_needs(column)) {
        let statement = format!("GRANT SELECT ON {} TO {role}", relation.sql());
        problems.push(lacks(format!("the role may not read {name}"), statement));
    }
    if rights.is_filtered {
        let problem = format!("row-level security hides rows of {name}, which would count as deleted");
        problems.push(lacks(problem, format!("ALTER ROLE {role} BYPASSRLS")));
    }
    Ok(problems)
}

/// Explains why no table was found: returns an error if the database has tables that the role may not read.
pub fn all_hidden(client: &mut Client) -> Result<Option<Error>> {
    #[derive(Deserialize)]
    struct Hidden {
        role: String,
        schemas: Vec<String>,
    }
    let sql = "SELECT current_user AS role, ARRAY(SELECT DISTINCT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
               WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname NOT IN ('information_schema', '_alluvion') \
               AND NOT (has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')) ORDER BY 1) AS schemas";
    let Hidden { role, schemas } = catalog::record(client, sql, &[])?;
    let (grantee, listed) =
        (quote_name(&role), schemas.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", "));
    let statement = format!(
        "GRANT USAGE ON SCHEMA {listed} TO {grantee}; GRANT SELECT ON ALL TABLES IN SCHEMA {listed} TO {grantee}"
    );
    Ok((!schemas.is_empty()).then(|| lacks(format!("the role {role} may read none of the source's tables"), statement)))
}

/// Checks the server's settings and the role's rights for CDC. `has_slot` says that the sync needs no new slot.
pub fn server(client: &mut Client, has_slot: bool) -> Result<Vec<Error>> {
    #[derive(Deserialize)]
    struct Server {
        role: String,
        may_replicate: bool,
        /// Amazon RDS or Aurora, where nobody is a superuser.
        is_rds: bool,
        is_logical: bool,
        is_standby: bool,
        slots: i64,
        slots_taken: i64,
        senders: i64,
    }
    let sql = "SELECT current_user AS role, rolsuper OR rolreplication \
                 OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')) AS may_replicate, \
               EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication') AS is_rds, \
               current_setting('wal_level') = 'logical' AS is_logical, pg_is_in_recovery() AS is_standby, \
               current_setting('max_replication_slots')::int AS slots, (SELECT count(*) FROM pg_replication_slots) AS slots_taken, \
               current_setting('max_wal_senders')::int AS senders FROM pg_roles WHERE rolname = current_user";
    let server: Server = catalog::record(client, sql, &[])?;
    let setting = |problem: &str, assignment: String| {
        Error::system(problem).hint(match server.is_rds {
            true => {
                format!("set {assignment} in the parameter group (on Aurora, the cluster's); then reboot the instance")
            }
            false => format!("run: ALTER SYSTEM SET {assignment}; then restart the server"),
        })
    };
    let role = quote_name(&server.role);
    let (make_logical, allow_replication) = match server.is_rds {
        true => ("rds.logical_replication = 1", format!("GRANT rds_replication TO {role}")),
        false => ("wal_level = logical", format!("ALTER ROLE {role} REPLICATION")),
    };
    let problems = [
        server
            .is_standby
            .then(|| Error::system("the source is a standby").hint("for `extract: log`, connect to its primary")),
        (!server.is_logical).then(|| setting("the source's wal_level is not logical", make_logical.to_owned())),
        (!has_slot && server.slots_taken >= server.slots).then(|| {
            setting("the source has no free replication slot", format!("max_replication_slots = {}", server.slots + 10))
        }),
        (server.senders == 0)
            .then(|| setting("the source allows no replication connections", "max_wal_senders = 10".to_owned())),
        (!server.may_replicate).then(|| lacks("the role may not read the log".to_owned(), allow_replication)),
    ];
    Ok(problems.into_iter().flatten().collect())
}
