//! Writing the engine's results into a view's own table.

use crate::error::Result;
use crate::flow::engine::{self, ResultSink, TableEditor};
use crate::pg::lock::Mode;
use crate::pg::{Column, RowSet, Table};
use crate::writer::Written;

pub struct OwnTable<'a>(pub Table, pub &'a [Column]);

impl ResultSink for OwnTable<'_> {
    fn apply(&self, changes: &RowSet) -> Result<Written> {
        TableEditor::new(self.0, self.1.to_vec(), &[]).apply(changes)
    }

    fn reconcile(&self, rows: &RowSet, locator: Option<&[usize]>) -> Result<Written> {
        let Self(table, columns) = *self;
        let written =
            TableEditor::new(table, columns.to_vec(), locator.unwrap_or_default()).reconcile(rows)?;
        if let Some(locator) = locator.filter(|_| table.open(Mode::Held).row_hash_index().is_none()) {
            engine::create_locator(table, columns, locator);
        }
        Ok(written)
    }
}
