//! The rights and settings that loads need, each with the statement that gives it.

use alluvion_core::{Error, Result, STATE_SCHEMA};
use alluvion_postgres_client::Client;

use super::catalog::from_json;

const SESSION: &str = "\
    SELECT json_build_array(quote_ident(current_user), quote_ident(current_database()), \
      current_setting('server_encoding'), pg_is_in_recovery(), current_setting('transaction_read_only')::boolean, \
      has_database_privilege(current_database(), 'CREATE'), has_database_privilege(current_database(), 'TEMPORARY'))";

/// Whether a schema exists, the rights on it, and which rights are lacking on each of its tables if it is `$2`.
const SCHEMA: &str = "\
    SELECT json_build_array(quote_ident($1::name), n.oid IS NOT NULL, \
      has_schema_privilege(n.oid, 'USAGE') IS TRUE, has_schema_privilege(n.oid, 'CREATE') IS TRUE, \
      ARRAY(SELECT json_build_array(relname, c.oid::regclass::text, ARRAY( \
              SELECT wanted FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS wanted \
              WHERE NOT has_table_privilege(c.oid, wanted))) \
            FROM pg_class c WHERE n.nspname = $2 AND relnamespace = n.oid AND relkind = 'r' ORDER BY relname)) \
    FROM (SELECT) AS one LEFT JOIN pg_namespace n ON n.nspname = $1::name";

/// A table's name, its full name, and the rights that are lacking on it.
type TableRights = (String, String, Vec<String>);

pub fn missing(client: &mut Client, schemas: &[&str]) -> Result<Vec<Error>> {
    let session: (String, String, String, bool, bool, bool, bool) = from_json(client.query(SESSION, &[])?.concat())?;
    let (role, database, encoding, is_standby, is_read_only, may_create, may_stage) = session;
    let lacks = |rights: &str, object: &str, purpose: &str| {
        Error::system(format!("the role {role} lacks {rights} on {object}{purpose}"))
            .hint(format!("GRANT {rights} ON {object} TO {role};"))
    };
    let mut problems = Vec::new();
    if encoding != "UTF8" {
        let error =
            Error::system(format!("the database {database} has the encoding {encoding}, which lacks characters"));
        problems.push(error.hint("load into a new one: CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0;"));
    }
    if is_standby {
        let error = Error::system("the server is a read-only standby");
        problems.push(error.hint("name the primary, or list all hosts with target_session_attrs=read-write"));
    } else if is_read_only {
        let remedy = format!("ALTER ROLE {role} IN DATABASE {database} SET default_transaction_read_only = off;");
        problems.push(Error::system(format!("the transactions of the role {role} are read-only")).hint(remedy));
    }
    if !may_stage {
        problems.push(lacks("TEMPORARY", &format!("DATABASE {database}"), ", to stage rows"));
    }
    let mut to_create = Vec::new();
    for schema in schemas {
        let row = client.query(SCHEMA, &[Some(schema), Some(STATE_SCHEMA)])?.concat();
        let (name, exists, may_use, may_add, tables): (String, bool, bool, bool, Vec<TableRights>) = from_json(row)?;
        if !exists {
            to_create.push(name);
            continue;
        }
        // The state tables are created together, except that a migration adds `digests`. So if that one exists, all do.
        let is_complete = tables.iter().any(|(table, ..)| table == "digests");
        let rights = [(may_use, "USAGE"), (may_add || is_complete, "CREATE")];
        let rights: Vec<&str> = rights.into_iter().filter(|(has, _)| !has).map(|(_, right)| right).collect();
        if !rights.is_empty() {
            problems.push(lacks(&rights.join(", "), &format!("SCHEMA {name}"), ""));
        }
        let mut lacking: Vec<_> = tables.into_iter().filter(|(.., rights)| !rights.is_empty()).collect();
        lacking.sort_by(|a, b| a.2.cmp(&b.2));
        for alike in lacking.chunk_by(|a, b| a.2 == b.2) {
            let names = alike.iter().map(|(_, name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
            problems.push(lacks(&alike[0].2.join(", "), &format!("TABLE {names}"), ""));
        }
    }
    if !may_create && !to_create.is_empty() {
        let purpose = format!(", to create the schema {}", to_create.join(" and "));
        problems.push(lacks("CREATE", &format!("DATABASE {database}"), &purpose));
    }
    Ok(problems)
}
