//! Reads the authorities, revocation lists and client certificate that the settings name.

use alluvion_tls::public_key;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use alluvion_core::{Error, Result};
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::{SUPPORTED, SslMode, TlsSettings};
use crate::password::access;

/// As in libpq, a root file that exists is used in every mode.
pub fn chain_verifier(
    settings: &TlsSettings,
    provider: &Arc<CryptoProvider>,
) -> Result<Option<Arc<WebPkiServerVerifier>>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match settings.roots.as_deref() {
        _ if settings.uses_system_roots => rustls_native_certs::load_native_certs().certs,
        Some(path) if path.exists() => read_all(path, "sslrootcert")?,
        _ if settings.mode < SslMode::VerifyCa => return Ok(None),
        path => {
            let path = path.unwrap_or(Path::new("~/.postgresql/root.crt")).display();
            return Err(Error::config(format!("the root certificate file {path} does not exist"))
                .hint("set sslrootcert to the file of the server's authority, or to `system` for a public one"));
        }
    });
    let revocations = settings.revocations.as_deref().filter(|path| path.exists());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .with_crls(revocations.map_or(Ok(Vec::new()), |path| read_all(path, "sslcrl"))?)
        .enforce_revocation_expiration();
    verifier.build().map(Some).map_err(|error| {
        Error::config(format!("cannot use sslrootcert and sslcrl: {error}"))
            .hint("a revocation list must be of version 2, with a CRL number")
    })
}

/// As in libpq, there is none if the certificate's file is missing.
pub fn identity(settings: &TlsSettings, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    let Some(path) = settings.certificate.as_deref().filter(|path| path.exists()) else { return Ok(None) };
    let chain: Vec<CertificateDer<'_>> = read_all(path, "sslcert")?;
    let key_path = settings.key.as_deref().ok_or_else(|| Error::config("sslcert needs sslkey"))?;
    if access(key_path).is_some_and(|key| key.mode & if key.is_owned_by_root { 0o037 } else { 0o077 } != 0) {
        let hint = format!("run: chmod 600 {}", key_path.display());
        return Err(unusable(key_path, "sslkey", "others have access to it").hint(hint));
    }
    let content = std::fs::read(key_path).map_err(|error| unusable(key_path, "sslkey", error))?;
    // The parser's own error could quote the key.
    let key = PrivateKeyDer::from_pem_slice(&content).or_else(|_| PrivateKeyDer::try_from(content)).map_err(|_| {
        unusable(key_path, "sslkey", "it holds no key, or an encrypted one").hint("`openssl pkey` decrypts a key")
    })?;
    let key = provider.key_provider.load_private_key(key);
    let key = key.map_err(|error| unusable(key_path, "sslkey", error).hint(SUPPORTED))?;
    // rustls's own comparison would refuse X.509 v1.
    let certified = chain.first().and_then(|first| public_key(first));
    if certified.zip(key.public_key()).is_some_and(|(certified, public)| certified != public) {
        return Err(unusable(key_path, "sslkey", format!("it is not the key of {}", path.display())));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

fn read_all<T: PemObject>(path: &Path, keyword: &str) -> Result<Vec<T>> {
    let content = std::fs::read(path).map_err(|error| unusable(path, keyword, error))?;
    let items = T::pem_slice_iter(&content).collect::<Result<Vec<T>, _>>().ok().filter(|items| !items.is_empty());
    items.ok_or_else(|| unusable(path, keyword, "it is not a PEM file of that kind"))
}

fn unusable(path: &Path, keyword: &str, problem: impl Display) -> Error {
    Error::config(format!("cannot use {} as {keyword}: {problem}", path.display()))
}
