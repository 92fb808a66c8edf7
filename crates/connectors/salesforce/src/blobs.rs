//! The content of `base64` fields, such as an attachment's `Body`. A query gives only a link, and each takes a request.

use std::io::Read;

use alluvion_core::{ByteSize, Error, Output, Rejected, Result, Table};

use crate::object::{Field, IS_DELETED, Row};
use crate::org::{Org, Refusal};
use crate::rest::Query;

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

    /// An object commits only as a whole, so a read that runs out of requests would have spent them for nothing.
    pub fn check_quota(&self, records: u64) -> Result<()> {
        let Some(left) = self.org.requests_left().filter(|left| records > *left) else { return Ok(()) };
        Err(Error::conflict(format!(
            "the {} of {records} records takes a request for each, and this run may make only {left} more",
            self.fields().map(|(_, field)| field.name.as_str()).collect::<Vec<_>>().join(" and ")
        ))
        .hint(format!(
            "{LEAVE_OUT}; or choose a later `start`, or raise `quota_percent_per_run` and `quota_percent_total`"
        )))
    }

    /// Puts the content in place of each link, in hex. None if the record is not to be loaded.
    pub fn fill(&self, mut row: Row, output: &mut dyn Output) -> Result<Option<Row>> {
        let is_set =
            |(field, text): (&&Field, &Option<String>)| field.name == IS_DELETED && text.as_deref() == Some("true");
        // Salesforce does not give out the content of a deleted record, whose row keeps what it has.
        let is_deleted = self.query.fields.iter().zip(&row).any(is_set);
        let most = self.table.limits.max_record_size.0 / 2;
        for (at, field) in self.fields() {
            let Some(link) = row[at].take().filter(|_| !is_deleted && !output.is_preview()) else { continue };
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
                Err(refusal) if refusal.status != 404 => {
                    return Err(Error::from(refusal).within(format!("the {} of {id}", field.name)));
                }
                // It has been deleted since the query, which the next run finds.
                Err(_) if self.is_gone(id)? => return Ok(None),
                Err(Refusal { code, .. }) => (format!("cannot be fetched ({code})"), LEAVE_OUT.to_owned()),
            };
            let (place, reason) = (format!("{} {id}", self.query.object), format!("its {} {reason}", field.name));
            return output.bad_record(Rejected { place, reason, content: None }, Some(&hint)).map(|()| None);
        }
        Ok(Some(row))
    }

    fn fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.query.fields.iter().copied().enumerate().filter(|(_, field)| field.is_blob())
    }

    fn download(&self, link: &str, most: u64) -> Result<Result<Vec<u8>, Refusal>> {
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
