//! Which rows an incremental run reads.
//!
//! The cursor only narrows the search to a [`Window`]. In that, a table's row is new if the last run could not see the
//! transaction that wrote it. So ties, late commits and `lookback` lose nothing and repeat nothing. Where a rewrite has
//! given all rows a new transaction, a merge reads them again, and append goes by its [`Ledger`].

mod activity;
mod appended;
mod columns;

use std::collections::{BTreeMap, BTreeSet};

use alluvion_core::{Error, Lookback, Output, Result, Table};
use alluvion_postgres_client::{Client, Row, quote_name};
use alluvion_source_kit::{Ledger, Part, Window, appends_by_key, cursor_restarted};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::activity::OpenTransactions;
use self::appended::Appended;
use self::columns::{Bounds, CursorColumns, Values};
use super::snapshot::Snapshot;
use crate::catalog;
use crate::catalog::Relation;
use crate::catalog::definition::Definition;
use crate::types::rows::Column;

/// The most transactions that a bookmark lists as seen.
const MOST_SEEN: usize = 10_000;
/// How far apart two transaction ids may be and still be compared, since rows store only the low 32 bits.
const ID_RANGE: u64 = 1 << 31;

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    #[serde(flatten)]
    window: Window,
    /// The server, and the table or a digest of the query.
    source: String,
    /// Changes at a failover, after which transaction ids and cursor values may be reused.
    #[serde(default)]
    timeline: Option<u32>,
    /// The lookback for which `horizon` and `seen` are valid. Under merge, a user lengthens it to find missed rows.
    lookback: Option<u64>,
    /// The rows of all transactions below `horizon` have been read, and so have those of the transactions in `seen`.
    horizon: u64,
    seen: Vec<u32>,
    /// There were too many transactions to list in `seen`, so some before the horizon were still open.
    #[serde(default)]
    has_gaps: bool,
    /// The file of the table, or of each of its partitions, by oid.
    files: BTreeMap<String, String>,
    /// Partitions that have been appended and then detached, by oid.
    #[serde(default)]
    detached: BTreeSet<String>,
    /// Under append, the rows of the window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ledger: Option<Ledger>,
    /// For a view or a query, a checksum of the rows behind the bookmark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    checksum: Option<String>,
}

pub struct Cursor<'a> {
    pub client: &'a mut Client,
    pub table: &'a Table,
    pub relation: Option<&'a Relation>,
    pub from: &'a str,
    pub columns: &'a [Column],
    pub cluster: &'a str,
    pub definition: &'a Definition,
    /// A position stored in format 1 has none.
    pub earlier_definition: Option<&'a Definition>,
    pub output: &'a mut dyn Output,
}

pub struct Plan {
    /// The rows to read, in sets that do not overlap; none for all.
    pub conditions: Option<Vec<String>>,
    pub bookmark: Bookmark,
}

/// Refuses append for views and queries. They have no transaction ids to tell new rows from those already appended.
pub fn check(table: &Table, relation: Option<&Relation>) -> Result<()> {
    if !table.replay_is_safe() && !relation.is_some_and(Relation::is_table) {
        let message = "an incremental run of a view or a query reads some rows twice, which append would store twice";
        return Err(Error::config(message)
            .hint("name the columns that identify a row with `key` (--key), and merge")
            .at_key("cursor"));
    }
    Ok(())
}

impl Bookmark {
    pub fn rename(&mut self, renamed: &[(String, String)]) {
        for label in &mut self.window.columns {
            let Some((name, kind)) = label.rsplit_once(' ') else { continue };
            if let Some((_, new)) = renamed.iter().find(|(old, _)| old == name) {
                *label = format!("{new} {kind}");
            }
        }
    }

    fn has_failed_over(&self, later: &Self) -> bool {
        self.timeline.zip(later.timeline).is_some_and(|(then, now)| then != now)
    }

    fn is_rewritten(&self, oid: &str, later: &Self) -> bool {
        self.files.get(oid).zip(later.files.get(oid)).is_some_and(|(then, now)| then != now)
    }

