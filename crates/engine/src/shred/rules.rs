//! A table's settings, in the form in which the shredder consults them.

use std::collections::{HashMap, HashSet};

use alluvion_core::{
    Capabilities, Declared, Error, Extract, Naming, NativeType, Nested, OnError, Rejected, Result, RowAccess,
    SystemColumns, Table, Type, is_within,
};

use super::condition::Condition;
use super::expected::Expected;
use super::mask::Masks;

pub struct Rules<'t> {
    pub table: &'t Table,
    pub max_columns: usize,
    pub max_name_bytes: usize,
    pub native_types: Option<&'static str>,
    pub any_number: Option<NativeType>,
    pub stored_type: fn(Type) -> Type,
    pub masks: Option<Masks<'t>>,
    pub condition: Option<Condition>,
    pub condition_fields: Vec<String>,
    /// The fields that decide what becomes of a record, whether or not they are loaded. The next five fields index this
    /// list.
    pub watched: Vec<String>,
    pub cursor: Vec<usize>,
    /// The field that may tell when a version of a history began.
    pub time_cursor: Option<usize>,
    pub deleted: Option<usize>,
    pub delete_marker: Option<usize>,
    pub masked_watches: Vec<usize>,
    /// Every field that the config names.
    pub configured: HashSet<String>,
}

/// How one field is treated.
#[derive(Debug, Clone, Copy, Default)]
pub struct FieldRule<'r> {
    pub loaded: bool,
    /// Neither loaded nor on the way to a watched field.
    pub skipped: bool,
    pub declared: Option<Type>,
    pub rounds: bool,
    pub nested: Nested,
    /// The field is a JSON column, whatever it holds.
    pub always_json: bool,
    /// In a source that is not JSON, the field's text is a JSON document.
    pub holds_json: bool,
    pub watch: Option<usize>,
    pub key_part: Option<usize>,
    pub source_says: Option<&'r Declared>,
    pub expected: Option<Expected<'r>>,
    /// See [`Declared::Object`].
    pub is_spread: bool,
    pub is_masked_to_text: bool,
}

impl<'t> Rules<'t> {
    pub fn new(table: &'t Table, capabilities: Option<&Capabilities>) -> Result<Self> {
        if let Some(capabilities) = capabilities {
            refuse_unsupported(table, capabilities)?;
        }
        let mut watched: Vec<String> = Vec::new();
        let mut watch = |field: &str| {
            watched.iter().position(|known| known == field).unwrap_or_else(|| {
                watched.push(field.to_owned());
                watched.len() - 1
            })
        };
        let mut condition_fields = Vec::new();
        let mut watch_for_condition = |field: &str| {
            condition_fields.push(field.to_owned());
            watch(field)
        };
        let condition =
            table.condition.as_deref().map(|text| Condition::parse(text, &mut watch_for_condition)).transpose()?;
        // The cursor orders the versions of a key. That is not needed for a log, which is in order, or for a unique
        // key.
        let ordering = table.cursor.iter().filter(|_| table.extract != Extract::Log && !table.has_unique_key());
        let cursor = ordering.map(|field| watch(field)).collect();
        let time_cursor = table.cursor.first().filter(|_| table.mode.keeps_history()).map(|field| watch(field));
        let deleted = table.deleted_field.as_deref().map(&mut watch);
        let delete_marker = table.source.delete_marker.map(watch);
        let selected = table.selection.include.iter().flatten().chain(&table.selection.exclude);
        let masked = table.masks.iter().map(|rule| &rule.field).chain(table.tested_fields());
        let by_config = watched.iter().filter(|field| Some(field.as_str()) != table.source.delete_marker);
        let configured =
            by_config.chain(selected).chain(masked).chain(table.columns.keys()).chain(&table.history_ignore);
        Ok(Self {
            table,
            max_columns: table.limits.max_columns.or(capabilities.map(|own| own.max_columns)).unwrap_or(usize::MAX),
            native_types: capabilities.and_then(|capabilities| capabilities.native_types),
            max_name_bytes: capabilities.map_or(usize::MAX, |capabilities| capabilities.max_name_bytes),
            any_number: capabilities.and_then(|capabilities| capabilities.any_number.clone()),
            stored_type: capabilities.map_or(|ty| ty, |capabilities| capabilities.stored_type),
            masks: Masks::new(table)?,
            masked_watches: (0..watched.len()).filter(|&at| table.is_masked(&watched[at])).collect(),
            delete_marker,
            condition,
            condition_fields,
            cursor,
            time_cursor,
            deleted,
            configured: configured.cloned().chain(table.key_paths()).collect(),
            watched,
        })
    }

