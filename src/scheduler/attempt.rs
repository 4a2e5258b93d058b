//! One scheduled refresh of one dataset, in a transaction of its own. If the dataset reads several tables, the datasets
//! upstream are refreshed with it, so that they all show one moment.

use std::fs;
use std::time::{Duration, Instant};

use super::after;
use super::failures::Failures;
use super::job::NextStep;
use crate::catalog::{Dataset, Feed, Input, Object, graph, readiness, schedule};
use crate::error::{Error, Result, SqlState};
use crate::feed::commits::{self, Commits};
use crate::flow::{Outcome, RefreshOptions, Strategy, locks, notifications};
use crate::pg::lock::Mode;
use crate::pg::{Snapshot, Timestamp, session, transaction, worker};
use crate::refresh::log::{Failure, FailureKind};
use crate::refresh::{self, RefreshSite};

/// How soon to check again on a dataset that is locked, or whose source has a commit in flight.
const SOON: Duration = Duration::from_millis(200);

/// How soon to check again on a dataset that is about to leave the timetable, or that reads something without a feed.
const LATER: Duration = Duration::from_secs(1);

/// Without a feed, `'continuous'` waits this many times as long as the refresh took.
const POLLING_FACTOR: u32 = 10;

/// An error means that not even the failure could be recorded.
pub fn run(id: i32) -> Result<NextStep> {
    let started_at = Timestamp::now();
    let mut marker = CrashMarker::of(id);
    let outcome = worker::in_transaction(|| {
        let Some(dataset) = find(id).filter(|dataset| !schedule::is_paused(dataset)) else {
            return Ok(check_again_in(LATER));
        };
        // This comes before the locks, so the owner can see and cancel a worker that is waiting for them. The text ends
        // in ASCII: a reader in another encoding could take the name's end for half a character.
        worker::report_activity(Some(&format!("refresh {} on schedule", dataset.table.qualified())));
        worker::log_in_as(dataset.table.owner());
        let group = group_of(&dataset);
        if !try_lock(&group)? {
            return Ok(NextStep::RetryAt(after(started_at, SOON)));
        }
        marker.create()?;
        refresh_as_owner(dataset, group)
    });
    marker.remove();
    outcome.or_else(|error| worker::in_transaction(|| Ok(record_failure(id, started_at, &error))))
}

fn find(id: i32) -> Option<Dataset> {
    readiness::is_ready().then(|| Dataset::with_id(id)).flatten().filter(|dataset| dataset.table.exists())
}

/// Returns the dataset and those that must be refreshed in the same transaction, sorted by id.
fn group_of(dataset: &Dataset) -> Vec<Dataset> {
    let (owner, has_several_inputs) = (dataset.table.owner(), graph::tables_read_by(dataset).len() > 1);
    let mut group = graph::with_upstream(vec![dataset.clone()], |other| {
        has_several_inputs
            && other.table.exists()
            && owner.has_privileges_of(other.table.owner())
            && !schedule::is_paused(other)
    });
    group.sort_by_key(|member| member.id);
    group
}

/// Tries the locks that a refresh begins with, so that no worker waits behind DDL or another refresh. Only a group of
/// several datasets waits for their locks, as busy ones might never all be free at once.
fn try_lock(group: &[Dataset]) -> Result<bool> {
    let datasets = locks::with_stars(group);
    let wait_for_locks = || {
        datasets.iter().for_each(Dataset::lock);
        Ok(true)
    };
    let lock_errors = [SqlState::ERRCODE_LOCK_NOT_AVAILABLE, SqlState::ERRCODE_T_R_DEADLOCK_DETECTED];
    let has_datasets = match group {
        [_] => datasets.iter().all(|dataset| Object::Dataset(dataset.id).try_lock(Mode::Exclusive)),
        _ => transaction::attempt_catching_all(wait_for_locks)
            .or_else(|error| if lock_errors.contains(&error.state) { Ok(false) } else { Err(error) })?,
    };
    Ok(has_datasets
        && locks::try_tables(&[], &datasets).is_ok()
        && datasets.iter().all(|it| it.table.exists()))
}

