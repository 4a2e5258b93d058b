//! Where a refresh puts a query's rows: a view's own table, or a fact table.

use super::editor::Store;
use super::storage;
use crate::error::{Error, Result};
use crate::pg::lock::Mode;
use crate::pg::{Column, RowSet, Table};
use crate::writer::Written;

/// A call that fails is undone, and a plainer one may follow.
pub trait Target {
    /// Writes net changes, whose last column is their sign.
    fn apply(&self, changes: &RowSet) -> Result<Written>;

    /// Makes the table equal to `rows`. If changes are to follow, `locator` has the places of the columns
    /// that best tell rows apart.
    fn reconcile(&self, rows: &RowSet, locator: Option<&[usize]>) -> Result<Written>;

    /// Whether a plainer way would only meet the error again.
    fn is_final(&self, _: &Error) -> bool {
        false
    }
}

pub struct OwnTable<'a>(pub Table, pub &'a [Column]);

impl Target for OwnTable<'_> {
    fn apply(&self, changes: &RowSet) -> Result<Written> {
        Store::new(self.0, self.1.to_vec(), &[]).apply(changes)
    }

    fn reconcile(&self, rows: &RowSet, locator: Option<&[usize]>) -> Result<Written> {
        let Self(table, columns) = *self;
        let written = Store::new(table, columns.to_vec(), locator.unwrap_or_default()).reconcile(rows)?;
        if let Some(locator) = locator.filter(|_| table.open(Mode::Held).row_hash_index().is_none()) {
            storage::create_locator(table, columns, locator);
        }
        Ok(written)
    }
}
