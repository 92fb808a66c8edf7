//! What a stored number stands for. Its cell's format says whether it is a date, a duration, a code or just a number.

use std::collections::HashMap;

use alluvion_core::{Form, Type};
use calamine::{ExcelDateTime, ExcelDateTimeType};

#[derive(Debug, Clone, PartialEq, Eq)]
enum NumberFormat {
    Plain,
    Date,
    Duration,
    /// Patterns such as `00000` and `000-00-0000`, of which a number takes the first that is long enough.
    Code(Vec<String>),
}

/// A workbook's cell styles.
#[derive(Debug, Default)]
pub struct Styles {
    pub counts_from_1904: bool,
    custom: HashMap<u32, NumberFormat>,
    /// The id of each style's format.
    pub format_ids: Vec<u32>,
}

impl Styles {
    pub fn define(&mut self, id: u32, code: &str) {
        self.custom.insert(id, NumberFormat::parse(code));
    }

    fn format(&self, style: usize) -> &NumberFormat {
        let id = self.format_ids.get(style).copied().unwrap_or(0);
        // Built-in format ids. The higher ones are East Asian and Thai formats.
        self.custom.get(&id).unwrap_or(match id {
            46 | 79 => &NumberFormat::Duration,
            14..=22 | 27..=36 | 45 | 47 | 50..=58 | 71..=81 => &NumberFormat::Date,
            _ => &NumberFormat::Plain,
        })
    }

    pub fn is_plain(&self, style: usize) -> bool {
        *self.format(style) == NumberFormat::Plain
    }

    /// `digits` is the number as the file spells it, if that is as text.
    pub fn number(&self, value: f64, digits: Option<&str>, style: usize) -> (Form, String) {
        let dated =
            |kind| moment(&ExcelDateTime::new(value, kind, self.counts_from_1904)).map(|text| (Form::Bare, text));
        let (form, text) = plain_number(value, digits);
        let shown = match self.format(style) {
            NumberFormat::Plain => None,
            NumberFormat::Date => dated(ExcelDateTimeType::DateTime),
            NumberFormat::Duration => dated(ExcelDateTimeType::TimeDelta),
            NumberFormat::Code(patterns) => code(&text, patterns).map(|text| (Form::Typed(Type::Text), text)),
        };
        shown.unwrap_or((form, text))
    }
}

impl NumberFormat {
    fn parse(code: &str) -> Self {
        let sections = sections(code);
        let (symbols, _) = &sections[0];
        let symbols = symbols.replace("general", "");
        // The zeros in `ss.00` are fractions of a second, not a number format.
        let has_digits = symbols.split(".0").next().is_some_and(|start| start.contains(['0', '#', '?']));
        let is_code = |(symbols, _): &&(String, String)| {
            symbols.contains("00") && symbols.chars().all(|symbol| "0-() +/".contains(symbol))
        };
        if symbols.contains('[') {
            Self::Duration
        } else if !has_digits
            && (symbols.contains(|symbol| "dmyhsbegวดปชนท".contains(symbol)) || symbols.contains("aaa"))
        {
            Self::Date
        } else if is_code(&&sections[0]) {
            Self::Code(sections.iter().filter(is_code).map(|(_, pattern)| pattern.clone()).collect())
        } else {
            Self::Plain
        }
    }
}

/// For each section of a format: its symbols in lower case, with `[` for elapsed time, and its pattern, with NUL for a digit.
fn sections(code: &str) -> Vec<(String, String)> {
    let (mut sections, mut letters) = (Vec::new(), code.chars());
    let (mut symbols, mut pattern) = (String::new(), String::new());
    while let Some(letter) = letters.next() {
        match letter {
            ';' => sections.push((std::mem::take(&mut symbols), std::mem::take(&mut pattern))),
            '"' => pattern.extend(letters.by_ref().take_while(|letter| *letter != '"')),
            '\\' => pattern.extend(letters.next()),
            '_' | '*' => drop(letters.next()),
            '[' => {
                let inside: String = letters.by_ref().take_while(|letter| *letter != ']').collect();
                symbols.extend(inside.chars().all(|letter| "hmsHMSชนท".contains(letter)).then_some('['));
            }
            _ => {
                symbols.push(letter.to_ascii_lowercase());
                pattern.push(if letter == '0' { '\0' } else { letter });
            }
        }
    }
    sections.push((symbols, pattern));
    sections
}

/// A whole number as its cell shows it.
fn code(digits: &str, patterns: &[String]) -> Option<String> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
    let room = |pattern: &&String| pattern.matches('\0').count();
    let pattern = patterns.iter().find(|pattern| room(pattern) >= digits.len()).or(patterns.first())?;
    let padded = format!("{digits:0>width$}", width = room(&pattern));
    let (overflow, rest) = padded.split_at(padded.len() - room(&pattern));
    let (lead, pattern) = pattern.split_at(pattern.find('\0')?);
    let mut rest = rest.chars();
    let filled = pattern.chars().filter_map(|letter| if letter == '\0' { rest.next() } else { Some(letter) });
    Some(lead.chars().chain(overflow.chars()).chain(filled).collect())
}

/// The file's digits stay, unless they only spell out a double: `0.10000000000000001` is 0.1.
pub fn plain_number(value: f64, digits: Option<&str>) -> (Form, String) {
    const DOUBLE_DIGITS: usize = 15;
    let significant = |text: &str| {
        let mantissa: String =
            text.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit).collect();
        mantissa.trim_matches('0').to_owned()
    };
    let is_own = |digits: &&str| {
        let own = significant(digits);
        let is_whole = digits.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        is_whole || (own.len() > DOUBLE_DIGITS && significant(&format!("{value:.*e}", own.len().min(1000) - 1)) != own)
    };
    let text = match digits.filter(|digits| digits.len() > DOUBLE_DIGITS).filter(is_own) {
        Some(own) => own.to_owned(),
        None if value == 0.0 || (1e-20..1e21).contains(&value.abs()) => value.to_string(),
        None => format!("{value:e}"),
    };
    (if value.is_finite() { Form::Number } else { Form::Typed(Type::Text) }, text)
}

/// A time of day, or a duration that may pass 24 hours.
pub fn clock(millis: u64) -> String {
    let (hour, minute, second) = (millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60);
    let fraction = format!(".{:03}", millis % 1000);
    format!("{hour:02}:{minute:02}:{second:02}{}", fraction.trim_end_matches('0').trim_end_matches('.'))
}

/// A date, a time or both in ISO 8601, to Excel's own precision of a millisecond.
pub fn moment(serial: &ExcelDateTime) -> Option<String> {
    const DAY: u64 = 86_400_000;
    let days = serial.as_f64();
    // Up to the end of the year 9999.
    if !(0.0..2_958_466.0).contains(&days) {
        return None;
    }
    let millis = (days * DAY as f64).round() as u64;
    if serial.is_duration() || millis < DAY {
        return Some(clock(millis));
    }
    let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
    Some(match ((u64::from(hour) * 60 + u64::from(minute)) * 60 + u64::from(second)) * 1000 + u64::from(milli) {
        0 => format!("{year:04}-{month:02}-{day:02}"),
        time => format!("{year:04}-{month:02}-{day:02}T{}", clock(time)),
    })
}