fn refresh_as_owner(dataset: Dataset, group: Vec<Dataset>) -> Result<NextStep> {
    let has_failed = Failures::of(&dataset).are_any;
    // The owner may have changed before the dataset was locked.
    let owner = dataset.table.owner();
    worker::log_in_as(owner);
    let _restricted = session::become_role(owner);
    let start = Instant::now();
    let reports = refresh::run(group, RefreshOptions { is_scheduled: true, ..Default::default() })?;
    // Only a logged success ends a run of failures, so then it is logged even if there was nothing to do.
    let own = || reports.iter().filter(|report| report.dataset == dataset.table);
    if has_failed {
        own().filter(|report| report.outcome.strategy == Strategy::NoChanges).for_each(|it| it.log(&dataset));
    }
    let any = |test: fn(&Outcome) -> bool| own().any(|report| test(&report.outcome));
    Ok(if any(|it| it.has_backlog) {
        NextStep::RetryAt(Timestamp::now())
    } else if has_unread_commits(&dataset)? {
        check_again_in(SOON)
    } else if any(|it| it.is_polled && it.strategy != Strategy::NoChanges) {
        check_again_in(LATER)
    } else if any(|it| it.is_polled || it.strategy == Strategy::Full) {
        // The dataset lists files, or may read its sources whole every time. No commit counter shows its work.
        check_again_in(LATER.max(start.elapsed() * POLLING_FACTOR))
    } else {
        NextStep::Done
    })
}

/// Commits in flight count too, as `COMMIT PREPARED` advances no counter.
fn has_unread_commits(dataset: &Dataset) -> Result<bool> {
    let (_fresh, mut has_unread) = (Snapshot::fresh(), false);
    for input in Input::of_dataset(dataset) {
        let (Some(cursor), Some(feed)) = (&input.cursor, Feed::of(input.source)) else { continue };
        for segment in commits::live_segments(&feed) {
            Commits::of(segment)?.visit_after(cursor, |_, _| {
                has_unread = true;
                false
            });
        }
    }
    Ok(has_unread)
}

fn check_again_in(delay: Duration) -> NextStep {
    NextStep::CheckAgainAt(after(Timestamp::now(), delay))
}

fn record_failure(id: i32, started_at: Timestamp, error: &Error) -> NextStep {
    let failure = Failure::new(FailureKind::Scheduled, RefreshSite::replace(None), started_at, error);
    let Some(dataset) = find(id) else { return check_again_in(LATER) };
    let message = format!("scheduled refresh of {} failed: {}", dataset.table.qualified(), error.message);
    Error { message, ..error.clone() }.warn();
    failure.record(&dataset);
    notifications::failed(&dataset);
    NextStep::RetryAt(Failures::of(&dataset).retry_at.unwrap_or_else(|| after(Timestamp::now(), LATER)))
}

/// A file that exists while a refresh runs. If one is left over, that refresh took its worker or the whole server down,
/// and it backs off like any other failure. A row in a table would cost a commit of its own.
struct CrashMarker {
    path: String,
    is_ours: bool,
}

impl CrashMarker {
    fn of(dataset: i32) -> Self {
        let path = format!("pg_stat_tmp/pg_weir_{}_{dataset}", worker::current_database().to_u32());
        Self { path, is_ours: false }
    }

    /// The dataset must be locked.
    fn create(&mut self) -> Result {
        self.is_ours = true;
        match fs::File::create_new(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                Err(Error::new(SqlState::ERRCODE_OPERATOR_INTERVENTION, "the refresh was interrupted")
                    .detail("Its worker was terminated, or the server stopped."))
            }
            // Other errors are ignored, as the refresh can run without the file.
            _ => Ok(()),
        }
    }

    fn remove(self) {
        if self.is_ours {
            _ = fs::remove_file(self.path);
        }
    }
}
