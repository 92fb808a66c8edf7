//! Postgres's `numeric`: a header, and then groups of four decimal digits. The server drops groups of zeros at both ends.

use super::{Output, Unfit, Written};

const NEGATIVE: u16 = 0x4000;
const MOST_WHOLE_DIGITS: i64 = 131_072;
const MOST_SCALE: i64 = 16_383;
const UNFIT: Unfit = Unfit("a malformed number, or one with too many digits");

/// `weight` is the power of 10,000 of the first group.
fn write_header(groups: usize, weight: i64, sign: u16, scale: u16, output: &mut Output) {
    for word in [groups as u16, weight as u16, sign, scale] {
        output.put(&word.to_be_bytes());
    }
}

pub fn write_decimal(unscaled: i128, scale: u8, output: &mut Output) -> Written {
    let (mut groups, mut count, mut rest) = ([0_u16; 11], 0, unscaled.unsigned_abs());
    // The last group is filled up with zeros.
    let mut divisor = [10_000, 10, 100, 1000][usize::from(scale % 4)];
    while rest > 0 {
        // Dividing 128 bits is slow.
        let (quotient, remainder) = match u64::try_from(rest) {
            Ok(small) => ((small / divisor).into(), small % divisor),
            Err(_) => (rest / u128::from(divisor), (rest % u128::from(divisor)) as u64),
        };
        groups[count] = (remainder * (10_000 / divisor)) as u16;
        (rest, divisor, count) = (quotient, 10_000, count + 1);
    }
    let weight = count as i64 - 1 - i64::from(scale.div_ceil(4));
    write_header(count, weight, if unscaled < 0 { NEGATIVE } else { 0 }, scale.into(), output);
    groups[..count].iter().rev().for_each(|group| output.put(&group.to_be_bytes()));
    Ok(())
}

/// The digits of a number's text, if `numeric` holds it.
pub struct Digits<'a> {
    whole: &'a str,
    fraction: &'a str,
    exponent: i64,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let number = Self { whole, fraction, exponent: exponent.parse::<i32>().ok()?.into() };
        let is_number = number.len() > 0 && number.all().all(|digit| digit.is_ascii_digit());
        (is_number && number.whole_digits() <= MOST_WHOLE_DIGITS && number.scale() <= MOST_SCALE).then_some(number)
    }

    fn all(&self) -> impl Iterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    fn len(&self) -> usize {
        self.whole.len() + self.fraction.len()
    }

    fn whole_digits(&self) -> i64 {
        self.whole.len() as i64 + self.exponent
    }

    fn scale(&self) -> i64 {
        (self.fraction.len() as i64 - self.exponent).max(0)
    }
}

/// Keeps the scale: `1.10` stays `1.10`.
pub fn write_text(text: &str, output: &mut Output) -> Written {
    let special = [("NaN", 0xC000), ("Infinity", 0xD000), ("-Infinity", 0xF000)];
    if let Some((_, sign)) = special.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        write_header(0, 0, sign, 0, output);
        return Ok(());
    }
    let number = Digits::parse(text).ok_or(UNFIT)?;
    let leading_zeros = (-number.whole_digits()).rem_euclid(4) as usize;
    let groups = (leading_zeros + number.len()).div_ceil(4);
    let weight = (number.whole_digits() - 1).div_euclid(4);
    write_header(groups, weight, if text.starts_with('-') { NEGATIVE } else { 0 }, number.scale() as u16, output);
    let mut digits = std::iter::repeat_n(b'0', leading_zeros).chain(number.all());
    for _ in 0..groups {
        let group = (0..4).fold(0, |group, _| group * 10 + u16::from(digits.next().map_or(0, |digit| digit - b'0')));
        output.put(&group.to_be_bytes());
    }
    Ok(())
}
