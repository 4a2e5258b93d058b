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
    /// The dataset that failed, and the one that the user asked to refresh.
    datasets: Vec<i32>,
    failure: Failure,
}

/// Like [`super::run`], but logs a failure before raising it. The caller must not catch the error, as the context that
/// names the dataset has already been set for it.
pub fn run_by_hand(requested: Vec<Dataset>, options: RefreshOptions) -> Result<Vec<Report>> {
    let started_at = Timestamp::now();
    let asked_for = (requested.len() == 1).then(|| requested[0].id);
    let outer = RefreshSite::replace(None);
    let record = |error: &Error| {
        let site = RefreshSite::replace(outer);
        let mut datasets: Vec<_> = site.map(|site| site.dataset).into_iter().chain(asked_for).collect();
        datasets.dedup();
        let failure = Failure::new(failure_kind(error, site, options), site, started_at, error);
        if !datasets.is_empty() {
            send(&Message { datasets, failure });
        }
        if let Some(dataset) = site.and_then(|site| Dataset::with_id(site.dataset)) {
            report::set_context(&format!("refresh of {}", dataset.table));
        }
        Ok(())
    };
    transaction::on_failure(|| super::run(requested, options), record)
        .inspect(|_| _ = RefreshSite::replace(outer))
}

/// An error marks the dataset as failed only if the next refresh would meet it too.
fn failure_kind(error: &Error, site: Option<RefreshSite>, options: RefreshOptions) -> FailureKind {
    let is_caused_by_call = match error.state {
        SqlState::ERRCODE_QUERY_CANCELED => !site.is_some_and(|site| site.is_overdue),
        SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE => options.full,
        SqlState::ERRCODE_LOCK_NOT_AVAILABLE | SqlState::ERRCODE_OBJECT_IN_USE => true,
        _ => error.is_of_class(SqlState::ERRCODE_TRANSACTION_ROLLBACK),
    };
    if is_caused_by_call { FailureKind::Abandoned } else { FailureKind::ByHand }
}

/// Hands the failure to the logging process. An error in doing so is ignored, so as not to hide the refresh's own.
fn send(message: &Message) {
    if let Ok(false) = transaction::attempt_catching_all(|| Ok(one_shot_worker::send(message))) {
        Error::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "could not log that the refresh failed")
            .detail("No background worker slot is free.")
            .hint("Raise max_worker_processes.")
            .warn();
    }
}

/// The main function of the process that logs a failure and notifies of it. It can't see a dataset that has yet to be
/// committed, and skips it.
pub fn run_failure_logger() {
    worker::connect_as_worker();
    let Some(Message { datasets, failure }) = one_shot_worker::receive() else { return };
    // The caller waits for us while it holds its transaction's locks, so we must not wait long for anything.
    worker::override_setting("lock_timeout", "1s");
    worker::override_setting("synchronous_commit", "local");
    let record = || {
        let datasets = datasets.iter().filter(|_| readiness::is_ready());
        for dataset in datasets.filter_map(|&id| Dataset::with_id(id)).filter(|it| it.table.exists()) {
            failure.record(&dataset);
            if failure.kind != FailureKind::Abandoned {
                // The scheduler then retries the dataset even if it has nothing to read, and a success clears the
                // failure.
                Topic::Dataset(dataset.id).announce();
                notifications::failed(&dataset);
            }
        }
        Ok(())
    };
    worker::in_transaction(record).unwrap_or_else(Error::warn);
    notify::send_from_worker();
}
