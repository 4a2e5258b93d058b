//! Kafka Connect's schemas, and the values that only they explain: decimals in Base64, dates and times as counts.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveTime};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::text::escape::push_bytea;
use crate::text::json_value::is_storable_json;
use crate::text::kind::{Kind, push_json};
use crate::{ColumnType, decimal};

const NANOS_IN_SECOND: i128 = 1_000_000_000;
/// Counts from here on stand for the server's `infinity`.
const INFINITE: i64 = 9_223_372_036_825_200_000;

#[derive(Deserialize)]
pub struct Envelope {
    #[serde(default)]
    fields: Vec<Schema>,
}

impl Envelope {
    pub fn into_row(self) -> Option<Schema> {
        self.fields.into_iter().find(|it| it.name == "after" || it.name == "before")
    }
}

/// As the file has it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    r#type: String,
    name: Option<String>,
    field: String,
    parameters: Value,
    fields: Vec<Schema>,
    items: Option<Box<Schema>>,
}

#[derive(Deserialize)]
#[serde(from = "Written")]
pub struct Schema {
    name: String,
    pub column_type: ColumnType,
    coding: Coding,
    fields: Vec<Schema>,
}

enum Coding {
    Plain,
    Base64,
    Decimal {
        scale: i16,
    },
    /// Each value has its own scale.
    VariableDecimal,
    /// Since 1970 or midnight, in units of this many nanoseconds.
    Count(i128),
    List(Box<Schema>),
}

impl From<Written> for Schema {
    fn from(written: Written) -> Self {
        use Coding::{Count, Plain};
        use ColumnType::{
            BigInt, Boolean, Bytea, Date, Double, Integer, Interval, Jsonb, Numeric, Real, SmallInt, Text,
        };
        use ColumnType::{Time, Timestamp, TimestampTz, Uuid};
        let name = written.name.unwrap_or_default();
        let packages = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        let logical = packages.iter().find_map(|package| name.strip_prefix(package)).unwrap_or_default();
        let scale = &written.parameters["scale"];
        let scale = scale.as_str().and_then(|it| it.parse().ok()).or_else(|| scale.as_i64()?.try_into().ok());
        let (column_type, coding) = match (logical, &*written.r#type) {
            ("Decimal", _) if scale.is_some() => (Numeric, Coding::Decimal { scale: scale.unwrap_or(0) }),
            ("VariableScaleDecimal", _) => (Numeric, Coding::VariableDecimal),
            ("Date", _) => (Date, Count(86_400 * NANOS_IN_SECOND)),
            ("Time", _) => (Time, Count(1_000_000)),
            ("MicroTime", _) => (Time, Count(1000)),
            ("NanoTime", _) => (Time, Count(1)),
            ("Timestamp", _) => (Timestamp, Count(1_000_000)),
            ("MicroTimestamp", _) => (Timestamp, Count(1000)),
            ("NanoTimestamp", _) => (Timestamp, Count(1)),
            ("MicroDuration", _) => (Interval, Count(1000)),
            ("IsoDate", _) => (Date, Plain),
            ("IsoTime", _) => (Time, Plain),
            ("IsoTimestamp", _) => (Timestamp, Plain),
            ("ZonedTimestamp", _) => (TimestampTz, Plain),
            ("Interval", _) => (Interval, Plain),
            ("Uuid", _) => (Uuid, Plain),
            ("Json", _) => (Jsonb, Plain),
            (_, "boolean") => (Boolean, Plain),
            (_, "int8" | "int16") => (SmallInt, Plain),
            (_, "int32") => (Integer, Plain),
            (_, "int64") => (BigInt, Plain),
            (_, "float" | "float32") => (Real, Plain),
            (_, "double" | "float64") => (Double, Plain),
            (_, "string") => (Text, Plain),
            (_, "bytes") => (Bytea, Coding::Base64),
            _ => (Jsonb, written.items.filter(|it| !matches!(it.coding, Plain)).map_or(Plain, Coding::List)),
        };
        Self { name: written.field, column_type, coding, fields: written.fields }
    }
}

impl Schema {
    /// The field of this name, which is most likely at `place`.
    pub fn field(&self, name: &str, place: usize) -> Option<&Self> {
        self.fields.get(place).into_iter().chain(&self.fields).find(|field| field.name == name)
    }

