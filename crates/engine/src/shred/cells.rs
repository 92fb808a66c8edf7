//! Walks rows under a header.

use alluvion_core::{Cells, Result};

use super::json;
use super::record::Shredder;
use super::rules::config_names;
use super::tree::{NodeId, ROOT, Tree};

pub fn shred(cells: &Cells, shredder: &mut Shredder<'_>) -> Result<()> {
    let header: Vec<&str> = cells.header().iter().map(String::as_str).collect();
    let tree = &mut shredder.tree;
    let names = config_names(tree.rules, &header);
    let nodes: Vec<NodeId> =
        header.iter().zip(&names).map(|(name, known)| tree.add_member(ROOT, name, known)).collect();
    for &node in &nodes {
        let rule = tree.nodes[node].rule;
        if rule.always_json || !rule.holds_json {
            tree.list_column(node, None);
        }
    }
    for (row, &number) in cells.numbers().iter().enumerate() {
        let walk = |tree: &mut Tree<'_>| {
            for (column, &node) in nodes.iter().enumerate() {
                let rule = &tree.nodes[node].rule;
                match cells.get(row, column).filter(|_| !rule.skipped) {
                    Some(cell) if rule.holds_json => json::embedded(cell.as_written(), node, 1, tree, false)?,
                    Some(cell) => tree.scalar(node, cell)?,
                    None => {}
                }
            }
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
