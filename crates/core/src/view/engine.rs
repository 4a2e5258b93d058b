//! What the rules ask of the server.

use super::Column;

/// Runs the rules' SQL. Changes are rows that end with [`super::SIGN`], and a set of rows that would be empty is
/// `None`. Stored operators go by their places in [`super::Plan::states`].
pub trait Engine {
    type Error;

    /// A source's changes.
    fn source(&mut self, reading: &Reading) -> Result<Option<Rows>, Self::Error>;

    /// The changes that `query` gives, less those that cancel out.
    fn net(&mut self, query: &str) -> Result<Option<Rows>, Self::Error>;

    /// The rows of `query`, set apart by which of the first `keys` columns are NULL.
    fn split(&mut self, query: &str, keys: usize) -> Result<Vec<KeySet>, Self::Error>;

    /// Writes groups. `query` gives a [`Verdict`], the stored row's `ctid`, the stored row and the new row.
    fn fold(&mut self, state: usize, query: &str, keys: usize) -> Result<Folded, Self::Error>;

    /// Makes the `stored` rows, which begin with their `ctid`, into the `fresh` ones, and gives the net changes.
    fn replace(&mut self, state: usize, stored: &str, fresh: &str) -> Result<Option<Rows>, Self::Error>;

    /// For each row of `query`, deletes one stored row that has the same values at `places`, if there is one. Gives
    /// those deletes as changes.
    fn take_back(&mut self, state: usize, query: &str, places: &[usize])
    -> Result<Option<Rows>, Self::Error>;

    /// Writes net changes.
    fn apply(&mut self, state: usize, changes: &Rows) -> Result<(), Self::Error>;
}

/// A set of rows that later SQL reads by name.
#[derive(Clone)]
pub struct Rows {
    pub name: String,
    pub count: u64,
}

pub struct Reading<'a> {
    pub source: usize,
    /// The source's columns, and what they are to be called.
    pub names: &'a [String],
    pub columns: &'a [Column],
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// No two changes cancel out.
    Net,
    /// Whatever is cheapest, with signs of +1 and -1.
    Signed,
    /// Whatever is cheapest, where a sign of ±n stands for n equal changes.
    Weighted,
}

/// Keys that are all NULL in the same places, so that `=` and `IS NULL` find them, by index or by hash.
pub struct KeySet {
    pub rows: Rows,
    pub nulls: Vec<bool>,
}

pub struct Folded {
    pub changes: Option<Rows>,
    /// The keys of the groups that were left alone as [`Verdict::Stale`].
    pub stale: Option<Rows>,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Known,
    Emptied,
    Stale,
}

impl From<i32> for Verdict {
    fn from(number: i32) -> Self {
        [Self::Known, Self::Emptied, Self::Stale][number as usize]
    }
}
