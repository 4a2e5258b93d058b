//! Freeing old changes and old rows of the refresh log.

use std::time::Duration;

use crate::error::Result;
use crate::feed::cleanup::{self, Effort};
use crate::flow::engine;
use crate::pg::{Interval, Sql};
use crate::refresh::log;

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(300);

/// Looking at a feed takes far less than a hundredth of this.
const PERIOD_PER_FEED: Duration = Duration::from_millis(50);

/// Takes the steps that are due, and writes nothing if none is.
pub fn clean_up(effort: Effort) -> Result {
    cleanup::clean_up_all(effort, engine::may_skip_changes)?;
    log::trim_all();
    Ok(())
}

/// How often a worker should clean up. Freeing a segment takes three goes, so that is four in each retention.
pub fn period() -> Option<Duration> {
    let sql = "SELECT count(*), min(retention), EXISTS (SELECT FROM weir_internal.datasets) FROM weir_internal.feeds";
    let row = Sql::catalog(sql).row().expect("an aggregate has a row");
    let (feeds, retention, has_datasets): (i64, Option<Interval>, bool) =
        (row.get(0), row.get(1), row.get(2));
    let of_log = Duration::from_secs(log::RETENTION.get() as u64);
    let shortest =
        retention.map_or(of_log, |it| of_log.min(Duration::from_micros(it.in_microseconds() as u64)));
    let period = (shortest / 4).max(PERIOD_PER_FEED * feeds as u32).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    (feeds > 0 || has_datasets).then_some(period)
}
