//! Telling a spreadsheet's last row of totals from a row about something that is called Total.

use super::head::is_figure;
use super::split::{Dialect, Field};
use crate::spelling::number::DecimalMark;
use crate::text::input::{Input, Open, Unread};
use crate::text::options::TextOptions;
use crate::{Position, Result};

const LABELS: [&str; 5] = ["total", "totals", "subtotal", "grand total", "sum"];

/// How many remarks and blank rows may follow the totals.
const MAX_FOOTERS: usize = 20;

/// A sheet adds up more digits than it shows.
const TOLERANCE: f64 = 1e-3;

#[inline]
pub fn is_label(value: &[u8]) -> bool {
    let word = value.strip_suffix(b":").unwrap_or(value);
    word.first().is_some_and(u8::is_ascii_alphabetic)
        && LABELS.iter().any(|label| word.eq_ignore_ascii_case(label.as_bytes()))
}

/// Reads the file a second time, which only one whose last row has such a label pays for.
pub struct Audit {
    pub open: Open,
    pub options: TextOptions,
    pub dialect: Dialect,
    pub decimal_mark: DecimalMark,
    pub first_row: Position,
}

impl Audit {
    /// Whether the labelled record that `unread` starts with is the last row, has no other words, and has sums in
    /// more columns than it has other numbers. `None` until it is known whether more rows follow.
    pub fn finds_total(&self, unread: Unread) -> Result<Option<bool>> {
        let mut fields = Vec::new();
        self.dialect.split(unread.bytes, unread.is_final, &mut fields);
        let values = || fields.iter().map(|field| field.trimmed(unread.bytes));
        let totals: Vec<_> = values().map(|value| self.number(value).filter(|it| *it != 0.0)).collect();
        let words = values().filter(|value| !is_figure(value) && value.iter().any(u8::is_ascii_alphabetic));
        if words.count() > 1 || totals.iter().all(Option::is_none) {
            return Ok(Some(false));
        }
        let Some(is_last) = self.is_last_row(unread) else { return Ok(None) };
        if !is_last {
            return Ok(Some(false));
        }
        let (sums, rows) = self.sums(totals.len(), unread.line)?;
        let vote = |(total, sum): (&Option<f64>, f64)| match total.map(|it| sum / it) {
            Some(ratio) if (ratio - 1.0).abs() < TOLERANCE => 1,
            // An average, or a year that every row has, says nothing either way.
            Some(ratio) if (ratio / rows - 1.0).abs() < TOLERANCE => 0,
            Some(_) => -1,
            None => 0,
        };
        Ok(Some(rows >= 2.0 && totals.iter().zip(sums).map(vote).sum::<i32>() > 0))
    }

    fn is_last_row(&self, Unread { mut bytes, is_final, .. }: Unread) -> Option<bool> {
        let mut fields = Vec::new();
        for below in 0..=MAX_FOOTERS {
            let Some(record) = self.dialect.split(bytes, is_final, &mut fields) else {
                return is_final.then_some(true);
            };
            if below > 0 && fields.iter().skip(1).any(|field| !field.trimmed(bytes).is_empty()) {
                break;
            }
            bytes = &bytes[record.extent.bytes..];
        }
        Some(false)
    }

    /// Of each column, over the rows above `line` that have figures and are no subtotals, and how many those are.
    fn sums(&self, width: usize, line: u64) -> Result<(Vec<f64>, f64)> {
        let mut input = Input::open((self.open)(), self.options.encoding)?;
        input.is_still = true;
        input.skip_to(self.first_row)?;
        let (mut sums, mut rows, mut fields) = (vec![0.0; width], 0.0, Vec::new());
        while input.unread().line < line {
            let Unread { bytes, is_final, .. } = input.unread();
            match self.dialect.split(bytes, is_final, &mut fields) {
                Some(record) => {
                    let has_figures = fields.iter().any(|field| is_figure(field.trimmed(bytes)));
                    if has_figures && !is_label(first_value(bytes, &fields)) {
                        rows += 1.0;
                        let numbers = fields.iter().map(|field| self.number(field.trimmed(bytes)));
                        sums.iter_mut().zip(numbers).for_each(|(sum, it)| *sum += it.unwrap_or(0.0));
                    }
                    input.advance(record.extent);
                }
                None if input.read_more()? => {}
                None => break,
            }
        }
        Ok((sums, rows))
    }

    /// Whatever sign of a currency or marks of thousands it has.
    fn number(&self, value: &[u8]) -> Option<f64> {
        let point = if self.decimal_mark.is_point() { b'.' } else { b',' };
        let kept = value.iter().filter_map(|&byte| match byte {
            b'0'..=b'9' => Some(char::from(byte)),
            b'-' | b'(' => Some('-'),
            _ => (byte == point).then_some('.'),
        });
        is_figure(value).then(|| kept.collect::<String>().parse().ok())?
    }
}

/// The record's first value that isn't empty.
#[inline]
pub fn first_value<'a>(bytes: &'a [u8], fields: &[Field]) -> &'a [u8] {
    fields.iter().map(|field| field.trimmed(bytes)).find(|value| !value.is_empty()).unwrap_or_default()
}
