//! The one planner: a pure function from a load, the tables as they are, and a dialect, to statements.

mod compare;
mod conditions;
mod constraints;
pub mod convert;
mod history;
mod keyless;
mod listing;
mod lost;
mod merge;
pub(crate) mod ownership;
mod repair;
mod shape;
mod sides;
mod sought;
mod statement;
mod strategy;
pub mod swap;
mod tenant;
pub mod unchanged;
mod withdraw;

use alluvion_core::{Catalog, Column, LoadPlan, Part, Profile, RecordsPerKey, Role, StoredColumn, Type};
use jiff::Timestamp;

use crate::edit::Target;
use crate::{CommitProtocol, Constraints, Dialect, Kind, Relation};

pub(crate) use self::conditions::{all, is_live, narrowed};
pub(crate) use self::listing::{DIGEST_LENGTH, SHOWN_LENGTH};
pub(crate) use self::sides::Side;
pub use self::statement::{Count, Purpose, Statement, Statements};
use self::statement::{alter, counted, drop_table, shape, work};
pub(crate) use self::strategy::Strategy;
pub(crate) use self::tenant::is_of_tenant;

/// The tables of a catalog as the database has them now.
#[derive(Debug)]
pub struct Stored {
    pub has_schema: bool,
    /// None for a table that does not exist.
    pub tables: Vec<Option<StoredTable>>,
}

#[derive(Debug)]
pub struct StoredTable {
    pub columns: Vec<StoredColumn>,
    pub constraints: Constraints,
    /// Counted only if a sweep might [empty](Dialect::empties_to_sweep) the table.
    pub rows: Option<u64>,
    /// The lower-case names of columns that were added by a load that then did not commit.
    pub pending_columns: Vec<String>,
}

pub struct Planner<'a> {
    pub load: &'a LoadPlan,
    pub stored: &'a Stored,
    pub dialect: &'a dyn Dialect,
    pub(crate) strategy: Strategy,
    protocol: CommitProtocol,
    /// Keeps apart the temporary tables of loads that are staged at the same time.
    slot: usize,
    /// The time for the rows that the load flags.
    now: Timestamp,
}

impl<'a> Planner<'a> {
    pub fn new(load: &'a LoadPlan, stored: &'a Stored, dialect: &'a dyn Dialect, slot: usize) -> Self {
        let (protocol, now) = (dialect.commit_protocol(), Timestamp::now());
        let planner = Self { load, stored, dialect, strategy: Strategy::Staged, protocol, slot, now };
        Self { strategy: Strategy::choose(&planner), ..planner }
    }

    pub fn plan(&self) -> Statements {
        let mut stage: Vec<_> = self.stages().map(|(part, table)| self.create_stage(part, table)).collect();
        if self.only_compares() {
            return Statements { stage, ..Statements::default() };
        }
        let scratch = self.scratch_of_history();
        stage.extend(scratch.iter().map(|(table, columns)| self.create_with(table, columns)));
        let copies = self.existing_tables().filter(|_| self.load.dry_run).map(|table| self.copy(table));
        let (keep_lost, fill_lost) = self.carry_lost_values().unwrap_or_default();
        let reshape = copies
            .chain(keep_lost)
            .chain(self.drop_outdated_keys())
            .chain(self.change_shapes())
            .chain(self.partition())
            .collect();
        let clear = [
            self.end_history(),
            self.clear_and_fill(),
            self.begin_history(),
            self.retype_emptied(),
            self.sweep_keyless(),
        ]
        .concat();
        let stages = || self.stages().map(|(part, table)| self.stage(part, table));
        let joined = self.stages().filter(|(part, _)| *part != Part::Unchanged);
        let mut apply: Vec<_> = joined.filter_map(|(part, table)| self.analyze(&self.stage(part, table))).collect();
        let delete_superseded = match self.strategy {
            Strategy::KeysFirst => [std::mem::take(&mut apply), self.outdate_and_sweep()].concat(),
            Strategy::Direct | Strategy::Staged => Vec::new(),
        };
        apply.extend(self.load.compare.map_or_else(|| self.merge(), |compare| self.repair(compare)));
        apply.extend(fill_lost);
        let copies = self.tables().filter(|_| self.load.dry_run).map(|table| self.target(table));
        let tidy = stages()
            .chain(scratch.into_iter().map(|(table, _)| table))
            .chain(copies)
            .filter_map(|table| self.drop_temporary(&table))
            .collect();
        Statements { reshape, stage, clear, delete_superseded, apply, add_constraints: self.add_constraints(), tidy }
    }

