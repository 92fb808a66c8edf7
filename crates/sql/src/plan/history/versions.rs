//! Writes the versions that the events have given. One that is stored already may be written again in its place, as for
//! the latest values of ignored fields.

use alluvion_core::{Column, Part, RecordsPerKey, Role};

use crate::plan::{Count, Planner, Purpose, Statement, counted, list, narrowed, work};

impl Planner<'_> {
    pub(super) fn write_versions(&self) -> Vec<Statement> {
        let deleted = format!("{} AS v WHERE v.is_deleted AND (v.was_open = 1 OR v.txn > 0)", self.scratch("versions"));
        let mut statements = vec![self.count(Count::NewlyFlagged, &deleted)];
        for table in self.tables() {
            statements.extend(self.close_stored(table));
            statements.extend(self.supersede_stored_rows(table));
            for part in self.parts_with_values() {
                statements.push(self.insert_versions(part, table));
                if part == Part::Rows {
                    statements.push(self.count(
                        Count::New(table),
                        &format!("{} WHERE v.is_new = 1", self.staged_versions(part, table)),
                    ));
                }
            }
        }
        statements.extend(self.stamp_deleted());
        statements
    }

    /// What a column holds for the version `v`, if it depends on that.
    fn of_version(&self, column: &Column) -> Option<String> {
        Some(match column.role {
            Role::Version => "v.version".to_owned(),
            Role::ValidFrom => "v.valid_from".to_owned(),
            Role::ValidTo => "v.valid_to".to_owned(),
            Role::Deleted => "v.is_deleted".to_owned(),
            Role::DeletedAt => {
                format!("CAST(CASE WHEN v.is_deleted THEN v.valid_to END AS {})", self.column_type(column))
            }
            _ => return None,
        })
    }

    /// Whether the stored row `t` belongs to the version `v`.
    fn is_of_version(&self, table: usize) -> String {
        format!("{} AND v.version = t.{}", self.is_about("v", "t", table), self.role_name(table, &Role::Version))
    }

    /// A delete stamps the row as it does under merge. A version that only has a successor keeps the job that brought it, but
    /// gets a new load time, by which readers find the rows that have changed.
    fn close_stored(&self, table: usize) -> [Statement; 2] {
        let (target, versions) = (self.target(table), format!("{} AS v", self.scratch("versions")));
        [false, true].map(|is_deleted| {
            let set = |column: &Column| {
                let value = match column.role {
                    Role::ValidTo | Role::Deleted | Role::DeletedAt => self.of_version(column),
                    Role::LoadedAt | Role::BatchedAt => self.flag(column),
                    _ => self.flag(column).filter(|_| is_deleted),
                };
                Some(format!("{} = {}", self.name(column), value?))
            };
            let how = if is_deleted { "v.is_deleted" } else { "NOT v.is_deleted AND v.valid_to IS NOT NULL" };
            let condition = format!("{} AND v.txn = 0 AND v.was_open = 1 AND {how}", self.is_of_version(table));
            let sql =
                target.update("t", &list(self.written_columns(table).filter_map(set)), Some(&versions), &condition);
            counted(if is_deleted && table > 0 { Purpose::Deletes(table) } else { Purpose::Work }, sql)
        })
    }

    /// Removes or overwrites the stored rows of the versions that are written. Any of a later version have lost their root.
    fn supersede_stored_rows(&self, table: usize) -> Vec<Statement> {
        let (target, versions, version) =
            (self.target(table), self.scratch("versions"), self.role_name(table, &Role::Version));
        let is_in_the_way = format!(
            "EXISTS (SELECT 1 FROM {versions} AS v WHERE {} AND v.version <= t.{version} AND v.txn > 0)",
            self.is_about("v", "t", table)
        );
        let parts = self.parts_with_values();
        if !self.overwrites_rows(table) {
            let may_meet_rows = !parts.is_empty() && (table > 0 || self.rewrites());
            return Vec::from_iter(may_meet_rows.then(|| self.remove(&target, &is_in_the_way, Purpose::Work)));
        }
        let (rows, is_same) = (self.versioned_rows(Part::Rows, table), self.is_same_version(table));
        let values = list(self.overwritten_columns(table).map(|column| format!("{0} = s.{0}", self.name(column))));
        let keys = narrowed(&rows, self.identity(table).into_iter().chain([version]));
        let is_stale = format!("{is_in_the_way} AND NOT EXISTS (SELECT 1 FROM {keys} AS s WHERE {is_same})");
        vec![work(target.update("t", &values, Some(&rows), &is_same)), self.remove(&target, &is_stale, Purpose::Work)]
    }

    fn overwrites_rows(&self, table: usize) -> bool {
        self.rewrites() && self.updates_in_place(table) && self.parts_with_values().contains(&Part::Rows)
    }

    fn is_same_version(&self, table: usize) -> String {
        format!("{0} AND s.{1} = t.{1}", self.same_row(table), self.role_name(table, &Role::Version))
    }

    /// The staged rows `s` that are to be stored, each with its version `v`.
    fn staged_versions(&self, part: Part, table: usize) -> String {
        let (stage, versions, txn) =
            (self.stage(part, table), self.scratch("versions"), self.role_name(table, &Role::Version));
        format!("{stage} AS s JOIN {versions} AS v ON {} AND v.txn = s.{txn}", self.is_about("v", "s", table))
    }

    /// Those rows as they are to be stored, as `s`.
    fn versioned_rows(&self, part: Part, table: usize) -> String {
        let value = |column: &Column| {
            format!(
                "{} AS {}",
                self.of_version(column).unwrap_or_else(|| self.staged_value(part, column)),
                self.name(column)
            )
        };
        format!(
            "(SELECT {} FROM {}) AS s",
            list(self.written_columns(table).map(value)),
            self.staged_versions(part, table)
        )
    }

    fn insert_versions(&self, part: Part, table: usize) -> Statement {
        let (target, columns) = (self.target(table), list(self.written_columns(table).map(|column| self.name(column))));
        let mut rows = format!("({columns}) SELECT s.* FROM {}", self.versioned_rows(part, table));
        if self.overwrites_rows(table) {
            rows += &format!(
                " WHERE NOT EXISTS (SELECT 1 FROM {} AS t WHERE {})",
                self.stored_keys(table),
                self.is_same_version(table)
            );
        }
        counted(
            if part == Part::Rows && !self.rewrites() { Purpose::InsertsChanged(table) } else { Purpose::Work },
            target.insert(rows),
        )
    }

    /// A deleted record leaves its own load time on the version, since a drop folder knows a file's rows by that.
    fn stamp_deleted(&self) -> Option<Statement> {
        let records = self.load.versioning.records;
        let is_due = self.is_staged(Part::SoftDeletes) && records != RecordsPerKey::Transactions;
        let time = self.name(self.catalog().root().load_time().filter(|_| is_due)?);
        let from = format!(
            "{} AS s JOIN {} AS v ON {}",
            self.stage(Part::SoftDeletes, 0),
            self.scratch("versions"),
            self.is_about("v", "s", 0)
        );
        let last = if records == RecordsPerKey::Dated { RecordsPerKey::LAST } else { 1 };
        let is_last = format!("s.{} = {last}", self.role_name(0, &Role::Version));
        let condition = format!("{} AND {is_last} AND {} AND v.txn = 0", self.same_row(0), self.is_of_version(0));
        Some(work(self.target(0).update("t", &format!("{time} = s.{time}"), Some(&from), &condition)))
    }
}
