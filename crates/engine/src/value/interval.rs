//! Intervals as ISO 8601 durations, with months, days and seconds kept apart and signed each on its own.

use std::fmt::Write;

use arrow_buffer::IntervalMonthDayNano;

use super::number;

pub fn parse(text: &str) -> Option<IntervalMonthDayNano> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let body = text.strip_prefix('P').filter(|body| body.ends_with(|unit: char| "YMWDHS".contains(unit)))?;
    let (calendar, clock) = body.split_once('T').unwrap_or((body, ""));
    let (mut months, mut days, mut nanos) = (0_i128, 0_i128, 0_i128);
    for (part, is_clock) in [(calendar, false), (clock, true)] {
        for term in part.split_inclusive(|letter: char| letter.is_ascii_uppercase()) {
            let (amount, unit) = term.split_at_checked(term.len() - 1)?;
            let (total, scale, factor) = match (unit, is_clock) {
                ("Y", false) => (&mut months, 0, 12),
                ("M", false) => (&mut months, 0, 1),
                ("W", false) => (&mut days, 0, 7),
                ("D", false) => (&mut days, 0, 1),
                ("H", true) => (&mut nanos, 9, 3600),
                ("M", true) => (&mut nanos, 9, 60),
                ("S", true) => (&mut nanos, 9, 1),
                _ => return None,
            };
            *total = total.checked_add(sign * factor * number::to_decimal(amount, 30, scale)?)?;
        }
    }
    Some(IntervalMonthDayNano::new(months.try_into().ok()?, days.try_into().ok()?, nanos.try_into().ok()?))
}

pub fn write(interval: IntervalMonthDayNano, out: &mut String) {
    write_parts(interval.months, interval.days, interval.nanoseconds.into(), out);
}

pub fn write_parts(months: i32, days: i32, nanos: i128, out: &mut String) {
    let _ = write!(out, "P{months}M{days}DT");
    number::write_decimal(nanos, 9, out);
    out.push('S');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_iso_durations_and_writes_one_form() {
        let mut out = String::new();
        write(parse("P1Y2M1WT1H-0.5S").unwrap(), &mut out);
        assert_eq!(out, "P14M7DT3599.5S");
        assert_eq!([parse("P"), parse("P1.5D"), parse("1 day"), parse("P1H")], [None; 4]);
    }
}
