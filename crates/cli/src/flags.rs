//! The project file's keys as flags. Those of tables take their help and values from its schema. What any of them is
//! given is checked like the project file.

use alluvion::registry::{TABLE_KEYS, read_settings};
use alluvion::{DestinationSpec, Input, SourceSpec, SyncConfig, load_project, yaml};
use alluvion_core::{Content, Entries, Error, Node, Place, Result, Tables};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde_json::Value;

use crate::args::ProjectArgs;

const TABLES: &str = "Tables";
const FIELDS: &str = "Fields";
const FILES: &str = "Files";
const DATABASES: &str = "Databases";
const LIMITS: &str = "Limits";
const ADD_COLUMNS: &str = "add-columns";
/// For the Python package, whose keywords include the keys that have no flag.
const TABLE_KEYS_AS_JSON: &str = "table-keys";

/// Under each heading, the keys with the names of their values. A switch has none.
const KEYS: [(&str, &[(&str, &str)]); 5] = [
    (
        TABLES,
        &[
            ("schema", "NAME"),
            ("key", "FIELDS"),
            ("mode", "MODE"),
            ("extract", "HOW"),
            ("cursor", "FIELDS"),
            ("deletes", "HOW"),
            ("unchanged", "HOW"),
            ("history_ignore", "FIELDS"),
            ("deleted_field", "FIELD"),
            ("system_columns", "SPELLING"),
            ("naming", "STYLE"),
            ("on_error", "HOW"),
            ("adopt", ""),
        ],
    ),
    (
        FIELDS,
        &[
            ("where", "SQL"),
            ("include", "FIELDS"),
            ("exclude", "FIELDS"),
            ("nested", "HOW"),
            ("drift", "HOW"),
            ("round", ""),
        ],
    ),
    (
        FILES,
        &[
            ("path", "PATH"),
            ("pattern", "REGEX"),
            ("modified_after", "TIME"),
            ("oldest_first", ""),
            ("changed_files", "HOW"),
            ("format", "FORMAT"),
            ("compression", "KIND"),
            ("encoding", "NAME"),
            ("records", "PATH"),
            ("sheet", "NAMES"),
            ("delimiter", "CHAR"),
            ("quote", "CHAR"),
            ("escape", "CHAR"),
            ("header", "BOOL"),
            ("header_rows", "N"),
            ("ragged", ""),
            ("skip_rows", "N"),
            ("skip_footer", "N"),
            ("trim", ""),
            ("null_values", "TEXTS"),
            ("decimal", "CHAR"),
            ("thousands", "CHAR"),
            ("date_order", "ORDER"),
            ("all_text", ""),
            ("source_columns", ""),
            ("partitions", "BOOL"),
        ],
    ),
    (
        DATABASES,
        &[
            ("query", "SQL"),
            ("lookback", "SPAN"),
            ("reconcile", ""),
            ("publication", "NAME"),
            ("resume_from", "VALUE"),
            ("wal2json_slot", "NAME"),
            ("mongodb_shape", "SHAPE"),
            ("grants", "ROLES"),
            ("indexes", "COLUMNS"),
            ("partition_by", "PARTITIONS"),
        ],
    ),
    (LIMITS, &[("max_depth", "N"), ("max_record_size", "SIZE"), ("max_columns", "N"), ("max_child_tables", "N")]),
];

/// The flags for the keys under `columns`: name, key, value and help.
const COLUMN_FLAGS: [(&str, &str, &str, &str); 5] = [
    ("type", "type", "FIELD=TYPE", "A field's column type, such as 'total=decimal(12,2)' or zip=text"),
    ("mask", "mask", "FIELD=MASK", "What is loaded in place of a field, such as email=hash or note=null"),
    ("column-key", "key", "ARRAY=FIELDS", "The fields that identify an array's elements, such as items=sku"),
    ("column-nested", "nested", "FIELD=HOW", "Like --nested, for one field, such as attributes=json"),
    ("column-drift", "drift", "FIELD=HOW", "Like --drift, for one field, such as payload=ignore"),
];

#[derive(Debug, Args)]
pub struct SshFlags {
    /// Reach the source through this bastion: user@host, user@host:port, or a host of your SSH config
    #[arg(long, value_name = "BASTION")]
    ssh: Option<String>,
    /// Reach the destination through this bastion
    #[arg(long, value_name = "BASTION")]
    destination_ssh: Option<String>,
}

impl SshFlags {
    pub fn source(&self, argument: &str) -> Result<SourceSpec> {
        SourceSpec::through(argument, self.ssh.as_ref().map(|value| text("ssh", value)).as_ref())
    }

    pub fn destination(&self, argument: &str) -> Result<DestinationSpec> {
        let ssh = self.destination_ssh.as_ref().map(|value| text("destination-ssh", value));
        DestinationSpec::through(argument, ssh.as_ref())
    }

