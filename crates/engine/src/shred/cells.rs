//! Walks rows under a header.

use alluvion_core::{Cells, Change, Result, Type};

use super::json;
use super::mask::Cell;
use super::masked::MaskedColumns;
use super::record::Shredder;
use super::tree::Tree;

pub fn shred(cells: &Cells, shredder: &mut Shredder<'_>) -> Result<()> {
    let header: Vec<&str> = cells.header().iter().map(String::as_str).collect();
    let (keeps_nulls, tree) = (shredder.change != Change::Upsert, &mut shredder.tree);
    let nodes = tree.add_header(&header);
    for &node in &nodes {
        let rule = tree.nodes[node].rule;
        if rule.loaded && (rule.always_json || !rule.holds_json) {
            tree.list_column(node, rule.is_masked_to_text.then_some(Type::Text).filter(|_| !rule.always_json));
            tree.column(node).field.has_cells = true;
        }
    }
    let mut masked = MaskedColumns::new(&nodes, tree);
    for (row, &number) in cells.numbers().iter().enumerate() {
        let walk = |tree: &mut Tree<'_>| {
            masked.apply(|column| cells.get(row, column).into(), keeps_nulls, tree)?;
            for (column, &node) in nodes.iter().enumerate() {
                let rule = &tree.nodes[node].rule;
                let cell = masked.get(column).map_or_else(|| cells.get(row, column), Cell::scalar);
                match cell.filter(|_| !rule.skipped) {
                    Some(cell) if rule.holds_json => json::embedded(cell.as_written(), node, 1, tree, false)?,
                    Some(cell) => tree.scalar(node, cell)?,
                    None => {}
                }
            }
            masked.finish(tree);
            Ok(())
        };
        let content = || {
            let cell = |column| cells.get(row, column).map(|cell| cell.as_written());
            let named = header.iter().enumerate().map(|(column, name)| (*name, cell(column)));
            serde_json::Value::from_iter(named).to_string()
        };
        shredder.record(number, walk, content)?;
    }
    Ok(())
}
