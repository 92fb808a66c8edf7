//! Builds the SQL that involves a cursor's columns.

use alluvion_core::{Lookback, Result, Table};
use alluvion_source_kit::{COMMIT_WAIT_SECONDS, CursorKind, CursorValues, Window, look_backs, places};

use crate::types::Kind;
use crate::types::rows::Column;
use alluvion_postgres_client::{Client, quote_name, quote_text};

pub struct CursorColumns<'c>(Vec<&'c Column>);

/// The conditions for the rows in a window, and for those beyond its greatest values.
#[derive(PartialEq)]
pub struct Bounds {
    pub inside: String,
    pub ahead: String,
}

pub struct Values<'a> {
    pub client: &'a mut Client,
    pub from: &'a str,
    pub cursor: &'a CursorColumns<'a>,
    /// A standby does not see every transaction from its beginning.
    pub is_standby: bool,
}

impl<'c> CursorColumns<'c> {
    pub fn of(table: &Table, columns: &'c [Column]) -> Result<Self> {
        Ok(Self(places(columns, &table.cursor, "cursor")?.into_iter().map(|at| &columns[at]).collect()))
    }

    pub fn labels(&self) -> Vec<String> {
        self.0.iter().map(|column| kind_of(column).label(&column.name)).collect()
    }

    pub fn bounds(&self, window: &Window, lookback: Option<Lookback>) -> Result<Bounds> {
        let names: Vec<String> = self.0.iter().map(|column| quote_name(&column.name)).collect();
        let sizes = look_backs(lookback, self.0.iter().map(|column| kind_of(column)))?;
        let inside = window.sql(&names, |at, floor| {
            let back = sizes[at].map(|size| match kind_of(self.0[at]) {
                CursorKind::Time => format!("::timestamptz - interval '{size} microseconds'"),
                _ if self.0[at].ty.ty.is_integer() => format!("::bigint - {size}"),
                _ => format!("::numeric - {size}"),
            });
            Ok(format!("{}{}", quote_text(floor), back.unwrap_or_default()))
        })?;
        Ok(Bounds { inside, ahead: window.sql_ahead(&names, |_, high| Ok(quote_text(high)))? })
    }

    /// SQL for the cursor's values as text, which stays the same if a column changes to another type of the same kind.
    pub fn text(&self) -> String {
        let value = |column: &&Column| match (kind_of(column), quote_name(&column.name)) {
            (CursorKind::Time, name) => format!("extract(epoch FROM {name})::float8"),
            (CursorKind::Number, name) => format!("{name}::float8"),
            (CursorKind::Other, name) => name,
        };
        format!("ROW({})::text", self.0.iter().map(value).collect::<Vec<_>>().join(", "))
    }

    /// Whether the cursor is a single numeric column whose maximum is now below the bookmark.
    pub fn has_restarted(&self, client: &mut Client, from: &str, window: &Window) -> Result<bool> {
        let ([column], [Some(high)]) = (self.0.as_slice(), window.high.as_slice()) else { return Ok(false) };
        let sql = format!("SELECT FROM {from} HAVING max({}) < {}", quote_name(&column.name), quote_text(high));
        Ok(kind_of(column) == CursorKind::Number && !client.query(&sql, &[])?.is_empty())
    }
}

impl Values<'_> {
    fn last(&mut self, at: usize, from: Option<&str>, condition: &str) -> Result<Option<String>> {
        let name = quote_name(&self.cursor.0[at].name);
        let is_new = from.map(|from| format!("AND {name} >= {}", quote_text(from))).unwrap_or_default();
        let sql =
            format!("SELECT {name} FROM {} WHERE {name} {condition} {is_new} ORDER BY {name} DESC LIMIT 1", self.from);
        Ok(self.client.values(&sql, &[])?.next().or(from.map(str::to_owned)))
    }
}

impl CursorValues for Values<'_> {
    /// Ignores future times and NaN, which as a bookmark would hide all later rows.
    fn greatest(&mut self, at: usize, from: Option<&str>) -> Result<Option<String>> {
        let is_sound = match self.cursor.0[at].ty.kind {
            Kind::Date | Kind::Timestamp => "<= now()",
            Kind::Float4 | Kind::Float8 | Kind::Numeric => "<> 'NaN'",
            _ => "IS NOT NULL",
        };
        self.last(at, from, is_sound)
    }

    /// An application may read the clock before its transaction begins, so times need a margin. A serial is drawn
    /// inside the transaction, so it needs none.
    fn final_below(&mut self, at: usize, from: Option<&str>, high: &str) -> Result<Option<String>> {
        if kind_of(self.cursor.0[at]) != CursorKind::Time {
            return Ok(if self.is_standby { from } else { Some(high) }.map(str::to_owned));
        }
        self.last(at, from, &format!("<= {}::timestamptz - interval '{COMMIT_WAIT_SECONDS} seconds'", quote_text(high)))
    }
}

fn kind_of(column: &Column) -> CursorKind {
    match column.ty.kind {
        Kind::Date | Kind::Timestamp => CursorKind::Time,
        Kind::Int2 | Kind::Int4 | Kind::Int8 | Kind::Float4 | Kind::Float8 | Kind::Numeric => CursorKind::Number,
        _ => CursorKind::Other,
    }
}
