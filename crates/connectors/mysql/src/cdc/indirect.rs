//! Which tables a write that is logged as a statement may have changed without naming them: through a trigger, a view or a
//! function.

use std::collections::{HashMap, HashSet};

use alluvion_core::Result;

use super::statement::Statement;
use crate::catalog;
use crate::client::{Session, quote_text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Indirection {
    None,
    /// The user lacks the rights to see whether there is a trigger, view or function.
    Unknown,
    Some,
}

/// By database: the names of its views, its routines and its tables with triggers, in lower case, and whether that list
/// is complete.
#[derive(Default)]
pub struct Indirections(HashMap<String, (HashSet<String>, bool)>);

impl Indirections {
    pub fn of(&mut self, statement: &Statement, session: &mut Session) -> Result<Indirection> {
        let mut most = Indirection::None;
        for database in statement.databases().collect::<HashSet<_>>() {
            if !self.0.contains_key(database) {
                self.0.insert(database.to_owned(), read(session, database)?);
            }
            let (names, are_all) = &self.0[database];
            let is_garbled = |word: &str| word.contains(char::REPLACEMENT_CHARACTER);
            most = most.max(match statement.words().any(|word| names.contains(&word.to_lowercase())) {
                true => Indirection::Some,
                false if *are_all && !statement.words().any(is_garbled) => Indirection::None,
                false => Indirection::Unknown,
            });
        }
        Ok(most)
    }
}

fn read(session: &mut Session, database: &str) -> Result<(HashSet<String>, bool)> {
    let (database, account) = (quote_text(database), quote_text(&catalog::account(session)?));
    let names = session.rows(&format!(
        "SELECT CAST(event_object_table AS BINARY) FROM information_schema.triggers WHERE trigger_schema = {database} \
         UNION SELECT CAST(table_name AS BINARY) FROM information_schema.tables WHERE table_schema = {database} AND table_type = 'VIEW' \
         UNION SELECT CAST(routine_name AS BINARY) FROM information_schema.routines WHERE routine_schema = {database}"
    ))?;
    let rights = session.rows(&format!(
        "SELECT privilege_type FROM information_schema.user_privileges WHERE grantee = {account} \
         UNION SELECT privilege_type FROM information_schema.schema_privileges WHERE grantee = {account} AND table_schema = {database}"
    ))?;
    let rights: Vec<String> = rights.into_iter().flatten().flatten().collect();
    let sees_all = ["SELECT", "TRIGGER", "EXECUTE"].iter().all(|needed| rights.iter().any(|right| right == needed));
    Ok((names.into_iter().flatten().flatten().map(|name| name.to_lowercase()).collect(), sees_all))
}
