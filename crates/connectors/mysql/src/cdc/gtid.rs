//! Sets of global transaction ids, in MySQL's form (`uuid:1-5:7`) and in MariaDB's (`domain-server-last`).

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use mysql_common::packets::{GnoInterval, Sid};
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(Debug, Clone, Copy)]
pub enum Gtid {
    MySql { source: [u8; 16], number: u64 },
    MariaDb { domain: u32, server: u32, number: u64 },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Gtids {
    /// MySQL: transaction ranges by server UUID. They are inclusive, ascending and disjoint.
    sources: BTreeMap<[u8; 16], Vec<(u64, u64)>>,
    /// MariaDB: the server and the number of the last transaction, by domain.
    domains: BTreeMap<u32, (u32, u64)>,
}

impl Gtids {
    /// None for a set with tagged GTIDs, which are not supported.
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            if let Some((source, ranges)) = part.split_once(':') {
                let range = |range: &str| {
                    let (first, last) = range.split_once('-').unwrap_or((range, range));
                    first.parse().ok().zip(last.parse().ok())
                };
                let source = hex::decode(source.replace('-', "")).ok()?.try_into().ok()?;
                set.sources.insert(source, ranges.split(':').map(range).collect::<Option<_>>()?);
            } else {
                let [domain, server, number] = part.split('-').collect::<Vec<_>>()[..] else { return None };
                set.domains.insert(domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?));
            }
        }
        Some(set)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::MariaDb { domain, server, number } => drop(self.domains.insert(domain, (server, number))),
            Gtid::MySql { source, number } => {
                let ranges = self.sources.entry(source).or_default();
                ranges.insert(ranges.partition_point(|(first, _)| *first <= number), (number, number));
                ranges.dedup_by(|later, earlier| {
                    let touches = later.0 <= earlier.1.saturating_add(1);
                    earlier.1 = if touches { earlier.1.max(later.1) } else { earlier.1 };
                    touches
                });
            }
        }
    }

    pub fn contains(&self, gtid: Gtid) -> bool {
        match gtid {
            Gtid::MySql { source, number } => self.has_range(&source, (number, number)),
            Gtid::MariaDb { domain, number, .. } => self.domains.get(&domain).is_some_and(|(_, last)| number <= *last),
        }
    }

    fn has_range(&self, source: &[u8; 16], (first, last): (u64, u64)) -> bool {
        self.sources.get(source).into_iter().flatten().any(|own| own.0 <= first && last <= own.1)
    }

    pub fn includes(&self, other: &Self) -> bool {
        let mut of_mariadb =
            other.domains.iter().map(|(&domain, &(server, number))| Gtid::MariaDb { domain, server, number });
        other.sources.iter().all(|(source, ranges)| ranges.iter().all(|range| self.has_range(source, *range)))
            && of_mariadb.all(|gtid| self.contains(gtid))
    }

    /// The set in the form in which a MySQL replica requests the log.
    pub fn sids(&self) -> Vec<Sid<'static>> {
        let interval = |(first, last): &(u64, u64)| GnoInterval::new(*first, last + 1);
        self.sources
            .iter()
            .map(|(source, ranges)| Sid::new(*source).with_intervals(ranges.iter().map(interval).collect()))
            .collect()
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_source = |(source, ranges): (&[u8; 16], &Vec<(u64, u64)>)| {
            ranges.iter().fold(super::strings::uuid(source), |text, (first, last)| format!("{text}:{first}-{last}"))
        };
        let of_domains = self.domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        f.write_str(&self.sources.iter().map(of_source).chain(of_domains).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Gtids {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("this is not a set of GTIDs")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_closes_the_gap_between_two_ranges() {
        let source = "01010101-0101-0101-0101-010101010101";
        let mut set = Gtids::parse(&format!("{source}:1-3:5:9")).unwrap();
        let before = set.clone();
        [4, 2, 7].into_iter().for_each(|number| set.add(Gtid::MySql { source: [1; 16], number }));
        assert_eq!(set.to_string(), format!("{source}:1-5:7-7:9-9"));
        assert!(set.includes(&before) && !before.includes(&set));
        assert_eq!(Gtids::parse(&format!("{source}:tag:1")), None);
    }
}
