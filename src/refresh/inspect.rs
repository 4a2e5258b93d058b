//! `weir.explain` and `weir.verify`, for a dataset of any kind.

use weir_core::report::figures;
use weir_core::script;

use crate::catalog::{Dataset, Expectation, Flow, Input};
use crate::error::{Error, Result, remark};
use crate::feed::capture;
use crate::flow::{Kind, Run, kinds};
use crate::flows::declared::Declared;
use crate::pg::lock::Mode;
use crate::pg::{Snapshot, Value, transaction};

/// The kind that explains and verifies the dataset. A streaming table that has lost its flows is treated like one that
/// never had any.
fn kind_of(dataset: &Dataset, first_flow: Option<&Flow>) -> &'static dyn Kind {
    match first_flow.map_or_else(|| kinds::of(dataset), kinds::of_flow) {
        kind if first_flow.is_none() && kind.profile().statement == script::Kind::StreamingTable => &Declared,
        kind => kind,
    }
}

pub fn explain(dataset: &Dataset) -> Result<String> {
    let flows = Flow::of(dataset);
    let mut parts = vec![kind_of(dataset, flows.first()).explain(dataset, &flows)?];
    for Expectation { name, condition, on_violation, .. } in Expectation::of(dataset) {
        let action = format!("{on_violation:?}").to_lowercase();
        parts.push(format!("Expectation \"{name}\" checks {condition} (on violation: {action})."));
    }
    Ok(parts.join("\n\n"))
}

/// Calls `visit` for each row that differs from a recomputation, with the sort of difference and the row as `jsonb`.
pub fn verify(dataset: &Dataset, visit: impl FnMut(&[Value])) -> Result {
    // A `TRUNCATE` or a rewrite after the snapshot would show as an empty table.
    Input::of_dataset(dataset).iter().for_each(|input| input.source.lock(Mode::AccessShare));
    dataset.table.lock(Mode::AccessShare);
    if Flow::of(dataset).iter().all(|flow| !kinds::of_flow(flow).profile().reads_files) {
        return compare(dataset, visit);
    }
    // Reading files updates their ledger, so the comparison is rolled back afterwards.
    transaction::require_writable("weir.verify() of a file flow");
    transaction::run_and_roll_back(|| {
        dataset.lock();
        compare(dataset, visit)
    })
}

fn compare(dataset: &Dataset, mut visit: impl FnMut(&[Value])) -> Result {
    capture::close_batches();
    let _snapshot = Snapshot::fresh();
    let dataset = &Dataset::owned(dataset.table)?;
    let mut runs = Flow::of(dataset).into_iter().map(Run::of).collect::<Result<Vec<_>>>()?;
    let unread: u64 = runs.iter().flat_map(|run| &run.sources).map(|source| source.pending()).sum();
    if unread > 0 {
        remark(format!("{} has unread changes, which may show as differences", dataset.table))
            .detail(format!("There are {}.", figures::count(unread)))
            .hint("Refresh it first, and in the same REPEATABLE READ transaction if its sources are being written.")
            .notice();
    }
    // Such a dataset follows the log, which still has the rows of a partition that is half detached.
    if !kinds::equals_query(dataset) {
        let sources = runs.iter().flat_map(|run| &run.sources);
        sources.filter_map(|source| source.require_no_pending_detach().err()).for_each(Error::notice);
    }
    kind_of(dataset, runs.first().map(|run| &run.flow)).verify(dataset, &mut runs, &mut visit)
}
