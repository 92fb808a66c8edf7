//! What PipelineWise checks of a tap against its source: keys, and the types of transformed columns.

use alluvion::{Plan, SyncConfig};
use alluvion_console::Console;
use alluvion_core::mask::is_alike;
use alluvion_core::{Declared, Error, Extract, Mask, Result, Stop, Table, Type};
use alluvion_engine::RunOptions;

use crate::conventions;
use crate::runtime::Pipeline;

/// The plan for the tables that the source has. Projects often list tables that no longer exist, so a missing one is
/// only a warning.
pub fn plan(pipeline: &Pipeline, sync: &SyncConfig, options: &RunOptions, console: &mut Console) -> Result<Plan> {
    let mut plan = Plan::for_run(sync.name.as_deref(), &sync.input, options)?;
    let mut missing = plan.drop_missing();
    if let Some(failure) = missing.pop_if(|_| plan.spec.tables.is_empty()) {
        return Err(failure);
    }
    missing.iter().for_each(|failure| console.warn(format!("tap {}: {failure}, so that is left out", pipeline.tap.id)));
    // A tap may name a key only as it sends the stream.
    let is_key_known =
        |table: &&Table| plan.source_as::<alluvion_singer::Tap>().is_none() || table.source.schema.is_some();
    let needs_key = |table: &&Table| {
        table.extract != Extract::Full
            && pipeline.tap.primary_key_required != Some(false)
            && !sync.destination.only_appends()
    };
    match plan.spec.tables.iter().filter(is_key_known).filter(needs_key).find(|table| table.key.is_empty()) {
        Some(table) => Err(conventions::no_key(&table.source.name)),
        None => Ok(plan),
    }
}

pub fn transformations(plan: &Plan, stop: &Stop) -> Result<()> {
    for table in plan.spec.tables.iter().filter(|table| !table.masks.is_empty()) {
        let Some(columns) = columns(plan, table, stop)? else { continue };
        let refuse = |message: String| Err(Error::config(message).within(&table.source.name));
        let column_of = |path: &str| {
            let names = |(name, _): &&(String, Option<Type>)| {
                alluvion_core::is_within(path, name)
                    || path.split('.').next().is_some_and(|first| is_alike(first, name))
            };
            columns.iter().find(names)
        };
        let mut named = table.masks.iter().map(|rule| &rule.field).chain(table.tested_fields());
        if let Some(unknown) = named.find(|path| column_of(path).is_none()) {
            return refuse(format!("a transformation names `{unknown}`, and there is no such column"));
        }
        for rule in &table.masks {
            let Some((name, Some(ty))) = column_of(&rule.field).filter(|(name, _)| is_alike(name, &rule.field)) else {
                continue;
            };
            let fits = match rule.mask {
                Mask::Null => true,
                Mask::Date => matches!(ty, Type::Date | Type::Timestamp | Type::TimestampTz),
                Mask::Number => ty.is_number(),
                _ => matches!(ty, Type::Text | Type::Uuid),
            };
            if !fits {
                let mask = &rule.mask;
                return refuse(format!("the transformation `{mask}` cannot be applied to `{name}`, which is {ty}"));
            }
        }
    }
    Ok(())
}

/// The source's columns, with their types where it says them. None if it lists none.
type Columns = Option<Vec<(String, Option<Type>)>>;

fn columns(plan: &Plan, table: &Table, stop: &Stop) -> Result<Columns> {
    let Some(tap) = plan.source_as::<alluvion_singer::Tap>() else {
        let unmasked = Table { masks: Vec::new(), extract: Extract::Full, ..table.clone() };
        let catalog = alluvion_engine::preview(&unmasked, plan, stop)?;
        let columns = catalog.root().columns.iter();
        return Ok(Some(columns.filter_map(|column| Some((column.field()?.join("."), Some(column.ty())))).collect()));
    };
    let Declared::Object { members, .. } = tap.declared(table)? else { return Ok(None) };
    let type_of = |declared| match declared {
        Declared::Any => None,
        Declared::Scalar(column) | Declared::Preferred(column) => Some(column.ty),
        _ => Some(Type::Json),
    };
    Ok(Some(members.into_iter().map(|(name, declared)| (name, type_of(declared))).collect()))
}
