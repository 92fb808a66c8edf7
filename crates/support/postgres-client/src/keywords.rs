//! libpq's keywords with our own `stall_timeout`, and the environment variables that stand in for them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::str::FromStr;

use alluvion_core::{Error, Result};

pub const KEYWORDS: &[&str] = &[
    "host",
    "hostaddr",
    "port",
    "user",
    "password",
    "dbname",
    "passfile",
    "options",
    "application_name",
    "fallback_application_name",
    "client_encoding",
    "connect_timeout",
    "stall_timeout",
    "sslmode",
    "sslrootcert",
    "sslcrl",
    "sslcert",
    "sslkey",
    "sslsni",
    "ssl_min_protocol_version",
    "gssencmode",
    "channel_binding",
    "target_session_attrs",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
];

const VARIABLES: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("gssencmode", "PGGSSENCMODE"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];

/// Ignoring one of these would mean connecting to another server than psql does, or with less protection.
const UNSUPPORTED_VARIABLES: &[&str] = &["PGSERVICE", "PGREQUIREAUTH", "PGREQUIREPEER", "PGREQUIRESSL", "PGSSLCRLDIR"];

/// Looks up a `PG*` variable, or `HOME`.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn process_environment(name: &str) -> Option<String> {
    match name {
        "HOME" => std::env::home_dir()?.into_os_string().into_string().ok(),
        _ => std::env::var(name).ok(),
    }
}

/// What was given, over what the environment says. An empty value counts as none.
pub struct Values {
    /// Each value with the name under which the user set it.
    by_keyword: HashMap<&'static str, (&'static str, String)>,
    home: Option<PathBuf>,
}

impl Values {
    pub fn gather(pairs: &[(String, String)], environment: Environment<'_>) -> Result<Self> {
        let variable = |name| environment(name).filter(|value| !value.is_empty());
        if let Some(name) = UNSUPPORTED_VARIABLES.iter().find(|name| variable(name).is_some()) {
            return Err(Error::config(format!("{name} is set, and Alluvion does not support it"))
                .hint("unset it for this command, and give the connection's settings in its URL"));
        }
        let mut by_keyword = HashMap::new();
        for &(keyword, name) in VARIABLES {
            by_keyword.extend(variable(name).map(|value| (keyword, (name, value))));
        }
        for (name, value) in pairs {
            let Some(&keyword) = KEYWORDS.iter().find(|keyword| *keyword == name) else {
                return Err(Error::config(format!("unknown Postgres connection setting `{name}`"))
                    .hint(format!("the settings are {}", KEYWORDS.join(", "))));
            };
            if value.contains('\0') {
                return Err(Error::config(format!("`{keyword}` contains a zero byte")));
            }
            if !value.is_empty() {
                by_keyword.insert(keyword, (keyword, value.clone()));
            }
        }
        Ok(Self { by_keyword, home: variable("HOME").map(PathBuf::from) })
    }

    pub fn text(&self, keyword: &str) -> Option<&str> {
        self.by_keyword.get(keyword).map(|(_, value)| value.as_str())
    }

    pub fn list(&self, keyword: &str) -> Vec<&str> {
        self.text(keyword).map(|list| list.split(',').map(str::trim).collect()).unwrap_or_default()
    }

    pub fn path(&self, keyword: &str, default_in_home: &str) -> Option<PathBuf> {
        self.text(keyword).map(PathBuf::from).or_else(|| Some(self.home.as_ref()?.join(default_in_home)))
    }

    pub fn number<T: FromStr>(&self, keyword: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.trim().parse().map_err(|_| self.invalid(keyword, "a whole number"));
        self.text(keyword).map(parse).transpose()
    }

    pub fn choice<T: Copy>(&self, keyword: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text(keyword) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => {
                let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
                Err(self.invalid(keyword, &format!("one of {}", names.join(", "))))
            }
        }
    }

    /// The value is not shown: it may be a stray piece of a password.
    pub fn invalid(&self, keyword: &str, expected: &str) -> Error {
        let name = self.by_keyword.get(keyword).map_or(keyword, |&(name, _)| name);
        Error::config(format!("the Postgres setting `{name}` must be {expected}"))
    }
}
