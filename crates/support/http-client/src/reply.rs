//! A response, whose body is read as it arrives.

use std::io::{BufRead, Read};
use std::time::Duration;

use alluvion_core::text::{Decoder, Encoding};
use alluvion_core::{Error, Result, Stop};
use crossbeam_channel::Receiver;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use ureq::http::response::Parts;
use ureq::http::{HeaderMap, StatusCode};
use url::Url;

use crate::transport::receive;

pub struct Reply {
    pub status: u16,
    pub url: Url,
    headers: HeaderMap,
    /// An empty chunk marks the end.
    chunks: Receiver<Result<Vec<u8>>>,
    chunk: Vec<u8>,
    at: usize,
    has_ended: bool,
    /// It overrules the charset that the response declares.
    pub named_encoding: Option<&'static Encoding>,
    /// Set once the body is read as text.
    decoder: Option<Decoder>,
    stop: Stop,
    /// What must not show in a message, should the server repeat it.
    pub(crate) secrets: Vec<String>,
}

impl Reply {
    pub(crate) fn new(head: Parts, url: Url, chunks: Receiver<Result<Vec<u8>>>, stop: Stop) -> Self {
        Self {
            status: head.status.as_u16(),
            url,
            headers: head.headers,
            chunks,
            chunk: Vec::new(),
            at: 0,
            has_ended: false,
            named_encoding: None,
            decoder: None,
            stop,
            secrets: Vec::new(),
        }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    pub fn headers<'r>(&'r self, name: &str) -> impl Iterator<Item = &'r str> + use<'r> {
        self.headers
            .get_all(name)
            .into_iter()
            .filter_map(|value| std::str::from_utf8(value.as_bytes()).ok())
            .map(str::trim)
    }

