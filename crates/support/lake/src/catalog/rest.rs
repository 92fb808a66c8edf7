//! A catalog that speaks Iceberg's REST protocol.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use alluvion_core::{Class, Context, Error, Result, TableName};
use alluvion_http_client::{Auth, Client, HttpOptions, Reply, Request, Url, add_param, shown};
use alluvion_object_store::{Signer, StoreOptions};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::vended::{self, Properties, StorageCredential};
use super::{Catalog, Locks, TableCommit};
use crate::spec::{Metadata, Schema};
use crate::storage::Vend;
use crate::{Storage, Table};

/// Between the levels of a namespace in a URL.
const LEVEL: &str = "\u{1f}";

#[derive(Clone)]
pub struct RestOptions {
    /// Without `/v1`.
    pub url: Url,
    pub warehouse: Option<String>,
    /// What follows `/v1`, for a catalog that does not say.
    pub prefix: Option<String>,
    pub auth: Auth,
    /// The AWS service for which requests are signed.
    pub sigv4: Option<String>,
    pub http: HttpOptions,
    pub store: StoreOptions,
}

pub struct RestCatalog {
    api: Arc<Api>,
    has_transactions: bool,
    /// Stores opened with the catalog's credentials, by table location. Cached, since opening one is slow.
    vended: RefCell<HashMap<String, Storage>>,
}

struct Api {
    client: Client,
    signer: Option<Signer>,
    /// With `/v1` and the prefix.
    root: Url,
    /// The catalog's own settings.
    properties: Properties,
    store: StoreOptions,
    storage: Storage,
}

#[derive(Deserialize)]
struct Settings {
    defaults: Option<Properties>,
    overrides: Option<Properties>,
    endpoints: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
    config: Option<Properties>,
    storage_credentials: Option<Vec<StorageCredential>>,
}

fn beneath(url: &Url, parts: &[&str]) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(parts);
    }
    url
}

fn identifier(name: &TableName) -> Value {
    json!({"namespace": Vec::from_iter(name.schema.split('.')), "name": name.table})
}

impl Api {
    fn url_of(&self, namespace: &str, rest: &[&str]) -> Url {
        beneath(&self.root, &[&["namespaces", &namespace.replace('.', LEVEL)], rest].concat())
    }

    /// One try. None if the status is the one that is `expected`.
    fn send(&self, method: &'static str, url: &Url, body: Option<&Value>, expected: u16) -> Result<Option<Reply>> {
        let mut request = Request { method, ..Request::get(url.clone()).labelled(url.path()) };
        if let Some(body) = body {
            request = request.with_body(method, "application/json", body.to_string().into());
        }
        if !vended::has_own_key(&self.store) {
            request.set_header("X-Iceberg-Access-Delegation", "vended-credentials".to_owned());
        }
        let mut send = || {
            if let Some(signer) = &self.signer {
                let headers = signer.sign(method, url.as_str(), request.body.as_deref().unwrap_or_default())?;
                request
                    .secrets
                    .extend(headers.iter().filter(|(name, _)| name.ends_with("token")).map(|(_, token)| token.clone()));
                request.headers.extend(headers);
            }
            match self.client.send(&request, &self.storage.stop())? {
                reply if reply.is_success() => Ok(Some(reply)),
                reply if reply.status == expected => Ok(None),
                mut reply => Err(reply.refusal()),
            }
        };
        send().within(|| format!("the catalog, at {method} {}", shown(url)))
    }

    /// The items of all pages.
    fn list(&self, url: &Url, key: &str) -> Result<Vec<Value>> {
        let (mut items, mut next) = (Vec::new(), url.clone());
        while let Some(mut reply) = self.send("GET", &next, None, 404)? {
            let page: Value = reply.json()?;
            items.extend(page[key].as_array().into_iter().flatten().cloned());
            let Some(token) = page["next-page-token"].as_str().filter(|token| !token.is_empty()) else { break };
            let earlier = std::mem::replace(&mut next, url.clone());
            add_param(&mut next, "pageToken", token);
            if next == earlier {
                return Err(Error::system("the catalog gives the same page again and again"));
            }
        }
        Ok(items)
    }

    /// The metadata, its location, and the options of its store if the catalog adds any.
    fn load(&self, name: &TableName) -> Result<Option<(Metadata, String, Option<StoreOptions>)>> {
        let Some(mut reply) = self.send("GET", &self.url_of(&name.schema, &["tables", &name.table]), None, 404)? else {
            return Ok(None);
        };
        let Loaded { metadata_location, metadata, config, storage_credentials } = reply.json()?;
        let metadata = Metadata::parse(metadata.get().as_bytes()).within(|| name)?;
        let properties = self.properties.clone().into_iter().chain(config.unwrap_or_default()).collect();
        let properties =
            vended::with_credentials(properties, storage_credentials.unwrap_or_default(), &metadata.location);
        let options = vended::options(&self.store, &properties, &metadata.location);
        Ok(Some((metadata, metadata_location.unwrap_or_default(), options)))
    }
}

