//! CDC for a table without a key. New rows are added first. Then each delete, and the old row of each update, removes
//! one live row with the same values. So duplicates are counted correctly, and the order of the changes does not
//! matter.

use alluvion_core::{Column, Part, Role, Type};

use super::conditions::all;
use super::{Count, Planner, Purpose, Side, Statement};

/// The most columns that are used to narrow the search for equal rows.
const MOST_BOUNDS: usize = 4;

impl Planner<'_> {
    /// A truncate or a new copy deletes all live rows, before the load's rows are written.
    pub(super) fn sweep_keyless(&self) -> Vec<Statement> {
        if !self.load.matches_whole_rows() || !self.load.sweep {
            return Vec::new();
        }
        let deletes = self.existing_tables().rev().map(|table| self.delete(table, &self.is_live_in_share(table)));
        [self.count_live(Count::LiveBefore)].into_iter().chain(deletes).collect()
    }

    pub(super) fn remove_equal_rows(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        for part in [Part::DeletedKeys, Part::SoftDeletes].into_iter().filter(|part| self.is_staged(*part)) {
            let is_matched = self.is_matched(part);
            let statement = match part {
                Part::DeletedKeys => self.remove(&self.target(0), &is_matched, Purpose::Work),
                _ => self.delete(0, &is_matched),
            };
            statements.push(Statement { purpose: Purpose::Matches(part), ..statement });
        }
        statements.extend(self.load.sweep.then(|| self.count_live(Count::LiveAfter)));
        statements
    }

    /// Whether `t` is one of the live rows that the part's rows stand for.
    fn is_matched(&self, part: Part) -> String {
        let Some(address) = self.row_address() else { return "false".to_owned() };
        let (stage, values) = (self.stage(part, 0), self.side(Side::Destination, 0).whole_row());
        let wanted = format!(
            "SELECT w.row_values, count(*) AS copies FROM (SELECT {values} AS row_values FROM {stage} AS t) AS w GROUP BY w.row_values"
        );
        let is_candidate = all([self.is_live(0)].into_iter().chain(self.bounds(&stage)));
        let candidates = format!(
            "SELECT t.{address} AS address, {values} AS row_values FROM {} AS t WHERE {is_candidate}",
            self.target(0)
        );
        format!(
            "t.{address} IN (SELECT m.address FROM (SELECT c.address, g.copies, \
             row_number() OVER (PARTITION BY c.row_values ORDER BY c.address) AS nth \
             FROM ({candidates}) AS c JOIN ({wanted}) AS g ON g.row_values = c.row_values) AS m WHERE m.nth <= m.copies)"
        )
    }

    /// The column that tells equal rows apart: the id, or else the database's hidden row address. None if there is
    /// neither, or a column shadows the address.
    pub(super) fn row_address(&self) -> Option<String> {
        let root = self.catalog().root();
        let hidden = self.dialect.capabilities().row_address.filter(|name| root.column_named(name).is_none());
        root.column(&Role::Id).map(|id| self.name(id)).or(hidden.map(str::to_owned))
    }

    /// Turning a whole row into text is slow, so first skip the rows outside the staged range of a few integer and time
    /// columns.
    fn bounds(&self, stage: &str) -> Vec<String> {
        let is_plain = |column: &&Column| {
            let ty = column.ty();
            column.native.is_none()
                && (ty.is_integer() || matches!(ty, Type::Date | Type::Timestamp | Type::TimestampTz))
        };
        let bound = |column: &Column| {
            let name = self.name(column);
            let [least, greatest] = ["min", "max"].map(|end| format!("(SELECT {end}(s.{name}) FROM {stage} AS s)"));
            format!("(t.{name} IS NULL OR (t.{name} >= {least} AND t.{name} <= {greatest}))")
        };
        self.field_columns(0).into_iter().filter(is_plain).take(MOST_BOUNDS).map(bound).collect()
    }
}
