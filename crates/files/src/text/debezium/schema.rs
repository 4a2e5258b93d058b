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

const NANOS_PER_SECOND: i128 = 1_000_000_000;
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

/// A schema as the file has it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSchema {
    r#type: String,
    name: Option<String>,
    field: String,
    parameters: Value,
    fields: Vec<Schema>,
    items: Option<Box<Schema>>,
}

#[derive(Deserialize)]
#[serde(from = "RawSchema")]
pub struct Schema {
    name: String,
    pub column_type: ColumnType,
    encoding: Encoding,
    fields: Vec<Schema>,
}

enum Encoding {
    Plain,
    Base64,
    Decimal {
        scale: i16,
    },
    /// Each value has its own scale.
    VariableDecimal,
    /// A count since 1970 or since midnight, in units of this many nanoseconds.
    Count(i128),
    List(Box<Schema>),
}

impl From<RawSchema> for Schema {
    fn from(raw: RawSchema) -> Self {
        use ColumnType::*;
        use Encoding::{Count, Plain};
        let name = raw.name.unwrap_or_default();
        let packages = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        let logical = packages.iter().find_map(|package| name.strip_prefix(package)).unwrap_or_default();
        let scale = &raw.parameters["scale"];
        let scale = scale.as_str().and_then(|it| it.parse().ok()).or_else(|| scale.as_i64()?.try_into().ok());
        let (column_type, encoding) = match (logical, &*raw.r#type) {
            ("Decimal", _) if scale.is_some() => (Numeric, Encoding::Decimal { scale: scale.unwrap_or(0) }),
            ("VariableScaleDecimal", _) => (Numeric, Encoding::VariableDecimal),
            ("Date", _) => (Date, Count(86_400 * NANOS_PER_SECOND)),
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
            (_, "bytes") => (Bytea, Encoding::Base64),
            _ => (Jsonb, raw.items.filter(|it| !matches!(it.encoding, Plain)).map_or(Plain, Encoding::List)),
        };
        Self { name: raw.field, column_type, encoding, fields: raw.fields }
    }
}

impl Schema {
    /// The field of this name, which is most likely at `index`.
    pub fn field(&self, name: &str, index: usize) -> Option<&Self> {
        self.fields.get(index).into_iter().chain(&self.fields).find(|field| field.name == name)
    }

    /// Decodes a value into its usual text. One that doesn't match the schema is marked to be rescued.
    pub fn decode<'a>(&self, kind: Kind, text: &'a [u8], scratch: &'a mut String) -> (Kind, &'a [u8]) {
        let typed = Kind::Typed(self.column_type);
        match (&self.encoding, kind) {
            (_, Kind::Null | Kind::Unstorable) | (Encoding::Plain, Kind::Nested) => (kind, text),
            (Encoding::Plain, _) => match self.column_type {
                ColumnType::Jsonb if !str::from_utf8(text).is_ok_and(is_storable_json) => {
                    (Kind::Unstorable, text)
                }
                // Debezium writes a `Z` after these, although they have no time zone.
                ColumnType::Date | ColumnType::Time | ColumnType::Timestamp => {
                    (typed, text.strip_suffix(b"Z").unwrap_or(text))
                }
                _ => (typed, text),
            },
            (Encoding::Decimal { .. }, Kind::Number) => (typed, text),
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
        match &self.encoding {
            Encoding::Plain => None,
            Encoding::Base64 => BASE64_STANDARD.decode(text).ok().map(|bytes| push_bytea(out, &bytes)),
            Encoding::Decimal { scale } => write_decimal(text, *scale, out),
            Encoding::VariableDecimal => {
                let Scaled { scale, value } = serde_json::from_slice(text).ok()?;
                write_decimal(value.as_bytes(), scale, out)
            }
            Encoding::Count(unit) => self.write_count(str::from_utf8(text).ok()?.parse().ok()?, *unit, out),
            Encoding::List(items) => items.write_list(text, out),
        }
    }

    fn write_count(&self, count: i64, unit: i128, out: &mut String) -> Option<()> {
        let nanos = i128::from(count) * unit;
        match self.column_type {
            ColumnType::Interval => write!(out, "{count} microseconds").ok(),
            ColumnType::Time => {
                let (seconds, nanos) =
                    (u32::try_from(nanos.div_euclid(NANOS_PER_SECOND)).ok()?, nanos % NANOS_PER_SECOND);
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

/// Writes a timestamp that is given in nanoseconds since 1970.
pub fn write_timestamp(nanos: i128, out: &mut String) -> Option<()> {
    let seconds = nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
    let time = DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32)?;
    write!(out, "{}", time.naive_utc()).ok()
}

fn write_decimal(base64: &[u8], scale: i16, out: &mut String) -> Option<()> {
    decimal::write(&BASE64_STANDARD.decode(base64).ok()?, scale.into(), out)
}
