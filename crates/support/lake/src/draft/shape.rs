//! A draft's columns, key, partitions and properties.

use std::sync::Arc;

use alluvion_core::{Error, Partitioning, Result, Type};

use super::Draft;
use crate::PLACEHOLDER;
use crate::spec::{Field, FieldType, Metadata, PartitionSpec, Primitive, Schema, Update};

impl Draft {
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn partitioning(&self) -> Partitioning {
        self.spec.partitioning(&self.schema)
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map_or_else(|| self.table().metadata.property(key), Option::as_deref)
    }

    pub fn set_property(&mut self, key: &str, value: Option<String>) {
        self.properties.insert(key.to_owned(), value);
    }

    /// False for a [placeholder](PLACEHOLDER).
    pub fn exists(&self) -> bool {
        self.properties.get(PLACEHOLDER).map_or(!self.table().is_placeholder(), Option::is_none)
    }

    /// Makes a placeholder a table with these columns.
    pub fn create(&mut self, columns: &[(String, Type)]) -> Result<()> {
        let is_column = |(field, (name, ty)): (&Field, &(String, Type))| {
            field.name == *name && field.column_type() == Some(*ty) && !field.required
        };
        if self.schema.fields.len() != columns.len() || !self.schema.fields.iter().zip(columns).all(is_column) {
            self.schema = Schema::default();
            columns.iter().for_each(|(name, ty)| self.add_column(name, *ty));
        }
        self.delete_all();
        self.set_property(PLACEHOLDER, None);
        self.partition(&Partitioning::default())
    }

    /// Makes it an empty placeholder, which can then be removed from the catalog.
    pub fn drop_table(&mut self) {
        self.delete_all();
        self.set_property(PLACEHOLDER, Some("true".to_owned()));
    }

    pub fn add_column(&mut self, name: &str, ty: Type) {
        self.schema.fields.push(Field::new(name, ty, &mut self.last_column_id));
    }

    fn field_mut(&mut self, name: &str) -> Result<&mut Field> {
        self.schema.place_of(name).map(|at| &mut self.schema.fields[at])
    }

    pub fn rename_column(&mut self, old: &str, new: &str) -> Result<()> {
        // In Iceberg, only a partition field's source column may share its name.
        let is_partition =
            self.table().metadata.partition_specs.iter().flat_map(|spec| &spec.fields).any(|own| own.name == new);
        if self.schema.named(new).is_ok_and(|field| field.name != old) || is_partition {
            return Err(Error::conflict(format!("the table has a column or a partition {new} already")));
        }
        self.field_mut(old).map(|field| new.clone_into(&mut field.name))
    }

    pub fn drop_column(&mut self, name: &str) -> Result<()> {
        let id = self.unpartitioned(name, "be dropped")?;
        self.schema.fields.retain(|field| field.id != id);
        self.schema.identifier_field_ids.retain(|own| *own != id);
        Ok(())
    }

    /// The column's id. Fails if any partition spec uses the column, even an earlier one, since readers fail when such
    /// a column is gone.
    fn unpartitioned(&self, name: &str, change: &str) -> Result<i32> {
        let id = self.schema.named(name)?.id;
        let mut fields = self.table().metadata.partition_specs.iter().chain([&self.spec]).flat_map(|spec| &spec.fields);
        if fields.any(|field| field.source_id == id) {
            return Err(Error::conflict(format!(
                "column {name} cannot {change}, since the table is or was partitioned by it"
            ))
            .hint("declare the column's `type`, and load the table anew after `alluvion reset --drop`"));
        }
        Ok(id)
    }

    /// Changes a column's type, and returns whether the stored values remain readable. If not, the column is a new one,
    /// and all rows must be written again.
    pub fn retype(&mut self, name: &str, ty: Type) -> Result<bool> {
        let (old, wider) = (self.schema.named(name)?.clone(), Field::new(name, ty, &mut 0).primitive());
        if let Some(wider) = wider.filter(|wider| old.primitive().is_some_and(|own| own.is_promoted_to(*wider))) {
            self.field_mut(name)?.ty = FieldType::Primitive(wider);
            return Ok(true);
        }
        self.unpartitioned(name, &format!("become {ty}"))?;
        let Field { id, ty, .. } = Field::new(name, ty, &mut self.last_column_id);
        let (was_key, new) = (self.schema.identifier_field_ids.contains(&old.id), Field { id, ty, ..old.clone() });
        let key = self.schema.identifier_field_ids.iter().map(|own| if *own == old.id { id } else { *own });
        self.schema.identifier_field_ids = if was_key && !can_identify(&new) { Vec::new() } else { key.collect() };
        *self.field_mut(name)? = new;
        Ok(false)
    }

