//! JSON objects, one to a line, pretty-printed, run together, or in a list of any length.

mod broken;

use jiter::Jiter;

use self::broken::Place;
use super::input::{Input, Taken, Unread, count};
use super::json_value::{Fault, ValueReader};
use super::parser::Parser;
use super::rows::{MAX_FIELDS, Role, Rows, too_many_fields};
use crate::{Position, Result};

/// What a record means.
pub trait Meaning: Send + 'static {
    /// Reads one value into the present row. Returns whether it is a row.
    fn read(&mut self, json: &mut Jiter, values: &mut ValueReader, rows: &mut Rows) -> Result<bool, Fault>;
}

/// Each key is a column.
pub struct Plain;

impl Meaning for Plain {
    #[inline]
    fn read(&mut self, json: &mut Jiter, values: &mut ValueReader, rows: &mut Rows) -> Result<bool, Fault> {
        let mut key = json.next_object()?;
        for _ in 0..=MAX_FIELDS {
            let Some(name) = key else { return Ok(true) };
            let column = column_for(name, values, rows)?;
            values.read(json, |kind, text| rows.push(column, kind, text))?;
            key = json.next_key()?;
        }
        Err(Fault::TooManyFields)
    }
}

/// The column for a key of the current row. A key that holds a NUL can't name one, so its value is rescued.
#[inline]
pub fn column_for(key: &str, values: &ValueReader, rows: &mut Rows) -> Result<usize, Fault> {
    Ok(match values.has_nul(key)? {
        true => rows.column(&key.replace('\0', r"\"), Role::Stray),
        false => rows.column(key, Role::Data),
    })
}

pub struct Json<M> {
    meaning: M,
    values: ValueReader,
    /// Whether the file starts with a list, whose elements are then the records.
    has_lists: bool,
    place: Place,
    /// The parser's buffer for strings with escapes.
    tape: Vec<u8>,
}

impl<M: Meaning> Json<M> {
    pub fn start(input: &mut Input, meaning: M, from: Position) -> Result<Self> {
        while input.unread().bytes.trim_ascii().len() < 2 && input.read_more()? {}
        let list_start = list_start(input.unread().bytes);
        input.skip_to(from)?;
        // A position is always a record's end, and so before the list's.
        let place =
            Place { is_in_list: list_start.is_some_and(|start| from.offset > start as u64), indent: 0 };
        let has_lists = list_start.is_some();
        Ok(Self { meaning, values: ValueReader::default(), has_lists, place, tape: Vec::new() })
    }

    /// Passes what stands between records.
    #[inline]
    fn skip_gap(&self, bytes: &[u8]) -> (Taken, Place) {
        let (mut gap, mut place, mut is_indenting) = (Taken::default(), self.place, false);
        while let Some(byte) = bytes.get(gap.bytes) {
            match byte {
                b'\n' => (gap.line_ends, place.indent) = (gap.line_ends + 1, 0),
                b' ' | b'\t' => place.indent += usize::from(is_indenting),
                // RFC 7464 starts each record with a separator, and DOS ends a file with control-Z.
                b'\r' | b',' | 0x1e | 0x1a => {}
                b'[' if self.has_lists && !place.is_in_list => place.is_in_list = true,
                b']' if place.is_in_list => place.is_in_list = false,
                // Files that were joined keep their byte-order marks.
                0xef if bytes[gap.bytes..].starts_with("\u{feff}".as_bytes()) => gap.bytes += 2,
                _ => break,
            }
            is_indenting = *byte == b'\n' || is_indenting && matches!(byte, b' ' | b'\t');
            gap.bytes += 1;
        }
        (gap, place)
    }

    /// Reads the record that `bytes` start with, and returns its length. A mended one must fill them.
    #[inline]
    fn parse(&mut self, bytes: &[u8], is_mended: bool, line: u64, rows: &mut Rows) -> Result<usize, Fault> {
        let mut json = Jiter::with_tape(bytes, std::mem::take(&mut self.tape)).with_allow_inf_nan();
        self.values.is_mended = is_mended;
        let mut read = self.meaning.read(&mut json, &mut self.values, rows);
        let length = json.current_index();
        if is_mended && json.finish().is_err() {
            read = Err(Fault::Malformed);
        }
        self.tape = json.into_tape();
        if read == Ok(true) {
            rows.end_row(line)
        } else {
            rows.undo_row()
        }
        match read {
            Ok(_) => Ok(length),
            Err(Fault::Unexpected) if !is_mended => {
                rows.push_corrupt(&bytes[..length], line);
                Ok(length)
            }
            Err(fault) => Err(fault),
        }
    }
}

/// Where a list opens, if one does before any object. Remarks may come first, and a log's `[INFO]` is one.
fn list_start(head: &[u8]) -> Option<usize> {
    let mut end = 0;
    for line in head.split_inclusive(|byte| *byte == b'\n') {
        end += line.len();
        match line.trim_ascii_start() {
            [b'{', ..] => break,
            [b'[', rest @ ..] if !rest.first().is_some_and(u8::is_ascii_uppercase) => {
                return Some(end - rest.len() - 1);
            }
            _ => {}
        }
    }
    None
}

impl<M: Meaning> Parser for Json<M> {
    #[inline]
    fn take(&mut self, unread: Unread, rows: &mut Rows) -> Result<Option<Taken>> {
        let (mut taken, place) = self.skip_gap(unread.bytes);
        let (bytes, line) = (&unread.bytes[taken.bytes..], unread.line + taken.line_ends);
        let length = match self.parse(bytes, false, line, rows) {
            Ok(length) => Some(length),
            Err(Fault::TooManyFields) => return Err(too_many_fields(line)),
            Err(Fault::Unfinished) => {
                unread.is_final.then(|| broken::abandoned_line(bytes)).flatten().inspect(|length| {
                    rows.push_corrupt(&bytes[..*length], line);
                })
            }
            Err(_) => broken::extent(bytes, place, unread.is_final).inspect(|length| {
                let text = &bytes[..*length];
                if broken::mended(text).is_none_or(|mended| self.parse(&mended, true, line, rows).is_err()) {
                    rows.push_corrupt(text, line);
                }
            }),
        };
        Ok(length.map(|length| {
            self.place = place;
            taken += Taken { bytes: length, line_ends: count(b'\n', &bytes[..length]) };
            taken
        }))
    }

    fn is_unfinished(&self, rest: &[u8]) -> bool {
        let (gap, place) = self.skip_gap(rest);
        gap.bytes < rest.len() || place.is_in_list
    }
}
