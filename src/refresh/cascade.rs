//! What a full refresh means for the append flows downstream, which would take its rows for new ones.

use super::Report;
use crate::catalog::{Dataset, Flow, Input};
use crate::error::{Error, Result};
use crate::feed::capture;
use crate::flow::{Source, appended, kinds, source};
use crate::pg::{Snapshot, Table};
use crate::writer::Written;

/// The flows that read the changes of these datasets, at any remove.
fn downstream(datasets: &[Dataset]) -> Vec<Flow> {
    let (mut waiting, mut flows): (Vec<_>, Vec<Flow>) =
        (datasets.iter().map(|it| it.table).collect(), Vec::new());
    while let Some(table) = waiting.pop() {
        for flow in Flow::reading(&[table]) {
            let goes_by_rows = kinds::of_flow(&flow).reads_row_by_row(&flow);
            let is_lookup = goes_by_rows && !Input::of_source(&flow, table).is_captured;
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

/// The datasets that a cascade from `requested` rebuilds, and those that only lie on the way to them.
pub(super) fn reach(requested: &[Dataset]) -> Result<(Vec<Dataset>, Vec<Dataset>)> {
    let _fresh = Snapshot::fresh();
    let flows = downstream(requested);
    let rebuilt: Vec<_> = flows.iter().filter(|it| copies_rows(it)).map(Dataset::of_flow).collect();
    let passed = crate::catalog::graph::with_upstream(rebuilt.clone(), |it| {
        flows.iter().any(|flow| flow.dataset == it.id)
    });
    passed.iter().try_for_each(|dataset| dataset.table.require_ownership())?;
    Ok((rebuilt, passed))
}

/// Whether the rows that the dataset is about to lose can only be those that a rebuild replaces, and not ones that
/// were purged. `cascaded` are the datasets before it of which that is true.
pub(super) fn carries_only_rebuild(dataset: &Dataset, cascaded: &[Table]) -> Result<bool> {
    // Its own rebuild refuses to lose rows.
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

/// Comes after a full refresh of the dataset that doesn't cascade.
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
