//! ISO 8601 dates and times. Calendar crates stop at year 9999 and accept spellings such as `20250131`; databases
//! go further, and a column of such codes must stay what it is.

use std::fmt::Write;

use alluvion_core::Type;
use alluvion_core::text::year_sign;

const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;

/// Later than any date that a text can spell, and a whole number of days.
const INFINITY: i128 = DAY << 64;

/// Nanoseconds since 1970, or since midnight for a time of day.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Date(i128),
    Time(i128),
    WallClock(i128),
    Instant(i128),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    Iso,
    /// Where the type is declared: also an hour of one digit, and a space before the offset.
    Loose,
}

struct Reader<'a>(&'a [u8], Syntax);

impl Reader<'_> {
    fn take(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| bytes.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    fn number(&mut self, digits: usize, max: i64) -> Option<i64> {
        let (head, rest) = self.0.split_at_checked(digits)?;
        self.0 = rest;
        let add = |sum: i64, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0'));
        head.iter().try_fold(0, add).filter(|value| *value <= max)
    }

    fn date(&mut self) -> Option<i128> {
        let year = match self.take(b"+-") {
            Some(sign) => {
                let year = self.number(self.digits_ahead().clamp(4, 12), i64::MAX)?;
                if sign == b'-' { -year } else { year }
            }
            None => self.number(4, 9999)?,
        };
        self.take(b"-")?;
        let month = self.number(2, 12)?;
        self.take(b"-")?;
        let day = self.number(2, 31)?;
        let days = days_from_civil(year, month, day);
        let is_real = month > 0 && day > 0 && (day <= 28 || civil_from_days(days) == (year, month, day));
        is_real.then_some(i128::from(days) * DAY)
    }

    fn time(&mut self) -> Option<i128> {
        let digits = if self.1 == Syntax::Loose { self.digits_ahead().clamp(1, 2) } else { 2 };
        let hour = self.number(digits, 23)?;
        self.take(b":")?;
        let mut seconds = hour * 3600 + self.number(2, 59)? * 60;
        let mut nanos = 0;
        if self.take(b":").is_some() {
            seconds += self.number(2, 59)?;
            if self.take(b".").is_some() {
                let digits = Some(self.digits_ahead()).filter(|digits| (1..=9).contains(digits))?;
                nanos = self.number(digits, i64::MAX)? * 10_i64.pow(9 - digits as u32);
            }
        }
        Some(i128::from(seconds) * SECOND + i128::from(nanos))
    }

    fn offset(&mut self) -> Option<i128> {
        if self.1 == Syntax::Loose {
            self.take(b" ");
        }
        if self.take(b"Zz").is_some() {
            return Some(0);
        }
        let sign = if self.take(b"+-")? == b'-' { -1 } else { 1 };
        let mut minutes = self.number(2, 23)? * 60;
        if !self.0.is_empty() {
            self.take(b":");
            minutes += self.number(2, 59)?;
        }
        Some(i128::from(sign * minutes * 60) * SECOND)
    }
}

impl Moment {
    /// Reads text that has no declared type: a year from 1 to 9999, and a time of day only with its seconds.
    pub fn recognize(text: &str) -> Option<Self> {
        let bytes = text.as_bytes();
        let has_shape = bytes.len() >= 8 && bytes[0].is_ascii_digit() && (bytes[4] == b'-' || bytes[2] == b':');
        (has_shape && !text.starts_with("0000")).then(|| Self::read(text, Syntax::Iso)).flatten()
    }

    /// Reads text that is known to be a date or a time.
    pub fn parse(text: &str) -> Option<Self> {
        Self::read(text, Syntax::Loose)
    }

    fn read(text: &str, syntax: Syntax) -> Option<Self> {
        match text {
            "infinity" => return Some(Self::Date(INFINITY)),
            "-infinity" => return Some(Self::Date(-INFINITY)),
            _ => {}
        }
        let mut reader = Reader(text.as_bytes(), syntax);
        let moment = if text.bytes().take(3).any(|byte| byte == b':') {
            Self::Time(reader.time()?)
        } else {
            let date = reader.date()?;
            match reader.take(b"Tt ") {
                None => Self::Date(date),
                Some(_) => match date + reader.time()? {
                    wall_clock if reader.0.is_empty() => Self::WallClock(wall_clock),
                    wall_clock => Self::Instant(wall_clock - reader.offset()?),
                },
            }
        };
        reader.0.is_empty().then_some(moment)
    }

    pub fn nanos(self) -> i128 {
        let (Self::Date(nanos) | Self::Time(nanos) | Self::WallClock(nanos) | Self::Instant(nanos)) = self;
        nanos
    }

    pub fn ty(self) -> Type {
        match self {
            Self::Date(_) => Type::Date,
            Self::Time(_) => Type::Time,
            Self::WallClock(_) => Type::Timestamp,
            Self::Instant(_) => Type::TimestampTz,
        }
    }

