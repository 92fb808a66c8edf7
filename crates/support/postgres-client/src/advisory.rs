//! Advisory locks, by their names. Each ends with its session.

use sha2::{Digest, Sha256};

/// A query that says whether the lock has been taken.
pub fn try_lock_sql(name: &str) -> String {
    call("pg_try_advisory_lock", name)
}

pub fn unlock_sql(name: &str) -> String {
    call("pg_advisory_unlock", name)
}

fn call(function: &str, name: &str) -> String {
    let digest = Sha256::digest(format!("alluvion {name}"));
    let key = digest.iter().take(8).fold(0_i64, |key, byte| key << 8 | i64::from(*byte));
    format!("SELECT pg_catalog.{function}(CAST('{key}' AS bigint))")
}
