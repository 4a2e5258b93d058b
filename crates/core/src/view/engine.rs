//! What the rules need from the server: running their SQL, and writing the state tables.

use super::column::Column;
use crate::sql::Fragment;

/// Runs the rules' SQL.
///
/// Changes are rows whose last column is [`super::SIGN`]. A method returns `None` in place of an empty set of rows.
/// The argument `state` is a position in [`super::Plan::states`].
pub trait Engine {
    type Error;

    /// Reads a source's changes.
    fn source(&mut self, scan: &SourceScan) -> Result<Option<NamedRows>, Self::Error>;

    /// The changes that `query` gives, without those that cancel out.
    fn net(&mut self, query: &Fragment) -> Result<Option<NamedRows>, Self::Error>;

    /// The rows of `query`, split into sets by which of the first `keys` columns are NULL.
    fn split(&mut self, query: &Fragment, keys: usize) -> Result<Vec<KeySet>, Self::Error>;

    /// Writes groups. `query` gives a [`GroupStatus`], the stored row's `ctid`, the stored row and the new row.
    fn fold(&mut self, state: usize, query: &Fragment, keys: usize) -> Result<Folded, Self::Error>;

    /// Replaces the `stored` rows, which begin with their `ctid`, by the `fresh` ones. Returns the net changes.
    fn replace(
        &mut self,
        state: usize,
        stored: &Fragment,
        fresh: &Fragment,
    ) -> Result<Option<NamedRows>, Self::Error>;

    /// For each row of `query`, deletes one stored row that has the same values at `positions`, if there is one.
    /// Returns those deletes as changes.
    fn take_back(
        &mut self,
        state: usize,
        query: &Fragment,
        positions: &[usize],
    ) -> Result<Option<NamedRows>, Self::Error>;

    /// Writes net changes.
    fn apply(&mut self, state: usize, changes: &NamedRows) -> Result<(), Self::Error>;
}

/// A set of rows that the engine holds, and that later SQL reads by name.
#[derive(Clone)]
pub struct NamedRows {
    pub name: Fragment,
    pub count: u64,
}

/// A request for the changes of some columns of a source.
pub struct SourceScan<'a> {
    pub source: usize,
    /// The names of the columns in the source.
    pub names: &'a [String],
    /// What each of them is to be called in the result.
    pub columns: &'a [Column],
    pub form: Form,
}

/// How far a set of changes must be simplified.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// No two changes cancel out.
    Net,
    /// Changes may cancel out. Every sign is +1 or -1.
    Signed,
    /// Changes may cancel out, and a sign of ±n stands for n equal changes.
    Weighted,
}

/// Keys that all have their NULLs in the same columns, so that `=` and `IS NULL` find them, by index or by hash.
pub struct KeySet {
    pub rows: NamedRows,
    pub nulls: Vec<bool>,
}

/// The result of [`Engine::fold`].
pub struct Folded {
    pub changes: Option<NamedRows>,
    /// The keys of the groups that were not written, because they are [`GroupStatus::Stale`].
    pub stale: Option<NamedRows>,
}

/// What its changes have done to a group.
#[derive(Clone, Copy)]
pub enum GroupStatus {
    /// Its new values follow from the changes.
    Known,
    /// It has no rows left.
    Emptied,
    /// Its rows must be read again.
    Stale,
}

impl From<i32> for GroupStatus {
    fn from(number: i32) -> Self {
        [Self::Known, Self::Emptied, Self::Stale][number as usize]
    }
}
