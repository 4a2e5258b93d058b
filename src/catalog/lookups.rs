//! Which fact tables look members up in which dimensions.

use super::Dataset;
use super::table::{CatalogTable, catalog_table};
use crate::pg::{Sql, Table};

const LOOKUPS: CatalogTable<Lookup> = catalog_table!("lookups", Lookup { dataset, dimension });

struct Lookup {
    dataset: i32,
    dimension: Table,
}

/// The dimension of each lookup, in order.
pub fn dimensions_of(facts: &Dataset) -> Vec<Table> {
    LOOKUPS.find("dataset", facts.id).iter().map(|it| it.dimension).collect()
}

pub fn facts_of(dimension: Table) -> Vec<Dataset> {
    let mut ids: Vec<i32> = LOOKUPS.find("dimension", dimension).iter().map(|it| it.dataset).collect();
    ids.sort_unstable();
    ids.dedup();
    ids.into_iter().filter_map(Dataset::with_id).collect()
}

/// The fact tables that the dimension's refreshes wait for and keep valid.
pub fn referencing_facts(dimension: Table) -> Vec<Dataset> {
    facts_of(dimension).into_iter().filter(|facts| may_reference(facts.table, dimension)).collect()
}

/// A fact table can delay a dimension's refresh. So its owner needs the `REFERENCES` privilege, as for a foreign key,
/// unless such a key already exists.
fn may_reference(facts: Table, dimension: Table) -> bool {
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
pub fn referenced_dimensions(facts: &Dataset) -> Vec<Dataset> {
    dimensions_of(facts)
        .into_iter()
        .filter(|&it| may_reference(facts.table, it))
        .filter_map(Dataset::of)
        .collect()
}
