//! `{table}` and `{schema}` in a table's `name` and `schema`.

use crate::{Naming, Result, SourceTable, refuse};

const TABLE: &str = "{table}";

/// Whether each table gets a name of its own from this `name`.
pub fn varies_by_table(template: &str) -> bool {
    template.replace("{{", "").contains(TABLE)
}

/// Fills in the placeholders with the source's names, as `naming` spells them. `key` is the config key, for errors.
pub fn fill(key: &'static str, template: &str, source: &SourceTable, naming: Naming) -> Result<String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, from)) = rest.find('{').map(|start| rest.split_at(start)) {
        let (value, after) = if let Some(after) = from.strip_prefix("{{") {
            ("{".to_owned(), after)
        } else if let Some(after) = from.strip_prefix(TABLE) {
            (naming.apply(source.bare_name()), after)
        } else if let Some(after) = from.strip_prefix("{schema}") {
            // An assumed table (one that has not been looked up) has no origin, and may turn out to have a schema.
            let Some(schema) = source.schema.as_deref().or(source.origin.is_empty().then_some("schema")) else {
                return refuse(
                    key,
                    format!("`{key}` has {{schema}}, but {} is not in a schema", source.name),
                    "remove it",
                );
            };
            (naming.apply(schema), after)
        } else if before.ends_with('$') || !from.contains('}') {
            ("{".to_owned(), &from[1..])
        } else {
            let hint = "use {table}, {schema} or a name from `for_each`; write {{ for a plain {";
            return refuse(key, format!("`{key}` has an unknown placeholder"), hint);
        };
        filled.extend([before, &value]);
        rest = after;
    }
    Ok(filled + rest)
}
