//! What every format decodes into: a few thousand rows, by column, not yet converted to any column's type.

use serde::{Deserialize, Serialize};

use crate::{Cells, ColumnType, Error, Result, Spelling};

/// A file's rows in order. Each batch takes a few megabytes at most, unless one row is larger.
pub type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

pub struct Batch {
    /// Each row's line in the file, or its number where the format has no lines.
    pub lines: Vec<u64>,
    /// Each has a value or a NULL for every row. Batches of one file may have different columns.
    pub columns: Vec<Column>,
    /// The rows that didn't parse, in order, with their text. They are NULL in every column.
    pub corrupt: Vec<(usize, String)>,
    /// Where to resume after this batch if the file grows.
    pub end: Position,
    /// On the last batch: the file ends within a row, which is left unread.
    pub has_tail: bool,
    /// On the first batch: a warning that the file's layout may have been guessed wrongly.
    pub warning: Option<Error>,
}

pub struct Column {
    /// As the file spells it. Two columns may share a name.
    pub name: String,
    /// Its values go to `_rescued_data` and never to a column. Examples: a long row's extra fields, a repeated key.
    pub is_stray: bool,
    pub values: Box<dyn Values>,
}

/// The end of a whole row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Bytes after decompression, or rows where the format is not text.
    pub offset: u64,
    pub line: u64,
}

/// One column of a batch.
pub trait Values: Send {
    /// The narrowest type that holds every value unchanged. `None` if all are NULL.
    fn infer(&self, spelling: &Spelling) -> Option<ColumnType>;

    /// The PostgreSQL type that the file names for them, if any. It comes from the file, so it is untrusted.
    fn type_name(&self) -> Option<&str> {
        None
    }

    /// False if another batch should decide the type instead, for example because this one has only `N/A`.
    fn is_conclusive(&self, _: &Spelling) -> bool {
        true
    }

    /// Converts every row to `to`. A value that the type can't hold unchanged is a misfit, and its cell is NULL.
    /// The exception is a time with nanoseconds: it is a misfit too, but its cell keeps the microseconds.
    fn fit(&self, to: ColumnType, spelling: &Spelling) -> Fitted;

    /// The narrowest type that holds one value, which tells whether widening would save a misfit.
    fn infer_row(&self, row: usize, spelling: &Spelling) -> Option<ColumnType>;

    /// One value as JSON that `jsonb` accepts, to be rescued. `None` for NULL.
    fn json(&self, row: usize) -> Option<String>;
}

pub struct Fitted {
    pub cells: Cells,
    /// The rows whose values did not fit, in order.
    pub misfits: Vec<usize>,
}
