//! The parts of an X.509 certificate that libpq and OpenSSL go by. Unlike webpki, this reads version 1 too.

use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::der::{BITS, BOOLEAN, Der, GENERALIZED_TIME, INTEGER, OCTETS, OID, SEQUENCE, SET, UTC_TIME};

const COMMON_NAME: &[u8] = &[0x55, 4, 3];
const SERVER_AUTHENTICATION: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 1];
const NETSCAPE_TYPE: &[u8] = &[0x60, 0x86, 0x48, 1, 0x86, 0xf8, 0x42, 1, 1];

#[derive(Default)]
pub struct Certificate<'a> {
    pub der: &'a [u8],
    pub signed_part: &'a [u8],
    pub signature_algorithm: &'a [u8],
    pub signature: &'a [u8],
    /// The whole SubjectPublicKeyInfo.
    pub public_key: &'a [u8],
    pub is_version_1: bool,
    /// Both as `YYYYMMDDhhmmssZ`, which sorts by time.
    pub not_before: String,
    pub not_after: String,
    pub dns_names: Vec<&'a [u8]>,
    pub addresses: Vec<&'a [u8]>,
    pub is_authority: bool,
    /// How many authorities may stand below this one.
    pub path_length: Option<usize>,
    /// The first eight bits.
    pub key_usage: Option<u8>,
    pub netscape_type: Option<u8>,
    pub is_for_other_purposes: bool,
    pub constrains_names: bool,
    pub has_unknown_demands: bool,
    serial: &'a [u8],
    issuer: &'a [u8],
    subject: &'a [u8],
    key_id: Option<&'a [u8]>,
    issuer_key_id: Option<&'a [u8]>,
    issuer_serial: Option<&'a [u8]>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let mut outer = Der(der).enter(SEQUENCE)?;
        let mut this = Self { der, signed_part: outer.whole(SEQUENCE)?, ..Self::default() };
        this.signature_algorithm = outer.take(SEQUENCE)?;
        this.signature = outer.take(BITS)?.strip_prefix(&[0])?;
        let mut body = Der(this.signed_part).enter(SEQUENCE)?;
        this.is_version_1 = body.take(0xa0).is_none();
        this.serial = body.take(INTEGER)?;
        body.take(SEQUENCE).filter(|&algorithm| algorithm == this.signature_algorithm)?;
        this.issuer = body.take(SEQUENCE)?;
        let mut validity = body.enter(SEQUENCE)?;
        (this.not_before, this.not_after) = (time(&mut validity)?, time(&mut validity)?);
        this.subject = body.take(SEQUENCE)?;
        this.public_key = body.whole(SEQUENCE)?;
        let _unique_ids = (body.take(0x81), body.take(0x82));
        if let Some(mut wrapper) = body.enter(0xa3) {
            let (mut extensions, mut seen) = (wrapper.enter(SEQUENCE)?, Vec::new());
            while !extensions.is_empty() {
                let mut extension = extensions.enter(SEQUENCE)?;
                let id = extension.take(OID).filter(|id| !seen.contains(id))?;
                let is_critical = extension.take(BOOLEAN).is_some_and(|flag| flag != [0]);
                this.read_extension(id, is_critical, extension.enter(OCTETS)?)?;
                seen.push(id);
            }
        }
        (body.is_empty() && outer.is_empty()).then_some(this)
    }

    fn read_extension(&mut self, id: &[u8], is_critical: bool, mut value: Der<'a>) -> Option<()> {
        let first_bits = |mut value: Der<'_>| Some(value.take(BITS)?.get(1).copied().unwrap_or(0));
        match id {
            [0x55, 29, 14] => self.key_id = Some(value.take(OCTETS)?),
            [0x55, 29, 15] => self.key_usage = Some(first_bits(value)?),
            [0x55, 29, 17] => {
                let mut names = value.enter(SEQUENCE)?;
                while !names.is_empty() {
                    match names.any()? {
                        (0x82, name) => self.dns_names.push(name),
                        (0x87, address) => self.addresses.push(address),
                        _ => {}
                    }
                }
            }
            [0x55, 29, 19] => {
                let mut constraints = value.enter(SEQUENCE)?;
                self.is_authority = constraints.take(BOOLEAN).is_some_and(|flag| flag != [0]);
                self.path_length = match constraints.take(INTEGER) {
                    Some(&[length @ ..0x80]) => Some(length.into()),
                    None | Some([..0x80, ..]) => None,
                    Some(_) => return None,
                };
            }
            [0x55, 29, 30] => self.constrains_names = true,
            [0x55, 29, 35] => {
                let mut issuer = value.enter(SEQUENCE)?;
                (self.issuer_key_id, _, self.issuer_serial) = (issuer.take(0x80), issuer.take(0xa1), issuer.take(0x82));
            }
            [0x55, 29, 37] => {
                let mut purposes = value.enter(SEQUENCE)?;
                let mut purposes = std::iter::from_fn(|| purposes.take(OID));
                self.is_for_other_purposes = !purposes.any(|purpose| purpose == SERVER_AUTHENTICATION);
            }
            NETSCAPE_TYPE => self.netscape_type = Some(first_bits(value)?),
            // Distribution points and policies, which libpq does not ask OpenSSL to enforce.
            [0x55, 29, 31 | 32 | 33 | 36 | 54] => {}
            _ => self.has_unknown_demands |= is_critical,
        }
        Some(())
    }

    /// Says nothing about the signature.
    pub fn names_as_issuer(&self, other: &Self) -> bool {
        self.issuer == other.subject
            && self.issuer_key_id.zip(other.key_id).is_none_or(|(wanted, id)| wanted == id)
            && self.issuer_serial.is_none_or(|serial| serial == other.serial)
    }

    pub fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    pub fn common_name(&self) -> Option<&'a [u8]> {
        let mut parts = Der(self.subject);
        loop {
            let mut attributes = parts.enter(SET)?;
            while let Some(mut attribute) = attributes.enter(SEQUENCE) {
                if attribute.take(OID)? == COMMON_NAME {
                    return Some(attribute.any()?.1);
                }
            }
        }
    }
}

