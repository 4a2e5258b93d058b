//! The container file: a header, then blocks of rows, each closed by the header's marker.

use std::io::{BufRead, BufReader, Read};

use bytes::Bytes;

use super::primitives::{corrupt, item_count, length};
use super::schema::Schema;
use crate::storage::Contents;
use crate::typed::limits::{MAX_BLOCK_SIZE, decompress, too_large};
use crate::{Error, ErrorKind, Result};

const MAX_HEADER_SIZE: u64 = 8 << 20;

type Codec = fn(Vec<u8>) -> Result<Vec<u8>>;

pub struct Container {
    input: BufReader<Box<dyn Contents>>,
    codec: Codec,
    marker: Vec<u8>,
    /// Whether the file has been found to end inside a block.
    pub is_cut_off: bool,
}

#[derive(Default)]
pub struct Block {
    pub rows: u64,
    pub data: Bytes,
}

impl Container {
    pub fn open(contents: Box<dyn Contents>) -> Result<(Self, Schema)> {
        let mut input = BufReader::with_capacity(256 << 10, contents);
        let mut header = input.by_ref().take(MAX_HEADER_SIZE);
        if take(&mut header, 4)?.as_deref() != Some(b"Obj\x01") {
            return Err(Error::content("file does not start with an Avro header"));
        }
        let next = |header: &mut std::io::Take<_>, size| match take(header, size)? {
            None if header.limit() == 0 => {
                Err(Error::limit(format!("header is larger than {} MB", MAX_HEADER_SIZE >> 20)))
            }
            bytes => bytes.ok_or_else(|| corrupt("the header is cut off")),
        };
        let (mut schema, mut codec_name) = (Vec::new(), b"null".to_vec());
        while let count @ 1.. = item_count(&mut header)? {
            for _ in 0..count {
                let mut field = || length(&mut header).and_then(|size| next(&mut header, size));
                match (&field()?[..], field()?) {
                    (b"avro.schema", value) => schema = value,
                    (b"avro.codec", value) => codec_name = value,
                    _ => {}
                }
            }
        }
        let marker = next(&mut header, 16)?;
        Ok((Self { input, codec: codec(&codec_name)?, marker, is_cut_off: false }, Schema::parse(&schema)?))
    }

    /// The next block with more than `to_skip` rows. The rows of skipped blocks are subtracted from `to_skip`.
    pub fn next_block(&mut self, to_skip: &mut u64) -> Result<Option<Block>> {
        while !self.input.fill_buf()?.is_empty() {
            let Some((rows, compressed)) = self.next_compressed()? else {
                self.is_cut_off = true;
                break;
            };
            if rows <= *to_skip {
                *to_skip -= rows;
                continue;
            }
            let data = (self.codec)(compressed)?;
            // Every row takes at least a byte, unless all its types are `null`.
            if rows > data.len() as u64 + (1 << 20) {
                return Err(corrupt("a block has more rows than its size allows"));
            }
            return Ok(Some(Block { rows, data: data.into() }));
        }
        Ok(None)
    }

    fn next_compressed(&mut self) -> Result<Option<(u64, Vec<u8>)>> {
        let (rows, size) = match length(&mut self.input).and_then(|rows| Ok((rows, length(&mut self.input)?)))
        {
            Err(error) if error.kind == ErrorKind::Content && self.input.fill_buf()?.is_empty() => {
                return Ok(None);
            }
            sizes => sizes?,
        };
        if size as u64 > MAX_BLOCK_SIZE {
            return Err(too_large("block"));
        }
        let Some(mut compressed) = take(&mut self.input, size + self.marker.len())? else { return Ok(None) };
        if compressed.split_off(size) != self.marker {
            return Err(corrupt("a block does not end with the file's marker"));
        }
        Ok(Some((rows as u64, compressed)))
    }
}

/// `None` if there aren't so many bytes.
fn take(input: &mut impl Read, size: usize) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(size.min(1 << 20));
    input.take(size as u64).read_to_end(&mut bytes)?;
    Ok((bytes.len() == size).then_some(bytes))
}

fn codec(name: &[u8]) -> Result<Codec> {
    Ok(match name {
        b"null" => Ok,
        b"deflate" => |compressed| decompress(flate2::bufread::DeflateDecoder::new(&compressed[..])),
        b"zstandard" => |compressed| decompress(zstd::Decoder::with_buffer(&compressed[..])?),
        b"bzip2" => |compressed| decompress(bzip2::bufread::MultiBzDecoder::new(&compressed[..])),
        b"xz" => |compressed| {
            let stream = liblzma::stream::Stream::new_stream_decoder(MAX_BLOCK_SIZE, 0)
                .map_err(std::io::Error::from)?;
            decompress(liblzma::bufread::XzDecoder::new_stream(&compressed[..], stream))
        },
        b"snappy" => snappy,
        _ => {
            let name = name[..name.len().min(40)].escape_ascii();
            return Err(Error::content(format!("Avro codec \"{name}\" is not supported")));
        }
    })
}

fn snappy(compressed: Vec<u8>) -> Result<Vec<u8>> {
    let invalid = || corrupt("a block is not valid Snappy data");
    let (compressed, checksum) = compressed.split_last_chunk().ok_or_else(invalid)?;
    if snap::raw::decompress_len(compressed).map_err(|_| invalid())? as u64 > MAX_BLOCK_SIZE {
        return Err(too_large("block"));
    }
    let data = snap::raw::Decoder::new().decompress_vec(compressed).map_err(|_| invalid())?;
    let mut crc = flate2::Crc::new();
    crc.update(&data);
    if crc.sum() == u32::from_be_bytes(*checksum) { Ok(data) } else { Err(invalid()) }
}
