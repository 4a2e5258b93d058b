//! A feed shows a role only what the table would.

use super::changes::{Change, Changes};
use crate::catalog::Stamp;
use crate::error::Result;
use crate::pg::{Column, RowSet, policy};

/// Like [`Changes::stamped`], for the current role: it needs `SELECT` on the columns, and sees only the rows that
/// the table's policies let it. The result may have more columns than were asked for.
pub fn visible(changes: Changes, columns: &[Column]) -> Result<RowSet> {
    let source = changes.feed.source;
    source.require_select(columns.iter().map(|column| column.name.as_str()))?;
    if source.is_filtered() {
        Ok(policy::filter(source, &changes.stamped(&source.columns())?))
    } else {
        changes.stamped(columns)
    }
}

/// Like [`Changes::for_each`], with the same checks as [`visible`].
pub fn for_each_visible(
    changes: Changes,
    columns: &[Column],
    mut visit: impl FnMut(Change) -> Result,
) -> Result {
    let source = changes.feed.source;
    if !source.is_filtered() {
        source.require_select(columns.iter().map(|column| column.name.as_str()))?;
        return changes.for_each(columns, visit);
    }
    let rows = visible(changes, columns)?;
    let position = |wanted: &Column| rows.columns().iter().position(|column| column.name == wanted.name);
    let positions: Vec<_> = columns.iter().filter_map(position).collect();
    rows.for_each(|row| {
        let [version, time, step] = row.last_chunk().expect("each change is stamped");
        let values: Vec<_> = positions.iter().map(|&at| row[at]).collect();
        let stamp = Stamp { version: version.get(), time: time.get() };
        visit(Change { stamp, step: step.get(), values: &values })
    })
}
