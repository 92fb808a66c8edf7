//! A record on its way from a response to the engine.

use std::sync::Arc;

use alluvion_core::{Cells, Rejected};
use alluvion_source_kit::fields::{Scalar, members};

#[derive(Clone)]
pub struct Record {
    /// Keys and cursors are found in this. For a CSV row it is not what is loaded, since JSON would change its types.
    pub json: String,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Json,
    Row {
        rows: Arc<Rows>,
        at: usize,
        added: Vec<(String, Scalar)>,
        /// See [`Record::identity`].
        written: String,
    },
    /// A bad record, and the hint that goes with it.
    Bad(Arc<(Rejected, String)>),
}

/// Some rows of one response.
pub struct Rows {
    /// As in [`alluvion_core::Block::place`].
    pub place: Arc<str>,
    pub cells: Cells,
}

impl Record {
    pub fn of_json(json: String) -> Self {
        Self { json, content: Content::Json }
    }

    /// The JSON by which a repeat of this record is recognized. For a CSV row it has the raw cells, since another
    /// response may change how they are read.
    pub fn identity(&self) -> &str {
        if let Content::Row { written, .. } = &self.content { written } else { &self.json }
    }

    /// Adds these fields before the record's own.
    pub fn with_fields(mut self, fields: &[(String, Scalar)]) -> Self {
        let add_to = |json: &mut String| {
            if let Some(rest) = json.strip_prefix('{').filter(|_| !fields.is_empty()) {
                let comma = if rest.trim_start().starts_with('}') { "" } else { "," };
                *json = format!("{{{}{comma}{rest}", members(fields));
            }
        };
        add_to(&mut self.json);
        if let Content::Row { rows, added, written, .. } = &mut self.content {
            add_to(written);
            added.extend(fields.iter().filter(|(name, _)| !rows.cells.header().contains(name)).cloned());
        }
        self
    }
}
