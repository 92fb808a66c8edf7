//! A table's columns, key and partitions: how the planner sees them, and how its statements change them.

use alluvion_core::{Error, Result, StoredColumn, TableName, Type, names, quote_name};
use alluvion_lake::{Draft, LAST_LOAD, Table};
use alluvion_sql::{Action, Constraints, Edit, Editing};

use super::connection::LakeConnection;
use crate::tables::{in_catalog, is_state};

/// The property with the key's name and its columns in order. Identifier fields have no name or order, and cannot hold
/// every key.
const KEY: &str = "alluvion.key";

/// None for a placeholder.
pub fn describe(table: Table) -> Result<Option<(Vec<StoredColumn>, Constraints)>> {
    let draft = Draft::without_files(table)?;
    if !draft.exists() {
        return Ok(None);
    }
    let (schema, is_rolled_back) = (draft.schema(), draft.table().is_rolled_back()?);
    let columns = schema.fields.iter().map(|field| StoredColumn {
        name: field.name.clone(),
        ty: field.column_type(),
        native: None,
    });
    let identifiers =
        Vec::from_iter(schema.identifier_field_ids.iter().filter_map(|id| Some(schema.field(*id)?.name.clone())));
    let own_key = draft.property(KEY).and_then(|json| serde_json::from_str(json).ok());
    let primary_key = own_key.or_else(|| (!identifiers.is_empty()).then(|| ("identifier".to_owned(), identifiers)));
    Ok(Some((
        columns.collect(),
        Constraints { primary_key, partitions: draft.partitioning(), is_rolled_back, ..Constraints::default() },
    )))
}

impl LakeConnection {
    /// Gives the number of rows changed.
    pub(super) fn apply(&mut self, editing: Editing<'_>) -> Result<u64> {
        let (name, action) = (&in_catalog(&editing.edit.table), &editing.edit.action);
        match action {
            Action::Insert(_) | Action::Update { .. } | Action::Delete { .. } => {
                return self.engine(is_state(name)).change_rows(name, editing);
            }
            Action::DeleteAll => {
                let mut tables = self.tables.borrow_mut();
                let draft = tables.get(name)?;
                return draft.scan().count().inspect(|_| draft.delete_all());
            }
            Action::Create { columns, rows } => {
                let is_new = self.create(name, columns)?;
                let Some(rows) = rows.clone().filter(|_| is_new) else { return Ok(0) };
                return self.apply(Editing {
                    edit: &Edit { action: Action::Insert(rows), ..editing.edit.clone() },
                    ..editing
                });
            }
            Action::AddColumn { name: column, ty, value } => self.reshape(name, column, value.as_deref(), |draft| {
                draft.add_column(column, *ty);
                Ok(value.is_none())
            }),
            Action::Retype { name: column, ty, value } => {
                self.reshape(name, column, Some(value), |draft| draft.retype(column, *ty))
            }
            Action::Require(column) => self.alter(name, |draft| draft.require(column)),
            Action::RenameColumn { old, new } => self.alter(name, |draft| draft.rename_column(old, new)),
            Action::DropColumn(column) => self.alter(name, |draft| draft.drop_column(column)),
            Action::SetKey(key) => self.alter(name, |draft| {
                draft.set_property(KEY, key.as_ref().map(|key| serde_json::json!(key).to_string()));
                draft.set_key(key.as_ref().map_or(&[], |(_, columns)| columns))
            }),
            Action::Partition(partitioning) => self.alter(name, |draft| draft.partition(partitioning)),
            Action::AcceptRollback => {
                self.tables.borrow_mut().get(name).map(|draft| draft.set_property(LAST_LOAD, None))
            }
            Action::Drop => {
                self.tables.borrow_mut().find(name).map(|draft| draft.into_iter().for_each(Draft::drop_table))
            }
        }
        .map(|()| 0)
    }

    fn alter(&mut self, name: &TableName, change: impl FnOnce(&mut Draft) -> Result<()>) -> Result<()> {
        change(self.tables.borrow_mut().get(name)?)
    }

    /// False for one of Alluvion's own tables that is there already.
    fn create(&mut self, name: &TableName, columns: &[(String, Type)]) -> Result<bool> {
        let mut tables = self.tables.borrow_mut();
        if tables.find(name)?.is_none() {
            tables.lake.reserve(name, columns)?;
        }
        match tables.find(name)? {
            Some(draft) if !draft.exists() => {
                draft.set_property(KEY, None);
                draft.create(columns).map(|()| true)
            }
            Some(_) if is_state(name) => Ok(false),
            _ => Err(Error::transient(format!("another writer has just created or dropped {name}"))),
        }
    }

    /// `change` says whether the stored rows can stay as they are. If not, they are written again with this value in the column.
    fn reshape(
        &mut self,
        name: &TableName,
        column: &str,
        value: Option<&str>,
        change: impl FnOnce(&mut Draft) -> Result<bool>,
    ) -> Result<()> {
        let mut reshaped = self.tables.borrow_mut().get(name)?.clone();
        if change(&mut reshaped)? || reshaped.scan().files() == 0 {
            self.tables.borrow_mut().drafts.insert(name.clone(), reshaped);
            return Ok(());
        }
        let selected = reshaped.schema().fields.iter().map(|field| match (quote_name(&field.name), value) {
            (quoted, Some(value)) if names::same(&field.name, column) => format!("{value} AS {quoted}"),
            (quoted, _) => quoted,
        });
        let columns = selected.collect::<Vec<_>>().join(", ");
        reshaped.delete_all();
        self.engine(is_state(name)).refill(name, &columns, reshaped)
    }
}
