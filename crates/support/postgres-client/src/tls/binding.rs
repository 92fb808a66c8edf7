//! Binds a login to the server's certificate.

use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::asn1::ContextSpecific;
use x509_cert::der::oid::db::rfc5912 as oid;
use x509_cert::der::{Decode, SliceReader, TagNumber};
use x509_cert::spki::AlgorithmIdentifierOwned;

/// What SCRAM binds to (RFC 5929): the certificate under the hash of its own signature, and at least SHA-256.
pub fn end_point_hash(der: &[u8]) -> Option<Vec<u8>> {
    let mut algorithm = CertificateInner::<Raw>::from_der(der).ok()?.signature_algorithm().clone();
    if algorithm.oid == oid::ID_RSASSA_PSS {
        // Its first parameter is the hash, which is SHA-1 if it is left out.
        let parameters = algorithm.parameters.take()?;
        let mut reader = SliceReader::new(parameters.value()).ok()?;
        let hash = ContextSpecific::<AlgorithmIdentifierOwned>::decode_explicit(&mut reader, TagNumber(0)).ok()?;
        algorithm.oid = hash.map_or(oid::ID_SHA_256, |hash| hash.value.oid);
    }
    Some(match algorithm.oid {
        oid::ID_SHA_224 | oid::SHA_224_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_224 => Sha224::digest(der).to_vec(),
        oid::ID_SHA_384 | oid::SHA_384_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_384 => Sha384::digest(der).to_vec(),
        oid::ID_SHA_512 | oid::SHA_512_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_512 => Sha512::digest(der).to_vec(),
        oid::ID_SHA_256
        | oid::SHA_256_WITH_RSA_ENCRYPTION
        | oid::ECDSA_WITH_SHA_256
        | oid::SHA_1_WITH_RSA_ENCRYPTION
        | oid::MD_5_WITH_RSA_ENCRYPTION => Sha256::digest(der).to_vec(),
        _ => return None,
    })
}
