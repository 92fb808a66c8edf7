//! Numbers as people write them: `1.234,50`, `1,234.5`, `1 234,5`, `(12.5)`, `12.5-`, and as amounts `$1,120.10` and `5%`.

/// The decimal mark. The other character may separate thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    pub fn decimal(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    pub fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }
}

/// A text that is a number under at least one decimal mark.
#[derive(Debug, Clone, Copy)]
pub struct Numeral<'a> {
    is_negative: bool,
    digits: &'a str,
    exponent: &'a str,
    /// Whether the sign is absent, or a leading `-`.
    has_plain_sign: bool,
    /// Whether it is negative by brackets or a trailing minus. It could then also be a footnote `(1)` or an extension
    /// `12-`.
    pub has_odd_sign: bool,
    /// Whether it has a currency or a percent sign.
    pub has_unit: bool,
    is_percent: bool,
}

/// A numeral under one decimal mark.
#[derive(Debug, Clone, Copy)]
pub struct Number<'a> {
    numeral: Numeral<'a>,
    mark: DecimalMark,
    whole: &'a str,
    pub fraction: Option<&'a str>,
    /// What stands between the thousands.
    pub grouping: Option<char>,
}

const GROUPINGS: [char; 8] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The text must be trimmed.
pub fn parse(text: &str) -> Option<Numeral<'_>> {
    let unsigned = (text.strip_prefix(['-', '\u{2212}']))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'))
        .or_else(|| text.strip_suffix(['-', '\u{2212}']));
    let body = unsigned.unwrap_or(text);
    let end = body.find(|c: char| !c.is_ascii_digit() && !GROUPINGS.contains(&c)).unwrap_or(body.len());
    let (digits, exponent) = body.split_at(end);
    if !exponent.is_empty() {
        // `1E5` is more often a code.
        let power = exponent.strip_prefix(['e', 'E'])?;
        let power = power.strip_prefix(['+', '-']).or(digits.contains(['.', ',']).then_some(power))?;
        is_digits(power).then_some(())?;
    }
    let has_plain_sign = unsigned.is_none() || text.starts_with('-');
    let has_odd_sign = unsigned.is_some() && !text.starts_with(['-', '\u{2212}']);
    let numeral = Numeral {
        is_negative: unsigned.is_some(),
        digits,
        exponent,
        has_plain_sign,
        has_odd_sign,
        has_unit: false,
        is_percent: false,
    };
    numeral.under(DecimalMark::Point).or_else(|| numeral.under(DecimalMark::Comma)).map(|_| numeral)
}

/// Like [`parse`], and also with a currency or a percent sign.
pub fn parse_amount(text: &str) -> Option<Numeral<'_>> {
    parse(text).or_else(|| {
        let is_digit = |c: char| c.is_ascii_digit();
        let (Some(first), Some(end)) = (text.find(is_digit), text.rfind(is_digit).map(|last| last + 1)) else {
            // Excel's accounting format writes zero as `$ -`.
            let is_zero =
                text.split_once('-').is_some_and(|(before, after)| is_currency([before, after].concat().trim()));
            return parse("0").filter(|_| is_zero).map(|zero| Numeral { has_unit: true, ..zero });
        };
        let start = text[..first].strip_suffix('.').map_or(first, str::len);
        let around = [&text[..start], &text[end..]].concat();
        let is_sign = |c: &char| matches!(c, '-' | '\u{2212}' | '(' | ')' | '+');
        let (sign, unit): (String, String) = around.chars().filter(|c| !c.is_whitespace()).partition(is_sign);
        let is_negative = matches!(sign.as_str(), "-" | "\u{2212}" | "()");
        let is_amount = (is_negative || matches!(sign.as_str(), "" | "+")) && (unit == "%" || is_currency(&unit));
        let numeral = parse(&text[start..end]).filter(|numeral| is_amount && numeral.exponent.is_empty())?;
        Some(Numeral { is_negative, has_plain_sign: false, has_unit: true, is_percent: unit == "%", ..numeral })
    })
}

/// A symbol, perhaps after a country's letters as in `US$`, or the name of a common currency.
fn is_currency(unit: &str) -> bool {
    const NAMES: &str = "USD EUR GBP CHF JPY CNY INR CAD AUD NZD BRL MXN SEK NOK DKK PLN CZK ZAR kr zł Kč";
    let symbol = unit.strip_suffix(|c| matches!(c, '$' | '¢' | '£' | '¥' | '฿' | '\u{20a0}'..='\u{20c0}'));
    symbol.is_some_and(|country| country.len() <= 2 && country.bytes().all(|byte| byte.is_ascii_uppercase()))
        || NAMES.split(' ').any(|name| name == unit)
}

impl<'a> Numeral<'a> {
    pub fn has_mark(self) -> bool {
        self.digits.contains(['.', ','])
    }

    pub fn under(self, mark: DecimalMark) -> Option<Number<'a>> {
        let (whole, fraction) = match self.digits.split_once(mark.decimal()) {
            Some((whole, fraction)) => (whole, Some(is_digits(fraction).then_some(fraction)?)),
            None => (self.digits, None),
        };
        let grouping = whole.chars().find(|c| !c.is_ascii_digit());
        let is_valid = match grouping {
            // Digits with a leading zero are a code, not a number.
            _ if whole.len() > 1 && whole.starts_with('0') => false,
            None => !whole.is_empty() || (fraction.is_some() && mark == DecimalMark::Point),
            Some(grouping) => {
                let is_group =
                    |(at, group): (usize, &str)| is_digits(group) && (group.len() == 3 || (at == 0 && group.len() < 3));
                self.exponent.is_empty() && whole.split(grouping).enumerate().all(is_group)
            }
        };
        is_valid.then_some(Number { numeral: self, mark, whole, fraction, grouping })
    }
}

impl Number<'_> {
    /// Whether it is written as JSON would write it.
    pub fn is_plain(self) -> bool {
        let has_plain_fraction = self.fraction.is_none() || (self.mark == DecimalMark::Point && !self.whole.is_empty());
        self.numeral.has_plain_sign && self.grouping.is_none() && has_plain_fraction
    }

    /// Whether it could as well be an IP address.
    pub fn is_like_address(self) -> bool {
        let is_octet = |group: &str| group.parse::<u8>().is_ok();
        self.fraction.is_none() && self.whole.split('.').count() == 4 && self.whole.split('.').all(is_octet)
    }

    /// Whether it could as well be a list of three-digit ids.
    pub fn is_like_list(self) -> bool {
        self.grouping == Some(',') && !self.is_amount()
    }

    /// Whether it has something that a list of three-digit ids never has: a sign, a fraction, or a short first group.
    pub fn is_amount(self) -> bool {
        self.numeral.is_negative
            || self.fraction.is_some()
            || self.whole.bytes().take_while(u8::is_ascii_digit).count() < 3
    }

    pub fn write_plain(self, plain: &mut String) {
        plain.extend(self.numeral.is_negative.then_some('-'));
        plain.extend(self.whole.is_empty().then_some('0'));
        plain.extend(self.whole.chars().filter(char::is_ascii_digit));
        if let Some(fraction) = self.fraction {
            plain.push('.');
            plain.push_str(fraction);
        }
        plain.push_str(if self.numeral.is_percent { "e-2" } else { self.numeral.exponent });
    }
}
