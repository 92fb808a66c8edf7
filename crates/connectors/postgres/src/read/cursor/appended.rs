//! Keeps the [`Ledger`] of a table that is appended to. The server hashes the rows, and the new ones are then read by
//! their physical addresses.

use alluvion_core::{Error, Result};
use alluvion_source_kit::{Ledger, NewRows, Part, RowDigests, RowKey, Side, Visit, WindowRows, appends_by_key};

use super::columns::{Bounds, CursorColumns};
use super::{Cursor, row_hash};
use alluvion_postgres_client::{quote_name, quote_text};

/// A row's physical address, which is valid for as long as the snapshot lasts.
const PLACE: &str = "concat(tableoid, ctid)";

pub struct Appended<'a, 'c> {
    cursor: &'a mut Cursor<'c>,
    /// The columns to hash, and those that the previous job hashed (None if their values have changed since).
    hashed: Vec<&'a str>,
    hashed_then: Option<Vec<&'a str>>,
    /// SQL for a row's key.
    key: String,
    has_serial_key: bool,
    then: &'a Bounds,
    now: &'a Bounds,
    /// A SQL condition that every new row meets.
    can_be_new: &'a str,
    /// The checksum of the rows behind the earlier bookmark.
    checksum: Option<String>,
    new_behind: Vec<String>,
    old_ahead: Vec<String>,
}

impl<'a, 'c> Appended<'a, 'c> {
    pub fn new(cursor: &'a mut Cursor<'c>, columns: &CursorColumns<'_>, now: &'a Bounds) -> Self {
        let Cursor { table, definition, earlier_definition, .. } = *cursor;
        let key: Vec<&str> = table.source.key.iter().map(String::as_str).collect();
        let is_integer =
            |name: &str| cursor.columns.iter().any(|column| column.name == name && column.ty.ty.is_integer());
        let has_serial_key = matches!(key.as_slice(), [only] if is_integer(only));
        let names = key.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ");
        let (hashed, hashed_then) = match appends_by_key(table) {
            true => (key.clone(), None),
            false => (
                definition.loaded(),
                earlier_definition.filter(|then| definition.extends(then)).map(|then| then.loaded()),
            ),
        };
        let key = match key.is_empty() {
            true => columns.text(),
            false if has_serial_key => names,
            false => format!("ROW({names})::text"),
        };
        Self {
            cursor,
            hashed,
            hashed_then,
            key,
            has_serial_key,
            then: now,
            now,
            can_be_new: "false",
            checksum: None,
            new_behind: Vec::new(),
            old_ahead: Vec::new(),
        }
    }

    /// The ledger after a first read.
    pub fn note_all(mut self) -> Result<Ledger> {
        let checksum = self.cursor.checksum(&self.hashed, self.now)?;
        let mut new_rows = NewRows::new(self.cursor.table, Ledger::default(), Some(checksum));
        for part in [Part::Behind, Part::Ahead] {
            self.scan(part, &mut |side, digests| {
                new_rows.note(side, digests);
                false
            })?;
        }
        Ok(new_rows.finish(self.cursor.output))
    }

    /// The condition for the rows that are not in the earlier ledger, and the next ledger. With `can_be_new`, rows that
    /// the ledger cannot tell apart are left to that condition.
    pub fn load_new(
        mut self,
        earlier: Ledger,
        then: &'a Bounds,
        can_be_new: Option<&'a str>,
    ) -> Result<(String, Ledger)> {
        let next = self.cursor.checksum(&self.hashed, self.now)?;
        self.checksum = Some(if then == self.now { next.clone() } else { self.cursor.checksum(&self.hashed, then)? });
        (self.then, self.can_be_new) = (then, can_be_new.unwrap_or("true"));
        let mut new_rows = NewRows::new(self.cursor.table, earlier, Some(next));
        (new_rows.compares_contents, new_rows.allows_repeats) = (self.hashed_then.is_some(), can_be_new.is_some());
        let has_moved = then.inside != self.now.inside;
        new_rows.load_new(&mut self, has_moved, false)?;

        let is_among = |places: &[String]| match places {
            [] => "false".to_owned(),
            _ => format!("{PLACE} IN (SELECT unnest(string_to_array({}, ' ')))", quote_text(&places.join(" "))),
        };
        let (ahead, inside) = (&then.ahead, &then.inside);
        let (old, new) = (is_among(&self.old_ahead), is_among(&self.new_behind));
        let condition = format!("({ahead} AND NOT {old} AND {} OR {inside} AND {new})", self.can_be_new);
        Ok((condition, new_rows.finish(self.cursor.output)))
    }
}

impl WindowRows for Appended<'_, '_> {
    fn scan(&mut self, part: Part, visit: Visit<'_>) -> Result<()> {
        let earlier_hash = self.hashed_then.as_ref().filter(|then| **then != self.hashed);
        let sql = format!(
            "SELECT {}, {}, {}, {}, CASE WHEN {} THEN {PLACE} END FROM {} WHERE {}",
            Side::sql(&self.now.inside, &self.now.ahead),
            row_hash(&self.hashed),
            earlier_hash.map_or_else(|| "NULL".to_owned(), |then| row_hash(then)),
            self.key,
            self.can_be_new,
            self.cursor.from,
            part.sql(&self.then.inside, &self.then.ahead, &self.now.inside)
        );
        // A part may be scanned several times, and only its last scan says which rows are new.
        let mut places = Vec::new();
        self.cursor.client.stream(&sql, |row| {
            let number = |value: &Option<String>| value.as_deref()?.parse::<i64>().ok();
            let [side, hash, earlier_hash, key, place] = row.as_slice() else {
                return Err(Error::system("Postgres sent a row that cannot be read"));
            };
            let is_new = visit(number(side).and_then(Side::from_sql), &|| {
                let key = match number(key).filter(|_| self.has_serial_key) {
                    Some(serial) => RowKey::Serial(serial.into()),
                    None => RowKey::Other(key.as_deref().unwrap_or_default().as_bytes()),
                };
                let hash = number(hash).unwrap_or_default();
                RowDigests::new(hash.cast_unsigned(), number(earlier_hash).unwrap_or(hash).cast_unsigned(), key)
            });
            places.extend(place.as_ref().filter(|_| is_new != (part == Part::Ahead)).cloned());
            Ok(())
        })?;
        match part {
            Part::Behind => self.new_behind = places,
            Part::Ahead => self.old_ahead = places,
            Part::Kept | Part::Gained => {}
        }
        Ok(())
    }

    fn checksum(&mut self) -> Result<Option<String>> {
        Ok(self.checksum.clone())
    }
}
