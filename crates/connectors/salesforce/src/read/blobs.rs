//! The content of `base64` fields, such as an attachment's `Body`. A query gives only a link, and each takes a request.

use std::io::Read;

use alluvion_core::{ByteSize, Error, Output, Rejected, Result, Table};

use super::rest::Query;
use crate::catalog::{Field, IS_DELETED, Row};
use crate::client::{Answer, Org, Refusal};

const LEAVE_OUT: &str = "`blobs: false` loads the object without that content";

pub struct Blobs<'b> {
    org: &'b Org,
    table: &'b Table,
    query: &'b Query<'b>,
}

impl<'b> Blobs<'b> {
    /// None if the query has no such field.
    pub fn of(org: &'b Org, table: &'b Table, query: &'b Query<'b>) -> Option<Self> {
        query.fields.iter().any(|field| field.is_blob()).then_some(Self { org, table, query })
    }

    /// An object commits only as a whole, so a read that runs out of requests would have spent them for nothing. So
    /// this is called for every row before any content is fetched, and adds its requests to `needed`.
    pub fn reserve(&self, row: &Row, needed: &mut u64) -> Result<()> {
        *needed += self.links(row).count() as u64;
        let Some(left) = self.org.requests_left().filter(|left| *needed > *left) else { return Ok(()) };
        let fields: Vec<&str> = self.fields().map(|(_, field)| field.name.as_str()).collect();
        Err(Error::conflict(format!(
            "the {} of each record takes a request, and there are more records than the {left} requests that this run may still make",
            fields.join(" and ")
        ))
        .hint(format!("{LEAVE_OUT}; or choose a later `start`, raise `quota_percent_per_run`, or wait until the org has used less")))
    }

    /// Puts the content in place of each link, in hex. None if the record is not to be loaded.
    pub fn fill(&self, mut row: Row, output: &mut dyn Output) -> Result<Option<Row>> {
        let most = self.table.limits.max_record_size.0 / 2;
        let links: Vec<_> = self.links(&row).filter(|_| !output.is_preview()).collect();
        self.fields().for_each(|(at, _)| row[at] = None);
        for (at, field, link) in links {
            let id = row[0].as_deref().unwrap_or_default();
            let (reason, hint) = match self.download(&link, most + 1)? {
                Ok(content) if content.len() as u64 <= most => {
                    row[at] = Some(hex::encode(content));
                    continue;
                }
                Ok(_) => (
                    format!("has over {}, which is half of `max_record_size`", ByteSize(most)),
                    format!("raise `max_record_size`; {LEAVE_OUT}"),
                ),
                // The record was deleted after the query. The next job finds that delete.
                Err(refusal) if refusal.status == 404 && self.is_gone(id)? => return Ok(None),
                Err(Refusal { code, status, .. }) if status == 404 || code.starts_with("INSUFFICIENT_ACCESS") => {
                    (format!("cannot be fetched ({code})"), LEAVE_OUT.to_owned())
                }
                Err(refusal) => return Err(Error::from(refusal).within(format!("the {} of {id}", field.name))),
            };
            let (place, reason) = (format!("{} {id}", self.query.object), format!("its {} {reason}", field.name));
            return output.bad_record(Rejected { place, reason, content: None }, Some(&hint)).map(|()| None);
        }
        Ok(Some(row))
    }

    fn fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.query.fields.iter().copied().enumerate().filter(|(_, field)| field.is_blob())
    }

    /// Salesforce does not give out the content of a deleted record, whose row keeps what it has.
    fn links<'r>(&'r self, row: &Row) -> impl Iterator<Item = (usize, &'r Field, String)> {
        let is_set =
            |(field, text): (&&Field, &Option<String>)| field.name == IS_DELETED && text.as_deref() == Some("true");
        let is_deleted = self.query.fields.iter().zip(row).any(is_set);
        self.fields().filter(move |_| !is_deleted).filter_map(|(at, field)| Some((at, field, row[at].clone()?)))
    }

    fn download(&self, link: &str, most: u64) -> Answer<Vec<u8>> {
        let mut request = self.org.request(link, &[]);
        request.set_header("Accept", "*/*".to_owned());
        self.org.ask(&request, |reply| {
            let mut content = Vec::new();
            reply.take(most).read_to_end(&mut content)?;
            Ok(content)
        })
    }

    fn is_gone(&self, id: &str) -> Result<bool> {
        let request = self.org.request(&format!("sobjects/{}/{id}", self.query.object), &[("fields", "Id")]);
        Ok(self.org.ask(&request, |_| Ok(()))?.is_err_and(|refusal| refusal.status == 404))
    }
}
