//! What surrounds a dataset's refresh: its time limit, its notification, and the place of a failure.

use std::cell::Cell;

use serde::{Deserialize, Serialize};
use weir_core::report::figures;

use super::Report;
use crate::catalog::{Dataset, schedule};
use crate::error::{Error, Result, SqlState};
use crate::flow::{Run, Source, notifications};
use crate::pg::timer::Deadline;
use crate::pg::{self, Interval, Timestamp, transaction};
use crate::progress::Shown;
use crate::writer::Written;

/// Where a refresh has got to. An error leaves it there, for whoever records the failure.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RefreshSite {
    pub dataset: i32,
    pub flow: Option<i32>,
    /// Whether the time limit stopped it.
    pub is_overdue: bool,
}

thread_local!(static PLACE: Cell<Option<RefreshSite>> = const { Cell::new(None) });

impl RefreshSite {
    /// Gives the present one.
    pub fn replace(with: Option<Self>) -> Option<Self> {
        PLACE.replace(with)
    }
}

/// Runs `refresh` on the dataset, under the controls that its owner has set.
pub(super) fn dataset(
    dataset: Dataset,
    refresh: impl FnOnce(Dataset) -> Result<Vec<Report>>,
) -> Result<Vec<Report>> {
    let (table, controls) = (dataset.table, schedule::controls(&dataset));
    let outer = PLACE.replace(Some(RefreshSite { dataset: dataset.id, flow: None, is_overdue: false }));
    let reports = match controls.time_limit {
        Some(limit) => within(limit, table, || refresh(dataset))?,
        None => refresh(dataset)?,
    };
    PLACE.set(outer);
    let has_changed = reports.iter().any(|report| report.outcome.written != Written::default());
    controls.channel.filter(|_| has_changed).inspect(|channel| notifications::changed(table, channel));
    Ok(reports)
}

/// Comes before flows run together: one, or all in a rebuild.
pub(super) fn flows(dataset: &Dataset, runs: &[Run]) -> Shown {
    let flow = (runs.len() == 1).then_some(runs[0].flow.id);
    PLACE.set(Some(RefreshSite { dataset: dataset.id, flow, is_overdue: false }));
    let changes = runs.iter().flat_map(|run| &run.sources).map(Source::pending).sum();
    Shown::begin(dataset.table, runs[0].flow.id, changes)
}

fn within<T>(limit: Interval, table: pg::Table, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let ends_at = Timestamp(Timestamp::now().0.saturating_add(limit.in_microseconds()));
    let timed = || {
        let deadline = Deadline::at(ends_at);
        let result = work();
        drop(deadline);
        // A cancel that came at the last moment must not hit what follows.
        pg::check_for_interrupts();
        result
    };
    transaction::on_failure(timed, |error| {
        if error.state != SqlState::ERRCODE_QUERY_CANCELED || Timestamp::now() < ends_at {
            return Ok(());
        }
        PLACE.set(PLACE.get().map(|place| RefreshSite { is_overdue: true, ..place }));
        Err(Error::new(error.state, format!("the refresh of {table} exceeded its time limit"))
            .detail(format!("The limit is {}.", figures::duration(limit.in_microseconds() as f64 / 1e6)))
            .hint("Change it with weir.set_time_limit."))
    })
}
