//! Building a batch. The values of all columns share one buffer, so that no value needs an allocation of its own.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::escape::escaped;
use super::input::count;
use super::kind::{Kind, Style};
use super::texts::{Span, Texts};
use crate::{Batch, Column, ColumnType, Error, Position};

pub const MAX_FIELDS: usize = 10_000;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: u64 = 2 << 20;
/// Bounds a batch whose rows each have keys of their own.
const BATCH_CELLS: usize = 256 << 10;
/// Bounds the text after decoding, which can lengthen it. Rescued values also count their column's name.
const BATCH_TEXT: usize = 16 << 20;

pub fn too_many_fields(line: u64) -> Error {
    Error::limit(format!("a record has more than {MAX_FIELDS} fields")).at_line(line)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Data,
    /// See [`Column::is_stray`].
    Stray,
}

struct ColumnBuilder {
    name: String,
    is_stray: bool,
    /// The row of the first span. Rows before and after the spans are NULL.
    first_row: usize,
    spans: Vec<Span>,
    declared: Option<ColumnType>,
    /// The column for this key's next appearance in one record.
    repeat: Option<usize>,
}

impl ColumnBuilder {
    #[inline]
    fn has(&self, row: usize) -> bool {
        self.first_row + self.spans.len() > row
    }
}

#[derive(Default)]
pub struct BatchBuilder {
    pub style: Style,
    /// The column whose last value is at the very end of the file, and so may be cut off.
    pub may_be_cut: Option<usize>,
    pub warning: Option<Error>,
    text: Vec<u8>,
    columns: Vec<ColumnBuilder>,
    name_bytes: usize,
    by_name: HashMap<String, usize>,
    /// Records mostly have their keys in one order, so this column is tried before the map.
    expected: usize,
    lines: Vec<u64>,
    corrupt: Vec<(usize, String)>,
    /// How much text and how many columns there were when the last row ended.
    completed: (usize, usize),
}

impl BatchBuilder {
    /// With room for about the rows that `text` has, each on a line.
    pub fn with_room_for(text: &[u8], columns: usize) -> Self {
        let rows = (count(b'\n', text) as usize + 1).min(BATCH_ROWS).min(BATCH_CELLS / columns.max(1));
        let (text, lines) = (Vec::with_capacity(text.len()), Vec::with_capacity(rows));
        Self { text, lines, columns: Vec::with_capacity(columns), ..Self::default() }
    }

    pub fn is_full(&self, bytes_read: u64) -> bool {
        let rows = self.lines.len();
        rows >= BATCH_ROWS
            || bytes_read >= BATCH_BYTES
            || rows * self.columns.len() >= BATCH_CELLS
            || self.text.len() + rows.saturating_sub(1) * self.name_bytes >= BATCH_TEXT
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn add_column(&mut self, name: String, role: Role) -> usize {
        let (first_row, is_stray) = (self.lines.len(), role == Role::Stray);
        self.name_bytes += name.len();
        let spans = Vec::with_capacity(if is_stray || first_row > 0 { 0 } else { self.lines.capacity() });
        self.columns.push(ColumnBuilder { name, is_stray, first_row, spans, declared: None, repeat: None });
        self.columns.len() - 1
    }

    /// The column for a key of the current row. A key that the row repeats gets a stray column.
    #[inline]
    pub fn column(&mut self, key: &str, role: Role) -> usize {
        let is_expected = self.columns.get(self.expected).is_some_and(|it| it.name == key && !it.is_stray);
        let mut at = if is_expected { self.expected } else { self.look_up(key, role) };
        self.expected = at + 1;
        while self.columns[at].has(self.lines.len()) || role == Role::Stray && !self.columns[at].is_stray {
            let repeat =
                self.columns[at].repeat.unwrap_or_else(|| self.add_column(key.to_owned(), Role::Stray));
            self.columns[at].repeat = Some(repeat);
            at = repeat;
        }
        at
    }

    fn look_up(&mut self, key: &str, role: Role) -> usize {
        self.by_name.get(key).copied().unwrap_or_else(|| {
            self.by_name.insert(key.to_owned(), self.columns.len());
            self.add_column(key.to_owned(), role)
        })
    }

    /// Gives the column a type for as long as it has only NULLs.
    pub fn declare(&mut self, column: usize, declared: ColumnType) {
        self.columns[column].declared = Some(declared);
    }

    /// Copies UTF-8 into the shared buffer, and returns where it starts.
    #[inline]
    pub fn keep(&mut self, text: &[u8]) -> usize {
        self.text.extend_from_slice(text);
        self.text.len() - text.len()
    }

    /// Gives the current row a value that [`Self::keep`] has copied.
    #[inline]
    pub fn push_kept(&mut self, column: usize, kind: Kind, kept: Range<usize>) {
        let column = &mut self.columns[column];
        let before = self.lines.len() - column.first_row;
        if column.spans.len() < before {
            column.spans.resize(before, Span::NULL);
        }
        column.spans.push(Span { start: kept.start as u32, end: kept.end as u32, kind });
    }

    #[inline]
    pub fn push(&mut self, column: usize, kind: Kind, text: &[u8]) {
        let start = self.keep(text);
        self.push_kept(column, kind, start..start + text.len());
    }

    #[inline]
    pub fn end_row(&mut self, line: u64) {
        self.lines.push(line);
        (self.expected, self.completed) = (0, (self.text.len(), self.columns.len()));
    }

    /// Removes the current row's values, and the columns that its keys have added.
    pub fn undo_row(&mut self) {
        let (text, width) = self.completed;
        self.text.truncate(text);
        for column in self.columns.drain(width..) {
            if self.by_name.get(&column.name).is_some_and(|at| *at >= width) {
                self.by_name.remove(&column.name);
            }
        }
        for column in &mut self.columns {
            column.spans.truncate(self.lines.len() - column.first_row);
            column.repeat.take_if(|at| *at >= width);
        }
        self.expected = 0;
    }

    pub fn push_corrupt(&mut self, text: &[u8], line: u64) {
        self.corrupt.push((self.lines.len(), escaped(text).into_owned()));
        self.end_row(line);
    }

    pub fn finish(self, end: Position, has_tail: bool) -> Batch {
        let text = Arc::new(String::from_utf8(self.text).expect("parsers keep only UTF-8"));
        let (rows, style) = (self.lines.len(), self.style);
        let columns = self.columns.into_iter().enumerate().map(|(at, column)| {
            let ColumnBuilder { name, is_stray, first_row, spans, declared, .. } = column;
            let may_be_cut = self.may_be_cut == Some(at) && first_row + spans.len() == rows;
            let values = Texts { text: text.clone(), rows, first_row, spans, style, declared, may_be_cut };
            Column { name, is_stray, values: Box::new(values) }
        });
        let (lines, corrupt, warning) = (self.lines, self.corrupt, self.warning);
        Batch { columns: columns.collect(), lines, corrupt, end, has_tail, warning }
    }
}
