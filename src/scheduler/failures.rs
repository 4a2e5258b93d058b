//! Failed refreshes. The refresh log is their only record, so the back-off survives a restart.

use super::{after, backoff};
use crate::catalog::Dataset;
use crate::pg::{Sql, Timestamp};

/// The failures since a dataset's latest success.
pub struct Failures {
    /// Failures of refreshes by hand count too.
    pub are_any: bool,
    /// When to try again, if a scheduled refresh has failed.
    pub retry_at: Option<Timestamp>,
}

impl Failures {
    pub fn of(dataset: &Dataset) -> Self {
        // Ten rows are enough, as the back-off stops growing after ten failures.
        let row = Sql::catalog(
            "WITH latest AS (SELECT * FROM weir_internal.outcomes WHERE dataset = $1 ORDER BY started_at DESC LIMIT 10)
             SELECT count(*) > 0 AS are_any, count(*) FILTER (WHERE is_scheduled) AS scheduled,
                    max(started_at + duration) FILTER (WHERE is_scheduled) AS failed_at
             FROM latest WHERE started_at > ALL (SELECT started_at FROM latest WHERE error IS NULL)",
        )
        .bind(dataset.id)
        .fetch_first()
        .expect("an aggregate has a row");
        let delay = backoff(row.get::<i64>("scheduled") as u32);
        let retry_at = row.get::<Option<Timestamp>>("failed_at").map(|it| after(it, delay));
        Self { are_any: row.get("are_any"), retry_at }
    }
}
