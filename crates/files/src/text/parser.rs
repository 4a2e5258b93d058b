//! What each text format implements, and the loop that turns its records into batches.

use super::input::{Input, Taken, Unread};
use super::rows::Rows;
use crate::{Batch, Batches, Result};

pub trait Parser: Send + 'static {
    /// The rows of a new batch, which starts with these bytes.
    fn rows(&mut self, _: &[u8]) -> Rows {
        Rows::default()
    }

    /// Takes one record, which need not give a row. `None` if its end isn't there.
    fn take(&mut self, unread: Unread, rows: &mut Rows) -> Result<Option<Taken>>;

    /// Whether the file's last bytes, which hold no whole record, leave something unfinished.
    fn is_unfinished(&self, rest: &[u8]) -> bool;
}

pub fn batches(parser: impl Parser, input: Input) -> Batches {
    Box::new(Decoder { parser, input, is_done: false })
}

struct Decoder<P> {
    parser: P,
    input: Input,
    is_done: bool,
}

impl<P: Parser> Decoder<P> {
    fn batch(&mut self) -> Result<Batch> {
        let (mut rows, start) = (self.parser.rows(self.input.unread().bytes), self.input.position().offset);
        while !self.is_done && !rows.is_full(self.input.position().offset - start) {
            match self.parser.take(self.input.unread(), &mut rows)? {
                Some(taken) => self.input.advance(taken),
                None => self.is_done = !self.input.read_more()?,
            }
        }
        let has_tail =
            self.is_done && (self.input.is_cut_off() || self.parser.is_unfinished(self.input.unread().bytes));
        Ok(rows.finish(self.input.position(), has_tail))
    }
}

impl<P: Parser> Iterator for Decoder<P> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.is_done).then(|| self.batch().inspect_err(|_| self.is_done = true))
    }
}
