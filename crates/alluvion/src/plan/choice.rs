//! Which of a source's tables a sync takes.

use alluvion_core::{Error, Listing, Naming, OpenSource, Place, Result, Settings, SourceTable, Table, suggest};

use crate::{Input, selects};

/// Selects a table. The inner error is why the source does not have it.
pub fn find(source: &mut dyn OpenSource, name: &str, settings: &Settings) -> Result<Result<SourceTable>> {
    source.connect()?;
    if let Some(found) = source.select(name, settings).transpose() {
        return Ok(found);
    }
    let offered: Vec<String> = source.discover()?.into_iter().map(|table| table.name).collect();
    Ok(Err(suggest(Error::config(format!("the source has no table `{name}`")), name, &offered)))
}

/// The tables that `--table` names or selects; without it, all.
pub fn choose(source: &mut dyn OpenSource, input: &Input, values: &[String]) -> Result<Vec<(String, Settings)>> {
    let (flag, is_single) = (Place::Flag("table".into()), source.listing(&input.defaults)? == Listing::One);
    let is_files = input.is_files()?;
    let has_sheets = || is_files && source.discover().is_ok_and(|all| all.len() > 1);
    let names = match values {
        [name] if is_single => source.tables_named(name),
        [_, _, ..] if is_single && !has_sheets() => {
            let error = Error::config("the source is one table, so it takes only one name");
            return Err(flag.blame(error.hint("to load several tables, give a folder or a database as the source")));
        }
        [] if input.defaults.get("query").is_some() => {
            return Err(flag.blame(Error::config("a query's table needs a name").hint("give it one with --table")));
        }
        _ => select(source, input, values)?,
    };
    // The file source decides for itself whether a folder may be empty.
    if names.is_empty() && !is_files {
        return Err(input.source.node.blame(no_tables(source)));
    }
    if is_single {
        // The further tables are a workbook's sheets, which take their names from the first.
        let first = names.first().cloned().unwrap_or_default();
        let with_settings = |name: String| {
            let settings = input.defaults.with_name_suffix(name.strip_prefix(&first).unwrap_or_default());
            (name, settings)
        };
        return Ok(names.into_iter().map(with_settings).collect());
    }
    input.check_table_count(names.len())?;
    Ok(names.into_iter().map(|name| (name, input.defaults.clone())).collect())
}

fn select(source: &mut dyn OpenSource, input: &Input, values: &[String]) -> Result<Vec<String>> {
    let mut offered = source.discover().map_err(|error| input.source.node.blame(error))?;
    offered.retain(|table| suits_log(table, &input.defaults));
    let is_chosen = |table: &&SourceTable| values.is_empty() || values.iter().any(|value| is_meant(value, table));
    let mut names: Vec<String> = offered.iter().filter(is_chosen).map(|table| table.name.clone()).collect();
    for value in values.iter().filter(|value| !offered.iter().any(|table| is_meant(value, table))) {
        match find(source, value, &input.defaults)? {
            Ok(table) if table.takes_queries() => names.extend((!names.contains(&table.name)).then_some(table.name)),
            // A drop folder may have no file for this table right now.
            Ok(table) if table.is_files() && !is_glob(value) => names.push(table.name),
            // Keep a dropped table so that it fails alone. Failing the whole sync would make the source retain its log.
            _ if input.defaults.is_by_log() && !names.is_empty() && !is_glob(value) => {
                names.push(value.clone());
            }
            _ => {
                let known: Vec<&str> = offered.iter().map(|table| table.name.as_str()).collect();
                let error = Error::config(format!("`{value}` matches no table of the source"));
                return Err(Place::Flag("table".into()).blame(suggest(error, value, &known)));
            }
        }
    }
    Ok(names)
}

/// What a table is called in the source and in the destination, with and without its schema.
pub fn names_of(table: &Table) -> impl Iterator<Item = String> {
    let wanted = table.naming.apply(&table.name);
    let in_schema = table.schema.as_ref().map(|schema| format!("{schema}.{wanted}"));
    [table.source.name.clone(), table.source.bare_name().to_owned(), wanted].into_iter().chain(in_schema)
}

pub fn is_glob(value: &str) -> bool {
    glob::Pattern::escape(value) != value
}

pub fn is_meant(value: &str, table: &SourceTable) -> bool {
    selects(value, &table.name)
        || selects(value, table.bare_name())
        || (table.is_files() && value == Naming::Snake.apply(&table.name))
}

/// A view has no log, and its rows are those of other tables. A sync by log loads it only if it is named.
pub fn suits_log(table: &SourceTable, settings: &Settings) -> bool {
    (table.has_log && !table.is_view) || !settings.is_by_log()
}

pub fn no_tables(source: &dyn OpenSource) -> Error {
    let hint = "check its path, or the database's name and the role's rights";
    source.why_no_tables().unwrap_or_else(|| Error::config("the source has no tables").hint(hint))
}
