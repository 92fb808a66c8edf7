//! Whether a certificate leads to a trusted root.
//!
//! webpki alone will not do. It refuses what Postgres's manual makes (version 1, or a server that is its own
//! authority), and it accepts what OpenSSL refuses (an expired root, a chain that stops short of a root). So every chain
//! passes OpenSSL's rules here, and webpki's too if webpki can read it.

use alluvion_core::{Error, Result};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use webpki::{
    CertRevocationList, EndEntityCert, ExpirationPolicy, KeyUsage, RawPublicKeyEntity, RevocationOptionsBuilder,
};

use super::SUPPORTED;
use super::certificate::Certificate;
use crate::errors::refused;

pub type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

const LONGEST_CHAIN: usize = 8;
/// Bits of key usage: signing, enciphering keys or agreeing on them; and signing certificates.
const FOR_HANDSHAKES: u8 = 0x80 | 0x20 | 0x08;
const FOR_CERTIFICATES: u8 = 0x04;
const NETSCAPE_SERVER: u8 = 0x40;

#[derive(Debug)]
pub struct Trust {
    pub certificates: Vec<CertificateDer<'static>>,
    pub revocations: Vec<CertRevocationList<'static>>,
    /// Where the certificates are from, for errors.
    pub source: String,
}

impl Trust {
    pub fn check(
        &self,
        server: &Certificate<'_>,
        presented: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<()> {
        let time = jiff::Timestamp::from_second(now.as_secs().cast_signed()).map_err(refused)?;
        let time = time.strftime("%Y%m%d%H%M%SZ").to_string();
        let trusted: Vec<_> = self.certificates.iter().filter_map(|der| Certificate::parse(der)).collect();
        let presented: Vec<_> = presented.iter().filter_map(|der| Certificate::parse(der)).collect();
        let chain = find_chain(server, &trusted, &presented, &time).ok_or_else(|| self.untrusted())?;
        for (depth, certificate) in chain.iter().enumerate() {
            if let Some(fault) = fault(certificate, depth, &time) {
                let name = certificate.common_name().unwrap_or_default().escape_ascii();
                return Err(refused(format!("the certificate \"{name}\" {fault}"))
                    .hint("the server, or its authority, needs a new certificate"));
            }
        }
        for (certificate, issuer) in chain.iter().zip(&chain[1..]) {
            let is_named = |algorithm: &&dyn SignatureVerificationAlgorithm| {
                algorithm.signature_alg_id().as_ref() == certificate.signature_algorithm
            };
            let named: Vec<_> = algorithms.iter().copied().filter(is_named).collect();
            if !has_signed(issuer, certificate.signed_part, certificate.signature, &named) {
                let problem = "the signature on the server's certificate is wrong or too weak";
                return Err(refused(problem).hint(format!("check {}; {SUPPORTED}", self.source)));
            }
        }
        self.ask_webpki(server, &chain, now, algorithms)
    }

    /// Name constraints and revocation are left to webpki, so a chain that has them must be one that it can judge.
    fn ask_webpki(
        &self,
        server: &Certificate<'_>,
        chain: &[&Certificate<'_>],
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<()> {
        let is_constrained = chain.iter().skip(1).any(|authority| authority.constrains_names);
        let is_ordinary = !server.is_version_1 && !server.is_authority;
        let ders: Vec<CertificateDer<'_>> = chain.iter().map(|certificate| certificate.der.into()).collect();
        let (leaf, intermediates, root) = match ders.as_slice() {
            [leaf, between @ .., root] if is_ordinary && !(is_constrained && server.dns_names.is_empty()) => {
                (leaf, between, root)
            }
            _ if !is_constrained && self.revocations.is_empty() => return Ok(()),
            _ => {
                return Err(refused("the server's certificate cannot be checked for revocation or name constraints")
                    .hint("that needs a certificate of version 3 with a DNS name, which is not itself an authority"));
            }
        };
        let lists: Vec<_> = self.revocations.iter().collect();
        let revocation = RevocationOptionsBuilder::new(&lists).ok();
        let revocation = revocation.map(|options| options.with_expiration_policy(ExpirationPolicy::Enforce).build());
        let verify = || {
            let (leaf, roots) = (EndEntityCert::try_from(leaf)?, [webpki::anchor_from_trusted_cert(root)?]);
            leaf.verify_for_usage(algorithms, &roots, intermediates, now, KeyUsage::server_auth(), revocation, None)
                .map(drop)
        };
        verify().map_err(|error| match error {
            webpki::Error::CertRevoked => refused("the server's certificate has been revoked"),
            other => refused(format!("the server's certificate is refused: {other}"))
                .hint("check the certificate, and that sslcrl, if used, has a current list from each authority"),
        })
    }

    fn untrusted(&self) -> Error {
        refused(format!("the server's certificate does not lead to a root in {}", self.source))
            .hint("set sslrootcert to a file with the server's root authority, and any intermediate ones")
    }
}

/// From the server up to a trusted certificate that is its own issuer. Trusted issuers go first, then current ones.
fn find_chain<'a>(
    server: &'a Certificate<'a>,
    trusted: &'a [Certificate<'a>],
    presented: &'a [Certificate<'a>],
    time: &str,
) -> Option<Vec<&'a Certificate<'a>>> {
    let (mut chain, mut last, mut has_reached_trust) = (vec![server], server, false);
    while !last.is_self_issued() {
        let issuer_among = |pool: &'a [Certificate<'a>]| {
            pool.iter().filter(|issuer| last.names_as_issuer(issuer)).min_by_key(|issuer| !is_current(issuer, time))
        };
        let trusted_issuer = issuer_among(trusted);
        has_reached_trust |= trusted_issuer.is_some();
        last = if has_reached_trust { trusted_issuer } else { issuer_among(presented) }?;
        chain.push(last);
        if chain.len() > LONGEST_CHAIN {
            return None;
        }
    }
    trusted.iter().any(|root| root.der == last.der).then_some(chain)
}

