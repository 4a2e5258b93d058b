//! Which fact tables look members up in which dimensions.

use super::Dataset;
use super::rows::Rows;
use crate::pg::{Sql, Table};

const ROWS: Rows = Rows("lookups", &["dataset", "dimension"]);

/// One for each lookup, in order.
pub fn dimensions_of(facts: &Dataset) -> Vec<Table> {
    ROWS.by("dataset", facts.id).iter().map(|row| row.get(1)).collect()
}

pub fn facts_of(dimension: Table) -> Vec<Dataset> {
    let mut ids: Vec<i32> = ROWS.by("dimension", dimension).iter().map(|row| row.get(0)).collect();
    ids.sort_unstable();
    ids.dedup();
    ids.into_iter().filter_map(Dataset::with_id).collect()
}

/// Those of [`facts_of`] that the dimension's refreshes wait for and keep valid.
pub fn holders_of(dimension: Table) -> Vec<Dataset> {
    facts_of(dimension).into_iter().filter(|facts| holds(facts.table, dimension)).collect()
}

/// Facts can get in a dimension's way, so this takes the consent that a foreign key does, or one that stands.
fn holds(facts: Table, dimension: Table) -> bool {
    let has_foreign_key = "SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND confrelid = $2)";
    facts.exists()
        && dimension.exists()
        && (dimension.may_be_referenced_by(facts.owner())
            || Sql::catalog(has_foreign_key).bind(facts).bind(dimension).value())
}

pub fn set(facts: &Dataset, dimensions: &[Table]) {
    Sql::catalog("DELETE FROM weir_internal.lookups WHERE dataset = $1").bind(facts.id).run();
    Sql::catalog(
        "INSERT INTO weir_internal.lookups
         SELECT $1, place, dimension FROM unnest($2) WITH ORDINALITY AS given (dimension, place)",
    )
    .bind(facts.id)
    .bind(dimensions.to_vec())
    .run();
}

/// The dimensions whose refreshes wait for these facts and keep them valid.
pub fn dimensions_held_by(facts: &Dataset) -> Vec<Dataset> {
    dimensions_of(facts).into_iter().filter(|&it| holds(facts.table, it)).filter_map(Dataset::of).collect()
}
