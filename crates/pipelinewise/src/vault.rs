//! Ansible Vault, formats 1.1 and 1.2.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use aes::Aes256;
use alluvion_core::{Error, Result};
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

pub const HEADER_START: &str = "$ANSIBLE_VAULT";
const ROUNDS: u32 = 10_000;
const BLOCK: usize = 16;

pub struct Password(pub Vec<u8>);

struct Keys {
    cipher: Ctr128BE<Aes256>,
    mac: Hmac<Sha256>,
}

pub fn random_bytes() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| Error::system(format!("there are no random numbers: {error}")))?;
    Ok(bytes)
}

impl Password {
    /// As Ansible does, it runs a file that is executable.
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable =
            |cause: String| Error::config(format!("cannot get the vault's password from {}: {cause}", path.display()));
        let content = std::fs::read(path).map_err(|error| unreadable(error.to_string()))?;
        // A file on a shared mount is often executable without being a program.
        let is_program = content.starts_with(b"#!") || content.starts_with(b"\x7fELF");
        let is_executable = path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0);
        let content = if is_program && is_executable {
            let output = Command::new(Path::new(".").join(path))
                .stdin(Stdio::inherit())
                .stderr(Stdio::inherit())
                .output()
                .map_err(|error| unreadable(error.to_string()))?;
            output.status.success().then_some(output.stdout).ok_or_else(|| unreadable(output.status.to_string()))?
        } else {
            content
        };
        let password = content.trim_ascii();
        if password.is_empty() { Err(unreadable("it is empty".to_owned())) } else { Ok(Self(password.to_vec())) }
    }

    fn keys(&self, salt: &[u8]) -> Result<Keys> {
        let mut bytes = [0; 80];
        pbkdf2::pbkdf2_hmac::<Sha256>(&self.0, salt, ROUNDS, &mut bytes);
        let cipher = Ctr128BE::new_from_slices(&bytes[..32], &bytes[64..]).ok();
        let keys = cipher.zip(Hmac::new_from_slice(&bytes[32..64]).ok());
        keys.map(|(cipher, mac)| Keys { cipher, mac }).ok_or_else(|| Error::bug("a vault's key has the wrong length"))
    }

    pub fn seal(&self, plain: &[u8]) -> Result<String> {
        let salt = random_bytes()?;
        let Keys { mut cipher, mac } = self.keys(&salt)?;
        let padding = BLOCK - plain.len() % BLOCK;
        let mut data = [plain, &vec![padding as u8; padding]].concat();
        cipher.apply_keystream(&mut data);
        let fields =
            [hex::encode(salt), hex::encode(mac.chain_update(&data).finalize().into_bytes()), hex::encode(data)];
        let lines: String = fields.join("\n").as_bytes().chunks(40).map(|line| hex::encode(line) + "\n").collect();
        Ok(format!("{HEADER_START};1.1;AES256\n{lines}"))
    }

    pub fn open(&self, sealed: &str) -> Result<Vec<u8>> {
        let damaged = || Error::config("the vault's text is damaged").hint("encrypt the value again");
        let mut words = sealed.split_whitespace();
        let header: Vec<&str> = words.next().unwrap_or_default().split(';').collect();
        if !matches!(header[..], [HEADER_START, "1.1" | "1.2", "AES256", ..]) {
            return Err(Error::config("this is not a vault of format 1.1 or 1.2 with AES256"));
        }
        let body = hex::decode(words.collect::<String>()).map_err(|_| damaged())?;
        let fields =
            body.split(|byte| *byte == b'\n').map(hex::decode).collect::<Result<Vec<_>, _>>().map_err(|_| damaged())?;
        let [salt, tag, mut data] = <[Vec<u8>; 3]>::try_from(fields).map_err(|_| damaged())?;
        let Keys { mut cipher, mac } = self.keys(&salt)?;
        let wrong = |_| Error::config("the password does not open the vault").hint("check the file after --secret");
        mac.chain_update(&data).verify_slice(&tag).map_err(wrong)?;
        cipher.apply_keystream(&mut data);
        let length = data.last().and_then(|padding| data.len().checked_sub((*padding).into())).ok_or_else(damaged)?;
        data.truncate(length);
        Ok(data)
    }
}
