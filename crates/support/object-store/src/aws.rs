//! S3's keys and region. The config goes first, and `aws-config` looks everywhere else.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use alluvion_core::{Error, Result, Secret};
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_types::os_shim_internal::{Env, Fs};
use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use tokio::sync::Mutex;

use crate::bucket::runtime;
use crate::endpoint;
use crate::options::{Settings, StoreOptions, applicable, from_environment};

const KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
/// With one of these among `store_options`, the store's own client knows how to sign.
const SIGNING_SETTINGS: [&str; 5] = [
    "access_key_id",
    "web_identity_token_file",
    "credentials_relative_uri",
    "credentials_full_uri",
    "metadata_endpoint",
];
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

/// Adds the config's settings to `own`, and gives those of the profile and the environment, but for their keys.
pub fn settings(options: &StoreOptions, own: &mut Settings) -> Result<Settings> {
    let secrets = [&options.secret_access_key, &options.session_token].map(|one| one.as_ref().map(Secret::expose));
    let given = [options.access_key_id.as_deref(), secrets[0], secrets[1], options.region.as_deref()];
    let names = KEYS.into_iter().chain(["aws_region"]);
    own.extend(names.zip(given).filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))));
    let (files, name) = (Default::default(), options.profile.clone().map(Into::into));
    // Ignore errors here: a broken profile file is reported when a key is needed from it.
    let profile = runtime()?.block_on(aws_config::profile::load(&Fs::real(), &Env::real(), &files, name)).ok();
    let mut ambient: Settings = [("region", "aws_default_region"), ("endpoint_url", "aws_endpoint_url")]
        .iter()
        .filter_map(|&(key, setting)| Some((setting.to_owned(), profile.as_ref()?.get(key)?.to_owned())))
        .collect();
    ambient.extend(from_environment("AWS_").into_iter().filter(|(key, _)| !KEYS.contains(&key.as_str())));
    Ok(applicable(own, ambient))
}

fn last(all: &Settings, end: &str) -> Option<String> {
    all.iter().rfind(|(key, _)| key.ends_with(end)).map(|(_, value)| value.clone())
}

pub fn region(all: &Settings) -> String {
    last(all, "aws_region").or_else(|| last(all, "region")).unwrap_or_else(|| "us-east-1".to_owned())
}

/// None if the config says how to sign. `all` has the config's settings and the ambient ones.
pub fn credentials(options: &StoreOptions, own: &Settings, all: &Settings) -> Option<AwsCredentialProvider> {
    if own.iter().any(|(key, _)| SIGNING_SETTINGS.iter().any(|name| key.ends_with(name))) {
        return None;
    }
    let config = ProviderConfig::default()
        .with_region(Some(Region::new(region(all))))
        .with_behavior_version(Some(BehaviorVersion::latest()));
    let of_profile = ProfileFileCredentialsProvider::builder().configure(&config);
    let mut chain = match &options.profile {
        Some(name) => CredentialsProviderChain::first_try("profile", of_profile.profile_name(name).build()),
        None => CredentialsProviderChain::first_try("environment", EnvironmentVariableCredentialsProvider::new())
            .or_else("profile", of_profile.build()),
    };
    // A named profile rules out falling back on the machine's role.
    let profile = options.profile.clone().or_else(|| last(all, "aws_profile"));
    if profile.is_none() {
        chain = chain
            .or_else("web identity", WebIdentityTokenCredentialsProvider::builder().configure(&config).build())
            .or_else("container", EcsCredentialsProvider::builder().configure(&config).build());
        // The machine's role is no use at another maker's store, and its key must not be shown to one.
        if endpoint::among(all).is_none_or(|url| url.contains(".amazonaws.com")) {
            chain = chain.or_else("machine", ImdsCredentialsProvider::builder().configure(&config).build());
        }
    }
    Some(Arc::new(CachedChain { chain, profile, cached: Mutex::default() }))
}

#[derive(Debug)]
struct CachedChain {
    chain: CredentialsProviderChain,
    profile: Option<String>,
    cached: Mutex<Option<Credentials>>,
}

#[async_trait::async_trait]
impl CredentialProvider for CachedChain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        let is_fresh = |keys: &Credentials| keys.expiry().is_none_or(|end| end > SystemTime::now() + RENEWAL_MARGIN);
        let keys = match cached.take().filter(is_fresh) {
            Some(keys) => keys,
            None => (self.chain.provide_credentials().await)
                .map_err(|error| object_store::Error::Generic { store: "S3", source: self.explain(&error).into() })?,
        };
        let keys = cached.insert(keys);
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}

impl CachedChain {
    fn explain(&self, error: &CredentialsError) -> Error {
        let cause = crate::errors::root_cause(error);
        match (error, &self.profile) {
            (CredentialsError::CredentialsNotLoaded(_), None) => Error::config("there is no key for the store").hint(
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; for a public bucket, `store_options: {skip_signature: true}`",
            ),
            (CredentialsError::CredentialsNotLoaded(_), Some(name)) => {
                Error::config(format!("the AWS profile `{name}` is not there, or has no key"))
            }
            (CredentialsError::InvalidConfiguration(_), name) => {
                Error::config(format!("the AWS profile `{}` cannot be used: {cause}", name.as_deref().unwrap_or("default")))
            }
            (CredentialsError::ProviderTimedOut(_), _) => Error::transient("AWS gave no key in time"),
            _ => Error::system(format!("AWS gave no key: {cause}")).hint("for a profile with SSO, run `aws sso login`"),
        }
    }
}
