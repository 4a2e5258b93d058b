//! Choosing between applying changes and recomputing, from what each has cost this view before.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::pg::Table;

/// The time for fewer rows than this is mostly overhead, and tells nothing.
const MEASURABLE_ROWS: f64 = 1000.0;
/// Fewer changes than this are always applied incrementally.
const MANY_CHANGES: u64 = 10_000;
/// Until both costs are known, a change is taken to cost as much as recomputing this many rows.
const ASSUMED_RATIO: f64 = 3.0;

/// Moving averages, in seconds.
#[derive(Default, Serialize, Deserialize)]
pub struct Costs {
    per_change: Option<f64>,
    per_source_row: Option<f64>,
}

impl Costs {
    pub fn favour_recomputing(&self, changes: u64, sources: impl Iterator<Item = Table>) -> bool {
        let ratio =
            self.per_change.zip(self.per_source_row).map_or(ASSUMED_RATIO, |(change, row)| change / row);
        changes >= MANY_CHANGES && changes as f64 * ratio > rows_of(sources)
    }

    pub fn record_changes(&mut self, started: Instant, changes: u64) {
        record(&mut self.per_change, started, changes as f64);
    }

    pub fn record_recomputation(&mut self, started: Instant, sources: impl Iterator<Item = Table>) {
        record(&mut self.per_source_row, started, rows_of(sources));
    }
}

fn record(cost: &mut Option<f64>, started: Instant, rows: f64) {
    if rows >= MEASURABLE_ROWS {
        let latest = started.elapsed().as_secs_f64() / rows;
        *cost = Some(cost.map_or(latest, |earlier| (earlier + latest) / 2.0));
    }
}

fn rows_of(sources: impl Iterator<Item = Table>) -> f64 {
    sources.map(Table::estimated_rows).sum()
}
