//! Reads a database's schedules for the launcher, which is not connected to any database.

use std::collections::{BTreeMap, HashSet};

use super::cleanup;
use super::job::{DatasetInfo, Schedules};
use crate::catalog::{Schedule, readiness};
use crate::pg::Sql;

pub fn read() -> Schedules {
    let has_extension =
        Sql::catalog("SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_weir')").value();
    if !(has_extension && readiness::is_ready()) {
        return Schedules { has_extension, ..Schedules::default() };
    }
    Schedules {
        has_extension,
        clean_up_every: cleanup::period(),
        datasets: scheduled_in_order(unpaused_datasets()),
    }
}

fn unpaused_datasets() -> BTreeMap<i32, DatasetInfo> {
    // `Sql::system` plans this anew each time, as the catalog may have grown a thousandfold since the last.
    let rows = Sql::system(
        "SELECT s.schedule, s.every, s.time_zone, s.since, d.id,
                (SELECT max(started_at) FROM weir_internal.refresh_log WHERE dataset = d.id AND error IS NULL) AS last_refresh,
                coalesce(reads.feeds, '{}') AS feeds, coalesce(reads.upstream, '{}') AS upstream,
                coalesce(reads.owned, '{}') AS owned
         FROM weir_internal.datasets d
         LEFT JOIN weir_internal.schedules s ON s.dataset = d.id
         LEFT JOIN (
             SELECT i.dataset,
                    array_agg(DISTINCT e.id) FILTER (WHERE e.id IS NOT NULL AND i.is_captured) AS feeds,
                    array_agg(DISTINCT u.id) FILTER (WHERE u.id IS NOT NULL) AS upstream,
                    array_agg(DISTINCT u.id) FILTER (WHERE pg_has_role(own.relowner, other.relowner, 'USAGE')) AS owned
             FROM weir_internal.readings i
             JOIN weir_internal.datasets t ON t.id = i.dataset
             JOIN pg_class own ON own.oid = t.target
             LEFT JOIN weir_internal.feeds e ON e.source = i.source
             LEFT JOIN weir_internal.datasets u ON u.target = i.source
             LEFT JOIN pg_class other ON other.oid = u.target
             GROUP BY 1) reads ON reads.dataset = d.id
         WHERE s.is_paused IS NOT TRUE AND EXISTS (SELECT FROM weir_internal.schedules WHERE schedule IS NOT NULL)",
    )
    .fetch_all();
    let datasets = rows.iter().map(|row| DatasetInfo {
        schedule: Schedule::from_row(row),
        dataset: row.get("id"),
        last_refresh: row.get("last_refresh"),
        feeds: row.get("feeds"),
        upstream: row.get("upstream"),
        owned_upstream: row.get("owned"),
    });
    datasets.map(|info| (info.dataset, info)).collect()
}

/// Keeps the datasets that have a schedule and those that are refreshed with them, and sorts upstream ones first.
fn scheduled_in_order(mut datasets: BTreeMap<i32, DatasetInfo>) -> Vec<DatasetInfo> {
    let scheduled = datasets.values().filter(|info| info.schedule.is_some());
    let mut stack: Vec<_> = scheduled.map(|info| info.dataset).collect();
    let mut reached = HashSet::new();
    while let Some(dataset) = stack.pop() {
        if let Some(info) = datasets.get(&dataset).filter(|_| reached.insert(dataset)) {
            stack.extend(&info.owned_upstream);
        }
    }
    datasets.retain(|dataset, _| reached.contains(dataset));

    let (mut order, mut path) = (Vec::new(), Vec::new());
    while let Some(info) = path.pop().or_else(|| datasets.pop_first().map(|(_, info)| info)) {
        match info.upstream.iter().find_map(|dataset| datasets.remove(dataset)) {
            Some(upstream) => path.extend([info, upstream]),
            None => order.push(info),
        }
    }
    order
}
