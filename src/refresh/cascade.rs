//! Protects the append flows downstream of a full refresh. They would take its rewritten rows for new ones, so they are
//! either rebuilt too (a cascade) or the refresh is refused.

use super::Report;
use crate::catalog::{Dataset, Flow, Input, graph};
use crate::error::{Error, Result};
use crate::feed::capture;
use crate::flow::{Source, appended, kinds, source};
use crate::pg::{Snapshot, Table};
use crate::writer::Written;

/// The flows that read the changes of these datasets, directly or through other datasets.
fn downstream(datasets: &[Dataset]) -> Vec<Flow> {
    let mut waiting: Vec<_> = datasets.iter().map(|it| it.table).collect();
    let mut flows: Vec<Flow> = Vec::new();
    while let Some(table) = waiting.pop() {
        for flow in Flow::reading(&[table]) {
            let is_row_by_row = kinds::of_flow(&flow).reads_row_by_row(&flow);
            let is_lookup = is_row_by_row && !Input::of_source(&flow, table).is_captured;
            if !is_lookup && flows.iter().all(|seen| seen.id != flow.id) {
                waiting.push(Dataset::of_flow(&flow).table);
                flows.push(flow);
            }
        }
    }
    flows
}

/// Whether the flow appends the new rows of a table.
fn copies_rows(flow: &Flow) -> bool {
    kinds::of_flow(flow).profile().is_append_only && source::source_of(flow).is_some()
}

/// Returns the datasets that a cascade from `requested` rebuilds, and then all that it refreshes on the way to them.
pub(super) fn datasets(requested: &[Dataset]) -> Result<(Vec<Dataset>, Vec<Dataset>)> {
    let _fresh = Snapshot::fresh();
    let flows = downstream(requested);
    let rebuilt: Vec<_> = flows.iter().filter(|it| copies_rows(it)).map(Dataset::of_flow).collect();
    let on_the_way =
        graph::with_upstream(rebuilt.clone(), |it| flows.iter().any(|flow| flow.dataset == it.id));
    on_the_way.iter().try_for_each(|dataset| dataset.table.require_ownership())?;
    Ok((rebuilt, on_the_way))
}

/// Whether every row that the dataset is about to lose is one that this full refresh replaces, and none was purged from
/// a source. `cascaded` are the datasets upstream of which that is already known.
pub(super) fn carries_only_rebuild(dataset: &Dataset, cascaded: &[Table]) -> Result<bool> {
    // The full refresh of an appended table checks for itself that it loses no rows.
    if kinds::of(dataset).profile().is_append_only {
        return Ok(true);
    }
    capture::close_batches();
    let inputs = Input::of_dataset(dataset).into_iter().filter(|input| !cascaded.contains(&input.source));
    for input in inputs.chain(Input::capturing(dataset.table)) {
        let source = Source::new(input)?;
        if !source.is_complete() || source.pending() > 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Fails a full refresh without a cascade if a flow downstream would append the rewritten rows a second time.
pub(super) fn refuse_doubling(dataset: &Dataset, reports: &[Report]) -> Result {
    let mut written = Written::default();
    reports.iter().for_each(|report| written += report.outcome.written);
    capture::close_batches();
    for flow in downstream(std::slice::from_ref(dataset)).iter().filter(|it| copies_rows(it)) {
        if appended::appender_of(flow).would_double(flow, dataset.table, written)? {
            let (table, target) = (dataset.table, Dataset::of_flow(flow).table);
            let message =
                format!("a full refresh of {table} would double the rows of flow \"{}\"", flow.name);
            return Err(Error::wrong_state(message)
                .detail(format!("It would append to {target} again the rows that the refresh replaces."))
                .hint(format!("Pass cascade => true to rebuild {target} too.")));
        }
    }
    Ok(())
}
