//! A whole source for a SQL engine that runs in this process. Its connector only implements [`Session`].

mod cursor;
mod read;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use alluvion_core::{
    Error, Extracted, Listing, Location, Node, ORDER_HINT, OpenSource, Output, Place, Position, Records, Result,
    Settings, Source, SourceConfig, SourceTable, Stop, Table, Tables, has_extension, read_path, scheme_of,
};
use serde::{Deserialize, Serialize};

use crate::{CursorKind, SqlOptions, cached, resolve};

/// Opens a file for reading, in one snapshot.
pub type Connect = fn(&Path, &Stop) -> Result<Box<dyn Session>>;
/// Takes a row's values of the [extra expressions](Session::scan), and returns whether to load the row.
pub type RowFilter<'f> = &'f mut dyn FnMut(&[Option<&str>]) -> bool;

pub type Take<'t> = &'t mut dyn FnMut(Records) -> Result<()>;

pub trait Session {
    fn relations(&mut self) -> Result<Vec<Relation>>;

    fn columns(&mut self, from: &str) -> Result<Vec<Column>>;

    /// Whether the column holds values that contradict its declared type. It is then read as untyped.
    fn belies_type(&mut self, _from: &str, _column: &Column) -> Result<bool> {
        Ok(false)
    }

    /// None if the column cannot be a cursor.
    fn ordering(&mut self, from: &str, column: &Column) -> Result<Option<Ordering>>;

    /// An expression whose text differs whenever the values of these columns do.
    fn exact_text(&self, columns: &[Column]) -> String;

    /// Fails if keys that differ in this database would be one key in a destination.
    fn check_key(&mut self, _from: &str, _key: &[Column]) -> Result<()> {
        Ok(())
    }

    /// A digest of the row that has `value` in `column`, if the database reuses that column's values after a delete.
    fn holder_of(&mut self, _from: &str, _column: &str, _value: &str, _digested: &[Column]) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The last value of the column's auto-increment counter, if it has one.
    fn counter(&mut self, from: &str, column: &str) -> Result<Option<String>>;

    /// Runs a query that returns a single text value.
    fn value(&mut self, sql: &str) -> Result<Option<String>>;

    /// Runs the query, and passes the rows that `keeps` accepts to `take`. Calls `take` even if there are no rows.
    fn scan(&mut self, select: &Select<'_>, keeps: RowFilter<'_>, take: Take<'_>) -> Result<()>;
}

pub struct Relation {
    pub schema: String,
    pub name: String,
    /// The relation's name as written after FROM.
    pub sql: String,
    pub key: Vec<String>,
    pub is_view: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The type, as the database spells it.
    pub declared: String,
}

/// How the values of a column are put in order.
pub struct Ordering {
    pub kind: CursorKind,
    /// The SQL to order by. It is null for a value that cannot be ordered, and every job checks such rows again.
    pub expression: String,
    /// Wraps a SQL literal so that it has the type of `expression`.
    pub value: fn(String) -> String,
}

pub struct Select<'s> {
    pub columns: &'s [Column],
    /// Expressions that give text.
    pub extras: &'s [String],
    pub from: &'s str,
    pub condition: &'s str,
}

impl AsRef<str> for Column {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

/// Opens a session, which sees one snapshot.
pub type Open = Arc<dyn Fn(&Stop) -> Result<Box<dyn Session>> + Send + Sync>;

#[derive(Clone)]
pub struct EmbeddedSource {
    /// Has the path as the user wrote it, and no secrets.
    url: String,
    location: Location,
    is_in_project: bool,
    open: Open,
}

struct Opened {
    source: EmbeddedSource,
    stop: Stop,
    relations: OnceLock<Vec<Relation>>,
    /// The FROM clause of each selected table, by table name.
    selected: HashMap<String, String>,
}

impl EmbeddedSource {
    pub fn configure(node: &Node, url: String, location: Location, open: Open) -> Box<dyn SourceConfig> {
        Box::new(Self { url, location, is_in_project: matches!(node.place, Place::Line(_)), open })
    }

