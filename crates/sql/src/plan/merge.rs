//! The statements that move staged rows into their tables. `t` is always the stored table and `s` the staged one.

use alluvion_core::{Column, Deletes, Part, Role, SyncState, Type, names};
use jiff::Timestamp;

use super::conditions::all;
use super::{
    Count, Planner, Purpose, Statement, Strategy, counted, drop_table, is_same_in_every_row, list, ownership, work,
};
use crate::CommitProtocol;
use crate::edit::{Sql, Target};

impl Planner<'_> {
    pub(super) fn merge(&self) -> Vec<Statement> {
        let mut statements = [self.withdraw(), self.spare_newer_rows()].concat();
        if self.catalog().has_history() {
            return [statements, self.add_versions()].concat();
        }
        if self.strategy == Strategy::Staged {
            if !self.rows_are_all_new() {
                statements.extend(self.fill_unsent());
                statements.extend(self.spare_rivals(Part::Rows));
                statements.extend(self.outdate_and_sweep());
            }
            let staged = self.tables().filter(|_| self.is_staged(Part::Rows));
            statements.extend(staged.map(|table| self.insert(Part::Rows, table)));
        }
        if self.load.matches_whole_rows() {
            return [statements, self.remove_equal_rows()].concat();
        }
        if self.is_staged(Part::SoftDeletes) {
            statements.extend(self.spare_rivals(Part::SoftDeletes));
            statements.extend(self.store_flagged());
        }
        if self.is_staged(Part::DeletedKeys) {
            statements.extend(self.spare_rivals(Part::DeletedKeys));
            statements.extend(self.drop_respelled(Part::DeletedKeys));
            let is_gone = self.is_in(Part::DeletedKeys, 0);
            let children_first = self.tables().skip(1).chain([0]);
            statements.extend(children_first.map(|table| self.delete(table, &self.by_root(table, &is_gone))));
        }
        if self.load.mode.replaces_all() || (self.load.mode.appends() && self.is_staged(Part::Ranks)) {
            statements.push(self.count_live(Count::LiveAfter));
        }
        statements
    }

    /// Copies unsent values from the stored rows into the stage. It runs first, while each row still has its key from
    /// before the load.
    pub(super) fn fill_unsent(&self) -> Vec<Statement> {
        let key = self.catalog().root().key_columns();
        let has_key = |row: &str, name: &str| {
            let is_equal = |(at, column)| {
                format!("{row}.{} = u.{}", self.name(column), self.dialect.quote(&format!("{name}_{at}")))
            };
            all((0..).zip(key.iter().copied()).map(is_equal))
        };
        let in_history = self.catalog().root().column(&Role::Version).map(|version| {
            format!("s.{} = u.{} AND {}", self.name(version), self.dialect.quote("version"), self.is_live(0))
        });
        let (origins, joins) = (has_key("t", "origin"), all([has_key("s", "key")].into_iter().chain(in_history)));
        let (stage, unsent, target) = (self.stage(Part::Rows, 0), self.stage(Part::UnchangedValues, 0), self.target(0));
        let fill = |(at, name): (usize, &String)| {
            let (name, field) = (self.dialect.quote(name), self.dialect.quote("field"));
            let (from, condition) =
                (format!("{unsent} AS u JOIN {target} AS t ON {origins}"), format!("u.{field} = {at} AND {joins}"));
            let sql = stage.update("s", &format!("{name} = t.{name}"), Some(&from), &condition);
            counted(Purpose::Fills, sql)
        };
        self.load.unsent_columns.iter().enumerate().map(fill).collect()
    }

    /// Removes the rows that get a new version, and sweeps those that the load lacks. The new rows are inserted
    /// afterwards, so that no statement has to tell them from the old. Every table of the catalog is visited, or an
    /// array that has become empty would keep its rows.
    pub(super) fn outdate_and_sweep(&self) -> Vec<Statement> {
        let changed = self.sweeps_only_changed_roots().then(|| self.scratch("changed"));
        let mut statements = Vec::from_iter(self.count_taken());
        statements.extend(changed.iter().flat_map(|changed| self.list_changed_roots(changed)));
        statements.extend(self.tables().rev().flat_map(|table| self.outdate_and_sweep_in(table, changed.as_deref())));
        statements.extend(changed.as_deref().map(drop_table));
        statements
    }

    /// If the census shows that no child row is an orphan, the sweep can skip the children of unchanged roots.
    fn sweeps_only_changed_roots(&self) -> bool {
        let spares_children = self.load.sweep && self.is_staged(Part::KeptKeys) && self.tables().len() > 1;
        spares_children && self.load.matches_census && self.protocol == CommitProtocol::Transactional
    }

    /// Lists the ids of the roots that are swept or rewritten. It uses UNION, since with OR, Postgres would scan a
    /// large stage for each row.
    fn list_changed_roots(&self, changed: &str) -> Vec<Statement> {
        let is_gone = format!("{} AND {}", self.is_live(0), self.is_in_none(&[Part::KeptKeys]));
        let is_written = self.is_staged(Part::Rows).then(|| self.is_in(Part::Rows, 0));
        let (id, target) = (self.role_name(0, &Role::Id), self.target(0));
        let select = |condition| format!("SELECT t.{id} FROM {target} AS t WHERE {condition}");
        let query = [is_gone].into_iter().chain(is_written).map(select).collect::<Vec<_>>().join(" UNION ");
        [self.select_into(changed, &query)].into_iter().chain(self.analyze(changed)).collect()
    }

    /// Counts the rows of other syncs that this load overwrites. A row's job id identifies its sync. Without that
    /// column, the count is known only at a sync's first load.
    pub(super) fn count_taken(&self) -> Option<Statement> {
        let (own, others) = self.load.state.syncs.split_last().filter(|_| self.is_staged(Part::Rows))?;
        let others: Vec<&SyncState> = others.iter().filter(|other| own.is_shared || other.is_shared).collect();
        if others.is_empty() {
            return None;
        }
        let mut conditions = vec![self.is_live(0), self.is_in(Part::Rows, 0)];
        if !self.load.is_newcomer {
            let job = self.name(self.catalog().root().column(&Role::JobId)?);
            let last_jobs = list(others.iter().map(|other| self.dialect.literal(&other.job_id)));
            let sync = own.sync.as_deref().unwrap_or_default();
            let is_of_other = ownership::is_from_other_sync(self.dialect, self.catalog(), "t", sync);
            conditions.push(format!("(t.{job} IN ({last_jobs}) OR {is_of_other})"));
        }
        Some(self.count_roots(Count::Taken, &all(conditions)))
    }

    fn outdate_and_sweep_in(&self, table: usize, changed_roots: Option<&str>) -> Vec<Statement> {
        let (has_rows, sweeps) = (self.is_staged(Part::Rows), self.load.sweep);
        let mut statements = Vec::new();
        let is_own = self.is_own();
        if sweeps && table == 0 {
            statements.push(self.count_roots(Count::LiveBefore, &self.is_own_and_live()));
        }
        // `rest` holds the rows that get no new version: the table itself, or a temporary table while it is emptied.
        // Empty it only up to twice the load's size, since it may have gathered many flagged rows.
        let stored_rows = self.stored.tables[table].as_ref().and_then(|stored| stored.rows);
        let empties = self.strategy == Strategy::KeysFirst
            && self.load.tenant.is_empty()
            && stored_rows.is_some_and(|stored| stored <= 2 * self.load.rows[table]);
        let rest = if empties { self.scratch("rest") } else { self.target(table) };
        if empties {
            statements.extend(self.empty_into(table, &rest));
        } else if has_rows {
            statements.push(counted(Purpose::Replaces(table), self.outdate(Part::Rows, table)));
        }
        let is_stale =
            (has_rows && self.updates_in_place(table)).then(|| format!("NOT {}", self.is_in(Part::Rows, table)));
        let stale_and = |condition: Option<String>| all(is_stale.clone().into_iter().chain(condition));
        match (table, sweeps) {
            (0, true) => {
                let is_absent = self.is_in_none(&[Part::SoftDeletes, Part::DeletedKeys, Part::KeptKeys]);
                let is_absent =
                    stale_and(Some(all([is_absent].into_iter().chain(self.is_in_swept_range()).chain(is_own))));
                statements
                    .push(self.count(Count::Swept, &format!("{rest} AS t WHERE {} AND {is_absent}", self.is_live(0))));
                statements.push(self.delete_in(&rest, 0, &is_absent));
            }
            (_, true) => {
                let is_unprotected = self.is_staged(Part::KeptKeys).then(|| {
                    if let Some(roots) = changed_roots {
                        return self.descends_from(table, roots, "true");
                    }
                    let is_spared = format!("{} AND {}", self.is_in(Part::KeptKeys, 0), self.is_in_none(&[Part::Rows]));
                    format!("NOT {}", self.descends_from(table, &self.target(0), &is_spared))
                });
                // A root outside the range keeps its children, unless it is rewritten.
                let is_reached = self.is_in_swept_range().into_iter().map(|is_in_range| {
                    let stays = format!("NOT COALESCE({is_in_range}, false) AND {}", self.is_in_none(&[Part::Rows]));
                    format!("NOT {}", self.descends_from(table, &self.target(0), &stays))
                });
                let conditions = is_unprotected.into_iter().chain(self.is_in_share(table)).chain(is_reached);
                let is_swept = conditions.reduce(|a, b| all([a, b]));
                statements.push(self.delete_in(&rest, table, &stale_and(is_swept)));
            }
            (1.., false) if has_rows => {
                let has_new_root = self.descends_from(table, &self.stage(Part::Rows, 0), "true");
                statements.push(self.delete(table, &stale_and(Some(has_new_root))));
            }
            (_, false) => {}
        }
        if empties {
            let columns = list(self.written_columns(table).map(|column| self.name(column)));
            statements.push(work(self.target(table).insert(format!("({columns}) SELECT {columns} FROM {rest}"))));
            statements.push(drop_table(&rest));
        }
        statements
    }

    /// A condition that the root `t` belongs to this sync or tenant. None if all rows do.
    fn is_own(&self) -> Option<String> {
        let of_jobs =
            self.load.own_rows.as_ref().map(|own| ownership::is_own_row(self.dialect, self.catalog(), "t", own));
        of_jobs.or_else(|| self.is_in_share(0))
    }

    /// Whether a sweep may delete a root.
    pub(super) fn is_own_and_live(&self) -> String {
        all([self.is_live(0)].into_iter().chain(self.is_own()))
    }

    pub(super) fn root_column(&self, field: &str) -> Option<&Column> {
        self.written_columns(0).find(|column| matches!(column.field(), Some([name]) if names::same(name, field)))
    }

    pub(super) fn is_in_swept_range(&self) -> Vec<String> {
        let compare = |field: &str, sign: &str, value: &str| {
            let Some(column) = self.root_column(field) else { return Ok("false".to_owned()) };
            let value = format!("CAST({} AS {})", self.dialect.literal(value), self.column_type(column));
            Ok(format!("t.{} {sign} {value}", self.name(column)))
        };
        self.load.sweep_within.iter().flat_map(|range| range.condition(compare)).collect()
    }

    /// Moves the rows that have no new version into a temporary table, and removes the others.
    fn empty_into(&self, table: usize, rest: &str) -> [Statement; 3] {
        let (target, has_new_version) = (self.target(table), self.is_in(Part::Rows, table));
        [
            self.select_into(rest, &format!("SELECT * FROM {target} AS t WHERE NOT {has_new_version}")),
            counted(Purpose::Replaces(table), target.delete_all()),
            self.count(Count::SetAside(table), rest),
        ]
    }

    /// The parts with deletes that may meet the rows of another sync.
    pub(super) fn contested_parts(&self) -> Vec<Part> {
        let has_rivals = self.load.own_rows.as_ref().is_some_and(|own| !own.rivals.is_empty());
        [Part::SoftDeletes, Part::DeletedKeys].into_iter().filter(|part| has_rivals && self.is_staged(*part)).collect()
    }

    /// Leaves out the deletes of keys that another sync has since written, as when a row moves to another shard. The
    /// last upsert before such a delete is left out too, since it would overwrite the other sync's row.
    pub(super) fn spare_rivals(&self, part: Part) -> Option<Statement> {
        let is_deleted: Vec<String> = self.contested_parts().into_iter().map(|part| self.is_in(part, 0)).collect();
        let own = self.load.own_rows.as_ref().filter(|_| !is_deleted.is_empty() && self.is_staged(part))?;
        let is_rival = format!("j.sync IN ({})", list(own.rivals.iter().map(|sync| self.dialect.literal(sync))));
        let is_of_rival = ownership::is_from_job(self.dialect, self.catalog(), "s", &is_rival);
        let is_current =
            self.catalog().root().column(&Role::ValidTo).map(|end| format!("s.{} IS NULL", self.name(end)));
        let is_theirs = all([self.same_row(0), is_of_rival].into_iter().chain(is_current));
        let is_taken = format!("EXISTS (SELECT 1 FROM {} AS s WHERE {is_theirs})", self.stored_keys(0));
        let is_deleted = (part == Part::Rows).then(|| format!("({})", is_deleted.join(" OR ")));
        Some(self.trim(part, 0, &all([is_taken].into_iter().chain(is_deleted))))
    }

    fn store_flagged(&self) -> Vec<Statement> {
        let (target, stage) = (self.target(0), self.stage(Part::SoftDeletes, 0));
        // A LEFT JOIN, since a key without a stored row counts too. With NOT EXISTS, stale statistics could cause a
        // quadratic plan.
        let pairs = format!("{stage} AS s LEFT JOIN {target} AS t ON {}", self.same_row(0));
        let mut statements = Vec::new();
        for table in self.tables().rev() {
            if table > 0 {
                statements.push(self.delete(table, &self.descends_from(table, &stage, "true")));
            } else {
                statements.extend(self.drop_respelled(Part::SoftDeletes));
                statements.push(self.count(Count::NewlyFlagged, &format!("{pairs} WHERE {}", self.is_live(0))));
            }
            statements.extend(self.keep_values(table));
            statements.push(work(self.outdate(Part::SoftDeletes, table)));
            statements.push(self.insert(Part::SoftDeletes, table));
        }
        statements
    }

    /// A condition that the keys of `s` and `t` are spelled differently. The engine compares keys as text, but JSON or
    /// a native type may treat two spellings as one value. None if the key has no such type.
    pub(super) fn is_respelled(&self) -> Option<String> {
        let has_spellings =
            |column: &&Column| column.ty() == Type::Json || (column.native.is_some() && !column.ty().is_integer());
        let differs = |column: &Column| format!("concat(s.{0}) <> concat(t.{0})", self.name(column));
        let differences: Vec<String> =
            self.catalog().root().key_columns().into_iter().filter(has_spellings).map(differs).collect();
        (!differences.is_empty()).then(|| differences.join(" OR "))
    }

    /// Drops a staged delete if the load writes the same key in another spelling, or has a second delete of it.
    fn drop_respelled(&self, part: Part) -> Vec<Statement> {
        let Some(differs) = self.is_respelled() else { return Vec::new() };
        let (stage, is_same) = (self.stage(part, 0), self.same_row(0));
        let is_respelled_in = |other: &str, condition: &str| {
            format!("EXISTS (SELECT 1 FROM {other} AS s WHERE {is_same} AND ({differs}) AND {condition})")
        };
        let is_written = self.is_staged(Part::Rows).then(|| is_respelled_in(&self.stage(Part::Rows, 0), "true"));
        let is_second = |address| is_respelled_in(&stage, &format!("s.{address} > t.{address}"));
        let conditions = is_written.into_iter().chain(self.dialect.capabilities().row_address.map(is_second));
        conditions.map(|condition| self.trim(part, 0, &condition)).collect()
    }

    /// Fills a soft delete's missing values from the stored row, and keeps that row's first time of deletion.
    fn keep_values(&self, table: usize) -> Option<Statement> {
        let key = &self.catalog().tables[table].key_names;
        let kept = self.written_columns(table).filter(|column| !key.contains(&column.name)).filter_map(|column| {
            let name = self.name(column);
            match column.role {
                Role::Field(_) => Some(format!("{name} = COALESCE(s.{name}, t.{name})")),
                Role::DeletedAt => Some(format!("{name} = COALESCE(t.{name}, s.{name})")),
                _ => None,
            }
        });
        let kept = Some(list(kept)).filter(|kept| !kept.is_empty())?;
        let (stage, target) = (self.stage(Part::SoftDeletes, table), self.target(table));
        Some(work(stage.update("s", &kept, Some(&format!("{target} AS t")), &self.same_row(table))))
    }

    /// Flags or removes rows, as `deletes` says. Under `ignore`, this is used only for elements that left their array,
    /// and removes them.
    pub(super) fn delete(&self, table: usize, condition: &str) -> Statement {
        self.delete_in(&self.target(table), table, condition)
    }

    fn delete_in(&self, target: &Target<'_>, table: usize, condition: &str) -> Statement {
        let sql = if self.load.deletes == Deletes::Soft {
            let set = |column| {
                let value = self.end_of_version(table, column).or_else(|| self.flag(column))?;
                Some(format!("{} = {value}", self.name(column)))
            };
            let flags = list(self.written_columns(table).filter_map(set));
            target.update("t", &flags, None, &format!("{} AND {condition}", self.is_live(table)))
        } else {
            target.delete("t", condition)
        };
        counted(Purpose::Deletes(table), sql)
    }

    /// What a soft delete writes into a column.
    pub(super) fn flag(&self, column: &Column) -> Option<String> {
        let time = |time: Timestamp| self.time(time, column);
        match column.role {
            Role::Deleted => Some("true".to_owned()),
            Role::JobId => Some(self.dialect.literal(&self.load.job.id)),
            Role::ExtractedAt => Some(time(self.load.job.started_at)),
            Role::LoadedAt | Role::ReadAt | Role::BatchedAt | Role::DeletedAt => Some(time(self.now)),
            _ => None,
        }
    }

    /// A time as a value of this column.
    pub(super) fn time(&self, time: Timestamp, column: &Column) -> String {
        let zone = if column.ty() == Type::TimestampTz { "+00:00" } else { "" };
        format!("CAST('{}{zone}' AS {})", time.strftime("%F %T%.6f"), self.column_type(column))
    }

    /// Whether rows must be updated in place. Deleting and inserting is faster, but would lose the values of columns
    /// that somebody else added, or that the source has dropped.
    pub(super) fn updates_in_place(&self, table: usize) -> bool {
        (table == 0 && !self.load.lost_columns.is_empty())
            || self.catalog().tables[table].columns.iter().any(|column| column.role == Role::Unclaimed)
    }

    /// The columns that an update in place sets. A column that the source has dropped keeps its values.
    pub(super) fn overwritten_columns(&self, table: usize) -> impl Iterator<Item = &Column> {
        self.written_columns(table).filter(move |column| table > 0 || !self.load.lost_columns.contains(&column.name))
    }

    /// Removes or overwrites the rows of which a part has new versions.
    fn outdate(&self, part: Part, table: usize) -> Sql {
        let target = self.target(table);
        if !self.updates_in_place(table) {
            return target.delete("t", &self.is_in(part, table));
        }
        let set = |column: &Column| format!("{} = {}", self.name(column), self.staged_value(part, column));
        let (values, stage) = (list(self.overwritten_columns(table).map(set)), self.stage(part, table));
        target.update("t", &values, Some(&format!("{stage} AS s")), &self.same_row(table))
    }

    pub(super) fn insert(&self, part: Part, table: usize) -> Statement {
        let columns = list(self.written_columns(table).map(|column| self.name(column)));
        let values = list(self.written_columns(table).map(|column| self.staged_value(part, column)));
        let (target, stage) = (self.target(table), self.stage(part, table));
        let rows = format!("({columns}) SELECT {values} FROM {stage} AS s");
        if self.updates_in_place(table) && !(part == Part::Rows && self.rows_are_all_new()) {
            let same_row = self.same_row(table);
            return work(target.insert(format!(
                "{rows} WHERE NOT EXISTS (SELECT 1 FROM {} AS t WHERE {same_row})",
                self.stored_keys(table)
            )));
        }
        counted(Purpose::Inserts(part, table), target.insert(rows))
    }

    pub(super) fn staged_value(&self, part: Part, column: &Column) -> String {
        let constant = match column.role {
            Role::Deleted => (!self.needs_staging(column)).then(|| (part == Part::SoftDeletes).to_string()),
            _ => self.flag(column).filter(|_| is_same_in_every_row(column)),
        };
        constant.unwrap_or_else(|| format!("s.{}", self.name(column)))
    }

    pub(super) fn count_live(&self, count: Count) -> Statement {
        self.count_roots(count, &self.is_live_in_share(0))
    }

    /// Removes staged roots that meet the condition. For a child table, it removes the rows whose staged root is gone.
    pub(super) fn trim(&self, part: Part, table: usize, condition: &str) -> Statement {
        let is_orphan = (table > 0).then(|| format!("NOT {}", self.descends_from(table, &self.stage(part, 0), "true")));
        self.remove(&self.stage(part, table), is_orphan.as_deref().unwrap_or(condition), Purpose::Trims(part, table))
    }

    pub(super) fn role_name(&self, table: usize, role: &Role) -> String {
        self.dialect.quote(self.catalog().tables[table].column(role).map_or("", |column| &column.name))
    }
}
