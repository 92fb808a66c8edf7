//! An HTTP API or a Salesforce org as the config names it.

use std::path::Path;
use std::sync::Arc;

use alluvion_core::Error;
use alluvion_http::{EndpointOptions, HttpSource};
use alluvion_http_client::{Auth, AuthOptions, Client, HttpOptions, Notifier, Url, parse_url};
use alluvion_salesforce::{Login, OrgOptions};
use schemars::JsonSchema;
use serde::Deserialize;

use super::node::{Entries, Node};
use super::schema::{self, Properties};
use super::settings::Settings;
use crate::failure::Result;
use crate::output::transcript;

pub const HTTP: &str = "http";
pub const SALESFORCE: &str = "salesforce";
/// The settings of a table that may stand on its org.
pub const ORG_DEFAULTS: [&str; 3] = ["start", "api", "blobs"];
/// The table keys that may stand in the source's own map too.
pub const HTTP_DEFAULTS: [&str; 5] = ["headers", "params", "paginate", "records", "start"];

/// The doc comments are the descriptions that editors show.
#[derive(Deserialize, JsonSchema)]
pub struct ApiKeys {
    /// What each table's `path` is added to. Credentials go to its origin only.
    base_url: String,
    /// How to log in. Default: not at all.
    auth: Option<AuthOptions>,
}

#[derive(Clone)]
pub struct Api {
    pub base: Url,
    auth: Auth,
    http_options: HttpOptions,
}

/// The entries among `options`, which are table keys; and the conduct.
fn split(node: &Node, own: &Properties, options: &[&str], folder: &Path) -> Result<(Entries, HttpOptions)> {
    let known = own
        .keys()
        .chain(schema::HTTP_OPTIONS.keys())
        .map(String::as_str)
        .chain(["type"])
        .chain(options.iter().copied());
    let (mut entries, http_options) = (node.entries_among(&known.collect::<Vec<_>>())?, node.read::<HttpOptions>()?);
    entries.retain(|key, _| options.contains(&key.as_str()));
    Ok((entries, HttpOptions { ca_file: within(folder, http_options.ca_file), ..http_options }))
}

fn within(folder: &Path, path: Option<String>) -> Option<String> {
    path.map(|path| folder.join(path).display().to_string())
}

fn variables(node: &Node) -> Vec<(String, String)> {
    node.variables.iter().cloned().chain(node.children().into_iter().flat_map(variables)).collect()
}

fn notifier() -> Notifier {
    Arc::new(transcript::show_program_line)
}

pub fn read_org(node: &Node, folder: &Path) -> Result<(Login, Entries)> {
    let ((options, http_options), mut org) =
        (split(node, &schema::ORG, &ORG_DEFAULTS, folder)?, node.read::<OrgOptions>()?);
    org.token_file = within(folder, org.token_file);
    org.private_key = if org.private_key.as_ref().is_some_and(|key| key.contains("-----")) {
        org.private_key
    } else {
        within(folder, org.private_key)
    };
    Ok((Login::new(org, http_options, notifier()).map_err(|error| node.blame(error))?, options))
}

impl Api {
    pub fn read(node: &Node, folder: &Path) -> Result<(Self, Entries)> {
        let ((options, http_options), ApiKeys { base_url, auth }) =
            (split(node, &schema::API, &HTTP_DEFAULTS, folder)?, node.read()?);
        let (mut auth, entries) = (auth.unwrap_or_default(), node.entries()?);
        auth.oauth2.iter_mut().for_each(|oauth| oauth.token_file = within(folder, oauth.token_file.take()));
        let base = parse_url(&base_url, "base_url").map_err(|error| entries["base_url"].blame(error))?;
        let auth = Auth::new(auth, &http_options).map_err(|error| entries.get("auth").unwrap_or(node).blame(error))?;
        Ok((Self { base, auth, http_options }, options))
    }

    pub fn open(&self) -> Result<HttpSource, Error> {
        Client::new(self.base.clone(), self.auth.clone(), &self.http_options, notifier()).map(HttpSource::new)
    }

    /// All tables are added together, since a child needs its parent.
    pub fn add_tables(&self, source: &mut HttpSource, tables: &[(String, Settings)]) -> Result<()> {
        for (name, settings) in tables {
            let request =
                ["path", "params", "headers", "body", "start"].into_iter().filter_map(|key| settings.get(key));
            let options =
                EndpointOptions { variables: request.flat_map(variables).collect(), ..settings.endpoint_options()? };
            let table = settings.resolve(HttpSource::describe(&self.base, name, &options))?;
            source.add(table, options).map_err(|error| settings.blame(error))?;
        }
        tables.iter().try_for_each(|(name, settings)| source.check_parents(name).map_err(|error| settings.blame(error)))
    }
}
