//! Why the log cannot carry a table. Each reason follows "because", and ends in its remedy.
//!
//! Some tables must not even be published. Postgres refuses the application's own UPDATE and DELETE on a published
//! table that has no replica identity, or (from 18) has a generated column in it that the publication does not send.

use alluvion_core::{Error, Result, Table};
use alluvion_source_kit::is_named;
use serde::Deserialize;

use super::publication::{self, HAS_GENERATED, Publication};
use super::{OWN_PREFIX, generated, name_of};
use crate::catalog;
use alluvion_postgres_client::Client;

/// All that decides whether a table can be published.
#[derive(Deserialize)]
pub struct Shape {
    server_version: u32,
    pub oid: u32,
    /// The quoted, schema-qualified name.
    pub name: String,
    /// As in `pg_class.relkind`.
    kind: char,
    /// The role owns the table, or published it while it did.
    may_publish: bool,
    /// The tables that this one is a partition of.
    ancestors: Vec<u32>,
    /// The table itself, or its partitions.
    parts: Vec<Part>,
    intervals: Vec<String>,
}

#[derive(Deserialize)]
struct Part {
    name: String,
    is_logged: bool,
    is_full: bool,
    /// The columns of the index that is its replica identity.
    identity: Vec<String>,
    /// The columns of its primary key, if that is deferrable.
    deferrable: Vec<String>,
    generated: Vec<Generated>,
}

#[derive(Deserialize)]
struct Generated {
    name: String,
    is_virtual: bool,
    is_computable: bool,
}

impl Shape {
    /// None for a table that does not exist.
    pub fn read(client: &mut Client, tables: &[&Table]) -> Result<Vec<Option<Self>>> {
        let columns_of_index = "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid \
                                AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) WHERE indrelid = m.oid";
        let sql = format!(
            "SELECT place - 1 AS place, {version} AS server_version, c.oid::bigint, format('%I.%I', n.nspname, c.relname) AS name, \
               c.relkind AS kind, \
               pg_has_role(c.relowner, 'USAGE') OR EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid \
                 WHERE prrelid = c.oid AND starts_with(pubname, '{OWN_PREFIX}') AND pg_has_role(pubowner, 'USAGE')) AS may_publish, \
               ARRAY(SELECT relid::oid::bigint FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) AS ancestors, \
               ARRAY(SELECT attname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
                     WHERE attrelid = c.oid AND t.typoutput = 'interval_out'::regproc) AS intervals, \
               ARRAY(SELECT json_build_object('name', format('%I.%I', s.nspname, m.relname), \
                       'is_logged', m.relpersistence = 'p' AND m.relkind <> 'f', 'is_full', m.relreplident = 'f', \
                       'identity', ARRAY({columns_of_index} AND indimmediate AND indisvalid \
                                         AND CASE m.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END), \
                       'deferrable', ARRAY({columns_of_index} AND indisprimary AND NOT indimmediate), \
                       'generated', ARRAY(SELECT json_build_object('name', g.attname, 'is_virtual', g.attgenerated = 'v', \
                           'is_computable', EXISTS (SELECT FROM pg_attribute a JOIN pg_attrdef d ON adrelid = a.attrelid AND adnum = a.attnum \
                                                    WHERE a.attrelid = c.oid AND a.attname = g.attname AND {is_computable})) \
                         FROM pg_attribute g WHERE g.attrelid = m.oid AND g.attgenerated <> '' AND NOT g.attisdropped)) \
                     FROM pg_class m JOIN pg_namespace s ON s.oid = m.relnamespace \
                     WHERE m.relkind <> 'p' AND m.oid = ANY (ARRAY{family}) ORDER BY m.oid) AS parts \
             FROM json_array_elements($1::json) WITH ORDINALITY AS wanted (name, place) \
             JOIN pg_namespace n ON nspname = (name ->> 0)::name JOIN pg_class c ON relnamespace = n.oid AND relname = (name ->> 1)::name",
            version = client.server_version(),
            is_computable = generated::is_computable(),
            family = catalog::family("c.oid"),
        );
        catalog::record_of_each(client, &sql, &tables.iter().map(|table| name_of(table)).collect::<Vec<_>>())
    }
}

