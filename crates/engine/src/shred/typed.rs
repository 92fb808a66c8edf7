//! Walks a database's rows, and notes what its log says of each.

use alluvion_core::{Change, Result, Type, TypedColumn, TypedRows};

use super::arrow::{self, Column, Rows};
use super::record::Shredder;
use super::tree::Node;
use crate::value::{self, Leaf, TypedValues};

pub fn shred(rows: &TypedRows, shredder: &mut Shredder<'_>) -> Result<()> {
    let tree = &mut shredder.tree;
    let nodes = tree.add_header(&rows.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>());
    let keeps_types = tree.rules.native_types == Some(rows.system);
    let (mut columns, mut fixed) = (Vec::new(), Vec::new());
    for (&node, column) in nodes.iter().zip(&rows.columns) {
        let (Node { rule, config_path, .. }, table) = (&mut tree.nodes[node], tree.rules.table);
        if rule.skipped {
            continue;
        }
        let is_masked = table.is_masked(config_path);
        rule.expected.take_if(|expected| {
            !is_masked && (expected.column.ty, &expected.column.native) == (column.ty, &column.native)
        });
        let is_left_alone = !table.unpacks_json && !table.reshapes(config_path);
        let is_unpacked = !is_left_alone && (arrow::is_json(column.ty) || rule.holds_json);
        // A masked text may not fit the length or the labels of its type.
        let has_own_type = rule.declared.is_none()
            && rule.expected.is_none()
            && !(rule.is_masked_to_text || (is_masked && column.ty == Type::Text));
        let keeps_type = keeps_types && has_own_type && !is_unpacked;
        let TypedValues { ty, values, reads_as } = value::read_typed(column, keeps_type, rule.key_part.is_some())?;
        let native = column.native.clone().filter(|_| keeps_type);
        if rule.loaded
            && has_own_type
            && (native.is_some() || reads_as != ty || (*values.data_type() != ty.arrow() && !ty.is_array()))
        {
            fixed.push((node, ty, native));
        }
        let leaf = Leaf::of_type(&values, reads_as)?;
        let is_verbatim = arrow::is_json(ty) && is_left_alone;
        columns.push((node, if is_verbatim { Column::Verbatim(leaf) } else { Column::Leaf(leaf) }));
    }
    let mut walk = Rows::bind(&columns, tree);
    for (node, ty, native) in fixed {
        tree.column(node).fix_type(ty, native);
    }

    for (&node, column) in nodes.iter().zip(&rows.columns) {
        if let Some(first) = column.unreal_dates.first().filter(|_| tree.nodes[node].rule.loaded) {
            tree.column(node).field.unreal_dates = Some((column.unreal_dates.len() as u64, first.clone()));
        }
    }
    let places: Vec<Option<usize>> =
        nodes.iter().filter(|_| !rows.unsent.is_empty()).map(|&node| tree.place_of(node)).collect();
    let unsent_in = |row: usize| {
        let start = rows.unsent.partition_point(|(of, _)| (*of as usize) < row);
        rows.unsent[start..]
            .iter()
            .take_while(move |(of, _)| *of as usize == row)
            .filter_map(|(_, column)| places[*column])
    };
    // Deletes and lists of keys may have only some of the columns.
    if rows.changes.is_empty() || rows.changes.contains(&Change::Upsert) {
        let type_of = |column: &TypedColumn| column.native.as_ref().map_or(column.ty.to_string(), ToString::to_string);
        shredder.shredded.schema = rows.columns.iter().map(|column| (column.name.clone(), type_of(column))).collect();
        shredder.shredded.column_order = rows.columns.iter().map(|column| column.name.clone()).collect();
    }
    let mut follows_its_old_key = false;
    for row in 0..rows.count {
        let change = rows.changes.get(row).copied().unwrap_or(Change::Upsert);
        let passes_on = change == Change::Moved && unsent_in(row + 1).next().is_some();
        (shredder.change, shredder.logged) = (change, rows.logged.get(row).copied());
        shredder.inherits = passes_on || (!follows_its_old_key && unsent_in(row).next().is_some());
        let root_row = walk.record(row, rows.first_number + row as u64, shredder)?;
        follows_its_old_key = passes_on;
        if let Some(root_row) = root_row {
            let shredded = &mut shredder.shredded;
            shredded.unsent.extend(unsent_in(row).map(|place| (root_row, place)));
            shredded.moved.extend(passes_on.then_some(root_row));
        }
    }
    walk.finish(&mut shredder.tree)
}
