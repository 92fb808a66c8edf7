//! Adjusts a table's config to the destination's capabilities and adopted columns, before any record is read.

use alluvion_core::{
    ColumnType, Destination, Extract, Mode, NativeType, Result, RowAccess, StoredColumn, SystemColumns, Table,
    TableName, TableState, Type, Unchanged, names,
};

use super::roots::state_of;

/// The table's settings, adapted to the destination's capabilities and to the types of any adopted columns.
pub fn fitted(
    table: &Table,
    name: &TableName,
    states: &[TableState],
    destination: &mut dyn Destination,
) -> Result<Table> {
    let mut table = with_adopted_types(table, name, states, destination)?;
    // A drop folder identifies a file's rows by their load time, so even its unchanged records must be written.
    let is_drop_folder = table.source.is_files() && table.extract == Extract::Incremental && table.finds_load_times;
    if is_drop_folder || table.mode.appends() || destination.capabilities().rows != RowAccess::Update {
        table.unchanged = Unchanged::Rewrite;
    }
    Ok(table)
}

fn with_adopted_types(
    table: &Table,
    name: &TableName,
    states: &[TableState],
    destination: &mut dyn Destination,
) -> Result<Table> {
    let capabilities = destination.capabilities();
    let mut table = Table { is_forwarded: capabilities.rows == RowAccess::Forward, ..table.clone() };
    table.finds_load_times = capabilities.rows == RowAccess::Update && table.system_columns != SystemColumns::None;
    if capabilities.rows == RowAccess::AppendOnly {
        table.do_without_merge()?;
    }
    if table.matches_whole_rows() && capabilities.rows == RowAccess::Forward {
        table.mode = if table.extract == Extract::Log { Mode::Append } else { Mode::Replace };
    }
    if table.matches_whole_rows()
        && capabilities.row_address.is_none()
        && !table.system_columns.identifies_unkeyed_rows()
    {
        table.leave_log("it has no key, and its `system_columns` give its rows no id".to_owned());
    }
    let root = state_of(states, name).map(|state| state.catalog.root());
    let is_adopted =
        |name: &str| root.and_then(|root| root.column_named(name)).map_or(table.adopt, |own| own.is_adopted);
    if !table.adopt && root.is_none_or(|root| !root.columns.iter().any(|column| column.is_adopted)) {
        return Ok(table);
    }
    let mut stored = destination.tables().columns(name)?.unwrap_or_default();
    // An adopted column's type, such as `timestamp(0)`, may round the load times.
    let load_time = table.system_columns.load_time().unwrap_or_default();
    let is_exact = |column: &StoredColumn| {
        column.native.is_none() && matches!(column.ty, Some(Type::Timestamp | Type::TimestampTz))
    };
    table.finds_load_times &= stored.iter().filter(|column| names::same(&column.name, load_time)).all(is_exact);
    stored.retain(|column| is_adopted(&column.name));
    let can_stay = |ty: &Type| !matches!(ty, Type::Binary | Type::Interval | Type::Uuid | Type::Array { .. });
    let types = stored
        .into_iter()
        .filter(|column| column.native.as_ref().is_none_or(NativeType::is_unlimited))
        .filter_map(|column| {
            Some((column.name.to_lowercase(), ColumnType { ty: column.ty.filter(can_stay)?, native: column.native }))
        });
    table.adopted_types = types.collect();
    Ok(table)
}
