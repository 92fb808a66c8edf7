//! What the server's errors mean for a load, and what to do about them.

use alluvion_core::{Class, Code, Error};
use alluvion_postgres_client::{INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE};
use alluvion_sql::Kind;

pub fn explain(error: Error, kind: Kind) -> Error {
    let code = error.server_code().filter(|_| error.class == Class::System).unwrap_or_default();
    let creates = matches!(kind, Kind::CreateSchema | Kind::CreateTable | Kind::CreateTemporary | Kind::CreateIndex);
    let (class, hint) = match code {
        "42710" if kind == Kind::CreateTable => {
            (Class::Conflict, "a table cannot be named like a type; give it another `name` or `schema`")
        }
        // Two first writers create the same thing, or two runs grant on one schema. The next try finds it done.
        "23505" | "42P06" | "42710" if creates => (Class::Transient, "run it again"),
        "XX000" if kind == Kind::Grant => (Class::Transient, "run it again"),
        LOCK_NOT_AVAILABLE => (Class::Transient, "a long transaction is using the table; let it finish, or end it"),
        "0A000" if matches!(kind, Kind::Alter | Kind::AddKey) => {
            (Class::Conflict, "drop what is named here, run again, and create it again; nothing was changed")
        }
        "2BP01" => (Class::Conflict, "drop what depends on it first; Alluvion never does that for you"),
        INSUFFICIENT_PRIVILEGE if error.message.contains("must be owner") => (
            Class::System,
            "only its owner can change it: load as that role, or hand it over with ALTER ... OWNER TO; \
             `alluvion check` names the other rights",
        ),
        INSUFFICIENT_PRIVILEGE if error.message.contains("row-level security") => {
            (Class::System, "a load must see every row: load as the table's owner, or as a role with BYPASSRLS")
        }
        INSUFFICIENT_PRIVILEGE | "25006" | "22P05" => {
            (Class::System, "`alluvion check` names each missing right or setting, with the statement that fixes it")
        }
        "42704" if kind == Kind::Grant => {
            return error
                .with_class(Class::Config)
                .hint("create the role, or take it out of `grants`")
                .at_key("grants");
        }
        "23505" | "23502" if kind == Kind::AddKey => (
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
    let error =
        if code == LOCK_NOT_AVAILABLE && kind != Kind::State { error.with_code(Code::TableBusy) } else { error };
    error.with_class(class).hint(hint)
}
