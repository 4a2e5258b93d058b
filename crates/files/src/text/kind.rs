//! What is known of a value in a text file before it is read as a type.

use super::escape::push_json_string;
use crate::ColumnType;
use crate::spelling::number::{DecimalMark, Form, Number};

/// What the file's syntax says of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    /// A CSV field, which may spell anything.
    Field,
    /// A JSON string, which is no number or boolean unless its column is one.
    String,
    Number,
    Boolean,
    /// A JSON object or list.
    Nested,
    /// Its type is known from a schema.
    Typed(ColumnType),
    /// Debezium's placeholder for an unchanged value. It says nothing about the column's type.
    Placeholder,
    /// The server can't hold it as it is, so it is escaped and can only be rescued.
    Unstorable,
}

/// How a file writes numbers and missing values.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub decimal_mark: DecimalMark,
    /// Whether words such as `NULL` and `N/A` mean NULL in columns that aren't text.
    pub has_null_words: bool,
}

impl Style {
    /// `NA` is also Namibia, so a text column keeps such words.
    pub fn is_missing(self, kind: Kind, trimmed: &str) -> bool {
        let is_word =
            matches!(trimmed, "" | "NULL" | "null" | "Null" | "NA" | "N/A" | "n/a" | "#N/A" | "None");
        kind == Kind::Field && is_word && (self.has_null_words || trimmed.is_empty())
    }
}

pub fn push_json(json: &mut String, kind: Kind, text: &str) {
    use ColumnType::{BigInt, Boolean, Double, Integer, Jsonb, Numeric, Real, SmallInt};
    let is_json = match kind {
        Kind::Boolean | Kind::Nested | Kind::Typed(Boolean | Jsonb) => true,
        Kind::Number | Kind::Typed(SmallInt | Integer | BigInt | Real | Double | Numeric) => {
            Number::plain(text).is_some_and(|number| number.form != Form::NotFinite)
        }
        _ => false,
    };
    if is_json { json.push_str(text) } else { push_json_string(json, text.as_bytes()) }
}
