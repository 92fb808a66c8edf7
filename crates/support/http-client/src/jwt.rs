//! JSON Web Tokens, signed with RSA.

use alluvion_core::{Error, Result};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{KeyPair, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use pkcs8::{EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef, SecretDocument};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub struct Key {
    pair: RsaKeyPair,
    signing: EncodingKey,
}

impl Key {
    /// From PEM text, or the path of a file with that.
    pub fn read(given: &str, passphrase: Option<&str>) -> Result<Self> {
        // The error omits the path, because a key that has lost its first line would be taken for one.
        let from_file = || {
            std::fs::read_to_string(given)
                .map_err(|error| Error::config(format!("cannot read the file of `private_key`: {error}")))
        };
        let pem = if given.contains("-----BEGIN") { given.replace("\\n", "\n") } else { from_file()? };
        let unwrapped = |der: &[u8]| Some(PrivateKeyInfoRef::try_from(der).ok()?.private_key.as_bytes().to_vec());
        let pkcs1 = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
            _ if pem.contains("BEGIN ENCRYPTED PRIVATE KEY") => unwrapped(decrypt(&pem, passphrase)?.as_bytes()),
            Ok(PrivateKeyDer::Pkcs8(key)) => unwrapped(key.secret_pkcs8_der()),
            Ok(PrivateKeyDer::Pkcs1(key)) => Some(key.secret_pkcs1_der().to_vec()),
            _ => None,
        };
        pkcs1
            .and_then(|der| {
                Some(Self { pair: RsaKeyPair::from_der(&der).ok()?, signing: EncodingKey::from_rsa_der(&der) })
            })
            .ok_or_else(|| Error::config("`private_key` is not an RSA key in PEM").hint("it needs 2048 bits or more"))
    }

    /// The SHA-256 of the public key, in Base64.
    pub fn fingerprint(&self) -> Result<String> {
        let der = self.pair.public_key().as_der().map_err(|_| Error::system("the public key cannot be written"))?;
        Ok(STANDARD.encode(Sha256::digest(der.as_ref())))
    }

    pub fn sign(&self, claims: &Value) -> Result<String> {
        jsonwebtoken::encode(&Header::new(Algorithm::RS256), claims, &self.signing)
            .map_err(|error| Error::system(format!("the token cannot be signed: {error}")))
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
