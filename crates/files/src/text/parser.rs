//! What each text format implements, and the loop that turns its records into batches.

use super::builder::BatchBuilder;
use super::input::{Extent, Input, Unread};
use crate::{Batch, Batches, Result};

pub trait Parser: Send + 'static {
    /// Starts a new batch, whose text begins with these bytes.
    fn start_batch(&mut self, _: &[u8]) -> BatchBuilder {
        BatchBuilder::default()
    }

    /// Parses one record, which need not give a row. `None` if its end hasn't been read yet.
    fn take(&mut self, unread: Unread, rows: &mut BatchBuilder) -> Result<Option<Extent>>;

    /// Whether the file's last bytes, which hold no whole record, leave something unfinished.
    fn is_unfinished(&self, rest: &[u8]) -> bool;
}

pub fn batches(parser: impl Parser, input: Input) -> Batches {
    Box::new(ParsedBatches { parser, input, is_done: false })
}

struct ParsedBatches<P> {
    parser: P,
    input: Input,
    is_done: bool,
}

impl<P: Parser> ParsedBatches<P> {
    fn batch(&mut self) -> Result<Batch> {
        let (mut rows, start) =
            (self.parser.start_batch(self.input.unread().bytes), self.input.position().offset);
        while !self.is_done && !rows.is_full(self.input.position().offset - start) {
            match self.parser.take(self.input.unread(), &mut rows)? {
                Some(extent) => self.input.advance(extent),
                None => self.is_done = !self.input.read_more()?,
            }
        }
        let has_tail =
            self.is_done && (self.input.is_cut_off() || self.parser.is_unfinished(self.input.unread().bytes));
        Ok(rows.finish(self.input.position(), has_tail))
    }
}

impl<P: Parser> Iterator for ParsedBatches<P> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.is_done).then(|| self.batch().inspect_err(|_| self.is_done = true))
    }
}