impl RestCatalog {
    pub fn open(options: &RestOptions, storage: Storage) -> Result<Self> {
        let RestOptions { url, warehouse, prefix, auth, sigv4, http, store } = options.clone();
        let signer = sigv4.map(|service| Signer::new(&store, &service)).transpose()?;
        let (root, client) = (beneath(&url, &["v1"]), Client::new(url, auth, &http)?);
        let mut api = Api { client, signer, root, properties: Properties::new(), store, storage };
        let mut url = beneath(&api.root, &["config"]);
        warehouse.iter().for_each(|name| add_param(&mut url, "warehouse", name));
        let absent = || {
            Error::config(format!("there is no Iceberg catalog, or no such warehouse, at {}", shown(&url)))
                .hint("`catalog` is the URL that `/v1` follows, and `warehouse` the catalog's name for the lake")
        };
        let Settings { defaults, overrides, endpoints } =
            api.send("GET", &url, None, 404)?.ok_or_else(absent)?.json()?;
        let own = prefix.map(|prefix| ("prefix".to_owned(), prefix));
        api.properties = defaults.into_iter().flatten().chain(own).chain(overrides.into_iter().flatten()).collect();
        if let Some(prefix) = api.properties.get("prefix") {
            // The prefix is already URL-escaped, and may have several segments.
            api.root.set_path(&format!("{}/{}", api.root.path(), prefix.trim_matches('/')));
        }
        let has_transactions = endpoints.iter().flatten().any(|endpoint| endpoint.ends_with("/transactions/commit"));
        Ok(Self { api: Arc::new(api), has_transactions, vended: RefCell::default() })
    }

    fn storage_of(&self, name: &TableName, location: &str, options: StoreOptions) -> Storage {
        let (api, name) = (Arc::clone(&self.api), name.clone());
        let vend: Vend = Box::new(move || {
            Ok(api.load(&name)?.and_then(|(.., options)| options).unwrap_or_else(|| api.store.clone()))
        });
        let mut known = self.vended.borrow_mut();
        known.entry(location.to_owned()).or_insert_with(|| self.api.storage.vended(options, Some(vend))).clone()
    }
}

impl Catalog for RestCatalog {
    /// The namespaces of the first two levels.
    fn namespaces(&self) -> Result<Vec<String>> {
        let children = |parent: Option<&str>| {
            let mut url = beneath(&self.api.root, &["namespaces"]);
            parent.into_iter().for_each(|parent| add_param(&mut url, "parent", parent));
            let levels =
                |levels: Value| serde_json::from_value::<Vec<String>>(levels).ok().map(|levels| levels.join("."));
            Ok::<Vec<String>, Error>(self.api.list(&url, "namespaces")?.into_iter().filter_map(levels).collect())
        };
        let mut all = children(None)?;
        for parent in all.clone() {
            // A catalog with one level may refuse the question, or ignore its parent.
            all.extend(
                children(Some(&parent))
                    .unwrap_or_default()
                    .into_iter()
                    .filter(|own| own.starts_with(&format!("{parent}."))),
            );
        }
        Ok(all)
    }

    fn tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        let listed = self.api.list(&self.api.url_of(namespace, &["tables"]), "identifiers")?;
        Ok(listed.iter().filter_map(|own| Some(TableName::new(namespace, own["name"].as_str()?))).collect())
    }

    fn load(&self, name: &TableName) -> Result<Option<Table>> {
        Ok(self.api.load(name)?.map(|(metadata, metadata_location, options)| {
            let storage = options
                .map_or_else(|| self.api.storage.clone(), |options| self.storage_of(name, &metadata.location, options));
            Table {
                name: name.clone(),
                metadata: Arc::new(metadata),
                metadata_location,
                storage,
                catalog: self.api.root.as_str().into(),
            }
        }))
    }

    fn create_namespace(&self, name: &str) -> Result<()> {
        if self.api.send("GET", &self.api.url_of(name, &[]), None, 404)?.is_none() {
            let namespace = json!({"namespace": Vec::from_iter(name.split('.')), "properties": {}});
            self.api.send("POST", &beneath(&self.api.root, &["namespaces"]), Some(&namespace), 409)?;
        }
        Ok(())
    }

    fn create(&self, name: &TableName, schema: &Schema, mut properties: BTreeMap<String, String>) -> Result<Table> {
        let api = self.create_namespace(&name.schema).map(|()| &self.api)?;
        properties.insert("format-version".to_owned(), "2".to_owned());
        let table = json!({"name": name.table, "schema": schema, "properties": properties});
        api.send("POST", &api.url_of(&name.schema, &["tables"]), Some(&table), 409)?;
        self.load(name)?.ok_or_else(|| Error::conflict(format!("the catalog has something else called {name}")))
    }

    fn locks(&self) -> Option<&dyn Locks> {
        None
    }

    fn has_transactions(&self) -> bool {
        self.has_transactions
    }

    fn commit(&self, commits: &[TableCommit]) -> Result<bool> {
        let change = |TableCommit { base, updates }: &TableCommit| json!({"identifier": identifier(&base.name), "requirements": base.metadata.requirements(), "updates": updates});
        let (url, body) = match commits {
            [only] => (self.api.url_of(&only.base.name.schema, &["tables", &only.base.name.table]), change(only)),
            _ => (
                beneath(&self.api.root, &["transactions", "commit"]),
                json!({"table-changes": Vec::from_iter(commits.iter().map(change))}),
            ),
        };
        Ok(self.api.send("POST", &url, Some(&body), 409)?.is_some())
    }

    /// Some catalogs insist on removing the files, and some refuse to.
    fn remove(&self, table: &Table) -> Result<bool> {
        self.vended.borrow_mut().remove(&table.metadata.location);
        let delete = |purges: bool| {
            let mut url = self.api.url_of(&table.name.schema, &["tables", &table.name.table]);
            add_param(&mut url, "purgeRequested", &purges.to_string());
            self.api.send("DELETE", &url, None, 404).map(|_| purges)
        };
        match delete(table.may_lose_files()) {
            Err(error) if error.class == Class::System && table.may_lose_files() => delete(false),
            done => done,
        }
    }
}
