//! One extract of a collection: all of it, a range, what is new by its cursor, or the copy that a log starts from. There is no snapshot.
//! A read in the order of `_id` still meets each document once, since that never changes.

use alluvion_core::{Change, Error, Extract, Extracted, Output, Position, Result, Table};
use alluvion_source_kit::Reached;
use mongodb::bson::{Bson, Document, RawDocument, doc};

use crate::catalog::Collection;
use crate::cdc;
use crate::client::Server;
use crate::position::{Copy, Progress, Time};
use crate::read::cursor::{Cursor, Plan};
use crate::read::range;
use crate::types::extended::{pack, unpack};
use crate::types::ids::ID;
use crate::types::{Documents, Shape};

pub struct Read<'a> {
    pub server: &'a Server,
    pub table: &'a Table,
    pub shape: Shape,
    /// For an adopted table: the time from which the log continues it, or why it must be copied.
    pub handover: Option<Result<Time, String>>,
}

impl Read<'_> {
    pub fn run(self, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let Self { server, table, shape, handover } = self;
        let mut reached = Progress::read(position)?.reached;
        let start = (table.extract == Extract::Log && output.keeps_position()).then(|| cdc::now(server)).transpose()?;
        let gone = || {
            Error::data(format!("the source has no collection {}", table.source.name))
                .hint("if it is gone for good, take it out of the sync")
        };
        let collection = Collection::of_table(server, &table.source)?.ok_or_else(gone)?;
        let known_ids =
            Progress::read(output.earlier_position())?.in_shape(shape)?.usual_ids.filter(|_| collection.is_plain);
        let usual_ids = known_ids.map_or_else(|| collection.usual_id_kind(server), |known| Ok(Some(known)))?;
        let mut documents = Documents::new(table, "document", shape, usual_ids);
        let (mut query, after) = (Document::new(), reached.after.take().and_then(|mut key| key.pop()));

        if let Some(start) = start {
            let mut copy = Copy { next: start.following(), uuid: collection.uuid.clone() };
            match handover.filter(|_| output.takes_over()) {
                Some(Ok(next)) => (copy.next, query) = (next, doc! {"filter": {ID: {"$in": []}}}),
                Some(Err(reason)) => output.warn(format!("the adopted table is read in full, because {reason}")),
                None => {}
            }
            reached.copy = Some(reached.copy.take().filter(|_| after.is_some()).unwrap_or(copy));
            // Only a merge tolerates changes that are in both the copy and the log. Other modes need an exact snapshot.
            let concern = match table.keeps_each_change() {
                true => doc! {"level": "snapshot", "atClusterTime": start.to_bson()},
                false => doc! {"level": "majority", "afterClusterTime": start.to_bson()},
            };
            query.insert("readConcern", concern);
        }
        let mut plan = None;
        if let Some(range) = &table.range {
            query.insert("filter", range::filter(range, shape, &collection, server)?);
        } else if table.extract == Extract::Incremental && after.is_none() {
            let cursor = Cursor { server, table, collection: &collection, shape };
            let planned = cursor.plan(reached.bookmark.take(), output)?;
            reached.bookmark = Some(planned.bookmark.clone());
            plan = Some(planned);
        }
        let is_whole = !query.contains_key("filter") && plan.as_ref().is_none_or(Plan::is_whole);
        let by_id = doc! {"sort": {ID: 1}, "hint": {ID: 1}};
        let in_steps = is_whole && table.has_unique_key() && output.step_bytes().is_some();
        query.extend(by_id.clone().into_iter().filter(|_| is_whole && collection.is_plain));
        // Unlike a filter, `min` continues into the ids of other types.
        query.extend(after.as_deref().map(unpack).transpose()?.map(|id| ("min".to_owned(), doc! {ID: id}.into())));

        let (packed_id, mut done) = (|document: &RawDocument| pack(Bson::try_from(document.get(ID).ok()??).ok()?), 0);
        let mut load = |query: Document, keeps: &mut dyn FnMut(&RawDocument) -> bool| {
            collection.scan(server, query, |document| {
                done += 1;
                let is_stored = done == 1 && after.is_some() && packed_id(document) == after;
                if !is_stored && keeps(document) {
                    documents.push(document, Change::Upsert, None)?;
                }
                if !documents.is_full() {
                    return output.stop().check();
                }
                output.block(documents.take())?;
                output.progress(done, None);
                let Some(id) = packed_id(document).filter(|_| in_steps) else { return Ok(()) };
                let reached = Reached { after: Some(vec![id]), ..reached.clone() };
                output.checkpoint(&|| Progress::position(reached.clone(), &documents))
            })
        };
        match &mut plan {
            Some(plan) if !plan.is_whole() => {
                plan.load_new(&mut |filter, keeps| load(doc! {"filter": filter}, keeps))?
            }
            plan => load(query, &mut |document| {
                plan.iter_mut().for_each(|plan| plan.note(document));
                true
            })?,
        }
        output.block(documents.take())?;
        if let Some(plan) = plan {
            reached.bookmark = Some(plan.finish(output));
        }
        let lists_keys = !is_whole && table.lists_keys();
        if lists_keys {
            let mut query = doc! {"projection": table.key.iter().map(|field| (shape.path(field).to_owned(), 1.into())).collect::<Document>()};
            query.extend(by_id.into_iter().filter(|_| collection.is_plain));
            collection.scan(server, query, |key| {
                documents.push(key, Change::Present, None)?;
                if documents.is_full() { output.block(documents.take()) } else { Ok(()) }
            })?;
            output.block(documents.take())?;
        }
        Ok(Extracted { position: Some(Progress::position(reached, &documents)), complete: is_whole || lists_keys })
    }
}