    pub fn all_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?.trim())))
    }

    /// GitHub's secondary rate limit may be a 403, and is known only by its message.
    pub(crate) fn is_secondary_limit(&mut self) -> bool {
        matches!(self.status, 403 | 429)
            && String::from_utf8_lossy(self.fill_buf().unwrap_or_default()).contains("secondary rate limit")
    }

    /// The response's time by the server's clock, or else by this machine's.
    pub fn time(&self) -> Timestamp {
        self.header("date").and_then(http_date).unwrap_or_else(Timestamp::now)
    }

    /// How long the server asks its client to wait.
    pub(crate) fn asked_wait(&self) -> Option<Duration> {
        let until = |time: Timestamp| Duration::try_from(time.duration_since(self.time())).unwrap_or_default();
        let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
        let retry_after =
            self.header("retry-after").and_then(|text| seconds(text).or_else(|| http_date(text).map(until)));
        retry_after.or_else(|| {
            let prefixes = ["x-ratelimit-", "x-rate-limit-", "ratelimit-"];
            let limit = |part: &str| prefixes.iter().find_map(|prefix| self.header(&format!("{prefix}{part}")));
            // Some give a time, and some the seconds until it.
            let reset: i64 = limit("reset").filter(|_| limit("remaining") == Some("0"))?.parse().ok()?;
            let reset = if reset > 100_000_000_000 { reset / 1000 } else { reset };
            if reset > 1_000_000_000 {
                Timestamp::from_second(reset + 1).ok().map(until)
            } else {
                reset.try_into().ok().map(Duration::from_secs)
            }
        })
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.expect_json()?;
        serde_json::from_reader(&mut *self).map_err(|error| self.unreadable(error))
    }

    fn check_compression(&self) -> Result<()> {
        if let Some(encoding) =
            self.header("content-encoding").filter(|name| !name.eq_ignore_ascii_case("identity") && *name != "gzip")
        {
            return Err(Error::data(format!(
                "the response is compressed with `{encoding}`, although only `gzip` was asked for"
            )));
        }
        Ok(())
    }

    /// Refuses a web page or JSON, and leaves the body as it is. False if that is empty.
    pub fn expect_csv(&mut self) -> Result<bool> {
        self.check_compression()?;
        let body = self.fill_buf()?;
        match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start() {
            [b'<' | b'{', ..] | [b'[', b'{' | b']' | b'\n' | b'\r' | b' ', ..] => {
                Err(Error::data(format!("the response is not CSV: {}", self.excerpt()))
                    .hint("check the URL, and the login; for JSON, set `format: json`"))
            }
            _ => Ok(!body.is_empty()),
        }
    }

    /// Starts decoding the body as text, and fails if it is clearly not JSON.
    pub fn expect_json(&mut self) -> Result<()> {
        self.check_compression()?;
        self.decode_from_here()?;
        match self.fill_buf()?.trim_ascii_start().first() {
            Some(b'{' | b'[') => Ok(()),
            None => Err(Error::transient("the response is empty")),
            Some(_) => Err(Error::data(format!("the response is not JSON: {}", self.excerpt()))
                .hint("check the URL, and the login")),
        }
    }

    pub fn encoding(&self) -> Option<&'static Encoding> {
        let parameters = self.header("content-type").unwrap_or_default().split(';').filter_map(|it| it.split_once('='));
        let mut charsets = parameters.filter(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
        let declared =
            charsets.next().and_then(|(_, label)| Encoding::for_label(label.trim_matches([' ', '"']).as_bytes()));
        self.named_encoding.or(declared)
    }

    fn decode_from_here(&mut self) -> Result<()> {
        self.decoder = Some(Decoder::new(self.encoding()));
        let unread = self.chunk.split_off(self.at);
        self.take_chunk(unread)
    }

    fn take_chunk(&mut self, bytes: Vec<u8>) -> Result<()> {
        (self.chunk, self.at) = (Vec::new(), 0);
        let Some(decoder) = &mut self.decoder else {
            self.chunk = bytes;
            return Ok(());
        };
        let hint = "the server has to name the response's charset in its Content-Type, or send UTF-8";
        decoder
            .decode(&bytes, self.has_ended, &mut self.chunk)
            .map_err(|error| error.within("in the response").hint(hint))
    }

    pub fn unreadable(&self, error: serde_json::Error) -> Error {
        match error.classify() {
            serde_json::error::Category::Io => std::io::Error::from(error).into(),
            serde_json::error::Category::Eof => Error::transient("the response ends inside its JSON"),
            _ => Error::data(self.without_secrets(&format!("the response is not the JSON that was expected: {error}"))),
        }
    }

    /// The error for a status that is no success.
    pub fn refusal(&mut self) -> Error {
        let reason =
            StatusCode::from_u16(self.status).ok().and_then(|code| code.canonical_reason()).unwrap_or_default();
        let excerpt = self.excerpt();
        let message = format!("{} {reason}: {excerpt}", self.status).trim_end_matches([':', ' ']).to_owned();
        match self.status {
            408 | 425 | 429 | 500 | 502..=504 | 520..=529 => Error::transient(message),
            401 | 403 => Error::system(message).hint("check the credentials, and their rights"),
            _ => Error::system(message),
        }
    }

    /// The start of the body on one line; of a web page, its title.
    fn excerpt(&mut self) -> String {
        let start = String::from_utf8_lossy(self.fill_buf().unwrap_or_default()).into_owned();
        let title = start
            .split_once("<title>")
            .and_then(|(_, rest)| rest.split_once("</title>"))
            .map(|(title, _)| format!("a web page, \"{}\"", title.trim()));
        self.without_secrets(title.as_ref().unwrap_or(&start))
    }

    /// Some of the server's text, fit for a message.
    pub fn without_secrets(&self, text: &str) -> String {
        const SHOWN: usize = 300;
        let hide = |text: String, secret: &String| {
            let encoded: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            text.replace(secret, "***").replace(&encoded, "***")
        };
        let hidden = self.secrets.iter().filter(|secret| secret.len() > 3).fold(text.to_owned(), hide);
        let words = hidden.split(|letter: char| letter.is_whitespace() || letter.is_control());
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ").chars().take(SHOWN).collect()
    }
}

fn http_date(text: &str) -> Option<Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}

impl BufRead for Reply {
    fn fill_buf(&mut self) -> std::io::Result<&[u8]> {
        while self.at == self.chunk.len() && !self.has_ended {
            let bytes = receive(&self.chunks, &self.stop, &self.url).map_err(std::io::Error::other)?;
            self.has_ended = bytes.is_empty();
            self.take_chunk(bytes).map_err(std::io::Error::other)?;
        }
        Ok(&self.chunk[self.at..])
    }

    fn consume(&mut self, count: usize) {
        self.at += count;
    }
}

impl Read for Reply {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
