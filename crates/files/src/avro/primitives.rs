//! The lengths and counts that both the header and the rows have.

use std::io::Read;

use crate::{Error, Result, varint};

pub fn length(input: &mut impl Read) -> Result<usize> {
    usize::try_from(varint::signed(input)?).map_err(|_| corrupt("a length is negative"))
}

/// The number of items in the next block of an array or a map. Zero means the end.
pub fn item_count(input: &mut impl Read) -> Result<u64> {
    let count = varint::signed(input)?;
    if count < 0 {
        length(input)?;
    }
    Ok(count.unsigned_abs())
}

pub fn corrupt(cause: &str) -> Error {
    Error::content(format!("Avro file is corrupt: {cause}"))
}
