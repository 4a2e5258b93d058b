//! Which of the table's columns hold the query's. Any others are the user's own.

use serde::{Deserialize, Serialize};
use weir_core::sql::{list, sql};

use crate::catalog::{Dataset, Flow, Input};
use crate::error::{Error, Result};
use crate::flow::ColumnChanges;
use crate::pg::{Column, Query};
use crate::writer::rejects_null;

/// A view's dataset definition.
#[derive(Serialize, Deserialize)]
pub struct ResultColumns {
    /// In the query's order, and `None` once dropped. By name, because a dump renumbers columns.
    pub columns: Vec<Option<String>>,
}

/// The table's column for each of the query's, where it still has one.
pub fn result_columns(dataset: &Dataset) -> Vec<Option<Column>> {
    let present = dataset.table.columns();
    let find = |name: Option<String>| present.iter().find(|it| Some(&it.name) == name.as_ref()).cloned();
    dataset.definition::<ResultColumns>().columns.into_iter().map(find).collect()
}

/// The columns that a refresh writes.
pub fn written_columns(dataset: &Dataset, wanted: &[Column]) -> Result<Vec<Column>> {
    // A domain's constraints may have changed since its column was made.
    let fits = |(stored, wanted): (Option<Column>, &Column)| {
        stored.filter(|it| it.has_type_of(wanted) || it.has_type_of(&wanted.without_domain()))
    };
    let columns: Option<Vec<_>> = result_columns(dataset).into_iter().zip(wanted).map(fits).collect();
    columns.filter(|it| it.len() == wanted.len()).ok_or_else(|| {
        Error::wrong_state(format!("the columns of {} no longer match its query", dataset.table))
            .detail(format!("The query gives {}.", list(wanted.iter().map(Column::declaration))))
            .hint("Call weir.create_materialized_view with replace => true.")
    })
}

/// Updates the dataset's definition after DDL has altered the view's own table.
pub fn follow_columns(dataset: &mut Dataset, changes: &ColumnChanges) {
    if changes.is_empty() {
        return;
    }
    let mut definition: ResultColumns = dataset.definition();
    changes.follow(&mut definition.columns);
    // Changing a column's type and changing it back may still have changed its values.
    if definition.columns.iter().flatten().any(|name| changes.touches(name)) {
        Input::of_dataset(dataset).into_iter().for_each(Input::force_comparison);
    }
    dataset.set_definition(&definition);
}

/// Replaces a domain that refuses NULL with its base type. An outer join can put NULL into any column, and a restore
/// would then refuse to load it.
pub fn nullable_column(column: &Column) -> Column {
    let base = column.without_domain();
    if base != *column && rejects_null(&column.type_name()) { base } else { column.clone() }
}

/// Like [`nullable_column`], for the elements of arrays: such an array is cast to an array of the base type.
pub fn with_nullable_elements(query: Query) -> Result<Query> {
    let cast = |column: &Column| {
        let element = Column { data_type: column.data_type.element()?, ..column.clone() };
        let base = Some(nullable_column(&element)).filter(|base| *base != element)?;
        Some(Column { data_type: base.data_type.array()?, ..base }.type_name())
    };
    let columns = query.columns();
    if columns.iter().all(|column| cast(column).is_none()) {
        return Ok(query);
    }
    let output =
        |it: &Column| sql!("q.{}{}", it.ident(), cast(it).map(|to| sql!("::{to}")).unwrap_or_default());
    Query::analyze(sql!("SELECT {} FROM ({}) q", list(columns.iter().map(output)), query.text()), "query")
}

pub fn stored_columns(query: &Query) -> Vec<Column> {
    query.columns().iter().map(nullable_column).collect()
}

/// Each of the query's columns, and then each of `further`, paired with the table's column that holds it.
pub fn filled_columns(dataset: &Dataset, flow: &Flow, further: Vec<String>) -> Vec<(String, String)> {
    let own = flow.query.columns().into_iter().map(|column| column.name).chain(further);
    own.zip(result_columns(dataset)).filter_map(|(own, stored)| Some((own, stored?.name))).collect()
}
