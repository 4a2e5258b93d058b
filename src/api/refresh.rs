//! The functions that refresh a dataset, or otherwise change its rows.

use crate::catalog::Dataset;
use crate::error::Result;
use crate::flow::RefreshOptions;
use crate::flows::{export, files, history};
use crate::pg::{Call, ToValue, Value, transaction};
use crate::refresh::{self, Report};

crate::export!(refresh, refresh_all, run_export, reload_file, erase_key);

fn refresh(call: &Call) -> Result {
    transaction::require_writable("weir.refresh()");
    let options = RefreshOptions {
        full: call.required("full_refresh")?,
        upstream: call.required("upstream")?,
        allow_data_loss: call.required("allow_data_loss")?,
        cascade: call.required("cascade")?,
        is_scheduled: false,
    };
    return_reports(call, &refresh::run_by_hand(vec![Dataset::owned(call.required("dataset")?)?], options)?);
    Ok(())
}

fn refresh_all(call: &Call) -> Result {
    transaction::require_writable("weir.refresh_all()");
    let mut datasets = Dataset::all();
    datasets.retain(|dataset| dataset.table.exists() && dataset.table.is_owned());
    let options = RefreshOptions::default();
    let reports = if datasets.is_empty() { Vec::new() } else { refresh::run_by_hand(datasets, options)? };
    return_reports(call, &reports);
    Ok(())
}

fn run_export(call: &Call) -> Result {
    transaction::require_writable("weir.run_export()");
    let dataset = export::named(&call.required::<String>("name")?)?;
    let options = RefreshOptions { upstream: true, ..Default::default() };
    return_reports(call, &refresh::run_by_hand(vec![dataset], options)?);
    Ok(())
}

fn return_reports(call: &Call, reports: &[Report]) {
    let mut add_row = call.result_rows();
    for report in reports {
        let (flow, duration) = (report.flow.to_row(), report.duration.to_row());
        let strategy = report.outcome.strategy.name().to_row();
        let labels = [report.dataset.to_value(), flow.value(0), strategy.value(0)];
        let (counts, ties) = (report.counts().map(Value::int8), Value::int8(report.outcome.ties as i64));
        add_row(&[&labels[..], &counts, &[duration.value(0), ties]].concat());
    }
}

fn reload_file(call: &Call) -> Result {
    transaction::require_writable("weir.reload_file()");
    files::reload(&Dataset::owned(call.required("dataset")?)?, &call.required::<String>("path")?)
}

fn erase_key(call: &Call) -> Result<i64> {
    transaction::require_writable("weir.erase_key()");
    history::erase(Dataset::owned(call.required("dataset")?)?, &call.required("key")?)
}
