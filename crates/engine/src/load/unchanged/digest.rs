//! The digest of a record with all its children: the sum of a hash for each row, and one for each value that is not
//! null.
//!
//! So a new column changes no digest. Nor does a wider type, since a number counts as its text, and a date as its
//! midnight. The values come from the spool, so masks and exclusions have already been applied.

use alluvion_core::{Catalog, Column, Result, Type};
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Float32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, ArrowPrimitiveType};
use arrow_schema::DataType;
pub use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use crate::buffer::segment::{Segment, SegmentColumn};
use crate::buffer::shape::Shape;
use crate::schema::evolution::Placement;
use crate::value::{self, Leaf};

const MICROS_A_DAY: i128 = 86_400_000_000;

/// How each table of a load's shape is hashed. None for a table that is left out.
pub struct Scheme(Vec<Option<TableScheme>>);

struct TableScheme {
    parent: Option<usize>,
    seed: u64,
    /// Indexed by field.
    columns: Vec<Option<ColumnScheme>>,
}

#[derive(Clone, Copy, Default)]
struct ColumnScheme {
    seed: u64,
    is_text: bool,
    /// See [`Column::widened_from`].
    widened_from: Option<Type>,
}

/// The digests of a segment's records.
pub struct Digested {
    pub digests: Vec<u64>,
    /// For each table of the shape, the root of each row.
    pub roots: Vec<Vec<u32>>,
}

impl Scheme {
    /// For digests that are compared only within the load.
    pub fn of_fields(shape: &Shape) -> Self {
        let seed = |at: usize| hash(&at.to_le_bytes(), 0);
        let column = |at| Some(ColumnScheme { seed: seed(at), ..ColumnScheme::default() });
        let tables = shape.tables.iter().enumerate().map(|(at, table)| {
            let columns = (0..table.fields.len()).map(column).collect();
            Some(TableScheme { parent: table.parent, seed: !seed(at), columns })
        });
        Self(tables.collect())
    }

    /// For stored digests, which are equal exactly when a load would store the same values.
    pub fn of_columns(shape: &Shape, placements: &[Option<Placement>], catalog: &Catalog, seed: u64) -> Self {
        let column = |column: &Column| ColumnScheme {
            seed: hash(column.name.as_bytes(), seed),
            is_text: column.ty() == Type::Text,
            widened_from: column.widened_from,
        };
        let tables = shape.tables.iter().zip(placements).map(|(table, placement)| {
            let Placement { table: at, columns } = placement.as_ref()?;
            let stored = &catalog.tables[*at];
            let columns = columns.iter().map(|place| place.map(|place| column(&stored.columns[place]))).collect();
            Some(TableScheme { parent: table.parent, seed: hash(stored.name.as_bytes(), !seed), columns })
        });
        Self(tables.collect())
    }

    pub fn digest(&self, segment: &Segment) -> Result<Digested> {
        let mut digests = vec![0_u64; segment.bytes(segment.layout.ops).len()];
        // `ways` has a hash of each row's path from its root: the tables and array indexes on the way.
        let (mut roots, mut ways) = (vec![Vec::<u32>::new(); self.0.len()], vec![Vec::<u64>::new(); self.0.len()]);
        for table in &segment.layout.tables {
            let Some(scheme) = &self.0[table.table] else { continue };
            let places = segment.numbers(table.parent_rows).iter().zip(segment.numbers(table.indexes));
            let (own_roots, own_ways): (Vec<u32>, Vec<u64>) = match scheme.parent {
                None => (0..table.rows as u32).map(|root| (root, scheme.seed)).unzip(),
                Some(parent) => places
                    .map(|(&row, index)| (roots[parent][row as usize], ways[parent][row as usize], index))
                    .map(|(root, way, index)| (root, hash(&index.to_le_bytes(), way ^ scheme.seed)))
                    .unzip(),
            };
            let mut add = |row: usize, hash: u64| {
                let digest = &mut digests[own_roots[row] as usize];
                *digest = digest.wrapping_add(hash);
            };
            own_ways.iter().enumerate().for_each(|(row, way)| add(row, *way));
            for column in &table.columns {
                let Some(scheme) = scheme.columns[column.field] else { continue };
                let rows = column.rows.map(|slot| segment.numbers(slot));
                scheme.for_each_value(segment, column, |at, bytes, seed| {
                    let row = rows.map_or(at, |rows| rows[at] as usize);
                    add(row, hash(bytes, seed ^ own_ways[row]));
                })?;
            }
            (roots[table.table], ways[table.table]) = (own_roots, own_ways);
        }
        Ok(Digested { digests, roots })
    }
}

