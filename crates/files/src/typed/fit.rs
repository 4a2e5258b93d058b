//! Fitting typed values to a column's type, where that changes none of them.

use std::fmt::Write;
use std::ops::Range;

use super::value::{NANOS_PER_DAY, Value};
use super::write;
use crate::spelling::moment::{DAYS_FROM_1970_TO_2000, MICROS_PER_DAY, Moment};
use crate::spelling::number::Number;
use crate::text::{Texts, storable};
use crate::{Cells, ColumnType, Fitted, Spelling, Values};

/// The server's ranges, counted from 2000.
const DATES: Range<i64> = -2_451_545..2_145_031_949;
const TIMESTAMPS: Range<i64> = -211_813_488_000_000_000..9_223_371_331_200_000_000;

pub struct Field {
    pub name: String,
    /// `None` if it can only be NULL.
    pub declared: Option<ColumnType>,
    /// The server's type, if an export wrote the file.
    pub type_name: Option<String>,
}

pub struct TypedValues {
    declared: Option<ColumnType>,
    type_name: Option<String>,
    values: Vec<Value>,
    owns_memory: bool,
}

/// Skips dropping values that own nothing. The backend drops this, and would have to fetch each from another core.
impl Drop for TypedValues {
    fn drop(&mut self) {
        if !self.owns_memory {
            std::mem::take(&mut self.values).into_iter().for_each(std::mem::forget);
        }
    }
}

impl Values for TypedValues {
    /// The type comes from the schema, so that it doesn't depend on which file was loaded first.
    fn infer(&self, _: &Spelling) -> Option<ColumnType> {
        self.declared
    }

    fn type_name(&self) -> Option<&str> {
        self.type_name.as_deref()
    }

    fn fit(&self, to: ColumnType, spelling: &Spelling) -> Fitted {
        let (mut cells, mut misfits) = (Cells::with_capacity(self.values.len()), Vec::new());
        let mut fitter = ValueFitter { cells: &mut cells, spelling, text: String::new() };
        let (mut parsed, takes_literals) = (None, self.has_literals_for(to));
        for (row, value) in self.values.iter().enumerate() {
            let fits = match value {
                Value::Null => {
                    fitter.cells.push_null();
                    true
                }
                _ if takes_literals && let Some(literal) = self.string(value, to) => {
                    fitter.cells.push_input(literal);
                    true
                }
                _ if !matches!(to, ColumnType::Text | ColumnType::Bytea)
                    && self.string(value, to).is_some() =>
                {
                    let Fitted { cells, misfits } = parsed.get_or_insert_with(|| self.parse(to, spelling));
                    fitter.cells.push(cells.get(row));
                    misfits.binary_search(&row).is_err()
                }
                _ if fitter.push(value, to).is_none() => {
                    fitter.cells.push_null();
                    false
                }
                // The column gets the microseconds, and the whole value is rescued.
                _ => matches!(to, ColumnType::Text | ColumnType::Jsonb) || !value.has_nanoseconds(),
            };
            if !fits {
                misfits.push(row);
            }
        }
        Fitted { cells, misfits }
    }

    fn infer_row(&self, row: usize, _: &Spelling) -> Option<ColumnType> {
        let own = self.values[row].column_type()?;
        self.declared.filter(|it| *it != ColumnType::Jsonb).or(Some(own))
    }

    fn json(&self, row: usize) -> Option<String> {
        let (value, mut json) = (&self.values[row], String::new());
        write::json(value, &mut json);
        (!matches!(value, Value::Null)).then_some(json)
    }
}

impl TypedValues {
    pub fn new(Field { declared, type_name, .. }: &Field, values: Vec<Value>) -> Self {
        let owns_memory = values.iter().any(Value::owns_memory);
        Self { declared: *declared, type_name: type_name.clone(), values, owns_memory }
    }

