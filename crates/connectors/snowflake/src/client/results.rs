//! A statement's result as text. It comes as JSON or Arrow, the first rows with the answer and the rest in chunks.

use std::io::{BufRead, Read};

use alluvion_core::{Error, Result, Stop};
use alluvion_http_client::{Client, Request, Url};
use alluvion_sql::Row;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_cast::display::array_value_to_string;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, Schema};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub scale: Option<usize>,
}

pub struct Results {
    pub columns: Vec<Column>,
    data: Value,
}

fn unreadable(error: impl ToString) -> Error {
    Error::system(format!("Snowflake's result cannot be read: {}", error.to_string()))
}

impl Results {
    pub fn new(data: Value) -> Result<Self> {
        Ok(Self { columns: Vec::deserialize(&data["rowtype"]).map_err(unreadable)?, data })
    }

    /// The place of a column of a command's result.
    pub fn place(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
    }

    pub fn read(&self, client: &Client, stop: &Stop, mut take: impl FnMut(Row) -> Result<()>) -> Result<()> {
        let (is_arrow, mut count) = (self.data["queryResultFormat"] == "arrow", 0);
        let mut take_all = |rows: Vec<Row>| {
            count += rows.len() as u64;
            rows.into_iter().try_for_each(|row| {
                take(row.into_iter().zip(&self.columns).map(|(cell, column)| Some(column.spell(cell?))).collect())
            })
        };
        match self.data["rowsetBase64"].as_str().filter(|_| is_arrow) {
            Some(text) => self.read_arrow(&STANDARD.decode(text).map_err(unreadable)?, &mut take_all)?,
            None => {
                let rows: Option<Vec<Row>> = Option::deserialize(&self.data["rowset"]).map_err(unreadable)?;
                take_all(rows.unwrap_or_default())?;
            }
        }
        for chunk in self.data["chunks"].as_array().into_iter().flatten() {
            let bytes = self.download(client, chunk["url"].as_str().unwrap_or_default(), stop)?;
            if is_arrow {
                self.read_arrow(&bytes, &mut take_all)?;
            } else {
                take_all(serde_json::from_slice(&[b"[", bytes.as_slice(), b"]"].concat()).map_err(unreadable)?)?;
            }
        }
        match self.data["total"].as_u64() {
            Some(total) if total != count => Err(unreadable(format!("it has {count} of its {total} rows"))),
            _ => Ok(()),
        }
    }

    fn download(&self, client: &Client, url: &str, stop: &Stop) -> Result<Vec<u8>> {
        let mut request = Request::get(Url::parse(url).map_err(unreadable)?);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        request.headers = match (self.data["chunkHeaders"].as_object(), &self.data["qrmk"]) {
            (Some(headers), _) => headers.iter().map(|(name, value)| (name.clone(), text(value))).collect(),
            (None, Value::String(key)) => [("algorithm", "AES256"), ("key", key)]
                .map(|(name, value)| (format!("x-amz-server-side-encryption-customer-{name}"), value.to_owned()))
                .into(),
            _ => Vec::new(),
        };
        client.at(&request.url).fetch(&request, stop, |reply| {
            let mut bytes = Vec::new();
            match (reply.is_success(), reply.fill_buf()?.starts_with(&[0x1f, 0x8b])) {
                (false, _) => return Err(reply.refusal()),
                (true, true) => flate2::read::MultiGzDecoder::new(reply).read_to_end(&mut bytes)?,
                (true, false) => reply.read_to_end(&mut bytes)?,
            };
            Ok(bytes)
        })
    }

    fn read_arrow(&self, bytes: &[u8], take: &mut impl FnMut(Vec<Row>) -> Result<()>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        for batch in batches(bytes).map_err(unreadable)? {
            let batch = batch.map_err(unreadable)?;
            let row = |row| {
                batch.columns().iter().zip(&self.columns).map(|(values, column)| column.cell(values, row)).collect()
            };
            take((0..batch.num_rows()).map(row).collect::<Result<_>>()?)?;
        }
        Ok(())
    }
}

impl Column {
    /// A value as a result in JSON has it.
    fn cell(&self, values: &ArrayRef, row: usize) -> Result<Option<String>> {
        let is_null = |values: &ArrayRef| values.logical_nulls().is_some_and(|nulls| nulls.is_null(row));
        if is_null(values)
            || values.as_struct_opt().and_then(|parts| parts.column_by_name("epoch")).is_some_and(is_null)
        {
            return Ok(None);
        }
        let scale = self.scale.unwrap_or(0);
        let text = |values: &ArrayRef| array_value_to_string(values, row).map_err(unreadable);
        let whole = |values: &ArrayRef| text(values)?.parse::<i128>().map_err(unreadable);
        Ok(Some(match values.data_type() {
            DataType::Struct(_) => match ["epoch", "fraction"].map(|name| values.as_struct().column_by_name(name)) {
                [Some(seconds), Some(nanos)] => with_point(whole(seconds)? * 1_000_000_000 + whole(nanos)?, 9),
                [Some(scaled), None] => with_point(whole(scaled)?, scale),
                _ => text(values)?,
            },
            integer if integer.is_integer() && self.kind != "date" => with_point(whole(values)?, scale),
            _ => text(values)?,
        }))
    }

    /// Times come as seconds since 1970, with an offset after them, and dates as days.
    fn spell(&self, cell: String) -> String {
        let moment = || {
            let seconds = cell.split(' ').next()?;
            let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
            Timestamp::from_nanosecond(format!("{whole}{fraction:0<9}").parse().ok()?).ok()
        };
        let day = || Timestamp::from_second(cell.parse::<i64>().ok()?.checked_mul(86_400)?).ok();
        let shown = |time: Option<Timestamp>, format: &str| time.map(|time| time.strftime(format).to_string());
        let spelled = match self.kind.to_lowercase().as_str() {
            "boolean" => Some((cell == "1" || cell.eq_ignore_ascii_case("true")).to_string()),
            "date" => shown(day(), "%F"),
            "time" => shown(moment(), "%T%.f"),
            "timestamp_ntz" => shown(moment(), "%F %T%.f"),
            "timestamp_tz" | "timestamp_ltz" => shown(moment(), "%F %T%.f+00"),
            _ => None,
        };
        spelled.unwrap_or(cell)
    }
}

/// A null timestamp can have nulls in fields that are declared to have none, so the stream gets a laxer schema.
fn batches(mut bytes: &[u8]) -> Result<StreamReader<impl Read>, ArrowError> {
    let nullable = |part: &FieldRef| part.as_ref().clone().with_nullable(true);
    let lax = |field: &FieldRef| match field.data_type() {
        DataType::Struct(parts) => Field::new_struct(field.name(), Fields::from_iter(parts.iter().map(nullable)), true),
        _ => field.as_ref().clone(),
    };
    let fields: Fields = StreamReader::try_new(&mut bytes, None)?.schema().fields().iter().map(lax).collect();
    let start = StreamWriter::try_new(Vec::new(), &Schema::new(fields))?.get_ref().clone();
    StreamReader::try_new(std::io::Cursor::new(start).chain(bytes), None)
}

fn with_point(number: i128, scale: usize) -> String {
    let mut digits = format!("{:0>width$}", number.unsigned_abs(), width = scale + 1);
    if scale > 0 {
        digits.insert(digits.len() - scale, '.');
    }
    if number < 0 { format!("-{digits}") } else { digits }
}
