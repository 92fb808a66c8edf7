//! JSON Web Tokens, signed with RSA.

use alluvion_core::{Error, Result};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use pkcs8::{EncryptedPrivateKeyInfoRef, SecretDocument};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub struct Key(RsaKeyPair);

impl Key {
    /// From PEM text, or the path of a file with that.
    pub fn read(given: &str, passphrase: Option<&str>) -> Result<Self> {
        // A key that has lost its first line would pass for a path, so that is not shown.
        let from_file = || {
            std::fs::read_to_string(given)
                .map_err(|error| Error::config(format!("cannot read the file of `private_key`: {error}")))
        };
        let pem = if given.contains("-----BEGIN") { given.replace("\\n", "\n") } else { from_file()? };
        let pair = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
            _ if pem.contains("BEGIN ENCRYPTED PRIVATE KEY") => {
                RsaKeyPair::from_pkcs8(decrypt(&pem, passphrase)?.as_bytes()).ok()
            }
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            _ => None,
        };
        pair.map(Self)
            .ok_or_else(|| Error::config("`private_key` is not an RSA key in PEM").hint("it needs 2048 bits or more"))
    }

    /// The SHA-256 of the public key, in Base64.
    pub fn fingerprint(&self) -> Result<String> {
        let der = self.0.public_key().as_der().map_err(|_| Error::system("the public key cannot be written"))?;
        Ok(STANDARD.encode(Sha256::digest(der.as_ref())))
    }

    pub fn sign(&self, claims: &Value) -> Result<String> {
        let signed = [r#"{"alg":"RS256","typ":"JWT"}"#.to_owned(), claims.to_string()]
            .map(|part| URL_SAFE_NO_PAD.encode(part))
            .join(".");
        let mut signature = vec![0; self.0.public_modulus_len()];
        self.0
            .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| Error::system("the token cannot be signed"))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

fn decrypt(pem: &str, passphrase: Option<&str>) -> Result<SecretDocument> {
    let passphrase =
        passphrase.ok_or_else(|| Error::config("`private_key` is encrypted, and there is no passphrase for it"))?;
    let sealed = SecretDocument::from_pem(pem.trim()).ok();
    let key = sealed
        .and_then(|(_, sealed)| EncryptedPrivateKeyInfoRef::try_from(sealed.as_bytes()).ok()?.decrypt(passphrase).ok());
    key.ok_or_else(|| Error::config("the passphrase does not open `private_key`"))
}
