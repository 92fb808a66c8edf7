//! What the server says of its collections.

use alluvion_core::{Result, SourceTable};
use mongodb::bson::{Bson, Document, RawDocument, doc};

use crate::client::{Server, classify};
use crate::config::Config;
use crate::types::ids::{ID, IdKind};

#[derive(Debug, Clone)]
pub struct Collection {
    pub database: String,
    pub name: String,
    /// Not a view or a time series, which have no unique `_id` and no change stream.
    pub is_plain: bool,
    is_view: bool,
    /// Changes when another collection takes this name.
    pub uuid: Option<String>,
    /// The server keeps each document as an update has left it.
    pub has_post_images: bool,
}

impl Collection {
    /// The collections of one database, or else of all that the user may see.
    pub fn all(server: &Server, database: Option<&str>) -> Result<Vec<Self>> {
        let databases = database.map_or_else(|| databases(server), |own| Ok(vec![own.to_owned()]))?;
        let listed = databases
            .iter()
            .map(|database| Self::listed(server, database, doc! {"nameOnly": true, "authorizedCollections": true}));
        let mut all = listed.collect::<Result<Vec<_>>>()?.concat();
        all.retain(|collection| !collection.name.starts_with("system."));
        all.sort_by(|a, b| (&a.database, &a.name).cmp(&(&b.database, &b.name)));
        Ok(all)
    }

    pub fn find(server: &Server, database: &str, name: &str) -> Result<Option<Self>> {
        Ok(Self::listed(server, database, doc! {"filter": {"name": name}})?.pop())
    }

    pub fn of_table(server: &Server, table: &SourceTable) -> Result<Option<Self>> {
        Self::find(server, database_of(table), table.bare_name())
    }

    fn listed(server: &Server, database: &str, options: Document) -> Result<Vec<Self>> {
        let collection = |entry: Document| Self {
            database: database.to_owned(),
            name: entry.get_str("name").unwrap_or_default().to_owned(),
            is_plain: entry.get_str("type").is_ok_and(|kind| kind == "collection"),
            is_view: entry.get_str("type").is_ok_and(|kind| kind == "view"),
            uuid: uuid_of(&entry),
            has_post_images: entry
                .get_document("options")
                .and_then(|options| options.get_document("changeStreamPreAndPostImages")?.get_bool("enabled"))
                .unwrap_or(false),
        };
        let command = doc! {"listCollections": 1}.into_iter().chain(options).collect();
        Ok(server.documents(database, command)?.into_iter().map(collection).collect())
    }

    pub fn describe(&self, config: &Config) -> SourceTable {
        let name = format!("{}.{}", self.database, self.name);
        SourceTable {
            schema: Some(self.database.clone()),
            key: if self.is_plain { vec![ID.to_owned()] } else { Vec::new() },
            has_log: true,
            is_view: self.is_view,
            ..SourceTable::of_database(&name, config.origin(&name))
        }
    }

    /// [`Self::all`] asks only for names, so its collections have no uuid.
    pub fn uuid_if_allowed(&self, server: &Server) -> Result<Option<String>> {
        let command = doc! {"listCollections": 1, "filter": {"name": &self.name}};
        Ok(server.documents_if_allowed(&self.database, command)?.first().and_then(uuid_of))
    }

    /// Hands over the documents of a query as they arrive.
    pub fn scan(
        &self,
        server: &Server,
        query: Document,
        mut take: impl FnMut(&RawDocument) -> Result<()>,
    ) -> Result<()> {
        let command = doc! {"find": &self.name}.into_iter().chain(query).collect();
        let mut cursor = server.cursor(&self.database, command).map_err(classify)?;
        while cursor.advance().map_err(classify)? {
            take(cursor.current())?;
        }
        Ok(())
    }

    /// The first document that a query gives.
    pub fn first(&self, server: &Server, query: Document) -> Result<Option<Document>> {
        let command = doc! {"find": &self.name, "limit": 1}.into_iter().chain(query).collect();
        Ok(server.documents(&self.database, command)?.pop())
    }

    /// The first of these kinds of id that the collection has.
    pub fn usual_id_kind(&self, server: &Server) -> Result<Option<IdKind>> {
        for (kind, name) in [
            (IdKind::ObjectId, "objectId"),
            (IdKind::String, "string"),
            (IdKind::Number, "number"),
            (IdKind::Uuid, "binData"),
            (IdKind::Date, "date"),
        ] {
            if self.first(server, doc! {"filter": {ID: {"$type": name}}, "projection": {ID: 1}})?.is_some() {
                return Ok(Some(kind));
            }
        }
        Ok(None)
    }
}

fn uuid_of(entry: &Document) -> Option<String> {
    match entry.get_document("info").ok()?.get("uuid")? {
        Bson::Binary(uuid) => Some(hex::encode(&uuid.bytes)),
        _ => None,
    }
}

pub fn database_of(table: &SourceTable) -> &str {
    table.schema.as_deref().unwrap_or_default()
}

fn databases(server: &Server) -> Result<Vec<String>> {
    let answer = server.command("admin", doc! {"listDatabases": 1, "nameOnly": true, "authorizedDatabases": true})?;
    let entries = answer.get_array("databases").into_iter().flatten();
    let names = entries.filter_map(|entry| entry.as_document()?.get_str("name").ok());
    Ok(names.filter(|name| !matches!(*name, "admin" | "config" | "local")).map(str::to_owned).collect())
}