    /// Makes the column required, unless it has a null.
    pub fn require(&mut self, name: &str) -> Result<()> {
        let is_full = self.has_no_nulls(self.schema.named(name)?)?;
        self.field_mut(name).map(|field| field.required = is_full)
    }

    /// Reads only the files whose statistics do not rule out nulls.
    fn has_no_nulls(&self, field: &Field) -> Result<bool> {
        let unsure =
            self.live_files().filter(|(_, file)| !field.required && file.metrics.nulls.get(&field.id) != Some(&0));
        let mut nulls = 0;
        self.scan_files(unsure.map(|(number, _)| number), None).for_each(std::slice::from_ref(field), |batch, _| {
            nulls += batch.column(0).null_count();
            Ok(())
        })?;
        Ok(nulls == 0)
    }

    /// Makes these the identifier fields, or none if Iceberg would not have them all.
    pub fn set_key(&mut self, names: &[String]) -> Result<()> {
        let earlier = std::mem::take(&mut self.schema.identifier_field_ids);
        self.schema
            .fields
            .iter_mut()
            .filter(|field| earlier.contains(&field.id))
            .for_each(|field| field.required = false);
        let fields: Vec<&Field> = names.iter().map(|name| self.schema.named(name)).collect::<Result<_>>()?;
        let suits =
            |field: &&Field| Ok(can_identify(field) && (earlier.contains(&field.id) || self.has_no_nulls(field)?));
        if !fields.iter().map(suits).collect::<Result<Vec<bool>>>()?.contains(&false) {
            let ids: Vec<i32> = fields.iter().map(|field| field.id).collect();
            self.schema
                .fields
                .iter_mut()
                .filter(|field| ids.contains(&field.id))
                .for_each(|field| field.required = true);
            self.schema.identifier_field_ids = ids;
        }
        Ok(())
    }

    /// Sets the partitioning for the files that are written from now on.
    pub fn partition(&mut self, partitioning: &Partitioning) -> Result<()> {
        PartitionSpec::of(partitioning, &self.schema, &self.table().metadata).map(|spec| self.spec = spec)
    }

    /// Ids are chosen as a REST catalog would.
    pub(crate) fn shape_updates(&self) -> Vec<Update> {
        let (base, mut updates) = (&self.table().metadata, Vec::new());
        if !self.schema.is_like(&base.schema()) {
            let known = base.schemas.iter().find(|schema| schema.is_like(&self.schema)).map(|schema| schema.schema_id);
            let schema_id =
                known.unwrap_or_else(|| base.schemas.iter().map(|schema| schema.schema_id + 1).max().unwrap_or(0));
            let schema = Schema { schema_id, ..self.schema.clone() };
            updates
                .extend(known.is_none().then_some(Update::AddSchema { schema, last_column_id: self.last_column_id }));
            updates.push(Update::SetCurrentSchema { schema_id });
        }
        if self.spec.spec_id != base.default_spec_id {
            updates.extend(base.spec(self.spec.spec_id).is_err().then(|| Update::AddSpec { spec: self.spec.clone() }));
            updates.push(Update::SetDefaultSpec { spec_id: self.spec.spec_id });
        }
        updates
    }

    pub(crate) fn property_updates(&self) -> Vec<Update> {
        let changed =
            self.properties.iter().filter(|(key, value)| self.table().metadata.property(key) != value.as_deref());
        let updates: std::collections::BTreeMap<_, _> =
            changed.clone().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect();
        let removals: Vec<String> = changed.filter(|(_, value)| value.is_none()).map(|(key, _)| key.clone()).collect();
        let set = (!updates.is_empty()).then_some(Update::SetProperties { updates });
        set.into_iter().chain((!removals.is_empty()).then_some(Update::RemoveProperties { removals })).collect()
    }

    /// The table's metadata with this draft's shape.
    pub(crate) fn shaped(&self) -> Arc<Metadata> {
        let (mut metadata, updates) = (Arc::clone(&self.table().metadata), self.shape_updates());
        if !updates.is_empty() {
            Arc::make_mut(&mut metadata).apply(&updates);
        }
        metadata
    }

    /// Takes the shape and the properties that these updates give the table.
    pub(crate) fn take_shape(&mut self, updates: &[Update]) -> Result<()> {
        let mut next = Metadata::clone(&self.table().metadata);
        next.apply(updates);
        (self.schema, self.last_column_id, self.spec) =
            (next.schema(), next.last_column_id, next.spec(next.default_spec_id)?.clone());
        let keys = self.table().metadata.properties.keys().chain(next.properties.keys());
        let changed = keys.filter(|key| self.table().metadata.property(key) != next.property(key));
        self.properties = changed.map(|key| (key.clone(), next.properties.get(key).cloned())).collect();
        Ok(())
    }
}

fn can_identify(field: &Field) -> bool {
    field.primitive().is_some_and(|ty| !matches!(ty, Primitive::Float | Primitive::Double))
}
