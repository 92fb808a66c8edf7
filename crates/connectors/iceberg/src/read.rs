//! Reading a lake through DuckDB: its tables as a source, and `alluvion query`.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use alluvion_core::{
    Access, ByteSize, Error, Keys, Node, OpenOptions, QueryOutput, Result, STATE_SCHEMA, SourceConfig, SourceFactory,
    Stop, TableName, has_scheme, names, path_with_options, quote_name,
};
use alluvion_duckdb_client::read::{Database, MEMORY, session};
use alluvion_lake::Table;
use alluvion_lake::spec::Primitive;
use alluvion_source_kit::SqlOptions;
use alluvion_source_kit::embedded::{EmbeddedSource, Relation, Select};

use crate::NAME;
use crate::config::LakeConfig;
use crate::local::{ADDRESS, Local, rows_of};
use crate::tables::{SCRATCH_NAMESPACE, STATE_NAMESPACE, Tables};

pub const SOURCE: SourceFactory = SourceFactory {
    names: &[NAME],
    claims: |text| has_scheme(text, &[NAME]),
    keys: LakeConfig::keys,
    table_keys: Keys::of::<SqlOptions>,
    configure,
};

/// Each table stays as it was when it was first read.
struct Reader {
    local: Local,
    /// All tables that the catalog lists. Each gets its view when a statement first mentions it.
    names: Vec<TableName>,
    viewed: RefCell<Vec<TableName>>,
}

fn configure(node: &Node, base: &Path) -> Result<Box<dyn SourceConfig>> {
    let lake = LakeConfig::read(&path_with_options(node, NAME, LakeConfig::keys)?, base, "source")?;
    let (url, location) = (lake.to_string(), lake.location());
    Ok(EmbeddedSource::configure(
        node,
        url,
        location,
        Arc::new(move |stop| session(Reader::open(&lake, MEMORY, stop)?, stop)),
    ))
}

pub fn query(lake: &LakeConfig, sql: &str, options: &OpenOptions<'_>, output: &mut dyn QueryOutput) -> Result<()> {
    let reader = options.retry.run(|| Reader::open(lake, options.memory, options.retry.stop))?;
    // A statement such as SHOW TABLES names none, and is about all.
    if reader.add_views(|name| mentions(sql, name))? == 0 {
        reader.names.iter().for_each(|own| drop(reader.add_views(|name| name == own)));
    }
    reader.local.run(|| alluvion_duckdb_client::query(&reader.local.connection, sql, options.retry.stop, output))
}

fn mentions(sql: &str, name: &TableName) -> bool {
    let (sql, name) = (sql.to_lowercase(), name.table.to_lowercase().replace('"', "\"\""));
    let is_letter = |letter: char| letter.is_alphanumeric() || letter == '_';
    sql.match_indices(&name)
        .any(|(at, _)| !sql[..at].ends_with(is_letter) && !sql[at + name.len()..].starts_with(is_letter))
}

fn view_of(name: &TableName) -> String {
    format!("{}.{}", quote_name(&name.schema), quote_name(&name.table))
}

impl Reader {
    fn open(lake: &LakeConfig, memory: ByteSize, stop: &Stop) -> Result<Self> {
        let catalog = lake.open(Access::Read, &lake.storage(stop))?;
        let names = catalog
            .namespaces()?
            .iter()
            .map(|namespace| catalog.tables(namespace))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let local = Local::open(Rc::new(RefCell::new(Tables::new(catalog, false))), memory, memory, stop)?;
        Ok(Self { local, names, viewed: RefCell::default() })
    }

