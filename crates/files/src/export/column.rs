//! One column of a batch, filled from values as the server stores them.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int16Array, Int32Array, Int64Array, ListArray, StringArray, TimestampMicrosecondArray,
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::extension::Json;
use arrow_schema::{ArrowError, DataType, TimeUnit};
use uuid::Uuid;

use crate::spelling::moment::{DAYS_FROM_1970_TO_2000, MICROS_PER_DAY};

/// The type that a value is written as. These are the types that both DuckDB and Spark read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Timestamp,
    TimestampTz,
    Bytea,
    /// As a string.
    Uuid,
    Text,
    Json,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    /// Whether each value is a list of that kind.
    pub is_list: bool,
    /// The PostgreSQL type's name.
    pub type_name: String,
}

impl Field {
    pub(super) fn to_arrow(&self) -> arrow_schema::Field {
        match self.is_list {
            true => arrow_schema::Field::new_list(&self.name, self.kind.element(), true),
            false => self.kind.element().with_name(&self.name),
        }
    }
}

impl Kind {
    fn element(self) -> arrow_schema::Field {
        let data_type = match self {
            Self::Boolean => DataType::Boolean,
            Self::SmallInt => DataType::Int16,
            Self::Integer => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Real => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Bytea => DataType::Binary,
            Self::Uuid | Self::Text | Self::Json => DataType::Utf8,
        };
        let field = arrow_schema::Field::new("element", data_type, true);
        if self == Self::Json { field.with_extension_type(Json::default()) } else { field }
    }
}

/// Only the vectors that its kind needs are filled.
pub struct Column {
    kind: Kind,
    words: Vec<i64>,
    decimals: Vec<i128>,
    bytes: Vec<u8>,
    /// Where each string starts, and the last one ends.
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    /// For a column of lists: the lists' own offsets and NULLs.
    lists: Option<(Vec<i32>, NullBufferBuilder)>,
    /// The rows whose values the column can't hold as they are, each with the server's text for it.
    pub(super) exceptions: Vec<(u64, String)>,
    exception_bytes: usize,
}

impl Column {
    pub fn new(field: &Field) -> Self {
        Self {
            kind: field.kind,
            words: Vec::new(),
            decimals: Vec::new(),
            bytes: Vec::new(),
            offsets: vec![0],
            nulls: NullBufferBuilder::new(0),
            lists: field.is_list.then(|| (vec![0], NullBufferBuilder::new(0))),
            exceptions: Vec::new(),
            exception_bytes: 0,
        }
    }

    /// The memory that it takes, in bytes.
    pub fn size(&self) -> usize {
        let fixed = size_of_val(&*self.words) + size_of_val(&*self.decimals) + size_of_val(&*self.offsets);
        fixed + self.bytes.len() + self.exception_bytes
    }

    #[inline]
    pub fn push_null(&mut self) {
        match self.kind {
            Kind::Decimal { .. } => self.decimals.push(0),
            Kind::Bytea | Kind::Uuid | Kind::Text | Kind::Json => self.offsets.push(self.bytes.len() as i32),
            _ => self.words.push(0),
        }
        self.nulls.append_null();
    }

    /// A datum that is passed by value. False if the kind can't hold it, and then it is NULL.
    #[inline]
    pub fn push_word(&mut self, word: i64) -> bool {
        // An infinity is the largest number of its sign, as in DuckDB.
        let word = match (self.kind, word) {
            (Kind::Date, _) => Some(match word as i32 {
                i32::MAX => i32::MAX.into(),
                i32::MIN => (-i32::MAX).into(),
                days => i64::from(days) + DAYS_FROM_1970_TO_2000,
            }),
            (Kind::Timestamp | Kind::TimestampTz, i64::MIN) => Some(-i64::MAX),
            (Kind::Timestamp | Kind::TimestampTz, _) if word < i64::MAX => {
                word.checked_add(DAYS_FROM_1970_TO_2000 * MICROS_PER_DAY).filter(|&micros| micros < i64::MAX)
            }
            _ => Some(word),
        };
        self.words.push(word.unwrap_or_default());
        self.nulls.append(word.is_some());
        word.is_some()
    }

