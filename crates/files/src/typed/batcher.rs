//! Cutting a decoder's runs of rows into batches of bounded size.

use std::collections::VecDeque;

use super::fit::{Field, TypedValues};
use super::limits::{MAX_ROW_SIZE, row_too_large};
use super::value::Value;
use crate::{Batch, Batches, Column, Position, Result};

pub const BATCH_ROWS: usize = 4096;
/// In bytes of [`Value::size`].
pub const BATCH_SIZE: usize = 4 << 20;

/// Decodes a Parquet or Avro file.
pub trait RowDecoder: Send + 'static {
    fn fields(&self) -> &[Field];

    /// The next rows, by column. `None` at the end of the file.
    fn next_run(&mut self) -> Result<Option<Vec<Vec<Value>>>>;

    /// After the last run: whether the file ends with incomplete rows.
    fn has_tail(&self) -> bool {
        false
    }
}

/// There is always a batch, so a file without rows still gives its columns.
pub fn batches(rows: impl RowDecoder, from: Position) -> Batches {
    Box::new(Batcher { rows, done: from.offset, ready: VecDeque::new(), has_batch: false, is_over: false })
}

struct Batcher<R> {
    rows: R,
    done: u64,
    ready: VecDeque<Vec<Vec<Value>>>,
    has_batch: bool,
    is_over: bool,
}

impl<R: RowDecoder> Iterator for Batcher<R> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        if self.is_over {
            return None;
        }
        let batch = self.next_batch().transpose();
        self.is_over |= !matches!(batch, Some(Ok(_)));
        batch
    }
}

impl<R: RowDecoder> Batcher<R> {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.ready.is_empty() {
            match self.rows.next_run()? {
                Some(columns) => self.cut(columns)?,
                None if self.has_batch && !self.rows.has_tail() => return Ok(None),
                None => self.is_over = true,
            }
        }
        let fields = self.rows.fields();
        let columns = self.ready.pop_front().unwrap_or_else(|| fields.iter().map(|_| Vec::new()).collect());
        let first = self.done + 1;
        self.done += columns.first().map_or(0, Vec::len) as u64;
        self.has_batch = true;
        let column = |(field, values): (&Field, _)| Column {
            name: field.name.clone(),
            is_stray: false,
            values: Box::new(TypedValues::new(field, values)),
        };
        Ok(Some(Batch {
            lines: (first..=self.done).collect(),
            columns: fields.iter().zip(columns).map(column).collect(),
            corrupt: Vec::new(),
            end: Position { offset: self.done, line: self.done },
            has_tail: self.is_over && self.rows.has_tail(),
            warning: None,
        }))
    }

    /// Dictionary values share memory until they are fitted, so one run may be too large for one batch.
    fn cut(&mut self, mut columns: Vec<Vec<Value>>) -> Result {
        // A rescued value is stored with its column's name, so names count towards each row's size.
        let names = self.rows.fields().iter().map(|it| it.name.len()).sum();
        let mut sizes: Vec<usize> = vec![names; columns.first().map_or(0, Vec::len)];
        for column in &columns {
            sizes.iter_mut().zip(column).for_each(|(size, value)| *size += value.size());
        }
        let (mut starts, mut total) = (Vec::new(), 0);
        for (row, size) in sizes.into_iter().enumerate() {
            if size > MAX_ROW_SIZE {
                return Err(row_too_large().at_line(self.done + 1 + row as u64));
            }
            if total >= 2 * BATCH_SIZE {
                starts.push(row);
                total = 0;
            }
            total += size;
        }
        for start in starts.into_iter().rev() {
            self.ready.push_front(columns.iter_mut().map(|it| it.split_off(start)).collect());
        }
        self.ready.push_front(columns);
        Ok(())
    }
}
