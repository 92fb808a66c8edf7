//! What reading and writing Postgres's binary form have in common.

/// The start of a binary COPY: the signature, no flags and no extension.
pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// Postgres counts from 2000, and Arrow from 1970.
pub const EPOCH_DAYS: i32 = 10_957;
pub const DAY_MICROS: i64 = 86_400_000_000;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY_MICROS;
