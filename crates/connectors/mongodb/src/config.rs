//! A table's settings, and where the servers are. The URL is the driver's, with all its options.

use alluvion_core::{Error, Keywords, Result, Secret, Stop};
use alluvion_ssh::Bastion;
use mongodb::options::{ConnectionString, HostInfo};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::types::Shape;

/// The settings of a table whose source is MongoDB.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct MongoOptions {
    /// `fields` makes columns and child tables of a document; `document` keeps it whole beside its `_id`. Default: `fields`.
    pub mongodb_shape: Option<Shape>,
}

#[derive(Clone, Default)]
pub struct Config {
    pub url: String,
    /// The user and the password override those in the URL.
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// Comma-separated.
    pub hosts: String,
    database: Option<String>,
    pub bastion: Option<Bastion>,
    /// Assigned when the source is opened.
    pub stop: Stop,
}

impl Config {
    pub fn read(url: Option<&str>, keywords: Keywords, bastion: Option<Bastion>) -> Result<Self> {
        let url =
            url.ok_or_else(|| Error::config("the source has no `url`").hint("add one like mongodb://host/database"))?;
        let get = |key: &str| keywords.iter().find(|(own, _)| own == key).map(|(_, value)| value.clone());
        let unreadable = |error: mongodb::error::Error| {
            // The driver's message may quote a part of the password.
            let cause = Some(format!(": {}", error.kind))
                .filter(|cause| !url.contains('@') || cause.ends_with("is an invalid option"));
            Error::config(format!("the MongoDB URL cannot be read{}", cause.unwrap_or_default()))
                .hint("check its options, and percent-encode the punctuation in the password")
        };
        let parsed = ConnectionString::parse(url).map_err(unreadable)?;
        if bastion.is_some() && parsed.socks5_proxy.is_some() {
            return Err(Error::config("`ssh` cannot be used together with the URL's proxyHost").hint("use one of them"));
        }
        let hosts = match parsed.host_info {
            HostInfo::HostIdentifiers(hosts) => hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
            HostInfo::DnsRecord(name) => name,
            _ => String::new(),
        };
        Ok(Self {
            url: url.to_owned(),
            user: get("user"),
            password: get("password").map(Secret::from),
            hosts,
            database: parsed.default_database,
            bastion,
            stop: Stop::default(),
        })
    }

    /// None for all databases. People name `admin` only to log in there.
    pub fn database(&self) -> Option<&str> {
        self.database.as_deref().filter(|name| *name != "admin")
    }

    /// Parsed here, because the driver keeps `authSource` only if the URL has a user.
    pub fn auth_source(&self) -> Option<String> {
        let mut options = self.url.split_once('?')?.1.split('&').filter_map(|option| option.split_once('='));
        let (_, database) = options.rfind(|(key, _)| key.eq_ignore_ascii_case("authSource"))?;
        Some(database.to_owned())
    }

    /// An address of the deployment, told apart from the same one behind another bastion.
    pub fn place(&self, address: &str) -> String {
        Bastion::qualify(self.bastion.as_ref(), address)
    }

    /// See [`alluvion_core::SourceTable::origin`].
    pub fn origin(&self, table: &str) -> String {
        format!("mongodb://{} {table}", self.place(&self.hosts))
    }
}
