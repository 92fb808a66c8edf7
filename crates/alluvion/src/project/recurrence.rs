//! When a sync is due: after a time, or by a cron pattern in a time zone.

use std::time::Duration;

use alluvion_core::{Error, Result, Wait};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

#[derive(Debug, Clone)]
pub struct Recurrence {
    /// For people to read.
    pub text: String,
    rule: Rule,
}

#[derive(Debug, Clone)]
enum Rule {
    Every(Duration),
    Cron(Box<Cron>, TimeZone),
}

impl Recurrence {
    /// A pattern may end with its zone.
    pub fn parse(text: &str, zone: Option<&str>) -> Result<Self> {
        let refuse = |why: String| {
            Error::config(format!("`{text}` is not a schedule: {why}"))
                .hint("write it like `every 15m`, or \"0 6 * * MON-FRI\"")
        };
        if let Some(length) = text.trim().strip_prefix("every ") {
            let Wait(length) = Wait::try_from(length.trim().to_owned()).map_err(refuse)?;
            return match zone {
                Some(_) => Err(Error::config("`timezone` is only for a cron schedule").hint("remove it")),
                None if length < Duration::from_secs(1) => Err(refuse("the least is 1s".to_owned())),
                None => Ok(Self { text: text.to_owned(), rule: Rule::Every(length) }),
            };
        }
        let with_zone = text.trim().rsplit_once(' ').filter(|(_, last)| zone.is_none() && TimeZone::get(last).is_ok());
        let (pattern, name) = with_zone.unwrap_or((text.trim(), zone.unwrap_or("UTC")));
        let unknown = |_| {
            Error::config(format!("`{name}` is not a time zone that this machine knows"))
                .hint("write it like Europe/Berlin")
        };
        let zone = TimeZone::get(name).map_err(unknown)?;
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).sloppy_ranges(true).build();
        let cron = parser.parse(pattern).map_err(|error| refuse(error.to_string()))?;
        let schedule = Self { text: format!("{pattern} {name}"), rule: Rule::Cron(Box::new(cron), zone) };
        schedule.after(Timestamp::now()).map(|_| schedule).ok_or_else(|| refuse("its time never comes".to_owned()))
    }

    /// When the run after one that started at this time is due.
    pub fn after(&self, start: Timestamp) -> Option<Timestamp> {
        match &self.rule {
            Rule::Every(length) => start.checked_add(*length).ok(),
            Rule::Cron(cron, zone) => {
                cron.find_next_occurrence(&whole_second(start, zone)?, false).ok().map(|next| next.timestamp())
            }
        }
    }

    /// The start of the current period: after a load since then, no run is due yet.
    pub fn round_start(&self, now: Timestamp) -> Option<Timestamp> {
        match &self.rule {
            Rule::Every(length) => now.checked_sub(*length).ok(),
            Rule::Cron(cron, zone) => {
                cron.find_previous_occurrence(&whole_second(now, zone)?, true).ok().map(|last| last.timestamp())
            }
        }
    }

    /// When a sync that has never run is due.
    pub fn first(&self, now: Timestamp) -> Option<Timestamp> {
        if matches!(self.rule, Rule::Every(_)) { Some(now) } else { self.after(now) }
    }
}

fn whole_second(time: Timestamp, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(zone.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_three(text: &str, start: &str) -> Vec<String> {
        let schedule = Recurrence::parse(text, None).unwrap();
        let times = std::iter::successors(start.parse().ok(), |last| schedule.after(*last));
        times.skip(1).take(3).map(|time| time.strftime("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_time_of_day_comes_once_a_day_across_clock_changes() {
        // In spring there is no 02:30, and in autumn there are two.
        assert_eq!(
            next_three("30 2 * * * Europe/Berlin", "2026-03-28T00:00:00Z"),
            ["28 01:30", "29 01:00", "30 00:30"]
        );
        assert_eq!(
            next_three("30 2 * * * Europe/Berlin", "2026-10-24T00:30:00.5Z"),
            ["25 00:30", "26 01:30", "27 01:30"]
        );
    }

    #[test]
    fn an_interval_keeps_its_length_across_clock_changes() {
        assert_eq!(next_three("0 * * * * Europe/Berlin", "2026-10-24T23:30:00Z"), ["25 00:00", "25 01:00", "25 02:00"]);
        assert_eq!(next_three("every 1d", "2026-10-24T12:00:00Z"), ["25 12:00", "26 12:00", "27 12:00"]);
    }

    #[test]
    fn what_is_no_schedule_is_refused() {
        for (text, zone) in
            [("hourly", None), ("every 0s", None), ("0 0 30 2 *", None), ("0 6 * * *", Some("Mars/Olympus"))]
        {
            assert!(Recurrence::parse(text, zone).is_err(), "{text}");
        }
    }
}
