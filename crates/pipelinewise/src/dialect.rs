//! YAML as PipelineWise reads it: version 1.1, with values from a vault.

use alluvion::yaml::{Dialect, unknown_tag};
use alluvion_core::{Error, Result};
use serde_json::Value;

use crate::vault::Password;

pub struct Yaml11<'p> {
    pub password: Option<&'p Password>,
    /// What the template has read from the environment.
    pub variables: &'p [(String, String)],
    /// What has come out of the vault.
    pub secrets: Vec<String>,
}

pub fn open(sealed: &str, password: Option<&Password>) -> Result<Vec<u8>> {
    password
        .ok_or_else(|| Error::config("this is encrypted").hint("name the vault's password file with --secret"))?
        .open(sealed)
}

impl Dialect for Yaml11<'_> {
    fn allows_repeated_keys(&self) -> bool {
        true
    }

    fn text(&mut self, written: &str, tag: Option<&str>, variables: &mut Vec<(String, String)>) -> Result<String> {
        match tag {
            None => {
                variables.extend(self.variables.iter().filter(|(_, value)| written.contains(value)).cloned());
                Ok(written.to_owned())
            }
            Some("!vault" | "!vault-encrypted") => {
                let secret = String::from_utf8(open(written, self.password)?)
                    .map_err(|_| Error::config("the secret is not UTF-8"))?;
                variables.push(("vault".to_owned(), secret.clone()));
                self.secrets.push(secret.clone());
                Ok(secret)
            }
            Some(other) => Err(unknown_tag(other)),
        }
    }

    fn literal(&self, text: &str) -> Option<Value> {
        match text {
            "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
            "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false.into()),
            _ => number(text),
        }
    }
}

fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let sign = if text.starts_with('-') { -1 } else { 1 };
    // A fraction needs its point, and an exponent its sign.
    if digits.contains('.')
        && digits.split_once(['e', 'E']).is_none_or(|(_, exponent)| exponent.starts_with(['-', '+']))
    {
        let number = digits.parse::<f64>().ok().filter(|number| number.is_finite())?;
        return Some((number * f64::from(sign)).into());
    }
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x', ..] => (16, &digits[2..]),
        [b'0', b'b', ..] => (2, &digits[2..]),
        [b'0', _, ..] => (8, &digits[1..]),
        _ => (10, digits.as_str()),
    };
    let number = i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['-', '+']))?;
    Some((number * i64::from(sign)).into())
}
