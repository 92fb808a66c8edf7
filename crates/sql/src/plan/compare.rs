//! The statements that compare staged rows with the live ones. They write only to temporary tables, whose rows are keys
//! and digests, so that no join or grouping is as wide as the table. Each statement has one large join or grouping,
//! since DuckDB cannot always spill two at once.
//!
//! | Table | A row for each | Columns |
//! |---|---|---|
//! | roots, one a side | live root | `root_id`, `root_key`, `digest` |
//! | unmatched | row, root or child, that the sides do not have equally often | `table_no`, `root_key`, `element_key`, `surplus` |
//! | verdicts, only by key | root that differs | `root_key`, `kind` |

use alluvion_core::{Part, Role};

use super::sides::{Side, SideTable};
use super::{Planner, Statement, drop_table, list, work};
use crate::edit::Target;

/// A child row without a live root gets this prefix and its link as its root key. No real key starts with it.
pub(super) const ORPHAN: &str = "'?'";

impl<'a> Planner<'a> {
    pub(crate) fn compare(&self) -> Vec<Statement> {
        let stages = self.stages().map(|(part, table)| self.stage(part, table));
        let mut statements = Vec::from_iter(stages.filter_map(|stage| self.analyze(&stage)));
        for side in [Side::Source, Side::Destination] {
            statements.push(self.digest_roots(&self.side(side, 0)));
            statements.extend(self.analyze(&self.roots(side)));
        }
        let unmatched = self.unmatched();
        let [source, destination] = [Side::Source, Side::Destination].map(|side| {
            let (weight, roots, empty) = (weight(side), self.roots(side), self.empty_text());
            format!("SELECT r.root_key, {empty} AS element_key, r.digest, {weight} AS weight FROM {roots} AS r")
        });
        let of_roots = unmatched_among(0, &format!("({source} UNION ALL {destination})"));
        statements.push(self.select_into(&unmatched, &of_roots));
        statements.extend(self.tables().skip(1).flat_map(|table| self.compare_children(table)));
        statements.extend(self.analyze(&unmatched));
        if self.compares_by_key() {
            statements.extend(self.find_verdicts());
        } else {
            // Do not also list the children of a root that is itself missing or extra.
            let of_root = format!("SELECT 1 FROM {unmatched} AS r WHERE r.table_no = 0 AND r.root_key = u.root_key");
            statements.push(work(unmatched.delete("u", &format!("u.table_no > 0 AND EXISTS ({of_root})"))));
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
        let as_text = |number| self.dialect.as_text(&format!("CAST(COALESCE((SELECT {number}), 0) AS BIGINT)"));
        format!("SELECT {}", list(roots.into_iter().chain(kinds).map(as_text)))
    }

    fn digest_roots(&self, root: &SideTable<'_>) -> Statement {
        let (id, key, digest, rows, is_live) =
            (root.id(&Role::Id), root.root_key(), root.digest(), root.relation(), root.is_live());
        let query =
            format!("SELECT {id} AS root_id, {key} AS root_key, {digest} AS digest FROM {rows} WHERE {is_live}");
        self.select_into(&self.roots(root.side), &query)
    }

    /// A table's rows as `t`, to follow FROM, and the key of each one's root.
    pub(super) fn with_root_key(&self, rows: &SideTable<'_>) -> (String, String) {
        if rows.table == 0 {
            return (rows.relation(), rows.root_key());
        }
        let link = rows.id(&Role::AncestorId(0));
        (
            format!("{} LEFT JOIN {} AS r ON r.root_id = {link}", rows.relation(), self.roots(rows.side)),
            format!("COALESCE(r.root_key, {ORPHAN} || {link}, {ORPHAN})"),
        )
    }

    fn compare_children(&self, table: usize) -> Vec<Statement> {
        let [source, destination] = [Side::Source, Side::Destination].map(|side| {
            let rows = self.side(side, table);
            let (from, root_key) = self.with_root_key(&rows);
            format!(
                "SELECT {root_key} AS root_key, {} AS element_key, {} AS digest, {} AS weight FROM {from} WHERE {}",
                rows.element_key(),
                rows.digest(),
                weight(side),
                rows.is_live()
            )
        });
        let both = self.scratch("elements");
        let mut statements = vec![self.select_into(&both, &source), work(format!("INSERT INTO {both} {destination}"))];
        statements.extend(self.analyze(&both));
        statements.push(work(format!("INSERT INTO {} {}", self.unmatched(), unmatched_among(table, &both))));
        statements.push(drop_table(&both));
        statements
    }

    fn find_verdicts(&self) -> Vec<Statement> {
        let (source, unmatched, verdicts) = (self.roots(Side::Source), self.unmatched(), self.verdicts());
        // If only the source's root is unmatched, the destination has no row with its key.
        let kind = "CASE WHEN min(CASE WHEN u.table_no = 0 THEN u.surplus END) > 0 THEN 'missing' ELSE 'different' END";
        let kind = self.dialect.as_text(kind);
        let query = format!("SELECT u.root_key, {kind} AS kind FROM {unmatched} AS u GROUP BY u.root_key");
        let mut statements = vec![self.select_into(&verdicts, &query)];
        statements.extend(self.analyze(&verdicts));
        let is_among = |rows: &str, key: &str| format!("EXISTS (SELECT 1 FROM {rows} AS t WHERE {key} = v.root_key)");
        let is_extra = format!("NOT {}", is_among(&source, "t.root_key"));
        statements.push(work(verdicts.update("v", "kind = 'extra'", None, &is_extra)));
        // These do not count as extra: the leftover children of a missing root, and the row of a rejected record.
        let mut excuses = vec![is_among(&source, &format!("({ORPHAN} || t.root_id)"))];
        if self.is_staged(Part::KeptKeys) {
            excuses.push(is_among(&self.stage(Part::KeptKeys, 0), &self.side(Side::Source, 0).root_key()));
        }
        let stored = self.side(Side::Destination, 0);
        excuses.extend(stored.is_outside_range().map(|is_outside| {
            let (rows, key, is_live) = (stored.relation(), stored.root_key(), stored.is_live());
            format!("EXISTS (SELECT 1 FROM {rows} WHERE {key} = v.root_key AND {is_live} AND {is_outside})")
        }));
        let excuse = |is_excused| work(verdicts.delete("v", &format!("v.kind = 'extra' AND {is_excused}")));
        statements.extend(excuses.into_iter().map(excuse));
        statements
    }

    pub(super) fn roots(&self, side: Side) -> Target<'a> {
        self.scratch(&format!("{side:?}_roots").to_lowercase())
    }

    pub(super) fn unmatched(&self) -> Target<'a> {
        self.scratch("unmatched")
    }

    pub(super) fn verdicts(&self) -> Target<'a> {
        self.scratch("verdicts")
    }

    pub(super) fn scratch(&self, name: &str) -> Target<'a> {
        Target::new(self.dialect, self.temporary(name))
    }
}

/// Opposite signs, so that rows which both sides have cancel out.
fn weight(side: Side) -> i8 {
    if side == Side::Source { 1 } else { -1 }
}

fn unmatched_among(table: usize, both_sides: &str) -> String {
    format!(
        "SELECT CAST({table} AS INTEGER) AS table_no, b.root_key, b.element_key, CAST(sum(b.weight) AS BIGINT) AS surplus \
         FROM {both_sides} AS b GROUP BY b.root_key, b.element_key, b.digest HAVING sum(b.weight) <> 0"
    )
}
