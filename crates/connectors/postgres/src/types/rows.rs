//! Collects rows from a COPY or from the log into blocks, which are alike whichever way they came.

use std::collections::BTreeSet;
use std::sync::Arc;

use alluvion_core::{Block, Change, Error, Logged, Records, Result, Table, Type, TypedColumn, TypedRows};
use alluvion_postgres_client::quote_name;
use arrow_array::builder::StringBuilder;

use super::binary::{self, Builder, Pushed};
use super::{Kind, PgType, SYSTEM, text};

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: PgType,
    /// Its values are not fetched, since the config leaves them out.
    pub is_withheld: bool,
    /// An array that the destination cannot take in Postgres's own text.
    is_recast: bool,
    /// An hstore that is converted to JSON, because the config unpacks it.
    is_map: bool,
}

impl AsRef<str> for Column {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

impl Column {
    pub fn new(name: String, ty: PgType, table: &Table, native_types: Option<&str>) -> Self {
        let is_unpacked = table.unpacks_json || table.reshapes(&name);
        let stays_native = native_types == Some(SYSTEM) && !is_unpacked && !ty.is_local_money();
        let is_recast = matches!(ty.kind, Kind::Array { .. }) && !stays_native;
        let is_map = ty.output.ends_with("hstore_out") && is_unpacked;
        Self { is_withheld: table.never_needs(&name), name, ty, is_recast, is_map }
    }

    /// What a binary COPY selects for it.
    pub fn expression(&self) -> String {
        let name = quote_name(&self.name);
        match Builder::new(&self.ty) {
            _ if self.is_withheld => "NULL::text".to_owned(),
            Some(_) => name,
            None => format!("pg_catalog.textin({}({name}))", self.ty.output),
        }
    }
}

enum Values {
    Binary(Builder),
    Text(StringBuilder),
}

struct Collector {
    values: Values,
    exceptions: Vec<(u32, String)>,
    /// The dimension counts seen in non-empty arrays. None stands for an array whose bounds do not start at 1.
    dimensions: BTreeSet<Option<u8>>,
}

pub struct Rows {
    pub columns: Vec<Column>,
    place: Arc<str>,
    collectors: Vec<Collector>,
    block: TypedRows,
    bytes: usize,
}

impl Rows {
    /// For the rows of a binary COPY of the columns' [expressions](Column::expression).
    pub fn binary(columns: Vec<Column>, place: &str) -> Self {
        Self::new(columns, place, |column| Builder::new(&column.ty))
    }

    pub fn text(columns: Vec<Column>, place: &str) -> Self {
        Self::new(columns, place, |_| None)
    }

    fn new(columns: Vec<Column>, place: &str, builder: fn(&Column) -> Option<Builder>) -> Self {
        let collector = |column| Collector {
            values: builder(column).map_or_else(|| Values::Text(StringBuilder::new()), Values::Binary),
            exceptions: Vec::new(),
            dimensions: BTreeSet::new(),
        };
        let block = TypedRows { first_number: 1, ..TypedRows::default() };
        Self { collectors: columns.iter().map(collector).collect(), columns, place: place.into(), block, bytes: 0 }
    }

    /// Adds the current row's value for a column. Every column must get one.
    #[inline]
    pub fn push(&mut self, at: usize, value: Option<&[u8]>) -> Result<()> {
        let (column, collector) = (&self.columns[at], &mut self.collectors[at]);
        let unreadable =
            || Error::data(format!("Postgres sent a value for column {} that cannot be read", column.name));
        self.bytes += value.map_or(0, <[u8]>::len) + size_of::<u32>();
        match (&mut collector.values, value.filter(|_| !column.is_withheld)) {
            (Values::Binary(builder), None) => builder.push_null(),
            (Values::Text(texts), None) => texts.append_null(),
            (Values::Binary(builder), Some(bytes)) => {
                if let Pushed::Exception(text) = builder.push(bytes).ok_or_else(unreadable)? {
                    collector.exceptions.push((self.block.count as u32, text));
                }
            }
            (Values::Text(texts), Some(bytes)) => {
                let text = simdutf8::basic::from_utf8(bytes).map_err(|_| unreadable())?;
                match &column.ty.kind {
                    // Only Postgres's own text can express an array's explicit bounds, so keep that text.
                    Kind::Array { .. } if column.is_recast && text.starts_with('[') => {
                        collector.dimensions.insert(None);
                        texts.append_value(text);
                    }
                    Kind::Array { element, delimiter } if column.is_recast => {
                        let mut json = String::new();
                        let dimensions = text::write_array(text, element, *delimiter, &mut json);
                        collector.dimensions.extend((dimensions > 0).then_some(Some(dimensions)));
                        texts.append_value(json);
                    }
                    _ if column.is_map => texts.append_value(text::hstore(text).ok_or_else(unreadable)?),
                    _ => texts.append_value(text::canonical(text, &column.ty)),
                }
            }
        }
        Ok(())
    }

    /// Use instead of [`Self::push`] for a value that the log omits as unchanged.
    pub fn push_unsent(&mut self, at: usize) -> Result<()> {
        self.block.unsent.push((self.block.count as u32, at));
        self.push(at, None)
    }

    /// Within a block, either all rows have a `change` or none does. The same holds for `logged`.
    pub fn end_row(&mut self, change: Option<Change>, logged: Option<Logged>) {
        self.block.count += 1;
        self.block.changes.extend(change);
        self.block.logged.extend(logged);
    }

    pub fn is_empty(&self) -> bool {
        self.block.count == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self) -> bool {
        Block::is_full_at(self.block.count, self.bytes)
    }

    /// An empty block still makes the table and its columns exist.
    pub fn take(&mut self) -> Block {
        let next =
            TypedRows { first_number: self.block.first_number + self.block.count as u64, ..TypedRows::default() };
        let columns = self.columns.iter().zip(&mut self.collectors).map(|(column, collector)| collector.finish(column));
        let rows = TypedRows { columns: columns.collect(), system: SYSTEM, ..std::mem::replace(&mut self.block, next) };
        self.bytes = 0;
        Block::new(Arc::clone(&self.place), Records::Typed(rows))
    }
}

impl Collector {
    fn finish(&mut self, column: &Column) -> TypedColumn {
        let values = match &mut self.values {
            Values::Binary(builder) => builder.finish(),
            Values::Text(texts) => binary::shrunk(Arc::new(texts.finish())),
        };
        let dimensions = Vec::from_iter(std::mem::take(&mut self.dimensions));
        let (ty, native) = match (&column.ty.kind, dimensions.as_slice()) {
            (Kind::Array { element, .. }, []) if column.is_recast => (element.ty.array(1), None),
            (Kind::Array { element, .. }, [Some(dimensions)]) => (element.ty.array(*dimensions), None),
            _ if column.is_map => (Type::Json, None),
            (_, [None, ..]) => (Type::Text, None),
            (_, [_, ..]) => (Type::Json, None),
            _ => (column.ty.ty, column.ty.native.clone()),
        };
        TypedColumn {
            name: column.name.clone(),
            ty,
            values,
            exceptions: std::mem::take(&mut self.exceptions),
            native,
            unreal_dates: Vec::new(),
        }
    }
}
