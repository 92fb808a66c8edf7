//! Runs the planner's comparison, and reads its counts and its first few differences.

use std::collections::{BTreeSet, HashMap};

use alluvion_core::{Column, ColumnDifference, Comparison, Difference, DifferenceKind, Error, Result, RowValues};

use crate::database::Database;
use crate::plan::{DIGEST_LENGTH, Planner, SHOWN_LENGTH, Side, Statement};
use crate::{Kind, Row};

/// A row's table, root key and element key.
type Place = (usize, String, String);

/// A listed row on one side.
struct Found {
    copies: u64,
    /// The values of the label columns, then those of the field columns.
    cells: Row,
}

pub fn run(database: &mut Database<'_>, planner: &Planner<'_>, limit: usize) -> Result<Comparison> {
    execute(database, planner.compare())?;
    let mut counts = database.query(Kind::Rows, &planner.count_differences(), &[])?.into_iter().flatten();
    let mut next = || number(counts.next().flatten());
    let mut comparison = Comparison {
        source_rows: next()?,
        destination_rows: next()?,
        missing: next()?,
        extra: next()?,
        different: next()?,
        ..Comparison::default()
    };
    if comparison.total() > 0 && limit > 0 {
        execute(database, planner.choose_listed(limit))?;
        comparison.differences = list(database, planner)?;
        database.run(Kind::DropTemporary, format!("DROP TABLE {}", planner.listed()))?;
    }
    Ok(comparison)
}

fn execute(database: &mut Database<'_>, statements: Vec<Statement>) -> Result<()> {
    statements.into_iter().try_for_each(|own| database.stop.check().and_then(|()| database.run(own.kind, own.sql)))
}

fn list(database: &mut Database<'_>, planner: &Planner<'_>) -> Result<Vec<Difference>> {
    let mut places: Vec<Place> = Vec::new();
    for row in database.query(Kind::Rows, &planner.listed_keys(), &[])? {
        let mut cells = row.into_iter();
        places.push((number(cells.next().flatten())?, text(&mut cells), text(&mut cells)));
    }
    let tables: BTreeSet<usize> = places.iter().map(|(table, ..)| *table).collect();
    let source = fetch(database, planner, Side::Source, &tables)?;
    let destination = fetch(database, planner, Side::Destination, &tables)?;

    let mut roots: Vec<Difference> = Vec::new();
    for place in &places {
        let difference = describe(planner, place.0, source.get(place), destination.get(place));
        match roots.last_mut().filter(|_| place.0 > 0) {
            // A duplicated root duplicates its children too, so those are not listed.
            Some(root) if planner.compares_by_key() && root.destination_rows > 1 => {}
            Some(root) => root.children.push(difference),
            None => roots.push(difference),
        }
    }
    if planner.compares_by_key() {
        return Ok(roots);
    }
    // Without a key, each row is listed separately. A root with listed children was fetched only to identify them.
    let rows_of = |root: Difference| match root.children.is_empty() {
        true => vec![root],
        false => root.children.into_iter().map(|child| Difference { root: Some(root.key.clone()), ..child }).collect(),
    };
    Ok(roots.into_iter().flat_map(rows_of).collect())
}

fn fetch(
    database: &mut Database<'_>,
    planner: &Planner<'_>,
    side: Side,
    tables: &BTreeSet<usize>,
) -> Result<HashMap<Place, Found>> {
    let mut found = HashMap::new();
    for &table in tables {
        database.stop.check()?;
        for row in database.query(Kind::Rows, &planner.listed_values(side, table), &[])? {
            let mut cells = row.into_iter();
            let place = (table, text(&mut cells), text(&mut cells));
            found.insert(place, Found { copies: number(cells.next().flatten())?, cells: cells.collect() });
        }
    }
    Ok(found)
}

fn describe(planner: &Planner<'_>, table: usize, source: Option<&Found>, destination: Option<&Found>) -> Difference {
    let [source_rows, destination_rows] = [source, destination].map(|found| found.map_or(0, |found| found.copies));
    let kind = match (source_rows, destination_rows) {
        (1.., 1..) if planner.compares_by_key() => DifferenceKind::Different,
        _ if source_rows > destination_rows => DifferenceKind::Missing,
        _ => DifferenceKind::Extra,
    };
    let labels = planner.label_columns(table);
    let columns: Vec<&Column> = labels.iter().copied().chain(planner.field_columns(table)).collect();
    let known_by = if planner.compares_by_key() { labels.len() } else { columns.len() };
    let cells = source.or(destination).into_iter().flat_map(|found| &found.cells);
    let key: RowValues =
        columns.iter().zip(cells).take(known_by).map(|(column, cell)| (column.name.clone(), shown(cell))).collect();
    let pairs = source.zip(destination).into_iter().flat_map(|(a, b)| a.cells.iter().zip(&b.cells));
    let differing = columns.iter().zip(pairs).skip(known_by).filter(|(_, (a, b))| digest(a) != digest(b));
    let columns = differing
        .map(|(column, (a, b))| ColumnDifference {
            column: column.name.clone(),
            source: shown(a),
            destination: shown(b),
        })
        .collect();
    let table = planner.load.state.catalog.tables[table].name.clone();
    Difference { kind, table, key, root: None, source_rows, destination_rows, columns, children: Vec::new() }
}

fn digest(cell: &Option<String>) -> Option<&str> {
    cell.as_ref()?.get(..DIGEST_LENGTH)
}

fn shown(cell: &Option<String>) -> Option<String> {
    let text = cell.as_ref()?.get(DIGEST_LENGTH..)?;
    let cut = text.char_indices().nth(SHOWN_LENGTH);
    Some(cut.map_or_else(|| text.to_owned(), |(cut, _)| format!("{}...", &text[..cut])))
}

fn text(cells: &mut impl Iterator<Item = Option<String>>) -> String {
    cells.next().flatten().unwrap_or_default()
}

fn number<T: std::str::FromStr>(cell: Option<String>) -> Result<T> {
    cell.and_then(|text| text.parse().ok()).ok_or_else(|| Error::system("the destination gave no number for a count"))
}
