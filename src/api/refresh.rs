//! `sql/04_refresh.sql`

use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::flow::{RefreshOptions, Run, define};
use crate::pg::{Call, Snapshot, Table, ToValue, Value, transaction};
use crate::refresh::{self, Report};

crate::export!(refresh, refresh_all, drop_flow, pending_changes);

fn refresh(call: &Call) -> Result {
    transaction::require_writable("weir.refresh()");
    let options = RefreshOptions {
        full: call.required("full_refresh")?,
        upstream: call.required("upstream")?,
        allow_data_loss: call.required("allow_data_loss")?,
        cascade: call.required("cascade")?,
        is_scheduled: false,
    };
    report(call, &refresh::run_by_hand(vec![Dataset::owned(call.required("dataset")?)?], options)?);
    Ok(())
}

fn refresh_all(call: &Call) -> Result {
    transaction::require_writable("weir.refresh_all()");
    let mut datasets = Dataset::all();
    datasets.retain(|dataset| dataset.table.exists() && dataset.table.is_owned());
    report(
        call,
        &if datasets.is_empty() {
            Vec::new()
        } else {
            refresh::run_by_hand(datasets, RefreshOptions::default())?
        },
    );
    Ok(())
}

pub(super) fn report(call: &Call, reports: &[Report]) {
    let mut add_row = call.result_rows();
    for report in reports {
        let [dataset, flow, strategy, duration] = [
            report.dataset.to_row(),
            report.flow.to_row(),
            report.outcome.strategy.name().to_row(),
            report.duration.to_row(),
        ];
        let (counts, ties) = (report.counts().map(Value::int8), Value::int8(report.outcome.ties as i64));
        add_row(
            &[dataset.values(), flow.values(), strategy.values(), &counts, duration.values(), &[ties]]
                .concat(),
        );
    }
}

fn drop_flow(call: &Call) -> Result {
    transaction::require_writable("weir.drop_flow()");
    let (table, name): (Table, String) = (call.required("dataset")?, call.required("name")?);
    Dataset::owned(table)?.lock();
    let _latest = Snapshot::latest();
    let dataset = Dataset::owned(table)?;
    let flow = Flow::of(&dataset).into_iter().find(|flow| flow.name == name).ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("{table} has no flow \"{name}\""))
            .hint("weir.flows lists the flows.")
    })?;
    define::drop_flow(&dataset, flow);
    crate::catalog::readiness::tidy();
    Ok(())
}

/// How many changes the dataset has yet to read: from `source`, or from all its sources. NULL for a role that
/// owns neither.
fn pending_changes(call: &Call) -> Result<Option<i64>> {
    let source: Option<Table> = call.optional("source");
    let is_owned = |table: Table| table.exists() && table.is_owned();
    let dataset = call.optional("dataset").and_then(Dataset::of);
    let Some(dataset) = dataset.filter(|it| is_owned(it.table) || source.is_some_and(is_owned)) else {
        return Ok(None);
    };
    let mut pending = 0;
    for flow in Flow::of(&dataset) {
        let sources = Run::of(flow)?.sources;
        pending += sources
            .iter()
            .filter(|it| source.is_none_or(|table| it.table() == table))
            .map(|it| it.pending())
            .sum::<u64>();
    }
    Ok(Some(pending as i64))
}
