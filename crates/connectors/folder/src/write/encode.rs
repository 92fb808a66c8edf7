//! One file's bytes, gathered in a private temporary file.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};
use std::sync::Arc;

use alluvion_core::{Column, Error, Result, Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, StringArray};
use arrow_schema::extension::Json;
use arrow_schema::{Field, Schema, SchemaRef};
use bytes::Bytes;
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use crate::Format;
use crate::config::Style;

/// A file is sent in one request, so that a crash leaves no half upload. It is ended once it has this size.
const FILE_BYTES: u64 = 48 << 20;
const ROW_GROUP_BYTES: usize = 24 << 20;

pub struct Encoder {
    file: File,
    sink: Sink,
    pub rows: u64,
}

enum Sink {
    Parquet(Box<ArrowWriter<File>>, SchemaRef),
    Text(Out, Lines),
}

enum Out {
    Plain(BufWriter<File>),
    Gzip(Box<GzEncoder<File>>),
}

enum Lines {
    Csv {
        delimiter: char,
        quote: char,
    },
    /// With each column's name as JSON.
    Json(Vec<(String, Type)>),
}

fn fault(error: ParquetError) -> Error {
    Error::system(format!("cannot write Parquet: {error}")).hint("check the space in TMPDIR")
}

impl Encoder {
    pub fn new(columns: &[Column], style: Style) -> Result<Self> {
        let file = tempfile::tempfile()?;
        let (own, (delimiter, quote)) = (file.try_clone()?, style.marks);
        let lines = match style.format {
            Format::Parquet => {
                let field = |column: &Column| {
                    let field = Field::new(&column.name, column.ty().arrow(), true);
                    if column.ty() == Type::Json { field.with_extension_type(Json::default()) } else { field }
                };
                let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let writer = ArrowWriter::try_new(own, Arc::clone(&schema), Some(properties)).map_err(fault)?;
                return Ok(Self { file, sink: Sink::Parquet(Box::new(writer), schema), rows: 0 });
            }
            Format::Csv => Lines::Csv { delimiter, quote },
            Format::Jsonl => Lines::Json(
                columns.iter().map(|column| (serde_json::json!(column.name).to_string(), column.ty())).collect(),
            ),
        };
        let mut out = match style.is_gzipped {
            true => Out::Gzip(Box::new(GzEncoder::new(own, flate2::Compression::fast()))),
            false => Out::Plain(BufWriter::new(own)),
        };
        if matches!(lines, Lines::Csv { .. }) {
            let mut header = String::new();
            lines.write(columns.iter().map(|column| Some(column.name.as_str())), &mut header);
            out.write(&header)?;
        }
        Ok(Self { file, sink: Sink::Text(out, lines), rows: 0 })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        match &mut self.sink {
            Sink::Parquet(writer, schema) => {
                writer.write(&RecordBatch::try_new(Arc::clone(schema), batch.columns().to_vec())?).map_err(fault)?;
                if self.memory() > ROW_GROUP_BYTES { self.release() } else { Ok(()) }
            }
            Sink::Text(out, lines) => {
                let columns: Option<Vec<&StringArray>> = batch.columns().iter().map(AsArray::as_string_opt).collect();
                let columns = columns.ok_or_else(|| Error::bug("a column for a text file is not text"))?;
                let mut text = String::new();
                for row in 0..batch.num_rows() {
                    lines.write(columns.iter().map(|texts| texts.is_valid(row).then(|| texts.value(row))), &mut text);
                }
                out.write(&text)
            }
        }
    }

    pub fn memory(&self) -> usize {
        if let Sink::Parquet(writer, _) = &self.sink { writer.memory_size() } else { 0 }
    }

    /// Moves what it holds in memory to the file.
    pub fn release(&mut self) -> Result<()> {
        if let Sink::Parquet(writer, _) = &mut self.sink { writer.flush().map_err(fault) } else { Ok(()) }
    }

    pub fn is_full(&self) -> Result<bool> {
        Ok(self.file.metadata()?.len() >= FILE_BYTES)
    }

    pub fn finish(mut self) -> Result<Bytes> {
        match self.sink {
            Sink::Parquet(writer, _) => writer.close().map(drop).map_err(fault)?,
            Sink::Text(Out::Plain(mut out), _) => out.flush()?,
            Sink::Text(Out::Gzip(out), _) => out.finish().map(drop)?,
        }
        let mut bytes = Vec::new();
        self.file.rewind().and_then(|()| self.file.read_to_end(&mut bytes))?;
        Ok(bytes.into())
    }
}

impl Out {
    fn write(&mut self, text: &str) -> Result<()> {
        Ok(match self {
            Self::Plain(out) => out.write_all(text.as_bytes()),
            Self::Gzip(out) => out.write_all(text.as_bytes()),
        }?)
    }
}

impl Lines {
    fn write<'c>(&self, cells: impl Iterator<Item = Option<&'c str>>, out: &mut String) {
        match self {
            Self::Csv { delimiter, quote } => {
                for (at, cell) in cells.enumerate() {
                    out.extend((at > 0).then_some(delimiter));
                    alluvion_core::write_csv_cell(cell, *delimiter, *quote, out);
                }
            }
            Self::Json(columns) => {
                out.push('{');
                for (at, ((name, ty), cell)) in columns.iter().zip(cells).enumerate() {
                    out.extend([if at > 0 { "," } else { "" }, name, ":"]);
                    // JSON has no NaN and no infinity, so they are written as text.
                    let holds_floats = std::iter::successors(Some(*ty), |ty| ty.member()).any(Type::is_float);
                    let is_beyond = holds_floats && cell.is_some_and(|text| text.contains(['N', 'I']));
                    if is_beyond { Type::Text } else { *ty }.write_as_json(cell, out);
                }
                out.push('}');
            }
        }
        out.push('\n');
    }
}
