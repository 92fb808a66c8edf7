//! The statements that compare staged rows with the live ones. They write only to temporary tables, whose rows are keys
//! and digests, so that no join or grouping is as wide as the table.
//!
//! | Table | A row for each | Columns |
//! |---|---|---|
//! | roots, one a side | live root | `root_id`, `root_key`, `digest` |
//! | unmatched | row, root or child, that the sides do not have equally often | `table_no`, `root_key`, `element_key`, `surplus` |
//! | verdicts, only by key | root that differs | `root_key`, `kind` |

use alluvion_core::{Part, Role};

use super::sides::{Side, SideTable};
use super::{Planner, list};
use crate::Relation;

/// Children without a live root get this and their link as their root's key. No real key starts so.
pub(super) const ORPHAN: &str = "'?'";

impl Planner<'_> {
    pub(crate) fn compare(&self) -> Vec<String> {
        let analyze = |table: String| self.dialect.analyze(&table);
        let mut statements = Vec::from_iter(self.stages().filter_map(|(part, table)| analyze(self.stage(part, table))));
        for side in [Side::Source, Side::Destination] {
            statements.push(self.digest_roots(&self.side(side, 0)));
            statements.extend(analyze(self.roots(side)));
        }
        let unmatched = self.unmatched();
        statements.push(format!("CREATE TEMPORARY TABLE {unmatched} AS {}", self.unmatched_rows(0)));
        let of_child = |table| format!("INSERT INTO {unmatched} {}", self.unmatched_rows(table));
        statements.extend(self.tables().skip(1).map(of_child));
        statements.extend(analyze(self.unmatched()));
        if self.compares_by_key() {
            statements.push(self.judge());
            statements.extend(analyze(self.verdicts()));
        } else {
            // The children of a root that is itself missing or extra say nothing new.
            let of_root = format!("SELECT 1 FROM {unmatched} AS r WHERE r.table_no = 0 AND r.root_key = u.root_key");
            statements.push(format!("DELETE FROM {unmatched} AS u WHERE u.table_no > 0 AND EXISTS ({of_root})"));
        }
        statements
    }

    /// A query for the live roots of the source and of the destination, and for what is missing, extra and different.
    pub(crate) fn count_differences(&self) -> String {
        let roots = [Side::Source, Side::Destination].map(|side| format!("count(*) FROM {} AS r", self.roots(side)));
        let kinds = if self.compares_by_key() {
            ["missing", "extra", "different"]
                .map(|kind| format!("count(*) FROM {} AS v WHERE v.kind = '{kind}'", self.verdicts()))
        } else {
            ["u.surplus > 0", "u.surplus < 0", "false"]
                .map(|condition| format!("sum(abs(u.surplus)) FROM {} AS u WHERE {condition}", self.unmatched()))
        };
        let numbers = roots.into_iter().chain(kinds);
        format!("SELECT {}", list(numbers.map(|number| format!("CAST(COALESCE((SELECT {number}), 0) AS VARCHAR)"))))
    }

    fn digest_roots(&self, root: &SideTable<'_>) -> String {
        format!(
            "CREATE TEMPORARY TABLE {} AS SELECT {} AS root_id, {} AS root_key, {} AS digest FROM {} WHERE {}",
            self.roots(root.side),
            root.system_value(&Role::Id),
            root.root_key(),
            root.digest(),
            root.relation(),
            root.is_live()
        )
    }

    /// A table's rows as `t`, to follow FROM, and the key of each one's root.
    pub(super) fn with_root_key(&self, rows: &SideTable<'_>) -> (String, String) {
        if rows.table == 0 {
            return (rows.relation(), rows.root_key());
        }
        let link = rows.system_value(&Role::AncestorId(0));
        (
            format!("{} LEFT JOIN {} AS r ON r.root_id = {link}", rows.relation(), self.roots(rows.side)),
            format!("COALESCE(r.root_key, {ORPHAN} || {link}, {ORPHAN})"),
        )
    }

    fn unmatched_rows(&self, table: usize) -> String {
        let [source, destination] = [(Side::Source, 1), (Side::Destination, -1)].map(|(side, weight)| {
            let rows = self.side(side, table);
            let (root_key, digest, from) = if table == 0 {
                ("r.root_key".to_owned(), "r.digest".to_owned(), format!("{} AS r", self.roots(side)))
            } else {
                let (from, root_key) = self.with_root_key(&rows);
                (root_key, rows.digest(), format!("{from} WHERE {}", rows.is_live()))
            };
            let element_key = rows.element_key();
            format!(
                "SELECT {root_key} AS root_key, {element_key} AS element_key, {digest} AS digest, {weight} AS weight \
                 FROM {from}"
            )
        });
        format!(
            "SELECT {table} AS table_no, b.root_key, b.element_key, CAST(sum(b.weight) AS BIGINT) AS surplus \
             FROM ({source} UNION ALL {destination}) AS b \
             GROUP BY b.root_key, b.element_key, b.digest HAVING sum(b.weight) <> 0"
        )
    }

    fn judge(&self) -> String {
        let (source, unmatched) = (self.roots(Side::Source), self.unmatched());
        // Where only the source has a root unmatched, the destination has no row with its key.
        let differing = format!(
            "SELECT u.root_key, min(CASE WHEN u.table_no = 0 THEN u.surplus END) AS least_surplus \
             FROM {unmatched} AS u GROUP BY u.root_key"
        );
        let kind =
            "CASE WHEN s.root_key IS NULL THEN 'extra' WHEN d.least_surplus > 0 THEN 'missing' ELSE 'different' END";
        // What is left of a missing root's children is no difference of its own, and a rejected record is no evidence.
        let mut excused = vec![format!("SELECT {ORPHAN} || r.root_id AS root_key FROM {source} AS r")];
        if self.is_staged(Part::Protected) {
            let (key, stage) = (self.side(Side::Source, 0).root_key(), self.stage(Part::Protected, 0));
            excused.push(format!(
                "SELECT p.root_key FROM (SELECT {key} AS root_key FROM {stage} AS t) AS p \
                 WHERE NOT EXISTS (SELECT 1 FROM {source} AS r WHERE r.root_key = p.root_key)"
            ));
        }
        format!(
            "CREATE TEMPORARY TABLE {} AS SELECT d.root_key, CAST({kind} AS VARCHAR) AS kind \
             FROM ({differing}) AS d LEFT JOIN {source} AS s ON s.root_key = d.root_key \
             WHERE NOT EXISTS (SELECT 1 FROM ({}) AS e WHERE e.root_key = d.root_key)",
            self.verdicts(),
            excused.join(" UNION ALL ")
        )
    }

    pub(super) fn roots(&self, side: Side) -> String {
        self.scratch(&format!("{side:?}_roots").to_lowercase())
    }

    pub(super) fn unmatched(&self) -> String {
        self.scratch("unmatched")
    }

    pub(super) fn verdicts(&self) -> String {
        self.scratch("verdicts")
    }

    pub(super) fn scratch(&self, name: &str) -> String {
        self.dialect.relation(&Relation::Temporary(format!("alluvion_{name}")))
    }
}
