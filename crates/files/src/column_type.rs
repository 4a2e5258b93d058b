//! The server's types, as far as files need to tell them apart.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnType {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    Numeric,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Bytea,
    Text,
    Jsonb,
    /// A declared array. Lists are written as array literals, and the server's input function has the last word.
    Array,
    /// Any other declared type. Its values go to the server's input function as text.
    Other,
}

impl ColumnType {
    /// The narrowest type that holds the values of both unchanged. `None` for unrelated types.
    pub fn widened(self, other: Self) -> Option<Self> {
        const LADDERS: [&[ColumnType]; 3] = [
            &[ColumnType::SmallInt, ColumnType::Integer, ColumnType::BigInt, ColumnType::Numeric],
            &[ColumnType::Real, ColumnType::Double],
            &[ColumnType::Date, ColumnType::Timestamp],
        ];
        let higher = |ladder: &[Self]| {
            let rung = |of| ladder.iter().position(|it| *it == of);
            Some(ladder[rung(self)?.max(rung(other)?)])
        };
        if self == other { Some(self) } else { LADDERS.into_iter().find_map(higher) }
    }

    pub fn can_widen(self) -> bool {
        matches!(self, Self::SmallInt | Self::Integer | Self::BigInt | Self::Real | Self::Date)
    }

    /// The type for a new column that has values of both. Unrelated types give `text` or `jsonb`.
    pub fn joined(self, other: Self) -> Self {
        let is_number = |it: Self| it.widened(Self::Numeric).or(it.widened(Self::Double)).is_some();
        let is_moment = |it: Self| matches!(it, Self::Date | Self::Timestamp | Self::TimestampTz);
        match self.widened(other) {
            Some(wider) => wider,
            None if is_number(self) && is_number(other) => Self::Numeric,
            None if is_moment(self) && is_moment(other) => Self::TimestampTz,
            None if [self, other].contains(&Self::Jsonb) => Self::Jsonb,
            None => Self::Text,
        }
    }
}
