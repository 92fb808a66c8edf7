//! The password for one host: the one given, or else the password file's.

use std::io::ErrorKind;
use std::path::Path;

use crate::config::{Config, Host, SOCKET_FOLDERS};

pub struct Password {
    pub secret: Option<Vec<u8>>,
    /// The hint to give if the server rejects this password.
    pub hint: String,
}

impl Password {
    pub fn find(config: &Config, host: &Host) -> Self {
        let missing = |hint| Self { secret: None, hint };
        let advice = "give the password in the URL, in PGPASSWORD or in the password file";
        if let Some(secret) = &config.password {
            let hint = "check the user and the password; in a URL, write % as %25".into();
            return Self { secret: Some(secret.expose().into()), hint };
        }
        let Some(path) = &config.passfile else { return missing(advice.into()) };
        let file = path.display();
        if access(path).is_some_and(|access| access.mode & 0o077 != 0) {
            return missing(format!("{file} was ignored because others have access to it; run: chmod 600 {file}"));
        }
        match std::fs::read(path).map(|content| look_up(&content, config, host)) {
            Ok(Some(secret)) => Self { secret: Some(secret), hint: format!("check the password in {file}") },
            Ok(None) => missing(format!("{advice}; no line of {file} matches")),
            Err(error) if error.kind() == ErrorKind::NotFound => missing(format!("{advice}, {file}")),
            Err(error) => missing(format!("{file} cannot be read: {error}")),
        }
    }
}

fn look_up(content: &[u8], config: &Config, host: &Host) -> Option<Vec<u8>> {
    let (label, port) = (host.label(), host.port.to_string());
    let alias = if SOCKET_FOLDERS.contains(&label.as_str()) { "localhost" } else { &label };
    let wanted: [&[&str]; 4] = [&[&label, alias], &[&port], &[config.dbname()], &[config.user()]];
    let password_of = |line: &[u8]| {
        let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
        for names in wanted {
            let is_wildcard = rest.starts_with(b"*:");
            let (field, after) = split_field(rest);
            rest = after.filter(|_| is_wildcard || names.iter().any(|name| name.as_bytes() == field))?;
        }
        Some(split_field(rest).0)
    };
    let mut lines = content.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
    lines.find_map(password_of).filter(|password| !password.is_empty())
}

/// The first field without its escapes, and what follows its colon.
fn split_field(text: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let (mut field, mut bytes) = (Vec::new(), text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => return (field, Some(bytes.as_slice())),
            b'\\' => field.push(*bytes.next().unwrap_or(byte)),
            _ => field.push(*byte),
        }
    }
    (field, None)
}

pub struct Access {
    pub mode: u32,
    pub is_owned_by_root: bool,
}

#[cfg(unix)]
pub fn access(path: &Path) -> Option<Access> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| Access { mode: file.mode(), is_owned_by_root: file.uid() == 0 })
}

#[cfg(not(unix))]
pub fn access(_: &Path) -> Option<Access> {
    None
}
