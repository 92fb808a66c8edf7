//! AWS's order of credentials: the config, the environment, a profile, and last the role of the container or machine.

use std::path::PathBuf;

use alluvion_core::{Error, Result};

use crate::endpoint;
use crate::options::{Settings, StoreOptions, from_environment};

const KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];

/// Adds the config's settings to `own`, and gives those of the profile and the environment.
pub fn settings(options: &StoreOptions, own: &mut Settings) -> Result<Settings> {
    let given = [&options.access_key_id, &options.secret_access_key, &options.session_token, &options.region];
    let names = KEYS.into_iter().chain(["aws_region"]);
    own.extend(names.zip(given).filter_map(|(name, value)| Some((name.to_owned(), value.clone()?))));
    let (mut environment, has) =
        (from_environment("AWS_"), |settings: &Settings, end: &str| settings.iter().any(|(key, _)| key.ends_with(end)));
    let named = options.profile.clone().or_else(|| std::env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty()));
    let mut profile = profile(named.as_deref().unwrap_or("default"));
    // One source's token must not go with another's key.
    let is_other = |(key, _): &(String, String)| !KEYS.contains(&key.as_str());
    if has(own, "access_key_id") || options.profile.is_some() {
        environment.retain(is_other);
    }
    if has(own, "access_key_id") || has(&environment, "access_key_id") {
        profile.retain(is_other);
    }
    let ambient = StoreOptions::beneath(own, [profile, environment].concat());
    let all = [ambient.as_slice(), own].concat();
    if ["access_key_id", "skip_signature"].iter().any(|end| has(&all, end)) {
        return Ok(ambient);
    }
    if let Some(name) = named {
        let hint = "a profile needs `aws_access_key_id`; for SSO or a role, use `aws configure export-credentials --format env`";
        return Err(Error::config(format!("the AWS profile `{name}` is not there, or has no key")).hint(hint));
    }
    let has_role = ["web_identity_token_file", "credentials_relative_uri", "credentials_full_uri", "metadata_endpoint"]
        .iter()
        .any(|end| has(&all, end));
    let is_elsewhere = endpoint::among(&all).is_some_and(|url| !url.contains(".amazonaws.com"));
    let is_forbidden =
        all.iter().any(|(key, value)| key == "aws_ec2_metadata_disabled" && value.eq_ignore_ascii_case("true"));
    // The machine's role is no use at another maker's store, and its key must not be shown to one.
    if !has_role && (is_elsewhere || is_forbidden) {
        let hint = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; for a public bucket, `store_options: {skip_signature: true}`";
        return Err(Error::config("there is no key for the store").hint(hint));
    }
    Ok(ambient)
}

fn profile(name: &str) -> Settings {
    let read = |variable: &str, file: &str| {
        let path = std::env::var_os(variable)
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".aws").join(file)));
        path.and_then(|path| alluvion_core::text::of_settings(&std::fs::read(path).ok()?).ok()).unwrap_or_default()
    };
    [read("AWS_CONFIG_FILE", "config"), read("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
        .iter()
        .flat_map(|file| section(file, name))
        .collect()
}

fn section(file: &str, name: &str) -> Settings {
    let (mut settings, mut is_inside) = (Settings::new(), false);
    for line in file.lines().map(str::trim) {
        if let Some((heading, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = heading.strip_prefix("profile ").unwrap_or(heading).trim() == name;
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_inside) {
            let key = format!("aws_{}", key.trim().to_lowercase().trim_start_matches("aws_"));
            if KEYS.contains(&key.as_str()) || key == "aws_endpoint_url" {
                settings.push((key, value.trim().to_owned()));
            } else if key == "aws_region" {
                settings.push(("aws_default_region".to_owned(), value.trim().to_owned()));
            }
        }
    }
    settings
}
