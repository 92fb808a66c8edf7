//! Lists what happens to each key, and works out from that which versions there are.
//!
//! A key's events are ordered by `txn`: 0 for its stored version, and else the record's number ([`RecordsPerKey`]). An
//! upsert begins a version unless the event before it is an upsert with the same digest. The first delete after that closes
//! the version.

use alluvion_core::{Column, Part, RecordsPerKey, Role};
use jiff::Timestamp;

use crate::plan::{Planner, Purpose, Side, Statement, all, list, work};

/// The kinds of event. A stored version counts as an upsert while it is current, and then as a delete.
const UPSERT: u8 = 1;
/// A delete that has values, which are stored if its key is unknown.
const FLAG: u8 = 2;
const DELETE: u8 = 3;

impl Planner<'_> {
    pub(super) fn list_events(&self) -> Vec<Statement> {
        let [events, latest, sums, versions] = ["events", "latest", "sums", "versions"].map(|name| self.scratch(name));
        let add = |query: String| work(format!("INSERT INTO {events} {query}"));
        let mut statements =
            Vec::from_iter(self.parts_with_values().into_iter().map(|part| add(self.staged_events(part))));
        if self.is_staged(Part::DeletedKeys) {
            let [txn, time] = [Role::Version, Role::ValidFrom].map(|role| format!("t.{}", self.role_name(0, &role)));
            let keys = format!("{} AS t", self.stage(Part::DeletedKeys, 0));
            statements.push(self.add_deletes(&self.key(), &txn, &time, &keys));
        }
        statements.extend(self.add_truncate());
        statements.extend(self.analyze(&events));
        statements.push(work(format!(
            "INSERT INTO {latest} ({}, version) {}",
            self.key_names(),
            self.latest_versions()
        )));
        statements.extend(self.analyze(&latest));
        statements.push(add(self.stored_events()));
        statements.extend(self.drop_past_events());
        let compared = self.tables().skip(1).filter(|table| !self.load.versioning.ignored_tables.contains(table));
        statements.extend(
            compared
                .flat_map(|table| self.child_sums(table))
                .map(|query| work(format!("INSERT INTO {sums} (root_id, txn, digest) {query}"))),
        );
        statements.push(work(format!("INSERT INTO {versions} {}", self.versions())));
        statements.extend(self.analyze(&versions));
        statements
    }

    /// The key of the root row `t`.
    fn key(&self) -> String {
        list(self.catalog().root().key_columns().into_iter().map(|column| format!("t.{}", self.name(column))))
    }

    fn key_names(&self) -> String {
        list((0..self.catalog().root().key_names.len()).map(|at| format!("key_{at}")))
    }

    fn root_id(&self) -> String {
        self.side(Side::Source, 0).id(&Role::Id)
    }

    /// A number for the values of the row `t`, and for its place in its array. A quick hash alone would miss too much.
    /// A stored row that somebody has flagged equals no record.
    fn row_digest(&self, side: Side, table: usize) -> String {
        let is_ignored = |column: &Column| self.load.versioning.ignored_columns.contains(&(table, column.name.clone()));
        let places =
            self.written_columns(table).filter(|column| matches!(column.role, Role::Index | Role::AncestorIndex(_)));
        let columns: Vec<&Column> =
            self.field_columns(table).into_iter().filter(|column| !is_ignored(column)).chain(places).collect();
        let values = self.side(Side::Source, table).values(&columns);
        let is_live = if side == Side::Source { "true".to_owned() } else { self.is_live(table) };
        self.dialect
            .hash(&[self.dialect.sha256(&format!("CASE WHEN {is_live} THEN '{table}:' ELSE '' END || {values}"))])
    }

    /// What the columns of events are called, for a statement that fills only the first ones.
    fn event_columns(&self, more: &str) -> String {
        format!("({}, txn, kind, changed_at{more})", self.key_names())
    }

    fn staged_events(&self, part: Part) -> String {
        let [txn, time] = [Role::Version, Role::ValidFrom].map(|role| self.role_name(0, &role));
        format!(
            "{} SELECT {}, t.{txn}, {}, t.{time}, {}, {} FROM {} AS t",
            self.event_columns(", root_id, digest"),
            self.key(),
            if part == Part::Rows { UPSERT } else { FLAG },
            self.root_id(),
            self.row_digest(Side::Source, 0),
            self.stage(part, 0)
        )
    }

    fn add_deletes(&self, key: &str, txn: &str, time: &str, from: &str) -> Statement {
        let (events, columns) = (self.scratch("events"), self.event_columns(""));
        work(format!("INSERT INTO {events} {columns} SELECT {key}, {txn}, {DELETE}, {time} FROM {from}"))
    }

    /// A key that the same transaction has put back was never seen to be gone.
    fn add_truncate(&self) -> Option<Statement> {
        let (truncate, events) = (self.load.versioning.truncate?, self.scratch("events"));
        let time = Timestamp::from_microsecond(truncate.committed_at).unwrap_or(self.load.versioning.observed_at);
        let (time, txn) = (self.time(time, self.catalog().root().column(&Role::ValidFrom)?), truncate.transaction);
        let is_same = all((0..self.catalog().root().key_names.len()).map(|at| format!("e.key_{at} = k.key_{at}")));
        let keys = format!(
            "(SELECT {} FROM {events} AS e WHERE e.txn < {txn} UNION SELECT {} FROM {} AS t WHERE {}) AS k \
             WHERE NOT EXISTS (SELECT 1 FROM {events} AS e WHERE {is_same} AND e.txn = {txn})",
            self.numbered_key("e"),
            self.key(),
            self.target(0),
            self.is_own_and_live()
        );
        Some(self.add_deletes(&self.numbered_key("k"), &txn.to_string(), &time, &keys))
    }

    /// With an index, a key that has many versions costs no more than one that has few.
    fn latest_versions(&self) -> String {
        let (key, is_same, target) = (self.numbered_key("k"), self.is_about("k", "t", 0), self.stored_keys(0));
        let keys = format!("(SELECT DISTINCT {} FROM {} AS e) AS k", self.numbered_key("e"), self.scratch("events"));
        let last = format!("max(t.{})", self.role_name(0, &Role::Version));
        match self.has_indexed_key() {
            true => format!("SELECT {key}, (SELECT {last} FROM {target} AS t WHERE {is_same}) FROM {keys}"),
            false => format!("SELECT {key}, {last} FROM {keys} JOIN {target} AS t ON {is_same} GROUP BY {key}"),
        }
    }

    fn stored_events(&self) -> String {
        let [version, begin, end] = self.history_names(0);
        format!(
            "{} SELECT {}, 0, CASE WHEN t.{end} IS NULL THEN {UPSERT} ELSE {DELETE} END, COALESCE(t.{end}, t.{begin}), {}, {}, \
             t.{version}, t.{begin} FROM {} AS l JOIN {} AS t ON {} AND l.version = t.{version}",
            self.event_columns(", root_id, digest, version, began_at"),
            self.key(),
            self.root_id(),
            self.row_digest(Side::Destination, 0),
            self.scratch("latest"),
            self.target(0),
            self.is_about("l", "t", 0)
        )
    }

    /// Of a key's dated records, the earlier ones count only if they lie after its stored version, so a reread adds nothing.
    /// They also go if the last one has been left out of the load.
    fn drop_past_events(&self) -> Vec<Statement> {
        if self.load.versioning.records != RecordsPerKey::Dated {
            return Vec::new();
        }
        let (events, last) = (self.scratch("events"), RecordsPerKey::LAST);
        let is_same = all((0..self.catalog().root().key_names.len()).map(|at| format!("e.key_{at} = t.key_{at}")));
        let has = |which: &str| format!("EXISTS (SELECT 1 FROM {events} AS e WHERE {is_same} AND {which})");
        let (is_past, is_followed) =
            (has("e.txn = 0 AND e.changed_at >= t.changed_at"), has(&format!("e.txn = {last}")));
        let remove =
            |which: String| self.remove(&events, &format!("t.txn > 0 AND t.txn < {last} AND {which}"), Purpose::Work);
        vec![remove(is_past), remove(format!("NOT {is_followed}"))]
    }

    /// Queries for the checksums of the staged child rows, and of those of the current versions.
    fn child_sums(&self, table: usize) -> Vec<String> {
        if !self.parts_with_values().contains(&Part::Rows) {
            return Vec::new();
        }
        let [link, version] =
            [Role::AncestorId(0), Role::Version].map(|role| format!("t.{}", self.role_name(table, &role)));
        let [staged, stored] = [Side::Source, Side::Destination].map(|side| self.row_digest(side, table));
        let (stage, target) = (self.stage(Part::Rows, table), self.target(table));
        let current = format!(
            "SELECT DISTINCT e.root_id, e.version FROM {} AS e WHERE e.txn = 0 AND e.kind = {UPSERT}",
            self.scratch("events")
        );
        vec![
            format!("SELECT {link}, {version}, sum({staged}) FROM {stage} AS t GROUP BY {link}, {version}"),
            format!(
                "SELECT {link}, 0, sum({stored}) FROM ({current}) AS e JOIN {target} AS t ON e.root_id = {link} AND e.version = {version} GROUP BY {link}"
            ),
        ]
    }

    /// A version's `txn` is that of the record which has its values, and 0 if the stored row keeps them.
    fn versions(&self) -> String {
        let (key, events) = (self.key_names(), self.scratch("events"));
        let (digest, sums) = match self.tables().len() {
            1 => ("e.digest", String::new()),
            _ => (
                "e.digest + COALESCE(c.digest, 0)",
                format!(
                    " LEFT JOIN (SELECT root_id, txn, sum(digest) AS digest FROM {} GROUP BY root_id, txn) AS c \
                     ON c.root_id = e.root_id AND c.txn = e.txn",
                    self.scratch("sums")
                ),
            ),
        };
        let whole = format!(
            "SELECT {}, e.root_id, e.txn, e.kind, e.changed_at, e.version AS stored_version, e.began_at, {digest} AS digest FROM {events} AS e{sums}",
            self.numbered_key("e")
        );
        // One transaction can delete a key, and write it under another spelling.
        let in_order = format!("PARTITION BY {key} ORDER BY txn, kind DESC");
        let so_far = format!("OVER ({in_order} ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)");
        let paired = format!(
            "SELECT w.*, COALESCE(lag(kind) OVER ({in_order}), 0) AS kind_before, lag(digest) OVER ({in_order}) AS digest_before \
             FROM ({whole}) AS w"
        );
        let marked = format!(
            "SELECT p.*, CASE WHEN txn = 0 THEN 0 WHEN kind = {FLAG} AND kind_before = 0 THEN 1 \
             WHEN kind = {UPSERT} AND (kind_before <> {UPSERT} OR digest <> digest_before) THEN 1 ELSE 0 END AS begins FROM ({paired}) AS p"
        );
        let numbered = format!(
            "SELECT {key}, root_id, txn, kind, kind_before, begins, began_at, max(changed_at) {so_far} AS moment, \
             COALESCE(max(stored_version) {so_far}, 0) + sum(begins) {so_far} AS version FROM ({marked}) AS m"
        );
        let has_values = format!("begins = 1 OR txn = 0 OR (kind = {UPSERT} AND {})", self.rewrites());
        let grouped = format!(
            "SELECT {key}, version, max(CASE WHEN {has_values} THEN root_id END) AS root_id, \
             max(CASE WHEN {has_values} THEN txn END) AS txn, COALESCE(min(began_at), min(moment)) AS valid_from, \
             min(CASE WHEN kind <> {UPSERT} THEN moment END) AS deleted_at, \
             max(CASE WHEN kind = {UPSERT} AND kind_before <> {UPSERT} THEN begins ELSE 0 END) AS is_new, \
             max(CASE WHEN kind = {UPSERT} AND txn = 0 THEN 1 ELSE 0 END) AS was_open \
             FROM ({numbered}) AS n WHERE version > 0 GROUP BY {key}, version"
        );
        format!(
            "({key}, version, root_id, txn, valid_from, valid_to, is_deleted, is_new, was_open) \
             SELECT {key}, version, root_id, txn, valid_from, \
             COALESCE(deleted_at, lead(valid_from) OVER (PARTITION BY {key} ORDER BY version)), deleted_at IS NOT NULL, is_new, was_open \
             FROM ({grouped}) AS g"
        )
    }
}
