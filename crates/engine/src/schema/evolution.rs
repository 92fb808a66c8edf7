//! Grows the catalog to hold a load: new tables and columns, wider types, all under the drift policy.

use std::collections::{HashMap, HashSet};

use alluvion_core::names::{self, Namespace};
use alluvion_core::{
    Catalog, CatalogTable, Column, Drift, Error, Event, EventKind, NativeType, Profile, Result, Role, TableName, Type,
};

use super::preflight::{configured_key, unusable_type};
use super::{declared, layout};
use crate::buffer::shape::{Shape, ShapeTable};
use crate::shred::{Field, Rules};

const KEEP_AS_TEXT: &str = "`type: text` keeps them";

pub struct Evolution<'a> {
    pub rules: &'a Rules<'a>,
    pub catalog: Catalog,
    pub events: Vec<Event>,
    /// The names of the schema's tables.
    pub table_names: &'a mut Namespace,
    pub reserved_columns: &'a [&'a str],
    /// Collects the columns whose stored null markers must become null, by table and name. None if the destination
    /// cannot do that.
    pub cleared: Option<Vec<(usize, String)>>,
    /// Drift policies apply only once an earlier job has set the table's schema.
    pub has_had_first_load: bool,
    /// Checks whether a new table's name already exists in the destination, and then adopts that table or fails.
    pub adopt: &'a mut dyn FnMut(&TableName, &mut CatalogTable) -> Result<Option<Event>>,
}

/// The catalog indexes of a table of the load's shape, and of each of its fields.
#[derive(Debug, Clone)]
pub struct Placement {
    pub table: usize,
    pub columns: Vec<Option<usize>>,
}

/// One table's columns, while fields are being mapped to them.
struct Columns {
    names: Namespace,
    by_path: HashMap<Vec<String>, usize>,
    /// The table had no columns, so it is created as a whole.
    is_new: bool,
}

impl Columns {
    /// A header that now says `NAME`, and no longer `Name`, means the same column.
    fn follow_changes_of_case(&mut self, fields: &[Field]) {
        let lower = |path: &[String]| path.iter().map(|part| part.to_lowercase()).collect::<Vec<_>>();
        let new: Vec<&Field> =
            fields.iter().filter(|field| field.listed && !self.by_path.contains_key(&field.path)).collect();
        if new.is_empty() {
            return;
        }
        let present: HashSet<&Vec<String>> = fields.iter().map(|field| &field.path).collect();
        let mut absent: Vec<(&Vec<String>, &usize)> =
            self.by_path.iter().filter(|(path, _)| !present.contains(path)).collect();
        absent.sort_by_key(|(_, place)| std::cmp::Reverse(**place));
        let mut absent: HashMap<Vec<String>, usize> =
            absent.into_iter().map(|(path, place)| (lower(path), *place)).collect();
        self.by_path.extend(
            new.into_iter().filter_map(|field| Some((field.path.clone(), absent.remove(&lower(&field.path))?))),
        );
    }
}

