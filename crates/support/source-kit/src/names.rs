//! Finds tables and columns by the names that people write.

use alluvion_core::{Error, Naming, Result};

/// Finds a table by name. The schema may be omitted, and the case may differ, if only one table matches.
pub fn resolve<'t, T>(name: &str, tables: &'t [T], names_of: impl Fn(&T) -> (&str, &str)) -> Result<Option<&'t T>> {
    let full_name = |(schema, own): (&str, &str)| format!("{schema}.{own}");
    type Test<'t> = &'t dyn Fn((&str, &str)) -> bool;
    let tests: [Test<'_>; 3] = [
        &|(schema, own)| name.strip_suffix(own).and_then(|rest| rest.strip_suffix('.')) == Some(schema),
        &|(_, own)| own == name,
        &|(schema, own)| own.eq_ignore_ascii_case(name) || full_name((schema, own)).eq_ignore_ascii_case(name),
    ];
    for test in tests {
        match tables.iter().filter(|table| test(names_of(table))).collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => return Ok(Some(only)),
            several => {
                let names: Vec<String> = several.iter().map(|table| full_name(names_of(table))).collect();
                return Err(Error::config(format!("`{name}` fits several tables"))
                    .hint(format!("use one of: {}", names.join(", "))));
            }
        }
    }
    Ok(None)
}

/// Compares names in snake case, as for a file's header: `order_id` matches "Order ID".
pub fn is_named(column: &str, field: &str) -> bool {
    Naming::Snake.apply(column) == Naming::Snake.apply(field)
}

/// The column index of each field. `key` is the config key that errors point to.
pub fn places(columns: &[impl AsRef<str>], fields: &[String], key: &'static str) -> Result<Vec<usize>> {
    let names = || columns.iter().map(AsRef::as_ref);
    let place = |field: &String| {
        let exact = names().position(|name| name == field);
        exact.or_else(|| names().position(|name| is_named(name, field))).ok_or_else(|| {
            let error = Error::config(format!("`{key}` names `{field}`, which is not a column of the source"));
            error.hint(format!("use one of: {}", names().take(30).collect::<Vec<_>>().join(", "))).at_key(key)
        })
    };
    fields.iter().map(place).collect()
}
