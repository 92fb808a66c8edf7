//! Reads the parts of an event. Each read gives `None` if the event is cut short.

use std::io::Read;

pub struct Bytes<'b>(pub &'b [u8]);

impl<'b> Bytes<'b> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Option<&'b [u8]> {
        self.0.split_off(..count)
    }

    /// An unsigned little-endian number of up to eight bytes.
    #[inline]
    pub fn little(&mut self, count: usize) -> Option<u64> {
        Some(self.take(count)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    #[inline]
    pub fn big(&mut self, count: usize) -> Option<u64> {
        Some(self.take(count)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// A number whose first byte says how long it is.
    pub fn packed(&mut self) -> Option<usize> {
        let number = match self.little(1)? {
            252 => self.little(2),
            253 => self.little(3),
            254 => self.little(8),
            small => Some(small),
        };
        number?.try_into().ok()
    }

    /// Bytes prefixed by their length, which takes `length_bytes` bytes.
    #[inline]
    pub fn counted(&mut self, length_bytes: usize) -> Option<&'b [u8]> {
        let length = self.little(length_bytes)?;
        self.take(length.try_into().ok()?)
    }

    /// The rest, as MariaDB compresses it: flags with the size of the length, that length, and then zlib.
    pub fn inflate(mut self) -> Option<Vec<u8>> {
        const NO_WRAPPER: u64 = 8;
        let (flags, mut plain) = (self.little(1)?, Vec::new());
        let length = self.big(flags as usize & 7)?;
        let read = match flags & NO_WRAPPER {
            0 => flate2::read::ZlibDecoder::new(self.0).take(length).read_to_end(&mut plain),
            _ => flate2::read::DeflateDecoder::new(self.0).take(length).read_to_end(&mut plain),
        };
        read.is_ok_and(|read| read as u64 == length).then_some(plain)
    }
}
