//! What a refresh reports to its caller and to `weir.refresh_log`.

use std::cell::RefCell;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::RefreshSite;
use crate::catalog::{Dataset, Flow};
use crate::error::Error;
use crate::flow::Outcome;
use crate::pg::{Interval, Setting, Snapshot, Sql, Table, Timestamp, worker};

pub static RETENTION: Setting = Setting::new(7 * 86_400);

/// How much of an error is kept.
const ERROR_BYTES: usize = 3000;

/// A connection's refreshes trim a dataset's log this often, and by at most so many rows at a time.
const TRIM_MICROSECONDS: i64 = 60_000_000;
const TRIM_ROWS: u64 = 1000;

/// What one flow did in a refresh.
pub struct Report {
    pub dataset: Table,
    pub flow: String,
    started_at: Timestamp,
    pub duration: Interval,
    pub outcome: Outcome,
}

impl Report {
    pub(super) fn new(dataset: Table, flow: &Flow, started_at: Timestamp, outcome: Outcome) -> Self {
        Self { dataset, flow: flow.name.clone(), started_at, duration: elapsed_since(started_at), outcome }
    }

    /// Rows read, inserted, updated and deleted.
    pub fn counts(&self) -> [i64; 4] {
        let written = self.outcome.written;
        [self.outcome.rows_read, written.inserted, written.updated, written.deleted].map(|count| count as i64)
    }

