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

/// A streaming table that has lost its flows is like one that never had any.
fn kind_of(dataset: &Dataset, first_flow: Option<&Flow>) -> &'static dyn Kind {
    match first_flow.map_or_else(|| kinds::of(dataset), kinds::of_flow) {
        kind if first_flow.is_none() && kind.profile().statement == script::Kind::StreamingTable => &Declared,
        kind => kind,
    }
}

pub fn explain(dataset: &Dataset) -> Result<String> {
    let flows = Flow::of(dataset);
    let mut parts = vec![kind_of(dataset, flows.first()).explain(dataset, &flows)?];
    parts.extend(Expectation::of(dataset).iter().map(|it| {
        format!(
            "Expectation \"{}\" checks {} (on violation: {}).",
            it.name,
            it.condition,
            format!("{:?}", it.on_violation).to_lowercase()
        )
    }));
    Ok(parts.join("\n\n"))
}

/// Shows `visit` each row that differs from a recomputation, with how it does and as `jsonb`.
pub fn verify(dataset: &Dataset, visit: impl FnMut(&[Value])) -> Result {
    // A `TRUNCATE` or a rewrite after the snapshot would show as an empty table.
    Input::of_dataset(dataset).iter().for_each(|input| input.source.lock(Mode::AccessShare));
    dataset.table.lock(Mode::AccessShare);
    if Flow::of(dataset).iter().all(|flow| !kinds::of_flow(flow).profile().reads_files) {
        return compare(dataset, visit);
    }
    // Reading files writes their ledger.
    transaction::require_writable("weir.verify() of a file flow");
    transaction::undone(|| {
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
    // These flows follow the log, which still counts the partition's rows.
    if !kinds::equals_query(dataset) {
        let sources = runs.iter().flat_map(|run| &run.sources);
        sources.filter_map(|source| source.require_no_pending_detach().err()).for_each(Error::notice);
    }
    kind_of(dataset, runs.first().map(|run| &run.flow)).verify(dataset, &mut runs, &mut visit)
}
