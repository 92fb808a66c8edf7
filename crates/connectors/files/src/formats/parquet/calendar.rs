//! Spark's legacy calendar, which counts days before 15 October 1582 as Julian ones, and gives a zone its present offset
//! before 1900. Read as any other file, the date 0001-01-01 would be 0000-12-30.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, make_array};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use jiff::civil::{Date, date};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use parquet::basic::Type as Physical;
use parquet::file::metadata::FileMetaData;

const DAY: i64 = 86_400;
/// In days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
const YEAR_1900: i64 = -25_567;

pub struct Calendar {
    /// For each leaf of the schema, whether it has the legacy calendar, and whether it is INT96.
    leaves: Vec<(bool, bool)>,
    /// The writer's time zone, and its winter offset in seconds.
    zone: TimeZone,
    offset: i64,
}

impl Calendar {
    pub fn of(file: &FileMetaData) -> Self {
        let pairs = file.key_value_metadata().into_iter().flatten();
        let get = |key: &str| {
            let pair = pairs.clone().find(|pair| pair.key.strip_prefix("org.apache.spark.") == Some(key));
            pair.map(|pair| pair.value.as_deref().unwrap_or_default())
        };
        let numbers = |version: &str| Vec::from_iter(version.split('.').map_while(|number| number.parse::<u32>().ok()));
        // The oldest Spark files do not name their version.
        let is_unnamed =
            get("sql.parquet.row.metadata").and(file.created_by()).is_some_and(|by| by.starts_with("parquet-mr"));
        let is_before = |first: [u32; 2]| get("version").map_or(is_unnamed, |version| numbers(version)[..] < first[..]);
        let is_legacy = |is_int96| match is_int96 {
            true => (get("legacyINT96").is_some() || is_before([3, 1]), true),
            false => (get("legacyDateTime").is_some() || is_before([3, 0]), false),
        };
        let leaves =
            file.schema_descr().columns().iter().map(|leaf| is_legacy(leaf.physical_type() == Physical::INT96));
        let zone = get("timeZone").and_then(|name| TimeZone::get(name).ok()).unwrap_or(TimeZone::UTC);
        let offset_in =
            |month| zone.to_timestamp(date(2025, month, 1).into()).map_or(0, |at| zone.to_offset(at).seconds());
        Self { leaves: leaves.collect(), offset: offset_in(1).min(offset_in(7)).into(), zone }
    }

    pub fn convert(&self, batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
        if !self.leaves.iter().any(|(is_legacy, _)| *is_legacy) {
            return Ok(batch);
        }
        let mut leaves = self.leaves.iter().copied();
        let columns = batch.columns().iter().map(|column| self.array(column, &mut leaves));
        RecordBatch::try_new(batch.schema(), columns.collect::<Result<_, _>>()?)
    }

    fn array(&self, array: &ArrayRef, leaves: &mut dyn Iterator<Item = (bool, bool)>) -> Result<ArrayRef, ArrowError> {
        let data = array.to_data();
        if !data.child_data().is_empty() {
            let children =
                data.child_data().iter().map(|child| Ok(self.array(&make_array(child.clone()), leaves)?.to_data()));
            let children = children.collect::<Result<_, ArrowError>>()?;
            return Ok(make_array(data.into_builder().child_data(children).build()?));
        }
        let (is_legacy, is_int96) = leaves.next().unwrap_or_default();
        Ok(match array.data_type() {
            DataType::Date32 if is_legacy => {
                Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(|day| gregorian(day.into()) as i32))
            }
            ty @ DataType::Timestamp(unit, zone) if is_legacy && (is_int96 || zone.is_some()) => {
                let per_second = match unit {
                    TimeUnit::Second => 1,
                    TimeUnit::Millisecond => 1_000,
                    TimeUnit::Microsecond => 1_000_000,
                    TimeUnit::Nanosecond => 1_000_000_000,
                };
                let ticks = Int64Array::from(data.into_builder().data_type(DataType::Int64).build()?);
                let shift = |tick: i64| self.shift(tick.div_euclid(per_second)).unwrap_or(0) * per_second;
                let shifted =
                    arrow_array::Array::into_data(ticks.unary::<_, Int64Type>(|tick| tick.saturating_add(shift(tick))));
                make_array(shifted.into_builder().data_type(ty.clone()).build()?)
            }
            _ => Arc::clone(array),
        })
    }

    /// The seconds to add to an instant so that it is the same time on the writer's clock.
    fn shift(&self, second: i64) -> Option<i64> {
        let local = Some(second.checked_add(self.offset)?).filter(|local| *local < YEAR_1900 * DAY)?;
        let clock = Timestamp::from_second(gregorian(local.div_euclid(DAY)) * DAY + local.rem_euclid(DAY)).ok()?;
        Some(self.zone.to_timestamp(Offset::UTC.to_datetime(clock)).ok()?.as_second() - second)
    }
}

/// The Gregorian day with the same year, month and day as this one has in the Julian calendar.
fn gregorian(day: i64) -> i64 {
    let same_date = || {
        // From 1 March of the year -4800, so that a leap day is the last of its year.
        let count = day + 2_472_670;
        let years = (4 * count + 3).div_euclid(1461);
        let in_year = count - (1461 * years).div_euclid(4);
        let months = (5 * in_year + 2) / 153;
        let first = Date::new((years - 4800 + months / 10).try_into().ok()?, ((months + 2) % 12 + 1) as i8, 1).ok()?;
        let since_1970: SignedDuration = first.duration_since(date(1970, 1, 1));
        Some(since_1970.as_secs() / DAY + in_year - (153 * months + 2) / 5)
    };
    if day < FIRST_GREGORIAN_DAY { same_date().unwrap_or(day) } else { day }
}