impl Evolution<'_> {
    /// Gives a placement for each table of the shape; none for one that is left out.
    pub fn absorb(&mut self, shape: &mut Shape) -> Result<Vec<Option<Placement>>> {
        declared::add_to(shape, self.rules.table, &self.catalog);
        for profile in shape.tables.iter_mut().flat_map(|table| &mut table.fields).flat_map(|field| &mut field.profile)
        {
            *profile = profile.stored_as((self.rules.stored_type)(profile.ty));
        }
        let mut places: Vec<Option<usize>> = vec![Some(0)];
        for table in &shape.tables[1..] {
            let parent = table.parent.and_then(|parent| places[parent]).filter(|_| table.exists());
            places.push(parent.map(|parent| self.place_table(table, parent)).transpose()?.flatten());
        }
        if self.catalog.tables.len() - 1 > self.rules.table.limits.max_child_tables {
            let arrays: Vec<String> =
                (1..self.catalog.tables.len()).map(|at| self.catalog.dotted_path(at, &[])).collect();
            return Err(self.rules.too_many_tables(arrays.iter().map(String::as_str)));
        }
        let mut placements = vec![None; shape.tables.len()];
        for table in 0..self.catalog.tables.len() {
            let in_shape = places.iter().position(|place| *place == Some(table));
            let columns = self.place_fields(table, in_shape.map_or(&[], |at| &shape.tables[at].fields))?;
            if let Some(at) = in_shape {
                placements[at] = Some(Placement { table, columns });
            }
        }
        Ok(placements)
    }

    fn place_table(&mut self, array: &ShapeTable, parent: usize) -> Result<Option<usize>> {
        let is_known = |table: &CatalogTable| table.parent == Some(parent) && table.path == array.path;
        if let Some(known) = self.catalog.tables.iter().position(is_known) {
            return Ok(Some(known));
        }
        if !self.may_add(parent, &array.config_path)? {
            return Ok(None);
        }
        let wanted = layout::child_table_name(&self.catalog.tables[parent].name, &array.path, self.rules.table.naming);
        let (name, at) = (self.table_names.claim(&wanted), self.catalog.tables.len());
        self.catalog.tables.push(CatalogTable {
            name,
            parent: Some(parent),
            path: array.path.clone(),
            ..CatalogTable::default()
        });
        self.catalog.tables[at].key = configured_key(self.rules.table, &self.catalog, at);
        self.events.extend((self.adopt)(&self.catalog.name_of(at), &mut self.catalog.tables[at])?);
        Ok(Some(at))
    }

    /// Applies the drift policy to a field that the table does not have.
    fn may_add(&mut self, table: usize, field: &str) -> Result<bool> {
        let options = self.rules.table.columns.get(field);
        let is_declared = options.is_some_and(|options| options.ty.is_some() || options.key.is_some());
        match self.rules.table.drift_of(field) {
            _ if is_declared || !self.has_had_first_load => Ok(true),
            Drift::Evolve => Ok(true),
            Drift::Ignore => {
                let message = format!("left out the new field `{field}` (`drift: ignore`)");
                self.event(EventKind::FieldIgnored, table, None, message);
                Ok(false)
            }
            Drift::Fail => Err(drift_error(format!("the field `{field}` is new"))),
        }
    }

    fn place_fields(&mut self, at: usize, fields: &[Field]) -> Result<Vec<Option<usize>>> {
        let mut columns = self.columns_of(at);
        let has_fields = !columns.is_new || fields.iter().any(Field::exists);
        // System columns claim their names before the fields do, but are added after them.
        let system = self.missing_system_columns(at, has_fields, &mut columns.names)?;
        let spelling = self.catalog.system_columns;
        for name in [spelling.id_column(), spelling.index_column()] {
            columns.names.reserve(name);
        }
        columns.follow_changes_of_case(fields);
        let mut places = Vec::new();
        for field in fields {
            places.push(if field.exists() { self.place_field(at, field, &mut columns)? } else { None });
        }
        for column in system {
            self.add_column(at, column, &columns);
        }

        let table = &mut self.catalog.tables[at];
        if table.key_names.is_empty() {
            let holding = |part| places[fields.iter().position(|field| field.key_part == Some(part))?];
            table.key_names =
                (0..table.key.len()).filter_map(holding).map(|place| table.columns[place].name.clone()).collect();
        }
        let table = &self.catalog.tables[at];
        let fields = table.columns.iter().filter_map(Column::field);
        if fields.clone().count() > self.rules.max_columns {
            let paths: Vec<String> = fields.map(|field| self.catalog.dotted_path(at, field)).collect();
            return Err(self.rules.too_many_columns(paths.iter().map(String::as_str)));
        }
        if columns.is_new {
            let message = format!("created with {} columns", table.columns.len());
            self.event(EventKind::TableCreated, at, None, message);
        }
        Ok(places)
    }

    fn columns_of(&self, at: usize) -> Columns {
        let table = &self.catalog.tables[at];
        let (names, by_path) = (Namespace::new(self.rules.max_name_bytes), HashMap::new());
        let mut columns = Columns { names, by_path, is_new: table.columns.is_empty() };
        for name in self.reserved_columns {
            columns.names.reserve(name);
        }
        for (place, column) in table.columns.iter().enumerate() {
            columns.names.reserve(&column.name);
            if let Some(path) = column.field().filter(|_| !table.key_names.contains(&column.name)) {
                columns.by_path.insert(path.to_vec(), place);
            }
        }
        columns
    }

    fn missing_system_columns(&mut self, at: usize, has_fields: bool, names: &mut Namespace) -> Result<Vec<Column>> {
        let mut missing = Vec::new();
        for (role, wanted) in layout::system_columns(&self.catalog, at, self.rules.table, has_fields) {
            if self.catalog.tables[at].column(&role).is_some() {
                continue;
            }
            let Some(place) = self.unclaimed(at, &wanted) else {
                missing.push(Column::new(names.claim(&wanted), role));
                continue;
            };
            let column = &mut self.catalog.tables[at].columns[place];
            let (own, usual) = (column.profile.map(|profile| profile.ty), role.system_type());
            // PipelineWise keeps the time of a delete as text.
            let holds_time = usual == Some(Type::Timestamp) && matches!(own, Some(Type::Text | Type::TimestampTz));
            if own != usual && !holds_time {
                return Err(unusable_type(&column.name, usual.unwrap_or(Type::Text)));
            }
            *column =
                if holds_time { Column { role, ..column.clone() } } else { Column::new(column.name.clone(), role) };
        }
        Ok(missing)
    }

    fn unclaimed(&self, at: usize, wanted: &str) -> Option<usize> {
        let wanted = names::shorten(wanted, self.rules.max_name_bytes);
        let columns = &self.catalog.tables[at].columns;
        columns.iter().position(|column| column.role == Role::Unclaimed && names::same(&column.name, &wanted))
    }

    fn place_field(&mut self, at: usize, field: &Field, columns: &mut Columns) -> Result<Option<usize>> {
        let table = &self.catalog.tables[at];
        let key_name = field.key_part.and_then(|part| table.key_names.get(part));
        let as_key = key_name.and_then(|name| table.columns.iter().position(|column| column.name == *name));
        let place = match as_key.or_else(|| columns.by_path.get(&field.path).copied()) {
            Some(known) => known,
            None => match self.new_column(at, field, columns)? {
                Some(new) => new,
                None => return Ok(None),
            },
        };
        self.widen(at, place, field)?;
        self.events.extend(nulled_markers(self.rules, &self.catalog, at, place, field));
        Ok(Some(place))
    }

    fn new_column(&mut self, at: usize, field: &Field, columns: &mut Columns) -> Result<Option<usize>> {
        let (wanted, role) = (
            self.rules.table.naming.of_column(&field.path, self.rules.max_name_bytes),
            Role::Field(field.path.clone()),
        );
        if let Some(place) = self.unclaimed(at, &wanted) {
            let column = &mut self.catalog.tables[at].columns[place];
            if column.profile.is_none() {
                return Err(unusable_type(&column.name, field.profile.map_or(Type::Text, |profile| profile.ty)));
            }
            column.role = role;
            return Ok(Some(place));
        }
        if !columns.is_new && field.key_part.is_none() && !self.may_add(at, &field.config_path)? {
            return Ok(None);
        }
        let column = Column {
            profile: field.profile,
            native: field.native.clone(),
            ..Column::new(columns.names.claim(&wanted), role)
        };
        Ok(Some(self.add_column(at, column, columns)))
    }

    fn add_column(&mut self, at: usize, column: Column, columns: &Columns) -> usize {
        if !columns.is_new {
            let message = format!("added column {} ({})", column.name, column.type_name());
            self.event(EventKind::ColumnAdded, at, Some(&column.name), message);
        }
        self.catalog.tables[at].columns.push(column);
        self.catalog.tables[at].columns.len() - 1
    }

    /// Null markers such as `n/a` do not decide a column's type. They are stored as text until a typed value arrives.
    fn apply_markers(&mut self, at: usize, place: usize, field: &Field) {
        let column = &mut self.catalog.tables[at].columns[place];
        match (field.profile, &mut self.cleared) {
            (None, _) if field.markers.is_some() && !(column.has_values && column.profile.is_some()) => {
                (column.profile, column.has_values, column.has_only_markers) =
                    (Some(Profile::of(Type::Text)), true, true);
            }
            (Some(incoming), Some(cleared)) if column.has_only_markers && incoming.ty != Type::Text => {
                (column.has_values, column.has_only_markers) = (false, false);
                cleared.push((at, column.name.clone()));
                let name = column.name.clone();
                let message =
                    format!("the earlier values in column {name} were all markers such as \"n/a\", and became null");
                self.event(EventKind::ValuesAdjusted, at, Some(&name), message);
            }
            (Some(_), _) => column.has_only_markers = false,
            (None, _) => {}
        }
    }

    fn widen(&mut self, at: usize, place: usize, field: &Field) -> Result<()> {
        self.apply_markers(at, place, field);
        let Some(incoming) = field.profile else { return Ok(()) };
        let is_declared = self.rules.table.columns.get(&field.config_path).is_some_and(|options| options.ty.is_some());
        let column = &mut self.catalog.tables[at].columns[place];
        let (name, old, held) = (column.name.clone(), column.type_name(), column.profile.filter(|_| column.has_values));
        let profile = match held {
            None => incoming,
            // The destination checks that the values already there survive the declared type.
            Some(held) if is_declared && held.ty != incoming.ty => Profile::any(incoming.ty),
            Some(held) => held.join(incoming),
        };
        column.native = match held {
            Some(held) => NativeType::join((held.ty, column.native.as_ref()), (incoming.ty, field.native.as_ref())),
            None => field.native.clone(),
        };
        let is_too_large =
            held.is_some_and(|held| held.ty.is_number()) && incoming.ty.is_number() && profile.ty == Type::Text;
        if is_too_large && column.is_adopted {
            column.native.clone_from(&self.rules.any_number);
        }
        if held.is_none_or(|held| held.ty != profile.ty) {
            column.widened_from =
                held.map(|held| held.ty).filter(|_| profile.ty == Type::Text && column.native.is_none());
        }
        column.profile = Some(profile);
        column.has_values |= field.has_values;
        let new = column.type_name();
        if new != old {
            let is_drift = held.is_some() && !is_declared && self.has_had_first_load;
            if is_drift && self.rules.table.drift_of(&field.config_path) == Drift::Fail {
                return Err(drift_error(format!("column {name} is {old}, and its new values need {new}")));
            }
            self.event(EventKind::TypeChanged, at, Some(&name), format!("changed column {name} from {old} to {new}"));
        }
        let mut adjusted = |count, how: &str| self.events.push(values_adjusted(&self.catalog, at, &name, count, how));
        if let Some((count, first)) = &field.unreal_dates {
            let example = self.rules.show(first);
            adjusted(*count, &format!("were not valid dates, such as {example}, and became null; {KEEP_AS_TEXT}"));
        }
        if field.blanks > 0 {
            adjusted(field.blanks, "were empty text, which their declared type cannot hold; they became null");
        }
        if field.finer_than_micros > 0 && profile.ty != Type::Text {
            let how = format!("had digits below a microsecond, which were cut off; {KEEP_AS_TEXT}");
            adjusted(field.finer_than_micros, &how);
        }
        Ok(())
    }

    fn event(&mut self, kind: EventKind, table: usize, column: Option<&str>, message: String) {
        self.events.push(Event::new(kind, self.catalog.name_of(table), column, message));
    }
}

/// Counts the markers of a field whose column is not text. The column is at `place` in the catalog's table `at`.
pub fn nulled_markers(rules: &Rules<'_>, catalog: &Catalog, at: usize, place: usize, field: &Field) -> Option<Event> {
    let column = &catalog.tables[at].columns[place];
    let (count, first) = field.markers.as_ref().filter(|_| column.ty() != Type::Text)?;
    let how = format!("were markers such as {}, and became null; {KEEP_AS_TEXT}", rules.show(first));
    Some(values_adjusted(catalog, at, &column.name, *count, &how))
}

pub fn values_adjusted(catalog: &Catalog, at: usize, column: &str, count: u64, how: &str) -> Event {
    let message = format!("{count} of the values in column {column} {how}");
    Event::new(EventKind::ValuesAdjusted, catalog.name_of(at), Some(column), message)
}

fn drift_error(change: String) -> Error {
    Error::data(format!("{change}, and `drift` is `fail`"))
        .hint("declare its type under `columns`, `exclude` it, or run once with `drift: evolve`")
}
