//! After the full refresh of a merged table, gives each column the narrowest type that holds its rows.
//!
//! Which earlier values remain is known only once the load has committed. If they allow a narrower type, the same load
//! is written again with that type.

use alluvion_core::numeral::{self, DecimalMark};
use alluvion_core::{
    Class, Column, Digests, Event, EventKind, Form, Part, Profile, Result, StoredValues, Type, is_null_marker,
};
use jiff::Timestamp;

use super::loader::Loader;
use super::prepare::Prepared;
use super::publish::commit;
use crate::job::context::JobContext;
use crate::schema::evolution::nulled_markers;
use crate::shred::Field;
use crate::value;

/// `load` has just been committed.
pub fn narrow(context: &mut JobContext<'_>, loader: &mut Loader<'_>, mut load: Prepared) -> Result<()> {
    let (plan, stored) = (&mut load.plan, &loader.preconditions.state.catalog);
    // A database's own schema decides its types.
    let has_own_types = !load.pending.tally.schema.is_empty();
    let has_all_rows = plan.state.syncs.len() == 1 && plan.tenant.is_empty();
    let can_narrow = context.destination.capabilities().narrows_types && !plan.dry_run && has_all_rows;
    if !plan.mode.matches_by_key() || has_own_types || !can_narrow {
        return Ok(());
    }
    load.events.clear();
    let is_swept = plan.sweep && !plan.parts.contains(&Part::KeptKeys);
    for (shape, placement) in load.pending.shape.tables.iter().zip(&load.placements) {
        let Some(placement) = placement else { continue };
        for (field, place) in
            shape.fields.iter().zip(&placement.columns).filter_map(|(field, at)| Some((field, (*at)?)))
        {
            let (table, column) = (placement.table, &stored.tables[placement.table].columns[place]);
            let values = StoredValues { catalog: stored, table, column, of_flagged: is_swept, unlike: None };
            let Some(profile) = context.options.retrying(|| narrowest(context, values, field))? else { continue };
            let (name, catalog) = (&column.name, &mut plan.state.catalog);
            catalog.tables[table].columns[place] =
                Column { profile: Some(profile), widened_from: None, ..column.clone() };
            plan.narrowed_columns.push((table, name.clone()));
            let message = format!("changed column {name} from {} to {}", column.type_name(), profile.ty);
            load.events.push(Event::new(EventKind::TypeChanged, stored.name_of(table), Some(name), message));
            load.events.extend(
                nulled_markers(loader.rules, catalog, table, place, field).filter(|_| column.ty() == Type::Text),
            );
        }
    }
    if plan.narrowed_columns.is_empty() {
        return Ok(());
    }
    plan.state.version += 1;
    plan.versioning.ended = None;
    plan.state.syncs.iter_mut().for_each(|sync_state| sync_state.loaded_at = Timestamp::now());
    plan.parts.retain(|part| !matches!(part, Part::Rejected | Part::Digests));
    // The digests were computed for the wider types, so they are dropped.
    (plan.state.digests, plan.drops_digests_from, plan.expected_live) = (Digests::default(), Some(0), None);
    (plan.cleared_columns, plan.cleared_tables, plan.clear_rejected) = Default::default();
    match commit(context, loader, load) {
        // The rows are already committed in the wider types, so this failure is only a warning.
        Err(error) if error.class != Class::Stopped => {
            loader.warn(format!("the columns keep their wider types: {error}"));
            Ok(())
        }
        result => result.map(drop),
    }
}

/// The joint profile of the field's new and stored values, if it allows a narrower type than the column has.
fn narrowest(context: &mut JobContext<'_>, values: StoredValues<'_>, field: &Field) -> Result<Option<Profile>> {
    let column = values.column;
    let is_narrower = |profile: &Profile| profile.ty != column.ty() && profile.ty != Type::Text;
    let is_free = !column.is_adopted && column.native.is_none() && field.native.is_none();
    let Some(mut profile) = field.profile.filter(|profile| is_free && is_narrower(profile)) else { return Ok(None) };
    let is_null = |text: &str| field.has_cells && field.key_part.is_none() && is_null_marker(text);
    let mut take = |text: &str| {
        if !is_null(text) {
            profile = profile.join(profile_of(text, column.ty(), profile.ty, field));
        }
        is_narrower(&profile)
    };
    let Some(stored) = context.destination.stored() else { return Ok(None) };
    if !stored.scan_values(values, &mut take)? {
        return Ok(None);
    }
    let unconverted = StoredValues { unlike: Some(profile.ty), ..values };
    Ok(stored.scan_values(unconverted, &mut |text| is_null(text))?.then_some(profile))
}

fn profile_of(text: &str, stored: Type, wanted: Type, field: &Field) -> Profile {
    let reading = value::read(Form::Bare, text);
    // Text is stored as it was written. If the field has numbers like `1.234,50`, a stored `1.234` may mean 1234.
    let is_ambiguous = stored == Type::Text
        && field.is_respelled
        && numeral::parse(text)
            .is_some_and(|numeral| numeral.has_mark() && numeral.under(DecimalMark::Comma).is_some());
    let is_of_kind = stored != Type::Text || (reading.profile.ty.is_number() && wanted.is_number());
    if is_ambiguous || reading.finer_than_micros {
        Profile::of(Type::Text)
    } else if is_of_kind && value::fits(text, wanted) {
        value::read(Form::Typed(wanted), text).profile
    } else {
        reading.profile
    }
}
