//! `sql/80_monitoring.sql` and `sql/82_inspection.sql`

use weir_core::report::{graph, page};

use crate::catalog::Dataset;
use crate::error::{Error, Result};
use crate::pg::{Call, ToValue, Value};
use crate::refresh::inspect;
use crate::{progress, report};

crate::export!(explain, verify, graph, report, running_flows);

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
        let table = it.table.to_row();
        let place =
            [Value::int4(it.pid), table.value(0), Value::int4(it.flow), Value::timestamp(it.started_at)];
        let counts = [it.changes, it.rows_read, it.rows_written].map(|count| Value::int8(count as i64));
        let files =
            it.files.map_or([Value::NULL; 2], |(done, total)| [done, total].map(|it| Value::int8(it.into())));
        add_row(&[&place[..], &counts, &files].concat());
    }
    Ok(())
}
