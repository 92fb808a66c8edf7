//! Which store a URL means, and how to reach it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use alluvion_core::{Entries, Error, Keys, Location, Node, Result, Secret};
use indexmap::IndexMap;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{aws, endpoint, errors, http};

/// How to reach an object store, and log in to it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct StoreOptions {
    /// The URL of a store that is not the cloud's own, such as MinIO. Default for S3: AWS_ENDPOINT_URL.
    pub endpoint: Option<String>,
    /// S3: the bucket's region. Default: AWS_REGION, else the profile's, else us-east-1.
    pub region: Option<String>,
    /// S3: a profile of the AWS command line, with a key, SSO or a role. Default: AWS_PROFILE.
    pub profile: Option<String>,
    /// S3: the key. Default: AWS_ACCESS_KEY_ID, else the profile's, else the machine's role.
    pub access_key_id: Option<String>,
    /// S3: the key's secret.
    pub secret_access_key: Option<Secret>,
    /// S3: the token of a temporary key.
    pub session_token: Option<Secret>,
    /// Any other settings of the store, such as `account_name`, `sas_token`, `service_account` or `sse_kms_key_id`.
    pub store_options: Option<IndexMap<String, String>>,
    /// The store is not the user's, so nothing in the environment applies to it.
    #[serde(skip)]
    pub is_complete: bool,
    /// A PEM file of authorities to trust beside the system's.
    #[serde(skip)]
    pub ca_file: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cloud {
    Amazon,
    Google,
    Azure,
}

fn cloud_of(scheme: &str) -> Option<Cloud> {
    match scheme.to_ascii_lowercase().as_str() {
        "s3" | "s3a" => Some(Cloud::Amazon),
        "gs" | "gcs" => Some(Cloud::Google),
        "az" | "azure" => Some(Cloud::Azure),
        _ => None,
    }
}

/// The URL of the bucket, and the key as it is written. None if the text names no object store.
pub fn split_url(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.split_once("://")?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    cloud_of(scheme).map(|_| (&text[..scheme.len() + 3 + bucket.len()], key))
}

/// The later of two settings of one name wins.
pub type Settings = Vec<(String, String)>;

/// The environment's variables with this prefix, named in lower case.
pub fn from_environment(prefix: &str) -> Settings {
    let all =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    all.filter(|(name, value)| name.starts_with(prefix) && !value.is_empty())
        .map(|(name, value)| (name.to_lowercase(), value))
        .collect()
}

/// Those of the environment's settings that may apply: none chooses the bucket, or overrides the config's endpoint.
pub fn applicable(own: &Settings, mut ambient: Settings) -> Settings {
    let has_endpoint = endpoint::among(own).is_some();
    ambient.retain(|(key, _)| !(names_bucket(key) || (has_endpoint && endpoint::is_chosen_by(key))));
    ambient
}

fn names_bucket(key: &str) -> bool {
    ["bucket", "bucket_name", "container_name"].iter().any(|end| key.ends_with(end))
}

fn is_virtual_hosted(settings: &[(String, String)]) -> bool {
    let flag = settings.iter().rfind(|(key, _)| key.ends_with("virtual_hosted_style_request"));
    flag.is_some_and(|(_, value)| matches!(value.to_lowercase().as_str(), "true" | "1" | "on" | "yes" | "y"))
}

/// A builder with the usual settings, then those of the environment that it knows, then the config's own.
macro_rules! build {
    ($builder:expr, $client:expr, $ambient:expr, $own:expr) => {{
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(3600), ..RetryConfig::default() };
        let mut builder = $builder.with_retry(retry).with_client_options($client).with_http_connector(http::Connector);
        let usual =
            [("timeout", "24h"), ("read_timeout", "120s")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        for (key, value) in usual.into_iter().chain($ambient) {
            if let Ok(key) = key.parse() {
                builder = builder.with_config(key, value);
            }
        }
        for (key, value) in $own {
            let unknown = |_| Error::config(format!("`{key}` is not a setting of this kind of store"));
            builder = builder.with_config(key.parse().map_err(unknown)?, value);
        }
        builder.build().map(|store| Arc::new(store) as Arc<dyn ObjectStore>)
    }};
}

