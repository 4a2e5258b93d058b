//! Numbers, read without going through a float.

use std::fmt::LowerExp;
use std::str::FromStr;

/// The most digits that `numeric` has after the point. We apply the same limit to the whole number.
const MAX_DIGITS: usize = 16_383;

/// What separates a number's fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DecimalMark {
    /// `1.234` is a fraction, and `1,234` is ambiguous.
    #[default]
    LikelyPoint,
    /// `1,234` is a fraction, and `1.234` is ambiguous.
    LikelyComma,
    /// `1,234` is 1234.
    Point,
    /// `1.234` is 1234.
    Comma,
}

impl DecimalMark {
    #[inline]
    pub fn is_point(self) -> bool {
        matches!(self, Self::LikelyPoint | Self::Point)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Integer,
    Decimal,
    Exponent,
    /// `NaN` or an infinity.
    NotFinite,
}

/// A number as the server spells it.
#[derive(Clone, Copy)]
pub struct Number<'a> {
    pub text: &'a str,
    pub form: Form,
}

/// Reads an integer. A leading zero is refused, because `00420` is probably a code.
#[inline]
pub fn integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    match digits {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] => text.parse().ok(),
        _ => None,
    }
}

impl<'a> Number<'a> {
    /// Reads a number as JSON writes it, or `NaN` or an infinity.
    #[inline]
    pub fn plain(text: &'a str) -> Option<Self> {
        let digits = |bytes: &[u8]| bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let bytes = text.strip_prefix('-').unwrap_or(text).as_bytes();
        let whole = digits(bytes);
        if whole == 0 {
            return matches!(text, "NaN" | "Infinity" | "-Infinity")
                .then_some(Self { text, form: Form::NotFinite });
        }
        let (form, end) = match &bytes[whole..] {
            [b'.', rest @ ..] if digits(rest) > 0 => (Form::Decimal, whole + 1 + digits(rest)),
            _ => (Form::Integer, whole),
        };
        let (form, exponent) = match &bytes[end..] {
            [] => (form, 0),
            [b'e' | b'E', rest @ ..] => (Form::Exponent, str::from_utf8(rest).ok()?.parse::<i16>().ok()?),
            _ => return None,
        };
        let is_in_range = end + usize::from(exponent.unsigned_abs()) <= MAX_DIGITS;
        (is_in_range && (whole == 1 || bytes[0] != b'0')).then_some(Self { text, form })
    }

    /// Reads a number as people write it: `+5`, `.5`, `1,5`, `1.234,50`, `1 234.50`, `(1.50)`.
    #[inline]
    pub fn written(text: &'a str, mark: DecimalMark, scratch: &'a mut String) -> Option<Self> {
        match Self::plain(text) {
            Some(number) if mark.is_point() || number.form != Form::Decimal => Some(number),
            Some(number) if mark == DecimalMark::LikelyComma => {
                (!could_be_thousands(text, '.')).then_some(number)
            }
            _ => Self::plain(normalize(text, mark, scratch)?),
        }
    }

    /// `12.00` is 12.
    pub fn to_integer(self) -> Option<i64> {
        match self.form {
            Form::Integer => integer(self.text),
            Form::Decimal => integer(self.text.trim_end_matches('0').strip_suffix('.')?),
            Form::Exponent => {
                let float = self.to_float::<f64>(f64::DIGITS)?;
                (float.fract() == 0.0 && float.abs() < 1e15).then_some(float as i64)
            }
            Form::NotFinite => None,
        }
    }

    /// The nearest float, if printing it gives the same digits. It always does for up to `exact_digits` of them.
    pub fn to_float<F: FromStr + LowerExp + Into<f64> + Copy>(self, exact_digits: u32) -> Option<F> {
        let float = self.text.parse::<F>().ok()?;
        if self.form == Form::NotFinite
            || self.form != Form::Exponent && self.text.len() <= exact_digits as usize
        {
            return Some(float);
        }
        let count = significant(self.text).count();
        let is_ordinary = (1e-37..1e38).contains(&float.into().abs());
        let gives = |printed: String| significant(&printed).eq(significant(self.text));
        let is_kept = count == 0
            || is_ordinary && count <= exact_digits as usize
            || gives(format!("{float:e}"))
            || gives(format!("{float:.0$e}", count - 1));
        is_kept.then_some(float)
    }
}

fn significant(number: &str) -> impl Iterator<Item = u8> {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit)
}

/// Whether `mark` stands between digits as it would between thousands.
pub fn could_be_thousands(text: &str, mark: char) -> bool {
    let mut groups = text.trim_start_matches(['-', '+']).split(mark);
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(|group| group.len() == 3)
}

fn normalize<'a>(text: &str, mark: DecimalMark, scratch: &'a mut String) -> Option<&'a str> {
    match text {
        "nan" => return Some("NaN"),
        "inf" | "Inf" => return Some("Infinity"),
        "-inf" | "-Inf" => return Some("-Infinity"),
        _ => {}
    }
    // `(1.50)` and `1.50-` are negative. They need a fraction, because `(1)` may be a footnote.
    let accounting =
        text.strip_prefix('(').and_then(|it| it.strip_suffix(')')).or_else(|| text.strip_suffix('-'));
    let negated = text.strip_prefix(['-', '\u{2212}']).or(accounting.filter(|it| it.contains(['.', ','])));
    let unsigned = negated.or_else(|| text.strip_prefix('+')).unwrap_or(text);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.' || first == ',') {
        return None;
    }
    let point = match mark {
        DecimalMark::Point => '.',
        DecimalMark::Comma => ',',
        // With both marks, the last is the decimal one.
        _ if text.contains('.') && text.contains(',') => text.chars().rfind(|it| matches!(it, '.' | ','))?,
        DecimalMark::LikelyPoint => '.',
        DecimalMark::LikelyComma => ',',
    };
    let (whole, fraction) =
        unsigned.split_once(point).map_or((unsigned, None), |(it, rest)| (it, Some(rest)));
    scratch.clear();
    scratch.extend(negated.map(|_| '-'));
    match whole.chars().find(|it| !it.is_ascii_digit()) {
        Some(gap @ (',' | '.' | ' ' | '\'' | '\u{a0}' | '\u{202f}' | '\u{2019}')) => {
            // Without a fraction it may be an address or a telephone number.
            let is_sure = fraction.is_some() || matches!(mark, DecimalMark::Point | DecimalMark::Comma);
            (is_sure && could_be_thousands(whole, gap)).then(|| scratch.extend(whole.split(gap)))?;
        }
        _ => scratch.push_str(if whole.is_empty() { "0" } else { whole }),
    }
    scratch.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    Some(scratch)
}