    /// Whether an export wrote these strings as the server's text for another type. The server then parses them itself.
    fn has_literals_for(&self, to: ColumnType) -> bool {
        let is_string = |name: &str| name == "text" || name.starts_with("character");
        let is_json = |name: &str| name.starts_with("json");
        self.type_name.as_deref().is_some_and(|name| match to {
            ColumnType::Text | ColumnType::Bytea => false,
            ColumnType::Jsonb => is_json(name),
            _ => !is_string(name) && !is_json(name),
        })
    }

    /// Strings fit a type just as those of a text file do.
    fn parse(&self, to: ColumnType, spelling: &Spelling) -> Fitted {
        Texts::from_strings(self.values.iter().map(|value| self.string(value, to))).fit(to, spelling)
    }

    #[inline]
    fn string<'a>(&self, value: &'a Value, to: ColumnType) -> Option<&'a str> {
        match value {
            // In a union, the string "12" must not become the number 12.
            _ if to == ColumnType::Jsonb && self.declared == Some(to) && self.type_name.is_none() => None,
            Value::Text(bytes) | Value::Json(bytes) => storable(bytes.data()),
            _ => None,
        }
    }
}

struct ValueFitter<'a> {
    cells: &'a mut Cells,
    spelling: &'a Spelling,
    text: String,
}

impl ValueFitter<'_> {
    /// Adds no cell if it doesn't fit.
    #[inline]
    fn push(&mut self, value: &Value, to: ColumnType) -> Option<()> {
        self.text.clear();
        let text = &mut self.text;
        match (to, value) {
            (ColumnType::Boolean, Value::Boolean(it)) => self.cells.push_word((*it).into()),
            (ColumnType::SmallInt, _) => {
                self.cells.push_word(i16::try_from(integer(value, text)?).ok()?.into())
            }
            (ColumnType::Integer, _) => {
                self.cells.push_word(i32::try_from(integer(value, text)?).ok()?.into())
            }
            (ColumnType::BigInt, _) => self.cells.push_word(integer(value, text)?),
            (ColumnType::Real, _) => self.cells.push_word((real(value, text)?.to_bits() as i32).into()),
            (ColumnType::Double, _) => self.cells.push_word(double(value, text)?.to_bits() as i64),
            (ColumnType::Numeric, _) => match digits(value, text) {
                Some(digits) => self.cells.push_numeric(digits),
                None => self.cells.push_input(special_float(value, text)?),
            },
            (ColumnType::Date, _) => self.cells.push_word(date(value)?),
            (ColumnType::Time, Value::Time(nanos)) if (0..=NANOS_PER_DAY.into()).contains(nanos) => {
                self.cells.push_word(*nanos as i64 / 1000)
            }
            (ColumnType::Timestamp, _) => self.cells.push_word(timestamp(value)?),
            (ColumnType::TimestampTz, Value::Instant(nanos)) => self.cells.push_word(micros(*nanos)?),
            (ColumnType::TimestampTz, _) => self.cells.push_word(instant(timestamp(value)?, self.spelling)?),
            (ColumnType::Interval, &Value::Interval { months, days, millis }) => {
                let (months, days) = (i32::try_from(months).ok()? as u128, i32::try_from(days).ok()? as u128);
                self.cells
                    .push_fixed((months << 96 | days << 64 | (u128::from(millis) * 1000)).to_le_bytes());
            }
            (ColumnType::Uuid, Value::Uuid(bytes)) => self.cells.push_fixed(*bytes),
            (ColumnType::Uuid, Value::Bytes(bytes)) => self.cells.push_fixed(bytes.data().try_into().ok()?),
            (ColumnType::Bytea, Value::Uuid(bytes)) => self.cells.push_varlena(bytes),
            (ColumnType::Bytea, Value::Bytes(it) | Value::Text(it) | Value::Json(it)) => {
                self.cells.push_varlena(it.data())
            }
            // Older writers store strings as plain bytes.
            (ColumnType::Text, Value::Bytes(it) | Value::Text(it) | Value::Json(it)) => {
                self.cells.push_varlena(storable(it.data())?.as_bytes())
            }
            (ColumnType::Other, Value::Bytes(it)) => self.cells.push_input(storable(it.data())?),
            (ColumnType::Text, _) if write::text(value, text) => self.cells.push_varlena(text.as_bytes()),
            (ColumnType::Other, _) if write::text(value, text) => self.cells.push_input(text),
            (ColumnType::Jsonb, _) if write::json(value, text) => self.cells.push_input(text),
            (ColumnType::Array, Value::List(values)) if write::array(values, text) => {
                self.cells.push_input(text)
            }
            _ => return None,
        }
        Some(())
    }
}

