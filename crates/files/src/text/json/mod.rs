//! JSON objects, one to a line, pretty-printed, run together, or in a list of any length.

mod broken;

use jiter::Jiter;

use self::broken::Context;
use super::builder::{BatchBuilder, MAX_FIELDS, Role, too_many_fields};
use super::input::{Extent, Input, Unread, count};
use super::json_value::{Fault, ValueReader};
use super::parser::Parser;
use crate::{Position, Result};

/// How a JSON record becomes a row.
pub trait RecordFormat: Send + 'static {
    /// Reads one record into the current row. Returns false if the record gives no row.
    fn read(
        &mut self,
        json: &mut Jiter,
        values: &mut ValueReader,
        rows: &mut BatchBuilder,
    ) -> Result<bool, Fault>;
}

/// Each key is a column.
pub struct Plain;

impl RecordFormat for Plain {
    #[inline]
    fn read(
        &mut self,
        json: &mut Jiter,
        values: &mut ValueReader,
        rows: &mut BatchBuilder,
    ) -> Result<bool, Fault> {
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
pub fn column_for(key: &str, values: &ValueReader, rows: &mut BatchBuilder) -> Result<usize, Fault> {
    Ok(match values.has_nul(key)? {
        true => rows.column(&key.replace('\0', r"\"), Role::Stray),
        false => rows.column(key, Role::Data),
    })
}

pub struct Json<M> {
    format: M,
    values: ValueReader,
    /// Whether the file starts with a list, whose elements are then the records.
    has_lists: bool,
    context: Context,
    /// The parser's buffer for strings with escapes.
    tape: Vec<u8>,
}

impl<M: RecordFormat> Json<M> {
    pub fn start(input: &mut Input, format: M, from: Position) -> Result<Self> {
        while input.unread().bytes.trim_ascii().len() < 2 && input.read_more()? {}
        let list_start = list_start(input.unread().bytes);
        input.skip_to(from)?;
        // A position is always a record's end, and so before the list's.
        let context =
            Context { is_in_list: list_start.is_some_and(|start| from.offset > start as u64), indent: 0 };
        let has_lists = list_start.is_some();
        Ok(Self { format, values: ValueReader::default(), has_lists, context, tape: Vec::new() })
    }

    /// Skips whatever separates two records.
    #[inline]
    fn skip_gap(&self, bytes: &[u8]) -> (Extent, Context) {
        let (mut gap, mut context, mut is_indenting) = (Extent::default(), self.context, false);
        while let Some(byte) = bytes.get(gap.bytes) {
            match byte {
                b'\n' => (gap.line_ends, context.indent) = (gap.line_ends + 1, 0),
                b' ' | b'\t' => context.indent += usize::from(is_indenting),
                // RFC 7464 starts each record with a separator, and DOS ends a file with control-Z.
                b'\r' | b',' | 0x1e | 0x1a => {}
                b'[' if self.has_lists && !context.is_in_list => context.is_in_list = true,
                b']' if context.is_in_list => context.is_in_list = false,
                // Files that were joined keep their byte-order marks.
                0xef if bytes[gap.bytes..].starts_with("\u{feff}".as_bytes()) => gap.bytes += 2,
                _ => break,
            }
            is_indenting = *byte == b'\n' || is_indenting && matches!(byte, b' ' | b'\t');
            gap.bytes += 1;
        }
        (gap, context)
    }

    /// Reads the record that `bytes` start with, and returns its length. A repaired record must use all the bytes.
    #[inline]
    fn parse(&mut self, bytes: &[u8], line: u64, rows: &mut BatchBuilder) -> Result<usize, Fault> {
        let mut json = Jiter::with_tape(bytes, std::mem::take(&mut self.tape)).with_allow_inf_nan();
        let is_repaired = self.values.is_repaired;
        let mut read = self.format.read(&mut json, &mut self.values, rows);
        let length = json.current_index();
        if is_repaired && json.finish().is_err() {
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
            Err(Fault::Unexpected) if !is_repaired => {
                rows.push_corrupt(&bytes[..length], line);
                Ok(length)
            }
            Err(fault) => Err(fault),
        }
    }
}

/// Where a list opens, if one does before any object. Comments may come first, and a log's `[INFO]` is not a list.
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

impl<M: RecordFormat> Parser for Json<M> {
    #[inline]
    fn take(&mut self, unread: Unread, rows: &mut BatchBuilder) -> Result<Option<Extent>> {
        let (mut extent, context) = self.skip_gap(unread.bytes);
        let (bytes, line) = (&unread.bytes[extent.bytes..], unread.line + extent.line_ends);
        let length = match self.parse(bytes, line, rows) {
            Ok(length) => Some(length),
            Err(Fault::TooManyFields) => return Err(too_many_fields(line)),
            Err(Fault::Unfinished) => {
                unread.is_final.then(|| broken::abandoned_line(bytes)).flatten().inspect(|length| {
                    rows.push_corrupt(&bytes[..*length], line);
                })
            }
            Err(_) => broken::malformed_length(bytes, context, unread.is_final).inspect(|length| {
                let text = &bytes[..*length];
                self.values.is_repaired = true;
                if broken::repaired(text).is_none_or(|repaired| self.parse(&repaired, line, rows).is_err()) {
                    rows.push_corrupt(text, line);
                }
                self.values.is_repaired = false;
            }),
        };
        Ok(length.map(|length| {
            self.context = context;
            extent += Extent { bytes: length, line_ends: count(b'\n', &bytes[..length]) };
            extent
        }))
    }

    fn is_unfinished(&self, rest: &[u8]) -> bool {
        let (gap, context) = self.skip_gap(rest);
        gap.bytes < rest.len() || context.is_in_list
    }
}
