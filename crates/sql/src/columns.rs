//! Work on a root's columns outside a load: renaming them, scanning their values, testing a new type, and searching
//! rows.

use alluvion_core::{
    Catalog, Class, Column, Lookup, OwnRows, Result, Role, StoredValues, TableState, Tenant, TextRows, Type, names,
};
use arrow_array::RecordBatch;

use crate::database::Database;
use crate::edit::Target;
use crate::plan::convert::Conversion;
use crate::plan::ownership;
use crate::plan::{all, is_live, is_of_tenant, list, narrowed};
use crate::state::jobs;
use crate::{Action, CommitProtocol, Dialect, Kind, Relation, state};

/// Returns false if the database refused a statement. Only a transient error or a stop is passed on.
fn is_accepted(result: Result<()>) -> Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(error) if matches!(error.class, Class::Transient | Class::Stopped) => Err(error),
        Err(_) => Ok(false),
    }
}

/// See [`alluvion_core::StoredTables::rename_columns`].
pub fn rename(database: &mut Database<'_>, state: &TableState, pairs: &[(String, String)]) -> Result<bool> {
    let (dialect, table) = (database.dialect, Target::stored(database.dialect, &state.name()));
    let alter = |old: &str, new: &str| {
        let how = format!("RENAME COLUMN {} TO {}", dialect.quote(old), dialect.quote(new));
        table.alter(Action::RenameColumn { old: old.to_owned(), new: new.to_owned() }, &how)
    };
    let is_chain = pairs.iter().any(|(_, new)| pairs.iter().any(|(old, _)| names::same(old, new)));
    if dialect.commit_protocol() == CommitProtocol::Transactional {
        let aside = |at: usize| format!("_alluvion_renamed_{at}");
        let statements: Vec<_> = if is_chain {
            let out = pairs.iter().enumerate().map(|(at, (old, _))| alter(old, &aside(at)));
            out.chain(pairs.iter().enumerate().map(|(at, (_, new))| alter(&aside(at), new))).collect()
        } else {
            pairs.iter().map(|(old, new)| alter(old, new)).collect()
        };
        return is_accepted(database.in_transaction(|database| {
            state::advance(database, state)?;
            statements.into_iter().try_for_each(|sql| database.run(Kind::Alter, sql))
        }));
    }
    // Here each statement commits, so after a crash the names must show how far it got. With swapped names they would
    // not.
    if is_chain {
        return Ok(false);
    }
    state::expect(database, &state.name(), state.version - 1)?;
    let stored = database.columns(&state.name())?.unwrap_or_default();
    for (old, new) in pairs.iter().filter(|(old, _)| stored.iter().any(|column| names::same(&column.name, old))) {
        database.run(Kind::Alter, alter(old, new))?;
    }
    database.in_transaction(|database| state::advance(database, state)).map(|()| true)
}

/// See [`alluvion_core::StoredTables::can_retype`].
pub fn can_retype(database: &mut Database<'_>, catalog: &Catalog, stored: &Column, wanted: &Column) -> Result<bool> {
    let (dialect, old) = (database.dialect, (stored.ty(), stored.native.as_ref()));
    let conversion = Conversion { dialect, catalog, table: 0, column: wanted, old, keeps_values: true };
    let mut altered = 0;
    let mut count = |database: &mut Database<'_>| {
        if let Some(native) = wanted.native.as_ref().filter(|native| native.is_user_defined()) {
            database.with(|connection| connection.define(&catalog.schema, &[native]))?;
        }
        let checks = conversion.altered_rows(&dialect.table(&catalog.name_of(0)));
        checks.iter().try_for_each(|rows| database.count_rows(rows).map(|count| altered += count))
    };
    Ok(is_accepted(count(database))? && altered == 0)
}

/// See [`alluvion_core::StoredTables::scan_values`].
pub fn scan(database: &mut Database<'_>, values: StoredValues<'_>, take: &mut dyn FnMut(&str) -> bool) -> Result<bool> {
    const PAGE: usize = 50_000;
    let (dialect, StoredValues { catalog, table, column, of_flagged, unlike }) = (database.dialect, values);
    let text = dialect.canonical_text(&format!("t.{}", dialect.quote(&column.name)), column.ty());
    let is_flagged = of_flagged.then(|| format!("NOT ({})", is_live(dialect, catalog.tables[table].columns.iter())));
    let is_unlike = unlike.map(|ty| format!("({}) IS NULL", dialect.parse_text(&text, ty)));
    let table = dialect.table(&catalog.name_of(table));
    let rows =
        format!("SELECT DISTINCT {text} AS v FROM {table} AS t WHERE {}", all(is_flagged.into_iter().chain(is_unlike)));
    let mut last: Option<String> = None;
    loop {
        let after = last.as_ref().map_or("IS NOT NULL".to_owned(), |last| format!("> {}", dialect.literal(last)));
        let sql = format!("SELECT v FROM ({rows}) AS d WHERE v {after} ORDER BY v LIMIT {PAGE}");
        let mut page = database.query_column(Kind::Rows, &sql, &[])?;
        let are_taken = page.iter().all(|value| take(value));
        if !are_taken || page.len() < PAGE {
            return Ok(are_taken);
        }
        last = page.pop();
    }
}

