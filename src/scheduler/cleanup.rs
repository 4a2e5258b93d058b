//! Frees old changes, and old rows of the refresh log.

use std::time::Duration;

use crate::catalog::readiness;
use crate::error::Result;
use crate::feed::cleanup::{self, Effort};
use crate::flow::kinds;
use crate::pg::{Interval, Sql};
use crate::refresh::log;

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(300);

/// Many feeds make the period longer, so that cleaning up takes far less than 1% of a worker's time.
const PERIOD_PER_FEED: Duration = Duration::from_millis(50);

/// Takes the steps that are due, and writes nothing if none is.
pub fn clean_up(effort: Effort) -> Result {
    if readiness::is_ready() {
        cleanup::clean_up_all(effort, kinds::may_skip_changes)?;
        log::trim_all();
    }
    Ok(())
}

/// How often a worker should clean up: four times in the shortest retention, as freeing a segment takes three steps.
pub fn period() -> Option<Duration> {
    let sql = "SELECT count(*) AS feeds, min(retention) AS retention, EXISTS (SELECT FROM weir_internal.datasets) AS has_datasets
               FROM weir_internal.feeds";
    let row = Sql::catalog(sql).fetch_first().expect("an aggregate has a row");
    let (feeds, retention): (i64, Option<Interval>) = (row.get("feeds"), row.get("retention"));
    let of_log = Duration::from_secs(log::RETENTION.get() as u64);
    let shortest =
        retention.map_or(of_log, |it| of_log.min(Duration::from_micros(it.in_microseconds() as u64)));
    let period = (shortest / 4).max(PERIOD_PER_FEED * feeds as u32).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    (feeds > 0 || row.get("has_datasets")).then_some(period)
}