    /// Refuses a flag whose place is not among the command's arguments.
    pub fn check_places(&self, has_source: bool, has_destination: bool) -> Result<()> {
        let (flag, place) = match (&self.ssh, &self.destination_ssh) {
            (Some(_), _) if !has_source => ("ssh", "SOURCE"),
            (_, Some(_)) if !has_destination => ("destination-ssh", "DESTINATION"),
            _ => return Ok(()),
        };
        let hint = match has_destination {
            true => "for the destination, use --destination-ssh",
            false => "for a project, use the key `ssh` in its file",
        };
        Err(Place::Flag(flag.into()).blame(Error::config(format!("this flag needs a {place}")).hint(hint)))
    }
}

#[derive(Debug)]
pub struct TableFlags(ArgMatches);

impl TableFlags {
    pub fn input(&self, source: SourceSpec) -> Result<Input> {
        let mut entries = self.entries()?;
        for keys in self.values(TABLE_KEYS_AS_JSON) {
            entries.extend(Node::argument(keys).entries()?);
        }
        let defaults = read_settings(&Node::new(Content::Map(entries), Place::Arguments))?.over(&source.options);
        Input::new(source, defaults, Tables::Flags(self.values("table").cloned().collect()))
    }

    /// The syncs of a project. Its settings are in its file, so any of these flags beside it is refused.
    pub fn load_project(&self, project: &ProjectArgs) -> Result<Vec<SyncConfig>> {
        match arguments().find(|argument| self.values(argument.get_id().as_str()).next().is_some()) {
            Some(argument) => Err(Place::Flag(argument.get_id().as_str().into())
                .blame(Error::config("this flag needs a SOURCE").hint("for a project, use the key in its file"))),
            None => load_project(project.file.config.as_deref(), &project.syncs),
        }
    }

    fn values(&self, flag: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.0.get_many::<String>(flag).into_iter().flatten()
    }

    fn entries(&self) -> Result<Entries> {
        let mut entries = Entries::new();
        for (key, schema) in TABLE_KEYS.properties.iter().filter(|(key, _)| has_flag(key)) {
            let flag = key.replace('_', "-");
            let values: Vec<&str> = self.values(&flag).map(String::as_str).collect();
            let Some(last) = values.last() else { continue };
            let takes_all = is_list(schema) || (key == "sheet" && values.len() > 1);
            let node = match takes_all {
                true if is_list(&schema["items"]) => lists(&flag, &values)?,
                true => list(&flag, &values),
                false => text(&flag, last),
            };
            entries.insert(key.clone(), node);
        }
        if let Some(value) = self.values("no-header").next() {
            entries.insert("header".to_owned(), text("no-header", value));
        }
        entries.insert("columns".to_owned(), self.columns()?);
        let added = self.values(ADD_COLUMNS).map(|given| {
            let (name, value) = given.split_once('=').ok_or_else(|| {
                Place::Flag(ADD_COLUMNS.into()).blame(Error::config(format!("`{given}` is not of the form NAME=TEXT")))
            })?;
            Ok((name.to_owned(), text(ADD_COLUMNS, value)))
        });
        let added: Entries = added.collect::<Result<_>>()?;
        if !added.is_empty() {
            entries.insert("add_columns".to_owned(), Node::new(Content::Map(added), Place::Flag(ADD_COLUMNS.into())));
        }
        Ok(entries)
    }

    fn columns(&self) -> Result<Node> {
        let map = |entries| Node::new(Content::Map(entries), Place::Arguments);
        let mut columns = indexmap::IndexMap::<&str, Entries>::new();
        for (flag, key, form, _) in COLUMN_FLAGS {
            for given in self.values(flag) {
                let refuse = |why: String| Place::Flag(flag.into()).blame(Error::config(why));
                let (field, value) = given
                    .rsplit_once('=')
                    .filter(|(field, _)| !field.is_empty())
                    .ok_or_else(|| refuse(format!("`{given}` is not of the form {form}")))?;
                let node = match key {
                    "key" => list(flag, &value.split(',').collect::<Vec<_>>()),
                    _ => text(flag, value),
                };
                if columns.entry(field).or_default().insert(key.to_owned(), node).is_some() {
                    return Err(refuse(format!("`{field}` is given twice")));
                }
            }
        }
        Ok(map(columns.into_iter().map(|(field, entries)| (field.to_owned(), map(entries))).collect()))
    }
}

fn text(flag: &str, value: &str) -> Node {
    Node::new(Content::Text(value.to_owned()), Place::Flag(flag.into()))
}

fn list(flag: &str, values: &[&str]) -> Node {
    // In `--exclude "a, b"`, the space is no part of a name.
    Node::new(Content::List(values.iter().map(|value| text(flag, value.trim())).collect()), Place::Flag(flag.into()))
}

