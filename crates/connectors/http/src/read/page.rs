//! One page: requested, tried again, and handed on.

use std::hash::{DefaultHasher, Hash, Hasher};

use alluvion_core::{Class, Error, Result};
use alluvion_http_client::{Reply, Request, Url};
use serde_json::{Map, Value};

use super::walk::{Take, Walk};
use super::{csv, records};
use crate::record::Record;

/// Records are held back until their page is whole, or they have this size.
const HELD_BYTES: usize = 4 << 20;

pub struct Page {
    /// The response has a status that means "no records", or is CSV without even a header.
    pub is_blank: bool,
    pub url: Url,
    pub count: u64,
    /// A hash of its records.
    pub digest: u64,
    pub last: Option<Record>,
    /// The response without its records.
    pub rest: Value,
    pub next_link: Option<String>,
    /// The response's headers, by lower-case name.
    pub headers: Map<String, Value>,
}

impl Page {
    pub fn header(&self, name: &str) -> Option<&Value> {
        self.headers.get(&name.to_lowercase())
    }
}

pub fn fetch(walk: &Walk<'_>, request: &Request, number: u64, take: Take<'_>) -> Result<Page> {
    let endpoint = walk.endpoint;
    let outcome = walk.client.fetch(request, walk.stop, |reply| {
        let mut is_blank = reply.status == 204
            || endpoint.options.empty_on.iter().flatten().any(|status| *status == u64::from(reply.status));
        match reply.status {
            _ if is_blank => {}
            202 => return Err(Error::transient("202 Accepted: the answer is not ready")),
            404 if endpoint.options.parent.is_some() => {
                let hint = "check `path`; if some parents have no such list, set `empty_on: [404]`";
                return Err(reply.refusal().hint(hint));
            }
            _ if !reply.is_success() => return Err(reply.refusal()),
            _ => {}
        }
        let (mut held, mut bytes, mut count) = (Vec::new(), 0, 0);
        let (mut hasher, time) = (DefaultHasher::new(), reply.time());
        let mut has_handed_on = false;
        let mut hold = |record: Record| {
            if bytes > HELD_BYTES {
                (bytes, has_handed_on) = (0, true);
                take(std::mem::take(&mut held), time)?;
            }
            record.identity().hash(&mut hasher);
            (bytes, count) = (bytes + record.json.len(), count + 1);
            held.push(record);
            Ok(())
        };
        reply.named_encoding = endpoint.options.grid.text_encoding()?;
        let rest = match endpoint.format_of(reply) {
            _ if is_blank => Ok(Value::Null),
            format if format.is_csv() => csv::read(walk, request, number, reply, &mut hold).map(|has_body| {
                is_blank = !has_body;
                Value::Null
            }),
            format => records::split(reply, format, &endpoint.options, &mut |json| hold(Record::of_json(json))),
        };
        let rest = match rest {
            // Another try would give some records twice, so the whole read has to start again.
            Err(error) if has_handed_on && error.class == Class::Transient => return Ok(Err(error)),
            rest => rest?,
        };
        let page = Page {
            is_blank,
            url: reply.url.clone(),
            count,
            digest: hasher.finish(),
            last: held.last().cloned(),
            rest,
            next_link: next_link(reply),
            headers: reply.all_headers().map(|(name, value)| (name.to_owned(), value.into())).collect(),
        };
        Ok(Ok::<_, Error>((page, held, time)))
    });
    let (page, held, time) = outcome??;
    take(held, time).map(|()| page)
}

/// Reads `<url>; rel="next last", <url>; rel=prev`. A URL may have commas and semicolons.
fn next_link(reply: &Reply) -> Option<String> {
    let is_next = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, kinds)| {
            name.trim().eq_ignore_ascii_case("rel")
                && kinds.split(['"', '\'', ',', ' ']).any(|kind| kind.eq_ignore_ascii_case("next"))
        })
    };
    let mut links = reply.headers("link").flat_map(|header| header.split('<').filter_map(|link| link.split_once('>')));
    links.find(|(_, parameters)| parameters.split(';').any(is_next)).map(|(url, _)| url.trim().to_owned())
}
