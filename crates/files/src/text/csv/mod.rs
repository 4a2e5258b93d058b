//! CSV and TSV, as programs write them and as spreadsheets and people save them.

mod head;
mod split;
mod total;

use self::head::{Head, is_figure};
use self::split::{Dialect, Field, Quoting, Record};
use self::total::Audit;
use super::builder::{BatchBuilder, MAX_FIELDS, Role, too_many_fields};
use super::escape::{escaped, storable};
use super::input::{ENCODING_HINT, Extent, Input, Open, Unread};
use super::kind::{Kind, Style};
use super::options::{TextFormat, TextOptions};
use super::parser::Parser;
use crate::{Error, Position, Result};

/// `None` until the file has enough lines to show its layout.
impl Parser for Option<Csv> {
    fn start_batch(&mut self, text: &[u8]) -> BatchBuilder {
        let Some(csv) = self else { return BatchBuilder::default() };
        let mut rows = BatchBuilder::with_room_for(text, csv.names.len());
        (rows.style, rows.warning) = (csv.style, csv.warning.take());
        for (at, name) in csv.names.iter().enumerate() {
            rows.add_column(if name.is_empty() { numbered(at) } else { name.clone() }, Role::Data);
        }
        rows
    }

    #[inline]
    fn take(&mut self, unread: Unread, rows: &mut BatchBuilder) -> Result<Option<Extent>> {
        self.as_mut().map_or(Ok(None), |csv| csv.take(unread, rows))
    }

    fn is_unfinished(&self, rest: &[u8]) -> bool {
        !rest.trim_ascii().is_empty()
    }
}

pub struct Csv {
    dialect: Dialect,
    style: Style,
    names: Vec<String>,
    /// The header line, to recognise it again in files that were concatenated.
    header: Option<Vec<u8>>,
    has_numbered_rows: bool,
    has_short_rows: bool,
    nulls: Vec<String>,
    /// If not, bytes that aren't UTF-8 fail the file: most likely all its accented letters would be wrong.
    is_encoding_given: bool,
    /// The last read took a line that had no line end.
    is_within_line: bool,
    /// A warning for the first batch to carry.
    warning: Option<Error>,
    audit: Audit,
    fields: Vec<Field>,
    scratch: Vec<u8>,
}

impl Csv {
    /// Reads the head, and moves on to the first row that is wanted.
    pub fn start(
        input: &mut Input,
        open: Open,
        format: TextFormat,
        mut options: TextOptions,
        from: Position,
    ) -> Result<Option<Self>> {
        let head = loop {
            let Unread { bytes, is_final, .. } = input.unread();
            // What has been added since the last read must not change how the file is read.
            let known = bytes.get(..from.offset as usize).filter(|known| !known.is_empty());
            let is_final = is_final || known.is_some();
            let bytes = known.unwrap_or(bytes);
            let has_tabs = format == TextFormat::Tsv && bytes.contains(&b'\t');
            let delimiters: &[u8] = match format {
                _ if has_tabs => b"\t",
                TextFormat::Tsv => b"\t,;|",
                _ => b",;\t|",
            };
            let head = Head::read(bytes, is_final, &options, delimiters);
            match head.filter(|head| !head.is_in_doubt || is_final || bytes.len() > 64 << 10) {
                Some(head) => break head,
                None if input.read_more()? => {}
                None => return Ok(None),
            }
        };
        let has_header = options.has_header;
        if let Some(before) = head.second_header.filter(|_| from.offset == 0) {
            return Err(second_header(head.preamble, before));
        }
        let mut csv = Self {
            dialect: head.dialect,
            style: Style { decimal_mark: head.decimal_mark, has_null_words: options.nulls.is_none() },
            names: Vec::new(),
            header: None,
            has_numbered_rows: head.has_numbered_rows,
            has_short_rows: head.has_short_rows,
            nulls: options.nulls.take().unwrap_or_else(|| vec![r"\N".to_owned()]),
            is_encoding_given: options.encoding.is_some(),
            is_within_line: false,
            warning: head.group_names.map(group_names).filter(|_| from.offset == 0),
            audit: Audit {
                open,
                options,
                dialect: head.dialect,
                decimal_mark: head.decimal_mark,
                first_row: from,
            },
            fields: Vec::new(),
            scratch: Vec::new(),
        };
        input.advance(head.preamble);
        let header = csv.read_names(input.unread(), has_header)?;
        input.advance(header);
        csv.audit.first_row = input.position();
        csv.is_within_line = input.skip_to(from)?.is_some_and(|last| last != csv.dialect.line_end);
        Ok(Some(csv))
    }