    pub fn of_file(node: &Node, base: &Path, scheme: &str, connect: Connect) -> Result<Box<dyn SourceConfig>> {
        let path = read_path(node, "source", scheme, |_| false)?;
        // A bare path to a database usually means that the source and the destination were swapped.
        if node.text().is_ok_and(|text| scheme_of(text).is_none()) {
            let hint = format!("to read it, put {scheme}:// in front; else {ORDER_HINT}");
            return Err(Error::config(format!("the source {path} is a database")).hint(hint));
        }
        let (url, location, path) = (format!("{scheme}://{path}"), Location::File(base.join(&path)), base.join(path));
        let open = move |stop: &Stop| match path.is_file() {
            true => connect(&path, stop),
            false => Err(Error::system(format!("there is no database at {}", path.display()))
                .hint("the path follows the two slashes, so with a third it starts at the root")),
        };
        Ok(Self::configure(node, url, location, Arc::new(open)))
    }
}

impl SourceConfig for EmbeddedSource {
    fn is_origin_of(&self, origin: &str) -> bool {
        origin.starts_with(&format!("{} ", self.url))
    }

    fn location(&self) -> Option<Location> {
        Some(self.location.clone())
    }

    fn open(&self, _: &Settings, _: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        Ok(Box::new(Opened {
            source: self.clone(),
            stop: stop.clone(),
            relations: OnceLock::new(),
            selected: HashMap::new(),
        }))
    }
}

impl Opened {
    /// Each read opens its own session, because an open session may lock writers out.
    fn session(&self) -> Result<Box<dyn Session>> {
        (self.source.open)(&self.stop)
    }

    fn relations(&self) -> Result<&Vec<Relation>> {
        cached(&self.relations, || self.session()?.relations())
    }

    fn table(&self, name: &str, origin: &str) -> SourceTable {
        let EmbeddedSource { url, location, is_in_project, .. } = &self.source;
        // The canonical path identifies the file under any spelling. The URL as written still identifies it after the
        // project folder has moved.
        let real = match location {
            Location::File(path) | Location::Files(path) => {
                path.canonicalize().ok().map(|path| path.display().to_string())
            }
            Location::Objects { url: place, .. } | Location::Server(place) => Some(place.clone()),
        };
        let identity = real.into_iter().chain(is_in_project.then(|| url.clone())).collect();
        SourceTable { identity, ..SourceTable::of_database(name, format!("{url} {origin}")) }
    }

    fn describe(&self, Relation { schema, name, key, is_view, .. }: &Relation) -> SourceTable {
        let name = format!("{schema}.{name}");
        SourceTable { schema: Some(schema.clone()), key: key.clone(), is_view: *is_view, ..self.table(&name, &name) }
    }
}

impl Source for Opened {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        Ok(self.relations()?.iter().map(|relation| self.describe(relation)).collect())
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let from = self.selected.get(&table.source.name).ok_or_else(|| Error::bug("the table was not selected"))?;
        let extracted = read::read(self.session()?.as_mut(), table, from, position, output);
        self.stop.check().and(extracted)
    }
}

impl OpenSource for Opened {
    fn listing(&self, settings: &Settings) -> Result<Listing> {
        Ok(SqlOptions::listing(settings))
    }

    fn connect(&self) -> Result<()> {
        self.relations().map(drop)
    }

    fn select(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>> {
        let (table, from) = if let SqlOptions { query: Some(query) } = settings.read()? {
            (SourceTable { query: Some(query.clone()), ..self.table(name, "query") }, SqlOptions::subquery(&query))
        } else if let Some(found) = resolve(name, self.relations()?, |relation| (&relation.schema, &relation.name))? {
            (self.describe(found), found.sql.clone())
        } else {
            return Ok(None);
        };
        self.selected.insert(table.name.clone(), from);
        Ok(Some(table))
    }
}

pub fn is_path_ending_in(text: &str, extensions: &[&str]) -> bool {
    scheme_of(text).is_none() && has_extension(Path::new(text), extensions)
}

/// SQL that quotes the name in this expression as [`alluvion_core::quote_name`] does.
pub fn quoted_in_sql(name: &str) -> String {
    format!(r#"'"' || replace({name}, '"', '""') || '"'"#)
}
