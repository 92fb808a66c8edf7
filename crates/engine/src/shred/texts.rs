//! Many strings in one buffer, which can be cut back and becomes an Arrow array without a copy.

use alluvion_core::{Error, Result};
use arrow_array::StringArray;
use arrow_buffer::{NullBuffer, OffsetBuffer};

#[derive(Debug, Default)]
pub struct Texts {
    bytes: String,
    ends: Vec<usize>,
}

impl Texts {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        self.push_with(|bytes| bytes.push_str(text));
    }

    /// Adds the string that `write` appends.
    #[inline]
    pub fn push_with<T>(&mut self, write: impl FnOnce(&mut String) -> T) -> T {
        let result = write(&mut self.bytes);
        self.ends.push(self.bytes.len());
        result
    }

    #[inline]
    pub fn get(&self, at: usize) -> &str {
        &self.bytes[self.start_of(at)..self.ends[at]]
    }

    #[inline]
    fn start_of(&self, at: usize) -> usize {
        at.checked_sub(1).map_or(0, |previous| self.ends[previous])
    }

    pub fn truncate(&mut self, len: usize) {
        if len < self.len() {
            self.bytes.truncate(self.start_of(len));
            self.ends.truncate(len);
        }
    }

    pub fn into_array(self) -> Result<StringArray> {
        self.into_array_with(None)
    }

    pub fn into_array_with(mut self, nulls: Option<NullBuffer>) -> Result<StringArray> {
        if i32::try_from(self.bytes.len()).is_err() {
            return Err(
                Error::data("a record needs over 2GiB in one column").hint("keep its arrays whole with `nested: json`")
            );
        }
        self.bytes.shrink_to_fit();
        let offsets: Vec<i32> = std::iter::once(0).chain(self.ends.iter().map(|&end| end as i32)).collect();
        Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), self.bytes.into_bytes().into(), nulls)?)
    }
}
