//! The order in which datasets are refreshed: each after those that it reads.

use std::collections::HashSet;

use super::kinds;
use crate::catalog::{Dataset, graph};
use crate::pg::Snapshot;

/// Sorts these datasets, and adds none.
pub fn of(requested: Vec<Dataset>) -> Vec<Dataset> {
    if requested.len() == 1 { requested } else { sorted(requested, |_| false) }
}

/// Sorts these datasets together with all that they read, directly or not, as far as the current role owns those.
pub fn with_owned_upstream(requested: Vec<Dataset>) -> Vec<Dataset> {
    sorted(requested, |it| it.table.exists() && it.table.is_owned())
}

fn sorted(requested: Vec<Dataset>, takes_upstream: fn(&Dataset) -> bool) -> Vec<Dataset> {
    let _fresh = Snapshot::fresh();
    let ids: HashSet<_> = requested.iter().map(|dataset| dataset.id).collect();
    let is_wanted = |it: &Dataset| ids.contains(&it.id) || takes_upstream(it);
    // Fact flows add to their dimensions, so they come before those tables' other readers where they can.
    let (facts, others): (Vec<_>, Vec<_>) = graph::with_upstream(requested, is_wanted)
        .into_iter()
        .partition(|it| kinds::of(it).profile().looks_up_dimensions);
    if facts.is_empty() { others } else { graph::with_upstream([facts, others].concat(), is_wanted) }
}