/// A list of lists. Each value is written as in the project file, with or without the outer brackets.
fn lists(flag: &str, values: &[&str]) -> Result<Node> {
    let mut items = Vec::new();
    for value in values {
        let outer = yaml::parse(&format!("--{flag}"), format!("[{value}]").as_bytes())?;
        let inner = match &outer.children()[..] {
            [only] if matches!(only.content, Content::List(_)) => only.children(),
            several => several.to_vec(),
        };
        items.extend(inner.into_iter().cloned());
    }
    Ok(Node::new(Content::List(items), Place::Flag(flag.into())))
}

fn has_flag(key: &str) -> bool {
    KEYS.iter().any(|(_, keys)| keys.iter().any(|(flagged, _)| *flagged == key))
}

fn is_list(schema: &Value) -> bool {
    schema.get("items").is_some()
}

/// A description as a line of help.
fn help(schema: &Value) -> Option<String> {
    Some(schema["description"].as_str()?.replace('\n', " ").trim_end_matches('.').to_owned())
}

/// The values of an enum; none for any other type.
fn choices(schema: &Value) -> Vec<PossibleValue> {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    let own = listed("enum").chain(schema.get("const")).filter_map(Value::as_str).map(|name| {
        let value = PossibleValue::new(name.to_owned());
        help(schema).filter(|_| schema.get("const").is_some()).into_iter().fold(value, PossibleValue::help)
    });
    own.chain(listed("anyOf").chain(listed("oneOf")).flat_map(choices)).collect()
}

fn flag(name: &str, heading: &'static str) -> Arg {
    Arg::new(name.to_owned()).long(name.to_owned()).help_heading(heading)
}

fn key_flag(key: &str, value_name: &'static str, heading: &'static str) -> Option<Arg> {
    let schema = TABLE_KEYS.properties.get(key)?;
    let flag = flag(&key.replace('_', "-"), heading).value_name(value_name).help(help(schema).unwrap_or_default());
    let choices = choices(schema);
    Some(if value_name.is_empty() {
        flag.value_name("BOOL").num_args(0..=1).require_equals(true).default_missing_value("true")
    } else if is_list(&schema["items"]) {
        flag.action(ArgAction::Append)
    } else if is_list(schema) {
        flag.action(ArgAction::Append).value_delimiter(',').allow_negative_numbers(true)
    } else if key == "sheet" {
        // A sheet's name may hold a comma, so only its workbook can tell a list from a name.
        flag.action(ArgAction::Append)
    } else if choices.is_empty() {
        flag.allow_negative_numbers(true)
    } else {
        flag.value_parser(PossibleValuesParser::new(choices))
    })
}

fn arguments() -> impl Iterator<Item = Arg> {
    let table = flag("table", TABLES).value_name("NAME").action(ArgAction::Append).help(
        "For a file, a glob, `-` or --query: the table's name (default: the file's stem). \
         For a folder or a database: the tables to load (repeatable, globs; default: all)",
    );
    let no_header = flag("no-header", FILES).num_args(0).default_missing_value("false").conflicts_with("header");
    let no_header = no_header.action(ArgAction::Set).help("The same as --header false");
    let keys =
        KEYS.iter().flat_map(|(heading, keys)| keys.iter().filter_map(|(key, value)| key_flag(key, value, heading)));
    let columns = COLUMN_FLAGS.map(|(name, _, value_name, help)| {
        flag(name, FIELDS).value_name(value_name).help(help).action(ArgAction::Append)
    });
    let added = flag(ADD_COLUMNS, FIELDS).alias("add-column").value_name("NAME=TEXT").action(ArgAction::Append).help(
        "A column to add (repeatable), such as tenant=acme. From files, the text may hold {file}, {line} and {sheet}",
    );
    [table].into_iter().chain(keys).chain(columns).chain([
        added,
        no_header,
        flag(TABLE_KEYS_AS_JSON, TABLES).hide(true),
    ])
}

impl Args for TableFlags {
    fn augment_args(command: Command) -> Command {
        command.args(arguments())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for TableFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_has_a_flag_or_another_way_in() {
        let without: Vec<&str> = TABLE_KEYS.names().filter(|key| !has_flag(key)).collect();
        assert_eq!(
            without,
            [
                "name",
                "columns",
                "add_columns",
                "tenant_columns",
                "masks",
                "mask_key",
                "allow_mass_delete",
                "shared",
                "start_from",
                "singer_types",
                "flatten_levels",
                "validate_records",
                "single_record",
                "method",
                "params",
                "headers",
                "body",
                "paginate",
                "parent",
                "concurrency",
                "empty_on",
                "start",
                "cursor_format",
                "window",
                "api",
                "blobs"
            ]
        );
    }
}