    pub fn log(&self, dataset: &Dataset) {
        let insert = Sql::catalog(
            "INSERT INTO weir_internal.refresh_log VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12::json, NULL, $13)",
        )
        .bind(dataset.id)
        .bind(&self.flow)
        .bind(self.started_at)
        .bind(self.duration)
        .bind(self.outcome.strategy.name());
        self.counts()
            .into_iter()
            .fold(insert, Sql::bind)
            .bind(self.outcome.ties as i64)
            .bind(&self.outcome.reason)
            .bind(self.outcome.checked.to_json())
            .bind(worker::is_worker())
            .run();
        if !worker::is_worker() {
            trim_if_due(dataset.id, self.started_at);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FailureKind {
    Scheduled,
    ByHand,
    /// A refresh by hand that failed for a reason of the call's own, such as a cancel. The dataset is still healthy.
    Abandoned,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    site: Option<RefreshSite>,
    started_at: Timestamp,
    duration: Interval,
    error: String,
}

impl Failure {
    pub fn new(kind: FailureKind, site: Option<RefreshSite>, started_at: Timestamp, error: &Error) -> Self {
        let mut text = error.message.clone();
        text.extend(error.detail.as_ref().map(|detail| format!("\nDETAIL: {detail}")));
        text.extend(error.hint.as_ref().map(|hint| format!("\nHINT: {hint}")));
        if text.len() > ERROR_BYTES {
            text.replace_range(text.floor_char_boundary(ERROR_BYTES).., "...");
        }
        Self { kind, site, started_at, duration: elapsed_since(started_at), error: text }
    }

    /// Logs the failure under `dataset`, which either failed itself or was refreshed together with the one that did.
    pub fn record(&self, dataset: &Dataset) {
        Sql::catalog(
            "INSERT INTO weir_internal.refresh_log (dataset, flow, started_at, duration, error, is_scheduled, is_abandoned)
             SELECT $1, CASE count(*) WHEN 1 THEN min(name) END, $2, $3, $4, $5, $6
             FROM weir_internal.flows WHERE dataset = $1 AND id = coalesce($7, id)",
        )
        .bind(dataset.id)
        .bind(self.started_at)
        .bind(self.duration)
        .bind(self.message_for(dataset))
        .bind(self.kind == FailureKind::Scheduled)
        .bind(self.kind == FailureKind::Abandoned)
        .bind(self.site.filter(|site| site.dataset == dataset.id).and_then(|site| site.flow))
        .run();
    }

    /// An error can quote rows, so its text is left out if the dataset that failed has another owner.
    fn message_for(&self, dataset: &Dataset) -> String {
        let Some(site) = self.site.filter(|site| site.dataset != dataset.id) else {
            return self.error.clone();
        };
        match Dataset::with_id(site.dataset).map(|failed| failed.table).filter(|table| table.exists()) {
            Some(failed) if dataset.table.owner().has_privileges_of(failed.owner()) => {
                format!("could not refresh {failed}: {}", self.error)
            }
            Some(failed) => format!("could not refresh {failed}, which has another owner"),
            None => "could not refresh another dataset".to_owned(),
        }
    }
}

/// Removes the rows that are past the retention, and writes nothing if none is.
pub fn trim_all() {
    trim(i32::MIN..=i32::MAX, 1_000_000);
    // A failure can be logged while its dataset is being dropped, which leaves a row without a dataset.
    Sql::catalog(
        "WITH RECURSIVE logged (dataset) AS (
             SELECT min(dataset) FROM weir_internal.refresh_log
             UNION ALL SELECT (SELECT min(dataset) FROM weir_internal.refresh_log l WHERE l.dataset > logged.dataset)
             FROM logged WHERE dataset IS NOT NULL)
         DELETE FROM weir_internal.refresh_log WHERE ctid = ANY (ARRAY(
             SELECT ctid FROM weir_internal.refresh_log
             WHERE dataset = ANY (ARRAY(TABLE logged EXCEPT SELECT id FROM weir_internal.datasets))
               AND started_at < now() - $1 FOR UPDATE SKIP LOCKED))",
    )
    .bind(retention())
    .run();
}

/// Refreshes by hand trim the log too, so that it stays small where no worker runs.
fn trim_if_due(dataset: i32, now: Timestamp) {
    thread_local!(static TRIMMED_AT: RefCell<HashMap<i32, Timestamp>> = RefCell::default());
    let is_recent = |it: &Timestamp| now.0 - it.0 < TRIM_MICROSECONDS;
    if !TRIMMED_AT.with_borrow(|times| times.get(&dataset).is_some_and(is_recent)) {
        let _latest = Snapshot::latest();
        if trim(dataset..=dataset, TRIM_ROWS) < TRIM_ROWS {
            TRIMMED_AT.with_borrow_mut(|times| times.insert(dataset, now));
        }
    }
}

/// Deletes expired rows, and returns how many. Keeps each dataset's latest success, and the latest failure after it,
/// because `weir.datasets` shows both.
fn trim(datasets: std::ops::RangeInclusive<i32>, at_most: u64) -> u64 {
    Sql::catalog_by_index(
        "DELETE FROM weir_internal.refresh_log WHERE ctid = ANY (ARRAY(
             SELECT old.ctid FROM weir_internal.datasets d,
             LATERAL (SELECT max(started_at) AS at FROM weir_internal.refresh_log
                      WHERE dataset = d.id AND NOT is_abandoned) latest,
             LATERAL (SELECT max(started_at) AS at FROM weir_internal.refresh_log
                      WHERE dataset = d.id AND error IS NULL) success,
             LATERAL (SELECT ctid FROM weir_internal.refresh_log
                      WHERE dataset = d.id AND started_at < now() - $1
                        AND started_at IS DISTINCT FROM latest.at AND started_at IS DISTINCT FROM success.at
                      FOR UPDATE SKIP LOCKED) old
             WHERE d.id BETWEEN $2 AND $3 LIMIT $4))",
    )
    .bind(retention())
    .bind(*datasets.start())
    .bind(*datasets.end())
    .bind(at_most as i64)
    .run()
}

fn retention() -> Interval {
    Interval::from_microseconds(i64::from(RETENTION.get()) * 1_000_000)
}

fn elapsed_since(start: Timestamp) -> Interval {
    Interval::from_microseconds(Timestamp::now().0 - start.0)
}
