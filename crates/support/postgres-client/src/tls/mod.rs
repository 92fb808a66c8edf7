//! TLS as libpq sets it up: the modes, the files, and what to say when it fails.

mod binding;
mod files;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use alluvion_core::{Code, Error, Result};
use alluvion_tls::Verifier;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{AlertDescription, CertificateError, ClientConfig, ClientConnection};

use crate::config::Host;
use crate::errors::refused;
use crate::keywords::Values;

pub use binding::end_point_hash;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: &[(&str, SslMode)] = &[
    ("disable", SslMode::Disable),
    ("allow", SslMode::Allow),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];

#[derive(Clone)]
pub struct TlsSettings {
    pub mode: SslMode,
    uses_system_roots: bool,
    roots: Option<PathBuf>,
    revocations: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    sends_name: bool,
    needs_tls13: bool,
}

impl TlsSettings {
    pub fn read(values: &Values) -> Result<Self> {
        let uses_system_roots = values.text("sslrootcert") == Some("system");
        let default = if uses_system_roots { SslMode::VerifyFull } else { SslMode::Prefer };
        let mode = values.choice("sslmode", MODES)?.unwrap_or(default);
        // Anyone can get a certificate from a public authority, so only checking the host name proves anything.
        if uses_system_roots && mode != SslMode::VerifyFull {
            return Err(values.invalid("sslmode", "verify-full when sslrootcert is `system`"));
        }
        let versions = [("TLSv1", false), ("TLSv1.1", false), ("TLSv1.2", false), ("TLSv1.3", true)];
        Ok(Self {
            mode,
            uses_system_roots,
            roots: values.path("sslrootcert", ".postgresql/root.crt"),
            revocations: values.path("sslcrl", ".postgresql/root.crl"),
            certificate: values.path("sslcert", ".postgresql/postgresql.crt"),
            key: values.path("sslkey", ".postgresql/postgresql.key"),
            sends_name: values.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
            needs_tls13: values.choice("ssl_min_protocol_version", &versions)?.unwrap_or(false),
        })
    }
}

/// Starts handshakes with one host.
#[derive(Clone)]
pub struct Connector {
    settings: TlsSettings,
    host: Option<String>,
}

impl Connector {
    pub fn new(settings: &TlsSettings, host: &Host) -> Self {
        let name = host.name.clone().or_else(|| host.address.is_none().then(|| host.label()));
        Self { settings: settings.clone(), host: name }
    }

    /// The files are read only now, so that they do not matter with a server that has no TLS.
    pub fn start(&self) -> Result<ClientConnection> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let settings = &self.settings;
        let checks_name = settings.mode == SslMode::VerifyFull;
        let name = self.host.clone().and_then(|host| ServerName::try_from(host).ok());
        if checks_name && name.is_none() {
            return Err(Error::config("sslmode=verify-full needs `host`, to compare with the server's certificate"));
        }
        let verifier = Verifier {
            chain: files::chain_verifier(settings, &provider)?,
            checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let identity = files::identity(settings, &provider)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13, &TLS12][..if settings.needs_tls13 { 1 } else { 2 }])
            .map_err(|error| explain(&error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = settings.sends_name;
        config.resumption = Resumption::disabled();
        ClientConnection::new(Arc::new(config), name.unwrap_or(Ipv4Addr::UNSPECIFIED.into()))
            .map_err(|error| explain(&error))
    }
}

pub fn explain(error: &rustls::Error) -> Error {
    use AlertDescription as Alert;
    let failure = refused(format!("TLS failed: {error}"));
    match error {
        rustls::Error::InvalidCertificate(fault) => refused_certificate(fault),
        rustls::Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateRequired
            | Alert::UnsupportedCertificate,
        ) => failure.hint("the server refused the client certificate; check sslcert against its ssl_ca_file"),
        rustls::Error::AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion)
        | rustls::Error::PeerIncompatible(_) => failure.hint(SUPPORTED),
        _ => failure,
    }
}

fn refused_certificate(fault: &CertificateError) -> Error {
    let failure = |what: &str| refused(format!("the server's certificate {what}"));
    let refusal = failure(&format!("is refused: {fault}"));
    match fault {
        CertificateError::UnknownIssuer => failure("does not lead to a root in sslrootcert")
            .hint("set sslrootcert to a file with the server's root authority, and any intermediate ones"),
        CertificateError::Revoked => failure("has been revoked"),
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => refusal.hint(
            "use one of its subject alternative names as the host (hostaddr can give the address), or sslmode=verify-ca",
        ),
        CertificateError::UnknownRevocationStatus | CertificateError::ExpiredRevocationListContext { .. } => {
            refusal.hint("sslcrl needs a current list from each authority")
        }
        CertificateError::Other(_) => refusal.with_code(Code::UnverifiableCertificate).hint(
            "it must be of X.509 version 3, signed by an authority, and not itself an authority; issue a new one, or \
             use sslmode=require with no root file, which encrypts without verifying",
        ),
        CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. } => refusal,
        _ => refusal.hint(format!("check sslrootcert; {SUPPORTED}")),
    }
}

const SUPPORTED: &str = "Alluvion needs TLS 1.2 or later with ECDHE, keys of RSA (2048 bits or more), P-256, P-384, P-521 or \
                         Ed25519, and signatures with SHA-256 or stronger";