    fn read_names(&mut self, Unread { bytes, line, .. }: Unread, has_header: bool) -> Result<Extent> {
        let is_final = true;
        let record = self.dialect.split(bytes, is_final, &mut self.fields);
        let record = record.ok_or_else(|| Error::content("a quote is never closed").at_line(line))?;
        if self.fields.len() > MAX_FIELDS {
            return Err(too_many_fields(line));
        }
        if !has_header {
            self.names = vec![String::new(); self.fields.len()];
            return Ok(Extent::default());
        }
        self.names.reserve(self.fields.len());
        for field in &self.fields {
            let name = self.dialect.text(bytes, *field, &mut self.scratch);
            if !self.is_encoding_given && storable(name).is_none() {
                return Err(not_utf8("the header", name, line));
            }
            self.names.push(escaped(name).trim().to_owned());
        }
        // Spreadsheets save empty columns beside the table. Should one have a value, it is rescued.
        while self.names.pop_if(|name| name.is_empty()).is_some() {}
        self.header = (self.names.len() > 1).then(|| bytes[..record.length].to_vec());
        Ok(record.extent)
    }

    #[inline]
    fn take(&mut self, unread: Unread, rows: &mut BatchBuilder) -> Result<Option<Extent>> {
        let Unread { bytes, line, is_final } = unread;
        if self.is_within_line {
            let rest = self.dialect.line(bytes, is_final);
            self.is_within_line = rest.is_none();
            return Ok(rest.map(|rest| push_as_corrupt(bytes, rest, line, rows)));
        }
        let Some(record) = self.dialect.split(bytes, is_final, &mut self.fields) else { return Ok(None) };
        let text = &bytes[..record.length];
        let lacks_end = bytes[record.extent.bytes - 1] != self.dialect.line_end;
        // A file that stops within a character is unfinished, however still it is.
        if lacks_end && str::from_utf8(text).is_err_and(|error| error.error_len().is_none()) {
            return Ok(None);
        }
        let is_cut_short = lacks_end && self.fields.len() < self.names.len() && !self.has_short_rows;
        if self.fields.len() > MAX_FIELDS {
            return Err(too_many_fields(line));
        }
        // A stray quote is kept as text only if the record's fields are still unambiguous.
        if record.has_stray_quote
            && (self.fields.len() != self.names.len() || text.windows(2).any(|it| it == b"\\\""))
        {
            return Ok(Some(push_as_corrupt(bytes, record, line, rows)));
        }
        if self.is_blank(text) || self.is_header(text) {
            return Ok(Some(record.extent));
        }
        let Some(is_footer) = self.is_footer(unread)? else { return Ok(None) };
        if is_footer || is_cut_short {
            rows.push_corrupt(text, line);
        } else {
            self.push_row(text, line, rows)?;
            if lacks_end && self.fields.last().is_some_and(|it| it.quoting == Quoting::Bare) {
                rows.may_be_cut = Some(self.fields.len() - 1);
            }
        }
        Ok(Some(record.extent))
    }

    #[inline]
    fn is_blank(&self, text: &[u8]) -> bool {
        let is_empty = |field: &Field| text[field.start..field.end].trim_ascii_start().is_empty();
        self.fields.iter().all(|field| is_empty(field) && field.quoting == Quoting::Bare)
    }

