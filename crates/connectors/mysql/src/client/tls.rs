//! The relay's TLS: as much of a check of the server's certificate as `ssl_mode` asks for.

use std::fmt::Display;
use std::sync::Arc;

use alluvion_core::{Error, Result};
use alluvion_tls::Verifier;
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::config::{Config, SslMode};

pub fn start(config: &Config) -> Result<ClientConnection> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let checks_name = config.ssl_mode() == SslMode::VerifyIdentity;
    let chain = (config.ssl_mode() >= SslMode::VerifyCa).then(|| {
        let chain = WebPkiServerVerifier::builder_with_provider(roots(config)?.into(), provider.clone());
        chain.build().map_err(unusable("ssl_ca"))
    });
    let chain = chain.transpose()?;
    let verifier = Verifier { chain, checks_name, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(unusable("ssl_mode"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let settings = match config.ssl_cert.as_deref().zip(config.ssl_key.as_deref()) {
        Some((certificate, key)) => {
            let key = content(key)?;
            let key = PrivateKeyDer::from_pem_slice(&key).or_else(|_| PrivateKeyDer::try_from(key));
            builder
                .with_client_auth_cert(certificates("ssl_cert", certificate)?, key.map_err(unusable("ssl_key"))?)
                .map_err(unusable("ssl_cert"))?
        }
        None => builder.with_no_client_auth(),
    };
    let name = ServerName::try_from(config.bare_host().to_owned()).map_err(unusable("host"))?;
    ClientConnection::new(Arc::new(settings), name).map_err(unusable("ssl_mode"))
}

/// The trusted roots: `ssl_ca` alone if set, otherwise the public authorities, as in the client library.
fn roots(config: &Config) -> Result<RootCertStore> {
    let Some(given) = &config.ssl_ca else { return Ok(webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect()) };
    let mut roots = RootCertStore::empty();
    for root in certificates("ssl_ca", given)? {
        roots.add(root).map_err(unusable("ssl_ca"))?;
    }
    Ok(roots)
}

fn unusable<E: Display>(setting: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::config(format!("`{setting}` cannot be used for TLS: {error}"))
}

/// A setting is a path, or the PEM text itself.
pub fn content(given: &str) -> Result<Vec<u8>> {
    if given.contains("-----BEGIN") {
        return Ok(given.into());
    }
    std::fs::read(given).map_err(|error| Error::config(format!("cannot read {given}: {error}")))
}

/// A file without PEM holds one certificate in DER.
fn certificates(setting: &'static str, given: &str) -> Result<Vec<CertificateDer<'static>>> {
    let content = content(given)?;
    let found = CertificateDer::pem_slice_iter(&content).collect::<Result<Vec<_>, _>>().map_err(unusable(setting))?;
    Ok(if found.is_empty() { vec![content.into()] } else { found })
}
