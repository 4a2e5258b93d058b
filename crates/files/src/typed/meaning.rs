//! Logical types: what an integer or some bytes stand for.

use super::value::{Blob, Value};
use crate::ColumnType;

#[derive(Clone, Copy)]
pub enum Unit {
    Millis = 1_000_000,
    Micros = 1_000,
    Nanos = 1,
}

#[derive(Clone, Copy)]
pub enum Meaning {
    Plain,
    Unsigned32,
    Unsigned64,
    Float16,
    Decimal {
        scale: u32,
    },
    Date,
    Time(Unit),
    Timestamp(Unit),
    Instant(Unit),
    Interval,
    Uuid,
    /// A UUID written as a string.
    UuidText,
    Text,
    Json,
}

impl Meaning {
    pub fn column_type(self) -> Option<ColumnType> {
        Some(match self {
            Self::Plain => return None,
            Self::Unsigned32 => ColumnType::BigInt,
            Self::Unsigned64 | Self::Decimal { .. } => ColumnType::Numeric,
            Self::Float16 => ColumnType::Real,
            Self::Date => ColumnType::Date,
            Self::Time(_) => ColumnType::Time,
            Self::Timestamp(_) => ColumnType::Timestamp,
            Self::Instant(_) => ColumnType::TimestampTz,
            Self::Interval => ColumnType::Interval,
            Self::Uuid | Self::UuidText => ColumnType::Uuid,
            Self::Text => ColumnType::Text,
            Self::Json => ColumnType::Jsonb,
        })
    }

    #[inline]
    pub fn of_integer(self, integer: i64) -> Value {
        let nanos = |unit| i128::from(integer) * unit as i128;
        match self {
            Self::Unsigned32 => Value::Integer((integer as u32).into()),
            Self::Unsigned64 => Value::Decimal { unscaled: (integer as u64).into(), scale: 0 },
            Self::Decimal { scale } => Value::Decimal { unscaled: integer.into(), scale },
            Self::Date => Value::Date(integer),
            Self::Time(unit) => Value::Time(nanos(unit)),
            Self::Timestamp(unit) => Value::Timestamp(nanos(unit)),
            Self::Instant(unit) => Value::Instant(nanos(unit)),
            _ => Value::Integer(integer),
        }
    }

    /// Bytes that are invalid for the logical type stay bytes, and so are rescued.
    #[inline]
    pub fn of_bytes(self, bytes: Blob) -> Value {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| bytes.data()[at + byte]));
        match (self, bytes.data()) {
            (Self::Text | Self::UuidText, _) => Value::Text(bytes),
            (Self::Json, _) => Value::Json(bytes),
            (Self::Decimal { scale }, data) => {
                Value::of_decimal(data, scale.into()).unwrap_or_else(|| Value::Bytes(bytes))
            }
            (Self::Uuid, data) if data.len() == 16 => Value::Uuid(std::array::from_fn(|at| data[at])),
            (Self::Float16, &[low, high]) => Value::Real(half::f16::from_le_bytes([low, high]).into()),
            (Self::Interval, data) if data.len() == 12 => {
                Value::Interval { months: word(0), days: word(4), millis: word(8) }
            }
            _ => Value::Bytes(bytes),
        }
    }
}
