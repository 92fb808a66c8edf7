//! Walks a database's rows, and notes what its log says of each.

use alluvion_core::{Change, NativeType, Result, Type, TypedColumn, TypedRows};

use super::arrow::{self, Column, Rows};
use super::record::Shredder;
use super::tree::{NodeId, Tree};
use crate::value::Leaf;

pub fn shred(rows: &TypedRows, shredder: &mut Shredder<'_>) -> Result<()> {
    let tree = &mut shredder.tree;
    let nodes = arrow::add_header(&rows.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>(), tree);
    let needed: Vec<(NodeId, &TypedColumn)> =
        nodes.iter().copied().zip(&rows.columns).filter(|(node, _)| !tree.nodes[*node].rule.skipped).collect();
    let columns =
        needed.iter().map(|&(node, column)| Ok((node, read(column, node, tree)?))).collect::<Result<Vec<_>>>()?;
    let mut walk = Rows::bind(&columns, tree);
    for &(node, column) in &needed {
        let is_spelled = !column.ty.is_array() && *column.values.data_type() != column.ty.arrow();
        let rule = tree.nodes[node].rule;
        if rule.loaded && rule.declared.is_none() && (column.native.is_some() || is_spelled) {
            tree.column(node).fix_type(column.ty, column.native.clone());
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
    shredder.is_change = !rows.committed_at.is_empty();
    let mut follows_its_old_key = false;
    for row in 0..rows.count {
        let change = rows.changes.get(row).copied().unwrap_or(Change::Upsert);
        let passes_on = change == Change::Moved && unsent_in(row + 1).next().is_some();
        shredder.change = change;
        shredder.inherits = passes_on || (!follows_its_old_key && unsent_in(row).next().is_some());
        let root_row = walk.record(row, rows.first_number + row as u64, shredder)?;
        follows_its_old_key = passes_on;
        if let Some(root_row) = root_row {
            let shredded = &mut shredder.shredded;
            shredded.unsent.extend(unsent_in(row).map(|place| (root_row, place)));
            shredded.moved.extend(passes_on.then_some(root_row));
            shredded.committed_at.extend(rows.committed_at.get(row));
        }
    }
    walk.finish(&mut shredder.tree)
}

fn read(column: &TypedColumn, node: NodeId, tree: &Tree<'_>) -> Result<Column> {
    let table = tree.rules.table;
    let is_number = column.native.as_ref().is_some_and(NativeType::is_number);
    let ty = if is_number { Type::Decimal { precision: Type::MAX_PRECISION, scale: 0 } } else { column.ty };
    let leaf = Leaf::of_type(&column.values, ty)?;
    let is_left_alone = !table.unpacks_json && !table.reshapes(&tree.nodes[node].config_path);
    Ok(if arrow::is_json(ty) && is_left_alone { Column::Verbatim(leaf) } else { Column::Leaf(leaf) })
}