impl StoreOptions {
    /// Reads the store's options from a source's or a destination's map. None for a local path, which must have none.
    pub fn read(node: &Node, path: &str) -> Result<Option<Self>> {
        let mut entries = if node.get("type").is_some() { node.entries()? } else { Entries::new() };
        let own = (!entries.is_empty()).then(Keys::of::<Self>).unwrap_or_default();
        entries.retain(|key, _| own.has(key));
        match (split_url(path), entries.first()) {
            (Some(_), _) => node.with_entries(entries).read().map(Some),
            (None, Some((key, node))) => {
                Err(node.blame(Error::config(format!("`{key}` is only for an object store")).hint("remove it")))
            }
            (None, None) => Ok(None),
        }
    }

    /// Where the files at a path or a store's URL are.
    pub fn location(store: Option<&Self>, base: &Path, path: &str) -> Location {
        match store {
            Some(store) => Location::Objects { url: path.to_owned(), endpoint: store.endpoint.clone() },
            None => Location::Files(base.join(path)),
        }
    }

    /// Whether the config or the environment names a store other than AWS's own.
    pub fn has_s3_endpoint(&self) -> bool {
        let own = self.store_options.clone().into_iter().flatten();
        self.endpoint.is_some() || endpoint::among(&own.chain(from_environment("AWS_")).collect::<Settings>()).is_some()
    }

    fn client(&self) -> Result<ClientOptions> {
        let Some(file) = &self.ca_file else { return Ok(ClientOptions::new()) };
        let pem = std::fs::read(file).map_err(|error| Error::config(format!("cannot read {file}: {error}")))?;
        let authorities = Certificate::from_pem_bundle(&pem)
            .map_err(|_| Error::config(format!("{file} has no certificate in PEM")))?;
        Ok(authorities.into_iter().fold(ClientOptions::new(), ClientOptions::with_root_certificate))
    }

    pub(crate) fn open(&self, url: &str) -> Result<Arc<dyn ObjectStore>> {
        let (cloud, name) = url
            .split_once("://")
            .and_then(|(scheme, name)| Some((cloud_of(scheme)?, name)))
            .filter(|(_, name)| {
                !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._$".contains(letter))
            })
            .ok_or_else(|| {
                Error::config("the URL names no bucket").hint("write it like s3://bucket/folder, with no keys in it")
            })?;
        let has_key = self.access_key_id.is_some() || self.secret_access_key.is_some() || self.session_token.is_some();
        if cloud != Cloud::Amazon && (has_key || self.region.is_some() || self.profile.is_some()) {
            let message = "`region`, `profile` and the access keys are only for S3";
            return Err(Error::config(message).hint("use `store_options`"));
        }
        let mut own: Settings = self.store_options.clone().into_iter().flatten().collect();
        if let Some((key, _)) = own.iter().find(|(key, value)| names_bucket(key) && value != name) {
            return Err(Error::config(format!("`{key}` under `store_options` names another bucket than {url}"))
                .hint("remove it; the URL names the bucket"));
        }
        let endpoint_key = if cloud == Cloud::Google { "base_url" } else { "endpoint" };
        own.extend(self.endpoint.clone().map(|url| (endpoint_key.to_owned(), url)));
        let ambient = match cloud {
            Cloud::Amazon => aws::settings(self, &mut own)?,
            Cloud::Google => applicable(&own, from_environment("GOOGLE_")),
            Cloud::Azure => applicable(&own, from_environment("AZURE_")),
        };
        let ambient = if self.is_complete { Settings::new() } else { ambient };
        let all = [ambient.as_slice(), &own].concat();
        if let Some(address) = endpoint::among(&all) {
            let address = endpoint::parse(address)?;
            own.insert(0, ("allow_http".to_owned(), (address.scheme() == "http").to_string()));
            if cloud == Cloud::Amazon && is_virtual_hosted(&all) {
                own.push((endpoint::OF_S3.to_owned(), endpoint::of_bucket(&address, name)?));
            } else {
                endpoint::check(&address, cloud)?;
            }
        }
        let client = self.client()?;
        let store = match cloud {
            Cloud::Amazon => {
                let mut builder = AmazonS3Builder::new().with_bucket_name(name);
                if let Some(credentials) = aws::credentials(self, &own, &all).filter(|_| !self.is_complete) {
                    builder = builder.with_credentials(credentials);
                }
                build!(builder, client, ambient, own)
            }
            // A service account's file may name an emulator.
            Cloud::Google => {
                let client = client.with_allow_http(true);
                build!(GoogleCloudStorageBuilder::new().with_bucket_name(name), client, ambient, own)
            }
            Cloud::Azure => build!(MicrosoftAzureBuilder::new().with_container_name(name), client, ambient, own),
        };
        store.map_err(|error| Error::config(format!("{url}: {}", errors::summary(&error))).hint("see `store_options`"))
    }
}
