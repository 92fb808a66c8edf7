//! Tells rustls whether to accept a server.

use std::sync::Arc;

use alluvion_core::Error;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, OtherError, SignatureScheme};

use super::certificate::Certificate;
use super::chain::{Trust, has_signed};
use super::{SUPPORTED, names};
use crate::errors::refused;

/// Even with nothing else to check, the server must hold its certificate's key: channel binding rests on that.
#[derive(Debug)]
pub struct Verifier {
    pub trust: Option<Trust>,
    /// The name that the certificate must bear.
    pub host: Option<String>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let server = parse(server)?;
        if let Some(trust) = &self.trust {
            trust.check(&server, intermediates, now, self.algorithms.all).map_err(wrap)?;
        }
        if let Some(host) = &self.host {
            names::check(&server, host).map_err(wrap)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let (server, mut schemes) = (parse(server)?, self.algorithms.mapping.iter());
        let algorithms = schemes.find(|(scheme, _)| *scheme == signed.scheme).map(|&(_, algorithms)| algorithms);
        let is_valid = has_signed(&server, message, signed.signature(), algorithms.unwrap_or_default());
        is_valid.then(HandshakeSignatureValid::assertion).ok_or_else(unproven)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(server)?.public_key.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms).map_err(|_| unproven())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(der: &[u8]) -> Result<Certificate<'_>, rustls::Error> {
    Certificate::parse(der).ok_or_else(|| wrap(refused("the server's certificate is malformed")))
}

fn unproven() -> rustls::Error {
    wrap(refused("the server's TLS signature is wrong or too weak").hint(SUPPORTED))
}

fn wrap(error: Error) -> rustls::Error {
    CertificateError::Other(OtherError(Arc::new(error))).into()
}