    /// A query for a table's rows. None for a placeholder.
    fn rows(&self, name: &TableName, addresses: &[&str]) -> Result<Option<String>> {
        let mut tables = self.local.tables.borrow_mut();
        let Some(draft) = tables.find(name)?.filter(|draft| draft.exists()) else { return Ok(None) };
        let fields = &draft.schema().fields;
        if let Some(twin) =
            fields.iter().find(|field| draft.schema().named(&field.name).is_ok_and(|first| first.id != field.id))
        {
            return Err(Error::data(format!("{name} has two columns {} that differ only in letter case", twin.name))
                .hint("rename one"));
        }
        let columns = draft.schema().fields.iter().map(|field| match quote_name(&field.name) {
            name if field.primitive() == Some(Primitive::Uuid) => format!("CAST({name} AS UUID) AS {name}"),
            name => name,
        });
        let columns: Vec<String> = columns.chain(addresses.iter().map(|name| quote_name(name))).collect();
        Ok(Some(format!("SELECT {} FROM {}", columns.join(", "), rows_of(name, addresses))))
    }

    /// Creates views for the wanted tables, and returns how many tables are wanted.
    fn add_views(&self, is_wanted: impl Fn(&TableName) -> bool) -> Result<usize> {
        let wanted: Vec<&TableName> = self.names.iter().filter(|name| is_wanted(name)).collect();
        for &name in &wanted {
            let rows = if self.viewed.borrow().contains(name) { None } else { self.rows(name, &[])? };
            let Some(rows) = rows else { continue };
            if let Some(twin) = self.viewed.borrow().iter().find(|own| names::same(&view_of(own), &view_of(name))) {
                return Err(Error::conflict(format!("the tables {twin} and {name} differ only in letter case"))
                    .hint("rename one"));
            }
            // Alluvion's own tables also go by the name that they have in a database.
            for schema in
                [name.schema.as_str()].into_iter().chain((name.schema == STATE_NAMESPACE).then_some(STATE_SCHEMA))
            {
                self.local.run_statement(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote_name(schema)), &[])?;
                let view = view_of(&TableName::new(schema, &name.table));
                self.local.run_statement(&format!("CREATE VIEW {view} AS {rows}"), &[])?;
            }
            self.viewed.borrow_mut().push(name.clone());
        }
        Ok(wanted.len())
    }

    /// Finds the rows first, by the columns of the condition alone, so that the others are read for only those.
    fn seek(&self, Select { from, condition, .. }: &Select<'_>) -> Result<()> {
        let Some(name) = self.names.iter().find(|name| view_of(name) == *from && *condition != "true") else {
            return Ok(());
        };
        let Some(rows) = self.rows(name, &[ADDRESS])? else { return Ok(()) };
        let found = self.local.addresses(&format!("SELECT {ADDRESS} FROM ({rows}) WHERE {condition}"), &[])?;
        self.local.tables.borrow_mut().sought.insert(name.clone(), found);
        Ok(())
    }
}

impl Database for Reader {
    fn connection(&self) -> &duckdb::Connection {
        &self.local.connection
    }

    fn relations(&self) -> Result<Vec<Relation>> {
        let (tables, mut relations) = (self.local.tables.borrow(), Vec::new());
        for name in
            self.names.iter().filter(|name| ![STATE_NAMESPACE, SCRATCH_NAMESPACE].contains(&name.schema.as_str()))
        {
            let key = match tables.catalog().load(name) {
                Ok(Some(table)) if !table.is_placeholder() => key_of(&table),
                Ok(_) => continue,
                Err(error) if error.class != alluvion_core::Class::System => return Err(error),
                // Ignore the error here: the table fails when it is read, and stops no other.
                Err(_) => Vec::new(),
            };
            relations.push(Relation {
                schema: name.schema.clone(),
                name: name.table.clone(),
                sql: view_of(name),
                key,
                is_view: false,
            });
        }
        Ok(relations)
    }

    fn run(&self, sql: &str, select: Option<&Select<'_>>, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.add_views(|name| mentions(sql, name))?;
        let done = select.map_or(Ok(()), |select| self.seek(select)).and_then(|()| self.local.run(work));
        self.local.tables.borrow_mut().sought.clear();
        done
    }
}

fn key_of(table: &Table) -> Vec<String> {
    let schema = table.metadata.schema();
    let key = schema.fields.iter().filter(|field| schema.identifier_field_ids.contains(&field.id));
    let key: Vec<String> = key.map(|field| field.name.clone()).collect();
    if key.len() == schema.identifier_field_ids.len() { key } else { Vec::new() }
}
