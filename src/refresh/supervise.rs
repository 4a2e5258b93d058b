//! Tracks what this connection is refreshing, enforces a dataset's time limit, and sends its notification.

use std::cell::{Cell, RefCell};

use serde::{Deserialize, Serialize};
use weir_core::report::figures;

use super::Report;
use crate::catalog::{Dataset, schedule};
use crate::error::{Error, Result, SqlState};
use crate::flow::{Run, Source, notifications};
use crate::pg::timer::Deadline;
use crate::pg::{self, Interval, Timestamp, transaction};
use crate::progress::Tracker;
use crate::writer::Written;

/// The dataset and the flow that are being refreshed. An error leaves it set, for the code that logs the failure.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RefreshSite {
    pub dataset: i32,
    pub flow: Option<i32>,
    /// Whether the time limit stopped it.
    pub is_overdue: bool,
}

thread_local! {
    static SITE: Cell<Option<RefreshSite>> = const { Cell::new(None) };
    /// The ids of the datasets in this connection's refreshes, outermost first.
    static RUNNING: RefCell<Vec<i32>> = const { RefCell::new(Vec::new()) };
}

impl RefreshSite {
    /// Sets the current site, and returns the previous one.
    pub fn replace(with: Option<Self>) -> Option<Self> {
        SITE.replace(with)
    }
}

/// Runs `refresh` within the dataset's time limit, and notifies its channel if any row has changed.
pub(super) fn run(
    dataset: Dataset,
    refresh: impl FnOnce(Dataset) -> Result<Vec<Report>>,
) -> Result<Vec<Report>> {
    let (table, controls) = (dataset.table, schedule::controls(&dataset));
    let outer = SITE.replace(Some(RefreshSite { dataset: dataset.id, flow: None, is_overdue: false }));
    let reports = match controls.time_limit {
        Some(limit) => with_time_limit(limit, table, || refresh(dataset))?,
        None => refresh(dataset)?,
    };
    SITE.set(outer);
    let has_changed = reports.iter().any(|report| report.outcome.written != Written::default());
    controls.channel.filter(|_| has_changed).inspect(|channel| notifications::changed(table, channel));
    Ok(reports)
}

/// Records which flows are about to run, for errors and for `weir.progress`. Only a full refresh runs several.
pub(super) fn begin_flows(dataset: &Dataset, runs: &[Run]) -> Tracker {
    let flow = (runs.len() == 1).then_some(runs[0].flow.id);
    SITE.set(Some(RefreshSite { dataset: dataset.id, flow, is_overdue: false }));
    let changes = runs.iter().flat_map(|run| &run.sources).map(Source::pending).sum();
    Tracker::begin(dataset.table, runs[0].flow.id, changes)
}

fn with_time_limit<T>(limit: Interval, table: pg::Table, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let ends_at = Timestamp(Timestamp::now().0.saturating_add(limit.in_microseconds()));
    let timed = || {
        let deadline = Deadline::at(ends_at);
        let result = work();
        drop(deadline);
        // If the timer fired at the last moment, its cancel must be raised here and not in later work.
        pg::check_for_interrupts();
        result
    };
    transaction::on_failure(timed, |error| {
        if error.state != SqlState::ERRCODE_QUERY_CANCELED || Timestamp::now() < ends_at {
            return Ok(());
        }
        SITE.set(SITE.get().map(|site| RefreshSite { is_overdue: true, ..site }));
        Err(Error::new(error.state, format!("the refresh of {table} exceeded its time limit"))
            .detail(format!("The limit is {}.", figures::duration(limit.in_microseconds() as f64 / 1e6)))
            .hint("Change it with weir.set_time_limit."))
    })
}

/// Whether the caller is inside a refresh.
pub fn is_running() -> bool {
    RUNNING.with_borrow(|running| !running.is_empty())
}

/// Keeps a user's trigger or function from refreshing a dataset inside that dataset's own refresh.
pub(super) struct Running {
    /// The length of `RUNNING` before this refresh.
    outer: usize,
}

impl Running {
    pub fn begin(plan: &[Dataset]) -> Result<Self> {
        if let Some(dataset) = plan.iter().find(|it| RUNNING.with_borrow(|ids| ids.contains(&it.id))) {
            let message = format!("cannot refresh {} from inside its own refresh", dataset.table);
            return Err(Error::new(SqlState::ERRCODE_OBJECT_IN_USE, message));
        }
        RUNNING.with_borrow_mut(|running| {
            let outer = running.len();
            running.extend(plan.iter().map(|dataset| dataset.id));
            Ok(Self { outer })
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.with_borrow_mut(|running| running.truncate(self.outer));
    }
}
