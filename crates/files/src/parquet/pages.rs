//! A column chunk's pages, each checked before the `parquet` crate allocates what it asks for.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::error::corrupt;
use super::file::Chunk;
use crate::typed::VALUE_SIZE;
use crate::typed::limits::decompress;
use crate::varint::{cut_off, signed, unsigned};
use crate::{Error, Result};

const MAX_PAGE_VALUES: u32 = 1 << 26;
const MAX_DICTIONARY_VALUES: u32 = 1 << 23;
/// The most that one run of rows may take.
pub const MAX_RUN_SIZE: u64 = 1 << 30;

pub fn run_too_large() -> Error {
    Error::limit("neighbouring rows take more than 1 GB")
}

/// The memory that a column's reader takes.
#[derive(Default)]
pub struct MemoryUsage {
    dictionary: AtomicU64,
    page: AtomicU64,
    /// The decoded size of the current page's values, and of all pages' values in this run.
    page_values: AtomicU64,
    run_values: AtomicU64,
    is_skipping: AtomicBool,
}

impl MemoryUsage {
    pub fn held(&self) -> u64 {
        self.dictionary.load(Relaxed) + self.page.load(Relaxed)
    }

    /// An upper bound on the size of this run's strings and lists.
    pub fn bound(&self) -> u64 {
        self.dictionary.load(Relaxed) + self.run_values.load(Relaxed)
    }

    pub fn start_skipping(&self) {
        self.start_run();
        self.is_skipping.store(true, Relaxed);
    }

    pub fn start_run(&self) {
        self.is_skipping.store(false, Relaxed);
        self.run_values.store(self.page_values.load(Relaxed), Relaxed);
    }

    fn add_page(&self, size: u64, values: u64) -> Result {
        self.page.store(size, Relaxed);
        self.page_values.store(values, Relaxed);
        let earlier = self.run_values.fetch_add(values, Relaxed);
        // Skipped pages are not kept, so they don't add up.
        let kept = if self.is_skipping.load(Relaxed) { 0 } else { earlier };
        if kept + values > MAX_RUN_SIZE { Err(run_too_large()) } else { Ok(()) }
    }
}

pub struct Pages {
    reader: SerializedPageReader<Chunk>,
    chunk: Chunk,
    column: ColumnDescPtr,
    /// The crate decompresses gzip and Brotli without a size limit, so we decompress those ourselves.
    own_codec: Option<Compression>,
    usage: Arc<MemoryUsage>,
}

impl Pages {
    pub fn new(
        chunk: Chunk,
        metadata: &ColumnChunkMetaData,
        rows: usize,
        usage: Arc<MemoryUsage>,
    ) -> ParquetResult<Self> {
        let own_codec = Some(metadata.compression())
            .filter(|it| matches!(it, Compression::GZIP(_) | Compression::BROTLI(_)));
        let codec = if own_codec.is_some() { Compression::UNCOMPRESSED } else { metadata.compression() };
        let metadata = metadata.clone().into_builder().set_compression(codec).build()?;
        let reader = SerializedPageReader::new(Arc::new(chunk.clone()), &metadata, rows, None)?;
        Ok(Self { reader, chunk, column: metadata.column_descr_ptr(), own_codec, usage })
    }

    fn prepare(&self, mut page: Page) -> Result<Page> {
        match &mut page {
            Page::DataPageV2 { is_compressed: false, .. } => {}
            Page::DataPageV2 { buf, def_levels_byte_len: def, rep_levels_byte_len: rep, .. } => {
                self.decompress(buf, *def as usize + *rep as usize)?
            }
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => self.decompress(buf, 0)?,
        }
        let (count, size) = (page.num_values(), page.buffer().len() as u64);
        let limit = if page.is_dictionary_page() { MAX_DICTIONARY_VALUES } else { MAX_PAGE_VALUES };
        if count > limit {
            return Err(Error::limit(format!("page has more than {limit} values")));
        }
        if page.is_dictionary_page() {
            self.usage.dictionary.store(size + u64::from(count) * 32, Relaxed);
            return Ok(page);
        }
        // A few bytes can encode a list of any length, or repeat a long prefix of the previous string.
        let items = if self.column.max_rep_level() > 0 { u64::from(count) * VALUE_SIZE as u64 } else { 0 };
        let nesting = self.column.path().parts().len().div_ceil(4) as u64;
        self.usage.add_page(size, size + items * nesting + self.check_lengths(&page)?)?;
        Ok(page)
    }