/// See [`alluvion_core::StoredTables::find_rows`].
pub fn find_rows(
    database: &mut Database<'_>,
    catalog: &Catalog,
    lookup: &Lookup<'_>,
    own_rows: Option<&OwnRows>,
    tenant: &Tenant,
) -> Result<Option<TextRows>> {
    let dialect = database.dialect;
    // A column that has become text has its values in more than one spelling.
    let is_sure = |column: &&Column| column.widened_from.is_none();
    let columns_of = |names: &[String]| {
        names.iter().map(|name| catalog.root().column_named(name).filter(is_sure)).collect::<Option<Vec<_>>>()
    };
    let Some((fields, wanted)) = columns_of(lookup.fields).zip(columns_of(lookup.wanted)) else { return Ok(None) };
    if fields.iter().any(|column| column.ty() == Type::Json) {
        return Ok(None);
    }
    if lookup.values.is_empty() {
        return Ok(Some(Vec::new()));
    }

    let sought = Relation::Temporary("alluvion_sought".to_owned());
    let (stage, names) = (dialect.relation(&sought), (0..fields.len()).map(|at| format!("value_{at}")));
    let definitions = names.clone().map(|name| format!("{} {}", dialect.quote(&name), dialect.type_name(Type::Text)));
    database.run(Kind::DropTemporary, format!("DROP TABLE IF EXISTS {stage}"))?;
    database.run(Kind::CreateTemporary, format!("{} ({})", dialect.create_temporary(&stage), list(definitions)))?;
    let arrays = (0..fields.len()).map(|at| jobs::texts(lookup.values.iter().map(|values| values.get(at))));
    database.append(&sought, false, RecordBatch::try_from_iter(names.clone().zip(arrays))?.into())?;
    dialect.analyze(&stage).into_iter().try_for_each(|sql| database.run(Kind::Rows, sql))?;

    let own = |column: &Column| format!("t.{}", dialect.quote(&column.name));
    let folded = |text: &str| format!("lower({})", dialect.without_accents(&format!("rtrim({text})")));
    let is_equal = all(fields.iter().zip(names).map(|(column, name)| {
        let (own, sought) = (own(column), format!("s.{}", dialect.quote(&name)));
        match column.ty() {
            Type::Text => format!("{} = {}", folded(&own), folded(&sought)),
            ty => format!("{own} = {}", dialect.parse_text(&sought, ty)),
        }
    }));
    let is_own = |row: &str| own_rows.map(|own| ownership::is_own_row(dialect, catalog, row, own));
    let texts = wanted.iter().map(|column| dialect.as_text(&dialect.canonical_text(&own(column), column.ty())));
    let (in_share, is_last) =
        (is_of_tenant(dialect, catalog, tenant), is_last_of_key(dialect, catalog, is_own("later")));
    let sql = format!(
        "SELECT {} FROM {} AS t WHERE {} AND EXISTS (SELECT 1 FROM {stage} AS s WHERE {is_equal}) LIMIT {}",
        list(texts),
        dialect.table(&catalog.name_of(0)),
        all([is_live(dialect, catalog.root().columns.iter())]
            .into_iter()
            .chain(is_own("t"))
            .chain(in_share)
            .chain(is_last)),
        lookup.limit.saturating_add(1).min(i64::MAX as usize)
    );
    let rows = database.query(Kind::Rows, &sql, &[])?;
    database.run(Kind::DropTemporary, format!("DROP TABLE {stage}"))?;
    Ok(Some(rows).filter(|rows| rows.len() <= lookup.limit))
}

/// A condition that `t` is the last row of its key. None unless the rows were appended, so that keys can repeat.
fn is_last_of_key(dialect: &dyn Dialect, catalog: &Catalog, is_own: Option<String>) -> Option<String> {
    let key = Some(catalog.root().key_columns()).filter(|key| catalog.appended && !key.is_empty())?;
    let time = catalog.root().load_time()?;
    let compared = |column: &Column, sign: &str| format!("later.{0} {sign} t.{0}", dialect.quote(&column.name));
    let is_later = all(key.into_iter().map(|column| compared(column, "=")).chain([compared(time, ">")]).chain(is_own));
    let root = catalog.root();
    let needed = root.key_columns().into_iter().chain([time]).chain(root.column(&Role::JobId));
    let table = narrowed(&dialect.table(&catalog.name_of(0)), needed.map(|column| dialect.quote(&column.name)));
    Some(format!("NOT EXISTS (SELECT 1 FROM {table} AS later WHERE {is_later})"))
}
