//! Applying unread changes before `ALTER TABLE` takes values out of them that a dataset was to keep for good.

use super::alter::require_seen;
use crate::catalog::{Dataset, Flow, Input};
use crate::error::{Result, remark};
use crate::flow::source::direct_source;
use crate::flow::{RefreshOptions, Run, Source, broken, kinds};
use crate::pg::ddl::Alteration;
use crate::pg::lock::Mode;
use crate::pg::{Snapshot, Table, session, transaction};
use crate::refresh;

pub fn apply_first(altered: &[Table], alteration: &Alteration) -> Result {
    // A refresh only widens its table's columns, and their readers may be next in its plan.
    if (alteration.dropped.is_empty() && alteration.recomputed.is_empty()) || refresh::is_running() {
        return Ok(());
    }
    // The statement would take these locks later, when more changes might have come.
    for source in altered.iter().flat_map(|table| table.with_descendants(Mode::AccessExclusive)) {
        for flow in Flow::reading(&[source]) {
            let _latest = Snapshot::latest();
            // An earlier refresh may have run it too.
            let Some(flow) = Flow::with_id(flow.id) else { continue };
            let dataset = Dataset::of_flow(&flow);
            if let Some(column) = endangered(&dataset, &flow, source, alteration) {
                catch_up(&dataset, &flow, source, column)?;
            }
        }
    }
    Ok(())
}

/// A column whose values the flow stores, and the statement drops or may change.
fn endangered<'a>(
    dataset: &Dataset,
    flow: &Flow,
    source: Table,
    alteration: &'a Alteration,
) -> Option<&'a String> {
    let kind = Some(kinds::of_flow(flow)).filter(|kind| kind.profile().keeps_past_values)?;
    let read = Input::of_source(flow, source).columns?;
    let filled = (direct_source(flow) == Some(source)).then(|| kind.filled_columns(dataset, flow));
    let stored: Vec<_> = filled.into_iter().flatten().map(|(name, _)| name).collect();
    // A column that a query reads can be dropped only with its flow.
    let dropped = alteration.dropped.iter().find(|name| stored.contains(name));
    dropped.or_else(|| alteration.recomputed.iter().find(|name| read.contains(name)))
}

fn catch_up(dataset: &Dataset, flow: &Flow, source: Table, column: &str) -> Result {
    let run = Run::of(flow.clone())?;
    let is_behind = |it: &&Source| it.pending() > 0 || (flow.is_loaded && !it.is_complete());
    let Some(feed) = run.source(source).filter(is_behind).and_then(|it| it.feed()) else { return Ok(()) };
    require_seen(feed)?;
    let (table, may_see_why) = (dataset.table, dataset.table.is_owned());
    let unread = format!("has yet to read values of column \"{column}\"");
    remark(format!("flow \"{}\" {unread}, so {table} is refreshed first", flow.name)).notice();
    let _owner = session::become_role(table.owner());
    let refreshed = transaction::attempt(|| refresh::run(vec![dataset.clone()], RefreshOptions::default()));
    refreshed.map(drop).map_err(|error| {
        let why = if may_see_why { format!(": {}", error.message) } else { String::new() };
        broken(flow, dataset, format!("It {unread}, and its refresh fails{why}."))
            .hint(format!("Get weir.refresh of {table} to succeed, or drop the flow with weir.drop_flow."))
    })
}
