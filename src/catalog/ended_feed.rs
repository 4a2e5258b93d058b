//! Where a table's feed stopped when it was disabled.

use super::Stamp;
use crate::pg::{Snapshot, Sql, Table};

/// Also forgets the tables that have been dropped.
pub fn record(source: Table, end: Stamp) {
    let _latest = Snapshot::latest();
    Sql::catalog(
        "DELETE FROM weir_internal.ended_feeds WHERE source IN (
             SELECT source FROM weir_internal.ended_feeds
             WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = source) FOR UPDATE SKIP LOCKED)",
    )
    .run();
    let insert = "INSERT INTO weir_internal.ended_feeds VALUES ($1, $2, $3)";
    Sql::catalog(insert).bind(source).bind(end.version).bind(end.time).run();
}

/// `None` if the table has never had a feed.
pub fn take(source: Table) -> Option<Stamp> {
    let delete = "DELETE FROM weir_internal.ended_feeds WHERE source = $1 RETURNING version, ended_at";
    Sql::catalog(delete).bind(source).row().map(|row| Stamp { version: row.get(0), time: row.get(1) })
}