    /// The contents of a datum that is passed by reference, or a string in UTF-8. False as for [`Self::push_word`].
    #[inline]
    pub fn push_bytes(&mut self, contents: &[u8]) -> bool {
        match self.kind {
            Kind::Decimal { scale, .. } => {
                let unscaled = crate::numeric::unscaled(contents, scale);
                self.decimals.push(unscaled.unwrap_or_default());
                self.nulls.append(unscaled.is_some());
                return unscaled.is_some();
            }
            Kind::Uuid => {
                let uuid = Uuid::from_slice(contents).expect("a uuid has 16 bytes").hyphenated();
                self.bytes.extend_from_slice(uuid.encode_lower(&mut [0; 36]).as_bytes());
            }
            _ => self.bytes.extend_from_slice(contents),
        }
        self.offsets.push(self.bytes.len() as i32);
        self.nulls.append_non_null();
        true
    }

    /// Makes a list of the values since the last one.
    pub fn end_list(&mut self) {
        self.push_list_offset().append_non_null();
    }

    pub fn push_null_list(&mut self) {
        self.push_list_offset().append_null();
    }

    fn push_list_offset(&mut self) -> &mut NullBufferBuilder {
        let (offsets, nulls) = self.lists.as_mut().expect("it is a column of lists");
        offsets.push(self.nulls.len() as i32);
        nulls
    }

    /// Records the server's text for the last row's value, which the column could not hold.
    pub fn note_exception(&mut self, text: String) {
        let rows = self.lists.as_ref().map_or(&self.nulls, |(_, nulls)| nulls).len();
        self.exception_bytes += text.len();
        self.exceptions.push((rows as u64 - 1, text));
    }

    pub(super) fn into_array(self) -> Result<ArrayRef, ArrowError> {
        let Self { kind, words, decimals, bytes, offsets, mut nulls, lists, .. } = self;
        let (nulls, each) = (nulls.finish(), words.iter().copied());
        let offsets = OffsetBuffer::new(offsets.into());
        let values: ArrayRef = match kind {
            Kind::Boolean => Arc::new(BooleanArray::new(each.map(|it| it as u8 != 0).collect(), nulls)),
            Kind::SmallInt => Arc::new(Int16Array::new(each.map(|it| it as i16).collect(), nulls)),
            Kind::Integer => Arc::new(Int32Array::new(each.map(|it| it as i32).collect(), nulls)),
            Kind::Date => Arc::new(Date32Array::new(each.map(|it| it as i32).collect(), nulls)),
            Kind::Real => {
                Arc::new(Float32Array::new(each.map(|it| f32::from_bits(it as u32)).collect(), nulls))
            }
            Kind::Double => {
                Arc::new(Float64Array::new(each.map(|it| f64::from_bits(it as u64)).collect(), nulls))
            }
            Kind::BigInt => Arc::new(Int64Array::new(words.into(), nulls)),
            Kind::Timestamp | Kind::TimestampTz => Arc::new(
                TimestampMicrosecondArray::new(words.into(), nulls)
                    .with_data_type(kind.element().data_type().clone()),
            ),
            Kind::Decimal { precision, scale } => Arc::new(
                Decimal128Array::new(decimals.into(), nulls)
                    .with_precision_and_scale(precision, scale as i8)?,
            ),
            Kind::Bytea => Arc::new(BinaryArray::try_new(offsets, bytes.into(), nulls)?),
            Kind::Uuid | Kind::Text | Kind::Json => {
                Arc::new(StringArray::try_new(offsets, bytes.into(), nulls)?)
            }
        };
        let Some((offsets, mut nulls)) = lists else { return Ok(values) };
        let offsets = OffsetBuffer::new(offsets.into());
        Ok(Arc::new(ListArray::try_new(kind.element().into(), offsets, values, nulls.finish())?))
    }
}
