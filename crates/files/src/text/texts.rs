//! A column of values that are still text.

use std::ops::Range;
use std::sync::Arc;

use super::escape::escaped;
use super::fit::TextFitter;
use super::infer::Inferrer;
use super::kind::{Kind, Style, push_json};
use crate::{Cells, ColumnType, Fitted, Spelling, Values};

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
    pub kind: Kind,
}

impl Span {
    pub const NULL: Self = Self { start: 0, end: 0, kind: Kind::Null };
}

#[derive(Default)]
pub struct Texts {
    pub(super) text: Arc<String>,
    pub(super) rows: usize,
    /// The row of the first span. Rows before and after the spans are NULL.
    pub(super) first_row: usize,
    pub(super) spans: Vec<Span>,
    pub(super) style: Style,
    /// The type from the file's schema, used if the values show none.
    pub(super) declared: Option<ColumnType>,
    /// Its last value is at the very end of the file, and so may be cut off.
    pub(super) may_be_cut: bool,
}

impl Texts {
    /// Strings of another format, to be read as the fields of a CSV file are.
    pub fn from_strings<'a>(strings: impl Iterator<Item = Option<&'a str>>) -> Self {
        let mut text = String::new();
        let mut span = |string: &str| {
            let (start, kept) = (text.len() as u32, escaped(string.as_bytes()));
            text.push_str(&kept);
            let kind = if kept == string { Kind::Field } else { Kind::Unstorable };
            Span { start, end: text.len() as u32, kind }
        };
        let spans: Vec<_> = strings.map(|string| string.map_or(Span::NULL, &mut span)).collect();
        Self { text: Arc::new(text), rows: spans.len(), spans, ..Self::default() }
    }

    #[inline]
    fn get(&self, row: usize) -> (Kind, &str) {
        let span = self.spans.get(row.wrapping_sub(self.first_row)).unwrap_or(&Span::NULL);
        (span.kind, &self.text[span.start as usize..span.end as usize])
    }

    /// The rows that decide the column's type, and the last row separately if its value looks cut off.
    fn whole_and_cut(&self, inferrer: &mut Inferrer) -> (Range<usize>, Option<usize>) {
        let end = self.first_row + self.spans.len();
        let cut =
            end.checked_sub(1).filter(|last| self.may_be_cut && inferrer.may_be_truncated(self.get(*last).1));
        (self.first_row..cut.unwrap_or(end), cut)
    }
}

impl Values for Texts {
    fn infer(&self, spelling: &Spelling) -> Option<ColumnType> {
        if self.spans.iter().any(|span| span.kind == Kind::Nested) {
            return Some(ColumnType::Jsonb);
        }
        let has_any = self.spans.iter().any(|span| span.kind != Kind::Null);
        let mut inferrer = Inferrer::new(self.style, spelling);
        let (whole, cut) = self.whole_and_cut(&mut inferrer);
        inferrer
            .common(whole.map(|row| self.get(row)))
            .or_else(|| inferrer.common(cut.into_iter().map(|row| self.get(row))))
            .or(self.declared)
            .or(has_any.then_some(ColumnType::Text))
    }

    fn is_conclusive(&self, spelling: &Spelling) -> bool {
        let mut inferrer = Inferrer::new(self.style, spelling);
        let (mut whole, _) = self.whole_and_cut(&mut inferrer);
        self.declared.is_some() || whole.any(|row| inferrer.common([self.get(row)].into_iter()).is_some())
    }

    fn fit(&self, to: ColumnType, spelling: &Spelling) -> Fitted {
        let mut fitter = TextFitter::new(to, self.style, spelling);
        let (mut cells, mut misfits) = (Cells::with_capacity(self.rows), Vec::new());
        if matches!(to, ColumnType::Text | ColumnType::Numeric) {
            cells.reserve(self.spans.iter().map(|span| (span.end - span.start) as usize).sum());
        }
        for row in 0..self.rows {
            let (kind, text) = self.get(row);
            if kind == Kind::Null {
                cells.push_null();
            } else if fitter.push(kind, text, &mut cells).is_none() {
                fitter.push_nearest(kind, text, &mut cells);
                if !self.style.is_missing(kind, text.trim()) {
                    misfits.push(row);
                }
            }
        }
        Fitted { cells, misfits }
    }

    fn infer_row(&self, row: usize, spelling: &Spelling) -> Option<ColumnType> {
        let (kind, text) = self.get(row);
        let own = Inferrer::new(self.style, spelling).common([(kind, text)].into_iter());
        own.or((!matches!(kind, Kind::Null | Kind::Unstorable)).then_some(ColumnType::Text))
    }

    fn json(&self, row: usize) -> Option<String> {
        let (kind, text) = self.get(row);
        (kind != Kind::Null).then(|| {
            let mut json = String::new();
            push_json(&mut json, kind, text);
            json
        })
    }
}

/// Whether each date or time in the literal of an array or a range can only be read in one way, and fits `to`.
pub fn do_elements_fit(literal: &str, to: ColumnType) -> bool {
    let elements = literal.split(['{', '}', '[', ']', '(', ')', ',', '"', '\\']);
    let elements = elements.filter(|it| !matches!(it.trim(), "NULL" | "empty")).map(Some);
    Texts::from_strings(elements).fit(to, &Spelling::default()).misfits.is_empty()
}