    /// The condition for the rows that this bookmark's read could not see, ignoring `has_gaps`. None if its transaction
    /// ids are not comparable with those of `later`.
    fn unseen(&self, later: &Self, snapshot: &Snapshot) -> Option<String> {
        let is_comparable = (&self.source, self.lookback) == (&later.source, later.lookback)
            && !self.has_failed_over(later)
            && snapshot.xmax.wrapping_sub(self.horizon) < ID_RANGE;
        let seen = self.seen.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let written = written_between(self.horizon, snapshot.xmax);
        is_comparable.then(|| format!("({written} AND xmin::text::bigint <> ALL ('{{{seen}}}'::bigint[]))"))
    }
}

impl Cursor<'_> {
    /// Without an earlier bookmark, the read begins at `start`.
    pub fn plan(&mut self, earlier: Option<Bookmark>, start: Option<&str>, before: OpenTransactions) -> Result<Plan> {
        check(self.table, self.relation)?;
        let (cursor, appends) = (CursorColumns::of(self.table, self.columns)?, !self.table.replay_is_safe());
        let table = self.relation.filter(|relation| relation.is_table());
        let lookback = self.table.lookback;
        let of_query = || {
            let text = self.relation.map_or_else(|| self.from.to_owned(), Relation::sql);
            hex::encode(&Sha256::digest(text)[..8])
        };
        let mut next = Bookmark {
            window: Window::first(cursor.labels(), start),
            source: format!("{} {}", self.cluster, table.map_or_else(of_query, |table| table.oid.to_string())),
            timeline: catalog::timeline(self.client)?,
            lookback: lookback.filter(|_| !appends).map(|(Lookback::Micros(size) | Lookback::Count(size))| size),
            horizon: 0,
            seen: Vec::new(),
            has_gaps: false,
            files: table.map(|table| self.files(table)).transpose()?.unwrap_or_default(),
            detached: BTreeSet::new(),
            ledger: None,
            checksum: None,
        };
        let earlier = earlier.map(|earlier| self.usable(earlier, &next)).transpose()?.flatten();
        let old = earlier.as_ref().map_or(&next.window, |earlier| &earlier.window).clone();
        let is_standby = before.is_standby;
        let (snapshot, activity) = before.around_snapshot(self.client, &old)?;
        next.window =
            old.next(activity, &mut Values { client: self.client, from: self.from, cursor: &cursor, is_standby })?;

        let (then, now) = (cursor.bounds(&old, lookback)?, cursor.bounds(&next.window, lookback)?);
        if table.is_some() {
            self.note_transactions(&mut next, &snapshot, &now)?;
        } else {
            next.checksum = Some(self.checksum(&self.definition.loaded(), &now)?);
        }
        let conditions = match earlier {
            None => {
                if appends {
                    next.ledger = Some(Appended::new(self, &cursor, &now).note_all()?);
                }
                start.map(|_| vec![then.inside])
            }
            Some(earlier) if table.is_none() => {
                let present = match then == now {
                    true => next.checksum.clone(),
                    false => Some(self.checksum(&self.definition.loaded(), &then)?),
                };
                Some(vec![if present == earlier.checksum { then.ahead } else { then.inside }])
            }
            Some(earlier) if appends => Some(self.new_for_append(earlier, &mut next, &cursor, &snapshot)?),
            Some(earlier) => Some(self.new_for_merge(&earlier, &next, &then, &snapshot)?),
        };
        Ok(Plan { conditions, bookmark: next })
    }

    /// Returns the earlier bookmark if the read can continue from it, or None if the whole table must be read.
    fn usable(&mut self, earlier: Bookmark, next: &Bookmark) -> Result<Option<Bookmark>> {
        if earlier.window.columns != next.window.columns {
            return Window::give_up(self.table, self.output).map(|()| None);
        }
        if !self.table.replay_is_safe() {
            return Ok(Some(earlier));
        }
        let migration = match self.earlier_definition {
            _ if earlier.source != next.source => Some("the source or its server has changed".to_owned()),
            _ if earlier.has_failed_over(next) => Some("another server has taken over".to_owned()),
            Some(definition) => self.definition.migration_since(definition),
            None => self.migration_since_format_1(&earlier)?,
        };
        let is_rewritten = self.relation.is_some_and(|relation| relation.kind == 'r') && earlier.files != next.files;
        let reason = migration.or(is_rewritten.then(|| "it has been rewritten or truncated".to_owned()));
        reason.iter().for_each(|reason| self.output.warn(format!("every row is read again, because {reason}")));
        Ok(reason.is_none().then_some(earlier))
    }

    /// State format 1 stored no definition, so migrations are found by the transaction ids of the catalog's rows.
    fn migration_since_format_1(&mut self, earlier: &Bookmark) -> Result<Option<String>> {
        if let Some(column) = self.columns.iter().find(|column| column.ty.is_local_money()) {
            return Ok(Some(format!("the amounts in column {} were read with two decimals", column.name)));
        }
        let Some(relation) = self.relation else { return Ok(None) };
        let written = written_between(earlier.horizon, earlier.horizon + ID_RANGE);
        let sql =
            format!("SELECT attname FROM pg_attribute WHERE attrelid = $1::oid AND NOT attisdropped AND {written}");
        let altered = self.client.values(&sql, &[Some(&relation.oid.to_string())])?.next();
        Ok(altered.map(|name| format!("column {name} was added or altered")))
    }

    fn note_transactions(&mut self, next: &mut Bookmark, snapshot: &Snapshot, bounds: &Bounds) -> Result<()> {
        next.horizon = snapshot.xmin;
        if snapshot.xmin < snapshot.xmax {
            let (recent, most) = (written_between(snapshot.xmin, snapshot.xmax), MOST_SEEN + 1);
            let sql = format!(
                "SELECT DISTINCT xmin::text FROM {} WHERE {} AND {recent} LIMIT {most}",
                self.from, bounds.inside
            );
            next.seen = self.client.values(&sql, &[])?.filter_map(|id| id.parse().ok()).collect();
        }
        // Rows that are not noted as seen are read again, which append would store twice.
        if next.seen.len() > MOST_SEEN && !self.table.replay_is_safe() {
            (next.horizon, next.seen, next.has_gaps) = (snapshot.xmax, Vec::new(), true);
        }
        Ok(())
    }

    fn new_for_merge(
        &mut self,
        earlier: &Bookmark,
        next: &Bookmark,
        then: &Bounds,
        snapshot: &Snapshot,
    ) -> Result<Vec<String>> {
        let is_changed = |oid: &&String| !earlier.files.contains_key(*oid) || earlier.is_rewritten(oid, next);
        let partitions: Vec<&String> = next.files.keys().filter(is_changed).collect();
        // A migration that adds a column often fills it too, and leaves the cursor as it is.
        let has_gained = self.earlier_definition.is_some_and(|earlier| self.definition.has_gained_columns(earlier));
        let recent = match earlier.unseen(next, snapshot).filter(|_| !earlier.has_gaps) {
            Some(unseen) if has_gained => unseen,
            Some(unseen) => format!("{} AND {unseen}", then.inside),
            None if has_gained => "true".to_owned(),
            None => then.inside.clone(),
        };
        self.with_partitions(recent, &partitions)
    }

    fn new_for_append(
        &mut self,
        mut earlier: Bookmark,
        next: &mut Bookmark,
        cursor: &CursorColumns<'_>,
        snapshot: &Snapshot,
    ) -> Result<Vec<String>> {
        let is_same_table = earlier.source == next.source;
        let is_rewritten = !is_same_table || next.files.keys().any(|oid| earlier.is_rewritten(oid, next));
        if is_rewritten && cursor.has_restarted(self.client, self.from, &earlier.window)? {
            return Err(cursor_restarted());
        }
        let known: BTreeSet<String> = earlier.files.keys().chain(&earlier.detached).cloned().collect();
        let attached: Vec<&String> = next.files.keys().filter(|oid| is_same_table && !known.contains(*oid)).collect();
        next.detached = self.existing(known.iter().filter(|oid| is_same_table && !next.files.contains_key(*oid)))?;

        let ledger = earlier.ledger.take().unwrap_or_else(|| Ledger::default().looking_back(self.table));
        let then = cursor.bounds(&earlier.window, ledger.lookback(self.table))?;
        let now = cursor.bounds(&next.window, self.table.lookback)?;
        let unseen = earlier.unseen(next, snapshot).filter(|_| !is_rewritten);
        let (by_key, is_exact) = (appends_by_key(self.table), !earlier.has_gaps);
        let rows = Appended::new(self, cursor, &now);
        let (recent, ledger) = match unseen {
            Some(unseen) if is_exact && !by_key => {
                let (_, ledger) = rows.load_new(ledger, &then, Some("false"))?;
                (format!("{} AND {unseen}", cursor.bounds(&earlier.window, self.table.lookback)?.inside), ledger)
            }
            Some(unseen) if is_exact => rows.load_new(ledger, &then, Some(&unseen))?,
            Some(unseen) if !by_key => {
                let (unlisted, ledger) = rows.load_new(ledger, &then, None)?;
                (format!("{} AND ({unlisted} OR {unseen})", then.inside), ledger)
            }
            _ => rows.load_new(ledger, &then, None)?,
        };
        next.ledger = Some(ledger);
        self.with_partitions(recent, &attached)
    }

    /// Adds all rows of these partitions, which may have been filled long before they were attached.
    fn with_partitions(&mut self, recent: String, partitions: &[&String]) -> Result<Vec<String>> {
        let mut conditions = vec![recent];
        for oid in partitions {
            conditions[0] = format!("({}) AND tableoid <> {oid}", conditions[0]);
            // Postgres skips the other partitions only if the condition includes this one's bounds.
            let bounds = self.client.values("SELECT pg_get_partition_constraintdef($1::oid)", &[Some(oid)])?.next();
            conditions.push(format!("tableoid = {oid} AND {}", bounds.as_deref().unwrap_or("true")));
        }
        Ok(conditions)
    }

    /// The checksum of the rows behind a window's greatest values.
    fn checksum(&mut self, names: &[&str], Bounds { inside, ahead }: &Bounds) -> Result<String> {
        let (hash, behind) = (row_hash(names), Part::Behind.sql(inside, ahead, inside));
        let sql = format!("SELECT concat(count(*), ' ', sum({hash})) FROM {} WHERE {behind}", self.from);
        Ok(self.client.values(&sql, &[])?.collect())
    }

    fn existing<'o>(&mut self, oids: impl Iterator<Item = &'o String>) -> Result<BTreeSet<String>> {
        let oids = format!("{{{}}}", oids.map(String::as_str).collect::<Vec<_>>().join(","));
        Ok(self.client.values("SELECT oid FROM pg_class WHERE oid = ANY ($1::oid[])", &[Some(&oids)])?.collect())
    }

    fn files(&mut self, table: &Relation) -> Result<BTreeMap<String, String>> {
        let sql =
            format!("SELECT oid, relfilenode FROM pg_class WHERE relkind <> 'p' AND oid IN {}", catalog::family("$1"));
        let pair = |mut row: Row| Some((row.remove(0)?, row.pop()??));
        Ok(self.client.query(&sql, &[Some(&table.oid.to_string())])?.into_iter().filter_map(pair).collect())
    }
}

/// SQL for a hash of these columns' values. Hash partitions rely on the same function, so it never changes.
fn row_hash(names: &[&str]) -> String {
    let names: Vec<String> = names.iter().map(|name| quote_name(name)).collect();
    format!("hashtextextended(ROW({})::text COLLATE \"C\", 0)", names.join(", "))
}

fn written_between(first: u64, end: u64) -> String {
    match end.saturating_sub(first) {
        0 => "false".to_owned(),
        count => format!("(((xmin::text::bigint - {}) & 4294967295) < {count})", first as u32),
    }
}
