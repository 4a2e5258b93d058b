//! Finding a record's fields.
//!
//! The CSV crates drop or obey a stray quote, and don't tell `""` from nothing. Both would change values.

use memchr::{memchr, memchr2};

use crate::text::builder::MAX_FIELDS;
use crate::text::input::{Extent, count};

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Within quotes, it escapes a following quote or escape character.
    pub escape: Option<u8>,
    pub comment: Option<u8>,
    /// LF, with any CRs before it, or CR alone.
    pub line_end: u8,
    /// Spaces around a delimiter belong to no field.
    pub is_padded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    Bare,
    Quoted,
    /// Quoted, with quotes inside.
    Escaped,
}

/// A field's range in the record, without its quotes.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub start: usize,
    pub end: usize,
    pub quoting: Quoting,
}

impl Field {
    /// Its value as the file spells it, without the spaces around it.
    #[inline]
    pub fn trimmed(self, record: &[u8]) -> &[u8] {
        record[self.start..self.end].trim_ascii()
    }
}

#[derive(Clone, Copy)]
pub struct Record {
    /// Without the line end.
    pub length: usize,
    pub extent: Extent,
    /// A field starts with a quote but doesn't end with one. It is split as if unquoted.
    pub has_stray_quote: bool,
}

enum Closing {
    /// The field, and where the delimiter or line end after it is.
    Found(Field, usize),
    Stray,
}

impl Dialect {
    /// `None` if the record's end isn't there. Stops adding fields once there are too many.
    #[inline]
    pub fn split(&self, bytes: &[u8], is_final: bool, fields: &mut Vec<Field>) -> Option<Record> {
        fields.clear();
        if self.comment.is_some() && bytes.first() == self.comment.as_ref() {
            return self.line(bytes, is_final);
        }
        let stop = memchr2(self.line_end, self.quote.unwrap_or(self.line_end), bytes);
        if self.is_padded || stop.is_some_and(|at| bytes[at] != self.line_end) {
            return self.split_quoted(bytes, is_final, fields);
        }
        let record = self.ending(bytes, stop, is_final)?;
        let mut start = 0;
        for_each_position(self.delimiter, &bytes[..record.length], |end| {
            push(fields, Field { start, end, quoting: Quoting::Bare });
            start = end + 1;
        });
        push(fields, Field { start, end: record.length, quoting: Quoting::Bare });
        Some(record)
    }

    /// The first line, whatever is in it.
    pub fn line(&self, bytes: &[u8], is_final: bool) -> Option<Record> {
        self.ending(bytes, memchr(self.line_end, bytes), is_final)
    }

    #[inline]
    fn ending(&self, bytes: &[u8], line_end: Option<usize>, is_final: bool) -> Option<Record> {
        let mut length = line_end.or((is_final && !bytes.is_empty()).then_some(bytes.len()))?;
        let line_ends = usize::from(line_end.is_some());
        let extent = Extent { bytes: length + line_ends, line_ends: line_ends as u64 };
        // DOS ends a file with control-Z.
        while length > 0 && (bytes[length - 1] == b'\r' || line_end.is_none() && bytes[length - 1] == 0x1a) {
            length -= 1;
        }
        Some(Record { length, extent, has_stray_quote: false })
    }

    fn split_quoted(&self, bytes: &[u8], is_final: bool, fields: &mut Vec<Field>) -> Option<Record> {
        let (mut start, mut has_stray_quote) = (0, false);
        loop {
            while self.is_padded && bytes.get(start) == Some(&b' ') {
                start += 1;
            }
            let is_quoted = self.quote.is_some() && bytes.get(start) == self.quote.as_ref();
            let closing = if is_quoted { Some(self.close(bytes, start + 1, is_final)?) } else { None };
            let (mut field, stop) = match closing {
                Some(Closing::Found(field, stop)) => (field, stop),
                _ => {
                    has_stray_quote |= is_quoted;
                    let end = memchr2(self.delimiter, self.line_end, &bytes[start..])
                        .map_or(bytes.len(), |at| start + at);
                    (Field { start, end, quoting: Quoting::Bare }, end)
                }
            };
            let is_last = bytes.get(stop) != Some(&self.delimiter);
            let record = if is_last {
                Some(self.ending(bytes, (stop < bytes.len()).then_some(stop), is_final)?)
            } else {
                None
            };
            if field.quoting == Quoting::Bare {
                field.end = record.map_or(field.end, |record| record.length.max(start));
                while self.is_padded && field.end > start && bytes[field.end - 1] == b' ' {
                    field.end -= 1;
                }
            }
            push(fields, field);
            if let Some(mut record) = record {
                record.extent.line_ends = count(self.line_end, &bytes[..record.extent.bytes]);
                return Some(Record { has_stray_quote, ..record });
            }
            start = stop + 1;
        }
    }

    /// Finds the end of the quoted field whose text begins at `start`.
    #[inline]
    fn close(&self, bytes: &[u8], start: usize, is_final: bool) -> Option<Closing> {
        let (quote, mut at, mut quoting) = (self.quote?, start, Quoting::Quoted);
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), bytes.get(at..)?)?;
            if bytes[at] == quote && bytes.get(at + 1) != Some(&quote) {
                break;
            }
            (at, quoting) = (at + 2, Quoting::Escaped);
        }
        let is_stop = |byte: u8| byte == self.delimiter || byte == self.line_end;
        let stop = (at + 1..bytes.len()).find(|at| is_stop(bytes[*at]) || !b" \r\x1a".contains(&bytes[*at]));
        Some(match stop {
            Some(stop) if !is_stop(bytes[stop]) => Closing::Stray,
            _ => Closing::Found(Field { start, end: at, quoting }, stop.or(is_final.then_some(bytes.len()))?),
        })
    }

    /// The field's value.
    pub fn text<'a>(&self, bytes: &'a [u8], field: Field, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let mut rest = &bytes[field.start..field.end];
        if field.quoting != Quoting::Escaped {
            return rest;
        }
        scratch.clear();
        let is_special = |byte: &u8| Some(*byte) == self.quote || Some(*byte) == self.escape;
        while let [first, more @ ..] = rest {
            let is_escape = is_special(first) && more.first().is_some_and(is_special);
            scratch.push(rest[usize::from(is_escape)]);
            rest = &more[usize::from(is_escape)..];
        }
        scratch
    }
}

#[inline]
fn push(fields: &mut Vec<Field>, field: Field) {
    if fields.len() <= MAX_FIELDS {
        fields.push(field);
    }
}

/// Looks at eight bytes at a time. Fields are too short to pay for a call to `memchr` each.
#[inline]
fn for_each_position(byte: u8, bytes: &[u8], mut visit: impl FnMut(usize)) {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let differences = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([byte; 8]);
        let mut matches = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        while matches != 0 {
            visit(index * 8 + matches.trailing_zeros() as usize / 8);
            matches &= matches - 1;
        }
    }
    (bytes.len() - rest.len()..bytes.len()).filter(|at| bytes[*at] == byte).for_each(visit);
}