    #[inline]
    fn is_header(&self, text: &[u8]) -> bool {
        self.header.as_deref() == Some(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
    }

    /// Whether the record is a remark or a total. `None` if that depends on lines that haven't been read yet.
    #[inline]
    fn is_footer(&self, unread: Unread) -> Result<Option<bool>> {
        if self.names.len() < 2 {
            return Ok(Some(false));
        }
        // Below numbers or dates, a word would make the first column text.
        let first = self.fields[0].trimmed(unread.bytes);
        if self.has_numbered_rows && (total::is_label(first) || self.fields.len() == 1 && !is_figure(first)) {
            return Ok(Some(true));
        }
        match total::is_label(total::first_value(unread.bytes, &self.fields)) {
            true => self.audit.finds_total(unread),
            false => Ok(Some(false)),
        }
    }

    #[inline]
    fn push_row(&mut self, text: &[u8], line: u64, rows: &mut BatchBuilder) -> Result {
        let is_ascii = text.iter().fold(true, |all, byte| all & (byte.wrapping_sub(1) < 0x7f));
        let kept = (is_ascii || storable(text).is_some()).then(|| rows.keep(text));
        for (at, &field) in self.fields.iter().enumerate() {
            let value = &text[field.start..field.end];
            let is_null = || self.nulls.iter().any(|null| null.as_bytes() == value);
            // As in COPY, quotes keep a value from being NULL.
            let is_bare = field.quoting == Quoting::Bare;
            if is_bare && (value.is_empty() || is_null())
                || at >= self.names.len() && value.trim_ascii().is_empty()
            {
                continue;
            }
            while rows.width() <= at {
                rows.add_column(numbered(rows.width()), Role::Stray);
            }
            if let Some(kept) = kept.filter(|_| field.quoting != Quoting::Escaped) {
                rows.push_kept(at, Kind::Field, kept + field.start..kept + field.end);
                continue;
            }
            let value = self.dialect.text(text, field, &mut self.scratch);
            if storable(value).is_some() {
                rows.push(at, Kind::Field, value);
            } else if self.is_encoding_given || str::from_utf8(value).is_ok() {
                rows.push(at, Kind::Unstorable, escaped(value).as_bytes());
            } else {
                let name =
                    self.names.get(at).filter(|it| !it.is_empty()).cloned().unwrap_or_else(|| numbered(at));
                return Err(not_utf8(&format!("column \"{name}\""), value, line));
            }
        }
        rows.end_row(line);
        Ok(())
    }
}

/// Makes the record a corrupt row, unless it is empty.
fn push_as_corrupt(bytes: &[u8], record: Record, line: u64, rows: &mut BatchBuilder) -> Extent {
    if record.length > 0 {
        rows.push_corrupt(&bytes[..record.length], line);
    }
    record.extent
}

fn second_header(preamble: Extent, before: Extent) -> Error {
    let message = "this row has words above numbers or dates, so it may be a second row of the header";
    let hint = format!(
        "If it names the columns, give the option \"skip_rows\": {}. If it is data, give \"skip_rows\": {}, \
         or list its word for a missing value in \"null\". If it holds units, give that \"skip_rows\" and \
         the columns' types in \"schema_hints\".",
        before.line_ends, preamble.line_ends
    );
    Error::content(message).at_line(before.line_ends + 1).hint(hint)
}

fn group_names(before: Extent) -> Error {
    let message = "this row has gaps, so it was skipped as names of groups above the header";
    let hint = format!(
        "If it is the header, load the file anew with the option \"skip_rows\": {}.",
        before.line_ends
    );
    Error::content(message).at_line(before.line_ends + 1).hint(hint)
}

fn numbered(at: usize) -> String {
    format!("column_{}", at + 1)
}

fn not_utf8(place: &str, value: &[u8], line: u64) -> Error {
    let shown: String = escaped(value).chars().take(40).collect();
    Error::content(format!("\"{shown}\" in {place} is not UTF-8")).at_line(line).hint(ENCODING_HINT)
}
