//! The settings of the source and of its tables, and the three ways to log in to an org.

use std::sync::Arc;
use std::time::Duration;

use alluvion_core::{ByteSize, Error, Result, Secret, Wait};
use alluvion_http_client::{Grant, HttpOptions, OAuth, OAuthOptions, Url, jwt, parse_url};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

const PRODUCTION: &str = "https://login.salesforce.com";
const SANDBOX: &str = "https://test.salesforce.com";

/// The settings of a table whose source is Salesforce.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct SalesforceOptions {
    pub start: Option<String>,
    /// Salesforce: which API reads the object. Default: `auto`.
    pub api: Option<Api>,
    /// Salesforce: whether to load the content of `base64` fields, which takes a request for each record. Default: `true`.
    pub blobs: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// Bulk for over 20,000 records.
    #[default]
    Auto,
    Rest,
    /// REST only for an object that Bulk refuses.
    Bulk,
}

/// The percentages of the org's daily requests at which a run stops.
#[derive(Clone, Copy)]
pub struct Quota {
    pub percent_total: u64,
    pub percent_per_run: u64,
}

/// The settings of a Salesforce source.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct OrgOptions {
    /// The app's consumer key.
    client_id: String,
    /// The app's consumer secret. Without `refresh_token`, the login is by client credentials, which needs `login_url`.
    client_secret: Option<Secret>,
    refresh_token: Option<Secret>,
    /// With `private_key`: the user for a login by JWT.
    username: Option<String>,
    /// A PEM file, or its text.
    pub private_key: Option<String>,
    /// The org's My Domain, such as https://acme.my.salesforce.com. Default: Salesforce's common login.
    login_url: Option<String>,
    /// The JWT's `aud`. Default: `login_url`, else Salesforce's common login.
    audience: Option<String>,
    /// True for a sandbox.
    sandbox: Option<bool>,
    /// Where a rotated refresh token is kept. Default: in ~/.local/state/alluvion.
    pub token_file: Option<String>,
    /// The version of Salesforce's API. Default: 62.0.
    #[schemars(with = "Option<serde_json::Value>")]
    api_version: Option<String>,
    /// Stop once the org has used this percentage of its daily requests. Default: 80.
    quota_percent_total: Option<u64>,
    /// Stop once this run has used this percentage of the org's daily requests. Default: 25.
    quota_percent_per_run: Option<u64>,
}

#[derive(Clone)]
pub struct Login {
    pub url: Url,
    pub oauth: Arc<OAuth>,
    pub version: String,
    pub quota: Quota,
    pub http_options: HttpOptions,
}

impl Login {
    /// Sends no request.
    pub fn new(options: OrgOptions, mut http_options: HttpOptions) -> Result<Self> {
        // Salesforce ends a request itself after ten minutes, and then says why. Bulk's results are never held whole.
        http_options.timeout.get_or_insert(Wait(Duration::from_secs(630)));
        http_options.max_response_size.get_or_insert(ByteSize::mib(64 << 10));
        let OrgOptions {
            client_id, client_secret, refresh_token, username, private_key, login_url, token_file, ..
        } = options;
        let common = if options.sandbox == Some(true) { SANDBOX } else { PRODUCTION };
        let url = parse_url(login_url.as_deref().unwrap_or(common), "login_url")?;
        let assertion: Option<Grant> = match (username, private_key, &refresh_token) {
            (Some(user), Some(key), None) => {
                let (key, app) = (jwt::Key::read(&key, None)?, client_id.clone());
                let audience = options.audience.unwrap_or_else(|| url.origin().ascii_serialization());
                Some(Box::new(move || {
                    let expires = Timestamp::now().as_second() + 170;
                    key.sign(&json!({"iss": app, "sub": user, "aud": audience, "exp": expires}))
                }))
            }
            (None, None, Some(_)) => None,
            (None, None, None) if client_secret.is_some() && login_url.is_some() => None,
            _ => {
                let hint = "give `refresh_token`; or `client_secret` and `login_url`; or `username` and `private_key`";
                return Err(Error::config("the Salesforce source needs one way to log in").hint(hint));
            }
        };
        let token_url = format!("{}/services/oauth2/token", url.as_str().trim_end_matches('/'));
        let oauth =
            OAuthOptions { token_url, client_id, client_secret, refresh_token, token_file, ..Default::default() };
        let oauth = OAuth::new(oauth, assertion, &http_options)?;
        let version = options.api_version.as_deref().unwrap_or("62.0").trim_start_matches('v').trim_end_matches(".0");
        let version = version.parse::<u16>().ok().filter(|version| *version >= 50);
        let version = version.ok_or_else(|| Error::config("`api_version` is not a version from 50.0 on"))?;
        let quota = Quota {
            percent_total: options.quota_percent_total.unwrap_or(80),
            percent_per_run: options.quota_percent_per_run.unwrap_or(25),
        };
        Ok(Self { url, oauth: Arc::new(oauth), version: format!("v{version}.0"), quota, http_options })
    }

    /// See [`alluvion_core::SourceTable::origin`].
    pub fn origin(&self, object: &str) -> String {
        format!("salesforce://{} {object}", self.url.authority())
    }
}
