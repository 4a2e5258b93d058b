//! Limits on what a file may ask for. A few bytes of a damaged one can claim gigabytes.

use std::io::Read;

use crate::{Error, Result};

pub const MAX_ROW_SIZE: usize = 128 << 20;
/// The largest Parquet page or Avro block, before or after decompression.
pub const MAX_BLOCK_SIZE: u64 = 256 << 20;
pub const MAX_DEPTH: usize = 64;

/// Reads a decompressor to its end, and fails if that gives more than [`MAX_BLOCK_SIZE`].
pub fn decompress(decoder: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder.take(MAX_BLOCK_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BLOCK_SIZE { Err(too_large("compressed data")) } else { Ok(bytes) }
}

pub fn too_large(what: &str) -> Error {
    Error::limit(format!("{what} is larger than {} MB", MAX_BLOCK_SIZE >> 20))
}

pub fn row_too_large() -> Error {
    Error::limit(format!("row is larger than {} MB", MAX_ROW_SIZE >> 20))
}
