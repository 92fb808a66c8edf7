//! Which account and database, and how to log in.

pub mod stage_url;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use alluvion_core::{Error, Result, Wait, keywords_of};
use alluvion_http_client::{Auth, Client, HttpOptions, Url};
use alluvion_object_store::StoreOptions;

use self::stage_url::StageUrl;

/// The keys of a map, which can also follow the `?` of a URL.
pub const KEYWORDS: &[&str] = &[
    "account",
    "user",
    "database",
    "schema",
    "warehouse",
    "role",
    "password",
    "token",
    "authenticator",
    "private_key",
    "private_key_passphrase",
    "host",
    "port",
    "protocol",
    "ca_file",
    "query_tag",
    "stage",
    "stage_url",
    "commit_every",
];

#[derive(Clone)]
pub struct Config {
    values: HashMap<String, String>,
    pub(crate) base: Url,
    pub(crate) commit_every: Option<Duration>,
    /// How to reach the store of `stage_url`.
    pub store: StoreOptions,
    /// The command that runs [`crate::KEEPER`].
    pub keeper: Vec<OsString>,
}

impl Config {
    /// In a URL the account stands where a host would, and a schema may follow the database.
    pub fn keywords_of(url: &str) -> Vec<(String, String)> {
        let mut keywords = keywords_of(url, KEYWORDS);
        if let Some((key, _)) = keywords.first_mut().filter(|(key, _)| key == "host") {
            "account".clone_into(key);
        }
        let split = |(key, value): (String, String)| match value.split_once('/').filter(|_| key == "database") {
            Some((database, schema)) => vec![(key, database.to_owned()), ("schema".to_owned(), schema.to_owned())],
            None => vec![(key, value)],
        };
        keywords.into_iter().flat_map(split).collect()
    }

    pub fn from_keywords(keywords: &[(String, String)]) -> Result<Self> {
        if let Some((key, _)) = keywords.iter().find(|(key, _)| !KEYWORDS.contains(&key.as_str())) {
            let hint = format!("use one of: {}", KEYWORDS.join(", "));
            return Err(Error::config(format!("unknown setting `{key}`")).hint(hint));
        }
        let mut values: HashMap<String, String> =
            keywords.iter().filter(|(_, value)| !value.is_empty()).cloned().collect();
        if let Some(key) = ["account", "user", "database"].into_iter().find(|key| !values.contains_key(*key)) {
            return Err(Error::config(format!("the destination has no `{key}`"))
                .hint("write it like snowflake://user@account/database?warehouse=name"));
        }
        let ways = ["password", "token", "private_key"];
        let given = ways.iter().filter(|way| values.contains_key(**way)).count();
        if given > 1 {
            return Err(Error::config("there is more than one way to log in")
                .hint("keep one of `private_key`, `token` and `password`"));
        }
        for key in ways.into_iter().filter(|_| given == 0).chain(["private_key_passphrase"]) {
            if let Ok(value) = std::env::var(format!("SNOWFLAKE_{}", key.to_uppercase())) {
                values.entry(key.to_owned()).or_insert(value);
            }
        }
        let commit_every =
            values.get("commit_every").cloned().map(Wait::try_from).transpose().map_err(Error::config)?;
        let config = Self {
            base: base_url(&values)?,
            values,
            commit_every: commit_every.map(|wait| wait.0),
            store: StoreOptions::default(),
            keeper: Vec::new(),
        };
        config.check().map(|()| config)
    }

    fn check(&self) -> Result<()> {
        if self.get("stage").is_some() != self.get("stage_url").is_some() {
            let hint = "give the external stage's name and the URL that it points to, or neither for a temporary internal stage";
            return Err(Error::config("`stage` and `stage_url` go together").hint(hint));
        }
        self.get("stage_url").map(StageUrl::parse).transpose()?;
        let is_plain = |name: &str| name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_$.".contains(letter));
        if self.get("stage").is_some_and(|name| !is_plain(name) || !name.contains('.')) {
            return Err(Error::config("`stage` is not a name like SCHEMA.STAGE"));
        }
        let known = ["snowflake", "snowflake_jwt", "programmatic_access_token", "oauth"];
        if self.get("authenticator").is_some_and(|name| !known.contains(&name.to_lowercase().as_str())) {
            return Err(Error::config("this `authenticator` is not supported: the login must work unattended")
                .hint(format!("use one of: {}", known.join(", "))));
        }
        Ok(())
    }

    /// Makes relative paths start from this folder.
    pub fn start_paths_at(&mut self, folder: &Path) {
        for key in ["private_key", "ca_file", "stage_url"] {
            if let Some(path) = self.values.get_mut(key).filter(|path| !path.contains("-----") && !path.contains("://"))
            {
                let in_home = path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
                *path = in_home.unwrap_or_else(|| folder.join(&path)).display().to_string();
            }
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }
}

pub fn client(origin: &Url, ca_file: Option<&str>) -> Result<Client> {
    let options = HttpOptions { ca_file: ca_file.map(str::to_owned), ..HttpOptions::default() };
    Client::new(origin.clone(), Auth::None, &options)
}

fn base_url(values: &HashMap<String, String>) -> Result<Url> {
    let get = |key: &str| values.get(key).map(String::as_str);
    let account = get("account").unwrap_or_default().trim_end_matches(".snowflakecomputing.com");
    let host =
        get("host").map_or_else(|| format!("{}.snowflakecomputing.com", account.replace('_', "-")), str::to_owned);
    let protocol = get("protocol").unwrap_or("https");
    let port = get("port").map(|port| format!(":{port}")).unwrap_or_default();
    let url = Url::parse(&format!("{protocol}://{host}{port}/")).ok();
    url.filter(|url| {
        matches!(protocol, "http" | "https")
            && url.path() == "/"
            && url.username().is_empty()
            && url.query().is_none()
            && url.fragment().is_none()
    })
    .ok_or_else(|| {
        Error::config("`account`, `host`, `port` and `protocol` make no address")
            .hint("an account is like myorg-myaccount, and the protocol is https or http")
    })
}
