//! A table's place among partitions and inheriting tables.

use super::lock::Mode;
use super::{RelationKind, Sql, Table};

impl Table {
    /// The tables that store its rows, locked: itself unless it is partitioned, and its descendants that aren't.
    pub fn leaves(self, mode: Mode) -> Vec<Self> {
        let mut tables = self.with_descendants(mode);
        tables.retain(|table| table.kind() != RelationKind::PartitionedTable);
        tables
    }

    /// The tables that it is a partition of or inherits from, at any remove.
    pub fn ancestors(self) -> Vec<Self> {
        Sql::catalog(
            "WITH RECURSIVE up(oid) AS (SELECT $1::oid UNION SELECT inhparent FROM pg_inherits, up WHERE inhrelid = up.oid)
             SELECT oid::regclass FROM up WHERE oid <> $1",
        )
        .bind(self)
        .column()
    }
}
