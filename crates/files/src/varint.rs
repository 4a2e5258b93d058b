//! The variable-length integers that Avro, Thrift and Parquet's encodings share.

use std::io::Read;

use crate::{Error, Result};

#[inline]
pub fn byte(input: &mut impl Read) -> Result<u8> {
    let mut byte = [0];
    match input.read(&mut byte)? {
        0 => Err(cut_off()),
        _ => Ok(byte[0]),
    }
}

#[inline]
pub fn unsigned(input: &mut impl Read) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = byte(input)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < if shift == 63 { 2 } else { 0x80 } {
            return Ok(value);
        }
    }
    Err(Error::content("file is corrupt: an integer is too long"))
}

/// In zigzag encoding, where 0, 1, 2, 3 stand for 0, -1, 1, -2.
#[inline]
pub fn signed(input: &mut impl Read) -> Result<i64> {
    unsigned(input).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

pub fn cut_off() -> Error {
    Error::content("file is corrupt: its data ends too soon")
}
