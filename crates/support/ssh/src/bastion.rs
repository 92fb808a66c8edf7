//! The key `ssh`: the machine through which a server is reached.

use std::fmt;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use alluvion_core::{Content, Error, Keys, Node, Result, locked, read_path};
use serde_json::json;

use crate::tunnel::{Forward, Target, Tunnel};

const FORM: &str = "write user@host, user@host:port, or a host of your SSH config";

/// Its clones share one tunnel.
#[derive(Clone, Default)]
pub struct Bastion {
    pub(crate) user: Option<String>,
    pub(crate) host: String,
    pub(crate) port: Option<NonZeroU16>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) known_hosts: Option<PathBuf>,
    tunnel: Arc<Mutex<Weak<Tunnel>>>,
}

impl Bastion {
    /// The keys that this adds to a server's config.
    pub fn keys() -> Keys {
        let text = |description: &str| json!({"description": description, "type": "string"});
        let schema = json!({
            "description": "The bastion through which the server is reached: user@host, user@host:port, or a host of your SSH config.",
            "type": ["string", "object", "null"],
            "properties": {
                "host": text("user@host, or a host of your SSH config."),
                "port": {"description": "The bastion's SSH port. Default: that of your SSH config, or 22.", "type": ["string", "integer"]},
                "key_file": text("The private key to log in with. Default: your agent's keys, and those of your SSH config."),
                "known_hosts": text("The file that has the bastion's host key. Default: those that ssh uses."),
            },
            "required": ["host"],
            "additionalProperties": false,
        });
        Keys::default().with("ssh", schema)
    }

    /// Reads the `ssh` of a server's map. Relative paths start from `base`.
    pub fn of_server(server: &Node, base: &Path) -> Result<Option<Self>> {
        server.get("ssh").filter(|node| !node.is_null()).map(|node| Self::read(node, base)).transpose()
    }

    fn read(node: &Node, base: &Path) -> Result<Self> {
        if !matches!(node.content, Content::Map(_)) {
            return Self::parse(node.text()?).map_err(|error| node.blame(error));
        }
        node.entries_among(&["host", "port", "key_file", "known_hosts"])?;
        let get = |key| node.get(key).filter(|value| !value.is_null());
        let host = get("host").ok_or_else(|| node.blame(Error::config("`ssh` has no `host`").hint(FORM)))?;
        let mut bastion = Self::parse(host.text()?).map_err(|error| host.blame(error))?;
        if let Some(port) = get("port")
            && bastion.port.replace(parse_port(port.text()?).map_err(|error| port.blame(error))?).is_some()
        {
            return Err(port.blame(Error::config("the bastion's port is given twice").hint("take it out of `host`")));
        }
        let file = |key| get(key).map(|path| Ok::<_, Error>(base.join(read_path(path, key, "file", |_| false)?)));
        Ok(Self { key_file: file("key_file").transpose()?, known_hosts: file("known_hosts").transpose()?, ..bastion })
    }

    /// An SSH config can put the user and the host into a shell command, so only plain names pass.
    fn parse(text: &str) -> Result<Self> {
        let (user, address) = text.rsplit_once('@').map_or((None, text), |(user, address)| (Some(user), address));
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
            _ => (address, None),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        if !is_host(host) || user.is_some_and(|user| !is_plain(user, "._-@+")) {
            return Err(Error::config("this is not the address of a bastion").hint(FORM));
        }
        let (user, port) = (user.map(str::to_owned), port.map(parse_port).transpose()?);
        Ok(Self { user, host: host.to_owned(), port, ..Self::default() })
    }

    /// Opens the tunnel, unless it is open. `check` is called during each wait, and ends it with an error.
    pub fn forward(&self, target: &Target, check: &dyn Fn() -> Result<()>) -> Result<Forward> {
        self.tunnel(check)?.forward(target, check)
    }

    pub(crate) fn tunnel(&self, check: &dyn Fn() -> Result<()>) -> Result<Arc<Tunnel>> {
        let tunnel = {
            let mut shared = locked(&self.tunnel);
            let running = shared.upgrade().filter(|tunnel| tunnel.is_running());
            let tunnel = running.map_or_else(|| Tunnel::start(self).map(Arc::new), Ok)?;
            *shared = Arc::downgrade(&tunnel);
            tunnel
        };
        tunnel.wait_for_login(check).map(|()| tunnel)
    }

    /// An address as it is shown and stored. It includes the bastion, since the same address behind another one is a
    /// different server.
    pub fn qualify(bastion: Option<&Self>, address: impl fmt::Display) -> String {
        bastion.map_or_else(|| address.to_string(), |bastion| format!("{address}?ssh={bastion}"))
    }
}

/// Omits the user, which does not affect which server is meant.
impl fmt::Display for Bastion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port.filter(|port| port.get() != 22) {
            Some(port) => Target::Tcp(self.host.clone(), port.get()).fmt(f),
            None => f.write_str(&self.host),
        }
    }
}

fn parse_port(text: &str) -> Result<NonZeroU16> {
    text.parse().map_err(|_| Error::config("the bastion's port is not a number from 1 to 65535").hint(FORM))
}

pub fn is_host(text: &str) -> bool {
    is_plain(text, "._-+") || text.parse::<Ipv6Addr>().is_ok()
}

/// Whether it has only letters, digits and this punctuation, and cannot be taken for an option.
pub fn is_plain(text: &str, punctuation: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || punctuation.contains(letter);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_host_and_may_have_a_user_and_a_port() {
        for (text, user, shown) in [
            ("bastion", None, "bastion"),
            ("etl@bastion:22", Some("etl"), "bastion"),
            ("ann@corp.example@10.0.0.1:2222", Some("ann@corp.example"), "10.0.0.1:2222"),
            ("etl@[::1]:2222", Some("etl"), "[::1]:2222"),
            ("::1", None, "::1"),
        ] {
            let bastion = Bastion::parse(text).unwrap();
            assert_eq!((bastion.user.as_deref(), bastion.to_string().as_str()), (user, shown));
        }
        for text in ["", "@host", "etl@", "-v", "etl@-v", "-l@host", "a b", "$(id)@host", "etl:secret@host", "host:0"] {
            assert!(Bastion::parse(text).is_err(), "{text}");
        }
    }
}