fn is_current(certificate: &Certificate<'_>, time: &str) -> bool {
    (certificate.not_before.as_str()..certificate.not_after.as_str()).contains(&time)
}

/// The server's own certificate has depth 0.
fn fault(certificate: &Certificate<'_>, depth: usize, time: &str) -> Option<&'static str> {
    let lacks = |bits: Option<u8>, wanted| bits.is_some_and(|bits| bits & wanted == 0);
    let is_authority = certificate.is_authority || (certificate.is_version_1 && certificate.is_self_issued());
    let is_not_for_servers =
        lacks(certificate.key_usage, FOR_HANDSHAKES) || lacks(certificate.netscape_type, NETSCAPE_SERVER);
    if !is_current(certificate, time) {
        Some(if time < certificate.not_before.as_str() { "is not valid yet" } else { "has expired" })
    } else if certificate.has_unknown_demands {
        Some("has an unknown critical extension")
    } else if certificate.is_for_other_purposes || (depth == 0 && is_not_for_servers) {
        Some("is not meant for servers")
    } else if depth > 0 && (!is_authority || lacks(certificate.key_usage, FOR_CERTIFICATES)) {
        Some("may not sign certificates")
    } else if certificate.path_length.is_some_and(|length| depth > length + 1) {
        Some("has more authorities below it than it allows")
    } else {
        None
    }
}

pub fn has_signed(signer: &Certificate<'_>, message: &[u8], signature: &[u8], algorithms: Algorithms<'_>) -> bool {
    RawPublicKeyEntity::try_from(&SubjectPublicKeyInfoDer::from(signer.public_key)).is_ok_and(|key| {
        algorithms.iter().any(|&algorithm| key.verify_signature(algorithm, message, signature).is_ok())
    })
}
