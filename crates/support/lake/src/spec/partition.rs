//! Which partition a row is in.

use alluvion_core::{Error, Partition, Partitioning, Result, Transform, names};
use serde::{Deserialize, Serialize};

use super::{Metadata, Primitive, Schema, Value};

const MICROS_PER_HOUR: i64 = 3_600_000_000;

/// A value for each field of a spec.
pub type PartitionKey = Vec<Option<Value>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionSpec {
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    pub source_id: i32,
    pub field_id: i32,
    pub name: String,
    pub transform: String,
}

impl PartitionSpec {
    /// A field or a whole spec that the table has had keeps its id.
    pub fn of(Partitioning(partitions): &Partitioning, schema: &Schema, table: &Metadata) -> Result<Self> {
        let (mut fields, mut last_id) = (Vec::<PartitionField>::new(), table.last_partition_id);
        for partition @ Partition { transform, column } in partitions {
            let source = schema.named(column)?;
            let refuse = |why: String| {
                Error::config(format!("the table cannot be partitioned by {partition}: {why}")).at_key("partition_by")
            };
            if !source.primitive().is_some_and(|ty| suits(*transform, ty)) {
                let ty = source.column_type().map_or("of a type that it does not take".to_owned(), |ty| ty.to_string());
                return Err(refuse(format!("the column is {ty}"))
                    .hint("choose another partition, or declare the column's `type`"));
            }
            let (word, width) = transform.name_and_width();
            let spelled = width.map_or(word.to_owned(), |width| format!("{word}[{width}]"));
            let is_of_time = |text: &str| ["year", "month", "day", "hour"].contains(&text);
            let repeats =
                |own: &PartitionField| own.transform == spelled || (is_of_time(&own.transform) && is_of_time(&spelled));
            if fields.iter().any(|own| own.source_id == source.id && repeats(own)) {
                return Err(refuse("it repeats an earlier partition".to_owned()).hint("keep the finer one"));
            }
            let earlier: Vec<&PartitionField> = table.partition_specs.iter().flat_map(|spec| &spec.fields).collect();
            let known = earlier.iter().find(|own| own.source_id == source.id && own.transform == spelled);
            let is_taken = |name: &String| {
                let partitions = earlier.iter().copied().chain(&fields).map(|own| &own.name);
                partitions.chain(schema.fields.iter().map(|own| &own.name)).any(|own| names::same(own, name))
            };
            let name = match transform {
                Transform::Identity => source.name.clone(),
                _ => std::iter::successors(Some(format!("{}_{word}", source.name)), |name| Some(format!("{name}_")))
                    .find(|name| !is_taken(name))
                    .unwrap_or_default(),
            };
            fields.push(known.copied().cloned().unwrap_or_else(|| {
                last_id += 1;
                PartitionField { source_id: source.id, field_id: last_id, name, transform: spelled }
            }));
        }
        let specs = || table.partition_specs.iter();
        let next_id = specs().map(|spec| spec.spec_id + 1).max().unwrap_or(0);
        Ok(Self { spec_id: specs().find(|spec| spec.fields == fields).map_or(next_id, |spec| spec.spec_id), fields })
    }

    pub fn partitioning(&self, schema: &Schema) -> Partitioning {
        let partition = |field: &PartitionField| {
            Some(Partition { transform: field.transform()?, column: schema.field(field.source_id)?.name.clone() })
        };
        Partitioning(self.fields.iter().filter_map(partition).collect())
    }
}

fn suits(transform: Transform, ty: Primitive) -> bool {
    use Primitive::{Binary, Boolean, Date, Decimal, Double, Float, Int, Long, String, Timestamp, TimestampTz};
    match transform {
        Transform::Identity => true,
        Transform::Year | Transform::Month | Transform::Day => matches!(ty, Date | Timestamp | TimestampTz),
        Transform::Hour => matches!(ty, Timestamp | TimestampTz),
        Transform::Bucket(_) => !matches!(ty, Boolean | Float | Double),
        Transform::Truncate(_) => matches!(ty, Int | Long | Decimal { .. } | String | Binary),
    }
}

