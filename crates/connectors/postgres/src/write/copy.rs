//! Loads batches with binary COPY. Values that only Postgres can read from their text pass through a temporary table.

use std::collections::{BTreeMap, HashMap};

use alluvion_core::{Adjustment, Batches, Error, Result};
use arrow_array::RecordBatch;
use sha2::{Digest, Sha256};

use super::catalog::{Target, usual_array};
use super::encode::{Encoder, Output};
use super::text;
use crate::types::Kind;
use crate::types::binary::COPY_HEADER;
use alluvion_postgres_client::{Client, CopyIn, quote_name};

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

/// One COPY on its way, which may take several batches.
struct Copy<'c> {
    stream: CopyIn<'c>,
    output: Output,
    rows: usize,
    adjusted: Vec<Adjustment>,
}

/// The rows of a table that `is_new` in this transaction are written frozen, which spares later readers a rewrite.
pub fn append(
    client: &mut Client,
    table: &str,
    targets: &HashMap<String, Target>,
    batches: Batches<'_>,
    is_new: bool,
) -> Result<Vec<Adjustment>> {
    let (mut batches, mut adjusted) = (batches.stream, Vec::new());
    let mut next = batches.next().transpose()?;
    while let Some(first) = next {
        let fields = fields_of(&first, targets, table)?;
        if fields.iter().any(|field| field.is_cast) {
            adjusted.extend(copy_and_cast(client, table, &fields, first.num_rows())?);
            next = batches.next().transpose()?;
            continue;
        }
        let mut copy = Copy::start(client, table, &fields, is_new)?;
        copy.add(&fields, first.num_rows())?;
        next = loop {
            match batches.next().transpose()? {
                Some(batch) if batch.schema() == first.schema() => {
                    copy.add(&fields_of(&batch, targets, table)?, batch.num_rows())?;
                }
                other => break other,
            }
        };
        adjusted.extend(copy.finish(table)?);
    }
    Ok(adjusted)
}

fn fields_of<'a>(batch: &'a RecordBatch, targets: &'a HashMap<String, Target>, table: &str) -> Result<Vec<Field<'a>>> {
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
    Ok(fields)
}

impl<'c> Copy<'c> {
    fn start(client: &'c mut Client, table: &str, fields: &[Field<'_>], freezes: bool) -> Result<Self> {
        let (names, freeze) = (list(fields, |field| quote_name(field.name)), if freezes { ", FREEZE" } else { "" });
        let stream = client.copy_in(&format!("COPY {table} ({names}) FROM STDIN (FORMAT binary{freeze})"))?;
        let mut output = Output::default();
        output.put(COPY_HEADER);
        Ok(Self { stream, output, rows: 0, adjusted: Vec::new() })
    }

    fn add(&mut self, fields: &[Field<'_>], rows: usize) -> Result<()> {
        let width =
            i16::try_from(fields.len()).map_err(|_| Error::data("the table has too many columns for Postgres"))?;
        let (output, mut adjusted) = (&mut self.output, BTreeMap::new());
        for row in 0..rows {
            output.put(&width.to_be_bytes());
            for (at, field) in fields.iter().enumerate() {
                field.encoder.write(row, output).map_err(|unfit| unfit.in_column(field.name))?;
                while let Some(rule) = output.rules.pop() {
                    *adjusted.entry((at, rule)).or_default() += 1;
                }
            }
            if output.bytes.len() >= CHUNK {
                self.stream.write(&output.bytes)?;
                output.bytes.clear();
            }
        }
        self.rows += rows;
        let adjustment =
            |((at, rule), count): ((usize, _), _)| Adjustment { column: fields[at].name.to_owned(), count, rule };
        self.adjusted.extend(adjusted.into_iter().map(adjustment));
        Ok(())
    }

    fn finish(mut self, table: &str) -> Result<Vec<Adjustment>> {
        self.output.put(&TRAILER);
        self.stream.write(&self.output.bytes)?;
        check_count(table, self.stream.finish()?, self.rows).map(|()| self.adjusted)
    }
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
    let mut copy = Copy::start(client, &stage, fields, false)?;
    copy.add(fields, rows)?;
    let adjusted = copy.finish(&stage)?;
    let (names, values) = (list(fields, |field| quote_name(field.name)), list(fields, converted));
    // As with COPY, the source's values go into an identity column too.
    let insert = format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {stage} AS s");
    let inserted = client.execute(&insert, &[]).map_err(|error| {
        if client.is_broken() || !error.server_code().is_some_and(|code| code.starts_with("22")) {
            return error;
        }
        let suspects: Vec<&str> = fields.iter().filter(|field| field.is_cast).map(|field| field.name).collect();
        let error = Error::data(error.description()).within(format!("column {}", suspects.join(" or ")));
        error.hint("declare the field as `type: text`")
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
