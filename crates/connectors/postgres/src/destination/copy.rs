//! Loads a batch with binary COPY. Values that only Postgres can read from their text pass through a temporary table.

use std::collections::BTreeMap;

use alluvion_core::{Adjustment, Class, Error, Result};
use alluvion_sql::Relation;
use arrow_array::RecordBatch;
use sha2::{Digest, Sha256};

use super::catalog::{Catalog, Target, usual_array};
use super::dialect::relation_name;
use super::encode::{Encoder, Output};
use super::text;
use crate::client::{Client, quote_name};
use crate::types::Kind;

/// The signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: [u8; 2] = (-1_i16).to_be_bytes();
/// The server works on one chunk while the next is encoded.
const CHUNK: usize = 128 << 10;

struct Field<'a> {
    name: &'a str,
    target: &'a Target,
    encoder: Encoder<'a>,
    /// It is sent as text, for the server to convert.
    is_cast: bool,
}

pub fn append(
    client: &mut Client,
    catalog: &mut Catalog,
    relation: &Relation,
    batch: &RecordBatch,
) -> Result<Vec<Adjustment>> {
    let table = relation_name(relation);
    let targets = catalog.targets(client, &table)?;
    let mut fields = Vec::new();
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let name = field.name().as_str();
        let changed = |what: &str| {
            Error::conflict(format!("column {name} of {table} {what}")).hint("if it has just been changed, run again")
        };
        let target = targets.get(name).ok_or_else(|| changed("is missing, or generated"))?;
        let direct = Encoder::new(values, &target.pg);
        let is_cast = direct.is_none();
        let encoder = direct
            .or_else(|| Encoder::for_cast(values))
            .ok_or_else(|| changed(&format!("is {}, which takes no {}", target.full_type, values.data_type())))?;
        fields.push(Field { name, target, encoder, is_cast });
    }
    if fields.iter().any(|field| field.is_cast) {
        copy_and_cast(client, &table, &fields, batch.num_rows())
    } else {
        copy(client, &table, &fields, batch.num_rows())
    }
}

fn copy(client: &mut Client, table: &str, fields: &[Field<'_>], rows: usize) -> Result<Vec<Adjustment>> {
    let width = i16::try_from(fields.len()).map_err(|_| Error::data("the table has too many columns for Postgres"))?;
    let names = list(fields, |field| quote_name(field.name));
    let mut stream = client.copy_in(&format!("COPY {table} ({names}) FROM STDIN (FORMAT binary)"))?;
    let (mut output, mut adjusted) = (Output::default(), BTreeMap::new());
    output.put(HEADER);
    for row in 0..rows {
        output.put(&width.to_be_bytes());
        for (at, field) in fields.iter().enumerate() {
            field.encoder.write(row, &mut output).map_err(|unfit| unfit.in_column(field.name))?;
            while let Some(rule) = output.rules.pop() {
                *adjusted.entry((at, rule)).or_default() += 1;
            }
        }
        if output.bytes.len() >= CHUNK {
            stream.write(&output.bytes)?;
            output.bytes.clear();
        }
    }
    output.put(&TRAILER);
    stream.write(&output.bytes)?;
    check_count(table, stream.finish()?, rows)?;
    let adjustment =
        |((at, rule), count): ((usize, _), _)| Adjustment { column: fields[at].name.to_owned(), count, rule };
    Ok(adjusted.into_iter().map(adjustment).collect())
}

/// Batches of one shape share their temporary table, since each new table would hold locks until the commit.
fn copy_and_cast(client: &mut Client, table: &str, fields: &[Field<'_>], rows: usize) -> Result<Vec<Adjustment>> {
    let definitions = list(fields, |field| {
        format!("{} {}", quote_name(field.name), if field.is_cast { "text" } else { &field.target.full_type })
    });
    let stage = format!("pg_temp.alluvion_text_{}", hex::encode(&Sha256::digest(&definitions)[..8]));
    client.batch(&format!(
        "CREATE TEMPORARY TABLE IF NOT EXISTS {stage} ({definitions}) ON COMMIT DROP; TRUNCATE {stage}"
    ))?;
    let adjusted = copy(client, &stage, fields, rows)?;
    let (names, values) = (list(fields, |field| quote_name(field.name)), list(fields, converted));
    // As with COPY, the source's values go into an identity column too.
    let insert = format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {stage} AS s");
    let inserted = client.execute(&insert, &[]).map_err(|error| {
        let is_bad_value = !client.is_broken() && client.last_sqlstate().is_some_and(|code| code.starts_with("22"));
        let suspects: Vec<&str> = fields.iter().filter(|field| field.is_cast).map(|field| field.name).collect();
        match is_bad_value && error.class == Class::System {
            true => Error::data(error.message)
                .within(format!("column {}", suspects.join(" or ")))
                .hint("declare the field as `type: text`"),
            false => error,
        }
    })?;
    check_count(table, inserted, rows).map(|()| adjusted)
}

/// Text is canonical for one of Alluvion's types, and else Postgres's own. An array may come in either.
fn converted(field: &Field<'_>) -> String {
    let (value, Target { pg, unlimited_type, .. }) = (format!("s.{}", quote_name(field.name)), field.target);
    let cast = |value: &str| format!("CAST({value} AS {unlimited_type})");
    match usual_array(pg) {
        _ if !field.is_cast => value,
        Some(ty) => {
            let is_literal = format!(r"{value} ~ '^(\{{|\[-?\d+:)'");
            format!("CASE WHEN {is_literal} THEN {} ELSE {} END", cast(&value), text::parse(&value, ty))
        }
        None if matches!(pg.kind, Kind::Other | Kind::Array { .. }) => cast(&value),
        None => cast(&text::parse(&value, pg.ty)),
    }
}

fn check_count(table: &str, loaded: u64, rows: usize) -> Result<()> {
    if loaded == rows as u64 {
        return Ok(());
    }
    Err(Error::conflict(format!("{table} took {loaded} of {rows} rows"))
        .hint("a trigger or a rule on the table leaves rows out; remove it"))
}

fn list(fields: &[Field<'_>], item: impl Fn(&Field<'_>) -> String) -> String {
    fields.iter().map(item).collect::<Vec<_>>().join(", ")
}
