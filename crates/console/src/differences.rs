//! A comparison for people to read: a line of counts per table, then the listed rows.

use alluvion_core::text::{first_of, word};
use alluvion_core::{Comparison, Difference, DifferenceKind, RowValues, TableName};

use crate::Grid;

/// Of a wide row or of many differing columns, the JSON output has the rest.
const MOST_VALUES: usize = 12;

pub fn counts(comparisons: &[(TableName, Comparison)], repairs: bool) -> Vec<String> {
    let names = ["table", "source", "destination", "missing", "extra", "different", "repaired"];
    let shown = names.len() - usize::from(!repairs);
    let mut grid = Grid::new(&names[..shown]).right_aligned(1..shown);
    for (table, found) in comparisons {
        let counts =
            [found.source_rows, found.destination_rows, found.missing, found.extra, found.different, found.repaired];
        grid.row([table.to_string()].into_iter().chain(counts.map(|count| count.to_string())).take(shown));
    }
    grid.take_lines()
}

pub fn listing(table: &TableName, comparison: &Comparison) -> Vec<String> {
    let mut lines = vec![format!("{table}:")];
    for difference in &comparison.differences {
        describe(difference, &table.table, "  ", &mut lines);
    }
    lines
}

fn describe(difference: &Difference, root_table: &str, indent: &str, lines: &mut Vec<String>) {
    let Difference { kind, table, key, root, source_rows, destination_rows, columns, children } = difference;
    let mut line = format!("{indent}{:9}  ", word(kind));
    if table != root_table {
        line += &format!("{table} ");
    }
    line += &match (source_rows, destination_rows) {
        (0, 0) => "children without a live root".to_owned(),
        _ => values(key),
    };
    line.extend(root.iter().filter(|root| !root.is_empty()).map(|root| format!(" of {}", values(root))));
    let usual_rows = if *kind == DifferenceKind::Different { 2 } else { 1 };
    if source_rows + destination_rows > usual_rows {
        line += &format!(" ({source_rows} in the source, {destination_rows} in the destination)");
    }
    lines.push(line);
    let indent = format!("{indent}    ");
    for column in columns.iter().take(MOST_VALUES) {
        let (source, destination) = (value(column.source.as_deref()), value(column.destination.as_deref()));
        lines.push(format!("{indent}{}: source {source}, destination {destination}", column.column));
    }
    if columns.len() > MOST_VALUES {
        lines.push(format!("{indent}and {} more columns", columns.len() - MOST_VALUES));
    }
    children.iter().for_each(|child| describe(child, root_table, &indent, lines));
}

fn values(row: &RowValues) -> String {
    let named: Vec<String> = row.iter().map(|(name, text)| format!("{name}={}", value(text.as_deref()))).collect();
    first_of(&named, MOST_VALUES)
}

/// Quotes keep null, the word NULL and empty text apart.
fn value(text: Option<&str>) -> String {
    match text {
        None => "NULL".to_owned(),
        Some(text) if text.parse::<f64>().is_ok() => text.to_owned(),
        Some(text) => format!("\"{}\"", text.replace('"', "\\\"")),
    }
}