/// A finite number, with no exponent.
#[inline]
fn digits<'a>(value: &Value, text: &'a mut String) -> Option<&'a str> {
    match value {
        Value::Integer(_) | Value::Decimal { .. } | Value::Digits(_) => _ = write::text(value, text),
        Value::Real(it) if it.is_finite() => _ = write!(text, "{it}"),
        Value::Double(it) if it.is_finite() => _ = write!(text, "{it}"),
        _ => return None,
    }
    Some(text)
}

fn special_float<'a>(value: &Value, text: &'a mut String) -> Option<&'a str> {
    (matches!(value, Value::Real(_) | Value::Double(_)) && write::text(value, text)).then_some(text)
}

fn number<'a>(value: &Value, text: &'a mut String) -> Option<Number<'a>> {
    Number::plain(digits(value, text)?)
}

#[inline]
fn integer(value: &Value, text: &mut String) -> Option<i64> {
    let whole = |it: f64| i64::try_from(it as i128).ok().filter(|_| it.fract() == 0.0);
    match value {
        Value::Integer(it) => Some(*it),
        Value::Real(it) => whole((*it).into()),
        Value::Double(it) => whole(*it),
        _ => number(value, text)?.to_integer(),
    }
}

#[inline]
fn real(value: &Value, text: &mut String) -> Option<f32> {
    match *value {
        Value::Real(it) => Some(it),
        Value::Double(it) if f64::from(it as f32) == it || it.is_nan() => Some(it as f32),
        _ => number(value, text)?.to_float(f32::DIGITS),
    }
}

#[inline]
fn double(value: &Value, text: &mut String) -> Option<f64> {
    match *value {
        Value::Double(it) => Some(it),
        Value::Real(it) => Some(it.into()),
        Value::Integer(it) if it.unsigned_abs() <= 1 << 53 => Some(it as f64),
        _ => number(value, text)?.to_float(f64::DIGITS),
    }
}

#[inline]
fn date(value: &Value) -> Option<i64> {
    let days = match *value {
        Value::Date(days) => days,
        Value::Timestamp(nanos) if nanos % i128::from(NANOS_PER_DAY) == 0 => {
            (nanos / i128::from(NANOS_PER_DAY)) as i64
        }
        _ => return None,
    };
    Some(days - DAYS_FROM_1970_TO_2000).filter(|it| DATES.contains(it))
}

#[inline]
fn timestamp(value: &Value) -> Option<i64> {
    match *value {
        Value::Timestamp(nanos) => micros(nanos),
        Value::Date(days) => micros(i128::from(days) * i128::from(NANOS_PER_DAY)),
        _ => None,
    }
}

fn instant(local: i64, spelling: &Spelling) -> Option<i64> {
    let moment = Moment {
        day: local.div_euclid(MICROS_PER_DAY) as i32,
        time: Some(local.rem_euclid(MICROS_PER_DAY)),
        offset: None,
    };
    spelling.instant(moment).filter(|it| TIMESTAMPS.contains(it))
}

#[inline]
fn micros(nanos: i128) -> Option<i64> {
    let micros = nanos.div_euclid(1000) - i128::from(DAYS_FROM_1970_TO_2000 * MICROS_PER_DAY);
    i64::try_from(micros).ok().filter(|it| TIMESTAMPS.contains(it))
}
