//! What the server's errors mean for a load, and what to do about them.

use alluvion_core::{Class, Error, STATE_SCHEMA};
use alluvion_postgres_client::{Client, quote_name};

pub const DENIED: &str = "42501";
const LOCKED: &str = "55P03";

/// The SQLSTATE of an error that the client has just given; empty unless the server refused a statement.
pub fn code_of<'a>(error: &Error, client: &'a Client) -> &'a str {
    let is_from_server = error.class == Class::System && !client.is_broken();
    client.last_sqlstate().filter(|_| is_from_server).unwrap_or_default()
}

pub fn explain(error: Error, client: &Client, sql: &str) -> Error {
    let (code, starts_with) = (code_of(&error, client), |words: &str| sql.starts_with(words));
    let adds_key = starts_with("ALTER TABLE") && sql.contains(" PRIMARY KEY (");
    let (class, hint) = match code {
        "42710" if starts_with("CREATE TABLE") => {
            (Class::Conflict, "a table cannot be named like a type; give it another `name` or `schema`")
        }
        // Two first writers create the same thing, or two runs grant on one schema. The next try finds it done.
        "23505" | "42P06" | "42710" if starts_with("CREATE") => (Class::Transient, "run it again"),
        "XX000" if starts_with("GRANT") => (Class::Transient, "run it again"),
        LOCKED => (Class::Transient, "a long transaction is using the table, and pg_stat_activity shows whose"),
        "0A000" if starts_with("ALTER TABLE") => {
            (Class::Conflict, "drop what is named here, run again, and create it anew; nothing was changed")
        }
        "2BP01" => (Class::Conflict, "drop what depends on it first; Alluvion never does that for you"),
        DENIED if error.message.contains("must be owner") => (
            Class::System,
            "only its owner can change it: load as that role, or hand it over with ALTER ... OWNER TO; \
             `alluvion check` names the other rights",
        ),
        DENIED if error.message.contains("row-level security") => {
            (Class::System, "a load must see every row: load as the table's owner, or as a role with BYPASSRLS")
        }
        DENIED | "25006" | "22P05" => {
            (Class::System, "`alluvion check` names each missing right or setting, with the statement that mends it")
        }
        "42704" if starts_with("GRANT") => {
            return Error { class: Class::Config, ..error }
                .hint("create the role, or take it out of `grants`")
                .at_key("grants");
        }
        "23505" | "23502" if adds_key => (
            Class::Conflict,
            "the table has rows whose key is repeated or null; remove them, or load it anew with --full-refresh",
        ),
        "54000" if error.message.contains("index row") => (
            Class::Data,
            "an entry of a Postgres index holds about 2,700 bytes; choose a shorter `key`, or other `indexes`",
        ),
        "54000" if error.message.contains("row is too big") => (
            Class::Data,
            "a Postgres row holds about 8,000 bytes beside its long values; `exclude` some fields, \
             or keep objects whole with `nested: json`",
        ),
        "54011" => (
            Class::Data,
            "`exclude` some fields, or keep objects whole with `nested: json`; Postgres counts dropped columns too",
        ),
        "53100" => (Class::System, "free some space on the server, and run again"),
        _ => return error,
    };
    let is_of_state = sql.contains(&format!("{}.", quote_name(STATE_SCHEMA)));
    Error { class, is_table_busy: code == LOCKED && !is_of_state, ..error }.hint(hint)
}
