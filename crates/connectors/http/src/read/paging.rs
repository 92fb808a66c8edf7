//! What a page says of the next one. A list ends when the API says so or a page is empty, never because a page is
//! short.

use alluvion_core::{Error, Result};
use alluvion_http_client::{Url, is_http};
use alluvion_source_kit::fields::{Scalar, count_in, in_value, plain};
use serde_json::Value;

use super::page::Page;
use crate::config::{Paginate, Style};
use crate::record::Record;

pub const CHECK: &str = "check `paginate` against the response";

#[derive(Debug, Clone)]
pub enum Step {
    /// The request as the config has it.
    Plain,
    Url(Url),
    Token(Scalar),
    /// An offset, or a page's number.
    Count(u64),
}

impl Step {
    pub fn url(&self) -> Option<&Url> {
        if let Self::Url(url) = self { Some(url) } else { None }
    }

    pub fn token(&self) -> Option<Scalar> {
        match self {
            Self::Token(token) => Some(token.clone()),
            Self::Count(count) => Some(Scalar { text: count.to_string(), is_string: false }),
            Self::Plain | Self::Url(_) => None,
        }
    }
}

impl Paginate {
    pub fn param(&self) -> &str {
        self.param.as_deref().unwrap_or(match self.style {
            Style::Offset => "offset",
            Style::Page => "page",
            _ => "cursor",
        })
    }

    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(if self.style == Style::NextUrl { "next" } else { "next_cursor" })
    }

    pub fn has_flag(&self) -> bool {
        self.has_more.is_some() || self.is_last.is_some()
    }

    /// Whether the step names a place in the list, so that records are missed or repeated when the list changes.
    pub fn is_positional(&self, step: &Step) -> bool {
        const PLACES: [&str; 7] = ["page", "pagenumber", "offset", "pageoffset", "skip", "start", "startat"];
        let is_place = |name: &str, value: &str| PLACES.contains(&plain(name).as_str()) && value.parse::<u64>().is_ok();
        match step {
            Step::Url(url) => url.query_pairs().any(|(name, value)| is_place(&name, &value)),
            Step::Token(token) => is_place(self.param(), &token.text),
            Step::Count(_) => true,
            Step::Plain => false,
        }
    }

    /// What the response has in the place of the next URL or token.
    pub fn place_in<'p>(&self, page: &'p Page) -> Option<&'p Value> {
        self.header.as_ref().map_or_else(|| in_value(&page.rest, self.path()), |name| page.header(name))
    }

    /// The next URL or token in the response. One that is not text can be sent back only in a body.
    fn given(&self, page: &Page) -> Result<Option<Scalar>> {
        let Some(value) = self.place_in(page) else { return Ok(None) };
        let text = value.to_string();
        match Scalar::of(value) {
            _ if matches!(text.as_str(), "null" | "false" | "\"\"" | "[]" | "{}") => Ok(None),
            // A header can express null only as this text.
            _ if self.header.is_some() && value == "null" => Ok(None),
            None if self.body_field.is_some() => Ok(Some(Scalar { text, is_string: false })),
            None => Err(Error::data(format!("the response has an object or an array at `{}`", self.path()))
                .hint(format!("name the value in it with `path`, like {}.href", self.path()))),
            scalar => Ok(scalar),
        }
    }

    pub fn first_step(&self) -> Step {
        match (self.style, &self.first) {
            (Style::Offset | Style::Page, first) => Step::Count(
                first.as_ref().and_then(|first| first.parse().ok()).unwrap_or((self.style == Style::Page).into()),
            ),
            (_, Some(token)) => Step::Token(Scalar { text: token.clone(), is_string: true }),
            (_, None) => Step::Plain,
        }
    }

    pub fn total_of(&self, page: &Page) -> Option<u64> {
        let in_header = self.total_header.as_ref().and_then(|name| page.header(name));
        count_in(in_header.or_else(|| in_value(&page.rest, self.total.as_ref()?))?)
    }

    pub fn next_step(&self, step: &Step, page: &Page) -> Result<Option<Step>> {
        let has_more = self.has_more(page)?;
        if has_more == Some(false) {
            return Ok(None);
        }
        let url = |link: &str| {
            let url = page.url.join(link).ok().filter(is_http);
            url.map(Step::Url).ok_or_else(|| Error::data("the link to the next page is not a URL"))
        };
        let next = match (self.style, step, &self.last_record) {
            (Style::LinkHeader, ..) => page.next_link.as_deref().map(url).transpose()?,
            (Style::NextUrl, ..) => self.given(page)?.map(|given| url(&given.text)).transpose()?,
            (Style::Cursor, _, None) => self.given(page)?.map(Step::Token),
            (Style::Cursor, _, Some(field)) => {
                let token = |last: &Record| {
                    Scalar::in_record(&last.json, field)
                        .ok_or_else(|| Error::data(format!("a page's last record has no `{field}`")))
                };
                page.last.as_ref().map(token).transpose()?.map(Step::Token)
            }
            (_, Step::Count(_), _) if has_more.is_none() && page.count == 0 => return Ok(None),
            (style, Step::Count(count), _) => {
                Some(Step::Count(count + if style == Style::Page { 1 } else { page.count }))
            }
            _ => None,
        };
        if next.is_none() && has_more.is_some() {
            return Err(Error::data("the response says that there is more, but not where").hint(CHECK));
        }
        Ok(next)
    }

    fn has_more(&self, page: &Page) -> Result<Option<bool>> {
        let Some(path) = self.has_more.as_ref().or(self.is_last.as_ref()) else { return Ok(None) };
        let means_more = self.has_more.is_some();
        match in_value(&page.rest, path).and_then(Scalar::of).as_ref().map(|flag| flag.text.as_str()) {
            Some("true" | "1") => Ok(Some(means_more)),
            Some("false" | "0") => Ok(Some(!means_more)),
            _ => Err(Error::data(format!("the response has neither true nor false at `{path}`")).hint(CHECK)),
        }
    }
}