    /// The same value in a declared type. Between wall clock and instant, the zone is UTC.
    pub fn as_type(self, ty: Type) -> Option<Self> {
        match (self, ty) {
            (Self::Time(_), Type::Time) => Some(self),
            (Self::Time(_), _) => None,
            (_, Type::Date) => (self.nanos() % DAY == 0).then_some(Self::Date(self.nanos())),
            (_, Type::Timestamp) => Some(Self::WallClock(self.nanos())),
            (_, Type::TimestampTz) => Some(Self::Instant(self.nanos())),
            _ => None,
        }
    }

    pub fn without_midnight(self) -> Self {
        match self {
            Self::WallClock(_) => self.as_type(Type::Date).unwrap_or(self),
            _ => self,
        }
    }

    pub fn is_finer_than_micros(self) -> bool {
        self.nanos() % 1000 != 0
    }

    /// The nanoseconds in a count of some unit, of which `greatest` stands for infinity.
    pub fn nanos_in(count: i64, unit: i128, greatest: i64) -> i128 {
        if count.unsigned_abs() == greatest.unsigned_abs() {
            INFINITY * i128::from(count.signum())
        } else {
            i128::from(count) * unit
        }
    }

    /// The reverse of [`Self::nanos_in`].
    fn count(self, unit: i128, greatest: i64) -> Option<i64> {
        if self.nanos().abs() == INFINITY {
            return Some(if self.nanos() < 0 { -greatest } else { greatest });
        }
        let count = i64::try_from(self.nanos().div_euclid(unit)).ok()?;
        (count.unsigned_abs() < greatest.unsigned_abs()).then_some(count)
    }

    pub fn to_days(self) -> Option<i32> {
        self.as_type(Type::Date)?.count(DAY, i32::MAX.into())?.try_into().ok()
    }

    pub fn to_time_of_day(self) -> Option<i64> {
        (self.as_type(Type::Time)?.nanos() / 1000).try_into().ok()
    }

    pub fn to_micros(self) -> Option<i64> {
        self.as_type(Type::Timestamp)?.count(1000, i64::MAX)
    }

    /// Writes the canonical text: `T` before the time, no zeros at the end of a fraction, instants in UTC.
    pub fn write(self, out: &mut String) {
        if self.nanos().abs() == INFINITY {
            return out.push_str(if self.nanos() < 0 { "-infinity" } else { "infinity" });
        }
        if !matches!(self, Self::Time(_)) {
            let (year, month, day) = civil_from_days(self.nanos().div_euclid(DAY) as i64);
            let _ = write!(out, "{}{:04}-{month:02}-{day:02}", year_sign(year), year.abs());
            if matches!(self, Self::Date(_)) {
                return;
            }
            out.push('T');
        }
        let of_day = if let Self::Time(nanos) = self { nanos } else { self.nanos().rem_euclid(DAY) };
        let seconds = of_day / SECOND;
        let _ = write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        if of_day % SECOND != 0 {
            out.push_str(format!(".{:09}", of_day % SECOND).trim_end_matches('0'));
        }
        if matches!(self, Self::Instant(_)) {
            out.push('Z');
        }
    }
}

// Both directions count years from March, which puts the leap day last, in cycles of 400 years.
const DAYS_IN_CYCLE: i64 = 146_097;
const DAYS_BEFORE_1970: i64 = 719_468;

fn days_before_year(year: i64) -> i64 {
    year * 365 + year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400)
}

fn days_before_month(months_from_march: i64) -> i64 {
    (153 * months_from_march + 2) / 5
}

fn days_from_civil(year: i64, month: i64, day: i64) -> i64 {
    days_before_year(year - i64::from(month <= 2)) + days_before_month((month + 9) % 12) + day - 1 - DAYS_BEFORE_1970
}

fn civil_from_days(days: i64) -> (i64, i64, i64) {
    let days = days + DAYS_BEFORE_1970;
    let mut year = days.div_euclid(DAYS_IN_CYCLE) * 400 + days.rem_euclid(DAYS_IN_CYCLE) / 365;
    if days_before_year(year) > days {
        year -= 1;
    }
    let day_of_year = days - days_before_year(year);
    let months_from_march = (5 * day_of_year + 2) / 153;
    let month = (months_from_march + 2) % 12 + 1;
    (year + i64::from(month <= 2), month, day_of_year - days_before_month(months_from_march) + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calendar_agrees_with_jiff() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let days = random.i64(-719_000..2_932_000);
            let expected = jiff::Timestamp::from_second(days * 86_400).unwrap().to_string();
            let mut text = String::new();
            Moment::Instant(i128::from(days) * DAY).write(&mut text);
            assert_eq!(text, expected);
            assert_eq!(Moment::parse(&text).and_then(Moment::to_days), Some(days as i32));
        }
    }

    #[test]
    fn far_years_come_back_as_written() {
        for text in ["+12000-02-29", "-0044-03-15T12:00:00.25", "0000-02-29"] {
            let mut out = String::new();
            Moment::parse(text).unwrap().write(&mut out);
            assert_eq!(out, text);
        }
    }
}
