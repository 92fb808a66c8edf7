//! A session's settings: defaults, then the user's `session_sql`, then those on which the values of a read depend.

use alluvion_core::{Context, Result};

use super::Session;

/// While the destination is written, the server has to wait with its rows.
const TIMEOUTS: &str = "net_write_timeout = 86400, wait_timeout = 86400, lock_wait_timeout = 60";
const FIXED: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', sql_quote_show_create = 1, \
    sql_select_limit = 18446744073709551615, autocommit = 1";
const ISOLATION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
/// The fixed settings that users are likely to set. They are read as bytes, which no character set alters.
const WATCHED: [&str; 4] = ["time_zone", "character_set_results", "sql_mode", "sql_select_limit"];

pub fn apply(session: &mut Session) -> Result<()> {
    let limit = if session.is_mariadb { "max_statement_time" } else { "max_execution_time" };
    session.execute(&format!("{FIXED}, {TIMEOUTS}, {limit} = 0"))?;
    if !session.config.session_sql.is_empty() {
        run_users(session)?;
    }
    session.execute(ISOLATION)
}

fn run_users(session: &mut Session) -> Result<()> {
    for (at, statement) in session.config.session_sql.clone().iter().enumerate() {
        session.execute(statement).within(|| format!("statement {} of `session_sql`", at + 1))?;
    }
    let ask = format!("SELECT {} LIMIT 1", WATCHED.map(|name| format!("CAST(@@{name} AS BINARY)")).join(", "));
    let theirs = session.rows(&ask)?.concat();
    // A `timestamp` set by the user would mislead a cursor, and MariaDB can show tables as of a past time.
    let as_of = if session.is_mariadb { ", system_versioning_asof = DEFAULT" } else { "" };
    session.execute(&format!("{FIXED}, timestamp = DEFAULT{as_of}"))?;
    session.execute("COMMIT AND NO CHAIN NO RELEASE")?;
    let ours = session.rows(&ask)?.concat();
    let overruled = (0..WATCHED.len()).filter(|&at| theirs.get(at) != ours.get(at)).map(|at| WATCHED[at]);
    let overruled = overruled.collect::<Vec<_>>().join(", ");
    if !overruled.is_empty() && session.config.overruling.set(()).is_ok() {
        tracing::warn!(
            "`session_sql` sets {overruled}, which Alluvion sets back so that values are read as they are stored"
        );
    }
    Ok(())
}