    /// Checks the count of delta-encoded lengths. Returns how many bytes the strings copy from previous ones.
    fn check_lengths(&self, page: &Page) -> Result<u64> {
        let has_prefixes = page.encoding() == Encoding::DELTA_BYTE_ARRAY;
        if !has_prefixes && page.encoding() != Encoding::DELTA_LENGTH_BYTE_ARRAY {
            return Ok(0);
        }
        let mut values = self.after_levels(page).ok_or_else(cut_off)?;
        let copied = if has_prefixes { sum_lengths(&mut values, page.num_values())? } else { 0 };
        sum_lengths(&mut values, page.num_values())?;
        Ok(copied)
    }

    fn decompress(&self, page: &mut Bytes, plain_length: usize) -> Result {
        let (Some(codec), size) = (self.own_codec, self.chunk.page_size()) else { return Ok(()) };
        let (plain, compressed) = page.split_at_checked(plain_length).ok_or_else(cut_off)?;
        let whole = match codec {
            _ if size == plain.len() as u64 => plain.to_vec(),
            Compression::GZIP(_) => {
                decompress(plain.chain(flate2::bufread::MultiGzDecoder::new(compressed)))?
            }
            _ => decompress(plain.chain(brotli_decompressor::Decompressor::new(compressed, 4096)))?,
        };
        if whole.len() as u64 != size {
            return Err(corrupt("a page is not of the size that its header gives"));
        }
        *page = whole.into();
        Ok(())
    }

    fn after_levels<'a>(&self, page: &'a Page) -> Option<&'a [u8]> {
        let mut rest = &page.buffer()[..];
        match *page {
            Page::DataPage { rep_level_encoding, def_level_encoding, num_values, .. } => {
                let (rep, def) = (self.column.max_rep_level(), self.column.max_def_level());
                for (max, encoding) in [(rep, rep_level_encoding), (def, def_level_encoding)] {
                    let length = match encoding {
                        _ if max == 0 => 0,
                        Encoding::RLE => 4 + u32::from_le_bytes(*rest.first_chunk()?) as usize,
                        _ => (num_values as usize * (max.ilog2() as usize + 1)).div_ceil(8),
                    };
                    rest = rest.get(length..)?;
                }
                Some(rest)
            }
            Page::DataPageV2 { def_levels_byte_len: def, rep_levels_byte_len: rep, .. } => {
                rest.get(def as usize + rep as usize..)
            }
            Page::DictionaryPage { .. } => Some(rest),
        }
    }
}

/// Adds up delta-packed lengths, of which there must be no more than `most`.
fn sum_lengths(input: &mut &[u8], most: u32) -> Result<u64> {
    let (block, parts, count, first) = (unsigned(input)?, unsigned(input)?, unsigned(input)?, signed(input)?);
    if count > most.into() || parts == 0 || block < parts || block > u32::MAX.into() {
        return Err(corrupt("a page has more lengths than values"));
    }
    let (mut length, mut left) = (first as u32, count.saturating_sub(1));
    let mut sum = u64::from(length);
    while left > 0 {
        let least = signed(input)? as u32;
        for &width in input.split_off(..parts as usize).ok_or_else(cut_off)? {
            let count = left.min(block / parts);
            for at in 0..count {
                length = length.wrapping_add(least).wrapping_add(unpack(input, at as usize, width));
                sum += u64::from(length);
            }
            if count > 0 {
                *input = input.get((block / parts * u64::from(width) / 8) as usize..).unwrap_or_default();
                left -= count;
            }
        }
    }
    Ok(sum)
}

/// The integer at index `at`, among bit-packed integers of `width` bits.
fn unpack(bytes: &[u8], at: usize, width: u8) -> u32 {
    let bit = at * usize::from(width);
    let window = bytes.iter().skip(bit / 8).take(5).rfold(0, |all, byte| all << 8 | u64::from(*byte));
    (window >> (bit % 8) & ((1 << width.min(32)) - 1)) as u32
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        let page = self.reader.get_next_page()?;
        page.map(|page| self.prepare(page)).transpose().map_err(|error| self.chunk.file.fail(error))
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        self.reader.peek_next_page()
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.reader.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
