//! One value, exactly as its file has it.

use std::sync::Arc;

/// Shares the memory of the page or block that it came from.
pub use parquet::data_type::ByteArray as Blob;

use crate::{ColumnType, decimal};

pub const VALUE_SIZE: usize = size_of::<Value>();
pub const NANOS_PER_DAY: i64 = 86_400_000_000_000;

pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Real(f32),
    Double(f64),
    Decimal {
        unscaled: i128,
        scale: u32,
    },
    /// A decimal as text, if it has more than 128 bits or a negative scale.
    Digits(String),
    /// Days since 1970.
    Date(i64),
    /// Nanoseconds since midnight.
    Time(i128),
    /// Nanoseconds since 1970, on a clock in no particular zone.
    Timestamp(i128),
    /// Nanoseconds since 1970 in UTC.
    Instant(i128),
    Interval {
        months: u32,
        days: u32,
        millis: u32,
    },
    Uuid([u8; 16]),
    /// The file says that it is UTF-8, which is not checked yet.
    Text(Blob),
    /// The file says that it is JSON, which is not checked yet.
    Json(Blob),
    Bytes(Blob),
    List(Vec<Value>),
    Record(Arc<[String]>, Box<[Value]>),
    /// Keys and values.
    Map(Vec<[Value; 2]>),
}

impl Value {
    /// From the arguments of [`decimal::write`], and with its limits.
    #[inline]
    pub fn of_decimal(bytes: &[u8], scale: i64) -> Option<Self> {
        if let Some(unscaled) =
            decimal::to_i128(bytes).filter(|_| (0..=decimal::MAX_SCALE.into()).contains(&scale))
        {
            return Some(Self::Decimal { unscaled, scale: scale as u32 });
        }
        let mut digits = String::new();
        decimal::write(bytes, scale, &mut digits).map(|()| Self::Digits(digits))
    }

    /// About how much memory it takes, decoded or written out.
    #[inline]
    pub fn size(&self) -> usize {
        VALUE_SIZE
            + match self {
                Self::Text(bytes) | Self::Json(bytes) | Self::Bytes(bytes) => bytes.len(),
                Self::Decimal { scale, .. } => *scale as usize,
                Self::Digits(digits) => digits.len(),
                Self::Record(names, _) => names.iter().map(String::len).sum::<usize>() + self.size_of_parts(),
                Self::List(_) | Self::Map(_) => self.size_of_parts(),
                _ => 0,
            }
    }

    /// Kept out of line, because [`Self::size`] is not inlined if it is recursive.
    #[inline(never)]
    fn size_of_parts(&self) -> usize {
        self.parts().iter().map(Self::size).sum()
    }

    pub fn owns_memory(&self) -> bool {
        use Value::{Bytes, Digits, Json, List, Map, Record, Text};
        matches!(self, Digits(_) | Text(_) | Json(_) | Bytes(_) | List(_) | Record(..) | Map(_))
    }

    pub fn parts(&self) -> &[Value] {
        match self {
            Self::List(values) => values,
            Self::Record(_, values) => values,
            Self::Map(pairs) => pairs.as_flattened(),
            _ => &[],
        }
    }

    /// Whether it, or a part of it, is finer than the server's microseconds.
    #[inline]
    pub fn has_nanoseconds(&self) -> bool {
        match self {
            Self::Time(nanos) | Self::Timestamp(nanos) | Self::Instant(nanos) => nanos % 1000 != 0,
            _ => self.parts().iter().any(Self::has_nanoseconds),
        }
    }

    /// The type for a column of such values.
    pub fn column_type(&self) -> Option<ColumnType> {
        Some(match self {
            Self::Null => return None,
            Self::Boolean(_) => ColumnType::Boolean,
            Self::Integer(_) => ColumnType::BigInt,
            Self::Real(_) => ColumnType::Real,
            Self::Double(_) => ColumnType::Double,
            Self::Decimal { .. } | Self::Digits(_) => ColumnType::Numeric,
            Self::Date(_) => ColumnType::Date,
            Self::Time(_) => ColumnType::Time,
            Self::Timestamp(_) => ColumnType::Timestamp,
            Self::Instant(_) => ColumnType::TimestampTz,
            Self::Interval { .. } => ColumnType::Interval,
            Self::Uuid(_) => ColumnType::Uuid,
            Self::Text(_) => ColumnType::Text,
            Self::Bytes(_) => ColumnType::Bytea,
            Self::Json(_) | Self::List(_) | Self::Record(..) | Self::Map(_) => ColumnType::Jsonb,
        })
    }
}
