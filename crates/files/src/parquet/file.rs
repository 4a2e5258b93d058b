//! A Parquet file's bytes: its footer, and a window on each column chunk.

use std::io::{self, Read, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::file::reader::{ChunkReader, Length};

use super::error::corrupt;
use super::thrift;
use crate::mutex::lock;
use crate::storage::Contents;
use crate::typed::limits::{MAX_BLOCK_SIZE, too_large};
use crate::{Error, Result};

const MAX_FOOTER_SIZE: u64 = 64 << 20;
/// One read of this much holds most footers, and all of a small file.
const TAIL_SIZE: u64 = 64 << 10;

pub struct ParquetFile {
    contents: Mutex<Box<dyn Contents>>,
    size: u64,
    tail: Window,
    /// Our first error. The `parquet` crate turns some errors into text, which would lose their kind.
    failure: Mutex<Option<Error>>,
}

impl ParquetFile {
    pub fn open(mut contents: Box<dyn Contents>) -> Result<Self> {
        let size = contents.seek(SeekFrom::End(0))?;
        let mut file =
            Self { contents: Mutex::new(contents), size, tail: Window::default(), failure: Mutex::default() };
        let start = size.saturating_sub(TAIL_SIZE);
        file.tail = Window { start, bytes: file.read(start..size)? };
        Ok(file)
    }

    pub fn metadata(&self) -> Result<ParquetMetaData> {
        let length = match self.tail.bytes.last_chunk::<8>() {
            Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([a, b, c, d])),
            Some([.., b'P', b'A', b'R', b'E']) => {
                return Err(Error::content("encrypted Parquet files are not supported"));
            }
            _ => {
                return Err(Error::content("file does not end with a Parquet footer")
                    .hint("It may be cut off, still being written, or of another format."));
            }
        };
        let start = (self.size - 8)
            .checked_sub(length)
            .ok_or_else(|| corrupt("the footer is longer than the file"))?;
        if length > MAX_FOOTER_SIZE {
            return Err(Error::limit(format!("footer is larger than {} MB", MAX_FOOTER_SIZE >> 20)));
        }
        let footer = self.read(start..start + length)?;
        thrift::check_footer(&footer)?;
        let options = ParquetMetaDataOptions::new()
            .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
            .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
        ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))
            .map_err(|it| self.explain(it))
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if let Some(bytes) = self.tail.get(&range) {
            return Ok(bytes);
        }
        let (mut bytes, mut contents) = (vec![0; (range.end - range.start) as usize], lock(&self.contents));
        contents.seek(SeekFrom::Start(range.start))?;
        contents.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Saves our error so that [`Self::explain`] can return it unchanged.
    pub fn fail(&self, error: Error) -> ParquetError {
        ParquetError::General(lock(&self.failure).get_or_insert(error).to_string())
    }

    pub fn explain(&self, error: ParquetError) -> Error {
        lock(&self.failure).take().unwrap_or_else(|| match error {
            ParquetError::NYI(what) => Error::content(format!("file is not supported: {what}")),
            ParquetError::General(what) | ParquetError::EOF(what) => corrupt(&what),
            error => corrupt(&error.to_string()),
        })
    }
}

#[derive(Default)]
struct Window {
    start: u64,
    bytes: Bytes,
}

impl Window {
    fn get(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, end) = (range.start.checked_sub(self.start)?, range.end - self.start);
        (end <= self.bytes.len() as u64).then(|| self.bytes.slice(start as usize..end as usize))
    }
}

/// One column of one row group. It reads ahead, so that an object store isn't asked for each page and each header.
#[derive(Clone)]
pub struct Chunk {
    pub file: Arc<ParquetFile>,
    end: u64,
    read_ahead: u64,
    state: Arc<Mutex<ChunkState>>,
}

#[derive(Default)]
struct ChunkState {
    window: Window,
    page_size: u64,
}

impl Chunk {
    pub fn new(file: Arc<ParquetFile>, (start, length): (u64, u64), read_ahead: u64) -> Self {
        Self { end: start.saturating_add(length).min(file.size), file, read_ahead, state: Arc::default() }
    }

    /// The decompressed size that the last page header gave.
    pub fn page_size(&self) -> u64 {
        lock(&self.state).page_size
    }

    fn bytes(&self, start: u64, length: u64) -> Result<Bytes> {
        let range = start..start.saturating_add(length);
        if range.end > self.end {
            return Err(corrupt("a page lies outside its column"));
        }
        if length > MAX_BLOCK_SIZE {
            return Err(too_large("page"));
        }
        let window = &mut lock(&self.state).window;
        if window.get(&range).is_none() {
            // Bytes that the window already holds are not fetched again.
            let held_end = window.start + window.bytes.len() as u64;
            let held = window.get(&(start..held_end.max(start))).unwrap_or_default();
            let rest =
                self.file.read(start + held.len() as u64..self.end.min(range.end + self.read_ahead))?;
            *window =
                Window { start, bytes: if held.is_empty() { rest } else { [held, rest].concat().into() } };
        }
        Ok(window.get(&range).expect("just read"))
    }
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.end
    }
}

impl ChunkReader for Chunk {
    type T = PageHeader;

    fn get_read(&self, start: u64) -> parquet::errors::Result<PageHeader> {
        Ok(PageHeader { chunk: self.clone(), position: start, is_checked: false })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.bytes(start, length as u64).map_err(|error| self.file.fail(error))
    }
}

/// Reads a page header. It is checked on the first read, because the crate also asks for readers that it never uses.
pub struct PageHeader {
    chunk: Chunk,
    position: u64,
    is_checked: bool,
}

impl PageHeader {
    fn fill(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if !std::mem::replace(&mut self.is_checked, true) {
            let size = thrift::page_size(Self { chunk: self.chunk.clone(), ..*self })?;
            if size > MAX_BLOCK_SIZE {
                return Err(too_large("page"));
            }
            lock(&self.chunk.state).page_size = size;
        }
        let bytes = self
            .chunk
            .bytes(self.position, self.chunk.end.saturating_sub(self.position).min(buffer.len() as u64))?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Read for PageHeader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.fill(buffer).inspect_err(|error| _ = self.chunk.file.fail(error.clone()))?)
    }
}
