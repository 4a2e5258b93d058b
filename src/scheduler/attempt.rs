//! One scheduled refresh of one dataset, in a transaction of its own. Where several roads meet in the dataset, what
//! lies upstream is refreshed with it, so that they all show one moment.

use std::fs;
use std::time::{Duration, Instant};

use super::after;
use super::failures::Failures;
use super::job::Attempt;
use crate::catalog::{Dataset, Feed, Input, Object, graph, readiness, schedule};
use crate::error::{Error, Result, SqlState};
use crate::feed::commits::{self, Commits};
use crate::flow::{Outcome, RefreshOptions, Strategy, locks, notifications};
use crate::pg::lock::Mode;
use crate::pg::{Snapshot, Timestamp, session, transaction, worker};
use crate::refresh::log::{Failure, FailureKind};
use crate::refresh::{self, RefreshSite, Report};

/// How soon to look again at a dataset that is locked, or whose source has a commit under way.
const SOON: Duration = Duration::from_millis(200);

/// How soon to look again at a dataset that a survey is about to remove, or that reads something without a feed.
const LATER: Duration = Duration::from_secs(1);

/// Without a feed, `'continuous'` rests this many times as long as the refresh took.
const REST_FACTOR: u32 = 10;

/// An error means that not even the failure could be recorded.
pub fn run(id: i32) -> Result<Attempt> {
    let started_at = Timestamp::now();
    let mut marker = Marker::of(id);
    let outcome = worker::in_transaction(|| {
        let Some(dataset) = find(id).filter(|dataset| !schedule::is_paused(dataset)) else {
            return Ok(look_again(LATER));
        };
        // Already while it queues, the owner can see the worker and cancel it.
        // The text ends in ASCII: a reader in another encoding could take the name's end for half a character.
        worker::report_activity(Some(&format!("refresh {} on schedule", dataset.table.qualified())));
        worker::log_in_as(dataset.table.owner());
        let group = group_of(&dataset);
        if !try_lock(&group)? {
            return Ok(Attempt::RetryAt(after(started_at, SOON)));
        }
        marker.place()?;
        refresh_as_owner(dataset, group)
    });
    marker.remove();
    outcome.or_else(|error| worker::in_transaction(|| Ok(fail(id, started_at, &error))))
}

fn find(id: i32) -> Option<Dataset> {
    readiness::is_ready().then(|| Dataset::with_id(id)).flatten().filter(|dataset| dataset.table.exists())
}

/// The dataset, with those that must be refreshed in the same transaction, by id.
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

/// Takes the locks that a refresh begins with, so that no worker waits behind DDL or another refresh. Only a group
/// queues for its datasets, as busy ones might never all be free at once.
fn try_lock(group: &[Dataset]) -> Result<bool> {
    let tied = locks::with_stars(group);
    let queue = || {
        tied.iter().for_each(Dataset::lock);
        Ok(true)
    };
    let gave_way = [SqlState::ERRCODE_LOCK_NOT_AVAILABLE, SqlState::ERRCODE_T_R_DEADLOCK_DETECTED];
    let has_datasets = match group {
        [_] => tied.iter().all(|dataset| Object::Dataset(dataset.id).try_lock(Mode::Exclusive)),
        _ => transaction::attempt_catching_all(queue)
            .or_else(|error| if gave_way.contains(&error.state) { Ok(false) } else { Err(error) })?,
    };
    Ok(has_datasets && locks::try_tables(&[], &tied).is_ok() && tied.iter().all(|it| it.table.exists()))
}

fn refresh_as_owner(dataset: Dataset, group: Vec<Dataset>) -> Result<Attempt> {
    let has_failed = Failures::of(&dataset).are_any;
    // It may have been given away before it was locked.
    let owner = dataset.table.owner();
    worker::log_in_as(owner);
    let _restricted = session::become_role(owner);
    let start = Instant::now();
    let reports = refresh::run(group, RefreshOptions { is_scheduled: true, ..Default::default() })?;
    // Only a logged success ends a run of failures, so then it is logged even if there was nothing to do.
    let own = || reports.iter().filter(|report| report.dataset == dataset.table);
    if has_failed {
        own().filter(|report| report.outcome.strategy == Strategy::NoChanges).for_each(Report::log);
    }
    let any = |test: fn(&Outcome) -> bool| own().any(|report| test(&report.outcome));
    Ok(if any(|it| it.has_backlog) {
        Attempt::RetryAt(Timestamp::now())
    } else if has_unread_commits(&dataset)? {
        look_again(SOON)
    } else if any(|it| it.is_polled && it.strategy != Strategy::NoChanges) {
        look_again(LATER)
    } else if any(|it| it.is_polled || it.strategy == Strategy::Full) {
        // It lists files, or may be one that reads its sources whole every time. No feed brings it news.
        look_again(LATER.max(start.elapsed() * REST_FACTOR))
    } else {
        Attempt::Done
    })
}

/// Those still in flight count too, as no news comes of the second phase of a two-phase commit.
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

fn look_again(delay: Duration) -> Attempt {
    Attempt::LookAgain(after(Timestamp::now(), delay))
}

fn fail(id: i32, started_at: Timestamp, error: &Error) -> Attempt {
    let failure = Failure::new(FailureKind::Scheduled, RefreshSite::replace(None), started_at, error);
    let Some(dataset) = find(id) else { return look_again(LATER) };
    let message = format!("scheduled refresh of {} failed: {}", dataset.table.qualified(), error.message);
    Error { message, ..error.clone() }.warn();
    failure.record(&dataset);
    notifications::failed(&dataset);
    Attempt::RetryAt(Failures::of(&dataset).retry_at.unwrap_or_else(|| after(Timestamp::now(), LATER)))
}

/// A file that exists while a refresh runs. One that is left over tells of a refresh that took its worker or the
/// whole server down, which then backs off like any other failure. A row would cost a commit of its own.
struct Marker {
    path: String,
    is_ours: bool,
}

impl Marker {
    fn of(dataset: i32) -> Self {
        let path = format!("pg_stat_tmp/pg_weir_{}_{dataset}", worker::current_database().to_u32());
        Self { path, is_ours: false }
    }

    /// The dataset must be locked.
    fn place(&mut self) -> Result {
        self.is_ours = true;
        match fs::File::create_new(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                Err(Error::new(SqlState::ERRCODE_OPERATOR_INTERVENTION, "the refresh was interrupted")
                    .detail("Its worker was terminated, or the server stopped."))
            }
            // A refresh can do without it.
            _ => Ok(()),
        }
    }

    fn remove(self) {
        if self.is_ours {
            _ = fs::remove_file(self.path);
        }
    }
}
