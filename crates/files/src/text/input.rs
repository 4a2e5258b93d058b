//! A window on a file's text, after decompression and in UTF-8.

use std::io::{self, Read, Seek, SeekFrom};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use flate2::read::MultiGzDecoder;

use crate::storage::Contents;
use crate::{Error, Position, Result};

const MAX_RECORD_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 256 << 10;

pub const ENCODING_HINT: &str =
    "Name the file's encoding in the option \"encoding\", such as windows-1252 or utf-16le.";

/// Where to start reading, and how to treat the last line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub from: Position,
    /// The file has stopped changing, so its last line needs no line end.
    pub is_still: bool,
}

/// Opens the file. Each call gives the same bytes.
pub type Open = Box<dyn Fn() -> Box<dyn Contents> + Send>;

/// The bytes that have been read but not parsed.
#[derive(Clone, Copy)]
pub struct Unread<'a> {
    pub bytes: &'a [u8],
    /// The line that they start in, from 1.
    pub line: u64,
    /// The file ends with them, and has stopped changing.
    pub is_final: bool,
}

/// The length of some text, in bytes and in lines.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub bytes: usize,
    pub line_ends: u64,
}

impl std::ops::AddAssign for Extent {
    fn add_assign(&mut self, more: Self) {
        self.bytes += more.bytes;
        self.line_ends += more.line_ends;
    }
}

enum Source {
    Plain(Box<dyn Contents>),
    Decompressed(Box<dyn Read + Send>),
}

pub struct Input {
    source: Source,
    bom_length: u64,
    /// `None` for UTF-8, which the parsers check.
    decoder: Option<Decoder>,
    window: Vec<u8>,
    /// Where `position` is in the window.
    start: usize,
    position: Position,
    /// See [`Reading::is_still`].
    pub is_still: bool,
    is_exhausted: bool,
    is_cut_off: bool,
}

impl Input {
    pub fn open(mut contents: Box<dyn Contents>, encoding: Option<&'static Encoding>) -> Result<Self> {
        // A small file gets a small window.
        let size = contents.seek(SeekFrom::End(0))?;
        contents.rewind()?;
        let mut window = Vec::with_capacity(size.min(READ_BYTES as u64) as usize + 32);
        contents.by_ref().take(4).read_to_end(&mut window)?;
        let whole = |contents: Box<dyn Contents>| io::Cursor::new(window.clone()).chain(contents);
        let source = match window[..] {
            [0x1f, 0x8b, ..] => Source::Decompressed(Box::new(MultiGzDecoder::new(whole(contents)))),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                Source::Decompressed(Box::new(zstd::Decoder::new(whole(contents))?))
            }
            [b'P', b'K', 3, 4] | [0xd0, 0xcf, 0x11, 0xe0] => {
                let error = Error::content("the file is a ZIP archive or a workbook, not text");
                return Err(error.hint("Unpack it, or save the sheet as CSV."));
            }
            _ => Source::Plain(contents),
        };
        if matches!(source, Source::Decompressed(_)) {
            window.clear();
        }
        let (bom_length, decoder, start, position, is_still, is_exhausted, is_cut_off) = Default::default();
        let mut input =
            Self { source, bom_length, decoder, window, start, position, is_still, is_exhausted, is_cut_off };
        input.read_more()?;
        let (stored, bom_length) = Encoding::for_bom(&input.window).unwrap_or((encoding.unwrap_or(UTF_8), 0));
        input.window.drain(..bom_length);
        input.bom_length = bom_length as u64;
        input.decoder = (stored != UTF_8).then(|| stored.new_decoder_without_bom_handling());
        input.decode_from(0)?;
        if input.window.iter().take(2).any(|byte| *byte == 0) {
            return Err(Error::content("the file is not UTF-8 text").at_line(1).hint(ENCODING_HINT));
        }
        Ok(input)
    }

    #[inline]
    pub fn unread(&self) -> Unread<'_> {
        let is_final = self.is_exhausted && self.is_still && !self.is_cut_off;
        Unread { bytes: &self.window[self.start..], line: self.position.line + 1, is_final }
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    /// Whether compressed data lacks its end, or the text stops within a character.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    #[inline]
    pub fn advance(&mut self, extent: Extent) {
        self.start += extent.bytes;
        self.position.offset += extent.bytes as u64;
        self.position.line += extent.line_ends;
    }

    /// Returns false if the end had been reached before. The window doubles, so a long record is scanned few times.
    pub fn read_more(&mut self) -> Result<bool> {
        if self.is_exhausted {
            return Ok(false);
        }
        self.window.drain(..std::mem::take(&mut self.start));
        if self.window.len() > MAX_RECORD_BYTES {
            let message = format!("a record is longer than {} MB", MAX_RECORD_BYTES >> 20);
            let error = Error::limit(message).at_line(self.position.line + 1);
            return Err(error.hint("Look for a quote or a bracket that is never closed."));
        }
        let wanted = self.window.len().max(READ_BYTES).min(MAX_RECORD_BYTES + 1 - self.window.len());
        let known = self.window.len();
        let read = match &mut self.source {
            Source::Plain(contents) => contents.take(wanted as u64).read_to_end(&mut self.window),
            Source::Decompressed(text) => text.take(wanted as u64).read_to_end(&mut self.window),
        };
        match read {
            Ok(count) => self.is_exhausted = count < wanted,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                (self.is_exhausted, self.is_cut_off) = (true, true)
            }
            Err(error) => return Err(error.into()),
        }
        self.decode_from(known)?;
        Ok(true)
    }

    /// Turns the bytes that have just been read into UTF-8.
    fn decode_from(&mut self, start: usize) -> Result {
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        let stored = self.window.split_off(start);
        let room = decoder.max_utf8_buffer_length_without_replacement(stored.len());
        let mut text = String::with_capacity(room.expect("the window is small"));
        let (result, _) = decoder.decode_to_string_without_replacement(&stored, &mut text, false);
        self.window.extend_from_slice(text.as_bytes());
        if result != DecoderResult::InputEmpty {
            let message = format!("the text is not valid {}", decoder.encoding().name());
            let line = self.position.line + 1 + count(b'\n', &self.window);
            return Err(Error::content(message).at_line(line).hint(ENCODING_HINT));
        }
        if self.is_exhausted {
            let (result, ..) = decoder.decode_to_utf8_without_replacement(&[], &mut [0; 8], true);
            self.is_cut_off |= result != DecoderResult::InputEmpty;
        }
        Ok(())
    }

    /// Moves on to `to`, if that is ahead, and returns the byte before it.
    pub fn skip_to(&mut self, to: Position) -> Result<Option<u8>> {
        if to.offset <= self.position.offset {
            return Ok(None);
        }
        loop {
            let (ahead, unread) = (to.offset - self.position.offset, self.unread().bytes);
            if let Some(&last) = unread.get(ahead as usize - 1) {
                (self.start, self.position) = (self.start + ahead as usize, to);
                return Ok(Some(last));
            }
            self.advance(Extent { bytes: unread.len(), line_ends: count(b'\n', unread) });
            if let (Source::Plain(contents), None) = (&mut self.source, &self.decoder) {
                self.position.offset = to.offset - 1;
                contents.seek(SeekFrom::Start(self.bom_length + self.position.offset))?;
            }
            if !self.read_more()? {
                return Err(Error::content("the file is shorter than what was loaded from it"));
            }
        }
    }
}

pub fn count(byte: u8, bytes: &[u8]) -> u64 {
    memchr::memchr_iter(byte, bytes).count() as u64
}