    /// The rule for a field inside one whose nesting is `around`.
    pub fn field(&self, config_path: &str, around: Nested) -> FieldRule<'_> {
        let options = self.table.columns.get(config_path);
        let (declared, nested) = (options.and_then(|options| options.ty), options.and_then(|options| options.nested));
        let always_json = nested == Some(Nested::Json) || declared == Some(Type::Json);
        // The delete marker is not loaded if the system columns already hold the time of a delete (`sdc`), or keep
        // nothing (`none`).
        let is_spent = self.table.source.delete_marker == Some(config_path)
            && matches!(self.table.system_columns, SystemColumns::Sdc | SystemColumns::None);
        let loaded = self.table.selection.keeps(config_path) && !is_spent;
        FieldRule {
            loaded,
            skipped: !loaded
                && !self.watched.iter().chain(self.table.tested_fields()).any(|needed| is_within(needed, config_path)),
            declared,
            rounds: options.is_some_and(|options| options.round == Some(true)),
            nested: nested.unwrap_or(around),
            always_json,
            holds_json: always_json || nested.is_some(),
            watch: self.watched.iter().position(|watched| watched == config_path),
            ..FieldRule::default()
        }
    }

    /// A value for a message. A table with exclusions or masks shows none, since messages are stored.
    pub fn show(&self, text: &str) -> String {
        const SHOWN: usize = 60;
        if !self.table.selection.is_everything() {
            return "a value".to_owned();
        }
        let cut = text.floor_char_boundary(SHOWN);
        format!("{:?}{}", &text[..cut], if cut < text.len() { "..." } else { "" })
    }

    /// A bad record as it is kept, or the error that stops the load.
    pub fn reject(&self, mut record: Rejected, hint: Option<&str>) -> Result<Rejected> {
        if self.table.on_error == OnError::Fail {
            let hint = hint.unwrap_or("fix the record");
            return Err(Error::data(record.reason)
                .within(record.place)
                .hint(format!("{hint}; or set bad records aside with `on_error: reject` (--on-error reject)")));
        }
        record.content = record.content.filter(|_| self.table.selection.is_everything());
        Ok(record)
    }

    /// `fields` are the config paths of the table's columns.
    pub fn too_many_columns<'a>(&self, fields: impl Iterator<Item = &'a str>) -> Error {
        let message = format!("a table would have more than {} columns", self.max_columns);
        Error::data(message).hint(map_hint(fields, "`max_columns`"))
    }

    /// `arrays` are the config paths of the child tables.
    pub fn too_many_tables<'a>(&self, arrays: impl Iterator<Item = &'a str>) -> Error {
        let message = format!("there would be more than {} child tables", self.table.limits.max_child_tables);
        Error::data(message).hint(map_hint(arrays, "`max_child_tables`"))
    }
}

/// The key that the config gives to an array's table. An array directly inside another has no path, and so no key.
pub fn child_key<'t>(table: &'t Table, path: &[String], config_path: &str) -> &'t [String] {
    let options = table.columns.get(config_path).filter(|_| !path.is_empty());
    options.and_then(|options| options.key.as_deref()).unwrap_or_default()
}

fn refuse_unsupported(table: &Table, capabilities: &Capabilities) -> Result<()> {
    let (key, lack) = if !table.grants.is_empty() && !capabilities.has_grants {
        ("grants", "takes no `grants`")
    } else if !table.indexes.is_empty() && !capabilities.has_indexes {
        ("indexes", "takes no `indexes`")
    } else if table.partition_by.is_some() && !capabilities.has_partitions {
        ("partition_by", "takes no `partition_by`, which is for Iceberg")
    } else if table.on_error == OnError::Reject && capabilities.rows == RowAccess::Forward {
        ("on_error", "cannot keep rejected records")
    } else if !table.tenant.is_empty() && capabilities.rows != RowAccess::Update {
        ("tenant_columns", "cannot keep the rows of tenants apart, which needs a database")
    } else if table.mode.keeps_history() && capabilities.rows == RowAccess::Forward {
        ("mode", "cannot keep history, which needs a database")
    } else {
        return Ok(());
    };
    Err(Error::config(format!("this destination {lack}")).hint("remove the key").at_key(key))
}

/// Names the object with the most different keys, which is most likely used as a map.
fn map_hint<'a>(paths: impl Iterator<Item = &'a str>, limit: &str) -> String {
    let mut keys: HashMap<&str, HashSet<&str>> = HashMap::new();
    for path in paths {
        let ends = path.match_indices('.').map(|(at, _)| at).chain([path.len()]);
        let mut outer = "";
        for end in ends {
            keys.entry(outer).or_default().insert(&path[..end]);
            outer = &path[..end];
        }
    }
    match keys.into_iter().max_by_key(|(outer, inner)| (inner.len(), *outer)) {
        Some((map, _)) if !map.is_empty() => format!(
            "if `{map}` is used as a map, keep it whole with `columns: {{{map}: {{nested: json}}}}` (--column-nested {map}=json); \
             else raise {limit}"
        ),
        _ => format!("choose fields with `include`, keep nested ones whole with `nested: json`, or raise {limit}"),
    }
}

/// The config's name for each column of a header. People write `order_id` for "Order ID", and spreadsheets change case.
/// So a configured name that the header lacks is matched to a similar column, if there is exactly one.
pub fn config_names(rules: &Rules<'_>, header: &[&str]) -> Vec<String> {
    let mut names: Vec<String> = header.iter().map(|name| (*name).to_owned()).collect();
    let is_absent = |field: &&String| !header.iter().any(|name| is_within(field, name));
    let mut absent: Vec<&String> = rules.configured.iter().filter(is_absent).collect();
    if absent.is_empty() {
        return names;
    }
    absent.sort();
    let snake: Vec<String> = header.iter().map(|name| Naming::Snake.apply(name)).collect();
    for field in absent {
        let wanted = Naming::Snake.apply(field);
        let mut alike = (0..header.len()).filter(|&at| snake[at] == wanted && !rules.configured.contains(&names[at]));
        if let (Some(only), None) = (alike.next(), alike.next()) {
            names[only].clone_from(field);
        }
    }
    names
}