/// Each table's obstacle, if any. A `publication` of None means Alluvion's own. A missing table has no obstacle,
/// because it fails with its own error.
pub fn all(tables: &[&Table], shapes: &[Option<Shape>], publication: Option<&Publication>) -> Vec<Option<String>> {
    let chosen = publication.filter(|publication| !publication.is_own);
    let sends_generated = chosen.and_then(|chosen| chosen.found.as_ref()).is_none_or(|found| found.sends_generated);
    let alone = |(table, shape): (&&Table, &Option<Shape>)| {
        let shape = shape.as_ref()?;
        of_shape(table, shape, sends_generated).or_else(|| of_publication(shape, chosen))
    };
    let mut obstacles: Vec<Option<String>> = tables.iter().zip(shapes).map(alone).collect();
    let carried = shapes.iter().zip(&obstacles).filter(|(_, obstacle)| obstacle.is_none());
    let roots: Vec<&Shape> =
        carried.filter_map(|(shape, _)| shape.as_ref()).filter(|shape| shape.kind == 'p').collect();
    for (shape, obstacle) in shapes.iter().zip(&mut obstacles) {
        let is_above = |root: &&&Shape| shape.as_ref().is_some_and(|shape| shape.ancestors.contains(&root.oid));
        if let Some(root) = roots.iter().find(is_above) {
            *obstacle = Some(format!("the log gives its changes as those of {}; sync one of the two", root.name));
        }
    }
    obstacles
}

/// The shape of each table that the log can carry, and the error of each other one.
pub fn check<'s>(tables: &[&Table], shapes: &'s [Option<Shape>], publication: &Publication) -> Vec<Result<&'s Shape>> {
    let found = tables.iter().zip(shapes).zip(all(tables, shapes, Some(publication)));
    let judged = found.map(|((table, shape), obstacle)| match (shape, obstacle) {
        (None, _) => Err(gone(table)),
        (_, Some(obstacle)) => Err(refusal(table, &obstacle)),
        (Some(shape), None) => Ok(shape),
    });
    judged.collect()
}

pub fn gone(table: &Table) -> Error {
    catalog::no_such_table(&table.source.name).of_source_table(&table.source.name)
}

pub fn refusal(table: &Table, obstacle: &str) -> Error {
    Error::data(format!("the log cannot carry {}, because {obstacle}", table.source.name))
        .hint("until that is fixed, later runs load it in full")
        .of_source_table(&table.source.name)
}

/// `sends_generated` says that the publication sends stored generated columns, if the server can.
pub fn of_shape(table: &Table, shape: &Shape, sends_generated: bool) -> Option<String> {
    if !matches!(shape.kind, 'r' | 'p') {
        let what = if shape.kind == 'f' { "a foreign table" } else { "a view" };
        return Some(format!("{what} has no log; a `cursor` would read only its new rows"));
    }
    if let Some(name) = shape.intervals.iter().find(|name| is_key(table, name) && table.mode.matches_by_key()) {
        return Some(format!(
            "its key column {name} is an interval, whose equal values have many forms; use another `key`"
        ));
    }
    let checks_generated = shape.server_version >= HAS_GENERATED;
    let is_unsent = |column: &&Generated| column.is_virtual || !checks_generated || !sends_generated;
    shape.parts.iter().find_map(|part| {
        let of_generated = |column| of_generated(table, part, column, checks_generated);
        let mut unsent = part.generated.iter().filter(is_unsent);
        unsent.find_map(of_generated).or_else(|| of_part(table, part, checks_generated))
    })
}

fn is_key(table: &Table, column: &str) -> bool {
    table.key.iter().any(|field| is_named(column, field))
}

