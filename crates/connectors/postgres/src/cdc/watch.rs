//! Whenever a stream has reached the log's end, it checks the catalog for changes that the log does not show.

use alluvion_core::{Outdated, Result, Table};
use alluvion_source_kit::{Break, Look};

use super::obstacles::{self, Shape};
use super::signature::Signature;
use super::stream::Stream;
use super::{name_of, table_error};
use crate::catalog::Relation;
use crate::types::rows::Rows;

impl Stream<'_, '_> {
    pub fn check_catalog(&mut self) -> Result<Look> {
        let (tables, context, publication) = (&mut self.tables, &mut self.context, &self.log_position.publication);
        let sources: Vec<&Table> = tables.iter().map(|changes| changes.table).collect();
        let names: Vec<_> = sources.iter().map(|table| name_of(table)).collect();
        let signatures = Signature::read(context.client, &names)?.into_iter().zip(&sources);
        let signatures = signatures.map(|(signature, table)| signature.ok_or_else(|| obstacles::gone(table)));
        let signatures = signatures.collect::<Result<Vec<_>>>()?;
        let pairs = || tables.iter().map(|changes| &changes.copy.signature).zip(&signatures);
        if pairs().any(|(earlier, present)| !earlier.renames(present).is_empty()) {
            return Ok(Look::Break(Break::Replan));
        }
        for (table, shape) in sources.iter().zip(Shape::read(context.client, &sources)?) {
            if let Some(obstacle) = shape.and_then(|shape| obstacles::of_shape(table, &shape, context.sends_generated))
            {
                let key = Relation::find(context.client, &table.source).map_err(table_error(table))?.key;
                if key != table.source.key {
                    return Ok(Look::Break(Break::Replan));
                }
                return Err(obstacles::refusal(table, &obstacle));
            }
        }
        let seen = std::mem::replace(&mut self.column_numbers, signatures.iter().map(Signature::numbers).collect());
        let is_news = |(place, (earlier, present)): (usize, (&Signature, &Signature))| {
            !earlier.has_same_numbers(present) && seen.get(place) != self.column_numbers.get(place)
        };
        // The log may still have changes from before columns were added or dropped, and those need the earlier signature.
        if pairs().enumerate().any(is_news) {
            return Ok(Look::Early);
        }

        let mut outdated = Vec::new();
        for (changes, mut signature) in tables.iter_mut().zip(signatures) {
            if !signature.differs(&changes.copy.signature, publication) {
                continue;
            }
            changes.flush(context)?;
            let table = changes.table;
            let dropped = signature.inherit_dropped(&changes.copy.signature);
            let unseen_rows = changes.copy.signature.unseen_rows(&signature, publication, context.client);
            if let Some(reason) = unseen_rows.map_err(table_error(table))? {
                outdated.push(Outdated { table: changes.id, reason, position: None });
                continue;
            }
            let position = changes.copy.position_with(signature.clone());
            if let Some(reason) = changes.copy.signature.unseen_change(&signature) {
                outdated.push(Outdated { table: changes.id, reason, position: Some(position) });
                continue;
            }
            for name in dropped.iter().filter(|name| table.selection.keeps(name)) {
                let message = format!("the source has dropped column {name}; the destination keeps it");
                context.output.warn(changes.id, message);
            }
            // An empty block creates new columns in the destination before any row has a value in them.
            let typed = signature.numbers().into_iter().filter_map(|number| signature.column(number));
            let typed = typed.map(|column| (column.name.clone(), column.ty, column.modifier.unwrap_or(-1)));
            let columns = context.columns(table, typed).map_err(table_error(table))?;
            context.output.block(changes.id, Rows::text(columns, "").take())?;
            context.output.move_table(changes.id, position);
            (changes.copy.signature, self.pace.has_changes) = (signature, true);
        }
        Ok(Break::if_any(outdated).map_or(Look::Current, Look::Break))
    }
}
