//! Which datasets read which, and the order to refresh them in.

use std::cell::RefCell;
use std::collections::HashSet;

use crate::catalog::{Binding, Dataset, DatasetKind, Flow, Input};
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

/// Whether `table` is `dataset`, or a dataset that reads from it at any remove.
pub fn depends_on(table: Table, dataset: &Dataset) -> bool {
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

/// Each dataset comes after those that it reads.
pub(super) fn plan(requested: Vec<Dataset>, is_deep: bool) -> Vec<Dataset> {
    if requested.len() == 1 && !is_deep {
        return requested;
    }
    let _fresh = Snapshot::fresh();
    let ids: HashSet<_> = requested.iter().map(|dataset| dataset.id).collect();
    let is_wanted =
        |it: &Dataset| ids.contains(&it.id) || (is_deep && it.table.exists() && it.table.is_owned());
    let order = with_upstream(requested, is_wanted);
    // Fact flows add to their dimensions, so they come before those tables' other readers where they can.
    let (facts, others): (Vec<_>, Vec<_>) = order.into_iter().partition(|it| it.kind == DatasetKind::Fact);
    if facts.is_empty() { others } else { with_upstream([facts, others].concat(), is_wanted) }
}

/// The requested datasets and the wanted ones that they read, at any remove, each after those that it reads.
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

thread_local!(static RUNNING: RefCell<Vec<i32>> = const { RefCell::new(Vec::new()) });

/// Whether the caller is inside a refresh.
pub fn is_running() -> bool {
    RUNNING.with_borrow(|running| !running.is_empty())
}

/// Keeps a user's trigger or function from refreshing a dataset inside that dataset's own refresh.
pub(super) struct Running {
    outer: usize,
}

impl Running {
    pub fn begin(plan: &[Dataset]) -> Result<Self> {
        if let Some(dataset) = RUNNING.with_borrow(|running| plan.iter().find(|it| running.contains(&it.id)))
        {
            let message = format!("cannot refresh {} from inside its own refresh", dataset.table);
            return Err(Error::new(SqlState::ERRCODE_OBJECT_IN_USE, message));
        }
        RUNNING.with_borrow_mut(|running| {
            let outer = running.len();
            running.extend(plan.iter().map(|dataset| dataset.id));
            Ok(Self { outer })
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.with_borrow_mut(|running| running.truncate(self.outer));
    }
}
