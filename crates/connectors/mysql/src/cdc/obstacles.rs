//! Why the log cannot carry a table.

use alluvion_core::{Result, Table};

use super::cascade::ForeignKeys;
use super::filter::Filter;
use super::snapshot;
use crate::catalog::{Name, Relation};
use crate::client::Session;

/// These engines keep their rows elsewhere, so changes may not appear in this server's log.
const REMOTE_ENGINES: [&str; 5] = ["BLACKHOLE", "CONNECT", "FEDERATED", "MRG_MYISAM", "SPIDER"];

pub fn all(session: &mut Session, relations: &[Relation], tables: &[&Table]) -> Result<Vec<Option<String>>> {
    let (filter, mut keys) = (Filter::read(session)?, ForeignKeys::default());
    let mut of_table = |table: &Table| {
        if table.source.query.is_some() {
            return Ok(Some("it is a query; give it a `cursor` to read less".to_owned()));
        }
        let name = Name::of(&table.source);
        // A table that is not there fails when it is read.
        let Some(relation) = relations.iter().find(|relation| relation.name == name) else { return Ok(None) };
        if let Some(obstacle) = of_kind(relation) {
            return Ok(Some(obstacle));
        }
        let watches = match keys.watches(session, &name)? {
            Ok(watches) => watches,
            Err(obstacle) => return Ok(Some(obstacle)),
        };
        if let Some(filter) = &filter {
            let mut needed = std::iter::once(&name).chain(watches.iter().map(|watch| &watch.table));
            if let Some(left_out) = needed.find(|name| filter.leaves_out(name)) {
                return Ok(Some(format!(
                    "{filter} leaves {left_out} out of the source's log; start the server without that option"
                )));
            }
            if filter.storage_of(&name).is_empty() {
                return Ok(Some(format!(
                    "{filter} can hide a TRUNCATE from the source's log; start the server without that option, or grant \
                     PROCESS, which shows when an InnoDB table has been emptied"
                )));
            }
        }
        let needs_lock = snapshot::needs_exact_point(table) && !relation.has_snapshots();
        Ok((needs_lock && !snapshot::may_lock(session, &name)?).then(|| {
            format!(
                "{} has no snapshots, so its copy cannot be matched to an exact place in the log; grant LOCK TABLES on its database, or \
                 merge it by a `key`",
                relation.engine
            )
        }))
    };
    tables.iter().map(|table| of_table(table)).collect()
}

fn of_kind(relation: &Relation) -> Option<String> {
    let what = match relation.kind.as_str() {
        _ if relation.is_view() => "it is a view".to_owned(),
        "SYSTEM VERSIONED" => "it is system-versioned, and its log has rows that it does not show".to_owned(),
        _ if REMOTE_ENGINES.iter().any(|engine| engine.eq_ignore_ascii_case(&relation.engine)) => {
            format!("the engine {} keeps no rows of its own", relation.engine)
        }
        _ => return None,
    };
    Some(format!("{what}; give it a `cursor` to read less"))
}
