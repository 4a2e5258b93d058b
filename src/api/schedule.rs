//! The functions that control when, and for how long, a dataset is refreshed.

use weir_core::sql::sql;

use crate::catalog::{Dataset, Schedule, schedule};
use crate::error::Result;
use crate::pg::lock::Mode;
use crate::pg::{Call, Sql, Table, Timestamp, ToValue, commit_counters, transaction};
use crate::scheduler::Failures;

crate::export!(set_schedule, pause, resume, set_time_limit, set_notify_channel, cancel, schedule_state);

fn set_schedule(call: &Call) -> Result {
    let dataset = owned_dataset(call, "weir.set_schedule()")?;
    let parse = |text| Schedule::parse(text, call.optional("time_zone"));
    schedule::set(&dataset, call.optional("schedule").map(parse).transpose()?.as_ref());
    Ok(())
}

fn pause(call: &Call) -> Result {
    schedule::set_paused(&owned_dataset(call, "weir.pause()")?, true);
    Ok(())
}

fn resume(call: &Call) -> Result {
    schedule::set_paused(&owned_dataset(call, "weir.resume()")?, false);
    Ok(())
}

fn set_time_limit(call: &Call) -> Result {
    schedule::set_time_limit(&owned_dataset(call, "weir.set_time_limit()")?, call.optional("time_limit"))
}

fn set_notify_channel(call: &Call) -> Result {
    schedule::set_channel(&owned_dataset(call, "weir.set_notify_channel()")?, call.optional("channel"))
}

/// `pg_cancel_backend` checks whether the caller may cancel that process.
fn cancel(call: &Call) -> Result<bool> {
    let table = Dataset::owned(call.required("dataset")?)?.table;
    let running = "SELECT pid FROM weir.datasets WHERE dataset OPERATOR(pg_catalog.=) $1";
    let cancel = sql!("SELECT pg_catalog.pg_cancel_backend(({running})) IS TRUE");
    Ok(Sql::new(cancel).bind(table).value())
}

/// Returns the argument `dataset`, locked so that it can't be dropped. The lock doesn't wait for a refresh.
fn owned_dataset(call: &Call, function: &str) -> Result<Dataset> {
    transaction::require_writable(function);
    let table: Table = call.required("dataset")?;
    table.require_ownership()?;
    table.lock(Mode::AccessShare);
    Dataset::owned(table)
}

/// Returns no row to a role that doesn't own the dataset.
fn schedule_state(call: &Call) -> Result {
    let mut add_row = call.result_rows();
    let dataset = call.optional("dataset").and_then(Dataset::of);
    let Some(dataset) = dataset.filter(|it| it.table.exists() && it.table.is_owned()) else { return Ok(()) };
    let has_launcher = commit_counters::is_preloaded();
    let schedule = schedule::of(&dataset).filter(|_| has_launcher && !schedule::is_paused(&dataset));
    let next = schedule
        .and_then(|it| Failures::of(&dataset).retry_at.or_else(|| it.timing().next(Timestamp::now())));
    add_row(&[has_launcher.to_value(), next.to_row().value(0)]);
    Ok(())
}
