//! Tables whose rows are found by a key: the indexes that they need, and probes of those.

use weir_core::sql::{Ident, list, sql};

use super::table::ensure_replica_identity;
use crate::error::{Error, Result};
use crate::pg::lock::Mode;
use crate::pg::{IndexProbe, RelationKind, Sql, Table};

/// Opens a probe for each partition that has rows. A key's rows are ordered by the column `ordering`.
pub fn probes(
    table: Table,
    keys: &[&str],
    ordering: Option<&str>,
    output: &[&str],
) -> Result<Vec<IndexProbe>> {
    let mut probes = Vec::new();
    for member in table.leaves(Mode::RowExclusive) {
        if member.open(Mode::Held).blocks() > 0 {
            let probe = IndexProbe::open(member, keys, ordering, output)?;
            probes
                .push(probe.ok_or_else(|| Error::wrong_state(format!("{member} has no index on its key")))?);
        }
    }
    Ok(probes)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Index {
    Unique,
    Plain,
}

/// Gives each table that stores rows a replica identity and an index on `columns`, if it lacks them.
pub fn ensure_index(table: Table, columns: &[&str], index: Index) -> Result {
    for member in table.leaves(Mode::AccessShare) {
        if member.kind() != RelationKind::Table {
            let message = format!("partition {member} of target {table} is a foreign table");
            return Err(Error::wrong_kind(message));
        }
        ensure_replica_identity(member);
        if !member.open(Mode::Held).has_index_on(columns)? {
            // An index on a partitioned table reaches future partitions, but it can be unique only by their key.
            let is_plain = table.kind() == RelationKind::Table;
            let on = if is_plain { member } else { table }.qualified();
            let columns = list(columns.iter().map(|it| Ident(it)));
            Sql::new(match index == Index::Unique && is_plain {
                true => sql!("CREATE UNIQUE INDEX ON {on} ({columns}) NULLS NOT DISTINCT"),
                false => sql!("CREATE INDEX ON {on} ({columns})"),
            })
            .run();
        }
    }
    Ok(())
}