    /// The statements that would change the stored tables' shape.
    pub fn ddl(&self) -> Vec<String> {
        let steps = [
            self.drop_outdated_keys(),
            self.change_shapes(),
            Vec::from_iter(self.partition()),
            self.retype_emptied(),
            self.add_constraints(),
        ];
        let changes_shape = |statement: &Statement| matches!(statement.purpose, Purpose::Shape | Purpose::Swaps);
        steps.into_iter().flatten().filter(changes_shape).map(|statement| statement.sql.text).collect()
    }

    /// Where the batches of a part go.
    pub fn write_target(&self, part: Part, table: usize) -> Relation {
        match part {
            Part::Rows if self.strategy != Strategy::Staged => self.target_relation(table),
            Part::Keys => self.stage_relation(Part::Rows, table),
            _ => self.stage_relation(part, table),
        }
    }

    /// Whether no row of the load can replace a stored one.
    fn rows_are_all_new(&self) -> bool {
        self.load.compare.is_none()
            && self.load.versioning.records == RecordsPerKey::One
            && (!self.load.mode.matches_by_key()
                || self.load.matches_whole_rows()
                || self.load.keys_are_new
                || self.existing_tables().next().is_none())
    }

    fn catalog(&self) -> &'a Catalog {
        &self.load.state.catalog
    }

    fn tables(&self) -> std::ops::Range<usize> {
        0..self.catalog().tables.len()
    }

    fn existing_tables(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.tables().filter(|&table| self.stored.tables[table].is_some())
    }

    fn target_relation(&self, table: usize) -> Relation {
        match self.load.dry_run {
            true => self.temporary(&format!("copy_{table}")),
            false => Relation::Stored(self.catalog().name_of(table)),
        }
    }

    fn target(&self, table: usize) -> Target<'a> {
        Target::new(self.dialect, self.target_relation(table))
    }

    /// Copies a table for a dry run. The columns are listed, since `*` would include a lake's row address.
    fn copy(&self, table: usize) -> Statement {
        let columns = self.stored.tables[table].iter().flat_map(|stored| &stored.columns);
        let (names, original) = (columns.map(|column| self.dialect.quote(&column.name)), self.catalog().name_of(table));
        self.select_into(&self.target(table), &format!("SELECT {} FROM {}", list(names), self.dialect.table(&original)))
    }

    pub(crate) fn stage(&self, part: Part, table: usize) -> Target<'a> {
        Target::new(self.dialect, self.stage_relation(part, table))
    }

    fn stage_relation(&self, part: Part, table: usize) -> Relation {
        self.temporary(&format!("{part:?}_{table}").to_lowercase())
    }

    fn temporary(&self, name: &str) -> Relation {
        let slot = if self.slot == 0 { String::new() } else { format!("{}_", self.slot) };
        Relation::Temporary(format!("alluvion_{slot}{name}"))
    }

    /// `body` is a list of columns in brackets, or `AS` and a query.
    pub(crate) fn create_temporary(&self, table: &str, body: &str) -> Statement {
        Statement { kind: Kind::CreateTemporary, ..work(format!("{} {body}", self.dialect.create_temporary(table))) }
    }

    fn select_into(&self, table: &str, query: &str) -> Statement {
        self.create_temporary(table, &format!("AS {query}"))
    }

    /// Removes the rows `t` that meet the condition.
    fn remove(&self, table: &Target<'_>, condition: &str, purpose: Purpose) -> Statement {
        counted(purpose, table.delete("t", condition))
    }

    fn count(&self, count: Count, from_where: &str) -> Statement {
        counted(Purpose::Counts(count), format!("SELECT {} FROM {from_where}", self.dialect.as_text("count(*)")))
    }

    /// Counts the root rows `t` that meet the condition.
    fn count_roots(&self, count: Count, condition: &str) -> Statement {
        self.count(count, &format!("{} AS t WHERE {condition}", self.target(0)))
    }

    pub(crate) fn analyze(&self, table: &str) -> Option<Statement> {
        self.dialect.analyze(table).map(work)
    }

    /// None where DDL commits by itself, since that would commit the load halfway.
    fn drop_temporary(&self, table: &str) -> Option<Statement> {
        (self.protocol == CommitProtocol::Transactional).then(|| drop_table(table))
    }

    fn is_staged(&self, part: Part) -> bool {
        self.load.parts.contains(&part) && !(part == Part::Rows && self.strategy == Strategy::Direct)
    }

    fn stages(&self) -> impl Iterator<Item = (Part, usize)> {
        let whole_rows =
            [Part::Rows, Part::SoftDeletes].into_iter().flat_map(|part| self.tables().map(move |table| (part, table)));
        whole_rows
            .chain([(Part::DeletedKeys, 0), (Part::KeptKeys, 0), (Part::UnchangedValues, 0), (Part::Ranks, 0)])
            .chain([(Part::Unchanged, 0)])
            .filter(|(part, _)| self.is_staged(*part))
    }

    /// The columns of a part's batches that are not written to its target, because they are not needed or a statement
    /// supplies them.
    pub fn supplied(&self, part: Part, table: usize) -> Vec<&'a str> {
        let is_supplied = |column: &&Column| match part {
            Part::Keys => !self.identifies(table, column),
            Part::Rows if self.strategy == Strategy::KeysFirst => false,
            Part::Rows | Part::SoftDeletes => self.is_staged(part) && !self.needs_staging(column),
            Part::DeletedKeys => self.load.matches_whole_rows() && !self.needs_staging(column),
            _ => false,
        };
        self.written_columns(table).filter(is_supplied).map(|column| column.name.as_str()).collect()
    }

    pub(crate) fn json_columns(&self, part: Part, table: usize) -> Vec<String> {
        let columns = self.stage_columns(part, table).into_iter();
        columns.filter(|column| column.ty() == Type::Json).map(|column| column.name).collect()
    }

    /// Whether [`Self::same_row`] or [`Self::descends_from`] asks a stage for this column.
    fn identifies(&self, table: usize, column: &Column) -> bool {
        match column.role {
            Role::Id => true,
            Role::AncestorId(0) => self.dialect.declares_keys(),
            _ => table == 0 && self.catalog().root().key_names.contains(&column.name),
        }
    }

    fn stage_columns(&self, part: Part, table: usize) -> Vec<Column> {
        let key = || self.catalog().root().key_columns().into_iter().cloned();
        let numbered = |name: &'static str| {
            (0..).zip(key()).map(move |(at, column)| Column { name: format!("{name}_{at}"), ..column })
        };
        match part {
            Part::DeletedKeys if !self.load.matches_whole_rows() => {
                self.load.deleted_key_columns().into_iter().map(|(_, column)| column.clone()).collect()
            }
            Part::KeptKeys if !self.load.matches_whole_rows() => key().collect(),
            Part::UnchangedValues => numbered("key")
                .chain(numbered("origin"))
                .chain([Column::new("field".to_owned(), Role::Index)])
                .chain(self.catalog().has_history().then(|| number_column("version")))
                .collect(),
            Part::Ranks => self.rank_columns(),
            Part::Unchanged => self.unchanged_columns(),
            Part::Rows if self.strategy == Strategy::KeysFirst => {
                self.written_columns(table).filter(|column| self.identifies(table, column)).cloned().collect()
            }
            _ => self.written_columns(table).filter(|column| self.needs_staging(column)).cloned().collect(),
        }
    }

    /// Whether a column must be staged. The delete flag must be wherever flagged rows can be mixed with live ones.
    fn needs_staging(&self, column: &Column) -> bool {
        !is_same_in_every_row(column)
            || (column.role == Role::Deleted
                && (self.only_compares() || (self.rows_are_all_new() && self.strategy != Strategy::Direct)))
    }

    fn create_stage(&self, part: Part, table: usize) -> Statement {
        self.create_with(&self.stage(part, table), &self.stage_columns(part, table))
    }

    fn create_with(&self, temporary: &str, columns: &[Column]) -> Statement {
        self.create_temporary(temporary, &format!("({})", list(columns.iter().map(|column| self.definition(column)))))
    }

    fn written_columns(&self, table: usize) -> impl Iterator<Item = &'a Column> {
        self.catalog().tables[table].columns.iter().filter(|column| column.role != Role::Unclaimed)
    }

    fn name(&self, column: &Column) -> String {
        self.dialect.quote(&column.name)
    }

    fn definition(&self, column: &Column) -> String {
        let storage =
            if matches!(column.role, Role::Id | Role::AncestorId(_)) { self.dialect.id_storage() } else { "" };
        format!("{} {}{storage}", self.name(column), self.column_type(column))
    }

    fn column_type(&self, column: &Column) -> String {
        self.dialect.column_type(column, &self.catalog().schema)
    }
}

/// A column with one value for the whole load is not staged; the insert supplies it.
fn is_same_in_every_row(column: &Column) -> bool {
    matches!(column.role, Role::Deleted | Role::ExtractedAt | Role::JobId)
}

fn number_column(name: &str) -> Column {
    typed_column(name, Type::BigInt)
}

fn typed_column(name: &str, ty: Type) -> Column {
    Column { profile: Some(Profile::of(ty)), ..Column::new(name.to_owned(), Role::Field(Vec::new())) }
}

pub(crate) fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
