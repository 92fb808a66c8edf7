//! Which catalog is meant, and how it is written to. The doc comments are the descriptions that editors show.

use std::fmt;
use std::path::{Path, PathBuf};

use alluvion_core::{
    Access, Error, Keys, Location, Node, Result, Secret, Stop, Wait, has_scheme, read_path, scheme_of,
};
use alluvion_http_client::{Auth, AuthOptions, HttpOptions, parse_url, shown};
use alluvion_lake::catalog::{self, RestCatalog, RestOptions};
use alluvion_lake::{Catalog, Storage};
use alluvion_object_store::{StoreOptions, split_url};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::NAME;

#[derive(Deserialize, JsonSchema)]
struct CatalogOptions {
    /// The folder of a lake with the embedded catalog.
    path: Option<String>,
    /// In place of `path`, the URL of a catalog: postgres://... for a SQL catalog, or https://... for a REST catalog.
    catalog: Option<Secret>,
    /// SQL catalog: the folder for new tables, such as s3://bucket/lake. REST catalog: its name for the lake.
    warehouse: Option<String>,
    /// SQL catalog: its name within the database. Default: alluvion.
    catalog_name: Option<String>,
    /// REST catalog: the path that follows /v1 in its URLs. Default: the prefix that the catalog reports.
    prefix: Option<String>,
    /// REST catalog: how to log in, with `bearer` or `oauth2`.
    auth: Option<AuthOptions>,
    /// REST catalog: the AWS service for which requests are signed, such as glue or s3tables.
    sigv4: Option<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct WriteOptions {
    /// How a merge removes rows from a data file. Default: deletes.
    pub merge_files: Option<MergeFiles>,
    /// How long a table's earlier snapshots can be read. Default: as its property `history.expire.max-snapshot-age-ms` says, else 7d.
    pub keep_snapshots: Option<Wait>,
    /// While a log is followed: the least time between two commits. Default: 1m.
    pub commit_every: Option<Wait>,
    /// A Trino cluster that does the heavy work: trino://user@host:8080/CATALOG. Default: this process.
    pub engine: Option<Secret>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MergeFiles {
    /// Write a file of position deletes.
    Deletes,
    /// Rewrite the data file, for readers that do not support delete files.
    Rewrite,
}

#[derive(Clone)]
pub struct LakeConfig {
    kind: Kind,
    store: StoreOptions,
    pub http: HttpOptions,
    /// Without secrets.
    shown: String,
}

#[derive(Clone)]
enum Kind {
    Embedded { folder: PathBuf, name: String },
    Postgres { server: Box<alluvion_postgres_client::Config>, name: String, warehouse: Option<String> },
    Rest(Box<RestOptions>),
}

impl LakeConfig {
    pub fn keys() -> Keys {
        Keys::of::<CatalogOptions>().and(Keys::of::<StoreOptions>()).and(Keys::of::<HttpOptions>())
    }

    /// From a map. `role` says whether it is the source or the destination.
    pub fn read(node: &Node, base: &Path, role: &str) -> Result<Self> {
        let CatalogOptions { path, catalog, warehouse, catalog_name, prefix, auth, sigv4 } = node.read()?;
        let (store, http) = (node.read::<StoreOptions>()?, HttpOptions::read(node, base)?);
        let blame = |key: &str, error: Error| node.get(key).unwrap_or(node).blame(error);
        let only_for = |keys: &[&str], kind: &str| match keys.iter().find(|key| node.get(key).is_some()) {
            Some(key) => Err(blame(
                key,
                Error::config(format!("`{key}` is only for {kind}")).hint("remove it, or change `catalog`"),
            )),
            None => Ok(()),
        };
        let only_rest = || only_for(&["prefix", "auth", "sigv4"], "a REST catalog");
        let (name, path) = (catalog_name.unwrap_or_else(|| "alluvion".to_owned()), path.filter(|path| !is_blank(path)));
        let (kind, shown) = match (path, catalog.as_ref().map(Secret::expose)) {
            (Some(_), None) => {
                only_rest().and_then(|()| only_for(&["warehouse"], "a `catalog` on a server"))?;
                let path = read_path(node, role, NAME, |text| split_url(text).is_some())?;
                if scheme_of(&path).is_some() {
                    return Err(Error::config("the embedded catalog needs a local folder").hint(
                        "for an object store, write {type: iceberg, catalog: postgres://..., warehouse: s3://...}",
                    ));
                }
                (Kind::Embedded { folder: base.join(&path), name }, format!("{NAME}://{path}"))
            }
            (None, Some(url)) if has_scheme(url, &["postgres", "postgresql"]) => {
                only_rest()?;
                let server =
                    Box::new(alluvion_postgres_client::Config::parse(url).map_err(|error| blame("catalog", error))?);
                let warehouse = warehouse.map(|text| folder_url(&text, base)).transpose()?;
                let shown = format!("the Iceberg catalog {name} in {}", server.place());
                (Kind::Postgres { server, name, warehouse }, shown)
            }
            (None, Some(url)) if has_scheme(url, &["http", "https"]) => {
                only_for(&["catalog_name"], "a SQL catalog")?;
                if auth.is_some() && sigv4.is_some() {
                    return Err(blame(
                        "sigv4",
                        Error::config("`auth` and `sigv4` are two ways to log in").hint("keep one"),
                    ));
                }
                let url = parse_url(url.trim_end_matches('/').trim_end_matches("/v1"), "catalog")
                    .map_err(|error| blame("catalog", error))?;
                let auth = Auth::new(auth.unwrap_or_default(), &http).map_err(|error| blame("auth", error))?;
                let lake = [&warehouse, &prefix].into_iter().flatten().map(|own| format!(" {own}")).collect::<String>();
                let shown = format!("the Iceberg catalog {}{lake}", shown(&url));
                (
                    Kind::Rest(Box::new(RestOptions {
                        url,
                        warehouse,
                        prefix,
                        auth,
                        sigv4,
                        http: http.clone(),
                        store: store.clone(),
                    })),
                    shown,
                )
            }
            (None, Some(_)) => {
                return Err(blame("catalog", Error::config("`catalog` is neither a postgres:// nor an https:// URL")));
            }
            _ => {
                return Err(Error::config(format!("the {role} needs either a `path` or a `catalog`"))
                    .hint("write iceberg://FOLDER, or {type: iceberg, catalog: URL, warehouse: ...}"));
            }
        };
        Ok(Self { kind, store, http, shown })
    }

    /// The embedded catalog's folder.
    pub fn folder(&self) -> Option<&Path> {
        if let Kind::Embedded { folder, .. } = &self.kind { Some(folder) } else { None }
    }

    pub fn location(&self) -> Location {
        self.folder().map_or_else(|| Location::Server(self.shown.clone()), |folder| Location::Files(folder.to_owned()))
    }

    pub fn storage(&self, stop: &Stop) -> Storage {
        Storage::new(self.store.clone(), stop)
    }

    pub fn open(&self, access: Access, storage: &Storage) -> Result<Box<dyn Catalog>> {
        match &self.kind {
            Kind::Embedded { folder, name } => catalog::embedded(folder, name, access, storage.clone()),
            Kind::Postgres { server, name, warehouse } => {
                catalog::in_postgres(server, name, warehouse.clone(), storage.clone())
            }
            Kind::Rest(options) => Ok(Box::new(RestCatalog::open(options, storage.clone())?)),
        }
    }
}

/// As in `iceberg://?catalog=URL`.
fn is_blank(path: &str) -> bool {
    path.is_empty() || path.eq_ignore_ascii_case(&format!("{NAME}://"))
}

fn folder_url(text: &str, base: &Path) -> Result<String> {
    Ok(if scheme_of(text).is_some() {
        text.to_owned()
    } else {
        format!("file://{}", std::path::absolute(base.join(text))?.display())
    })
}

impl fmt::Display for LakeConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
