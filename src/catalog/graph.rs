//! Which datasets read which.

use std::collections::HashSet;

use super::{Binding, Dataset, Flow, Input};
use crate::error::{Error, Result, SqlState};
use crate::pg::{CatalogCache, Snapshot, Sql, Table};

/// The other tables that the dataset reads directly, through its flows or its expectations, as last committed.
pub fn tables_read_by(dataset: &Dataset) -> Vec<Table> {
    thread_local!(static READ: CatalogCache<i32, Vec<Table>> = CatalogCache::default());
    let read = || {
        let _latest = Snapshot::latest();
        let flows = Flow::of(dataset);
        let sources = flows.iter().flat_map(Input::of).map(|input| input.source);
        let lookups = flows.iter().flat_map(Binding::of).flat_map(|binding| binding.lookups);
        Ok(sources.chain(lookups.filter(|&table| table != dataset.table)).collect())
    };
    READ.with(|cache| cache.get_or_build(dataset.id, read)).expect("infallible").to_vec()
}

/// Whether `table` is `dataset`, or a dataset that reads from it directly or indirectly.
fn depends_on(table: Table, dataset: &Dataset) -> bool {
    // A new dataset has no readers, which spares a walk through all that is upstream of it.
    let is_read = Sql::catalog_by_index(
        "SELECT EXISTS (SELECT FROM weir_internal.inputs WHERE source = $1)
             OR EXISTS (SELECT FROM weir_internal.bindings WHERE lookups && ARRAY[$1])",
    );
    if table != dataset.table && !is_read.bind(dataset.table).value::<bool>() {
        return false;
    }
    let upstream = with_upstream(Dataset::of(table).into_iter().collect(), |_| true);
    upstream.iter().any(|upstream| upstream.id == dataset.id)
}

/// The requested datasets, and the wanted ones that they read directly or indirectly. Each comes after all that it
/// reads.
pub fn with_upstream(requested: Vec<Dataset>, is_wanted: impl Fn(&Dataset) -> bool) -> Vec<Dataset> {
    let (mut order, mut seen) = (Vec::new(), HashSet::new());
    let mut stack: Vec<_> = requested.into_iter().rev().map(|dataset| (dataset, false)).collect();
    while let Some((dataset, is_expanded)) = stack.pop() {
        if is_expanded {
            order.push(dataset);
        } else if seen.insert(dataset.id) {
            let upstream = tables_read_by(&dataset).into_iter().filter_map(Dataset::of);
            stack.push((dataset, true));
            stack.extend(upstream.rev().filter(&is_wanted).map(|dataset| (dataset, false)));
        }
    }
    order
}

/// Refuses to let the dataset read a table that is made from it.
pub fn require_independent(dataset: &Dataset, source: Table) -> Result {
    if !depends_on(source, dataset) {
        return Ok(());
    }
    Err(Error::new(SqlState::ERRCODE_INVALID_RECURSION, format!("{} would depend on itself", dataset.table))
        .detail(format!("It would read {source}.")))
}