impl PartitionField {
    /// None for `void`, which gives null, and for one that is not known.
    pub fn transform(&self) -> Option<Transform> {
        match self.transform.split_once('[') {
            Some((name, width)) => Transform::named(name, width.strip_suffix(']')),
            None => Transform::named(&self.transform, None),
        }
    }

    /// The type of its values.
    pub fn ty(&self, source: Primitive) -> Primitive {
        match self.transform() {
            Some(Transform::Day) => Primitive::Date,
            Some(Transform::Year | Transform::Month | Transform::Hour | Transform::Bucket(_)) => Primitive::Int,
            Some(Transform::Identity | Transform::Truncate(_)) | None => source,
        }
    }

    /// Numbers wrap around as they do in Java.
    pub fn apply(transform: Transform, value: Value, ty: Primitive) -> Option<Value> {
        let days = || {
            value.as_long().map(|time| if ty == Primitive::Date { time } else { time.div_euclid(24 * MICROS_PER_HOUR) })
        };
        let int = |number: i64| Value::Long((number as i32).into());
        Some(match transform {
            Transform::Identity => value,
            Transform::Year => int(months_since_1970(days()?).div_euclid(12)),
            Transform::Month => int(months_since_1970(days()?)),
            Transform::Day => int(days()?),
            Transform::Hour => int(value.as_long()?.div_euclid(MICROS_PER_HOUR)),
            Transform::Bucket(count) => {
                let hash = murmur3::murmur3_32(&mut value.to_bytes(Primitive::Long).as_slice(), 0).ok()?;
                Value::Long(((hash & i32::MAX.cast_unsigned()) % count).into())
            }
            Transform::Truncate(width) => match value {
                Value::Long(number) => {
                    let floor = number.wrapping_sub(number.rem_euclid(width.into()));
                    if ty == Primitive::Int { int(floor) } else { Value::Long(floor) }
                }
                Value::Decimal(digits) => Value::Decimal(digits.wrapping_sub(digits.rem_euclid(width.into()))),
                Value::Bytes(text) if ty == Primitive::String => {
                    Value::Bytes(String::from_utf8_lossy(&text).chars().take(width as usize).collect::<String>().into())
                }
                Value::Bytes(bytes) => Value::Bytes(bytes.into_iter().take(width as usize).collect()),
                Value::Float(_) => return None,
            },
        })
    }
}

/// The calendar repeats every 400 years, which brings any day within the library's range.
fn months_since_1970(days: i64) -> i64 {
    const DAYS_IN_400_YEARS: i64 = 146_097;
    let within = jiff::civil::date(1970, 1, 1)
        .saturating_add(jiff::SignedDuration::from_hours(24 * days.rem_euclid(DAYS_IN_400_YEARS)));
    days.div_euclid(DAYS_IN_400_YEARS) * 4800 + i64::from(within.year() - 1970) * 12 + i64::from(within.month()) - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hashes are the specification's examples.
    #[test]
    fn buckets_are_those_of_the_specification() {
        let examples = [
            (Value::Long(34), Primitive::Int, 2_017_239_379_i32),
            (Value::Decimal(1420), Primitive::Decimal { precision: 9, scale: 2 }, -500_754_589),
            (Value::Long(17_486), Primitive::Date, -653_330_422),
            (Value::Bytes("iceberg".into()), Primitive::String, 1_210_000_089),
        ];
        for (value, ty, hash) in examples {
            let bucket = PartitionField::apply(Transform::Bucket(1000), value, ty);
            assert_eq!(bucket, Some(Value::Long(((hash & i32::MAX) % 1000).into())));
        }
    }

    #[test]
    fn a_time_before_1970_is_rounded_down() {
        for transform in [Transform::Year, Transform::Month, Transform::Day, Transform::Hour] {
            assert_eq!(PartitionField::apply(transform, Value::Long(-1), Primitive::Timestamp), Some(Value::Long(-1)));
        }
        assert_eq!(
            PartitionField::apply(Transform::Month, Value::Long(17_486), Primitive::Date),
            Some(Value::Long(574))
        );
    }
}
