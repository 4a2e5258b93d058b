//! The older, untyped forms of some wrappers. Delete this file once nothing uses them.

use weir_core::sql::Fragment;

use super::{Column, FromValue, NamedRow, Query, Row, Sql};
use crate::error::Result;

/// Not yet called outside this folder.
const _: () = _ = NamedRow::new;

impl Column {
    pub fn type_name(&self) -> String {
        self.type_sql().to_string()
    }

    pub fn collate_clause(&self) -> String {
        self.collate_sql().to_string()
    }

    pub fn declaration(&self) -> String {
        self.declaration_sql().to_string()
    }

    pub fn null(&self) -> String {
        self.null_sql().to_string()
    }

    pub fn assign(&self, expression: &str) -> String {
        self.assignment_sql(Fragment::from_user(expression)).to_string()
    }
}

impl Query {
    pub fn analyze(text: &str, argument: &str) -> Result<Self> {
        Self::from_sql(&Fragment::from_user(text), argument)
    }

    pub fn text(&self) -> String {
        self.to_sql().to_string()
    }

    pub fn text_without_from(self) -> String {
        self.into_sql_without_from().to_string()
    }
}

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
