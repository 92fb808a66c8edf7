//! Any text passes for CSV, so only its header tells a table from a server's message, such as "Rate limit exceeded".

use alluvion_core::{Error, Naming, Result};

use crate::catalog::Endpoint;
use crate::catalog::window::START_FIELD;

const HINT: &str = "this may be an error message from the server, so run it again";

pub struct Header<'h> {
    pub names: &'h [String],
    pub has_rows: bool,
    /// The response's own type says that it is CSV.
    pub is_declared: bool,
}

impl Header<'_> {
    fn has(&self, name: &str) -> bool {
        let name = Naming::Snake.apply(name);
        self.names.iter().any(|own| Naming::Snake.apply(own) == name)
    }

    /// `earlier` is the header of the last response, in this run or an earlier one.
    pub fn check(&self, endpoint: &Endpoint, earlier: &[String]) -> Result<()> {
        let table = &endpoint.table;
        let is_added = |field: &String| {
            field == START_FIELD
                || endpoint.links().any(|link| link == *field)
                || table.added_columns.iter().any(|column| column.name == *field)
        };
        let needed = || table.key.iter().chain(&table.cursor).filter(|field| !is_added(field));
        if let ([line], false) = (self.names, self.has_rows) {
            let is_known = needed().chain(earlier).any(|name| self.has(name));
            if !self.is_declared || (line.contains(' ') && !is_known) {
                let hint = "if it is a header, the response's type has to be text/csv, and `key` has to name it";
                let error = Error::data(format!("the response is one line of text, not a table: {}", self.excerpt()));
                return Err(error.hint(format!("{HINT}; {hint}")));
            }
        }
        if let Some(field) = needed().find(|field| !self.has(field)) {
            let error = Error::data(format!("the response has no column `{field}`: its header is {}", self.excerpt()));
            return Err(error.hint(format!("{HINT}; else check `key`, `cursor` and `delimiter`")));
        }
        // Without a header, columns are named by position, so the first name always matches the earlier responses.
        let is_lone_cell = endpoint.options.grid.header == Some(false) && self.names.len() == 1 && earlier.len() > 1;
        if is_lone_cell || !(earlier.is_empty() || earlier.iter().any(|name| self.has(name))) {
            let error = Error::data(format!("the response lacks the earlier ones' columns: it has {}", self.excerpt()));
            return Err(error.hint(format!("{HINT}; if the columns have changed, run once with --full-refresh")));
        }
        Ok(())
    }

    fn excerpt(&self) -> String {
        format!("`{:.100}`", self.names.join(","))
    }
}
