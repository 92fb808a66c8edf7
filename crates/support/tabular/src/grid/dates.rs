//! Dates as people write them: `31.01.2025`, `1/31/2025 2:30 PM`, `2025/01/31`, `31 Jan 2025`.

use std::fmt::Write;
use std::ops::RangeInclusive;

use jiff::civil::Date;

use crate::DateOrder;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A text that is a date in at least one order. A two-digit year never is: its century would be a guess.
#[derive(Debug, Clone, Copy)]
pub struct Dated<'a> {
    /// The date if the day comes before the month, and if it comes after.
    day_first: Option<Date>,
    month_first: Option<Date>,
    time: Option<Clock<'a>>,
    pub is_dotted: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Clock<'a> {
    hour: i16,
    minute: i16,
    second: i16,
    /// With its point.
    fraction: &'a str,
    zone: &'a str,
    /// Alone, `3:45` may be a duration or a score.
    pub is_surely_time: bool,
}

/// Takes a number with so many digits from the front.
fn number(text: &mut &str, digits: RangeInclusive<usize>) -> Option<i16> {
    let length = text.bytes().take_while(u8::is_ascii_digit).count();
    let value = digits.contains(&length).then(|| text[..length].parse().ok())??;
    *text = &text[length..];
    Some(value)
}

fn separator(text: &mut &str, allowed: &[char]) -> Option<char> {
    let found = text.chars().next().filter(|c| allowed.contains(c))?;
    *text = &text[found.len_utf8()..];
    Some(found)
}

fn month_name(text: &mut &str) -> Option<i16> {
    let (name, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
    let is_it = |month: &&str| {
        (name.len() == 3 || name.len() == month.len() || name.eq_ignore_ascii_case("sept"))
            && month.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
    };
    let month = MONTHS.iter().position(is_it)?;
    *text = rest.strip_prefix('.').unwrap_or(rest);
    Some(month as i16 + 1)
}

fn date(year: i16, month: i16, day: i16) -> Option<Date> {
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok().filter(|_| year > 0)
}

fn year_first(text: &mut &str) -> Option<Date> {
    let year = number(text, 4..=4)?;
    let between = separator(text, &['-', '/', '.'])?;
    // 2025.1.2 is more often a version.
    let digits = if between == '.' { 2..=2 } else { 1..=2 };
    let month = number(text, digits.clone())?;
    separator(text, &[between])?;
    date(year, month, number(text, digits)?)
}

fn with_month_name(text: &mut &str) -> Option<Date> {
    let gap = |text: &mut &str| *text = text.trim_start_matches([' ', '-', '/', ',', '.']);
    let day = number(text, 1..=2).inspect(|_| gap(text));
    let month = month_name(text)?;
    gap(text);
    let day = day.or_else(|| number(text, 1..=2))?;
    gap(text);
    date(number(text, 4..=4)?, month, day)
}

fn year_last(text: &mut &str) -> Option<(Option<Date>, Option<Date>)> {
    let first = number(text, 1..=2)?;
    let between = separator(text, &['-', '/', '.'])?;
    let second = number(text, 1..=2)?;
    separator(text, &[between])?;
    // A build number, as in 1.2.3456, is no year.
    let year = number(text, 4..=4).filter(|year| between != '.' || (1800..2200).contains(year) || *year == 9999)?;
    Some((date(year, second, first), date(year, first, second)))
}

/// The text must be trimmed.
pub fn parse(text: &str) -> Option<Dated<'_>> {
    let fixed = |form: fn(&mut &str) -> Option<Date>| {
        let mut rest = text;
        form(&mut rest).map(|date| ((Some(date), Some(date)), rest))
    };
    let open = || {
        let mut rest = text;
        year_last(&mut rest).map(|dates| (dates, rest))
    };
    let ((day_first, month_first), rest) = fixed(year_first).or_else(open).or_else(|| fixed(with_month_name))?;
    day_first.or(month_first)?;
    let time = match rest {
        "" => None,
        _ => Some(clock(rest.strip_prefix([' ', 'T', ','])?.trim_start())?),
    };
    Some(Dated { day_first, month_first, time, is_dotted: text[..text.len() - rest.len()].contains('.') })
}

pub fn is_date(text: &str) -> bool {
    parse(text).is_some() || clock(text).is_some()
}

pub fn clock(mut text: &str) -> Option<Clock<'_>> {
    let mut hour = number(&mut text, 1..=2)?;
    separator(&mut text, &[':'])?;
    let minute = number(&mut text, 2..=2)?;
    let (mut second, mut fraction) = (0, "");
    let has_seconds = separator(&mut text, &[':']).is_some();
    if has_seconds {
        second = number(&mut text, 2..=2)?;
        let digits = text.strip_prefix('.').map_or(0, |rest| rest.bytes().take_while(u8::is_ascii_digit).count());
        (fraction, text) = text.split_at(if digits > 0 { digits + 1 } else { 0 });
    }
    text = text.trim_start();
    let half = text.get(..2).and_then(|half| ["am", "pm"].iter().position(|it| half.eq_ignore_ascii_case(it)));
    if let Some(half) = half {
        (1..=12).contains(&hour).then_some(())?;
        (hour, text) = (hour % 12 + 12 * half as i16, text[2..].trim_start());
    }
    let zone = match text.as_bytes() {
        b"" => "",
        b"Z" | b"UTC" | b"GMT" => "Z",
        [b'+' | b'-', b'0'..=b'9', b'0'..=b'9', ..] if text.len() <= 6 => text,
        _ => return None,
    };
    (hour < 24 && minute < 60 && second < 60).then_some(Clock {
        hour,
        minute,
        second,
        fraction,
        zone,
        is_surely_time: has_seconds || half.is_some(),
    })
}

impl Dated<'_> {
    /// The date, if it is the same under both orders of day and month.
    pub fn certain(self) -> Option<Date> {
        self.day_first.filter(|_| self.day_first == self.month_first)
    }

    /// The order that this date proves.
    pub fn only_order(self) -> Option<DateOrder> {
        match (self.day_first, self.month_first) {
            (Some(_), None) => Some(DateOrder::Dmy),
            (None, Some(_)) => Some(DateOrder::Mdy),
            _ => None,
        }
    }

    pub fn under(self, order: DateOrder) -> Option<Date> {
        match order {
            DateOrder::Dmy => self.day_first,
            DateOrder::Mdy => self.month_first,
            DateOrder::Ymd => None,
        }
    }

    pub fn write_plain(self, date: Date, plain: &mut String) {
        write!(plain, "{date}").ok();
        if let Some(time) = self.time {
            plain.push('T');
            time.write_plain(plain);
        }
    }
}

impl Clock<'_> {
    pub fn write_plain(self, plain: &mut String) {
        let Self { hour, minute, second, fraction, zone, .. } = self;
        write!(plain, "{hour:02}:{minute:02}:{second:02}{fraction}{zone}").ok();
    }
}

/// Whether a text is in a form that the engine reads itself, as far as a glance can tell.
pub fn is_iso(text: &str) -> bool {
    match text.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, b'0'..=b'9'] => true,
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', rest @ ..] => {
            rest.iter().all(|byte| byte.is_ascii_digit() || b":.+-Z".contains(byte))
        }
        _ => false,
    }
}
