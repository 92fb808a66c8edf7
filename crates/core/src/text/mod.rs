//! The one way from bytes to text: by the byte-order mark, else the named encoding, else UTF-8. Nothing is guessed, and no
//! character is replaced.

pub mod quoting;
pub mod secrets;
mod words;

pub use words::{count_of, duration, first_of, time, time_between, word, year_sign};

pub use encoding_rs::Encoding;
use encoding_rs::{DecoderResult, UTF_8};

use crate::{Error, Result};

pub struct Decoder(encoding_rs::Decoder);

impl Decoder {
    pub fn new(named: Option<&'static Encoding>) -> Self {
        Self(named.unwrap_or(UTF_8).new_decoder())
    }

    /// Appends the next bytes as UTF-8. After an error, `text` ends where the fault is.
    pub fn decode(&mut self, bytes: &[u8], is_last: bool, text: &mut Vec<u8>) -> Result<()> {
        let start = text.len();
        text.resize(start + self.0.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0), 0);
        let (result, _, written) = self.0.decode_to_utf8_without_replacement(bytes, &mut text[start..], is_last);
        text.truncate(start + written);
        match result {
            DecoderResult::InputEmpty => Ok(()),
            _ => Err(Error::data(format!("the text is not valid {}", self.0.encoding().name()))),
        }
    }
}

/// Decodes a settings file. An error comes with its line number.
pub fn of_settings(bytes: &[u8]) -> Result<String, (usize, Error)> {
    let mut text = Vec::new();
    let decoded = Decoder::new(None).decode(bytes, true, &mut text);
    let text = String::from_utf8(text).unwrap_or_default();
    let (before, message) = match (text.split_once('\0'), decoded) {
        (Some((before, _)), _) => (before, "the text holds a NUL character".to_owned()),
        (None, Err(error)) => (text.as_str(), error.description()),
        (None, Ok(())) => return Ok(text),
    };
    Err((before.split('\n').count(), Error::config(message).hint("save the file as UTF-8")))
}
