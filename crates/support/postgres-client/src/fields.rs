//! Reads the fields of a server's message, which may be shorter than it should be.

use alluvion_core::Result;

use crate::errors::unexpected;

pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| unexpected("a message that is cut short"))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.bytes(N)?);
        Ok(array)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// Lossy, because errors during start-up come in the server's own encoding.
    pub fn text(&mut self) -> Result<String> {
        let text = self.bytes(self.0.iter().position(|&byte| byte == 0).unwrap_or(usize::MAX))?;
        self.bytes(1)?;
        Ok(String::from_utf8_lossy(text).into_owned())
    }
}