fn of_part(table: &Table, part: &Part, checks_generated: bool) -> Option<String> {
    let name = &part.name;
    if !part.is_logged {
        return Some(format!("{name} is unlogged or foreign; if it is unlogged, run: ALTER TABLE {name} SET LOGGED;"));
    }
    let is_deferrable = !table.key.is_empty()
        && table.key.len() == part.deferrable.len()
        && part.deferrable.iter().all(|column| is_key(table, column));
    if is_deferrable && table.mode.matches_by_key() {
        return Some(format!(
            "the primary key of {name} is deferrable, so its log can show two rows with one key; use a `key` that is \
             unique at all times"
        ));
    }
    let unsent = table.key.iter().find(|field| !part.identity.iter().any(|column| is_named(column, field)));
    let problem = match unsent {
        _ if part.is_full => return None,
        _ if part.identity.is_empty() => format!("{name} has no replica identity"),
        Some(field) => format!("the log of {name} does not send the key column {field} with a delete"),
        None if table.matches_whole_rows() => format!("the log of {name} does not send the whole row with a delete"),
        None => return None,
    };
    // With a virtual column, the usual remedy would make the application's updates fail.
    Some(match checks_generated && part.generated.iter().any(|column| column.is_virtual) {
        true => format!("{problem}; give it a primary key, and make that its replica identity and the `key`"),
        false => format!("{problem}; give it a primary key, or run: ALTER TABLE {name} REPLICA IDENTITY FULL;"),
    })
}

/// The obstacle, if any, that comes from a generated column which the log does not send.
fn of_generated(table: &Table, part: &Part, column: &Generated, checks_generated: bool) -> Option<String> {
    let (name, column_name) = (&part.name, &column.name);
    if checks_generated && (part.is_full || part.identity.contains(column_name)) {
        let remedy = match column.is_virtual {
            true => "make a primary key its replica identity, or make the column STORED",
            false => "give the publication the option publish_generated_columns = stored",
        };
        return Some(format!(
            "the replica identity of {name} has the generated column {column_name}, so publishing it makes its updates \
             and deletes fail; {remedy}"
        ));
    }
    let is_key = is_key(table, column_name);
    let cannot_look_up = is_key || (table.key.is_empty() && !table.never_needs(column_name));
    if cannot_look_up && !column.is_computable {
        return Some(format!(
            "the log lacks the generated column {column_name}, which Alluvion cannot compute; give {name} a key of other columns"
        ));
    }
    (is_key && !part.is_full).then(|| {
        let remedy = match checks_generated {
            true => "use another `key`".to_owned(),
            false => format!("run: ALTER TABLE {name} REPLICA IDENTITY FULL;"),
        };
        format!("the log of {name} does not send the generated key column {column_name}; {remedy}")
    })
}

fn of_publication(shape: &Shape, chosen: Option<&Publication>) -> Option<String> {
    let (name, options) = (&shape.name, publication::options(shape.server_version));
    let Some(chosen) = chosen else {
        return (!shape.may_publish).then(|| {
            format!(
                "the role cannot publish {name}, which it does not own; add `publication: alluvion` (--publication alluvion) \
                 to the sync, and `alluvion check` will print the statement with which the owner creates it"
            )
        });
    };
    let (found, alter) = (chosen.found.as_ref()?, chosen.alter());
    let add = format!("{alter} ADD TABLE ONLY {name}");
    let (problem, statement) = match found.members.iter().find(|member| member.oid == shape.oid) {
        _ if shape.kind == 'p' && !found.is_via_root => {
            ("sends only the partitions of", format!("{alter} SET {options}"))
        }
        None => ("lacks", add),
        Some(member) if member.is_filtered => ("filters", format!("{alter} DROP TABLE ONLY {name}; {add}")),
        Some(_) => return None,
    };
    Some(format!("the publication {} {problem} {name}; run: {statement};", chosen.name))
}
