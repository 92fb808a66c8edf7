//! Takes a table over from a tool that has followed the log with wal2json, without copying it.
//!
//! Alluvion's slot already exists, so it has all later changes. The other tool's slot has the earlier ones, and is only
//! peeked at. It says which keys have changed, and those rows are read from the table as in any copy.

use std::collections::BTreeSet;

use alluvion_core::{Change, Result, Table};
use serde::Deserialize;

use crate::catalog;
use crate::catalog::Relation;
use crate::read::scan::Scan;
use crate::read::snapshot::Lsn;
use crate::types::rows::Column;
use alluvion_postgres_client::{Client, quote_name, quote_text};

/// With more changes than this, a copy is no slower.
const MOST_KEYS: usize = 500_000;
const KEYS_A_QUERY: usize = 10_000;

#[derive(Deserialize)]
pub struct OldSlot {
    pub name: String,
    is_usable: bool,
    acknowledged: Option<Lsn>,
}

/// The keys that have changed since the other tool's bookmark, each a JSON object of texts.
pub struct Backlog {
    keys: Vec<String>,
    /// The key's columns with their types, as a column definition list has them.
    definitions: String,
}

impl OldSlot {
    pub fn find(client: &mut Client, names: &[String]) -> Result<Option<Self>> {
        let sql = "SELECT slot_name AS name, confirmed_flush_lsn AS acknowledged, \
                   plugin = 'wal2json' AND wal_status <> 'lost' AS is_usable \
                   FROM pg_replication_slots WHERE database = current_database() AND slot_name = $1";
        for name in names {
            if let Some(slot) = catalog::records(client, sql, &[Some(name)])?.pop() {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }
}

impl Backlog {
    /// The inner error says why the table must be copied instead. Its text follows "because".
    pub fn read(
        client: &mut Client,
        table: &Table,
        relation: &Relation,
        slots: &[String],
        bookmark: &str,
    ) -> Result<Result<Self, String>> {
        #[derive(Deserialize)]
        struct KeyColumn {
            name: String,
            ty: String,
        }
        let Some(OldSlot { name: slot, is_usable: true, acknowledged }) = OldSlot::find(client, slots)? else {
            return Ok(Err("the source has no such wal2json slot as `wal2json_slot` names".to_owned()));
        };
        let Some(bookmark) = bookmark.parse().ok().map(Lsn).or_else(|| bookmark.parse::<Lsn>().ok()) else {
            return Ok(Err(format!("`resume_from` is `{bookmark}`, which is not a position in the log")));
        };
        // PipelineWise writes 1 for the slot's start.
        if bookmark.0 > 1 && acknowledged.is_none_or(|acknowledged| acknowledged > bookmark) {
            return Ok(Err(format!("the slot {slot} is past the bookmark {bookmark}")));
        }
        let sql = "SELECT attname AS name, format_type(atttypid, atttypmod) AS ty FROM pg_attribute \
                   WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped";
        let mut key: Vec<KeyColumn> = catalog::records(client, sql, &[Some(&relation.oid.to_string())])?;
        key.retain(|column| table.key.contains(&column.name));
        // wal2json names a partition and not its table, and has a spelling of its own for bytes.
        if key.is_empty()
            || key.len() < table.key.len()
            || relation.kind == 'p'
            || key.iter().any(|column| column.ty == "bytea")
        {
            return Ok(Err("it is partitioned, or has no key that the old slot can give".to_owned()));
        }
        let names = key.iter().map(|column| quote_text(&column.name)).collect::<Vec<_>>().join(", ");
        // The query returns null for a truncate, or for a change that lacks part of the key.
        let sql = format!(
            "SELECT DISTINCT (SELECT jsonb_object_agg(part ->> 'name', part ->> 'value') FROM jsonb_array_elements(change -> side) AS part \
                 WHERE part ->> 'name' IN ({names}) HAVING count(part ->> 'value') = {})::text \
             FROM (SELECT data::jsonb AS change FROM pg_logical_slot_peek_changes($1, NULL, NULL, 'format-version', '2', \
                 'include-transaction', 'false', 'actions', 'insert,update,delete,truncate', 'add-tables', $2)) AS changes, \
                 unnest(ARRAY['columns', 'identity']) AS side \
             WHERE change -> side IS NOT NULL OR change ->> 'action' = 'T' LIMIT {}",
            key.len(),
            MOST_KEYS + 1
        );
        let filter = format!("{}.{}", escaped(&relation.schema), escaped(&relation.name));
        let keys: Option<BTreeSet<String>> =
            client.query(&sql, &[Some(&slot), Some(&filter)])?.into_iter().map(|mut row| row.pop().flatten()).collect();
        let definition = |column: &KeyColumn| format!("{} {}", quote_name(&column.name), column.ty);
        let definitions = key.iter().map(definition).collect::<Vec<_>>().join(", ");
        Ok(match keys {
            None => Err("it has been truncated since the bookmark, or the old slot lacks a key".to_owned()),
            Some(keys) if keys.len() > MOST_KEYS => {
                Err(format!("over {MOST_KEYS} of its rows have changed since the bookmark"))
            }
            Some(keys) => Ok(Self { keys: keys.into_iter().collect(), definitions }),
        })
    }

    /// Gives the changed rows as they are now, and a delete for each that is gone.
    pub fn scan(&self, scan: &mut Scan<'_>, key: &[Column]) -> Result<()> {
        let names = |alias: &str| {
            key.iter().map(|column| format!("{alias}{}", quote_name(&column.name))).collect::<Vec<_>>().join(", ")
        };
        let (own_key, live_key, changed_key) = (names(""), names("live."), names("changed."));
        scan.matching("false")?;
        for keys in self.keys.chunks(KEYS_A_QUERY) {
            let keys = quote_text(&format!("[{}]", keys.join(",")));
            let changed = format!("jsonb_to_recordset({keys}) AS changed ({})", self.definitions);
            scan.matching(&format!("({own_key}) IN (SELECT {changed_key} FROM {changed})"))?;
            let is_gone =
                format!("NOT EXISTS (SELECT FROM {} AS live WHERE ({live_key}) = ({changed_key}))", scan.from);
            let (client, output) = (&mut *scan.client, &mut *scan.output);
            Scan { client, output, from: &changed, columns: key, change: Some(Change::Delete), ..*scan }
                .matching(&is_gone)?;
        }
        Ok(())
    }
}

/// A name as wal2json's `add-tables` takes it.
fn escaped(name: &str) -> String {
    let is_special = |letter: char| letter.is_ascii() && !letter.is_ascii_alphanumeric();
    name.chars().map(|letter| if is_special(letter) { format!("\\{letter}") } else { letter.to_string() }).collect()
}
