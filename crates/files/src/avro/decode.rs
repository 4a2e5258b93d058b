//! Avro's binary encoding.

use bytes::Bytes;

use super::primitives::{corrupt, item_count, length};
use super::schema::{Schema, Type, TypeId};
use crate::typed::limits::{MAX_DEPTH, MAX_ROW_SIZE, row_too_large};
use crate::typed::{Blob, VALUE_SIZE, Value};
use crate::varint::{self, byte, cut_off};
use crate::{Error, Result};

/// Decodes one row.
pub struct Decoder<'a> {
    pub schema: &'a Schema,
    pub block: &'a Bytes,
    pub rest: &'a [u8],
    /// The memory of the values so far. Some take no bytes in the file, so the file's size does not bound it.
    pub size: usize,
}

impl<'a> Decoder<'a> {
    pub fn value(&mut self, id: TypeId, depth: usize) -> Result<Value> {
        self.size += VALUE_SIZE;
        if self.size > MAX_ROW_SIZE {
            return Err(row_too_large());
        }
        if depth > MAX_DEPTH {
            return Err(Error::limit(format!("value is nested more than {MAX_DEPTH} deep")));
        }
        Ok(match &self.schema.types[id] {
            Type::Null => Value::Null,
            Type::Boolean => {
                Value::Boolean(*self.choose(&[false, true], |input| byte(input).map(usize::from))?)
            }
            Type::Int(meaning) => {
                let integer = i32::try_from(varint::signed(&mut self.rest)?)
                    .map_err(|_| corrupt("an int is out of range"))?;
                meaning.of_integer(integer.into())
            }
            Type::Long(meaning) => meaning.of_integer(varint::signed(&mut self.rest)?),
            Type::Float => Value::Real(f32::from_le_bytes(self.word()?)),
            Type::Double => Value::Double(f64::from_le_bytes(self.word()?)),
            Type::Bytes(meaning) => meaning.of_bytes(self.bytes()?),
            Type::BigDecimal => {
                let value = big_decimal(self.bytes()?);
                self.size += value.size();
                value
            }
            Type::Fixed(size, meaning) => meaning.of_bytes(self.take(*size)?),
            Type::Enum(symbols) => Value::Text(self.choose(symbols, length)?.clone()),
            Type::Array(item) => Value::List(self.items(|this| this.value(*item, depth + 1))?),
            Type::Map(value) => Value::Map(
                self.items(|this| Ok([Value::Text(this.bytes()?), this.value(*value, depth + 1)?]))?,
            ),
            Type::Record(names, fields) => {
                let values =
                    fields.iter().map(|&field| self.value(field, depth + 1)).collect::<Result<_>>()?;
                Value::Record(names.clone(), values)
            }
            Type::Union(branches) => {
                let branch = *self.choose(branches, length)?;
                // Unions may not nest, but an invalid schema's must count towards the depth too.
                self.value(branch, depth + usize::from(matches!(self.schema.types[branch], Type::Union(_))))?
            }
        })
    }

    fn choose<'b, T>(
        &mut self,
        options: &'b [T],
        index: fn(&mut &'a [u8]) -> Result<usize>,
    ) -> Result<&'b T> {
        options.get(index(&mut self.rest)?).ok_or_else(|| corrupt("a value is not of its schema's type"))
    }

    fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while let count @ 1.. = item_count(&mut self.rest)? {
            for _ in 0..count {
                items.push(item(self)?);
            }
        }
        Ok(items)
    }

    fn word<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (word, rest) = self.rest.split_first_chunk().ok_or_else(cut_off)?;
        self.rest = rest;
        Ok(*word)
    }

    fn bytes(&mut self) -> Result<Blob> {
        length(&mut self.rest).and_then(|size| self.take(size))
    }

    fn take(&mut self, size: usize) -> Result<Blob> {
        Ok(self.block.slice_ref(self.rest.split_off(..size).ok_or_else(cut_off)?).into())
    }
}

fn big_decimal(bytes: Blob) -> Value {
    let parse = |mut rest: &[u8]| {
        let size = length(&mut rest).ok()?;
        let (unscaled, scale) = (rest.split_off(..size)?, varint::signed(&mut rest).ok()?);
        Value::of_decimal(unscaled, scale)
    };
    parse(bytes.data()).unwrap_or(Value::Bytes(bytes))
}
