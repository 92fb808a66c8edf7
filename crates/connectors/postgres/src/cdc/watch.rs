//! Whenever a stream has reached the log's end, it checks the catalog for changes that the log does not show.

use alluvion_core::{Outdated, Result, Table, TableId};
use alluvion_source_kit::{Break, Look, Pace};

use super::changes::{Changes, Context};
use super::obstacles::{self, Shape};
use super::signature::Signature;
use super::{name_of, table_error};
use crate::catalog::Relation;
use crate::read::rows::{Column, Rows};
use crate::types::Types;

/// The numbers of each table's columns at the last look.
#[derive(Default)]
pub struct Watch(Vec<Vec<i16>>);

impl Watch {
    pub fn look(
        &mut self,
        tables: &mut [Changes<'_>],
        publication: &str,
        pace: &mut Pace,
        context: &mut Context<'_>,
    ) -> Result<Look> {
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
        let seen = std::mem::replace(&mut self.0, signatures.iter().map(Signature::numbers).collect());
        let is_news = |(place, (earlier, present)): (usize, (&Signature, &Signature))| {
            !earlier.has_same_numbers(present) && seen.get(place) != self.0.get(place)
        };
        // The log may still have changes from before columns were added or dropped, and those need the earlier signature.
        if pairs().enumerate().any(is_news) {
            return Ok(Look::Early);
        }

        let mut outdated = Vec::new();
        for (place, (changes, mut signature)) in tables.iter_mut().zip(signatures).enumerate() {
            if !signature.differs(&changes.copy.signature, publication) {
                continue;
            }
            changes.flush(context)?;
            let table = changes.table;
            let dropped = signature.inherit_dropped(&changes.copy.signature);
            let unseen_rows = changes.copy.signature.unseen_rows(&signature, publication, context.client);
            if let Some(reason) = unseen_rows.map_err(table_error(table))? {
                outdated.push(Outdated { table: TableId(place), reason, position: None });
                continue;
            }
            let position = changes.position_with(signature.clone());
            if let Some(reason) = changes.copy.signature.unseen_change(&signature) {
                outdated.push(Outdated { table: TableId(place), reason, position: Some(position) });
                continue;
            }
            for name in dropped.iter().filter(|name| table.selection.keeps(name)) {
                let message = format!("the source has dropped column {name}; the destination keeps it");
                context.output.warn(TableId(place), message);
            }
            // A new column is to exist before it has a value.
            let columns = columns(table, &signature, context).map_err(table_error(table))?;
            context.output.block(TableId(place), Rows::text(columns, "").take())?;
            context.output.move_table(TableId(place), position);
            (changes.copy.signature, pace.has_changes) = (signature, true);
        }
        Ok(Break::if_any(outdated).map_or(Look::Current, Look::Break))
    }
}

fn columns(table: &Table, signature: &Signature, context: &mut Context<'_>) -> Result<Vec<Column>> {
    let (mut types, mut columns) = (Types::default(), Vec::new());
    for column in signature.numbers().into_iter().filter_map(|number| signature.column(number)) {
        let ty = types.get(context.client, column.ty, column.modifier.unwrap_or(-1))?;
        columns.push(Column::new(column.name.clone(), ty, table, context.output.native_types()));
    }
    Ok(columns)
}
