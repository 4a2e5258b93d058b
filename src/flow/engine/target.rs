//! Where a refresh puts a query's rows: a view's own table, or a fact table.

use crate::error::{Error, Result};
use crate::pg::RowSet;
use crate::writer::Written;

/// A call that fails is undone, and a plainer one may follow.
pub trait ResultSink {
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
