//! `partition_by`: how a lake table's rows are divided among its files.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
#[schemars(with = "Vec<String>")]
pub struct Partitioning(pub Vec<Partition>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    pub transform: Transform,
    /// The column's name in the destination.
    pub column: String,
}

/// Iceberg's partition transforms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    Truncate(u32),
}

impl Transform {
    /// `width` is the number of buckets, or the width to truncate to.
    pub fn named(name: &str, width: Option<&str>) -> Option<Self> {
        let positive = |text: &str| text.trim().parse::<i32>().ok().filter(|width| *width > 0).map(i32::cast_unsigned);
        Some(match (name.trim().to_lowercase().trim_end_matches('s'), width) {
            ("identity", None) => Self::Identity,
            ("year", None) => Self::Year,
            ("month", None) => Self::Month,
            ("day", None) => Self::Day,
            ("hour", None) => Self::Hour,
            ("bucket", Some(width)) => Self::Bucket(positive(width)?),
            ("truncate", Some(width)) => Self::Truncate(positive(width)?),
            _ => return None,
        })
    }

    pub fn name_and_width(self) -> (&'static str, Option<u32>) {
        match self {
            Self::Identity => ("identity", None),
            Self::Year => ("year", None),
            Self::Month => ("month", None),
            Self::Day => ("day", None),
            Self::Hour => ("hour", None),
            Self::Bucket(count) => ("bucket", Some(count)),
            Self::Truncate(width) => ("truncate", Some(width)),
        }
    }
}

impl FromStr for Partition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let Some((name, arguments)) = text.split_once('(') else { return Some((Transform::Identity, text)) };
            let arguments = arguments.trim_end().strip_suffix(')')?;
            // Spark puts the number first, and Trino last.
            match arguments.split_once(',') {
                Some((width, column)) if width.trim().parse::<i64>().is_ok() => {
                    Some((Transform::named(name, Some(width))?, column))
                }
                Some((column, width)) => Some((Transform::named(name, Some(width))?, column)),
                None => Some((Transform::named(name, None)?, arguments)),
            }
        };
        let (transform, column) = parse().filter(|(_, column)| !column.trim().is_empty()).ok_or_else(|| {
            format!("`{text}` is not a partition; write a column, or year(c), month(c), day(c), hour(c), bucket(16, c) or truncate(4, c)")
        })?;
        Ok(Self { transform, column: column.trim().to_owned() })
    }
}

impl TryFrom<Vec<String>> for Partitioning {
    type Error = String;

    /// A list splits `bucket(16, id)` at its comma, so such items are joined again.
    fn try_from(mut items: Vec<String>) -> Result<Self, String> {
        // A flag's value may be in brackets, like the list in a file.
        if let Some(inner) = items.join(",").strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
            items = inner.trim().split_terminator(',').map(str::to_owned).collect();
        }
        let is_continued = |item: &String, _: &String| item.contains('(') && !item.contains(')');
        items.chunk_by(is_continued).map(|parts| parts.join(", ").parse()).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.transform, self.transform.name_and_width()) {
            (Transform::Identity, _) => f.write_str(&self.column),
            (_, (name, Some(width))) => write!(f, "{name}({width}, {})", self.column),
            (_, (name, None)) => write!(f, "{name}({})", self.column),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(items: &[&str]) -> Result<String, String> {
        let Partitioning(all) = Vec::from_iter(items.iter().map(|item| (*item).to_owned())).try_into()?;
        Ok(all.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
    }

    #[test]
    fn both_orders_of_arguments_are_read_even_if_a_list_has_split_them() {
        let items = ["Days( at )", "bucket(16", "id)", "truncate(name, 4)", "shop"];
        assert_eq!(read(&items).as_deref(), Ok("day(at); bucket(16, id); truncate(4, name); shop"));
    }

    #[test]
    fn a_flag_may_have_brackets() {
        assert_eq!(read(&["[day(at)", "bucket(16", "id)]"]).as_deref(), Ok("day(at); bucket(16, id)"));
        assert_eq!(read(&["[]"]).as_deref(), Ok(""));
    }

    #[test]
    fn what_is_no_partition_is_named() {
        for text in ["week(at)", "bucket(id)", "bucket(0, id)", "day(at", "day()", "day(1, at)"] {
            assert!(read(&[text]).is_err_and(|error| error.contains(text)), "{text}");
        }
    }
}
