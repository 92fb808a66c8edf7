//! Row ids. This encoding is a stored format, and SQL dialects repeat it to fill the id in for rows already loaded.

use sha2::{Digest, Sha256};

pub type RootId = [u8; 16];

/// An unkeyed child's id grows with its depth; past this length it is hashed, to fit `varchar(255)`.
const LONGEST_PATH_ID: usize = 200;

/// Adds one key value's canonical text to an encoded key. The length keeps (1, 23) apart from (12, 3).
pub fn encode_part(text: &str, encoded: &mut String) {
    encoded.push_str(itoa::Buffer::new().format(text.len()));
    encoded.push(':');
    encoded.push_str(text);
}

pub fn digest(encoded: &str) -> RootId {
    let mut id = RootId::default();
    id.copy_from_slice(&Sha256::digest(encoded)[..size_of::<RootId>()]);
    id
}

pub fn write_root(id: &[u8], out: &mut String) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let digit = |nibble: u8| char::from(DIGITS[usize::from(nibble)]);
    out.extend(id.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

pub fn write_keyed_child(parent: &str, encoded_key: &str, out: &mut String) {
    let mut encoded = String::new();
    encode_part(parent, &mut encoded);
    encoded.push_str(encoded_key);
    write_root(&digest(&encoded), out);
}

pub fn write_unkeyed_child(parent: &str, index: u32, out: &mut String) {
    let mut digits = itoa::Buffer::new();
    let index = digits.format(index);
    if parent.len() > LONGEST_PATH_ID {
        return write_keyed_child(parent, index, out);
    }
    out.push_str(parent);
    out.push('.');
    out.push_str(index);
}

/// Ids for rows that no key names: consecutive numbers from a random start.
#[derive(Debug, Clone, Copy)]
pub struct FreshIds(u128);

impl FreshIds {
    pub fn new() -> Self {
        Self(uuid::Uuid::new_v4().as_u128())
    }

    pub fn nth(self, row: u64) -> RootId {
        self.0.wrapping_add(row.into()).to_be_bytes()
    }
}
