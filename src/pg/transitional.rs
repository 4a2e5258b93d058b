//! The older, untyped forms of some wrappers. Delete this file once nothing uses them.

use super::{FromValue, NamedRow, Row, Sql};

/// Not yet called outside this folder.
const _: () = _ = NamedRow::new;

impl Sql<'_> {
    pub fn rows(self) -> Vec<Row> {
        self.fetch_all().into_iter().map(NamedRow::into_row).collect()
    }

    pub fn row(self) -> Option<Row> {
        self.fetch_first().map(NamedRow::into_row)
    }
}

impl Row {
    /// Stands for [`NamedRow::get`].
    pub fn get<T: FromValue>(&self, index: usize) -> T {
        self.value(index).get()
    }
}