fn time(der: &mut Der<'_>) -> Option<String> {
    let (tag, text) = der.any()?;
    let century = match (tag, text.len()) {
        (UTC_TIME, 13) if text < b"50".as_slice() => "20",
        (UTC_TIME, 13) => "19",
        (GENERALIZED_TIME, 15) => "",
        _ => return None,
    };
    text.strip_suffix(b"Z")?.iter().all(u8::is_ascii_digit).then(|| format!("{century}{}", text.escape_ascii()))
}

/// What SCRAM binds to (RFC 5929): the certificate under the hash of its own signature, and at least SHA-256.
pub fn end_point_hash(der: &[u8]) -> Option<Vec<u8>> {
    const RSA_PSS: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 10];
    let mut algorithm = Der(Certificate::parse(der)?.signature_algorithm);
    let mut id = algorithm.take(OID)?;
    if id == RSA_PSS {
        match algorithm.enter(SEQUENCE)?.enter(0xa0) {
            Some(mut hash) => id = hash.enter(SEQUENCE)?.take(OID)?,
            None => return Some(Sha256::digest(der).to_vec()),
        }
    }
    let bits = match id {
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, rsa] => match rsa {
            4 | 5 | 11 => 256,
            12 => 384,
            13 => 512,
            14 => 224,
            _ => return None,
        },
        [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 1] => 256,
        [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, ecdsa @ 1..=4] => [224, 256, 384, 512][usize::from(ecdsa - 1)],
        [0x60, 0x86, 0x48, 1, 0x65, 3, 4, 2, plain @ 1..=4] => [256, 384, 512, 224][usize::from(plain - 1)],
        _ => return None,
    };
    Some(match bits {
        224 => Sha224::digest(der).to_vec(),
        256 => Sha256::digest(der).to_vec(),
        384 => Sha384::digest(der).to_vec(),
        _ => Sha512::digest(der).to_vec(),
    })
}
