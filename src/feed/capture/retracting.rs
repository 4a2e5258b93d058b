//! Marking the deletes that take back rows which should never have been written.

use std::cell::RefCell;

use crate::pg::Table;
use crate::pg::lock::Mode;

/// The mark in such a delete's step, above those of a move.
pub(super) const RETRACTED: i64 = 16;

#[inline]
pub fn is_retraction(step: i64) -> bool {
    step & RETRACTED != 0
}

thread_local!(static TABLES: RefCell<Vec<Table>> = const { RefCell::new(Vec::new()) });

/// Marks the deletes from a table and its partitions until dropped.
#[must_use]
pub struct Retracting(Vec<Table>);

impl Retracting {
    pub fn begin(table: Table) -> Self {
        Self(TABLES.replace(table.with_descendants(Mode::RowExclusive)))
    }

    #[inline]
    pub(super) fn covers(table: Table) -> bool {
        TABLES.with_borrow(|tables| tables.contains(&table))
    }
}

impl Drop for Retracting {
    fn drop(&mut self) {
        TABLES.set(std::mem::take(&mut self.0));
    }
}
