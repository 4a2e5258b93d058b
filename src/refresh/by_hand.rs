//! A refresh in a user's transaction. Its failure aborts that transaction, so another process logs it.

use serde::{Deserialize, Serialize};

use super::log::{Failure, FailureKind};
use super::{RefreshSite, Report};
use crate::catalog::{Dataset, Topic, readiness};
use crate::error::{Error, Result, SqlState};
use crate::flow::{RefreshOptions, notifications};
use crate::pg::{Timestamp, notify, one_shot_worker, report, transaction, worker};

#[derive(Serialize, Deserialize)]
struct Message {
    /// The one that failed, and the one that was asked for.
    datasets: Vec<i32>,
    failure: Failure,
}

/// Like [`super::run`], and has a failure logged by the time that it is raised. The error's context names the dataset,
/// so the caller must let it through.
pub fn run_by_hand(requested: Vec<Dataset>, options: RefreshOptions) -> Result<Vec<Report>> {
    let started_at = Timestamp::now();
    let asked_for = (requested.len() == 1).then(|| requested[0].id);
    let outer = RefreshSite::replace(None);
    let record = |error: &Error| {
        let place = RefreshSite::replace(outer);
        let mut datasets: Vec<_> = place.map(|place| place.dataset).into_iter().chain(asked_for).collect();
        datasets.dedup();
        let failure = Failure::new(kind_of(error, place, options), place, started_at, error);
        if !datasets.is_empty() {
            send(&Message { datasets, failure });
        }
        if let Some(dataset) = place.and_then(|place| Dataset::with_id(place.dataset)) {
            report::set_context(&format!("refresh of {}", dataset.table));
        }
        Ok(())
    };
    transaction::on_failure(|| super::run(requested, options), record)
        .inspect(|_| _ = RefreshSite::replace(outer))
}

/// Only an error that the next refresh would meet too tells of the dataset.
fn kind_of(error: &Error, place: Option<RefreshSite>, options: RefreshOptions) -> FailureKind {
    let is_the_calls_own = match error.state {
        SqlState::ERRCODE_QUERY_CANCELED => !place.is_some_and(|place| place.is_overdue),
        SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE => options.full,
        SqlState::ERRCODE_LOCK_NOT_AVAILABLE | SqlState::ERRCODE_OBJECT_IN_USE => true,
        _ => error.is_of_class(SqlState::ERRCODE_TRANSACTION_ROLLBACK),
    };
    if is_the_calls_own { FailureKind::Abandoned } else { FailureKind::ByHand }
}

/// The refresh's own error matters more than one in logging it.
fn send(message: &Message) {
    if let Ok(false) = transaction::attempt_catching_all(|| Ok(one_shot_worker::send(message))) {
        Error::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "could not log that the refresh failed")
            .detail("No background worker slot is free.")
            .hint("Raise max_worker_processes.")
            .warn();
    }
}

/// The process that logs and notifies a failure. It leaves out a dataset that hasn't been committed.
pub fn run_recorder() {
    worker::connect_as_worker();
    let Some(Message { datasets, failure }) = one_shot_worker::receive() else { return };
    // The caller is waiting, with its transaction's locks.
    worker::override_setting("lock_timeout", "1s");
    worker::override_setting("synchronous_commit", "local");
    let record = || {
        let datasets = datasets.iter().filter(|_| readiness::is_ready());
        for dataset in datasets.filter_map(|&id| Dataset::with_id(id)).filter(|it| it.table.exists()) {
            failure.record(&dataset);
            if failure.kind != FailureKind::Abandoned {
                // Its schedule then tries it, and so ends the failure, even if it has nothing to read.
                Topic::Dataset(dataset.id).announce();
                notifications::failed(&dataset);
            }
        }
        Ok(())
    };
    worker::in_transaction(record).unwrap_or_else(Error::warn);
    notify::send_from_worker();
}