    /// The value in its usual spelling. One that isn't what the schema says is left to be rescued.
    pub fn decode<'a>(&self, kind: Kind, text: &'a [u8], scratch: &'a mut String) -> (Kind, &'a [u8]) {
        let typed = Kind::Typed(self.column_type);
        match (&self.coding, kind) {
            (_, Kind::Null | Kind::Unstorable) | (Coding::Plain, Kind::Nested) => (kind, text),
            (Coding::Plain, _) => match self.column_type {
                ColumnType::Jsonb if !str::from_utf8(text).is_ok_and(is_storable_json) => {
                    (Kind::Unstorable, text)
                }
                // These have no zone, and a `Z` all the same.
                ColumnType::Date | ColumnType::Time | ColumnType::Timestamp => {
                    (typed, text.strip_suffix(b"Z").unwrap_or(text))
                }
                _ => (typed, text),
            },
            (Coding::Decimal { .. }, Kind::Number) => (typed, text),
            _ => {
                scratch.clear();
                match self.write(text, scratch) {
                    Some(()) => (typed, scratch.as_bytes()),
                    None => (Kind::Unstorable, text),
                }
            }
        }
    }

    fn write(&self, text: &[u8], out: &mut String) -> Option<()> {
        #[derive(Deserialize)]
        struct Scaled {
            scale: i16,
            value: String,
        }
        match &self.coding {
            Coding::Plain => None,
            Coding::Base64 => BASE64_STANDARD.decode(text).ok().map(|bytes| push_bytea(out, &bytes)),
            Coding::Decimal { scale } => write_decimal(text, *scale, out),
            Coding::VariableDecimal => {
                let Scaled { scale, value } = serde_json::from_slice(text).ok()?;
                write_decimal(value.as_bytes(), scale, out)
            }
            Coding::Count(unit) => self.write_count(str::from_utf8(text).ok()?.parse().ok()?, *unit, out),
            Coding::List(items) => items.write_list(text, out),
        }
    }

    fn write_count(&self, count: i64, unit: i128, out: &mut String) -> Option<()> {
        let nanos = i128::from(count) * unit;
        match self.column_type {
            ColumnType::Interval => write!(out, "{count} microseconds").ok(),
            ColumnType::Time => {
                let (seconds, nanos) =
                    (u32::try_from(nanos.div_euclid(NANOS_IN_SECOND)).ok()?, nanos % NANOS_IN_SECOND);
                write!(out, "{}", NaiveTime::from_num_seconds_from_midnight_opt(seconds, nanos as u32)?).ok()
            }
            ColumnType::Date => {
                write_timestamp(nanos, out).map(|()| out.truncate(out.len() - " 00:00:00".len()))
            }
            _ if count >= INFINITE => out.write_str("infinity").ok(),
            _ if count <= -INFINITE => out.write_str("-infinity").ok(),
            _ => write_timestamp(nanos, out),
        }
    }

    fn write_list(&self, list: &[u8], out: &mut String) -> Option<()> {
        let mut scratch = String::new();
        out.push('[');
        for (at, item) in serde_json::from_slice::<Vec<Option<&RawValue>>>(list).ok()?.into_iter().enumerate()
        {
            out.extend((at > 0).then_some(','));
            let Some(item) = item.map(RawValue::get) else {
                out.push_str("null");
                continue;
            };
            let string = serde_json::from_str::<String>(item).ok();
            let (kind, text) = string.as_deref().map_or((Kind::Number, item), |it| (Kind::String, it));
            let (kind, text) = Some(self.decode(kind, text.as_bytes(), &mut scratch))
                .filter(|it| it.0 != Kind::Unstorable)?;
            push_json(out, kind, str::from_utf8(text).ok()?);
            // A scale can make thousands of digits of one byte.
            if out.len() > 16 * list.len() + (16 << 10) {
                return None;
            }
        }
        out.write_char(']').ok()
    }
}

/// From nanoseconds since 1970.
pub fn write_timestamp(nanos: i128, out: &mut String) -> Option<()> {
    let seconds = nanos.div_euclid(NANOS_IN_SECOND).try_into().ok()?;
    write!(
        out,
        "{}",
        DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_IN_SECOND) as u32)?.naive_utc()
    )
    .ok()
}

fn write_decimal(base64: &[u8], scale: i16, out: &mut String) -> Option<()> {
    decimal::write(&BASE64_STANDARD.decode(base64).ok()?, scale.into(), out)
}
