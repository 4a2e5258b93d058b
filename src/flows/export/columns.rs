//! Converting values of the server's types into the columns of an export's files.

use weir_files::export::{self, Field, Kind};

use crate::pg::{ArrayShape, ArrayType, Column, OutputFunction, Type, Value, is_utf8};

/// Parquet allows more, but its readers don't.
const MAX_PRECISION: i32 = 38;

/// Adds one column's values to batches.
pub struct ColumnWriter {
    pub field: Field,
    /// Set if the column is written as a list.
    array: Option<ArrayType>,
    /// Set if its values, or their elements, are written as their text.
    output: Option<OutputFunction>,
}

impl ColumnWriter {
    pub fn new(column: &Column) -> Self {
        let base = column.without_domain();
        let type_name = base.type_name().as_str().trim_start_matches("pg_catalog.").to_owned();
        // Types such as `int2vector` are not written like arrays, and an array of boxes has a delimiter of its own.
        let array =
            ArrayType::of(base.data_type).filter(|it| type_name.ends_with("[]") && it.element() != Type::BOX);
        let item = Column { data_type: array.map_or(base.data_type, ArrayType::element), ..base };
        let (kind, output) = match item.without_domain() {
            Column { data_type: Type::JSON | Type::JSONB, .. } => (Kind::Json, Some(item.data_type)),
            plain => stored_kind(&plain).map_or((Kind::Text, Some(item.data_type)), |kind| (kind, None)),
        };
        let field = Field { name: column.name.clone(), kind, is_list: array.is_some(), type_name };
        Self { field, array, output: output.map(OutputFunction::of) }
    }

    /// Returns false if the file's type can't hold the value exactly. The caller frees what the server allocates.
    #[inline]
    pub fn push(&mut self, value: Value, column: &mut export::Column) -> bool {
        let is_exact = match self.array {
            Some(array) => self.push_array(array, value, column),
            None => self.push_one(value, column),
        };
        if !is_exact {
            column.note_exception(value.to_text());
        }
        is_exact
    }

    #[inline]
    fn push_one(&self, value: Value, column: &mut export::Column) -> bool {
        if value.is_null() {
            column.push_null();
            return true;
        }
        match (&self.output, value.as_word()) {
            (Some(output), _) => output.with_text(value, |text| column.push_bytes(text)),
            (None, Some(word)) => column.push_word(word),
            (None, None) => column.push_bytes(&value.bytes()),
        }
    }

    /// A Parquet list has one dimension and no lower bound, so other arrays are inexact.
    fn push_array(&self, array: ArrayType, value: Value, column: &mut export::Column) -> bool {
        if value.is_null() {
            column.push_null_list();
            return true;
        }
        let mut is_exact = true;
        let shape = array.for_each(value, |element| is_exact &= self.push_one(element, column));
        column.end_list();
        is_exact && shape == ArrayShape::List
    }
}

/// The kind that takes the column's values in their stored form, if there is one.
fn stored_kind(column: &Column) -> Option<Kind> {
    Some(match column.data_type {
        Type::BOOL => Kind::Boolean,
        Type::INT2 => Kind::SmallInt,
        Type::INT4 => Kind::Integer,
        Type::INT8 => Kind::BigInt,
        Type::FLOAT4 => Kind::Real,
        Type::FLOAT8 => Kind::Double,
        Type::DATE => Kind::Date,
        Type::TIMESTAMP => Kind::Timestamp,
        Type::TIMESTAMPTZ => Kind::TimestampTz,
        Type::BYTEA => Kind::Bytea,
        Type::UUID => Kind::Uuid,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR if is_utf8() => Kind::Text,
        Type::NUMERIC => decimal(column.modifier)?,
        _ => return None,
    })
}

fn decimal(modifier: i32) -> Option<Kind> {
    // The server adds 4 to the packed numbers. A negative scale reads as a large one.
    let packed = modifier - 4;
    let (precision, scale) = (packed >> 16, packed & 0xffff);
    ((1..=MAX_PRECISION).contains(&precision) && scale <= precision)
        .then_some(Kind::Decimal { precision: precision as u8, scale: scale as u8 })
}
