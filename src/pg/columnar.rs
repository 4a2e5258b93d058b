//! Values of the server's types, as the columns of an export's files.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};
use weir_files::ColumnType;
use weir_files::export::{self, Field, Kind};

use super::cells::is_utf8;
use super::memory::{Arena, from_server};
use super::{Column, Type, Value};

/// Parquet allows more, but its readers don't.
const MAX_PRECISION: i32 = 38;

/// Adds one column's values to batches.
pub struct Packer {
    pub field: Field,
    /// The column's type, or its elements'.
    data_type: Type,
    alignment: std::ffi::c_char,
    /// The output function, for a type that is written as its text.
    output: Option<Box<pg_sys::FmgrInfo>>,
    is_recoded: bool,
    _memory: Arena,
}

impl Packer {
    pub fn new(column: &Column) -> Self {
        let base = column.without_domain();
        let type_name = base.type_name().trim_start_matches("pg_catalog.").to_owned();
        // SAFETY: a catalog lookup.
        let element = unsafe { pg_sys::get_element_type(base.data_type.oid) };
        // An array of domains over arrays is no list, and a box's literal has a delimiter of its own.
        let element = Some(element)
            .filter(|&it| type_name.ends_with("[]") && ![Oid::INVALID, pg_sys::BOXOID].contains(&it));
        let element = element.map(|oid| Column { data_type: Type::of(oid), ..base.clone() });
        let part = element.as_ref().unwrap_or(&base);
        let (kind, is_spelt) = kind_of(&part.without_domain());
        let (data_type, memory) = (part.data_type, Arena::new());
        let (mut length, mut by_value, mut alignment) = (0, false, 0);
        // SAFETY: catalog lookups. What the function keeps between calls lives in `memory`.
        let output = memory.run(|| unsafe {
            pg_sys::get_typlenbyvalalign(data_type.oid, &mut length, &mut by_value, &mut alignment);
            is_spelt.then(|| {
                let (mut function, mut is_varlena, mut output) = (Oid::INVALID, false, Box::default());
                pg_sys::getTypeOutputInfo(data_type.oid, &mut function, &mut is_varlena);
                pg_sys::fmgr_info(function, &raw mut *output);
                output
            })
        });
        let field = Field { name: column.name.clone(), kind, is_list: element.is_some(), type_name };
        Self { field, data_type, alignment, output, is_recoded: !is_utf8(), _memory: memory }
    }

    /// False if the file's type can't hold the value as it is. What it allocates is the caller's to free.
    #[inline]
    pub fn push(&mut self, value: Value, column: &mut export::Column) -> bool {
        let is_exact =
            if self.field.is_list { self.push_array(value, column) } else { self.push_one(value, column) };
        if !is_exact {
            column.note_exception(value.to_text());
        }
        is_exact
    }

    #[inline]
    fn push_one(&mut self, value: Value, column: &mut export::Column) -> bool {
        let datum = value.datum_as(self.data_type);
        match &mut self.output {
            _ if value.is_null() => {
                column.push_null();
                true
            }
            // SAFETY: the function is that of the datum's type, and gives a string in the database's encoding.
            Some(output) => unsafe {
                let text = pg_sys::OutputFunctionCall(&raw mut **output, datum);
                match self.is_recoded {
                    true => column.push_bytes(from_server(text).as_bytes()),
                    false => column.push_bytes(CStr::from_ptr(text).to_bytes()),
                }
            },
            None if self.data_type.by_value => column.push_word(datum.value() as i64),
            None => column.push_bytes(&value.bytes()),
        }
    }

    /// A list has one dimension, and no bounds of its own.
    fn push_array(&mut self, value: Value, column: &mut export::Column) -> bool {
        if value.is_null() {
            column.push_null_list();
            return true;
        }
        let (Type { oid, length, by_value }, mut count) = (self.data_type, 0);
        let (mut datums, mut nulls) = (null_mut(), null_mut());
        // SAFETY: the datum is an array of that type. Its header is followed by its sizes, and then its lower bounds.
        unsafe {
            let array = pg_sys::pg_detoast_datum(value.datum().cast_mut_ptr()).cast::<pg_sys::ArrayType>();
            let (length, alignment) = (length.into(), self.alignment);
            pg_sys::deconstruct_array(
                array,
                oid,
                length,
                by_value,
                alignment,
                &mut datums,
                &mut nulls,
                &mut count,
            );
            let mut is_exact = count == 0 || ((*array).ndim == 1 && *array.add(1).cast::<i32>().add(1) == 1);
            for at in 0..count as usize {
                is_exact &=
                    self.push_one(Value::new(*datums.add(at), *nulls.add(at), self.data_type), column);
            }
            column.end_list();
            is_exact
        }
    }
}

/// With whether its values are written as the text that the server gives.
fn kind_of(column: &Column) -> (Kind, bool) {
    let kind = match column.cell_type() {
        ColumnType::Boolean => Kind::Boolean,
        ColumnType::SmallInt => Kind::SmallInt,
        ColumnType::Integer => Kind::Integer,
        ColumnType::BigInt => Kind::BigInt,
        ColumnType::Real => Kind::Real,
        ColumnType::Double => Kind::Double,
        ColumnType::Date => Kind::Date,
        ColumnType::Timestamp => Kind::Timestamp,
        ColumnType::TimestampTz => Kind::TimestampTz,
        ColumnType::Bytea => Kind::Bytea,
        ColumnType::Uuid => Kind::Uuid,
        ColumnType::Jsonb => return (Kind::Json, true),
        ColumnType::Text => return (Kind::Text, column.data_type.length != -1 || !is_utf8()),
        ColumnType::Numeric => {
            return decimal(column.modifier).map_or((Kind::Text, true), |kind| (kind, false));
        }
        ColumnType::Time | ColumnType::Interval | ColumnType::Array | ColumnType::Other => {
            return (Kind::Text, true);
        }
    };
    (kind, false)
}

fn decimal(modifier: i32) -> Option<Kind> {
    // A negative scale reads as a large one.
    let packed = modifier - pg_sys::VARHDRSZ as i32;
    let (precision, scale) = (packed >> 16, packed & 0xffff);
    ((1..=MAX_PRECISION).contains(&precision) && scale <= precision)
        .then_some(Kind::Decimal { precision: precision as u8, scale: scale as u8 })
}
