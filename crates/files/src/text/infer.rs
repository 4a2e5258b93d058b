//! Inferring the type of text, such that nothing is lost. Fitting accepts more, as the column then says what is meant.

use super::fit::{self, trimmed};
use super::kind::{Kind, Style};
use crate::ColumnType::{
    self, BigInt, Boolean, Date, Jsonb, Numeric, Text, Time, Timestamp, TimestampTz, Uuid,
};
use crate::Spelling;
use crate::spelling::moment::{Moment, Scanner};
use crate::spelling::number::{self, Form, Number};

/// A spreadsheet's failed formulas are rescued, and leave their column's type as it is.
const SHEET_ERRORS: [&str; 6] = ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

/// Any number, date, time, boolean or UUID that was cut off can be completed by a suffix of one of these.
const ENDINGS: [&str; 4] = ["-01-01 01:01:01", "true", "false", "-1111-1111-1111-111111111111"];

/// Whether a field is a word that can't stand in a column of numbers. `N/A` and `NaN` can.
pub fn is_word(text: &str) -> bool {
    let style = Style { has_null_words: true, ..Style::default() };
    let is_neutral = style.is_missing(Kind::Field, text) || SHEET_ERRORS.contains(&text) || text == r"\N";
    let is_number = || Number::written(text, style.decimal_mark, &mut String::new()).is_some();
    text.contains(char::is_alphabetic) && !is_neutral && !is_number()
}

pub struct Inferrer<'a> {
    style: Style,
    spelling: &'a Spelling,
    scratch: String,
}

impl<'a> Inferrer<'a> {
    pub fn new(style: Style, spelling: &'a Spelling) -> Self {
        Self { style, spelling, scratch: String::new() }
    }

    /// The type that holds all the values. `None` if none of them shows a type.
    pub fn common<'t>(&mut self, values: impl Iterator<Item = (Kind, &'t str)>) -> Option<ColumnType> {
        let mut common = None;
        for (kind, text) in values.filter(|(kind, _)| *kind != Kind::Null) {
            let Some(own) = self.of(kind, trimmed(text)).filter(|own| common != Some(*own)) else { continue };
            common = Some(common.unwrap_or(own).joined(own));
            if common == Some(Text) {
                break;
            }
        }
        common
    }

    /// Whether the field could be the start of a value of another type, as `2026-01-0` and `2026` could.
    pub fn may_be_truncated(&mut self, text: &str) -> bool {
        let Some(own @ (Text | BigInt)) = self.of(Kind::Field, trimmed(text)) else { return false };
        let mut ends = ENDINGS.iter().flat_map(|ending| (0..ending.len()).map(|at| &ending[at..]));
        text.len() < 64
            && ends.any(|end| {
                let whole = self.of(Kind::Field, &[text.trim_start(), end].concat());
                whole.is_some_and(|whole| whole != own && whole != Text)
            })
    }

    /// `None` for a value that says nothing of its column.
    #[inline]
    fn of(&mut self, kind: Kind, text: &str) -> Option<ColumnType> {
        match kind {
            Kind::Null | Kind::Placeholder | Kind::Unstorable => None,
            Kind::Typed(known) => Some(known),
            Kind::Boolean => Some(Boolean),
            Kind::Nested => Some(Jsonb),
            Kind::Number if number::integer(text).is_some() => Some(BigInt),
            Kind::Number => Some(Number::plain(text).map_or(Text, |_| Numeric)),
            Kind::String | Kind::Field => {
                let formatted = self.spelling.formatted(text).map(|moment| self.of_moment(moment));
                let own = formatted.or_else(|| (kind == Kind::Field).then(|| self.of_field(text))?);
                let is_neutral = || {
                    self.style.is_missing(kind, text) || kind == Kind::Field && SHEET_ERRORS.contains(&text)
                };
                own.or_else(|| self.of_string(text)).or_else(|| (!is_neutral()).then_some(Text))
            }
        }
    }

    #[inline]
    fn of_field(&mut self, text: &str) -> Option<ColumnType> {
        if number::integer(text).is_some() {
            return Some(BigInt);
        }
        // No number has a dash there, and most dates do.
        if text.as_bytes().get(4) == Some(&b'-') && text.len() >= 10 {
            return None;
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return Some(Boolean);
        }
        let number = Number::written(text, self.style.decimal_mark, &mut self.scratch)?;
        match number.form {
            // A telephone number, and a code such as 12E3.
            Form::Integer if text.starts_with('+') => None,
            Form::Exponent if !number.text[1..].contains(['.', '+', '-']) => None,
            Form::Integer if number.to_integer().is_some() => Some(BigInt),
            _ => Some(Numeric),
        }
    }

    #[inline]
    fn of_string(&self, text: &str) -> Option<ColumnType> {
        if let Some(moment) = Moment::unambiguous(text) {
            return Some(self.of_moment(moment));
        }
        // 12:30 may be minutes and seconds, or a score.
        let is_time = text.len() >= 7 && Scanner::whole(text, Scanner::time).is_some();
        is_time.then_some(Time).or_else(|| (text.len() == 36 && fit::uuid(text).is_some()).then_some(Uuid))
    }

    fn of_moment(&self, moment: Moment) -> ColumnType {
        match moment {
            Moment { time: None, .. } => Date,
            Moment { offset: None, .. } if !self.spelling.is_zone_given() => Timestamp,
            _ => TimestampTz,
        }
    }
}
