//! Rust values to and from SQL values. Asking for the wrong type is our own bug, and panics.

use std::ffi::CString;

use pgrx::pg_sys::{self, Datum, Oid};
use serde::Serialize;

use super::array::{ArrayType, element_layout};
use super::memory::{Arena, allocate, from_server, to_server};
use super::{FromValue, Row, Timestamp, Type, Value};

/// # Safety
/// `to_datum` gives a datum of `data_type`.
pub unsafe trait ToValue {
    fn data_type() -> Type;

    /// `None` for NULL. Allocates in the server's current memory context.
    fn to_datum(&self) -> Option<Datum>;

    /// Only for types that need no memory. The others have [`Self::to_row`].
    fn to_value(&self) -> Value<'static>
    where
        Self: PassedByValue,
    {
        let datum = self.to_datum().expect("it is not an `Option`");
        Value::from_word(datum.value() as i64, Self::data_type())
    }

    /// A row of this one value.
    fn to_row(&self) -> Row {
        Arena::new().run(|| {
            let datum = self.to_datum();
            // SAFETY: the datum is of the type that came with it, and is copied before the arena goes.
            Row::new(&[unsafe {
                Value::new(datum.unwrap_or(Datum::null()), datum.is_none(), Self::data_type())
            }])
        })
    }
}

pub trait PassedByValue {}

/// Converts a Rust type that is one machine word in SQL.
macro_rules! word {
    ($rust:ty, $sql:expr, |$word:ident| $read:expr, |$value:ident| $write:expr) => {
        impl FromValue for $rust {
            #[inline]
            fn from_value(value: Value) -> Self {
                assert!(!value.is_null(), "unexpected NULL");
                let $word = value.datum_as($sql).value();
                $read
            }
        }

        impl PassedByValue for $rust {}

        // SAFETY: any word is a value of such a type.
        unsafe impl ToValue for $rust {
            fn data_type() -> Type {
                $sql
            }

            fn to_datum(&self) -> Option<Datum> {
                let $value = *self;
                Some(Datum::from($write))
            }

            fn to_row(&self) -> Row {
                Row::new(&[self.to_value()])
            }
        }
    };
}

word!(bool, Type::BOOL, |word| word as u8 != 0, |value| value);
word!(i32, Type::INT4, |word| word as i32, |value| value);
word!(i64, Type::INT8, |word| word as i64, |value| value);
word!(f64, Type::FLOAT8, |word| f64::from_bits(word as u64), |value| value.to_bits());
word!(Oid, Type::OID, |word| Oid::from(word as u32), |value| value);
word!(Timestamp, Type::TIMESTAMPTZ, |word| Timestamp(word as i64), |value| value.0);
word!(super::Table, Type::REGCLASS, |word| Self(Oid::from(word as u32)), |value| value.0);

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Self {
        (!value.is_null()).then(|| value.get())
    }
}

// SAFETY: the datum is `T`'s.
unsafe impl<T: ToValue> ToValue for Option<T> {
    fn data_type() -> Type {
        T::data_type()
    }

    fn to_datum(&self) -> Option<Datum> {
        self.as_ref()?.to_datum()
    }
}

// SAFETY: the datum is `T`'s.
unsafe impl<T: ToValue + ?Sized> ToValue for &T {
    fn data_type() -> Type {
        T::data_type()
    }

    fn to_datum(&self) -> Option<Datum> {
        T::to_datum(self)
    }
}

impl FromValue for Row {
    fn from_value(value: Value) -> Self {
        Self::new(&[value])
    }
}

/// Any value, as text.
impl FromValue for String {
    fn from_value(value: Value) -> Self {
        assert!(!value.is_null(), "unexpected NULL");
        if ![pg_sys::TEXTOID, pg_sys::JSONOID].contains(&value.data_type().oid) {
            return value.to_text();
        }
        let bytes = value.bytes().into_owned();
        if bytes.is_ascii() {
            return Self::from_utf8(bytes).expect("ASCII");
        }
        let text = CString::new(bytes).expect("the server's text has no NUL");
        // SAFETY: a string in the database's encoding.
        unsafe { from_server(text.as_ptr()) }
    }
}

// SAFETY: the datum is a `text`.
unsafe impl ToValue for str {
    fn data_type() -> Type {
        Type::TEXT
    }

    fn to_datum(&self) -> Option<Datum> {
        // SAFETY: copies a NUL-terminated string.
        Some(unsafe { pg_sys::cstring_to_text(to_server(self).as_ptr()) }.into())
    }
}

// SAFETY: the datum is a `text`.
unsafe impl ToValue for String {
    fn data_type() -> Type {
        Type::TEXT
    }

    fn to_datum(&self) -> Option<Datum> {
        self.as_str().to_datum()
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Self {
        let array_type = ArrayType::of(value.data_type()).expect("expected an array");
        let mut items = Self::new();
        Arena::new().run(|| array_type.for_each(value, |item| items.push(item.get())));
        items
    }
}

// SAFETY: the datum is an array of `T`'s type.
unsafe impl<T: ToValue> ToValue for Vec<T> {
    fn data_type() -> Type {
        T::data_type().array().expect("the type has arrays")
    }

    fn to_datum(&self) -> Option<Datum> {
        let mut datums: Vec<_> = self.iter().map(|item| item.to_datum().expect("no NULL elements")).collect();
        let (Type { oid, length, by_value }, alignment) = element_layout(T::data_type().oid);
        let count = datums.len() as i32;
        // SAFETY: the datums are of the element type.
        let array = unsafe {
            pg_sys::construct_array(datums.as_mut_ptr(), count, oid, length.into(), by_value, alignment)
        };
        Some(array.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub microseconds: i64,
}

impl Interval {
    pub fn from_microseconds(microseconds: i64) -> Self {
        Self { months: 0, days: 0, microseconds }
    }

    /// Its length by the rule that orders intervals: 30 days to a month, 24 hours to a day.
    pub fn in_microseconds(self) -> i64 {
        let days = i64::from(self.months) * 30 + i64::from(self.days);
        days.saturating_mul(86_400_000_000).saturating_add(self.microseconds)
    }
}

impl FromValue for Interval {
    fn from_value(value: Value) -> Self {
        assert!(!value.is_null(), "unexpected NULL");
        // SAFETY: the datum has an interval's size.
        let interval = unsafe { *value.datum_as(Type::INTERVAL).cast_mut_ptr::<pg_sys::Interval>() };
        Self { months: interval.month, days: interval.day, microseconds: interval.time }
    }
}

// SAFETY: the datum is an `interval`.
unsafe impl ToValue for Interval {
    fn data_type() -> Type {
        Type::INTERVAL
    }

    fn to_datum(&self) -> Option<Datum> {
        Some(
            allocate(pg_sys::Interval { time: self.microseconds, day: self.days, month: self.months }).into(),
        )
    }
}
