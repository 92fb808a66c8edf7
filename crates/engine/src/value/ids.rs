//! Ids of rows and jobs. A row's id is a stored format. The SQL planner repeats the encoding, to give ids to rows
//! already loaded.

use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::is_plain_whole;

/// For a key that is one whole number: eight zero bytes and that number. For any other key: the start of its hash.
pub type RootId = [u8; 16];

/// With more digits, a number may not fit.
const MOST_DIGITS: usize = 19;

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

/// The id for an encoded key. A whole number is its own id: short and in the source's order, which helps indexes and
/// compression.
pub fn of_key(encoded: &str) -> RootId {
    let is_plain = |text: &&str| text.len() <= MOST_DIGITS && is_plain_whole(text);
    let number =
        encoded.split_once(':').map(|(_, text)| text).filter(is_plain).and_then(|text| text.parse::<u64>().ok());
    number.map_or_else(|| digest(encoded), |number| u128::from(number).to_be_bytes())
}

pub fn write_root(id: RootId, out: &mut String) {
    match u64::try_from(u128::from_be_bytes(id)) {
        Ok(number) => out.push_str(itoa::Buffer::new().format(number)),
        Err(_) => write_hex(id, out),
    }
}

fn write_hex(id: RootId, out: &mut String) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let digit = |nibble: u8| char::from(DIGITS[usize::from(nibble)]);
    out.extend(id.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

pub fn write_keyed_child(parent: &str, encoded_key: &str, out: &mut String) {
    let mut encoded = String::new();
    encode_part(parent, &mut encoded);
    encoded.push_str(encoded_key);
    write_hex(digest(&encoded), out);
}

pub fn write_unkeyed_child(parent: &str, index: u32, out: &mut String) {
    let mut digits = itoa::Buffer::new();
    let index = digits.format(index);
    if parent.len() > LONGEST_PATH_ID {
        return write_keyed_child(parent, index, out);
    }
    out.push_str(parent);
    out.push('#');
    out.push_str(index);
}

/// Ids for rows without a key: consecutive numbers from a random start.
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

/// A job id of twelve characters that sorts by time: milliseconds, then random bits. Every row holds one, and twelve is
/// the longest text that DuckDB stores inline.
pub fn new_job(started_at: Timestamp) -> String {
    const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    const RANDOM_BITS: u32 = 18;
    static LAST: AtomicU64 = AtomicU64::new(0);
    let random = uuid::Uuid::new_v4().as_u64_pair().1 % (1 << RANDOM_BITS);
    LAST.fetch_max(started_at.as_millisecond().unsigned_abs() << RANDOM_BITS | random, Ordering::SeqCst);
    let id = LAST.fetch_add(1, Ordering::SeqCst);
    (0..12).rev().map(|place| char::from(DIGITS[(id >> (5 * place)) as usize % 32])).collect()
}