impl ColumnScheme {
    /// Calls `each` with the index of every value, the bytes to hash, and a seed.
    fn for_each_value(
        self,
        segment: &Segment,
        column: &SegmentColumn,
        mut each: impl FnMut(usize, &[u8], u64),
    ) -> Result<()> {
        let mut values = segment.array(column.values).clone();
        if self.is_text {
            values = value::convert(segment.array(column.as_written.unwrap_or(column.values)), Type::Text)?;
        }
        if let Some(earlier) = self.widened_from.filter(|_| self.is_text) {
            return self.for_each_widened(&values, earlier, each);
        }
        let mut time = |at, micros: i128| each(at, &micros.to_le_bytes(), !self.seed);
        match values.data_type() {
            DataType::Date32 => valid::<Date32Type>(&values, |at, days| time(at, i128::from(days) * MICROS_A_DAY)),
            DataType::Timestamp(..) => valid::<TimestampMicrosecondType>(&values, |at, micros| time(at, micros.into())),
            DataType::Int64 => valid::<Int64Type>(&values, |at, number| {
                each(at, itoa::Buffer::new().format(number).as_bytes(), self.seed);
            }),
            DataType::Utf8 => {
                let texts = values.as_string::<i32>().iter().enumerate();
                texts.for_each(|(at, text)| text.into_iter().for_each(|text| each(at, text.as_bytes(), self.seed)));
            }
            _ => {
                let (leaf, mut text) = (Leaf::new(&values, None)?, String::new());
                for at in 0..values.len() {
                    text.clear();
                    if leaf.spell(at, &mut text).is_some() {
                        let text = if text == "0" && is_negative(&values, at) { "-0" } else { &text };
                        each(at, text.as_bytes(), self.seed);
                    }
                }
            }
        }
        Ok(())
    }

    /// For a column that was widened to text, which turned a stored `1.10` into `1.1`. Such values get a different
    /// digest, so that their rows are written again with the source's spelling.
    fn for_each_widened(self, texts: &ArrayRef, earlier: Type, mut each: impl FnMut(usize, &[u8], u64)) -> Result<()> {
        let is_plain = earlier.is_number() || earlier.is_temporal() || earlier == Type::Boolean;
        let stored =
            if is_plain { value::convert(&value::convert(texts, earlier)?, Type::Text)? } else { texts.clone() };
        for (at, (text, stored)) in texts.as_string::<i32>().iter().zip(stored.as_string::<i32>()).enumerate() {
            let seed = if is_plain && text == stored { self.seed } else { self.seed.rotate_left(32) };
            text.into_iter().for_each(|text| each(at, text.as_bytes(), seed));
        }
        Ok(())
    }
}

/// Detects -0, whose canonical text has no sign.
fn is_negative(values: &ArrayRef, at: usize) -> bool {
    values.as_primitive_opt::<Float64Type>().is_some_and(|floats| floats.value(at).is_sign_negative())
        || values.as_primitive_opt::<Float32Type>().is_some_and(|floats| floats.value(at).is_sign_negative())
}

fn valid<T: ArrowPrimitiveType>(values: &ArrayRef, mut each: impl FnMut(usize, T::Native)) {
    let values = values.as_primitive::<T>().iter().enumerate();
    values.for_each(|(at, value)| value.into_iter().for_each(|value| each(at, value)));
}

/// Whether the stored digests stay valid when the column changes from `old` to `new`.
pub fn outlasts(old: &Column, new: &Column) -> bool {
    let (from, to) = (old.ty(), new.ty());
    let is_number = to.is_number() || new.native.as_ref().is_some_and(|native| native.is_number());
    let is_wider = (from.is_number() && is_number)
        || (from == Type::Date && to == Type::Timestamp)
        || new.widened_from == Some(from);
    let is_respelled =
        from == Type::Text && old.native.as_ref().is_some_and(|own| !own.keeps_text_in(new.native.as_ref()));
    old.role == new.role && (((from == to || is_wider) && !is_respelled) || !old.has_values)
}
