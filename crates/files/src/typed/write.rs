//! Values as text, as JSON and as array literals, in the forms that the server reads and `to_jsonb` writes.
//!
//! A function that returns `bool` says whether it wrote the value exactly. A NUL or invalid UTF-8 makes it inexact.

use std::collections::HashSet;
use std::fmt::{Display, LowerExp, Write};

use chrono::{Datelike, NaiveDate};
use uuid::Uuid;

use super::value::{NANOS_PER_DAY, Value};
use crate::decimal;
use crate::text::{is_storable_json, push_array_element, push_bytea, push_json_string, storable};

pub fn text(value: &Value, out: &mut String) -> bool {
    match value {
        Value::Null => out.push_str("null"),
        Value::Boolean(it) => _ = write!(out, "{it}"),
        Value::Integer(it) => out.push_str(itoa::Buffer::new().format(*it)),
        Value::Real(it) => float(*it, out),
        Value::Double(it) => float(*it, out),
        Value::Decimal { unscaled, scale } => {
            decimal::write_scaled(itoa::Buffer::new().format(*unscaled), *scale, out)
        }
        Value::Digits(it) => out.push_str(it),
        Value::Date(days) => date(*days, out, |_| {}),
        Value::Time(nanos) => time(*nanos, out),
        Value::Timestamp(nanos) => timestamp(*nanos, "", out),
        Value::Instant(nanos) => timestamp(*nanos, "+00:00", out),
        Value::Interval { months, days, millis } => {
            _ = write!(out, "P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000)
        }
        Value::Uuid(bytes) => out.push_str(Uuid::from_bytes(*bytes).hyphenated().encode_lower(&mut [0; 36])),
        Value::Text(bytes) | Value::Json(bytes) => {
            return storable(bytes.data()).map(|it| out.push_str(it)).is_some();
        }
        Value::Bytes(bytes) => push_bytea(out, bytes.data()),
        Value::List(_) | Value::Record(..) | Value::Map(_) => return json(value, out),
    }
    true
}

pub fn json(value: &Value, out: &mut String) -> bool {
    match value {
        Value::Null | Value::Boolean(_) | Value::Integer(_) | Value::Decimal { .. } | Value::Digits(_) => {
            text(value, out)
        }
        Value::Real(it) if it.is_finite() => text(value, out),
        Value::Double(it) if it.is_finite() => text(value, out),
        Value::Json(bytes) if storable(bytes.data()).is_some_and(is_storable_json) => text(value, out),
        Value::Text(bytes) | Value::Json(bytes) => {
            push_json_string(out, bytes.data());
            matches!(value, Value::Text(_)) && storable(bytes.data()).is_some()
        }
        Value::List(values) => joined(['[', ']'], values, out, json),
        Value::Record(names, values) => {
            joined(['{', '}'], names.iter().zip(values), out, |(name, value), out| member(name, value, out))
        }
        Value::Map(pairs) => map(pairs, out),
        _ => {
            let mut string = String::new();
            text(value, &mut string);
            push_json_string(out, string.as_bytes());
            true
        }
    }
}

/// `jsonb` keeps one value of a repeated key, so a map that has one becomes a list of its entries.
fn map(pairs: &[[Value; 2]], out: &mut String) -> bool {
    let name = |[key, _]: &[Value; 2]| {
        let mut name = String::new();
        (!matches!(key, Value::Null) && key_text(key, &mut name)).then_some(name)
    };
    match pairs.iter().map(name).collect::<Option<Vec<_>>>() {
        Some(names) if names.iter().collect::<HashSet<_>>().len() == names.len() => {
            joined(['{', '}'], names.iter().zip(pairs), out, |(name, [_, value]), out| {
                member(name, value, out)
            })
        }
        _ => joined(['[', ']'], pairs, out, |[key, value], out| {
            joined(['{', '}'], [("key", key), ("value", value)], out, |(name, it), out| member(name, it, out))
        }),
    }
}

/// Fails for a nested key, whose quotes would be escaped again at each level.
fn key_text(key: &Value, out: &mut String) -> bool {
    key.parts().is_empty() && text(key, out)
}

fn member(name: &str, value: &Value, out: &mut String) -> bool {
    push_json_string(out, name.as_bytes());
    out.push(':');
    json(value, out) && !name.contains('\0')
}

pub fn array(values: &[Value], out: &mut String) -> bool {
    joined(['{', '}'], values, out, |value, out| match value {
        Value::Null => text(value, out),
        Value::List(values) => array(values, out),
        _ => {
            let mut element = String::new();
            let is_exact = text(value, &mut element);
            push_array_element(out, &element);
            is_exact
        }
    })
}

fn joined<T>(
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    write: impl Fn(T, &mut String) -> bool,
) -> bool {
    let mut is_exact = true;
    out.push(open);
    for (at, item) in items.into_iter().enumerate() {
        if at > 0 {
            out.push(',');
        }
        is_exact &= write(item, out);
    }
    out.push(close);
    is_exact
}

fn float(value: impl Display + LowerExp + Into<f64> + Copy, out: &mut String) {
    match value.into() {
        f64::INFINITY => out.push_str("Infinity"),
        f64::NEG_INFINITY => out.push_str("-Infinity"),
        it if it != 0.0 && !(1e-5..1e16).contains(&it.abs()) => _ = write!(out, "{value:e}"),
        _ => _ = write!(out, "{value}"),
    }
}

fn timestamp(nanos: i128, zone: &str, out: &mut String) {
    date(nanos.div_euclid(NANOS_PER_DAY.into()) as i64, out, |out| {
        out.push('T');
        time(nanos.rem_euclid(NANOS_PER_DAY.into()), out);
        out.push_str(zone);
    });
}

fn time(nanos: i128, out: &mut String) {
    let (seconds, fraction) = (nanos.abs() / 1_000_000_000, nanos.abs() % 1_000_000_000);
    let sign = if nanos < 0 { "-" } else { "" };
    _ = write!(out, "{sign}{:02}:{:02}:{:02}.{fraction:09}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
}

/// `rest` writes what goes before ` BC`. The calendar repeats every 400 years, so this works beyond chrono's range.
fn date(days: i64, out: &mut String, rest: impl FnOnce(&mut String)) {
    let (cycles, days) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let date = NaiveDate::from_epoch_days(days as i32).expect("within 400 years of 1970");
    let year = i64::from(date.year()) + cycles * 400;
    _ = write!(out, "{:04}-{:02}-{:02}", if year > 0 { year } else { 1 - year }, date.month(), date.day());
    rest(out);
    out.push_str(if year > 0 { "" } else { " BC" });
}
