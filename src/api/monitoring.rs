//! The functions that show how datasets work and how they are doing.

use weir_core::report::{graph, page};

use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result};
use crate::flow::Run;
use crate::pg::{Call, Table, ToValue, Value};
use crate::refresh::inspect;
use crate::{progress, report};

crate::export!(explain, verify, graph, report, running_flows, pending_changes);

fn explain(call: &Call) -> Result<String> {
    inspect::explain(&Dataset::owned(call.required("dataset")?)?)
}

fn verify(call: &Call) -> Result {
    inspect::verify(&Dataset::owned(call.required("dataset")?)?, call.result_rows())
}

fn graph(call: &Call) -> Result<String> {
    let format: String = call.required("format")?;
    let draw = match format.to_lowercase().as_str() {
        "text" => graph::text,
        "mermaid" => graph::mermaid,
        "dot" => graph::dot,
        _ => {
            return Err(Error::invalid_argument(format!("format \"{format}\" is not recognized"))
                .hint("The formats are text, mermaid and dot."));
        }
    };
    Ok(draw(&report::outline().0))
}

fn report(_: &Call) -> Result<String> {
    Ok(page(&report::report()))
}

fn running_flows(call: &Call) -> Result {
    let mut add_row = call.result_rows();
    for it in progress::running() {
        let labels =
            [Value::int4(it.pid), it.table.to_value(), Value::int4(it.flow), it.started_at.to_value()];
        let counts = [it.changes, it.rows_read, it.rows_written].map(|count| Value::int8(count as i64));
        let files =
            it.files.map_or([Value::NULL; 2], |(done, total)| [done, total].map(|it| Value::int8(it.into())));
        add_row(&[&labels[..], &counts, &files].concat());
    }
    Ok(())
}

/// Counts the changes that the dataset has yet to read from `source`, or from all its sources. Returns NULL to a role
/// that owns neither the dataset nor `source`.
fn pending_changes(call: &Call) -> Result<Option<i64>> {
    let source: Option<Table> = call.optional("source");
    let is_owned = |table: Table| table.exists() && table.is_owned();
    let dataset = call.optional("dataset").and_then(Dataset::of);
    let Some(dataset) = dataset.filter(|it| is_owned(it.table) || source.is_some_and(is_owned)) else {
        return Ok(None);
    };
    let mut pending = 0;
    for flow in Flow::of(&dataset) {
        let mut sources = Run::of(flow)?.sources;
        sources.retain(|it| source.is_none_or(|table| it.table() == table));
        pending += sources.iter().map(|it| it.pending()).sum::<u64>();
    }
    Ok(Some(pending as i64))
}
