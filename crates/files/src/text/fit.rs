//! Converting text to a given type, if that does not change the value.
//!
//! Dates and times are never left to the server, which would guess at `01/02/2024` and read `now` as the time.

use super::json_value::{array_literal, is_storable_json};
use super::kind::{Kind, Style, push_json};
use crate::spelling::moment::{Moment, Scanner};
use crate::spelling::number::{self, DecimalMark, Form, Number};
use crate::{Cells, ColumnType, Spelling};

pub struct TextFitter<'a> {
    to: ColumnType,
    decimal_mark: DecimalMark,
    spelling: &'a Spelling,
    scratch: String,
}

impl<'a> TextFitter<'a> {
    pub fn new(to: ColumnType, style: Style, spelling: &'a Spelling) -> Self {
        Self { to, decimal_mark: style.decimal_mark, spelling, scratch: String::new() }
    }

    /// Adds a cell, unless the value doesn't fit.
    #[inline]
    pub fn push(&mut self, kind: Kind, whole: &str, cells: &mut Cells) -> Option<()> {
        if kind == Kind::Unstorable {
            return None;
        }
        if self.to == ColumnType::Text {
            cells.push_varlena(whole.as_bytes());
            return Some(());
        }
        let text = trimmed(whole);
        match self.to {
            ColumnType::Boolean => cells.push_word(boolean(text)?.into()),
            ColumnType::SmallInt => cells.push_word(i16::try_from(self.integer(text)?).ok()?.into()),
            ColumnType::Integer => cells.push_word(i32::try_from(self.integer(text)?).ok()?.into()),
            ColumnType::BigInt => cells.push_word(self.integer(text)?),
            ColumnType::Real => {
                cells.push_word((self.number(text)?.to_float::<f32>(f32::DIGITS)?.to_bits() as i32).into());
            }
            ColumnType::Double => {
                cells.push_word(self.number(text)?.to_float::<f64>(f64::DIGITS)?.to_bits() as i64)
            }
            ColumnType::Numeric => match self.number(text)? {
                Number { text, form: Form::Integer | Form::Decimal } => cells.push_numeric(text),
                Number { text, .. } => cells.push_input(text),
            },
            ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz => {
                cells.push_word(self.moment(kind, text).or_else(|| self.infinity(text))?);
            }
            ColumnType::Time => cells.push_word(Scanner::whole(text, Scanner::time)?),
            ColumnType::Uuid => cells.push_fixed(uuid(text)?),
            ColumnType::Bytea => match whole.strip_prefix(r"\x") {
                Some(digits) => {
                    cells.push_varlena(&digits.as_bytes().chunks(2).map(hex).collect::<Option<Vec<_>>>()?)
                }
                None if matches!(kind, Kind::Field | Kind::String | Kind::Placeholder) => {
                    cells.push_varlena(whole.as_bytes())
                }
                None => return None,
            },
            // A bare number has no unit.
            ColumnType::Interval => {
                cells.push_input(text.contains(|it: char| it == ':' || it.is_alphabetic()).then_some(text)?)
            }
            ColumnType::Jsonb if kind == Kind::Nested || kind == Kind::Field && is_storable_json(text) => {
                cells.push_input(text)
            }
            ColumnType::Jsonb | ColumnType::Other if kind == Kind::Field && text.is_empty() => return None,
            ColumnType::Jsonb => {
                self.scratch.clear();
                push_json(&mut self.scratch, kind, whole);
                cells.push_input(&self.scratch);
            }
            ColumnType::Array if kind != Kind::Nested && text.starts_with('{') => cells.push_input(text),
            ColumnType::Array => cells.push_input(array_literal(text, &mut self.scratch)?),
            ColumnType::Text | ColumnType::Other => cells.push_input(whole),
        }
        Some(())
    }

    /// Adds a cell for a misfit: NULL, or a time without the digits that are finer than the server's.
    pub fn push_nearest(&mut self, kind: Kind, text: &str, cells: &mut Cells) {
        let is_time = matches!(self.to, ColumnType::Time | ColumnType::Timestamp | ColumnType::TimestampTz);
        let cut = text.rsplit_once('.').filter(|_| is_time).and_then(|(before, fraction)| {
            let after = fraction.get(6..)?.trim_start_matches(|it: char| it.is_ascii_digit());
            Some(format!("{before}.{}{after}", &fraction[..6]))
        });
        if cut.and_then(|cut| self.push(kind, &cut, cells)).is_none() {
            cells.push_null();
        }
    }

    #[inline]
    fn integer(&mut self, text: &str) -> Option<i64> {
        number::integer(text).or_else(|| self.number(text)?.to_integer())
    }

    #[inline]
    fn number<'t>(&'t mut self, text: &'t str) -> Option<Number<'t>> {
        Number::written(text, self.decimal_mark, &mut self.scratch)
    }

    #[inline]
    fn moment(&self, kind: Kind, text: &str) -> Option<i64> {
        let formatted = if matches!(kind, Kind::Typed(_)) { None } else { self.spelling.formatted(text) };
        let moment = formatted.or_else(|| Moment::unambiguous(text)).or_else(|| Moment::year_last(text))?;
        match self.to {
            ColumnType::TimestampTz => self.spelling.instant(moment),
            _ if moment.offset.is_some() => None,
            ColumnType::Timestamp => Some(moment.local()),
            _ => (moment.time.unwrap_or(0) == 0).then_some(moment.day.into()),
        }
    }

    fn infinity(&self, text: &str) -> Option<i64> {
        let last = if self.to == ColumnType::Date { i32::MAX.into() } else { i64::MAX };
        match text {
            "infinity" => Some(last),
            "-infinity" => Some(-last - 1),
            _ => None,
        }
    }
}

#[inline]
pub fn trimmed(text: &str) -> &str {
    let is_bare = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    if is_bare(text.as_bytes().first()) && is_bare(text.as_bytes().last()) { text } else { text.trim() }
}

fn boolean(text: &str) -> Option<bool> {
    const WORDS: [[&str; 2]; 6] =
        [["false", "true"], ["f", "t"], ["0", "1"], ["no", "yes"], ["n", "y"], ["off", "on"]];
    WORDS.as_flattened().iter().position(|word| word.eq_ignore_ascii_case(text)).map(|at| at % 2 == 1)
}

/// Reads a UUID with its four dashes or with none, and perhaps in braces.
pub fn uuid(text: &str) -> Option<[u8; 16]> {
    let text = text.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(text);
    matches!(text.len(), 32 | 36).then(|| uuid::Uuid::try_parse(text).ok())?.map(uuid::Uuid::into_bytes)
}

#[inline]
fn hex(pair: &[u8]) -> Option<u8> {
    let digit = |at: usize| char::from(*pair.get(at)?).to_digit(16);
    Some((digit(0)? * 16 + digit(1)?) as u8)
}
