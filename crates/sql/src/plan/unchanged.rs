//! Checks that the rows of unchanged records still exist, before a load skips them.

use alluvion_core::{Catalog, Column, Part, Role, weight};

use super::{Planner, all, is_live, number_column};
use crate::Dialect;

impl Planner<'_> {
    pub(super) fn unchanged_columns(&self) -> Vec<Column> {
        let identity = self.written_columns(0).filter(|column| self.identifies(0, column)).cloned();
        identity.chain(weight::COLUMNS.map(number_column)).collect()
    }

    /// A query for [`alluvion_core::Sink::incomplete_records`].
    pub(crate) fn incomplete_records(&self, most: usize) -> String {
        let [record, own] = weight::COLUMNS.map(|name| self.dialect.quote(name));
        let (stage, has_history) = (self.stage(Part::Unchanged, 0), self.catalog().has_history());
        let stored = |table: usize| {
            let (is_live, target) = (self.is_live(table), self.target(table));
            let (weight, is_own) = if table == 0 {
                let (live, flagged) = (weight::LIVE_ROOT, weight::FLAGGED_ROOT);
                let is_spelled_alike = self.is_respelled().map(|differs| format!("NOT ({differs})"));
                let is_same = all([Some(self.same_row(0)), is_spelled_alike, has_history.then(|| is_live.clone())]
                    .into_iter()
                    .flatten());
                (format!("CASE WHEN {is_live} THEN {live} ELSE {flagged} END"), is_same)
            } else {
                let (link, id) = (self.role_name(table, &Role::AncestorId(0)), self.role_name(0, &Role::Id));
                ("1".to_owned(), format!("t.{link} = s.{id} AND {is_live}"))
            };
            format!(" UNION ALL SELECT s.{record}, {weight} FROM {stage} AS s JOIN {target} AS t ON {is_own}")
        };
        let stored: String = self.tables().map(stored).collect();
        // In a history, a deleted record is unchanged if its key has no current version.
        let is_expected =
            if has_history { format!(" WHERE s.{own} <> {}", weight::FLAGGED_ROOT) } else { String::new() };
        format!(
            "SELECT {} FROM (SELECT s.{record}, -s.{own} AS {own} FROM {stage} AS s{is_expected}{stored}) AS w \
             GROUP BY w.{record} HAVING sum(w.{own}) <> 0 LIMIT {most}",
            self.dialect.as_text(&format!("w.{record}"))
        )
    }
}

/// A query with a row for each table: its place in the catalog, the number of its live rows, a checksum, and its latest time.
pub fn census(dialect: &dyn Dialect, catalog: &Catalog) -> String {
    let of_table = |at: usize| {
        let (table, is_live) = (&catalog.tables[at], is_live(dialect, catalog.tables[at].columns.iter()));
        let key = if at == 0 { table.key_columns() } else { Vec::new() };
        let identity = match table.column(&Role::Id) {
            _ if !key.is_empty() => key,
            Some(id) => vec![id],
            None => table.columns.iter().filter(|column| column.field().is_some()).collect(),
        };
        let value = |column: &Column| format!("t.{}", dialect.quote(&column.name));
        let identity: Vec<String> =
            identity.into_iter().map(|column| dialect.hashable(&value(column), column.ty())).collect();
        let latest = table.column(&Role::ExtractedAt).or(table.column(&Role::ReadAt)).map_or_else(
            || dialect.as_text("NULL"),
            |time| dialect.canonical_text(&format!("max(CASE WHEN {is_live} THEN {} END)", value(time)), time.ty()),
        );
        let hash = if identity.is_empty() { "1".to_owned() } else { dialect.hash(&identity) };
        let [live, sum, flagged] = [
            format!("count(CASE WHEN {is_live} THEN 1 END)"),
            format!("COALESCE(sum(CASE WHEN {is_live} THEN {hash} END), 0)"),
            // No digest depends on a history's earlier versions.
            if catalog.has_history() {
                "0".to_owned()
            } else {
                format!("COALESCE(sum(CASE WHEN NOT ({is_live}) THEN {hash} END), 0)")
            },
        ]
        .map(|number| dialect.as_text(&number));
        format!(
            "SELECT '{at}', {live}, {sum} || ' ' || {flagged}, {latest} FROM {} AS t",
            dialect.table(&catalog.name_of(at))
        )
    };
    (0..catalog.tables.len()).map(of_table).collect::<Vec<_>>().join(" UNION ALL ")
}
